"""Tests of every transform but the policies: its values, and the distribution of its draws."""

import colorsys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import stats

from pipelines import Kind, transforms
from pipelines.core import fields
from pipelines.datasets import ImageFolder
from pipelines.loading.preprocessing import preprocess_image
from pipelines.transforms import Draw, Frame
from pipelines.transforms.chain import Chain
from tests import making
from tests.making import noise, smooth

MANY = 20_000


def schema(size, channels=3, normalization="raw"):
    kinds = {"image": Kind.INPUT, "label": Kind.LABEL}
    return making.schema(kinds=kinds, size=size, channels=channels, normalization=normalization)


def applied(transform, images):
    """The batch, and the parameters that were drawn for it."""
    described, draw = schema(images.shape[1:3], images.shape[3]), Draw(0, 0, len(images))
    batch = {"image": tf.constant(images), "label": tf.range(len(images))}
    found = (
        Chain({"t": transform}, described)(batch, draw),
        transform.parameters(draw.fork("t"), described),
    )
    return tf.nest.map_structure(np.asarray, found)


def drawn(transform, size=(32, 32)):
    return tf.nest.map_structure(np.asarray, transform.parameters(Draw(0, 0, MANY), schema(size)))


def assert_uniform(values, low, high):
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001


@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_random_numbers_depend_on_the_stream_position_and_not_on_the_batch(kind):
    def values(seed, first, count, name="a"):
        return getattr(Draw(seed, first, count).fork(name), kind)(shape=[3, 7]).numpy()

    far = 64 * 10**9
    np.testing.assert_array_equal(values(0, far, 500)[203:211], values(0, far + 203, 8))
    assert len(np.unique(values(0, 0, 50))) > 1040
    assert (values(0, 0, 8) != values(1, 0, 8)).all()
    assert (values(0, 0, 8) != values(0, 0, 8, "b")).all()


def test_flip_reverses_the_drawn_images_at_its_probability():
    images = noise(400, 3, 5, 3)
    batch, flipped = applied(transforms.Flip(probability=0.3), images)
    expected = [
        image[:, ::-1] if flip else image for image, flip in zip(images, flipped, strict=True)
    ]
    np.testing.assert_array_equal(batch["image"], expected)
    assert drawn(transforms.Flip(probability=0.3)).mean() == pytest.approx(0.3, abs=0.01)


def test_shift_is_pad_and_crop_at_any_of_81_positions():
    images = noise(200, 9, 12, 3)
    batch, matrices = applied(transforms.Shift(padding=4), images)
    for image, found, (x, y) in zip(
        images, batch["image"], 4 - matrices[:, :, 2].astype(int), strict=True
    ):
        np.testing.assert_array_equal(
            found, np.pad(image, [(4, 4), (4, 4), (0, 0)])[y : y + 9, x : x + 12]
        )
    x, y = drawn(transforms.Shift(padding=4))[:, :, 2].astype(int).T + 4
    assert stats.chisquare(np.bincount(9 * x + y, minlength=81)).pvalue > 0.001


@pytest.mark.parametrize("size", [(9, 12), (1, 3)])
def test_a_shift_reflects_as_numpy_does(size):
    images = noise(100, *size, 3)
    batch, matrices = applied(transforms.Shift(padding=4, reflect=True), images)
    padded = np.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)], "reflect")
    corners = 4 - matrices[:, :, 2].astype(int)
    for image, found, (x, y) in zip(padded, batch["image"], corners, strict=True):
        np.testing.assert_array_equal(found, image[y:, x:][: size[0], : size[1]])


def test_affine_matches_pillow_and_keeps_to_its_ranges():
    images = np.array([smooth(40, 50, seed) for seed in range(8)])
    batch, matrices = applied(transforms.Affine(), images)
    for image, found, matrix in zip(images, batch["image"], matrices, strict=True):
        inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2].ravel()
        expected = Image.fromarray(image).transform((50, 40), Image.AFFINE, inverse, Image.BILINEAR)
        assert np.abs(found - np.asarray(expected))[12:-12, 12:-12].max() <= 1
    matrices = drawn(transforms.Affine(degrees=20, scale=0.2, shift=0.1), (40, 50))
    assert_uniform(np.degrees(np.arctan2(matrices[:, 0, 1], matrices[:, 0, 0])), -20, 20)
    assert_uniform(np.hypot(matrices[:, 0, 0], matrices[:, 0, 1]), 0.8, 1.2)
    assert_uniform(matrices[:, 0] @ [25, 20, 1], 20, 30)


def test_brightness_and_contrast_do_not_clip():
    images = noise(16, 6, 7, 3)
    batch, delta = applied(transforms.Brightness(), images)
    np.testing.assert_allclose(batch["image"], images + delta[:, None, None, None], atol=1e-3)
    batch, factor = applied(transforms.Contrast(), images)
    mean = images.mean(axis=(1, 2), keepdims=True)
    expected = (images - mean) * factor[:, None, None, None] + mean
    np.testing.assert_allclose(batch["image"], expected, atol=1e-3)
    assert_uniform(drawn(transforms.Brightness()), -63, 63)
    assert_uniform(drawn(transforms.Contrast()), 0.2, 1.8)


@pytest.mark.parametrize("channels", [1, 3])
def test_color_distort_matches_colorsys_in_both_orders(channels):
    images = noise(12, 4, 5, channels) // 3 + 90
    batch, all_drawn = applied(transforms.ColorDistort(), images)
    assert set(all_drawn["contrast_first"]) == {True, False}
    for number, image in enumerate(images):
        own = {name: values[number] for name, values in all_drawn.items()}

        def contrast(x, own=own):
            return (x - x.mean(axis=(0, 1))) * own["contrast"] + x.mean(axis=(0, 1))

        def recoloured(pixel, own=own):
            h, s, v = colorsys.rgb_to_hsv(*pixel)
            return colorsys.hsv_to_rgb((h + own["hue"]) % 1, min(1, s * own["saturation"]), v)

        x = image + float(own["brightness"])
        x = contrast(x) if own["contrast_first"] else x
        x = np.apply_along_axis(recoloured, -1, x) if channels == 3 else x
        x = x if own["contrast_first"] else contrast(x)
        np.testing.assert_allclose(batch["image"][number], x, atol=0.01)


def test_color_distort_draws_uniformly_from_its_ranges():
    found = drawn(transforms.ColorDistort())
    ranges = {
        "brightness": (-32, 32),
        "saturation": (0.5, 1.5),
        "contrast": (0.5, 1.5),
        "hue": (-0.2, 0.2),
    }
    for name, ends in ranges.items():
        assert_uniform(found[name], *ends)
    assert found["contrast_first"].mean() == pytest.approx(0.5, abs=0.01)


def test_noise_is_gaussian_and_comes_before_the_clip_whatever_the_order_given():
    batch, _ = applied(transforms.Noise(), np.full((50, 8, 8, 3), 100, np.uint8))
    assert stats.kstest(batch["image"].ravel(), stats.norm(100, 25.5).cdf).pvalue > 0.001
    chain = Chain({"clip": transforms.Clip(), "noise": transforms.Noise()}, schema((8, 8)))
    found = chain({"image": tf.zeros((50, 8, 8, 3), tf.uint8)}, Draw(0, 0, 50))["image"].numpy()
    assert np.mean(found == 0) == pytest.approx(0.5, abs=0.02)


def test_erase_zeroes_one_box_with_the_configured_area_and_aspect():
    images = noise(64, 20, 30, 3) | 1
    batch, (corners, extents) = applied(transforms.Erase(probability=0.5), images)
    for image, (top, left), (height, width) in zip(images, corners, extents, strict=True):
        image[top : top + height, left : left + width] = 0
    np.testing.assert_array_equal(batch["image"], images)
    corners, extents = drawn(transforms.Erase(aspect=(0.5, 2)), (1000, 1000))
    assert (corners + extents).max() <= 1000
    erased = extents[extents[:, 0] > 0]
    assert len(erased) / MANY == pytest.approx(0.25, abs=0.01)
    assert_uniform(erased.prod(axis=1) / 1e6, 0.02, 0.33)
    assert_uniform(np.log2(erased[:, 0] / erased[:, 1]), -1, 1)


def test_label_weight_is_the_fraction_of_a_mixed_image_that_is_its_own():
    levels = np.arange(101, dtype=np.uint8) % 2 * 200
    batch, _ = applied(transforms.Mix(), np.tile(levels[:, None, None, None], (1, 9, 12, 3)))
    assert batch["label"].tolist() == list(range(101))
    assert batch["partner_label"].tolist() == [i ^ 1 for i in range(100)] + [100]
    own = batch["label_weight"]
    expected = own * levels + (1 - own) * levels[batch["partner_label"]]
    np.testing.assert_allclose(batch["image"].mean(axis=(1, 2, 3)), expected, atol=0.01)
    values = [len(np.unique(image)) for image in batch["image"]]
    assert 30 < values.count(2) < 70  # a pasted box, where a blend is flat


def test_mixup_weights_are_beta_and_cutmix_follows_its_paper():
    weights = drawn(transforms.Mix(cutmix_share=0, mixup_alpha=0.4))["weight"]
    assert stats.kstest(weights, stats.beta(0.4, 0.4).cdf).pvalue > 0.001
    random = np.random.default_rng(0)
    half, centre = np.sqrt(1 - random.beta(1, 1, (MANY, 1))) / 2, random.random((MANY, 2))
    expected = 1 - ((centre + half).clip(0, 1) - (centre - half).clip(0, 1)).prod(axis=1)
    weights = drawn(transforms.Mix(cutmix_share=1), (1000, 1000))["weight"]
    assert stats.ks_2samp(weights, expected).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("signed", lambda x: x / 127.5 - 1),
        ("unit", lambda x: x / 255),
        ("vgg", lambda x: x - [123.68, 116.779, 103.939]),
        ("imagenet", lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ("standardize", lambda x: (x - x.mean()) / max(x.std(), x.size**-0.5)),
    ],
)
def test_each_normalization_matches_its_formula(name, reference):
    images = np.array([noise(5, 6, 3), np.full((5, 6, 3), 7, np.uint8)])
    found = Chain({}, schema((5, 6), 3, name))({"image": tf.constant(images)}, Draw(0, 0, 2))
    np.testing.assert_allclose(
        found["image"], [reference(x.astype(float)) for x in images], atol=1e-4
    )


def windows(crop, size, frame):
    uniform = Draw(0, 0, MANY).uniform(shape=[crop.num_uniforms]).numpy()
    return crop.sample_windows(uniform, np.tile(size, (MANY, 1)), Frame(size=frame)).T


def test_random_crop_reaches_every_position_and_centres_a_too_short_axis():
    top, left, _, _ = windows(transforms.RandomCrop(), (14, 6), (10, 10))
    assert stats.chisquare(np.bincount(top, minlength=5)).pvalue > 0.001
    assert (top.max(), set(left)) == (4, {-2})


def test_random_resized_crop_draws_uniformly_and_falls_back_to_the_centre():
    crop = transforms.RandomResizedCrop(area=(0.1, 0.5))
    top, left, height, width = windows(crop, (2000, 2000), (8, 8))
    assert_uniform(height * width / 4e6, 0.1, 0.5)
    assert_uniform(np.log(width / height), np.log(3 / 4), np.log(4 / 3))
    assert_uniform(top / (2000 - height), 0, 1)
    assert (left + width).max() <= 2000
    assert windows(crop, (30, 3000), (8, 8))[:, 0].tolist() == [0, 1480, 30, 40]


@pytest.mark.parametrize("anchor", ["centre", "top_left", "whole"])
@pytest.mark.parametrize("size", [(13, 5), (4, 12), (8, 8)])
def test_an_export_fits_an_image_into_the_frame_as_the_loader_does(anchor, size):
    frame, image = Frame(size=(8, 8), anchor=anchor), noise(*size, 3)
    dataset = ImageFolder(resize=None)
    [cut] = fields.ImageField("image", dataset.loading_parts.images.input_spec).collate(
        [image], frame.make_view(np.array([size]))
    )
    exported, (scale, shift) = tf.function(
        lambda image: preprocess_image(image, dataset.loading_parts.images, frame)
    )(image)
    np.testing.assert_allclose(cut, exported, atol=int(anchor == "whole"))
    start = {"centre": np.trunc((np.array(size) - 8) / 2)}.get(anchor, np.zeros(2))
    end = size if anchor == "whole" else start + 8
    np.testing.assert_allclose([shift, scale + shift], [start, end], atol=1e-5)
