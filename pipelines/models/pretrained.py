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

from pipelines.core.errors import UserError, describe_missing_extra, format_suggestion
from pipelines.core.raster import Raster
from pipelines.models import applications, bands, convnext, hub, vit
from pipelines.models.application_stages import find_family
from pipelines.models.backbones import Backbone, BackboneOutputs, pool_by_average
from pipelines.models.batch_norm import use_fused_batch_norm
from pipelines.models.blocks import replace_grouped_convolutions
from pipelines.models.measuring import measure_feature_maps
from pipelines.models.pyramid import build_feature_pyramid, build_transformer_pyramid


@dataclass(frozen=True, kw_only=True)
class Pretrained(Backbone):
    """A published network from Hugging Face, a folder or keras.applications.

    The backbone takes images from -1 to 1. A fixed first layer converts them to the scaling that
    the network was trained with.

    `raster` and `saved_files` are not settings: the framework fills them in. With `raster`, the
    images are that raster's standardized bands. `saved_files` is set by `with_files`.
    """

    name: str
    weights: str | None = "imagenet"
    size: PositiveInt | None = None
    pooling: Literal["trained", "average"] = "trained"
    raster: Raster | None = None
    saved_files: Path | None = field(default=None, repr=False)

    def adapt_to_raster(self, raster: Raster | None) -> Self:
        """Return a backbone that takes this raster's bands, or this one if there is no raster."""
        return replace(self, raster=raster) if raster else self

    def with_files(self, folder: Path) -> Self:
        """Return a backbone that reads its config from a run's saved files, if they exist."""
        if not (folder / hub.ORIGIN_FILE).exists():  # Earlier releases saved no files.
            return self
        return replace(self, saved_files=folder)

    def save_files(self, folder: Path) -> dict[str, str | None] | None:
        """Save the network's config files in `folder`, so that the run needs no model hub."""
        if self.name in applications.NETWORKS:
            return None
        with self._explain_errors():
            return self._files.save_description(folder)

    @cached_property
    def _files(self) -> hub.ModelFiles:
        """The network's config and weight files, from the run, a folder or the hub."""
        return hub.ModelFiles(self.name, self.saved_files)

    def features(self, images: KerasTensor) -> KerasTensor:
        """Return the pretrained network's last feature map."""
        return self.outputs(images)["map"]

    def outputs(self, images: KerasTensor) -> BackboneOutputs:
        """Return the network's outputs. A raster's band statistics are appended to `pooled`."""
        outputs = self._build_network_outputs(images)
        if self.raster:
            outputs["bands"] = bands.BandMoments()(images)
            outputs["pooled"] = layers.Concatenate()([outputs["pooled"], outputs["bands"]])
        return outputs

    def _build_network_outputs(self, images: KerasTensor) -> BackboneOutputs:
        """Apply the published network, and return its last feature map and its pooled features."""
        if self.size:
            images = layers.Resizing(self.size, self.size)(images)
        output = self._apply_body(images, lambda body: body.model)

        if isinstance(output, dict):  # The network has its own pooling.
            return output if self.pooling == "trained" else pool_by_average(output["map"])
        if len(output.shape) == 3:  # KerasHub's transformers return a sequence of tokens.
            output = layers.Reshape((-1, 1, output.shape[-1]))(output)
        return pool_by_average(output)

    def build_pyramid(self, images: KerasTensor, coarsest_stride: int) -> BackboneOutputs:
        """Return the pretrained network's feature maps up to `coarsest_stride`, for a decoder."""
        if self.size:
            raise UserError(
                "model.size cannot be used with masks or boxes. Remove it, and resize the images "
                "with dataset.shorter_side or longer_side."
            )

        def build_extractor(body: hub.PretrainedBody) -> keras.Model:
            """Return a model that gives the pretrained network's feature maps at each stride."""
            if body.patch_size:
                return build_transformer_pyramid(body.model, body.patch_size, coarsest_stride)

            inputs = body.model.inputs[0]
            feature_maps = body.feature_maps
            if feature_maps is None:
                inputs, feature_maps = measure_feature_maps(body.model)
            return build_feature_pyramid(inputs, feature_maps, coarsest_stride, body.model.name)

        levels = self._apply_body(images, build_extractor)
        return bands.append_bands(levels, images) if self.raster else levels

    def list_stage_starts(self, shape: tuple[int | None, ...]) -> Sequence[str] | None:
        """Return the layer names that start each stage, or None for an unknown model family."""
        family = find_family(self.name)
        return family.stage_starts if family else None

    def _apply_body(
        self, images: KerasTensor, build_extractor: Callable[[hub.PretrainedBody], keras.Model]
    ) -> KerasTensor | BackboneOutputs:
        """Build the published network, and apply it to the images after its input scaling.

        `build_extractor` turns the body into the Keras model that gives the needed outputs. The
        weights are not loaded here: that model gets a `load_pretrained_weights` function.
        """
        with self._explain_errors():
            body = self._build_body((*images.shape[1:3], 3))
        use_fused_batch_norm(body.model)
        replace_grouped_convolutions(body.model)

        if self.raster:
            images = bands.mix_to_rgb(images, self.raster)
        channels = images.shape[-1]
        scaling_layer = layers.Conv2D(3, 1, trainable=False, name="input_scaling")
        extractor = build_extractor(body)
        with self._explain_errors():  # The network may not accept this image size.
            outputs = extractor(scaling_layer(images))
        scaling_layer.set_weights(_compute_scaling_weights(body.scaling, channels))

        def load_weights() -> None:
            """Load the pretrained weights, and set the input scaling that they expect."""
            with self._explain_errors():
                scaling = body.load_weights()
                scaling_layer.set_weights(_compute_scaling_weights(scaling, channels))

        if self.weights is not None:
            extractor.load_pretrained_weights = load_weights
        return outputs

    def _build_body(self, shape: tuple[int | None, ...]) -> hub.PretrainedBody:
        """Build the network that `name` refers to, without its head or its weights."""
        if self.name in applications.NETWORKS:
            return applications.build_body(self.name, self.weights, shape)

        config = self._files.read_json()
        if config.get("model_type") in vit.BLOCK_KEYS:
            return vit.build_body(self._files, config, shape)
        if config.get("architecture") in convnext.VARIANTS:
            return convnext.build_body(self._files, config, shape)
        return _build_keras_hub_body(self._files)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        """Turn any error in this context into a UserError that names the network and a remedy."""
        try:
            yield
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            message = f"Could not load the network {self.name}: {cause}."
            if isinstance(error, ImportError):
                message += " " + describe_missing_extra(
                    "A name outside keras.applications", "pretrained"
                )

            hint = ""
            if self.name not in applications.NETWORKS:
                hint = format_suggestion(self.name, applications.NETWORKS)
            if not hint:
                hint = " docs/backbones.md lists the tested names."
            raise UserError(message + hint) from error


def _build_keras_hub_body(files: hub.ModelFiles) -> hub.PretrainedBody:
    """Build a network with KerasHub. Its weights are not loaded yet."""
    import keras_hub

    description_folder = str(files.fetch_description())
    model = keras_hub.models.Backbone.from_preset(description_folder, load_weights=False)
    converter = keras_hub.layers.ImageConverter.from_preset(description_folder)
    if converter is None or isinstance(model.input, dict) or isinstance(model.output, dict):
        raise UserError("It is not an image backbone with a single input and a single output")

    def load_weights() -> hub.InputScaling:
        """Copy KerasHub's pretrained weights into the model, and return its image converter."""
        weights_folder = str(files.fetch_weights()[0].parent)
        with redirect_stdout(None):  # Some weight converters print a line for each layer.
            trained = keras_hub.models.Backbone.from_preset(weights_folder)
            model.set_weights(trained.get_weights())
        return converter

    return hub.PretrainedBody(model, converter, load_weights)


def _compute_scaling_weights(scaling: hub.InputScaling, channels: int) -> list[np.ndarray]:
    """Return the kernel and bias of a 1x1 convolution that applies `scaling` to images in [-1, 1].

    Every family's scaling is affine, even if it swaps channels. So four colours determine it:
    black, red, green and blue.
    """
    colours = 255 * np.vstack([np.zeros(3), np.eye(3)]).astype(np.float32).reshape(4, 1, 1, 3)
    black, *primaries = np.asarray(scaling(colours), np.float32)[:, 0, 0]
    matrix = (np.array(primaries) - black) / 2

    # A grey image has the same value in all three colours.
    kernel = matrix.sum(axis=0, keepdims=True) if channels == 1 else matrix
    bias = black + matrix.sum(axis=0)
    return [kernel[None, None], bias]
