"""Published networks as backbones, with the input scaling and pooling they were trained with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import keras
import numpy as np
from keras import KerasTensor, layers
from pydantic import PositiveInt

from pipelines.core.errors import UserError, missing_extra, suggestion
from pipelines.core.raster import Raster
from pipelines.models import applications, bands, convnext, hub, vit
from pipelines.models.application_stages import family_of
from pipelines.models.backbones import Backbone, Outputs, averaged
from pipelines.models.batch_norm import adopt
from pipelines.models.blocks import ungroup
from pipelines.models.measuring import measure_maps
from pipelines.models.pyramid import feature_pyramid, patch_pyramid


@dataclass(frozen=True, kw_only=True)
class Pretrained(Backbone):
    """Takes images in [-1, 1], and holds its own scaling as a fixed first layer."""

    name: str
    weights: str | None = "imagenet"
    size: PositiveInt | None = None
    pooling: Literal["trained", "average"] = "trained"
    raster: Raster | None = None  # no setting: the images are then its bands, standardized
    saved_files: Path | None = field(default=None, repr=False)  # no setting: see `with_files`

    def for_raster(self, raster: Raster | None) -> Self:
        return replace(self, raster=raster) if raster else self

    def with_files(self, folder: Path) -> Self:
        if not (folder / hub.ORIGIN).exists():  # Earlier releases saved none.
            return self
        return replace(self, saved_files=folder)

    def save_files(self, folder: Path) -> dict[str, str | None] | None:
        if self.name in applications.NETWORKS:
            return None
        with self._explained():
            return self._files.save_description(folder)

    @cached_property
    def _files(self) -> hub.ModelFiles:
        return hub.ModelFiles(self.name, self.saved_files)

    def features(self, images: KerasTensor) -> KerasTensor:
        return self.outputs(images)["map"]

    def outputs(self, images: KerasTensor) -> Outputs:
        found = self._outputs(images)
        if self.raster:
            found["bands"] = bands.BandMoments()(images)
            found["pooled"] = layers.Concatenate()([found["pooled"], found["bands"]])
        return found

    def _outputs(self, images: KerasTensor) -> Outputs:
        x = layers.Resizing(self.size, self.size)(images) if self.size else images
        found = self._applied(x, lambda body: body.model)
        if isinstance(found, dict):
            return found if self.pooling == "trained" else averaged(found["map"])
        is_sequence = len(found.shape) == 3  # from one of KerasHub's transformers
        return averaged(layers.Reshape((-1, 1, found.shape[-1]))(found) if is_sequence else found)

    def pyramid(self, images: KerasTensor, coarsest: int) -> Outputs:
        if self.size:
            raise UserError(
                "Masks and boxes take no model.size. Use dataset.shorter_side or longer_side."
            )

        def tapped(body: hub.Body) -> keras.Model:
            if body.patch_size:
                return patch_pyramid(body.model, body.patch_size, coarsest)
            own_input, maps = body.model.inputs[0], body.maps
            if maps is None:
                own_input, maps = measure_maps(body.model)
            return feature_pyramid(own_input, maps, coarsest, body.model.name)

        maps = self._applied(images, tapped)
        return bands.beside_maps(maps, images) if self.raster else maps

    def stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str] | None:
        family = family_of(self.name)
        return family.stage_starts if family else None

    def _applied(
        self, images: KerasTensor, tapped: Callable[[hub.Body], keras.Model]
    ) -> KerasTensor:
        with self._explained():
            body = self._body((*images.shape[1:3], 3))
        adopt(body.model)
        ungroup(body.model)
        images = bands.as_colours(images, self.raster) if self.raster else images
        first = layers.Conv2D(3, 1, trainable=False, name="input_scaling")
        model = tapped(body)
        with self._explained():  # which may not take this size
            outputs = model(first(images))
        first.set_weights(_affine(body.scaling, images.shape[-1]))

        def load() -> None:
            with self._explained():
                first.set_weights(_affine(body.load(), images.shape[-1]))

        if self.weights is not None:
            model.load_pretrained_weights = load
        return outputs

    def _body(self, shape: tuple[int | None, ...]) -> hub.Body:
        if self.name in applications.NETWORKS:
            return applications.body(self.name, self.weights, shape)
        config = self._files.read_json()
        if config.get("model_type") in vit.BLOCKS:
            return vit.body(self._files, config, shape)
        if config.get("architecture") in convnext.SIZES:
            return convnext.body(self._files, config, shape)
        return _preset(self._files)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Keras reports a failed download as a bare Exception
            known = applications.NETWORKS
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            hint = "" if self.name in known else suggestion(self.name, known)
            told = f"Could not load the network {self.name}: {cause}."
            if isinstance(error, ImportError):
                told = f"{told} {missing_extra('A name outside keras.applications', 'pretrained')}"
            raise UserError(
                told + (hint or " docs/backbones.md lists the tested names.")
            ) from error


def _preset(files: hub.ModelFiles) -> hub.Body:
    import keras_hub

    description = str(files.description())
    model = keras_hub.models.Backbone.from_preset(description, load_weights=False)
    converter = keras_hub.layers.ImageConverter.from_preset(description)
    if converter is None or isinstance(model.input, dict) or isinstance(model.output, dict):
        raise UserError("It does not simply turn images into features")

    def load() -> hub.Scaling:
        folder = str(files.weights()[0].parent)
        with redirect_stdout(None):  # some converters print a line for each layer
            model.set_weights(keras_hub.models.Backbone.from_preset(folder).get_weights())
        return converter

    return hub.Body(model, converter, load)


def _affine(scaling: hub.Scaling, channels: int) -> list[np.ndarray]:
    """A 1x1 convolution's weights, from [-1, 1].

    Every family's scaling is affine, channel swaps included, so four colours determine it.
    """
    probes = 255 * np.vstack([np.zeros(3), np.eye(3)]).astype(np.float32).reshape(4, 1, 1, 3)
    black, *primaries = np.asarray(scaling(probes), np.float32)[:, 0, 0]
    matrix = (np.array(primaries) - black) / 2
    kernel = matrix.sum(axis=0, keepdims=True) if channels == 1 else matrix
    return [kernel[None, None], black + matrix.sum(axis=0)]
