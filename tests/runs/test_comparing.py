"""Intervals in a run's files, ranking what is comparable, `compare`, and scoring on other data."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

import pipelines
from tests import making
from tests.driving import SHORT_RUNS, TINY, command, history, refusal, results, rows_of, train

pytestmark = pytest.mark.slow
FOLDERS = ("dataset=image_folder", "dataset.size=16", "aug=none", *TINY)
GOOD = ("trainer.max_steps=80", "trainer.evaluate_every=80", "optimizer.learning_rate=0.02")
UNTRAINED = ("trainer.max_steps=1", "trainer.evaluate_every=80", "optimizer.learning_rate=1e-9")


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A folder with two datasets, and with good and untrained runs on the first."""
    place = tmp_path_factory.mktemp("comparing")
    making.spots(place / "data/train", 60)
    making.spots(place / "data/val", 40, seed=100)
    making.spots(place / "other", 50, seed=200)
    data = (*FOLDERS, f"dataset.root={place}/data")
    train(place / "runs/good", *data, *GOOD)
    train(place / "runs/bad", *data, *UNTRAINED, "dataset.size=24", "seed=5")
    train(place / "runs/elsewhere", *FOLDERS, f"dataset.root={place}/other", *UNTRAINED)
    return place


def compare(output, first, second, *arguments):
    command("compare", f"run=[{first},{second}]", f"output={output}", *arguments)
    return json.loads((output / "compare.json").read_text())


def find_right(run, folder):
    """Return whether a run or an export is right on each image of some class folders."""
    paths = sorted(folder.rglob("*.png"))
    is_export = (run / "export.json").exists()
    model = pipelines.open_export(run) if is_export else pipelines.open_run(run)
    answers = [model.classes[np.argmax(each["probabilities"])] for each in model.predict(paths)]
    return np.array(answers) == [path.parent.name for path in paths]


def test_a_runs_interval_is_in_its_results_history_log_and_evaluation(place):
    run = place / "runs/good"
    best = results(run)["best"]["metrics"]
    assert best["val/accuracy"] == 1
    expected = stats.binomtest(40, 40).proportion_ci(method="wilson")
    evaluated = pipelines.open_run(run).evaluate()
    for metrics in (best, results(run)["metrics"], history(run)[-1], evaluated):
        bounds = metrics["val/accuracy_low"], metrics["val/accuracy_high"]
        assert bounds == pytest.approx(expected)
    [log] = run.glob("*.log")
    assert "Its 95% interval is 0.9124 to 1." in log.read_text()


@pytest.mark.parametrize("task", SHORT_RUNS)
def test_every_objective_has_an_interval_or_says_why_not(runs, task):
    found = results(runs(task))
    metrics, objective = found["best"]["metrics"], found["objective"]
    assert (runs(task) / "scores.npz").is_file()
    if task == "gan":
        assert found["no_interval"]
        assert f"{objective}_low" not in metrics
    else:
        assert found["no_interval"] is None
        low, high = metrics[f"{objective}_low"], metrics[f"{objective}_high"]
        assert low <= metrics[objective] <= high
        assert low < high


def test_a_group_counts_as_one_example(place, tmp_path):
    paths = sorted((place / "other").rglob("*.png"))
    rows = [f"{path},{path.parent.name},{number // 5}" for number, path in enumerate(paths)]
    (tmp_path / "train.csv").write_text("\n".join(["image,label,patient", *rows]))
    data = "dataset=image_table", f"dataset.root={tmp_path}", "dataset.group_column=patient"
    metrics = pipelines.open_run(place / "runs/good").evaluate(*data)
    assert metrics["val/accuracy"] == 1
    expected = stats.binomtest(10, 10).proportion_ci(method="wilson").low
    assert metrics["val/accuracy_low"] == pytest.approx(expected)


def test_only_runs_with_the_same_val_examples_are_ranked_together(place, tmp_path, capsys):
    shutil.copytree(place / "runs", tmp_path / "runs")
    shutil.copytree(place / "runs/good", tmp_path / "runs/twin")
    record = json.loads((tmp_path / "runs/twin/run.json").read_text())
    record["origin"]["overrides"].append("trainer.log_every=7")
    (tmp_path / "runs/twin/run.json").write_text(json.dumps(record))

    command("report", f"run={tmp_path}/runs")
    rows = {row["folder"]: row for row in rows_of(tmp_path / "runs/ranking.csv")}
    ranks = {folder: row["rank"] for folder, row in rows.items()}
    assert ranks == {"good": "1", "twin": "2", "bad": "3", "elsewhere": "1"}
    assert rows["good"]["scored_on"] == f"40 val examples of {place}/data"
    assert rows["elsewhere"]["scored_on"].endswith(f"{place}/other")
    assert [rows[name]["gap_to_best"] for name in ("twin", "bad")] == [
        "within noise",
        "beyond noise",
    ]
    assert "cannot be told apart" in capsys.readouterr().out

    paired = compare(tmp_path / "out", place / "runs/good", place / "runs/bad")
    gap = [float(rows["bad"][key]) for key in ("gap", "gap_low", "gap_high")]
    assert gap == pytest.approx([paired[key] for key in ("difference", "low", "high")])


def test_runs_on_different_data_are_no_ensemble(place, capsys):
    assert "no score in common" in refusal(capsys, "evaluate", f"run={place}/runs")


def test_compare_gives_the_paired_difference_and_a_verdict(place, tmp_path, capsys):
    good, bad = place / "runs/good", place / "runs/bad"
    found = compare(tmp_path / "out", bad, good)
    differences = find_right(good, place / "data/val") * 1.0 - find_right(bad, place / "data/val")
    assert found["difference"] == pytest.approx(differences.mean())
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx(expected, abs=0.03)
    assert (found["verdict"], found["examples"]) == ("better", 40)
    assert "B is better than A" in capsys.readouterr().out

    rows = rows_of(tmp_path / "out/compare.csv")
    assert sum(row["answer_a"] != row["truth"] for row in rows) == differences.sum()
    assert compare(tmp_path / "back", good, bad)["verdict"] == "worse"
    assert compare(tmp_path / "same", good, good)["verdict"] == "cannot be told apart"
    assert compare(tmp_path / "other", bad, good, f"dataset.root={place}/other")["examples"] == 50


def test_a_list_may_name_a_sweeps_folders_whose_names_have_commas(place, tmp_path):
    first = shutil.copytree(place / "runs/bad", tmp_path / "aug=none,seed=0")
    second = shutil.copytree(place / "runs/good", tmp_path / "aug=none,seed=1")
    found = compare(tmp_path / "out", first, f"'{second}'")
    assert (found["a"]["paths"], found["b"]["paths"]) == ([str(first)], [str(second)])


def test_compare_leaves_out_what_either_run_trained_on(place, tmp_path, capsys):
    data = (*FOLDERS, f"dataset.root={place}/other", *UNTRAINED)
    settings = {
        "half": ["dataset.val_fraction=0.5"],
        "fold0": ["dataset.folds=2", "dataset.fold=0"],
        "fold1": ["dataset.folds=2", "dataset.fold=1"],
    }
    held_out = {}
    for name, overrides in settings.items():
        run = train(tmp_path / name, *data, *overrides)
        held_out[name] = {row["path"] for row in rows_of(run / "mistakes.csv")}

    name = max(("fold0", "fold1"), key=lambda name: len(held_out[name] & held_out["half"]))
    compare(tmp_path / "out", tmp_path / "half", tmp_path / name)
    compared = {row["path"] for row in rows_of(tmp_path / "out/compare.csv")}
    assert compared == held_out["half"] & held_out[name]
    folds = f"run=[{tmp_path}/fold0,{tmp_path}/fold1]"
    assert "share 0 val" in refusal(capsys, "compare", folds, f"output={tmp_path}/none")


def test_compare_takes_exports_whose_run_is_gone(place, tmp_path, capsys):
    run = shutil.copytree(place / "runs/good", tmp_path / "run")
    pipelines.open_run(run).export(tmp_path / "float", format="onnx")
    pipelines.open_run(run).export(tmp_path / "int8", format="litert", quantize="int8")
    assert compare(tmp_path / "own", run, tmp_path / "int8")["examples"] == 40

    shutil.rmtree(run)
    pair = tmp_path / "float", tmp_path / "int8"
    unnamed = f"run=[{pair[0]},{pair[1]}]", f"output={tmp_path}/none"
    assert "Name the data" in refusal(capsys, "compare", *unnamed)
    found = compare(tmp_path / "out", *pair, "dataset=image_folder", f"dataset.root={place}/other")
    for key, export in zip("ab", pair, strict=True):
        assert found[key]["value"] == pytest.approx(find_right(export, place / "other").mean())


@pytest.mark.parametrize(
    "task", ["multilabel", "regress", "segment", "detect", "restore", "landmarks", "glyph"]
)
def test_an_export_scores_as_its_run_does(runs, exports, tmp_path, task):
    found = compare(tmp_path / "out", runs(task), exports(task))
    recorded = results(runs(task))
    assert found["a"]["value"] == pytest.approx(recorded["best"]["metrics"][found["metric"]])
    assert found["b"]["value"] == pytest.approx(found["a"]["value"], rel=0.005)


def test_a_metric_that_two_runs_define_differently_is_no_difference(runs, tmp_path):
    plain, luma = (shutil.copytree(runs("restore"), tmp_path / "runs" / name) for name in "ab")
    config = luma / ".hydra/config.yaml"
    config.write_text(config.read_text().replace("luma: false", "luma: true"))
    assert compare(tmp_path / "out", plain, luma)["difference"] == 0
    command("report", f"run={tmp_path}/runs")
    first, second = rows_of(tmp_path / "runs/ranking.csv")
    assert second["scored_on"] == first["scored_on"].replace(")", " task.luma=True)")


def test_compare_draws_the_groups_that_either_run_knows_of(place, tmp_path):
    paths = sorted((place / "other").rglob("*.png"))
    rows = [
        f"{path},{path.parent.name},{number // 5},{'val' if number % 10 < 5 else 'train'}"
        for number, path in enumerate(paths)
    ]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/all.csv").write_text("\n".join(["image,label,patient,split", *rows]))
    data = (*FOLDERS[1:], "dataset=image_table", f"dataset.root={tmp_path}/data", *GOOD)
    plain = train(tmp_path / "plain", *data)
    grouped = train(tmp_path / "grouped", *data, "dataset.group_column=patient")
    found = compare(tmp_path / "out", plain, grouped)
    expected = results(grouped)["best"]["metrics"]["val/accuracy_low"]
    assert found["b"]["low"] == pytest.approx(expected)
    assert expected < results(plain)["best"]["metrics"]["val/accuracy_low"]


def test_folds_share_a_table_though_each_leaves_other_examples_unused(place, tmp_path):
    data = (*FOLDERS, f"dataset.root={place}/other", *UNTRAINED, "dataset.limit=8")
    for fold in (0, 1):
        train(tmp_path / str(fold), *data, "dataset.folds=2", f"dataset.fold={fold}")
    command("report", f"run={tmp_path}")
    assert [row["runs"] for row in rows_of(tmp_path / "ranking.csv")] == ["2"]


def test_compare_refuses_what_it_cannot_compare(runs, tmp_path, capsys):
    def refuse(*names):
        folders = ",".join(str(runs(name)) for name in names)
        return refusal(capsys, "compare", f"run=[{folders}]", f"output={tmp_path}/out")

    assert "different tasks" in refuse("classify", "segment")
    assert "Name two models" in refuse("classify")
    assert "cannot be compared" in refuse("gan", "gan")
    assert not (tmp_path / "out").exists()


def test_a_class_that_the_model_lacks_is_named_and_wrong(place, tmp_path, capsys):
    paths = sorted((place / "other").rglob("*.png"), reverse=True)
    labels = ["amber"] * 10 + [path.parent.name for path in paths[10:]]
    rows = [f"{path},{label}" for path, label in zip(paths, labels, strict=True)]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.csv").write_text("\n".join(["image,species", *rows]))
    run, data = place / "runs/good", ("dataset=image_table", f"dataset.root={tmp_path}/data")

    expected = find_right(run, place / "other")[::-1][10:].sum() / 50
    assert pipelines.open_run(run).evaluate(*data)["val/accuracy"] == pytest.approx(expected)
    assert "lacks the class(es) amber" in capsys.readouterr().err
    export = pipelines.open_run(run).export(tmp_path / "export", format="onnx")
    found = compare(tmp_path / "compared", run, export, *data)
    assert (found["a"]["value"], found["b"]["value"]) == pytest.approx((expected, expected))
    command("mistakes", f"run={run}", *data, f"output={tmp_path}/out")
    assert {row["truth"] for row in rows_of(tmp_path / "out/mistakes.csv")[:10]} == {"amber"}
    assert "field(s) image, label" in refusal(capsys, "evaluate", f"run={run}", "dataset=degraded")
