"""Runs a sonoscannersrc pipeline in a subprocess, and reserves URIs for it."""

import contextlib
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

from launch import BUILD, TIMEOUT, build_launch_command

ROOT = Path(__file__).resolve().parents[2]
os.environ["SONO_LINK_LIBRARY"] = str(BUILD / "core/link/libsono-link.so.0")
sys.path += [str(ROOT / "core/link/python"), str(ROOT / "pipelines/scanners")]

MAP_DESCRIPTION = {
    "kind": "power",
    "type": "float32",
    "axes": "z,y,x",
    "dims": [64, 1, 64],
    "grid": {"x": [-0.001, 0.001, 64], "y": [0, 0, 1], "z": [0.001, 0.003, 64]},
    "rate": 10,
}
MAP_BYTE_COUNT = 64 * 64 * 4


@contextlib.contextmanager
def reserve_uri(scheme):
    """Yields a unique shm URI, or a loopback TCP URI whose port stays bound so that no other test is assigned it."""
    if scheme == "shm":
        yield f"shm://test-{uuid.uuid4()}"
        return
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{reservation.getsockname()[1]}"


def connect_socket(uri):
    """Returns a TCP socket connected to `uri`. The pipeline must already be listening."""
    return socket.create_connection(("127.0.0.1", int(uri.rsplit(":", 1)[1])), timeout=TIMEOUT)


def pack_header(record_type, payload_size, sequence=-1):
    return struct.pack("<4sHBBQ5q8x", b"SONO", 1, record_type, 0, payload_size, sequence, -1, -1, -1, -1)


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def build_recording_branch(path, chain="identity"):
    """Returns a `suffix` for ReceiverPipeline that also records the output of `chain` in `path`."""
    return f"! {chain} ! tee name=t ! sonofilesink location={path} t."


def has_end_record(path):
    return path.read_bytes()[-64:].startswith(b"SONO\1\0\3")


class ReceiverPipeline:
    """Runs `sonoscannersrc uri=URI SUFFIX ! fdsink`.

    Passes the output to `on_buffer` in chunks of `chunk_size` bytes. The default callback appends them to `buffers`.
    """

    def __init__(self, uri, suffix="", chunk_size=-1, on_buffer=None, options=(), environment=None):
        self.buffers: list[bytes] = []
        self.log = ""
        self._playing = threading.Event()
        read_fd, write_fd = os.pipe()
        self.process = subprocess.Popen(
            build_launch_command(
                f"sonoscannersrc device=cpu uri={uri} {suffix} ! fdsink fd={write_fd} sync=false", "-m", *options
            ),
            pass_fds=[write_fd],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "LC_ALL": "C", **(environment or {})},
        )
        os.close(write_fd)
        self._threads = [
            threading.Thread(target=self._read_output, args=(read_fd, chunk_size, on_buffer or self.buffers.append)),
            threading.Thread(target=self._read_log),
        ]
        for thread in self._threads:
            thread.start()

    def _read_output(self, read_fd, chunk_size, on_buffer):
        with open(read_fd, "rb") as pipe:
            while (data := pipe.read(chunk_size)) and len(data) >= chunk_size:  # SIGKILL may truncate the last write
                on_buffer(data)

    def _read_log(self):
        assert self.process.stdout
        for line in self.process.stdout:
            self.log += line
            if "PLAYING" in line:
                self._playing.set()

    def wait_until_listening(self):
        assert self._playing.wait(TIMEOUT), self.log
        return self

    def wait(self):
        exit_status = self.process.wait(TIMEOUT)
        for thread in self._threads:
            thread.join()
        return exit_status

    def get_lost_count(self):
        return sum(map(int, re.findall(r"sonoscannersrc-loss.*count=\(gint64\)(\d+)", self.log)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
