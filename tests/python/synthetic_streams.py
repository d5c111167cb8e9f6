"""Small streams of random values with known geometry and timing."""

import numpy as np
from sono_format import Buffer

ANGLES = [-0.1, 0.0, 0.2]
ACQUISITION = {
    "probe": {"type": "linear", "elements": 8, "pitch": 3e-4},
    "transmits": {"angles": ANGLES},
    "sampling_frequency": 20e6,
    "center_frequency": 5e6,
    "frame_rate": 1000,
}
PLANE = {"x": [-0.002, 0.004, 7], "y": [0, 0, 1], "z": [0.005, 0.007, 5]}
VOLUME = {**PLANE, "y": [-0.001, 0.003, 3]}
UTC_START_NS = 1_700_000_000_250_000_000


def make_buffers(description, sequences, period, duration):
    """Returns one buffer per sequence number. `period` and `duration` are in seconds."""
    buffers: list[Buffer] = []
    for sequence in sequences:
        component_count = 2 if "complex" in description["type"] else 1
        values = np.random.default_rng(sequence).normal(size=[*description["dims"], component_count]) * 1000
        data = values.astype("<i2" if "int16" in description["type"] else "<f4").tobytes()
        time = round(sequence * period * 1e9)
        is_contiguous = bool(buffers) and buffers[-1].sequence + 1 == sequence
        buffers.append(
            Buffer(description, data, sequence, time, round(duration * 1e9), time + 77, UTC_START_NS, not is_contiguous)
        )
    return buffers


def make_image_description(kind, grid, **fields):
    dims = [grid[axis][2] for axis in "zyx"]
    default_fields = {"type": "float32", "axes": "z,y,x", "dims": dims, "grid": grid, "acquisition": ACQUISITION}
    return {"kind": kind, **default_fields, **fields}


def make_maps(sequences, grid=PLANE, period=0.4, duration=0.4, **fields):
    return make_buffers(make_image_description("power", grid, rate=1 / period, **fields), sequences, period, duration)


def make_beamformed(sequences, grid=PLANE, frame_count=10, period=None):
    description = make_image_description("beamformed", grid, type="complex64", axes="z,y,x,frame")
    description["dims"].append(frame_count)
    description["acquisition"] = {**ACQUISITION, "ensemble_period": period or 0}
    return make_buffers(description, sequences, period or frame_count / 1000, frame_count / 1000)


def make_channel_data(
    sequences, data_type="complex64", axes="frame,transmit,channel,sample", frame_count=4, **acquisition
):
    channel_count = len(acquisition.get("channel_map", range(8)))
    axis_lengths = {"frame": frame_count, "transmit": 3, "channel": channel_count, "sample": 96}
    description = {
        "kind": "channel",
        "type": data_type,
        "axes": axes,
        "dims": [axis_lengths[axis] for axis in axes.split(",")],
    }
    description["acquisition"] = {**ACQUISITION, **acquisition}
    return make_buffers(description, sequences, frame_count / 1000, frame_count / 1000)


def concatenate_frames(stream):
    """Returns the frames of the beamformed buffers in `stream`, with axes frame, z, y, x."""
    return np.concatenate([np.moveaxis(buffer.to_array(), -1, 0) for buffer in stream])
