"""Compares sonosvd's automatic tissue rank with the best fixed rank, and with a rank from spatial similarity.

Usage: ./run python3 tests/bench/clutter_cut.py [tuning]. It needs NumPy and takes a few minutes.
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Case:
    seed: int
    motion: float  # wavelengths
    frame_count: int = 64
    noise: float = 0.5
    tremor: float = 0  # radians of added broadband motion, whose singular values have no sharp knee
    is_volume: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return (24, 20, 20) if self.is_volume else (90, 1, 94)


TUNING_CASES = [
    Case(1, 0.05), Case(2, 0.005), Case(3, 0.3), Case(4, 1), Case(5, 2), Case(6, 0.5, 200),
    Case(7, 2, 128), Case(8, 0.2, 32), Case(9, 1.5, 32), Case(10, 0.1, 16), Case(11, 0.1, noise=2),
    Case(12, 0.4, noise=0.1), Case(13, 0.05, tremor=0.5), Case(14, 0.05, 200, tremor=1),
    Case(15, 0.05, 32, is_volume=True), Case(16, 0.4, 32, is_volume=True),
]  # fmt: skip
VALIDATION_CASES = [
    Case(101, 0.01), Case(102, 0.03), Case(103, 0.07), Case(104, 0.15), Case(105, 0.25), Case(106, 0.45),
    Case(107, 0.7), Case(108, 1.2), Case(109, 1.8), Case(110, 0.12, 32), Case(111, 0.6, 100),
    Case(112, 0.35, 200), Case(113, 0.09, noise=1.2), Case(114, 0.8, noise=0.25),
    Case(115, 0.04, tremor=1.2), Case(116, 0.06, 128, tremor=0.3),
    Case(117, 0.08, 32, is_volume=True), Case(118, 0.22, 48, is_volume=True),
]  # fmt: skip


def run_pipeline(description: str) -> str:
    command = ["gst-launch-1.0", "-m", *description.split()]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=600).stdout


def beamform(case: Case, properties: str, frame_count: int, ensemble_count: int, path: Path) -> np.ndarray:
    """Returns [ensemble][voxel][frame]."""
    preset, grid = "vessels", "x=-7:7:94 z=2:11:90"
    if case.is_volume:
        preset, grid = "vessels-3d", "x=-3:3:20 y=-3:3:20 z=2.5:9:24"
    run_pipeline(
        f"sonotestsrc preset={preset} seed={case.seed} tissue-motion={case.motion} {properties} "
        f"ensemble-size={frame_count} num-buffers={ensemble_count} ! sonodas {grid} ! filesink location={path}"
    )
    return np.fromfile(path, np.complex64).reshape(ensemble_count, -1, frame_count)


def add_tremor(case: Case, ensembles: np.ndarray) -> np.ndarray:
    """Adds 40 sinusoidal motion components from 2 to 100 Hz, each with a different smooth spatial pattern."""
    generator = np.random.default_rng(case.seed)
    coordinates = np.indices(case.shape).reshape(3, -1).T
    patterns = np.sin(coordinates @ generator.normal(0, 0.2, (3, 40)) + generator.uniform(0, 7, 40))
    frequencies = np.linspace(2, 100, 40)[:, None]
    times = np.arange(len(ensembles) * case.frame_count).reshape(-1, 1, case.frame_count) / 1000
    phases = generator.uniform(0, 7, (40, 1))
    time_courses = np.sin(2 * np.pi * frequencies * times + phases) * (frequencies / 2) ** -1.5
    return (ensembles * np.exp(1j * case.tremor * (patterns @ time_courses))).astype(np.complex64)


def filter_with_automatic_rank(ensembles: np.ndarray, path: Path) -> tuple[int, np.ndarray]:
    """Returns the tissue rank after a warm-up on `ensembles`, and the filter's output for a second pass."""
    np.concatenate([ensembles, ensembles]).tofile(path)
    _, voxel_count, frame_count = ensembles.shape
    grid = f'{{\\"x\\":[0,1,{voxel_count}],\\"y\\":[0,0,1],\\"z\\":[0,0,1]}}'
    caps = f'kind=beamformed,type=complex64,axes="z,y,x,frame",dims=<1,1,{voxel_count},{frame_count}>,grid="{grid}"'
    stdout_text = run_pipeline(
        f"filesrc location={path} blocksize={ensembles[0].nbytes} ! application/x-ultrasound,{caps} "
        f"! sonosvd warm-up={len(ensembles)} ! filesink location={path}.filtered"
    )
    rank = int(re.findall(r"tissue-rank=\(gint64\)(\d+)", stdout_text)[-1])
    return rank, np.fromfile(f"{path}.filtered", np.complex64).reshape(2, *ensembles.shape)[1]


def compute_similarity_rank(magnitudes: np.ndarray) -> int:
    """Returns the rank that maximizes the correlation among the next components minus that with the previous ones."""
    correlation = np.corrcoef(magnitudes.T)
    frame_count = len(correlation)
    window_size = max(3, frame_count // 8)

    def score_rank(rank: int) -> float:
        window = slice(rank, rank + window_size)
        window_correlation = (correlation[window, window].sum() - window_size) / (window_size * (window_size - 1))
        return float(window_correlation - correlation[max(rank - window_size, 0) : rank, window].mean())

    return max(range(1, frame_count // 2), key=score_rank)


def measure_case(case: Case, path: Path) -> tuple[np.ndarray, int, int, float]:
    """Returns the contrast in dB at each fixed rank, the similarity rank, and sonosvd's rank and contrast."""
    # One cardiac cycle of blood signal, without tissue or noise, gives the vessel mask.
    blood_iq = beamform(case, "tissue-level=-200 noise=0 frame-rate=64", 16, 1, path)[0]
    blood_power = (abs(blood_iq) ** 2).mean(1)
    vessel_mask = blood_power > np.quantile(blood_power, 0.95)
    background_mask = blood_power < np.median(blood_power)
    ensemble_count = max(2, min(256 // case.frame_count, 8))
    ensembles = beamform(case, f"noise={case.noise}", case.frame_count, ensemble_count, path)
    if case.tremor:
        ensembles = add_tremor(case, ensembles)
    contrasts, similarity_ranks = [], []
    for ensemble in ensembles.astype(complex):
        magnitudes = abs(ensemble @ np.linalg.eigh(ensemble.conj().T @ ensemble)[1])  # weakest first
        power = [(magnitudes[mask] ** 2).mean(0).cumsum()[::-1] for mask in (vessel_mask, background_mask)]
        contrasts.append(10 * np.log10(power[0] / power[1]))
        similarity_ranks.append(compute_similarity_rank(magnitudes[:, ::-1]))
    rank, filtered_iq = filter_with_automatic_rank(ensembles, path)
    power = [(abs(filtered_iq[:, mask]) ** 2).mean((1, 2)) for mask in (vessel_mask, background_mask)]
    return np.mean(contrasts, 0), max(similarity_ranks), rank, float(np.mean(10 * np.log10(power[0] / power[1])))


def main() -> int:
    losses_db = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "beamformed"
        for case in TUNING_CASES if "tuning" in sys.argv else VALIDATION_CASES:
            fixed_contrasts, similarity_rank, rank, contrast = measure_case(case, path)
            best_contrast = fixed_contrasts.max()
            losses_db.append((best_contrast - contrast, best_contrast - fixed_contrasts[similarity_rank]))
            print(
                f"{case}: best rank {fixed_contrasts.argmax()} gives {best_contrast:.1f} dB; sonosvd {rank} loses "
                f"{losses_db[-1][0]:.2f}; similarity {similarity_rank} loses {losses_db[-1][1]:.2f}",
                flush=True,
            )
    for name, loss in zip(("sonosvd", "similarity"), np.transpose(losses_db), strict=True):
        print(f"{name}: mean loss {loss.mean():.2f} dB, worst {loss.max():.2f} dB")
    return int(np.transpose(losses_db)[0].max() > 1)


if __name__ == "__main__":
    sys.exit(main())
