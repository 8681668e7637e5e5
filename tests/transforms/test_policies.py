"""Tests of TrivialAugment and RandAugment: their ops against Pillow, and what they draw."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

from pipelines import Kind
from pipelines.transforms import Draw, RandAugment, TrivialAugment
from pipelines.transforms.policies import apply_ops
from pipelines.transforms.policy_ops import OP_NAMES
from tests import making
from tests.making import noise, smooth

SIZE = (24, 31)
FACTORS = (0.01, 0.6, 1.0, 1.99)


def affine(image, *entries):
    return image.transform(image.size, Image.Transform.AFFINE, entries)


PILLOW = {
    "identity": (lambda image, _: image, (0,)),
    "shear_x": (lambda image, a: affine(image, 1, a, 0, 0, 1, 0), (-0.99, 0.231)),
    "shear_y": (lambda image, a: affine(image, 1, 0, 0, a, 1, 0), (-0.231, 0.99)),
    "translate_x": (lambda image, a: affine(image, 1, 0, -int(a), 0, 1, 0), (-7.6, 32)),
    "translate_y": (lambda image, a: affine(image, 1, 0, 0, 0, 1, -int(a)), (-3, 9.9)),
    "rotate": (lambda image, a: image.rotate(a), (-130.5, 9, 76.5)),
    "brightness": (lambda image, a: ImageEnhance.Brightness(image).enhance(a), FACTORS),
    "contrast": (lambda image, a: ImageEnhance.Contrast(image).enhance(a), FACTORS),
    "color": (lambda image, a: ImageEnhance.Color(image).enhance(a), FACTORS),
    "sharpness": (lambda image, a: ImageEnhance.Sharpness(image).enhance(a), FACTORS),
    "posterize": (lambda image, a: ImageOps.posterize(image, a), (2, 5, 8)),
    "solarize": (lambda image, a: ImageOps.solarize(image, a), (0, 127.5, 255)),
    "autocontrast": (lambda image, _: ImageOps.autocontrast(image), (0,)),
    "equalize": (lambda image, _: ImageOps.equalize(image), (0,)),
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_all_14_ops_match_pillow_in_one_mixed_batch(mode):
    assert sorted(PILLOW) == sorted(OP_NAMES)
    pictures = [noise(*SIZE, 3), smooth(*SIZE) // 2 + 30, np.full((*SIZE, 3), 90, np.uint8)]
    pictures = [Image.fromarray(pixels).convert(mode) for pixels in pictures]
    cases = [(n, a, p) for p in pictures for n, (_, amounts) in PILLOW.items() for a in amounts]
    names, amounts, images = zip(*cases, strict=True)
    schema = making.schema(kinds={"image": Kind.INPUT}, size=SIZE, channels=len(mode))
    batch = {"image": tf.constant(np.array([np.atleast_3d(image) for image in images]))}
    ops = tf.constant([OP_NAMES.index(name) for name in names])
    ours = apply_ops(batch, ops, tf.constant(amounts, tf.float32), schema)["image"].numpy()
    for (name, amount, image), found in zip(cases, ours, strict=True):
        wrong = found != np.atleast_3d(PILLOW[name][0](image, amount))
        # Pillow rotates in fixed point, so a pixel on a boundary may take its neighbour.
        assert wrong.mean() <= (0.003 if name == "rotate" else 0), (name, amount)


def test_colour_ops_use_the_inputs_statistics_for_the_target_and_skip_masks():
    ramp = np.tile(np.array([50, 100, 135], np.uint8)[:, None], (1, 3, 1, 1))
    kinds = {"input": Kind.INPUT, "target": Kind.TARGET, "mask": Kind.MASK}
    batch = {
        "input": tf.constant(ramp),
        "target": tf.constant(ramp + 10),
        "mask": tf.constant(ramp),
    }
    ops, schema = (
        tf.constant([OP_NAMES.index("autocontrast")]),
        making.schema(kinds=kinds, size=(3, 3), channels=1),
    )
    found = {
        k: v[0, 0, :, 0].numpy().tolist()
        for k, v in apply_ops(batch, ops, tf.zeros(1), schema).items()
    }
    assert found == {"input": [0, 150, 255], "target": [30, 180, 255], "mask": [50, 100, 135]}


def drawn(policy):
    rounds = policy.draw_rounds(Draw(0, 0, 60_000), (32, 64))
    return [(ops.numpy(), amounts.numpy()) for ops, amounts in rounds]


def test_trivial_augment_draws_ops_magnitudes_and_signs_evenly():
    [(ops, amounts)] = drawn(TrivialAugment())
    assert stats.chisquare(np.bincount(ops, minlength=14)).pvalue > 0.001
    of = {name: amounts[ops == number] for number, name in enumerate(OP_NAMES)}
    bins = np.rint(np.abs(of["rotate"]) / 4.5).astype(int)
    assert stats.chisquare(np.bincount(bins, minlength=31)).pvalue > 0.001
    assert np.mean(of["rotate"][bins > 0] > 0) == pytest.approx(0.5, abs=0.03)
    ranges = {"shear_y": (-0.99, 0.99), "translate_x": (-32, 32), "rotate": (-135, 135)}
    ranges |= {"color": (0.01, 1.99), "posterize": (2, 8), "solarize": (0, 255)}
    for name, ends in ranges.items():
        assert (of[name].min(), of[name].max()) == pytest.approx(ends, abs=1e-4)


def test_randaugment_draws_independent_ops_at_one_magnitude():
    (first, amounts), (second, _) = drawn(RandAugment())
    assert stats.chisquare(np.bincount(14 * first + second, minlength=196)).pvalue > 0.001
    expected = {"rotate": [-9, 9], "contrast": [0.73, 1.27], "translate_x": [-8.701, 8.701]}
    for name, values in expected.items():
        assert np.unique(amounts[first == OP_NAMES.index(name)]) == pytest.approx(values, abs=1e-3)
