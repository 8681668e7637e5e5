"""The output type of instance segmentation: numbered objects, with their masks and measures."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipelines.core import Batch, UserError
from pipelines.core.errors import warn_once
from pipelines.core.scenes import Pixels, Scene
from pipelines.io import outlines, run_lengths
from pipelines.io.pixel_size import read_pixel_area, read_pixel_size
from pipelines.io.tiff import TiffImage
from pipelines.output_types.base import (
    NamedInputs,
    OutputType,
    Prediction,
    PreLabel,
    find_class_index,
)
from pipelines.output_types.boxes import BoxesOutput, ObjectEntry
from pipelines.output_types.files import save_image
from pipelines.output_types.mask_submission import MaskSubmission
from pipelines.output_types.submission import Submission, SubmissionRequest
from pipelines.pictures.outlines import outline_objects
from pipelines.standalone.instances import InstanceSegmenter
from pipelines.standalone.tiles import Window


class InstancesOutput(BoxesOutput):
    """Objects with masks, in order of descending score, in the pixels of the upright original.

    Beside a detector's outputs, there are `areas`, `centres` as x and y, and `instances`, which is
    [height, width, 1] and has the number N on the Nth object. An exported network gives only the
    maps from which `InstanceSegmenter` forms these.
    """

    model_class = InstanceSegmenter
    prelabel_kind = "mask"
    columns = (
        *BoxesOutput.columns,
        *("area", "centre_x", "centre_y", "physical_area", "area_unit", "number", "instances"),
    )

    def summarize(self, outputs: Batch) -> Batch:
        """Return the objects' measures, without the image of their numbers."""
        warn_once("Printing each object's measures. Give output=FOLDER to get the masks.")
        return {name: value for name, value in outputs.items() if name != "instances"}

    def describe_objects(self, prediction: Prediction, folder: Path) -> Iterator[ObjectEntry]:
        """Save the image of object numbers, and yield each object's cells and COCO entry."""
        outputs, image = prediction.outputs, prediction.image
        numbers = outputs["instances"]
        height, width, _ = numbers.shape
        if image.georeference is None and numbers.dtype == np.uint16:
            picture: Image.Image | TiffImage = Image.fromarray(numbers[..., 0])
        else:
            pixel_size = read_pixel_size(image.file, image.georeference)
            picture = TiffImage(numbers, image.georeference, pixel_size=pixel_size)
        file = save_image(folder, prediction.file_name, "instances", picture)
        pixel_area = read_pixel_area(image.file, image.georeference, (height, width))

        entries = zip(
            super().describe_objects(prediction, folder),
            iterate_masks(outputs),
            outputs["areas"].tolist(),
            outputs["centres"].astype(float).round(2).tolist(),
            strict=True,
        )
        for number, ((cells, annotation), patch, area, centre) in enumerate(entries, 1):
            physical = (
                [f"{area * pixel_area.value:.7g}", pixel_area.unit] if pixel_area else ["", ""]
            )
            rle = outlines.encode_patch(*patch, height, width)
            yield ObjectEntry(
                [*cells, area, *centre, *physical, number, file],
                annotation | {"area": area, "segmentation": rle},
            )

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Return the writer of a submission with a row of run lengths for each object."""
        return InstanceSubmission(request, self)

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the RGB image with each object outlined. A scene is drawn window by window."""
        is_scene = isinstance(rgb_image, Scene)
        width = 1 if is_scene else int(np.clip(max(rgb_image.shape) // 1000 + 1, 1, 4))

        def draw_window(window: Window) -> np.ndarray:
            """Return one window of the image, with its objects drawn."""
            numbers = outputs["instances"][window][..., 0]
            return outline_objects(rgb_image[window], numbers, outputs["labels"], width)

        overlay = Scene(rgb_image.shape, draw_window)
        return overlay if is_scene else np.asarray(overlay)

    def list_prelabels(self, outputs: Batch) -> list[PreLabel]:
        """Return a label with a mask for each object."""
        if Scene(outputs["instances"].shape, outputs["instances"].__getitem__).is_very_large:
            raise UserError("An image is too large for an annotation tool. Cut it into tiles.")
        pairs = zip(super().list_prelabels(outputs), iterate_masks(outputs), strict=True)
        return [label._replace(mask=mask) for label, (mask, _, _) in pairs]

    def measure_differences(self, exported: Batch, expected: Batch) -> dict[str, float]:
        """Return how far an export's maps are from its run's, or else its best objects' boxes."""
        if "boxes" in expected:
            return super().measure_differences(exported, expected)
        return OutputType.measure_differences(self, exported, expected)


def iterate_masks(outputs: Batch) -> Iterator[tuple[np.ndarray, int, int]]:
    """Yield which pixels of each object's box are the object's, with the box's top and left."""
    for number, (x0, y0, x1, y1) in enumerate(outputs["boxes"].astype(int).tolist(), 1):
        yield outputs["instances"][y0:y1, x0:x1, 0] == number, y0, x0


class InstanceSubmission(MaskSubmission):
    """A submission with a row of run lengths for each object, or an empty row for no object."""

    def select_inputs(self, inputs: NamedInputs) -> NamedInputs:
        """Return each image once, and keep its first row in the sample as the model of its rows."""
        label = self.request.options.label
        self.label = find_class_index("label", label, self.output_names) if label else None
        self.first_rows: dict[str, list[str]] = {}
        for (name, _), row in zip(inputs, self.iterate_sample_rows(), strict=True):
            self.first_rows.setdefault(name, row)
        self.log_run_order()
        return list(dict(inputs).items())

    def write_rows(
        self, predictions: Iterator[Prediction], write_row: Callable[[list[Any]], object]
    ) -> Iterator[Prediction]:
        """Write the rows of each prediction's objects, and then yield that prediction."""
        for prediction in predictions:
            first_row = self.first_rows[prediction.name]
            if prediction.outputs:
                for row in self._build_rows(first_row, prediction.outputs):
                    write_row(row)
            else:
                self.warn_about_skipped_input(prediction)
                write_row(first_row)
            yield prediction

    def _build_rows(self, first_row: list[str], outputs: Batch) -> list[list[str]]:
        """Return a row for each of an image's objects of the chosen class, or else an empty one."""
        height, width, _ = outputs["instances"].shape

        def build_row(cell: str, class_name: str | None) -> list[str]:
            """Return the sample's row with these run lengths, and with the class if it has one."""
            row = list(first_row)
            row[self.rle_column] = cell
            if class_name and self.class_column is not None:
                row[self.class_column] = class_name
            return row

        rows = []
        for patch, label in zip(iterate_masks(outputs), outputs["labels"], strict=True):
            if self.label in (None, label):
                cell = run_lengths.encode_patch(
                    *patch, height, width, self.request.is_rle_row_major
                )
                rows.append(build_row(cell, self.output_names[label]))
        return rows or [build_row("", None)]
