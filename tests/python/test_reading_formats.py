"""Every format beamforms to the scene's ideal complex image, and the sample files match their reference results."""

import os
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import pyuff_ustb as uff
import recordings
from launch import run_expecting_error

# Linear interpolation of IQ at one sample per carrier period has an error of about 1% for this pulse.
TOLERANCE = 0.02

WRITERS = {
    "npy": recordings.write_npy,
    "npy-fortran": partial(recordings.write_npy, order="F"),
    "raw": recordings.write_raw,
    "uff": recordings.write_uff,
    "picmus": recordings.write_picmus,
    "zea-flat": recordings.write_zea_layout,
    "zea-events": partial(recordings.write_zea_layout, group="event_0", compression=None),
    "zea-tracks": partial(recordings.write_zea_layout, group="tracks/track_0", compression="lzf"),
    "zea-library": recordings.write_with_zea,
    "zea-library-lzf": partial(recordings.write_with_zea, compression="lzf"),
    "must-6": partial(recordings.write_must, version="6"),
    "must-7": recordings.write_must,
    "must-7.3": partial(recordings.write_must, version="7.3"),
    "verasonics-7": recordings.write_verasonics,
    "verasonics-7.3": partial(recordings.write_verasonics, version="7.3"),
}
CASES = {
    "rf-int16": (recordings.Scene(), False, np.int16),
    "iq-double": (recordings.Scene(), True, np.float64),
    "one-wave-iq-int16": (recordings.Scene(angles=(0.1,)), True, np.int16),
    "one-frame-rf-double": (recordings.Scene(frame_count=1), False, np.float64),
    "one-wave-one-frame-rf-single": (recordings.Scene(angles=(-0.1,), frame_count=1), False, np.float32),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("writer", WRITERS)
def test_each_format_beamforms_to_ideal_image(writer, case, tmp_path):
    scene, is_iq, dtype = CASES[case]
    relative_error, playback = recordings.measure_image_error(
        WRITERS[writer](tmp_path / "scan", scene, is_iq, dtype), scene, tmp_path
    )
    print("error", relative_error)
    assert relative_error < TOLERANCE
    assert playback.times == pytest.approx(2.0 * np.arange(scene.frame_count), abs=2e-3)
    assert ("WARNING" in playback.log) == (writer == "picmus" and not is_iq)


@pytest.mark.parametrize(
    ("options", "version", "tolerance"),
    [
        ({"mode": "BS67BW", "units": "wavelengths"}, "6", TOLERANCE),
        ({"mode": "BS50BW", "last_frame": 3}, "7", 4 * TOLERANCE),  # half the rate gives four times the error
        ({"multiplexed": True, "last_frame": 4}, "7.3", TOLERANCE),
        ({"multiplexed": True, "mode": "BS100BW", "repeat_count": 2}, "7", TOLERANCE),
    ],
)
def test_verasonics_variants_beamform_to_ideal_image(options, version, tolerance, tmp_path):
    source = recordings.save_mat(
        tmp_path / "a.mat", recordings.make_verasonics_workspace(recordings.Scene(), **options), version
    )
    relative_error = recordings.measure_image_error(source, recordings.Scene(), tmp_path)[0]
    print("error", relative_error)
    assert relative_error < tolerance


def test_verasonics_buffer_frames_with_repeats_are_bursts(tmp_path):
    variables = recordings.make_verasonics_workspace(recordings.Scene(frame_count=6), repeat_count=3)
    playback = recordings.play_source(recordings.save_mat(tmp_path / "a.mat", variables, "7"), tmp_path)
    assert playback.times == [0, 106]
    assert playback.sizes == [3 * 3 * 40 * recordings.SAMPLE_COUNT * 2] * 2


def test_verasonics_unwrapped_ring_ends_at_last_frame(tmp_path):
    variables = recordings.make_verasonics_workspace(recordings.Scene(), last_frame=0)
    variables["Resource"]["RcvBuffer"]["lastFrame"] = 3.0
    variables["RcvData"][0, 0][:, :, 3] = 0
    source = recordings.save_mat(tmp_path / "a.mat", variables, "7")
    assert recordings.measure_image_error(source, recordings.Scene(frame_count=3), tmp_path)[0] < TOLERANCE


def test_verasonics_time_tags_are_zeroed(tmp_path):
    variables = recordings.make_verasonics_workspace(recordings.Scene(frame_count=1))
    variables["RcvData"][0, 0][:3, 0] = 12345
    source = recordings.save_mat(tmp_path / "a.mat", variables, "6")
    data = np.frombuffer(recordings.play_source(source, tmp_path).data, np.int16)
    assert list(data[:3]) == [0, 0, 12345]


def test_verasonics_series_uses_separate_settings_file(tmp_path):
    variables = recordings.make_verasonics_workspace(recordings.Scene(), last_frame=0, repeat_count=2)
    buffer = variables.pop("RcvData")[0, 0]
    for slot in range(2):
        recordings.save_mat(tmp_path / f"RF_{slot + 1}.mat", {"RData": buffer[:, :, slot]}, "7")
    settings_source = recordings.save_mat(tmp_path / "settings.mat", variables, "7")
    source = f"location={tmp_path}/RF_%d.mat acquisition={tmp_path}/settings.mat"
    assert recordings.measure_image_error(source, recordings.Scene(), tmp_path)[0] < TOLERANCE
    assert "RcvData is missing" in run_expecting_error(f"sonofilesrc {settings_source} ! fakesink")


def test_verasonics_saved_frames_use_settings_of_matching_buffer(tmp_path):
    variables = recordings.make_verasonics_workspace(recordings.Scene(), last_frame=0)
    variables["RData"] = variables.pop("RcvData")[0, 0]
    other_receives = variables["Receive"]
    matching_receives = variables["Receive"].copy()
    other_receives["startDepth"] = 40.0
    matching_receives["bufnum"] = 2.0
    variables["Receive"] = np.hstack([other_receives, matching_receives])
    matching_events = variables["Event"].copy()
    matching_events["rcv"] = [
        [(rcv > 0) * (rcv + matching_receives.size) for rcv in map(np.sum, matching_events["rcv"][0])]
    ]
    variables["Event"] = np.hstack([variables["Event"], matching_events])
    variables["Resource"]["RcvBuffer"] = recordings.make_struct_array(
        [{"rowsPerFrame": row_count} for row_count in (999, len(variables["RData"]))]
    )
    source = recordings.save_mat(tmp_path / "b.mat", variables, "7")
    assert recordings.measure_image_error(source, recordings.Scene(), tmp_path)[0] < TOLERANCE
    del variables["Resource"]["RcvBuffer"]
    source = recordings.save_mat(tmp_path / "a.mat", variables, "7")
    assert "variable=RData{1}" in run_expecting_error(f"sonofilesrc {source} ! fakesink")
    assert recordings.measure_image_error(source + " variable=RData{2}", recordings.Scene(), tmp_path)[0] < TOLERANCE


@pytest.mark.parametrize("variable_name", ["Trans", "TX", "Receive"])
def test_verasonics_error_names_missing_variable(variable_name, tmp_path):
    variables = recordings.make_verasonics_workspace(recordings.Scene(frame_count=1))
    del variables[variable_name]
    stderr_text = run_expecting_error(
        f"sonofilesrc {recordings.save_mat(tmp_path / 'a.mat', variables, '7')} ! fakesink"
    )
    assert f"{variable_name} is missing" in stderr_text
    assert "acquisition" in stderr_text


@pytest.mark.parametrize("row_count", [1, 3])
def test_zea_pulse_delay_is_derived_from_waveforms(row_count, tmp_path):
    lag = np.arange(1000) / 250e6 - 1.9e-6
    waveform = np.exp(-0.5 * (lag / 3e-7) ** 2) * np.cos(2 * np.pi * recordings.CENTER_FREQUENCY * lag)
    source = recordings.write_zea_layout(
        tmp_path / "a", recordings.Scene(), waveforms_two_way=np.tile(waveform, (row_count, 1))
    )
    assert recordings.run_sono_info(source)[1]["pulse_delay"] == pytest.approx(1.9e-6, abs=4e-9)


def test_zea_pauses_delimit_bursts(tmp_path):
    intervals = np.full((6, 3), 1e-3)
    intervals[1::2, 2] = 0.5
    source = recordings.write_zea_layout(
        tmp_path / "a", recordings.Scene(frame_count=6), time_to_next_transmit=intervals.ravel()[:-1]
    )
    assert recordings.play_source(source, tmp_path).times == [0, 505, 1010]


def test_convex_array_normals_point_outwards(tmp_path):
    source = recordings.write_zea_layout(tmp_path / "a", recordings.Scene(frame_count=1))
    angles = recordings.ELEMENT_X / 0.02
    normals = np.transpose([np.sin(angles), 0 * angles, np.cos(angles)])
    assert "normals" not in recordings.run_sono_info(source)[1]["probe"]
    with h5py.File(tmp_path / "a", "r+") as file:
        file["scan/probe_geometry"][:] = 0.02 * (normals - [0, 0, 1])
    np.testing.assert_allclose(recordings.run_sono_info(source)[1]["probe"]["normals"], normals, atol=1e-4)


def test_uff_wave_types_and_times_are_parsed(tmp_path):
    points = [(np.inf, 0.1), (0.01, np.pi), (0.03, 0.0), (0.003, np.float32(np.pi / 2))]
    waves = [uff.Wave(source=recordings.make_uff_point(*point)) for point in points]
    waves.append(uff.Wave(wavefront=uff.Wavefront.photoacoustic))
    source = recordings.write_uff(
        tmp_path / "a", recordings.Scene(), waves=waves, data=np.ones((1, 5, recordings.ELEMENT_COUNT, 8))
    )
    transmits = recordings.run_sono_info(source)[1]["transmits"]
    assert [transmit["wave"] for transmit in transmits] == ["plane", "diverging", "focused", "diverging", "none"]
    assert [transmit["time"] * recordings.SOUND_SPEED for transmit in transmits] == pytest.approx(
        [0, -0.01, 0.03, 0.003, 0]
    )


def test_uff_iq_without_modulation_frequency_is_reported(tmp_path):
    source = recordings.write_uff(tmp_path / "a", recordings.Scene(), True)
    with h5py.File(tmp_path / "a", "r+") as file:
        file["channel_data/modulation_frequency"][()] = 0
    assert "its real part is read as RF" in recordings.run_sono_info(source)[0]
    source = recordings.write_acquisition_file(tmp_path / "a", {"demodulation_frequency": 4.8e6})
    assert recordings.measure_image_error(source, recordings.Scene(), tmp_path)[0] < TOLERANCE


def test_uff_in_matlab_layout_is_read(tmp_path):
    """Single precision, padded attributes, no wavefront, and no leading axis of size 1."""
    scene = recordings.Scene(frame_count=1)
    source = recordings.write_uff(tmp_path / "a", scene)
    with h5py.File(tmp_path / "a", "r+") as file:
        group = file["channel_data"]
        group.attrs["class"] = np.array(b"uff.channel_data", dtype="S24")
        for wave in group["sequence"].values():
            del wave["wavefront"]
        values = {name: group.pop(name)[()] for name in ("data", "sampling_frequency")}
        group["data"] = values["data"][0]
        group["sampling_frequency"] = recordings.to_float32([[recordings.SAMPLING_FREQUENCY]])
        group["author"] = recordings.to_float32([[ord(character)] for character in "A. Author"])
    assert recordings.measure_image_error(source, scene, tmp_path)[0] < TOLERANCE
    assert "credit: A. Author" in recordings.run_sono_info(source)[0]


def test_must_angles_and_unsigned_samples_are_read(tmp_path):
    variables = recordings.make_must_variables(recordings.Scene(frame_count=1))
    del variables["param"]["TXdelay"]
    variables["param"]["TXangle"] = recordings.Scene().angles
    variables["RF"] = (variables["RF"] + 32768).round().astype(np.uint16)
    source = recordings.save_mat(tmp_path / "a.mat", variables, "7")
    assert recordings.measure_image_error(source, recordings.Scene(frame_count=1), tmp_path)[0] < TOLERANCE


def make_random_iq(*shape):
    return np.random.default_rng(3).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


@pytest.mark.parametrize("axes", ["z,x,frame", "frame,x,z", "x,frame,z", "x,y,z,frame", "frame,z,y,x"])
@pytest.mark.parametrize("container", ["7", "7.3", "C", "F", "hdf5"])
def test_beamformed_array_is_read_in_any_axis_order(container, axes, tmp_path):
    axis_names = axes.split(",")
    volume = make_random_iq(70, 3 if "y" in axis_names else 1, 50, 45)
    axis_order = [["z", "y", "x", "frame"].index(name) for name in axis_names]
    stored_array = volume.transpose(axis_order) if "y" in axis_names else volume.transpose([*axis_order, 1])[..., 0]
    if container in "CF":
        np.save(tmp_path / "a.npy", np.asarray(stored_array, order=container))
        source = f"location={tmp_path}/a.npy"
    elif container == "hdf5":
        with h5py.File(tmp_path / "a", "w") as file:
            file.create_dataset("run/iq", data=stored_array, chunks=True)
        source = f"location={tmp_path}/a variable=run/iq"
    else:
        source = recordings.save_mat(tmp_path / "a.mat", {"block": stored_array.astype(np.complex128)}, container)
    source += f" axes={axes} spacing=0.1 frame-rate=1000"
    playback = recordings.play_source(f"{source} ensemble-size=40", tmp_path)
    assert playback.data == volume[..., :40].tobytes() + volume[..., 40:].tobytes()
    assert playback.times == [0, 40]


def test_beamformed_iq_is_clutter_filtered_without_acquisition(tmp_path):
    blood_iq = make_random_iq(12, 10, 64)
    source = recordings.save_mat(tmp_path / "a.mat", {"IQ": blood_iq + 1000 * make_random_iq(12, 10, 1)[::-1]}, "7")
    source += " axes=z,x,frame spacing=0.05,0.1"
    power = np.frombuffer(
        recordings.play_source(source, tmp_path, "sonosvd tissue-rank=1 ! sonopowerdoppler").data, np.float32
    )
    assert power.mean() == pytest.approx(np.mean(abs(blood_iq) ** 2), rel=0.1)
    grid = recordings.run_sono_info(source)[1]["grid"]
    assert grid["z"] + grid["x"] == pytest.approx([0, 0.55e-3, 12, -0.45e-3, 0.45e-3, 10])


@pytest.mark.parametrize("writer", ["pyuff", "matlab"])
def test_beamformed_uff_is_read(writer, tmp_path):
    image = make_random_iq(7, 5, 3)
    pixels = image.transpose(1, 0, 2).reshape(35, 1, 1, 3)
    scan = uff.LinearScan(x_axis=np.linspace(-1e-3, 1e-3, 5), z_axis=np.linspace(2e-3, 5e-3, 7))
    data = uff.BeamformedData(scan=scan, data=pixels if writer == "pyuff" else pixels.T)
    data.write(str(tmp_path / "a"), "b_data", ignore_missing_compulsory_fields=True)
    assert recordings.play_source(f"location={tmp_path}/a", tmp_path).data == image.tobytes()
    assert recordings.run_sono_info(f"{tmp_path}/a")[1]["grid"]["z"] == pytest.approx([2e-3, 5e-3, 7])


def get_sample_path(name):
    path = Path(os.environ.get("SONO_SAMPLE_DATA", "absent")) / name
    if not path.exists():
        pytest.skip("no sample data")
    return path


def test_disk_uff_matches_pymust_image(tmp_path):
    beamformer = "sonodas device=cpu x=-12.5:12.5:251 z=10:35:251 f-number=1.5 rx-window=boxcar tx-window=none"
    playback = recordings.play_source(
        f"location={get_sample_path('disk/disk_iq_1wave_2frames.uff')}", tmp_path, beamformer
    )
    image = np.frombuffer(playback.data, np.complex64).reshape(251, 251, 2).transpose(2, 0, 1)
    expected = np.load(get_sample_path("disk/expected/das_frames0-3.npy"))[:2]
    relative_error = np.linalg.norm(image - expected) / np.linalg.norm(expected)
    print("error", relative_error)
    assert relative_error < 1e-3


def test_field_ii_targets_have_expected_positions_and_widths(tmp_path):
    beamformer = "sonodas device=cpu x=-4:4:161 z=8:48:801 f-number=1.072 rx-window=hann tx-window=none"
    playback = recordings.play_source(
        f"location={get_sample_path('points/pybf_3pw_rf_int16.uff')}", tmp_path, beamformer
    )
    envelope = abs(np.frombuffer(playback.data, np.complex64).reshape(801, 161))
    x, z = np.meshgrid(np.linspace(-4, 4, 161), np.linspace(8, 48, 801))
    for depth_mm in (10.349, 22.176, 34.003, 45.831):
        energy = envelope**2 * (abs(x) < 1) * (abs(z - depth_mm) < 1)
        centroid = [np.average(axis, weights=energy) for axis in (x, z)]
        profile = np.interp(np.arange(0, 160, 0.02), np.arange(161), np.sqrt(energy.max(axis=0)))
        width_mm = np.sum(profile > profile.max() / 2) * 1e-3
        print(depth_mm, centroid, width_mm)
        assert centroid == pytest.approx([0, depth_mm], abs=0.05)
        assert 0.4 < width_mm < 0.65
    reference_envelope = abs(np.load(get_sample_path("points/expected/ustb_compound.npy")))
    correlation = np.corrcoef(envelope.ravel(), reference_envelope.ravel())[0, 1]
    print("correlation", correlation)
    assert correlation > 0.95
