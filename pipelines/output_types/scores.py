"""Scores: a probability for each class, or for each tag."""

from collections.abc import Set

import numpy as np

from pipelines.core import Batch
from pipelines.core.arrays import Array
from pipelines.core.names import printable
from pipelines.core.settings import PredictOptions
from pipelines.data.labels.cells import YES
from pipelines.data.labels.classes import is_number
from pipelines.io.cells import NUMBER
from pipelines.output_types.base import InputImage, OutputType, Prediction
from pipelines.output_types.submission import Fill, NamedSubmission, Submission, SubmissionRequest
from pipelines.pictures.examples import tag_names

SEPARATORS = ("; ", ", ", "|", ";", ",", " ")


class Scores(OutputType):
    """`probabilities` has one for each class, and they add up to 1."""

    def likeliest_class(self, outputs: Batch) -> int:
        return int(np.argmax(outputs["probabilities"]))

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        if name != "probabilities":
            return super().cells_of(name, value, image, options)
        classes, cells = self.schema.classes, {}
        best = np.argsort(-value[: len(classes)], kind="stable")[: options.top_k]
        for rank, index in enumerate(best, 1):
            cells[f"class_{rank}"] = printable(classes[index])
            cells[f"probability_{rank}"] = value[index]
        return cells

    def submission(self, request: SubmissionRequest) -> Submission:
        return ClassSubmission(request, self)


class TagScores(Scores):
    """`probabilities` has one for each tag, and `tags` is 1 for those that are given."""

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        names = self.schema.entries_of("tags")
        if name == "tags":
            return {"tags": tag_names(value, names)}
        if name == "probabilities":
            return {f"probability_{tag}": p for tag, p in zip(names, value, strict=True)}
        return super().cells_of(name, value, image, options)

    def cells(self, prediction: Prediction, options: PredictOptions) -> Batch:
        row = super().cells(prediction, options)
        return {"tags": row["tags"]} | row

    def submission(self, request: SubmissionRequest) -> Submission:
        return TagSubmission(request, self)


class ScoreSubmission(NamedSubmission):
    def fill_with_entry(self, index: int) -> Fill:
        meaning = f"the probability of {self.names[index]}"
        return Fill(meaning, lambda outputs: outputs["probabilities"][index])

    def holds_answers(self, cells: Set[str]) -> bool:
        return bool(cells) and all(map(self.names_in, cells))

    def names_in(self, cell: str) -> tuple[int, str] | None:
        """Return how many names a cell has and their separator, if half or more are the run's."""
        for separator in ("", *SEPARATORS):
            words = cell.split(separator) if separator else [cell]
            if 2 * sum(word in self.names for word in words) >= len(words):
                return len(words), separator
        return None

    def longest_list(self, cells: Set[str]) -> tuple[int, str]:
        return max(filter(None, map(self.names_in, cells)), default=(1, ""))


class ClassSubmission(ScoreSubmission):
    def fill_with_answer(self, column: str, cells: Set[str]) -> Fill:
        names = self.names
        positive = [name for name in names if name.lower() in YES and len(names) == 2]
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell) and cell not in names]
        are_whole = all(is_number(cell.removeprefix("-")) for cell in numbers)
        if numbers and not (are_whole and all(map(NUMBER.fullmatch, names))):
            if len(positive) == 1:
                return self.fill_with_entry(names.index(positive[0]))
            remedy = "For a class's probability, give label=NAME. For its name, empty that column."
            raise self.refusal(column, f"It holds {numbers[0]}, which is no class. {remedy}")
        count, separator = self.longest_list(cells)

        def likeliest(outputs: Batch) -> str:
            order = np.argsort(-outputs["probabilities"][: len(names)], kind="stable")
            return separator.join(names[index] for index in order[:count])

        meaning = f"the {count} likeliest classes" if count > 1 else "the likeliest class"
        meaning += "".join(f" (label={name} gives its probability)" for name in positive)
        return Fill(meaning, likeliest)


class TagSubmission(ScoreSubmission):
    def fill_with_answer(self, column: str, cells: Set[str]) -> Fill:
        unknown = [cell for cell in cells if not self.names_in(cell)]
        for cell in unknown:
            if NUMBER.fullmatch(cell) and not is_number(cell):
                remedy = "For a tag's probability, give label=NAME."
                raise self.refusal(column, f"It holds {cell}. {remedy}")
        _, separator = self.longest_list(cells)
        # A sample's tags may be made up, such as `tag1 tag2`, and still show their separator.
        marks = (s for s in SEPARATORS if s in "".join(unknown) and s not in "".join(self.names))
        separator = (
            separator or next(marks, "") or self.request.wording.get("tag_separator", "none")
        )
        if separator == "none":
            separator = ";" if " " in "".join(self.names) else " "
        meaning = f"the tags, joined by {separator!r}"
        return Fill(
            meaning, lambda outputs: separator.join(np.compress(outputs["tags"], self.names))
        )
