"""Times other beamformers on the benchmark's plane-wave workloads, relative to sono-bench's results.

pip install "ffdas[cuda13]" mach-beamform cupy-cuda13x    # GPU peers
pip install pymust ultraspy vbeam jax                     # CPU peers
./run bench --json=results.json && python tests/bench/peers.py results.json

The input is already on the peer's device and in its layout, and setup is not timed. Each image is validated.
Peers always use a boxcar aperture and no transmit window, even where sonodas uses its default windows.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import time
from pathlib import Path

import numpy as np

SOUND_SPEED = 1540.0
TOLERANCE = 0.05  # peers differ in rounding at the aperture's edge


def expand_angles(angles):
    if isinstance(angles, list):
        return angles
    return np.linspace(angles["from"], angles["to"], angles["count"])


class Workload:
    def __init__(self, definition):
        self.fs = definition["fs_mhz"] * 1e6
        self.fc = definition["fc_mhz"] * 1e6
        self.f_number = definition["f_number"]
        self.frame_count = definition["frames"]
        self.pitch = definition["pitch_mm"] * 1e-3
        array_shape = definition["elements"]
        x, y = np.meshgrid(*[(np.arange(axis_size) - (axis_size - 1) / 2) * self.pitch for axis_size in array_shape])
        self.elements = np.stack([x.ravel(), y.ravel(), 0 * x.ravel()], -1)
        self.axes = [
            np.linspace(*definition[f"{axis}_mm"], voxel_count) * 1e-3
            for axis, voxel_count in zip("xyz", definition["grid"], strict=True)
        ]
        z, y, x = np.meshgrid(*self.axes[::-1], indexing="ij")
        self.voxels = np.stack([x.ravel(), y.ravel(), z.ravel()], -1)
        angle_lists = map(expand_angles, definition["angles_deg"])
        self.azimuth, self.elevation = (np.deg2rad(angles).ravel() for angles in np.meshgrid(*angle_lists))
        cos_elevation = np.cos(self.elevation)
        self.wave_directions = np.stack(
            [
                np.sin(self.azimuth) * cos_elevation,
                np.sin(self.elevation),
                np.cos(self.azimuth) * cos_elevation,
            ],
            -1,
        )
        shape = (self.frame_count, len(self.wave_directions), len(self.elements), definition["samples"], 2)
        self.iq = np.random.default_rng(0).standard_normal(shape, np.float32).view(np.complex64)[..., 0]

    def compute_magnitude(self, voxel):
        """Returns the reference magnitude in the first frame. Peers differ in phase reference, so phase is ignored."""
        displacement = voxel - self.elements
        tx_delays = (self.wave_directions @ voxel)[:, None] / SOUND_SPEED
        delays = tx_delays + np.linalg.norm(displacement, axis=1) / SOUND_SPEED
        is_in_aperture = 2 * self.f_number * np.hypot(displacement[:, 0], displacement[:, 1]) <= displacement[:, 2]
        first_index = np.clip(np.floor(delays * self.fs).astype(int), 0, self.iq.shape[-1] - 2)
        sample_indices = first_index[..., None] + [0, 1]
        weights = np.maximum(0, 1 - abs(delays[..., None] * self.fs - sample_indices))
        samples = (np.take_along_axis(self.iq[0], sample_indices, -1) * weights).sum(-1)
        return abs((samples * np.exp(2j * np.pi * self.fc * delays) * is_in_aperture).sum())

    def compute_error(self, first_frame, voxels):
        """Returns the relative L2 error on 64 random voxels, after fitting a scalar gain."""
        indices = np.random.default_rng(1).integers(len(voxels), size=64)
        actual = abs(np.asarray(first_frame)[indices])
        expected = np.array([self.compute_magnitude(voxel) for voxel in voxels[indices]])
        scaled_actual = actual * (actual @ expected) / (actual @ actual)
        return float(np.linalg.norm(scaled_actual - expected) / np.linalg.norm(expected))


def measure_median_ms(run_once, synchronize=lambda: None):
    durations: list[float] = []
    while len(durations) < 2 or (len(durations) < 12 and sum(durations) < 0.2):
        start_time = time.perf_counter()
        run_once()
        synchronize()
        durations.append(time.perf_counter() - start_time)
    return 1e3 * statistics.median(durations[1:])


def measure_ffdas(workload):
    """Times the fastest correct algorithm, precision and voxel order, selected on a subset of the grid."""
    import cupy as cp
    import ffdas as peer

    synchronize = cp.cuda.Device().synchronize
    samples_per_metre = workload.fs / SOUND_SPEED
    iq_fp32 = cp.ascontiguousarray(cp.asarray(workload.iq).transpose(0, 2, 1, 3))
    iq_fp16 = peer.view(iq_fp32[..., None].view(cp.float32).astype(cp.float16), peer.half2)
    elements = cp.asarray(workload.elements * samples_per_metre, cp.float32)
    cone = [0, 0, 1, np.cos(np.arctan2(1, 2 * workload.f_number))]
    normals = cp.tile(cp.asarray(cone, cp.float32), (len(elements), 1)) if workload.f_number else None
    z, y, x = np.indices([len(axis) for axis in workload.axes[::-1]]).reshape(3, -1)
    voxel_orders = [workload.voxels, workload.voxels[np.lexsort((x // 4, y // 4, z // 4))]]

    def make_runner(voxels, algorithm, iq):
        points = cp.asarray(voxels * samples_per_metre, cp.float32)
        offsets = cp.asarray(workload.wave_directions @ voxels.T * samples_per_metre, cp.float32)
        weights = cp.ones_like(offsets)
        images = cp.empty((workload.frame_count, len(voxels)), cp.complex64)
        options = {
            "srcdir": normals,
            "wavenum": 2 * np.pi * workload.fc / workload.fs,
            "algorithm": algorithm,
            "out": images,
        }
        return lambda: peer.das(iq, elements, points, offsets, weights, use_fp16=iq is iq_fp16, **options)

    trials = []
    last_error = None
    algorithms = [peer.Algorithm.ALG1, peer.Algorithm.ALG2, peer.Algorithm.ALG4]
    for variant in itertools.product(voxel_orders, algorithms, [iq_fp32, iq_fp16]):
        voxel_subset = variant[0]
        if len(voxel_subset) > 1 << 18:
            voxel_subset = voxel_subset[len(voxel_subset) // 2 :][: 1 << 16]
        try:
            run_once = make_runner(voxel_subset, *variant[1:])
            if workload.compute_error(run_once()[0].get(), voxel_subset) < TOLERANCE:
                trials.append((measure_median_ms(run_once, synchronize), variant))
        except (RuntimeError, ValueError, TypeError) as error:  # not every algorithm supports every size
            last_error = error
    if not trials:
        raise RuntimeError(f"no variant is correct: {last_error}")
    variant = min(trials, key=lambda trial: trial[0])[1]
    run_once = make_runner(*variant)
    result = {
        "ms": measure_median_ms(run_once, synchronize),
        "error": workload.compute_error(run_once()[0].get(), variant[0]),
    }
    if workload.frame_count >= 8:
        compute_power = cp.ReductionKernel("complex64 x", "float32 y", "norm(x)", "a + b", "y = a", "0")
        result["chain_ms"] = measure_median_ms(
            lambda: compute_power(peer.truncate_rank(run_once(), workload.frame_count // 8), axis=0), synchronize
        )
    return result


def measure_mach(workload):
    import cupy as cp
    from mach import beamform

    iq = cp.ascontiguousarray(cp.asarray(workload.iq).transpose(1, 2, 3, 0))
    elements, voxels, arrival_times = (
        cp.asarray(array, cp.float32)
        for array in (workload.elements, workload.voxels, workload.wave_directions @ workload.voxels.T / SOUND_SPEED)
    )
    images = cp.zeros((len(voxels), workload.frame_count), cp.complex64)
    options = {
        "rx_start_s": 0.0,
        "sampling_freq_hz": workload.fs,
        "f_number": float(workload.f_number or 1e-3),
    }
    options |= {"sound_speed_m_s": SOUND_SPEED, "modulation_freq_hz": workload.fc, "tukey_alpha": 0.0}

    def run_once():
        for transmit, arrival_time in zip(iq, arrival_times, strict=True):
            beamform(transmit, elements, voxels, arrival_time, images, **options)

    return {
        "ms": measure_median_ms(run_once, cp.cuda.Device().synchronize),
        "error": workload.compute_error(images[:, 0].get(), workload.voxels),
    }


def check_single_plane_wave(workload):
    if len(workload.wave_directions) > 1 or len(workload.axes[1]) > 1 or workload.azimuth[0] != 0:
        raise RuntimeError("only 2D workloads with one unsteered plane wave are supported")


def measure_pymust(workload):
    import pymust as peer

    check_single_plane_wave(workload)
    parameters = peer.utils.Param()
    parameters.fs = workload.fs
    parameters.fc = workload.fc
    parameters.c = SOUND_SPEED
    parameters.pitch = workload.pitch
    parameters.Nelements = len(workload.elements)
    parameters.fnumber = workload.f_number
    parameters.t0 = np.zeros(1)
    parameters.TXdelay = np.zeros((1, len(workload.elements)))
    matrix = (
        peer.dasmtx(workload.iq[0, 0].T, workload.voxels[:, :1], workload.voxels[:, 2:], parameters)
        .tocsr()
        .astype(np.complex64)
    )
    iq = np.ascontiguousarray(workload.iq.reshape(workload.frame_count, -1).T)
    return {
        "ms": measure_median_ms(lambda: matrix @ iq),
        "error": workload.compute_error((matrix @ iq)[:, 0], workload.voxels),
    }


def measure_ultraspy(workload):
    from ultraspy.beamformers.das import DelayAndSum
    from ultraspy.scan import GridScan

    check_single_plane_wave(workload)
    das = DelayAndSum(is_iq=True, on_gpu=False)
    zeros = np.zeros((1, len(workload.elements)))
    setup = {
        "sampling_freq": workload.fs,
        "central_freq": workload.fc,
        "f_number": float(workload.f_number),
        "delays": zeros,
    }
    setup |= {
        "emitted_probe": workload.elements.T[:, None],
        "received_probe": workload.elements.T[:, None],
    }
    for name, value in (setup | {"emitted_thetas": zeros, "received_thetas": zeros, "transmissions_idx": [0]}).items():
        das.update_setup(name, value)
    das.update_option("emitted_aperture", False)
    scan = GridScan(workload.axes[0], workload.axes[2], on_gpu=False)
    image = das.beamform_packet(workload.iq, scan)
    return {
        "ms": measure_median_ms(lambda: das.beamform_packet(workload.iq, scan)),
        "error": workload.compute_error(image[..., 0].T.ravel(), workload.voxels),
    }


def measure_vbeam(workload):
    import jax
    from spekk import Spec
    from vbeam.fastmath import backend_manager

    backend_manager.active_backend = "jax"
    from vbeam.apodization import PlaneWaveReceiveApodization, Rectangular
    from vbeam.beamformers import get_das_beamformer
    from vbeam.core import ElementGeometry, WaveData
    from vbeam.data_importers.setup import SignalForPointSetup
    from vbeam.interpolation import FastInterpLinspace
    from vbeam.scan import linear_scan
    from vbeam.wavefront import PlaneWavefront, ReflectedWavefront

    check_single_plane_wave(workload)
    array, zeros = jax.numpy.asarray, jax.numpy.zeros
    axes = {
        "signal": ["frames", "transmits", "receivers", "signal_time"],
        "receiver": ["receivers"],
    }
    setup = SignalForPointSetup(
        sender=ElementGeometry(zeros(3), 0.0, 0.0),
        point_position=None,
        scan=linear_scan(array(workload.axes[0]), array(workload.axes[2])),
        receiver=ElementGeometry(
            array(workload.elements), zeros(len(workload.elements)), zeros(len(workload.elements))
        ),
        signal=array(workload.iq),
        transmitted_wavefront=PlaneWavefront(),
        reflected_wavefront=ReflectedWavefront(),
        speed_of_sound=SOUND_SPEED,
        wave_data=WaveData(azimuth=zeros(1), elevation=zeros(1), source=zeros((1, 3)), t0=zeros(1)),
        interpolate=FastInterpLinspace(min=0.0, d=1 / workload.fs, n=workload.iq.shape[-1]),
        modulation_frequency=workload.fc,
        apodization=PlaneWaveReceiveApodization(Rectangular(), workload.f_number),
        spec=Spec(axes | {"point_position": ["points"], "wave_data": ["transmits"]}),
    )
    disabled_steps = {
        "compensate_for_apodization_overlap": False,
        "log_compress": False,
        "scan_convert": False,
    }
    das = jax.jit(get_das_beamformer(setup, **disabled_steps))
    das_arguments = setup.data
    image = np.asarray(das(**das_arguments))
    first_frame = image.take(0, image.shape.index(workload.frame_count)).T.ravel()
    return {
        "ms": measure_median_ms(lambda: das(**das_arguments).block_until_ready()),
        "error": workload.compute_error(first_frame, workload.voxels),
    }


PEERS = {
    "ffdas": measure_ffdas,
    "mach": measure_mach,
    "pymust": measure_pymust,
    "ultraspy": measure_ultraspy,
    "vbeam": measure_vbeam,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "results",
        type=Path,
        help="the output of sono-bench --json; selects the workloads and the device",
    )
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.json"))
    parser.add_argument("--peers", nargs="+", choices=list(PEERS))
    arguments = parser.parse_args()
    results, definitions = (json.loads(path.read_text()) for path in (arguments.results, arguments.workloads))
    sono_times_ms = {(row["workload"], row["what"]): row["ms"] for row in results["rows"] if "ms" in row}
    peers = arguments.peers or (["pymust", "ultraspy", "vbeam"] if results["device"] == "cpu" else ["ffdas", "mach"])
    print(f"{'workload':16} {'peer':9} {'DAS ms':>9} {'ratio':>7} {'chain ms':>9} {'ratio':>7} {'error':>8}")
    for name in [name for name, operation in sono_times_ms if operation == "reorder + DAS"]:
        definition = definitions[definitions[name].get("like", name)] | definitions[name]
        if "waves" in definition:
            continue
        workload = Workload(definition)
        for peer in peers:
            try:
                result = PEERS[peer](workload)
                if not result["error"] < TOLERANCE:
                    raise RuntimeError(f"image error exceeds the tolerance: {result['error']:.1e}")
                cells = ""
                for key, operation in (("ms", "reorder + DAS"), ("chain_ms", "whole chain")):
                    cell = " " * 18
                    with contextlib.suppress(KeyError):
                        cell = f" {result[key]:9.2f} {result[key] / sono_times_ms[name, operation]:7.1f}"
                    cells += cell
                print(f"{name:16} {peer:9}{cells} {result['error']:8.1e}", flush=True)
            except (ImportError, RuntimeError) as error:
                print(f"{name:16} {peer:9} {error}", flush=True)


if __name__ == "__main__":
    main()
