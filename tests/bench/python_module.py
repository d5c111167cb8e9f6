"""Times a workload's full chain under gst-launch-1.0, and through the Python module.

Usage: ./run python3 tests/bench/python_module.py [WORKLOAD [ENSEMBLES]]

gst-launch cannot take arrays as input, so every run repeats one simulated complex64 ensemble. The workload
must have plane waves. Rows for CuPy and PyTorch appear if they are installed.
"""

import functools
import importlib.util
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sono

WARM_UP_COUNT = 10


def make_descriptions(workload, directory):
    """Returns the pipeline descriptions of the source, the beamformer and the Doppler stages."""
    azimuths, elevations = workload["angles_deg"]
    angles = [[math.radians(azimuth), math.radians(elevation)] for elevation in elevations for azimuth in azimuths]
    acquisition = {
        "probe": {"type": "matrix", "elements": workload["elements"], "pitch": workload["pitch_mm"] / 1e3},
        "transmits": {"angles": angles},
        "sampling_frequency": workload["fs_mhz"] * 1e6,
        "center_frequency": workload["fc_mhz"] * 1e6,
    }
    (directory / "acquisition.json").write_text(json.dumps(acquisition))
    axis_sizes = zip("xyz", workload["grid"])
    grid = " ".join("{}={}:{}:{}".format(axis, *workload[f"{axis}_mm"], size) for axis, size in axis_sizes)
    return (
        (
            f"sonotestsrc acquisition={directory}/acquisition.json phantom=vessels scatterers=1000 cache=1"
            f" samples={workload['samples']} ensemble-size={workload['frames']}"
        ),
        f"sonoreorder ! sonodas {grid} f-number={workload['f_number']} rx-window=boxcar tx-window=none",
        f"sonosvd tissue-rank={workload['frames'] // 8} ! sonopowerdoppler",
    )


def measure_period_ms(outputs):
    """Elements have at most two ensembles in flight, so the arrival period equals the device's processing time."""
    arrival_times = [time.perf_counter() for _ in outputs][WARM_UP_COUNT:-2]
    return (arrival_times[-1] - arrival_times[0]) / (len(arrival_times) - 1) * 1e3


def run_gst_launch(pipeline):
    command = ["gst-launch-1.0", "-v", *pipeline.split(), "!", "fakesink", "silent=false"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield from (line for line in process.stdout or () if b"last-message = chain" in line)
    if process.returncode:
        sys.exit(f"gst-launch-1.0 failed with exit status {process.returncode}")


def main(workload_name="volume", ensemble_count="60"):
    workload = json.loads(Path(__file__).with_name("workloads.json").read_text())[workload_name]
    ensemble_count = int(ensemble_count) + WARM_UP_COUNT
    with tempfile.TemporaryDirectory() as directory:
        source, das, doppler = make_descriptions(workload, Path(directory))
        pipeline = f"{source} num-buffers={ensemble_count} ! {das} ! {doppler}"
        (ensemble,) = sono.run(f"{source} num-buffers=1 ! sonoupload")

        def run_with_arrays(convert, *stages):
            inputs = itertools.repeat(convert(ensemble), ensemble_count)
            acquisition = ensemble.description["acquisition"]
            results = sono.results([das, *stages, doppler], inputs, read_ahead=True, acquisition=acquisition)
            return map(convert, results)

        runs = {
            "the same pipeline": lambda: sono.results(pipeline),
            "the same, each result in NumPy": lambda: map(sono.Result.numpy, sono.results(pipeline)),
            "NumPy in and out": lambda: run_with_arrays(sono.Result.numpy),
        }
        for library, convert in ("cupy", sono.Result.cupy), ("torch", sono.Result.torch):
            if importlib.util.find_spec(library):
                runs[f"{library} in and out"] = functools.partial(run_with_arrays, convert)
                runs[f"{library}, also as a stage after sonodas"] = functools.partial(run_with_arrays, convert, convert)
        before_ms = measure_period_ms(run_gst_launch(pipeline))
        periods_ms = {label: measure_period_ms(start_run()) for label, start_run in runs.items()}
        after_ms = measure_period_ms(run_gst_launch(pipeline))
    print(f"{workload_name} on {ensemble.device}, ms per ensemble")
    print(f"gst-launch-1.0: {before_ms:.2f} before, {after_ms:.2f} after")
    for label, period_ms in periods_ms.items():
        print(f"{label}: {period_ms:.2f} ({period_ms / statistics.mean([before_ms, after_ms]) - 1:+.1%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
