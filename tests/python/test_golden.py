"""Files and link traffic written by the released version are still read with the same content."""

import hashlib
import json
import socket
import struct
from pathlib import Path

import pytest
import sono
import sono_format
from receiver_pipeline import ReceiverPipeline, connect_socket, reserve_uri

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


def assert_contains(actual, expected, path="description"):
    """Later versions may add keys, but must not change or drop one."""
    if not isinstance(expected, dict):
        assert actual == expected, path
        return
    for key, value in expected.items():
        assert_contains(actual.get(key), value, f"{path}.{key}")


def summarize_buffer(result):
    digest = hashlib.sha256(result.numpy().tobytes()).hexdigest()[:16]
    return [result.time, result.sequence, result.discontinuity, digest]


@pytest.mark.parametrize("name", EXPECTED)
def test_released_file_yields_expected_buffers(name, monkeypatch):
    monkeypatch.chdir(GOLDEN)
    results = sono.run(f"sonofilesrc location={name}")
    assert [summarize_buffer(result) for result in results] == EXPECTED[name]["buffers"]
    assert_contains(results[0].description, EXPECTED[name]["description"])


def test_released_acquisition_file_yields_expected_acquisition(monkeypatch):
    monkeypatch.chdir(GOLDEN)
    source = "sonotestsrc acquisition=acquisition.json phantom=points samples=24 ensemble-size=4 num-buffers=1"
    (result,) = sono.run(source)
    assert_contains(result.description["acquisition"], EXPECTED["channel.sono"]["description"]["acquisition"])


def parse_replies(data):
    """Omits replies of type 2, which release slots at times that depend on scheduling."""
    return [reply for reply in struct.iter_unpack("<4sIqq", data) if reply[1] != 2]


def test_released_sender_traffic_yields_expected_buffers_and_replies():
    expected = [buffer.data for buffer in sono_format.read_buffers(GOLDEN / "power.sono")]
    with (
        reserve_uri("tcp") as uri,
        ReceiverPipeline(uri, chunk_size=len(expected[0])).wait_until_listening() as pipeline,
    ):
        with connect_socket(uri) as connection:
            connection.sendall((GOLDEN / "link-sent.bin").read_bytes())
            connection.shutdown(socket.SHUT_WR)
            reply_bytes = connection.makefile("rb").read()
        assert pipeline.wait() == 0, pipeline.log
    assert pipeline.buffers == expected
    assert parse_replies(reply_bytes) == parse_replies((GOLDEN / "link-replies.bin").read_bytes())
