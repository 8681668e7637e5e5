"""Pairs, masks and tables in the layouts of published datasets and annotation tools."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile

from pipelines import UserError
from tests import making
from tests.datasets.test_remedies import (
    PLAIN,
    STRIPES,
    labels,
    listed,
    mask_rows,
    masks,
    table,
    tags,
)
from tests.driving import column, load, read_whole


def numbered(root, patterns, splits=("train", "val")):
    """Write images whose grey level encodes kind, split and index. Later kinds are decoys."""
    for kind, pattern in enumerate(patterns.split()):
        for place, split in enumerate(splits):
            for at in (1, 2, 3):
                level = 10 * kind + 3 * place + at
                making.save_apart(
                    root / pattern.format(s=split, n=at), np.full((8, 8), level, np.uint8)
                )


def levels(pipe, split, *fields):
    batch = read_whole(pipe, split)
    return [batch[field][:, 0, 0, 0].tolist() for field in fields]


@pytest.mark.parametrize(
    "patterns",
    [
        "{s}/input/rain-{n}.png {s}/target/norain-{n}.png",
        "{s}/lq/low{n}.png {s}/hq/normal{n}_v2.png",
        "{s}/{n}_noisy.png {s}/{n}_clean.png",
        "{s}/{n}.png {s}/gt_{n}.png",
        "{s}/scene{n}/{n}_NOISY_SRGB_010.PNG {s}/scene{n}/{n}_GT_SRGB_010.PNG",
        "{s}/GOPR{n}/blur/1.png {s}/GOPR{n}/sharp/1.png {s}/GOPR{n}/blur_gamma/1.png",
        "low_res/{s}/{n}.png high_res/{s}/{n}.png",
        "{s}/{s}_blur/000/{n}.png {s}/{s}_sharp/000/{n}.png",
        "lr/{s}/{n}.png hr/{s}/{n}.png lr/{s}_extra/{n}.png hr/{s}_extra/{n}.png",
    ],
)
def test_inputs_are_matched_with_targets_in_published_layouts(tmp_path, patterns):
    numbered(tmp_path, patterns)
    pipe = load("image_pairs", tmp_path, *PLAIN)
    assert levels(pipe, "train", "input", "target") == [[1, 2, 3], [11, 12, 13]]
    assert levels(pipe, "val", "input", "target") == [[4, 5, 6], [14, 15, 16]]


def test_several_inputs_can_share_a_target(tmp_path):
    numbered(tmp_path, "{s}/hazy/{n}_1_0.91.png {s}/clear/{n}.png {s}/hazy/{n}_2_0.8.png")
    found = levels(load("image_pairs", tmp_path, *PLAIN), "val", "input", "target")
    assert found == [[4, 24, 5, 25, 6, 26], [14, 14, 15, 15, 16, 16]]


@pytest.mark.parametrize(
    ("dataset", "patterns", "setting"),
    [
        (
            "image_masks",
            "{s}/images/{n}.png {s}/1st_manual/{n}.png {s}/mask/{n}.png",
            "mask_dir=1st_manual",
        ),
        ("image_masks", "{s}/a{n}.png {s}/a{n}_1stHO.png {s}/a{n}_2ndHO.png", "mask_suffix=_1stHO"),
        (
            "degraded",
            "{s}/noisy15/{n}.png {s}/kodak/{n}.png {s}/noisy25/{n}.png",
            "target_dir=kodak",
        ),
    ],
)
def test_a_second_kind_of_file_gets_an_error_that_names_the_setting(
    tmp_path, dataset, patterns, setting
):
    numbered(tmp_path, patterns)
    with pytest.raises(UserError, match=setting.partition("=")[0]):
        load(dataset, tmp_path, *PLAIN)
    pipe = load(dataset, tmp_path, *PLAIN, f"dataset.{setting}")
    assert levels(pipe, "train", pipe.schema.image_names[1]) == [[11, 12, 13]]


@pytest.mark.parametrize(
    ("text", "stored", "expected"),
    [
        ("road,255,255,255\nsky,0,0,0", np.uint8([0, 255, 0]), ["sky", "road", "sky"]),
        ("a,0,0,0\nb,128,128,128\nc,255,255,255", np.uint8([0, 128, 255]), [*"abc"]),
        (
            "name,b,g,r\nsky,255,0,0\nfire,0,0,255",
            np.eye(3, dtype="uint8")[[0, 2, 2]] * 255,
            ["fire", "sky", "sky"],
        ),
        ("cat 1\nsea lion 2\nsky 0", np.uint8([0, 1, 2]), ["sky", "cat", "sea lion"]),
        ("grade 3\ngrade 1\ngrade 2", np.uint8([0, 1, 2]), ["grade 3", "grade 1", "grade 2"]),
        ("Pixel Value, Class\n0, sky\n1, 0\n2, 1", np.uint8([0, 1, 2]), ["sky", "0", "1"]),
        ("id,description,by\n2.0,c,x\n0,a,y\n1,b,z", np.uint8([0, 1, 2]), [*"abc"]),
    ],
)
def test_class_files_name_the_mask_values(tmp_path, text, stored, expected):
    masks(stored[STRIPES])(tmp_path)
    (tmp_path / "class_dict.csv").write_text(text)
    assert mask_rows(load("image_masks", tmp_path, *PLAIN))[0][:3] == expected


@pytest.mark.parametrize(
    "cells",
    [("[0, 1, 1]", "[1, 0, 0]"), ("0 1.0 1", "1 0 0"), ("(1, 2)", "(0,)"), ("c(1, 2)", "{0}")],
)
def test_tags_can_be_multi_hot_vectors_or_indices(tmp_path, cells):
    table(*(f'"{cell}"' for cell in cells))(tmp_path)
    assert tags(load("image_table", tmp_path, *PLAIN, "task=multilabel")) == [["1", "2"], ["0"]]


def test_the_eval_folder_of_the_lol_dataset_is_val(tmp_path):
    numbered(tmp_path, "{s}/low/{n}.png {s}/high/{n}.png", ("our485", "eval15"))
    pipe = load("image_pairs", tmp_path, *PLAIN)
    assert levels(pipe, "train", "target") + levels(pipe, "val", "input") == [
        [11, 12, 13],
        [4, 5, 6],
    ]


@pytest.mark.parametrize(
    "patterns",
    [
        "{s}/{n}.jpg {s}/{n}.png",
        "{s}/image_{n}.png {s}/mask_{n}.png",
        "{s}/{n}_sat.png {s}/{n}_mask.png",
        "{s}/images/im{n}.png {s}/masks/gt{n}.png",
        "{s}/{n}.png {s}annot/{n}.png",
        "ISIC_{s}_Input/{n}.png ISIC_{s}_GroundTruth/{n}_segmentation.png",
        "{s}/case{n}/image.png {s}/case{n}/label.png",
        "{s}/case{n}/images/a.png {s}/case{n}/masks/a.png",
        "leftImg8bit/{s}/ulm/ulm_{n}_leftImg8bit.png gtFine/{s}/ulm/ulm_{n}_gtFine_labelIds.png "
        "gtFine/{s}/ulm/ulm_{n}_gtFine_color.png gtFine/{s}/ulm/ulm_{n}_gtFine_instanceIds.png",
    ],
)
def test_images_are_matched_with_masks_in_published_layouts(tmp_path, patterns):
    numbered(tmp_path, patterns)
    assert levels(load("image_masks", tmp_path, *PLAIN), "val", "image", "mask") == [
        [4, 5, 6],
        [14, 15, 16],
    ]


@pytest.mark.parametrize(
    "patterns",
    [
        "{s}/LR/{n}.png {s}/HR/{n}.png",
        "DIV2K_{s}_LR_bicubic/X4/{n}x4.png DIV2K_{s}_HR/{n}.png",
        "{s}/img_{n}_LR.png {s}/img_{n}_HR.png",
    ],
)
def test_degraded_uses_only_the_clean_images_of_pairs(tmp_path, patterns):
    numbered(tmp_path, patterns)
    assert levels(load("degraded", tmp_path, *PLAIN), "train", "target") == [[11, 12, 13]]


def test_degraded_keeps_photographs_whose_names_only_resemble_a_pair(tmp_path):
    numbered(tmp_path, "{s}/sharp_{n}.png {s}/spoon_{n}.png")
    assert load("degraded", tmp_path, *PLAIN).count("train") == 6


@pytest.mark.parametrize("line", ["{}", "{}.jpg", "JPEGImages\\{0}.jpg SegmentationClass\\{0}.png"])
def test_split_lists_from_annotation_tools_are_obeyed(tmp_path, line):
    masks(*[STRIPES] * 4, names="JPEGImages/a{0}.jpg SegmentationClass/a{0}.png")(tmp_path)
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for name, numbers in (
        ("Training set", "03"),
        ("Validation", "1"),
        ("Test", "2"),
        ("trainval", "013"),
    ):
        (lists / f"{name}.txt").write_text(
            "".join(line.format(f"a{at}") + "\r\n" for at in numbers)
        )
    pipe = load("image_masks", tmp_path, *PLAIN)
    found = [
        [path[-5] for path in column(pipe, split, "path")] for split in ("train", "val", "test")
    ]
    assert found == [["0", "3"], ["1"], ["2"]]


def test_class_files_in_each_split_must_agree(tmp_path):
    for split in ("train", "valid"):
        masks(STRIPES, names=f"{split}/{{0}}.jpg {split}/{{0}}_mask.png")(tmp_path)
        (tmp_path / split / "_classes.csv").write_text(
            "Pixel Value, Class\n0, sky\n1, road\n2, kerb\n"
        )
    assert mask_rows(load("image_masks", tmp_path, *PLAIN)) == [["sky", "road", "kerb", "kerb"]]
    (tmp_path / "valid/_classes.csv").write_text("0, sky\n1, kerb\n2, road\n")
    with pytest.raises(UserError, match="its classes are not those of"):
        load("image_masks", tmp_path, *PLAIN)


@pytest.mark.parametrize(
    ("stored", "names", "settings", "expected", "classes"),
    [
        (np.uint8([0, 38, 75]), "", [], ["0", "38", "75"], 3),
        (np.uint16([0, 255, 1000]), "", [], ["0", "255", "1000"], 3),
        (np.uint16([7100, 600, 100]), "100 tree\n600 log\n7100 sky", [], ["sky", "log", "tree"], 3),
        (np.uint16([0, 1, 65535]), "", [], ["0", "1", None], 2),
        (np.uint16([0, 1, 65535]), "", ["dataset.ignore_index=65535"], ["0", "1", None], 2),
        (np.int32([0, 1, -1]), "", [], ["0", "1", None], 2),
        (np.int8([0, 1, -1]), "", ["dataset.ignore_index=-1"], ["0", "1", None], 2),
        (np.float32([0, 1, -1]), "", [], ["0", "1", None], 2),
        (np.uint8([0, 1, 2]), "sky\nroad\nVoid", [], ["sky", "road", None], 2),
        (np.uint8([0, 1, 2]), "void\nsky\nroad", [], [None, "sky", "road"], 3),
    ],
)
def test_mask_values_become_classes(tmp_path, stored, names, settings, expected, classes):
    making.save(tmp_path / "images/a.png", making.noise(8, 8, 3))
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "masks/a.tif", stored[STRIPES])
    (tmp_path / ("classes.txt" if names else "notes.txt")).write_text(names)
    pipe = load("image_masks", tmp_path, *PLAIN, *settings)
    assert (mask_rows(pipe)[0][:3], len(pipe.schema.classes)) == (expected, classes)


@pytest.mark.parametrize("orientation", [3, 6])
def test_tiff_orientation_applies_to_both_image_and_mask(tmp_path, orientation):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(
            tmp_path / folder / "a.tif", STRIPES[:6], extratags=[(274, "H", 1, orientation, True)]
        )
    example = load("image_masks", tmp_path, *PLAIN).data.load(0)
    for field in ("image", "mask"):
        np.testing.assert_array_equal(
            example[field][..., 0], np.rot90(STRIPES[:6], {3: 2, 6: -1}[orientation])
        )


def test_a_table_may_have_a_row_for_each_tag(tmp_path):
    table("sea lion", "sun", "sun", "rain", files="0011")(tmp_path)
    pipe = load("image_table", tmp_path, *PLAIN, "task=multilabel")
    assert tags(pipe) == [["sea lion", "sun"], ["rain", "sun"]]
    listed("train.csv", "image,label,Confidence\n", "sea,1", "sun,0", files="00")(tmp_path)
    with pytest.raises(UserError, match="Confidence says that the image lacks the tag"):
        load("image_table", tmp_path, *PLAIN, "task=multilabel")


@pytest.mark.parametrize(
    "form",
    [
        json.dumps,
        repr,
        lambda names: json.dumps({"choices": names}) if names[1:] else "".join(names),
        lambda names: repr({"choices": names}),
        lambda names: repr(tuple(names)),
        lambda names: str(np.array(names)),
        lambda names: "c(" + json.dumps(names, ensure_ascii=False)[1:-1] + ")",
    ],
)
def test_a_cell_may_hold_a_list_of_tags(tmp_path, form):
    def write(*lists):
        table(*('"' + form(each).replace('"', '""') + '"' for each in lists))(tmp_path)

    write(*(own := [["café", "it's wet, cold"], ["sea lion"], []]))
    assert tags(load("image_table", tmp_path, *PLAIN, "task=multilabel")) == own
    with pytest.raises(UserError, match=r"row 2: it has several labels.*task=multilabel"):
        load("image_table", tmp_path, *PLAIN)
    write(["sea lion"], ["café"])
    assert labels(load("image_table", tmp_path, *PLAIN)) == ["sea lion", "café"]


@pytest.mark.parametrize("cell", ['[{"x": 1, "labels": ["a"]}]', '{"a": true}', "{'a': 1, 'b': 0}"])
def test_json_cells_that_are_not_tag_lists_are_rejected(tmp_path, cell):
    table('"' + cell.replace('"', '""') + '"', "b")(tmp_path)
    with pytest.raises(UserError, match=r"row 2: .* is JSON"):
        load("image_table", tmp_path, *PLAIN)


@pytest.mark.parametrize(
    ("dataset", "name", "settings"),
    [
        ("image_table", "metadata.csv", []),
        ("image_table", "metadata.csv", ["dataset.train_list=*/metadata.csv"]),
        ("image_list", "list.txt", ["dataset.train_list=day*/list.txt"]),
    ],
)
def test_a_table_in_each_folder_refers_to_its_own_images(tmp_path, dataset, name, settings):
    for day in (1, 2):
        making.save(tmp_path / f"day{day}/0.png", np.full((8, 8), day, np.uint8))
        (tmp_path / f"day{day}/{name}").write_text(f"file_name,label\n0.png,{day}\n")
    pipe = load(dataset, tmp_path, *PLAIN, *settings)
    assert (levels(pipe, "train", "image"), labels(pipe)) == ([[1, 2]], ["1", "2"])
    assert column(pipe, "train", "path") == ["day1/0.png", "day2/0.png"]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (["Apple", "Apple Red", "Pear", "Pear Red"],) * 2,
        (
            ["crane", "Cardigan", "cardigan", "crane"],
            ["crane (0)", "Cardigan", "cardigan", "crane (3)"],
        ),
    ],
)
def test_hugging_face_class_names_are_kept_and_other_columns_are_ignored(
    tmp_path, stated, expected
):
    columns = {
        "image": [{"bytes": making.encoded(making.noise(8, 8, 3)), "path": "a.png"}] * 4,
        "label": [0, 1, 2, 3],
        "boxes": [[[1, 2]], [], [], None],
        "objects": [{"names": ["a"], "area": [1.5]}] * 4,
        "crops": [[b"\xff"]] * 4,
    }
    features = {
        "label": {"names": stated},
        "objects": {"names": {"_type": "List"}},
        "boxes": [[{}]],
    }
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(about), tmp_path / "train.parquet")
    assert labels(load("image_table", tmp_path, *PLAIN)) == expected
