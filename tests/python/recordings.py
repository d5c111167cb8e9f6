"""Simulates point targets, and saves the channel data in each format with that format's conventions and writer."""

import itertools
import json
import re
import subprocess
from dataclasses import dataclass

import h5py
import numpy as np
import pytest
import scipy.io
from launch import BUILD, run_pipeline

SOUND_SPEED = 1500.0
CENTER_FREQUENCY = 5e6
SAMPLING_FREQUENCY = 20e6
PITCH = 0.3e-3
ELEMENT_COUNT = 32
SAMPLE_COUNT = 384
ELEMENT_X = (np.arange(ELEMENT_COUNT) - (ELEMENT_COUNT - 1) / 2) * PITCH
START_TIME = 6e-6
FRAME_RATE = 500.0
PULSE_SIGMA = 3 / CENTER_FREQUENCY  # standard deviation of the pulse's Gaussian envelope, in seconds
DAS = "sonodas device=cpu x=-3:3:25 z=8:15:57 f-number=0 tx-window=none"


@dataclass
class Scene:
    """Two point targets. Time 0 is when a plane wave crosses the origin."""

    angles: tuple = (-0.15, 0.0, 0.1)
    frame_count: int = 4

    def compute_travel_times(self, x, z):
        """Returns two-way travel times. Axes: those of `x` and `z`, then transmit and element."""
        x = np.asarray(x)[..., None, None]
        z = np.asarray(z)[..., None, None]
        angles = np.c_[list(self.angles)]
        return (x * np.sin(angles) + z * np.cos(angles) + np.hypot(x - ELEMENT_X, z)) / SOUND_SPEED

    def compute_echo(self, frame, times):
        """Returns the analytic signal at `times`, whose last axes are transmit and element."""
        lags = [times - self.compute_travel_times(x, z) for x, z in ((-1e-3, 10e-3 + 5e-5 * frame), (1.5e-3, 13e-3))]
        return sum(4000 * np.exp(-0.5 * (lag / PULSE_SIGMA) ** 2 + 2j * np.pi * CENTER_FREQUENCY * lag) for lag in lags)

    def sample_echoes(self, start_times, offsets):
        """Returns the analytic signal at `start_times` + `offsets`. Axes: frame, transmit, element, sample."""
        times = offsets[:, None, None] + np.broadcast_to(start_times, len(self.angles))[:, None]
        return np.stack([self.compute_echo(frame, times).transpose(1, 2, 0) for frame in range(self.frame_count)])

    def simulate_data(self, start_times, is_iq=False, phase_time=0.0, carrier_frequency=CENTER_FREQUENCY):
        """Returns RF, or IQ whose demodulation carrier has time `phase_time` seconds at the first sample."""
        offsets = np.arange(SAMPLE_COUNT) / SAMPLING_FREQUENCY
        signal = self.sample_echoes(start_times, offsets)
        return signal * np.exp(-2j * np.pi * carrier_frequency * (offsets + phase_time)) if is_iq else signal.real

    def compute_delays(self):
        """Returns the element delays relative to each transmit's first firing, and the times of those first firings."""
        times = np.outer(np.sin(self.angles), ELEMENT_X) / SOUND_SPEED
        return times - times.min(axis=1, keepdims=True), times.min(axis=1)

    def compute_ideal_image(self):
        """Returns the exact delay-and-sum image. Axes: z, x, frame."""
        times = self.compute_travel_times(*np.meshgrid(np.linspace(-3e-3, 3e-3, 25), np.linspace(8e-3, 15e-3, 57)))
        return np.stack(
            [self.compute_echo(frame, times).sum(axis=(2, 3)) for frame in range(self.frame_count)], axis=-1
        )


def to_float32(values):
    return np.array(values, np.float32)[()]


def cast_samples(data, dtype):
    if np.iscomplexobj(data):
        return data.astype(np.complex128 if dtype == np.float64 else np.complex64)
    return (np.round(data) if dtype == np.int16 else data).astype(dtype)


def stack_components(data, dtype):
    return cast_samples(np.stack([data.real, data.imag] if np.iscomplexobj(data) else [data], axis=-1), dtype)


def save_mat(path, variables, version):
    if version == "7.3":
        import hdf5storage

        hdf5storage.savemat(str(path), variables, store_python_metadata=False, truncate_existing=True)
    else:
        scipy.io.savemat(path, variables, do_compression=version == "7")
    return f"location={path}"


def make_acquisition(scene, **fields):
    return {
        "probe": {"type": "linear", "elements": ELEMENT_COUNT, "pitch": PITCH},
        "transmits": {"angles": list(scene.angles)},
        "sampling_frequency": SAMPLING_FREQUENCY,
        "center_frequency": CENTER_FREQUENCY,
        "sound_speed": SOUND_SPEED,
        "start_time": START_TIME,
        "frame_rate": FRAME_RATE,
    } | fields


def write_acquisition_file(path, fields):
    acquisition_path = path.parent / "acquisition.json"
    acquisition_path.write_text(json.dumps(fields))
    return f"location={path} acquisition={acquisition_path}"


def write_npy(path, scene, is_iq=False, dtype=np.float32, order="C"):
    with open(path, "wb") as file:
        np.save(file, np.asarray(cast_samples(scene.simulate_data(START_TIME, is_iq, START_TIME), dtype), order=order))
    return write_acquisition_file(path, make_acquisition(scene)) + " axes=frame,transmit,channel,sample"


def write_raw(path, scene, is_iq=False, dtype=np.float32):
    data = stack_components(scene.simulate_data(START_TIME, is_iq, START_TIME), dtype).transpose(0, 1, 3, 2, 4)
    path.write_bytes(b"vendor" + data.astype(data.dtype.newbyteorder(">")).tobytes())
    layout = {
        "type": data.dtype.name,
        "axes": ["frame", "transmit", "sample", "channel", "iq"],
        "shape": [-1, *data.shape[1:]],
        "offset": 6,
        "byte_order": "big",
    }
    return write_acquisition_file(path, make_acquisition(scene, data=layout))


def make_uff_point(distance, azimuth):
    import pyuff_ustb as uff

    return uff.Point(distance=distance, azimuth=azimuth, elevation=0.0)


def write_uff(path, scene, is_iq=False, dtype=np.float32, waves=None, data=None):
    import pyuff_ustb as uff

    delays = -0.33e-6 * np.arange(len(scene.angles))
    waves = waves or [
        uff.Wave(
            wavefront=uff.Wavefront.plane, source=make_uff_point(np.inf, angle), delay=delay, sound_speed=SOUND_SPEED
        )
        for angle, delay in zip(scene.angles, delays, strict=True)
    ]
    geometry = np.zeros((7, ELEMENT_COUNT))
    geometry[0] = ELEMENT_X
    if data is None:
        data = scene.simulate_data(START_TIME + delays, is_iq, START_TIME, 4.8e6)
    uff.ChannelData(
        data=cast_samples(data, dtype).T,
        sampling_frequency=SAMPLING_FREQUENCY,
        initial_time=START_TIME,
        sound_speed=SOUND_SPEED,
        modulation_frequency=4.8e6 if is_iq else 0.0,
        PRF=FRAME_RATE * len(waves),
        pulse=uff.Pulse(center_frequency=CENTER_FREQUENCY),
        probe=uff.Probe(geometry=geometry),
        sequence=waves if len(waves) > 1 else waves[0],
    ).write(str(path), "channel_data", ignore_missing_compulsory_fields=True)
    return f"location={path}"


def write_picmus(path, scene, is_iq=False, dtype=np.float32):
    data = scene.simulate_data(START_TIME, is_iq, START_TIME)
    data = data[0] if scene.frame_count == 1 else data
    with h5py.File(path, "w") as file:
        group = file.create_group("US/US_DATASET0000")
        group["data/real"] = cast_samples(data.real, dtype)
        group["data/imag"] = cast_samples(data.imag, dtype)
        group["angles"] = to_float32(scene.angles)
        group["probe_geometry"] = to_float32([ELEMENT_X, 0 * ELEMENT_X, 0 * ELEMENT_X])
        scalars = {
            "sampling_frequency": SAMPLING_FREQUENCY,
            "modulation_frequency": CENTER_FREQUENCY * is_iq,
            "initial_time": START_TIME,
        }
        for name, value in (scalars | {"sound_speed": SOUND_SPEED, "PRF": FRAME_RATE * len(scene.angles)}).items():
            group[name] = to_float32([value])
    return f"location={path}"


def make_zea_fields(scene, is_iq, dtype, pulse_delay=1 / CENTER_FREQUENCY):
    delays, first_firing_times = scene.compute_delays()
    transmit_count = len(scene.angles)
    initial_times = START_TIME + 0.27e-6 * np.arange(transmit_count)
    scan = {
        "sampling_frequency": SAMPLING_FREQUENCY,
        "center_frequency": CENTER_FREQUENCY,
        "demodulation_frequency": 5.1e6,
        "sound_speed": SOUND_SPEED,
        "initial_times": initial_times,
        "t0_delays": delays,
        "tx_apodizations": np.ones_like(delays),
        "focus_distances": np.full(transmit_count, np.inf),
        "transmit_origins": np.zeros((transmit_count, 3)),
        "polar_angles": scene.angles,
        "time_to_next_transmit": np.full((scene.frame_count, transmit_count), 1 / FRAME_RATE / transmit_count),
    }
    data = scene.simulate_data(initial_times + first_firing_times - pulse_delay, is_iq, 0, 5.1e6)
    raw_data = stack_components(data, dtype).transpose(0, 1, 3, 2, 4)
    geometry = to_float32([ELEMENT_X, 0 * ELEMENT_X, 0 * ELEMENT_X]).T
    return raw_data, {name: to_float32(value) for name, value in scan.items()}, geometry


def write_zea_layout(path, scene, is_iq=False, dtype=np.float32, group="", compression="gzip", **overrides):
    raw_data, scan, geometry = make_zea_fields(scene, is_iq, dtype, overrides.pop("pulse_delay", 1 / CENTER_FREQUENCY))
    with h5py.File(path, "w") as file:
        file.create_dataset(f"{group}/data/raw_data", data=raw_data, compression=compression)
        file["probe/probe_geometry" if "track" in group else f"{group}/scan/probe_geometry"] = geometry
        for name, value in (scan | overrides).items():
            file[f"{group}/scan/{name}"] = value
    return f"location={path}"


def write_with_zea(path, scene, is_iq=False, dtype=np.float32, **options):
    zea = pytest.importorskip("zea")
    raw_data, scan, geometry = make_zea_fields(scene, is_iq, np.float32 if dtype == np.float64 else dtype)
    path = path.with_suffix(".hdf5")
    probe = {"name": "generic", "probe_geometry": geometry}
    zea.File.create(path, data={"raw_data": raw_data}, scan=scan, probe=probe, ignore_warnings=True, **options)
    return f"location={path}"


def make_must_variables(scene, is_iq=False, dtype=np.float32):
    delays, first_firing_times = scene.compute_delays()
    data = cast_samples(scene.simulate_data(START_TIME + first_firing_times, is_iq, START_TIME), dtype).T
    param = {
        "fs": SAMPLING_FREQUENCY,
        "fc": CENTER_FREQUENCY,
        "pitch": PITCH,
        "c": SOUND_SPEED,
        "t0": START_TIME,
        "TXdelay": delays,
    }
    param["PRF"] = FRAME_RATE * len(scene.angles)
    data = data[:, :, 0] if len(scene.angles) == 1 else data
    return {"IQ" if is_iq else "RF": data[..., 0] if scene.frame_count == 1 else data, "param": param}


def write_must(path, scene, is_iq=False, dtype=np.float32, version="7"):
    return save_mat(path.with_suffix(".mat"), make_must_variables(scene, is_iq, dtype), version)


def make_struct_array(entries):
    array = np.empty((1, len(entries)), dtype=[(name, object) for name in entries[0]])
    for index, entry in enumerate(entries):
        for name, value in entry.items():
            array[name][0, index] = value if isinstance(value, str) else np.atleast_2d(np.float64(value))
    return array if len(entries) > 1 else entries[0]


def make_verasonics_workspace(
    scene, mode="NS200BW", repeat_count=1, units="mm", multiplexed=False, last_frame=1, dtype=np.int16
):
    """Returns a Verasonics workspace whose probe, transmit and demodulation frequencies all differ."""
    probe_frequency = 5.2e6
    carrier_frequency = 5.1e6
    peak_cycles = 2.3
    lens_cycles = 1.4
    start_depth = 17.0
    # One wavelength, in `units`.
    wavelength = SOUND_SPEED / probe_frequency * (1e3 if units == "mm" else probe_frequency / SOUND_SPEED)
    sampling_patterns = {
        "NS200BW": (4, [0, 1, 2, 3]),
        "BS100BW": (4, [0, 1]),
        "BS67BW": (3, [0]),
        "BS50BW": (8, [0, 1]),
    }
    pattern_length, retained_offsets = sampling_patterns[mode]
    sample_indices = np.flatnonzero(np.isin(np.arange(SAMPLE_COUNT) % pattern_length, retained_offsets))
    delays, first_firing_times = scene.compute_delays()
    start_times = first_firing_times + (2 * start_depth - peak_cycles - 2 * lens_cycles) / probe_frequency
    data = scene.sample_echoes(start_times, sample_indices / (4 * carrier_frequency)).real
    angle_count = len(scene.angles)
    row_count = len(sample_indices)
    slot_count = scene.frame_count // repeat_count

    # With a multiplexer, each transmit is acquired twice, once for each half of the probe.
    connector = np.random.default_rng(1).permutation(ELEMENT_COUNT + 8)[:ELEMENT_COUNT] + 1.0
    half_indices = np.arange(ELEMENT_COUNT) // (ELEMENT_COUNT // 2)
    apertures = [
        np.where(half_indices == half_index, connector[np.arange(ELEMENT_COUNT) % 16], 0) for half_index in (0, 1)
    ]
    apertures = apertures if multiplexed else [connector]
    acquisitions = list(itertools.product(range(repeat_count), range(angle_count), range(len(apertures))))
    buffer_shape = (row_count * len(acquisitions) + 100, ELEMENT_COUNT + 8, slot_count)
    buffer = np.random.default_rng(2).integers(-9000, 9000, buffer_shape)
    receives = []
    events = []
    for slot in range(slot_count):
        for index, (repeat_index, angle_index, aperture_index) in enumerate(acquisitions):
            is_connected = apertures[aperture_index] > 0
            record = data[(slot - last_frame) % slot_count * repeat_count + repeat_index, angle_index, is_connected]
            columns = apertures[aperture_index][is_connected].astype(int) - 1
            buffer[index * row_count : (index + 1) * row_count, columns, slot] = record.T.round()
            receive = {
                "bufnum": 1.0,
                "framenum": slot + 1.0,
                "acqNum": index + 1.0,
                "mode": 0.0,
                "sampleMode": mode,
                "startSample": index * row_count + 1.0,
                "endSample": (index + 1.0) * row_count,
                "startDepth": start_depth,
                "decimSampleRate": 4e-6 * carrier_frequency,
                "demodFrequency": 1e-6 * carrier_frequency,
                "Apod": np.ones(is_connected.sum()),
            }
            if multiplexed:
                receive["aperture"] = aperture_index + 1.0
            receives.append(receive)
            ends_burst = index == len(acquisitions) - 1 and repeat_count > 1
            events.append(
                {
                    "tx": angle_count - angle_index + 0.0,
                    "rcv": len(receives) + 0.0,
                    "seqControl": [1.0 + ends_burst, 3.0],
                }
            )
        events.append({"tx": 0.0, "rcv": 0.0, "seqControl": 0.0})
    interval_us = 1e6 / FRAME_RATE / angle_count / len(apertures)
    controls = [("timeToNextAcq", interval_us), ("timeToNextAcq", interval_us + 1e5), ("transferToHost", 0.0)]
    trans = {
        "frequency": probe_frequency / 1e6,
        "units": units,
        "type": 0.0,
        "lensCorrection": lens_cycles * wavelength,
    }
    trans |= {
        "ElementPos": np.outer(ELEMENT_X * probe_frequency / SOUND_SPEED * wavelength, [1, 0, 0, 0, 0]),
        "Connector": np.c_[connector],
    }
    trans["ConnectorES"] = np.c_[1.0 : ELEMENT_COUNT + 1]
    if multiplexed:
        trans["HVMux"] = {"Aperture": np.transpose(apertures), "ApertureES": np.transpose(apertures)[::-1]}
    cell = np.empty((1, 1), dtype=object)
    cell[0, 0] = (buffer[..., 0] if slot_count == 1 else buffer).astype(dtype)
    receive_buffer = {"numFrames": float(slot_count), "lastFrame": float(last_frame)}
    return {
        "RcvData": cell,
        "Trans": trans,
        "Resource": {"Parameters": {"speedOfSound": SOUND_SPEED}, "RcvBuffer": receive_buffer},
        "TX": make_struct_array(
            [{"waveform": 1.0, "Apod": np.ones(ELEMENT_COUNT), "Delay": row * probe_frequency} for row in delays[::-1]]
        ),
        "TW": {"type": "parametric", "Parameters": np.array([CENTER_FREQUENCY / 1e6, 0.67, 2, 1]), "peak": peak_cycles},
        "Receive": make_struct_array(receives),
        "Event": make_struct_array(events),
        "SeqControl": make_struct_array([{"command": name, "argument": value} for name, value in controls]),
    }


def write_verasonics(path, scene, is_iq=False, dtype=np.int16, version="7"):
    variables = make_verasonics_workspace(scene, "BS100BW" if is_iq else "NS200BW", dtype=dtype)
    return save_mat(path.with_suffix(".mat"), variables, version)


@dataclass
class PlaybackResult:
    data: bytes
    times: list  # milliseconds
    sequences: list
    sizes: list
    discontinuities: list
    log: str


def parse_milliseconds(time_text):
    """Converts a GStreamer time, H:MM:SS.NNNNNNNNN or "none"."""
    if time_text == "none":
        return None
    hours, minutes, seconds = map(float, time_text.split(":"))
    return round(1e3 * (seconds + 60 * minutes + 3600 * hours), 3)


def play_source(source, directory, chain="identity"):
    output_path = directory / "playback.bin"
    log = run_pipeline(
        f"sonofilesrc {source} ! {chain} ! identity silent=false ! filesink location={output_path}", "-v"
    )
    buffers = re.findall(r"chain .*\((\d+) bytes, dts: \S+ pts: (\S+), .* offset: (\d+),.* flags: \w+ ([^,]*),", log)
    byte_counts = [int(byte_count) for byte_count, _, _, _ in buffers]
    times = [parse_milliseconds(pts) for _, pts, _, _ in buffers]
    sequences = [int(offset) for _, _, offset, _ in buffers]
    discontinuities = ["discont" in flags for _, _, _, flags in buffers]
    return PlaybackResult(output_path.read_bytes(), times, sequences, byte_counts, discontinuities, log)


def measure_image_error(source, scene, directory):
    playback = play_source(f"{source} ensemble-size=1", directory, DAS)
    image = np.frombuffer(playback.data, np.complex64).reshape(-1, 57, 25)
    expected = scene.compute_ideal_image().transpose(2, 0, 1)
    assert image.shape == expected.shape
    return np.linalg.norm(image - expected) / np.linalg.norm(expected), playback


def run_sono_info(source):
    """Returns the full output of sono-info, and its JSON parsed without the comments."""
    arguments = source.removeprefix("location=").split()
    stdout_text = subprocess.run(
        [BUILD / "core/sono-info", *arguments], capture_output=True, text=True, check=True
    ).stdout
    return stdout_text, json.loads(re.sub(r"(?m)^//.*$", "", stdout_text))
