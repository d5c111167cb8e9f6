"""The timestamps property, and the SonoAssumedTiming field."""

import json

import numpy as np
import pytest
from echo_model import read_info, run_source
from launch import run_pipeline

ONSETS = [0.5, 1.75, 4.0]


@pytest.fixture
def series(tmp_path):
    for block in range(3):
        np.save(tmp_path / f"IQ_{block}.npy", np.full((2, 2, 4), block + 1j, np.complex64))
    return f"location={tmp_path}/IQ_%d.npy axes=z,x,frame spacing=0.1 frame-rate=1000"


def list_times(source):
    results, warning_text = run_source(source)
    assert warning_text == ""
    return [result.time for result in results]


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n1.75\n4",
        "\ufeff# from the logger\r\n5e-1\r\n\r\n+1.75 \r\n4.0\r\n",
        "0.5,1.75,4\n",
        "  5.0000000e-01   1.7500000e+00   4.0000000e+00\n",
        'Mouse 7, day 2\n\n"block","Onset (s)","duration"\n1,0.5,1\n2,1.75,1\n3,4,1\n,,\n',
        "block;time_ms\n1;500,0\n2;1750,0\n3;4000,0\n",
        "onset\tduration\n0.5\tn/a\n1.75\tn/a\n4\tn/a\n",
        "block,onset\n-,ms\n1,500\n2,1750\n3,4000\n",
        ",onset\n0,0.5\n1,1.75\n2,4.0\n",
    ],
)
def test_text_formats_are_parsed(text, series, tmp_path):
    (tmp_path / "times").write_bytes(text.encode())
    assert list_times(f"{series} timestamps={tmp_path}/times") == pytest.approx(ONSETS)


def test_unix_times_in_npy_keep_precision(series, tmp_path):
    np.save(tmp_path / "times.npy", np.c_[ONSETS] + 1.8e9)
    assert list_times(f"{series} timestamps={tmp_path}/times.npy") == pytest.approx([0, 1.25, 3.5])


def test_blocks_are_split_into_ensembles_but_not_merged(series, tmp_path):
    np.savetxt(tmp_path / "times", ONSETS)
    source = f"{series} timestamps={tmp_path}/times"
    assert list_times(f"{source} ensemble-size=2 first-frame=6") == pytest.approx([1.752, 4, 4.002])
    assert "at most 4" in read_info(f"{source} ensemble-size=6")[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n1\n", "has 2 times, but the recording has 3 blocks"),
        ("0\n2\n1\n", "time 3 is 1, but time 2 is 2"),
        ("0\n0.002\n1\n", "the previous block has a frame at 0.003 s"),
        ("0,5\n1,75\n4,0\n", "line 1 has 2 columns"),
        ("a,b\n0,0\n1,1\n2,2\n", 'name that column "onset"'),
        ("block\n1\n2\n3\n", 'name that column "onset"'),
        ("0\n1.2.3\n4\n", 'line 2 has "1.2.3"'),
        ("0\nnan\n4\n", "time 2 is nan"),
        ("onset\n", "no numbers"),
    ],
)
def test_invalid_timestamps_are_reported(text, message, series, tmp_path):
    (tmp_path / "times").write_text(text)
    assert message in read_info(f"{series} timestamps={tmp_path}/times")[0]


@pytest.mark.parametrize("timing_property", ["", "ensemble-period=1"])
def test_series_without_period_sets_assumed_timing(timing_property, series, tmp_path):
    log = run_pipeline(
        f"sonofilesrc {series} {timing_property} ! sonopowerdoppler ! sonofilesink location={tmp_path}/power.npy"
    )
    processing = json.loads((tmp_path / "power.npy.json").read_text())["processing"]
    assert processing.get("SonoAssumedTiming") == (None if timing_property else "ensemble-period or timestamps")
    assert ("frame times are assumed" in log) == (not timing_property)
