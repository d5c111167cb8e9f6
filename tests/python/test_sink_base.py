"""Behaviour common to all sink elements."""

import re
import signal
import subprocess

import pytest
import sono_format
import synthetic_streams as synthetic
from launch import TIMEOUT
from outputs import is_complete, start_pipeline, wait_until
from receiver_pipeline import reserve_uri


@pytest.mark.parametrize(
    ("element", "property_names"),
    [
        ("sonofilesink", ["location", "overwrite"]),
        ("sonoscannersink", ["uri", "overflow", "timeout"]),
        ("sonoigtlsink", ["host", "port", "device-name"]),
    ],
)
def test_startup_properties_are_mutable_only_in_null_or_ready(element, property_names):
    inspect_output = subprocess.run(["gst-inspect-1.0", element], capture_output=True, text=True, check=True).stdout
    flags_by_property = dict(re.findall(r"^  ([a-z-]+) *: .*\n +flags: (.*)", inspect_output, re.MULTILINE))
    for name in property_names:
        assert "only in NULL or READY" in flags_by_property[name]
        assert "controllable" not in flags_by_property[name]


def test_blocked_sink_stops_on_eos_and_other_branches_complete(tmp_path):
    input_path = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_maps(range(3)))
    output_path = tmp_path / "out.sono"
    with reserve_uri("shm") as uri:
        receiver_pipeline = (
            f"sonoscannersrc device=cpu uri={uri} slots=2 ! identity sleep-time=600000000 ! fakesink async=false"
        )
        sinks = f"t. ! sonofilesink location={output_path} t. ! sonoscannersink uri={uri} timeout=60"
        with (
            start_pipeline(receiver_pipeline),
            start_pipeline(f"sonofilesrc location={input_path} loop=true ! tee name=t {sinks}", "-e") as sender_process,
        ):
            wait_until(lambda: output_path.exists() and len(sono_format.read_buffers(output_path)) > 2)
            sender_process.send_signal(signal.SIGINT)
            assert "after EOS was requested" in sender_process.communicate(timeout=TIMEOUT)[0]
    assert is_complete(output_path)
