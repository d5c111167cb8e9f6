"""Shared-key authentication of the link. test_scanners.py covers the MATLAB producers."""

import contextlib
import json
import os
import struct

import numpy as np
import pytest
from launch import TIMEOUT, run_expecting_error, run_pipeline
from receiver_pipeline import (
    MAP_BYTE_COUNT,
    MAP_DESCRIPTION,
    ReceiverPipeline,
    build_recording_branch,
    connect_socket,
    pack_header,
    reserve_uri,
)

# isort: split
from sono_link import Code, Link, LinkError

KEY = "4f1c9be27a05d8366e90b1f2c47a8d3355aa17e0c9b64d21f803e6a7d5c2b918"
MAP = np.ones(MAP_DESCRIPTION["dims"], np.float32)
DESCRIPTION_TEXT = json.dumps(MAP_DESCRIPTION).encode()
COMPLETE_STREAM = (
    pack_header(1, len(DESCRIPTION_TEXT))
    + DESCRIPTION_TEXT
    + pack_header(2, MAP_BYTE_COUNT)
    + MAP.tobytes()
    + pack_header(3, 0)
)
HANDSHAKE = struct.pack("<4sIQq40x", b"SLNK", 1, 7, -1)


def pack_text(magic, text):
    return struct.pack("<4sI56x", magic, len(text)) + text.encode()


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "link.key"
    path.write_text(KEY + "\n")
    return path


def test_peer_without_key_cannot_send_or_end_stream(key_file):
    wrong_keys = ["", KEY[:-1], KEY + "0", KEY + "\0", KEY[:-1] + "9", "x" * 1025]
    cases = [
        (b"", "no key"),
        (COMPLETE_STREAM, "no key"),
        (HANDSHAKE + pack_header(3, 0), "no key"),
        (pack_text(b"SERR", "failed"), "no key"),
        *((pack_text(b"SKEY", key) + COMPLETE_STREAM, "wrong key") for key in wrong_keys),
    ]
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri, f"key-file={key_file} timeout=1", MAP_BYTE_COUNT) as pipeline:
        pipeline.wait_until_listening()
        for message, cause in cases:
            with connect_socket(uri) as peer:
                peer.sendall(message)
                assert cause in peer.recv(2000)[24:].decode(), message[:80]
        for key in (None, "other"):
            with pytest.raises(LinkError, match="key") as error_info:
                Link(uri, MAP_DESCRIPTION, TIMEOUT, key=key)
            assert error_info.value.code == Code.REFUSED
        with connect_socket(uri) as peer:
            peer.sendall(pack_text(b"SKEY", KEY) + COMPLETE_STREAM)
        assert pipeline.wait() == 0, pipeline.log
    assert len(pipeline.buffers) == 1


def test_idle_peers_do_not_delay_authenticated_producer(key_file):
    with (
        reserve_uri("tcp") as uri,
        ReceiverPipeline(uri, f"key-file={key_file} timeout=1000", MAP_BYTE_COUNT) as pipeline,
    ):
        pipeline.wait_until_listening()
        with contextlib.ExitStack() as idle_peers:
            for _ in range(3):
                idle_peers.enter_context(connect_socket(uri))
            with Link(uri, MAP_DESCRIPTION, TIMEOUT, key=KEY) as link:
                link.push(MAP)
        assert pipeline.wait() == 0, pipeline.log
    assert len(pipeline.buffers) == 1


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_environment_key_is_sent_on_each_connection(monkeypatch, scheme):
    monkeypatch.setenv("SONO_LINK_KEY", KEY)
    with reserve_uri(scheme) as uri:
        link = Link(uri, MAP_DESCRIPTION, 0)
        with ReceiverPipeline(uri):
            link.wait(TIMEOUT)
        with ReceiverPipeline(uri, chunk_size=MAP_BYTE_COUNT) as pipeline:
            link.push(MAP, timeout=TIMEOUT)
            link.close()
            assert pipeline.wait() == 0
            assert len(pipeline.buffers) == 1


def test_source_without_key_accepts_producer_with_key():
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri, chunk_size=MAP_BYTE_COUNT) as pipeline:
        with Link(uri, MAP_DESCRIPTION, TIMEOUT, key=KEY) as link:
            link.push(MAP)
        assert pipeline.wait() == 0
        assert len(pipeline.buffers) == 1


@pytest.mark.parametrize("saved_key", [KEY, f"\ufeff{KEY}\r\n", f"  {KEY}\n\n"], ids=["plain", "bom-crlf", "padded"])
def test_key_file_allows_byte_order_mark_and_whitespace(key_file, saved_key):
    key_file.write_bytes(saved_key.encode())
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri, f"key-file={key_file} keep-listening=true"):
        for key in (KEY, saved_key):
            with Link(uri, MAP_DESCRIPTION, TIMEOUT, key=key) as link:
                link.push(MAP)
            assert link.counts.taken == 1


@pytest.mark.parametrize(("content", "cause"), [(b"\n", "is empty"), (b"one\ntwo", "one line"), (None, "No such file")])
def test_invalid_key_file_is_rejected(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "key").write_bytes(content)
    assert cause in run_expecting_error(f"sonoscannersrc uri=tcp://:0 key-file={tmp_path}/key ! fakesink")


def test_empty_key_variable_is_rejected():
    environment = {**os.environ, "SONO_LINK_KEY": ""}
    assert "SONO_LINK_KEY is empty" in run_expecting_error("sonoscannersrc uri=tcp://:0 ! fakesink", env=environment)


def test_key_is_absent_from_logs_graphs_and_sidecars(tmp_path, key_file):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    debug_environment = {
        "GST_DEBUG": "sono*:9,GST_PIPELINE:9,GST_PROPERTIES:9,GST_BUS:5",
        "GST_DEBUG_DUMP_DOT_DIR": str(output_directory),
    }
    suffix = f"key-file={key_file} {build_recording_branch(output_directory / 'out.npy')}"
    with (
        reserve_uri("tcp") as uri,
        ReceiverPipeline(uri, suffix, options=["-v"], environment=debug_environment) as pipeline,
    ):
        with pytest.raises(LinkError) as error_info:
            Link(uri, MAP_DESCRIPTION, TIMEOUT, key=KEY + "0")
        sender_pipeline = (
            f"sonotestsrc preset=points ensemble-size=2 num-buffers=2 ! sonoscannersink uri={uri} key-file={key_file}"
        )
        sender_log = run_pipeline(sender_pipeline, "-v", env={**os.environ, **debug_environment})
        assert pipeline.wait() == 0, pipeline.log
    output_paths = list(output_directory.iterdir())
    assert {path.suffix for path in output_paths} == {".dot", ".npy", ".json"}
    assert KEY not in pipeline.log + sender_log + str(error_info.value)
    assert not any(KEY.encode() in path.read_bytes() for path in output_paths)
