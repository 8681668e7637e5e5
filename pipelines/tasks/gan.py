"""Generating images, optionally for given tags or a given class."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from pydantic import PositiveInt

from pipelines import output_types
from pipelines.core import Batch, UserError
from pipelines.core.settings import PredictOptions
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric
from pipelines.metrics.feature_distances import FrechetDistance, KernelDistance
from pipelines.metrics.patches import laplacian_pyramid, patches
from pipelines.metrics.swd import SlicedWasserstein
from pipelines.models import DCGAN, Pretrained
from pipelines.output_types.base import Serve, class_index
from pipelines.pictures.examples import class_name, to_picture
from pipelines.pictures.grid import Tile
from pipelines.tasks.adversarial import discriminator_loss, generator_loss
from pipelines.tasks.base import PredictFn, Predictions, Task, Transforms
from pipelines.transforms import Draw, Flip, Transform
from pipelines.transforms.differentiable import Differentiable
from pipelines.transforms.draw import CompiledDraw
from pipelines.transforms.normalization import from_pixels, to_pixels
from pipelines.transforms.pixels import rounded

PATCHES_IN_ALL = 16384
MOST_PATCHES_AN_IMAGE = 128
MOST_FOR_BASELINE = 1024


@dataclass(kw_only=True)
class Gan(Task):
    needs = ("image",)
    output_type = output_types.Images
    takes_rasters = False
    picture_name = "samples"

    model: DCGAN
    conditional: bool | None = None
    augment_both: bool = True
    features: str | None = None
    feature_size: PositiveInt = 224

    def __post_init__(self) -> None:
        super().__post_init__()
        self.augment = Differentiable({}, self.schema, "image")

    def build(self) -> dict[str, keras.Model]:
        self.spec = self.schema.fields["image"]
        if self.spec.normalization != "signed":
            raise UserError("task=gan makes images in [-1, 1]. Set loader.normalization=signed.")
        has_tags = "tags" in self.schema.fields
        self.condition: str | None = None
        if self.conditional or (has_tags and self.conditional is None):
            if not (has_tags or "label" in self.schema.fields):
                raise UserError("task.conditional=true needs data with tags or classes.")
            self.condition = "tags" if has_tags else "label"
        width = len(self.schema.entries_of("tags")) if has_tags else self.schema.class_slots
        size, channels = self.schema.shape_of("image")[:2], self.spec.channels or 1
        shape = size, channels, width if self.condition else 0
        generator = self.model.generator(*shape)
        return {"generator": generator, "discriminator": self.model.discriminator(*shape)}

    def share_augmentation(self, transforms: Transforms) -> Transforms:
        """Crops and flips give more of the same data. The generator would learn any others."""
        if not self.augment_both or type(self).losses is not Gan.losses:
            return transforms
        others = ((name, each) for name, each in transforms.items() if not isinstance(each, Flip))
        own = {name: each for name, each in others if isinstance(each, Transform)}
        self.augment = Differentiable(own, self.schema, "image")
        return {name: each for name, each in transforms.items() if name not in own}

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        judged = pipeline.count("val") if "val" in pipeline.data.splits else 1
        self.patches = int(np.clip(PATCHES_IN_ALL // judged, 1, MOST_PATCHES_AN_IMAGE))
        self.real_images = pipeline.first_examples("image", min(judged, MOST_FOR_BASELINE))
        if self.features:
            model = Pretrained(name=self.features, size=self.feature_size)
            self.feature_network = model.network(self.schema.image_shape)
            model.load_pretrained(self.feature_network)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        condition = self._condition(batch)
        images = self.network({"noise": draw.normal([self.model.noise])} | condition, training=True)
        judged = ({"image": self.augment(x, draw)} | condition for x in (batch["image"], images))
        real, fake = (self.networks["discriminator"](each, training=True) for each in judged)
        return {"loss": generator_loss(fake), "discriminator_loss": discriminator_loss(real, fake)}

    def predict(self, batch: Batch) -> Batch:
        return self._generate(batch | self._noise_for(batch))

    def baselines(self) -> dict[str, PredictFn]:
        def training_images(batch: Batch) -> Batch:
            return {"image": tf.gather(real, batch["index"] % len(self.real_images))}

        real = tf.constant(self.real_images)
        return {"": training_images, "untrained_": self.predict}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        real, fake = (laplacian_pyramid(x) for x in (batch["image"], outputs["image"]))

        def on_each_level(draw: Draw) -> tf.Tensor:
            return tf.stack([draw.uniform(shape=[self.patches, 2]) for _ in real], 1)

        places = tf.unstack(_drawn_by_index(batch["index"], "patches", on_each_level), axis=1)
        pyramids = {"real": real, "fake": fake}
        scores = {k: tf.stack(list(map(patches, v, places)), axis=1) for k, v in pyramids.items()}
        for name, each in (("real", batch), ("fake", outputs)) if self.features else ():
            maps = tf.cast(self.feature_network(each["image"], training=False), tf.float32)
            scores[f"{name}_features"] = tf.reduce_mean(maps, [1, 2])
        return scores

    def build_metrics(self) -> list[Metric]:
        if not self.features:
            return [SlicedWasserstein()]
        return [SlicedWasserstein(), FrechetDistance(self.features), KernelDistance(self.features)]

    def picture(self, example: Batch, output: Batch) -> Tile:
        caption = ""
        if self.condition == "label":
            caption = class_name(example["label"], self.schema)
        elif self.condition == "tags":
            caption = "tags " + " ".join(map(str, np.flatnonzero(example["tags"] > 0.5)))
        return Tile(to_picture(output["image"], self.schema), caption)

    def serving_inputs(self) -> dict[str, tf.TensorSpec]:
        inputs = {"noise": tf.TensorSpec([None, self.model.noise])}
        if self.condition == "tags":
            inputs["tags"] = tf.TensorSpec([None, len(self.schema.entries_of("tags"))])
        elif self.condition == "label":
            inputs["label"] = tf.TensorSpec([None], tf.int32)
        return inputs

    def serve(self, batch: Batch) -> Batch:
        return {"image": rounded(to_pixels(self._generate(batch)["image"], self.spec))}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        condition = {self.condition: batch[self.condition]} if self.condition else {}
        images = serve(**self._noise_for(batch), **condition)["image"]
        return {"image": from_pixels(images, self.spec)}

    def predict_without_input(
        self, serve: Serve, options: PredictOptions, has_input: bool
    ) -> Predictions:
        if has_input:
            raise UserError("This run makes samples from noise, and takes no input.")
        if any(getattr(options, name) and self.condition != name for name in ("tags", "label")):
            raise UserError("This generator was not trained with that condition.")
        noise = Draw(options.seed, 0, options.count, "samples").normal([self.model.noise]).numpy()
        return (
            (f"sample-{number:04d}", serve(noise=each, **self._asked_for(number, options)))
            for number, each in enumerate(noise)
        )

    def _asked_for(self, number: int, options: PredictOptions) -> Batch:
        if self.condition == "tags":
            length = len(self.schema.entries_of("tags"))
            if max(options.tags, default=0) >= length:
                raise UserError(f"tags are numbered from 0 to {length - 1}.")
            return {"tags": np.isin(np.arange(length), options.tags).astype(np.float32)}
        if options.label:
            return {"label": class_index("label", options.label, self.schema.classes)}
        return {"label": number % len(self.schema.classes)} if self.condition else {}

    def _noise_for(self, batch: Batch) -> Batch:
        shape = [self.model.noise]
        return {"noise": _drawn_by_index(batch["index"], "noise", lambda draw: draw.normal(shape))}

    def _generate(self, batch: Batch) -> Batch:
        return {"image": self.network({"noise": batch["noise"]} | self._condition(batch))}

    def _condition(self, batch: Batch) -> Batch:
        if self.condition == "label":
            return {"condition": tf.one_hot(batch["label"], self.schema.class_slots)}
        return {"condition": batch["tags"]} if self.condition else {}


def _drawn_by_index(index: tf.Tensor, name: str, values: Callable[[Draw], tf.Tensor]) -> tf.Tensor:
    """The same numbers for a validation example in every evaluation, compiled or not."""

    def of_one(number: tf.Tensor) -> tf.Tensor:
        return values(CompiledDraw(0, number, 1, name))[0]

    return tf.map_fn(of_one, index, fn_output_signature=tf.float32)
