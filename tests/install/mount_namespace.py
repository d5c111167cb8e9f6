"""Runs scripts in a mount namespace, where a test can install system-wide and hide directories."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
TIMEOUT = 1800  # seconds; sufficient for a build without ccache

# Overlays the system directories, so that writes to them are discarded when the script exits.
MOUNT_OVERLAYS = """
mkdir -p layers && mount -t tmpfs layers layers
for directory in /etc /usr /var/cache /var/lib /var/log; do
  layer=layers$directory
  mkdir -p "$layer"/{upper,work}
  mount -t overlay layer -o "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" "$directory"
done
"""


def make_hide_script(*directories):
    return "".join(f"mount -t tmpfs hidden {shlex.quote(str(directory))}\n" for directory in directories)


def make_hide_cuda_script():
    """Returns Bash that hides nvcc and the CUDA libraries.

    The nvcc on PATH may be a wrapper, so the toolkit directory is parsed from `nvcc --dryrun`.
    """
    toolkit_directories: set[Path] = set()
    for nvcc in filter(None, map(shutil.which, ["nvcc", "/usr/local/cuda/bin/nvcc"])):
        result = subprocess.run([nvcc, "--dryrun", "-c", "none.cu"], capture_output=True, text=True, check=True)
        toolkit_directories.update(
            Path(directory).resolve() for directory in re.findall(r"^#\$ TOP=(.+)", result.stderr, re.MULTILINE)
        )
    if not toolkit_directories and shutil.which("nvcc"):
        pytest.skip("CUDA cannot be hidden, because nvcc reports no toolkit directory")
    return (
        make_hide_script(*toolkit_directories) + 'for nvcc in $(type -aP nvcc); do mount --bind /dev/null "$nvcc"; done'
    )


def run_isolated_script(directory, *script_fragments):
    """Runs `script_fragments` in a mount namespace, without the variables of ./run. Returns stdout and stderr."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("requires root and permission to create a mount namespace")
    excluded_prefixes = ("GST_", "SONO_", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
    environment |= {
        "CHECKOUT": str(CHECKOUT),
        "GST_REGISTRY": str(directory / "registry.bin"),
        # Source copies are made in this directory; relative paths let them share the checkout's ccache entries.
        "CCACHE_BASEDIR": str(directory),
        "TMPDIR": str(directory),
    }
    result = subprocess.run(
        ["unshare", "--mount", "bash", "-euo", "pipefail", "-c", "\n".join(script_fragments)],
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout
