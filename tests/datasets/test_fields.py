"""Tests of a dataset whose image fields differ in scale, channels, fill and normalization."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

import pipelines
from pipelines import FieldSpec, Kind, UserError
from pipelines.datasets import Dataset, Resize, Source
from pipelines.pictures.examples import draw_example, unbatch
from pipelines.transforms import Frame
from tests import making
from tests.driving import PRESETS, assert_same, before_a_release, joined

IDS = making.noise(3, 3, 1).repeat(4, 0).repeat(4, 1) % 5
GREY = 40 * IDS + 20


def enlarged(pixels):
    return pixels.repeat(2, axis=-3).repeat(2, axis=-2)


@dataclass(frozen=True, kw_only=True)
class Mixed(Dataset):
    fields: ClassVar = {
        "input": FieldSpec(Kind.INPUT, channels=1, normalization="raw"),
        "target": FieldSpec(Kind.TARGET, scale=2, normalization="unit"),
        "ids": FieldSpec(Kind.MASK, dtype="int32", fill=255),
    }
    side: int = 8

    def example(self):
        return {"input": GREY, "target": enlarged(GREY).repeat(3, -1), "ids": IDS}

    def read(self, root):
        source = Source(count=4, load=lambda _: self.example(), name=str, files=lambda _: [])
        return {"train": source}

    def frame(self, first_size):
        return Frame(size=(self.side, self.side))


def load(tmp_path, kind, *overrides):
    (tmp_path / "dataset").mkdir(exist_ok=True)
    crop = "aug: {recipe: {crop: {_target_: pipelines.transforms.RandomCrop}}}"
    own = f"dataset: {{_target_: {__name__}.{kind.__name__}, root: {tmp_path}, val_fraction: 0}}"
    text = f"# @package _global_\ndefaults: [_common, _self_]\n{own}\n{crop}"
    (tmp_path / "dataset/own.yaml").write_text(text)
    return pipelines.load("dataset=own", *overrides, config_dir=tmp_path)


def test_each_field_has_its_own_size_channels_fill_and_normalization(tmp_path):
    pipes = [load(tmp_path, Mixed, "+dataset.side=14", f"loader.cache={c}") for c in (True, False)]
    cached, uncached = (joined(pipe.batches("train", epochs=1)) for pipe in pipes)
    assert_same(cached, uncached)
    border = [(1, 1), (1, 1), (0, 0)]
    np.testing.assert_array_equal(cached["input"][0], np.pad(GREY, border))
    np.testing.assert_allclose(
        cached["target"][0], enlarged(np.pad(GREY, border)).repeat(3, -1) / 255, 1e-6
    )
    np.testing.assert_array_equal(cached["ids"][0], np.pad(IDS, border, constant_values=255))
    assert cached["ids"].dtype == np.int32
    assert draw_example(unbatch(cached)[0], pipes[0].schema).image.width > 3 * 96


@pytest.mark.slow
@pytest.mark.parametrize("preset", before_a_release(PRESETS, but=["standard", "strong"]))
def test_fields_stay_aligned_and_mask_ids_are_not_blended(tmp_path, preset):
    batch = joined(
        load(tmp_path, Mixed, f"aug={preset}", "batch_size=300").batches("train").take(1)
    )
    assert set(np.unique(batch["ids"])) <= {*np.unique(IDS), 255}
    if preset in ("none", "flip", "light", "standard"):
        expected = np.where(batch["ids"] == 255, 0, 40 * batch["ids"] + 20)
        np.testing.assert_array_equal(batch["input"], expected)
        np.testing.assert_allclose(batch["target"][..., :1] * 255, enlarged(expected), atol=1e-3)
    assert (batch["ids"] == 255).any() == (preset in ("light", "strong", "randaugment", "mix"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"target": GREY.repeat(3, -1)}, "target is 12x12 and input is 12x12, .* scales 2 and 1"),
        ({"ids": IDS.reshape(6, 24, 1)}, "ids is 24x6 and input is 12x12"),
        ({"input": GREY.repeat(3, -1)}, r"input has the shape \(12, 12, 3\)"),
        ({"input": GREY / 255}, "input is float64 from .* not uint8"),
    ],
)
@pytest.mark.parametrize("cache", [True, False])
def test_an_example_that_does_not_match_its_fields_is_rejected(
    tmp_path, monkeypatch, change, cause, cache
):
    sound = Mixed().example()
    monkeypatch.setattr(Mixed, "example", lambda self: sound | change)
    monkeypatch.setenv("PIPELINES_CACHE_DIR", str(tmp_path / "cache"))
    pipe = load(tmp_path, Mixed, f"loader.cache={cache}")
    with pytest.raises(UserError, match=cause), pipe.unwrap_errors():
        next(iter(pipe.batches("train")))


class Halved(Mixed):
    def preprocessing(self):
        return [Resize((6, 6), "area")]

    def example(self):
        return {name: self.decode_and_fit(image, name) for name, image in super().example().items()}


def test_load_steps_follow_each_fields_scale_and_interpolation(tmp_path):
    batch = joined(load(tmp_path, Halved, "+dataset.side=6").batches("train", epochs=1))
    nearest = Image.fromarray(IDS[..., 0]).resize((6, 6), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(batch["ids"][0, ..., 0], nearest)
    np.testing.assert_allclose(batch["target"][0, ..., :1] * 255, GREY, atol=1e-3)
