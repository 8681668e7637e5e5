"""The features that keep a GPU busy and correct, as far as a CPU can test them."""

import json
import os
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

import pipelines
from pipelines.core import runtime
from pipelines.core.settings import TrainerSettings
from pipelines.inference.run_model import RunModel
from pipelines.runs import setup
from pipelines.tasks import Classify
from pipelines.training import checkpoints, placement
from pipelines.training.learner import Learner
from pipelines.training.optimizers import SGD, LearningRate, Schedule
from pipelines.training.scoring import Scorer
from pipelines.training.train_step import TrainStep
from tests import making
from tests.driving import (
    EACH_TASK,
    QUIET,
    TINY,
    arrays,
    assert_same,
    before_a_release,
    command,
    history,
    refusal,
    results,
    train,
)

pytestmark = pytest.mark.slow
BRIEFLY = ("trainer.max_steps=3", "trainer.log_every=1")
COMPILED = [name for name in EACH_TASK if name not in ("segment", "restore", "instances")]


@dataclass(kw_only=True)
class CallsPython(Classify):
    def losses(self, batch, draw):
        return super().losses(batch | {"image": through_python(batch["image"])}, draw)

    def predict(self, batch):
        return super().predict({"image": through_python(batch["image"])})


def through_python(images):
    return tf.ensure_shape(tf.numpy_function(np.copy, [images], tf.float32), images.shape)


@pytest.fixture
def small(tmp_path):
    return (*TINY, f"dataset.root={making.cifar(tmp_path / 'data', test=21)}", *BRIEFLY)


@pytest.fixture
def trainers(monkeypatch):
    made, ready = [], setup.prepare_trainer

    def kept(*arguments):
        result = ready(*arguments)
        made.append(result.trainer)
        return result

    monkeypatch.setattr(setup, "prepare_trainer", kept)
    return made


def scores_of(folder):
    return {k: v for k, v in results(folder)["metrics"].items() if k.startswith("val/")}


@pytest.mark.parametrize("task", before_a_release(COMPILED, but=["gan"]))
def test_compiled_validation_has_one_shape_and_matches_uncompiled_validation(
    task, tmp_path, trainers
):
    run = (*EACH_TASK[task], "trainer.max_steps=1", "loader.val_batch_size=13")
    folder = train(tmp_path, *run, "trainer.xla=true")
    scorer = trainers[0].evaluator._scorer
    assert (scorer.xla, scorer._get_function.cache_info().currsize) == (True, 1)
    graph = scorer._get_function(13, True).get_concrete_function().graph
    [call] = [op for op in graph.get_operations() if op.type.endswith("PartitionedCall")]
    assert all(each.shape.is_fully_defined() for each in call.inputs)
    plain = pipelines.open_run(folder).evaluate("trainer.xla=false", "loader.val_batch_size=7")
    assert scores_of(folder) == pytest.approx({k: plain[k] for k in scores_of(folder)}, rel=1e-3)


def test_no_score_is_read_before_the_last_batch_is_sent(tmp_path, small, trainers, monkeypatch):
    train(tmp_path / "run", *small)
    events = []

    class Watched:
        def __init__(self, values):
            self.values, self.shape, self.dtype = values, values.shape, values.dtype

        def __array__(self, *_, **__):
            events.append("read")
            return self.values.numpy()

    def scored(scorer, batch, usual=Scorer.__call__):
        events.append("sent")
        found = usual(scorer, batch)
        return found | {"scores": {k: Watched(v) for k, v in found["scores"].items()}}

    monkeypatch.setattr(Scorer, "__call__", scored)
    evaluation = trainers[0].evaluator.run(picture_count=4)
    assert (events[:3], set(events[3:])) == (["sent"] * 3, {"read"})
    assert evaluation.scores["index"].tolist() == list(range(21))
    monkeypatch.setattr("pipelines.training.evaluation.MAX_PENDING_BYTES", 1)
    events.clear()
    assert trainers[0].evaluator.run().metrics == evaluation.metrics
    assert events[:2] == ["sent", "read"]


def test_training_continues_while_a_checkpoint_is_written(tmp_path, small, monkeypatch):
    run = (*small, "trainer.checkpoint_every=1", "schedule=constant")
    expected, third = train(tmp_path / "plain", *run, "trainer.max_steps=1"), threading.Event()
    write, step, saved = checkpoints.CheckpointWriter._write, TrainStep.run, []

    def late(writer, *arguments):
        assert third.wait(60)
        write(writer, *arguments)
        saved.append(arrays(tmp_path / "run", part="model/"))

    monkeypatch.setattr(checkpoints.CheckpointWriter, "_write", late)
    monkeypatch.setattr(TrainStep, "run", lambda *a: (step(*a), a[1] == 2 and third.set())[0])
    assert results(train(tmp_path / "run", *run))["step"] == len(saved) == 3
    assert_same(saved[0], arrays(expected, part="model/"))


def test_a_step_that_xla_cannot_compile_runs_without_xla(tmp_path, small, monkeypatch, capsys):
    run = (*small, f"task._target_={__name__}.CallsPython")
    plain = train(tmp_path / "plain", *run)
    told = refusal(capsys, "train", f"hydra.run.dir={tmp_path}/x", *QUIET, *run, "trainer.xla=true")
    assert "XLA has no PyFunc op. Set trainer.xla=false" in told
    monkeypatch.setattr(placement, "should_use_xla", lambda *_: True)
    monkeypatch.setattr(
        placement, "choose_fastest_precision", lambda _: "mixed_bfloat16"
    )  # not for it
    auto = train(tmp_path / "auto", *run)
    assert "It runs as with trainer.xla=false" in (auto / "train.log").read_text()
    assert history(auto) == history(plain)


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([], "float32"),
        ([6], "float32"),
        ([7], "mixed_float16"),
        ([9], "mixed_bfloat16"),
        ([8, 7], "mixed_float16"),
        ([None], "float32"),
    ],
)
def test_auto_precision_suits_the_oldest_gpu(monkeypatch, cards, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: cards)
    details = {each: {"compute_capability": (each, 5)} if each else {} for each in cards}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details.get)
    cluster = SimpleNamespace(devices=cards or ["CPU:0"], gather=lambda own: [own])
    assert placement.choose_fastest_precision(cluster) == expected


def test_a_run_keeps_its_precision_and_validates_in_float32(tmp_path, small, monkeypatch, trainers):
    with monkeypatch.context() as on_a_card:
        on_a_card.setattr(placement, "choose_fastest_precision", lambda *_: "mixed_float16")
        folder = train(tmp_path / "run", *small)
    command("train", f"resume={folder}", "trainer.max_steps=4")
    assert json.loads((folder / "run.json").read_text())["precision"] == "mixed_float16"
    assert trainers[1].task.network.layers[1].compute_dtype == "float16"
    assert scores_of(folder).items() <= pipelines.open_run(folder).evaluate().items()


def test_the_schedule_advances_when_loss_scaling_skips_a_step():
    network = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
    rates = LearningRate(Schedule(decay="linear", warmup=0), 1.0, 10)
    optimizer = SGD(learning_rate=1, momentum=0.0, weight_decay=0).build(rates)
    settings = TrainerSettings(precision="mixed_float16")
    learner = Learner(network, optimizer, settings, lambda _: 1.0, None)
    before = network.get_weights()[0]
    for step, gradient in enumerate([np.inf, np.inf, np.nan, 1.0]):
        learner.update([learner.optimizer.scale_loss(tf.fill([1, 1], gradient))], tf.constant(step))
    assert (before - network.get_weights()[0]).item() == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("kind", "message", "told"),
    [
        (
            tf.errors.ResourceExhaustedError,
            "OOM when allocating",
            "batch_size=8 and trainer.accumulate=1",
        ),
        (tf.errors.InternalError, "Failed copying: Dst tensor is not initialized.", "batch_size=8"),
        (tf.errors.UnknownError, "XLA: CUDNN_STATUS_ALLOC_FAILED", "batch_size=8"),
        (tf.errors.UnimplementedError, "Node 7\nA deterministic GPU Foo is lacking.", "GPU Foo"),
    ],
)
def test_a_device_error_names_the_setting_to_change(
    tmp_path, small, monkeypatch, capsys, kind, message, told
):
    def fail(*_):
        raise kind(None, None, message)

    monkeypatch.setattr(Scorer, "__call__", fail)
    run = (*QUIET, *small, "trainer.deterministic=true")
    assert told in refusal(capsys, "train", f"hydra.run.dir={tmp_path}/run", *run)


def test_deterministic_mode_applies_only_to_steps_and_evaluations(tmp_path, small, monkeypatch):
    seen = {}

    def noted(name, usual):
        def call(*arguments):
            seen.setdefault(name, set()).add(config.is_op_determinism_enabled())
            return usual(*arguments)

        return call

    for owner, name in ((Classify, "losses"), (Classify, "score"), (TrainStep, "iterate_batches")):
        monkeypatch.setattr(owner, name, noted(name, getattr(owner, name)))
    pipelines.train(*QUIET, *small, "trainer.deterministic=true", folder=tmp_path / "run")
    assert seen == {"losses": {True}, "score": {True}, "iterate_batches": {False}}
    assert not config.is_op_determinism_enabled()


def test_an_export_is_checked_against_a_cpu_where_there_is_a_gpu(runs, monkeypatch):
    image, on_cpu = making.noise(32, 32, 3), pipelines.open_run(runs("classify")).load()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["GPU:0"])
    with tf.device("CPU:1"):  # which stands in for it
        reference = pipelines.open_run(runs("classify")).load().graph.to_cpu()
    assert {each.value.device[-5:] for each in reference.task.network.weights} == {"CPU:0"}
    assert_same(RunModel(reference).model.predict(image), on_cpu.model.predict(image))


@pytest.mark.parametrize("first", [pipelines.load, runtime.start])
def test_gpu_memory_is_allocated_on_demand(first, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    first()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
