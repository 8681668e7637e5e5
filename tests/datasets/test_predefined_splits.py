"""Every dataset obeys every way in which its layout can predefine a split."""

import itertools
import re

import numpy as np
import pytest

from pipelines import UserError
from pipelines.config.composing import compose
from pipelines.runs.experiment import Experiment
from tests import making
from tests.boxes import text, xml

# Image n is called img{n}. The splits are interleaved, and differ in size.
SPLIT_OF = dict(enumerate(["val", "train", "test", "train", "train", "val", "train"]))
EXPECTED = {"train": [1, 3, 4, 6], "val": [0, 5], "test": [2]}


def photo(path, number):
    return making.save(path, making.noise(8, 8, 3, seed=number))


def opened(dataset, root, *overrides):
    return Experiment(
        compose([f"dataset={dataset}", f"dataset.root={root}", *overrides])
    ).load_data()


def numbers_by_split(data):
    return {
        split: sorted(int(re.search(r"img(\d+)", data.table.names[row])[1]) for row in rows)
        for split, rows in data.splits.items()
    }


# Each writes one example into a folder, and returns the path of its image.
def in_class_folder(folder, n):
    return photo(folder / f"{'ab'[n % 2]}/img{n}.png", n)


def alone(folder, n):
    return photo(folder / f"img{n}.png", n)


def with_target(folder, n):
    photo(folder / f"target/img{n}.png", 100 + n)
    return photo(folder / f"input/img{n}.png", n)


def with_mask(folder, n):
    making.save(folder / f"masks/img{n}.png", np.eye(8, dtype=np.uint8))
    return photo(folder / f"images/img{n}.png", n)


def with_object_files(folder, n):
    making.save(folder / f"masks/img{n}/0.png", np.eye(8, dtype=np.uint8))
    return photo(folder / f"images/img{n}.png", n)


def with_yolo(folder, n):
    text(folder / f"labels/img{n}.txt", "0 0.1 0.1 0.9 0.1 0.5 0.9")
    return photo(folder / f"images/img{n}.png", n)


def with_voc(folder, n):
    text(folder / f"img{n}.xml", xml([("cat", 1, 1, 6, 6)]))
    return alone(folder, n)


def with_labelme(folder, n):
    shape = {"label": "cat", "shape_type": "polygon", "points": [[1, 1], [6, 1], [4, 6]]}
    text(folder / f"img{n}.json", {"shapes": [shape], "imagePath": f"img{n}.png"})
    return alone(folder, n)


FOLDER_DATASETS = [
    ("image_folder", in_class_folder),
    ("image_folder task=gan", alone),
    ("degraded", alone),
    ("image_pairs", with_target),
    ("image_masks", with_mask),
    ("satellite", with_mask),
    ("image_masks", with_yolo),
    ("image_masks", with_labelme),
    ("image_boxes", with_yolo),
    ("image_boxes", with_voc),
    ("image_boxes", with_labelme),
    ("image_instances", with_mask),
    ("image_instances", with_yolo),
    ("image_instances", with_object_files),
]


def by_folders(root, write):
    for n, split in SPLIT_OF.items():
        write(root / split, n)


def by_folders_with_other_names(root, write):
    names = {"train": "Training", "val": "valid", "test": "testing"}
    for n, split in SPLIT_OF.items():
        write(root / "data" / names[split], n)


def by_lists(root, write, line=lambda path: path, folder="."):
    paths = {n: write(root, n).relative_to(root) for n in SPLIT_OF}
    write(root, 9)  # No list names it, so it is not used.
    for split, numbers in EXPECTED.items():
        text(root / folder / f"{split}.txt", "".join(f"{line(paths[n])}\r\n" for n in numbers))


def by_lists_of_stems(root, write):
    by_lists(root, write, lambda path: path.stem)


def by_lists_against_folders(root, write):
    """Lists come before folders."""
    by_lists(root, lambda root, n: write(root / ("val" if n > 3 else "train"), n))


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS)
@pytest.mark.parametrize(
    "way",
    [
        by_folders,
        by_folders_with_other_names,
        by_lists,
        by_lists_of_stems,
        by_lists_against_folders,
    ],
)
def test_datasets_of_image_files_obey_predefined_splits(tmp_path, dataset, write, way):
    way(tmp_path, write)
    name, *overrides = dataset.split()
    assert numbers_by_split(opened(name, tmp_path, *overrides)) == EXPECTED


# Each dataset's file name for a split, its header, and the cells after an image's path.
TABLE_DATASETS = [
    ("image_table", "{}.csv", "image,label", lambda n: "ab"[n % 2]),
    ("image_masks", "{}.csv", "image,class,rle", lambda n: "1,1 9"),
    ("image_instances", "{}.csv", "image,class,rle", lambda n: "1,1 9"),
    ("image_boxes", "{}.csv", "image,class,xmin,ymin,xmax,ymax", lambda n: "cat,1,1,6,6"),
]
LIST_DATASETS = [
    ("image_list", "{}.txt", "image,label", lambda n: n % 2),
    ("landmarks", "{}.txt", "image,x0,y0,x1,y1", lambda n: "0.2,0.3,0.6,0.7"),
    ("edof_pairs", "{}_pair.lst", "input,target", lambda n: f"targets/{n}.png"),
]


def by_name(root, name, header, row):
    for split, numbers in EXPECTED.items():
        text(root / name.format(split), "\n".join([header, *(row(n, "images") for n in numbers)]))


def by_name_against_folders(root, name, header, row):
    """An annotation's own name comes before its images' folders."""
    by_name(root, name, header, lambda n, _: row(n, "val" if n > 3 else "train"))


def by_column_of_train(root, name, header, row):
    rows = (f"{row(n, 'images')},{split}" for n, split in SPLIT_OF.items())
    text(root / name.format("train"), "\n".join([f"{header},split", *rows]))


def lone_table_by_column(root, name, header, row):
    by_column_of_train(root, "all.csv", header, row)


def lone_table_by_lists(root, name, header, row):
    text(root / "all.csv", "\n".join([header, *(row(n, "images") for n in SPLIT_OF)]))
    for split, numbers in EXPECTED.items():
        text(root / f"splits/{split}.txt", "".join(f"img{n}.png\n" for n in numbers))


def lone_table_by_folders(root, name, header, row):
    text(root / "all.csv", "\n".join([header, *itertools.starmap(row, SPLIT_OF.items())]))


# A list is always named for a split, so only a column can divide it further.
NAMED_WAYS = [by_name, by_name_against_folders, by_column_of_train]
LONE_WAYS = [lone_table_by_column, lone_table_by_lists, lone_table_by_folders]
ROW_CASES = [
    *itertools.product(TABLE_DATASETS + LIST_DATASETS, NAMED_WAYS),
    *itertools.product(TABLE_DATASETS, LONE_WAYS),
]


@pytest.mark.parametrize(
    ("layout", "way"), ROW_CASES, ids=[f"{case[0]}-{way.__name__}" for case, way in ROW_CASES]
)
def test_lists_and_tables_obey_predefined_splits(tmp_path, layout, way):
    dataset, name, header, cells = layout

    def row(n, folder):
        photo(tmp_path / f"{folder}/img{n}.png", n)
        if dataset == "edof_pairs":
            photo(tmp_path / cells(n), 100 + n)
        return f"{folder}/img{n}.png,{cells(n)}"

    way(tmp_path, name, header, row)
    assert numbers_by_split(opened(dataset, tmp_path)) == EXPECTED


def coco(numbers, folder=""):
    shape = {"category_id": 1, "bbox": [1, 1, 5, 5], "segmentation": [[1, 1, 6, 1, 4, 6]]}
    return {
        "categories": [{"id": 1, "name": "cat"}],
        "images": [
            {"id": n, "file_name": f"{folder}img{n}.png", "width": 8, "height": 8} for n in numbers
        ],
        "annotations": [shape | {"id": n, "image_id": n} for n in numbers],
    }


@pytest.mark.parametrize("dataset", ["image_boxes", "image_masks", "image_instances"])
@pytest.mark.parametrize("way", ["name", "folder", "lists"])
def test_coco_json_obeys_predefined_splits(tmp_path, dataset, way):
    for split, numbers in EXPECTED.items():
        folder = split if way == "folder" else "images"
        for n in numbers:
            alone(tmp_path / folder, n)
        if way == "name":
            text(tmp_path / f"annotations/instances_{split}2017.json", coco(numbers))
        elif way == "folder":
            text(tmp_path / split / "_annotations.coco.json", coco(numbers))
        else:
            text(tmp_path / "coco.json", coco(SPLIT_OF))
            text(tmp_path / f"{split}.txt", "".join(f"img{n}.png\n" for n in numbers))
    assert numbers_by_split(opened(dataset, tmp_path)) == EXPECTED


@pytest.mark.parametrize("dataset", ["image_boxes", "image_masks", "image_instances"])
@pytest.mark.parametrize("through_lists", [False, True])
def test_data_yaml_comes_before_folders_and_what_it_leaves_out_is_not_used(
    tmp_path, dataset, through_lists
):
    sites = {"train": "north", "val": "train", "test": "south"}
    for n, split in SPLIT_OF.items():
        with_yolo(tmp_path / sites[split], n)
    with_yolo(tmp_path / "east", 9)
    entries = {split: f"{site}/images" for split, site in sites.items()}
    if through_lists:
        for number, (split, folder) in enumerate(entries.items()):
            lines = (f"./{folder}/img{n}.png\n" for n in EXPECTED[split])
            entries[split] = text(tmp_path / f"list{number}.txt", "".join(lines)).name
    text(tmp_path / "data.yaml", entries | {"names": ["cat"]})
    assert numbers_by_split(opened(dataset, tmp_path)) == EXPECTED


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS[2:])
def test_the_outermost_folder_decides_the_split(tmp_path, dataset, write):
    for n, folder in enumerate(["train/line", "train/test_rig", "val/line", "val/train_station"]):
        if write in (with_target, with_mask):  # These have their scenes below their own folders.
            split, scene = folder.split("/")
            write(tmp_path / split, n)
            for path in list(tmp_path.glob(f"{split}/*/img{n}.png")):
                (path.parent / scene).mkdir(exist_ok=True)
                path.rename(path.parent / scene / path.name)
        else:
            write(tmp_path / folder, n)
    assert numbers_by_split(opened(dataset, tmp_path)) == {"train": [0, 1], "val": [2, 3]}


@pytest.mark.parametrize("pattern", ["{}-00.tfrecords", "{}/part.tfrecords"])
@pytest.mark.parametrize(
    ("dataset", "key"), [("image_shards", "image__encoded"), ("anime_faces", "file_bytes")]
)
def test_shards_obey_predefined_splits(tmp_path, dataset, key, pattern):
    for split, numbers in EXPECTED.items():
        images = (making.encoded(np.full((8, 8, 3), n, np.uint8)) for n in numbers)
        records = (making.example(**{key: image}, image__class__label=0) for image in images)
        making.tfrecords(tmp_path / pattern.format(split), records)
    data = opened(dataset, tmp_path)
    levels = {
        split: [data.load(row)["image"][0, 0, 0] for row in rows]
        for split, rows in data.splits.items()
    }
    assert levels == EXPECTED


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS)
def test_an_image_in_two_split_lists_is_rejected(tmp_path, dataset, write):
    by_lists(tmp_path, write, lambda path: path.name)
    text(tmp_path / "val.txt", "img0.png\nimg1.png")
    name, *overrides = dataset.split()
    with pytest.raises(UserError, match=r"img1.*on_overlap=drop"):
        opened(name, tmp_path, *overrides)


def test_the_list_that_shards_were_made_from_does_not_split_them(tmp_path):
    images = [alone(tmp_path, n) for n in range(3)]
    records = (making.example(file_bytes=image.read_bytes()) for image in images)
    making.tfrecords(tmp_path / "faces.tfrecords", records)
    text(tmp_path / "train.txt", "img0.png\nimg1.png")
    assert len(opened("anime_faces", tmp_path, "dataset.val_fraction=0").splits["train"]) == 3
