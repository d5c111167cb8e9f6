"""Builds Verasonics workspaces event by event, as a setup script does, with simulated echoes in RcvData."""

import numpy as np
import scipy.io
from echo_model import SOUND_SPEED, make_linear_positions, simulate_rf

ELEMENT_COUNT = 16
ROW_COUNT = 384
POSITIONS = make_linear_positions(ELEMENT_COUNT)


def make_struct_array(entries):
    names = list(dict.fromkeys(name for entry in entries for name in entry))
    array = np.empty((1, len(entries)), [(name, object) for name in names])
    for index, entry in enumerate(entries):
        for name in names:
            value = entry.get(name, np.zeros((0, 0)))
            array[name][0, index] = value if isinstance(value, str) else np.atleast_2d(np.float64(value))
    return array


class Script:
    """A setup script for a 5 MHz probe whose element e is wired to the zero-based column `columns[e]`."""

    def __init__(self, columns=range(ELEMENT_COUNT), column_count=ELEMENT_COUNT):
        self.columns = np.array(columns)
        self.column_count = column_count
        self.trans = {
            "frequency": 5.0,
            "units": "mm",
            "ElementPos": np.pad(POSITIONS * 1e3, ((0, 0), (0, 2))),
            "ConnectorES": np.c_[1.0 : ELEMENT_COUNT + 1],
            "Connector": np.c_[self.columns + 1.0],
        }
        self.waveforms = [{"type": "parametric", "Parameters": [5, 0.67, 2, 1], "peak": 0}]
        self.transmits = []
        self.receives = []
        self.events = []
        self.controls = []
        self.frames = {}

    def add_event(self, tx=0, rcv=0, **controls):
        first_control_number = len(self.controls) + 1
        self.controls += [{"command": name, "argument": value} for name, value in controls.items()]
        self.events.append(
            {"tx": tx, "rcv": rcv, "seqControl": list(range(first_control_number, len(self.controls) + 1)) or 0}
        )

    def add_acquisition(self, frame=1, angle=0.0, target=(2e-3, 0, 10e-3), mode="NS200BW", weights=1, **controls):
        """Appends a transmit, a receive and their event. An `angle` of None gives a passive acquisition."""
        is_passive = angle is None
        delays = POSITIONS[:, 0] * np.sin(angle or 0) / SOUND_SPEED
        delays -= delays.min()
        weights = weights * np.ones(ELEMENT_COUNT)
        self.transmits.append({"waveform": 1, "Delay": delays * 5e6, "Apod": weights * (not is_passive)})
        sample_indices = np.arange(ROW_COUNT)
        sample_indices = sample_indices[sample_indices % 4 < 2] if mode == "BS100BW" else sample_indices
        record = np.zeros((len(sample_indices), self.column_count))
        if target is not None:
            record[:, self.columns] = 500 * simulate_rf(
                POSITIONS, delays, None if is_passive else weights, target, sample_indices / 20e6
            )
        records = self.frames.setdefault(frame, [])
        first_row = sum(map(len, records)) + 1
        records.append(record)
        self.receives.append(
            {"bufnum": 1, "framenum": frame, "acqNum": len(records), "mode": 0, "sampleMode": mode}
            | {
                "startDepth": 0,
                "endDepth": 48,
                "startSample": first_row,
                "endSample": first_row + len(sample_indices) - 1,
            }
            | {"decimSampleRate": 20, "demodFrequency": 5, "Apod": np.ones(ELEMENT_COUNT)}
        )
        self.add_event(len(self.transmits), len(self.receives), **controls)

    def get_buffer(self):
        return np.stack([np.concatenate(records) for records in self.frames.values()], -1).round().astype(np.int16)

    def save(self, path, has_samples=True, last_frame=0, **variables):
        buffer = self.get_buffer()
        receive_buffer = dict(zip(("rowsPerFrame", "colsPerFrame", "numFrames"), np.float64(buffer.shape), strict=True))
        variables |= {
            "Trans": self.trans,
            "Resource": {
                "Parameters": {"speedOfSound": SOUND_SPEED},
                "RcvBuffer": receive_buffer | {"lastFrame": last_frame},
            },
            "TX": make_struct_array(self.transmits),
            "TW": make_struct_array(self.waveforms),
            "Receive": make_struct_array(self.receives),
            "Event": make_struct_array(self.events),
            "SeqControl": make_struct_array(self.controls or [{"command": "returnToMatlab", "argument": 0}]),
        }
        if has_samples:
            variables["RcvData"] = np.empty((1, 1), object)
            variables["RcvData"][0, 0] = buffer
        scipy.io.savemat(path, variables)
        return f"location={path}"
