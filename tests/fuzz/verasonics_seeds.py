"""Writes the seed corpus of verasonics_fuzzer.cpp to DIRECTORY/verasonics."""

import sys
from pathlib import Path

PROBE = """Trans 1 frequency 5
Trans 1 units mm
Trans 1 ElementPos -0.3 -0.1 0.1 0.3 0 0 0 0 0 0 0 0
TX 1 Delay 0 0 0 0
TX 2 Delay 0 0.1 0.2 0.3
TX 2 Apod 1 1 0 1
TW 1 type parametric
TW 1 Parameters 5 0.67 2 1
"""
CHANNEL_MAPPINGS = [
    "Trans 1 Connector 4 3 2 1\nTW 1 peak 1.5\n",
    "Trans 1 ConnectorES 1 2 3 4\nTrans 1 connType 7\nUTA 1 TransConnector 2 1 4 3\nTrans 1 type 4\n",
    "Trans.HVMux 1 Aperture 1 2 0 0 0 0 1 2\nReceive 1 aperture 2\nTW 1 type states\nTW 1 Wvfm2Wy 0 1 0 -1\n",
]
CONTROLS = [
    ["timeToNextAcq 100", "noop 50000", "jump 1"],
    ["timeToNextAcq 100", "triggerIn 0", "stop 0"],
    ["timeToNextAcq 100", "loopCnt 2", "loopTst 2"],
    ["timeToNextAcq 100", "call 4", "rtn 0"],
]


def format_workspace(channel_mapping: str, controls: list[str], is_before_vsx: bool) -> str:
    lines = ["Resource.Parameters 1 startEvent 1"]
    for index, transmit in enumerate((1, 2, 2) if is_before_vsx else (1, 1, 1, 1), 1):
        acquisition = index if is_before_vsx else (index - 1) % 2 + 1
        fields = {"acqNum": acquisition, "endDepth": 16}
        if not is_before_vsx:
            fields = {"framenum": (index + 1) // 2, "startSample": acquisition * 8 - 7, "endSample": acquisition * 8}
        lines += [f"Receive {index} {name} {value}" for name, value in fields.items()]
        lines += [f"Event {index} tx {transmit}", f"Event {index} rcv {index}", f"Event {index} seqControl 1"]
    lines += ["Event 2 seqControl 1 2", "Event 5 seqControl 3", "Receive 1 sampleMode NS200BW"]
    for index, control in enumerate(controls, 1):
        command, argument = control.split()
        lines += [f"SeqControl {index} command {command}", f"SeqControl {index} argument {argument}"]
    return PROBE + channel_mapping + "\n".join(lines)


output_directory = Path(sys.argv[1], "verasonics")
output_directory.mkdir(parents=True, exist_ok=True)
for seed_index in range(24):
    text = format_workspace(CHANNEL_MAPPINGS[seed_index % 3], CONTROLS[seed_index % 4], seed_index >= 12)
    (output_directory / f"seed-{seed_index}").write_text(chr(seed_index % 4 * 4) + text)
