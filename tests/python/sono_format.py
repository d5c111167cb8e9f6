"""A .sono reader and writer based only on docs/reference/sono-format.md, so that tests can create any stream."""

import json
import struct
import zlib
from dataclasses import dataclass

import numpy as np

HEADER = struct.Struct("<4sHBBQ5qI")  # excludes the trailing header checksum
DESCRIPTION = 1
BUFFER = 2
END = 3
DISCONTINUITY_FLAG = 1
CHECKSUMS_FLAG = 2
OUTLIER_FLAG = 4


@dataclass
class Buffer:
    description: dict
    data: bytes
    sequence: int = -1
    time: int = -1
    duration: int = -1
    scanner_time: int = -1
    utc_start: int = -1
    discontinuity: bool = False
    outlier: bool = False

    def to_array(self):
        dtypes = {"int16": "<i2", "float32": "<f4", "complex64": "<c8"}
        return np.frombuffer(self.data, dtypes[self.description["type"]]).reshape(self.description["dims"])


def pack_record(record_type, payload=b"", flags=0, timing_fields=(-1,) * 5):
    header = HEADER.pack(
        b"SONO", 1, record_type, flags | CHECKSUMS_FLAG, len(payload), *timing_fields, zlib.crc32(payload)
    )
    return header + struct.pack("<I", zlib.crc32(header)) + payload


def write_buffers(path, buffers):
    with open(path, "wb") as file:
        previous_description = None
        for buffer in buffers:
            if buffer.description != previous_description:
                previous_description = buffer.description
                file.write(pack_record(DESCRIPTION, json.dumps(previous_description).encode()))
            timing_fields = (buffer.sequence, buffer.time, buffer.duration, buffer.scanner_time, buffer.utc_start)
            flags = buffer.discontinuity * DISCONTINUITY_FLAG | buffer.outlier * OUTLIER_FLAG
            file.write(pack_record(BUFFER, buffer.data, flags, timing_fields))
        file.write(pack_record(END))
    return path


def read_buffers(path):
    """Returns the complete buffers in `path`; a truncated last record is ignored."""
    buffers = []
    description = {}
    with open(path, "rb") as file:
        while len(header := file.read(64)) == 64:
            _, _, record_type, flags, payload_size, *timing_fields, checksum = HEADER.unpack(header[:60])
            if len(payload := file.read(payload_size)) < payload_size:
                break
            assert header[60:] == struct.pack("<I", zlib.crc32(header[:60]))
            assert zlib.crc32(payload) == checksum
            if record_type == DESCRIPTION:
                description = json.loads(payload)
            elif record_type == BUFFER:
                sequence, time, duration, scanner_time, utc_start = timing_fields
                flag_values = bool(flags & DISCONTINUITY_FLAG), bool(flags & OUTLIER_FLAG)
                buffers.append(
                    Buffer(description, payload, sequence, time, duration, scanner_time, utc_start, *flag_values)
                )
    return buffers
