"""Antialiased resizing and cropping of photographs, compared with Pillow on the originals."""

import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

import pipelines
from pipelines.data.reader import Reader
from pipelines.datasets import ImageFolder
from pipelines.loading import pipeline
from pipelines.transforms import Draw, Frame, RandomResizedCrop
from tests import making
from tests.driving import assert_same, joined, load

PLAIN = ("dataset.val_fraction=0", "loader.shuffle=false", "dataset.normalization=raw")
CROP = "+aug.crop={_target_:pipelines.transforms.RandomResizedCrop}"


def whole(dataset, root, *overrides):
    return joined(load(dataset, root, *PLAIN, *overrides).batches("train", epochs=1))


def upright(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def resized(image, size, box=None):
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))


def centred(image, side):
    width, height = (length * side // min(image.size) for length in image.size)
    top, left = (height - side) // 2, (width - side) // 2
    return resized(image, (width, height))[top : top + side, left : left + side]


def random_crops(images, side):
    crop = RandomResizedCrop()
    uniform = Draw(0, 0, len(images)).fork("crop").uniform(shape=[crop.num_uniforms]).numpy()
    sizes = np.array([image.size[::-1] for image in images])
    windows = crop.sample_windows(uniform, sizes, Frame(size=(side, side))).tolist()
    return [
        resized(image.crop((left, top, left + width, top + height)), (side, side))
        for image, (top, left, height, width) in zip(images, windows, strict=True)
    ]


def decibels(ours, theirs):
    errors = np.square(ours - np.array(theirs)).mean(axis=(1, 2, 3))
    return 10 * np.log10(255**2 / errors.clip(1e-6))


def test_resized_and_cropped_real_photographs_match_pillow(real_data):
    root = real_data / "image_list/images"
    images = [upright(path) for path in sorted(root.iterdir())]
    plain, cropped = (
        whole("image_folder", root, *o)["image"] for o in (["aug=none"], ["aug.recipe.flip=null"])
    )
    assert decibels(plain, [centred(image, 224) for image in images]).min() > 38
    assert np.median(decibels(cropped, random_crops(images, 224))) > 45


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Sides that no reduction divides, in every orientation, and as a PNG and in grey."""
    root, exif = tmp_path_factory.mktemp("large"), Image.Exif()
    pixels = np.asarray(Image.fromarray(making.noise(60, 80, 3)).resize((545, 401)))
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        making.save(root / f"{orientation}.jpg", pixels, exif=exif, quality=95, subsampling=0)
    making.save(root / "grey.jpg", pixels[..., 0], quality=95)
    making.save(root / "z.png", pixels, exif=exif)
    names = sorted(path.name for path in root.iterdir())
    (root / "train.txt").write_text("".join(f"{name} 0\n" for name in names))
    return root, [upright(root / name) for name in names]


@pytest.mark.parametrize(
    ("dataset", "overrides", "reference"),
    [
        ("image_folder", ["dataset.size=32"], lambda images: [centred(i, 32) for i in images]),
        (
            "image_folder",
            ["dataset.size=32", CROP],
            lambda images: random_crops(images, 32),
        ),
        (
            "image_list",
            ["dataset.load_size=36", "dataset.crop_size=32"],
            lambda images: [resized(image, (36, 36))[2:34, 2:34] for image in images],
        ),
        (
            "image_list",
            ["dataset.load_size=36", "dataset.crop_size=32", CROP],
            lambda images: random_crops(images, 32),
        ),
    ],
    ids=["folder", "folder cropped", "list", "list cropped"],
)
def test_decoding_at_a_reduced_size_does_not_shift_pixels(large, dataset, overrides, reference):
    root, images = large
    cached, uncached = (
        whole(dataset, root, "aug=none", *overrides, f"loader.cache={c}") for c in (True, False)
    )
    assert_same(cached, uncached)
    found = decibels(cached["image"], reference(images))
    assert np.median(found) > (33 if CROP in overrides else 42)
    assert found.min() > (27 if CROP in overrides else 42)


def test_fine_stripes_are_antialiased_in_loading_and_in_the_exported_steps(tmp_path):
    path = making.save(tmp_path / "a.png", np.tile(np.uint8([0, 255]), (333, 250)))
    sized = ("dataset.size=100", "dataset.normalization=raw")
    for off in ((), ("dataset.compat=tf1",)):
        loaded = whole("image_folder", tmp_path, "aug=none", *sized, *off)["image"][0]
        assert np.ptp(loaded) > 150 if off else np.ptp(loaded) < 25
        np.testing.assert_allclose(pipelines.read_image(path, *sized, *off), loaded, atol=1)


@pytest.mark.parametrize("overrides", [["dataset.resize=longer"], ["dataset.scale=0.25"]])
def test_a_window_past_the_image_edge_is_padded_with_black(tmp_path, overrides):
    path = making.save(tmp_path / "a.png", making.noise(36, 64, 3))
    sized = ("dataset.size=16", "dataset.normalization=raw", *overrides)
    expected = np.pad(resized(upright(path), (16, 9)), [(3, 4), (0, 0), (0, 0)])
    np.testing.assert_allclose(
        whole("image_folder", tmp_path, "aug=none", *sized)["image"][0], expected, atol=1
    )
    np.testing.assert_allclose(pipelines.read_image(path, *sized), expected, atol=1)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(3024, 4032), (2592, 4608)])
def test_twelve_megapixels_take_under_3_mb_in_the_cache(tmp_path, own_cache, size):
    making.save(tmp_path / "data/a.jpg", making.smooth(*size))
    whole("image_folder", tmp_path / "data")
    assert 2e6 < next(own_cache.glob("decoded/*/image.bin")).stat().st_size < 3e6


def test_a_very_thin_image_needs_only_the_memory_of_its_frame(tmp_path):
    sliver = making.noise(1, 2900, 3)
    making.save(tmp_path / "a.png", sliver)
    pipe = load("image_folder", tmp_path, *PLAIN, "aug=none")
    tracemalloc.start()
    [image] = joined(pipe.batches("train", epochs=1))["image"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    np.testing.assert_allclose(image[0, [0, -1]], sliver[0, 1449:1451], atol=1)


class Wrapping(ImageFolder):
    def read(self, root):
        source = super().read(root)["train"]
        return {"train": replace(source, load=lambda i: {"image": 255 - source.load(i)["image"]})}


def test_a_subclass_that_wraps_the_load_gets_resized_images(tmp_path):
    path = making.save(tmp_path / "a.png", making.noise(40, 50, 3))
    own = (f"dataset._target_={__name__}.Wrapping", "aug=none", "dataset.size=16")
    np.testing.assert_allclose(
        whole("image_folder", tmp_path, *own)["image"][0], 255 - centred(upright(path), 16), atol=1
    )


def test_loading_one_batch_on_many_cores_gives_the_same_batch(large, monkeypatch):
    settings = ("dataset.size=16", "loader.cache=false", "batch_size=10")
    settings += ("dataset.white_level=255",)  # so that no image is loaded to find the set's kind
    expected = whole("image_folder", large[0], *settings)
    together, load_example = threading.Barrier(10, timeout=20), Reader.load

    def waiting(dataset, *example):
        together.wait()
        return load_example(dataset, *example)

    monkeypatch.setattr(pipeline, "count_cores", lambda: 160)
    monkeypatch.setattr(Reader, "load", waiting)
    assert_same(whole("image_folder", large[0], *settings), expected)
