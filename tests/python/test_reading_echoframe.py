"""EchoFrame recordings, in the layout that its storage library and init_storage.m write."""

import numpy as np
import pytest
import recordings
from launch import run_expecting_error

SECTOR_BYTES = 512
TYPE_CODES = {"int16": 1, "float32": 2, "complex64": 3, "float64": 4}
BLOCK_FRAME_COUNT = 4
TRANSMIT_COUNT = 3
INTERVAL_US = 200
X_AXIS = np.linspace(-3, 3, 7)
Z_AXIS = np.linspace(2, 7, 11)


def write_dat(path, buffers, version=1):
    """Writes each of `buffers` in column-major order, padded to a multiple of SECTOR_BYTES."""
    padding_bytes = -buffers[0].nbytes % SECTOR_BYTES
    fields = [version, SECTOR_BYTES, len(buffers), buffers[0].size, padding_bytes, TYPE_CODES[buffers[0].dtype.name]]
    header = np.array(fields[: 5 + version], "<u8").tobytes().ljust(SECTOR_BYTES, b"\0")
    path.write_bytes(header + b"".join(buffer.tobytes("F") + b"\xff" * padding_bytes for buffer in buffers))
    return f"location={path}"


def write_parameters(directory, **overrides):
    specs = {
        "ProbeSpec": {
            "Fc": np.float32(recordings.CENTER_FREQUENCY),
            "pitch": recordings.PITCH,
            "nElements": np.int32(recordings.ELEMENT_COUNT),
        },
        "TransmitSpec": {"steer": np.float32([-6, 0, 6])},
        "ReceiveSpec": {
            "nRepeats": np.int32(BLOCK_FRAME_COUNT),
            "nTransmissions": np.int32(TRANSMIT_COUNT),
            "transmitReceiveTimeMus": float(INTERVAL_US),
        },
        "ReconSpec": {"xAxis": X_AXIS, "zAxis": Z_AXIS, "c0": np.float32(recordings.SOUND_SPEED), "cropBF": False},
        "PDISpec": {"ensembleSize": np.int32(2), "shiftSize": np.int32(2), "cropPDI": False},
    }
    recordings.save_mat(
        directory / "ScanParameters.mat", {name: spec | overrides.get(name, {}) for name, spec in specs.items()}, "7.3"
    )


def write_time_tags(directory, onsets):
    """Writes the time tags of a 32-bit counter with a period of 25 us per tick. `onsets` are in seconds."""
    offsets = np.arange(BLOCK_FRAME_COUNT * TRANSMIT_COUNT) * INTERVAL_US * 1e-6
    write_dat(directory / "rfTimeTag_acq.dat", [np.round((onset + offsets) * 4e4) % 2**32 / 4e4 for onset in onsets])


def make_blocks(*shape):
    return np.random.default_rng(0).normal(size=(3, *shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


@pytest.mark.parametrize("version", [0, 1])
def test_beamformed_block_times_come_from_time_tags(version, tmp_path):
    write_parameters(tmp_path)
    blocks = make_blocks(11, 7, BLOCK_FRAME_COUNT)
    source = write_dat(tmp_path / "bf_acq.dat", blocks, version)
    playback = recordings.play_source(source, tmp_path)
    assert playback.data == blocks.tobytes()
    assert "frame times are assumed" in playback.log
    acquisition = recordings.run_sono_info(source)[1]
    assert acquisition["frame_rate"] == pytest.approx(1e6 / INTERVAL_US / TRANSMIT_COUNT)
    assert acquisition["grid"]["x"] + acquisition["grid"]["z"] == pytest.approx([-0.003, 0.003, 7, 0.002, 0.007, 11])
    write_time_tags(tmp_path, 2**32 / 4e4 + np.array([-0.3, 0.2, 0.9]))
    playback = recordings.play_source(source, tmp_path)
    assert playback.times == [0, 500, 1200]
    assert "assumed" not in playback.log
    write_dat(tmp_path / "rfTimeTag_acq.dat", np.zeros((3, BLOCK_FRAME_COUNT * TRANSMIT_COUNT)))
    assert "frame times are assumed" in recordings.play_source(source, tmp_path).log


def test_cropping_indices_are_zero_based(tmp_path):
    write_parameters(tmp_path, ReconSpec={"cropBF": True, "croppingROI": np.int32([0, 4, 2, 6])})
    grid = recordings.run_sono_info(write_dat(tmp_path / "bf_acq.dat", make_blocks(5, 5, BLOCK_FRAME_COUNT)))[1]["grid"]
    assert grid["x"] + grid["z"] == pytest.approx([-0.001, 0.003, 5, 0.002, 0.004, 5])


def test_power_map_times_equal_window_start_times(tmp_path):
    write_parameters(tmp_path)
    write_time_tags(tmp_path, [7, 7.5, 8.25])
    blocks = abs(make_blocks(11, 7, 2))
    playback = recordings.play_source(write_dat(tmp_path / "pdi_acq.dat", blocks), tmp_path)
    assert playback.data == np.moveaxis(blocks, -1, 1).tobytes()
    assert playback.times == [0, 1.2, 500, 501.2, 1250, 1251.2]
    assert "WARNING" not in playback.log


@pytest.mark.parametrize("mode", ["NS200BW", "BS100BW"])
def test_rf_beamforms_to_expected_image(mode, tmp_path):
    scene = recordings.Scene(frame_count=2 * BLOCK_FRAME_COUNT)
    delays, first_firing_times = scene.compute_delays()
    rf = scene.simulate_data(recordings.START_TIME + first_firing_times).round().astype(np.int16)
    if mode == "BS100BW":
        rf = rf[..., np.arange(recordings.SAMPLE_COUNT) % 4 < 2]
    channel_indices = np.random.default_rng(0).permutation(recordings.ELEMENT_COUNT + 8)[: recordings.ELEMENT_COUNT]
    columns = np.zeros((*rf.shape[:2], recordings.ELEMENT_COUNT + 8, rf.shape[3]), np.int16)
    columns[:, :, channel_indices] = rf
    receive_spec = {
        "nSamples": np.int32(rf.shape[3]),
        "nChannels": np.int32(recordings.ELEMENT_COUNT + 8),
        "samplingMode": mode,
    }
    receive_spec |= {
        "Fs": np.float32(recordings.SAMPLING_FREQUENCY),
        "channel2ElementMap": np.int32(channel_indices),
        "startDepthMm": recordings.START_TIME * recordings.SOUND_SPEED / 2e-3,
    }
    write_parameters(tmp_path, ReceiveSpec=receive_spec, TransmitSpec={"transmitDelays": delays.T[:, None, :]})
    source = write_dat(tmp_path / "rf_acq.dat", [block.transpose(3, 1, 0, 2) for block in np.split(columns, 2)])
    assert recordings.measure_image_error(source, scene, tmp_path)[0] < 0.02


def test_missing_mismatched_and_truncated_files_are_rejected(tmp_path):
    path = tmp_path / "bf_acq.dat"
    pipeline = f"sonofilesrc {write_dat(path, make_blocks(11, 7, BLOCK_FRAME_COUNT))} ! fakesink"
    assert f"needs {tmp_path}/ScanParameters.mat" in run_expecting_error(pipeline)
    write_parameters(tmp_path, ReceiveSpec={"nRepeats": np.int32(5)})
    assert "describes 5 x 7 x 11" in run_expecting_error(pipeline)
    write_parameters(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[:-1000])
    assert "truncated: it has 2 of its 3 buffers" in run_expecting_error(pipeline)
    path.write_bytes(bytes(SECTOR_BYTES) + content[SECTOR_BYTES:])
    assert "incomplete" in run_expecting_error(pipeline)
