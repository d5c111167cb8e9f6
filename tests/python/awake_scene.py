"""Beamformed IQ of a head-fixed rodent's brain, simulated in the image domain with a random anatomy for each seed.

The simulation shares no code or model with sonotestsrc. Lengths are in mm, and ensembles have the axes z, y, x, frame.
"""

import numpy as np
from scipy import fft, ndimage

FRAME_RATE = 500
ENSEMBLE_PERIOD = 0.5
SPACING = 0.1
WAVENUMBER = 4 * np.pi / 0.1  # two-way, at 15 MHz


def generate_noise(rng, shape):
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] / np.float32(np.sqrt(2))


class Scene:
    def __init__(self, seed, shape=(64, 56), frame_count=160):
        self.seed = seed
        self.frame_count = frame_count
        rng = np.random.default_rng([seed, 1 << 20])
        self.z, self.x = np.indices(shape) * SPACING
        depth, width = np.multiply(shape, SPACING)
        skull_depth = rng.uniform(0.3, 0.6) + rng.uniform(0, 0.03) * (self.x - width / 2) ** 2
        self.brain = self.z > skull_depth + 0.3
        cortex = (self.z > skull_depth + 0.7) & (self.z < skull_depth + 2.2)
        self.active = cortex & (self.x > 0.55 * width) & (self.x < 0.9 * width)
        self.resting = cortex & (self.x < 0.45 * width) & (self.x > 0.1 * width)

        skull_amplitude = np.exp(-(((self.z - skull_depth) / 0.1) ** 2)) * 10 ** (rng.uniform(44, 54) / 20)
        self.tissue = generate_noise(rng, shape) * (skull_amplitude + self.brain * 10 ** (rng.uniform(26, 33) / 20))
        self.attenuation = (10 ** (-rng.uniform(1, 2) * self.z / 20)).astype(np.float32)[..., None]
        self._generate_vessels(rng, depth, width)

        self.heart_rate = rng.uniform(7, 11)
        self.breathing_rate = rng.uniform(2, 3.5)
        self.pulsation = rng.uniform(1e-3, 2.5e-3) * np.exp(-(self.artery_distance**2) / 10) * self.brain
        self.breathing = rng.uniform(2e-3, 5e-3) * self.z / depth * self.brain
        frequencies = np.meshgrid(*(fft.fftfreq(axis_length, SPACING) for axis_length in shape), indexing="ij")
        self.kz, self.kx = (2 * np.pi * axis[..., None].astype(np.float32) for axis in frequencies)
        transfer_function = np.exp(-(self.kz**2 + self.kx**2) * rng.uniform(0.05, 0.07) ** 2 / 2)
        self.transfer = transfer_function / np.sqrt(np.mean(transfer_function**2))

    def _generate_vessels(self, rng, depth, width):
        blood_power = np.full(self.z.shape, 0.5)
        doppler_shift = rng.normal(0, 15, self.z.shape)
        for _ in range(24):
            offset_z = self.z - rng.uniform(1, depth)
            offset_x = self.x - rng.uniform(0, width)
            angle = rng.normal(0, 0.4)
            is_inside_vessel = abs(offset_x * np.cos(angle) - offset_z * np.sin(angle)) < rng.uniform(0.04, 0.08)
            is_inside_vessel &= np.hypot(offset_z, offset_x) < 1.2
            blood_power[is_inside_vessel] = rng.uniform(4, 12)
            doppler_shift[is_inside_vessel] = rng.choice([-1, 1]) * rng.uniform(50, 160)
        centre = rng.uniform(0.65, 0.88) * depth, rng.uniform(0.2, 0.8) * width
        self.artery_distance = np.hypot(self.z - centre[0], self.x - centre[1])
        radius = rng.uniform(0.2, 0.45)
        self.artery = self.artery_distance < radius - 0.05
        blood_power[self.artery_distance < radius] = rng.uniform(100, 500)
        doppler_shift[self.artery_distance < radius] = rng.choice([-1, 1]) * rng.uniform(100, 200)
        offset = fft.fftfreq(self.frame_count, 1 / FRAME_RATE) - doppler_shift[..., None]
        offset = (offset + FRAME_RATE / 2) % FRAME_RATE - FRAME_RATE / 2
        spectral_density = np.exp(-0.5 * (offset / (20 + 0.3 * abs(doppler_shift[..., None]))) ** 2)
        self.blood_spectrum = np.sqrt(
            spectral_density * (blood_power * self.brain / spectral_density.mean(-1))[..., None]
        ).astype(np.float32)

    def simulate(self, index, burst_rms=0.0, blood_gain=1.0, has_tissue=True):
        """Returns ensemble `index`. `burst_rms` is the rigid motion in mm; `blood_gain` scales blood power."""
        rng = np.random.default_rng([self.seed, index])
        amplitude = np.sqrt(np.broadcast_to(blood_gain, self.z.shape), dtype=np.float32)[..., None]
        field = fft.ifft(generate_noise(rng, self.blood_spectrum.shape) * self.blood_spectrum, norm="ortho") * amplitude
        noise = 0.4 * generate_noise(rng, field.shape)
        time = index * ENSEMBLE_PERIOD + np.arange(self.frame_count) / FRAME_RATE
        cardiac_phase = 2 * np.pi * self.heart_rate * time
        displacement = self.pulsation[..., None] * (np.sin(cardiac_phase) + 0.3 * np.cos(2 * cardiac_phase))
        displacement += self.breathing[..., None] * np.cos(np.pi * self.breathing_rate * time) ** 8
        if has_tissue:
            field += self.tissue.astype(np.complex64)[..., None] * make_phasor(WAVENUMBER * displacement)
        spectrum = fft.fft2(field, axes=(0, 1)) * self.transfer
        if burst_rms:
            trajectory = ndimage.gaussian_filter1d(rng.standard_normal((2, self.frame_count)), rng.uniform(8, 25))
            shift_z, shift_x = burst_rms * trajectory / trajectory.std(axis=1, keepdims=True)
            spectrum *= make_phasor((self.kz + WAVENUMBER) * shift_z + self.kx * shift_x)
        return (fft.ifft2(spectrum, axes=(0, 1)) * self.attenuation + noise).astype(np.complex64)[:, None]

    def get_description(self):
        """Returns the keyword arguments of sono.run that describe the ensembles."""
        row_count, column_count = self.z.shape
        grid = {
            "x": [0, (column_count - 1) * 1e-4, column_count],
            "y": [0, 0, 1],
            "z": [0, (row_count - 1) * 1e-4, row_count],
        }
        acquisition = {"frame_rate": FRAME_RATE, "center_frequency": 15.4e6, "ensemble_period": ENSEMBLE_PERIOD}
        return {"grid": grid, "acquisition": acquisition, "rate": 1 / ENSEMBLE_PERIOD}


def make_phasor(angle):
    angle = angle.astype(np.float32)
    return np.cos(angle) + np.complex64(1j) * np.sin(angle)
