"""A run finds the images of a sample submission, and fills in its predictions.

tests/output_types covers the different forms that a sample may have.
"""

import functools
import shutil
import zipfile

import numpy as np
import pytest

import pipelines
from pipelines import UserError
from tests import making
from tests.driving import TINY, command, rows_of, train

pytestmark = pytest.mark.slow
TASKS = {"kind": "classify", "tags": "multilabel", "level": "regress"}
QUICK = (*TINY, "dataset=image_table", "dataset.size=16", "aug=none", "trainer.max_steps=120")
QUICK += ("optimizer.learning_rate=0.02", "trainer.evaluate_every=120")
IDS = [f"{number:04d}" for number in (101, 90, 95, 91, 100, 92, 93)]


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    """Return a competition's root, its true rows by id, and a function that trains on a column."""
    place = tmp_path_factory.mktemp("contest")
    truth = {row[0]: row for row in making.competition(place / "data")}

    @functools.cache
    def run_of(column):
        data = f"dataset.root={place}/data", f"dataset.label_column={column}"
        return pipelines.open_run(train(place / column, *QUICK, *data, f"task={TASKS[column]}"))

    return place / "data", truth, run_of


def submitted(run, tmp_path, header, answer, ids=IDS, **options):
    lines = [header, *(f"{each},{answer}" for each in ids)]
    (tmp_path / "sample.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    run.write_predictions(tmp_path / "out", submission=tmp_path / "sample.csv", **options)
    first, *rows = (tmp_path / "out/submission.csv").read_text().splitlines()
    assert first == header
    assert [row.partition(",")[0] for row in rows] == ids
    return [row.partition(",")[2] for row in rows]


def predicted(run, root, key):
    return np.array(
        [each[key] for each in run.predict([root / f"test_images/{n}.png" for n in IDS])]
    )


def test_tags_are_joined_as_the_training_table_joins_them(contest, tmp_path):
    _, truth, run_of = contest
    found = submitted(run_of("tags"), tmp_path, "id,tags", "red")
    assert found == ["|".join(sorted(truth[each][1].split("|"))) for each in IDS]


def test_the_predict_command_writes_a_regression_submission(contest, tmp_path):
    root, _, run_of = contest
    shutil.copytree(root / "test_images", tmp_path / "elsewhere")
    (tmp_path / "sample.csv").write_text("id,level\n" + "".join(f"{n}.png,0\n" for n in IDS))
    where = f"submission={tmp_path}/sample.csv", f"output={tmp_path}/out"
    command("predict", f"run={run_of('level').path}", *where, f"input={tmp_path}/elsewhere")
    found = [float(row["level"]) for row in rows_of(tmp_path / "out/submission.csv")]
    np.testing.assert_allclose(found, predicted(run_of("level"), root, "value")[:, 0], rtol=1e-5)


def test_ids_are_mapped_to_files_by_the_test_table(contest, tmp_path):
    root, truth, _ = contest
    shutil.copytree(root, tmp_path / "data")
    lines = (f"x{row['id']},{row['id']}.png,{row['kind']}\n" for row in rows_of(root / "train.csv"))
    (tmp_path / "data/train.csv").write_text("id,file,kind\n" + "".join(lines))
    (tmp_path / "data/test.csv").write_text(
        "id,file\n" + "".join(f"-{n}x,{n}.png\n" for n in truth)
    )
    run = pipelines.open_run(train(tmp_path / "run", *QUICK, f"dataset.root={tmp_path}/data"))
    found = submitted(run, tmp_path, "id,kind", "red", ids=[f"-{each}x" for each in IDS])
    assert found == [truth[each][2] for each in IDS]
    moved = (tmp_path / "data/test_images").rename(tmp_path / "far")
    ids = [f"-{each}x" for each in IDS]
    assert (
        submitted(run, tmp_path, "id,kind", "red", ids=ids, inputs=moved, overwrite=True) == found
    )


def test_training_images_with_the_same_names_are_never_predicted(contest, tmp_path):
    root, truth, _ = contest
    shutil.copytree(root / "train_images", tmp_path / "data/images")
    shutil.copy(root / "train.csv", tmp_path / "data")
    kind = (f"dataset.root={tmp_path}/data", "dataset.label_column=kind")
    run, ids = pipelines.open_run(train(tmp_path / "run", *QUICK, *kind)), ["0000", "0001", "0002"]
    with pytest.raises(UserError, match="only the training images"):
        submitted(run, tmp_path, "id,kind", "red", ids=ids)
    with zipfile.ZipFile(tmp_path / "data/test.zip", "w") as archive:
        for name, true in zip(ids, IDS, strict=False):
            archive.write(root / f"test_images/{true}.png", f"test/{name}.png")
    for given in (None, tmp_path / "data/test.zip"):
        found = submitted(run, tmp_path, "id,kind", "red", ids=ids, inputs=given, overwrite=True)
        assert found == [truth[each][2] for each in IDS[:3]]


@pytest.mark.parametrize(
    ("column", "header", "answer", "ids", "message"),
    [
        ("kind", "id,red,purple", "0,0", IDS, "a column purple, which this run cannot fill"),
        ("kind", "id,kind", "red", [*IDS, "9999"], "9999"),
        ("kind", "id,kind", "red", ["0001", "0002"], "Give input=FOLDER"),
    ],
)
def test_a_sample_that_the_run_cannot_fill_is_rejected(
    contest, tmp_path, column, header, answer, ids, message
):
    with pytest.raises(UserError, match=message):
        submitted(contest[2](column), tmp_path, header, answer, ids=ids)
    assert not (tmp_path / "out").exists()
