"""sonofilesink's output paths, locking, and completeness flag after abnormal termination."""

import ctypes
import fcntl
import os
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
import sono
import sono_format
import synthetic_streams as synthetic
from launch import BUILD, TIMEOUT, run_expecting_error, run_pipeline
from outputs import (
    EXPORT_EXTENSIONS,
    EXTENSIONS,
    get_sidecar_path,
    is_complete,
    list_names,
    read_maps,
    read_sidecar,
    start_pipeline,
    wait_until,
)
from receiver_pipeline import reserve_uri
from sono_link import Link

MAPS = synthetic.make_maps(range(6))


@pytest.fixture
def source(tmp_path):
    return f"sonofilesrc location={sono_format.write_buffers(tmp_path / 'in.sono', MAPS)}"


@contextmanager
def start_recorder(output_path, properties=""):
    """Yields a recorder that has written its first map, and the link that feeds it."""
    with reserve_uri("shm") as uri:
        pipeline = f"sonoscannersrc device=cpu uri={uri} ! sonofilesink location={output_path} {properties}"
        with start_pipeline(pipeline) as process, Link(uri, MAPS[0].description, timeout=TIMEOUT) as link:
            wait_until(lambda: list(output_path.parent.glob(".*.lock")))
            previous_paths = set(output_path.parent.glob(f"[!.]*{output_path.suffix}"))
            push_maps(link, [0])
            wait_until(lambda: set(output_path.parent.glob(f"[!.]*{output_path.suffix}")) - previous_paths)
            yield process, link


def push_maps(link, indices):
    for index in indices:
        link.push(MAPS[index].to_array(), sequence=index, time=index * 0.4, timeout=TIMEOUT)


def get_arrays(indices):
    return np.array([MAPS[index].to_array() for index in indices])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


# ---- Output directory ----


def test_chdir_does_not_change_sidecar_path(tmp_path, source, monkeypatch):
    other_directory = tmp_path / "other"
    other_directory.mkdir()
    (other_directory / "out.json").write_text("unrelated")
    monkeypatch.chdir(tmp_path)
    for _ in sono.results(f"{source} ! tee name=t t. ! sonofilesink location=out.nii t. ! identity"):
        monkeypatch.chdir(other_directory)
    assert read_files(other_directory) == {"out.json": b"unrelated"}
    assert is_complete(tmp_path / "out.nii")
    assert len(read_maps(tmp_path / "out.nii")) == len(MAPS)


@pytest.mark.parametrize("extension", EXPORT_EXTENSIONS)
def test_outputs_are_finalized_in_renamed_directory(tmp_path, extension):
    (tmp_path / "before").mkdir()
    with start_recorder(tmp_path / f"before/out.{extension}") as (process, link):
        (tmp_path / "before").rename(tmp_path / "after")
        push_maps(link, [1, 3])
        link.close()
        assert process.wait(TIMEOUT) == 0
    output_path = tmp_path / f"after/out.{extension}"
    assert list_names(output_path.parent) == sorted([output_path.name, get_sidecar_path(output_path).name])
    assert is_complete(output_path)
    assert np.array_equal(read_maps(output_path), get_arrays([0, 1, 3]))
    onsets = read_sidecar(output_path)["VolumeTiming" if "nii" in extension else "frame_times"]
    assert np.diff(onsets) == pytest.approx([0.4, 0.8])


def test_symlink_target_is_overwritten(tmp_path, source):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/target.npy").write_text("earlier")
    (tmp_path / "out.npy").symlink_to("store/target.npy")
    run_pipeline(f"{source} ! sonofilesink location={tmp_path}/out.npy overwrite=true")
    assert (tmp_path / "out.npy").is_symlink()
    assert list_names(tmp_path / "store") == ["target.npy"]
    assert np.array_equal(read_maps(tmp_path / "store/target.npy"), get_arrays(range(6)))


def test_unlinking_active_recording_is_an_error(tmp_path):
    with start_recorder(tmp_path / "out.sono") as (process, link):
        (tmp_path / "out.sono").unlink()
        link.close()
        assert "was deleted" in process.communicate(timeout=TIMEOUT)[0]
        assert process.returncode == 1


# ---- Concurrent writers ----


@pytest.mark.parametrize("name", ["out.sono", "renamed.sono"])
def test_active_recording_is_not_overwritten(tmp_path, source, name):
    with start_recorder(tmp_path / "out.sono") as (process, link):
        (tmp_path / "out.sono").rename(tmp_path / name)
        assert "in use by another writer" in run_expecting_error(
            f"{source} ! sonofilesink location={tmp_path / name} overwrite=true"
        )
        push_maps(link, [1])
        link.close()
        assert process.wait(TIMEOUT) == 0
    assert np.array_equal(read_maps(tmp_path / name), get_arrays([0, 1]))


def test_file_locked_by_another_process_is_rejected(tmp_path, source):
    with open(tmp_path / "out.uff", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # as HDF5 does while it writes
        assert "in use by another writer" in run_expecting_error(
            f"{source} ! sonofilesink location={file.name} overwrite=true"
        )


@pytest.mark.parametrize("overwrite", ["false", "true"])
@pytest.mark.parametrize("names", [("run.nii", "run.nii.gz"), ("run.npy", "./run.npy")], ids=["sidecar", "path"])
def test_two_sinks_with_same_file_are_rejected(tmp_path, source, names, overwrite):
    branches = " ".join(f"t. ! queue ! sonofilesink location={name} overwrite={overwrite}" for name in names)
    assert "in use by another writer" in run_expecting_error(f"{source} ! tee name=t {branches}", cwd=tmp_path)
    assert list_names(tmp_path) == ["in.sono"]


# ---- Completeness ----


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_output_is_complete_only_after_successful_run(tmp_path, source, extension):
    complete_path = tmp_path / f"good.{extension}"
    failed_path = tmp_path / f"failed.{extension}"
    run_pipeline(f"{source} ! sonofilesink location={complete_path}")
    assert is_complete(complete_path)
    # The source sends EOS after the flow error from identity.
    run_expecting_error(f"{source} ! identity error-after=4 ! sonofilesink location={failed_path}")
    assert not is_complete(failed_path)
    assert np.array_equal(read_maps(failed_path), get_arrays(range(3)))


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_sono_info_reports_output_of_failed_run_as_incomplete(tmp_path, source, extension):
    def run_sono_info(name):
        arguments = [BUILD / "core/sono-info", name]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    run_pipeline(f"{source} ! sonofilesink location=good.{extension}", cwd=tmp_path)
    run_expecting_error(f"{source} ! identity error-after=4 ! sonofilesink location=failed.{extension}", cwd=tmp_path)
    assert "incomplete" not in run_sono_info(f"good.{extension}")
    assert "incomplete" in run_sono_info(f"failed.{extension}")


def test_filter_error_leaves_all_branches_incomplete(tmp_path):
    stream = (
        synthetic.make_beamformed(range(3))
        + synthetic.make_beamformed([3], frame_count=4)
        + synthetic.make_beamformed([4])
    )
    sono_format.write_buffers(tmp_path / "in.sono", stream)
    sinks = "tee name=t t. ! sonofilesink location=maps.sono t. ! sonofilesink location=maps.nii.gz"
    stderr_text = run_expecting_error(
        f"sonofilesrc location=in.sono ! sonosvd tissue-rank=6 ! sonopowerdoppler ! {sinks}", cwd=tmp_path
    )
    assert "tissue-rank" in stderr_text
    for path in (tmp_path / "maps.sono", tmp_path / "maps.nii.gz"):
        assert not is_complete(path)
        assert len(read_maps(path)) == 3


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_previous_output_is_retained_until_replacement_is_complete(tmp_path, source, extension):
    output_path = tmp_path / f"out.{extension}"
    staging_path = tmp_path / f"out.incomplete.{extension}"
    run_pipeline(f"{source} first-frame=4 ! sonofilesink location={output_path}")
    previous_files = read_files(tmp_path)
    sink = f"sonofilesink location={output_path} overwrite=true"

    with start_recorder(output_path, "overwrite=true") as (process, link):
        assert previous_files.items() <= read_files(tmp_path).items()
        link.close()
        assert process.wait(TIMEOUT) == 0
    assert is_complete(output_path)
    assert np.array_equal(read_maps(output_path), get_arrays([0]))

    previous_files = read_files(tmp_path)
    run_expecting_error(f"{source} ! identity error-after=3 ! {sink}")
    assert previous_files.items() <= read_files(tmp_path).items()
    assert not is_complete(staging_path)
    assert np.array_equal(read_maps(staging_path), get_arrays([0, 1]))

    run_pipeline(f"{source} ! {sink}")
    assert list_names(tmp_path) == sorted(previous_files)
    assert is_complete(output_path)
    assert np.array_equal(read_maps(output_path), get_arrays(range(6)))


@pytest.mark.parametrize(("options", "expected_complete"), [(["-e"], True), ([], False)], ids=["eos", "stop"])
def test_sigint_completes_recording_only_with_eos(tmp_path, source, options, expected_complete):
    output_path = tmp_path / "out.npy"
    with start_pipeline(f"{source} loop=true is-live=true ! sonofilesink location={output_path}", *options) as process:
        wait_until(output_path.exists)
        process.send_signal(signal.SIGINT)
        process.wait(TIMEOUT)
    assert is_complete(output_path) == expected_complete


def test_run_without_data_fails_and_retains_previous_output(tmp_path):
    source = (
        f"sonofilesrc location={sono_format.write_buffers(tmp_path / 'in.sono', synthetic.make_beamformed(range(2)))}"
    )
    chain = f"sonosvd ! sonopowerdoppler ! sonofilesink location={tmp_path}/power.nii.gz overwrite=true"
    run_pipeline(f"{source} ! {chain}")
    previous_files = read_files(tmp_path)
    assert "no output" in run_expecting_error(
        f"{source} ensemble-size=200 ! {chain}"
    )  # sonosvd skips partial ensembles
    assert "no data arrived" in run_expecting_error(f"{source} ! identity drop-probability=1 ! {chain}")
    assert read_files(tmp_path) == previous_files


def test_unsupported_caps_are_rejected_before_first_buffer(tmp_path):
    input_path = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_channel_data([0]))
    pipeline = f"sonofilesrc location={input_path} loop=true is-live=true ! identity drop-probability=1"
    assert "NIfTI holds images" in run_expecting_error(f"{pipeline} ! sonofilesink location={tmp_path}/out.nii")
    assert list_names(tmp_path) == ["in.sono"]


# ---- Parts ----


def test_overlapping_windows_are_written_to_one_file(tmp_path):
    input_path = sono_format.write_buffers(tmp_path / "in.sono", synthetic.make_beamformed(range(2)))
    run_pipeline(
        f"sonofilesrc location={input_path} ! sonoensemble size=8 hop=4 ! sonobmode ! sonofilesink location=b.nii",
        cwd=tmp_path,
    )
    assert list_names(tmp_path) == ["b.json", "b.nii", "in.sono"]
    expected_onsets = [(first_frame + frame) / 1000 for first_frame in (0, 4, 8, 12) for frame in range(8)]
    assert read_sidecar(tmp_path / "b.nii")["VolumeTiming"][:32] == pytest.approx(expected_onsets)


def test_exceeding_part_limit_leaves_all_parts_incomplete(tmp_path):
    stream = [
        synthetic.make_maps([index], {**synthetic.PLANE, "x": [0, 0.001, 2 + index % 2]})[0] for index in range(60)
    ]
    input_path = sono_format.write_buffers(tmp_path / "in.sono", stream)
    assert "limit of 50 parts" in run_expecting_error(
        f"sonofilesrc location={input_path} ! sonofilesink location={tmp_path}/out.npy"
    )
    part_paths = list(tmp_path.glob("out*.npy"))
    assert len(part_paths) == 50
    assert not any(map(is_complete, part_paths))


# ---- Syncing ----


def count_unsynced_pages(path):
    """Returns the file's dirty and writeback pages, or None without cachestat(), which needs Linux 6.5."""
    cachestat_number = 451
    full_range = (ctypes.c_uint64 * 2)()
    page_counts = (ctypes.c_uint64 * 5)()
    with open(path, "rb") as file:
        result = ctypes.CDLL(None).syscall(cachestat_number, file.fileno(), full_range, page_counts, 0)
    return page_counts[1] + page_counts[2] if result == 0 else None


def test_idle_sono_recording_is_synced(tmp_path):
    with start_recorder(tmp_path / "out.sono") as (_, link):
        # The kernel writes back the oldest pages first, so a dirty control file proves that the sink called sync.
        control_path = tmp_path / "control"
        control_path.write_bytes(os.urandom(4096))
        if not count_unsynced_pages(control_path):
            pytest.skip("the kernel or the file system does not report dirty pages")
        push_maps(link, [1])
        wait_until(lambda: len(read_maps(tmp_path / "out.sono")) == 2)
        wait_until(lambda: count_unsynced_pages(tmp_path / "out.sono") == 0)
        assert count_unsynced_pages(control_path) > 0
