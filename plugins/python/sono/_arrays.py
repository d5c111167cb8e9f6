"""Converts NumPy, CuPy and PyTorch arrays. CuPy and PyTorch are used only if the caller has imported them."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from . import _library as c
from ._result import Result

_NARROW_DTYPES = {"float64": "float32", "complex128": "complex64"}


def _is_instance(array: object, module_name: str, class_name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module_name), class_name, ()))


def to_capsule(array: Any) -> object:
    """Exports `array` as a row-major, single-precision DLPack tensor, synchronized with the legacy default stream."""
    if _is_instance(array, "torch", "Tensor"):
        torch = sys.modules["torch"]
        dtype_name = str(array.dtype).removeprefix("torch.")
        with torch.cuda.device_of(array):
            tensor = array.detach().resolve_conj().resolve_neg()
            return _export_dlpack(tensor.to(getattr(torch, _NARROW_DTYPES.get(dtype_name, dtype_name))).contiguous())
    if _is_instance(array, "cupy", "ndarray"):
        with array.device:
            dtype = _NARROW_DTYPES.get(array.dtype.name, array.dtype)
            return _export_dlpack(array.astype(dtype, order="C", copy=False))
    if isinstance(array, np.ndarray):
        if array.dtype.kind not in "iufc":
            raise TypeError(f"array dtype={array.dtype} is not numeric; convert it to a numeric dtype")
        contiguous_array = np.require(array, _NARROW_DTYPES.get(array.dtype.name, array.dtype.name), ["C", "A"])
        try:
            return _export_dlpack(contiguous_array)
        except BufferError:  # NumPy before 2.1 has no versioned capsules, which a read-only array needs
            return _export_dlpack(contiguous_array.copy())
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"a NumPy, CuPy or PyTorch array is needed, not a {type(array).__name__}")
    return _export_dlpack(array)


def _export_dlpack(array: Any) -> object:
    is_on_gpu = array.__dlpack_device__()[0] in (c.CUDA, c.CUDA_MANAGED)
    options = {"stream": c.LEGACY_STREAM} if is_on_gpu else {}
    try:
        capsule = array.__dlpack__(**options, max_version=c.DLPACK_VERSION)
    except TypeError:  # the exporter predates DLPack 1.0
        capsule = array.__dlpack__(**options)
    if not c.is_capsule(capsule, c.VERSIONED_TENSOR):
        return capsule
    tensor = c.get_capsule_pointer(capsule, c.VERSIONED_TENSOR)
    c.rename_capsule(capsule, c.USED_VERSIONED_TENSOR)
    return c.make_capsule(c.call_checked("gst_sono_dlpack_from_versioned", tensor), c.TENSOR)


def convert_like(array: object, result: Result) -> Any:
    """Converts `result` to the array type of `array`. If `array` is in host memory, so is the return value."""
    if _is_instance(array, "torch", "Tensor"):
        return result.torch().to(array.device)  # type: ignore[attr-defined]
    return result.cupy() if _is_instance(array, "cupy", "ndarray") else result.numpy()
