"""Runs the code in docs/guides/embedding.md against the installation in SONO_PREFIX, or a temporary one if unset."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from launch import BUILD

ROOT = Path(__file__).parents[2]
TIMEOUT = 600  # seconds; includes compilation


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/guides/embedding.md").read_text(), re.DOTALL)


def get_shell_block(prefix):
    (matching_block,) = (block for block in find_code_blocks("sh") if block.startswith(prefix))
    return matching_block


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Environment variables whose search paths contain the installation and exclude the checkout."""
    prefix = Path(os.environ.get("SONO_PREFIX") or tmp_path_factory.mktemp("prefix"))
    if "SONO_PREFIX" not in os.environ:
        subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", prefix], check=True)
        for file in prefix.rglob("*.pc"):
            file.write_text(file.read_text().replace("prefix=", f"prefix={prefix}", 1))
    libdir = next(prefix.rglob("gstsono-1.0.pc")).parents[1]
    search_paths = {
        "PKG_CONFIG_PATH": libdir / "pkgconfig",
        "LD_LIBRARY_PATH": libdir,
        "PATH": "/usr/local/cuda/bin",
    }
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(("GST_PLUGIN_PATH", "SONO_"))},
        **{
            name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
            for name, path in search_paths.items()
        },
        "GST_PLUGIN_PATH": str(libdir / "gstreamer-1.0"),
        "GST_REGISTRY": str(tmp_path_factory.mktemp("registry") / "registry.bin"),
        "PYTHONPATH": str(next(prefix.rglob("sono/py.typed")).parents[1]),
    }


@pytest.fixture
def run_command(environment, tmp_path):
    shutil.copytree(ROOT / "pipelines/embedding", tmp_path / "pipelines/embedding")
    (tmp_path / "build").symlink_to(BUILD)

    def run_in_directory(*command):
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=TIMEOUT, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_in_directory


def test_python_snippets_run(run_command, tmp_path):
    recording_path = Path(os.environ.get("SONO_SAMPLE_DATA", "")) / "disk/PWI_disk.mat"
    if not recording_path.exists():
        pytest.skip("no sample data")
    (tmp_path / "scan.mat").symlink_to(recording_path)
    assertions = """
np.testing.assert_allclose(maps[1], 4 * power, rtol=1e-3)
assert power.min() >= 0 < power.max() and picture.shape[2] == 4 and picture[..., 0].std() > 0
"""
    output = run_command(sys.executable, "-c", "".join(find_code_blocks("python")) + assertions)
    assert output.count("(61, 1, 61) [0.01, 0.034, 61]") == 2


def test_cpp_example_locates_target(run_command):
    output = run_command("bash", "-ec", get_shell_block("g++ -std=c++23 pipelines"))
    assert output == "brightest at x = 2.0 mm, z = 10.0 mm\n"


def test_run_header_compiles_as_c99(run_command):
    compile_command = "gcc -std=c99 -Wall -Werror -fsyntax-only -xc - $(pkg-config --cflags gstsono-1.0)"
    assert run_command("bash", "-ec", f"echo '#include <gstsono-run.h>' | {compile_command}") == ""


@pytest.mark.parametrize("compiler", ["g++ -std=c++23 -O2", "nvcc"])
def test_example_element_passes_conformance_and_matches_numpy(run_command, environment, tmp_path, compiler):
    if not shutil.which(compiler.split()[0], path=environment["PATH"]):
        pytest.skip(f"no {compiler}")
    assert len((ROOT / "pipelines/embedding/canceller.cu").read_text().splitlines()) < 80
    disable_gpu_command = "" if compiler == "nvcc" else "export CUDA_VISIBLE_DEVICES=\n"  # the g++ build rejects a GPU
    beamform_command = "gst-launch-1.0 sonotestsrc num-buffers=1 ! sonodas ! sonofilesink location=iq.npy\n"
    documented_commands = get_shell_block(compiler) + get_shell_block("mkdir") + get_shell_block("SONO_CONFORM")
    output = run_command("bash", "-ec", disable_gpu_command + documented_commands + beamform_command)
    assert len(re.findall(r"OK \] Conformance.*sonocanceller_cpu", output)) >= 10
    difference_power = np.abs(np.diff(np.load(tmp_path / "iq.npy"), axis=0)) ** 2
    expected = np.concatenate([difference_power[:1], difference_power]).mean(axis=0)
    np.testing.assert_allclose(np.load(tmp_path / "power.npy")[0], expected, rtol=1e-3)


@pytest.mark.parametrize("compiler", ["g++ -std=c++23 -O2", "nvcc"])
def test_released_example_element_builds_and_runs(run_command, environment, tmp_path, compiler):
    if not shutil.which(compiler.split()[0], path=environment["PATH"]):
        pytest.skip(f"no {compiler}")
    shutil.copy(ROOT / "tests/golden/canceller.cu", tmp_path / "pipelines/embedding")
    run_command("bash", "-ec", "export CUDA_VISIBLE_DEVICES=\n" + get_shell_block(compiler) + get_shell_block("mkdir"))
    assert np.load(tmp_path / "power.npy").max() > 0
