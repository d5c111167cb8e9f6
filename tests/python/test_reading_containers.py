"""MATLAB and Python array containers: nested, split into I and Q, in blocks, in file series, and compressed."""

import os
import shutil
import subprocess
import zlib

import h5py
import numpy as np
import pytest
import recordings
from launch import run_expecting_error, run_pipeline

IMAGE_PROPERTIES = "axes=z,x,frame spacing=0.1"


def make_iq(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def make_cell(*values):
    cell = np.empty((1, len(values)), object)
    for index, value in enumerate(values):
        cell[0, index] = value
    return cell


def read_bytes(source, directory, **popen_options):
    run_pipeline(f"sonofilesrc {source} ! filesink location={directory}/read.bin", **popen_options)
    return (directory / "read.bin").read_bytes()


def join_ensembles(iq, ensemble_size):
    """Returns the bytes of a (z, x, frame) array, split into buffers of `ensemble_size` frames."""
    return b"".join(
        iq[..., first_frame : first_frame + ensemble_size].tobytes()
        for first_frame in range(0, iq.shape[-1], ensemble_size)
    )


IQ = make_iq(24, 16, 10)
OTHER_IQ = make_iq(24, 16, 10, seed=1)
IQ_4D = IQ[:, :, None, :]
CONTAINERS = {
    "cell": ({"IQData": make_cell(IQ_4D), "mask": np.ones((24, 16))}, ["", "IQData", "IQData{1}"]),
    "second-cell": ({"IQData": make_cell(OTHER_IQ, IQ_4D)}, ["IQData{2}"]),
    "two-cells": ({"IData": make_cell(IQ_4D.real), "QData": make_cell(IQ_4D.imag)}, ["", "IData{1}", "QData{1}"]),
    "two-arrays": ({"IData": IQ.real, "QData": IQ.imag.astype(float)}, ["", "IData"]),
    "suffixes": ({"scan_I": IQ.real, "scan_Q": IQ.imag}, [""]),
    "struct": ({"recording": {"note": "mouse", "mask": np.ones((24, 16)), "IQ": IQ}}, ["", "recording.IQ"]),
    "nested": ({"study": make_cell({"IQ": OTHER_IQ}, {"runs": make_cell(IQ)})}, ["study{2}.runs{1}"]),
}


@pytest.mark.parametrize("version", ["6", "7", "7.3"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_nested_and_split_iq_is_read(name, version, tmp_path):
    variables, variable_paths = CONTAINERS[name]
    source = recordings.save_mat(tmp_path / "a.mat", variables, version)
    for variable_path in variable_paths:
        assert (
            read_bytes(f"{source} {IMAGE_PROPERTIES} {variable_path and 'variable=' + variable_path}", tmp_path)
            == IQ.tobytes()
        )


@pytest.mark.skipif(not shutil.which("octave"), reason="Octave is not installed")
@pytest.mark.parametrize("version", ["-v6", "-v7"])
def test_octave_struct_array_is_read(version, tmp_path):
    script = f"""
        scans(1).name = 'abc';
        scans(1).IQ = [];
        scans(2).name = 'second run';
        scans(2).IQ = complex(reshape(1:24, 4, 3, 2), -0.5);
        is_awake = true;
        weights = speye(3);
        save('{version}', 'a.mat', 'is_awake', 'weights', 'scans')"""
    subprocess.run(["octave", "--no-gui", "--quiet", "--eval", script], cwd=tmp_path, check=True, timeout=120)
    expected = (np.arange(1, 25).reshape(4, 3, 2, order="F") - 0.5j).astype(np.complex64).tobytes()
    for variable_property in ("", "variable=scans(2).IQ"):
        assert read_bytes(f"location={tmp_path}/a.mat {IMAGE_PROPERTIES} {variable_property}", tmp_path) == expected


@pytest.mark.parametrize(
    ("variables", "variable_property", "message"),
    [
        ({"IQData": make_cell(IQ, IQ)}, "", "set variable to one of: IQData{1}, IQData{2}"),
        (
            {"IQData": make_cell(IQ)},
            "variable=IQData{2}",
            "no array named IQData{2}; set variable to one of: IQData{1}",
        ),
        ({"recording": {"IQ": IQ}}, "variable=recording.iq", "one of: recording.IQ"),
        ({"IData": IQ.real}, "", "QData is missing"),
        ({"IData": IQ.real, "QData": IQ.imag[1:]}, "", "have the same size"),
    ],
)
def test_ambiguous_or_incomplete_container_is_rejected(variables, variable_property, message, tmp_path):
    source = recordings.save_mat(tmp_path / "a.mat", variables, "7")
    assert message in run_expecting_error(f"sonofilesrc {source} {IMAGE_PROPERTIES} {variable_property} ! fakesink")


@pytest.mark.parametrize("layout", ["siblings", "npy"])
def test_must_parameters_are_read_from_sibling_or_separate_file(layout, tmp_path):
    scene = recordings.Scene(frame_count=2)
    variables = recordings.make_must_variables(scene)
    if layout == "siblings":
        source = recordings.save_mat(tmp_path / "a.mat", {"recording": variables}, "7")
    else:
        np.save(tmp_path / "a.npy", np.ascontiguousarray(variables.pop("RF")))
        recordings.save_mat(tmp_path / "settings.mat", variables, "7")
        source = f"location={tmp_path}/a.npy acquisition={tmp_path}/settings.mat axes=sample,channel,transmit,frame"
    assert recordings.measure_image_error(source, scene, tmp_path)[0] < 0.02


@pytest.mark.parametrize("container", ["7", "7.3", "npy"])
def test_block_axis_defines_ensembles(container, tmp_path):
    blocks = make_iq(6, 5, 4, 3)
    np.save(tmp_path / "a.npy", blocks)
    source = (
        f"location={tmp_path}/a.npy"
        if container == "npy"
        else recordings.save_mat(tmp_path / "a.mat", {"IQ": blocks}, container)
    )
    source += " axes=z,x,frame,block spacing=0.1 frame-rate=1000"
    frames = np.concatenate(np.moveaxis(blocks, -1, 0), axis=-1)
    playback = recordings.play_source(f"{source} ensemble-period=0.5", tmp_path)
    assert (playback.data, playback.times) == (join_ensembles(frames, 4), [0, 500, 1000])
    assert "assumed" not in playback.log
    playback = recordings.play_source(f"{source} ensemble-size=5", tmp_path)
    assert playback.data == join_ensembles(frames, 5)
    assert "frame times are assumed" in playback.log


def write_series(directory, names):
    """Returns the bytes of all files, in the order of `names`."""
    blocks = [make_iq(3, 2, 4, seed=index) for index in range(len(names))]
    for name, block in zip(names, blocks, strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        recordings.save_mat(directory / name, {"IQ": block}, "7")
    return b"".join(block.tobytes() for block in blocks)


@pytest.mark.parametrize(
    ("pattern", "names", "onsets"),
    [
        ("IQ_*.mat", [f"IQ_{number}.mat" for number in range(1, 13)], range(12)),
        ("IQ_*.mat", ["IQ_8.mat", "IQ_9.mat", "IQ_11.mat"], [0, 1, 3]),
        ("IQ_??????.mat", ["IQ_143058.mat", "IQ_143059.mat", "IQ_143100.mat"], range(3)),
        ("IQ_[0-9]*", ["IQ_0.mat", "IQ_200.mat", "IQ_1000.mat"], range(3)),
        ("block*/IQ.mat", ["block9/IQ.mat", "block10/IQ.mat"], range(2)),
        ("day[1]/*.mat", ["day[1]/a2_9.mat", "day[1]/a2_10.mat", "day[1]/a10_1.mat"], range(3)),
        ("H_*.mat", ["H_1_120001.mat", "H_2_120002.mat", "H_4_120004.mat"], [0, 1, 3]),
    ],
    ids=[
        "counter",
        "missing-file",
        "clock-times",
        "frame-indices",
        "directories",
        "literal-directory",
        "counter-and-time",
    ],
)
def test_glob_pattern_is_read_in_natural_order(pattern, names, onsets, tmp_path):
    expected = write_series(tmp_path, names)
    playback = recordings.play_source(
        f"location={tmp_path}/{pattern} {IMAGE_PROPERTIES} frame-rate=1000 ensemble-period=1", tmp_path
    )
    assert (playback.data, playback.times) == (expected, [1000 * onset for onset in onsets])
    assert ("lacks IQ_10.mat" in playback.log) == ("IQ_11.mat" in names and "IQ_10.mat" not in names)


def test_glob_skips_acquisition_file_and_reports_no_match(tmp_path):
    expected = write_series(tmp_path, ["1.mat", "2.mat"])
    recordings.save_mat(
        tmp_path / "settings.mat",
        {"param": {"fs": recordings.SAMPLING_FREQUENCY, "fc": recordings.CENTER_FREQUENCY}},
        "7",
    )
    assert (
        read_bytes(f"location={tmp_path}/*.mat acquisition={tmp_path}/settings.mat {IMAGE_PROPERTIES}", tmp_path)
        == expected
    )
    assert "no file matches" in run_expecting_error(f"sonofilesrc location={tmp_path}/RF_*.mat ! fakesink")


@pytest.mark.parametrize("period_property", ["", "ensemble-period=1"])
def test_series_without_period_flags_timing_as_assumed(period_property, tmp_path):
    write_series(tmp_path, ["IQ_1.mat", "IQ_2.mat"])
    source = f"sonofilesrc location={tmp_path}/IQ_*.mat {IMAGE_PROPERTIES} frame-rate=1000 {period_property}"
    log = run_pipeline(f"{source} ! sonopowerdoppler ! sonofilesink location={tmp_path}/power.nii")
    assert ("frame times are assumed" in log) == (not period_property)
    assert ("SonoAssumedTiming" in (tmp_path / "power.json").read_text()) == (not period_property)


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("offset", [-2, -300], ids=["checksum", "data"])
def test_corrupt_v7_file_stops_series_after_preceding_files(offset, tmp_path):
    blocks = [make_iq(16, 16, 4, seed=index) for index in range(5)]
    for index, block in enumerate(blocks):
        recordings.save_mat(tmp_path / f"IQ_{index}.mat", {"IQ": block}, "7")
    flip_bit(tmp_path / "IQ_2.mat", offset)
    sink = f"filesink location={tmp_path}/out buffer-mode=2"
    assert "IQ_2.mat: the file is damaged" in run_expecting_error(
        f"sonofilesrc location={tmp_path}/IQ_*.mat {IMAGE_PROPERTIES} ! {sink}"
    )
    assert (tmp_path / "out").read_bytes() == blocks[0].tobytes() + blocks[1].tobytes()


def test_v7_variable_above_memory_limit_is_read_from_temporary_file(tmp_path):
    iq = np.zeros((256, 256, 132), np.complex128, order="F")
    iq[..., -2:] = make_iq(256, 256, 2)
    source = recordings.save_mat(tmp_path / "a.mat", {"IQ": iq}, "7") + f" {IMAGE_PROPERTIES} first-frame=130"
    for directory in (tmp_path, tmp_path / "absent"):
        actual_bytes = read_bytes(source, tmp_path, env=os.environ | {"TMPDIR": str(directory)})
        assert actual_bytes == iq[..., -2:].astype(np.complex64).tobytes()
    flip_bit(tmp_path / "a.mat", -2)
    assert "damaged" in run_expecting_error(f"sonofilesrc {source} first-frame=0 frame-count=1 ! fakesink")


def write_dataset(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("iq", data=values, **options)
    return f"location={path} variable=iq spacing=0.1"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "gzip"},
        {"compression": "gzip", "shuffle": True, "fletcher32": True},
        {"compression": "lzf", "shuffle": True},
        {"compression": "gzip", "dtype": ">c16"},
        {"compression": "gzip", "maxshape": (None, None, None), "chunks": (50, 4, 64)},
    ],
    ids=["unfiltered", "gzip", "shuffle-fletcher32", "lzf", "big-endian", "chunk-past-extent"],
)
def test_hdf5_filters_and_partial_chunks_are_decoded(options, tmp_path):
    iq = make_iq(23, 19, 17).round(1)
    source = write_dataset(tmp_path / "a.h5", iq, **{"chunks": (7, 5, 3)} | options)
    assert read_bytes(f"{source} axes=z,x,frame ensemble-size=4", tmp_path) == join_ensembles(iq, 4)
    transposed_iq = np.moveaxis(iq, 0, -1)
    assert read_bytes(f"{source} axes=frame,z,x ensemble-size=5", tmp_path) == join_ensembles(transposed_iq, 5)


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"fletcher32": True}], ids=["gzip", "fletcher32"])
def test_corrupt_chunk_is_rejected(options, tmp_path):
    source = write_dataset(tmp_path / "a.h5", make_iq(8, 16, 16), chunks=(2, 16, 16), **options)
    with h5py.File(tmp_path / "a.h5") as file:
        offset = file["iq"].id.get_chunk_info(2).byte_offset
    flip_bit(tmp_path / "a.h5", offset + 1000)
    assert "/iq is damaged" in run_expecting_error(f"sonofilesrc {source} axes=frame,z,x ! fakesink")


def test_corrupt_complex_datatype_is_rejected(tmp_path):
    source = write_dataset(tmp_path / "a.h5", make_iq(8, 4, 4).astype(np.complex64))
    content = bytearray((tmp_path / "a.h5").read_bytes())
    second_member_offset = content.index(b"i\0\0\0\0\0\0\0\4\0\0\0")  # the padded member name, then its offset
    content[second_member_offset + 9] ^= 1
    (tmp_path / "a.h5").write_bytes(content)
    assert "damaged" in run_expecting_error(f"sonofilesrc {source} axes=frame,z,x ! fakesink")


def test_chunk_with_wrong_size_is_rejected(tmp_path):
    source = write_dataset(tmp_path / "a.h5", make_iq(8, 4, 4), chunks=(2, 4, 4), compression="gzip")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["iq"].id.write_direct_chunk((2, 0, 0), zlib.compress(bytes(8)))
    assert "/iq is damaged" in run_expecting_error(f"sonofilesrc {source} axes=frame,z,x ! fakesink")


@pytest.mark.parametrize("axes", ["sample,channel,frame", "frame,channel,sample"])
def test_v73_chunks_spanning_all_frames_are_read_from_tile_cache(axes, tmp_path):
    """With two cores the array exceeds the cache's memory limit, so most tiles are read from its temporary file."""
    samples = np.resize(np.arange(251, dtype=np.int16), (130, 128, 2048))
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        dataset = file.create_dataset("RF", data=samples, chunks=(130, 48, 5), compression="gzip", compression_opts=1)
        dataset.attrs["MATLAB_class"] = np.bytes_("int16")
    with open(tmp_path / "a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    fields = {
        "probe": {"pitch": recordings.PITCH},
        "transmits": {"angle": 0},
        "sampling_frequency": recordings.SAMPLING_FREQUENCY,
        "center_frequency": recordings.CENTER_FREQUENCY,
    }
    source = f"{recordings.write_acquisition_file(tmp_path / 'a.mat', fields)} axes={axes} ensemble-size=50"
    expected = samples.tobytes() if axes.endswith("frame") else join_ensembles(samples, 50)
    cpu_affinity = sorted(os.sched_getaffinity(0))[:2]
    assert read_bytes(source, tmp_path, preexec_fn=lambda: os.sched_setaffinity(0, cpu_affinity)) == expected
