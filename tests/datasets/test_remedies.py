"""Ambiguous data is rejected, and each setting that the error suggests does what it promises."""

import re

import numpy as np
import pytest
from PIL import Image

from pipelines import UserError
from tests import making
from tests.driving import column, load, read_whole

PLAIN = ("dataset.val_fraction=0", "loader.cache=false", "dataset.size=8")
STRIPES = np.tile(np.repeat(np.uint8([0, 1, 2, 2]), 2), (8, 1))


def listed(name, header, *cells, files="0123"):
    def make(root):
        for seed, file in enumerate(files):
            making.save(root / f"{file}.png", making.noise(8, 8, 3, seed=seed))
        lines = (f"{file}.png,{cell}\n" for file, cell in zip(files, cells, strict=False))
        (root / name).write_text(header + "".join(lines))

    return make


def table(*cells, **options):
    return listed("train.csv", "image,label\n", *cells, **options)


def masks(*images, names="images/{0}.jpg masks/{0}.png"):
    def make(root):
        for at, image in enumerate(images):
            photo, mask = names.format(at).split()
            making.save_apart(root / photo, making.noise(8, 8, 3))
            (root / mask).parent.mkdir(exist_ok=True)
            (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(root / mask)

    return make


def files(*names):
    def make(root):
        for at, name in enumerate(names):
            making.save(root / name, np.full((8, 8), at, np.uint8))

    return make


def paletted(indices, *colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


def swapped(header):
    def make(root):
        files("sharp/a.png", "blurred/a.png")(root)
        (root / "train_pair.lst").write_text(f"{header}sharp/a.png,blurred/a.png\n")

    return make


def labels(pipe):
    return [pipe.schema.classes[at] for at in column(pipe, "train", "label")]


def tags(pipe):
    names = np.array(pipe.schema.fields["tags"].classes)
    return [list(names[np.array(own) > 0]) for own in column(pipe, "train", "tags")]


def mask_rows(pipe):
    names = dict(enumerate(pipe.schema.classes))
    return [[names.get(at) for at in own[0, ::2, 0]] for own in read_whole(pipe, "train")["mask"]]


def first_pair(pipe):
    return [int(read_whole(pipe, "train")[name].max()) for name in ("input", "target")]


def points(pipe):
    return (
        np.nan_to_num(pipe.data.table.annotations.values[0].astype(float), nan=-9)
        .round(2)
        .ravel()
        .tolist()
    )


BLACK, RED, GREEN = (0, 0, 0), (255, 0, 0), (0, 255, 0)
BOXED = "0.1,0.1,0.9,0.9,0.2,0.3,0.5,0.6"
# The dataset, its files, what is looked at, and what each offered setting must give.
CASES = {
    "CAT beside cat": (
        *("image_table", table("CAT", "cat", "dog", "Cat."), labels),
        {
            "similar_classes=merge": ["cat", "cat", "dog", "cat"],
            "similar_classes=keep": ["CAT", "cat", "dog", "Cat."],
        },
    ),
    "tags in two spellings": (
        *("image_table task=multilabel", table("Sea|sun", "sea", "sun", "sea|Sea"), tags),
        {"similar_classes=merge": [["sea", "sun"], ["sea"], ["sun"], ["sea"]]},
    ),
    "folders in two spellings": (
        *("image_folder", files("sea lion/a.png", "Sea_Lion/a.png"), labels),
        {"similar_classes=merge": ["sea lion"] * 2},
    ),
    "None among numbers": (
        *("image_table", table(0, 1, "None", "1.0"), labels),
        {"mixed_labels=true": ["0", "1", "None", "1"]},
    ),
    "a word among numbers": (
        *("image_table", table(0, 1, "#DIV/0!"), labels),
        {"mixed_labels=true": ["0", "1", "#DIV/0!"]},
    ),
    "nan among names": (
        "image_table",
        table("a", "nan"),
        labels,
        {"mixed_labels=true": ["a", "nan"]},
    ),
    "nan for no tags": (
        *("image_table task=multilabel", table("a b", "nan"), tags),
        {"mixed_labels=true": [["a", "b"], ["nan"]]},
    ),
    "one image with two classes": (
        *("image_table", table("a", "b", files="00"), labels),
        {"repeated_images=keep": ["a", "b"]},
    ),
    "one listed image with two classes": (
        *("image_list", listed("train.txt", "", "a", "b", files="00"), labels),
        {"repeated_images=keep": ["a", "b"]},
    ),
    "a list of several labels each": (
        *("image_list", listed("train.txt", "", "a|b", "a", "b", "a"), labels),
        {"tag_separator=none": ["a|b", "a", "b", "a"]},
    ),
    "swapped names": (
        "edof_pairs",
        swapped(""),
        first_pair,
        {"first_column=target": [1, 0], "first_column=input": [0, 1]},
    ),
    "a swapped header": (
        "edof_pairs",
        swapped("target,input\n"),
        first_pair,
        {"first_column=target": [1, 0]},
    ),
    "points at 0, 0": (
        *("landmarks", listed("train.txt", "", "0,0,0.5,0.5,0,0.0"), points),
        {"missing_point=0": [-9, -9, 0.5, 0.5, -9, -9], "missing_point=-1": [0, 0, 0.5, 0.5, 0, 0]},
    ),
    "a box before the points": (
        *("landmarks", listed("train.txt", "", *[BOXED] * 4), points),
        {"skip_columns=4": [0.2, 0.3, 0.5, 0.6], "skip_columns=0": [*map(float, BOXED.split(","))]},
    ),
    "palettes that differ": (
        "image_masks",
        masks(paletted(STRIPES % 2, BLACK, RED), paletted(STRIPES % 2, RED, BLACK)),
        mask_rows,
        {
            "mask_values=indices": [[*"0100"]] * 2,
            "mask_values=colours": [
                ["0", "#ff0000", "0", "0"],
                ["#ff0000", "0", "#ff0000", "#ff0000"],
            ],
        },
    ),
    "palettes without their unused colours": (
        *(
            "image_masks",
            masks(*(paletted(STRIPES % 2, BLACK, each) for each in (RED, GREEN))),
            mask_rows,
        ),
        {"mask_values=colours": [["0", "#ff0000", "0", "0"], ["0", "#00ff00", "0", "0"]]},
    ),
    "an optimized grey mask": (
        *("image_masks", masks(paletted(STRIPES, BLACK, [7] * 3, [255] * 3)), mask_rows),
        {"mask_values=colours": [["0", "7", None, None]], "mask_values=indices": [[*"0122"]]},
    ),
    "colours with no table": (
        *("image_masks", masks(np.uint8([BLACK, RED, [255] * 3])[STRIPES]), mask_rows),
        {"mask_values=colours": [["0", "#ff0000", "255", "255"]]},
    ),
    "black, grey and white": (
        *("image_masks", masks(np.uint8([0, 128, 255])[STRIPES]), mask_rows),
        {
            "ignore_index=255": [["0", "128", None, None]],
            "ignore_index=-1": [["0", "128", "255", "255"]],
            "mask_threshold=128": [["background", *["foreground"] * 3]],
        },
    ),
    "a foreground saved as 1 and as 255": (
        *("image_masks", masks(STRIPES // 2, STRIPES % 2 * 255), mask_rows),
        {
            "mask_threshold=1": [
                ["background"] * 2 + ["foreground"] * 2,
                ["background", "foreground", "background", "background"],
            ],
            "ignore_index=255": [[*"0011"], ["0", None, "0", "0"]],
        },
    ),
}


def refusal(root, dataset, *settings):
    dataset, *more = dataset.split()
    with pytest.raises(UserError) as refused:
        read_whole(load(dataset, root, *PLAIN, *more, *settings), "train")
    return str(refused.value)


@pytest.mark.parametrize("name", CASES)
def test_each_suggested_setting_gives_the_promised_result(tmp_path, name):
    dataset, make, look, remedies = CASES[name]
    make(tmp_path)
    message, (dataset, *more) = refusal(tmp_path, dataset), dataset.split()
    for setting, expected in remedies.items():
        key, value = setting.split("=")
        assert re.search(rf"dataset\.{key}=(.* )?{value}\b", message), message
        assert look(load(dataset, tmp_path, *PLAIN, *more, f"dataset.{setting}")) == expected


@pytest.mark.parametrize("top", ["", "unpacked/"])
@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (("high_iso/a.png", "low_iso/a.png"), ("input_dir=high_iso", "target_dir=low_iso")),
        (("iso_high/a.png", "iso_low/a.png"), ("input_dir=iso_high", "target_dir=iso_low")),
        (("s1/A/a.png", "s1/B/a.png"), ("input_dir=A", "target_dir=B")),
        (("lr_bicubic/a.png", "hr/a.png", "lr_unknown/a.png"), ("input_dir=lr_bicubic",)),
        (("a_1.png", "a_2.png"), ("target_suffix=_2",)),
    ],
)
def test_pairs_with_unclear_names_load_with_the_suggested_settings(tmp_path, top, names, settings):
    files(*(top + name for name in names))(tmp_path)
    message = refusal(tmp_path, "image_pairs")
    assert all(f"dataset.{each.partition('=')[0]}" in message for each in settings)
    pipe = load("image_pairs", tmp_path, *PLAIN, *(f"dataset.{each}" for each in settings))
    assert first_pair(pipe) == [0, 1]


def test_mask_suffix_chooses_among_several_masks_of_an_image(tmp_path):
    for kind, mask in (("things", STRIPES), ("edges", 0 * STRIPES), ("depth", 0 * STRIPES)):
        masks(mask, mask, names=f"images/{{0}}.jpg masks/{{0}}_{kind}.png")(tmp_path)
    assert "dataset.mask_suffix" in refusal(tmp_path, "image_masks")
    pipe = load("image_masks", tmp_path, *PLAIN, "dataset.mask_suffix=_things")
    assert mask_rows(pipe) == [[*"0122"]] * 2


@pytest.mark.parametrize("levels", [(0, 128, 255), (3, 5, 9)])
def test_naming_mask_values_in_classes_txt_works_as_suggested(tmp_path, levels):
    masks(np.uint8(levels)[STRIPES])(tmp_path)
    (tmp_path / "classes.txt").write_text("a\nb\nc")
    assert "in classes.txt, as `ID NAME`" in refusal(tmp_path, "image_masks")
    (tmp_path / "classes.txt").write_text("{} a\n{} b\n{} c".format(*levels))
    assert mask_rows(load("image_masks", tmp_path, *PLAIN)) == [[*"abcc"]]


def test_a_multilabel_list_loads_with_the_suggested_dataset(tmp_path):
    listed("train.txt", "", "a|b", "a", "b", "a")(tmp_path)
    assert "dataset=image_table task=multilabel dataset.train_list=" in refusal(
        tmp_path, "image_list"
    )
    pipe = load("image_table", tmp_path, *PLAIN, "task=multilabel", "dataset.train_list=train.txt")
    assert tags(pipe) == [["a", "b"], ["a"], ["b"], ["a"]]
