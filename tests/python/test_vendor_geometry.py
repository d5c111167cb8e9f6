"""Fields of zea, UFF and MUST files that determine positions, signs and times."""

import json

import h5py
import numpy as np
import pytest
import pyuff_ustb as uff
import scipy.io
import scipy.linalg
import scipy.signal
from echo_model import (
    SOUND_SPEED,
    compute_envelope,
    find_peak,
    list_buffers,
    make_linear_positions,
    measure_velocity,
    read_info,
    run_source,
    simulate_rf,
)
from launch import run_expecting_error
from scipy.spatial.transform import Rotation

POSITIONS = make_linear_positions(16)
TARGET = (2e-3, 0, 10e-3)
TIMES = np.arange(384) / 20e6
TARGET_MM = pytest.approx((2, 10), abs=0.11)
UNIFORM_WEIGHTS = np.ones((1, 16))


def write_zea(path, frames, weights=UNIFORM_WEIGHTS, positions=POSITIONS, probe=None, track=0, **scan):
    """`frames` is [frame, transmit, sample, element]. All elements fire at time 0."""
    defaults = {"sampling_frequency": 20e6, "center_frequency": 5e6, "sound_speed": SOUND_SPEED}
    defaults |= {"t0_delays": 0 * weights, "tx_apodizations": weights, "initial_times": np.zeros(len(weights))}
    datasets = {f"tracks/track_{track}/scan/{name}": value for name, value in (defaults | scan).items()}
    datasets[f"tracks/track_{track}/data/raw_data"] = np.asarray(frames)[..., None]
    if track == 0:
        datasets |= {f"probe/{name}": value for name, value in ({"probe_geometry": positions} | (probe or {})).items()}
    with h5py.File(path, "a" if track else "w") as file:
        for name, value in datasets.items():
            file[name] = np.float32(value)
    return f"location={path}"


def simulate_frame(weights=UNIFORM_WEIGHTS, delay=1 / 5e6, target=TARGET):
    return [simulate_rf(POSITIONS, delay, row, target, TIMES) for row in weights]


def test_zea_lens_and_bandwidth_are_applied(tmp_path):
    frame = simulate_frame(delay=1 / 5e6 + 2e-3 * (1 / 1000 - 1 / SOUND_SPEED))
    probe = {"lens_thickness": 1e-3, "lens_sound_speed": 1000, "probe_bandwidth_percent": 70}
    source = write_zea(tmp_path / "a", [frame], probe=probe, tgc_gain_curve=np.ones(384))
    assert find_peak(source) == TARGET_MM
    comments, acquisition = read_info(source)
    assert acquisition["bandwidth"] == pytest.approx(3.5e6)
    assert "left out: tgc_gain_curve" in comments


def test_zea_legacy_waveform_group_sets_pulse_delay(tmp_path):
    lag = np.arange(600) / 250e6 - 1.2e-6
    waveforms = {
        f"waveforms_two_way/waveform_00{index}": scipy.signal.gausspulse(lag + 1e-6 * (1 - index), 5e6)
        for index in (0, 1)
    }
    source = write_zea(tmp_path / "a", [simulate_frame(delay=1.2e-6)], tx_waveform_indices=[1], **waveforms)
    assert find_peak(source) == TARGET_MM


def test_chirp_is_rejected_and_long_tone_burst_is_accepted(tmp_path):
    times = np.arange(2000) / 250e6
    burst_source = write_zea(tmp_path / "a", [simulate_frame()], waveforms_two_way=[np.sin(2 * np.pi * 5e6 * times)])
    assert read_info(burst_source)[1] is not None
    chirp_source = write_zea(
        tmp_path / "b", [simulate_frame()], waveforms_two_way=[scipy.signal.chirp(times, 3e6, 8e-6, 7e6)]
    )
    assert "coded excitation" in read_info(chirp_source)[0]
    parameters = {"fs": 20e6, "fc": 5e6, "pitch": 0.3e-3, "TXangle": 0, "TXfreqsweep": 4e6}
    scipy.io.savemat(tmp_path / "a.mat", {"RF": simulate_frame()[0], "param": parameters})
    assert "coded excitation" in read_info(f"{tmp_path}/a.mat")[0]


@pytest.mark.parametrize("start_degrees", [0, 90, 180, 270])
def test_ring_array_normals_point_inwards(start_degrees, tmp_path):
    angles = np.radians(start_degrees) + np.arange(96) * 2 * np.pi / 96
    directions = np.transpose([np.cos(angles), 0 * angles, np.sin(angles)])
    weights = np.eye(96)[::12]
    frame = [simulate_rf(0.02 * directions, 1e-6, row, (4e-3, 0, -6e-3), np.arange(256) / 4e6, 1e6) for row in weights]
    source = write_zea(
        tmp_path / "a", [frame], weights, 0.02 * directions, sampling_frequency=4e6, center_frequency=1e6
    )
    np.testing.assert_allclose(read_info(source)[1]["probe"]["normals"], -directions, atol=1e-4)
    assert find_peak(source, "x=-10:10:41 z=-10:10:41") == pytest.approx((4, -6))


@pytest.mark.parametrize("group_size", [1, 4])
def test_hadamard_transmits_are_decoded(group_size, tmp_path):
    groups = np.repeat(np.eye(16 // group_size), group_size, axis=1)
    weights = scipy.linalg.hadamard(16 // group_size) @ groups
    source = write_zea(tmp_path / "a", [simulate_frame(weights)] * 2, weights)
    np.testing.assert_allclose(run_source(source)[0][0].numpy(), [simulate_frame(groups)] * 2, atol=1e-5)
    assert find_peak(source) == TARGET_MM
    np.testing.assert_array_equal([transmit["apodization"] for transmit in read_info(source)[1]["transmits"]], weights)


def test_incomplete_hadamard_code_is_rejected(tmp_path):
    weights = scipy.linalg.hadamard(16)[:13]
    source = write_zea(tmp_path / "a", [simulate_frame(weights)], weights)
    assert "a transmit is coded" in run_expecting_error(f"sonofilesrc {source} ! sonodas device=cpu ! fakesink")


def test_passive_recordings_locate_source(tmp_path):
    rf = simulate_rf(POSITIONS, 0, None, TARGET, TIMES)
    assert find_peak(write_zea(tmp_path / "a", [[rf]], 0 * UNIFORM_WEIGHTS)) == TARGET_MM
    for delays in ({}, {"TXdelay": np.zeros(16)}):
        parameters = {"fs": 20e6, "fc": 5e6, "pitch": 0.3e-3, "passive": True} | delays
        scipy.io.savemat(tmp_path / "a.mat", {"RF": rf, "param": parameters})
        assert find_peak(f"location={tmp_path}/a.mat") == TARGET_MM


def test_zea_second_harmonic_velocity_is_correct(tmp_path):
    frames = [simulate_frame(delay=1 / 2.5e6, target=(0, 0, 10e-3 - 0.02e-3 * index)) for index in range(-3, 3)]
    scan = {"center_frequency": 2.5e6, "demodulation_frequency": 5e6, "time_to_next_transmit": np.full((6, 1), 1e-3)}
    assert measure_velocity(write_zea(tmp_path / "a", frames, **scan)) == pytest.approx(0.02, rel=0.02)


def test_zea_clips_preserve_onsets_and_lengths(tmp_path):
    intervals = np.full((1100, 1), 250e-6)
    intervals[[399, 799], 0] = 5, 4
    source = write_zea(tmp_path / "a", np.ones((1100, 1, 4, 16)), time_to_next_transmit=intervals)
    assert list_buffers(source) == [(0, 400), (5.09975, 400), (9.1995, 300)]
    expected = [(0, 300), (0.075, 100), (5.09975, 300), (5.17475, 100), (9.1995, 300)]
    assert list_buffers(f"{source} ensemble-size=300") == expected
    assert list_buffers(f"{source} ensemble-size=300 first-frame=700") == expected[3:]


def test_zea_interleaved_tracks_are_timed_by_schedule(tmp_path):
    write_zea(tmp_path / "a", np.ones((2, 1, 4, 16)), time_to_next_transmit=np.full((2, 1), 5e-3))
    source = write_zea(tmp_path / "a", np.ones((6, 1, 4, 16)), track=1, time_to_next_transmit=np.full((6, 1), 1e-3))
    with h5py.File(tmp_path / "a", "a") as file:
        file["track_schedule"] = [0, 1, 1, 1] * 2
    assert list_buffers(f"{source} sequence=1 ensemble-size=1") == [(0, 1), (0.008, 1)]
    assert list_buffers(f"{source} sequence=2") == [(0, 3), (0.008, 3)]


def test_zea_differing_transmits_form_separate_sequences(tmp_path):
    frames = np.arange(8).reshape(2, 4, 1, 1) * np.ones((4, 16))
    scan = {
        "center_frequency": [7e6, 5e6, 5e6, 5e6],
        "time_to_next_transmit": np.tile([7e-3, 1e-3, 1e-3, 1e-3], (2, 1)),
    }
    source = write_zea(tmp_path / "a", frames, np.ones((4, 16)), **scan)
    assert [list(result.numpy()[:, 0, 0, 0]) for result in run_source(source)[0]] == [[1, 2, 3], [5, 6, 7]]
    assert list_buffers(source) == [(0, 3), (0.01, 3)]
    assert list(run_source(f"{source} sequence=1")[0][0].numpy()[:, 0, 0, 0]) == [0, 4]


@pytest.mark.parametrize("iq_sign", [1, -1])
def test_iq_sign_sets_velocity_sign_of_beamformed_data(iq_sign, tmp_path):
    np.save(tmp_path / "a.npy", np.complex64(np.ones((2, 2, 1)) * np.exp(2j * np.pi * np.arange(16) / 8)))
    (tmp_path / "a.json").write_text(json.dumps({"iq_sign": iq_sign, "center_frequency": 15.4e6, "frame_rate": 800}))
    source = f"location={tmp_path}/a.npy axes=z,x,frame spacing=0.1 acquisition={tmp_path}/a.json"
    # A shift of 100 Hz at a wavelength of 0.1 mm.
    np.testing.assert_allclose(run_source(source, "sonocolordoppler")[0][0].numpy(), iq_sign * 5e-3, rtol=1e-4)


def make_point(x=0.0, y=0.0, z=0.0):
    return uff.Point(
        distance=np.linalg.norm([x, y, z]), azimuth=np.arctan2(x, z), elevation=np.arctan2(y, np.hypot(x, z))
    )


def write_beamformed(path, scan, pixel_count, **datasets):
    data = uff.BeamformedData(scan=scan, data=np.ones((pixel_count, 1, 1, 1), np.complex64))
    data.write(str(path), "b_data", ignore_missing_compulsory_fields=True)
    with h5py.File(path, "a") as file:
        for name, value in datasets.items():
            file["b_data/scan"].pop(name, None)
            file[f"b_data/scan/{name}"] = value
    return f"location={path}"


@pytest.mark.parametrize("elevation", [0, 0.2])
def test_uff_sector_with_elevation_axis_is_read(elevation, tmp_path):
    azimuths = np.linspace(-0.5, 0.5, 5)
    depths = np.linspace(0.01, 0.05, 7)
    azimuth, depth = (coordinates.ravel() for coordinates in np.meshgrid(azimuths, depths, indexing="ij"))
    radial_distance = depth * np.cos(azimuth)
    pixels = {
        "x": depth * np.sin(azimuth),
        "y": radial_distance * np.sin(elevation),
        "z": radial_distance * np.cos(elevation),
    }
    scan = uff.SectorScan(azimuth_axis=azimuths, depth_axis=depths, origin=make_point())
    grid = read_info(write_beamformed(tmp_path / "a", scan, 35, elevation_axis=elevation, **pixels))[1]["grid"]
    assert grid["shape"] == "sector"
    assert grid["x"] == pytest.approx([-0.5, 0.5, 5])


def test_uff_scan_transform_sets_grid_origin_and_axes(tmp_path):
    scan = uff.LinearScan(x_axis=np.linspace(-5e-3, 5e-3, 5), z_axis=np.linspace(0.01, 0.02, 7))
    transform = {"yaw": 0.3, "pitch": -0.2, "roll": 0.1, "origo/distance": 8e-3, "origo/azimuth": np.pi / 2}
    rotation = Rotation.from_euler("ZYX", [0.3, -0.2, 0.1])
    pixels = rotation.apply(np.column_stack([scan.x, scan.y, scan.z])) + np.array([8e-3, 0, 0])
    datasets = {f"transform/{name}": value for name, value in transform.items()}
    datasets |= dict(zip("xyz", pixels.T, strict=True))
    grid = read_info(write_beamformed(tmp_path / "a", scan, 35, **datasets))[1]["grid"]
    assert grid["shape"] == "cartesian"
    assert grid["origin"] == pytest.approx([8e-3, 0, 0], abs=1e-9)
    np.testing.assert_allclose([grid[f"{name}_axis"] for name in "xyz"], rotation.as_matrix().T, atol=1e-9)


def test_uff_aperture_is_derived_from_origin_and_f_number(tmp_path):
    positions = make_linear_positions(48)
    centres = np.linspace(2e-3, 5e-3, 5)
    weights = 1.0 * (abs(positions[:, 0] - centres[:, None]) <= 10e-3 / 3 / 2)
    data = []
    for centre, row in zip(centres, weights, strict=True):
        delays = (np.hypot(centre, 10e-3) - np.linalg.norm(positions - [centre, 0, 10e-3], axis=1)) / SOUND_SPEED
        data.append(simulate_rf(positions, delays, row, (3.5e-3, 0, 10e-3), TIMES))
    images = []
    for apodization_type in ("vector", "window"):
        waves = [uff.Wave(source=make_point(x, 0, 10e-3), origin=make_point(x), sound_speed=1540.0) for x in centres]
        uff.ChannelData(
            data=np.stack(data, -1)[..., None],
            sampling_frequency=20e6,
            initial_time=0.0,
            sound_speed=SOUND_SPEED,
            modulation_frequency=0.0,
            pulse=uff.Pulse(center_frequency=5e6),
            probe=uff.Probe(geometry=np.pad(positions.T, ((0, 4), (0, 0)))),
            sequence=waves,
        ).write(str(tmp_path / apodization_type), "channel_data", ignore_missing_compulsory_fields=True)
        with h5py.File(tmp_path / apodization_type, "a") as file:
            for wave, row in zip(file["channel_data/sequence"].values(), weights, strict=True):
                wave.pop("apodization", None)
                fields = (
                    {"apodization_vector": row} if apodization_type == "vector" else {"window": 1, "f_number": [3, 3]}
                )
                for name, value in fields.items():
                    wave[f"apodization/{name}"] = value
        images.append(compute_envelope(f"location={tmp_path / apodization_type}", "x=2:5:16 z=9:11:21")[0])
    assert np.unravel_index(images[0].argmax(), images[0].shape)[0] == 10
    np.testing.assert_array_equal(images[1], images[0])
