"""Writes the seed corpus of each fuzzer to DIRECTORY/NAME. fuzzers.cpp documents the input formats."""

import json
import struct
import sys
import zlib
from pathlib import Path

FREQUENCIES = {"sampling_frequency": 2e7, "center_frequency": 5e6, "frame_rate": 1000}
PLANE_WAVE = {"probe": {"type": "linear", "elements": 2, "pitch": 3e-4}, "transmits": {"angles": [0.1]}, **FREQUENCIES}
LAYOUT = {"frames": 2, "samples": 2, "frame_stride": 4, "channel_offsets": [0, 2], "blanked": [1, 0]}
GRID = {"x": [-0.001, 0.001, 2], "y": [0, 0, 1], "z": [0.01, 0.02, 2]}
SECTOR = {**GRID, "shape": "sector", "origin": [0, 0, -0.01], "x_axis": [0, 1, 0], "y_axis": [1, 0, 0]}
ACQUISITIONS = [
    PLANE_WAVE,
    {**PLANE_WAVE, "layout": {**LAYOUT, "iq_pairs": True, "q_delay": 1e-8}, "iq_sign": -1, "ensemble_period": 0.5},
    {**PLANE_WAVE, "probe": {"type": "convex", "elements": 8, "pitch": 5e-4, "radius": 0.02}},
    {**PLANE_WAVE, "probe": {"type": "row-column", "elements": [2, 2], "pitch": [3e-4, 2e-4]}},
    {
        **FREQUENCIES,
        "probe": {"positions": [[0, 0, 0], [0.001, 0, 0]], "normals": [[0, 0, 1], [0.1, 0, 1]]},
        "transmits": [
            {"wave": "focused", "source": [0, 0, 0.02], "channel_map": [1, -1]},
            {"wave": "diverging", "source": [0, 0, -0.01], "apodization": [1, 0.5], "start_time": 1e-6},
            {"delays": [1e-7, None]},
        ],
        "channel_map": [0, 1],
    },
    {**PLANE_WAVE, "data": {"type": "int16", "shape": [-1, 2, 16], "axes": "frame,channel,sample", "offset": 64}},
    {"grid": GRID, "data": {"type": "complex64", "shape": [-1, 2, 2], "axes": ["frame", "x", "z"]}, **FREQUENCIES},
]
DESCRIPTIONS: list[dict] = [  # payloads are 16 bytes, except for the last
    {"kind": "channel", "type": "int16", "axes": "frame,transmit,channel,sample", "dims": [2, 1, 2, 2]},
    {"kind": "channel", "type": "int16", "axes": "raw", "dims": [8], "acquisition": {**PLANE_WAVE, "layout": LAYOUT}},
    {"kind": "power", "type": "float32", "axes": "z,y,x", "dims": [2, 1, 2], "grid": SECTOR, "processing": {"a": 1}},
    {"kind": "beamformed", "type": "complex64", "axes": "z,y,x,frame", "dims": [2, 1, 2, 3], "grid": GRID, "rate": 9},
]
HANDSHAKE = struct.pack("<4sIQq40x", b"SLNK", 1, 7, -1)


def pack_record(record_type, payload=b"", timing_fields=(-1,) * 5):
    return struct.pack("<4sHBB8s5q8x", b"SONO", 1, record_type, 0, b"?" * 8, *timing_fields) + payload


def pack_stream(description, has_payloads=True):
    records = pack_record(1, json.dumps({"acquisition": PLANE_WAVE, **description}).encode())
    size = 96 if description["kind"] == "beamformed" else 16
    for sequence in (0, 1, 3):
        time_ns = sequence * 2_000_000
        buffer = pack_record(2, bytes(size), (sequence, time_ns, 2_000_000, time_ns, 10**18))
        records += buffer if has_payloads else buffer[:64].replace(b"?" * 8, struct.pack("<Q", size))
    return records


def make_npy_seed(axes, descr, shape, fortran=False, version=1):
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).ljust(80).encode()
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return f"\0{axes}\n".encode() + bytes([version, 0]) + length + header + bytes(400)


def make_mat_seeds(byte_order):
    """Returns seeds with variables of each class that the MAT parser reads. `byte_order` is "<" or ">"."""

    def pack_element(tag, content):
        if 0 < len(content) <= 4:
            return struct.pack(byte_order + "I", len(content) << 16 | tag) + content.ljust(4, b"\0")
        return struct.pack(byte_order + "II", tag, len(content)) + content + bytes(-len(content) % 8)

    def pack_matrix(flags, shape, name, *contents):
        header = pack_element(6, struct.pack(byte_order + "II", flags, 0))
        header += pack_element(5, struct.pack(f"{byte_order}{len(shape)}I", *shape)) + pack_element(1, name)
        return pack_element(14, header + b"".join(contents))

    def pack_struct(name, entry_count, fields):
        names = b"".join(field.ljust(8, b"\0") for field in fields)
        contents = [pack_element(5, struct.pack(byte_order + "I", 8)), pack_element(1, names)]
        return pack_matrix(2, (1, entry_count), name, *contents, *entry_count * list(fields.values()))

    rf = pack_matrix(10, (2, 3), b"", pack_element(3, bytes(range(12))))
    iq = pack_matrix(0x806, (2, 2, 1), b"", pack_element(2, bytes(4)), pack_element(9, bytes(32)))
    text = pack_matrix(4, (1, 3), b"", pack_element(16, b"abc"))
    files = [
        (b"", pack_matrix(0x807, (2, 2), b"IQ", *2 * [pack_element(7, bytes(16))])),
        (b"RcvData{2}", pack_matrix(1, (1, 3), b"RcvData", iq, rf, pack_element(14, b""))),
        (b"", pack_matrix(1, (1, 1), b"IData", rf) + pack_matrix(1, (1, 1), b"QData", rf)),
        (b"s(2).a.IQ", pack_struct(b"s", 2, {b"name": text, b"a": pack_struct(b"", 1, {b"IQ": iq})})),
    ]
    seeds = []
    for path, elements in files:
        compressed = zlib.compress(elements)
        seeds.append(bytes([byte_order == ">"]) + path + b"\n" + elements)
        if byte_order == "<":
            seeds.append(b"\2" + path + b"\n" + elements)
            seeds.append(b"\0" + path + b"\n" + struct.pack("<II", 15, len(compressed)) + compressed)
    return seeds


SEEDS = {
    "mat": make_mat_seeds("<") + make_mat_seeds(">"),
    "acquisition": [json.dumps(acquisition).encode() for acquisition in ACQUISITIONS],
    "grid": [
        b"0-1:1:5\n0:0:1\n1:8:8\n\n\n\n\n0,2,5-8\n10:20,40:50\nx=-2:0,z=3:5;x=1:2\n",
        b"1\n\n1:8.5:8\n-30:30:5\n-1e1:10:3\n0,0,-2\n10,0,45\n3\n\n\n",
        b"2" + b"\n" * 10 + json.dumps(SECTOR).encode(),
        b"2" + b"\n" * 10 + b'{"points": [[0, 0, 0.01], [0.001, 0, 0.02]]}',
    ],
    "sono": [
        bytes([options]) + pack_stream(description) + pack_record(3)
        for description in DESCRIPTIONS
        for options in (0, 103)
    ]
    + [b"\3" + pack_stream(DESCRIPTIONS[0]) + pack_stream({**DESCRIPTIONS[0], "partial_of": 9})],
    "link": [b"\1" + pack_stream(description) + pack_record(3) for description in DESCRIPTIONS]
    + [b"\5" + HANDSHAKE + pack_stream(DESCRIPTIONS[0]) + pack_stream(DESCRIPTIONS[3])]
    + [b"\4" + HANDSHAKE + pack_stream(DESCRIPTIONS[1], has_payloads=False) + pack_record(3)],
    "npy": [
        make_npy_seed("frame,channel,sample", "<i2", (3, 2, 8)),
        make_npy_seed("sample,channel,frame", ">u2", (8, 2, 3), fortran=True),
        make_npy_seed("frame,z,x", "<c8", (3, 2, 4), version=2),
        make_npy_seed("z,y,x,frame,iq", "<f8", (2, 2, 2, 3, 2)),
    ],
}

for name, seeds in SEEDS.items():
    directory = Path(sys.argv[1], name)
    directory.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (directory / f"seed-{index}").write_bytes(seed)
