"""sonofilesink's overwrite protection and error handling, and .sono round trips."""

import json
import re
import resource
from dataclasses import replace

import numpy as np
import pytest
import sono_format
import synthetic_streams as synthetic
from launch import run_expecting_error, run_gst_launch, run_pipeline
from outputs import EXTENSIONS, is_complete, read_maps
from recordings import run_sono_info


def replay_stream(directory, stream, properties=""):
    source = sono_format.write_buffers(directory / "in.sono", stream)
    run_pipeline(
        f"sonofilesrc location={source} {properties} ! sonofilesink location={directory}/out.sono overwrite=true"
    )
    return sono_format.read_buffers(directory / "out.sono")


def normalize_buffers(stream):
    """Returns copies of the buffers whose descriptions have only the keys that a replay leaves unchanged."""
    keys = ("kind", "type", "dims")
    return [replace(buffer, description={key: buffer.description[key] for key in keys}) for buffer in stream]


def test_replay_is_bit_exact_across_gaps_and_caps_changes(tmp_path):
    stream = (
        synthetic.make_channel_data([3, 4, 7], "int16")
        + synthetic.make_beamformed([9, 10], synthetic.VOLUME)
        + synthetic.make_maps([11])
    )
    assert normalize_buffers(replay_stream(tmp_path, stream)) == normalize_buffers(stream)
    run_pipeline(f"sonofilesrc location={tmp_path}/out.sono ! sonofilesink location={tmp_path}/again.sono")
    assert (tmp_path / "again.sono").read_bytes() == (tmp_path / "out.sono").read_bytes()


def test_frame_ranges_concatenate_to_full_recording(tmp_path):
    stream = synthetic.make_beamformed(range(4))
    parts = [replay_stream(tmp_path, stream, f"first-frame={first_frame} frame-count=20") for first_frame in (0, 20)]
    stream[2].discontinuity = True
    assert normalize_buffers(parts[0] + parts[1]) == normalize_buffers(stream)


def test_resized_ensembles_keep_all_frames_and_split_at_gaps(tmp_path):
    stream = synthetic.make_beamformed([0, 1, 2, 5])
    replayed_buffers = replay_stream(tmp_path, stream, "ensemble-size=12 first-frame=3")
    assert [(buffer.to_array().shape[-1], buffer.time // 10**6) for buffer in replayed_buffers] == [
        (12, 3),
        (12, 15),
        (3, 27),
        (10, 50),
    ]
    assert [buffer.description.get("partial_of", 0) for buffer in replayed_buffers] == [0, 0, 12, 12]
    assert np.array_equal(synthetic.concatenate_frames(replayed_buffers), synthetic.concatenate_frames(stream)[3:])


@pytest.mark.parametrize(
    "sequences, period, properties, skipped_count",
    [
        ([0, 1, 2], 0.002, "first-frame=8 ensemble-size=2", 8),  # overlapping windows
        ([20, 21, 3, 4], None, "first-frame=10", 10),  # recorded across a seek
        ([20, 21, 22], 0.25, "ensemble-period=0.5", 0),  # new times begin at zero
    ],
)
def test_replay_drops_no_frame_before_segment_start(tmp_path, sequences, period, properties, skipped_count):
    stream = synthetic.make_beamformed(sequences, period=period)
    source = sono_format.write_buffers(tmp_path / "in.sono", stream)
    run_pipeline(f"sonofilesrc location={source} {properties} ! sonofilesink location={tmp_path}/out.sono")
    assert np.array_equal(
        synthetic.concatenate_frames(sono_format.read_buffers(tmp_path / "out.sono")),
        synthetic.concatenate_frames(stream)[skipped_count:],
    )


def test_loop_has_increasing_times_and_applies_overrides(tmp_path):
    replayed_buffers = replay_stream(
        tmp_path, synthetic.make_channel_data([0, 1]), "loop=true num-buffers=5 frame-rate=500 sound-speed=1480"
    )
    assert [(buffer.sequence, buffer.time) for buffer in replayed_buffers] == [
        (index, index * 8_000_000) for index in range(5)
    ]
    assert replayed_buffers[4].data == replayed_buffers[0].data
    assert replayed_buffers[0].description["acquisition"]["sound_speed"] == 1480


@pytest.mark.parametrize("removed_byte_count", [64, 70, 64 + 140, 64 + 150])
def test_truncated_file_yields_complete_buffers(tmp_path, removed_byte_count):
    stream = synthetic.make_maps(range(3))
    source = sono_format.write_buffers(tmp_path / "in.sono", stream)
    source.write_bytes(source.read_bytes()[:-removed_byte_count])
    assert "that are complete" in run_pipeline(
        f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/o.sono"
    )
    expected = stream if removed_byte_count == 64 else stream[:2]
    assert normalize_buffers(sono_format.read_buffers(tmp_path / "o.sono")) == normalize_buffers(expected)


@pytest.mark.parametrize(("offset_from_end", "message"), [(70, "frames 2 to 2 fail"), (64 + 170, "frame-count=2")])
def test_flipped_bit_is_detected(tmp_path, offset_from_end, message):
    source = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_maps(range(3)))
    corrupted_content = bytearray(source.read_bytes())
    corrupted_content[-offset_from_end] ^= 1
    source.write_bytes(corrupted_content)
    assert message in run_expecting_error(f"sonofilesrc location={source} ! fakesink")
    run_pipeline(f"sonofilesrc location={source} frame-count=2 ! fakesink")


@pytest.mark.parametrize(("field", "source_property"), [("time", "loop=true"), ("sequence", "frame-rate=5")])
def test_timestamp_overflow_is_rejected(tmp_path, field, source_property):
    stream = synthetic.make_beamformed([0, 1])
    setattr(stream[1], field, 2**62 - 1)
    source = sono_format.write_buffers(tmp_path / "in.sono", stream)
    assert "2^62" in run_expecting_error(f"sonofilesrc location={source} {source_property} ! fakesink")


def test_description_larger_than_payload_is_rejected(tmp_path):
    stream = synthetic.make_maps([0], grid={**synthetic.PLANE})
    stream[0].description.update(
        dims=[10**4, 1, 10**5], grid={**synthetic.PLANE, "x": [0, 1, 10**5], "z": [0, 1, 10**4]}
    )
    source = sono_format.write_buffers(tmp_path / "in.sono", stream)
    assert "its description says 4000000000" in run_expecting_error(f"sonofilesrc location={source} ! fakesink")


@pytest.mark.parametrize("name", ["out.nii", "out.json"])
def test_existing_file_is_replaced_only_with_overwrite(tmp_path, name):
    source = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_maps(range(2)))
    existing_path = tmp_path / name
    existing_path.write_text("original")
    existing_path.chmod(0o600)
    sink = f"sonofilesink location={tmp_path}/out.nii"
    assert "overwrite=true" in run_expecting_error(f"sonofilesrc location={source} ! {sink}")
    assert "no data arrived" in run_expecting_error(
        f"sonofilesrc location={source} num-buffers=0 ! {sink} overwrite=true"
    )
    assert existing_path.read_text() == "original"
    run_pipeline(f"sonofilesrc location={source} ! {sink} overwrite=true")
    assert existing_path.read_bytes() != b"original"
    assert existing_path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("output_path", "input_name"), [("./in.sono", "in.sono"), ("scan.nii", "scan.json")])
def test_input_file_is_not_overwritten(tmp_path, output_path, input_name):
    sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_maps(range(2)))
    (tmp_path / "scan.json").write_text('{"sound_speed": 1500}')
    original_content = (tmp_path / input_name).read_bytes()
    pipeline = (
        f"sonofilesrc location=in.sono acquisition=scan.json ! sonofilesink location={output_path} overwrite=true"
    )
    assert "this pipeline reads it" in run_expecting_error(pipeline, cwd=tmp_path)
    assert (tmp_path / input_name).read_bytes() == original_content


def test_input_series_file_is_not_overwritten(tmp_path):
    for number in range(2):
        np.save(tmp_path / f"iq_{number}.npy", np.ones((3, 4, 5), np.complex64))
    source = "sonofilesrc location=iq_%d.npy axes=z,x,frame spacing=0.1"
    assert "this pipeline reads it" in run_expecting_error(
        f"{source} ! sonofilesink location=iq_1.npy overwrite=true", cwd=tmp_path
    )


@pytest.mark.parametrize(
    ("name", "message"), [("a.png", ".nii.gz"), ("absent/a.sono", "create its directory"), ("a.nii", "sonodas")]
)
def test_sink_error_suggests_fix_and_creates_no_file(tmp_path, name, message):
    source = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_channel_data([0]))
    assert message in run_expecting_error(f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/{name}")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("extension", EXTENSIONS[1:])
def test_grid_change_starts_second_part(tmp_path, extension):
    first_part = synthetic.make_maps([0, 1])
    second_part = synthetic.make_maps([2], {**synthetic.PLANE, "x": [0, 0.001, 4]})
    source = sono_format.write_buffers(tmp_path / "in.sono", first_part + second_part)
    assert "continues in" in run_pipeline(
        f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/a.{extension}"
    )
    for name, stream in (("a", first_part), ("a_part2", second_part)):
        assert np.array_equal(read_maps(tmp_path / f"{name}.{extension}"), [buffer.to_array() for buffer in stream])


def test_stale_part_is_reported_and_retained(tmp_path):
    source = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_maps([0]))
    (tmp_path / "a_part2.npy").write_text("earlier")
    log = run_pipeline(f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/a.npy overwrite=true")
    assert "a_part2.npy remains from an earlier" in log
    assert (tmp_path / "a_part2.npy").read_text() == "earlier"


@pytest.mark.parametrize("extension", ["npy", "uff"])
@pytest.mark.parametrize("period", [None, 0.25, 0.002])
def test_export_replay_preserves_sequence_gaps(tmp_path, extension, period):
    stream = synthetic.make_beamformed([0, 1, 3, 7, 8], period=period)
    stream[0].description["processing"] = {"ClutterFilters": "mean"}
    source = sono_format.write_buffers(tmp_path / "in.sono", stream)
    run_pipeline(f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/a.{extension}")
    log = run_pipeline(f"sonofilesrc location={tmp_path}/a.{extension} ! sonofilesink location={tmp_path}/out.sono")
    assert "40 frames were lost" in log
    assert "// frames: 50, numbered 0 to 89\n" in run_sono_info(f"{tmp_path}/a.{extension}")[0]
    for actual, expected in zip(sono_format.read_buffers(tmp_path / "out.sono"), stream, strict=True):
        assert (actual.time, actual.sequence, actual.discontinuity) == (
            expected.time,
            expected.sequence,
            expected.discontinuity,
        )
        assert np.array_equal(actual.to_array(), expected.to_array())
        assert actual.description["processing"] == expected.description["processing"]


@pytest.mark.parametrize(
    "chain",
    [
        "{source} first-frame=3",
        "{source} ensemble-size=7",
        "{source} ! sonoensemble size=6 hop=2",
        "{source} frame-count=24 ! joined. {source} ! joined. concat name=joined",
    ],
)
def test_export_preserves_burst_lengths_and_times(tmp_path, chain):
    path = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_beamformed(range(3), period=0.25))
    source = f"sonofilesrc location={path}"
    sinks = "tee name=t ! queue ! sonofilesink location=a.npy t. ! queue ! sonofilesink location=a.sono"
    run_pipeline(f"{chain.format(source=source)} ! {sinks}", cwd=tmp_path)
    assert "lost" not in run_pipeline("sonofilesrc location=a.npy ! sonofilesink location=b.sono", cwd=tmp_path)
    expected = sono_format.read_buffers(tmp_path / "a.sono")
    actual = sono_format.read_buffers(tmp_path / "b.sono")
    assert [(buffer.time, buffer.data) for buffer in actual] == [(buffer.time, buffer.data) for buffer in expected]


@pytest.mark.parametrize("properties", ["first-frame=4 frame-count=8 loop=true", "ensemble-size=5"])
def test_resizing_overlapping_exported_windows_is_rejected(tmp_path, properties):
    source = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_beamformed([0, 1], period=0.002))
    run_pipeline(f"sonofilesrc location={source} ! sonofilesink location=a.npy", cwd=tmp_path)
    assert "frames overlap" in run_expecting_error(f"sonofilesrc location=a.npy {properties} ! fakesink", cwd=tmp_path)


def test_acquisition_change_starts_part_with_new_settings(tmp_path):
    second_part = synthetic.make_beamformed([2], period=0.25)
    changed_fields = {"center_frequency": 4e6}
    second_part[0].description["acquisition"].update(changed_fields)
    source = sono_format.write_buffers(
        tmp_path / "in.sono", synthetic.make_beamformed([0, 1], period=0.25) + second_part
    )
    assert "continues in" in run_pipeline(f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/a.npy")
    run_pipeline(f"sonofilesrc location={tmp_path}/a_part2.npy ! sonofilesink location={tmp_path}/out.sono")
    (actual,) = sono_format.read_buffers(tmp_path / "out.sono")
    assert actual.data == second_part[0].data
    assert changed_fields.items() <= actual.description["acquisition"].items()


def test_export_uses_scanner_clock_until_clock_reset(tmp_path):
    stream = synthetic.make_maps(range(5))
    for buffer in stream:
        buffer.time = round(buffer.time * 0.98)  # simulates the clock correction of a live source
    stream[4].scanner_time = 0
    source = sono_format.write_buffers(tmp_path / "in.sono", stream)
    run_pipeline(f"sonofilesrc location={source} ! sonofilesink location={tmp_path}/a.nii")
    assert json.loads((tmp_path / "a.json").read_text())["VolumeTiming"] == [0, 0.4, 0.8, 1.2, 1.592]


def test_concat_ends_window_at_segment_boundary(tmp_path):
    path = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_beamformed(range(3)))
    source = f"sonofilesrc location={path} ! joined."
    run_pipeline(
        f"concat name=joined ! sonopowerdoppler ensembles=2 ! sonofilesink location={tmp_path}/a.sono {source} {source}"
    )
    assert [buffer.time // 10**6 for buffer in sono_format.read_buffers(tmp_path / "a.sono")] == [0, 20, 30, 50]


def test_concat_joins_recordings_in_one_export(tmp_path):
    path = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_maps([3, 4]))
    source = f"sonofilesrc location={path} ! joined."
    run_pipeline(f"concat name=joined ! sonofilesink location={tmp_path}/a.nii {source} {source}")
    sidecar = json.loads((tmp_path / "a.json").read_text())
    assert len(read_maps(tmp_path / "a.nii")) == 4
    assert (sidecar["DelayAfterTrigger"], sidecar["RepetitionTime"]) == (1.2, 0.4)


def make_looping_pipeline(directory, output_path):
    """Returns a pipeline that records three large maps in an infinite loop, and those maps."""
    stream = synthetic.make_maps(range(3), {**synthetic.PLANE, "x": [0, 0.01, 100], "z": [0, 0.01, 128]})
    source = sono_format.write_buffers(directory / "in.sono", stream)
    return f"sonofilesrc location={source} loop=true ! sonofilesink location={output_path}", [
        buffer.to_array() for buffer in stream
    ]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_write_failure_reports_exact_frame_counts(tmp_path, extension):
    output_path = tmp_path / f"out.{extension}"
    pipeline, maps = make_looping_pipeline(tmp_path, output_path)
    # gst-launch may quit on the error before it prints the message, so the counts are read from the log.
    result = run_gst_launch(
        pipeline,
        "--gst-debug=sonofilesink:4",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert result.returncode > 0
    assert result.stderr.count("ERROR: from") == 1
    written_count = int(re.findall(r"free disk space.* The (\d+) frames already written", result.stderr)[0])
    frame_counts = dict(re.findall(r"frames-(\w+)=\(gint64\)(\d+)", result.stderr)[:3])
    assert frame_counts == {"in": str(written_count + 1), "written": str(written_count), "dropped": "1"}
    assert written_count > 10
    assert np.array_equal(read_maps(output_path), [maps[index % 3] for index in range(written_count)])
    assert not is_complete(output_path)
