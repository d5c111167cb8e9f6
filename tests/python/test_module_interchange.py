"""DLPack versions, buffer flags and failures across the Python module's boundary."""

import contextlib
import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
import sono
import sono_format
from receiver_pipeline import has_end_record
from sono import _arrays, _library

GRID = {"x": [-0.001, 0.001, 5], "y": [0, 0, 1], "z": [0.001, 0.004, 6]}
IQ = np.random.default_rng(0).normal(size=(6, 1, 5, 16)).astype(np.float32).view(np.complex64)
POWER = (np.abs(IQ) ** 2).mean(axis=-1)


class VersionedExporter:
    """Exports only versioned capsules, with any major version."""

    def __init__(self, array, major_version=1):
        self.array = array
        self.major_version = major_version

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__(max_version=(1, 0))
        ctypes.c_uint32.from_address(
            _library.get_capsule_pointer(capsule, b"dltensor_versioned")
        ).value = self.major_version
        return capsule


class LegacyExporter(VersionedExporter):
    def __dlpack__(self, stream=None):  # type: ignore[override]
        return self.array.__dlpack__()


@pytest.mark.parametrize("exporter_class", [VersionedExporter, LegacyExporter])
def test_versioned_and_legacy_capsules_are_accepted_and_released(exporter_class):
    array = IQ.copy()
    weak_reference = weakref.ref(array)
    (result,) = sono.run("sonopowerdoppler device=cpu", exporter_class(array), grid=GRID)
    np.testing.assert_allclose(result.numpy(), POWER, rtol=1e-5)
    del array
    assert weak_reference() is None


def test_unknown_major_version_is_rejected_and_released():
    array = IQ.copy()
    reference_count = sys.getrefcount(array)
    with pytest.raises(sono.PipelineError, match=r"DLPack version 2\."):
        sono.run("sonopowerdoppler", VersionedExporter(array, 2), grid=GRID)
    gc.collect()
    assert sys.getrefcount(array) == reference_count


def test_read_only_array_is_not_copied():
    array = IQ.copy()
    array.flags.writeable = False
    capsule = _arrays.to_capsule(array)
    assert _library.Tensor.from_address(_library.get_capsule_pointer(capsule, b"dltensor")).data == array.ctypes.data


def test_result_exports_requested_dlpack_version():
    (result,) = sono.run("sonopowerdoppler device=cpu", IQ, grid=GRID)
    assert '"dltensor"' in repr(result.__dlpack__())
    assert '"dltensor_versioned"' in repr(result.__dlpack__(max_version=(1, 1)))
    np.from_dlpack(result)[...] = 7
    assert (result.numpy() == 7).all()


def test_window_combines_flags_of_its_inputs():
    inputs = [sono.Input(IQ, outlier=index == 2, rank_changed=index == 0) for index in range(5)]
    chain = [lambda result: result.numpy(), "sonoensemble size=16 hop=8"]
    windows = sono.run(chain, inputs, grid=GRID, acquisition={"frame_rate": 1000})
    assert [window.outlier for window in windows] == [False, True, True, False]
    assert [window.rank_changed for window in windows] == [True, False, False, False]


@pytest.mark.parametrize("failure_source", [None, "inputs", "stage"])
def test_exception_leaves_recording_incomplete(tmp_path, failure_source):
    def generate_inputs():
        yield from [IQ] * 3
        if failure_source == "inputs":
            raise OSError
        yield IQ

    def pass_buffer(result):
        if failure_source == "stage" and result.sequence == 3:
            raise OSError
        return result

    output_path = tmp_path / "out.sono"
    with pytest.raises(OSError) if failure_source else contextlib.nullcontext():
        sono.run([pass_buffer, f"sonofilesink location={output_path}"], generate_inputs(), grid=GRID)
    assert len(sono_format.read_buffers(output_path)) == (3 if failure_source else 4)
    assert has_end_record(output_path) == (failure_source is None)
