"""Smoke tests of the plugin in gst-launch-1.0."""

from launch import run_expecting_error, run_pipeline


def test_minimal_pipeline_produces_output(tmp_path):
    run_pipeline(f"sonotestsrc preset=points ensemble-size=1 num-buffers=1 ! filesink location={tmp_path}/raw")
    assert (tmp_path / "raw").stat().st_size > 0


def test_missing_file_error_names_path(tmp_path):
    assert "absent.mat" in run_expecting_error(f"sonofilesrc location={tmp_path}/absent.mat ! fakesink")


def test_missing_beamformer_error_suggests_sonodas(tmp_path):
    run_pipeline(f"sonotestsrc preset=points ensemble-size=2 num-buffers=1 ! sonofilesink location={tmp_path}/a.sono")
    for intermediate_chain in ("", "! queue"):
        stderr_text = run_expecting_error(
            f"sonofilesrc location={tmp_path}/a.sono {intermediate_chain} ! sonosvd ! fakesink"
        )
        assert "sonodas" in stderr_text
        assert "Internal data stream error" not in stderr_text
