"""dataset=image_instances reads the same objects from every source, and drops none."""

import json

import numpy as np
import pytest
import tifffile
from label_studio_sdk.converter import brush
from PIL import Image

import pipelines
from pipelines import UserError
from tests import making
from tests.boxes import text
from tests.driving import command, joined, load, read_whole
from tests.instances.objects import (
    add_to_coco,
    assert_same_objects,
    disc,
    numbered,
    read_objects,
    rectangle,
)
from tests.labelling import tools
from tests.labelling.tools import WHOLE, photos

RING = rectangle(2, 2, 22, 22) & ~rectangle(8, 8, 16, 16)
PARTS = rectangle(30, 2, 36, 8) | rectangle(44, 2, 50, 12)
LARGE, SMALL = rectangle(40, 16, 70, 40), rectangle(60, 10, 76, 22)
OVERLAPPING = [RING, PARTS, LARGE, SMALL]
APART = [RING, PARTS, LARGE & ~SMALL, SMALL]


def unnamed(masks):
    return [("object", mask) for mask in masks]


def instances(root, *overrides):
    return load("image_instances", root, *WHOLE, *overrides)


def corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def write_coco(root):
    add_to_coco(root, "a.png", zip(["ring", "b", "b", "b"], OVERLAPPING, strict=True))
    return list(zip(["ring", "b", "b", "b"], OVERLAPPING, strict=True))


def write_yolo(root):
    polygons = np.array([corners(40, 16, 70, 40), corners(60, 10, 76, 22)]) / (80, 40)
    text(root / "a.txt", "".join(f"0 {' '.join(map(str, item.ravel()))}\n" for item in polygons))
    text(root / "classes.txt", "b\n")
    return [("b", LARGE), ("b", SMALL)]


def write_labelme(root):
    shapes = [
        {"label": "b", "shape_type": "polygon", "points": corners(30, 2, 36, 8), "group_id": 1},
        {"label": "b", "shape_type": "polygon", "points": corners(44, 2, 50, 12), "group_id": 1},
        {"label": "b", "shape_type": "rectangle", "points": [[40, 16], [70, 40]]},
        {"label": "ring", "shape_type": "polygon", "points": corners(2, 2, 22, 22)},
        {"label": "_background_", "shape_type": "polygon", "points": corners(8, 8, 16, 16)},
        {"label": "_background_", "shape_type": "rectangle", "points": [[0, 0], [80, 40]]},
    ]
    about = {"imagePath": "a.png", "imageWidth": 80, "imageHeight": 40}
    text(root / "a.json", {"shapes": shapes} | about)
    return [("b", PARTS), ("b", LARGE), ("ring", RING)]


def write_label_studio(root):
    regions = [
        tools.region("brushlabels", "b", format="rle", rle=brush.mask2rle(np.uint8(255) * mask))
        for mask in OVERLAPPING
    ]
    tools.label_studio(root, tools.task("a.png", tools.annotation(*regions)))
    return [("b", mask) for mask in OVERLAPPING]


def write_cvat(root):
    """The upper shape covers a part of the lower, which must keep those pixels."""
    shapes = (
        '<polygon label="b" points="40,16;70,16;70,40;40,40" z_order="0"/>'
        '<polygon label="b" points="60,10;76,10;76,22;60,22" z_order="1"/>'
    )
    tools.cvat(root, {"a.png": shapes}, ["b"])
    return [("b", LARGE), ("b", SMALL)]


@pytest.mark.parametrize(
    "write", [write_coco, write_yolo, write_labelme, write_label_studio, write_cvat]
)
def test_each_annotation_format_keeps_overlaps_holes_and_parts(tmp_path, write):
    expected = write(photos(tmp_path, "a.png"))
    assert_same_objects(read_objects(instances(tmp_path), "a.png"), expected)


def test_a_batch_has_smaller_objects_on_top_and_a_box_for_each(tmp_path):
    write_coco(photos(tmp_path, "a.png", "empty.png"))
    add_to_coco(tmp_path, "empty.png", [], (40, 80))
    pipe = instances(tmp_path, "loader.shuffle=false")
    batch = joined(pipe.batches("train", epochs=1))

    np.testing.assert_array_equal(batch["instances"][0, ..., 0], numbered(APART))
    boxes = [[2, 2, 22, 22], [30, 2, 50, 12], [40, 16, 70, 40], [60, 10, 76, 22]]
    np.testing.assert_allclose(batch["boxes"][0] * [80, 40, 80, 40], boxes, atol=1e-4)
    assert pipe.schema.classes == ("ring", "b")
    assert batch["box_labels"].tolist() == [[0, 1, 1, 1], [-1] * 4]
    assert not batch["instances"][1].any()


def save_with_palette(path, numbers):
    picture = Image.fromarray(numbers.astype(np.uint8))
    picture.putpalette([9, 9, 9] * 256)
    picture.save(path)


NUMBERED_FILES = {
    "16 bits": (".png", lambda path, numbers: making.save(path, np.uint16(numbers * 9000))),
    "8 bits": (".png", lambda path, numbers: making.save(path, np.uint8(-numbers))),
    "a palette": (".png", save_with_palette),
    "32 bits": (".tif", lambda path, numbers: tifffile.imwrite(path, np.int32(numbers * 70_000))),
    "floats": (".tif", lambda path, numbers: tifffile.imwrite(path, np.float32(numbers))),
}


@pytest.mark.parametrize("kind", NUMBERED_FILES)
def test_numbered_masks_of_any_depth(tmp_path, kind):
    suffix, save = NUMBERED_FILES[kind]
    (photos(tmp_path, "images/a.png") / "masks").mkdir()
    save(tmp_path / f"masks/a{suffix}", numbered(APART))
    assert_same_objects(read_objects(instances(tmp_path), "images/a.png"), unnamed(APART))


@pytest.mark.parametrize("ending", ["", "_img"])
def test_cellposes_folder_with_its_flows(tmp_path, ending):
    for name in "abc":
        photos(tmp_path, f"{name}{ending}.png")
        making.save(tmp_path / f"{name}_masks.png", np.uint16(numbered(APART)))
        tifffile.imwrite(tmp_path / f"{name}{ending}_flows.tif", np.zeros((40, 80), np.float32))
    pipe = instances(tmp_path)
    assert pipe.count("train") == 3
    assert_same_objects(read_objects(pipe, f"b{ending}.png"), unnamed(APART))


def test_a_numbered_mask_follows_its_images_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    making.save(tmp_path / "images/a.jpg", making.noise(40, 80, 3), exif=exif)
    making.save(tmp_path / "masks/a.png", np.uint16(numbered(APART)))
    upright = [np.rot90(mask, -1) for mask in APART]
    assert_same_objects(read_objects(instances(tmp_path), "images/a.jpg"), unnamed(upright))


def test_a_thousand_objects_on_sixteen_bit_bands_all_reach_a_whole_batch(tmp_path):
    numbers = np.arange(1, 1201).reshape(30, 40).repeat(10, 0).repeat(12, 1)
    (tmp_path / "images").mkdir()
    bands = np.random.default_rng(0).integers(0, 4000, (300, 480, 5), np.uint16)
    tifffile.imwrite(tmp_path / "images/a.tif", bands, planarconfig="contig")
    making.save(tmp_path / "masks/a.png", np.uint16(numbers))

    batch = joined(instances(tmp_path).batches("train", epochs=1))
    assert batch["image"].shape == (1, 300, 480, 5)
    np.testing.assert_array_equal(batch["instances"][0, ..., 0], numbers)
    np.testing.assert_allclose(batch["boxes"][0, -1], [39 / 40, 29 / 30, 1, 1], atol=1e-6)
    assert (batch["box_labels"] == 0).all()


def test_with_no_crop_a_small_frame_still_holds_the_whole_image(tmp_path):
    write_coco(photos(tmp_path, "a.png"))
    batch = joined(instances(tmp_path, "dataset.size=40").batches("train", epochs=1))
    np.testing.assert_array_equal(batch["instances"][0, :20, :, 0], numbered(APART)[1::2, 1::2])
    with pytest.raises(UserError, match="must hold whole images"):
        instances(tmp_path, "dataset.size=40", "dataset.longer_side=80")


@pytest.mark.parametrize(
    ("radius", "side", "longer_side", "patch"),
    [(8, 1000, None, 256), (150, 2000, 384, 256), (450, 2000, 384, 352)],
)
def test_only_large_objects_shrink_their_images(tmp_path, radius, side, longer_side, patch):
    making.save(tmp_path / "images/a.png", np.zeros((side, side), np.uint8))
    making.save(tmp_path / "masks/a.png", np.uint8(disc(500, 500, radius, (side, side))))
    schema = load("image_instances", tmp_path, "dataset.val_fraction=0").schema
    assert schema.longer_side == longer_side
    assert schema.size == (patch, patch)


@pytest.mark.parametrize(
    ("image", "masks"), [("{0}/images/{0}.png", "{0}/masks"), ("images/{0}.png", "masks/{0}")]
)
def test_a_file_for_each_object(tmp_path, image, masks):
    for name, objects in (("a", OVERLAPPING), ("b", [SMALL]), ("none", [])):
        photos(tmp_path, image.format(name))
        (tmp_path / masks.format(name)).mkdir(parents=True)
        for index, mask in enumerate(objects):
            making.save(tmp_path / masks.format(name) / f"{index}.png", np.uint8(255) * mask)
    pipe = instances(tmp_path)
    assert_same_objects(read_objects(pipe, image.format("a")), unnamed(OVERLAPPING))
    assert read_objects(pipe, image.format("none")) == []

    photos(tmp_path, image.format("unlabelled"))
    with pytest.raises(UserError, match=r"unlabelled\.png: it has no folder of masks"):
        instances(tmp_path)
    assert instances(tmp_path, "dataset.unannotated=skip").count("train") == 3


@pytest.mark.parametrize("order", ["columns", "rows"])
def test_a_table_with_a_row_for_each_object(tmp_path, order):
    def to_cell(mask):
        pixels = np.pad(mask.ravel("F" if order == "columns" else "C"), 1)
        edges = np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
        edges[1::2] -= edges[::2]
        return " ".join(map(str, edges))

    photos(tmp_path, "train/a.png", "train/b.png")
    rows = ["ImageId,EncodedPixels", *(f"a,{to_cell(mask)}" for mask in OVERLAPPING), "b,"]
    text(tmp_path / "train.csv", "\n".join(rows))
    pipe = instances(tmp_path, f"dataset.run_order={order}")
    assert_same_objects(read_objects(pipe, "train/a.png"), unnamed(OVERLAPPING))
    assert read_objects(pipe, "train/b.png") == []


@pytest.mark.parametrize("level", [1, 255])
def test_a_binary_mask_is_not_taken_for_one_object(tmp_path, level):
    regions = [RING, LARGE, rectangle(30, 2, 36, 8)]
    photos(tmp_path, "images/a.png")
    making.save(tmp_path / "masks/a.png", np.uint8(level * sum(regions)))
    with pytest.raises(UserError, match=r"1 value\(s\) cover 3 separate regions"):
        instances(tmp_path)
    for setting, masks in (("regions", regions), ("numbers", [sum(regions) > 0])):
        pipe = instances(tmp_path, f"dataset.objects={setting}")
        assert_same_objects(read_objects(pipe, "images/a.png"), unnamed(masks))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("b.png", (40, 79), "must have its image's size"), ("b.jpg", (40, 80), "it is a JPEG")],
)
def test_a_bad_mask_is_a_bad_example(tmp_path, name, shape, message):
    photos(tmp_path, "images/a.png", "images/b.png")
    making.save(tmp_path / "masks/a.png", np.uint8(numbered(APART)))
    making.save(tmp_path / "masks" / name, np.ones(shape, np.uint8))
    with pytest.raises(UserError, match=message):
        read_whole(instances(tmp_path), "train")
    skipping = instances(tmp_path, "loader.on_bad_file=skip", "loader.max_bad_share=0.5")
    assert set(joined(skipping.batches("train", epochs=2))["path"]) == {b"images/a.png"}


def test_a_changed_mask_is_read_again(tmp_path):
    photos(tmp_path, "images/a.png")
    for masks in (APART, APART[:2]):
        making.save(tmp_path / "masks/a.png", np.uint8(numbered(masks)))
        assert read_whole(instances(tmp_path), "train")["instances"].max() == len(masks)


def test_a_box_with_no_outline_is_a_crowd_and_only_boxes_are_refused(tmp_path):
    box = '<box label="b" xtl="60" ytl="10" xbr="76" ybr="22"/>'
    polygon = '<polygon label="b" points="40,16;70,16;70,40;40,40"/>'
    tools.cvat(photos(tmp_path, "a.png"), {"a.png": box + polygon})
    assert_same_objects(read_objects(instances(tmp_path), "a.png"), [(None, SMALL), ("b", LARGE)])
    tools.cvat(tmp_path, {"a.png": box})
    with pytest.raises(UserError, match="holds boxes, and no polygons"):
        instances(tmp_path)


def test_masks_with_no_object_are_refused(tmp_path):
    making.save(photos(tmp_path, "images/a.png") / "masks/a.png", np.zeros((40, 80), np.uint8))
    with pytest.raises(UserError, match="no training image has"):
        instances(tmp_path)


def test_masks_with_no_class_take_the_one_class_of_another_root(tmp_path):
    expected = write_yolo(photos(tmp_path / "one", "a.png"))
    making.save(photos(tmp_path / "two", "images/a.png") / "masks/a.png", np.uint8(LARGE | RING))
    pipe = instances(f"[{tmp_path}/one,{tmp_path}/two]", "dataset.objects=regions")
    assert_same_objects(read_objects(pipe, "one/a.png"), expected)
    assert_same_objects(read_objects(pipe, "two/images/a.png"), [("b", LARGE), ("b", RING)])
    pipe = instances(f"[{tmp_path}/two,{tmp_path}/one]", "dataset.objects=regions")
    assert pipe.schema.output_names == ("object",)

    write_coco(photos(tmp_path / "three", "a.png"))
    with pytest.raises(UserError, match="cannot be joined with the classes ring, b"):
        instances(f"[{tmp_path}/two,{tmp_path}/three]", "dataset.objects=regions")


@pytest.mark.parametrize("dataset", ["image_instances", "image_boxes", "image_masks"])
@pytest.mark.parametrize("order", ["[{0}/one,{0}/empty]", "[{0}/empty,{0}/one]"])
def test_a_root_with_only_empty_images_can_be_joined(tmp_path, dataset, order):
    write_yolo(photos(tmp_path / "one", "a.png"))
    tools.cvat(photos(tmp_path / "empty", "a.png"), {"a.png": ""})
    batch = read_whole(load(dataset, order.format(tmp_path), *WHOLE), "train")
    labels = batch["mask"] == 1 if dataset == "image_masks" else batch["box_labels"] >= 0
    has_objects = {path: row.any() for path, row in zip(batch["path"], labels, strict=True)}
    assert has_objects == {"one/a.png": True, "empty/a.png": False}


def test_a_numbered_mask_in_each_cases_folder_is_not_one_object(tmp_path):
    for name in "ab":
        photos(tmp_path, f"{name}/images/{name}.png")
        making.save(tmp_path / f"{name}/masks/{name}.png", np.uint16(numbered(APART)))
    assert_same_objects(read_objects(instances(tmp_path), "a/images/a.png"), unnamed(APART))

    making.save(tmp_path / "a/masks/more.png", np.uint16(numbered(APART)))
    with pytest.raises(UserError, match="it has several levels"):
        read_whole(instances(tmp_path), "train")


def save_object_files(folder, masks):
    for index, mask in enumerate(masks):
        making.save(folder / f"{index}.png", np.uint8(255) * mask)


def test_another_image_with_the_same_stem_gets_no_object_files(tmp_path):
    save_object_files(photos(tmp_path, "raw/a.png", "previews/a.png") / "masks/a", OVERLAPPING)
    with pytest.raises(UserError, match=r"a could be .*dataset\.image_dir"):
        instances(tmp_path)
    (tmp_path / "previews").rename(tmp_path / "overlays")
    with pytest.raises(UserError, match=r"overlays/a\.png: it has no folder of masks"):
        instances(tmp_path)
    pipe = instances(tmp_path, "dataset.image_dir=raw")
    assert pipe.count("train") == 1
    assert_same_objects(read_objects(pipe, "raw/a.png"), unnamed(OVERLAPPING))


def test_object_files_in_split_folders_and_with_soft_edges(tmp_path):
    for split, masks in (("train", APART), ("val", [LARGE])):
        photos(tmp_path, f"labelled/images/{split}/a.png")
        save_object_files(tmp_path / f"labelled/masks/{split}/a", masks)
    soft = np.maximum(np.uint8(255) * LARGE, np.uint8(90) * rectangle(39, 15, 71, 40))
    making.save(tmp_path / "labelled/masks/val/a/0.png", soft)
    pipe = load("image_instances", tmp_path)
    assert_same_objects(read_objects(pipe, "labelled/images/train/a.png"), unnamed(APART))
    assert_same_objects(read_objects(pipe, "labelled/images/val/a.png"), unnamed([LARGE]))


def test_a_background_is_not_taken_for_an_object(tmp_path):
    files, colours = (photos(tmp_path / name, "images/a.png") for name in ("files", "colours"))
    save_object_files(files / "masks/a", [~mask for mask in APART])
    with pytest.raises(UserError, match="dark on a bright background"):
        instances(files)
    palette = np.uint8([[255] * 3, [255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 0]])
    making.save(colours / "masks/a.png", palette[numbered(APART)])
    with pytest.raises(UserError, match="does not seem to be 0, or black"):
        instances(colours, "dataset.mask_values=colours")


@pytest.mark.parametrize(
    "mask",
    [LARGE | RING, 255 * (LARGE | RING), (LARGE | RING) + 2 * PARTS],
    ids=["ones", "white", "classes"],
)
def test_masks_of_classes_are_noticed_among_blank_ones(tmp_path, mask):
    for index in range(40):
        photos(tmp_path, f"images/{index}.png")
        making.save(tmp_path / f"masks/{index}.png", np.uint8(mask * (index == 11)))
    with pytest.raises(UserError, match=r"dataset\.objects=regions"):
        instances(tmp_path)


def test_pascal_vocs_objects_are_preferred_and_their_void_is_a_crowd(tmp_path):
    photos(tmp_path, "JPEGImages/a.jpg")
    for folder, numbers in (("Class", LARGE | RING), ("Object", numbered([LARGE, RING]))):
        (tmp_path / f"Segmentation{folder}").mkdir()
        making.save(tmp_path / f"Segmentation{folder}/a.png", np.uint8(numbers + 255 * PARTS))
    expected = [*unnamed([LARGE, RING]), (None, PARTS)]
    assert_same_objects(read_objects(instances(tmp_path), "JPEGImages/a.jpg"), expected)


def test_a_tables_classes_come_from_the_named_column_in_one_spelling(tmp_path):
    photos(tmp_path, "train/a/images/a.png", "train/b/images/b.png")
    text(tmp_path / "train.csv", "id,annotation,cell_type\na,1 40,astro\nb,41 40,Astro\n")
    settings = "dataset.run_order=columns", "dataset.label_column=cell_type"
    with pytest.raises(UserError, match="differ only in spelling"):
        instances(tmp_path, *settings)
    pipe = instances(tmp_path, *settings, "dataset.similar_classes=merge")
    expected = [("astro", rectangle(1, 0, 2, 40))]
    assert_same_objects(read_objects(pipe, "train/b/images/b.png"), expected)


def test_cvats_grouped_mask_and_polygon_are_one_object_in_its_own_image(tmp_path):
    mask = '<mask label="b" rle="0, 36" left="30" top="2" width="6" height="6" group_id="1"/>'
    polygon = '<polygon label="b" points="44,2;50,2;50,12;44,12" group_id="1"/>'
    photos(tmp_path, "images/a.png", "images/sub/a.png")
    pipe = instances(tools.cvat(tmp_path, {"a.png": mask + polygon, "sub/a.png": ""}))
    assert_same_objects(read_objects(pipe, "images/a.png"), [("b", PARTS)])


def test_a_task_never_labels_the_image_of_another_folder(tmp_path):
    labelled = tools.annotation(tools.region("polygonlabels", "b", points=corners(0, 0, 50, 50)))
    tasks = [tools.task("?d=day1/a.png"), tools.task("?d=day2/a.png", labelled)]
    tools.label_studio(photos(tmp_path, "day1/a.png"), *tasks)
    with pytest.raises(UserError, match=r"there is no image for day2/a\.png"):
        instances(tmp_path)
    pipe = instances(photos(tmp_path, "day2/a.png"))
    assert pipe.data.table.columns["path"].tolist() == ["day2/a.png"]


def test_check_counts_objects_by_class_and_size(tmp_path, capsys):
    write_coco(photos(tmp_path / "data", "a.png"))
    data = ("dataset=image_instances", f"dataset.root={tmp_path}/data", "dataset.val_fraction=0")
    command("check", *data, f"output={tmp_path}/check.json")
    train = json.loads((tmp_path / "check.json").read_text())["splits"]["train"]
    assert (train["boxes"], train["box_sizes"]["8 to 32"]) == ({"ring": 1, "b": 3}, 4)
    assert "Objects by size" in capsys.readouterr().out


def test_the_real_nuclei_are_the_same_as_numbers_and_as_files(real_data):
    as_files = instances(real_data / "nuclei_as_files")
    assert as_files.count("train") == 6
    for path in as_files.data.table.columns["path"]:
        files = (real_data / "nuclei_as_files" / path).parents[1].glob("masks/*")
        masks = [np.asarray(Image.open(file).convert("L")) > 0 for file in files]
        assert_same_objects(read_objects(as_files, path), unnamed(masks))

    pipe = pipelines.load("dataset=image_instances", f"dataset.root={real_data}/nuclei")
    files = (real_data / "nuclei/val/masks").iterdir()
    count = sum(len(np.unique(Image.open(file))) - 1 for file in files)
    assert (
        sum(int((batch["box_labels"].numpy() >= 0).sum()) for batch in pipe.batches("val")) == count
    )


VIA = {"a.png1": {"filename": "a.png", "regions": [{"shape_attributes": {"name": "polygon"}}]}}


@pytest.mark.parametrize("dataset", ["image_instances", "image_masks"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"shapes": [],}', r"a\.json: it is not JSON"),
        ("export.xml", "", r"export\.xml is empty"),
        ("via.json", VIA, r"via\.json looks like .*, which is not read"),
        ("notes.md", "", r"^\S+ has no masks beside its images"),
    ],
)
def test_a_root_with_no_outlines_names_the_cause(tmp_path, dataset, name, content, cause):
    text(photos(tmp_path, "a.png") / name, content)
    with pytest.raises(UserError, match=cause):
        load(dataset, tmp_path)
