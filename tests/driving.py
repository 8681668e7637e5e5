"""Running the product as a user does, and reading what it leaves."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import pipelines
from pipelines.commands import main

PROJECT = Path(__file__).parents[1]
TRAIN = [sys.executable, str(PROJECT / "train.py")]
QUIET = ("logger=none", "trainer.pictures=0")
TINY = ("model.widths=[4,8]", "model.blocks=0", "batch_size=8")
PRESETS = ["none", "flip", "light", "standard", "strong", "randaugment", "mix", "color_distort"]
# Each sample at a size that trains in a moment.
SMALL = {
    "cifar": TINY,
    "image_list": (*TINY, "dataset.load_size=20", "dataset.crop_size=16"),
    "image_folder": (*TINY, "dataset.size=16"),
    "landmarks": (*TINY, "dataset.size=24"),
    "anime_faces": ("model.width=4", "model.noise=8", "batch_size=8", "dataset.size=16"),
    "anime_tags": ("model.width=4", "model.noise=8", "batch_size=8", "dataset.size=16"),
    "fonts": ("model.width=4", "batch_size=8", "dataset.scale_size=18", "dataset.crop_size=16"),
    "edof_pairs": ("model.width=4", "model.blocks=1", "batch_size=8", "dataset.size=24"),
}
EACH_TASK = {
    "classify": TINY,
    "multilabel": ("dataset=image_table", "task=multilabel", *SMALL["image_folder"]),
    "regress": ("dataset=image_table", "task=regress", *SMALL["image_folder"]),
    "segment": ("dataset=image_masks", "model.widths=[4,8]", "dataset.size=16"),
    "detect": ("dataset=image_boxes", "model.widths=[8,16,24]", "dataset.longer_side=64"),
    "instances": (
        "dataset=image_instances",
        "model.widths=[8,16]",
        "task.decoder_width=8",
        "dataset.size=48",
    ),
    "restore": (
        *("dataset=degraded", "dataset.scale=2", "dataset.noise=9", "dataset.size=16"),
        *("model.width=4", "model.blocks=1"),
    ),
    "landmarks": ("dataset=landmarks", *SMALL["landmarks"]),
    "glyph": ("dataset=fonts", *SMALL["fonts"]),
    "gan": ("dataset=anime_tags", *SMALL["anime_tags"]),
}
BRIEFLY = ("trainer.max_steps=150", "trainer.evaluate_every=150", "trainer.pictures=4")
SHORT_RUNS = {
    name: (*settings, *BRIEFLY, *["optimizer.learning_rate=0.02"] * (name != "gan"))
    for name, settings in {
        **EACH_TASK,
        "image_list": ("dataset=image_list", *SMALL["image_list"], "dataset.test_list=val.txt"),
    }.items()
}


def before_a_release(cases, but):
    """Parameters, of which only some are tested at every change."""
    return [pytest.param(each, marks=[] if each in but else pytest.mark.release) for each in cases]


def slow_but(cases, quick):
    """Parameters, of which `./dev pytest` runs only some. CI runs them all."""
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def command(*arguments):
    main([str(argument) for argument in arguments])


def refusal(capsys, *arguments):
    """The message of a command that must fail."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stopped:
        command(*arguments)
    assert stopped.value.code == 1
    return capsys.readouterr().err.partition("Error: ")[2]


def train(folder, *overrides):
    command("train", f"hydra.run.dir={folder}", *QUIET, *overrides)
    return folder


def process(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def load(dataset, root, *overrides):
    return pipelines.load(f"dataset={dataset}", f"dataset.root={root}", *overrides)


def column(pipe, split, name):
    return pipe.data.get_column(split, name).tolist()


def read_whole(pipe, split):
    """As bytes, without the cost of building a tf.data pipeline."""
    numbers = np.arange(pipe.count(split))
    return pipe.get_reader(split).read(numbers, None, np.zeros((len(numbers), 0)), None, 1)


def joined(batches):
    batches = list(batches.as_numpy_iterator())
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def assert_same(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


def exported(folder, format, images):
    """Runs an export in its own runtime."""
    if format == "savedmodel":
        return tf.saved_model.load(folder).signatures["serving_default"](images=tf.constant(images))
    if format == "litert":
        return Interpreter(str(folder / "model.tflite")).get_signature_runner()(images=images)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images}), strict=True))


def results(folder):
    return json.loads((folder / "results.json").read_text())


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def history(folder):
    """Without the timings, which no two runs share."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if not k.startswith("speed/")} for line in lines]


def arrays(folder, name="last", part="/"):
    with np.load(folder / "checkpoints" / f"{name}.npz") as archive:
        return {key: archive[key] for key in archive if part in key}
