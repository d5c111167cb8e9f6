"""Times sonofilesink's .sono against a plain copy, and compares time and peak memory at ten times the length.

Usage: ./run python3 tests/bench/recording.py DIRECTORY    (needs 1 GB of free space)
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUND_COUNT = 7


def measure_command(command, output_path):
    """Returns wall seconds, CPU seconds and peak MiB. Removing `output_path` is not timed."""
    output_path.unlink(missing_ok=True)
    start_time = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed with wait status {status}")
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def make_command(source, output_path):
    return ["gst-launch-1.0", "-q", *source, "!", "sonofilesink", f"location={output_path}"]


def measure_lengths(directory, label, make_source, max_buffer_count):
    """Prints CPU time per buffer and peak memory, for `max_buffer_count` buffers and for a tenth of them."""
    for extension in ("sono", "nii", "nii.gz", "npy", "uff"):
        summaries = []
        for buffer_count in (max_buffer_count // 10, max_buffer_count):
            with tempfile.TemporaryDirectory(dir=directory) as output_directory:
                output_path = Path(output_directory) / f"out.{extension}"
                command = make_command(make_source(buffer_count), output_path)
                _, cpu_seconds, peak_mib = measure_command(command, output_path)
            cpu_ms_per_buffer = cpu_seconds / buffer_count * 1e3
            summaries.append(f"{buffer_count} buffers, {cpu_ms_per_buffer:.2f} ms of CPU each, {peak_mib:.0f} MiB")
        print(f"{label}, .{extension}: {'; '.join(summaries)}", flush=True)


def measure_long_recordings(directory):
    """An hour has 9,000 bursts of 200 frames. The grid is small, so that the sidecar's cost is measurable."""
    for label, frame_count, chain, buffer_count in (
        ("IQ", 200, [], 9_000),
        ("maps with SVD ranks", 4, ["!", "sonosvd", "device=cpu", "tissue-rank=1", "!", "sonopowerdoppler"], 9_000),
    ):
        seed_path = directory / f"bursts-{frame_count}.sono"
        simulator = f"sonotestsrc preset=points ensemble-size={frame_count} frame-rate=1000 ensemble-period=0.4"
        source = f"{simulator} cache=1 num-buffers=2 ! sonodas x=-1:1:2 z=4:6:2".split()
        measure_command(make_command(source, seed_path), seed_path)

        def make_source(buffer_count, seed_path=seed_path, chain=chain):
            return ["sonofilesrc", f"location={seed_path}", "loop=true", f"num-buffers={buffer_count}", *chain]

        measure_lengths(directory, label, make_source, buffer_count)


def main(directory):
    seed_path = directory / "seed.sono"
    long_path = directory / "long.sono"
    copy_path = directory / "copy.sono"
    source = ["sonotestsrc", "preset=points", "ensemble-size=32", "num-buffers=1"]
    measure_command(make_command(source, seed_path), seed_path)
    max_buffer_count = 5 * 10**8 // seed_path.stat().st_size // 10 * 10

    def make_looped_source(buffer_count):
        return ["sonofilesrc", f"location={seed_path}", "loop=true", f"num-buffers={buffer_count}"]

    measure_command(make_command(make_looped_source(max_buffer_count), long_path), long_path)
    print(f"{max_buffer_count} buffers of {seed_path.stat().st_size / 1e6:.1f} MB; best of {ROUND_COUNT}")
    commands = {
        "cp": ["cp", "--reflink=never", long_path, copy_path],
        "sonofilesrc ! sonofilesink": make_command(["sonofilesrc", f"location={long_path}"], copy_path),
        "sonofilesrc ! fakesink": ["gst-launch-1.0", "-q", "sonofilesrc", f"location={long_path}", "!", "fakesink"],
    }
    rounds = [[measure_command(command, copy_path) for command in commands.values()] for _ in range(ROUND_COUNT)]
    for name, results in zip(commands, zip(*rounds)):
        wall_seconds, cpu_seconds, _ = map(min, zip(*results))
        print(f"{name}: {wall_seconds:.2f} s, {cpu_seconds:.2f} s of CPU")
    copy_path.unlink(missing_ok=True)
    long_path.unlink()
    for extension in ("sono", "npy", "uff"):
        output_path = directory / f"memory.{extension}"
        peaks_mib = []
        for buffer_count in (max_buffer_count // 10, max_buffer_count):
            output_path.with_suffix(f".{extension}.json").unlink(missing_ok=True)
            command = make_command(make_looped_source(buffer_count), output_path)
            peaks_mib.append(measure_command(command, output_path)[2])
        output_path.unlink()
        print(f".{extension}: {peaks_mib[0]:.0f} MiB, and {peaks_mib[1]:.0f} MiB ten times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as temporary_directory:
        main(Path(temporary_directory))
        measure_long_recordings(Path(temporary_directory))
