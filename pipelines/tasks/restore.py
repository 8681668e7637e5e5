"""Restoring a target image from a degraded input."""

from dataclasses import dataclass
from typing import Literal

import keras
import numpy as np
import tensorflow as tf
from pydantic import NonNegativeFloat, NonNegativeInt

from pipelines import metrics, output_types
from pipelines.core import Batch, UserError
from pipelines.metrics.base import Metric
from pipelines.metrics.fidelity import luma, psnr, ssim
from pipelines.models import Restorer, Upscaler
from pipelines.models.pyramid import at_any_size
from pipelines.output_types.base import Serve
from pipelines.pictures.examples import to_picture
from pipelines.pictures.grid import Tile, side_by_side
from pipelines.tasks.base import PredictFn, Task
from pipelines.transforms import Draw
from pipelines.transforms.normalization import (
    Rescale,
    as_stored,
    from_pixels,
    normalization_of,
    to_pixels,
)
from pipelines.transforms.pixels import span_of

ERROR_FLOOR = 2.5e-4  # 36 dB; else the flattest crops would rule a logarithmic loss


@dataclass(kw_only=True)
class Restore(Task):
    needs = ("input", "target")
    output_type = output_types.Images
    takes_any_size = True
    is_dense = True
    picture_title = "input, output, target"

    model: Restorer
    pixel_loss: Literal["l1", "l2", "log_l2"] = "log_l2"
    total_variation: NonNegativeFloat = 0.0
    perceptual: NonNegativeFloat = 0.0
    vgg_weights: str = "imagenet"
    vgg_layer: str = "block3_conv3"
    round_output: bool = True
    luma: bool = False
    shave: NonNegativeInt = 0

    def build(self) -> dict[str, keras.Model]:
        normalization = normalization_of(self.schema.fields["target"])
        if not isinstance(normalization, Rescale):
            raise UserError("task=restore needs a normalization that can be undone, such as vgg.")
        self.normalization = normalization
        given, self.spec = (self.schema.fields[name] for name in ("input", "target"))
        wanted = (1, self.spec.channels, self.spec.normalization)
        if (given.scale, given.channels, given.normalization) != wanted:
            raise UserError("task=restore needs the same channels and normalization on both sides.")
        if (raster := self.spec.raster) and (self.luma or self.perceptual):
            raise UserError("task.luma and task.perceptual need 8-bit pictures.")
        low, high = raster.limits if raster else (0, 255)
        self.black, self.span = low, high - low or 1
        span = np.mean(span_of(self.spec) / np.array(normalization.deviation))
        form = self.schema.channels, float(span) if raster else 255 / normalization.deviation[0]
        if isinstance(self.model, Upscaler):
            return {"model": self.model.network(*form, self.spec.scale)}
        if self.spec.scale > 1:
            raise UserError("The targets are larger than the inputs. Use model=upscaler.")
        return {"model": self.model.network(*form)}

    def prepare_to_train(self) -> None:
        if not self.perceptual:
            return
        try:
            vgg = keras.applications.VGG19(include_top=False, weights=self.vgg_weights)
            self.vgg = keras.Model(vgg.input, vgg.get_layer(self.vgg_layer).output)
        except Exception as error:  # Keras reports a failed download as a bare Exception
            raise UserError(f"Cannot load task.vgg_weights={self.vgg_weights}: {error}") from error
        self.vgg.trainable = False

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        restored = self._where_known(self._restored(batch["input"], training=True), batch)
        output, target = (
            self._levels(self.normalization.undone(x)) for x in (restored, batch["target"])
        )
        distance = tf.abs if self.pixel_loss == "l1" else tf.square
        errors = tf.reduce_mean(distance((output - target) / 255), [1, 2, 3])
        if self.pixel_loss == "log_l2":
            errors = tf.math.log1p(errors / ERROR_FLOOR)
        parts = {"pixel": tf.reduce_mean(errors)}
        loss = parts["pixel"]
        if self.total_variation:
            values = tf.cast(tf.size(output), tf.float32)
            parts["variation"] = tf.reduce_sum(tf.image.total_variation(output / 255)) / values
            loss += self.total_variation * parts["variation"]
        if self.perceptual:
            gap = self._features(output) - self._features(target)
            parts["perceptual"] = tf.reduce_mean(tf.abs(gap)) / 255
            loss += self.perceptual * parts["perceptual"]
        return {"loss": loss} | (parts if len(parts) > 1 else {})

    def predict(self, batch: Batch) -> Batch:
        return {"output": self._restored(batch["input"], training=False)}

    def baselines(self) -> dict[str, PredictFn]:
        def enlarged(batch: Batch) -> Batch:
            size = tf.shape(batch["target"])[1:3]
            return {"output": tf.image.resize(batch["input"], size, "bicubic")}

        return {"": enlarged if self.spec.scale > 1 else lambda batch: {"output": batch["input"]}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        def scored(images: tf.Tensor) -> tf.Tensor:
            pixels = self._levels(to_pixels(self._where_known(images, batch), self.spec))
            pixels = tf.round(pixels) if self.round_output and not self.spec.raster else pixels
            # A tiny image keeps its middle.
            shave = tf.minimum(self.shave, (tf.reduce_min(tf.shape(pixels)[1:3]) - 1) // 2)
            height, width = tf.unstack(tf.shape(pixels)[1:3] - shave)
            return (luma(pixels) if self.luma else pixels)[:, shave:height, shave:width]

        output, target = scored(outputs["output"]), scored(batch["target"])
        return {"psnr": psnr(output, target), "ssim": ssim(output, target)}

    def build_metrics(self) -> list[Metric]:
        return [metrics.PSNR, metrics.SSIM, *super().build_metrics()]

    def picture(self, example: Batch, output: Batch) -> Tile:
        enlarged = example["input"].repeat(self.spec.scale, 0).repeat(self.spec.scale, 1)
        panels = (enlarged, output["output"], example["target"])
        return Tile(side_by_side([to_picture(panel, self.schema) for panel in panels]))

    def serve(self, batch: Batch) -> Batch:
        return {"image": as_stored(self.predict(batch)["output"], self.spec)}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        return {"output": from_pixels(super().predict_through(serve, batch)["image"], self.spec)}

    def _levels(self, pixels: tf.Tensor) -> tf.Tensor:
        """On the 0-255 scale, which for a raster spans train's range."""
        return (pixels - self.black) * (255 / self.span) if self.spec.raster else pixels

    def _where_known(self, images: tf.Tensor, batch: Batch) -> tf.Tensor:
        """No output is wrong where the target is missing, which leaves it at exactly the mean."""
        if not self.spec.raster:
            return images
        missing = from_pixels(np.full((1, 1, 1, self.schema.channels), np.nan), self.spec)
        return tf.where(batch["target"] == missing, batch["target"], images)

    def _restored(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        if isinstance(self.model, Upscaler):
            return self.network(images, training=training)
        return at_any_size(self.network, images, 2, training)

    def _features(self, pixels: tf.Tensor) -> tf.Tensor:
        rgb = tf.tile(pixels, [1, 1, 1, 3 // self.schema.image_shape[-1]])
        return tf.cast(self.vgg(keras.applications.vgg19.preprocess_input(rgb)), tf.float32)
