"""The link between processes that stall, violate the protocol or are killed."""

import contextlib
import json
import mmap
import os
import random
import signal
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from launch import TIMEOUT, run_pipeline
from receiver_pipeline import (
    ROOT,
    ReceiverPipeline,
    connect_socket,
    pack_header,
    reserve_uri,
    wait_until,
)

# isort: split
from sono_link import Code, Link, LinkError

SHAPE = (4, 1, 16, 2048)
BUFFER_BYTE_COUNT = 2 * int(np.prod(SHAPE))
DESCRIPTION = {
    "kind": "channel",
    "type": "int16",
    "axes": "frame,transmit,channel,sample",
    "dims": SHAPE,
    "acquisition": {
        "probe": {"type": "linear", "elements": 16, "pitch": 3e-4},
        "transmits": {"angles": [0]},
        "sampling_frequency": 20e6,
        "center_frequency": 5e6,
        "frame_rate": 4000,
    },
}
KILL_COUNT = 50  # of each side, over each transport


@pytest.fixture(params=["shm", "tcp"])
def uri(request):
    with reserve_uri(request.param) as reserved_uri:
        yield reserved_uri


def make_tagged_buffer(tag):
    return np.full(BUFFER_BYTE_COUNT // 4, tag, np.int32).view(np.int16).reshape(SHAPE)


def parse_tag(data):
    """Returns the tag that fills the buffer, or None if the buffer is torn."""
    values = np.frombuffer(data, np.int32)
    return int(values[0]) if (values == values[0]).all() else None


def produce_until_killed(uri, first_tag, progress):
    """Skips every fifth sequence number. `progress` holds the sequence being committed, and the last committed."""
    link = Link(uri, DESCRIPTION, TIMEOUT)
    for sequence in (number for number in range(10_000) if number % 5 != 4):
        link.acquire(TIMEOUT)[...] = make_tagged_buffer(first_tag + sequence)
        progress[0] = sequence
        link.commit(sequence, timeout=TIMEOUT)
        progress[1] = sequence


@pytest.mark.filterwarnings("ignore:.*fork")
def test_killed_producer_leaves_no_torn_or_uncounted_buffer(uri):
    tags = []
    progress_by_run = []
    rng = random.Random(1)
    progress = np.frombuffer(mmap.mmap(-1, 16), np.int64)
    with ReceiverPipeline(uri, "slots=4", BUFFER_BYTE_COUNT, lambda data: tags.append(parse_tag(data))) as pipeline:
        for run_index in range(KILL_COUNT):
            progress[:] = -1
            if (producer_pid := os.fork()) == 0:
                try:
                    produce_until_killed(uri, run_index * 10_000, progress)
                finally:
                    os._exit(1)
            try:
                if run_index % 10 != 9:  # every tenth producer may be killed while connecting
                    wait_until(lambda: progress[1] >= 0)
                time.sleep(rng.uniform(0, 0.01))
            finally:
                os.kill(producer_pid, signal.SIGKILL)
                os.waitpid(producer_pid, 0)
            progress_by_run.append(progress.tolist())
        Link(uri, DESCRIPTION, TIMEOUT).close()
        assert pipeline.wait() == 0, pipeline.log

    assert None not in tags
    # The buffer in progress at SIGKILL is delivered intact, reported as lost, or was never started.
    lost_sequences = [int(first_sequence) for first_sequence in parse_loss_sequences(pipeline, "whole")]
    sent_count = 0
    for run_index, (started_sequence, committed_sequence) in enumerate(progress_by_run):
        received_sequences = [tag % 10_000 for tag in tags if tag // 10_000 == run_index]
        last_sequence = max(received_sequences, default=-1)
        assert last_sequence in (committed_sequence, started_sequence)
        assert received_sequences == [sequence for sequence in range(last_sequence + 1) if sequence % 5 != 4]
        if last_sequence < started_sequence and started_sequence in lost_sequences:
            lost_sequences.remove(started_sequence)
            last_sequence = started_sequence
        sent_count += last_sequence + 1
    assert sent_count == len(tags) + pipeline.get_lost_count()


def parse_loss_sequences(pipeline, cause):
    lines = [line for line in pipeline.log.splitlines() if "sonoscannersrc-loss" in line and cause in line]
    return [line.split("first=(gint64)")[1].rstrip(";") for line in lines]


def test_killed_pipeline_leaves_no_blocked_producer_or_uncounted_buffer(uri):
    tags = []
    rng = random.Random(2)
    link = Link(uri, DESCRIPTION, 0)

    def try_push(timeout):
        with contextlib.suppress(LinkError):
            link.push(make_tagged_buffer(link.counts.sent), timeout=timeout)

    for run_index in range(KILL_COUNT):
        with ReceiverPipeline(uri, "slots=4", BUFFER_BYTE_COUNT, lambda data: tags.append(parse_tag(data))) as pipeline:
            link.wait(TIMEOUT)
            # Odd runs are killed while they receive buffers, and even runs possibly during startup.
            expected_count = link.counts.taken + 3 * (run_index % 2)
            while link.counts.taken < expected_count:
                link.push(make_tagged_buffer(link.counts.sent), timeout=TIMEOUT)
            kill_timer = threading.Timer(rng.uniform(0, 0.02), pipeline.process.kill)
            kill_timer.start()
            while pipeline.process.poll() is None:
                try_push(0.01)
            kill_timer.join()
    try_push(0)
    counts_before = link.counts
    with ReceiverPipeline(uri, "", BUFFER_BYTE_COUNT, lambda data: tags.append(parse_tag(data))) as pipeline:
        try_push(TIMEOUT)
        link.close()
        assert pipeline.wait() == 0, pipeline.log

    counts = link.counts
    assert None not in tags
    assert tags == sorted(set(tags))
    assert counts.waiting == 0
    assert counts.sent == counts.taken + counts.lost
    # A pipeline may be killed between writing a buffer and acknowledging it; the producer counts that as lost.
    assert counts.taken <= len(tags) <= counts.taken + 4 * KILL_COUNT
    assert counts.taken > KILL_COUNT
    assert tags[-1] == counts_before.sent
    assert pipeline.get_lost_count() >= tags[-1] - tags[-2] - 1 > 0, "the next pipeline must report the sequence gap"


def test_push_to_stopped_pipeline_times_out(uri):
    with ReceiverPipeline(uri, "slots=2", BUFFER_BYTE_COUNT) as pipeline, Link(uri, DESCRIPTION, TIMEOUT) as link:
        pipeline.process.send_signal(signal.SIGSTOP)
        os.waitpid(pipeline.process.pid, os.WUNTRACED)
        error_codes = []
        for tag in range(5):
            try:
                link.push(make_tagged_buffer(tag), timeout=0.02)
            except LinkError as error:
                error_codes.append(error.code)
        assert len(error_codes) >= 3
        assert set(error_codes) == {Code.TIMEOUT}
        pipeline.process.send_signal(signal.SIGCONT)
        link.push(make_tagged_buffer(5), timeout=TIMEOUT)
        link.close()
        assert pipeline.wait() == 0
    assert parse_tag(pipeline.buffers[-1]) == 5
    assert len(pipeline.buffers) + pipeline.get_lost_count() == 6


def pack_description(description=DESCRIPTION):
    text = json.dumps(description).encode()
    return pack_header(1, len(text)) + text


def test_invalid_peers_are_rejected_and_stream_continues():
    oversized_description = {**DESCRIPTION, "dims": [1 << 20, 1, 16, 1 << 20]}
    deeply_nested_json = b'{"kind":"channel","type":"int16","axes":"raw","dims":1,"acquisition":%s}' % (
        b"[" * 200_000 + b"]" * 200_000
    )
    cases = [
        (b"", "before describing"),
        (b"GET / HTTP/1.1\r\n" * 4, "does not start with"),
        (random.Random(3).randbytes(64), "does not start with"),
        (pack_header(1, 1 << 40), "more than 64 MiB"),
        (pack_header(1, 5) + b"{oops", "description"),
        (pack_header(1, len(deeply_nested_json)) + deeply_nested_json, "description"),
        (pack_header(2, BUFFER_BYTE_COUNT), "description before it"),
        (pack_header(3, 0), "never described"),
        (pack_description(oversized_description), "at most 64 GiB"),
        (pack_description() + pack_header(2, 1 << 39), "make them agree"),
        (pack_description() + pack_header(2, BUFFER_BYTE_COUNT) + b"half", "within a record"),
    ]
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri, "timeout=2", BUFFER_BYTE_COUNT) as pipeline:
        pipeline.wait_until_listening()
        for message, cause in cases:
            with connect_socket(uri) as peer:
                peer.sendall(message)
                assert cause in peer.recv(2000)[24:].decode(), message[:80]
        with connect_socket(uri) as peer:  # a minimal sender that never reads replies
            buffer_record = pack_header(2, BUFFER_BYTE_COUNT) + make_tagged_buffer(7).tobytes()
            peer.sendall(pack_description() + buffer_record + pack_header(3, 0))
        assert pipeline.wait() == 0, pipeline.log
    assert [parse_tag(data) for data in pipeline.buffers] == [7]
    assert pipeline.log.count("refused a producer") >= len(cases)


def pack_reply(reply_type, value, detail=0):
    return struct.pack("<4sIqq", b"SLNK", reply_type, value, detail)


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        pack_reply(1, 4, BUFFER_BYTE_COUNT),
        pack_reply(1, 1 << 40, 1),
        pack_reply(2, 0),
        pack_reply(5, 1 << 30),
    ],
    ids=["no-reply", "wrong-protocol", "unsealed-ring", "too-many-slots", "unsent-slot", "oversized-error-message"],
)
def test_invalid_reply_does_not_crash_or_block_producer(response):
    with reserve_uri("shm") as uri, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0sono/{os.geteuid()}/{uri.removeprefix('shm://')}")
        listener.listen()
        link = Link(uri, DESCRIPTION, 0)
        with listener.accept()[0] as peer, open(os.memfd_create("ring"), "wb") as ring:
            ring.truncate(4 * BUFFER_BYTE_COUNT)
            if response:
                socket.send_fds(peer, [response], [ring.fileno()])
            with pytest.raises(LinkError) as error_info:
                link.push(make_tagged_buffer(0), timeout=0.05)
            with pytest.raises(LinkError):
                link.close(0)
    assert error_info.value.code == (Code.REFUSED if response else Code.TIMEOUT)


def test_ring_memory_is_owner_only_and_unlinked():
    with reserve_uri("shm") as uri, ReceiverPipeline(uri) as pipeline, Link(uri, DESCRIPTION, TIMEOUT):
        ring_paths = [
            path for path in Path(f"/proc/{pipeline.process.pid}/fd").iterdir() if "sono-ring" in str(path.resolve())
        ]
        assert [(path.stat().st_mode & 0o777, path.stat().st_nlink) for path in ring_paths] == [(0o600, 0)]


def test_tcp_listens_on_loopback_by_default():
    with reserve_uri("tcp") as uri:
        port = int(uri.rsplit(":", 1)[1])
        with ReceiverPipeline(f"tcp://:{port}") as pipeline:
            pipeline.wait_until_listening()
            rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening_addresses = [row[1] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
    assert listening_addresses == [f"0100007F:{port:04X}"]


def test_python_link_rejects_invalid_array_and_description():
    with reserve_uri("shm") as uri, ReceiverPipeline(uri):
        with pytest.raises(LinkError, match="millimetres"):
            probe = {"type": "linear", "elements": 16, "pitch": 0.3}
            Link(uri, {**DESCRIPTION, "acquisition": {"probe": probe}}, TIMEOUT)
        with Link(uri, DESCRIPTION, TIMEOUT) as link:
            with pytest.raises(LinkError, match="float32"):
                link.push(np.zeros(BUFFER_BYTE_COUNT // 4, np.float32))
            with pytest.raises(LinkError, match="shape"):
                link.push(make_tagged_buffer(0).T)


@pytest.mark.parametrize(
    "analysis_signal", [None, signal.SIGSTOP, signal.SIGKILL], ids=["running", "stalled", "killed"]
)
def test_live_script_records_all_data_despite_analysis_failure(tmp_path, analysis_signal):
    script_path = ROOT / "pipelines/live.sh"
    source = "sonotestsrc preset=points ensemble-size=4 num-buffers=24"
    with reserve_uri("shm") as scanner_uri, reserve_uri("shm") as analysis_uri:
        environment = {**os.environ, "SCANNER": scanner_uri, "ANALYSIS": analysis_uri, "DISPLAY_SINK": "fakesink"}
        processes = [subprocess.Popen([script_path, role, tmp_path], env=environment) for role in ("analyse", "record")]
        try:
            sender_thread = threading.Thread(
                target=run_pipeline,
                args=(f"{source} ! identity sleep-time=30000 ! sonoscannersink uri={scanner_uri} timeout=60",),
            )
            sender_thread.start()
            if analysis_signal:
                wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("*.nii*")))
                processes[0].send_signal(analysis_signal)
            sender_thread.join()
            assert processes[1].wait(TIMEOUT) == 0
            if not analysis_signal:
                assert processes[0].wait(TIMEOUT) == 0
                assert (tmp_path / "power.json").exists()
        finally:
            for process in processes:
                process.kill()
                process.wait()
    run_pipeline(f"{source} ! filesink location={tmp_path}/sent")
    run_pipeline(f"sonofilesrc location={tmp_path}/raw.sono ! filesink location={tmp_path}/recorded")
    assert (tmp_path / "recorded").read_bytes() == (tmp_path / "sent").read_bytes()


def test_invalid_python_arguments_do_not_stop_pipeline(uri):
    with ReceiverPipeline(uri, chunk_size=BUFFER_BYTE_COUNT) as pipeline:
        pipeline.wait_until_listening()
        with pytest.raises(LinkError, match="type must be"):
            Link(uri, DESCRIPTION | {"type": "short"})
        with Link(uri, DESCRIPTION) as link:
            with pytest.raises(LinkError, match="in seconds"):
                link.push(make_tagged_buffer(1), time=2**64 / 1e9)
            link.push(make_tagged_buffer(2))
        assert pipeline.wait() == 0
    assert [parse_tag(data) for data in pipeline.buffers] == [2]
