"""dataset.root=[a,b] joins roots by class name, and moves no earlier image between splits."""

import shutil

import numpy as np
import pytest

import pipelines
from pipelines import UserError
from pipelines.config.grammar import parse_override, quote_override
from tests import making
from tests.boxes import text
from tests.driving import TINY, arrays, assert_same, column, command, load, results, train
from tests.labelling import tools
from tests.labelling.tools import HEIGHT, WHOLE, WIDTH, annotation, photos, rectangle, task


def join(dataset, roots, *overrides):
    return load(dataset, f"[{','.join(map(str, roots))}]", *overrides)


def batch(root, count=20, classes=("cat", "dog"), folder=""):
    names = (f"{folder}{classes[n % len(classes)]}/p{n // 2}_{n}.png" for n in range(count))
    return photos(root, *names)


def paths(pipe, split, root=""):
    names = column(pipe, split, "path")
    return {name.removeprefix(root) for name in names if name.startswith(root)}


def test_boxes_in_three_formats_are_matched_by_name(tmp_path):
    first, second, third = (photos(tmp_path / name, "1.png") for name in ("a", "x/b", "y/b"))
    making.save(third / "1.png", making.noise(HEIGHT, WIDTH, 3))
    text(first / "classes.txt", "dog\ncat\n")
    text(first / "1.txt", "1 0.5 0.5 0.5 0.5\n")
    tools.label_studio(second, task("1.png", annotation(rectangle("ant"), rectangle("dog", x=0))))
    tools.cvat(third, {"1.png": '<box label="cat" xtl="1" ytl="2" xbr="9" ybr="8"/>'}, ["cat"])

    pipe = join("image_boxes", [first, second, third], *WHOLE, "dataset.disagreements=skip")
    assert pipe.schema.output_names == ("dog", "cat", "ant")
    assert tools.boxes_by_path(pipe) == {
        "a/1.png": [("cat", 20, 10, 60, 30)],
        "x/b/1.png": [("ant", 20, 20, 60, 30), ("dog", 0, 20, 40, 30)],
        "y/b/1.png": [("cat", 1, 2, 9, 8)],
    }


def test_mask_files_and_polygons_are_matched_by_name(tmp_path):
    levels = making.noise(HEIGHT, WIDTH) % 3
    first = photos(tmp_path / "a", "images/1.png")
    making.save(first / "masks/1.png", levels)
    text(first / "classes.txt", "bg\nrust\ncrack\n")
    shapes = "".join(
        f'<polygon label="{name}" points="{x},0;{x + 10},0;{x + 10},5;{x},5"/>'
        for name, x in (("crack", 0), ("dent", 20))
    )
    second = tools.cvat(photos(tmp_path / "b", "1.png"), {"1.png": shapes})

    pipe = join("image_masks", [first, second], *WHOLE)
    assert pipe.schema.output_names == ("bg", "rust", "crack", "dent")
    masks = tools.masks_by_path(pipe)
    np.testing.assert_array_equal(
        masks["a/images/1.png"], np.array(["bg", "rust", "crack"])[levels]
    )
    assert masks["b/1.png"][2, [5, 15, 25]].tolist() == ["crack", "bg", "dent"]
    assert pipe.schema.pixel_counts[2:] == ((levels == 2).sum() + 50, 50)

    masks = tools.masks_by_path(join("image_masks", [second, first], *WHOLE))
    names = np.array(["background", "rust", "crack"])
    np.testing.assert_array_equal(masks["a/images/1.png"], names[levels])


def test_tags_of_a_table_and_of_an_export_are_matched_by_name(tmp_path):
    first = photos(tmp_path / "a", "1.png", "2.png")
    text(first / "train.csv", "image,tags\n1.png,sea|sky\n2.png,sky\n")
    second = photos(tmp_path / "b", "1.png")
    tools.label_studio(second, task("1.png", annotation(tools.choices("hill", "sea"))))
    tags = tools.labels_by_path(join("image_table", [first, second], "task=multilabel", *WHOLE))
    assert tags == {"a/1.png": ["sea", "sky"], "a/2.png": ["sky"], "b/1.png": ["sea", "hill"]}


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("dataset.val_fraction=0.3",),
        ("dataset.folds=3", "dataset.fold=1"),
        (r"dataset.group_column=(\d+)_", "dataset.val_fraction=0.3"),
    ],
)
def test_adding_a_root_moves_no_earlier_image(tmp_path, settings):
    a = batch(tmp_path / "a1", 30)
    b = batch(tmp_path / "b2", 50, ("ant", "cat", "dog"))
    c = batch(tmp_path / "c3", 7)
    alone = load("image_folder", a, *settings)
    two, three = (join("image_folder", roots, *settings) for roots in ([a, b], [a, b, c]))
    for split in ("train", "val"):
        assert (
            paths(alone, split) == paths(two, split, "a1/") == paths(three, split, "a1/") != set()
        )
        assert paths(two, split, "b2/") == paths(three, split, "b2/") != set()
    if "group" in str(settings):
        train_groups, val_groups = (
            {path.rpartition("/")[2].partition("_")[0] for path in paths(three, split)}
            for split in ("train", "val")
        )
        assert not train_groups & val_groups


@pytest.mark.parametrize(("name", "folder"), [("val", ""), ("fixed", "val/")])
@pytest.mark.parametrize("position", [0, 2])
def test_a_validation_root_is_all_of_val(tmp_path, name, folder, position):
    roots = [batch(tmp_path / "a"), batch(tmp_path / "b")]
    roots.insert(position, batch(tmp_path / name, 6, folder=folder))
    pipe = join("image_folder", roots)
    assert (pipe.count("train"), pipe.count("val"), len(paths(pipe, "val", name))) == (40, 6, 6)


def test_a_root_with_its_own_splits_keeps_them(tmp_path):
    plain = batch(tmp_path / "plain")
    own = batch(batch(tmp_path / "own", 10, folder="train/"), 4, folder="val/")
    assert join("image_folder", [own, plain]).count("val") == 4
    later = join("image_folder", [plain, own])
    assert paths(later, "val", "plain/") == paths(load("image_folder", plain), "val")
    assert len(paths(later, "val", "own/val/")) == len(paths(later, "val", "own/")) == 4


def test_a_later_roots_labels_win_and_the_image_stays_in_its_split(tmp_path, caplog):
    a, b = batch(tmp_path / "a"), batch(tmp_path / "b")
    before = join("image_folder", [a, b])
    (b / "bird").mkdir()
    [in_val, *_], [in_train, unchanged, *_] = (
        sorted(paths(before, s, "a/")) for s in ("val", "train")
    )
    shutil.copy(a / in_val, b / "bird/was_val.png")
    shutil.copy(a / in_train, b / "bird/was_train.png")
    shutil.copy(a / unchanged, b / "cat/same.png")

    after = join("image_folder", [a, b])
    assert "3 image(s) are in several roots, and count once. 2 of them have diff" in caplog.text
    assert paths(after, "val") == paths(before, "val") - {f"a/{in_val}"} | {"b/bird/was_val.png"}
    assert after.count("train") == before.count("train")
    assert tools.labels_by_path(after)["b/bird/was_train.png"] == "bird"


def test_the_same_boxes_in_another_format_are_not_counted_as_different(tmp_path, caplog):
    a = photos(tmp_path / "a", "1.png", "2.png")
    b = shutil.copytree(a, tmp_path / "b")
    tools.label_studio(a, *(task(f"{n}.png", annotation(rectangle("cat"))) for n in (1, 2)))
    box = '<box label="cat" xtl="20" ytl="20" xbr="{}" ybr="30"/>'
    tools.cvat(b, {"1.png": box.format(60), "2.png": box.format(70)})
    boxes = tools.boxes_by_path(join("image_boxes", [a, b], *WHOLE))
    assert boxes == {"b/1.png": [("cat", 20, 20, 60, 30)], "b/2.png": [("cat", 20, 20, 70, 30)]}
    assert "1 of them have different labels, such as b/2.png" in caplog.text


def test_roots_that_cannot_be_joined_are_refused(tmp_path):
    a = batch(tmp_path / "a")
    for other, message in (
        (a, "twice"),
        (tmp_path / "gone", "gone does not exist"),
        (photos(tmp_path / "flat", "1.png"), "flat have none"),
        (batch(tmp_path / "b", 4, ("Cat", "dog")), "similar_classes=merge"),
    ):
        with pytest.raises(UserError, match=message):
            join("image_folder", [a, other])


def test_a_list_of_roots_is_one_value_of_a_sweep():
    override = parse_override(quote_override("dataset.root=[a,é b],[a,é b,c]", is_sweep=True))
    values = [[item.text for item in roots] for roots in override.value().list]
    assert values == [["a", "é b"], ["a", "é b", "c"]]


@pytest.mark.slow
def test_a_run_on_joined_roots_resumes_exactly_and_is_scored_on_its_own_val(tmp_path):
    own = batch(batch(tmp_path / "own", 10, folder="train/"), 4, folder="val/")
    shutil.make_archive(tmp_path / "plain", "zip", batch(tmp_path / "plain"))
    data = "dataset=image_folder", f"dataset.root=[{tmp_path}/plain.zip,{own}]", "dataset.size=16"
    settings = *data, *TINY, "schedule=constant", "schedule.warmup=0"
    whole = train(tmp_path / "whole", *settings, "trainer.max_steps=8")
    parted = train(tmp_path / "parted", *settings, "trainer.max_steps=4")
    command("train", f"resume={parted}", "trainer.max_steps=8")
    assert_same(arrays(whole), arrays(parted))
    metrics = pipelines.open_run(whole, checkpoint="last").evaluate()
    assert metrics["val/loss"] == pytest.approx(results(whole)["metrics"]["val/loss"])
    command("check", *data, f"output={tmp_path}/check.json")
