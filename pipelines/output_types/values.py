"""The output type of regression: one number for each of the data's label columns."""

from collections.abc import Set

from pipelines.core import Batch
from pipelines.core.arrays import Array
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.output_types.base import InputImage, OutputType
from pipelines.output_types.submission import (
    ColumnFiller,
    NamedSubmission,
    Submission,
    SubmissionRequest,
)
from pipelines.pictures.boxes import draw_captions


class ValuesOutput(OutputType):
    """Predicted numbers. `value` has one for each entry of the data's field `value`."""

    can_draw = True

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the image with each value and its name in its corner."""
        values = zip(self.schema.get_entry_names("value"), outputs["value"], strict=True)
        captions = [f"{name} {value:.6g}" for name, value in values]
        return draw_captions(rgb_image, dict(enumerate(captions)))

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells. Each number gets the name of its column in the data."""
        if name != "value":
            return super().build_cells(name, value, image, options)
        return dict(zip(self.schema.get_entry_names("value"), value, strict=True))

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Return the writer of a competition submission with numbers."""
        return ValueSubmission(request, self)


class ValueSubmission(NamedSubmission):
    """A submission whose columns hold predicted numbers."""

    def build_entry_filler(self, index: int) -> ColumnFiller:
        """Return the filler of a column that holds one predicted value."""
        description = f"the value {self.output_names[index]}"
        return ColumnFiller(description, lambda outputs: outputs["value"][index])

    def build_prediction_filler(self, column: str, sample_cells: Set[str]) -> ColumnFiller | None:
        """Return a filler that writes the run's only value, or None if it predicts several."""
        if len(self.output_names) != 1:
            return None
        return self.build_entry_filler(0)
