"""Backbones from keras.applications and KerasHub, with the input scaling they were trained with."""

import inspect
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers
from pydantic import PositiveInt

from pipelines.core.errors import UserError, missing_extra, suggestion
from pipelines.models.backbones import Backbone
from pipelines.models.pyramid import feature_pyramid

APPLICATIONS = dict(inspect.getmembers(keras.applications, inspect.isfunction))
Scaling = Callable[[np.ndarray], Any]


@dataclass(frozen=True, kw_only=True)
class Pretrained(Backbone):
    """Takes images in [-1, 1], and holds its own scaling as a fixed first layer."""

    name: str
    weights: str | None = "imagenet"
    size: PositiveInt | None = None

    def features(self, images: KerasTensor) -> KerasTensor:
        x = layers.Resizing(self.size, self.size)(images) if self.size else images
        x = self._applied(x, lambda body: body)
        # Transformers give a sequence of tokens.
        return layers.Reshape((-1, 1, x.shape[-1]))(x) if len(x.shape) == 3 else x

    def pyramid(self, images: KerasTensor, coarsest: int) -> dict[str, KerasTensor]:
        if self.size:
            raise UserError("task=segment takes no model.size. Use dataset.shorter_side.")
        return self._applied(images, lambda body: feature_pyramid(body, coarsest))

    def _applied(self, images: KerasTensor, tapped: Callable[[keras.Model], keras.Model]) -> Any:
        shape = (*images.shape[1:3], 3)
        body, scaling = self._body(shape, trained=False)
        first, model = layers.Conv2D(3, 1, trainable=False, name="input_scaling"), tapped(body)
        outputs = model(first(images))
        first.set_weights(_affine(scaling, images.shape[-1]))
        if self.weights is not None:
            model.load_pretrained_weights = lambda: self._load(first, body, shape)
        return outputs

    def _load(self, first: keras.Layer, body: keras.Model, shape: tuple[int | None, ...]) -> None:
        trained, scaling = self._body(shape, trained=True)
        # Keras's Normalization does not heed weights that are assigned, and EfficientNet gains a
        # Rescaling with ImageNet's. So what these layers do in the trained body goes into `first`.
        theirs, ours = _leading_scalings(trained), _leading_scalings(body)
        skipped = {id(weight) for layer in ours for weight in layer.weights}
        for weight, value in zip(body.weights, trained.get_weights(), strict=True):
            if id(weight) not in skipped:
                weight.assign(value)
        if skipped:
            black, white = (_through(ours, np.full((1, 1, 1, 3), level)) for level in (0.0, 1.0))
            wanted = _affine(
                lambda x: (_through(theirs, scaling(x)) - black) / (white - black),
                first.kernel.shape[2],
            )
            first.set_weights(wanted)

    def _body(self, shape: tuple[int | None, ...], trained: bool) -> tuple[keras.Model, Scaling]:
        try:
            if self.name in APPLICATIONS:
                make, weights = APPLICATIONS[self.name], self.weights if trained else None
                body = make(include_top=False, weights=weights, input_shape=shape)
                return body, sys.modules[make.__module__].preprocess_input
            import keras_hub

            converter = keras_hub.layers.ImageConverter.from_preset(self.name)
            return keras_hub.models.Backbone.from_preset(self.name, load_weights=trained), converter
        except Exception as error:  # Keras reports a failed download as a bare Exception
            hint = "" if self.name in APPLICATIONS else suggestion(self.name, APPLICATIONS)
            told = f"Could not load the network {self.name}: {error}"
            if isinstance(error, ImportError):
                told = f"{self.name} is not in keras.applications, and KerasHub does not import "
                told += f"({error}). {missing_extra('It', 'pretrained')}"
            raise UserError(told + hint) from error


def _leading_scalings(body: keras.Model) -> list[keras.Layer]:
    kinds = (layers.Rescaling, layers.Normalization)
    return list(itertools.takewhile(lambda layer: isinstance(layer, kinds), body.layers[1:]))


def _through(scalings: list[keras.Layer], pixels: np.ndarray) -> np.ndarray:
    for layer in scalings:
        pixels = np.asarray(layer(np.asarray(pixels, np.float32)))
    return pixels


def _affine(scaling: Scaling, channels: int) -> list[np.ndarray]:
    """A 1x1 convolution's weights, from [-1, 1].

    Every family's scaling is affine, channel swaps included, so four colours determine it.
    """
    probes = 255 * np.vstack([np.zeros(3), np.eye(3)]).astype(np.float32).reshape(4, 1, 1, 3)
    black, *primaries = np.asarray(scaling(probes), np.float32)[:, 0, 0]
    matrix = (np.array(primaries) - black) / 2
    kernel = matrix.sum(axis=0, keepdims=True) if channels == 1 else matrix
    return [kernel[None, None], black + matrix.sum(axis=0)]
