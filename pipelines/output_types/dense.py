"""The output types that have a value for each pixel: images and segmentation masks."""

from functools import partial
from typing import ClassVar

import numpy as np

from pipelines.core import Batch, FieldSpec, Kind, UserError
from pipelines.core.arrays import Array
from pipelines.core.errors import warn_once
from pipelines.core.fields.mask import MaskField
from pipelines.core.scenes import Pixels, Scene, iterate_parts
from pipelines.core.settings import PredictOptions
from pipelines.io.georeference import Georeference
from pipelines.io.images import convert_channels
from pipelines.io.tiff import TiffImage
from pipelines.output_types.base import MIN_MATCHING_FRACTION, InputImage, OutputType, PreLabel
from pipelines.output_types.mask_submission import MaskSubmission
from pipelines.output_types.submission import Submission, SubmissionRequest
from pipelines.standalone.boxes import window_to_box
from pipelines.standalone.dense import VOC_PALETTE, DenseModel, Segmenter, to_palette_image
from pipelines.standalone.model import Model

# A first class with such a name is what annotators leave unpainted.
BACKGROUND_NAMES = ("background", "bg", "0")


class ImagesOutput(OutputType):
    """A predicted image. `image` is [height, width, channels]: uint8, or float32 for a raster."""

    model_class: ClassVar[type[Model]] = DenseModel
    can_draw = True

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells, with a TIFF for any image that a PNG cannot hold.

        A PNG can hold no scene, no floats and no georeference. An overlay is only for looking at,
        so it stays a PNG and drops the georeference.
        """
        is_image = len(value.shape) == 3
        keeps_georeference = bool(image.georeference) and name != "overlay"
        needs_tiff = isinstance(value, Scene) or (
            is_image and (value.dtype.kind == "f" or keeps_georeference)
        )
        if needs_tiff:
            return {name: TiffImage(value, _compute_georeference(value, image))}
        return super().build_cells(name, value, image, options)

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the predicted image in place of the input, so that a video can be restored."""
        if "image" not in outputs:
            raise UserError("overlay=true shows the output `image`, and this model has none.")
        raster = self.schema.raster
        to_rgb = raster.to_rgb if raster else partial(convert_channels, channels=3)
        image = outputs["image"]
        return image.map_pixels(to_rgb, 3) if isinstance(image, Scene) else to_rgb(image)


class MasksOutput(ImagesOutput):
    """A predicted segmentation mask.

    `mask` is [height, width, 1] and holds uint8 class indices. `probabilities`, if the task returns
    it, is [height, width, classes].
    """

    model_class = Segmenter
    prelabel_kind = "mask"

    def summarize(self, outputs: Batch) -> Batch:
        """Return `pixel_counts`, the number of pixels of each class, in place of the images."""
        warn_once("Printing each class's count of pixels. Give output=FOLDER to get the masks.")
        parts = iterate_parts(outputs["mask"])
        counts = np.sum([np.bincount(part.ravel(), minlength=256) for part in parts], axis=0)
        return {"pixel_counts": counts[: len(self.schema.output_names)]}

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells. A mask becomes a PNG or a TIFF with a colour palette."""
        if name != "mask":
            return super().build_cells(name, value, image, options)
        if image.georeference is None and not isinstance(value, Scene):
            return {name: to_palette_image(value)}

        nodata = None
        if self.schema.raster and "mask" in self.schema.fields:
            nodata = self._mask_spec.fill
        return {name: TiffImage(value, _compute_georeference(value, image), nodata, VOC_PALETTE)}

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Return the writer of a competition submission with run-length masks."""
        return MaskSubmission(request, self)

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the image with the predicted mask drawn over it."""
        field = MaskField("mask", self._mask_spec)
        mask = outputs["mask"]
        if isinstance(rgb_image, Scene):
            return Scene(
                rgb_image.shape, lambda window: field.draw_overlay(rgb_image[window], mask[window])
            )
        return field.draw_overlay(rgb_image, mask)

    def list_prelabel_classes(self) -> dict[int, str]:
        """Return the classes that are painted: all but the background and the ignored index."""
        classes = super().list_prelabel_classes()
        if classes[0].strip("_").lower() in BACKGROUND_NAMES:
            del classes[0]
        classes.pop(self._mask_spec.fill, None)
        return classes

    def list_prelabels(self, outputs: Batch) -> list[PreLabel]:
        """Return one mask for each class that has any pixels."""
        from scipy.ndimage import find_objects

        if isinstance(outputs["mask"], Scene):
            raise UserError("An image is too large for an annotation tool. Cut it into tiles.")
        mask = outputs["mask"][..., 0]
        classes = self.list_prelabel_classes()
        labels = []
        for index, window in enumerate(find_objects(mask.astype(int) + 1)):
            if window and index in classes:
                box = window_to_box(window).tolist()
                labels.append(PreLabel(classes[index], None, box, mask[window] == index))
        return labels

    def measure_uncertainty(self, outputs: Batch, thresholds: np.ndarray) -> float | None:
        """Return the fraction of the pixels that the model itself expects to be wrong."""
        if "probabilities" not in outputs:
            return None
        return float(1 - outputs["probabilities"].max(axis=2).mean())

    def measure_difference(self, name: str, exported: np.ndarray, expected: np.ndarray) -> float:
        """Return one output's difference, which for a mask is the fraction of other classes."""
        # Unlike a pixel's level, a class index that is off by 1 is a different prediction.
        if name == "mask":
            return max(0.0, MIN_MATCHING_FRACTION - float(np.mean(exported == expected)))
        return super().measure_difference(name, exported, expected)

    @property
    def _mask_spec(self) -> FieldSpec:
        """The spec of the data's `mask` field, or a default one if the data has no such field."""
        return self.schema.fields.get("mask", FieldSpec(Kind.MASK, fill=255))


def _compute_georeference(output: Pixels, image: InputImage) -> Georeference | None:
    """Return the georeference of an output, which covers its input's ground area at any size."""
    if not image.georeference:
        return None
    input_size = image.size[0], image.size[1]
    output_size = output.shape[0], output.shape[1]
    return image.georeference.rescale(input_size, output_size)
