"""Runs the tutorial's code blocks in order, and saves the images that they write as tutorial-*.png.

Usage, with a Python that has NumPy and Matplotlib:
    ./run python3 docs/images/make_tutorial_images.py PATH/TO/PWI_disk.mat
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

IMAGE_DIRECTORY = Path(__file__).resolve().parent
TUTORIAL = IMAGE_DIRECTORY.parent / "tutorial/README.md"
CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
# Blocks that build, install packages or open a window.
SKIPPED_BLOCK = re.compile(r"\./run build|pip install|autovideosink")
TIMEOUT_SECONDS = 120
PALETTE_SIZE = 128


def run_tutorial(working_directory: Path, recording: Path) -> None:
    """Raises if a block fails, or if its standard output differs from the text block that follows it."""
    (working_directory / "scan.mat").symlink_to(recording.resolve())
    # The plugin is already built and on GStreamer's path.
    run_script = working_directory / "run"
    run_script.write_text('#!/bin/sh\nexec "$@"\n')
    run_script.chmod(0o755)
    for language, code, expected_output in CODE_BLOCK.findall(TUTORIAL.read_text()):
        if SKIPPED_BLOCK.search(code):
            continue
        interpreter = ["bash", "-e"] if language == "sh" else [sys.executable]
        output = subprocess.check_output(
            [*interpreter, "-c", code], cwd=working_directory, text=True, timeout=TIMEOUT_SECONDS
        )
        if expected_output and output != expected_output:
            raise ValueError(f"{TUTORIAL} shows the output\n{expected_output}but the block printed\n{output}")


def save_palette_image(source: Path, destination: Path) -> None:
    with Image.open(source) as image:
        palette_image = image.convert("RGB").quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette_image.save(destination, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path, help="PyMUST's PWI_disk.mat")
    recording = parser.parse_args().recording
    with tempfile.TemporaryDirectory() as directory_name:
        working_directory = Path(directory_name)
        run_tutorial(working_directory, recording)
        for path in working_directory.glob("*.png"):
            save_palette_image(path, IMAGE_DIRECTORY / f"tutorial-{path.name}")


if __name__ == "__main__":
    main()
