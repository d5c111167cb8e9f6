"""Sends a us4us system's channel data to sonoscannersrc, from an ARRUS buffer callback.

It has run against a mock of ARRUS only, never on a us4R.

    buffer, metadata = session.upload(scheme)  # with no processing; one metadata for each sequence
    with Link("shm://scanner", describe(metadata, sound_speed=1540)) as link:
        buffer.append_on_new_data_callback(callback(link))
        session.start_scheme()
        input("Press Enter to stop")
        session.stop_scheme()

If the pipeline requires a shared key, pass `key=` to Link, or set SONO_LINK_KEY.
"""

import logging
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from sono_link import Link, LinkError

CHANNELS_PER_MODULE = 32


def describe(metadata: Any, sound_speed: float, demodulation_frequency: float | None = None) -> dict[str, Any]:
    """Returns the description of a buffer element's raw layout. Hardware IQ requires `demodulation_frequency`.

    `metadata` is the list that session.upload returns, or its only item.
    """
    if isinstance(metadata, (list, tuple)):
        if len(metadata) != 1:
            raise ValueError(f"metadata has {len(metadata)} items; upload a scheme with one sequence")
        metadata = metadata[0]
    sequence = metadata.context.raw_sequence
    probe = metadata.context.device.probe[0].model
    data_description = metadata.data_description
    receive_ops = [op for op in sequence.ops if np.any(op.rx.aperture)]
    if len(sample_ranges := {tuple(op.rx.sample_range) for op in receive_ops}) != 1:
        raise ValueError(f"rx.sample_range has the values {sorted(sample_ranges)}; use one for all receives")
    is_iq = len(metadata.input_shape) == 3
    if is_iq and demodulation_frequency is None:
        raise ValueError("demodulation_frequency=None, but the data is IQ; pass that of its DigitalDownConversion")

    rx = receive_ops[0].rx
    pulse = receive_ops[0].tx.excitation
    x, z, angle = map(np.ravel, (probe.element_pos_x, probe.element_pos_z, probe.element_angle))
    layers = [layer for layer in (probe.lens, probe.matching_layer) if layer is not None]
    mapping = data_description.custom["frame_channel_mapping"]
    acquisition = {
        "probe": {
            "positions": np.column_stack([x, 0 * x, z]),
            "normals": np.column_stack([np.sin(angle), 0 * x, np.cos(angle)]),
        },
        "transmits": [_describe_transmit(op, mapping.channels.shape[1]) for op in receive_ops],
        "layout": _describe_layout(mapping, rx.sample_range[1] - rx.sample_range[0], is_iq),
        "sampling_frequency": data_description.sampling_frequency,
        "center_frequency": pulse.center_frequency,
        "demodulation_frequency": demodulation_frequency,
        "sound_speed": sound_speed,
        "start_time": _compute_start_time(metadata, rx, is_iq),
        "pulse_delay": pulse.n_periods / (2 * pulse.center_frequency),
        "lens_delay": sum(layer.thickness * (1 / layer.speed_of_sound - 1 / sound_speed) for layer in layers),
        "frame_rate": 1 / (sequence.sri or sum(op.pri for op in sequence.ops)),
    }
    value_count = int(np.prod(metadata.input_shape))
    return {"kind": "channel", "type": "int16", "axes": "raw", "dims": [value_count], "acquisition": acquisition}


def _compute_start_time(metadata: Any, rx: Any, is_iq: bool) -> float:
    """Seconds from transmit delay 0 to the first sample, as the us4OEM is programmed."""
    clock_frequency = metadata.context.device.sampling_frequency
    first_sample, decimation = rx.sample_range[0], rx.downsampling_factor
    if is_iq:
        # The decimation factor is a multiple of 1/4. ARRUS rounds the first sample down to a multiple of the
        # factor's denominator, and multiplies it by the factor's integer part.
        factor = Fraction(round(4 * clock_frequency / metadata.data_description.sampling_frequency), 4)
        first_sample -= first_sample % factor.denominator
        decimation = int(factor)
    return first_sample * decimation / clock_frequency - metadata.data_description.custom.get("rx_offset", 0)


def _describe_transmit(op: Any, channel_count: int) -> dict[str, Any]:
    is_transmitting = np.ravel(op.tx.aperture).astype(bool)
    delays = np.zeros(is_transmitting.size)
    delays[is_transmitting] = np.ravel(op.tx.delays)
    rx_elements = np.flatnonzero(op.rx.aperture)
    channel_map = np.full(channel_count, -1)
    channel_map[op.rx.padding[0] :][: rx_elements.size] = rx_elements
    if not is_transmitting.any():
        return {"wave": "none", "channel_map": channel_map}
    return {"delays": delays, "apodization": is_transmitting.astype(int), "channel_map": channel_map}


def _describe_layout(mapping: Any, sample_count: int, is_iq: bool) -> dict[str, Any]:
    """The memory layout is [module][repeat][firing][sample][I, Q][32 channels]."""
    row_count = sample_count * (2 if is_iq else 1)
    values_per_block = row_count * CHANNELS_PER_MODULE
    is_mapped = mapping.channels >= 0
    module_indices = np.where(is_mapped, mapping.us4oems, 0)
    firing_counts = np.asarray(mapping.n_frames, np.int64)[module_indices[is_mapped]]
    if mapping.batch_size > 1 and firing_counts.min() != firing_counts.max():
        raise ValueError(f"n_frames={mapping.n_frames} differs between modules; set n_repeats=1")
    block_indices = np.asarray(mapping.frame_offsets, np.int64)[module_indices] + mapping.frames
    return {
        "frames": mapping.batch_size,
        "samples": row_count,
        "frame_stride": firing_counts[0] * values_per_block,
        "sample_stride": CHANNELS_PER_MODULE,
        "channel_offsets": np.where(is_mapped, block_indices * values_per_block + mapping.channels, -1),
        "blanked": (module_indices == 0) * (row_count // sample_count),  # module 0's first sample is metadata
        "iq_pairs": is_iq,
    }


def callback(link: Link, timeout: float = 1) -> Callable[[Any], None]:
    """Returns a callback that always releases its element to ARRUS. The pipeline reports unsent buffers as lost."""

    def send_element(element: Any) -> None:
        try:
            link.push(element.data, timeout=timeout)
        except LinkError as error:
            logging.getLogger(__name__).warning("a buffer was lost: %s", error)
        finally:
            element.release()

    return send_element
