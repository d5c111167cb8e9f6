"""The output tensor of a pipeline, with its metadata."""

from __future__ import annotations

import importlib
import json
from functools import cached_property
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _library as c


class _HostMemory:
    """Exposes a host tensor to NumPy as writable. NumPy imports DLPack capsules before version 1 as read-only."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule
        tensor = c.Tensor.from_address(c.get_capsule_pointer(capsule, c.TENSOR))
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data, False),
            "shape": tensor.shape,
            "typestr": np.dtype(tensor.type).str,
        }


class Result:
    """One tensor, on the device that produced it. The caller owns it and its arrays, and may modify or retain them."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: str
    """`cpu` or `cuda:N`."""
    time: float | None
    """The timestamp of the first frame, in seconds."""
    scanner_time: float | None
    """The same instant on the scanner's clock, for live data."""
    sequence: int | None
    discontinuity: bool
    """Data is missing before this result, or it is the first."""
    outlier: bool
    """This result is corrupted by a motion burst, or its input held only zeros or non-finite values."""
    follows_outlier: bool
    """An earlier result without `outlier` was later classified as an outlier."""
    rank_changed: bool
    """The automatic rank differs from that of the previous result."""

    def __init__(self, step: c.Step, description_json: bytes) -> None:
        self._sample = c.make_capsule(c.load_library().gst_mini_object_ref(step.sample), c.SAMPLE)
        self._description_json = description_json
        self._dlpack_device: tuple[int, int] = step.layout.device_type, step.layout.device_id
        self.shape = step.layout.shape
        self.dtype = np.dtype(step.layout.type)
        self.device = "cpu" if self._dlpack_device[0] == c.CPU else f"cuda:{self._dlpack_device[1]}"
        self.time = step.time / 1e9 if step.time >= 0 else None
        self.sequence = step.sequence if step.sequence >= 0 else None
        self.discontinuity = bool(step.discontinuity)
        self.scanner_time = step.scanner_time / 1e9 if step.scanner_time >= 0 else None
        self.outlier = bool(step.flags & c.OUTLIER)
        self.follows_outlier = bool(step.flags & c.FOLLOWS_OUTLIER)
        self.rank_changed = bool(step.flags & c.RANK_CHANGED)

    @cached_property
    def description(self) -> dict[str, Any]:
        """`kind`, `axes`, `acquisition`, `grid` and other keys of docs/reference/sono-format.md. Empty for video."""
        return cast(dict[str, Any], json.loads(self._description_json))

    def numpy(self) -> NDArray[Any]:
        """Returns a view of host memory, or a host copy of GPU memory. The copy retains no GPU memory."""
        return np.asarray(_HostMemory(self.__dlpack__(dl_device=(c.CPU, 0))))

    def cupy(self) -> Any:
        """Returns a view of GPU memory, synchronized with CuPy's current stream, or a GPU copy of host memory."""
        cupy = importlib.import_module("cupy")
        if self.device == "cpu":
            return cupy.asarray(self.numpy())
        with cupy.cuda.Device(self._dlpack_device[1]):
            return cupy.from_dlpack(self)

    def torch(self) -> Any:
        """Returns a view of the memory, synchronized with PyTorch's current stream."""
        return importlib.import_module("torch").from_dlpack(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.device != "cpu":
            raise ValueError(f"copy=False: the result is on {self.device}, so NumPy requires a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy) and self.device == "cpu")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Follows the Python array API standard. The capsule is versioned if `max_version` is 1.0 or later."""
        needs_transfer = dl_device is not None and tuple(dl_device) != self._dlpack_device
        if needs_transfer and (dl_device != (c.CPU, 0) or copy is False):
            raise BufferError(f"dl_device={dl_device}, copy={copy}: from {self.device}, only a host copy is possible")
        capsule = self._sample
        if copy and not needs_transfer:
            sample = c.load_library().gst_mini_object_ref(c.get_capsule_pointer(capsule, c.SAMPLE))
            capsule = c.make_capsule(c.call_checked("gst_sono_keep", sample), c.SAMPLE)
        location = c.ON_HOST if needs_transfer else c.IN_PLACE
        is_versioned = max_version is not None and max_version[0] >= 1
        tensor = c.call_checked("gst_sono_to_dlpack", c.get_capsule_pointer(capsule, c.SAMPLE), location, stream)
        if not is_versioned:
            return c.make_capsule(tensor, c.TENSOR)
        flags = c.DLPACK_IS_COPIED if copy or needs_transfer else 0
        return c.make_capsule(c.call_checked("gst_sono_dlpack_to_versioned", tensor, flags), c.VERSIONED_TENSOR)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Result cannot be pickled or copied; use its numpy() and description instead")

    def __repr__(self) -> str:
        kind = self.description.get("kind", "bytes")
        return f"<sono.Result {kind} {self.dtype} {self.shape} on {self.device}, time {self.time}>"
