"""init_from keeps what a head has learned when classes are added, removed or reordered."""

import shutil

import numpy as np
import pytest

import pipelines
from tests import making
from tests.driving import EACH_TASK, TINY, arrays, command, train

pytestmark = pytest.mark.slow
STILL = ("optimizer.learning_rate=0", "trainer.max_steps=1")
BRIEF = ("optimizer.learning_rate=0.02", "trainer.max_steps=3")


def head_by_class(run, layer="head", axis=-1):
    """Return each class's weights in a head's layer, as the run predicts with them."""
    saved = arrays(run, "best", f"/{layer}/")
    keys = sorted(key for key in saved if "/weights/" in key)
    values = [saved.get(key.replace("/weights/", "/average/"), saved[key]) for key in keys]
    return {
        name: np.concatenate([np.take(value, index, axis).ravel() for value in values])
        for index, name in enumerate(pipelines.open_run(run).classes)
    }


def assert_kept(parent, child, names, **where):
    old, new = head_by_class(parent, **where), head_by_class(child, **where)
    assert set(old) & set(new) == set(names)
    assert list(old) != list(new)
    for name in names:
        np.testing.assert_allclose(new[name], old[name], rtol=1e-5, atol=1e-7)
    for name in new.keys() - old.keys():
        assert not any(np.allclose(new[name], weights) for weights in old.values())


def write_table(root, header, labels, seed):
    rows = []
    for number in range(30):
        making.save(root / f"{number}.png", making.noise(16, 16, 3, seed=seed + number))
        rows.append(f"{number}.png,{labels[number % len(labels)]}")
    (root / "train.csv").write_text("\n".join([f"image,{header}", *rows]))
    return "dataset=image_table", f"dataset.root={root}", "dataset.size=16"


@pytest.mark.parametrize(
    "settings",
    [
        TINY,
        (*TINY, "task=multilabel"),
        ("task=gan", "task.conditional=true", "model.width=4", "model.noise=8", "batch_size=8"),
    ],
    ids=["classify", "multilabel", "gan"],
)
def test_classes_and_tags_keep_their_weights_by_name(tmp_path, settings):
    old = write_table(tmp_path / "old", "label", ["bee", "cat", "dog"], 0)
    new = write_table(tmp_path / "new", "label", ["ant", "ape", "bee", "dog"], 100)
    parent = train(tmp_path / "parent", *old, *settings, *BRIEF)
    child = train(tmp_path / "child", *new, *settings, *STILL, f"init_from={parent}")
    where = {"layer": "head_condition", "axis": 0} if "task=gan" in settings else {}
    assert_kept(parent, child, ["bee", "dog"], **where)


def test_a_linear_probe_predicts_the_same_values_after_a_column_is_added(tmp_path):
    probe = (*TINY, "task=regress", "task.backbone_rate=0", "task.cached_views=1", "aug=none")
    old = write_table(tmp_path / "old", "age,mass", ["1,50", "3,70", "8,20"], 0)
    new = write_table(tmp_path / "new", "mass,speed,age", ["5,1,30", "9,4,80"], 100)
    parent = train(tmp_path / "parent", *old, *probe, *BRIEF, "dataset.label_column=[age,mass]")
    more = "dataset.label_column=[mass,speed,age]", f"init_from={parent}"
    child = train(tmp_path / "child", *new, *probe, *STILL, *more)
    [before], [after] = (
        pipelines.open_run(run).predict(making.smooth(16, 16)) for run in (parent, child)
    )
    np.testing.assert_allclose(after["value"][[2, 0]], before["value"], rtol=1e-5)


def test_a_segmenter_keeps_its_classes_when_they_are_reordered(runs, tmp_path):
    command("sample", "dataset=image_masks", f"output={tmp_path}/data")
    (tmp_path / "data/classes.txt").write_text("gravel\nbrick\ntea\ncat")
    settings = (*EACH_TASK["segment"], *STILL, f"dataset.root={tmp_path}/data")
    child = train(tmp_path / "child", *settings, f"init_from={runs('segment')}")
    assert_kept(runs("segment"), child, ["gravel", "brick", "cat"])


def test_a_detector_keeps_its_classes_when_one_is_replaced(runs, tmp_path):
    command("sample", "dataset=image_boxes", f"output={tmp_path}/sample")
    root = shutil.copytree(tmp_path / "sample", tmp_path / "data")
    for path in root.rglob("*"):
        if path.suffix in (".json", ".xml", ".yaml", ".txt"):
            path.write_text(path.read_text().replace("ring", "wheel"))
    settings = (*EACH_TASK["detect"], *STILL, f"dataset.root={root}")
    child = train(tmp_path / "child", *settings, f"init_from={runs('detect')}")
    assert_kept(runs("detect"), child, ["square", "triangle"])
