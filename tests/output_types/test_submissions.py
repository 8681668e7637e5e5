"""submission.csv keeps the sample's ids, order, columns and separators. No model is trained."""

import numpy as np
import pytest

from pipelines import FieldSpec, Kind, Schema, UserError
from pipelines.core.settings import PredictOptions
from pipelines.output_types import ScoresOutput, TagScoresOutput, ValuesOutput
from pipelines.output_types.base import Prediction
from pipelines.output_types.submission import SubmissionRequest

COLOURS = ("blue", "green", "red")
IDS = ["0101", "0090"]
PROBABILITIES = np.float32([[0.1, 0.2, 0.7], [0.6, 0.1, 0.3]])


def with_vector(name, entries):
    fields = {name: FieldSpec(Kind.VALUE, classes=entries)}
    return Schema(fields=fields, size=None, shapes={name: (len(entries),)})


# By the training table's column: the output type, and its outputs for all the ids.
MADE_UP = {
    "kind": (
        ScoresOutput(Schema(fields={}, size=None, classes=COLOURS)),
        {"probabilities": PROBABILITIES},
    ),
    "tags": (
        TagScoresOutput(with_vector("tags", COLOURS)),
        {"probabilities": PROBABILITIES, "tags": PROBABILITIES > 0.25},
    ),
    "level": (ValuesOutput(with_vector("value", ("level",))), {"value": np.float32([[1.5], [-2]])}),
}


def submitted(column, folder, header, answer, between=",", **options):
    lines = [header, *(f"{name}{between}{answer}" for name in IDS)]
    (sample := folder / "sample.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    wording = {"labels": [column], "tag_separator": "|"}
    request = SubmissionRequest(sample, PredictOptions(assets=folder, **options), wording, False)
    output_type, outputs = MADE_UP[column]
    predictions = (
        Prediction(name, {key: rows[row] for key, rows in outputs.items()})
        for row, name in enumerate(IDS)
    )
    list(output_type.build_submission(request).write_and_yield(predictions, folder))
    first, *rows = (folder / "submission.csv").read_text().splitlines()
    assert first == header
    assert [row.partition(between)[0] for row in rows] == IDS
    return [row.partition(between)[2] for row in rows]


@pytest.mark.parametrize(
    ("header", "answer", "between"),
    [("id,kind", "red", ","), ("Id;Category", "", ";"), ("name\tguess", "blue", "\t")],
)
def test_a_class_column_gets_the_predicted_class(tmp_path, header, answer, between):
    assert submitted("kind", tmp_path, header, answer, between) == ["red", "blue"]


@pytest.mark.parametrize(
    ("header", "options", "indices"),
    [("id,red,Blue,class_green", {}, [2, 0, 1]), ("id,target", {"label": "green"}, [1])],
)
def test_a_column_for_one_class_gets_its_probability(tmp_path, header, options, indices):
    rows = submitted("kind", tmp_path, header, ",".join(["0.3"] * len(indices)), **options)
    written = np.loadtxt(rows, delimiter=",", ndmin=2)
    np.testing.assert_allclose(written, PROBABILITIES[:, indices], rtol=1e-5)


def test_each_cell_lists_as_many_classes_as_the_sample_does(tmp_path):
    assert submitted("kind", tmp_path, "id,kind", "red new_kind") == ["red green", "blue red"]


@pytest.mark.parametrize(
    ("answer", "separator"), [("red", "|"), ("", "|"), ("red blue", " "), ("a;b", ";")]
)
def test_tags_are_joined_by_the_separator_of_the_sample_or_the_training_table(
    tmp_path, answer, separator
):
    assert submitted("tags", tmp_path, "id,tags", answer) == ["red", f"blue{separator}red"]


def test_a_value_column_gets_the_predicted_number(tmp_path):
    assert submitted("level", tmp_path, "id,level", "0") == ["1.5", "-2.0"]


@pytest.mark.parametrize(
    ("column", "header", "answer", "message"),
    [
        ("kind", "id,red,purple", "0,0", "a column purple, which this run cannot fill"),
        ("kind", "id,EncodedPixels", "1 1", "a column EncodedPixels"),
        ("kind", "id,label", "0.5", "give label=NAME"),
        ("kind", "id,kind,Usage", "red,Public", "a column Usage"),
        ("tags", "id,tags", "0.5", "give label=NAME"),
        ("level", "id,price", "0", "a column price, .* The run predicts level"),
    ],
)
def test_a_column_that_the_run_cannot_fill_is_rejected(tmp_path, column, header, answer, message):
    with pytest.raises(UserError, match=message):
        submitted(column, tmp_path, header, answer)
    assert not (tmp_path / "submission.csv").exists()
