"""Verasonics workspaces: wiring, the event list, sequences, and settings saved in a separate file."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import sono
from echo_model import find_peak, list_buffers, measure_velocity, read_info, run_source
from launch import run_pipeline
from verasonics_script import ELEMENT_COUNT, Script

TARGET_MM = pytest.approx((2, 10), abs=0.11)
SHUFFLED_COLUMNS = np.random.default_rng(5).permutation(24)[:ELEMENT_COUNT]


@pytest.mark.parametrize("wiring", ["Connector", "HVMux", "UTA"])
@pytest.mark.parametrize("columns", [range(ELEMENT_COUNT - 1, -1, -1), SHUFFLED_COLUMNS], ids=["reversed", "shuffled"])
def test_columns_are_mapped_by_adapter_wiring(columns, wiring, tmp_path):
    script = Script(columns, 24)
    variables = {}
    script.add_acquisition()
    if wiring == "HVMux":
        script.trans["HVMux"] = {"ApertureES": script.trans["ConnectorES"], "Aperture": script.trans.pop("Connector")}
        script.transmits[0]["aperture"] = script.receives[0]["aperture"] = 1
    if wiring == "UTA":
        variables["UTA"] = {"TransConnector": script.trans.pop("Connector")}
    source = script.save(tmp_path / "a.mat", **variables)
    assert find_peak(source) == TARGET_MM
    assert "note" not in read_info(source)[0]


def test_connector_es_without_connector_warns_or_fails(tmp_path):
    script = Script(range(8, 24), 24)
    script.add_acquisition()
    del script.trans["Connector"]
    warning_text = run_source(script.save(tmp_path / "a.mat"))[1]
    assert "8 channels that it assigns to elements are all zero (0, 1, 2, 3, 4, 5, 6, 7;" in warning_text
    script.trans["connType"] = 7.0
    script.save(tmp_path / "a.mat")
    with pytest.raises(Exception, match="save Trans or UTA after VSX"):
        run_source(f"location={tmp_path}/a.mat")


def test_transducer_type_3_is_rejected_as_annular(tmp_path):
    script = Script()
    script.add_acquisition()
    script.trans["type"] = 3.0
    assert "annular" in read_info(script.save(tmp_path / "a.mat"))[0]


def make_block_script(**last_controls):
    """Returns a script with eight buffer frames at 500 Hz, each with two angles."""
    script = Script()
    for frame in range(1, 9):
        script.add_acquisition(frame, -0.1, None, timeToNextAcq=100)
        script.add_acquisition(frame, 0.1, None, **(last_controls if frame == 8 else {"timeToNextAcq": 1900}))
    script.add_event(jump=1)
    return script


def test_pause_after_last_frame_sets_series_period(tmp_path):
    script = make_block_script(timeToNextAcq=1e6 - 14100)
    for block in range(3):
        script.save(tmp_path / f"block_{block}.mat")
    source = f"location={tmp_path}/block_%d.mat"
    assert list_buffers(source) == [(0, 8), (1, 8), (2, 8)]
    assert run_source(source)[1] == ""
    assert list_buffers(f"{source} ensemble-period=2") == [(0, 8), (2, 8), (4, 8)]


def test_wrapped_ring_has_pause_within_file(tmp_path):
    script = make_block_script(timeToNextAcq=1e6 - 14100)
    for records in script.frames.values():
        records[0] += 1
    source = script.save(tmp_path / "a.mat", last_frame=5)
    assert list_buffers(f"{source} ensemble-size=5") == [(0, 3), (0.99, 5)]


def make_burst_script(add_wait):
    script = Script()
    for frame in (1, 2):
        for _ in range(4):
            script.add_acquisition(frame, target=None, timeToNextAcq=1000)
        add_wait(script)
    return script


def add_noop_loop(script):
    script.add_event(loopCnt=4)
    script.add_event(noop=5e5)
    script.add_event(loopTst=len(script.events))


def add_skipped_noop(script):
    script.add_event(noop=2.5e6, jump=len(script.events) + 3)
    script.add_event(noop=1e7)


@pytest.mark.parametrize("add_wait", [lambda script: script.add_event(noop=2.5e6), add_noop_loop, add_skipped_noop])
def test_noops_loops_and_jumps_contribute_to_timing(add_wait, tmp_path):
    # The fourth acquisition starts at 3 ms and lasts 96 periods of 5 MHz. Then the sequencer waits 0.5 s.
    source = make_burst_script(add_wait).save(tmp_path / "a.mat")
    assert list_buffers(source) == [(0, 4), (0.503019, 4)]


def test_infinite_loop_before_second_frame_makes_timing_assumed(tmp_path):
    def add_infinite_loop(script):
        script.add_event(loopCnt=1)
        script.add_event(loopTst=len(script.events))

    assert "frame times are assumed" in read_info(make_burst_script(add_infinite_loop).save(tmp_path / "a.mat"))[0]


def test_trigger_wait_is_pause_of_unknown_duration(tmp_path):
    source = make_burst_script(lambda script: script.add_event(triggerIn=0)).save(tmp_path / "a.mat")
    assert "waits for a trigger" in run_source(source)[1]
    assert "at most 4" in read_info(f"{source} ensemble-size=8")[0]
    with pytest.raises(sono.PipelineError, match="no output was produced"):  # no window spans the pause
        run_source(source, "sonoensemble size=8")
    run_pipeline(f"sonofilesrc {source} ! sonofilesink location={tmp_path}/a.npy")
    assert "timestamps" in json.loads((tmp_path / "a.npy.json").read_text())["processing"]["SonoAssumedTiming"]
    (tmp_path / "onsets.txt").write_text("0\n7.5\n")
    for timing_property, onset in (("ensemble-period=2", 2), (f"timestamps={tmp_path}/onsets.txt", 7.5)):
        assert list_buffers(f"{source} {timing_property}") == [(0, 4), (onset, 4)]
        assert run_source(f"{source} {timing_property}")[1] == ""


@pytest.mark.parametrize(("angle_count", "doppler_mode"), [(3, "BS100BW"), (9, "BS100BW"), (3, "NS200BW")])
def test_both_duplex_sequences_are_readable(angle_count, doppler_mode, tmp_path):
    """The Doppler transmit equals the middle B-mode angle."""
    script = Script()
    for frame in (1, 2):
        for angle in np.linspace(-0.1, 0.1, angle_count):
            script.add_acquisition(frame, angle, timeToNextAcq=200)
        for index in range(6):
            target = (0, 0, 10e-3 - 0.05 * 250e-6 * (index - 2.5))
            script.add_acquisition(frame, 0, target, doppler_mode, timeToNextAcq=250 if index < 5 else 7000)
    source = script.save(tmp_path / "a.mat")
    comments = read_info(source)[0]
    assert f"sequence=1: 1 frame of {angle_count} transmits" in comments
    assert f"sequence=2: 6 frames of 1 transmit, from acquisition {angle_count + 1}; {doppler_mode}" in comments
    assert "reading sequence=2" in comments
    assert measure_velocity(source) == pytest.approx(0.05, rel=0.02)
    period = round(angle_count * 200e-6 + 8250e-6, 6)
    assert list_buffers(f"{source} sequence=2") == [(0, 6), (period, 6)]
    assert list_buffers(f"{source} sequence=1 ensemble-size=1") == [(0, 1), (period, 1)]
    assert find_peak(f"{source} sequence=1") == TARGET_MM
    assert "sequence=3 is out of range" in read_info(f"{source} sequence=3")[0]


def test_angles_in_separate_buffer_frames_are_compounded(tmp_path):
    script = Script()
    for frame, angle in enumerate((-0.2, 0.2, -0.2, 0.2), 1):
        script.add_acquisition(frame, angle, timeToNextAcq=500)
    source = script.save(tmp_path / "a.mat")
    assert list_buffers(f"{source} ensemble-size=1") == [(0, 1), (0.001, 1)]
    assert find_peak(source) == TARGET_MM


def test_second_harmonic_velocity_is_correct(tmp_path):
    script = Script()
    script.waveforms[0]["Parameters"][0] = 2.5
    for index in range(6):
        script.add_acquisition(index + 1, target=(0, 0, 10e-3 - 0.02e-3 * (index - 2.5)), timeToNextAcq=1000)
    assert measure_velocity(script.save(tmp_path / "a.mat")) == pytest.approx(0.02, rel=0.02)


def test_passive_acquisition_has_no_transmit_path_or_pulse_delay(tmp_path):
    script = Script()
    script.waveforms[0]["peak"] = 3
    script.add_acquisition(angle=None)
    assert find_peak(script.save(tmp_path / "a.mat")) == TARGET_MM


def test_tw_polarity_is_decoded(tmp_path):
    script = Script()
    script.waveforms = []
    for code in scipy.linalg.hadamard(ELEMENT_COUNT):
        script.add_acquisition(weights=code)
        parameters = np.column_stack([np.tile([5, 0.67, 2], (ELEMENT_COUNT, 1)), code])
        script.waveforms.append({"type": "parametric", "Parameters": parameters, "peak": 0})
        script.transmits[-1] |= {"Apod": abs(code), "waveform": len(script.waveforms)}
    source = script.save(tmp_path / "a.mat")
    assert "16 polarity-coded transmits are decoded" in read_info(source)[0]
    assert find_peak(source) == TARGET_MM


def test_settings_saved_before_vsx_are_completed(tmp_path):
    script = Script()
    script.add_acquisition(angle=-0.1, mode="BS100BW", timeToNextAcq=100)
    script.add_acquisition(angle=0.1, timeToNextAcq=100)
    scipy.io.savemat(tmp_path / "samples.mat", {"RData": np.pad(script.get_buffer()[:192], ((0, 64), (0, 0), (0, 0)))})
    for receive in script.receives:
        for name in ("startSample", "endSample", "decimSampleRate", "demodFrequency"):
            del receive[name]
    script.trans["frequency"] = 5.2
    settings_source = script.save(tmp_path / "setup.mat", has_samples=False)
    # 250 MHz / 12 is nearest to 4 x 5.2 MHz. 96 periods at 4.006 or 2.003 samples each round up to 128 rows.
    comments, acquisition = read_info(f"{tmp_path}/samples.mat acquisition={tmp_path}/setup.mat sequence=1")
    assert "BS100BW, 256 rows" in comments
    assert "NS200BW, 384 rows" in comments
    assert "before VSX ran" in comments
    assert acquisition["sampling_frequency"] == pytest.approx(250e6 / 48)
    assert "Receive ends at row 640" in read_info(f"{settings_source} sequence=2")[0]


@pytest.mark.parametrize("container", ["fwrite", "npy-C", "npy-F", "npy-reversed"])
def test_sample_file_is_read_with_settings_only_workspace(container, tmp_path):
    script = Script(SHUFFLED_COLUMNS, 24)
    for frame in (1, 2, 3):
        for angle in (-0.1, 0.1):
            script.add_acquisition(frame, angle, (frame * 1e-3, 0, 10e-3), "BS100BW", timeToNextAcq=100)
    complete_source = script.save(tmp_path / "complete.mat")
    settings_source = script.save(tmp_path / "settings.mat", has_samples=False)
    buffer = script.get_buffer()
    with open(tmp_path / "samples", "wb") as file:
        if container == "fwrite":
            file.write(buffer.tobytes("F"))
        else:
            np.save(file, {"npy-C": buffer.copy("C"), "npy-F": buffer.copy("F")}.get(container, buffer.T.copy("C")))
    source = f"location={tmp_path}/samples acquisition={tmp_path}/settings.mat"
    np.testing.assert_array_equal(run_source(source)[0][0].numpy(), run_source(complete_source)[0][0].numpy())
    assert find_peak(f"{source} first-frame=1") == TARGET_MM
    assert read_info(settings_source)[1] == read_info(complete_source)[1]
    if container == "fwrite":
        (tmp_path / "samples").write_bytes(buffer.tobytes("F")[:-2])
        assert "not complete frames of 384 rows and 24 columns" in read_info(source)[0]
