"""Each Doppler and display example runs and renders vessels."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from launch import TIMEOUT, run_pipeline

PIPELINES = Path(__file__).parents[2] / "pipelines"
DOWNSCALE_CHAIN = "videoscale ! videoconvert ! video/x-raw,format=RGBA,width=128,height=96"


def run_example(name, *arguments):
    result = subprocess.run([PIPELINES / name, *arguments], capture_output=True, timeout=TIMEOUT, check=False)
    assert result.returncode == 0, result.stderr
    assert not result.stderr, result.stderr


def read_video_frames(path):
    return np.fromfile(path, np.uint8).reshape(-1, 96, 128, 4).astype(int)


@pytest.mark.parametrize("name", ["colour-flow.sh", "activation.sh", "two-filters.sh"])
def test_example_renders_vessels(name, tmp_path):
    run_example(name, *f"identity eos-after=2 ! {DOWNSCALE_CHAIN} ! filesink".split(), f"location={tmp_path}/raw")
    image = read_video_frames(tmp_path / "raw")[0, :, :100]
    assert (image[..., 0] > 100).mean() > 0.02
    coloured_fraction = (image[..., 0] - image[..., 2] > 60).mean()
    assert coloured_fraction == 0 if name == "activation.sh" else coloured_fraction > 0.01  # before the first stimulus


def test_angiogram_rotates_360_degrees(tmp_path):
    run_example("angiogram-3d.sh", tmp_path / 'my "angiogram\\.webm', "1")
    (tmp_path / 'my "angiogram\\.webm').rename(tmp_path / "my angiogram.webm")
    source = f"filesrc 'location={tmp_path}/my angiogram.webm'"
    run_pipeline(f"{source} ! decodebin ! {DOWNSCALE_CHAIN} ! filesink location={tmp_path}/raw")
    red_channel = read_video_frames(tmp_path / "raw")[..., 0]
    assert len(red_channel) == 150
    assert np.abs(red_channel[149] - red_channel[0]).mean() < np.abs(red_channel[37] - red_channel[0]).mean() / 4
