"""The W&B logger in offline mode."""

import json

import numpy as np
import pytest
import wandb
from PIL import Image

import pipelines
from pipelines.pictures.examples import to_picture, unbatch
from tests import making
from tests.driving import TINY, command, history, results
from tests.tracking.offline import leet, records

pytestmark = pytest.mark.slow
RUN = (*TINY, "trainer.max_steps=6", "trainer.evaluate_every=2", "trainer.pictures=3")


def test_the_offline_wandb_run_matches_the_run_folder(tmp_path, capsys):
    settings = (
        "trainer.pictures_every=3",
        "logger.log_model=true",
        "trainer.log_every=${batch_size}",
    )
    command("train", f"hydra.run.dir={tmp_path}", *RUN, *settings, "logger.name=${a} <b>")
    logged = leet("summary", tmp_path / "wandb")
    assert (logged["state"], logged["tags"], logged["name"]) == (
        "finished",
        ["sample-data"],
        "${a} <b>",
    )
    assert (logged["config"]["trainer"]["log_every"], logged["config"]["choices"]["aug"]) == (
        8,
        "standard",
    )
    terminal = capsys.readouterr().err
    assert "dataset.download=true" in logged["notes"] == results(tmp_path)["note"] in terminal
    assert "wandb sync" in terminal
    assert results(tmp_path)["data"] == "sample"

    keys = ["step", "train/loss", "val/accuracy", "class_accuracy/cat"]
    rows = leet("history", tmp_path / "wandb", "--keys", ",".join(keys[1:]))["rows"]
    assert [[row[k] for k in keys] for row in rows] == [
        [line[k] for k in keys] for line in history(tmp_path)
    ]
    assert sorted(path.name for path in tmp_path.glob("images/batch*")) == [
        "batch-0000002.png",
        "batch-0000006.png",
    ]
    for name in ("batch", "predictions", "confusion", "class_accuracy"):
        [sent] = tmp_path.glob(
            f"wandb/offline-*/files/{logged['summary'][f'pictures/{name}']['path']}"
        )
        np.testing.assert_array_equal(
            Image.open(sent), Image.open(tmp_path / f"images/{name}-0000006.png")
        )
    table, model = map(json.dumps, records(tmp_path / "wandb", "artifact"))
    assert "mistakes.table.json" in table
    assert "checkpoints/last.npz" in model  # since the test files are val
    assert "examples.csv.gz" in model

    command("train", f"resume={tmp_path}", "trainer.max_steps=8")
    assert [run["run_id"] for run in leet("runs", tmp_path / "wandb")["runs"]] == [
        logged["run_id"]
    ] * 2


@pytest.mark.parametrize("normalization", ["signed", "vgg", "imagenet", "standardize"])
def test_pictures_undo_the_normalization(tmp_path, normalization):
    pixels = making.noise(96, 96, 3)
    making.save(tmp_path / "a.png", pixels)
    settings = (
        f"dataset.root={tmp_path}",
        "dataset.size=96",
        f"dataset.normalization={normalization}",
    )
    pipe = pipelines.load("dataset=image_folder", "aug=none", *settings)
    np.testing.assert_array_equal(
        to_picture(unbatch(pipe.load_train_batch(0))[0]["image"], pipe.schema), pixels
    )


def test_training_finishes_when_wandb_fails_midway(tmp_path, monkeypatch, capsys):
    log = wandb.Run.log

    def log_and_close(run, row):
        log(run, row)
        run.finish()

    monkeypatch.setattr(wandb.Run, "log", log_and_close)
    command("train", f"hydra.run.dir={tmp_path}", *RUN, "trainer.pictures=0")
    assert (results(tmp_path)["status"], len(history(tmp_path))) == ("finished", 3)
    assert capsys.readouterr().err.count("W&B failed") == 1
