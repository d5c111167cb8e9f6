"""A partial ensemble must not change the description of the full ensembles that follow it."""

import json

import pytest
import sono_format
import synthetic_streams as synthetic
from launch import run_pipeline

TIMING_KEYS = {"VolumeTiming", "RepetitionTime", "DelayTime", "DelayAfterTrigger", "FrameAcquisitionDuration"}


@pytest.fixture(params=["bursts.sono", "bursts.npy"])
def recording(tmp_path, request):
    """Three bursts of 10 ms, 100 ms apart."""
    input_path = sono_format.write_buffers(
        tmp_path / "in.sono", synthetic.make_beamformed(range(3), frame_count=10, period=0.1)
    )
    run_pipeline(f"sonofilesrc location={input_path} ! sonofilesink location={tmp_path / request.param}")
    return tmp_path / request.param


def export_sidecar(recording, frame_range, stages):
    maps_path = recording.with_name("maps.nii")
    run_pipeline(
        f"sonofilesrc location={recording} {frame_range} ! {stages} ! sonofilesink location={maps_path} overwrite=true"
    )
    return json.loads(maps_path.with_suffix(".json").read_text())


@pytest.mark.parametrize(
    ("stages", "expected_duration"),
    [
        ("sonopowerdoppler", 0.01),
        ("sonopowerdoppler frames=2", 0.002),
        ("sonoensemble size=2 ! sonopowerdoppler", 0.002),
        ("sonoensemble size=4 hop=3 ! sonopowerdoppler", 0.003),
        ("sonoensemble hop=5 ! sonopowerdoppler", 0.005),
        ("sonocolordoppler", 0.01),
        ("sonocolordoppler lag=5", 0.01),
        ("sonobmode per=ensemble", 0.01),
    ],
)
def test_start_within_burst_preserves_sidecar_fields(recording, stages, expected_duration):
    full_sidecar, partial_sidecar = (
        export_sidecar(recording, frame_range, stages) for frame_range in ("", "first-frame=6")
    )
    assert {key: partial_sidecar[key] for key in full_sidecar.keys() - TIMING_KEYS} == {
        key: full_sidecar[key] for key in full_sidecar.keys() - TIMING_KEYS
    }
    duration = (
        partial_sidecar.get("FrameAcquisitionDuration")
        or partial_sidecar["RepetitionTime"] - partial_sidecar["DelayTime"]
    )
    assert duration == pytest.approx(expected_duration)


def test_partial_first_map_reports_actual_duration(recording):
    key = "PowerDopplerIntegrationDuration"
    changes = export_sidecar(recording, "first-frame=6", "sonopowerdoppler")["SonoChanges"]
    assert changes == [{key: 4, "FirstVolume": 0}, {key: 10, "FirstVolume": 1}]
    assert export_sidecar(recording, "first-frame=26", "sonopowerdoppler")[key] == 4


def test_first_full_ensemble_does_not_warn_of_changed_settings(recording):
    stages = "sonopowerdoppler ! sonoactivation baseline=0.15"
    assert "WARNING" not in run_pipeline(f"sonofilesrc location={recording} first-frame=6 ! {stages} ! fakesink")


def test_partial_ensemble_does_not_reset_display_gain(tmp_path):
    maps = synthetic.make_maps(range(3))
    videos = []
    for nominal_frame_count in (0, 10):
        maps[1].description = {**maps[0].description, "partial_of": nominal_frame_count}
        input_path = sono_format.write_buffers(tmp_path / "maps.sono", maps)
        run_pipeline(f"sonofilesrc location={input_path} ! sonorender ! filesink location={tmp_path / 'video'}")
        videos.append((tmp_path / "video").read_bytes())
    assert videos[0]
    assert videos[0] == videos[1]


def test_two_partial_ensembles_are_averaged_into_one_map(recording):
    maps_path = recording.with_name("maps.sono")
    frame_range = "ensemble-size=10 first-frame=6 frame-count=7"
    run_pipeline(
        f"sonofilesrc location={recording} {frame_range} ! sonopowerdoppler ensembles=0"
        f" ! sonofilesink location={maps_path}"
    )
    assert len(sono_format.read_buffers(maps_path)) == 1


def test_resized_ensembles_have_constant_rate_after_partial_start(recording):
    trimmed_path = recording.with_name("trimmed.sono")
    resized_path = recording.with_name("resized.sono")
    run_pipeline(f"sonofilesrc location={recording} first-frame=6 ! sonofilesink location={trimmed_path}")
    run_pipeline(f"sonofilesrc location={trimmed_path} ensemble-size=4 ! sonofilesink location={resized_path}")
    assert [buffer.description["rate"] for buffer in sono_format.read_buffers(resized_path)] == pytest.approx([30] * 7)


@pytest.mark.parametrize("upstream_chain", ["", "sonoensemble !"], ids=["source", "filter"])
@pytest.mark.parametrize("slower_chain", ["sonosvd ! sonopowerdoppler", "sonopowerdoppler ensembles=2"])
def test_tee_branches_do_not_deadlock_in_preroll(recording, upstream_chain, slower_chain):
    """One sink blocks in preroll until the other receives a map, which requires the next ensemble."""
    log = run_pipeline(
        f"sonofilesrc location={recording} first-frame=6 ! {upstream_chain} tee name=t"
        f" t. ! queue ! sonobmode per=ensemble ! fakesink t. ! queue ! {slower_chain} ! fakesink"
    )
    assert "Got EOS" in log
