"""Multi-label tags: tuned thresholds, class balancing, and the counts that `check` reports."""

import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score

import pipelines
from pipelines.metrics import thresholds
from tests import making
from tests.driving import EACH_TASK, TINY, arrays, command, results, rows_of, train


def test_tuned_thresholds_come_close_to_the_best_possible_f1():
    random = np.random.default_rng(0)
    tags = random.random((4000, 3)) < [0.05, 0.3, 0.5]
    found = expit(random.normal(2 * tags + [-4, -1, 1]))
    chosen = thresholds.tune_thresholds(tags, found)
    for true, own, threshold in zip(tags.T, found.T, chosen, strict=True):
        best = max(f1_score(true, own > each) for each in np.quantile(own, np.arange(1, 50) / 50))
        assert f1_score(true, own > threshold) > best - 0.04


def test_cross_fitted_predictions_do_not_depend_on_the_labels_of_their_own_group():
    random, groups = np.random.default_rng(0), np.arange(20) // 2
    tags, found = random.random((20, 4)) < 0.3, random.random((20, 4))
    before, others_moved = thresholds.predict_cross_fitted(tags, found, False, groups), False
    for own in (groups == group for group in range(10)):
        after = thresholds.predict_cross_fitted(tags ^ own[:, None], found, False, groups)
        np.testing.assert_array_equal(after[own], before[own])
        others_moved |= (after != before).any()
    assert others_moved


def test_at_least_one_predicts_the_nearest_tag_when_none_passes_its_threshold():
    found, least = np.array([[0.3, 0.15], [0.9, 0.3]]), np.array([0.8, 0.2])
    assert thresholds.apply_thresholds(found, least, True).tolist() == [[False, True], [True, True]]
    assert thresholds.apply_thresholds(found, least, False).tolist() == [
        [False, False],
        [True, True],
    ]


@pytest.fixture
def rare(tmp_path):
    cells = ["common"] * 36 + ["common rare"] * 4
    for number in range(40):
        making.save(tmp_path / f"data/{number}.png", making.noise(8, 8, 3))
    lines = (f"{number},{cell}\n" for number, cell in enumerate(cells))
    (tmp_path / "data/train.csv").write_text("id,tags\n" + "".join(lines))
    data = ("dataset=image_table", f"dataset.root={tmp_path}/data", "task=multilabel")
    return *data, "dataset.size=8", "dataset.val_fraction=0"


def test_check_counts_tags(rare, tmp_path, capsys):
    command("check", *rare, f"output={tmp_path}/check.json")
    found = json.loads((tmp_path / "check.json").read_text())["splits"]["train"]
    assert (found["tags"], found["without_tags"]) == ({"common": 40, "rare": 4}, 0)
    assert "(no tag)" in capsys.readouterr().out


def test_balanced_sampling_follows_the_rarest_tag(rare):
    pipe = pipelines.load(*rare, "loader.balance=true")
    assert pipe.load_first_examples("tags", 40).sum(axis=0).tolist() == [40, 20]


@pytest.mark.slow
def test_a_class_weight_raises_the_probability_of_its_tag(rare, tmp_path):
    probe = ("task.backbone_rate=0", "optimizer.learning_rate=0.2", "trainer.max_steps=150")
    run = train(tmp_path / "run", *rare, *TINY, *probe, "aug=none", "task.class_weights={rare:9}")
    found = pipelines.open_run(run).predict(tmp_path / "data")
    assert np.mean([each["probabilities"][1] for each in found]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_thresholds_are_saved_and_used_and_do_not_inflate_validation_metrics(runs, tmp_path):
    run = pipelines.open_run(runs("multilabel"))
    saved = json.loads(str(arrays(run.path, "best", "state")["state"]))["tuned"]["thresholds"]
    scores = run.folder.read_scores()
    np.testing.assert_allclose(
        saved, thresholds.tune_thresholds(scores["tags"], scores["probabilities"])
    )
    assert np.abs(np.subtract(saved, 0.5)).max() > 0.05
    root = pipelines.load(*EACH_TASK["multilabel"]).data.root
    for found in run.predict([root / name for name in scores["path"]]):
        assert found["tags"].tolist() == (found["probabilities"] > saved).tolist()
    honest = thresholds.predict_cross_fitted(
        scores["tags"], scores["probabilities"], False, scores["index"]
    )
    expected = pytest.approx(f1_score(scores["tags"], honest, average="micro"))
    assert results(run.path)["best"]["metrics"]["val/micro_f1"] == expected
    assert run.evaluate()["val/micro_f1"] == expected
    fixed = run.evaluate("task.threshold=0.7", output=tmp_path / "out")["val/micro_f1"]
    at_fixed = scores["probabilities"] > 0.7
    assert fixed == pytest.approx(f1_score(scores["tags"], at_fixed, average="micro"))
    rows = rows_of(tmp_path / "out/predictions.csv")
    assert [bool(row["predicted"]) for row in rows] == at_fixed.any(axis=1).tolist()
