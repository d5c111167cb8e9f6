"""Times sonofilesrc against cp, and measures its peak memory on a file and on one ten times as long.

./run build/venv/bin/python tests/bench/reading.py [DIRECTORY]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import scipy.io

FRAME_COUNT = 64  # 1 MiB each
REPEAT_COUNT = 3
ACQUISITION = {"probe": {"pitch": 3e-4}, "transmits": {"angles": [-0.1, 0, 0.1, 0.2]}}
ACQUISITION |= {"sampling_frequency": 20e6, "center_frequency": 5e6}
CHANNEL_AXES = "axes=frame,transmit,channel,sample"


def make_samples(frame_count, dtype, *shape):
    frame = np.random.default_rng(0).integers(-500, 500, shape).astype(dtype)
    return np.broadcast_to(frame, (frame_count, *shape))


def write_npy(path, frame_count):
    with open(path, "wb") as file:
        np.save(file, make_samples(frame_count, np.int16, 4, 128, 1024))
    return CHANNEL_AXES


def write_uff(path, frame_count):
    with h5py.File(path, "w") as file:
        group = file.create_group("channel_data")
        group.attrs["class"] = "uff.channel_data"
        for dataset_name in ("data/real", "data/imag"):
            group[dataset_name] = make_samples(frame_count, np.float32, 4, 128, 256)
    return ""


def write_zea(path, frame_count):
    with h5py.File(path, "w") as file:
        data = make_samples(frame_count, np.float32, 4, 512, 128, 1)
        file.create_dataset("data/raw_data", data=data, chunks=(1, *data.shape[1:]))
    return ""


def write_beamformed(path, frame_count, compress=False):
    iq = make_samples(frame_count * 8, np.complex64, 128, 128).T * (not compress)  # zeros are quick to compress
    scipy.io.savemat(path, {"IQ": iq}, appendmat=False, do_compression=compress)
    return "axes=z,x,frame spacing=0.1 ensemble-size=64"


def write_compressed(path, frame_count):
    return write_beamformed(path, frame_count // 2, True)


def write_verasonics(path, frame_count):
    receive = np.zeros(4, dtype=[("startSample", object), ("endSample", object)])
    receive["startSample"], receive["endSample"] = np.arange(4) * 1024.0 + 1, np.arange(1, 5) * 1024.0
    trans = {"frequency": 5.0, "ElementPos": np.outer(np.arange(128), [1.0, 0, 0])}
    variables = {"RcvData": make_samples(frame_count, np.int16, 128, 4096).T, "Receive": receive, "Trans": trans}
    scipy.io.savemat(path, variables, appendmat=False)
    return ""


def measure_command(*command):
    """Returns the minimum wall time, the minimum CPU time, and the maximum resident set size in MiB."""
    runs = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        result = subprocess.run(["time", "-f", "%U %S %M", *command], capture_output=True, text=True, check=True)
        user_seconds, system_seconds, peak_kib = map(float, result.stderr.split()[-3:])
        runs.append((time.perf_counter() - start_time, user_seconds + system_seconds, peak_kib / 1024))
    return np.min(runs, axis=0)[0], np.min(runs, axis=0)[1], np.max(runs, axis=0)[2]


def main():
    print("format        MiB   wall s (cp)    CPU s (cp)   peak MiB (a tenth as long)")
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else None) as directory:
        path = Path(directory, "scan")
        acquisition_path = Path(directory, "acquisition.json")
        acquisition_path.write_text(json.dumps(ACQUISITION))
        for write_input in (write_npy, write_uff, write_zea, write_verasonics, write_beamformed, write_compressed):
            results = []
            for frame_count in (FRAME_COUNT, 10 * FRAME_COUNT):
                properties = write_input(path, frame_count).split()
                if "spacing=0.1" not in properties:
                    properties += [f"acquisition={acquisition_path}", "ensemble-size=8"]
                source = ["sonofilesrc", f"location={path}", *properties]
                results.append(measure_command("gst-launch-1.0", *source, "!", "fakesink"))
            cp_result = measure_command("cp", "--reflink=never", "--remove-destination", path, path.with_name("copy"))
            short_result, long_result = results
            format_name = write_input.__name__.removeprefix("write_")
            print(
                f"{format_name:11} {path.stat().st_size >> 20:5}   {long_result[0]:.2f} ({cp_result[0]:.2f})"
                f"    {long_result[1]:.2f} ({cp_result[1]:.2f})   {long_result[2]:.0f} ({short_result[2]:.0f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
