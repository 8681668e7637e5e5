"""The networks of keras.applications."""

import inspect
import itertools
import sys
from functools import partial

import keras
import numpy as np
from keras import layers

from pipelines.models.application_stages import family_of, maps_of
from pipelines.models.hub import Body, Scaling

NETWORKS = dict(inspect.getmembers(keras.applications, inspect.isfunction))


def body(name: str, weights: str | None, shape: tuple[int | None, ...]) -> Body:
    make = partial(NETWORKS[name], include_top=False, input_shape=shape)
    scaling, model = sys.modules[NETWORKS[name].__module__].preprocess_input, make(weights=None)
    for layer in (each for each in model.layers if isinstance(each, layers.Normalization)):
        # tf2onnx would take these tensors for inputs.
        layer.mean, layer.variance = np.asarray(layer.mean), np.asarray(layer.variance)

    def load() -> Scaling:
        trained = make(weights=weights)
        # Keras's Normalization does not heed weights that are assigned, and EfficientNet gains a
        # Rescaling with ImageNet's. So what those layers do when trained goes into the scaling.
        theirs, ours = _leading_scalings(trained), _leading_scalings(model)
        skipped = {id(weight) for layer in ours for weight in layer.weights}
        for weight, value in zip(model.weights, trained.get_weights(), strict=True):
            if id(weight) not in skipped:
                weight.assign(value)
        if not skipped:
            return scaling
        black, white = (_through(ours, np.full((1, 1, 1, 3), level)) for level in (0.0, 1.0))
        return lambda pixels: (_through(theirs, scaling(pixels)) - black) / (white - black)

    family = family_of(name)
    maps = maps_of(model, family) if family else None
    return Body(_convnext(model) if name.startswith("ConvNeXt") else model, scaling, load, maps)


def _convnext(model: keras.Model) -> keras.Model:
    norm = model.layers[-1]  # which in training came after the pooling
    pooled = layers.Flatten()(norm(layers.GlobalAveragePooling2D(keepdims=True)(norm.input)))
    return keras.Model(
        model.input, {"map": model.output, "pooled": pooled, "cam": norm.input}, name=model.name
    )


def _leading_scalings(model: keras.Model) -> list[keras.Layer]:
    kinds = (layers.Rescaling, layers.Normalization)
    return list(itertools.takewhile(lambda layer: isinstance(layer, kinds), model.layers[1:]))


def _through(scalings: list[keras.Layer], pixels: np.ndarray) -> np.ndarray:
    for layer in scalings:
        pixels = np.asarray(layer(np.asarray(pixels, np.float32)))
    return pixels
