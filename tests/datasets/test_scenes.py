"""Scenes: very large images that are read by window."""

import numpy as np
import pytest

from pipelines import UserError
from pipelines.io import decoding
from pipelines.io import tiff as our_tiff
from pipelines.io.decoding import Decoder
from pipelines.standalone.tiles import iterate_tiles
from tests.driving import assert_same, joined, load
from tests.making import noise, save, tiff

HEIGHT, WIDTH = 2100, 2010
RAW = "dataset.normalization=raw"


def places():
    """Each pixel holds its own row and column."""
    return np.dstack(np.indices((HEIGHT, WIDTH), np.uint16))


def flaws():
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[510:514, 1020:1030] = mask[-3:, -3:] = 1
    return mask


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    tiff(root / "train/images/a.tif", places(), tile=(256, 256), compression="zlib")
    tiff(root / "train/masks/a.tif", flaws(), compression="zlib")
    tiff(root / "val/images/b.tif", places())
    save(root / "val/masks/b.png", flaws())
    return root


@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"tile": (48, 80), "compression": "zstd"},
        {"rowsperstrip": 7, "compression": "zstd", "planarconfig": "separate"},
        {"planarconfig": "separate"},
    ],
    ids=str,
)
def test_any_window_matches_the_same_slice_of_the_whole_image(tmp_path, options):
    pixels, random = places(), np.random.default_rng(0)
    tiff(
        tmp_path / "a.tif",
        np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels,
        **options,
    )
    np.save(tmp_path / "a.npy", pixels)
    for name in ("a.tif", "a.npy"):
        scene = Decoder().open(tmp_path / name).pixels
        for top, left, height, width in [*random.integers(1, 2000, (5, 4)), (2099, 2009, 9, 9)]:
            window = slice(top, top + height), slice(left, left + width)
            np.testing.assert_array_equal(scene[window], pixels[window])


@pytest.mark.parametrize("margin", [0, 128, 600])
def test_tiles_hold_each_pixel_once(margin):
    seen = np.zeros((1100, 513), int)
    for tile in iterate_tiles(seen.shape, margin):
        seen[tile.outer][tile.inner] += 1
    assert (seen == 1).all()


def test_a_patch_reads_only_its_own_tiles(root, monkeypatch):
    pipe = load(
        "image_masks", root, RAW, "dataset.size=64", "batch_size=40", "aug.recipe.flip=null"
    )
    areas, usual = [], our_tiff._PageReader.read

    def counted(page, window):
        pixels = usual(page, window)
        areas.extend([pixels[..., 0].size] * (pixels.shape[2] == 2))
        return pixels

    monkeypatch.setattr(our_tiff._PageReader, "read", counted)
    decoding._open_in_place_cached.cache_clear()
    batch = joined(pipe.batches("train", epochs=4))
    assert set(areas) == {64 * 64}
    ys, xs = batch["image"].astype(int).transpose(3, 0, 1, 2)
    np.testing.assert_array_equal(batch["mask"][..., 0], flaws()[ys, xs])
    assert (np.diff(ys, axis=1) == 1).all()
    assert (ys.min((1, 2)) // 512 != ys.max((1, 2)) // 512).any()  # across the edge of a tile
    assert batch["mask"].any((1, 2, 3)).mean() > 0.15  # of 49 pixels in four million


def test_validation_scores_each_pixel_once_in_tiles_with_a_margin(root):
    seen = np.zeros((HEIGHT, WIDTH), int)
    for batch in load("image_masks", root, RAW).batches("val").as_numpy_iterator():
        is_scored = batch["mask"][..., 0] != 255
        ys, xs = batch["image"][is_scored].astype(int).T
        np.testing.assert_array_equal(batch["mask"][is_scored][:, 0], flaws()[ys, xs])
        np.add.at(seen, (ys, xs), 1)
        assert batch["size"].max() > 512
    assert (seen == 1).all()


@pytest.mark.slow
def test_workers_read_the_same_patches(root):
    pipes = [load("image_masks", root, f"loader.workers={count}") for count in (0, 1)]
    assert_same(*(joined(pipe.batches("train").take(2)) for pipe in pipes))
    assert pipes[1].workers.count == 1
    pipes[1].close()


def test_a_scene_stays_in_one_split_and_can_be_mixed_with_small_images(tmp_path):
    for name, side in (("a", 2100), ("b", 2100), ("c", 30)):
        tiff(tmp_path / f"images/{name}.tif", np.zeros((side, side), np.uint8), compression="zlib")
        tiff(tmp_path / f"masks/{name}.tif", np.eye(side, dtype=bool), compression="zlib")
    data = load(
        "image_masks", tmp_path, "dataset.val_fraction=0.5", "dataset.max_pixels=4_000_000"
    ).data
    files = [set(data.table.files[0][rows]) for rows in data.splits.values()]
    assert (len(data.table), files[0] & files[1]) == (2 * 25 + 1, set())
    assert data.schema.pixel_counts == (2 * 2100 * 2099 + 30 * 29, 2 * 2100 + 30)


def test_a_mask_of_another_size_is_rejected_by_name(tmp_path):
    tiff(tmp_path / "images/a.tif", np.zeros((2100, 2100), np.uint16), compression="zlib")
    tiff(tmp_path / "masks/a.tif", np.eye(2101, dtype=np.uint8), compression="zlib")
    with pytest.raises(UserError, match=r"2100x2100 and .*a\.tif is 2101x2101"):
        load("image_masks", tmp_path).load_train_batch(0)


def test_half_of_the_patches_contain_a_tiny_defect_at_any_position(tmp_path):
    for at in range(4):
        mask = np.zeros((300, 400), np.uint8)
        mask[100 + 30 * at, 200] = 255
        save(tmp_path / f"images/{at}.png", noise(300, 400))
        save(tmp_path / f"masks/{at}.png", mask)
    pipe = load(
        "image_masks", tmp_path, "dataset.size=16", "batch_size=600", "dataset.val_fraction=0"
    )
    _, ys, xs, _ = np.nonzero(pipe.load_train_batch(0)["mask"])
    assert len(ys) == pytest.approx(300, abs=40)
    assert set(ys) == set(xs) == set(range(16))
