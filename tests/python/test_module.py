"""The Python module on NumPy arrays. test_module_on_gpu.py covers CuPy and PyTorch."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sono
from launch import BUILD, TIMEOUT, run_pipeline

SOURCE = "sonotestsrc preset=points ensemble-size=4 cache=1"
DAS = "sonodas x=-3:3:25 z=3:9:25"
ACQUISITION = {
    "probe": {"type": "linear", "elements": 8, "pitch": 0.0003},
    "transmits": {"angles": np.array([0.0])},
    "sampling_frequency": 5e6,
    "center_frequency": np.float32(5e6),
    "frame_rate": 1000,
}
GRID = {"x": [-0.001, 0.001, 5], "y": [0, 0, 1], "z": [0.001, 0.004, 6]}


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def compute_power(iq):
    return (np.abs(iq) ** 2).mean(axis=-1)


IQ = make_noise(6, 1, 5, 8)
CHANNELS = make_noise(4, 1, 8, 64)


def build_python_command(script):
    return [sys.executable, "-c", "import sono, numpy as np\n" + textwrap.dedent(script)]


def test_results_match_gst_launch(tmp_path):
    chain = f"{SOURCE} num-buffers=3 ! {DAS} ! sonobmode per=ensemble"
    run_pipeline(f"{chain} ! filesink location={tmp_path}/raw")
    results = sono.run(chain)
    assert np.stack(results).tobytes() == (tmp_path / "raw").read_bytes()
    assert [(result.sequence, result.time, result.discontinuity) for result in results] == [
        (0, 0, True),
        (1, 0.004, False),
        (2, 0.008, False),
    ]
    assert results[2].description["kind"] == "envelope"
    assert results[2].shape == (25, 1, 25)


def test_array_inputs_match_source_element():
    expected = sono.run(f"{SOURCE} num-buffers=3 ! {DAS} ! sonoensemble size=6 hop=2")
    channel_results = sono.run(f"{SOURCE} num-buffers=3")
    acquisition = channel_results[0].description["acquisition"]
    for actual in (
        sono.run(f"{DAS} ! sonoensemble size=6 hop=2", channel_results),
        sono.run(f"{DAS} ! sonoensemble size=6 hop=2", map(np.asarray, channel_results), acquisition=acquisition),
    ):
        assert [result.time for result in actual] == [result.time for result in expected] == [0, 0.002, 0.004, 0.006]
        assert np.array_equal(actual, expected)


def make_read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@pytest.mark.parametrize(
    "convert_array",
    [np.asfortranarray, make_read_only, lambda array: array.astype(np.complex128), lambda array: array.astype(">c8")],
)
def test_memory_order_and_dtype_do_not_change_result(convert_array):
    np.testing.assert_allclose(
        sono.apply("sonopowerdoppler", convert_array(IQ), grid=GRID), compute_power(IQ), rtol=1e-5
    )


def test_int16_pairs_are_read_as_iq_in_any_axis_order():
    iq_pairs = np.random.default_rng(0).integers(-999, 999, (4, 1, 8, 64, 2), np.int16)
    iq = iq_pairs[..., 0] + 1j * iq_pairs[..., 1]
    expected = sono.apply(f"{DAS} device=cpu", iq, acquisition=ACQUISITION)
    transposed_pairs = iq_pairs.transpose(3, 2, 1, 0, 4)
    actual = sono.apply(
        f"{DAS} device=cpu", transposed_pairs, acquisition=ACQUISITION, axes="sample,channel,transmit,frame"
    )
    assert np.abs(expected).max() > 1000
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert np.array_equal(sono.apply("identity", iq_pairs, acquisition=ACQUISITION), iq_pairs)


@pytest.mark.parametrize("chain", ["sonopowerdoppler", "queue ! identity sleep-time=5000 ! sonopowerdoppler"])
def test_input_array_can_be_reused(chain):
    def generate_inputs(array):
        for seed in range(6):
            array[:] = make_noise(*IQ.shape, seed=seed)
            yield array

    results = [result.numpy() for result in sono.results(chain, generate_inputs(IQ.copy()), read_ahead=True, grid=GRID)]
    np.testing.assert_allclose(
        results, [compute_power(make_noise(*IQ.shape, seed=seed)) for seed in range(6)], rtol=1e-5
    )


def test_generator_is_advanced_after_previous_result():
    power_ratios: list[float] = []
    inputs = (IQ * len(power_ratios) for _ in range(3))
    for result in sono.results("sonopowerdoppler", inputs, grid=GRID):
        power_ratios.append(result.numpy().sum() / compute_power(IQ).sum())
    np.testing.assert_allclose(power_ratios, [0, 1, 4], rtol=1e-5)


def test_retained_results_are_stable_and_do_not_exhaust_pool():
    inputs = [IQ * index for index in range(40)]
    arrays = [result.numpy() for result in sono.results("sonopowerdoppler pool-budget=0", inputs, grid=GRID)]
    np.testing.assert_allclose(arrays, [compute_power(IQ * index) for index in range(40)], rtol=1e-5)


def test_result_buffers_are_reused_and_inputs_are_released():
    array = IQ.copy()
    weak_reference = weakref.ref(array)
    results = sono.results("sonopowerdoppler device=cpu", itertools.repeat(array, 50), grid=GRID)
    del array
    assert len({result.numpy().ctypes.data for result in results}) <= 6
    del results
    assert weak_reference() is None


def test_result_shares_memory_unless_copy_is_requested():
    (result,) = sono.run("sonopowerdoppler device=cpu", IQ, grid=GRID)
    assert np.shares_memory(np.from_dlpack(result), result.numpy())
    for copy in np.from_dlpack(result, copy=True), np.array(result):
        assert np.array_equal(copy, result)
        assert not np.shares_memory(copy, result.numpy())
    with pytest.raises(BufferError):
        result.__dlpack__(dl_device=(2, 0))


def test_input_timing_is_propagated():
    inputs = [IQ, sono.Input(IQ, time=5, sequence=9, discontinuity=True), IQ]
    results = sono.run("sonopowerdoppler", inputs, grid=GRID, rate=10)
    assert [(result.time, result.sequence, result.discontinuity) for result in results] == [
        (0, 0, True),
        (5, 9, True),
        (5.1, 10, False),
    ]


def test_retimed_result_keeps_description():
    (result,) = sono.run("sonopowerdoppler", IQ, grid=GRID)
    (retimed_result,) = sono.run("identity", sono.Input(result, time=3))
    assert retimed_result.time == 3
    assert retimed_result.description["grid"] == result.description["grid"]
    with pytest.raises(TypeError, match=r"numpy\(\)"):
        pickle.dumps(result)


def test_callback_stage_matches_equivalent_element():
    def remove_mean(ensemble):
        return ensemble.numpy() - ensemble.numpy().mean(axis=-1, keepdims=True)

    def run_chain(clutter_filter):
        return sono.run([DAS, clutter_filter, "sonopowerdoppler"], [CHANNELS, 2 * CHANNELS], acquisition=ACQUISITION)

    actual = run_chain(remove_mean)
    expected = run_chain("sonowallfilter mode=mean")
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    assert [result.time for result in actual] == [0, 0.004]
    assert actual[1].numpy().max() > 0


def test_callback_can_change_kind_and_drop_buffers():
    def compute_peak(ensemble):
        return None if ensemble.sequence == 1 else sono.Input(np.abs(ensemble).max(axis=-1), kind="envelope")

    results = sono.run([compute_peak, "sonoscanconvert x=-1:1:5 z=1:4:6"], [IQ] * 4, grid=GRID)
    assert [(result.sequence, result.discontinuity) for result in results] == [(0, True), (2, True), (3, False)]
    np.testing.assert_allclose(results[2], np.abs(IQ).max(axis=-1), rtol=1e-4)


def test_callback_can_modify_video_frames(tmp_path):
    def fill_first_row(image):
        image.numpy()[0] = 1, 2, 3, 4
        return image

    stages = ["sonorender", fill_first_row, f"filesink location={tmp_path}/raw"]
    assert sono.run(stages, compute_power(IQ), grid=GRID) == []
    assert (tmp_path / "raw").read_bytes()[:8] == bytes([1, 2, 3, 4] * 2)


def test_callback_video_output_can_be_retained_downstream():
    pipeline = ["sonorender", lambda image: image, "videorate"]
    assert len(sono.run(pipeline, [compute_power(IQ)] * 4, grid=GRID, rate=10)) >= 4


@pytest.mark.parametrize(
    "upstream_chain", ["", "sonodownload ! queue ! ", "tee name=t ! queue ! fakesink sync=true t. ! queue ! "]
)
def test_input_arrays_can_be_retained_by_sink(tmp_path, upstream_chain):
    sono.run(f"{upstream_chain}filesink location={tmp_path}/raw", [IQ, 2 * IQ, 3 * IQ], grid=GRID, rate=100)
    assert (tmp_path / "raw").read_bytes() == np.array([IQ, 2 * IQ, 3 * IQ]).tobytes()


def test_untimed_maps_yield_timestamped_video():
    images = sono.run("sonorender", [compute_power(IQ)] * 3, grid=GRID)
    assert [result.time for result in images] == [0, 0.04, 0.08]


def test_in_place_write_does_not_affect_input_or_other_branch(tmp_path):
    def fill_with_zeros(ensemble):
        ensemble.numpy()[:] = 0
        return ensemble

    array = IQ.copy()
    assert not sono.apply([fill_with_zeros], array, grid=GRID).any()
    assert np.array_equal(array, IQ)
    other_branch = f"fakesink t. ! queue ! identity sleep-time=50000 ! filesink location={tmp_path}/raw"
    sono.run(["sonopowerdoppler ! tee name=t", fill_with_zeros, other_branch], array, grid=GRID)
    np.testing.assert_allclose(np.fromfile(tmp_path / "raw", np.float32), compute_power(IQ).ravel(), rtol=1e-5)


def test_file_is_finalized_on_loop_exit(tmp_path):
    chain = f"sonopowerdoppler ! tee name=t ! sonofilesink location={tmp_path}/power.npy t. ! identity"
    for result in sono.results(chain, itertools.repeat(IQ), grid=GRID, acquisition=ACQUISITION):
        if result.sequence == 4:
            break
    assert len(np.load(tmp_path / "power.npy")) >= 5


def test_received_buffers_are_recorded_on_close(tmp_path):
    uri_property = f"uri=shm://sono-leave-{os.getpid()}"
    sink = f"sonofilesink location={tmp_path}/a.npy"
    results = sono.results(
        f"sonoscannersrc {uri_property} slots=16 keep-listening=true ! tee name=t ! {sink} t. ! identity"
    )
    with ThreadPoolExecutor() as pool:
        sender_future = pool.submit(run_pipeline, f"{SOURCE} num-buffers=12 ! sonoscannersink {uri_property}")
        next(results)
        sender_future.result()
    results.close()
    assert len(np.load(tmp_path / "a.npy")) == 12 * 4


def test_close_returns_when_sink_is_blocked():
    inputs = (sono.Input(IQ, time=1000 * index) for index in range(9))
    results = sono.results(
        "sonopowerdoppler ! tee name=t ! identity t. ! fakesink sync=true async=false", inputs, grid=GRID
    )
    assert [next(results).time for _ in range(2)] == [0, 1000]
    results.close()


def test_video_is_finalized_on_loop_exit(tmp_path):
    encoder_chain = "sonorender ! video/x-raw,width=32,height=32 ! videoconvert ! qtmux"
    video_branch = f"queue ! {encoder_chain} ! filesink location={tmp_path}/a.mov"
    for result in sono.results(
        f"sonopowerdoppler ! tee name=t ! {video_branch} t. ! identity", itertools.repeat(IQ), grid=GRID
    ):
        if result.sequence == 4:
            break
    decoder_chain = "qtdemux ! videoconvert ! video/x-raw,format=RGBA"
    assert len(sono.run(f"filesrc location={tmp_path}/a.mov ! {decoder_chain} ! identity")) >= 5


@pytest.mark.parametrize(
    ("pipeline", "inputs", "description", "message"),
    [
        ("sonodaz", CHANNELS, {}, 'no element "sonodaz"'),
        ("sonodas depth=3", CHANNELS, {}, 'no property "depth"'),
        ("", None, {}, "cannot be built"),
        ("sonodas", None, {}, r"sonodas\d+ has no input; provide inputs"),
        ("filesrc location=a.mov qtdemux ! fakesink", None, {}, r"qtdemux\d* has no input"),
        ("sonotestsrc", IQ, {}, "has a source"),
        ("sonodas sonosvd", IQ, {}, 'missing "!"'),
        ("sonotestsrc ! appsink", None, {}, "appsink is not supported"),
        ("sonofilesrc location=/nonexistent.mat", None, {}, r"sonofilesrc\d+: .*nonexistent.mat"),
        ("sonodas", CHANNELS, {}, "input: .*acquisition"),
        ("sonodas", CHANNELS[0], {"acquisition": ACQUISITION}, r"shape \(1, 8, 64\).*frame,transmit,channel,sample"),
        ("sonodas", CHANNELS[:, :, :7], {"acquisition": ACQUISITION}, "channel axis has 7"),
        ("sonodas", CHANNELS.real.astype(int), {"acquisition": ACQUISITION}, '"int64"; use one of: int16'),
        ("sonodas", IQ, {"grid": GRID}, "input: the downstream element does not accept beamformed"),
        ("sonoreorder", CHANNELS, {"acquisition": ACQUISITION}, "private to sonodas"),
        ("sonosvd tissue-rank=8", IQ, {"grid": GRID}, r"sonosvd\d+: .*tissue-rank"),
        ([compute_power, "sonorender"], IQ, {"grid": GRID}, r"stage compute_power: .*sono.Input\(array, kind="),
    ],
)
def test_invalid_usage_raises_pipeline_error(pipeline, inputs, description, message):
    with pytest.raises(sono.PipelineError, match=message):
        sono.run(pipeline, inputs, **description)


def test_caller_exceptions_propagate_unchanged():
    with pytest.raises(ZeroDivisionError):
        sono.run([SOURCE, lambda _: 1 / 0, DAS])
    with pytest.raises(KeyError):
        sono.run("sonopowerdoppler", ({0: IQ}[index] for index in range(2)), grid=GRID)
    with pytest.raises(TypeError, match="array is needed, not a list"):
        sono.run("sonopowerdoppler", IQ.tolist(), grid=GRID)


@pytest.mark.parametrize(("invalid_input", "message"), [(IQ[..., :3], "tissue-rank"), (IQ[0], "has shape")])
def test_results_before_pipeline_error_are_delivered(invalid_input, message):
    results = sono.results("sonosvd tissue-rank=4", [IQ, invalid_input], grid=GRID)
    assert next(results).shape == IQ.shape
    with pytest.raises(sono.PipelineError, match=message):
        next(results)


def test_results_before_input_exception_are_delivered():
    results = sono.results(
        "sonopowerdoppler ! queue ! identity sleep-time=50000", ({0: IQ}[index] for index in range(2)), grid=GRID
    )
    assert next(results).shape == IQ.shape[:3]
    with pytest.raises(KeyError):
        next(results)


def test_pipeline_warning_becomes_python_warning():
    with pytest.warns(sono.PipelineWarning, match="skipped an ensemble that has only 8 of 100"):
        assert len(sono.run("sonosvd", [IQ, sono.Input(IQ, partial_of=100)], grid=GRID)) == 1


def test_pipeline_can_end_with_caps_filter():
    assert sono.apply("sonorender ! video/x-raw,width=64,height=48", compute_power(IQ), grid=GRID).shape == (48, 64, 4)


def test_empty_input_yields_no_results():
    assert sono.run("sonodas ! sonosvd", []) == []


@pytest.mark.parametrize(
    "blocking_statement",
    [
        f"sono.run('sonoscannersrc uri=shm://sono-test-{os.getpid()}')",
        f"for _ in sono.results(['{SOURCE} ! queue', lambda x: x, '{DAS}']): pass",
    ],
)
def test_sigint_raises_keyboard_interrupt(blocking_statement):
    # Background jobs ignore SIGINT by default.
    handler_setup_code = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"{handler_setup_code}\nsono.run('fakesrc num-buffers=1')\nprint(flush=True)\n{blocking_statement}"
    with subprocess.Popen(
        build_python_command(script), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout
            assert process.stdout.readline()
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=TIMEOUT)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


def test_interpreter_exits_cleanly_during_run():
    script = f"""
    results = sono.results("queue ! sonopowerdoppler", [np.ones({IQ.shape}, complex)] * 9, grid={GRID})
    retained = next(results).numpy(), next(results).__dlpack__()
    """
    process = subprocess.run(build_python_command(script), capture_output=True, timeout=TIMEOUT, check=False)
    assert (process.returncode, process.stderr) == (0, b"")


def test_interpreter_exits_cleanly_during_run_in_daemon_thread():
    script = f"""
    import contextlib, itertools, threading
    running = threading.Event()
    def consume_results():
        with contextlib.suppress(sono.PipelineError):
            inputs = itertools.repeat(np.ones({IQ.shape}, complex))
            for _ in sono.results("queue ! sonopowerdoppler", inputs, grid={GRID}):
                running.set()
    threading.Thread(target=consume_results, daemon=True).start()
    running.wait()
    """
    process = subprocess.run(build_python_command(script), capture_output=True, timeout=TIMEOUT, check=False)
    assert (process.returncode, process.stderr) == (0, b"")


def test_forked_worker_is_rejected_without_deadlock():
    script = f"""
    import multiprocessing
    sono.run("{SOURCE} num-buffers=1 ! {DAS} device=cpu")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(sono.run, ["{SOURCE} num-buffers=1 ! fakesink"])
    """
    process = subprocess.run(build_python_command(script), capture_output=True, timeout=TIMEOUT, check=False)
    assert b'get_context("spawn")' in process.stderr


def test_results_and_callback_inputs_remain_on_selected_gpu():
    """Uses the mock GPU, which aborts on an incorrectly ordered copy."""
    script = f"""
    from sono import _library
    def get_address(result):
        capsule = result.__dlpack__()
        return _library.Tensor.from_address(_library.get_capsule_pointer(capsule, _library.TENSOR)).data
    iq = np.random.default_rng(0).normal(size={IQ.shape}).astype(complex)
    devices = []
    def record_device(result):
        devices.append(result.device)
        return result.numpy() if len(devices) % 2 else result
    chain = ["sonoupload device=cuda:1 pool-budget=0", record_device, "sonopowerdoppler pool-budget=0"]
    results = sono.run(chain, [iq * n for n in range(8)], grid={GRID})
    assert set(devices) == {{result.device for result in results}} == {{"cuda:1"}}
    assert len(set(map(get_address, results))) == 8
    np.testing.assert_allclose(results, [(abs(iq * n) ** 2).mean(axis=-1) for n in range(8)], rtol=1e-5)
    """
    mock_environment = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/mock")}
    subprocess.run(build_python_command(script), env=mock_environment, timeout=TIMEOUT, check=True)


def test_missing_library_error_names_path():
    environment = {**os.environ, "SONO_LIBRARY": "/nonexistent.so"}
    process = subprocess.run(
        build_python_command("sono.run('x')"), env=environment, capture_output=True, timeout=TIMEOUT, check=False
    )
    assert b"PipelineError: /nonexistent.so cannot be loaded" in process.stderr
