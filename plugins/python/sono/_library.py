"""Loads libgstsono-1.0, and declares the ctypes bindings for gstsono.h and gstsono-run.h."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import sysconfig
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p, py_object
from pathlib import Path
from typing import Any

LIBRARY_NAME = "libgstsono-1.0.so.0"
CPU, CUDA, CUDA_MANAGED = 1, 2, 13  # DLPack's device types
IN_PLACE, ON_HOST = 0, 1
LEGACY_STREAM = 1
TENSOR, USED_TENSOR, SAMPLE = b"dltensor", b"used_dltensor", b"GstSample"
VERSIONED_TENSOR, USED_VERSIONED_TENSOR = b"dltensor_versioned", b"used_dltensor_versioned"
DLPACK_VERSION = (1, 0)
DLPACK_IS_COPIED = 2
OUTLIER, RANK_CHANGED, FOLLOWS_OUTLIER = 1, 2, 4
_TYPE_PREFIXES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}  # by DLDataTypeCode


class PipelineError(RuntimeError):
    """A pipeline could not be built, rejected an array, or failed. The message names the element."""


class PipelineWarning(UserWarning):
    """A warning posted by an element."""


class StepType(enum.IntEnum):
    WAITING = 0
    INPUT = 1
    CALL = 2
    RESULT = 3
    WARNING = 4
    ERROR = 5
    END = 6


class Tensor(ctypes.Structure):
    """A DLTensor, which is also the first member of a DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int),
        ("device_id", c_int),
        ("ndim", c_int),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("sizes", POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[: self.ndim]) if self.ndim else ()

    @property
    def type(self) -> str:
        return _TYPE_PREFIXES.get(self.code, "other") + str(self.bits)


_TIMING_FIELDS = (("time", c_int64), ("sequence", c_int64), ("discontinuity", c_int))


class Step(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("element", c_char_p),
        ("text", c_char_p),
        ("sample", c_void_p),
        ("layout", Tensor),
        *_TIMING_FIELDS,
        ("flags", ctypes.c_uint),
        ("scanner_time", c_int64),
    )


class Answer(ctypes.Structure):
    _fields_ = (("tensor", c_void_p), ("stream", c_void_p), ("description", c_char_p), *_TIMING_FIELDS)


class _GError(ctypes.Structure):
    _fields_ = (("domain", ctypes.c_uint32), ("code", c_int), ("message", c_char_p))


_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "g_error_free": (None, [c_void_p]),
    "gst_init_check": (c_int, [c_void_p, c_void_p, c_void_p]),
    "gst_mini_object_ref": (c_void_p, [c_void_p]),
    "gst_plugin_load_file": (c_void_p, [c_char_p, c_void_p]),
    "gst_sono_dlpack_from_versioned": (c_void_p, [c_void_p, c_void_p]),
    "gst_sono_dlpack_to_versioned": (c_void_p, [c_void_p, ctypes.c_uint64, c_void_p]),
    "gst_sono_keep": (c_void_p, [c_void_p, c_void_p]),
    "gst_sono_run_answer_full": (c_int, [c_void_p, POINTER(Answer), ctypes.c_uint, c_void_p]),
    "gst_sono_run_free": (None, [c_void_p]),
    "gst_sono_run_mark_failed": (None, [c_void_p, c_char_p]),
    "gst_sono_run_new": (c_void_p, [c_char_p, c_int, c_void_p]),
    "gst_sono_run_next": (POINTER(Step), [c_void_p, c_int]),
    "gst_sono_run_stop": (None, [c_void_p]),
    "gst_sono_to_dlpack": (c_void_p, [c_void_p, c_int, c_void_p, c_void_p]),
}


def _find_library() -> str:
    """Search order: SONO_LIBRARY, the wheel, this module's installation prefix, the dynamic linker's path."""
    if override_path := os.environ.get("SONO_LIBRARY"):
        return override_path
    site_packages = Path(__file__).resolve().parents[1]
    libdir = site_packages.parent.parent  # above python3.N/site-packages
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    directories = site_packages / ".gst_sono.mesonpy.libs", libdir / multiarch, libdir
    return next((str(path / LIBRARY_NAME) for path in directories if (path / LIBRARY_NAME).exists()), LIBRARY_NAME)


@functools.cache
def load_library() -> ctypes.CDLL:
    """Calls through the returned handle release the GIL. It also resolves GStreamer's symbols."""
    path = _find_library()
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        remedy = "install gst-sono and its dependencies, or set SONO_LIBRARY to the path of the library"
        raise PipelineError(f"{path} cannot be loaded ({error}); {remedy}") from None
    for name, (return_type, argument_types) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = return_type, argument_types
    _call_checked(library, "gst_init_check", None, None)
    # The plugin that was built with this library takes precedence over any other on GStreamer's plugin path.
    for directory in ("gstreamer-1.0", "elements"):
        plugin_path = Path(path).parent / directory / "libgstsono.so"
        if path != LIBRARY_NAME and plugin_path.exists():
            _call_checked(library, "gst_plugin_load_file", os.fsencode(plugin_path))
    return library


def _call_checked(library: ctypes.CDLL, name: str, *arguments: object, prefix: str = "") -> int:
    error = POINTER(_GError)()
    result: int = getattr(library, name)(*arguments, ctypes.byref(error))
    if error:
        message = error.contents.message.decode(errors="replace")
        library.g_error_free(error)
        raise PipelineError(prefix + message)
    return result


def call_checked(name: str, *arguments: object, prefix: str = "") -> int:
    """Calls the C function `name`, whose last parameter is a GError**. Raises PipelineError if the GError is set."""
    return _call_checked(load_library(), name, *arguments, prefix=prefix)


def _bind_python_api(name: str, return_type: Any, *argument_types: Any) -> Any:
    return ctypes.PYFUNCTYPE(return_type, *argument_types)((name, ctypes.pythonapi))


_new_capsule = _bind_python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
get_capsule_pointer = _bind_python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
is_capsule = _bind_python_api("PyCapsule_IsValid", c_int, py_object, c_char_p)
rename_capsule = _bind_python_api("PyCapsule_SetName", c_int, py_object, c_char_p)
# A capsule stores a pointer to its name and may outlive this module, so the names are never freed.
_bind_python_api("Py_IncRef", None, py_object)((TENSOR, USED_TENSOR, VERSIONED_TENSOR, USED_VERSIONED_TENSOR, SAMPLE))


def make_capsule(pointer: int, name: bytes) -> object:
    """Returns a capsule that owns `pointer`: a TENSOR, a VERSIONED_TENSOR, or a reference to a SAMPLE."""
    return _new_capsule(pointer, name, ctypes.cast(load_library().gst_sono_release_capsule, c_void_p))
