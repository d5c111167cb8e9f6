"""Checks which libraries device=auto loads, using a mock of the NVIDIA driver."""

import os
from pathlib import Path

import pytest
from launch import BUILD, run_pipeline

CUDA_SUCCESS = 0
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803


@pytest.mark.parametrize("init_result", [CUDA_SUCCESS, CUDA_ERROR_NO_DEVICE, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH])
def test_cuda_module_is_loaded_only_if_driver_has_gpu(init_result):
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": str(BUILD / "tests/mock"),
        "LD_DEBUG": "files",
        "SONO_MOCK_INIT_RESULT": str(init_result),
    }
    log = run_pipeline(
        "sonotestsrc preset=points ensemble-size=2 num-buffers=1 ! sonodemod ! fakesink", env=environment
    )
    assert ("libsono-cuda.so" in log) == (init_result == CUDA_SUCCESS)
    has_gpu = Path("/dev/nvidiactl").exists() or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()
    has_driver_mismatch = init_result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    has_unusable_gpu = has_driver_mismatch or (init_result == CUDA_ERROR_NO_DEVICE and has_gpu)
    assert (f"cuInit returned {init_result}" in log) == has_unusable_gpu
