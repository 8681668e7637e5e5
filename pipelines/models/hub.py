"""A model's files, on Hugging Face or in a folder, and the layers that take its weights."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

HUB = "hf://"
Scaling = Callable[[np.ndarray], Any]  # from pixels of 0 to 255 to the network's input
# From PyTorch's order of axes.
KERNEL_AXES = {layers.Conv2D: (2, 3, 1, 0), layers.DepthwiseConv2D: (2, 3, 0, 1)}


@dataclass(frozen=True)
class Body:
    """A published network without its head."""

    model: keras.Model  # gives a map, or a dict as Backbone.outputs does
    scaling: Scaling
    load: Callable[[], Scaling]  # the weights, which may bring another scaling
    # The last map at each stride. With neither this nor a patch size, the maps are measured.
    maps: Mapping[int, KerasTensor] | None = None
    patch_size: int | None = None  # of a transformer, which has one stride


def file_of(name: str, file: str) -> Path:
    if not name.startswith(HUB):
        return Path(name).expanduser() / file
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name.removeprefix(HUB), file))


def config_of(name: str, file: str = "config.json") -> dict[str, Any]:
    """Empty for a name that is neither an address nor a folder."""
    has_files = name.startswith(HUB) or Path(name).expanduser().is_dir()
    return json.loads(file_of(name, file).read_bytes()) if has_files else {}


def body_of(
    name: str, model: keras.Model, places: Mapping[str, str], mean: Any, deviation: Any
) -> Body:
    """`places` gives each layer's name in the file."""

    def scaling(pixels: np.ndarray) -> np.ndarray:
        return (pixels / 255 - mean) / deviation

    def load() -> Scaling:
        from safetensors.numpy import load_file

        arrays = load_file(file_of(name, "model.safetensors"))
        # A model with a head keeps its body under a prefix.
        arrays = {k.removeprefix("vit.").removeprefix("dinov2."): v for k, v in arrays.items()}
        for layer in (each for each in model.layers if each.weights):
            for weight in layer.weights:
                own = {"kernel": "weight", "gamma": "weight", "beta": "bias"}.get(weight.name)
                place = places[layer.name]
                value = arrays[place if place in arrays else f"{place}.{own or weight.name}"]
                if weight.name == "kernel":
                    value = value.transpose(KERNEL_AXES.get(type(layer)))
                weight.assign(value.reshape(weight.shape))
        return scaling

    return Body(model, scaling, load)
