"""Simulates channel data with a point-scatterer model, and measures the images that pipelines compute from it."""

import json
import re
import subprocess
import warnings

import numpy as np
import sono
from launch import BUILD

SOUND_SPEED = 1540.0


def make_linear_positions(element_count, pitch=0.3e-3):
    return np.outer((np.arange(element_count) - (element_count - 1) / 2) * pitch, [1, 0, 0])


def simulate_rf(positions, delays, weights, target, times, frequency=5e6):
    """Returns [sample, element]: the sum of one wavelet for each pair of a firing and a receiving element.

    With `weights` of None, the target itself emits at time 0.
    """
    travel_times = np.linalg.norm(positions - np.asarray(target), axis=1) / SOUND_SPEED
    if weights is None:
        arrival_times = np.zeros(1)
        amplitudes = np.ones(1)
    else:
        firing_indices = np.flatnonzero(weights)
        arrival_times = (delays + travel_times)[firing_indices]
        amplitudes = np.asarray(weights)[firing_indices]
    phase = (times[:, None, None] - travel_times[:, None] - arrival_times) * frequency
    return (np.exp(-0.5 * phase**2) * np.cos(2 * np.pi * phase)) @ amplitudes


def run_source(source, chain="identity"):
    """Returns the results of `sonofilesrc SOURCE ! CHAIN`, and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        results = sono.run(f"sonofilesrc {source} ! {chain}")
    return results, "\n".join(str(warning.message) for warning in caught_warnings)


def list_buffers(source):
    """Returns the time in seconds and the frame count of each buffer of channel data."""
    return [(round(result.time, 6), result.shape[0]) for result in run_source(source)[0]]


def compute_envelope(source, grid):
    """Returns the first frame as [z, x], and its x and z in millimetres."""
    result = run_source(source, f"sonodas device=cpu {grid}")[0][0]
    axes = (np.linspace(*result.description["grid"][name]) * 1e3 for name in "xz")
    return abs(result.numpy()[:, 0, :, 0]), *axes


def find_peak(source, grid="x=-4:4:41 z=8:12:81"):
    envelope, x, z = compute_envelope(source, grid)
    row, column = np.unravel_index(envelope.argmax(), envelope.shape)
    return x[column], z[row]


def measure_velocity(source, depth_mm=10):
    chain = f"sonodas device=cpu x=0:0:1 z={depth_mm}:{depth_mm}:1 ! sonocolordoppler device=cpu"
    return run_source(source, chain)[0][0].numpy().item()


def read_info(source):
    """Returns the comments of sono-info and its JSON, or its error and None."""
    arguments = source.removeprefix("location=").split()
    process = subprocess.run([BUILD / "core/sono-info", *arguments], capture_output=True, text=True, check=False)
    if process.returncode != 0:
        assert process.returncode == 1
        return process.stderr, None
    comments = "\n".join(re.findall(r"(?m)^//.*$", process.stdout))
    return comments, json.loads(re.sub(r"(?m)^//.*$", "", process.stdout))
