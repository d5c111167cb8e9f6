"""The Python module on CuPy and PyTorch arrays. This file needs only unittest: ./run python3 THIS_FILE"""

import importlib
import unittest
from typing import Any

import numpy as np
import sono
from synthetic_streams import ACQUISITION

GRID = {"x": [-0.001, 0.001, 64], "y": [0, 0, 1], "z": [0.001, 0.004, 64]}
SHAPE = 64, 1, 64, 16
DELAY_CYCLE_COUNT = 40_000_000  # about 20 ms, long enough to expose a missing synchronization


def import_gpu_module(name):
    try:
        module = importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"no {name}") from None
    if not module.cuda.is_available():
        raise unittest.SkipTest("no GPU")
    return module


class AnyDeviceTests:
    """Mixin for test cases that define make_filled_array()."""

    DEVICE = "auto"

    def test_input_is_not_copied(self: Any):
        iq = self.make_filled_array(1)

        # The callback receives the map of frames 0 to 7 before frames 8 to 15 are read.
        def overwrite_input(power):
            power.numpy()  # waits until the map is computed
            iq[:] = 2
            float(iq.real.sum())
            return power

        stages = [f"sonopowerdoppler frames=8 device={self.DEVICE}", overwrite_input]
        maps = sono.run(stages, iq, grid=GRID, acquisition=ACQUISITION)
        self.assertEqual([(result.numpy().min(), result.numpy().max()) for result in maps], [(1, 1), (4, 4)])


class NumPyTest(AnyDeviceTests, unittest.TestCase):
    DEVICE = "cpu"  # a GPU would upload the input

    def make_filled_array(self, value):
        return np.full(SHAPE, value, np.complex64)


class GpuTests(AnyDeviceTests):
    """Mixin for test cases that also define create_stream(), enqueue_delay(), to_array() and get_address()."""

    def generate_delayed_inputs(self: Any):
        iq = self.make_filled_array(-1)
        for value in range(6):
            self.enqueue_delay()
            iq[:] = value
            yield iq

    def test_output_has_input_array_type_and_device(self: Any):
        iq = self.make_filled_array(3)
        power = sono.apply("sonopowerdoppler", iq, grid=GRID)
        self.assertIs(type(power), type(iq))
        self.assertEqual((power.device, float(power.min()), float(power.max())), (iq.device, 9, 9))

    def test_result_is_not_copied(self: Any):
        results = sono.results("sonopowerdoppler", (self.make_filled_array(1) for _ in range(20)), grid=GRID)
        addresses = set()
        for result in results:
            self.assertEqual(self.get_address(self.to_array(result)), self.get_address(self.to_array(result)))
            addresses.add(self.get_address(self.to_array(result)))
        self.assertLessEqual(len(addresses), 6)  # only the pool's buffers

    def test_input_read_is_ordered_between_producer_writes(self: Any):
        with self.create_stream():
            results = sono.run("sonopowerdoppler", self.generate_delayed_inputs(), grid=GRID)
        self.assertEqual(
            [(result.numpy().min(), result.numpy().max()) for result in results],
            [(value * value,) * 2 for value in range(6)],
        )

    def test_consumer_stream_waits_for_result(self: Any):
        consumer_stream = self.create_stream()
        means = []
        with self.create_stream():
            for result in sono.results("sonopowerdoppler", self.generate_delayed_inputs(), grid=GRID):
                with consumer_stream:
                    means.append(float(self.to_array(result).mean()))
        self.assertEqual(means, [value * value for value in range(6)])

    def test_released_result_stays_valid_for_pending_work(self: Any):
        inputs = [np.full(SHAPE, value, np.complex64) for value in range(10)]
        means = []
        delayed_stream = self.create_stream()
        for result in sono.results("sonopowerdoppler device=cuda", inputs, grid=GRID):
            with delayed_stream:
                power = self.to_array(result)
                self.enqueue_delay()
                means.append(power.mean())
        delayed_stream.synchronize()
        self.assertEqual([float(mean) for mean in means], [value * value for value in range(10)])

    def test_callback_modifies_buffer_in_place_on_separate_stream(self: Any):
        callback_stream = self.create_stream()

        def double_in_place(ensemble):
            with callback_stream:
                iq = self.to_array(ensemble)
                self.enqueue_delay()
                iq *= 2
            return ensemble

        inputs = [np.full(SHAPE, value, np.complex64) for value in range(5)]
        results = sono.run(["sonoupload", double_in_place, "sonopowerdoppler"], inputs, grid=GRID)
        self.assertEqual([result.numpy().min() for result in results], [4 * value * value for value in range(5)])

    def test_strided_and_unaligned_views_are_accepted(self: Any):
        wide_array = self.make_filled_array(2, (64, 1, 64, 32))
        for view in wide_array[..., ::2], wide_array.reshape(-1)[1 : 1 + 64 * 64 * 16].reshape(SHAPE):
            self.assertEqual(float(sono.apply("sonopowerdoppler", view, grid=GRID).mean()), 4)


class CuPyTest(GpuTests, unittest.TestCase):
    def setUp(self):
        self.cupy = import_gpu_module("cupy")
        kernel_source = "__global__ void spin(int n) { for (long long t = clock64(); clock64() - t < n;) {} }"
        self.spin_kernel = self.cupy.RawKernel('extern "C" ' + kernel_source, "spin")

    def make_filled_array(self, value, shape=SHAPE):
        return self.cupy.full(shape, value, np.complex64)

    def create_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def enqueue_delay(self):
        self.spin_kernel((1,), (1,), (np.int32(DELAY_CYCLE_COUNT),))

    def to_array(self, result):
        return result.cupy()

    def get_address(self, array):
        return array.data.ptr


class TorchStream:
    """Wraps a PyTorch stream as a reusable context manager, like a CuPy stream."""

    def __init__(self, torch):
        stream = torch.cuda.Stream()
        self.synchronize = stream.synchronize
        self.context = torch.cuda.stream(stream)

    def __enter__(self):
        self.context.__enter__()

    def __exit__(self, *exception_info):
        self.context.__exit__(*exception_info)


class PyTorchTest(GpuTests, unittest.TestCase):
    def setUp(self):
        self.torch = import_gpu_module("torch")

    def make_filled_array(self, value, shape=SHAPE):
        return self.torch.full(shape, value, dtype=self.torch.complex64, device="cuda")

    def create_stream(self):
        return TorchStream(self.torch)

    def enqueue_delay(self):
        self.torch.cuda._sleep(DELAY_CYCLE_COUNT)

    def to_array(self, result):
        return result.torch()

    def get_address(self, array):
        return array.data_ptr()

    def test_conjugate_autograd_and_host_tensors_are_accepted(self):
        iq = self.make_filled_array(1j).to(self.torch.complex128).requires_grad_().conj()
        for tensor in iq, iq.cpu(), iq.detach().resolve_conj().cpu().to(self.torch.complex64).pin_memory():
            output = sono.apply("sonoupload", tensor, grid=GRID)
            self.assertEqual((output.device, complex(output.mean())), (tensor.device, -1j))


if __name__ == "__main__":
    unittest.main()
