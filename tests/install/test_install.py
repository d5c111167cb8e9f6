"""Each installation method renders a power Doppler image of a recording while the checkout is hidden."""

import json
import os
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from mount_namespace import (
    CHECKOUT,
    MOUNT_OVERLAYS,
    make_hide_cuda_script,
    make_hide_script,
    run_isolated_script,
)

CUDA_MODULE = CHECKOUT / "build/cuda/libsono-cuda.so"
IMAGE_SIZE = 64
PIPELINE = (
    "sonofilesrc location=scan.mat ! sonoreorder ! sonodas x=-12.5:12.5:126 z=10:35:126 f-number=1.5"
    " ! sonosvd tissue-rank=2 ! sonopowerdoppler ! sonorender ! videoconvert ! pngenc ! filesink location=picture.png"
)
RENDER_SCRIPT = f"timeout 120 gst-launch-1.0 {PIPELINE}; sono-info scan.mat"
PYTHON_RENDER_ARGUMENTS = f"-c 'import sono; sono.run(\"{PIPELINE}\")'"
MESON_INSTALL = """
meson install -C "$build"
ldconfig
export GST_PLUGIN_PATH=$(pkg-config --variable=pluginsdir gstsono-1.0)
"""
REQUEST_GPU_SCRIPT = "timeout 10 gst-launch-1.0 sonotestsrc ! sonoreorder device=cuda ! fakesink || true"


@pytest.fixture
def work_directory(tmp_path):
    recording_path = Path(os.environ.get("SONO_SAMPLE_DATA", "")) / "disk/PWI_disk.mat"
    if not recording_path.exists():
        pytest.skip("no sample data")
    shutil.copy(recording_path, tmp_path / "scan.mat")
    return tmp_path


def assert_image_shows_disk(work_directory):
    """The recording is of a spinning disk, 10.2 mm in radius, at x = -0.8 mm and z = 22.6 mm."""
    gray_caps = f"video/x-raw,format=GRAY8,width={IMAGE_SIZE},height={IMAGE_SIZE}"
    decode_pipeline = f"filesrc location=picture.png ! pngdec ! videoconvert ! videoscale ! {gray_caps} ! fdsink"
    result = subprocess.run(
        ["gst-launch-1.0", "-q", *decode_pipeline.split()],
        cwd=work_directory,
        capture_output=True,
        timeout=60,
        check=True,
    )
    image = np.frombuffer(result.stdout, np.uint8).reshape(IMAGE_SIZE, IMAGE_SIZE)
    x, z = np.meshgrid(np.linspace(-12.5, 12.5, IMAGE_SIZE), np.linspace(10, 35, IMAGE_SIZE))
    radius = np.hypot(x + 0.8, z - 22.6)
    assert np.percentile(image[radius < 9], 5) > np.percentile(image[radius > 11.5], 95)


def get_pip_options():
    """Returns pip arguments that reproduce the checkout's build options, so that compilation hits ccache."""
    options = json.loads((CHECKOUT / "build/meson-info/intro-buildoptions.json").read_text())
    values_by_name = {option["name"]: option["value"] for option in options}
    settings = f"gpu_archs={','.join(values_by_name['gpu_archs'])}", f"werror={json.dumps(values_by_name['werror'])}"
    return shlex.join(f"--config-settings=setup-args=-D{setting}" for setting in settings)


def test_meson_install_renders_image(work_directory):
    run_isolated_script(
        work_directory,
        MOUNT_OVERLAYS,
        "build=$CHECKOUT/build",
        MESON_INSTALL,
        make_hide_script(CHECKOUT),
        RENDER_SCRIPT,
    )
    assert_image_shows_disk(work_directory)


def test_cuda_build_runs_without_cuda_libraries(work_directory):
    if not CUDA_MODULE.exists():
        pytest.skip("built without CUDA")
    install_scripts = MOUNT_OVERLAYS, "build=$CHECKOUT/build", MESON_INSTALL
    output = run_isolated_script(
        work_directory,
        *install_scripts,
        make_hide_cuda_script(),
        make_hide_script(CHECKOUT),
        RENDER_SCRIPT,
        REQUEST_GPU_SCRIPT,
    )
    assert_image_shows_disk(work_directory)
    assert "libcublasLt" in output.partition("device=cuda cannot be used")[2]
    assert "set device=cpu" in output


def test_debian_package_installs_and_purges(work_directory):
    install_script = """
    package=$("$CHECKOUT/run" package)
    DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "$package" python3-numpy
    dpkg --verify gst-sono
    """
    remove_script = "dpkg --purge gst-sono; if gst-inspect-1.0 --exists sonodas; then exit 1; fi"
    development_check_script = """
    test "$(pkg-config --variable=pluginsdir gstsono-1.0)" = "$(pkg-config --variable=pluginsdir gstreamer-1.0)"
    /usr/bin/python3 -c 'import sono; sono.run("sonofilesrc location=scan.mat")'
    """
    run_isolated_script(
        work_directory,
        MOUNT_OVERLAYS,
        install_script,
        make_hide_cuda_script(),
        make_hide_script(CHECKOUT),
        RENDER_SCRIPT,
        development_check_script,
        remove_script,
    )
    assert_image_shows_disk(work_directory)


def test_git_clone_builds_without_cuda_toolkit(work_directory):
    build_script = """
    git clone -q "file://$CHECKOUT" "gst sono"
    "gst sono/run" build -Dtests=false -Dwerror=true
    build="gst sono/build"
    """
    removal_scripts = 'rm -r "gst sono"', make_hide_script(CHECKOUT)
    output = run_isolated_script(
        work_directory,
        MOUNT_OVERLAYS,
        make_hide_cuda_script(),
        build_script,
        MESON_INSTALL,
        *removal_scripts,
        RENDER_SCRIPT,
        REQUEST_GPU_SCRIPT,
    )
    assert_image_shows_disk(work_directory)
    assert "Program nvcc /usr/local/cuda/bin/nvcc found: NO" in output
    assert "built without CUDA" in output


def test_pip_installs_wheel(work_directory):
    install_script = f"""
    git clone -q "file://$CHECKOUT" source
    python3 -m venv environment
    environment/bin/pip wheel --no-deps {get_pip_options()} ./source
    rm -r source
    environment/bin/pip install gst_sono-*.whl
    """
    run_isolated_script(
        work_directory,
        install_script,
        make_hide_cuda_script(),
        make_hide_script(CHECKOUT),
        f"environment/bin/python {PYTHON_RENDER_ARGUMENTS}",
    )
    assert_image_shows_disk(work_directory)
    with zipfile.ZipFile(next(work_directory.glob("gst_sono-*.whl"))) as wheel:
        file_names = {Path(name).name for name in wheel.namelist()}
    assert "py.typed" in file_names
    assert "libsono-cuda.so" in file_names or not CUDA_MODULE.exists()


def test_pip_installs_from_git_url(work_directory):
    install_script = f"""
    python3 -m venv environment
    environment/bin/pip install {get_pip_options()} "git+file://$CHECKOUT"
    """
    run_isolated_script(
        work_directory,
        make_hide_cuda_script(),
        install_script,
        make_hide_script(CHECKOUT),
        f"environment/bin/python {PYTHON_RENDER_ARGUMENTS}",
    )
    assert_image_shows_disk(work_directory)
