"""Redrawing a source glyph in a chosen style."""

from dataclasses import dataclass

import keras
import tensorflow as tf
from pydantic import NonNegativeFloat

from pipelines.models import StyleUNet
from pipelines.pictures.examples import class_name, shown
from pipelines.pictures.grid import Tile, side_by_side
from pipelines.schema import Batch
from pipelines.tasks.adversarial import discriminator_loss, generator_loss
from pipelines.tasks.base import Predictor, Task
from pipelines.tasks.fidelity import ssim
from pipelines.transforms import Draw
from pipelines.transforms.normalization import NORMALIZATIONS, to_pixels
from pipelines.transforms.pixels import rounded


@dataclass(kw_only=True)
class Glyph(Task):
    needs = ("source", "target", "skeleton", "style")
    picture_title = "source, predicted skeleton, output, target"

    model: StyleUNet
    skeleton: NonNegativeFloat = 1.0
    adversarial: NonNegativeFloat = 0.0

    def build(self) -> dict[str, keras.Model]:
        shape = (self.schema.fixed_size, self.schema.channels, self.schema.class_slots)
        black = NORMALIZATIONS[self.schema.normalization].normalized(tf.zeros((1, 1, 1, 1)))
        networks = {"generator": self.model.generator(*shape, float(tf.squeeze(black)))}
        if self.adversarial:
            networks["discriminator"] = self.model.discriminator(*shape)
        return networks

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        outputs = self.network({name: batch[name] for name in ("source", "style")}, training=True)
        glyph = tf.reduce_mean(tf.abs(outputs["glyph"] - batch["target"]))
        # Squared: a skeleton is so thin that the least absolute error is a blank image.
        skeleton = tf.reduce_mean(tf.square(outputs["skeleton"] - batch["skeleton"]))
        losses = {"loss": glyph + self.skeleton * skeleton, "glyph": glyph, "skeleton": skeleton}
        if self.adversarial:
            real, real_style = self._judged(batch, batch["target"])
            fake, fake_style = self._judged(batch, outputs["glyph"])
            losses["loss"] += self.adversarial * (generator_loss(fake) + fake_style)
            losses["discriminator_loss"] = discriminator_loss(real, fake) + real_style
        return losses

    def predict(self, batch: Batch) -> Batch:
        return dict(self.network({name: batch[name] for name in ("source", "style")}))

    def baselines(self) -> dict[str, Predictor]:
        return {"": lambda batch: {"glyph": batch["source"]}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        glyph, target = (to_pixels(x, self.schema) for x in (outputs["glyph"], batch["target"]))
        l1 = tf.reduce_mean(tf.abs(glyph - target), [1, 2, 3]) / 255
        return {"l1": l1, "ssim": ssim(glyph, target)}

    def picture(self, example: Batch, output: Batch) -> Tile:
        panels = (example["source"], output["skeleton"], output["glyph"], example["target"])
        row = side_by_side([shown(panel, self.schema) for panel in panels])
        return Tile(row, f"style {class_name(example['style'], self.schema)}")

    def serving_inputs(self) -> dict[str, tf.TensorSpec]:
        return super().serving_inputs() | {"style": tf.TensorSpec([None], tf.int32)}

    def serve(self, batch: Batch) -> Batch:
        outputs = self.predict(
            batch | {"style": tf.one_hot(batch["style"], self.schema.class_slots)}
        )
        return {"image": rounded(to_pixels(outputs["glyph"], self.schema))}

    def _judged(self, batch: Batch, glyphs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The patches' logits, and the style head's loss."""
        pairs = tf.concat([batch["source"], glyphs], axis=-1)
        verdict = self.networks["discriminator"](pairs, training=True)
        style = tf.nn.softmax_cross_entropy_with_logits(batch["style"], verdict["style"])
        return verdict["patches"], tf.reduce_mean(style)
