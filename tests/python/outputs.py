"""Reads sonofilesink's outputs with each format's standard reader, and controls a running recorder."""

import json
import subprocess
import time
import zlib
from contextlib import contextmanager

import h5py
import nibabel
import numpy as np
import sono_format
from launch import TIMEOUT, build_launch_command

EXPORT_EXTENSIONS = ["nii", "nii.gz", "npy", "uff"]
EXTENSIONS = ["sono", *EXPORT_EXTENSIONS]


def read_maps(path):
    """Returns an array with axes map, z, y, x."""
    if path.suffix == ".sono":
        return np.array([buffer.to_array() for buffer in sono_format.read_buffers(path)])
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".uff":
        with h5py.File(path, locking=False) as file:
            depth_count = len(file["beamformed_data/scan/z_axis"])
            data = file["beamformed_data/data"][:]
        return data.reshape(len(data), 1, -1, depth_count).transpose(0, 3, 1, 2)
    return np.asarray(nibabel.load(path, mmap=False).dataobj).transpose(3, 1, 2, 0)


def get_sidecar_path(path):
    is_nifti = ".nii" in path.suffixes
    return path.with_name((path.name[: path.name.rindex(".nii")] if is_nifti else path.name) + ".json")


def read_sidecar(path):
    return json.loads(get_sidecar_path(path).read_text())


def get_field(sidecar, bids_key, plain_key, default=None):
    return sidecar.get(bids_key if "SonoKind" in sidecar else plain_key, default)


def is_complete(path):
    if path.suffix == ".sono":
        return path.read_bytes().endswith(sono_format.pack_record(sono_format.END))
    complete_flag = get_field(read_sidecar(path), "SonoComplete", "complete")
    assert isinstance(complete_flag, bool)
    return complete_flag


def inflate_first_member(path):
    """Returns the content of the first gzip member, whose checksum zlib verifies, and the bytes after it."""
    inflater = zlib.decompressobj(wbits=31)
    content = inflater.decompress(path.read_bytes())
    assert inflater.eof
    return content, inflater.unused_data


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT
    while not predicate():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT} s"
        time.sleep(0.005)


@contextmanager
def start_pipeline(pipeline, *options, **popen_options):
    """Yields the gst-launch-1.0 process, and kills it on exit."""
    arguments = build_launch_command(pipeline, *options)
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **popen_options
    ) as process:
        try:
            yield process
        finally:
            process.kill()
