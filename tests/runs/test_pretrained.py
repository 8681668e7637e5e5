"""Pretrained backbones get their published weights and their own input scaling."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest
from keras.src.utils import file_utils
from PIL import Image
from skimage import data

from pipelines import UserError
from pipelines.models import Backbone, Pretrained
from pipelines.tasks import Task
from tests import making
from tests.driving import arrays, train

pytestmark = pytest.mark.slow
PHOTOGRAPH = np.asarray(Image.fromarray(data.chelsea()).resize((64, 64)), np.float32)[None].repeat(
    2, 0
)


def features(model, images):
    keras.config.set_dtype_policy("float32")
    network = model.build_network(images.shape[1:])
    model.load_pretrained(network)
    return network(images / 127.5 - 1)


@pytest.mark.parametrize(("name", "family"), [("VGG16", "vgg16"), ("MobileNet", "mobilenet")])
def test_a_keras_application_gets_its_own_input_scaling(tmp_path, name, family):
    original = getattr(keras.applications, name)(
        include_top=False, weights=None, input_shape=(64, 64, 3)
    )
    original.save_weights(tmp_path / "own.weights.h5")
    model = Pretrained(name=name, weights=str(tmp_path / "own.weights.h5"))
    for images in (PHOTOGRAPH, PHOTOGRAPH[..., :1]):
        scaled = getattr(keras.applications, family).preprocess_input(
            images * np.ones(3, np.float32)
        )
        expected = original(scaled).numpy()
        np.testing.assert_allclose(
            features(model, images), expected, atol=1e-3 * np.abs(expected).max()
        )


def test_a_hub_preset_gets_its_weights_and_scaling():
    import keras_hub

    name = "hf://timm/resnet18.a1_in1k"
    original = keras_hub.models.Backbone.from_preset(name)
    expected = original((PHOTOGRAPH / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    np.testing.assert_allclose(features(Pretrained(name=name), PHOTOGRAPH), expected, atol=1e-3)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean ResNet50"):
        Pretrained(name="Resnet50").build_network((64, 64, 3))


@dataclass(kw_only=True)
class Own(Task):
    model: Backbone

    def build(self):
        images = keras.Input(self.schema.image_shape)
        pooled = keras.layers.GlobalAveragePooling2D()(self.model.features(images))
        return {"model": keras.Model(images, keras.layers.Dense(1)(pooled))}

    def losses(self, batch, draw):
        return {"loss": keras.ops.mean(self.network(batch["image"]))}

    def predict(self, batch):
        return {"value": self.network(batch["image"])[:, 0]}

    def score(self, batch, outputs):
        return outputs


def test_a_custom_task_gets_the_pretrained_weights(tmp_path):
    original = keras.applications.MobileNet(include_top=False, weights=None)
    original.save_weights(tmp_path / "own.weights.h5")
    (tmp_path / "task").mkdir()
    task = f"{{_target_: {__name__}.Own, objective: val/value, direction: minimize}}"
    (tmp_path / "task/own.yaml").write_text(task)
    own = ("--config-dir", tmp_path, "task=own")
    model = ("model=pretrained", "model.name=MobileNet", f"model.weights={tmp_path}/own.weights.h5")
    still = ("optimizer=sgd", "optimizer.learning_rate=0", "trainer.max_steps=1", "batch_size=8")
    run = train(tmp_path / "run", f"dataset.root={making.cifar(tmp_path)}", *own, *model, *still)
    kernel = original.get_layer("conv_pw_13").kernel
    np.testing.assert_array_equal(arrays(run)["model/weights/conv_pw_13/kernel"], kernel)


@pytest.mark.release
def test_efficientnet_gets_the_scaling_that_keras_adds_for_imagenet(tmp_path, monkeypatch):
    options = {"include_top": False, "input_shape": (64, 64, 3)}
    stand_in = keras.applications.EfficientNetB0(weights=None, **options)
    stand_in.layers[2].set_weights(
        [np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225]), np.array(0)]
    )
    stand_in.save_weights(tmp_path / "own.weights.h5")
    # Only the download is replaced. The extra layer has no weights, so the file fits both.
    monkeypatch.setattr(file_utils, "get_file", lambda *_, **__: str(tmp_path / "own.weights.h5"))
    original = keras.applications.EfficientNetB0(weights="imagenet", **options)
    expected = original(PHOTOGRAPH).numpy()
    found = features(Pretrained(name="EfficientNetB0"), PHOTOGRAPH)
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    assert np.abs(stand_in(PHOTOGRAPH) - expected).max() > 0.1 * np.abs(expected).max()
