import keras
import numpy as np
import pytest
from PIL import Image
from skimage import data

from pipelines import UserError
from pipelines.models import Pretrained

pytestmark = pytest.mark.slow
PHOTOGRAPH = np.asarray(Image.fromarray(data.chelsea()).resize((64, 64)), np.float32)[None].repeat(
    2, 0
)


def features(model, images):
    keras.config.set_dtype_policy("float32")
    network = model.network(images.shape[1:])
    model.load_pretrained(network)
    return network(images / 127.5 - 1)


@pytest.mark.parametrize(("name", "family"), [("VGG16", "vgg16"), ("MobileNet", "mobilenet")])
def test_an_application_gets_its_own_scaling(tmp_path, name, family):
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
    keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    name = "hf://timm/resnet18.a1_in1k"
    try:
        original = keras_hub.models.Backbone.from_preset(name)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    expected = original((PHOTOGRAPH / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    np.testing.assert_allclose(features(Pretrained(name=name), PHOTOGRAPH), expected, atol=1e-3)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean ResNet50"):
        Pretrained(name="Resnet50").network((64, 64, 3))
