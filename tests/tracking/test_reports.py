"""The ranking, report.html, mistakes.html and the W&B workspace."""

import csv
import json
import re

import pytest
from PIL import Image

from pipelines.config import Origin
from pipelines.config.composing import compose
from pipelines.config.saved import write_config
from pipelines.pictures.grid import Tile
from pipelines.tracking import workspace
from pipelines.tracking.mistakes_page import MistakeRow, write_mistakes_page
from pipelines.tracking.ranking import rank_runs
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.summaries import summarize_runs
from tests import making
from tests.driving import command, refusal

HOSTILE = "=<script>alert(1)</script> ${x}, $\\y$ [red]"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("sweep"), compose([])
    accuracy, nme = ("cifar", "val/accuracy", "maximize"), ("landmarks", "val/nme", "minimize")
    jobs = [(accuracy, "none", v) for v in (0.9, 0.5)] + [
        (accuracy, HOSTILE, v) for v in (0.8, 0.7, None)
    ]
    jobs += [(nme, "none", 0.3), (nme, "flip", 0.1)]
    for seed, ((dataset, objective, direction), aug, value) in enumerate(jobs):
        run = RunFolder(folder / str(seed))
        overrides = [f"dataset={dataset}", f"aug={aug}", f"seed={seed}", "batch_size=8"]
        write_config(run, config, Origin())
        choices = {"dataset": dataset, "aug": aug}
        run.write_record({"origin": {"overrides": overrides, "choices": choices, "sweep": "mine"}})
        best = value and {"step": 2, "metrics": {objective: value}}
        ending = {"status": "finished"} if value else {"status": "failed", "error": HOSTILE}
        run.write_results({"objective": objective, "direction": direction, "best": best, **ending})
        run.append_metrics(2, {objective: value or float("nan"), "speed/input_wait": 0.1})
        run.write_picture("batch", 2, Image.new("RGB", (4, 4)))
    return folder


def test_runs_are_ranked_by_their_mean_over_seeds_for_each_objective(sweep, capsys):
    command("report", f"run={sweep}")
    with (sweep / "ranking.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [
        (row["objective"], row["rank"], row["settings"], row["runs"], row["failed"]) for row in rows
    ] == [
        ("val/accuracy", "1", f"aug={HOSTILE}", "2", "1"),
        ("val/accuracy", "2", "aug=none", "2", "0"),
        ("val/nme", "1", "aug=flip", "1", "0"),
        ("val/nme", "2", "aug=none", "1", "0"),
    ]
    assert [float(row["mean"]) for row in rows] == pytest.approx([0.75, 0.7, 0.1, 0.3])
    assert float(rows[1]["deviation"]) == pytest.approx(0.08**0.5)
    assert HOSTILE in capsys.readouterr().out

    page = (sweep / "report.html").read_text()
    assert "<script>alert" not in page
    assert page.count("&lt;script&gt;") == 3  # in the ranking, the sentence under it, and the error
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 4


def gaps(folder, scores, repeated="seed"):
    """Write runs with these scores, and return each preset's gap to the best."""
    for aug, values in scores.items():
        for number, value in enumerate(values):
            run = RunFolder(folder / f"{aug}{number}")
            run.config_path.parent.mkdir(parents=True)
            run.config_path.touch()
            run.write_record(
                {"origin": {"overrides": [f"aug={aug}", f"{repeated}={number}"], "choices": {}}}
            )
            best = {"metrics": {"a": value}}
            run.write_results(
                {"status": "finished", "objective": "a", "direction": "maximize", "best": best}
            )
    [entries] = rank_runs(summarize_runs(folder)).values()
    return [entry.describe_gap(entries[0]) for entry in entries[1:]]


def test_the_gap_to_the_best_is_tested_for_significance(tmp_path):
    # With standard deviations of 1 and 3 runs each, t is the gap times 1.22, and must pass 2.78.
    scores = {"a": (9, 10, 11), "b": (6.8, 7.8, 8.8), "c": (6.6, 7.6, 8.6), "d": (1,)}
    assert gaps(tmp_path / "seeds", scores) == ["within noise", "beyond noise", "needs more seeds"]
    steady = {"a": (5, 10, 15), "b": (4, 9.1, 13.9)}
    assert gaps(tmp_path / "folds", steady, "dataset.fold") == ["beyond noise"]
    assert gaps(tmp_path / "apart", steady) == ["within noise"]
    assert gaps(tmp_path / "alike", {"a": (1, 1), "b": (1, 1)}) == ["within noise"]


@pytest.mark.slow
def test_the_page_of_50000_mistakes_is_under_10_mb(tmp_path):
    wrong = [
        MistakeRow(n, f"{n}.jpg", "<" * 300, str(n % 900), 1, [("<" * 300, str(n % 900))])
        for n in range(50000)
    ]
    about = dict.fromkeys(("title", "checkpoint", "step", "split", "meaning", "legend"), "a")
    pictures = ((row, Tile(Image.fromarray(making.noise(200, 200, 3)))) for row in wrong)
    write_mistakes_page(
        tmp_path,
        about | {"examples": 50000},
        wrong,
        [(wrong[0].confused[0], 56)],
        pictures,
    )
    assert 5e6 < (tmp_path / "mistakes.html").stat().st_size < 10e6


def test_a_page_without_mistakes_says_so(tmp_path):
    about = dict.fromkeys(("title", "checkpoint", "step", "split", "meaning"), "a")
    write_mistakes_page(tmp_path, about | {"examples": 9, "legend": "true, predicted"}, [], [], [])
    page = (tmp_path / "mistakes.html").read_text()
    assert "made no mistakes" in page
    assert "Worst first" not in page
    assert "true, predicted" not in page


def test_the_dashboard_is_built_offline_and_saving_it_needs_a_login(sweep, capsys):
    view = workspace.build_workspace(
        summarize_runs(sweep), "aug=a+b,seed=0 $|~🙂", "project", "mine"
    )
    sent = json.dumps(view._to_model().model_dump(mode="json"))
    for part in ("val/accuracy", "pictures/batch", "speed/input_wait", "best/val/nme", "mine"):
        assert part in sent
    axes = [column.metric.name for column in view.sections[0].panels[0].columns]
    assert axes == ["choices.aug", "choices.dataset", "seed", "best/val/accuracy"]
    assert "wandb login" in refusal(capsys, "dashboard", f"run={sweep}")
