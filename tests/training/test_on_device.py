"""Augmenting inside the compiled step, compared with augmenting on the host."""

import numpy as np
import pytest
import tensorflow as tf

import pipelines
from pipelines.config.composing import CONF, compose
from pipelines.loading.device_stage import PARAMETERS_KEY, DeviceStage
from pipelines.runs import setup
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder
from pipelines.training import placement
from pipelines.training.cluster import Cluster
from pipelines.transforms import Colour, Draw
from pipelines.transforms.draw import CompiledDraw
from pipelines.transforms.pixels import xla_compile
from tests.driving import (
    EACH_TASK,
    SMALL,
    TINY,
    arrays,
    assert_same,
    before_a_release,
    command,
    history,
    refusal,
    train,
)

pytestmark = pytest.mark.slow
ON_DEVICE = ("loader.augment_on=device", "trainer.xla=true")
PRESETS = sorted(path.stem for path in CONF.glob("aug/*.yaml"))
AUGMENTED = dict.fromkeys(("classify", "multilabel", "segment"), "mix") | {
    "regress": "color_distort",
    "restore": "turn",
    "instances": "mosaic",
    "landmarks": "standard",
    "glyph": "randaugment",
    "gan": "strong",
}
TASKS = {task: (*EACH_TASK[task], f"aug={preset}") for task, preset in AUGMENTED.items()}
# A new generator draws exact black, where one bit of the target's decides the L1 loss's gradient.
TASKS["glyph"] += ("dataset.normalization=unit",)


class Dimmed(Colour):
    def recolour(self, images, reference, parameters):
        return tf.ensure_shape(tf.numpy_function(np.sqrt, [images], tf.float32), images.shape)


def sent_and_finished(pipe, step):
    stage = DeviceStage(pipe.train_chain, pipe.get_reader("train"), pipe.settings.keep_on_device)
    sent = next(iter(pipe.batches("train", start_step=step, stage=stage)))
    sent = pipe.schema.drop_text_fields(sent)
    draw = CompiledDraw(pipe.seed, step * pipe.batch_size, pipe.batch_size)
    return sent, xla_compile(lambda sent, kept: stage.finish(sent, kept, draw))(
        sent, stage.device_set
    )


def assert_nearly_same(found, expected):
    """A pixel that lies just between two others may round to either."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.isclose(found[name], values, atol=1e-4, equal_nan=True).mean() > 0.9999, name


@pytest.mark.parametrize(
    "name", before_a_release([*PRESETS, *TASKS], but=["strong", "segment", "instances"])
)
def test_augmenting_on_the_device_gives_the_same_batch_as_the_host(name):
    pipe = pipelines.load(*TASKS.get(name, [f"aug={name}"]), "batch_size=64")
    assert_nearly_same(
        sent_and_finished(pipe, 21)[1], pipe.schema.drop_text_fields(pipe.load_train_batch(21))
    )


def test_a_compiled_draw_gives_the_same_random_numbers_as_the_host():
    def drawn(kind, first):
        draw = kind(3, first, 5).fork("a")
        return draw.uniform(-1, 2, [7]), draw.normal([3, 3]), draw.integer(14)

    first = tf.constant(10**9, tf.int64)
    for found, expected in zip(
        xla_compile(drawn)(CompiledDraw, first), drawn(Draw, first), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_pixels_are_sent_as_uint8_or_kept_on_the_device():
    sent, _ = sent_and_finished(pipelines.load("aug=strong", "loader.keep_on_device=false"), 0)
    assert (sent["image"].dtype, sent["image"].shape) == (tf.uint8, (64, 32, 32, 3))
    sent, _ = sent_and_finished(pipelines.load("aug=strong"), 0)
    assert sent.keys() == {"index", "label", PARAMETERS_KEY}


def test_a_custom_transform_stays_on_the_host():
    pipe = pipelines.load("aug=mix", f"+aug.dim._target_={__name__}.Dimmed")
    assert_nearly_same(sent_and_finished(pipe, 3)[1], pipe.load_train_batch(3))


@pytest.mark.parametrize("task", before_a_release(TASKS, but=["classify"]))
def test_each_task_compiles_once_trains_as_on_the_host_and_resumes(task, tmp_path, monkeypatch):
    trainers, ready = [], setup.prepare_trainer
    monkeypatch.setattr(
        setup, "prepare_trainer", lambda *a: trainers.append(ready(*a)) or trainers[-1]
    )
    run = (*TASKS[task], "schedule=constant", "trainer.log_every=1", "trainer.checkpoint_every=2")
    run += ("optimizer=sgd", "optimizer.learning_rate=0.001")
    host = train(tmp_path / "host", *run, "trainer.max_steps=4")
    device = train(tmp_path / "device", *run, *ON_DEVICE, "trainer.max_steps=4")
    step = trainers[-1][0].train_step
    assert step.update_function.experimental_get_tracing_count() == 1
    [program] = step.update_function._list_all_concrete_functions()
    assert all(each.shape.is_fully_defined() for each in program.inputs)
    # The deep network of `instances` enlarges a rounding error tenfold in each of its first steps.
    # By the fourth, two runs on the host with different thread counts differ by 0.35%. Its second
    # loss still shows a wrong gradient: half the learning rate changes that loss by 0.36%.
    compared = slice(2 if task == "instances" else None)
    assert [line["train/loss"] for line in history(device)[compared]] == pytest.approx(
        [line["train/loss"] for line in history(host)[compared]], rel=1e-3
    )
    whole = arrays(device)
    for name in ("last", "best"):
        (device / f"checkpoints/{name}.npz").unlink(missing_ok=name == "best")
    RunFolder(device).update_results(status="running")
    command("train", f"resume={device}")
    assert "Resuming at step 2" in (device / "train.log").read_text()
    assert_same(arrays(device), whole)


@pytest.mark.release
def test_two_devices_each_augment_their_own_slice(tmp_path):
    run = (*TINY, "aug=color_distort", "trainer.max_steps=3", "trainer.log_every=1")
    run += ("trainer.strategy=mirrored", "trainer.cpu_devices=2")
    host, device = train(tmp_path / "host", *run), train(tmp_path / "device", *run, *ON_DEVICE)
    assert history(device)[:2] == [pytest.approx(line, rel=1e-3) for line in history(host)[:2]]


def test_auto_compiles_and_augments_on_the_device_only_on_a_gpu_with_a_fixed_size():
    class WithGpu(Cluster):
        has_gpu = True

    cpu = Cluster.join("single")
    padded = ("dataset=image_folder", "dataset.size=16", "dataset.crop=none", "aug=flip")
    for cluster, settings, expected in (
        (WithGpu(cpu.strategy), (), True),
        (WithGpu(cpu.strategy), padded, False),
        (cpu, (), False),
    ):
        trainer, pipe = Experiment(compose(settings)).trainer, pipelines.load(*settings)
        assert placement.should_use_xla(trainer, pipe, cluster) == expected
        assert (placement.build_device_stage(pipe, cluster) is not None) == expected


def test_keep_on_device_rejects_a_dataset_with_a_crop(capsys, tmp_path):
    run = ("dataset=image_folder", *SMALL["image_folder"], *ON_DEVICE, "loader.keep_on_device=true")
    assert "no crop" in refusal(capsys, "train", f"hydra.run.dir={tmp_path}", "logger=none", *run)
