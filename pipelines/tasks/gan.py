"""Generating images, optionally for given tags or a given class."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from pipelines.errors import UserError
from pipelines.loading import Pipeline
from pipelines.models import DCGAN
from pipelines.pictures.examples import class_name, shown
from pipelines.pictures.grid import Tile
from pipelines.schema import Batch
from pipelines.tasks import swd
from pipelines.tasks.adversarial import discriminator_loss, generator_loss
from pipelines.tasks.base import Predictor, Scores, Task
from pipelines.transforms import Draw
from pipelines.transforms.normalization import to_pixels
from pipelines.transforms.pixels import rounded

PATCHES_IN_ALL = 16384
MOST_PATCHES_AN_IMAGE = 128
MOST_FOR_BASELINE = 1024


@dataclass(kw_only=True)
class Gan(Task):
    needs = ("image",)
    picture_name = "samples"

    model: DCGAN
    conditional: bool | None = None

    def build(self) -> dict[str, keras.Model]:
        if self.schema.normalization != "signed":
            raise UserError("task=gan makes images in [-1, 1]. Set loader.normalization=signed.")
        has_tags = "tags" in self.schema.kinds
        self.condition: str | None = None
        if self.conditional or (has_tags and self.conditional is None):
            if not (has_tags or "label" in self.schema.kinds):
                raise UserError("task.conditional=true needs data with tags or classes.")
            self.condition = "tags" if has_tags else "label"
        width = self.schema.shapes["tags"][0] if has_tags else self.schema.class_slots
        shape = (self.schema.fixed_size, self.schema.channels, width if self.condition else 0)
        return {
            "generator": self.model.generator(*shape),
            "discriminator": self.model.discriminator(*shape),
        }

    def study(self, pipeline: Pipeline) -> None:
        judged = pipeline.count("val") if "val" in pipeline.data.splits else 1
        self.patches = int(np.clip(PATCHES_IN_ALL // judged, 1, MOST_PATCHES_AN_IMAGE))
        self.real_images = pipeline.first_examples("image", min(judged, MOST_FOR_BASELINE))

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        condition = self._condition(batch)
        images = self.network({"noise": draw.normal([self.model.noise])} | condition, training=True)
        real, fake = (
            self.networks["discriminator"]({"image": judged} | condition, training=True)
            for judged in (batch["image"], images)
        )
        return {"loss": generator_loss(fake), "discriminator_loss": discriminator_loss(real, fake)}

    def predict(self, batch: Batch) -> Batch:
        draw, rows = _draw_by_index(batch["index"], "noise")
        return self._generate(batch | {"noise": tf.gather(draw.normal([self.model.noise]), rows)})

    def baselines(self) -> dict[str, Predictor]:
        def training_images(batch: Batch) -> Batch:
            return {"image": tf.gather(real, batch["index"] % len(self.real_images))}

        real = tf.constant(self.real_images)
        return {"": training_images, "untrained_": self.predict}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        draw, rows = _draw_by_index(batch["index"], "patches")
        scores = {}
        pyramids = (swd.laplacian_pyramid(x) for x in (batch["image"], outputs["image"]))
        for level, (real, fake) in enumerate(zip(*pyramids, strict=True)):
            places = tf.gather(draw.uniform(shape=[self.patches, 2]), rows)
            scores[f"real {level}"] = swd.patches(real, places)
            scores[f"fake {level}"] = swd.patches(fake, places)
        return scores

    def summarize(self, scores: Scores) -> dict[str, float]:
        levels = [name.removeprefix("real ") for name in scores if name.startswith("real ")]
        distances = [swd.distance(scores[f"real {i}"], scores[f"fake {i}"]) for i in levels]
        return {"swd": 1000 * float(np.mean(distances))}

    def picture(self, example: Batch, output: Batch) -> Tile:
        caption = ""
        if self.condition == "label":
            caption = class_name(example["label"], self.schema)
        elif self.condition == "tags":
            caption = "tags " + " ".join(map(str, np.flatnonzero(example["tags"] > 0.5)))
        return Tile(shown(output["image"], self.schema), caption)

    def serving_inputs(self) -> dict[str, tf.TensorSpec]:
        inputs = {"noise": tf.TensorSpec([None, self.model.noise])}
        if self.condition == "tags":
            inputs["tags"] = tf.TensorSpec([None, *self.schema.shapes["tags"]])
        elif self.condition == "label":
            inputs["label"] = tf.TensorSpec([None], tf.int32)
        return inputs

    def serve(self, batch: Batch) -> Batch:
        return {"image": rounded(to_pixels(self._generate(batch)["image"], self.schema))}

    def _generate(self, batch: Batch) -> Batch:
        return {"image": self.network({"noise": batch["noise"]} | self._condition(batch))}

    def _condition(self, batch: Batch) -> Batch:
        if self.condition == "label":
            return {"condition": tf.one_hot(batch["label"], self.schema.class_slots)}
        return {"condition": batch["tags"]} if self.condition else {}


def _draw_by_index(index: tf.Tensor, name: str) -> tuple[Draw, tf.Tensor]:
    """The same numbers for a validation example in every evaluation, and its row among them."""
    first = tf.reduce_min(index)
    return Draw(0, first, tf.reduce_max(index) - first + 1, name), index - first
