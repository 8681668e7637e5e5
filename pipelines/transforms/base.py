"""What a transform is."""

from abc import ABC, abstractmethod
from enum import IntEnum, auto
from typing import Any, ClassVar

import tensorflow as tf

from pipelines.core import Batch, FieldSpec, Schema, Size
from pipelines.transforms import warping
from pipelines.transforms.draw import Draw

NO_COLOURS = "these images are bands of measurements, not 8-bit colours"


class Stage(IntEnum):
    """Transforms run in this order. Images are uint8 up to POLICY, and 0-255 floats after it.

    A raster is its own values up to NORMALIZE, with NaN where one is missing.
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
    stage: ClassVar[Stage]
    # Neighbours that fuse are compiled by XLA into one pass over the pixels. Parameters are
    # drawn outside it, where the random numbers are not XLA's own.
    fuses: ClassVar[bool] = False
    takes_padded_batches: ClassVar[bool] = False
    group: ClassVar[int] = 1  # so many neighbours in a batch are mixed together

    def objection(self, schema: Schema) -> str | None:
        """Why this data cannot bear the transform, if it cannot."""
        return None

    def left_out(self, schema: Schema) -> str | None:
        """The part of it that this data cannot bear, if any."""
        return None

    def parameters(self, draw: Draw, schema: Schema) -> Any:
        """Tensors with one row an example."""
        return ()

    @abstractmethod
    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """The fields that change."""

    def apply_in_step(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """The same, with no shape that depends on a draw, so that it compiles once."""
        return self.apply(batch, parameters, schema)


class Geometric(Transform):
    """Moves every image, mask, point and box alike. What comes in from outside is its fill."""

    stage = Stage.GEOMETRY

    @abstractmethod
    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        """[count, 2, 3]: where a pixel's x and y go. They must not mirror; Flip does that."""

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        return self.matrices(draw, schema.fixed_size)

    def resample(self, images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        # Not fused: beside a flip, XLA would work out the warp twice.
        return warping.warped(images, matrices, spec, by_nearest=spec.warps_by_nearest)

    def apply(self, batch: Batch, parameters: tf.Tensor, schema: Schema) -> Batch:
        fields, size = schema.spatial.items(), schema.fixed_size
        return {k: own.warped(batch[k], parameters, size, self.resample) for k, own in fields}


class Colour(Transform):
    """Recolours input and target alike, by the first one's statistics, and never a mask."""

    stage = Stage.COLOUR

    def objection(self, schema: Schema) -> str | None:
        return NO_COLOURS if schema.raster else None

    @abstractmethod
    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Any) -> tf.Tensor:
        """Float images on the 0-255 scale."""

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        images = {name: tf.cast(batch[name], tf.float32) for name in schema.coloured}
        pairs = schema.coloured.items()
        return {name: self.recolour(images[name], images[by], parameters) for name, by in pairs}


class Corruption(Transform):
    """Damages inputs, and leaves what the model must produce."""

    def objection(self, schema: Schema) -> str | None:
        return None if schema.inputs else "the images are targets, not inputs"
