"""Tables of run-length encoded (RLE) masks, as in Kaggle competitions."""

import itertools

import numpy as np
import pytest

from pipelines import UserError
from pipelines.io import run_lengths
from tests.driving import load
from tests.making import noise, save

MASKS = {"a": noise(6, 9) % 3, "b": np.zeros((6, 9), np.uint8), "007": noise(5, 4) % 2 * 2}


def as_runs(inside):
    """Encode a mask pixel by pixel, down each column, as a reference."""
    words, at = [], 1
    for value, run in itertools.groupby(row[x] for x in range(len(inside[0])) for row in inside):
        length = len(list(run))
        words, at = words + [at, length] * bool(value), at + length
    return " ".join(map(str, words))


def written(root, lines, folder="train_images", name="train.csv"):
    for stem, mask in MASKS.items():
        save(root / folder / f"{stem}.png", noise(*mask.shape, 3))
    save(root / "test_images/t.png", noise(6, 9, 3))
    (root / "sample_submission.csv").write_text("ImageId,EncodedPixels\nt.png,1 5\n")
    (root / name).write_text("\n".join(lines))
    return root


def masks_of(root, *overrides):
    data = load("image_masks", root, "dataset.val_fraction=0", *overrides).data
    stems = (name.rpartition("/")[2].removesuffix(".png") for name in data.table.names)
    return data.schema.output_names, {
        k: data.load(at)["mask"][..., 0].tolist() for at, k in enumerate(stems)
    }


BY_CLASS = [(stem, at, as_runs(mask == at)) for stem, mask in MASKS.items() for at in (1, 2)]


@pytest.mark.parametrize(
    "lines",
    [
        [
            "ImageId,ClassId,EncodedPixels",
            *(f"{k}.png,{at},{runs}" for k, at, runs in BY_CLASS if runs),
        ],
        ["ImageId_ClassId,EncodedPixels", *(f"{k}.png_{at},{runs}" for k, at, runs in BY_CLASS)],
        [",id,class,segmentation", *(f"9,{k},{at}.0,{runs or 'nan'}" for k, at, runs in BY_CLASS)],
        ["\ufeffrle;label;image\r", *(f'"{runs}";{at};{k}.png\r' for k, at, runs in BY_CLASS)],
    ],
    ids=["only flaws", "joined ids", "pandas", "excel"],
)
def test_each_competition_table_format_gives_the_same_masks(tmp_path, lines):
    expected = {stem: mask.tolist() for stem, mask in MASKS.items()}
    assert masks_of(written(tmp_path, lines)) == (("background", "1", "2"), expected)


def test_object_rows_without_a_class_become_foreground(tmp_path):
    lines = ["img,rle_mask", *(f"{k}.png,{runs}" for k, _, runs in BY_CLASS)]
    expected = {stem: (mask > 0).astype(int).tolist() for stem, mask in MASKS.items()}
    found = masks_of(written(tmp_path, lines, "train", "train_masks.csv"))
    assert found == (("background", "foreground"), expected)


def test_unlisted_images_that_may_be_test_are_not_treated_as_empty(tmp_path, caplog):
    _, masks = masks_of(written(tmp_path, ["id,rle", "a,1 2"], "images"))
    assert list(masks) == ["a"]
    assert "2 image(s) have no row" in caplog.text


@pytest.mark.parametrize(
    ("runs", "told"),
    [
        ("0 3", "count from 1"),
        ("1 3 5", "not pairs"),
        ("9 3 2 4", "before the last"),
        ("50 6", "pixel 55, and the image is 9x6"),
    ],
)
def test_invalid_run_lengths_are_reported_with_their_row(tmp_path, runs, told):
    lines = ["id,rle", "b,1 2", f"a,{runs}", "007,3 4"]
    with pytest.raises(UserError, match=rf"train\.csv, row 3: .*{told}"):
        masks_of(written(tmp_path, lines))


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (2, 1100)])
def test_encoding_is_correct_across_strip_boundaries(shape):
    for mask in (noise(*shape) // 200, noise(*shape) // 200 ^ 1, np.ones(shape), np.zeros(shape)):
        assert run_lengths.encode_mask(mask[..., None], 1, False) == as_runs(mask == 1)
        assert run_lengths.encode_mask(mask.T[..., None], 1, True) == as_runs(mask == 1)


def test_row_major_run_lengths_are_detected(tmp_path):
    mask = np.zeros((64, 96), int)
    mask[10:40, 20:50] = 1
    save(tmp_path / "train_images/a.png", noise(64, 96, 3))
    (tmp_path / "train.csv").write_text(f"id,rle\na,{as_runs(mask)}")
    assert masks_of(tmp_path)[1] == {"a": mask.tolist()}
    (tmp_path / "train.csv").write_text(f"id,rle\na,{as_runs(mask.T)}")
    with pytest.raises(UserError, match=r"dataset\.run_order=rows"):
        masks_of(tmp_path)
    assert masks_of(tmp_path, "dataset.run_order=rows")[1] == {"a": mask.tolist()}
