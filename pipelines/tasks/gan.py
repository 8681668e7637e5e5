"""The GAN task, which generates images from noise, optionally for given tags or a given class."""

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
from pipelines.metrics.patches import build_laplacian_pyramid, extract_patches
from pipelines.metrics.swd import SlicedWasserstein
from pipelines.models import DCGAN, Pretrained
from pipelines.output_types.base import ServeFn, find_class_index
from pipelines.pictures.examples import format_class, to_picture
from pipelines.pictures.grid import Tile
from pipelines.tasks.adversarial import compute_discriminator_loss, compute_generator_loss
from pipelines.tasks.base import NamedOutputs, NamedTransforms, PredictFn, Task
from pipelines.transforms import Draw, Flip, Transform
from pipelines.transforms.differentiable import DifferentiableAugment
from pipelines.transforms.draw import CompiledDraw
from pipelines.transforms.normalization import from_pixels, to_pixels
from pipelines.transforms.pixels import round_to_uint8

# The patches for the sliced Wasserstein distance, at each level of the Laplacian pyramid.
PATCHES_PER_SPLIT = 16384
MAX_PATCHES_PER_IMAGE = 128
MAX_BASELINE_IMAGES = 1024


@dataclass(kw_only=True)
class Gan(Task):
    """Generate images from noise with a GAN, optionally conditioned on tags or on a class."""

    needs = ("image",)
    output_type = output_types.ImagesOutput
    takes_rasters = False
    no_interval = "a GAN's score compares two whole sets of images"
    picture_name = "samples"

    model: DCGAN
    conditional: bool | None = None
    augment_both: bool = True
    features: str | None = None
    feature_size: PositiveInt = 224

    def __post_init__(self) -> None:
        """Build the networks, and start with no augmentation before the discriminator."""
        super().__post_init__()
        self.augment = DifferentiableAugment({}, self.schema, "image")

    def build(self) -> dict[str, keras.Model]:
        """Build the generator and the discriminator, conditioned on labels or tags if chosen."""
        self.image_spec = self.schema.fields["image"]
        if self.image_spec.normalization != "signed":
            raise UserError("task=gan makes images in [-1, 1]. Set loader.normalization=signed.")

        self.condition_field = self._choose_condition_field()
        if self.condition_field == "tags":
            condition_size = len(self.schema.get_entry_names("tags"))
        elif self.condition_field == "label":
            condition_size = self.schema.num_class_indices
        else:
            condition_size = 0

        size = self.schema.get_image_shape("image")[:2]
        channels = self.image_spec.channels or 1
        generator = self.model.build_generator(size, channels, condition_size)
        discriminator = self.model.build_discriminator(size, channels, condition_size)
        return {"generator": generator, "discriminator": discriminator}

    def select_loader_transforms(self, transforms: NamedTransforms) -> NamedTransforms:
        """Leave crops and flips to the loader, and keep the other transforms for `losses`.

        Crops and flips give more of the same data. The generator would learn to imitate any other
        transform, unless it is applied to real and generated images alike.
        """
        has_custom_losses = type(self).losses is not Gan.losses
        if not self.augment_both or has_custom_losses:
            return transforms

        for_losses = {
            name: transform
            for name, transform in transforms.items()
            if isinstance(transform, Transform) and not isinstance(transform, Flip)
        }
        self.augment = DifferentiableAugment(for_losses, self.schema, "image")
        return {name: transform for name, transform in transforms.items() if name not in for_losses}

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """Choose the number of patches, and load the baseline's images and any feature network."""
        val_count = pipeline.count("val") if "val" in pipeline.data.splits else 1
        patch_count = np.clip(PATCHES_PER_SPLIT // val_count, 1, MAX_PATCHES_PER_IMAGE)
        self.patches_per_image = int(patch_count)
        self.baseline_images = pipeline.load_first_examples(
            "image", min(val_count, MAX_BASELINE_IMAGES)
        )

        if self.features:
            model = Pretrained(name=self.features, size=self.feature_size)
            self.feature_network = model.build_network(self.schema.image_shape)
            model.load_pretrained(self.feature_network)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the generator's and the discriminator's losses for one batch."""
        condition = self._encode_condition(batch)
        noise = draw.normal([self.model.noise])
        fake_images = self.network({"noise": noise} | condition, training=True)

        def discriminate(images: tf.Tensor) -> tf.Tensor:
            """Augment real or generated images, and return the discriminator's logits."""
            inputs = {"image": self.augment(images, draw)} | condition
            return self.networks["discriminator"](inputs, training=True)

        real_logits = discriminate(batch["image"])
        fake_logits = discriminate(fake_images)
        return {
            "loss": compute_generator_loss(fake_logits),
            "discriminator_loss": compute_discriminator_loss(real_logits, fake_logits),
        }

    def predict(self, batch: Batch) -> Batch:
        """Generate one image for each example, from noise that is fixed for that example."""
        return self._generate(batch | {"noise": self._draw_fixed_noise(batch)})

    def baselines(self) -> dict[str, PredictFn]:
        """Return two baselines: real training images, and the generator before it is trained."""
        real_images = tf.constant(self.baseline_images)

        def return_training_images(batch: Batch) -> Batch:
            """Return real training images in place of generated ones, as a baseline."""
            return {"image": tf.gather(real_images, batch["index"] % len(self.baseline_images))}

        return {"": return_training_images, "untrained_": self.predict}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return patches of the real and the generated images, and features if `features` is set.

        The patches come from each level of a Laplacian pyramid, at the same positions in both.
        """
        real_pyramid = build_laplacian_pyramid(batch["image"])
        fake_pyramid = build_laplacian_pyramid(outputs["image"])

        def draw_positions(draw: Draw) -> tf.Tensor:
            """Draw random patch positions for each level of the Laplacian pyramid."""
            shape = [self.patches_per_image, 2]
            return tf.stack([draw.uniform(shape=shape) for _ in real_pyramid], 1)

        positions = _draw_per_example(batch["index"], "patches", draw_positions)
        positions_per_level = tf.unstack(positions, axis=1)
        scores = {
            "real": tf.stack(list(map(extract_patches, real_pyramid, positions_per_level)), axis=1),
            "fake": tf.stack(list(map(extract_patches, fake_pyramid, positions_per_level)), axis=1),
        }
        if self.features:
            scores["real_features"] = self._extract_pooled_features(batch["image"])
            scores["fake_features"] = self._extract_pooled_features(outputs["image"])
        return scores

    def build_metrics(self) -> list[Metric]:
        """Return the sliced Wasserstein distance, and feature distances if `features` is set."""
        if not self.features:
            return [SlicedWasserstein()]
        return [SlicedWasserstein(), FrechetDistance(self.features), KernelDistance(self.features)]

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one generated image, with its class or tags as the caption."""
        caption = ""
        if self.condition_field == "label":
            caption = format_class(example["label"], self.schema)
        elif self.condition_field == "tags":
            tag_indices = np.flatnonzero(example["tags"] > 0.5)
            caption = "tags " + " ".join(map(str, tag_indices))
        return Tile(to_picture(output["image"], self.schema), caption)

    def build_input_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the specs of an export's inputs: the noise, and the label or tags if any."""
        inputs = {"noise": tf.TensorSpec([None, self.model.noise])}
        if self.condition_field == "tags":
            inputs["tags"] = tf.TensorSpec([None, len(self.schema.get_entry_names("tags"))])
        elif self.condition_field == "label":
            inputs["label"] = tf.TensorSpec([None], tf.int32)
        return inputs

    def serve(self, batch: Batch) -> Batch:
        """Generate uint8 images from the batch's noise and condition."""
        return {"image": round_to_uint8(to_pixels(self._generate(batch)["image"], self.image_spec))}

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Generate images with an export, from the same noise as `predict`."""
        inputs = {"noise": self._draw_fixed_noise(batch)}
        if self.condition_field:
            inputs[self.condition_field] = batch[self.condition_field]
        return {"image": from_pixels(serve(**inputs)["image"], self.image_spec)}

    def predict_without_input(
        self, serve: ServeFn, options: PredictOptions, has_input: bool
    ) -> NamedOutputs:
        """Generate `count` samples lazily. Raise UserError for an input or an unknown condition."""
        if has_input:
            raise UserError("This run makes samples from noise, and takes no input.")
        if options.tags and self.condition_field != "tags":
            raise UserError("This generator is not conditioned on tags. Leave tags= out.")
        if options.label and self.condition_field != "label":
            raise UserError("This generator is not conditioned on a class. Leave label= out.")

        draw = Draw(options.seed, 0, options.count, "samples")
        noise_vectors = draw.normal([self.model.noise]).numpy()
        return (
            (f"sample-{index:04d}", serve(noise=noise, **self._choose_condition(index, options)))
            for index, noise in enumerate(noise_vectors)
        )

    def _choose_condition_field(self) -> str | None:
        """Return the field that the GAN is conditioned on: "tags", "label" or None.

        Raise UserError if task.conditional=true and the data has neither field.
        """
        has_tags = "tags" in self.schema.fields
        is_conditional = has_tags if self.conditional is None else self.conditional
        if not is_conditional:
            return None
        if has_tags:
            return "tags"
        if "label" in self.schema.fields:
            return "label"
        raise UserError("task.conditional=true needs data with tags or classes.")

    def _choose_condition(self, sample_index: int, options: PredictOptions) -> Batch:
        """Return one sample's tags or label as a serving input. Raise UserError if it is unknown.

        Without the option label=, the samples go through the classes in turn.
        """
        if self.condition_field == "tags":
            tag_count = len(self.schema.get_entry_names("tags"))
            if max(options.tags, default=0) >= tag_count:
                raise UserError(f"tags= takes tag indices from 0 to {tag_count - 1}.")
            return {"tags": np.isin(np.arange(tag_count), options.tags).astype(np.float32)}
        if options.label:
            return {"label": find_class_index("label", options.label, self.schema.classes)}
        if self.condition_field == "label":
            return {"label": sample_index % len(self.schema.classes)}
        return {}

    def _draw_fixed_noise(self, batch: Batch) -> tf.Tensor:
        """Return a noise vector for each example, which depends only on the example's index."""

        def draw_noise(draw: Draw) -> tf.Tensor:
            """Draw one example's noise vector."""
            return draw.normal([self.model.noise])

        return _draw_per_example(batch["index"], "noise", draw_noise)

    def _generate(self, batch: Batch) -> Batch:
        """Return the generator's normalized `image` for a batch's `noise` and condition."""
        return {"image": self.network({"noise": batch["noise"]} | self._encode_condition(batch))}

    def _encode_condition(self, batch: Batch) -> Batch:
        """Return the networks' input `condition`: the tags or a one-hot label, if there is one."""
        if self.condition_field == "label":
            return {"condition": tf.one_hot(batch["label"], self.schema.num_class_indices)}
        if self.condition_field == "tags":
            return {"condition": batch["tags"]}
        return {}

    def _extract_pooled_features(self, images: tf.Tensor) -> tf.Tensor:
        """Return the feature network's [batch, channels] features, averaged over each image."""
        feature_maps = tf.cast(self.feature_network(images, training=False), tf.float32)
        return tf.reduce_mean(feature_maps, [1, 2])


def _draw_per_example(
    indices: tf.Tensor, stream_name: str, draw_values: Callable[[Draw], tf.Tensor]
) -> tf.Tensor:
    """Return random values for each example that depend only on its index and the stream's name.

    A validation example thus gets the same values in every evaluation, with or without XLA.
    """

    def draw_for_example(index: tf.Tensor) -> tf.Tensor:
        """Draw random values that depend only on one example's index."""
        return draw_values(CompiledDraw(0, index, 1, stream_name))[0]

    return tf.map_fn(draw_for_example, indices, fn_output_signature=tf.float32)
