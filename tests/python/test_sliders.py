"""Runs the GTK example on a virtual display, and moves its sliders with key events."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from launch import TIMEOUT

SLIDERS = Path(__file__).parents[2] / "pipelines/sliders.py"
HAS_GTKSINK = subprocess.run(["gst-inspect-1.0", "--exists", "gtksink"], check=False).returncode == 0
pytestmark = pytest.mark.skipif(
    not (HAS_GTKSINK and shutil.which("Xvfb") and shutil.which("xdotool")), reason="no gtksink, Xvfb or xdotool"
)


@pytest.fixture(scope="module")
def display_environment():
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        display_number = server.stdout.readline().strip()
        yield {**os.environ, "DISPLAY": f":{display_number}", "GDK_BACKEND": "x11", "NO_AT_BRIDGE": "1"}
        server.terminate()


def test_sliders_set_tissue_rank_and_dynamic_range(display_environment, tmp_path):
    pipeline = (
        "sonotestsrc scatterers=300 ensemble-size=8 frame-rate=80 cache=1 is-live=true ! sonodas x=-5:5:20 z=2:10:20"
        " ! sonosvd tissue-rank=1 ! sonopowerdoppler ! tee name=maps ! sonofilesink location=maps.npy"
        " maps. ! sonorender dynamic-range=10 gain-time=0 ! video/x-raw,width=32,height=32 ! tee name=video"
        " ! filesink location=video async=false sync=false buffer-mode=unbuffered video."
    )

    def wait_until(predicate):
        deadline = time.monotonic() + TIMEOUT
        while not predicate():
            assert time.monotonic() < deadline
            assert process.poll() is None
            time.sleep(0.05)

    def read_brightness():
        pixels = np.fromfile(tmp_path / "video", np.uint8)
        return pixels[: len(pixels) // 4096 * 4096].reshape(-1, 4096).mean(axis=1)

    def press_keys(*keys):
        focus_arguments = ["search", "--sync", "--onlyvisible", "--name", "gst-sono", "windowfocus", "--sync"]
        subprocess.run(
            ["xdotool", *focus_arguments, "key", *keys], env=display_environment, check=True, timeout=TIMEOUT
        )

    def read_tissue_ranks():
        return json.loads((tmp_path / "maps.npy.json").read_text()).get("svd_cuts", {}).get("tissue_rank", [])

    with subprocess.Popen([SLIDERS, *pipeline.split()], cwd=tmp_path, env=display_environment) as process:
        try:
            wait_until(lambda: (tmp_path / "video").exists() and len(read_brightness()))
            press_keys("Tab", "Right", "Right")
            wait_until(lambda: read_tissue_ranks()[-3:] == [3, 3, 3])
            initial_brightness = read_brightness()[-1]
            press_keys("Tab", "End")
            wait_until(lambda: read_brightness()[-1] > initial_brightness + 30)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("pipeline", "message"), [("sonodass", "sonodass"), ("sonovideosrc uri=sono://no.mat", "no.mat")]
)
def test_invalid_pipeline_exits_with_error_message(display_environment, pipeline, message):
    command = [SLIDERS, *pipeline.split()]
    result = subprocess.run(
        command, env=display_environment, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
