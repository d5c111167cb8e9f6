"""Frame ranges, timing, acquisition overrides and error handling of sonofilesrc."""

import json
import resource
import struct
import time
import zlib

import h5py
import numpy as np
import pytest
import pyuff_ustb
import recordings
from launch import run_expecting_error, run_pipeline

IMAGE_PROPERTIES = "axes=z,x,frame spacing=0.1 frame-rate=1000"


def make_indexed_frames(first_frame, frame_count):
    """Returns images whose real part is the frame index."""
    values = np.arange(first_frame, first_frame + frame_count) + 1j
    return np.broadcast_to(values, (3, 2, frame_count)).astype(np.complex64)


def get_frame_indices(playback):
    blocks = np.split(np.frombuffer(playback.data, np.complex64), np.cumsum(playback.sizes)[:-1] // 8)
    assert all((block.reshape(6, -1) == block.reshape(6, -1)[0]).all() for block in blocks)
    return [[int(value.real) for value in block.reshape(6, -1)[0]] for block in blocks]


@pytest.fixture
def ten_frame_source(tmp_path):
    np.save(tmp_path / "ten.npy", make_indexed_frames(0, 10))
    return f"location={tmp_path}/ten.npy {IMAGE_PROPERTIES}"


@pytest.fixture
def series(tmp_path):
    for block, frame_count in ((0, 4), (1, 4), (3, 4), (4, 2)):
        recordings.save_mat(
            tmp_path / f"IQ_{block + 1:03}.mat", {"IQ": make_indexed_frames(4 * block, frame_count)}, "7"
        )
    return f"location={tmp_path}/IQ_%03d.mat {IMAGE_PROPERTIES}"


@pytest.mark.parametrize("timing_property", ["", "ensemble-period=0.5"])
def test_frame_ranges_concatenate_to_full_run(timing_property, ten_frame_source, tmp_path):
    source = f"{ten_frame_source} ensemble-size=4 {timing_property}"
    full_run = recordings.play_source(source, tmp_path)
    assert full_run.times == ([0, 500, 1000] if timing_property else [0, 4, 8])
    assert get_frame_indices(full_run) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    parts = [
        recordings.play_source(f"{source} first-frame={first_frame} frame-count=4", tmp_path)
        for first_frame in (0, 4, 8)
    ]
    assert b"".join(part.data for part in parts) == full_run.data
    assert [(*part.times, *part.sequences) for part in parts] == list(zip(full_run.times, range(3), strict=True))
    assert ["partial-of=" in part.log for part in parts] == [False, False, True]
    assert "partial-of=(int)4," in parts[2].log


def test_skipped_last_ensemble_is_reported(ten_frame_source):
    assert "WARNING" in run_pipeline(
        f"sonofilesrc {ten_frame_source} ensemble-size=4 ! sonosvd tissue-rank=1 ! fakesink"
    )


def test_loop_continues_times_and_sequence_numbers(ten_frame_source, tmp_path):
    playback = recordings.play_source(
        f"{ten_frame_source} first-frame=4 ensemble-size=3 loop=true num-buffers=5", tmp_path
    )
    assert get_frame_indices(playback) == [[4, 5, 6], [7, 8, 9]] * 2 + [[4, 5, 6]]
    assert (playback.times, playback.sequences) == ([4, 7, 10, 13, 16], [1, 2, 3, 4, 5])
    assert playback.discontinuities == [True, False, True, False, True]


@pytest.mark.parametrize(
    "pacing_suffix", ["is-live=true ! identity silent=false ! fakesink", "! identity silent=false ! fakesink sync=true"]
)
def test_playback_is_paced_at_recorded_rate(pacing_suffix, ten_frame_source):
    start_time = time.monotonic()
    log = run_pipeline(
        f"sonofilesrc {ten_frame_source} frame-rate=10 ensemble-size=1 first-frame=5 {pacing_suffix}", "-v"
    )
    assert time.monotonic() - start_time > 0.4
    assert log.count("chain") == 5


def test_series_reports_gaps_and_preserves_times(series, tmp_path):
    playback = recordings.play_source(f"{series} ensemble-period=1", tmp_path)
    assert get_frame_indices(playback) == [[0, 1, 2, 3], [4, 5, 6, 7], [12, 13, 14, 15], [16, 17]]
    assert (playback.times, playback.sequences) == ([0, 1000, 3000, 4000], [0, 1, 3, 4])
    assert playback.discontinuities == [True, False, True, False]
    assert "lacks IQ_003.mat" in playback.log


def test_ensembles_span_files_but_not_gaps_or_pauses(series, tmp_path):
    playback = recordings.play_source(f"{series} ensemble-size=6", tmp_path)
    assert get_frame_indices(playback) == [[0, 1, 2, 3, 4, 5], [6, 7], [12, 13, 14, 15, 16, 17]]
    assert "at most 4" in run_expecting_error(f"sonofilesrc {series} ensemble-size=6 ensemble-period=1 ! fakesink")


def test_invalid_series_file_is_reported_after_preceding_files(series, tmp_path):
    recordings.save_mat(tmp_path / "IQ_004.mat", {"IQ": make_indexed_frames(0, 3)}, "7")
    assert "IQ_004.mat: it has 3 frames" in run_expecting_error(
        f"sonofilesrc {series} ! filesink location={tmp_path}/out buffer-mode=2"
    )
    assert (tmp_path / "out").read_bytes() == make_indexed_frames(0, 4).tobytes() + make_indexed_frames(4, 4).tobytes()


@pytest.mark.parametrize(
    "write_recording",
    [recordings.write_uff, recordings.write_must, recordings.write_verasonics, recordings.write_zea_layout],
)
def test_sono_info_output_round_trips_as_acquisition_file(write_recording, tmp_path):
    source = write_recording(tmp_path / "a", recordings.Scene(), True)
    info_text, acquisition = recordings.run_sono_info(source)
    assert "// frames: 4\n" in info_text
    assert "// duration: 0.008 s\n" in info_text
    (tmp_path / "edited.json").write_text(info_text)
    assert recordings.run_sono_info(f"{source} acquisition={tmp_path}/edited.json")[1] == acquisition


def test_acquisition_file_overrides_individual_fields(tmp_path):
    source = recordings.write_uff(tmp_path / "a", recordings.Scene())
    text = '\ufeff{\r\n// the gel\r\n"sound_speed": 1.48e3, "center_frequency": 5e6, /* */ "start_time": 1e-6}\r\n'
    (tmp_path / "overrides.json").write_bytes(text.encode())
    expected = recordings.run_sono_info(source)[1] | {"sound_speed": 1480, "frame_rate": 7}
    for transmit in expected["transmits"]:
        transmit["start_time"] = 1e-6
    assert recordings.run_sono_info(f"{source} acquisition={tmp_path}/overrides.json frame-rate=7")[1] == expected


def test_acquisition_file_supplies_missing_fields(tmp_path):
    scene = recordings.Scene(angles=(0.0,))
    variables = recordings.make_must_variables(scene)
    del variables["param"]["pitch"], variables["param"]["TXdelay"]
    source = recordings.save_mat(tmp_path / "a.mat", variables, "7")
    fields = {}
    for name, key, value in (("pitch", "probe", {"pitch": recordings.PITCH}), ("TXdelay", "transmits", {"angles": 0})):
        stderr_text = run_expecting_error(f"sonofilesrc {source} ! fakesink")
        assert f"param.{name}" in stderr_text
        assert f'set acquisition to a JSON file that defines "{key}"' in stderr_text
        fields[key] = value
        source = recordings.write_acquisition_file(tmp_path / "a.mat", fields)
    assert recordings.measure_image_error(source, scene, tmp_path)[0] < 0.02


@pytest.mark.parametrize("case", ["must", "must-without-delays", "zea", "verasonics-without-tx"])
def test_angle_override_preserves_first_firing_time(case, tmp_path):
    scene = recordings.Scene()
    path = tmp_path / "a.mat"
    fields: dict = {"transmits": {"angles": scene.angles}}
    variables = recordings.make_must_variables(scene) if "must" in case else recordings.make_verasonics_workspace(scene)
    if case == "must-without-delays":
        del variables["param"]["TXdelay"]
    if case == "verasonics-without-tx":
        del variables["TX"]
        fields |= {"pulse_delay": 2.3 / 5.2e6, "center_frequency": recordings.CENTER_FREQUENCY}
    if case == "zea":
        recordings.write_zea_layout(path, scene)
    else:
        recordings.save_mat(path, variables, "7")
    assert recordings.measure_image_error(recordings.write_acquisition_file(path, fields), scene, tmp_path)[0] < 0.02


@pytest.mark.parametrize(("distance", "azimuth"), [(0.02, np.pi), (0.03, 0.0)], ids=["diverging", "focused"])
def test_sound_speed_override_corrects_target_depth(distance, azimuth, tmp_path):
    times = recordings.START_TIME + np.arange(recordings.SAMPLE_COUNT) / recordings.SAMPLING_FREQUENCY
    lag = times - (0.011 + np.hypot(recordings.ELEMENT_X, 0.011))[:, None] / recordings.SOUND_SPEED
    echo = np.exp(-0.5 * (lag / 2e-7) ** 2) * np.cos(2 * np.pi * recordings.CENTER_FREQUENCY * lag)
    wave = pyuff_ustb.Wave(source=recordings.make_uff_point(distance, azimuth))
    source = recordings.write_uff(tmp_path / "a", recordings.Scene(), waves=[wave], data=echo[None, None])
    with h5py.File(tmp_path / "a", "r+") as file:
        file["channel_data/sound_speed"][()] = 1540
    edited_source = recordings.write_acquisition_file(
        tmp_path / "a", recordings.run_sono_info(source)[1] | {"sound_speed": recordings.SOUND_SPEED}
    )
    for corrected_source in (f"{source} sound-speed={recordings.SOUND_SPEED}", edited_source):
        axial_line = np.frombuffer(
            recordings.play_source(corrected_source, tmp_path, "sonodas device=cpu x=0:0:1 z=10:12:201").data,
            np.complex64,
        )
        assert 10 + abs(axial_line).argmax() / 100 == pytest.approx(11, abs=0.035)


def test_sono_recording_accepts_same_overrides_as_original(tmp_path):
    source = recordings.write_verasonics(tmp_path / "a", recordings.Scene(frame_count=1))
    run_pipeline(f"sonofilesrc {source} ! sonofilesink location={tmp_path}/1.sono")
    expected = recordings.run_sono_info(f"{source} center-frequency=4e6")[1]
    assert recordings.run_sono_info(f"{tmp_path}/1.sono center-frequency=4e6")[1] == expected
    assert "a JSON file" in run_expecting_error(
        f"sonofilesrc location={tmp_path}/1.sono acquisition={tmp_path}/a.mat ! fakesink"
    )
    assert "with cat" in run_expecting_error(f"sonofilesrc location={tmp_path}/%d.sono ! fakesink")


def test_sono_info_prints_ensemble_period(series):
    assert recordings.run_sono_info(f"{series} ensemble-period=1 ensemble-size=2")[1]["ensemble_period"] == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sound_sped": 1500}, '"sound_sped"'),
        ({"probe": {"pitch": 0.3}}, "probe.pitch is 0.3, which looks like millimetres"),
        ({"probe": {"pich": 3e-4}}, '"pich"'),
        ({"transmits": {"angles": [-10, 0, 10]}}, "looks like degrees"),
        ({"transmits": {"angles": [0]}}, "transmit axis has 3"),
        ({"data": {"axis": "z"}}, '"axis"'),
        ({"sampling_frequency": 20}, "sampling_frequency is 20"),
    ],
)
def test_acquisition_file_errors_name_invalid_field(fields, message, tmp_path):
    recordings.write_picmus(tmp_path / "a", recordings.Scene(frame_count=1))
    assert message in run_expecting_error(
        f"sonofilesrc {recordings.write_acquisition_file(tmp_path / 'a', fields)} ! fakesink"
    )


def test_carrier_is_estimated_only_when_unambiguous(tmp_path):
    info_text, acquisition = recordings.run_sono_info(
        recordings.write_picmus(tmp_path / "a", recordings.Scene(frame_count=1))
    )
    assert acquisition["center_frequency"] == pytest.approx(recordings.CENTER_FREQUENCY, rel=0.01)
    assert "estimated" in info_text
    variables = recordings.make_must_variables(recordings.Scene(frame_count=1))
    del variables["param"]["fc"]
    aliased_variables = {
        "RF": variables["RF"][::3],
        "param": variables["param"] | {"fs": recordings.SAMPLING_FREQUENCY / 3},
    }
    noise_variables = variables | {"RF": np.random.default_rng(4).normal(size=variables["RF"].shape)}
    for content, message in ((aliased_variables, "if bandpass-sampled"), (noise_variables, "no single band")):
        source = recordings.save_mat(tmp_path / "a.mat", content, "6")
        assert message in recordings.run_sono_info(source)[0]
        assert "set center-frequency" in run_expecting_error(f"sonofilesrc {source} ! sonodas ! fakesink")


def test_array_of_ambiguous_kind_is_rejected(tmp_path):
    iq = make_indexed_frames(0, 10)
    param = {
        "fs": recordings.SAMPLING_FREQUENCY,
        "pitch": recordings.PITCH,
        "fc": recordings.CENTER_FREQUENCY,
        "Nelements": 2,
        "TXangle": 0,
    }
    np.save(tmp_path / "a.npy", iq)
    recordings.save_mat(tmp_path / "b.mat", {"IQ": iq}, "7")
    recordings.save_mat(tmp_path / "c.mat", {"IQb": iq, "param": param}, "7")
    for name in ("a.npy", "b.mat", "c.mat"):
        stderr_text = run_expecting_error(f"sonofilesrc location={tmp_path / name} ! fakesink")
        assert "3 x 2 x 10, which could be channel data or beamformed data" in stderr_text
        assert "axes=" in stderr_text
    assert "set spacing" in run_expecting_error(f"sonofilesrc location={tmp_path}/c.mat axes=z,x,frame ! fakesink")


def run_limited_expecting_error(source):
    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    stderr_text = run_expecting_error(f"sonofilesrc {source} ! fakesink", preexec_fn=set_resource_limits)
    assert stderr_text.count("ERROR: from element") == 1
    assert "HDF5-DIAG" not in stderr_text
    return stderr_text


@pytest.mark.parametrize(
    "write_recording",
    [
        recordings.write_npy,
        recordings.write_raw,
        recordings.write_uff,
        recordings.write_must,
        recordings.write_verasonics,
        recordings.write_zea_layout,
    ],
)
def test_file_with_missing_tail_is_rejected(write_recording, tmp_path):
    source = write_recording(tmp_path / "scan", recordings.Scene(frame_count=2))
    path = next(tmp_path.glob("scan*"))
    content = path.read_bytes()
    for truncated_size in (len(content) - 9, len(content) // 3, 200):
        path.write_bytes(content[:truncated_size])
        stderr_text = run_limited_expecting_error(source)
        assert path.name in stderr_text
        assert "truncated" in stderr_text


def test_oversized_dimensions_are_rejected(tmp_path):
    path = tmp_path / "a"
    for shape in ((1 << 40, 1 << 40, 4), (-1, 2, 4)):
        with open(path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": shape})
        assert "damaged or truncated" in run_limited_expecting_error(f"location={path} {IMAGE_PROPERTIES}")

    for name, options, message in (
        ("data/raw_data", {"chunks": (1, 1, 64, 32, 1)}, "not all of them were written"),
        ("data/raw_data", {}, "not all of them were written"),
        ("scan/t0_delays", {"chunks": True}, "but a parameter is limited to"),
    ):
        recordings.write_zea_layout(path, recordings.Scene(frame_count=1))
        with h5py.File(path, "r+") as file:
            del file[name]
            file.create_dataset(name, (1 << 20, 3, 1 << 20, 32, 1), "f4", **options)
        assert message in run_limited_expecting_error(f"location={path}")

    for variables in ({"RF": np.ones((3, 5))}, {"param": {"fs": 1.0}, "RF": np.ones((3, 5))}):
        recordings.save_mat(tmp_path / "a.mat", variables, "6")
        content = bytearray((tmp_path / "a.mat").read_bytes())
        content[160:168] = struct.pack("<ii", 1 << 30, 1 << 30)  # the first variable's dimensions
        variable_end = 136 + struct.unpack_from("<I", content, 132)[0]
        compressed_variable = zlib.compress(content[128:variable_end])
        trailing_bytes = content[variable_end:]
        for modified_content in (
            content,
            content[:128] + struct.pack("<II", 15, len(compressed_variable)) + compressed_variable + trailing_bytes,
        ):
            path.write_bytes(modified_content)
            assert "declares 1073741824 x 1073741824" in run_limited_expecting_error(
                f"location={path} {IMAGE_PROPERTIES}"
            )


def test_oversized_ensemble_error_suggests_ensemble_size(tmp_path):
    with open(tmp_path / "a", "wb") as file:
        file.truncate(8 << 30)
    layout = {"type": "complex64", "axes": "frame,z,x", "shape": [-1, 2048, 2048]}
    assert "ensemble-size" in run_limited_expecting_error(
        recordings.write_acquisition_file(tmp_path / "a", {"data": layout}) + " spacing=0.1"
    )


def test_unsupported_and_inconsistent_files_are_rejected(tmp_path):
    path = tmp_path / "a"
    for name, message in (("temperature", "it holds: temperature"), ("uff.channel_data/unique_waves", "UFF v0.3")):
        with h5py.File(path, "w") as file:
            file[name] = [1]
        assert message in run_limited_expecting_error(f"location={path}")
    assert "its root holds: uff.channel_data" in run_limited_expecting_error(
        f"location={path} variable=iq {IMAGE_PROPERTIES}"
    )
    path.write_text(json.dumps({"not": "samples"}))
    assert "known format" in run_limited_expecting_error(f"location={path}")
    source = recordings.write_uff(tmp_path / "b", recordings.Scene(), data=np.ones((1, 2, recordings.ELEMENT_COUNT, 8)))
    assert "transmit axis has 2" in run_limited_expecting_error(source)
    source = recordings.save_mat(
        tmp_path / "c.mat", {"IQ": make_indexed_frames(0, 4) + np.complex64(complex(0, np.inf))}, "6"
    )
    assert "infinity" in run_limited_expecting_error(f"{source} {IMAGE_PROPERTIES}")
    np.save(tmp_path / "c.npy", make_indexed_frames(0, 4) * np.nan)
    assert "NaN" in run_limited_expecting_error(f"location={tmp_path}/c.npy {IMAGE_PROPERTIES}")
    np.save(tmp_path / "c.npy", np.ones((3, 2, 8, 0), np.int16))
    assert "iq axis" in run_limited_expecting_error(f"location={tmp_path}/c.npy axes=frame,channel,sample,iq")
    recordings.write_zea_layout(path, recordings.Scene(frame_count=1))
    with h5py.File(path, "r+") as file:
        del file["data/raw_data"]
        file.create_dataset("data/raw_data", (1, 3, 8, 32, 1), "f4", compression=32999, allow_unknown_filter=True)
    assert "filter 32999" in run_limited_expecting_error(f"location={path}")


@pytest.mark.parametrize("chain", ["identity", recordings.DAS, f"{recordings.DAS} compound=false"])
@pytest.mark.parametrize("suffix", ["npy", "uff"])
def test_exported_file_is_read_without_properties(suffix, chain, tmp_path):
    source = recordings.write_npy(tmp_path / "a", recordings.Scene(), True) + " ensemble-size=2 ensemble-period=0.3"
    run_pipeline(f"sonofilesrc {source} ! {chain} ! sonofilesink location={tmp_path}/b.{suffix}")
    expected = recordings.play_source(source, tmp_path, chain)
    actual = recordings.play_source(f"location={tmp_path}/b.{suffix}", tmp_path)
    assert actual.data == expected.data
    assert actual.times == expected.times == [0, 300]
