"""A run that processes only part of its input, or produces no output, is never reported as complete."""

import numpy as np
import pytest
import sono
from launch import run_expecting_error, run_pipeline
from outputs import is_complete, read_sidecar


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """40 ensembles of 16 frames, each 0.25 s long."""
    path = tmp_path_factory.mktemp("input") / "iq.sono"
    run_pipeline(
        "sonotestsrc preset=points ensemble-size=16 frame-rate=64 cache=1 num-buffers=40"
        f" ! sonodas x=-4:4:8 z=2:10:8 ! sonofilesink location={path}"
    )
    return f"sonofilesrc location={path}"


@pytest.mark.parametrize(
    ("frame_count", "window_property", "nominal_ms", "last_index", "last_ms"),
    [(34, "", 250, 2, 31.25), (64, "ensembles=3", 750, 1, 250)],
)
def test_partial_last_window_reports_actual_duration(
    source, tmp_path, frame_count, window_property, nominal_ms, last_index, last_ms
):
    run_pipeline(
        f"{source} frame-count={frame_count} ! sonopowerdoppler {window_property}"
        f" ! sonofilesink location={tmp_path}/a.nii"
    )
    sidecar = read_sidecar(tmp_path / "a.nii")
    (change,) = sidecar["SonoChanges"]
    assert sidecar["PowerDopplerIntegrationDuration"] == nominal_ms
    assert (change["FirstVolume"], change["PowerDopplerIntegrationDuration"]) == (last_index, last_ms)
    assert len(sono.run(f"sonofilesrc location={tmp_path}/a.nii")) == last_index + 1


@pytest.mark.filterwarnings("ignore:.*before the end of the recording")
def test_early_loop_exit_retains_previous_output(source, tmp_path):
    path = tmp_path / "power.npy"
    pipeline = (
        f"{source} ! sonopowerdoppler ! tee name=t ! queue ! sonofilesink location={path} overwrite=true t. ! identity"
    )
    assert len(sono.run(pipeline)) == 40
    # The delay keeps the source from reaching its end before the loop exits.
    for _ in sono.results(pipeline.replace(" ! sonopowerdoppler", " ! identity sleep-time=250000 ! sonopowerdoppler")):
        break
    assert len(np.load(path)) == 40
    assert is_complete(path)
    assert not is_complete(tmp_path / "power.incomplete.npy")


def test_filter_without_output_fails_with_fakesink(source):
    assert "no output was produced" in run_expecting_error(f"{source} ! sonoensemble size=1000 ! fakesink")


def test_ensemble_period_overrides_recorded_map_times(source, tmp_path):
    run_pipeline(f"{source} frame-count=48 ! sonopowerdoppler ! sonofilesink location={tmp_path}/a.sono")
    assert [result.time for result in sono.run(f"sonofilesrc location={tmp_path}/a.sono ensemble-period=2")] == [
        0,
        2,
        4,
    ]
