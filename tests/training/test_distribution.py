"""Training on several devices or workers, compared with training on one."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

from pipelines.models import Backbone
from pipelines.tasks import Classify
from tests import making
from tests.driving import (
    PROJECT,
    QUIET,
    SMALL,
    TRAIN,
    arrays,
    before_a_release,
    command,
    history,
    results,
    train,
    wait_for,
)

pytestmark = pytest.mark.slow
MIRRORED = ("trainer.strategy=mirrored", "trainer.cpu_devices=2")
TASKS = ["cifar", "anime_tags", "fonts", "edof_pairs", "landmarks"]


@dataclass(frozen=True, kw_only=True)
class Unnormalized(Backbone):
    def features(self, images):
        return keras.layers.Conv2D(4, 3, 2, activation="tanh")(images)


class MaskProbe(Classify):
    def losses(self, batch, draw):
        mask = self.network.layers[-3](tf.ones(64), training=True)
        context = tf.distribute.get_replica_context()
        gap = tf.reduce_mean(tf.abs(mask - context.all_reduce("MEAN", mask)))
        return super().losses(batch, draw) | {"gap": gap}


def without_batch_norm(root):
    own = ("~model.widths", "~model.blocks", "~model.working_size", "batch_size=8", "aug=mix")
    steps = ("schedule=constant", "optimizer=sgd", "trainer.log_every=1", "loader.val_batch_size=3")
    return (f"dataset.root={root}", f"model._target_={__name__}.Unnormalized", *own, *steps)


def assert_close(folder, single):
    for name, expected in arrays(single).items():
        np.testing.assert_allclose(arrays(folder)[name], expected, atol=2e-5, err_msg=name)
    assert history(folder) == [pytest.approx(line, abs=2e-5) for line in history(single)]
    rows = (folder / "predictions.csv").read_text().splitlines()[1:]
    assert [int(row.partition(",")[0]) for row in rows] == list(range(13))


def test_two_devices_give_the_same_weights_as_one(tmp_path):
    run = (*without_batch_norm(making.cifar(tmp_path / "data")), "trainer.max_steps=10")
    assert_close(train(tmp_path / "two", *run, *MIRRORED), train(tmp_path / "one", *run))
    assert "on CPU:0, CPU:1" in (tmp_path / "two/train.log").read_text()


def test_synchronized_batch_norm_gives_the_same_weights_as_one_device(tmp_path):
    run = (*SMALL["cifar"], f"dataset.root={making.cifar(tmp_path / 'data')}", "optimizer=sgd")
    run += ("trainer.max_steps=3",)
    one, apart = train(tmp_path / "one", *run), train(tmp_path / "apart", *run, *MIRRORED)
    assert_close(train(tmp_path / "two", *run, *MIRRORED, "trainer.sync_batch_norm=true"), one)
    assert history(apart)[0]["train/loss"] != pytest.approx(history(one)[0]["train/loss"], abs=1e-3)


def test_a_step_has_exactly_one_all_reduce(tmp_path, monkeypatch):
    sums, reduce = [], tf.distribute.CrossDeviceOps.batch_reduce

    def counted(self, operation, pairs, *rest, **named):
        sums.append(len(pairs))
        return reduce(self, operation, pairs, *rest, **named)

    monkeypatch.setattr(tf.distribute.CrossDeviceOps, "batch_reduce", counted)
    train(
        tmp_path,
        *without_batch_norm(making.cifar(tmp_path / "data")),
        *MIRRORED,
        "trainer.max_steps=1",
    )
    assert sums == [5]  # two kernels, two biases, and the losses with the request to stop


def test_each_replica_has_its_own_dropout_mask(tmp_path):
    probe = (f"task._target_={__name__}.MaskProbe", "model.dropout=0.5", "trainer.max_steps=2")
    train(tmp_path, *SMALL["cifar"], *MIRRORED, *probe)
    assert history(tmp_path)[0]["train/gap"] > 0.3


@pytest.mark.parametrize("dataset", before_a_release(TASKS, but=["cifar"]))
def test_every_task_trains_on_two_devices_with_xla_and_mixed_precision(tmp_path, dataset):
    half = "mixed_bfloat16" if dataset == "landmarks" else "mixed_float16"
    fast = ("trainer.xla=true", f"trainer.precision={half}", "trainer.clip_norm=5")
    judged = ("task.adversarial=0.01",) if dataset == "fonts" else ()
    train(
        tmp_path,
        f"dataset={dataset}",
        *SMALL[dataset],
        *MIRRORED,
        *fast,
        *judged,
        "trainer.max_steps=12",
    )
    assert all(np.isfinite(value) for value in results(tmp_path)["metrics"].values())
    # The loss scale may skip the first few updates, but not all of them.
    states = [v for name, v in arrays(tmp_path, part="optimizer").items() if v.ndim > 1]
    assert np.mean([state.any() for state in states]) > 0.9


def by_tf_config(port, index):
    addresses = [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    return {"TF_CONFIG": json.dumps(config)}


def by_slurm(port, index):
    tasks = dict.fromkeys(("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"), "2")
    job = {"SLURM_JOB_ID": str((port - 20000) // 10), "SLURM_PROCID": str(index)}
    return tasks | job | {"SLURM_STEP_NODELIST": "localhost"}


def free_ports():
    """The first of two in a row, from those that a Slurm job can be given."""
    for port in range(20000, 30000, 10):
        with suppress(OSError), socket.socket() as one, socket.socket() as other:
            one.bind(("127.0.0.1", port))
            other.bind(("127.0.0.1", port + 1))
            return port
    pytest.fail("no ports are free")


def workers(stack, *arguments, described=by_tf_config):
    port, started = free_ports(), []
    for index in range(2):
        environment = os.environ | described(port, index) | {"PYTHONPATH": str(PROJECT)}
        worker = subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True)
        started.append(stack.enter_context(worker))
        stack.callback(worker.kill)
    return started


@pytest.mark.release
def test_two_workers_match_one_and_resume_after_one_is_killed(tmp_path):
    folder = tmp_path / "two"
    run = (*without_batch_norm(making.cifar(tmp_path / "data")), "trainer.evaluate_every=10")
    job = (
        *TRAIN,
        f"hydra.run.dir={folder}",
        *QUIET,
        *run,
        "trainer.strategy=multi_worker",
        "resume=auto",
    )
    with ExitStack() as stack:
        chief, other = workers(stack, *job, "trainer.max_steps=100000")
        wait_for(lambda: (folder / "checkpoints/last.npz").exists() or chief.poll() is not None)
        other.kill()
        assert "Lost contact" in chief.communicate(timeout=120)[1]
        assert chief.returncode == 1
    end = int(arrays(folder)["model/optimizer/iteration"]) + 10
    with ExitStack() as stack:
        for worker in workers(stack, *job, f"trainer.max_steps={end}"):
            assert worker.wait(120) == 0, worker.stderr.read()
    command("train", f"resume={folder}", "trainer.strategy=single", f"trainer.max_steps={end + 10}")
    # A run logs its intervals wherever it ends, so the reference must end at the same steps.
    one = train(tmp_path / "one", *run, f"trainer.max_steps={end}")
    command("train", f"resume={one}", f"trainer.max_steps={end + 10}")
    assert_close(folder, one)


def test_a_signal_to_one_worker_stops_both_at_the_same_step(tmp_path):
    job = (*TRAIN, f"hydra.run.dir={tmp_path}", *QUIET, *SMALL["cifar"], "trainer.max_steps=100000")
    job += ("trainer.strategy=multi_worker", "trainer.checkpoint_every=7")
    with ExitStack() as stack:
        chief, other = workers(stack, *job, "trainer.sync_batch_norm=true")
        wait_for(lambda: (tmp_path / "checkpoints/last.npz").exists() or chief.poll() is not None)
        other.terminate()
        assert [chief.wait(120), other.wait(120)] == [143, 143]
    assert results(tmp_path)["step"] == arrays(tmp_path)["model/optimizer/iteration"]


@pytest.mark.release
def test_a_gan_and_a_dense_task_train_on_two_workers_from_slurms_variables(tmp_path):
    names = ("anime_tags", "edof_pairs")
    runs = [
        [
            "train",
            f"hydra.run.dir={tmp_path / name}",
            "logger=none",
            f"dataset={name}",
            *SMALL[name],
        ]
        for name in names
    ]
    steps = ["trainer.strategy=multi_worker", "trainer.max_steps=2"]
    code = f"from pipelines.commands import main\nfor run in {runs}: main(run + {steps})"
    with ExitStack() as stack:
        for worker in workers(stack, TRAIN[0], "-c", code, described=by_slurm):
            assert worker.wait(300) == 0, worker.stderr.read()
    for name in names:
        found = results(tmp_path / name)
        assert found["best"]["metrics"][found["objective"]] > 0
        assert (tmp_path / name / "train.log").read_text().count("Finished") == 1
