"""The base classes of transforms, and the stages that decide the order in which they run."""

from abc import ABC, abstractmethod
from enum import IntEnum, auto
from typing import Any, ClassVar

import tensorflow as tf

from pipelines.core import Batch, FieldSpec, Schema, Size
from pipelines.transforms import warping
from pipelines.transforms.draw import Draw

RASTER_OBJECTION = "these images are bands of measurements, not 8-bit colours"


class Stage(IntEnum):
    """The order in which transforms run.

    Images are uint8 up to POLICY, and floats from 0 to 255 after it. A raster (an image that is not
    8-bit grey or RGB) keeps its own values until NORMALIZE, with NaN where one is missing.
    """

    GEOMETRY = auto()
    MOSAIC = auto()
    POLICY = auto()
    COLOUR = auto()
    NOISE = auto()
    CLIP = auto()
    NORMALIZE = auto()
    ERASE = auto()
    MIX = auto()


class Transform(ABC):
    """The base class of augmentations, which change a whole batch at a time.

    To write one:
    1. Set `stage`, which decides when it runs.
    2. Draw any random numbers in `parameters`.
    3. Use them in `apply`, and return the fields that change.
    """

    stage: ClassVar[Stage]
    # XLA compiles consecutive fusable transforms into one pass over the pixels. Their parameters
    # are drawn outside that pass, because XLA would produce different random numbers.
    is_fusable: ClassVar[bool] = False
    # True if it works on batches whose images differ in size, and are padded to the largest.
    takes_padded_batches: ClassVar[bool] = False
    group_size: ClassVar[int] = 1  # how many neighbouring examples of a batch it combines

    def objection(self, schema: Schema) -> str | None:
        """Return why this transform cannot be used on the data, or None if it can.

        A transform that returns a reason is left out, with a warning.
        """
        return None

    def describe_skipped_ops(self, schema: Schema) -> str | None:
        """Return which of this transform's ops are skipped on the data and why, or None if none."""
        return None

    def parameters(self, draw: Draw, schema: Schema) -> Any:
        """Draw the random parameters for `apply`, as tensors with one row for each example."""
        return ()

    @abstractmethod
    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """Transform a batch with the drawn parameters, and return the fields that change."""

    def apply_in_step(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """Return the same result as `apply`, for use inside the compiled training step.

        No tensor's shape may depend on a random draw, so that XLA compiles the step only once.
        """
        return self.apply(batch, parameters, schema)


class Geometric(Transform):
    """The base class of affine transforms, which move images, masks, points and boxes together.

    Pixels that come from outside an image get its field's `fill` value.
    """

    stage = Stage.GEOMETRY

    @abstractmethod
    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        """Draw [batch, 2, 3] affine matrices that map a pixel's x and y to its new position.

        The matrices must not flip the image. Use `Flip` for that.
        """

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """Return one random affine matrix for each example."""
        return self.matrices(draw, schema.fixed_size)

    def resample(self, images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        """Warp [batch, height, width, channels] images, with the interpolation of their field."""
        # This warp is not fused: next to a flip, XLA would compute it twice.
        return warping.warp_images(images, matrices, spec, by_nearest=spec.warps_by_nearest)

    def apply(self, batch: Batch, parameters: tf.Tensor, schema: Schema) -> Batch:
        """Warp every image, mask, point and box by its example's matrix."""
        size = schema.fixed_size
        return {
            name: field.warp(batch[name], parameters, size, self.resample)
            for name, field in schema.spatial_fields.items()
        }


class Colour(Transform):
    """The base class of colour transforms, which change inputs and targets but never masks.

    An input and its target get the same change, which uses the statistics of the first of them.
    """

    stage = Stage.COLOUR

    def objection(self, schema: Schema) -> str | None:
        """Return why colour changes cannot apply, if the images are rasters, and else None."""
        return RASTER_OBJECTION if schema.raster else None

    @abstractmethod
    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Any) -> tf.Tensor:
        """Return the recoloured images, taking any statistics, such as means, from `reference`.

        Both are [batch, height, width, channels] floats on the 0-255 scale, as is the result.
        """

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """Recolour each image field, using its reference image's statistics."""
        references = schema.colour_references
        images = {name: tf.cast(batch[name], tf.float32) for name in references}
        return {
            name: self.recolour(images[name], images[reference], parameters)
            for name, reference in references.items()
        }


class Corruption(Transform):
    """The base class of transforms that damage the inputs, and leave the targets unchanged."""

    def objection(self, schema: Schema) -> str | None:
        """Return why this cannot apply, if the data has no input images, and else None."""
        return None if schema.input_names else "the images are targets, not inputs"
