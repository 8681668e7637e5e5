"""The networks of keras.applications as pretrained bodies."""

import inspect
import itertools
import sys
from functools import partial

import keras
import numpy as np
from keras import layers

from pipelines.models.application_stages import extract_feature_maps, find_family
from pipelines.models.hub import InputScaling, PretrainedBody

NETWORKS = dict(inspect.getmembers(keras.applications, inspect.isfunction))


def build_body(name: str, weights: str | None, shape: tuple[int | None, ...]) -> PretrainedBody:
    """Build a network of keras.applications without its head. Its weights are not loaded yet."""
    build_network = partial(NETWORKS[name], include_top=False, input_shape=shape)
    preprocess = sys.modules[NETWORKS[name].__module__].preprocess_input
    model = build_network(weights=None)
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            # If these stayed tensors, tf2onnx would treat them as inputs of the model.
            layer.mean = np.asarray(layer.mean)
            layer.variance = np.asarray(layer.variance)

    def load_weights() -> InputScaling:
        """Copy the pretrained weights into the model, and return its pixel scaling function."""
        return _copy_weights(build_network(weights=weights), model, preprocess)

    family = find_family(name)
    feature_maps = extract_feature_maps(model, family) if family else None
    network = _add_convnext_outputs(model) if name.startswith("ConvNeXt") else model
    return PretrainedBody(network, preprocess, load_weights, feature_maps)


def _copy_weights(
    trained: keras.Model, model: keras.Model, preprocess: InputScaling
) -> InputScaling:
    """Copy a trained network's weights into `model`, and return the input scaling that it needs.

    The scaling layers at the start of a network are not copied. Keras's Normalization ignores
    weights that are assigned to it, and EfficientNet has an extra Rescaling when it is built with
    ImageNet's weights. So the effect of the trained scaling layers goes into the returned function.
    """
    trained_scalings = _find_leading_scalings(trained)
    model_scalings = _find_leading_scalings(model)
    skipped_ids = {id(weight) for layer in model_scalings for weight in layer.weights}
    for weight, value in zip(model.weights, trained.get_weights(), strict=True):
        if id(weight) not in skipped_ids:
            weight.assign(value)
    if not skipped_ids:
        return preprocess

    # The model still applies its own untrained scaling layers, so their effect is undone here.
    at_zero = _apply_layers(model_scalings, np.full((1, 1, 1, 3), 0.0))
    at_one = _apply_layers(model_scalings, np.full((1, 1, 1, 3), 1.0))

    def scale_pixels(pixels: np.ndarray) -> np.ndarray:
        """Scale pixels from 0 to 255 as the pretrained weights expect."""
        return (_apply_layers(trained_scalings, preprocess(pixels)) - at_zero) / (at_one - at_zero)

    return scale_pixels


def _add_convnext_outputs(model: keras.Model) -> keras.Model:
    """Return Keras's ConvNeXt with the outputs `map`, `pooled` and `cam`."""
    # When the network was trained, its last normalization came after the pooling.
    norm = model.layers[-1]
    average = layers.GlobalAveragePooling2D(keepdims=True)(norm.input)
    pooled = layers.Flatten()(norm(average))
    outputs = {"map": model.output, "pooled": pooled, "cam": norm.input}
    return keras.Model(model.input, outputs, name=model.name)


def _find_leading_scalings(model: keras.Model) -> list[keras.Layer]:
    """Return the Rescaling and Normalization layers that directly follow the model's input."""
    scaling_types = (layers.Rescaling, layers.Normalization)
    after_input = model.layers[1:]
    return list(itertools.takewhile(lambda layer: isinstance(layer, scaling_types), after_input))


def _apply_layers(scaling_layers: list[keras.Layer], pixels: np.ndarray) -> np.ndarray:
    """Pass an array of pixels through the layers in order."""
    for layer in scaling_layers:
        pixels = np.asarray(layer(np.asarray(pixels, np.float32)))
    return pixels
