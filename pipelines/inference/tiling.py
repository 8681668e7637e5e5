"""Measuring how far a dense task's tiles must overlap."""

import math

import keras
import numpy as np

MARGIN_MULTIPLE = 32
MAX_REACH = 1024  # A network that sees further, in pixels, is assumed to see the whole image.


def measure_margin(network: keras.Model, stride: int) -> int:
    """Return the margin that a tile needs: the radius of the network's receptive field, rounded up.

    The radius is measured by changing a band of a long random image, and finding how far away the
    output changes. Return 0 if the receptive field seems to have no limit.
    """
    multiple = max(MARGIN_MULTIPLE, stride)
    rng = np.random.default_rng(0)
    length = 2 * MAX_REACH + 4 * multiple
    strip = rng.normal(size=(1, 2 * multiple, length, network.input_shape[-1]))
    band = np.arange(MAX_REACH, MAX_REACH + 4 * multiple)
    pair = np.concatenate([strip, strip], dtype=np.float32)
    pair[1, :, band] = 1000 * rng.normal(size=pair[1, :, band].shape)

    reach = 1
    for axes in ((0, 1, 2, 3), (0, 2, 1, 3)):  # The strip is first horizontal, then vertical.
        outputs = np.asarray(network(pair.transpose(axes), training=False))
        before, after = outputs.transpose(axes)
        # The test is negated so that NaN counts as a change.
        is_changed = ~(np.abs(before - after).max(axis=(0, 2)) <= 1e-5 * before.std())
        changed_positions = np.flatnonzero(is_changed) * length // len(is_changed)
        if len(changed_positions):
            reach = max(reach, band[0] - changed_positions[0], changed_positions[-1] - band[-1])

    if reach > MAX_REACH - multiple:
        return 0
    return math.ceil(reach / multiple) * multiple
