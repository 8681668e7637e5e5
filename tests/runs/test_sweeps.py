"""Sweeps, run as real processes with each sweeper and launcher."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import pipelines
from pipelines.config import Origin
from pipelines.runs.sweep import run_in_subprocess
from tests import making
from tests.driving import (
    PROJECT,
    QUIET,
    TINY,
    TRAIN,
    arrays,
    assert_same,
    process,
    results,
    train,
    wait_for,
)
from tests.tracking.offline import leet, records

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = making.cifar(tmp_path_factory.mktemp("data") / "a [1], é")
    return (f"dataset.root={root}", *TINY, *QUIET, "aug=flip", "model.dropout=0.2")


def statuses(folder):
    return {
        path.parent.name: results(path.parent)["status"] for path in folder.glob("*/results.json")
    }


def is_training(folder):
    return (folder / "checkpoints/last.npz").exists()


def test_a_sweep_continues_after_a_failed_job_and_resumes_after_an_interruption(job, tmp_path):
    folder = tmp_path / "sweep"
    job = (*job, "trainer.max_steps=200", "trainer.evaluate_every=20")
    sweep = [*TRAIN, "-m", f"hydra.sweep.dir={folder}", "resume=auto"]
    sweep += [each for each in job if each not in ("logger=none", "batch_size=8")]
    with subprocess.Popen([*sweep, "batch_size=0,8", "seed=0,1"]) as first:
        wait_for(lambda: is_training(folder / "batch_size=8,seed=1") or first.poll() is not None)
        first.send_signal(signal.SIGTERM)
    assert first.returncode == 143
    assert statuses(folder) == {
        "batch_size=0,seed=0": "failed",
        "batch_size=0,seed=1": "failed",
        "batch_size=8,seed=0": "finished",
        "batch_size=8,seed=1": "interrupted",
    }
    failed, finished, resumed = (
        folder / f"batch_size={name}" for name in ("0,seed=0", "8,seed=0", "8,seed=1")
    )
    assert (
        "batch_size=0 is not valid"
        in results(failed)["error"]
        in (failed / "train.log").read_text()
    )
    log = (finished / "train.log").read_text()

    second = process(*sweep, "seed=1,0", "batch_size=8,0")
    assert second.returncode == 1
    assert "2 of the jobs" in second.stderr
    assert "Traceback" not in second.stderr
    assert (finished / "train.log").read_text() == log
    assert_same(arrays(resumed), arrays(train(tmp_path / "alone", *job, "seed=1")))
    mean = sum(results(run)["best"]["metrics"]["val/accuracy"] for run in (finished, resumed)) / 2
    assert ["1", "batch_size=8", f"{mean:.4g}"] in [
        line.split()[:3] for line in second.stdout.splitlines()
    ]
    logged = [records(run / "wandb", "run")[0] for run in (finished, resumed)]
    assert [each["display_name"] for each in logged] == [finished.name, resumed.name]
    assert [each["run_group"] for each in logged] == ["sweep", "sweep"]
    assert logged[0]["run_id"] != logged[1]["run_id"]


def test_optuna_follows_the_tasks_direction_despite_a_failed_trial(job, tmp_path):
    search = (
        "sweep=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.sampler.seed=2",
        "seed=choice(0,-1)",
    )
    done = process(*TRAIN, *job, "trainer.max_steps=6", f"hydra.sweep.dir={tmp_path}", *search)
    assert set(statuses(tmp_path).values()) == {"finished", "failed"}, done.stderr
    found = [results(path.parent)["best"] for path in tmp_path.glob("*/results.json")]
    chosen = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    tried = [json.loads(path.read_text()) for path in tmp_path.glob("*/run.json")]
    assert {each["data"]["val_from"] for each in tried if "data" in each} == {"train"}
    assert chosen["best_value"] == max(best["metrics"]["val/accuracy"] for best in found if best)


@pytest.mark.release
def test_a_joblib_sweep_uses_the_default_folder_and_reuses_finished_jobs(job, tmp_path):
    done = process(*TRAIN, *job, "trainer.max_steps=2", "sweep=joblib", "seed=0,1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [folder] = (tmp_path / "outputs").iterdir()
    assert statuses(folder) == {"seed=0": "finished", "seed=1": "finished"}
    wider = ("trainer.max_steps=choice(2)", "sweep=joblib", "seed=0,1", f"hydra.sweep.dir={folder}")
    assert process(*TRAIN, *job, *wider).returncode == 0
    assert statuses(folder).keys() == {"seed=0", "seed=1"}


@pytest.mark.release
@pytest.mark.parametrize("preempted", [False, True], ids=["out of time", "preempted"])
def test_a_requeued_submitit_job_resumes(job, tmp_path, preempted):
    launcher = ("-m", "hydra/launcher=submitit_local", f"hydra.sweep.dir={tmp_path}")
    steps = ("trainer.max_steps=400", "trainer.evaluate_every=50")
    with subprocess.Popen([*TRAIN, *launcher, *job, *steps]) as sweep:
        wait_for(lambda: is_training(tmp_path / "run") or sweep.poll() is not None)
        # A local job's id is that of its controller, whose child is the task that Slurm warns.
        [submitted] = (tmp_path / ".submitit").glob("[0-9]*")
        task = Path(f"/proc/{submitted.name}/task/{submitted.name}/children").read_text()
        if preempted:
            os.kill(int(task), signal.SIGTERM)
            wait_for(lambda: results(tmp_path / "run")["status"] == "interrupted")
            wait_for(lambda: not Path(f"/proc/{int(task)}/task/{int(task)}/children").read_text())
        os.kill(int(task), signal.SIGUSR2)
    assert sweep.returncode == 0
    log = (tmp_path / "run/train.log").read_text()
    assert log.index("Interrupted") < log.index("Resuming at step") < log.index("Finished")


def test_the_slurm_config_enables_requeueing():
    shown = process(*TRAIN, "sweep=slurm", "--cfg", "hydra", "-p", "hydra.launcher")
    launcher = yaml.safe_load(shown.stdout)
    assert launcher["_target_"].endswith("SlurmLauncher")
    assert launcher["max_num_timeout"] > 0


@pytest.mark.release
def test_the_command_that_a_wandb_agent_builds_trains(job, tmp_path):
    sweep = yaml.safe_load((PROJECT / "examples/wandb_sweep.yaml").read_text())
    chosen = {
        name: {"value": p.get("min") or p["values"][0]} for name, p in sweep["parameters"].items()
    }
    macros = {
        "env": ["env"],
        "interpreter": [sys.executable],
        "program": [PROJECT / sweep["program"]],
    }
    macros |= create_sweep_command_args({"args": chosen})
    line = [word for part in sweep["command"] for word in macros.get(part.strip("${}"), [part])]
    agent = os.environ | {"WANDB_SWEEP_ID": "abc", "WANDB_RUN_ID": "given"}
    done = process(*line, *job[:4], "trainer.max_steps=2", f"hydra.run.dir={tmp_path}", env=agent)
    assert done.returncode == 0, done.stderr
    logged = leet("summary", tmp_path / "wandb")
    assert logged["run_id"] == json.loads((tmp_path / "run.json").read_text())["id"] == "given"
    assert logged["config"]["optimizer"]["learning_rate"] == 0.0003
    assert sweep["metric"]["name"] in results(tmp_path)["metrics"]


def test_the_objective_is_negated_if_the_search_has_the_opposite_direction(runs, tmp_path):
    run = pipelines.open_run(shutil.copytree(runs("classify"), tmp_path / "run"))
    accuracy, origin = run.results["metrics"]["val/accuracy"], Origin(sweep="a", searches=True)
    assert run_in_subprocess(run.path, run.config, origin) == accuracy
    run.folder.update_results(direction="minimize")  # as a user's own metric may say
    assert run_in_subprocess(run.path, run.config, origin) == -accuracy
