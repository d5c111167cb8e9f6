"""The receiver's recording stays incomplete if the producer fails, is killed or is garbage-collected."""

import gc
import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import sono
import sono_format
from launch import TIMEOUT, build_launch_command, run_expecting_error, run_pipeline
from receiver_pipeline import (
    MAP_BYTE_COUNT,
    MAP_DESCRIPTION,
    ROOT,
    ReceiverPipeline,
    build_recording_branch,
    has_end_record,
    reserve_uri,
    wait_until,
)

# isort: split
from sono_link import Link

MAP = np.ones(MAP_DESCRIPTION["dims"], np.float32)


@pytest.fixture(params=["shm", "tcp"])
def uri(request):
    with reserve_uri(request.param) as reserved_uri:
        yield reserved_uri


@pytest.fixture
def source(tmp_path):
    buffers = [sono_format.Buffer(MAP_DESCRIPTION, MAP.tobytes(), index, index * 10**8) for index in range(10)]
    return f"sonofilesrc location={sono_format.write_buffers(tmp_path / 'source.sono', buffers)}"


def test_sender_error_fails_receiver_after_delivering_buffers(tmp_path, uri, source):
    output_path = tmp_path / "out.sono"
    with ReceiverPipeline(uri, build_recording_branch(output_path, "queue ! identity sleep-time=50000")) as pipeline:
        pipeline.wait_until_listening()
        run_expecting_error(f"{source} ! identity error-after=5 ! sonoscannersink uri={uri} timeout=60")
        assert pipeline.wait() != 0
    assert "the stream is incomplete: the producer failed" in pipeline.log
    assert [buffer.sequence for buffer in sono_format.read_buffers(output_path)] == [0, 1, 2, 3]
    assert not has_end_record(output_path)


def test_sender_error_before_first_buffer_leaves_receiver_listening(tmp_path, uri, source):
    output_path = tmp_path / "out.sono"
    with ReceiverPipeline(uri, build_recording_branch(output_path)) as pipeline:
        pipeline.wait_until_listening()
        run_expecting_error(f"sonofilesrc location={tmp_path}/absent.sono ! sonoscannersink uri={uri}")
        run_expecting_error(f"{source} num-buffers=0 ! sonoscannersink uri={uri}")
        run_pipeline(f"{source} ! sonoscannersink uri={uri} timeout=60")
        assert pipeline.wait() == 0, pipeline.log
    assert len(sono_format.read_buffers(output_path)) == 10
    assert has_end_record(output_path)


@pytest.mark.parametrize(
    ("error", "is_complete"),
    [(ValueError("no probe"), False), (SystemExit(3), False), (SystemExit(0), True), (KeyboardInterrupt(), True)],
    ids=repr,
)
def test_exception_aborts_stream_and_clean_exit_completes_it(tmp_path, error, is_complete):
    output_path = tmp_path / "out.sono"
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, build_recording_branch(output_path)) as pipeline:
        with pytest.raises(type(error)), Link(uri, MAP_DESCRIPTION, TIMEOUT) as link:
            link.push(MAP)
            raise error
        assert (pipeline.wait() == 0) == is_complete
    assert (f"the producer failed: {type(error).__name__}: {error}" in pipeline.log) != is_complete
    assert len(sono_format.read_buffers(output_path)) == 1
    assert has_end_record(output_path) == is_complete


@pytest.mark.parametrize("end_mode", ["eos", "reconnect-timeout", "keep-listening"])
def test_end_of_stream_without_producer_is_an_error(tmp_path, uri, end_mode):
    output_path = tmp_path / "out.sono"
    properties_by_mode = {
        "eos": "",
        "reconnect-timeout": "reconnect-timeout=0.1",
        "keep-listening": "keep-listening=true",
    }
    with ReceiverPipeline(
        uri, f"{properties_by_mode[end_mode]} {build_recording_branch(output_path)}", options=["-e"]
    ) as pipeline:
        link = Link(uri, MAP_DESCRIPTION, TIMEOUT)
        link.push(MAP)
        if end_mode == "keep-listening":
            link.abort("no probe")
        del link
        wait_until(lambda: "; waiting for" in pipeline.log and "New clock" in pipeline.log)
        if end_mode != "reconnect-timeout":
            pipeline.process.send_signal(signal.SIGINT)
        wait_until(lambda: "the stream is incomplete" in pipeline.log)
        pipeline.wait()
    assert len(sono_format.read_buffers(output_path)) == 1
    assert not has_end_record(output_path)


def test_eos_with_connected_producer_completes_recording(tmp_path, uri):
    output_path = tmp_path / "out.sono"
    with ReceiverPipeline(uri, build_recording_branch(output_path), MAP_BYTE_COUNT, options=["-e"]) as pipeline:
        link = Link(uri, MAP_DESCRIPTION, TIMEOUT)
        link.push(MAP)
        wait_until(lambda: pipeline.buffers and "New clock" in pipeline.log)
        pipeline.process.send_signal(signal.SIGINT)
        assert pipeline.wait() == 0, pipeline.log
    assert has_end_record(output_path)


def test_garbage_collected_link_releases_connection(uri):
    with ReceiverPipeline(uri, chunk_size=MAP_BYTE_COUNT) as pipeline:
        link = Link(uri, MAP_DESCRIPTION, TIMEOUT)
        link.push(MAP)
        del link
        gc.collect()
        with Link(uri, MAP_DESCRIPTION, TIMEOUT) as link:
            link.push(MAP)
        assert pipeline.wait() == 0, pipeline.log
    assert len(pipeline.buffers) == 2


def test_slot_remains_readable_after_describe_and_close(uri):
    script = f"""
import sys
sys.path.insert(0, {str(ROOT / "core/link/python")!r})
from sono_link import Link
description, slots = {MAP_DESCRIPTION}, []
with Link({uri!r}, description, {TIMEOUT}) as link:
    for rate in (20, 30):
        slots.append(link.acquire()[0])
        slots[-1][...] = rate
        link.commit()
        link.describe(description | {{"rate": rate}}, {TIMEOUT})
    last_slot = link.acquire()
print([float(slot.mean()) for slot in slots], last_slot.flags.writeable)
"""
    with ReceiverPipeline(uri):
        stdout_text = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=TIMEOUT)
    assert stdout_text.strip() == "[20.0, 30.0] False"


def test_blocked_sink_stops_on_sigint_and_fails_stream(tmp_path, uri, source):
    """The receiver's output pipe and ring hold about 10 buffers, so most of the 50 stay in the sender's queue."""
    output_path = tmp_path / "out.sono"
    read_allowed = threading.Event()
    suffix = f"slots=2 {build_recording_branch(output_path)}"
    with ReceiverPipeline(uri, suffix, MAP_BYTE_COUNT, lambda _: read_allowed.wait(TIMEOUT)) as pipeline:
        counted_source = f"{source} loop=true ! identity silent=false"
        sender_pipeline = f"{counted_source} ! queue max-size-time=0 ! sonoscannersink uri={uri} timeout=60"
        pipeline.wait_until_listening()
        with subprocess.Popen(
            build_launch_command(sender_pipeline, "-e", "-v"), stdout=subprocess.PIPE, text=True
        ) as sender_process:
            try:
                log = ""
                while log.count("last-message = chain") < 50 or "New clock" not in log:
                    assert sender_process.stdout
                    assert sender_process.poll() is None
                    log += sender_process.stdout.readline()
                sender_process.send_signal(signal.SIGINT)
                sender_process.communicate(timeout=TIMEOUT)
            finally:
                sender_process.kill()
                read_allowed.set()
        assert pipeline.wait() != 0
    assert "the producer failed" in pipeline.log
    assert not has_end_record(output_path)


def test_buffer_flags_are_transmitted(tmp_path, uri):
    description_record = sono_format.pack_record(sono_format.DESCRIPTION, json.dumps(MAP_DESCRIPTION).encode())
    flags = [0, 4, 8, 16, 28, 0]
    records = [sono_format.pack_record(sono_format.BUFFER, MAP.tobytes(), value) for value in flags]
    (tmp_path / "in.sono").write_bytes(
        b"".join([description_record, *records, sono_format.pack_record(sono_format.END)])
    )
    sender_command = build_launch_command(
        f"sonofilesrc location={tmp_path}/in.sono ! sonoscannersink uri={uri} timeout=60"
    )
    with subprocess.Popen(sender_command):
        results = sono.run(f"sonoscannersrc device=cpu uri={uri}")
    assert [4 * result.outlier + 8 * result.rank_changed + 16 * result.follows_outlier for result in results] == flags
