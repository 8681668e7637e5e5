"""Multi-label classification and regression from a table, and reports over folds."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import pipelines
from tests import making
from tests.driving import TINY, command, rows_of, train


@pytest.mark.parametrize(
    ("task", "output", "column"),
    [("multilabel", "probabilities", "probability_black hair"), ("regress", "value", "saturation")],
)
def test_predict_and_the_export_match_the_validation_predictions(
    runs, tmp_path, task, output, column
):
    run = pipelines.open_run(runs(task))
    root = pipelines.load("dataset=image_table", f"task={task}").data.root
    validated = rows_of(run.path / "predictions.csv")[0]
    (tmp_path / "test.csv").write_text(f"id\n{validated['path'][7:-4]}")
    there = (f"input={tmp_path}/test.csv", f"dataset.image_root={root}/images")
    command("predict", f"run={run.path}", *there, f"output={tmp_path}/out")
    predicted = float(rows_of(tmp_path / "out/predictions.csv")[0][column])
    expected = float(validated.get(f"predicted_{column}", validated[column]))
    assert predicted == pytest.approx(expected, rel=1e-4)
    serve = tf.saved_model.load(str(run.export(tmp_path / "export"))).signatures["serving_default"]
    served = serve(images=np.asarray(Image.open(root / validated["path"]))[None])[output]
    # The export resizes with TensorFlow, so some pixels are one level from those of `predict`.
    assert float(served[0, 0]) == pytest.approx(predicted, rel=1e-2)
    unresized = np.asarray(Image.open(root / validated["path"]).resize((16, 16)))
    [expected] = run.predict([unresized])
    np.testing.assert_allclose(serve(images=unresized[None])[output][0], expected[output], 1e-4)


def test_other_data_is_evaluated_with_the_tags_of_the_run(runs, tmp_path):
    run = pipelines.open_run(runs("multilabel"))
    making.save(tmp_path / "data/a.png", making.noise(8, 8, 3))
    (tmp_path / "data/train.csv").write_text("id,tags\na,smile|glasses")
    run.evaluate(f"dataset.root={tmp_path}/data", output=tmp_path / "out")
    assert rows_of(tmp_path / "out/predictions.csv")[0]["tags"] == "glasses; smile"


@pytest.mark.slow
def test_folds_are_ranked_together_and_their_predictions_joined(tmp_path):
    data = (
        f"dataset.root={making.cifar(tmp_path / 'data')}",
        *TINY,
        "trainer.max_steps=2",
        "dataset.folds=2",
    )
    for fold in range(2):
        train(tmp_path / f"sweep/{fold}", *data, f"dataset.fold={fold}")
    command("report", f"run={tmp_path}/sweep")
    assert [row["runs"] for row in rows_of(tmp_path / "sweep/ranking.csv")] == ["2"]
    joined = rows_of(tmp_path / "sweep/out_of_fold.csv")
    assert {row["path"]: row["label"] for row in joined} == {
        f"data_batch_1.bin#{n}": f"kind {n % 4}" for n in range(40)
    }
    assert [row["fold"] for row in joined] == ["0"] * 20 + ["1"] * 20
