"""Round trips of exported values, times and flags, and maps written by other programs."""

import gzip
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import recordings
import sono_format
import synthetic_streams as synthetic
from launch import run_expecting_error, run_pipeline

GOLDEN = Path(__file__).parents[1] / "golden"
EXTENSIONS = ["nii", "nii.gz", "npy", "uff"]
TILTED_GRID = {**synthetic.VOLUME, "origin": [0.001, 0, 0.002], "x_axis": [0.6, 0, 0.8], "z_axis": [-0.8, 0, 0.6]}


def replay_source(source, directory):
    """Returns the buffers of `source`, and the pipeline's log."""
    log = run_pipeline(f"sonofilesrc {source} ! sonofilesink location={directory}/replayed.sono overwrite=true")
    return sono_format.read_buffers(directory / "replayed.sono"), log


def export_buffers(buffers, directory, extension):
    """Returns the sonofilesrc properties for the export, and `buffers` with the descriptions that sonofilesrc adds."""
    source = f"location={sono_format.write_buffers(directory / 'input.sono', buffers)}"
    run_pipeline(f"sonofilesrc {source} ! sonofilesink location={directory}/a.{extension}")
    return f"location={directory}/a.{extension}", replay_source(source, directory)[0]


def get_sidecar_path(directory, extension):
    return directory / ("a.json" if "nii" in extension else f"a.{extension}.json")


def make_maps(kind, sequences, grid, **fields):
    return synthetic.make_buffers(synthetic.make_image_description(kind, grid, rate=2.5, **fields), sequences, 0.4, 0.1)


def make_velocity_with_nan():
    buffers = make_maps("velocity", [0, 1], TILTED_GRID, processing={"VelocityLag": 2})
    buffers[1].data = np.float32([np.nan, -np.inf, -0.0]).tobytes() + buffers[1].data[12:]
    return buffers


STREAMS = {
    "late-start": lambda: synthetic.make_maps([3, 4, 5], duration=0.1),
    "drops": lambda: make_maps("activation", [0, 1, 4], synthetic.VOLUME),
    "tilted-with-nan": make_velocity_with_nan,
    "continuous-iq": lambda: synthetic.make_beamformed([2, 3, 5]),
    "bursts": lambda: synthetic.make_beamformed([1, 2, 4], synthetic.VOLUME, period=0.25),
}


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("name", STREAMS)
def test_export_round_trip_is_bit_exact(name, extension, tmp_path):
    source, expected = export_buffers(STREAMS[name](), tmp_path, extension)
    buffers, log = replay_source(source, tmp_path)
    assert "incomplete" not in log
    assert "linear power" not in log
    for field in ("data", "time", "duration", "discontinuity", "description"):
        assert [getattr(buffer, field) for buffer in buffers] == [getattr(buffer, field) for buffer in expected], field


@pytest.mark.parametrize("extension", ["npy", "uff"])
def test_direction_axis_round_trips(extension, tmp_path):
    source, expected = export_buffers(
        synthetic.make_maps([0, 1], axes="direction,z,y,x", dims=[2, 5, 1, 7]), tmp_path, extension
    )
    buffers = replay_source(source, tmp_path)[0]
    assert [(buffer.data, buffer.description) for buffer in buffers] == [
        (buffer.data, buffer.description) for buffer in expected
    ]


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("name", ["drops", "bursts"])
def test_outliers_and_completeness_flag_round_trip(name, extension, tmp_path):
    source = export_buffers(STREAMS[name](), tmp_path, extension)[0]
    path = get_sidecar_path(tmp_path, extension)
    outliers_key, complete_key = ("SonoOutliers", "SonoComplete") if "nii" in extension else ("outliers", "complete")
    outlier_indices = [2] if name == "drops" else list(range(20, 30))
    path.write_text(json.dumps(json.loads(path.read_text()) | {outliers_key: outlier_indices, complete_key: False}))
    log = run_pipeline(f"sonofilesrc {source} ! sonofilesink location={tmp_path}/b.npy")
    assert "incomplete" in log
    assert "incomplete" in recordings.run_sono_info(source)[0]
    assert json.loads((tmp_path / "b.npy.json").read_text())["outliers"] == outlier_indices


@pytest.mark.parametrize("extension", ["nii.gz", "npy", "uff"])
@pytest.mark.parametrize("kind", ["power", "beamformed"])
def test_released_exports_match_sono_files(kind, extension, tmp_path):
    buffers = replay_source(f"location={GOLDEN}/{kind}.{extension}", tmp_path)[0]
    expected = sono_format.read_buffers(GOLDEN / f"{kind}.sono")
    assert [(buffer.data, buffer.time) for buffer in buffers] == [(buffer.data, buffer.time) for buffer in expected]
    description = buffers[0].description
    expected_description = expected[0].description
    assert description["kind"] == kind
    assert description["processing"] == pytest.approx(expected_description["processing"])
    for axis in "xyz":
        assert description["grid"][axis] == pytest.approx(expected_description["grid"][axis], abs=1e-8)


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("name", "dtype"), [("a.nii", ">f4"), ("a.nii.gz", "<i2"), ("a.nii", "u1")])
def test_nibabel_image_preserves_scale_position_and_period(name, dtype, image_class, tmp_path):
    affine = np.array([[-0.1, 0, 0, 3], [0, 0.05, 0, 2], [0, 0, 0.4, -1], [0, 0, 0, 1]])
    header = image_class.header_class(endianness=">" if dtype[0] == ">" else "<")
    image = image_class(np.random.default_rng(0).uniform(5, 9, (7, 5, 3, 4)), affine, header, dtype=np.dtype(dtype))
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 400
    image.to_filename(tmp_path / name)
    buffers, log = replay_source(f"location={tmp_path / name}", tmp_path)
    assert "linear power" in log
    assert [buffer.time for buffer in buffers] == [0, 400_000_000, 800_000_000, 1_200_000_000]
    expected = nibabel.load(tmp_path / name).get_fdata()
    np.testing.assert_allclose([buffer.to_array() for buffer in buffers], expected.transpose(3, 1, 2, 0), rtol=1e-7)
    run_pipeline(f"sonofilesrc location={tmp_path / name} ! sonofilesink location={tmp_path}/b.nii")
    np.testing.assert_allclose(nibabel.load(tmp_path / "b.nii").affine, affine, atol=1e-6)


def test_resampled_image_grid_overrides_sidecar_grid(tmp_path):
    source = export_buffers(synthetic.make_maps([0, 1]), tmp_path, "nii")[0]
    image = nibabel.load(tmp_path / "a.nii", mmap=False).slicer[2:]
    nibabel.Nifti1Image(image.get_fdata(), image.affine).to_filename(tmp_path / "a.nii")
    assert recordings.run_sono_info(source)[1]["grid"]["x"] == pytest.approx([0, 0.004, 5], abs=1e-8)


@pytest.mark.parametrize("container", ["7", "7.3", "npy", "series"])
def test_real_array_is_read_as_maps(container, tmp_path):
    maps = np.random.default_rng(0).integers(0, 60000, (6, 5, 3), np.uint16)
    if container == "npy":
        np.save(tmp_path / "a.npy", maps)
        source = f"location={tmp_path}/a.npy"
    elif container == "series":
        for index in range(3):
            recordings.save_mat(tmp_path / f"PDI_{index}.mat", {"PDI": maps[..., index]}, "7")
        source = f"location={tmp_path}/PDI_*.mat"
    else:
        source = recordings.save_mat(tmp_path / "a.mat", {"PDI": maps}, container)
    source += " axes=z,x,frame spacing=0.1 frame-rate=2"
    assert "read as maps of linear power" in recordings.run_sono_info(source)[0]
    buffers, log = replay_source(f"{source} kind=envelope", tmp_path)
    assert "WARNING" not in log
    assert buffers[0].description["kind"] == "envelope"
    assert [buffer.time for buffer in buffers] == [0, 500_000_000, 1_000_000_000]
    assert np.array_equal([buffer.to_array()[:, 0] for buffer in buffers], np.moveaxis(maps, -1, 0))


def test_invalid_kind_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 2, 4), np.complex64))
    source = f"sonofilesrc location={tmp_path}/a.npy axes=z,x,frame spacing=0.1"
    assert "the array is complex" in run_expecting_error(f"{source} kind=power ! fakesink")
    assert "use power, velocity" in run_expecting_error(f"{source} kind=doppler ! fakesink")


def test_corrupt_nifti_files_and_sidecars_are_rejected(tmp_path):
    source = export_buffers(synthetic.make_maps([0, 1, 3], synthetic.VOLUME), tmp_path, "nii")[0]
    content = (tmp_path / "a.nii").read_bytes()
    compressed_content = gzip.compress(content)
    for name, corrupted_content in (
        ("b.nii", content[:-4]),
        ("b.nii.gz", compressed_content[:-9]),
        ("b.nii.gz", compressed_content[:-8] + bytes(8)),
    ):
        (tmp_path / name).write_bytes(corrupted_content)
        assert "damaged or truncated" in run_expecting_error(f"sonofilesrc location={tmp_path / name} ! fakesink")
    sidecar_text = (tmp_path / "a.json").read_text()
    (tmp_path / "a.json").write_text(json.dumps(json.loads(sidecar_text) | {"VolumeTiming": [0, 0.4]}))
    assert "lists 2 times, but it has 3 maps" in run_expecting_error(f"sonofilesrc {source} ! fakesink")
    (tmp_path / "a.json").write_text(sidecar_text[:100])
    assert "not valid JSON" in run_expecting_error(f"sonofilesrc {source} ! fakesink")
