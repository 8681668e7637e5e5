"""A saved run needs no model hub, and a GPU's default settings give correct results."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file, save_file
from tensorflow.python.framework import config

import pipelines
from pipelines.models import Pretrained, hub
from pipelines.pictures.boxes import draw_boxes
from pipelines.pictures.grid import add_legend
from pipelines.tasks.detect import cells
from pipelines.tasks.heatmaps import compute_attention_rollout
from pipelines.tracking import wandb_logger
from pipelines.tracking.run_folder import RunFolder
from pipelines.training import placement
from pipelines.training.cluster import Cluster
from pipelines.training.features import FeatureCache
from tests import boxes, making
from tests.driving import QUIET, TINY, command, refusal, train
from tests.models.test_families import named, waves, with_outputs

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
BRIEF = ("dataset.size=32", "batch_size=4", "trainer.max_steps=1")


def folder_data(root):
    making.spots(root / "data", count=12)
    return "dataset=image_folder", f"dataset.root={root / 'data'}", *BRIEF


@pytest.mark.slow
def test_a_run_records_its_revision_and_then_needs_no_hub(tmp_path, monkeypatch):
    commit = hub.ModelFiles(f"hf://{RESNET}").revision
    asked, download = [], huggingface_hub.hf_hub_download

    def noting(repository, file, revision):
        asked.append((repository, revision))
        return download(repository, file, revision=revision)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", noting)
    model = "model=pretrained", f"model.name=hf://{RESNET}@{commit}"
    run = train(tmp_path / "run", *folder_data(tmp_path), *model)
    assert set(asked) == {(RESNET, commit)}
    assert json.loads((run / "run.json").read_text())["pretrained"]["revision"] == commit
    assert len(commit) == 40
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    command("train", f"resume={run}", "trainer.max_steps=2")
    assert 0 <= pipelines.open_run(run).evaluate()["val/accuracy"] <= 1


@pytest.mark.slow
def test_export_init_from_and_the_wandb_artifact_work_after_the_model_folder_is_deleted(tmp_path):
    (tmp_path / "model").mkdir()
    model = (
        "model=pretrained",
        f"model.name={named('vit', tmp_path / 'model')}",
        "model.weights=null",
    )
    run = train(tmp_path / "run", *folder_data(tmp_path), *model)
    shutil.rmtree(tmp_path / "model")
    command("export", f"run={run}", f"output={tmp_path / 'export'}", "format=savedmodel")
    pipelines.open_run(run).write_predictions(tmp_path / "out", tmp_path / "data/red", heatmap=True)
    assert len(list((tmp_path / "out/heatmaps").iterdir())) == 6
    child = train(tmp_path / "child", *folder_data(tmp_path), *model, f"init_from={run}")
    assert (child / "pretrained/config.json").is_file()

    artifact = wandb_logger._build_model_artifact("id", RunFolder(child))
    for name in artifact.manifest.entries:
        (tmp_path / "download" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(child / name, tmp_path / "download" / name)
    shutil.rmtree(run)
    downloaded = pipelines.open_run(tmp_path / "download")
    assert downloaded.evaluate() == pipelines.open_run(child).evaluate()


@pytest.mark.slow
def test_sharded_weights_load_and_do_normalize_is_obeyed(tmp_path):
    files = hub.ModelFiles(f"hf://{DINO}")
    arrays = load_file(*files.fetch_weights())
    preprocessor = files.read_json("preprocessor_config.json")
    shard_of = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(arrays)}
    for shard in set(shard_of.values()):
        save_file({k: v for k, v in arrays.items() if shard_of[k] == shard}, tmp_path / shard)
    boxes.text(tmp_path / "model.safetensors.index.json", {"weight_map": shard_of})
    boxes.text(tmp_path / "config.json", files.read_json())
    boxes.text(tmp_path / "preprocessor_config.json", preprocessor | {"do_normalize": False})
    images = waves(28, 28)
    by_hand = ((images + 1) / 2 - preprocessor["image_mean"]) / preprocessor["image_std"] * 2 - 1
    expected = with_outputs(Pretrained(name=f"hf://{DINO}"), (28, 28, 3))(images)["pooled"]
    loaded = with_outputs(Pretrained(name=str(tmp_path)), (28, 28, 3))(by_hand)["pooled"]
    np.testing.assert_allclose(loaded, expected, atol=1e-3)


def test_attention_rollout_is_the_first_row_of_the_papers_product():
    attention, gradients = np.random.default_rng(0).normal(size=(2, 3, 1, 2, 5, 5)).astype("f4")
    relevance = np.eye(5)
    for weights, gradient in zip(attention, gradients, strict=True):
        relevance += (weights * gradient)[0].clip(0).mean(axis=0) @ relevance
    rolled = compute_attention_rollout(list(attention), list(gradients))
    np.testing.assert_allclose(rolled, relevance[0, 1:], rtol=1e-5)


def test_a_line_break_in_a_class_name_is_drawn_as_a_space():
    def drawn(name):
        picture = Image.new("RGB", (99, 40))
        picture = draw_boxes(picture, [(np.array([5, 20, 50, 35]), (255, 0, 0), name)])
        return np.asarray(add_legend(picture, {name: (255, 0, 0)}))

    np.testing.assert_array_equal(drawn("stop\nsign"), drawn("stop sign"))


@pytest.mark.slow
def test_a_small_frame_returns_300_boxes_and_an_ensemble_rejects_mixed_strides(tmp_path):
    data = "dataset=image_boxes", f"dataset.root={boxes.yolo(tmp_path / 'data')}", *BRIEF
    runs = [
        train(
            tmp_path / f"{stride}",
            *data,
            "model.widths=[4,4,4,4,4]",
            f"task.finest_stride={stride}",
        )
        for stride in (4, 8)
    ]
    with pytest.raises(pipelines.UserError, match="differ in their strides"):
        pipelines.open_run(runs).predict(making.noise(32, 32, 3))
    command("export", f"run={runs[1]}", f"output={tmp_path / 'export'}", "format=savedmodel")
    serve = tf.saved_model.load(tmp_path / "export").signatures["serving_default"]
    outputs = serve(images=tf.constant(making.noise(1, 32, 32, 3)))
    assert outputs["boxes"].shape == (1, 300, 4)
    assert (outputs["labels"][0, 32:].numpy() == -1).all()


def test_box_voting_is_exact_when_matmul_rounds_to_tf32(monkeypatch):
    def as_tf32(values):
        return tf.bitcast(tf.bitcast(values, tf.int32) & ~0x1FFF, tf.float32)

    matmul = tf.matmul
    monkeypatch.setattr(tf, "matmul", lambda one, other: matmul(as_tf32(one), as_tf32(other)))
    box = np.float32([1000.3, 1000.3, 1010.7, 1010.7]) / 1024
    kept = cells.non_max_suppression(
        tf.fill([1, 2, 2, 1], 0.9), tf.constant(np.tile(box, (1, 4, 1))), 4, 0.5
    )
    np.testing.assert_allclose(kept[0, 0, :4] * 1024, box * 1024, atol=0.001)


@pytest.mark.slow
def test_the_mirrored_strategy_compiles_on_one_device(tmp_path, monkeypatch):
    one = tf.config.list_logical_devices("CPU")[:1]
    with monkeypatch.context() as patch:
        patch.setattr(tf.config, "list_logical_devices", lambda kind: one * (kind == "CPU"))
        cluster = Cluster.join.__wrapped__(Cluster, "mirrored")
    monkeypatch.setattr(Cluster, "join", lambda _: cluster)
    settings = *folder_data(tmp_path), *TINY[:2], "trainer.strategy=mirrored", "trainer.xla=true"
    assert "on CPU:0\n" in (train(tmp_path / "run", *settings) / "train.log").read_text()


@pytest.mark.slow
def test_cached_features_are_computed_in_deterministic_mode(tmp_path, monkeypatch):
    seen, through = [], FeatureCache._run_backbone

    def noting(features, images):
        seen.append(config.is_op_determinism_enabled())
        return through(features, images)

    monkeypatch.setattr(FeatureCache, "_run_backbone", noting)
    frozen = "task.backbone_rate=0", "task.cached_views=1", "trainer.deterministic=true"
    train(tmp_path / "run", *folder_data(tmp_path), *TINY[:2], *frozen)
    assert set(seen) == {True}


@pytest.mark.slow
def test_raw_sixteen_bit_images_are_never_trained_in_float16(tmp_path, monkeypatch, capsys):
    for number in range(8):
        making.tiff(
            tmp_path / f"data/{number % 2}/{number}.tif", making.cube(32, 32, 2, seed=number)
        )
    raw = "dataset=image_folder", f"dataset.root={tmp_path / 'data'}", "dataset.normalization=raw"
    settings = *raw, *BRIEF, *TINY[:2]
    asked = (
        *settings,
        *QUIET,
        f"hydra.run.dir={tmp_path / 'asked'}",
        "trainer.precision=mixed_float16",
    )
    assert "overflow float16" in refusal(capsys, "train", *asked)
    monkeypatch.setattr(placement, "choose_fastest_precision", lambda _: "mixed_float16")
    record = train(tmp_path / "auto", *settings) / "run.json"
    assert json.loads(record.read_text())["precision"] == "float32"
