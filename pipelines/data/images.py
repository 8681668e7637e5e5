"""`ImageLoader`, which decodes one image and applies a dataset's load steps to it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipelines.core import Example, FieldSpec, Kind
from pipelines.core.fields.base import IMAGE_KINDS
from pipelines.core.resizing import crop_and_resize
from pipelines.data.examples import ORIGINAL, ORIGINAL_SIZE, REDUCED
from pipelines.data.geometry import Geometry
from pipelines.io.decoding import Decoder, File
from pipelines.io.stored import StoredImage


@dataclass(frozen=True)
class ImageLoader:
    """Loads the images of a dataset with its decoder and its geometry.

    In every method that takes a field's name, the default is the model's input.
    """

    specs: dict[str, FieldSpec]  # for all of the dataset's fields, by name
    decoder: Decoder
    geometry: Geometry

    @cached_property
    def input_field(self) -> str:
        """The name of the first image field, which is the model's input."""
        return next(name for name, spec in self.specs.items() if spec.kind in IMAGE_KINDS)

    @property
    def input_spec(self) -> FieldSpec:
        """The spec of the model's input field."""
        return self.specs[self.input_field]

    def load(self, image: File | StoredImage | np.ndarray) -> Example:
        """Return an example with the input image after the load steps, and its original size."""
        if self.geometry.reducible_resize and not isinstance(image, np.ndarray):
            return self._load_reduced(image)
        pixels = self.decode(image)
        return {self.input_field: self.fit(pixels), ORIGINAL_SIZE: np.array(pixels.shape[:2])}

    def decode(self, image: File | StoredImage | np.ndarray, field: str = "") -> np.ndarray:
        """Decode an image to [height, width, channels] pixels. An array is returned unchanged."""
        if isinstance(image, np.ndarray):
            return image
        return self.get_decoder(field).decode(image)

    def fit(self, pixels: np.ndarray, field: str = "") -> np.ndarray:
        """Apply the load steps, or a user's `fit`, to [height, width, channels] pixels."""
        return np.asarray(self.geometry.fit(pixels, self.specs[field or self.input_field]))

    def get_decoder(self, field: str = "") -> Decoder:
        """Return the decoder for one image field, set to that field's number of channels."""
        spec = self.specs[field or self.input_field]
        if spec.kind is Kind.MASK:  # A mask is an 8-bit image, even if the inputs are rasters.
            return replace(
                self.decoder,
                channels=spec.channels or 1,
                white_level=self.decoder.white_level or 65535,
                raster=None,
                takes_pictures=True,
            )
        if spec.raster or spec.channels == self.decoder.channels:
            return self.decoder
        return replace(self.decoder, channels=spec.channels or 1)

    def _load_reduced(self, file: File | StoredImage) -> Example:
        """Load the input image, decoding it at a reduced scale if it is large enough.

        The whole image is decoded, because neither errors nor the cache may depend on the crop.
        """
        pixels, original = self.decoder.decode_reduced(file, self.geometry.reduction)
        original_size = np.array([original.height, original.width])
        example = {ORIGINAL_SIZE: original_size}
        if original.reduction > 1:
            example[REDUCED] = np.array(True)

        if self.geometry.deferred_resize:
            return example | {self.input_field: pixels, ORIGINAL: np.array(original)}
        if original.reduction == 1:
            return example | {self.input_field: self.fit(pixels)}

        assert self.geometry.reducible_resize is not None
        # The image's top, left, height and width within the reduced pixels.
        box = np.array([original.top, original.left, *original_size]) / original.reduction
        height, width = self.geometry.reducible_resize.compute_size(original_size).tolist()
        return example | {self.input_field: crop_and_resize(pixels, box.tolist(), (height, width))}
