"""The output types of classification: a probability for each class, or for each tag."""

from collections.abc import Sequence, Set
from typing import ClassVar

import numpy as np

from pipelines.core import Batch
from pipelines.core.arrays import Array
from pipelines.core.names import format_tags, to_printable
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.data.labels.cells import TRUE_WORDS
from pipelines.data.labels.classes import is_number
from pipelines.io.cells import NUMBER
from pipelines.output_types.base import (
    InputImage,
    OutputType,
    Prediction,
    PreLabel,
    PreLabelKind,
    measure_closeness,
)
from pipelines.output_types.submission import (
    ColumnFiller,
    NamedSubmission,
    Submission,
    SubmissionRequest,
)
from pipelines.pictures.boxes import draw_captions
from pipelines.standalone.model import Model
from pipelines.standalone.scores import Classifier, Tagger

# What may separate the names in a cell of a sample submission, in the order they are tried.
SEPARATORS = ("; ", ", ", "|", ";", ",", " ")


class ScoresOutput(OutputType):
    """Class probabilities. `probabilities` has one for each class, and they add up to 1."""

    model_class: ClassVar[type[Model]] = Classifier
    can_draw = True
    prelabel_kind: ClassVar[PreLabelKind] = "class"

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the image with the most likely class and its probability in its corner."""
        classes = self.schema.output_names
        probabilities = outputs["probabilities"][: len(classes)]
        best = probabilities.argmax()
        return draw_captions(rgb_image, {best: f"{classes[best]} {probabilities[best]:.2f}"})

    def list_prelabels(self, outputs: Batch) -> list[PreLabel]:
        """Return the most likely class."""
        classes = self.schema.output_names
        probabilities = outputs["probabilities"][: len(classes)]
        return [PreLabel(classes[probabilities.argmax()], float(probabilities.max()))]

    def measure_uncertainty(self, outputs: Batch, thresholds: np.ndarray) -> float:
        """Return one minus the margin between the two most likely classes."""
        second, best = np.sort(outputs["probabilities"])[-2:]
        return float(1 - best + second)

    def find_top_class(self, outputs: Batch) -> int:
        """Return the index of the highest probability."""
        return int(np.argmax(outputs["probabilities"]))

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells. The `top_k` best classes get a name and a probability each."""
        if name != "probabilities":
            return super().build_cells(name, value, image, options)

        classes = self.schema.classes
        top_indices = np.argsort(-value[: len(classes)], kind="stable")[: options.top_k]
        cells = {}
        for rank, index in enumerate(top_indices, 1):
            cells[f"class_{rank}"] = to_printable(classes[index])
            cells[f"probability_{rank}"] = value[index]
        return cells

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Return the writer of a competition submission with classes."""
        return ClassSubmission(request, self)


class TagScoresOutput(ScoresOutput):
    """Tag probabilities. `probabilities` has one per tag. `tags` is 1 for each predicted tag."""

    model_class = Tagger
    prelabel_kind = "tag"

    def list_prelabel_classes(self) -> dict[int, str]:
        """Return the names of the tags by their indices. Tags with no names go by their indices."""
        return dict(enumerate(self.schema.get_entry_names("tags")))

    def list_prelabels(self, outputs: Batch) -> list[PreLabel]:
        """Return the predicted tags."""
        tags = self.list_prelabel_classes()
        indices = np.flatnonzero(outputs["tags"]).tolist()
        return [PreLabel(tags[index], float(outputs["probabilities"][index])) for index in indices]

    def measure_uncertainty(self, outputs: Batch, thresholds: np.ndarray) -> float:
        """Return about how many tags have a probability that is close to their threshold."""
        return measure_closeness(outputs["probabilities"], thresholds)

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the image with the predicted tags and their probabilities in its corner."""
        tags = self.schema.get_entry_names("tags")
        captions = {
            index: f"{tags[index]} {outputs['probabilities'][index]:.2f}"
            for index in np.flatnonzero(outputs["tags"]).tolist()
        }
        return draw_captions(rgb_image, captions)

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells: the predicted tags in one, or a probability for each tag."""
        tags = self.schema.get_entry_names("tags")
        if name == "tags":
            return {"tags": format_tags(value, tags)}
        if name == "probabilities":
            return {
                f"probability_{tag}": probability
                for tag, probability in zip(tags, value, strict=True)
            }
        return super().build_cells(name, value, image, options)

    def build_row(self, prediction: Prediction, options: PredictOptions) -> Batch:
        """Return a prediction's row of predictions.csv, with the column `tags` first."""
        row = super().build_row(prediction, options)
        return {"tags": row["tags"]} | row

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Return the writer of a competition submission with tags."""
        return TagSubmission(request, self)


class ScoreSubmission(NamedSubmission):
    """A submission whose columns hold probabilities, or the names of classes or tags."""

    def build_entry_filler(self, index: int) -> ColumnFiller:
        """Return the filler of a column that holds one class's or tag's probability."""
        description = f"the probability of {self.output_names[index]}"
        return ColumnFiller(description, lambda outputs: outputs["probabilities"][index])

    def is_prediction_column(self, sample_cells: Set[str]) -> bool:
        """Return whether all of a sample column's cells are names of the run's classes or tags."""
        return bool(sample_cells) and all(self.parse_name_list(cell) for cell in sample_cells)

    def parse_name_list(self, cell: str) -> tuple[int, str] | None:
        """Return the number of class or tag names in a cell, and the separator between them.

        Return None if the run knows fewer than half of the names, whichever separator is tried.
        """
        for separator in ("", *SEPARATORS):
            names = cell.split(separator) if separator else [cell]
            known_count = sum(name in self.output_names for name in names)
            if 2 * known_count >= len(names):
                return len(names), separator
        return None

    def find_longest_name_list(self, sample_cells: Set[str]) -> tuple[int, str]:
        """Return the largest number of names in any cell, and their separator, or else (1, "")."""
        name_lists = (self.parse_name_list(cell) for cell in sample_cells)
        return max(filter(None, name_lists), default=(1, ""))


class ClassSubmission(ScoreSubmission):
    """A submission for a task that predicts one class for each image."""

    def build_prediction_filler(self, column: str, sample_cells: Set[str]) -> ColumnFiller:
        """Return a filler that writes as many of the best classes as the sample's cells list.

        If the cells hold numbers that cannot be classes, it writes the probability of a binary
        task's positive class. Raise UserError if there is no such class.
        """
        classes = self.output_names
        positive_classes = []
        if len(classes) == 2:
            positive_classes = [name for name in classes if name.lower() in TRUE_WORDS]

        numbers = [cell for cell in sample_cells if NUMBER.fullmatch(cell) and cell not in classes]
        are_integers = all(is_number(cell.removeprefix("-")) for cell in numbers)
        could_be_classes = are_integers and all(NUMBER.fullmatch(name) for name in classes)
        if numbers and not could_be_classes:
            if len(positive_classes) == 1:
                return self.build_entry_filler(classes.index(positive_classes[0]))
            raise self.build_column_error(
                column,
                f"It holds {numbers[0]}, which is not a class. For a class's probability, give "
                "label=NAME. For the predicted class's name, empty that column.",
            )

        count, separator = self.find_longest_name_list(sample_cells)

        def format_top_classes(outputs: Batch) -> str:
            """Return the names of the most likely classes, joined into one cell."""
            order = np.argsort(-outputs["probabilities"][: len(classes)], kind="stable")
            return separator.join(classes[index] for index in order[:count])

        description = f"the {count} likeliest classes" if count > 1 else "the likeliest class"
        for name in positive_classes:
            description += f" (label={name} gives its probability)"
        return ColumnFiller(description, format_top_classes)


class TagSubmission(ScoreSubmission):
    """A submission for a task that predicts any number of tags for each image."""

    def build_prediction_filler(self, column: str, sample_cells: Set[str]) -> ColumnFiller:
        """Return a filler that lists the predicted tags. Raise UserError for a column of floats."""
        unknown_cells = [cell for cell in sample_cells if not self.parse_name_list(cell)]
        for cell in unknown_cells:
            if NUMBER.fullmatch(cell) and not is_number(cell):
                raise self.build_column_error(
                    column, f"It holds {cell}. For a tag's probability, give label=NAME."
                )

        separator = self._choose_separator(sample_cells, unknown_cells)

        def join_tags(outputs: Batch) -> str:
            """Return the names of the predicted tags, joined into one cell."""
            return separator.join(np.compress(outputs["tags"], self.output_names))

        return ColumnFiller(f"the tags, joined by {separator!r}", join_tags)

    def _choose_separator(self, sample_cells: Set[str], unknown_cells: Sequence[str]) -> str:
        """Return the separator for tags: the sample's, or the training table's, or a default."""
        _, separator = self.find_longest_name_list(sample_cells)
        if separator:
            return separator

        # A sample's tags may be placeholders, such as `tag1 tag2`, and still show the separator.
        placeholder_text = "".join(unknown_cells)
        tag_text = "".join(self.output_names)
        for separator in SEPARATORS:
            if separator in placeholder_text and separator not in tag_text:
                return separator

        separator = self.request.table_conventions.get("tag_separator", "none")
        if separator != "none":
            return separator
        return ";" if " " in tag_text else " "
