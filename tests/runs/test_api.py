"""Training and using a run from Python."""

import json
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import pipelines
from pipelines import UserError
from pipelines.models import Backbone
from pipelines.tracking import Logger
from tests import making
from tests.driving import QUIET, SMALL, TINY, arrays, assert_same, history, results, train

pytestmark = pytest.mark.slow
RUN = (*TINY, *QUIET, "aug=strong", "model.dropout=0.2", "trainer.max_steps=6")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return pipelines.train(*RUN, folder=tmp_path_factory.mktemp("api") / "a, [é]")


def test_train_matches_the_command_whatever_ran_before(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipelines.train(*RUN, "seed=1", "trainer.precision=mixed_bfloat16", "trainer.max_steps=1")
    assert keras.config.dtype_policy().name == "float32"
    for other in (pipelines.train(*RUN).path, train(tmp_path / "command", *RUN)):
        assert_same(arrays(other), arrays(run.path))
        assert (results(other), history(other)) == (run.results, history(run.path))
    assert len(list(tmp_path.glob("outputs/*/run.json"))) == 2
    assert [
        line["step"] for line in pipelines.train(f"resume={other}", "trainer.max_steps=7").history
    ] == [6, 7]


def test_evaluate_reproduces_the_runs_metrics_and_writes_predictions(run, tmp_path):
    opened = pipelines.open_run(run.path)
    assert opened.evaluate() == run.results["metrics"]
    assert opened.evaluate("loader.val_batch_size=7") == pytest.approx(run.results["metrics"], 1e-5)
    assert "test/accuracy" in opened.evaluate(split="test", output=tmp_path / "out")
    assert (tmp_path / "out/predictions.csv").exists()


def test_predict_the_keras_model_and_the_export_agree(run, tmp_path):
    pixels = making.noise(32, 32, 3)
    path, opaque = (
        making.save(tmp_path / "a.png", pixels),
        np.pad(pixels, [(0, 0), (0, 0), (0, 1)], constant_values=255),
    )
    expected = tf.nn.softmax(run.model(pixels[None].repeat(2, 0) / 127.5 - 1))[0]
    found = run.predict([path, str(path), pixels, opaque, Image.open(path)]) + run.predict(pixels)
    served = tf.saved_model.load(str(run.export(tmp_path / "out"))).signatures["serving_default"](
        images=pixels[None]
    )
    assert len(found) == 6
    for each in (*found, served):
        np.testing.assert_allclose(np.ravel(each["probabilities"]), expected, atol=1e-5)


def test_a_generator_predicts_from_options_alone(tmp_path):
    run = pipelines.train(
        "dataset=anime_faces", *SMALL["anime_faces"], *QUIET, "trainer.max_steps=1", folder=tmp_path
    )
    assert [each["image"].shape for each in run.predict(count=2)] == [(16, 16, 3)] * 2


def test_wrong_arguments_raise_user_errors(run, tmp_path):
    for mistake, cause in [
        (lambda: pipelines.train("dataset=cifra"), "Did you mean cifar"),
        (lambda: pipelines.train("seed=0,1"), "seed=0,1"),
        (lambda: pipelines.train(*RUN, folder=run.path), "holds a run"),
        (lambda: pipelines.train(*RUN, folder="/dev/null/run"), "Not a directory"),
        (lambda: pipelines.open_run(tmp_path), "not a run folder"),
        (lambda: pipelines.open_run(run.path, checkpoint="first"), "no first checkpoint"),
        (lambda: run.evaluate(split="dev"), "no 'dev' split"),
        (lambda: run.predict([tmp_path / "gone.png"]), "gone.png"),
        (lambda: run.predict([np.zeros((8, 8, 3))]), "float64"),
        (lambda: run.predict([], topk=1), "Did you mean top_k"),
    ]:
        with pytest.raises(UserError, match=cause):
            mistake()


def test_a_mistyped_objective_is_rejected_before_the_first_step(tmp_path):
    with pytest.raises(UserError, match="class_accuracy/cat"):
        pipelines.train(
            *RUN, "task.objective=class_accuracy/cot", "trainer.log_every=1", folder=tmp_path
        )
    assert not (tmp_path / "metrics.jsonl").exists()


@dataclass
class Notes(Logger):
    file: Path

    def start(self, run):
        self.lines = [run.config["batch_size"]]

    def log(self, step, metrics, pictures):
        self.lines.append([step, metrics["val/loss"]])

    def finish(self, results):
        self.file.write_text(json.dumps([*self.lines, results["status"]]))


def test_a_custom_logger_gets_the_config_metrics_and_results(tmp_path):
    (tmp_path / "conf/logger").mkdir(parents=True)
    own = f"_target_: {__name__}.Notes\nfile: {tmp_path / 'notes.json'}"
    (tmp_path / "conf/logger/notes.yaml").write_text(own)
    run = pipelines.train(
        *RUN, "logger=notes", folder=tmp_path / "run", config_dir=tmp_path / "conf"
    )
    loss = run.results["metrics"]["val/loss"]
    assert json.loads((tmp_path / "notes.json").read_text()) == [8, [6, loss], "finished"]


@dataclass(frozen=True, kw_only=True)
class Branches(Backbone):
    names: tuple[str, ...]

    def features(self, images):
        branches = [keras.layers.Conv2D(2, 3, 2, name=name)(images) for name in self.names]
        return keras.layers.Add()(branches)


def test_checkpoint_weights_are_matched_by_name(tmp_path):
    own = ("~model.widths", "~model.blocks", "~model.working_size", "+model.names=[a,b]")
    pipelines.train(
        *QUIET, f"model._target_={__name__}.Branches", *own, "trainer.max_steps=2", folder=tmp_path
    )
    rearranged = pipelines.open_run(tmp_path, "model.names=[b,a]").model
    assert [weight.path for weight in rearranged.weights][::2] == [
        "b/kernel",
        "a/kernel",
        "head/kernel",
    ]
    for weight in rearranged.weights:
        np.testing.assert_array_equal(weight, arrays(tmp_path)[f"model/weights/{weight.path}"])
    with pytest.raises(UserError, match="only one has c/kernel"):
        pipelines.open_run(tmp_path, "model.names=[a,b,c]").evaluate()
