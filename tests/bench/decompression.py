"""Times sonofilesrc against SciPy and h5py on compressed files, at one length and at ten times that length.

./run build/venv/bin/python tests/bench/decompression.py [DIRECTORY]

It needs gst-launch-1.0 on PATH, NumPy, SciPy, h5py and 2 GB of disk. The times of sonofilesrc include the start
of its process; those of the peers cover only their read calls.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import scipy.io

REPEAT_COUNT = 2
TIMEOUT_SECONDS = 300
ACQUISITION = {"probe": {"pitch": 3e-4}, "transmits": {"angle": 0}, "sampling_frequency": 20e6, "center_frequency": 5e6}
FRAME_SHAPE = (128, 2048)  # channel, sample

# A child inherits the peak memory of its parent, so a small interpreter starts the pipeline.
LAUNCHER_SOURCE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass
class Workload:
    properties: list[str]
    byte_count: int
    read_with_peer: Callable[[], object]


def write_v7_series(directory: Path, length_factor: int) -> Workload:
    """Writes files of 64 complex64 frames each. They are hard links to one file, because compression is slow."""
    iq = np.random.default_rng(0).normal(size=(128, 128, 64, 2)).astype(np.float32).view(np.complex64)[..., 0]
    paths = [directory / f"IQ_{index}.mat" for index in range(24 * length_factor)]
    scipy.io.savemat(paths[0], {"IQ": iq}, do_compression=True)
    for path in paths[1:]:
        path.hardlink_to(paths[0])

    def read_with_scipy() -> None:
        for path in paths:
            scipy.io.loadmat(path)

    properties = [f"location={directory}/IQ_*.mat", "axes=z,x,frame", "spacing=0.1"]
    return Workload(properties, iq.nbytes * len(paths), read_with_scipy)


def write_chunked_rf(path: Path, frame_count: int, chunk_shape: tuple[int, ...], axes: str) -> Workload:
    """Writes int16 noise. The chunks cycle through 8 distinct ones, which are compressed once."""
    shape = (frame_count, *FRAME_SHAPE)
    noise = np.random.default_rng(0).normal(0, 100, (8, *chunk_shape)).astype(np.int16)
    chunks = itertools.cycle([zlib.compress(chunk.tobytes(), 3) for chunk in noise])
    with h5py.File(path, "w", userblock_size=512) as file:
        dataset = file.create_dataset("RF", shape, np.int16, chunks=chunk_shape, compression="gzip")
        dataset.attrs["MATLAB_class"] = np.bytes_("int16")
        for offset in itertools.product(*map(range, (0, 0, 0), shape, chunk_shape)):
            dataset.id.write_direct_chunk(offset, next(chunks))
    acquisition_path = path.with_name("acquisition.json")
    acquisition_path.write_text(json.dumps(ACQUISITION))

    def read_with_h5py() -> None:
        with h5py.File(path) as file:
            file["RF"][:]

    properties = [f"location={path}", f"acquisition={acquisition_path}", "variable=RF"]
    properties += [f"axes={axes}", "ensemble-size=10"]
    return Workload(properties, 2 * int(np.prod(shape)), read_with_h5py)


def write_v73(directory: Path, length_factor: int) -> Workload:
    """MATLAB's chunks hold about 64 KiB, and span all frames."""
    path = directory / "RF.mat"
    chunk_shape = (200, 128, 1) if length_factor == 1 else (2000, 16, 1)
    workload = write_chunked_rf(path, 200 * length_factor, chunk_shape, "sample,channel,frame")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return workload


def write_gzip_hdf5(directory: Path, length_factor: int) -> Workload:
    return write_chunked_rf(directory / "RF.h5", 200 * length_factor, (1, 64, 2048), "frame,channel,sample")


def measure_pipeline(properties: list[str]) -> list[float]:
    """Returns wall seconds, CPU seconds and peak MiB."""
    pipeline = ["sonofilesrc", *properties, "!", "fakesink"]
    command = [sys.executable, "-S", "-c", LAUNCHER_SOURCE, "gst-launch-1.0", "-q", *pipeline]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT_SECONDS)
    return [float(field) for field in result.stdout.split()[-3:]]


def measure_peer(workload: Workload) -> tuple[float, float]:
    """Returns wall seconds and CPU seconds."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    workload.read_with_peer()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def main() -> None:
    print(f"{len(os.sched_getaffinity(0))} cores; SciPy {scipy.__version__}, h5py {h5py.__version__}")
    print("input          MiB  wall s  (peer)  speedup   CPU s  (peer)  peak MiB")
    for name, write_input in (("v7 series", write_v7_series), ("v7.3", write_v73), ("gzip HDF5", write_gzip_hdf5)):
        for length_factor in (1, 10):
            with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as directory:
                workload = write_input(Path(directory), length_factor)
                measurements = [measure_pipeline(workload.properties) for _ in range(REPEAT_COUNT)]
                wall_seconds, cpu_seconds, peak_mib = min(measurements)
                peer_repeat_count = REPEAT_COUNT if length_factor == 1 else 1
                peer_wall_seconds, peer_cpu_seconds = min(measure_peer(workload) for _ in range(peer_repeat_count))
            print(
                f"{name:11} {workload.byte_count >> 20:6} {wall_seconds:7.2f} {peer_wall_seconds:7.2f}"
                f" {peer_wall_seconds / wall_seconds:8.1f} {cpu_seconds:7.2f} {peer_cpu_seconds:7.2f} {peak_mib:9.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
