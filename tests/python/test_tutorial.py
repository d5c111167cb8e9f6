"""The tutorial's code blocks run in order, and produce the text and the images that the page shows."""

import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"
IMAGE_NAMES = re.findall(r"images/tutorial-([\w-]+\.png)", (DOCS / "tutorial/README.md").read_text())
# The pixels of this plot depend on the version of Matplotlib.
PLOT_NAME = "activation.png"
# In 8-bit levels. The published images are quantized to a palette.
PIXEL_TOLERANCE = 16
MAX_MISMATCH_FRACTION = 3e-4


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    recording_path = Path(os.environ.get("SONO_SAMPLE_DATA", "")) / "disk/PWI_disk.mat"
    if not recording_path.exists():
        pytest.skip("SONO_SAMPLE_DATA does not contain disk/PWI_disk.mat")
    directory = tmp_path_factory.mktemp("tutorial")
    run_tutorial = runpy.run_path(str(DOCS / "images/make_tutorial_images.py"))["run_tutorial"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # the published images were computed on the CPU
        run_tutorial(directory, recording_path)
    return directory


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"), dtype=float)


def test_page_shows_every_output_image(output_directory):
    assert {path.name for path in output_directory.glob("*.png")} == set(IMAGE_NAMES)


@pytest.mark.parametrize("name", [name for name in IMAGE_NAMES if name != PLOT_NAME])
def test_published_image_matches_output(output_directory, name):
    actual = read_pixels(output_directory / name)
    expected = read_pixels(DOCS / f"images/tutorial-{name}")
    remedy = "if the change is intended, run docs/images/make_tutorial_images.py"
    assert actual.shape == expected.shape, remedy
    is_mismatch = np.abs(actual - expected).max(axis=-1) > PIXEL_TOLERANCE
    assert is_mismatch.mean() < MAX_MISMATCH_FRACTION, remedy


def test_power_rises_only_at_positive_x(output_directory):
    power = np.load(output_directory / "power.npy")  # frame, z, y, x
    left_half, right_half = np.array_split(power, 2, axis=-1)
    assert left_half[4:].mean() / left_half[:4].mean() == pytest.approx(1, abs=0.05)
    assert 1.2 < right_half[4:].mean() / right_half[:4].mean() < 1.5
