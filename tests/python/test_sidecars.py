"""Sidecar times and incrementally written lists, and .nii.gz in the official BIDS validator."""

import json
import os
import subprocess
import sys
from pathlib import Path

import awake_scene
import numpy as np
import pytest
import sono
import sono_format
import synthetic_streams as synthetic
from launch import TIMEOUT, run_pipeline
from outputs import get_field, inflate_first_member, read_maps, read_sidecar

SECOND = 10**9


def export_stream(directory, stream, name, chain=""):
    input_path = sono_format.write_buffers(directory / "in.sono", stream)
    run_pipeline(f"sonofilesrc location={input_path} ! {chain} sonofilesink location={directory / name}")
    return directory / name


@pytest.mark.parametrize("delay", [0.5, -0.41, 100])
def test_transport_delays_do_not_change_exported_times(tmp_path, delay):
    stream = synthetic.make_maps([5, 6, 7, 9, 10])
    first_delayed_index = 2 if delay < 0 else 3  # index 3 follows a lost buffer
    for buffer in stream[first_delayed_index:]:
        buffer.time += round(delay * SECOND)
    sidecar = read_sidecar(export_stream(tmp_path, stream, "a.nii"))
    assert sidecar["VolumeTiming"] == [2, 2.4, 2.8, 3.6, 4]


def test_forward_jump_of_scanner_clock_is_ignored(tmp_path):
    stream = synthetic.make_maps(range(4))
    for buffer in stream[2:]:
        buffer.scanner_time += 3600 * SECOND
    assert read_sidecar(export_stream(tmp_path, stream, "a.nii"))["RepetitionTime"] == 0.4


def test_concat_removes_gap_between_recordings_of_one_scanner(tmp_path):
    paths = [
        sono_format.write_buffers(
            tmp_path / f"{first_sequence}.sono", synthetic.make_maps([first_sequence, first_sequence + 1])
        )
        for first_sequence in (0, 10)
    ]
    sources = " ".join(f"sonofilesrc location={path} ! joined." for path in paths)
    run_pipeline(f"concat name=joined ! sonofilesink location={tmp_path}/a.nii {sources}")
    assert read_sidecar(tmp_path / "a.nii")["RepetitionTime"] == 0.4


@pytest.mark.parametrize("name", ["a.nii", "a.npy"])
def test_outliers_are_time_axis_indices(tmp_path, name):
    stream = synthetic.make_beamformed([0, 2, 3], frame_count=3)
    stream[1].outlier = True
    assert get_field(read_sidecar(export_stream(tmp_path, stream, name)), "SonoOutliers", "outliers") == [3, 4, 5]


def test_retroactively_detected_motion_burst_is_listed(tmp_path):
    scene = awake_scene.Scene(0, shape=(40, 32), frame_count=100)
    ensembles = [scene.simulate(index, burst_rms=0.05 if index == 0 else 0) for index in range(12)]
    sinks = f"tee name=t t. ! sonofilesink location={tmp_path}/a.sono t. ! sonofilesink location={tmp_path}/a.nii"
    sono.run(f"sonosvd device=cpu ! sonopowerdoppler ! {sinks}", ensembles, **scene.get_description())
    assert not sono_format.read_buffers(tmp_path / "a.sono")[0].outlier
    assert read_sidecar(tmp_path / "a.nii")["SonoOutliers"] == [0]


def test_lists_are_relocated_when_padding_is_exhausted(tmp_path):
    """Every list except the last is relocated several times. Onsets are written only after the dropped buffer."""
    sequences = [sequence for sequence in range(2500) if sequence != 1500]
    stream = synthetic.make_beamformed(sequences, {**synthetic.PLANE, "x": [0, 0.001, 2]}, frame_count=4)
    for buffer in stream[::2]:
        buffer.outlier = True
    path = export_stream(tmp_path, stream, "a.npy", "sonosvd device=cpu tissue-rank=1 !")
    sidecar = read_sidecar(path)
    assert sidecar["svd_cuts"] == {"sequence": sequences, "tissue_rank": [1] * 2499, "noise_rank": [0] * 2499}
    assert sidecar["frame_times"] == pytest.approx(
        [(4 * sequence + frame) / 1000 for sequence in sequences for frame in range(4)]
    )
    assert {4 * index + frame for index in range(0, 2499, 2) for frame in range(4)} <= set(sidecar["outliers"])
    assert "   " not in path.with_suffix(".npy.json").read_text()


def test_top_level_fields_come_from_first_full_ensemble(tmp_path):
    stream = synthetic.make_maps([0], partial_of=10, processing={"ClutterFilters": "first"})
    stream += synthetic.make_maps([1], partial_of=10, processing={"ClutterFilters": "second"})
    stream += synthetic.make_maps([2, 3], processing={"ClutterFilters": "full"})
    sidecar = read_sidecar(export_stream(tmp_path, stream, "a.nii"))
    assert sidecar["ClutterFilters"] == "full"
    assert [(change["FirstVolume"], change["ClutterFilters"]) for change in sidecar["SonoChanges"]] == [
        (0, "first"),
        (1, "second"),
        (2, "full"),
    ]


@pytest.mark.parametrize("axis_length", [8, 2300], ids=["small", "above-pending-limit"])
def test_nii_gz_is_single_gzip_member_equal_to_nii(tmp_path, axis_length):
    stream = synthetic.make_maps(
        range(2), {**synthetic.PLANE, "x": [0, 0.01, axis_length], "z": [0, 0.01, axis_length]}
    )
    uncompressed_path = export_stream(tmp_path, stream, "a.nii")
    run_pipeline(f"sonofilesrc location={tmp_path}/in.sono ! sonofilesink location={tmp_path}/b.nii.gz")
    is_equal = inflate_first_member(tmp_path / "b.nii.gz") == (uncompressed_path.read_bytes(), b"")
    assert is_equal
    assert np.array_equal(read_maps(uncompressed_path), [buffer.to_array() for buffer in stream])


def test_bids_validator_accepts_header(tmp_path):
    """BIDS has no suffix for ultrasound yet, so the file is named as an fMRI series, whose header has most checks."""
    dataset_directory = tmp_path / "dataset"
    (dataset_directory / "sub-01/func").mkdir(parents=True)
    (dataset_directory / "dataset_description.json").write_text('{"Name": "test", "BIDSVersion": "1.10.0"}')
    (dataset_directory / "task-rest_bold.json").write_text('{"TaskName": "rest"}')
    export_stream(
        tmp_path, synthetic.make_maps(range(3), synthetic.VOLUME), "dataset/sub-01/func/sub-01_task-rest_bold.nii.gz"
    )
    validator_path = Path(sys.executable).with_name("bids-validator-deno")
    environment = {**os.environ, "DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(tmp_path / "cache")}
    result = subprocess.run(
        [validator_path, "--json", dataset_directory],
        env=environment,
        capture_output=True,
        timeout=TIMEOUT,
        check=False,
    )
    issues = json.loads(result.stdout)["issues"]["issues"]
    assert [
        issue for issue in issues if issue["severity"] == "error" or issue["code"].startswith(("NIFTI", "GZ"))
    ] == []
    assert result.returncode == 0
