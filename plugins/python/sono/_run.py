"""Runs a pipeline. Inputs are read, and stages are called, on the calling thread."""

from __future__ import annotations

import atexit
import copy
import json
import math
import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Sized
from typing import Any, ClassVar, TypeAlias, TypedDict, TypeVar, Unpack, cast

from . import _arrays
from . import _library as c
from ._result import Result

Stage: TypeAlias = Callable[[Result], object]
"""Returns an array, an Input, or None to drop the buffer."""
Pipeline: TypeAlias = str | Sequence[str | Stage]
"""A string in gst-launch-1.0 syntax, or a sequence of such strings and functions, from upstream to downstream."""
Array = TypeVar("Array")

_DRAIN_TIMEOUT_SECONDS = 10  # after `inputs` raises; another source could keep the pipeline running indefinitely
_POLL_TIMEOUT_MS = 50  # KeyboardInterrupt is raised only between polls
# With `read_ahead`, the maximum number of queued results after each step type. Stages overlap on a GPU only if
# two more inputs are in flight while the caller waits for a result.
_MAX_QUEUED_RESULTS: dict[int, int] = {c.StepType.RESULT: 2, c.StepType.INPUT: 1, c.StepType.CALL: 1}
_INPUT_NAME, _OUTPUT_NAME = b"open-input", b"open-output"
_END_OF_INPUTS = object()
_DEFAULT_AXES = {"channel": "frame,transmit,channel,sample", "beamformed": "z,y,x,frame"}


class Description(TypedDict, total=False):
    """An array's metadata, as in docs/reference/sono-format.md. `type` and `dims` are derived from the array."""

    kind: str
    axes: str
    acquisition: Mapping[str, Any]
    grid: Mapping[str, Any]
    rate: float
    partial_of: int
    processing: Mapping[str, float | str]


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"a description value of type {type(value).__name__} is not JSON-serializable")
    return value.tolist()


def _copy_description(description: Description) -> dict[str, Any]:
    """Returns a deep copy, with NumPy values converted to built-in types."""
    return cast(dict[str, Any], json.loads(json.dumps(description, default=_to_builtin)))


class Input:
    """An array with a timestamp, or with a description that differs from that of the run or of a stage's argument."""

    def __init__(
        self,
        array: object,
        *,
        time: float | None = None,
        sequence: int | None = None,
        discontinuity: bool = False,
        outlier: bool = False,
        follows_outlier: bool = False,
        rank_changed: bool = False,
        **description: Unpack[Description],
    ) -> None:
        if not (0 <= (time or 0) < 9e9 and 0 <= (sequence or 0) < 2**62):
            raise ValueError(f"time={time}, sequence={sequence}: valid ranges are 0 to 9e9 seconds and 0 to 2**62 - 1")
        self.array = array
        self.time = time
        self.sequence = sequence
        self.discontinuity = discontinuity
        self.outlier = outlier
        self.follows_outlier = follows_outlier
        self.rank_changed = rank_changed
        self.description = _copy_description(description)


class _Port:
    """The input, the output or a Python stage of a pipeline. Descriptions are long, so their JSON is cached."""

    def __init__(self, label: str, stage: Stage | None = None) -> None:
        self.label = label
        self.stage = stage
        self.received_json = b"{}"  # the description of the last received sample
        self.defaults: dict[str, Any] = {}
        self._last_description: tuple[dict[str, Any], bytes] = {}, b""

    def receive_result(self, step: c.Step) -> Result:
        if step.text:
            self.received_json = step.text
            self.defaults = json.loads(self.received_json)
        return Result(step, self.received_json)

    def encode_description(self, tensor: c.Tensor, overrides: Mapping[str, Any]) -> bytes | None:
        if self.stage and not self.defaults and not overrides:
            return None  # video keeps its caps
        description = {**self.defaults, **overrides}
        if "axes" not in overrides and description.get("kind") != self.defaults.get("kind") and "kind" in self.defaults:
            description.pop("axes", None)
        image_kind = "beamformed" if tensor.type == "complex64" else "power"
        kind = description.setdefault("kind", image_kind if "grid" in description else "channel")
        axes = description.setdefault("axes", _DEFAULT_AXES.get(kind, "z,y,x"))
        axis_count = str(axes).count(",") + 1
        shape = tensor.shape
        has_iq_axis = tensor.type == "int16" and shape[axis_count:] == (2,)
        if len(shape) != axis_count + has_iq_axis or 0 in shape:
            raise c.PipelineError(
                f"{self.label}: the array has shape {shape}, but {kind} data has the axes {axes}; "
                "reshape it, or describe it with sono.Input(array, kind=..., axes=...)"
            )
        description.update(type="complex-int16" if has_iq_axis else tensor.type, dims=list(shape[:axis_count]))
        if description != self._last_description[0]:
            self._last_description = description, json.dumps(description).encode()
        return self._last_description[1]


class _Run:
    _open_runs: ClassVar[set[_Run]] = set()
    _owner_pid: ClassVar[int | None] = None  # the process that ran the first pipeline and owns its threads

    def __init__(self, pipeline: Pipeline, has_input: bool, description: Description) -> None:
        _Run._owner_pid = _Run._owner_pid or os.getpid()
        if _Run._owner_pid != os.getpid():
            raise c.PipelineError(
                "this process was forked after a pipeline had run, and lacks the worker threads; "
                'start workers with multiprocessing.get_context("spawn")'
            )
        self.ports = {_INPUT_NAME: _Port("input"), _OUTPUT_NAME: _Port("output")}
        self.ports[_INPUT_NAME].defaults = _copy_description(description)
        parts = []
        for part in [pipeline] if isinstance(pipeline, str) or callable(pipeline) else pipeline:
            if callable(part):
                name = f"python-stage-{len(self.ports)}"
                self.ports[name.encode()] = _Port(f"stage {getattr(part, '__name__', part)}", part)
                part = f"sonocall name={name}"
            parts.append(part)
        launch_line = os.fsencode(" ! ".join(parts))
        if b"\0" in launch_line:
            raise ValueError(f"pipeline={launch_line!r} contains a null character")
        self._handle = c.call_checked("gst_sono_run_new", launch_line, has_input)
        self._library = c.load_library()
        self._handle_lock = threading.Lock()
        self._open_runs.add(self)

    def mark_failed(self, reason: str) -> None:
        """Records a failure, so that the pipeline's recordings are marked incomplete."""
        with self._handle_lock:
            if self in self._open_runs:
                self._library.gst_sono_run_mark_failed(self._handle, reason.encode(errors="replace"))

    def stop(self) -> None:
        with self._handle_lock:
            if self in self._open_runs:
                self._library.gst_sono_run_stop(self._handle)

    def close(self) -> None:
        with self._handle_lock:
            if self in self._open_runs:
                self._open_runs.remove(self)
                self._library.gst_sono_run_free(self._handle)

    @classmethod
    def stop_all(cls) -> None:
        """Runs at exit, while the interpreter can still release the arrays that pipelines reference."""
        for open_run in list(cls._open_runs):
            open_run.mark_failed("the interpreter exited before the end of the stream")
            open_run.stop()

    def poll_step(self) -> c.Step:
        return cast(c.Step, self._library.gst_sono_run_next(self._handle, _POLL_TIMEOUT_MS).contents)

    def send_answer(self, port: _Port, item: object) -> None:
        input_item = copy.copy(item) if isinstance(item, Input) else Input(item)
        if isinstance(result := input_item.array, Result):
            if not port.stage:
                input_item.time = result.time if input_item.time is None else input_item.time
                input_item.sequence = result.sequence if input_item.sequence is None else input_item.sequence
            input_item.discontinuity |= result.discontinuity
            input_item.outlier |= result.outlier
            input_item.follows_outlier |= result.follows_outlier
            input_item.rank_changed |= result.rank_changed
            if result._description_json != port.received_json:
                input_item.description = {**result.description, **input_item.description}
        capsule = _arrays.to_capsule(input_item.array)
        tensor = c.get_capsule_pointer(capsule, c.TENSOR)
        answer = c.Answer(
            tensor,
            c.LEGACY_STREAM,
            port.encode_description(c.Tensor.from_address(tensor), input_item.description),
            -1 if input_item.time is None else round(input_item.time * 1e9),
            -1 if input_item.sequence is None else input_item.sequence,
            input_item.discontinuity,
        )
        c.rename_capsule(capsule, c.USED_TENSOR)
        flags = c.OUTLIER if input_item.outlier else 0
        flags |= c.FOLLOWS_OUTLIER if input_item.follows_outlier else 0
        flags |= c.RANK_CHANGED if input_item.rank_changed else 0
        c.call_checked("gst_sono_run_answer_full", self._handle, answer, flags, prefix=f"{port.label}: ")

    def call_stage(self, step: c.Step) -> None:
        port = self.ports.get(step.element)
        if not port or not port.stage:
            raise c.PipelineError(f"{step.element.decode()}: replace this sonocall with a Python function")
        if (output := port.stage(port.receive_result(step))) is not None:
            self.send_answer(port, output)

    def format_message(self, step: c.Step) -> str:
        port = self.ports.get(step.element)
        source = port.label if port else step.element.decode(errors="replace")
        return f"{source}: {(step.text or b'failed').decode(errors='replace')}"


atexit.register(_Run.stop_all)
os.register_at_fork(after_in_child=_Run._open_runs.clear)


def results(
    pipeline: Pipeline, inputs: object = None, *, read_ahead: bool | None = None, **description: Unpack[Description]
) -> Generator[Result, None, None]:
    """Runs a pipeline and yields its results. The pipeline stops when the generator is closed or garbage-collected.

    `inputs` is one array, Input or Result, or an iterable of them; None if the pipeline has a source. An array
    may be overwritten as soon as the next is requested. With `read_ahead`, two more inputs are read before each
    result is yielded, so that a GPU is never idle. It is the default for inputs that have a length.
    """
    if isinstance(inputs, Input) or hasattr(inputs, "__dlpack__"):
        inputs = [inputs]
    if inputs is None and description:
        raise TypeError(f"{', '.join(description)} cannot be used with inputs=None; set the source's properties")
    if inputs is not None and not isinstance(inputs, Iterable):
        raise TypeError(f"inputs must be an array or an iterable of arrays, not a {type(inputs).__name__}")
    read_ahead = isinstance(inputs, Sized) if read_ahead is None else read_ahead and inputs is not None
    return _generate_results(pipeline, inputs, read_ahead, description)


def _generate_results(
    pipeline: Pipeline, inputs: Iterable[object] | None, read_ahead: bool, description: Description
) -> Generator[Result, None, None]:
    input_iterator = iter(() if inputs is None else inputs)
    queued_results: list[Result] = []
    input_error: Exception | None = None  # raised after the results of earlier inputs are yielded
    drain_deadline = math.inf
    pipeline_run = _Run(pipeline, inputs is not None, description)
    try:
        # An unanswered INPUT step ends the stream, and an unanswered CALL step drops the buffer.
        while (step := pipeline_run.poll_step()).type not in (c.StepType.END, c.StepType.ERROR):
            if step.type == c.StepType.INPUT:
                try:
                    if (item := next(input_iterator, _END_OF_INPUTS)) is not _END_OF_INPUTS:
                        pipeline_run.send_answer(pipeline_run.ports[_INPUT_NAME], item)
                    del item
                except Exception as error:  # noqa: BLE001
                    input_error = error
                    drain_deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
                    pipeline_run.mark_failed(f"the inputs raised {type(error).__name__}")
            elif step.type == c.StepType.CALL:
                pipeline_run.call_stage(step)
            elif step.type == c.StepType.RESULT:
                queued_results.append(pipeline_run.ports[_OUTPUT_NAME].receive_result(step))
            elif step.type == c.StepType.WARNING:
                warnings.warn(pipeline_run.format_message(step), c.PipelineWarning, stacklevel=2)
            while len(queued_results) > (_MAX_QUEUED_RESULTS.get(step.type, 0) if read_ahead else 0):
                yield queued_results.pop(0)
            if time.monotonic() > drain_deadline:
                break
        if input_error:
            raise input_error
        if step.type == c.StepType.ERROR:
            raise c.PipelineError(pipeline_run.format_message(step))
    except Exception as error:
        pipeline_run.mark_failed(f"the run raised {type(error).__name__}")
        yield from queued_results
        raise
    finally:
        pipeline_run.close()
    yield from queued_results


def run(pipeline: Pipeline, inputs: object = None, **description: Unpack[Description]) -> list[Result]:
    """Runs a pipeline to end of stream and returns all results. The list is empty if the pipeline ends in a sink."""
    return list(results(pipeline, inputs, **description))


def apply(pipeline: Pipeline, array: Array, **description: Unpack[Description]) -> Array:
    """Processes one NumPy, CuPy or PyTorch array, and returns the single result as an array of the same library."""
    outputs = run(pipeline, [array], **description)
    if len(outputs) != 1:
        raise c.PipelineError(f"the pipeline produced {len(outputs)} results, expected 1; use sono.run")
    return cast(Array, _arrays.convert_like(array, outputs[0]))
