"""Loading one image: a dataset's decoder, and then its geometry."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipelines.core import Example, FieldSpec, Kind
from pipelines.core.fields.base import IMAGE_KINDS
from pipelines.core.resizing import resampled
from pipelines.data.examples import ORIGINAL, ORIGINAL_SIZE, REDUCED
from pipelines.data.geometry import Geometry
from pipelines.io.decoding import Decoder, File
from pipelines.io.stored import Stored


@dataclass(frozen=True)
class ImageLoader:
    """Wherever a method takes a field's name, the default is the model's input."""

    specs: dict[str, FieldSpec]  # of all the dataset's fields
    decoder: Decoder
    geometry: Geometry

    @cached_property
    def input_field(self) -> str:
        """The name of the first image field, which is the model's input."""
        return next(name for name, spec in self.specs.items() if spec.kind in IMAGE_KINDS)

    @property
    def input_spec(self) -> FieldSpec:
        return self.specs[self.input_field]

    def load(self, image: File | Stored | np.ndarray) -> Example:
        """Return the start of an example: the model's input, and its original size."""
        if self.geometry.reducible_resize and not isinstance(image, np.ndarray):
            return self._load_reduced(image)
        pixels = self.decode(image)
        return {self.input_field: self.fit(pixels), ORIGINAL_SIZE: np.array(pixels.shape[:2])}

    def decode(self, image: File | Stored | np.ndarray, field: str = "") -> np.ndarray:
        """Return [height, width, channels] pixels. An array is returned as it is."""
        return image if isinstance(image, np.ndarray) else self.decoder_for(field).decode(image)

    def fit(self, pixels: np.ndarray, field: str = "") -> np.ndarray:
        """Apply the load steps to decoded pixels."""
        return np.asarray(self.geometry.fit(pixels, self.specs[field or self.input_field]))

    def decoder_for(self, field: str = "") -> Decoder:
        spec, decoder = self.specs[field or self.input_field], self.decoder
        if spec.kind is Kind.MASK:  # A mask is an 8-bit picture, even beside rasters.
            return replace(
                decoder,
                channels=spec.channels or 1,
                white_level=decoder.white_level or 65535,
                raster=None,
                takes_pictures=True,
            )
        if spec.raster or spec.channels == decoder.channels:
            return decoder
        return replace(decoder, channels=spec.channels or 1)

    def _load_reduced(self, file: File | Stored) -> Example:
        """The whole file is decoded, since neither an error nor the cache may depend on a crop."""
        pixels, original = self.decoder.reduced(file, self.geometry.reduction)
        size = np.array([original.height, original.width])
        example = {ORIGINAL_SIZE: size}
        if original.reduction > 1:
            example[REDUCED] = np.array(True)
        if self.geometry.deferred_resize:
            return example | {self.input_field: pixels, ORIGINAL: np.array(original)}
        if original.reduction == 1:
            return example | {self.input_field: self.fit(pixels)}
        assert self.geometry.reducible_resize is not None
        box = np.array([original.top, original.left, *size]) / original.reduction
        height, width = self.geometry.reducible_resize.size_for(size).tolist()
        return example | {self.input_field: resampled(pixels, box.tolist(), (height, width))}
