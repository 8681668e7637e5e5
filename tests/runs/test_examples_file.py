"""A run remembers the examples that it started with, however the data changes later."""

import gzip
import shutil
from pathlib import Path

import pytest

import pipelines
from pipelines import UserError
from tests import making
from tests.driving import TINY, arrays, assert_same, command, refusal, results, rows_of, train

pytestmark = pytest.mark.slow
SHORT = (*TINY, "trainer.max_steps=2")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    for number in range(40):
        pixels = making.noise(8, 8, 3, seed=number)
        making.save(folder / f"data/{'ab'[number % 2]}/{number}.png", pixels)
    data = ("dataset=image_folder", f"dataset.root={folder}/data", "dataset.val_fraction=0.3")
    return train(folder / "run", *data, "dataset.size=8", *SHORT)


@pytest.fixture
def root(trained, tmp_path):
    return shutil.copytree(trained.parent / "data", tmp_path / "data")


def side(run, name):
    lines = gzip.decompress((run / "examples.csv.gz").read_bytes()).decode().splitlines()
    return sorted(line.split(",")[0] for line in lines if line.split(",")[1] == name)


def scored(run, output, *overrides):
    command("mistakes", f"run={run}", f"output={output}", *overrides)
    return {Path(row["path"]).name: row["truth"] for row in rows_of(output / "mistakes.csv")}


def truths(names):
    return {name[2:]: name[0] for name in names}


def test_the_examples_file_lists_train_and_val(trained):
    assert side(trained, "val") == sorted(row["path"] for row in rows_of(trained / "mistakes.csv"))
    assert len({*side(trained, "train"), *side(trained, "val")}) == 40


def test_val_stays_the_same_after_new_labels_edits_additions_and_overrides(trained, root, tmp_path):
    learned, validated = side(trained, "train"), side(trained, "val")
    for name in (learned[0], validated[0]):
        (root / name).rename(root / "b" / name[2:])
    for seed, name in enumerate((learned[1], validated[1], "a/new.png"), 100):
        making.save(root / name, making.noise(8, 8, 3, seed=seed))
    (root / learned[2]).rename(root / "a/renamed.png")
    (root / validated[2]).unlink()
    expected = truths([f"b/{validated[0][2:]}", validated[1], *validated[3:]])
    for at, override in enumerate(("seed=0", "dataset.val_fraction=0.9", "dataset.limit=3")):
        assert scored(trained, tmp_path / str(at), f"dataset.root={root}", override) == expected


def test_other_data_is_scored_without_the_examples_that_the_run_trained_on(
    trained, root, tmp_path, caplog
):
    other, learned = tmp_path / "other", side(trained, "train")
    making.save(other / "b/new.png", making.noise(8, 8, 3, seed=100))
    (other / "a").mkdir()
    shutil.copy(root / learned[0], other / "a/copied.png")
    assert scored(trained, tmp_path / "out", f"dataset.root={other}") == {"new.png": "b"}
    (other / "b/new.png").unlink()
    shutil.copy(root / learned[-1], other / "b/copied.png")
    with pytest.raises(UserError, match="trained on all 2 of these"):
        pipelines.open_run(trained).evaluate(f"dataset.root={other}")


def test_a_rejected_resume_names_the_files_that_changed(trained, root, tmp_path, capsys):
    run, names = shutil.copytree(trained, tmp_path / "run"), side(trained, "train")
    making.save(root / names[0], making.noise(8, 8, 3, seed=100))
    making.save(root / "c/new.png", making.noise(8, 8, 3, seed=101))
    (root / names[1]).unlink()
    message = refusal(
        capsys, "train", f"resume={run}", "trainer.max_steps=3", f"dataset.root={root}"
    )
    assert f"Added: c/new.png. Removed: {names[1]}. Changed: {names[0]}." in message


def test_a_corrected_label_is_reported_by_resume_and_repeat_and_keeps_val(tmp_path, capsys):
    root = making.leaky_table(tmp_path / "data")
    run = train(
        tmp_path / "run", "dataset=image_table", f"dataset.root={root}", "dataset.size=8", *SHORT
    )
    before = scored(run, tmp_path / "before")
    name = min(before.keys() - {f"{number}.bmp" for number in range(12)})
    other = "ab"[before[name] == "a"]
    text = (root / "train.csv").read_text()
    (root / "train.csv").write_text(text.replace(f"\n{name},{before[name]}", f"\n{name},{other}"))
    assert scored(run, tmp_path / "after") == before | {name: other}
    told = f"Relabelled: {name}."
    assert told in refusal(capsys, "train", f"resume={run}", "trainer.max_steps=3")
    command("train", f"repeat={run}", f"hydra.run.dir={tmp_path / 'again'}")
    assert told in capsys.readouterr().err


def test_a_run_folder_inside_the_data_is_not_a_class_and_can_resume(root, monkeypatch):
    monkeypatch.chdir(root)
    data = ("dataset=image_folder", "dataset.root=.", "dataset.size=8", "logger=none", *SHORT)
    run = pipelines.train(*data)
    command("preview", *data[:3])
    run.write_predictions("guesses", "a")
    assert pipelines.train(f"resume={run.path}", "trainer.max_steps=3").classes == ("a", "b")


def test_the_test_files_never_select_a_checkpoint(tmp_path, capsys):
    data = (f"dataset.root={making.cifar(tmp_path / 'data')}", *TINY, "trainer.evaluate_every=1")
    # With the loss to be raised, the first step is the best.
    data += ("task.objective=val/loss", "task.direction=maximize", "trainer.max_steps=4")
    run = train(tmp_path / "run", *data)
    assert (results(run)["best"]["step"], pipelines.open_run(run).checkpoint) == (4, "last")
    assert not (run / "checkpoints/best.npz").exists()
    assert "a part of train" in refusal(capsys, "train", f"resume={run}", "trainer.patience=1")
    patient = train(tmp_path / "patient", *data, "trainer.patience=9")
    assert [name.partition("#")[0] for name in side(patient, "val")] == ["data_batch_1.bin"] * 4
    step = results(patient)["best"]["step"]
    assert arrays(patient, "best")["model/optimizer/iteration"] == step
    command("train", f"repeat={patient}", f"hydra.run.dir={tmp_path / 'again'}")
    assert_same(arrays(tmp_path / "again"), arrays(patient))
