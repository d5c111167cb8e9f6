"""After SIGKILL at any time, every format is readable, has the expected data and is consistent with its sidecar.

SONO_KILL_COUNT sets the number of kills for each format.
"""

import itertools
import os
import random
import signal
import time

import numpy as np
import pytest
import sono_format
import synthetic_streams as synthetic
from outputs import (
    EXPORT_EXTENSIONS,
    EXTENSIONS,
    get_field,
    inflate_first_member,
    is_complete,
    read_maps,
    read_sidecar,
    start_pipeline,
    wait_until,
)
from sono_link import Link

KILL_COUNT = int(os.environ.get("SONO_KILL_COUNT", "5"))
STOP_COUNT = 25
GRID = {**synthetic.PLANE, "x": [0, 0.01, 40], "z": [0, 0.01, 32]}
SEQUENCE_NUMBERS = [0, 1, 3]  # non-uniform, so that the sidecar lists every onset
OUTLIER_INDEX = 1
LOOP_DURATION = 1.6


def make_looping_pipeline(directory, output_path):
    """Returns a pipeline that records three maps in a loop at full speed, and those maps."""
    stream = synthetic.make_maps(SEQUENCE_NUMBERS, GRID)
    stream[OUTLIER_INDEX].outlier = True
    input_path = sono_format.write_buffers(directory / "in.sono", stream)
    pipeline = f"sonofilesrc location={input_path} loop=true ! sonofilesink location={output_path}"
    return pipeline, np.array([buffer.to_array() for buffer in stream])


def check_interrupted_output(path, expected_maps):
    maps = read_maps(path)
    indices = np.arange(len(maps))
    assert len(maps) > 0
    assert np.array_equal(maps, expected_maps[indices % 3])
    assert not is_complete(path)
    if path.suffix == ".sono":
        return
    if path.suffix == ".gz":
        content, trailing_bytes = inflate_first_member(path)
        assert len(content) == 544 + maps.nbytes
        assert not trailing_bytes.strip(b"\0")
    sidecar = read_sidecar(path)
    assert get_field(sidecar, "SonoOutliers", "outliers", []) == list(indices[OUTLIER_INDEX::3])
    expected_onsets = indices // 3 * LOOP_DURATION + np.take(SEQUENCE_NUMBERS, indices % 3) * 0.4
    onsets = get_field(sidecar, "VolumeTiming", "frame_times", [0, 0.4][: len(maps)])
    np.testing.assert_allclose(onsets, expected_onsets, atol=1e-6)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_output_is_consistent_after_sigkill(tmp_path, extension):
    rng = random.Random(extension)
    output_path = tmp_path / f"out.{extension}"
    pipeline, maps = make_looping_pipeline(tmp_path, output_path)
    for _ in range(KILL_COUNT):
        with start_pipeline(pipeline, "-q"):
            wait_until(output_path.exists)
            time.sleep(rng.uniform(0, 0.1))
        check_interrupted_output(output_path, maps)
        for path in tmp_path.glob("out.*"):  # hidden lock files stay, and must not block the next run
            path.unlink()


@pytest.mark.parametrize("extension", EXPORT_EXTENSIONS)
def test_output_is_consistent_after_each_sigstop(tmp_path, extension):
    """SIGSTOP leaves the files in the same state as SIGKILL would, and needs no restart."""
    output_path = tmp_path / f"out.{extension}"
    pipeline, maps = make_looping_pipeline(tmp_path, output_path)
    with start_pipeline(pipeline, "-q") as process:
        wait_until(output_path.exists)
        for _ in range(STOP_COUNT):
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            check_interrupted_output(output_path, maps)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.001)


def test_each_burst_is_committed_before_next_arrives(tmp_path):
    frame_count = 2000
    burst_count = 100
    uri = f"shm://commit-{os.getpid()}"
    output_path = tmp_path / "iq.npy"
    description = synthetic.make_beamformed(
        [0], {**synthetic.PLANE, "x": [0, 0, 1], "z": [0.01, 0.01, 1]}, frame_count, 4
    )[0].description
    pipeline = f"sonoscannersrc device=cpu uri={uri} ! sonofilesink location={output_path}"
    with start_pipeline(pipeline, "-q"), Link(uri, description, timeout=60) as link:
        for index in range(burst_count):
            link.push(np.ones((1, 1, 1, frame_count), "c8"), time=index * 4, timeout=60)
        wait_until(
            lambda: output_path.exists() and len(np.load(output_path, mmap_mode="r")) == burst_count * frame_count
        )
        onsets = np.array(read_sidecar(output_path)["frame_times"])
    expected = [4 * burst + frame / 1000 for burst, frame in itertools.product(range(burst_count), range(frame_count))]
    np.testing.assert_allclose(onsets - onsets[0], expected, atol=1e-6)
