"""Checks that the includes of the given product files run downwards. See docs/contributing/architecture.md."""

import re
import sys
from pathlib import Path

# Lowest first. A component includes itself and the components of lower layers.
LAYERS = [
    ["core/base"],
    ["core/model", "core/device"],
    ["core/io"],
    ["core/io/arrays"],
    ["core/io/sono"],
    ["core/io/readers"],
    ["core/io/writers"],
    ["core/stages", "core/link", "core/sim"],
    ["core/tools", "cuda", "plugins/base"],
    ["plugins/api", "plugins/player"],
    ["plugins/elements"],
]
LAYER_INDICES = {component: index for index, layer in enumerate(LAYERS) for component in layer}
# Any stage includes stages/common. These are the other stages that one includes.
STAGE_DEPENDENCIES = {"das": {"reorder"}, "reorder": {"demod"}, "svd": {"power"}}
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


def find_component(path: str) -> str | None:
    return max((component for component in LAYER_INDICES if path.startswith(component + "/")), key=len, default=None)


def find_stage(path: str) -> str | None:
    match = re.match(r"(?:core|cuda)/stages/(\w+)/", path)
    return match[1] if match else None


def is_allowed(source: str, header: str) -> bool:
    source_component, header_component = find_component(source), find_component(header)
    if source_component is None or header_component is None:
        return False
    if source_component != header_component and LAYER_INDICES[header_component] >= LAYER_INDICES[source_component]:
        return False
    source_stage, header_stage = find_stage(source), find_stage(header)
    if header_stage is None or source.startswith("plugins/"):
        return True
    if header_stage == "common":
        return "/stages/" in source
    return header_stage in {source_stage, *STAGE_DEPENDENCIES.get(source_stage or "", ())}


def main(sources: list[str]) -> int:
    violations = [
        f"{source}: must not include {header}; see LAYERS and STAGE_DEPENDENCIES in .ci/check_includes.py"
        for source in sources
        if source.startswith(("core/", "cuda/", "plugins/"))
        for header in INCLUDE.findall(Path(source).read_text(encoding="utf-8"))
        if "/" in header and not is_allowed(source, header)
    ]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
