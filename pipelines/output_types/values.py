"""Values: one number for each of the data's columns."""

from collections.abc import Set

from pipelines.core import Batch
from pipelines.core.arrays import Array
from pipelines.core.settings import PredictOptions
from pipelines.output_types.base import InputImage, OutputType
from pipelines.output_types.submission import Fill, NamedSubmission, Submission, SubmissionRequest


class Values(OutputType):
    """`value` has a number for each entry of the field with that name."""

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        if name != "value":
            return super().cells_of(name, value, image, options)
        return dict(zip(self.schema.entries_of("value"), value, strict=True))

    def submission(self, request: SubmissionRequest) -> Submission:
        return ValueSubmission(request, self)


class ValueSubmission(NamedSubmission):
    def fill_with_entry(self, index: int) -> Fill:
        return Fill(f"the value {self.names[index]}", lambda outputs: outputs["value"][index])

    def fill_with_answer(self, column: str, cells: Set[str]) -> Fill | None:
        return self.fill_with_entry(0) if len(self.names) == 1 else None
