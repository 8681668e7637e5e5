"""The restoration task, which predicts a clean or larger image from a degraded input."""

from dataclasses import dataclass
from typing import Literal

import keras
import numpy as np
import tensorflow as tf
from pydantic import NonNegativeFloat, NonNegativeInt

from pipelines import metrics, output_types
from pipelines.core import Batch, UserError
from pipelines.metrics.base import Metric
from pipelines.metrics.fidelity import compute_psnr, compute_ssim, to_luma
from pipelines.models import Restorer, Upscaler
from pipelines.models.pyramid import run_with_padding
from pipelines.output_types.base import ServeFn
from pipelines.pictures.examples import to_picture
from pipelines.pictures.grid import Tile, join_side_by_side
from pipelines.tasks.base import PredictFn, Task
from pipelines.transforms import Draw
from pipelines.transforms.normalization import (
    Rescale,
    from_pixels,
    get_normalization,
    to_pixels,
    to_stored_pixels,
)
from pipelines.transforms.pixels import get_value_span

# The squared error at a PSNR of 36 dB. Without it, the flattest crops would dominate log_l2.
ERROR_FLOOR = 2.5e-4


@dataclass(kw_only=True)
class Restore(Task):
    """Predict a target image from a degraded input, as in denoising, deblurring and upscaling."""

    needs = ("input", "target")
    output_type = output_types.ImagesOutput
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
        """Build the restoration network. Raise a `UserError` if the settings do not suit it."""
        self.target_spec = self.schema.fields["target"]
        normalization = get_normalization(self.target_spec)
        if not isinstance(normalization, Rescale):
            raise UserError("task=restore needs a normalization that can be undone, such as vgg.")
        self.normalization = normalization
        self._check_fields()

        raster = self.target_spec.raster
        black_level, white_level = raster.limits if raster else (0, 255)
        self.black_level = black_level
        self.level_range = (white_level - black_level) or 1

        # This is the distance from black to white after normalization.
        if raster:
            band_ranges = get_value_span(self.target_spec) / np.array(normalization.std)
            normalized_range = float(np.mean(band_ranges))
        else:
            normalized_range = 255 / normalization.std[0]

        channels = self.schema.channels
        if isinstance(self.model, Upscaler):
            return {
                "model": self.model.build_network(
                    channels, normalized_range, self.target_spec.scale
                )
            }
        if self.target_spec.scale > 1:
            raise UserError("The targets are larger than the inputs. Use model=upscaler.")
        return {"model": self.model.build_network(channels, normalized_range)}

    def prepare_to_train(self) -> None:
        """Load VGG19 if the perceptual loss is used. Raise UserError if it cannot be loaded."""
        if not self.perceptual:
            return
        try:
            vgg = keras.applications.VGG19(include_top=False, weights=self.vgg_weights)
            self.vgg = keras.Model(vgg.input, vgg.get_layer(self.vgg_layer).output)
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            raise UserError(f"Cannot load task.vgg_weights={self.vgg_weights}: {error}") from error
        self.vgg.trainable = False

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the pixel loss plus any total variation and perceptual loss, and those parts."""
        restored = self._copy_missing_values(self._restore(batch["input"], training=True), batch)
        output = self._scale_to_255(self.normalization.denormalize(restored))
        target = self._scale_to_255(self.normalization.denormalize(batch["target"]))

        loss = self._compute_pixel_loss(output, target)
        parts = {"pixel": loss}
        if self.total_variation:
            value_count = tf.cast(tf.size(output), tf.float32)
            parts["variation"] = tf.reduce_sum(tf.image.total_variation(output / 255)) / value_count
            loss += self.total_variation * parts["variation"]
        if self.perceptual:
            differences = self._extract_vgg_features(output) - self._extract_vgg_features(target)
            parts["perceptual"] = tf.reduce_mean(tf.abs(differences)) / 255
            loss += self.perceptual * parts["perceptual"]

        if len(parts) == 1:
            return {"loss": loss}
        return {"loss": loss} | parts

    def predict(self, batch: Batch) -> Batch:
        """Return the restored images, normalized as the targets are."""
        return {"output": self._restore(batch["input"], training=False)}

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that outputs its input, with bicubic upscaling where needed."""

        def upscale_input(batch: Batch) -> Batch:
            """Return the inputs enlarged bicubically to the targets' size, as a baseline."""
            size = tf.shape(batch["target"])[1:3]
            return {"output": tf.image.resize(batch["input"], size, "bicubic")}

        def copy_input(batch: Batch) -> Batch:
            """Return the inputs unchanged, as a baseline."""
            return {"output": batch["input"]}

        return {"": upscale_input if self.target_spec.scale > 1 else copy_input}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each restored image's PSNR and SSIM against its target."""
        output = self._prepare_for_scoring(outputs["output"], batch)
        target = self._prepare_for_scoring(batch["target"], batch)
        return {"psnr": compute_psnr(output, target), "ssim": compute_ssim(output, target)}

    def build_metrics(self) -> list[Metric]:
        """Return the PSNR and SSIM metrics, and the base task's."""
        return [metrics.PSNR, metrics.SSIM, *super().build_metrics()]

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw the input, the restored image and the target in a row."""
        scale = self.target_spec.scale
        enlarged_input = example["input"].repeat(scale, 0).repeat(scale, 1)
        panels = (enlarged_input, output["output"], example["target"])
        return Tile(join_side_by_side([to_picture(panel, self.schema) for panel in panels]))

    def serve(self, batch: Batch) -> Batch:
        """Return the restored images as uint8, or as a raster's own values."""
        return {"image": to_stored_pixels(self.predict(batch)["output"], self.target_spec)}

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its images normalized as the targets are."""
        pixels = super().predict_with_export(serve, batch)["image"]
        return {"output": from_pixels(pixels, self.target_spec)}

    def _check_fields(self) -> None:
        """Raise UserError if the input and the target do not suit each other or the settings."""
        input_spec = self.schema.fields["input"]
        if (
            input_spec.scale != 1
            or input_spec.channels != self.target_spec.channels
            or input_spec.normalization != self.target_spec.normalization
        ):
            raise UserError(
                "task=restore needs an input and a target with the same channels and "
                "normalization, and an input whose scale is 1."
            )
        if self.target_spec.raster and (self.luma or self.perceptual):
            raise UserError(
                "task.luma and task.perceptual need 8-bit images. Set task.luma=false and "
                "task.perceptual=0."
            )

    def _compute_pixel_loss(self, output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Return the mean of task.pixel_loss over a batch of images on the 0-255 scale."""
        distance = tf.abs if self.pixel_loss == "l1" else tf.square
        image_errors = tf.reduce_mean(distance((output - target) / 255), [1, 2, 3])
        if self.pixel_loss == "log_l2":
            image_errors = tf.math.log1p(image_errors / ERROR_FLOOR)
        return tf.reduce_mean(image_errors)

    def _prepare_for_scoring(self, images: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Convert normalized images to the 0-255 scale, and apply round_output, luma and shave."""
        pixels = to_pixels(self._copy_missing_values(images, batch), self.target_spec)
        pixels = self._scale_to_255(pixels)
        if self.round_output and not self.target_spec.raster:
            pixels = tf.round(pixels)

        # Less is shaved from a tiny image, so that its middle is left.
        max_border = (tf.reduce_min(tf.shape(pixels)[1:3]) - 1) // 2
        border = tf.minimum(self.shave, max_border)
        bottom, right = tf.unstack(tf.shape(pixels)[1:3] - border)
        if self.luma:
            pixels = to_luma(pixels)
        return pixels[:, border:bottom, border:right]

    def _scale_to_255(self, pixels: tf.Tensor) -> tf.Tensor:
        """Return pixels on the 0-255 scale, which for a raster spans the training split's range."""
        if not self.target_spec.raster:
            return pixels
        return (pixels - self.black_level) * (255 / self.level_range)

    def _copy_missing_values(self, images: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Return the images, set equal to a raster's target wherever that is missing (nodata).

        Those pixels then have no error. Normalization leaves a missing value at exactly the mean,
        which is how it is found.
        """
        if not self.target_spec.raster:
            return images
        nan_pixel = np.full((1, 1, 1, self.schema.channels), np.nan)
        normalized_nan = from_pixels(nan_pixel, self.target_spec)
        return tf.where(batch["target"] == normalized_nan, batch["target"], images)

    def _restore(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        """Return the network's normalized output for normalized images of any size."""
        if isinstance(self.model, Upscaler):
            return self.network(images, training=training)
        return run_with_padding(self.network, images, 2, training)

    def _extract_vgg_features(self, pixels: tf.Tensor) -> tf.Tensor:
        """Return the feature maps at task.vgg_layer for grey or RGB images on the 0-255 scale."""
        rgb = tf.tile(pixels, [1, 1, 1, 3 // self.schema.image_shape[-1]])
        return tf.cast(self.vgg(keras.applications.vgg19.preprocess_input(rgb)), tf.float32)
