"""Tests of bilinear warping, against SciPy and NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from pipelines.transforms import affine, warping
from tests.making import noise


@pytest.mark.parametrize("channels", [1, 3])
def test_bilinear_matches_scipy_up_to_and_past_the_edges(channels):
    images = noise(8, 11, 14, channels)
    degrees, scale, x = np.float32(
        np.random.default_rng(0).uniform((-180, 0.4, -9), (180, 2, 9), (8, 3)).T
    )
    maps = affine.make_similarity_matrices((11, 14), tf.constant(degrees), scale, x)
    centres = np.vstack([np.mgrid[:11, :14][::-1].reshape(2, -1) + 0.5, np.ones(11 * 14)])
    found = warping.warp_bilinear(tf.constant(images), maps).numpy()
    for image, matrix, warped in zip(images, maps.numpy(), found, strict=True):
        origins = np.linalg.solve(np.vstack([matrix, [0, 0, 1]]), centres)[1::-1] - 0.5
        for channel in range(channels):
            plane = image[..., channel].astype(float)
            exact = ndimage.map_coordinates(plane, origins, order=1, mode="grid-constant")
            np.testing.assert_allclose(warped[..., channel].ravel(), exact, atol=0.51)


def test_a_90_degree_rotation_moves_whole_pixels():
    images = noise(2, 33, 33, 3)
    turned = warping.warp_bilinear(
        tf.constant(images), affine.make_similarity_matrices((33, 33), tf.fill([2], 90.0))
    )
    np.testing.assert_array_equal(turned, np.rot90(images, axes=(1, 2)))
