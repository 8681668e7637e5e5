"""A detector has a threshold for each class, and reports its counts at them."""

import json
import sys
from collections import Counter

import numpy as np
import pytest

import pipelines
from pipelines import UserError
from pipelines.metrics import detection, object_counts
from pipelines.standalone.thresholds import parse_threshold
from tests.driving import command, process, refusal, results, rows_of


def make_scores(detections, truths):
    """Each entry is an image's index, a class, a place, and for a detection also its score."""

    def to_array(entries):
        rows = np.tile([0, 0, 0, 0, 0, -1.0], (3, 40, 1))
        for slot, (image, label, place, *score) in enumerate(entries):
            rows[image, slot] = place, 0, place + 1, 1, sum(score), label
        return rows

    ranked = sorted(detections, key=lambda entry: -entry[-1])
    return detection.add_match_outcomes(
        {"detections": to_array(ranked), "truths": to_array(truths)}
    )


def test_a_class_with_enough_boxes_gets_the_threshold_between_its_hits_and_its_false_boxes():
    truths = [(0, 0, x) for x in range(12)] + [(1, 1, x) for x in range(10)] + [(2, 2, 0)]
    hits = [(*truth, (0.8, 0.3, 0.05)[truth[1]]) for truth in truths]
    false = [(2, 0, 9 + x, 0.6) for x in range(16)] + [(2, 1, 5, 0.1)]
    common, by_class = object_counts.tune_thresholds(make_scores(hits + false, truths), 4)
    assert by_class == pytest.approx([0.7, 0.2, common, common])
    assert common == pytest.approx(0.025)


def test_precision_recall_and_count_errors_are_those_counted_by_hand():
    truths = [(0, 0, 0), (0, 0, 2), (1, 0, 0), (1, 1, 4)]
    found = [(0, 0, 0, 0.9), (0, 0, 2, 0.4), (1, 0, 0, 0.6), (2, 0, 7, 0.7), (1, 1, 4, 0.3)]
    thresholds = np.array([0.5, 0.2, 0.5])
    _, *rows = object_counts.build_class_table(make_scores(found, truths), "abc", thresholds)
    assert rows == [
        ("a", 0.5, 3, 3, 2 / 3, 2 / 3, 2 / 3),
        ("b", 0.2, 1, 1, 1, 1, 0),
        ("c", 0.5, 0, 0, None, None, 0),
    ]


def test_a_threshold_by_class_is_parsed_whatever_the_names():
    assert parse_threshold("{WBC:0.2, 'a, b': .5,c:d:1,3:1e-2}") == {
        "WBC": 0.2,
        "a, b": 0.5,
        "c:d": 1,
        "3": 0.01,
    }
    for text in ("WBC:0.2", "{WBC}", "{WBC:low}", "{a:0.1,b}"):
        with pytest.raises(UserError, match="quotes for the shell"):
            parse_threshold(text)


@pytest.mark.slow
def test_counts_agree_from_training_to_the_exported_script(runs, exports, tmp_path, capsys):
    command("sample", "dataset=image_boxes", f"output={tmp_path}/data")
    images = tmp_path / "data/val/images"
    run = runs("detect")
    command("evaluate", f"run={run}", f"output={tmp_path}/scored")
    table = {row["class"]: row for row in rows_of(tmp_path / "scored/classes.csv")}
    assert len({row["threshold"] for row in table.values()}) == 3
    assert results(run)["best"]["metrics"]["class_recall/ring"] == float(table["ring"]["recall"])

    def count(model, *options):
        output = tmp_path / "out"
        command(
            "predict",
            f"run={model}",
            f"input={images}",
            f"output={output}",
            "overwrite=true",
            *options,
        )
        rows = rows_of(output / "counts.csv")
        totals = {name: sum(int(row[name]) for row in rows) for name in table}
        assert len(rows) == 32
        assert Counter(row["class"] for row in rows_of(output / "predictions.csv")) == Counter(
            totals
        )
        return totals

    usual = count(run)
    assert usual == {name: int(row["predicted"]) for name, row in table.items()}
    changed = count(run, "threshold={ring:1,square:0.02}")
    assert (changed["ring"], changed["triangle"]) == (0, usual["triangle"])
    assert changed["square"] > usual["square"]
    assert count(exports("detect"), "threshold={ring:1,square:0.02}") == changed

    script = sys.executable, exports("detect") / "predict.py", "--threshold={ring:1,square:0.02}"
    lines = process(*script, *images.iterdir()).stdout.splitlines()
    assert Counter(name for line in lines for name in json.loads(line)["names"]) == Counter(changed)

    command("export", f"run={run}", f"output={tmp_path}/fixed", "threshold={ring:1,square:0.02}")
    assert count(tmp_path / "fixed") == changed
    message = refusal(capsys, "predict", f"run={run}", f"input={images}", "threshold={rings:0.1}")
    assert "The model has: ring, square, triangle" in message


@pytest.mark.slow
def test_a_tags_threshold_can_be_changed_alone(runs):
    run = pipelines.open_run(runs("multilabel"))
    image = np.full((20, 20, 3), 128, np.uint8)
    [usual] = run.predict(image)
    [changed] = run.predict(image, threshold={run.classes[0]: float(usual["tags"][0])})
    assert changed["tags"].tolist() == [1 - usual["tags"][0], *usual["tags"][1:]]
