import csv
import json
import re

import pytest
from PIL import Image

from pipelines.config import Origin
from pipelines.config.composing import compose
from pipelines.config.saved import write_config
from pipelines.tracking import workspace
from pipelines.tracking.ranking import summaries
from pipelines.tracking.run_folder import RunFolder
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


def test_the_ranking_is_by_the_mean_over_seeds_within_one_metric(sweep, capsys):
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
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 2
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 6


def test_the_dashboard_is_built_offline_and_says_what_saving_needs(sweep, capsys):
    view = workspace.build(summaries(sweep), "name", "project", "mine")
    sent = json.dumps(view._to_model().model_dump(mode="json"))
    for part in ("val/accuracy", "pictures/batch", "speed/input_wait", "best/val/nme", "mine"):
        assert part in sent
    axes = [column.metric.name for column in view.sections[0].panels[0].columns]
    assert axes == ["choices.aug", "choices.dataset", "seed", "best/val/accuracy"]
    assert "wandb login" in refusal(capsys, "dashboard", f"run={sweep}")
