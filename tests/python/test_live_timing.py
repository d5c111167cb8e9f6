"""Results of a live stream depend on the scanner's clock and sequence numbers, not on arrival times."""

import json
import time

import nibabel
import numpy as np
import pytest
import sono_format
from launch import TIMEOUT, run_pipeline
from receiver_pipeline import (
    MAP_BYTE_COUNT,
    MAP_DESCRIPTION,
    ReceiverPipeline,
    build_recording_branch,
    reserve_uri,
    wait_until,
)

# isort: split
from sono_link import Link

IQ = np.random.default_rng(0).normal(size=(3, 1, 3, 100)).astype(np.float32).view(np.complex64)  # 50 frames


def make_iq_description(**acquisition):
    return {
        "kind": "beamformed",
        "type": "complex64",
        "axes": "z,y,x,frame",
        "dims": IQ.shape,
        "grid": {"x": [-0.001, 0.001, 3], "y": [0, 0, 1], "z": [0.001, 0.003, 3]},
        "acquisition": {"frame_rate": 1000, "center_frequency": 5e6, **acquisition},
    }


def record_stream(path, chain, description, period, sequences, delayed_sequence=None, has_times=True):
    """Sends in real time, but delays `delayed_sequence` by 0.5 s. Overdue buffers are sent immediately."""
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, build_recording_branch(path, chain)) as pipeline:
        wait_until(lambda: "New clock" in pipeline.log)
        with Link(uri, description, TIMEOUT) as link:
            start_time = time.monotonic()
            for sequence in sequences:
                send_time = start_time + sequence * period + (0.5 if sequence == delayed_sequence else 0)
                time.sleep(max(send_time - time.monotonic(), 0))
                link.push(IQ, sequence, 1000 + sequence * period if has_times else None, TIMEOUT)
        assert pipeline.wait() == 0, pipeline.log


@pytest.mark.parametrize("has_times", [True, False], ids=["scanner-times", "sequence-numbers"])
@pytest.mark.parametrize(
    ("chain", "map_count", "period"),
    [("identity", 20, 0.05), ("sonoensemble size=200", 5, 0.2), ("sonoensemble size=20 hop=10", 99, 0.01)],
)
def test_delayed_buffer_does_not_change_windows_or_onsets(tmp_path, has_times, chain, map_count, period):
    record_stream(
        tmp_path / "out.nii", f"{chain} ! sonopowerdoppler", make_iq_description(), 0.05, range(20), 6, has_times
    )
    sidecar = json.loads((tmp_path / "out.json").read_text())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.json", "out.nii"]
    assert "VolumeTiming" not in sidecar
    assert sidecar["RepetitionTime"] == pytest.approx(period, abs=1e-9)
    assert nibabel.load(tmp_path / "out.nii").shape[-1] == map_count


def test_delayed_buffer_does_not_reset_wall_filter(tmp_path):
    for name, delayed_sequence in ("on_time", None), ("delayed", 3):
        record_stream(
            tmp_path / f"{name}.sono",
            "sonowallfilter mode=butterworth",
            make_iq_description(),
            0.05,
            range(8),
            delayed_sequence,
        )
    on_time_buffers, delayed_buffers = (
        sono_format.read_buffers(tmp_path / f"{name}.sono") for name in ("on_time", "delayed")
    )
    assert [buffer.data for buffer in delayed_buffers] == [buffer.data for buffer in on_time_buffers]
    assert len(delayed_buffers) == 8


def test_delayed_buffer_after_loss_keeps_its_onset(tmp_path):
    sequences = [0, 1, 2, 4, 5, 6]
    record_stream(
        tmp_path / "out.nii", "sonopowerdoppler", make_iq_description(ensemble_period=0.125), 0.125, sequences, 4
    )
    sidecar = json.loads((tmp_path / "out.json").read_text())
    onsets = np.array(sidecar["VolumeTiming"])
    np.testing.assert_allclose(onsets - onsets[0], 0.125 * np.array(sequences), atol=1e-8)
    assert sidecar["FrameAcquisitionDuration"] == 0.05


def test_burst_duration_equals_frame_count_over_frame_rate(tmp_path):
    record_stream(tmp_path / "out.nii", "sonopowerdoppler", make_iq_description(ensemble_period=0.125), 0.125, range(3))
    sidecar = json.loads((tmp_path / "out.json").read_text())
    assert sidecar["RepetitionTime"] == 0.125
    assert sidecar["DelayTime"] == pytest.approx(0.075, abs=1e-9)


def test_map_duration_equals_integration_duration(tmp_path):
    description = MAP_DESCRIPTION | {"processing": {"PowerDopplerIntegrationDuration": 0.025}}
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, build_recording_branch(tmp_path / "out.sono")) as pipeline:
        with Link(uri, description, TIMEOUT) as link:
            link.push(np.ones(MAP_DESCRIPTION["dims"], np.float32))
        assert pipeline.wait() == 0, pipeline.log
    assert [buffer.duration for buffer in sono_format.read_buffers(tmp_path / "out.sono")] == [25_000_000]


def test_long_pause_is_recorded_without_producer_timestamps(tmp_path):
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, build_recording_branch(tmp_path / "out.sono")) as pipeline:
        wait_until(lambda: "New clock" in pipeline.log)
        with Link(uri, make_iq_description(), TIMEOUT) as link:
            link.push(IQ)
            wait_until((tmp_path / "out.sono").exists)
            time.sleep(3)
            link.push(IQ)
        assert pipeline.wait() == 0, pipeline.log
    first_buffer, second_buffer = sono_format.read_buffers(tmp_path / "out.sono")
    assert second_buffer.scanner_time - first_buffer.scanner_time > 2e9


def test_unpaced_replay_preserves_long_pause(tmp_path):
    onsets = np.array([0, 0.1, 300, 300.1])
    data = bytes(MAP_BYTE_COUNT)
    buffers = [
        sono_format.Buffer(MAP_DESCRIPTION, data, index, round(onset * 1e9)) for index, onset in enumerate(onsets)
    ]
    input_path = sono_format.write_buffers(tmp_path / "source.sono", buffers)
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, build_recording_branch(tmp_path / "out.nii")) as pipeline:
        run_pipeline(f"sonofilesrc location={input_path} ! sonoscannersink uri={uri} timeout=60")
        assert pipeline.wait() == 0, pipeline.log
    recorded_onsets = np.array(json.loads((tmp_path / "out.json").read_text())["VolumeTiming"])
    np.testing.assert_allclose(recorded_onsets - recorded_onsets[0], onsets, atol=1e-8)


def test_compositor_repeats_last_image_between_bursts():
    chain = (
        "! sonopowerdoppler ! sonorender colormap=viridis ! video/x-raw,width=32,height=32"
        " ! compositor background=black ! video/x-raw,format=RGBA,width=32,height=32,framerate=50/1"
    )
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, chain, 32 * 32 * 4) as pipeline:
        wait_until(lambda: "New clock" in pipeline.log)
        with Link(uri, make_iq_description(ensemble_period=0.4), TIMEOUT) as link:
            for _ in range(3):
                link.push(IQ)
                frame_count = len(pipeline.buffers)
                wait_until(lambda min_frame_count=frame_count + 20: len(pipeline.buffers) >= min_frame_count)
        assert pipeline.wait() == 0, pipeline.log
    is_visible = [np.frombuffer(buffer, np.uint8).reshape(-1, 4)[:, :3].any() for buffer in pipeline.buffers]
    assert sum(is_visible) >= 20
    assert all(is_visible[is_visible.index(True) :])
