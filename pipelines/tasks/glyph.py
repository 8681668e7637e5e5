"""Redrawing a source glyph in a chosen style."""

from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from pydantic import NonNegativeFloat

from pipelines import metrics, output_types
from pipelines.core import Batch, UserError
from pipelines.core.settings import PredictOptions
from pipelines.datasets.fonts import SOURCE_FONT
from pipelines.io.glyphs import Font
from pipelines.io.images import with_channels
from pipelines.metrics.base import Metric
from pipelines.metrics.fidelity import ssim
from pipelines.models import StyleUNet
from pipelines.models.unet import PER_STYLE
from pipelines.output_types.base import Serve, class_index
from pipelines.pictures.examples import class_name, to_picture
from pipelines.pictures.grid import Tile, side_by_side
from pipelines.tasks.adversarial import discriminator_loss, generator_loss
from pipelines.tasks.base import PredictFn, Predictions, Task
from pipelines.transforms import Draw
from pipelines.transforms.normalization import from_pixels, normalization_of, to_pixels
from pipelines.transforms.pixels import rounded

GLYPH_SIDE = 256


@dataclass(kw_only=True)
class Glyph(Task):
    needs = ("source", "target", "skeleton", "style")
    output_type = output_types.Images
    takes_rasters = False
    picture_title = "source, predicted skeleton, output, target"

    model: StyleUNet
    skeleton: NonNegativeFloat = 1.0
    adversarial: NonNegativeFloat = 0.0

    def build(self) -> dict[str, keras.Model]:
        self.spec = self.schema.fields["target"]
        shape = (self.schema.fixed_size, self.schema.channels, self.schema.class_slots)
        black = normalization_of(self.spec).normalized(tf.zeros((1, 1, 1, 1)))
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

    def baselines(self) -> dict[str, PredictFn]:
        return {"": lambda batch: {"glyph": batch["source"]}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        glyph, target = (to_pixels(x, self.spec) for x in (outputs["glyph"], batch["target"]))
        l1 = tf.reduce_mean(tf.abs(glyph - target), [1, 2, 3]) / 255
        return {"l1": l1, "ssim": ssim(glyph, target)}

    def build_metrics(self) -> list[Metric]:
        return [metrics.L1, metrics.SSIM, *super().build_metrics()]

    def picture(self, example: Batch, output: Batch) -> Tile:
        panels = (example["source"], output["skeleton"], output["glyph"], example["target"])
        row = side_by_side([to_picture(panel, self.schema) for panel in panels])
        return Tile(row, f"style {class_name(example['style'], self.schema)}")

    def serving_inputs(self) -> dict[str, tf.TensorSpec]:
        return super().serving_inputs() | {"style": tf.TensorSpec([None], tf.int32)}

    def serve(self, batch: Batch) -> Batch:
        style = tf.one_hot(batch["style"], self.schema.class_slots)
        outputs = self.predict(batch | {"style": style})
        return {"image": rounded(to_pixels(outputs["glyph"], self.spec))}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        in_style = partial(serve, style=tf.argmax(batch["style"], 1, tf.int32))
        return {"glyph": from_pixels(super().predict_through(in_style, batch)["image"], self.spec)}

    def predict_conditions(self, options: PredictOptions) -> Batch:
        return {"style": class_index("style", options.style, self.schema.classes)}

    def predict_without_input(
        self, serve: Serve, options: PredictOptions, has_input: bool
    ) -> Predictions | None:
        if not options.text:
            if has_input:
                return None
            raise UserError("text=TEXT is missing.")
        style, path = self.predict_conditions(options), options.font or options.assets / SOURCE_FONT
        if not path.exists():
            raise UserError(f"{path} does not exist. Give font=FILE, the data's source font.")
        font, lines = Font(path), options.text.splitlines()
        if lacking := sorted({c for c in options.text if not c.isspace() and not font.has(c)}):
            raise UserError(f"The source font has no {', '.join(lacking)}.")

        def glyph(character: str) -> np.ndarray:
            if character.isspace():
                return np.zeros(self.schema.image_shape, np.uint8)
            source = font.render(character, GLYPH_SIDE)[..., None]
            return serve(images=with_channels(source, self.schema.channels), **style)["image"]

        rows = [np.hstack([glyph(c) for c in line.ljust(max(map(len, lines)))]) for line in lines]
        return iter([("text", {"image": np.vstack(rows)})])

    def warm_start_value(
        self, name: str, fresh: np.ndarray, saved: np.ndarray, same_classes: bool
    ) -> np.ndarray:
        """The old styles are kept, and new ones follow them."""
        if not name.startswith(PER_STYLE):
            return super().warm_start_value(name, fresh, saved, same_classes)
        shared = tuple(map(slice, np.minimum(fresh.shape, saved.shape)))
        fresh[shared] = saved[shared]
        return fresh

    def _judged(self, batch: Batch, glyphs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The patches' logits, and the style head's loss."""
        pairs = tf.concat([batch["source"], glyphs], axis=-1)
        verdict = self.networks["discriminator"](pairs, training=True)
        style = tf.nn.softmax_cross_entropy_with_logits(batch["style"], verdict["style"])
        return verdict["patches"], tf.reduce_mean(style)
