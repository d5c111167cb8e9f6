"""Checks the manual: the element reference matches the plugin, links resolve, and commands run."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest
import scipy.io
from launch import BUILD, TIMEOUT
from recordings import Scene, make_acquisition, write_must, write_uff

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
# Build, installation, benchmark and fuzzing commands, which CI and the benchmark cover.
EXCLUDED_COMMANDS = re.compile(
    r"\./run (test|bench|build|lint|package|nsys|ncu|compute-sanitizer)\b|tests/fuzz/run|device=cuda"
    r"|\b(meson|pip|apt|sudo|g\+\+) "
)
# test_embedding.py runs the commands of this page.
EXCLUDED_PAGES = ("embedding.md",)
# test_link.py runs live.sh on reserved URIs, and test_sliders.py runs sliders.py on a virtual display.
EXCLUDED_SCRIPTS = re.compile(r"pipelines/(live\.sh|sliders\.py)")
# Replaces ./run, because the plugin is already built and on GST_PLUGIN_PATH.
RUN_SCRIPT_STUB = '#!/bin/bash\nif [[ $1 == demo ]]; then exec pipelines/demo.sh demo; fi\nexec "$@"\n'
SOURCE = "sonotestsrc ensemble-size=32 cache=1 num-buffers=2"


def get_relative_path(path):
    return str(path.relative_to(ROOT))


def make_anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def test_element_reference_matches_plugin():
    generated_text = subprocess.run(
        [BUILD / "tests/sono-element-docs"], capture_output=True, text=True, check=True
    ).stdout
    remedy = "./run build && ./run build/tests/sono-element-docs > docs/reference/elements.md"
    assert (ROOT / "docs/reference/elements.md").read_text() == generated_text, f"the page is stale; run {remedy}"


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        target_path = page.parent / path if path else page
        assert target_path.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [make_anchor(heading) for heading in headings]


def test_documented_properties_exist():
    sections = (ROOT / "docs/reference/elements.md").read_text().split("\n## ")[1:]
    properties_by_element = {
        section.split()[0]: {"num-buffers", *re.findall(r"^\| `(\S+)`", section, re.MULTILINE)} for section in sections
    }
    for page in PAGES:
        for element, properties_text in re.findall(
            r"\b(sono[a-z]+)((?: [a-z-]+=[^ `\n]+)+)", FENCE.sub("", page.read_text())
        ):
            if element in properties_by_element:
                assert set(re.findall(r" ([a-z-]+)=", properties_text)) <= properties_by_element[element], (
                    page.name,
                    element,
                )


def complete_fragment(fragment):
    """Returns a gst-launch-1.0 command in which a source replaces the leading "..." of `fragment`."""
    upstream_chain = SOURCE if re.match(r"\.\.\. ! sono(das|reorder)", fragment) else f"{SOURCE} ! sonodas"
    if "sonoensemble" in fragment:  # two ensembles must fill the sonoensemble window
        upstream_chain = upstream_chain.replace("ensemble-size=32", "ensemble-size=100")
    return "gst-launch-1.0 " + re.sub(r"^\.\.\.", upstream_chain, fragment)


def collect_documented_commands():
    for page in PAGES:
        for index, (language, text) in enumerate(FENCE.findall(page.read_text())):
            if language == "sh" and not EXCLUDED_SCRIPTS.search(text):
                commands = text.replace("\\\n", "").replace("./run test\n", "")
                if not EXCLUDED_COMMANDS.search(commands) and page.name not in EXCLUDED_PAGES:
                    yield pytest.param(commands, id=f"{get_relative_path(page)}:{index}")
            elif not language and "! ..." in text:
                yield pytest.param(
                    "\n".join(map(complete_fragment, text.splitlines())), id=f"{get_relative_path(page)}:{index}"
                )


def make_noninteractive(commands):
    """Rewrites `commands` to need no display or keyboard, and to run a short simulation."""
    commands = re.sub(r"num-buffers=\d+", "num-buffers=2", commands)
    commands = commands.replace("sonotestsrc", "sonotestsrc scatterers=300")
    commands = re.sub(r"autovideosink|(?<=! )(\.\.\.|fakesink)", "identity eos-after=2 ! fakesink", commands)
    return commands.replace("gst-play-1.0 --wait-on-eos", "gst-play-1.0 --no-interactive --videosink=fakesink")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """Paths of the input files that the documented commands refer to."""
    directory = tmp_path_factory.mktemp("files")
    write_must(directory / "scan.mat", Scene(frame_count=32))
    write_uff(directory / "scan.uff", Scene())
    (directory / "my-scanner.json").write_text(json.dumps(make_acquisition(Scene())))
    noise = np.random.default_rng(0).normal(size=(2, 12, 10, 32, 2)) @ [1, 1j]
    for index, block in enumerate(noise):
        scipy.io.savemat(directory / f"IQ_{index:03}.mat", {"IQ": block})
    power = abs(noise[0]) ** 2
    scipy.io.savemat(directory / "PDI.mat", {"PDI": power})
    nibabel.save(nibabel.Nifti1Image(power[:, :, None], np.eye(4)), directory / "sub-01_task-visual_pwd.nii.gz")
    return [*directory.iterdir(), ROOT / "pipelines"]


@pytest.mark.parametrize("commands", list(collect_documented_commands()))
def test_documented_commands_succeed(commands, example_files, tmp_path):
    for path in example_files:
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "run").write_text(RUN_SCRIPT_STUB)
    (tmp_path / "run").chmod(0o755)
    environment = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    environment["PATH"] = f"{BUILD}/core:{environment['PATH']}"
    arguments = ["bash", "-e", "-c", make_noninteractive(commands)]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment, stderr=pipe, start_new_session=True) as process:
        try:
            stderr_text = process.communicate(timeout=TIMEOUT)[1].decode()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, stderr_text
    assert not re.search("ERROR|CRITICAL", stderr_text), stderr_text
    for name in re.findall(r"sink location=(\S+)", commands):
        assert (tmp_path / name).stat().st_size > 0
