"""Each family of pretrained networks: features, stages, training and export."""

import json

import keras
import numpy as np
import pytest

import pipelines
from pipelines import UserError
from pipelines.models import Pretrained, ResNet
from pipelines.models.stages import group_layers_by_stage
from tests import making
from tests.driving import arrays, before_a_release, train

pytestmark = pytest.mark.slow
# Some pooled features of `waves`, by timm 1.0.32 and transformers 5.27.1.
THEIRS = {
    "timm/resnet18.a1_in1k": {148: 0.3284, 149: 1.2056, 288: 5.0612},
    "timm/resnet50.a1_in1k": {142: 1.172, 341: 4.3199, 1558: 0.282},
    "timm/mobilenetv3_small_100.lamb_in1k": {143: 0.5662, 438: 3.3733, 458: 7.4845},
    "timm/efficientnet_b0.ra_in1k": {127: 5.0416, 419: 1.4026, 893: 0.4936},
    "timm/convnext_tiny.fb_in1k": {285: -0.807, 419: -1.3294, 665: 0.5027},
    "facebook/dinov2-small": {137: 4.6386, 138: 9.7983, 262: 2.4202},
    "google/vit-base-patch16-224": {177: -2.1527, 542: -3.3865, 605: -1.3809},
}
SIZES = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "hidden_act": "gelu"}
SIZES |= {"layer_norm_eps": 1e-6, "image_size": 56}
SCALING = {"mean": [0.5] * 3, "std": [0.25] * 3}
TINY_CONFIGS = {
    "dinov2": SIZES | {"model_type": "dinov2", "patch_size": 14, "mlp_ratio": 2},
    "vit": SIZES | {"model_type": "vit", "patch_size": 8, "intermediate_size": 24},
    "convnext": {"architecture": "convnext_atto", "pretrained_cfg": SCALING},
}
FAMILIES = [
    *TINY_CONFIGS,
    *("ConvNeXtTiny", "EfficientNetB0", "MobileNetV3Small", "ResNet50"),
    *(f"hf://{name}" for name in THEIRS if "mobilenet" in name or "efficient" in name),
    "hf://timm/resnet18.a1_in1k",
]
TASKS = {
    "classify": ("dataset=image_folder", "dataset.size=[40,56]"),
    "segment": ("dataset=image_masks", "dataset.size=64", "task.decoder_width=8"),
    "detect": ("dataset=image_boxes", "dataset.size=64", "task.decoder_width=8"),
    "instances": ("dataset=image_instances", "dataset.size=64", "task.decoder_width=8"),
    "bands": ("dataset=satellite", "dataset.size=64", "task.decoder_width=8"),
    "landmarks": ("dataset=landmarks", "dataset.size=48"),
}


def waves(height=75, width=101):
    y, x, c = np.mgrid[:height, :width, :3]
    pixels = 127.5 + 120 * np.sin(x / (5 + 2 * c) + c) * np.cos(y / (7 + 3 * c) + x * y / 900)
    return np.stack([np.round(pixels, 0).astype(np.float32)] * 2) / 127.5 - 1


def named(family, folder):
    """A small one in a folder of its own, or else a published one."""
    if family not in TINY_CONFIGS:
        return family
    (folder / "config.json").write_text(json.dumps(TINY_CONFIGS[family]))
    scaling = {f"image_{key}": value for key, value in SCALING.items()}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return str(folder)


def with_outputs(model, shape):
    keras.config.set_dtype_policy("float32")
    images = keras.Input(shape)
    network = keras.Model(images, model.outputs(images))
    model.load_pretrained(network)
    return network


@pytest.mark.parametrize("name", before_a_release(THEIRS, but=["facebook/dinov2-small"]))
def test_pooled_features_match_timm_and_transformers(name):
    found = with_outputs(Pretrained(name=f"hf://{name}"), (75, 101, 3))(waves())["pooled"][0]
    assert {at: float(found[at]) for at in THEIRS[name]} == pytest.approx(THEIRS[name], abs=5e-4)


@pytest.mark.release
def test_keras_convnext_is_pooled_as_in_its_own_classifier(tmp_path):
    original = keras.applications.ConvNeXtTiny(weights=None, input_shape=(75, 101, 3))
    body = keras.applications.ConvNeXtTiny(weights=None, include_top=False)
    body.set_weights(original.get_weights()[:-2])
    body.save_weights(tmp_path / "own.weights.h5")
    expected = keras.Model(original.input, original.layers[-1].input)(127.5 * (waves() + 1))
    model = Pretrained(name="ConvNeXtTiny", weights=str(tmp_path / "own.weights.h5"))
    found = with_outputs(model, (75, 101, 3))(waves())["pooled"]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        pytest.param(f, t, marks=[] if f == "dinov2" and t != "landmarks" else pytest.mark.release)
        for f in FAMILIES
        for t in TASKS
        if t not in ("landmarks", "bands") or f in TINY_CONFIGS
    ],
)
def test_each_family_trains_with_averaged_weights_and_exports(tmp_path, family, task):
    model = ("model=pretrained", f"model.name='{named(family, tmp_path)}'", "model.weights=null")
    briefly = ("batch_size=4", "trainer.max_steps=2", "trainer.average_decay=0.9")
    folder = train(tmp_path / "run", *TASKS[task], *model, *briefly, "task.frozen_through=stage2")
    moments = {key: each.any() for key, each in arrays(folder, part="/optimizer/").items()}
    assert sum(moments.values()) > len(moments) / 2
    run = pipelines.open_run(folder)
    for each in ("onnx", "litert"):  # which are refused unless they agree with `predict`
        export = run.export(format=each)
    assert json.loads((export / "export.json").read_text())["formats"].keys() == {"onnx", "litert"}
    images = making.noise(2, *(side or 64 for side in run.model.input_shape[1:])) / 255
    again = keras.saving.load_model(export / "model.keras")
    np.testing.assert_allclose(again(images), run.model(images), atol=1e-4)


def test_stages_have_the_same_names_in_every_network(tmp_path):
    def ends(network):
        return {k: (v[0].name, v[-1].name) for k, v in group_layers_by_stage(network).items()}

    own = ends(ResNet().build_network((224, 224, 3)))
    assert own["stem"] == ("stem", "stem_norm")
    assert [own[f"stage{n}"][1][:6] for n in range(1, 5)] == [f"stage{n}" for n in range(4)]
    # Its squeeze-and-excite layers give maps of one pixel, all the way through.
    efficient = ends(Pretrained(name="EfficientNetB0", weights=None).build_network((None, None, 3)))
    assert [efficient[f"stage{n}"][0] for n in range(1, 5)] == [
        f"block{n}a_dwconv" for n in (2, 3, 4, 6)
    ]
    tiny = ends(Pretrained(name=named("vit", tmp_path), weights=None).build_network((32, 32, 3)))
    assert tiny["stage3"] == ("stage3_block2_norm1", "stage3_block2_down")


def test_batch_norm_statistics_converge_in_a_short_run():
    network = Pretrained(name="MobileNetV3Small", weights=None).build_network((32, 32, 3))
    layers = network._flatten_layers()
    norm = next(each for each in layers if isinstance(each, keras.layers.BatchNormalization))
    for _ in range(50):
        norm(np.full((2, 2, 2, norm.gamma.shape[0]), 3.0), training=True)
    np.testing.assert_allclose(norm.moving_mean, 3, rtol=0.01)


@pytest.mark.parametrize(
    ("config", "shape", "message"),
    [
        ({"model_type": "bert_like"}, 32, "docs/backbones.md lists"),
        (TINY_CONFIGS["dinov2"] | {"use_swiglu_ffn": True}, 32, "plain GELU"),
        (TINY_CONFIGS["dinov2"], 12, "14 pixels or more"),
        (TINY_CONFIGS["dinov2"], 32, "model.safetensors"),
    ],
)
def test_a_network_that_cannot_be_built_raises_an_error_with_the_cause(
    tmp_path, config, shape, message
):
    name = named("dinov2", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        with_outputs(Pretrained(name=name), (shape, shape, 3))
