"""Fetching a published model's files, from Hugging Face or a folder, and loading its weights."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import yaml
from keras import KerasTensor, layers

from pipelines.io import storage

HUB_PREFIX = "hf://"
CONFIG_FILE = "config.json"
ORIGIN_FILE = "origin.json"
# These files describe how to build a network and how to scale its input.
DESCRIPTION_FILES = (
    CONFIG_FILE,
    "preprocessor_config.json",
    "metadata.json",
    "image_converter.json",
)
# Each weights file, with the index file that replaces it when the weights are sharded.
WEIGHTS_FILES = {
    "model.safetensors": "model.safetensors.index.json",
    "model.weights.h5": "model.weights.json",
}
# PyTorch's names for the variables that Keras names differently.
TORCH_VARIABLE_NAMES = {"kernel": "weight", "gamma": "weight", "beta": "bias"}
# How to transpose a kernel from PyTorch's order of axes. Other kernels have their axes reversed.
KERNEL_AXES = {layers.Conv2D: (2, 3, 1, 0), layers.DepthwiseConv2D: (2, 3, 0, 1)}

InputScaling = Callable[[np.ndarray], Any]  # from pixels of 0 to 255 to the network's input


@dataclass(frozen=True)
class PretrainedBody:
    """A published network without its head, and the means to load its weights.

    If it has neither `feature_maps` nor `patch_size`, its strides are measured with a probe image.
    """

    model: keras.Model  # It returns a feature map, or a dict as `Backbone.outputs` does.
    scaling: InputScaling
    load_weights: Callable[[], InputScaling]  # It returns the scaling that those weights need.
    feature_maps: Mapping[int, KerasTensor] | None = None  # the last one at each stride
    patch_size: int | None = None  # of a transformer, which has only one stride


@dataclass(frozen=True)
class ModelFiles:
    """The files of a published model: on Hugging Face, in a folder, or in a KerasHub preset."""

    name: str  # A Hugging Face address may end in @REVISION.
    saved_folder: Path | None = None  # With a run's copy of the description, no hub is needed.

    @cached_property
    def revision(self) -> str | None:
        """The commit that all files come from, or None for a model that is not on Hugging Face."""
        if self.saved_folder:
            return json.loads((self.saved_folder / ORIGIN_FILE).read_bytes())["revision"]
        if not self.name.startswith(HUB_PREFIX):
            return None

        requested_revision = self.name.partition("@")[2] or None
        # The library keeps each commit's files in a folder that is named after the commit.
        return self._download(CONFIG_FILE, requested_revision).parent.name

    def read_licence(self) -> str | None:
        """Return the licence that the model's card states, such as "apache-2.0", or None."""
        if self.saved_folder:
            return json.loads((self.saved_folder / ORIGIN_FILE).read_bytes()).get("licence")
        has_card = self.name.startswith(HUB_PREFIX) or Path(self.name).expanduser().is_dir()
        card_path = self._fetch_if_present("README.md") if has_card else None
        if not card_path:
            return None

        from huggingface_hub import metadata_load

        with suppress(ValueError, yaml.YAMLError):  # A faulty card must not stop training.
            metadata = metadata_load(card_path) or {}
            licence = metadata.get("license_name") or metadata.get("license")
            return ", ".join(licence) if isinstance(licence, list) else licence
        return None

    def read_json(self, file: str = CONFIG_FILE) -> dict[str, Any]:
        """Read one of the model's JSON files, from the run's copy if there is one."""
        path = self.saved_folder / file if self.saved_folder else self._fetch(file)
        return json.loads(path.read_bytes())

    def fetch_description(self) -> Path:
        """Fetch the files that describe how to build the network, and return their folder."""
        if self.saved_folder:
            return self.saved_folder

        config = self.read_json()
        # Only KerasHub and `transformers` have more files than the config. timm does not.
        if "registered_name" in config or "model_type" in config:
            for file in DESCRIPTION_FILES:
                self._fetch_if_present(file)
        return self._fetch(CONFIG_FILE).parent

    def fetch_weights(self) -> list[Path]:
        """Fetch the weights, and return the path of their file, or the paths of their shards."""
        for weights_file, index_file in WEIGHTS_FILES.items():
            weights_path = self._fetch_if_present(weights_file)
            if weights_path:
                return [weights_path]

            index_path = self._fetch_if_present(index_file)
            if index_path:
                return [self._fetch(Path(shard).name) for shard in _list_shards(index_path)]

        # The model has no weights. Asking for the usual file leads to an error that says why.
        return [self._fetch("model.safetensors")]

    def save_description(self, folder: Path) -> dict[str, str | None]:
        """Copy the description into a run's folder, and return its name, revision and licence."""
        source = self.fetch_description()
        origin = {"name": self.name, "revision": self.revision, "licence": self.read_licence()}
        for file in DESCRIPTION_FILES:
            if (source / file).exists():
                storage.copy_file(source / file, folder / file)

        # This file is written last, because it marks the copy as complete.
        storage.write_json(folder / ORIGIN_FILE, origin)
        return origin

    def _fetch(self, file: str) -> Path:
        """Return the local path of one of the model's files, and download it first if needed."""
        if self.name.startswith(HUB_PREFIX):
            return self._download(file, self.revision)

        folder = Path(self.name).expanduser()
        if folder.is_dir():
            return folder / file

        from keras_hub.src.utils.preset_utils import get_file

        return Path(get_file(self.name, file))

    def _fetch_if_present(self, file: str) -> Path | None:
        """Return the local path of one of the model's files, or None if it has no such file."""
        from huggingface_hub.errors import EntryNotFoundError

        with suppress(EntryNotFoundError, FileNotFoundError):
            path = self._fetch(file)
            return path if path.exists() else None
        return None

    def _download(self, file: str, revision: str | None) -> Path:
        """Download a file from Hugging Face into the library's cache, and return its path."""
        from huggingface_hub import hf_hub_download

        repository = self.name.removeprefix(HUB_PREFIX).partition("@")[0]
        return Path(hf_hub_download(repository, file, revision=revision))


def _list_shards(index_path: Path) -> list[str]:
    """Return the sorted names of the files that an index of sharded weights refers to."""
    shards = set()
    for entry in json.loads(index_path.read_bytes())["weight_map"].values():
        if isinstance(entry, str):
            shards.add(entry)
        else:
            shards.update(entry)
    return sorted(shards)


def attach_weights(
    files: ModelFiles, model: keras.Model, weight_keys: Mapping[str, str], mean: Any, std: Any
) -> PretrainedBody:
    """Return the model as a body that loads its weights from PyTorch safetensors when asked.

    `weight_keys` gives each layer's key in the file, by the layer's name. `mean` and `std`
    apply to pixels on a scale of 0 to 1.
    """

    def scale_pixels(pixels: np.ndarray) -> np.ndarray:
        """Normalize pixels from 0 to 255 with the pretrained model's mean and std."""
        return (pixels / 255 - mean) / std

    def load_weights() -> InputScaling:
        """Copy the safetensors weights into the layers, and return the pixel scaling function."""
        arrays = _read_safetensors(files)
        for layer in model.layers:
            if layer.weights:
                _assign_layer_weights(layer, weight_keys[layer.name], arrays)
        return scale_pixels

    return PretrainedBody(model, scale_pixels, load_weights)


def _read_safetensors(files: ModelFiles) -> dict[str, np.ndarray]:
    """Return the arrays of all of a model's weights files, by key."""
    from safetensors.numpy import load_file

    arrays: dict[str, np.ndarray] = {}
    for shard in files.fetch_weights():
        arrays |= load_file(shard)
    # A model that was saved with a head keeps its body under a prefix.
    return {
        key.removeprefix("vit.").removeprefix("dinov2."): array for key, array in arrays.items()
    }


def _assign_layer_weights(
    layer: keras.Layer, layer_key: str, arrays: Mapping[str, np.ndarray]
) -> None:
    """Assign a layer's variables from the PyTorch arrays that are stored under `layer_key`."""
    for weight in layer.weights:
        if layer_key in arrays:  # A bare parameter, such as a layer scale, has no suffix.
            value = arrays[layer_key]
        else:
            value = arrays[f"{layer_key}.{TORCH_VARIABLE_NAMES.get(weight.name, weight.name)}"]

        if weight.name == "kernel":
            value = value.transpose(KERNEL_AXES.get(type(layer)))
        weight.assign(value.reshape(weight.shape))
