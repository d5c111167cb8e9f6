"""Reads sonofilesink's exports with nibabel, ConfUSIus, NumPy and pyuff_ustb."""

import json

import nibabel
import numpy as np
import pytest
import pyuff_ustb
import sono_format
import synthetic_streams as synthetic
from launch import run_pipeline
from numpy.testing import assert_allclose, assert_array_equal

# Sequence numbers, the ensemble's duration, and the sidecar's timing. Maps are 0.4 s apart.
TIMINGS: dict[str, tuple[list[int], float, dict]] = {
    "regular": ([0, 1, 2], 0.4, {"RepetitionTime": 0.4}),
    "bursts": ([5, 6, 7], 0.1, {"RepetitionTime": 0.4, "DelayTime": 0.3, "DelayAfterTrigger": 2}),
    "drop": ([0, 1, 3], 0.1, {"VolumeTiming": [0, 0.4, 1.2], "FrameAcquisitionDuration": 0.1}),
}


def export_stream(directory, stream, name, chain=""):
    input_path = sono_format.write_buffers(directory / "in.sono", stream)
    run_pipeline(f"sonofilesrc location={input_path} ! {chain} sonofilesink location={directory / name}")
    return directory / name


def read_json(path):
    return json.loads(path.read_text())


def get_axis_coordinates(grid, name):
    return np.linspace(*grid[name])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("grid", [synthetic.PLANE, synthetic.VOLUME], ids=["2d", "3d"])
def test_nifti_preserves_voxel_values_and_positions(tmp_path, name, grid):
    stream = synthetic.make_maps(range(3), grid)
    image = nibabel.load(export_stream(tmp_path, stream, name))
    assert type(image) is nibabel.Nifti1Image
    assert image.header.get_xyzt_units() == ("mm", "sec")
    assert_array_equal(image.dataobj, np.array([buffer.to_array() for buffer in stream]).transpose(3, 1, 2, 0))
    for affine in (image.get_sform(), image.get_qform()):
        for index, bound_index in (([0, 0, 0], 0), (np.subtract(image.shape[:3], 1), 1)):
            assert_allclose(
                nibabel.affines.apply_affine(affine, index),
                [grid[axis_name][bound_index] * 1e3 for axis_name in "xzy"],
                atol=1e-5,
            )


@pytest.mark.parametrize("case", TIMINGS)
def test_nifti_sidecar_describes_timing(tmp_path, case):
    sequences, duration, expected = TIMINGS[case]
    image = nibabel.load(export_stream(tmp_path, synthetic.make_maps(sequences, duration=duration), "a.nii"))
    sidecar = read_json(tmp_path / "a.json")
    timing_keys = {key for _, _, timing in TIMINGS.values() for key in timing}
    assert {key: sidecar[key] for key in timing_keys & sidecar.keys()} == expected
    assert image.header.get_zooms()[3] == pytest.approx(0.4)


def test_sidecar_lists_fields_and_changes(tmp_path):
    filter_text = 'svd "quoted"\n'
    stream = synthetic.make_maps([0, 1], processing={"ClutterFilters": filter_text, "ClutterFilterWindowDuration": 0.2})
    stream += synthetic.make_maps([2], processing={"ClutterFilters": "mean", "ClutterFilterWindowDuration": 0.2})
    assert nibabel.load(export_stream(tmp_path, stream, "a.nii")).shape[3] == 3
    sidecar = read_json(tmp_path / "a.json")
    assert_allclose(sidecar["PlaneWaveAngles"], np.degrees(synthetic.ANGLES), atol=1e-8)
    expected = {
        "ClutterFilters": filter_text,
        "ClutterFilterWindowDuration": 200,
        "ProbePitch": 0.3,
        "Depth": [5, 7],
        "PulseRepetitionFrequency": 3000,
        "SonoUtcStart": "2023-11-14T22:13:20.250000Z",
        "SonoChanges": [{"FirstVolume": 2, "ClutterFilters": "mean"}],
    }
    assert {key: sidecar[key] for key in expected} == expected


def test_sidecar_lists_svd_ranks(tmp_path):
    export_stream(
        tmp_path,
        synthetic.make_beamformed(range(3)),
        "a.nii",
        "sonosvd tissue-rank=2 noise-rank=1 ! sonopowerdoppler !",
    )
    sidecar = read_json(tmp_path / "a.json")
    assert sidecar["SonoSvdCuts"] == {"Sequence": [0, 1, 2], "TissueRank": [2] * 3, "NoiseRank": [1] * 3}
    assert sidecar["PowerDopplerIntegrationDuration"] == sidecar["ClutterFilterWindowDuration"] == 10


def test_long_recording_uses_nifti_2(tmp_path):
    stream = synthetic.make_beamformed(
        range(2), {**synthetic.PLANE, "x": [0, 0, 1], "z": [0, 0.001, 2]}, frame_count=20_000
    )
    image = nibabel.load(export_stream(tmp_path, stream, "a.nii.gz"))
    assert type(image) is nibabel.Nifti2Image
    assert image.header.get_zooms() == pytest.approx((1, 1, 1, 0.001))
    assert_array_equal(image.dataobj, synthetic.concatenate_frames(stream).transpose(3, 1, 2, 0))


@pytest.mark.parametrize("case", TIMINGS)
def test_confusius_reads_axes_and_timing(tmp_path, case, recwarn):
    confusius = pytest.importorskip("confusius.io", reason="ConfUSIus is slow to install, so it is optional")
    sequences, duration, _ = TIMINGS[case]
    stream = synthetic.make_maps(
        sequences, synthetic.VOLUME, duration=duration, processing={"PowerDopplerIntegrationDuration": duration}
    )
    path = export_stream(tmp_path, stream, "sub-1_task-rest_pwd.nii.gz")
    recwarn.clear()
    data = confusius.load_nifti(path)
    assert [str(warning.message) for warning in recwarn] == []
    assert_array_equal(data, np.array([buffer.to_array() for buffer in stream]).transpose(0, 2, 1, 3))
    for confusius_axis, grid_axis in zip("xyz", "xzy"):
        assert_allclose(
            np.unique(data[confusius_axis].round(5)), get_axis_coordinates(synthetic.VOLUME, grid_axis) * 1e3, atol=1e-5
        )
    assert_allclose(data.time, np.multiply(sequences, 0.4), atol=1e-6)
    assert data.time.attrs["volume_acquisition_duration"] == pytest.approx(duration)
    assert data.attrs["power_doppler_integration_duration"] == pytest.approx(duration)
    assert data.attrs["transmit_frequency"] == 5e6


def test_npy_preserves_bursts_and_partial_last_ensemble(tmp_path):
    stream = synthetic.make_beamformed([0, 1], synthetic.VOLUME, 10, 0.5) + synthetic.make_beamformed(
        [2], synthetic.VOLUME, 3, 0.5
    )
    assert_array_equal(np.load(export_stream(tmp_path, stream, "a.npy")), synthetic.concatenate_frames(stream))
    sidecar = read_json(tmp_path / "a.npy.json")
    assert sidecar["axes"] == ["frame", "z", "y", "x"]
    assert sidecar["grid"]["y"] == synthetic.VOLUME["y"]
    assert_allclose(sidecar["frame_times"], [index // 10 * 0.5 + index % 10 / 1000 for index in range(23)])


def test_npy_converts_complex_int16_and_reorders_axes(tmp_path):
    stream = synthetic.make_channel_data([0], "complex-int16", "sample,frame,channel,transmit")
    values = np.frombuffer(stream[0].data, "<i2").reshape(96, 4, 8, 3, 2) @ [1, 1j]
    assert_array_equal(np.load(export_stream(tmp_path, stream, "a.npy")), values.transpose(1, 3, 2, 0))


@pytest.mark.parametrize("data_type", ["int16", "complex64"])
def test_uff_preserves_channel_data_and_acquisition(tmp_path, data_type):
    channel_map = [7, 6, 5, -1, 3, 2, 1, 0]
    stream = synthetic.make_channel_data([0, 1], data_type, channel_map=channel_map, start_time=2e-6, pulse_delay=3e-7)
    uff = pyuff_ustb.Uff(str(export_stream(tmp_path, stream, "a.uff"))).read("channel_data")
    expected = np.concatenate([buffer.to_array() for buffer in stream])[:, :, ::-1].copy()
    expected[:, :, 4] = 0
    assert_array_equal(uff.data, expected.T)
    assert (uff.sampling_frequency, uff.PRF, uff.modulation_frequency) == (
        20e6,
        3000,
        0 if data_type == "int16" else 5e6,
    )
    assert_allclose(uff.probe.x, (np.arange(8) - 3.5) * 3e-4)
    assert_allclose([wave.source.azimuth for wave in uff.sequence], synthetic.ANGLES)
    assert_allclose([uff.initial_time + wave.delay for wave in uff.sequence], 1.7e-6)


@pytest.mark.parametrize("data_type", ["float32", "complex64"])
def test_uff_channel_data_beamforms_to_same_image(tmp_path, data_type):
    transmits = [
        {"angle": 0.1, "start_time": 1.03e-6},
        {"wave": "diverging", "source": [0.001, 0, -0.004], "start_time": 0.5e-6, "phase_time": 0.13e-6},
        {"wave": "focused", "source": [0, 0, 0.02], "start_time": 0.77e-6},
    ]
    export_stream(
        tmp_path,
        synthetic.make_channel_data([0], data_type, transmits=transmits, iq_sign=-1, lens_delay=1.1e-7),
        "a.uff",
    )
    beamformer = "sonodas device=cpu x=-1:1:9 z=1:3:9 tx-window=none"
    for name in ("in.sono", "a.uff"):
        run_pipeline(
            f"sonofilesrc location={tmp_path / name} ! {beamformer} ! sonofilesink location={tmp_path / name}.npy"
        )
    original_image, exported_image = (np.load(tmp_path / f"{name}.npy") for name in ("in.sono", "a.uff"))
    assert np.linalg.norm(exported_image - original_image) < 1e-3 * np.linalg.norm(original_image)


@pytest.mark.parametrize("grid", [synthetic.PLANE, synthetic.VOLUME], ids=["2d", "3d"])
def test_uff_preserves_beamformed_data_and_grid(tmp_path, grid):
    stream = synthetic.make_beamformed([0, 1], grid, period=0.5)
    uff = pyuff_ustb.Uff(str(export_stream(tmp_path, stream, "a.uff"))).read("beamformed_data")

    def find_nearest_indices(axis_name):
        positions = getattr(uff.scan, axis_name)
        return np.abs(positions[:, None] - get_axis_coordinates(grid, axis_name)).argmin(1)

    z, y, x = map(find_nearest_indices, "zyx")
    assert_allclose(
        [uff.scan.z, uff.scan.y, uff.scan.x],
        [get_axis_coordinates(grid, axis_name)[indices] for axis_name, indices in zip("zyx", (z, y, x))],
        atol=1e-12,
    )
    assert_array_equal(uff.data[:, 0, 0], synthetic.concatenate_frames(stream)[:, z, y, x])
    assert uff.frame_rate == 1000
    assert read_json(tmp_path / "a.uff.json")["frame_times"][10] == 0.5
