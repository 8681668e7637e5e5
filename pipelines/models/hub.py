"""A model's files, on Hugging Face or in a folder, and the layers that take its weights."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from pipelines.io import storage

HUB = "hf://"
CONFIG, ORIGIN = "config.json", "origin.json"
DESCRIPTION = (CONFIG, "preprocessor_config.json", "metadata.json", "image_converter.json")
# Each file of weights, with the index that stands for it where it is sharded.
WEIGHTS = {
    "model.safetensors": "model.safetensors.index.json",
    "model.weights.h5": "model.weights.json",
}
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


@dataclass(frozen=True)
class ModelFiles:
    """The files of a model: on Hugging Face, in a folder, or in a KerasHub preset."""

    name: str  # An address may end in @REVISION.
    saved: Path | None = None  # A run's copy of the description, which then needs no hub.

    @cached_property
    def revision(self) -> str | None:
        """The commit that all files come from, for a model on Hugging Face."""
        if self.saved:
            return json.loads((self.saved / ORIGIN).read_bytes())["revision"]
        if not self.name.startswith(HUB):
            return None
        # The library keeps each commit's files in a folder that is named after it.
        return self._download(CONFIG, self.name.partition("@")[2] or None).parent.name

    def read_json(self, file: str = CONFIG) -> dict[str, Any]:
        return json.loads((self.saved / file if self.saved else self._fetch(file)).read_bytes())

    def description(self) -> Path:
        """Return a folder with the files that say how to build the network."""
        if self.saved:
            return self.saved
        config = self.read_json()
        if "registered_name" in config or "model_type" in config:  # timm's has only the one
            for file in DESCRIPTION:
                self._fetch_if_present(file)
        return self._fetch(CONFIG).parent

    def weights(self) -> list[Path]:
        """Return the files of the weights, which are several where they are sharded."""
        for whole, index in WEIGHTS.items():
            if path := self._fetch_if_present(whole):
                return [path]
            if path := self._fetch_if_present(index):
                entries = json.loads(path.read_bytes())["weight_map"].values()
                shards = {name for e in entries for name in ([e] if isinstance(e, str) else e)}
                return [self._fetch(Path(shard).name) for shard in sorted(shards)]
        return [self._fetch(next(iter(WEIGHTS)))]  # This raises the error that says why.

    def save_description(self, folder: Path) -> dict[str, str | None]:
        """Copy the description into a run's folder, and return the model's name and revision."""
        source, origin = self.description(), {"name": self.name, "revision": self.revision}
        for file in DESCRIPTION:
            if (source / file).exists():
                storage.copy(source / file, folder / file)
        storage.write_json(folder / ORIGIN, origin)  # It comes last, and marks a whole copy.
        return origin

    def _fetch(self, file: str) -> Path:
        if self.name.startswith(HUB):
            return self._download(file, self.revision)
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder / file
        from keras_hub.src.utils.preset_utils import get_file

        return Path(get_file(self.name, file))

    def _fetch_if_present(self, file: str) -> Path | None:
        from huggingface_hub.errors import EntryNotFoundError

        with suppress(EntryNotFoundError, FileNotFoundError):
            path = self._fetch(file)
            return path if path.exists() else None
        return None

    def _download(self, file: str, revision: str | None) -> Path:
        from huggingface_hub import hf_hub_download

        repository = self.name.removeprefix(HUB).partition("@")[0]
        return Path(hf_hub_download(repository, file, revision=revision))


def body_of(
    files: ModelFiles, model: keras.Model, places: Mapping[str, str], mean: Any, deviation: Any
) -> Body:
    """`places` gives each layer's name in the file."""

    def scaling(pixels: np.ndarray) -> np.ndarray:
        return (pixels / 255 - mean) / deviation

    def load() -> Scaling:
        from safetensors.numpy import load_file

        arrays = {k: v for shard in files.weights() for k, v in load_file(shard).items()}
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
