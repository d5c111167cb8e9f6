"""Runs the scanner examples against mocks of us4us and Verasonics software.

Each example must produce the same image as the reference data, which has the axes frame, transmit, channel, sample.
The MATLAB examples run in Octave, and are skipped without the packages octave and octave-dev.
"""

import json
import os
import shutil
import struct
import subprocess
from types import SimpleNamespace as Mock

import numpy as np
import pytest
import scipy.io
from launch import BUILD, TIMEOUT
from receiver_pipeline import (
    MAP_DESCRIPTION,
    ROOT,
    ReceiverPipeline,
    connect_socket,
    reserve_uri,
    wait_until,
)
from verasonics_script import Script

# isort: split
import sono_arrus
from sono_link import Link

ELEMENT_COUNT = 24
PITCH = 3e-4
CENTER_FREQUENCY = 5e6
SOUND_SPEED = 1500.0
FRAME_COUNT = 3
SAMPLE_COUNT = 128
ELEMENT_X = (np.arange(ELEMENT_COUNT) - (ELEMENT_COUNT - 1) / 2) * PITCH
DELAYS = [
    ELEMENT_X * np.sin(angle) / SOUND_SPEED - np.min(ELEMENT_X * np.sin(angle) / SOUND_SPEED) for angle in (-0.1, 0.07)
]
CHAIN = "! sonoreorder device=cpu ! sonodas x=-3:3:21 z=0.5:4:30"


def make_channel_data(buffer_count, component_shape=()):
    """Returns random int16 data with axes buffer, frame, transmit, element, sample, then `component_shape`."""
    shape = (buffer_count, FRAME_COUNT, len(DELAYS), ELEMENT_COUNT, SAMPLE_COUNT, *component_shape)
    return np.random.default_rng(1).integers(-2000, 2000, shape, np.int16)


def collect_images(pipeline):
    assert pipeline.wait() == 0, pipeline.log
    return np.frombuffer(b"".join(pipeline.buffers), np.complex64)


def beamform_reference(buffers, **acquisition):
    description = {
        "kind": "channel",
        "type": {5: "int16", 6: "complex-int16"}[buffers.ndim] if buffers.dtype == np.int16 else "complex64",
        "axes": "frame,transmit,channel,sample",
        "dims": buffers.shape[1:5],
        "acquisition": {
            "probe": {"type": "linear", "elements": ELEMENT_COUNT, "pitch": PITCH},
            "transmits": [{"delays": delays} for delays in DELAYS],
            "center_frequency": CENTER_FREQUENCY,
            "sound_speed": SOUND_SPEED,
            **acquisition,
        },
    }
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, CHAIN) as pipeline:
        with Link(uri, description, TIMEOUT) as link:
            for buffer in buffers:
                link.push(buffer, timeout=TIMEOUT)
        return collect_images(pipeline)


def assert_images_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert actual.size > 0
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("is_iq", [False, True], ids=["rf", "iq"])
def test_us4us_example_matches_reference_image(is_iq):
    reference_data = make_channel_data(2, (2,) if is_iq else ())
    # Two modules acquire each transmit in two firings. Element 5 is masked.
    element, transmit = np.meshgrid(np.arange(ELEMENT_COUNT), np.arange(len(DELAYS)))
    channel_mapping = Mock(
        us4oems=(element // 6 % 2).astype(np.uint8),
        frames=(2 * transmit + element // 12).astype(np.int16),
        channels=np.where(element == 5, -1, element * 7 % 32).astype(np.int8),
        frame_offsets=np.array([0, 4 * FRAME_COUNT], np.uint32),
        n_frames=np.array([4, 4], np.uint32),
        batch_size=FRAME_COUNT,
    )
    raw_samples = np.full(
        (len(reference_data), 2, FRAME_COUNT, 4, SAMPLE_COUNT, *reference_data.shape[5:], 32), 30000, np.int16
    )
    for transmit_index, element_index in zip(*np.nonzero(channel_mapping.channels >= 0), strict=True):
        raw_samples[
            :,
            channel_mapping.us4oems[transmit_index, element_index],
            :,
            channel_mapping.frames[transmit_index, element_index],
            ...,
            channel_mapping.channels[transmit_index, element_index],
        ] = reference_data[:, :, transmit_index, element_index]
    raw_samples[:, 0, :, :, 0] = -30000
    reference_data[:, :, :, 5] = 0
    reference_data[:, :, :, channel_mapping.us4oems[0] == 0, 0] = 0
    raw_samples = raw_samples.reshape(len(reference_data), -1, *reference_data.shape[5:], 32)

    sampling_frequency = 65e6 / (10 if is_iq else 2)
    full_aperture = np.ones(ELEMENT_COUNT, bool)
    rx = Mock(aperture=full_aperture, sample_range=(8, 8 + SAMPLE_COUNT), downsampling_factor=2, padding=(0, 0))
    pulse = Mock(center_frequency=CENTER_FREQUENCY, n_periods=2)
    ops = [Mock(tx=Mock(aperture=full_aperture, delays=delays, excitation=pulse), rx=rx, pri=1e-4) for delays in DELAYS]
    probe = Mock(
        element_pos_x=ELEMENT_X[None],
        element_pos_z=0 * ELEMENT_X,
        element_angle=0 * ELEMENT_X,
        lens=None,
        matching_layer=None,
    )
    metadata = Mock(
        input_shape=raw_samples.shape[1:],
        context=Mock(
            raw_sequence=Mock(ops=ops, sri=None),
            device=Mock(probe=[Mock(model=probe)], sampling_frequency=65e6),
        ),
        data_description=Mock(
            sampling_frequency=sampling_frequency, custom={"frame_channel_mapping": channel_mapping, "rx_offset": 5e-8}
        ),
    )
    release_calls = []
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, CHAIN) as pipeline:
        with Link(uri, sono_arrus.describe([metadata], SOUND_SPEED, 4.8e6 if is_iq else None), TIMEOUT) as link:
            for data in raw_samples:
                sono_arrus.callback(link, TIMEOUT)(Mock(data=data, release=lambda: release_calls.append(1)))
        actual = collect_images(pipeline)
    assert len(release_calls) == len(reference_data)
    expected = beamform_reference(
        reference_data,
        sampling_frequency=sampling_frequency,
        demodulation_frequency=4.8e6 if is_iq else None,
        start_time=(80 if is_iq else 16) / 65e6 - 5e-8,
        pulse_delay=2e-7,
    )
    assert_images_close(actual, expected)

    # With hardware IQ, the us4OEM skips the first sample times the integer part of the decimation factor.
    for decimation, first_sample, clock_cycle_count in ((10, 256, 2560), (4.5, 257, 1024), (6.25, 259, 1536)):
        metadata.data_description.sampling_frequency = 65e6 / decimation
        rx.sample_range = (first_sample, first_sample + SAMPLE_COUNT)
        start_time = sono_arrus.describe(metadata, SOUND_SPEED, 4.8e6)["acquisition"]["start_time"]
        assert start_time == pytest.approx((clock_cycle_count if is_iq else 2 * first_sample) / 65e6 - 5e-8)
    with pytest.raises(ValueError, match="one sequence"):
        sono_arrus.describe([metadata, metadata], SOUND_SPEED, 4.8e6)


@pytest.fixture(scope="module")
def mex_directory(tmp_path_factory):
    if not (shutil.which("octave-cli") and shutil.which("mkoctfile")):
        pytest.skip("needs the packages octave and octave-dev")
    directory = tmp_path_factory.mktemp("mex")
    library_directory = BUILD / "core/link"
    compiler_flags = [
        f"-I{ROOT}/core/link",
        f"-L{library_directory}",
        f"-Wl,-rpath,{library_directory}",
        "-lsono-link",
        "-Wall",
        "-Wextra",
    ]
    source_path = ROOT / "core/link/matlab/sono_link_mex.c"
    subprocess.run(["mkoctfile", "--mex", source_path, *compiler_flags], cwd=directory, check=True, timeout=TIMEOUT)
    return directory


def run_octave(code, directory, *paths):
    search_paths = [ROOT / "core/link/matlab", ROOT / "pipelines/scanners", *paths]
    arguments = [
        "octave-cli",
        "--norc",
        "--no-history",
        "--path",
        os.pathsep.join(map(str, search_paths)),
        "--eval",
        code,
    ]
    result = subprocess.run(arguments, cwd=directory, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def make_struct_array(entries):
    return np.array([tuple(entry.values()) for entry in entries], [(name, object) for name in entries[0]])


def write_verasonics_workspace(directory, reference_data, mode, multiplexed, frame_numbers):
    """Saves a workspace with frames `frame_numbers`. Zeroes the samples of `reference_data` that hardware discards."""
    row_count = reference_data.shape[4]
    wavelength = SOUND_SPEED / CENTER_FREQUENCY
    rng = np.random.default_rng(2)
    apertures = np.column_stack([rng.permutation(32)[:ELEMENT_COUNT] + 1.0 for _ in DELAYS])
    apertures[9, :] = 0
    apertures[3, :] = np.where((apertures == 1).any(axis=0), apertures[3], 1)
    trans = {
        "frequency": CENTER_FREQUENCY / 1e6,
        "units": "mm",
        "lensCorrection": 0.15,
        "Connector": apertures[:, :1],
        "ConnectorES": np.c_[1.0 : ELEMENT_COUNT + 1],
    }
    if multiplexed:
        trans |= {
            "HVMux": {"Aperture": apertures, "ApertureES": apertures[::-1]},
            "units": "wavelengths",
            "lensCorrection": 0.15e-3 / wavelength,
        }
    trans["ElementPos"] = np.column_stack(
        [ELEMENT_X / (wavelength if multiplexed else 1e-3), np.zeros((ELEMENT_COUNT, 4))]
    )
    full_aperture = np.ones(ELEMENT_COUNT)
    tx = [
        {"Delay": delays * CENTER_FREQUENCY, "Apod": full_aperture, "waveform": 1.0}
        for delays in (*DELAYS, 0 * ELEMENT_X)
    ]

    # Each frame has one B-mode acquisition before its Doppler ensemble, unused rows, and a pause.
    receives = []
    events = []
    transmit_indices = [2, *[0, 1] * FRAME_COUNT]
    for frame, (slot, transmit_index) in (
        (frame, indexed_transmit) for frame in (1.0, 2.0) for indexed_transmit in enumerate(transmit_indices)
    ):
        receive = {"bufnum": 1.0, "framenum": frame, "acqNum": slot + 1.0, "mode": 0.0, "Apod": full_aperture}
        receive |= {"startSample": slot * row_count + 1.0, "endSample": (slot + 1.0) * row_count, "startDepth": 1.5}
        receive |= {"sampleMode": mode, "decimSampleRate": 19.2, "demodFrequency": 4.8}
        receives.append(receive | ({"aperture": transmit_index % 2 + 1.0} if multiplexed else {}))
        is_last = slot == len(transmit_indices) - 1
        events.append(
            {
                "tx": transmit_index + 1.0,
                "rcv": float(len(receives)),
                "seqControl": np.array([2.0, 3.0]) if is_last else 1.0,
            }
        )
        if is_last:
            events.append({"tx": 0.0, "rcv": 0.0, "seqControl": 0.0})
    controls = [("timeToNextAcq", 100.0), ("timeToNextAcq", 9400.0), ("transferToHost", np.zeros((0, 0)))]

    raw_samples = np.full((len(transmit_indices) * row_count + 64, 32, len(reference_data)), 30000, np.int16)
    for slot, transmit_index in list(enumerate(transmit_indices))[1:]:
        for element, column in enumerate(apertures[:, transmit_index if multiplexed else 0].astype(int)):
            record = reference_data[:, (slot - 1) // 2, transmit_index, element]
            if column > 0:
                raw_samples[slot * row_count : (slot + 1) * row_count, column - 1] = record.T
            record[:, : {0: row_count, 1: 2}.get(column, 0)] = 0
        ticks = 2**32 - 500 + 400 * np.array(frame_numbers) + 4 * slot  # the counter wraps
        raw_samples[slot * row_count : slot * row_count + 2, 0] = (
            (ticks % 2**32).astype("<u4").view("<i2").reshape(-1, 2).T
        )
    scipy.io.savemat(
        directory / "vsx.mat",
        {
            "Trans": trans,
            "TX": make_struct_array(tx),
            "TW": {"type": "parametric", "Parameters": np.array([CENTER_FREQUENCY / 1e6, 0.67, 2, 1]), "peak": 1.25},
            "Receive": make_struct_array(receives),
            "Event": make_struct_array(events),
            "SeqControl": make_struct_array([{"command": name, "argument": value} for name, value in controls]),
            "Resource": {"Parameters": {"speedOfSound": SOUND_SPEED}},
            "frames": raw_samples,
        },
    )


def run_vsx(uri, directory, *paths):
    code = f"""load vsx.mat
        Sono = struct('uri', '{uri}', 'timeTags', true, 'acquisitions', 2:{1 + 2 * FRAME_COUNT});
        for k = [1, 1:size(frames, 3)]
            sono_verasonics(frames(:, :, k));
        end
        sono_verasonics('close');"""
    assert "gst-sono" not in run_octave(code, directory, *paths)


TIMING = {
    "start_time": 3 / CENTER_FREQUENCY,
    "phase_time": 3 / CENTER_FREQUENCY,
    "pulse_delay": 1.25 / CENTER_FREQUENCY,
    "lens_delay": 0.15e-3 / SOUND_SPEED,
}


@pytest.mark.parametrize(
    ("mode", "sampling_frequency", "multiplexed"),
    [("NS200BW", 19.2e6, False), ("NS200BW", 19.2e6, True), ("BS67BW", 6.4e6, False)],
)
def test_verasonics_rf_handles_skipped_and_repeated_frames(
    tmp_path, mex_directory, mode, sampling_frequency, multiplexed
):
    reference_data = make_channel_data(4)
    write_verasonics_workspace(tmp_path, reference_data, mode, multiplexed, [0, 1, 4, 5])
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, CHAIN) as pipeline:
        run_vsx(uri, tmp_path, mex_directory)
        actual = collect_images(pipeline)
    assert pipeline.get_lost_count() == 2
    carrier_frequency = 4.8e6 if mode == "BS67BW" else None
    assert_images_close(
        actual,
        beamform_reference(
            reference_data, sampling_frequency=sampling_frequency, demodulation_frequency=carrier_frequency, **TIMING
        ),
    )


@pytest.mark.parametrize(("mode", "period_count"), [("BS100BW", 1), ("BS50BW", 2)])
def test_verasonics_bandwidth_modes_match_reference_image(tmp_path, mex_directory, mode, period_count):
    amplitude = make_channel_data(1, (2,))[..., :1, :] @ np.array([4, 4j])

    def compute_baseband(phase_cycles):
        peak_offsets = np.arange(32) + phase_cycles / period_count - 10
        return amplitude * np.exp(-(peak_offsets**2) / 4.5 + 0.3j * peak_offsets)

    rf = [(compute_baseband(phase_cycles) * np.exp(2j * np.pi * phase_cycles)).real for phase_cycles in (0, 0.25)]
    decimated_rf = np.stack(rf, -1).reshape(*amplitude.shape[:4], -1).round().astype(np.int16)
    write_verasonics_workspace(tmp_path, decimated_rf, mode, False, [0])
    reference_data = (compute_baseband(0) * decimated_rf.any(axis=-1, keepdims=True)).astype(np.complex64)
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, CHAIN) as pipeline:
        run_vsx(uri, tmp_path, mex_directory)
        actual = collect_images(pipeline)
    expected = beamform_reference(
        reference_data, sampling_frequency=4.8e6 / period_count, demodulation_frequency=4.8e6, **TIMING
    )
    assert_images_close(actual, expected, 2e-3)


@pytest.mark.usefixtures("mex_directory")
def test_verasonics_over_sono_tcp_matches_reference_image(tmp_path):
    reference_data = make_channel_data(2)
    write_verasonics_workspace(tmp_path, reference_data, "NS200BW", False, [0, 2])
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri, CHAIN) as pipeline:
        run_vsx(uri, tmp_path, ROOT / "tests/python/octave")
        pipeline.wait_until_listening()
        with connect_socket(uri) as peer:
            peer.sendall((tmp_path / "socket.bin").read_bytes())
        actual = collect_images(pipeline)
    assert pipeline.get_lost_count() == 1
    assert_images_close(actual, beamform_reference(reference_data, sampling_frequency=19.2e6, **TIMING))


def describe_in_octave(script, directory, options="struct()"):
    """Returns the acquisition that the live example derives from a script, or the text of its error."""
    script.save(directory / "script.mat")
    code = f"""workspace = load('script.mat');
        workspace.Sono = {options};
        try
            description = sono_verasonics_describe(workspace, size(workspace.RcvData{{1}}(:, :, 1)));
            disp(jsonencode(description.acquisition));
        catch exception
            disp(jsonencode(exception.message));
        end"""
    return json.loads(run_octave(code, directory).splitlines()[0])


@pytest.mark.usefixtures("mex_directory")
@pytest.mark.parametrize(("wait_control", "period"), [({"noop": 2.5e6}, 0.5026), ({"triggerIn": 0}, None)])
def test_verasonics_live_duplex_period_includes_wait(wait_control, period, tmp_path):
    script = Script()
    script.waveforms[0]["Parameters"][0] = 2.5
    for angle in (-0.1, 0, 0.1):
        script.add_acquisition(angle=angle, target=None, timeToNextAcq=200)
    for _ in range(3):
        script.add_acquisition(angle=0.05, target=None, timeToNextAcq=1000)
    script.add_event(**wait_control, jump=1)
    assert "mixes sequences" in describe_in_octave(script, tmp_path)
    acquisition = describe_in_octave(script, tmp_path, "struct('acquisitions', 4:6)")
    assert acquisition["frame_rate"] == pytest.approx(1000)
    assert acquisition.get("ensemble_period") == pytest.approx(period)
    assert (acquisition["center_frequency"], acquisition["demodulation_frequency"]) == (2.5e6, 5e6)


@pytest.mark.usefixtures("mex_directory")
def test_verasonics_live_accepts_passive_and_rejects_annular(tmp_path):
    script = Script()
    script.waveforms[0]["peak"] = 3
    script.add_acquisition(angle=None, timeToNextAcq=1000)
    acquisition = describe_in_octave(script, tmp_path)
    assert (acquisition["transmits"][0]["wave"], acquisition["pulse_delay"]) == ("none", 0)
    script.trans["type"] = 3.0
    assert "annular" in describe_in_octave(script, tmp_path)


def test_verasonics_live_block_pause_is_not_counted_as_loss(tmp_path, mex_directory):
    """Two frames 1 ms apart repeat every second. The callback misses frames 3 and 4."""
    script = Script()
    script.add_acquisition(1, timeToNextAcq=1000)
    script.add_acquisition(2, timeToNextAcq=999000)
    script.save(tmp_path / "script.mat")
    with reserve_uri("shm") as uri, ReceiverPipeline(uri, CHAIN) as pipeline:
        code = f"""load script.mat
            Sono = struct('uri', '{uri}', 'timeTags', true);
            frame = RcvData{{1}}(:, :, 1);
            for ticks = [0, 40, 40000, 80040]
                frame(1:2, 1) = typecast(uint32(ticks), 'int16');
                sono_verasonics(frame);
            end
            sono_verasonics('close');"""
        assert "gst-sono" not in run_octave(code, tmp_path, mex_directory)
        assert collect_images(pipeline).size == 4 * 21 * 30
    assert pipeline.get_lost_count() == 2


@pytest.mark.usefixtures("mex_directory")
def test_matlab_sequence_and_time_accept_integer_types(tmp_path):
    code = """link = SonoTcp('tcp://host:1', struct('type', 'int16'));
        link.push(int16(1:200), uint8(5), uint8(9));"""
    run_octave(code, tmp_path, ROOT / "tests/python/octave")
    assert struct.pack("<7q", 400, 5, -1, -1, 9 * 10**9, -1, 0) in (tmp_path / "socket.bin").read_bytes()


@pytest.mark.parametrize("uses_sono_tcp", [False, True], ids=["SonoLink", "SonoTcp"])
def test_verasonics_sends_key_from_key_file(tmp_path, mex_directory, uses_sono_tcp):
    (tmp_path / "link.key").write_text("shared key\n")
    write_verasonics_workspace(tmp_path, make_channel_data(1), "NS200BW", False, [0])
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri, f"key-file={tmp_path}/link.key") as pipeline:
        pipeline.wait_until_listening()
        code = f"""load vsx.mat
            Sono = struct('uri', '{uri}', 'keyFile', 'link.key', 'timeTags', true);
            Sono.acquisitions = 2:{1 + 2 * FRAME_COUNT};
            sono_verasonics(frames);
            sono_verasonics('close');"""
        assert "gst-sono" not in run_octave(
            code, tmp_path, ROOT / "tests/python/octave" if uses_sono_tcp else mex_directory
        )
        if uses_sono_tcp:
            with connect_socket(uri) as peer:
                peer.sendall((tmp_path / "socket.bin").read_bytes())
        assert pipeline.wait() == 0, pipeline.log
        assert pipeline.buffers, pipeline.log


@pytest.mark.parametrize("link_class", ["SonoLink", "SonoTcp"])
def test_matlab_link_ends_stream_only_on_close_or_abort(tmp_path, mex_directory, link_class):
    with reserve_uri("tcp") as uri, ReceiverPipeline(uri) as pipeline:
        pipeline.wait_until_listening()
        cases = [("clear link", "disconnected without ending"), ("link.abort('no probe')", "failed: no probe")]
        for final_statement, expected in cases:
            code = f"""link = {link_class}('{uri}', jsondecode('{json.dumps(MAP_DESCRIPTION)}'));
                assert(link.push(ones(64, 'single')));
                {final_statement};"""
            run_octave(code, tmp_path, ROOT / "tests/python/octave", mex_directory)
            if link_class == "SonoTcp":
                with connect_socket(uri) as peer:
                    peer.sendall((tmp_path / "socket.bin").read_bytes())
                (tmp_path / "socket.bin").unlink()
            wait_until(lambda text=expected: text in pipeline.log)
        assert pipeline.wait() != 0


def test_matlab_reports_missing_pipeline_and_invalid_arguments(tmp_path, mex_directory):
    with reserve_uri("shm") as uri:
        octave_output = run_octave(
            f"""sono_verasonics(int16(1));
            [~, ~, ~, id] = sono_link_mex('open', '{uri}');
            sono_link_mex('describe', id, '{{}}', 0);
            [code, message, counts] = sono_link_mex('push', id, int16(1:4), -1, -1, 0);
            assert(code == 2 && counts.lost == 1);
            disp(message)
            fail("sono_link_mex('push', id, 1:4, -1, -1, 0)", 'int16 or single');
            sono_link_mex('close', id, 0);
            fail("sono_link_mex('push', id, int16(1:4), -1, -1, 0)", 'closed');
            fail("SonoLink('invalid', struct())", 'shm://NAME');
            assert(sono_link_samples(single([1+2i, 3]), struct('type', 'complex64')), single([1; 2; 3; 0]));
            description = struct('type', 'int16', 'dims', [2, 3, 5]);
            assert(numel(sono_link_samples(zeros(5, 6, 'int16'), description)), 30);
            fail("sono_link_samples(zeros(2, 3, 5, 'int16'), description)", 'permute');""",
            tmp_path,
            mex_directory,
        )
    assert "warning: gst-sono" in octave_output
    assert "no pipeline is listening" in octave_output
