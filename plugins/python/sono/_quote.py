"""Escapes property values for pipeline descriptions."""

import os
import re


def quote(value: str | os.PathLike[str]) -> str:
    """Returns `value`, such as a path, escaped for use after "property=" in a pipeline description."""
    # The parser removes one level of backslashes. GStreamer then reads a quoted string with octal escapes.
    escaped_bytes = re.sub(rb"[^\w./:+-]", lambda match: rb"\\%03o" % ord(match[0]), os.fsencode(value))
    return f'\\"{escaped_bytes.decode()}\\"'
