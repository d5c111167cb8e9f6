"""live.sh's child processes and exit status, and paths that contain pipeline syntax."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import sono
import sono_format
import synthetic_streams as synthetic
from launch import TIMEOUT, run_pipeline
from outputs import is_complete, list_names, wait_until
from receiver_pipeline import reserve_uri

LIVE_SCRIPT = Path(__file__).parents[2] / "pipelines/live.sh"
SOURCE = "sonotestsrc preset=points ensemble-size=4 cache=1"
SPECIAL_CHARACTER_NAMES = [
    'probe 5" wide',
    "b\\c\\",
    "a ! fakesink name=x",
    '"quoted"',
    "it's (1,2); é\n",
    "-v",
    "NULL",
]


def find_processes(uri):
    """Returns the ids of the processes that have `uri` in their command line."""
    process_ids = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # the process has exited
            if uri.encode() in path.read_bytes():
                process_ids.append(int(path.parent.name))
    return process_ids


@contextmanager
def start_live_script(output_directory, **popen_options):
    """Yields the process, the scanner URI and the analysis URI. Checks that no child outlives the script."""
    with reserve_uri("shm") as scanner_uri, reserve_uri("shm") as analysis_uri:
        environment = {**os.environ, "SCANNER": scanner_uri, "ANALYSIS": analysis_uri, "DISPLAY_SINK": "fakesink"}
        arguments = [LIVE_SCRIPT, output_directory]
        with subprocess.Popen(
            arguments, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True, **popen_options
        ) as process:
            try:
                yield process, scanner_uri, analysis_uri
            finally:
                process.kill()
        wait_until(lambda: not find_processes(analysis_uri))


def send_ensembles(uri):
    run_pipeline(f"{SOURCE} num-buffers=2 ! sonoscannersink uri={uri} timeout=60")


def test_recorder_failure_stops_analysis(tmp_path):
    (tmp_path / "raw.sono").touch()
    with start_live_script(tmp_path) as (process, _, analysis_uri):
        assert process.wait(TIMEOUT) == 1
        assert not find_processes(analysis_uri)
        assert "the recorder failed" in process.stderr.read()
    assert list_names(tmp_path) == ["raw.sono"]


def test_analysis_failure_is_reported_and_recording_completes(tmp_path):
    (tmp_path / "power.nii.gz").touch()
    with start_live_script(tmp_path) as (process, scanner_uri, _):
        send_ensembles(scanner_uri)
        assert "the analysis failed" in process.communicate(timeout=TIMEOUT)[1]
        assert process.returncode == 1
    assert is_complete(tmp_path / "raw.sono")


def test_sigint_completes_both_outputs(tmp_path):
    with start_live_script(tmp_path) as (process, scanner_uri, _):
        scanner_command = (
            f"gst-launch-1.0 -q {SOURCE} frame-rate=16 is-live=true ! sonoscannersink uri={scanner_uri} timeout=60"
        )
        with subprocess.Popen(scanner_command.split()) as scanner_process:
            try:
                wait_until((tmp_path / "power.nii.gz").exists)
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(TIMEOUT) == 0
            finally:
                scanner_process.kill()
    assert is_complete(tmp_path / "raw.sono")
    assert is_complete(tmp_path / "power.nii.gz")


def test_killing_script_terminates_children(tmp_path):
    with start_live_script(tmp_path) as (_, _, analysis_uri):
        wait_until(lambda: len(list(tmp_path.glob(".*.lock"))) == 3)
        assert len(find_processes(analysis_uri)) == 2


def test_output_directory_is_not_parsed_as_pipeline_syntax(tmp_path):
    name = "-" + "".join(SPECIAL_CHARACTER_NAMES[:5]) + "\\"
    with start_live_script(name, cwd=tmp_path) as (process, scanner_uri, _):
        send_ensembles(scanner_uri)
        assert process.wait(TIMEOUT) == 0
    assert list_names(tmp_path) == [name]
    assert list_names(tmp_path / name) == ["power.json", "power.nii.gz", "raw.sono"]


@pytest.mark.parametrize("name", SPECIAL_CHARACTER_NAMES)
def test_quoted_path_is_not_parsed_as_pipeline_syntax(tmp_path, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stream = synthetic.make_maps([0])
    sono_format.write_buffers(Path(name), stream)
    sono.run(f"sonofilesrc location={sono.quote(name)} ! sonofilesink location={sono.quote(Path(name + '.sono'))}")
    assert sono_format.read_buffers(name + ".sono")[0].data == stream[0].data
