"""A C program that was compiled against the released headers works with the current libraries."""

import re
import subprocess
from pathlib import Path

import pytest
from launch import BUILD, TIMEOUT

ROOT = Path(__file__).parents[2]
RELEASED_DIRECTORY = ROOT / "tests/golden/include"
CURRENT_DIRECTORIES = [ROOT / "plugins/api", ROOT / "core/link"]
LIBRARIES = [BUILD / "plugins/libgstsono-1.0.so.0", BUILD / "core/link/libsono-link.so.0"]
HEADERS = ["gstsono.h", "gstsono-run.h", "sono-link.h"]
# The library allocates these structs and returns a pointer, so they may gain members at the end.
EXTENSIBLE_STRUCTS = {"GstSonoStep"}
PROTOTYPE = re.compile(r"^(\w[\w *]*?\b((?:gst_sono|sono_link)_\w+)\([^;]*;)", re.MULTILINE)


def read_declarations(header):
    """Returns the released header without its comments and preprocessor lines."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", (RELEASED_DIRECTORY / header).read_text(), flags=re.DOTALL)
    return re.sub(r"^#.*|G_(BEGIN|END)_DECLS", "", text, flags=re.MULTILINE)


def list_layout_expressions(declarations):
    """Returns C expressions for each enumerator, struct size, member offset and member size."""
    expressions = []
    for body in re.findall(r"enum \{(.*?)\}", declarations, re.DOTALL):
        expressions += re.findall(r"[A-Z][A-Z_]+", body)
    for body, struct_name in re.findall(r"typedef struct \w* ?\{(.*?)\} (\w+);", declarations, re.DOTALL):
        if struct_name not in EXTENSIBLE_STRUCTS:
            expressions.append(f"sizeof({struct_name})")
        for member in re.findall(r"(\w+)[,;]", body):
            expressions += [f"offsetof({struct_name}, {member})", f"sizeof((({struct_name}*)0)->{member})"]
    return expressions


def compile_and_run(source, include_directories, output_directory):
    gstreamer_flags = subprocess.check_output(["pkg-config", "--cflags", "gstreamer-1.0"], text=True).split()
    executable = output_directory / "program"
    command = ["cc", "-Werror", *(f"-I{directory}" for directory in include_directories), *gstreamer_flags]
    command += ["-x", "c", "-", "-x", "none", *LIBRARIES, *(f"-Wl,-rpath,{library.parent}" for library in LIBRARIES)]
    subprocess.run([*command, "-o", executable], input=source, text=True, check=True, timeout=TIMEOUT)
    return subprocess.check_output([executable], text=True, timeout=TIMEOUT).splitlines()


@pytest.mark.parametrize("header", HEADERS)
def test_layouts_and_enumerators_match_release(header, tmp_path):
    expressions = list_layout_expressions(read_declarations(header))
    statements = "".join(f'printf("{expression} %ld\\n", (long){expression});\n' for expression in expressions)
    source = f"#include <stddef.h>\n#include <stdio.h>\n#include <{header}>\nint main(void) {{\n{statements}}}\n"
    expected = compile_and_run(source, [RELEASED_DIRECTORY], tmp_path)
    assert len(expected) >= 2
    assert compile_and_run(source, CURRENT_DIRECTORIES, tmp_path) == expected


@pytest.mark.parametrize("header", HEADERS)
def test_released_functions_are_exported_with_same_types(header, tmp_path):
    """C rejects a second declaration of a function with other types, and the linker rejects a missing symbol."""
    prototypes = PROTOTYPE.findall(read_declarations(header))
    assert len(prototypes) >= 5
    declarations = "\n".join(prototype for prototype, _ in prototypes)
    addresses = ", ".join(f"(void*){name}" for _, name in prototypes)
    source = f"#include <stdio.h>\n#include <{header}>\n{declarations}\nvoid* functions[] = {{{addresses}}};\n"
    source += 'int main(void) { puts("linked"); }\n'
    assert compile_and_run(source, CURRENT_DIRECTORIES, tmp_path) == ["linked"]
