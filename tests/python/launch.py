"""Runs pipelines in gst-launch-1.0 subprocesses."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

BUILD = Path(os.environ["SONO_BUILD"])
TIMEOUT = 120


def build_launch_command(pipeline, *options):
    """Returns the argument list. `pipeline` is split by shell rules, so a value with spaces needs quotes."""
    return ["gst-launch-1.0", *options, *shlex.split(pipeline)]


def run_gst_launch(pipeline, *options, **popen_options):
    """Runs `pipeline` and returns its CompletedProcess, regardless of the exit status.

    gst-launch can miss an error posted before its main loop starts, and then blocks indefinitely. It therefore gets
    SIGINT if it is still running 2 s after an error is seen. A pipeline that ignores SIGINT raises TimeoutExpired.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        build_launch_command(pipeline, *options), stdout=pipe, stderr=pipe, text=True, **popen_options
    ) as process:
        should_interrupt = False
        for _ in range(TIMEOUT // 2):
            try:
                stdout, stderr = process.communicate(timeout=2)
                return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
            except subprocess.TimeoutExpired as timeout_error:
                if should_interrupt:
                    process.send_signal(signal.SIGINT)
                should_interrupt = not should_interrupt and b"ERROR: from" in (timeout_error.stderr or b"")
        process.kill()
        raise subprocess.TimeoutExpired(process.args, TIMEOUT)


def run_pipeline(pipeline, *options, **popen_options):
    """Runs a pipeline that must succeed, and returns its stdout and stderr."""
    completed_process = run_gst_launch(pipeline, *options, **popen_options)
    assert completed_process.returncode == 0, completed_process.stderr
    return completed_process.stdout + completed_process.stderr


def run_expecting_error(pipeline, *options, **popen_options):
    """Runs a pipeline that must fail without crashing, and returns its stderr."""
    completed_process = run_gst_launch(pipeline, *options, **popen_options)
    assert completed_process.returncode > 0, completed_process.stdout + completed_process.stderr
    assert "ERROR" in completed_process.stderr, completed_process.stdout + completed_process.stderr
    return completed_process.stderr
