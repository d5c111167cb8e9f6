"""Sends a scanner's data to sonoscannersrc, through libsono-link.

    with Link("shm://scanner", description) as link:
        link.push(samples)

Timeouts are in seconds. A link is not thread-safe. See docs/guides/live.md.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import json
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from typing import Self

    from numpy.typing import NDArray


class Code(enum.IntEnum):
    OK = 0
    TIMEOUT = 1
    ABSENT = 2
    REFUSED = 3
    INVALID = 4
    SYSTEM = 5


class LinkError(Exception):
    """The link stays usable after TIMEOUT, ABSENT and REFUSED."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class Counts(NamedTuple):
    """Buffer counts; sent = taken + waiting + lost."""

    sent: int
    taken: int
    waiting: int
    lost: int


class _Stamp(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("sequence", "scanner_time", "time", "duration")),
        ("discontinuity", ctypes.c_int32),
    )


class _Counts(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in Counts._fields)


_DTYPES = {"int16": np.int16, "complex-int16": np.int16, "float32": np.float32, "complex64": np.complex64}


@functools.cache
def _load_library() -> ctypes.CDLL:
    bundled_path = Path(__file__).parent / ".gst_sono.mesonpy.libs/libsono-link.so.0"
    default_path = str(bundled_path) if bundled_path.exists() else bundled_path.name
    library = ctypes.CDLL(os.environ.get("SONO_LINK_LIBRARY") or default_path)
    pointer, text, size, integer = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "open": (integer, [pointer, text, text, integer]),
        "set_key": (integer, [pointer, text]),
        "describe": (integer, [pointer, text, integer]),
        "wait": (integer, [pointer, integer]),
        "acquire": (integer, [pointer, pointer, size, integer]),
        "retain_mapping": (pointer, [pointer]),
        "release_mapping": (None, [pointer]),
        "commit": (integer, [pointer, pointer, integer]),
        "push": (integer, [pointer, pointer, size, pointer, integer]),
        "end": (integer, [pointer, integer]),
        "abort": (integer, [pointer, text, integer]),
        "close": (integer, [pointer, integer]),
        "counts": (_Counts, [pointer]),
        "message": (text, [pointer]),
    }
    for name, (return_type, argument_types) in signatures.items():
        function = getattr(library, f"sono_link_{name}")
        function.restype, function.argtypes = return_type, argument_types
    return library


def _to_milliseconds(seconds: float) -> int:
    return round(min(max(seconds, 0) * 1000, 2**31 - 1))


def _make_stamp(sequence: int | None, time: float | None) -> Any:
    if time is not None and not 0 <= time < 2**62 / 1e9:  # ctypes does not check for int64 overflow
        raise LinkError(Code.INVALID, f"time={time} is out of range; pass it in seconds, from 0 to 4.6e9")
    time_ns = -1 if time is None else round(float(time) * 1e9)
    return ctypes.byref(_Stamp(-1 if sequence is None else sequence, time_ns, -1, -1, 0))


def _free_link(handle: ctypes.c_void_p) -> None:
    """Disconnects without ending the stream, unless it has been ended."""
    _load_library().sono_link_abort(handle, None, 0)
    _load_library().sono_link_close(handle, 0)
    handle.value = None


def _is_failure(error: BaseException | None) -> bool:
    """KeyboardInterrupt is not a failure, because an operator ends a scan with Ctrl-C."""
    return bool(error.code) if isinstance(error, SystemExit) else isinstance(error, Exception)


class Link:
    """The sending end of the link. If no pipeline is listening, the connection is retried with each buffer.

    `key` is the shared key, by default the environment variable SONO_LINK_KEY. A link that is garbage-collected
    disconnects without ending the stream. An exception that leaves its `with` block aborts the stream.
    """

    def __init__(self, uri: str, description: Mapping[str, Any], timeout: float = 5, *, key: str | None = None) -> None:
        self._link = ctypes.c_void_p()
        self._final_counts = Counts(0, 0, 0, 0)
        self._slot: NDArray[Any] | None = None
        description_json = self._apply_description(description)
        code = _load_library().sono_link_open(ctypes.byref(self._link), uri.encode(), None, 0)
        self._finalizer = weakref.finalize(self, _free_link, self._link)
        self._finalizer.atexit = False  # another thread or exit handler may still use the link
        try:
            self._check_code(code)
            if key is not None:
                self._check_code(_load_library().sono_link_set_key(self._link, key.encode()))
            self._send_description(description_json, timeout)
        except BaseException:
            self._release_resources()
            raise

    def describe(self, description: Mapping[str, Any], timeout: float = 5) -> None:
        """Sets the description of subsequent buffers. It may contain NumPy scalars and arrays."""
        self._send_description(self._apply_description(description), timeout)

    def _apply_description(self, description: Mapping[str, Any]) -> bytes:
        if (type_name := description.get("type")) not in _DTYPES:
            raise LinkError(Code.INVALID, f"description type must be one of {', '.join(_DTYPES)}, not {type_name!r}")
        description_json = json.dumps(description, default=lambda value: value.tolist()).encode()
        shape = [int(size) for size in np.ravel(description["dims"])]
        self._shape = [*shape, 2] if description["type"] == "complex-int16" else shape
        self._dtype = np.dtype(_DTYPES[description["type"]])
        return description_json

    def _send_description(self, description_json: bytes, timeout: float) -> None:
        code = _load_library().sono_link_describe(self._link, description_json, _to_milliseconds(timeout))
        if code not in (Code.TIMEOUT, Code.ABSENT):
            self._check_code(code)

    def wait(self, timeout: float = 5) -> None:
        """Waits for a free slot. Unlike a failed push(), a failure here is not counted as a lost buffer."""
        self._check_code(_load_library().sono_link_wait(self._link, _to_milliseconds(timeout)))

    def push(
        self, samples: NDArray[Any], sequence: int | None = None, time: float | None = None, timeout: float = 5
    ) -> None:
        """Sends a copy, in row-major order. `time` is the first frame's timestamp on the scanner's clock."""
        if samples.dtype != self._dtype:
            raise LinkError(Code.INVALID, f"samples.dtype={samples.dtype}; convert them to {self._dtype}")
        if samples.ndim > 1 and len(self._shape) > 1 and samples.squeeze().shape != _squeeze_shape(self._shape):
            raise LinkError(Code.INVALID, f"samples.shape={samples.shape}, expected {tuple(self._shape)}")
        samples = np.ascontiguousarray(samples)
        stamp = _make_stamp(sequence, time)
        timeout_ms = _to_milliseconds(timeout)
        code = _load_library().sono_link_push(self._link, samples.ctypes.data, samples.nbytes, stamp, timeout_ms)
        self._check_code(code)

    def acquire(self, timeout: float = 5) -> NDArray[Any]:
        """Returns a slot to fill in place. After commit() it is read-only, and a later buffer overwrites it."""
        slot = ctypes.c_void_p()
        slot_bytes = int(np.prod(self._shape)) * self._dtype.itemsize
        code = _load_library().sono_link_acquire(self._link, ctypes.byref(slot), slot_bytes, _to_milliseconds(timeout))
        self._check_code(code)
        memory = (ctypes.c_char * slot_bytes).from_address(slot.value or 0)
        mapping = _load_library().sono_link_retain_mapping(self._link)
        weakref.finalize(memory, _load_library().sono_link_release_mapping, mapping).atexit = False
        self._slot = np.frombuffer(memoryview(memory), self._dtype).reshape(self._shape)
        return self._slot

    def commit(self, sequence: int | None = None, time: float | None = None, timeout: float = 5) -> None:
        code = _load_library().sono_link_commit(self._link, _make_stamp(sequence, time), _to_milliseconds(timeout))
        if code != Code.INVALID:
            self._revoke_slot()
        self._check_code(code)

    def _revoke_slot(self) -> None:
        if self._slot is not None:
            self._slot.flags.writeable = False
        self._slot = None

    @property
    def counts(self) -> Counts:
        if not self._link:
            return self._final_counts
        counts = _load_library().sono_link_counts(self._link)
        return Counts(*(getattr(counts, name) for name in Counts._fields))

    def close(self, timeout: float = 5) -> None:
        """Ends the stream, and waits until the pipeline has received every buffer."""
        if not self._link:
            return
        try:
            self._check_code(_load_library().sono_link_end(self._link, _to_milliseconds(timeout)))
        finally:
            self._release_resources()

    def abort(self, reason: str, timeout: float = 5) -> None:
        """Ends the stream as failed: the pipeline posts an error, and its recordings are marked incomplete."""
        if not self._link:
            return
        try:
            encoded_reason = reason.encode(errors="replace")
            self._check_code(_load_library().sono_link_abort(self._link, encoded_reason, _to_milliseconds(timeout)))
        finally:
            self._release_resources()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with contextlib.suppress(LinkError) if error is not None else contextlib.nullcontext():
            if _is_failure(error):
                self.abort(f"{type(error).__name__}: {error}")
            else:
                self.close()

    def _release_resources(self) -> None:
        self._final_counts = self.counts
        self._revoke_slot()
        self._finalizer()

    def _check_code(self, code: int) -> None:
        if code != Code.OK:
            raise LinkError(Code(code), _load_library().sono_link_message(self._link).decode(errors="replace"))


def _squeeze_shape(shape: list[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
