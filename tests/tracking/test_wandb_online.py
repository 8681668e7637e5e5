"""The real W&B client in online mode, against a local mock of the service."""

import io
import json
import os
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import trustme
import wandb
from PIL import Image

from tests.driving import (
    TINY,
    TRAIN,
    before_a_release,
    command,
    history,
    process,
    results,
    wait_for,
)
from tests.tracking.offline import leet
from tests.tracking.service import HISTORY, KEY, Service

pytestmark = pytest.mark.slow
RUN = (*TINY, "trainer.log_every=2", "trainer.evaluate_every=10", "trainer.pictures=0")
RUN += ("dataset.val_fraction=0.1",)
ENDLESS = (*RUN, "trainer.max_steps=1000000", "schedule=constant")


@contextmanager
def logged_in(monkeypatch, service):
    """The client reads its environment once, so it is started afresh."""
    with service, monkeypatch.context() as patch:
        wandb.teardown()
        patch.setenv("WANDB_BASE_URL", service.url)
        patch.setenv("WANDB_API_KEY", KEY)
        patch.delenv("WANDB_MODE")
        try:
            yield service
        finally:
            wandb.teardown()


@pytest.fixture
def service(monkeypatch):
    with logged_in(monkeypatch, Service()) as service:
        yield service


def steps(rows):
    return [row["step"] for row in rows if "train/loss" in row]


def test_the_service_gets_config_history_pictures_and_the_model(service, tmp_path):
    folder, settings = tmp_path / "run", ("trainer.pictures=2", "logger.log_model=true")
    command("train", f"hydra.run.dir={folder}", *RUN, "trainer.max_steps=4", *settings)
    [run] = service.runs.values()
    assert (run.state, run.config["batch_size"]) == ("finished", 8)
    assert [row["train/loss"] for row in run.history if "train/loss" in row] == [
        line["train/loss"] for line in history(folder)
    ]
    assert run.summary["best/val/accuracy"] == results(folder)["metrics"]["val/accuracy"]
    sent = Image.open(io.BytesIO(service.files[run.summary["pictures/batch"]["path"]]))
    np.testing.assert_array_equal(sent, Image.open(folder / "images/batch-0000004.png"))
    table = json.loads(service.files[run.summary["mistakes"]["path"]])
    assert table["columns"] == ["index", "path", "truth", "answer", "score", "picture"]
    worst = (folder / "mistakes.csv").read_text().splitlines()[1:3]
    assert [row[0] for row in table["data"]] == [int(line.split(",")[0]) for line in worst]
    [model] = [each for each in service.artifacts if each["artifactTypeName"] == "model"]
    assert model["state"] == "COMMITTED"
    best = (folder / "checkpoints/best.npz").read_bytes()
    assert service.files["artifact/checkpoints/best.npz"] == best


@pytest.mark.release
def test_an_interrupted_run_is_marked_preempted_and_resumes_as_the_same_run(service, tmp_path):
    with subprocess.Popen([*TRAIN, f"hydra.run.dir={tmp_path}", *ENDLESS]) as job:
        wait_for(lambda: (tmp_path / "checkpoints/last.npz").exists() or job.poll() is not None)
        job.terminate()
    [run] = service.runs.values()
    assert (job.returncode, run.state) == (143, "preempted")
    command("train", f"resume={tmp_path}", f"trainer.max_steps={results(tmp_path)['step'] + 6}")
    assert (len(service.runs), run.state) == (1, "finished")
    assert steps(run.history) == steps(history(tmp_path))


def test_an_agents_trial_resumes_in_its_folder_after_all_its_processes_are_terminated(
    service, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_SWEEP_ID", "abc")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    with subprocess.Popen([*TRAIN, *ENDLESS], stderr=subprocess.PIPE, text=True) as job:
        wait_for(
            lambda: any(tmp_path.glob("outputs/*/checkpoints/last.npz")) or job.poll() is not None
        )
        [core] = "".join(
            map(Path.read_text, Path(f"/proc/{job.pid}").glob("task/*/children"))
        ).split()
        [folder] = tmp_path.glob("outputs/*")
        os.kill(int(core), signal.SIGTERM)
        reached = len(history(folder))
        wait_for(lambda: (folder / "metrics.jsonl").read_text().count("\n") > reached + 5)
        job.terminate()
        told = job.communicate()[1]
    run, stopped = service.runs["trial"], results(folder)["step"]
    assert (job.returncode, run.state, "Traceback" in told) == (143, "preempted", False)
    del run.streams[HISTORY][len(run.history) - 1]  # as if it had missed the last line, too
    run.streams["wandb-summary.json"][0] = json.dumps(run.history[-1])
    command("train", *ENDLESS, f"trainer.max_steps={stopped + 6}")
    assert list(tmp_path.glob("outputs/*")) == [folder]
    assert f"Resuming at step {stopped}," in (folder / "train.log").read_text()
    assert (run.state, steps(run.history)) == ("finished", steps(history(folder)))


@pytest.mark.release
def test_an_offline_run_that_was_killed_syncs_each_step_once(monkeypatch, tmp_path):
    job = [*TRAIN, f"hydra.run.dir={tmp_path}", *ENDLESS, "trainer.checkpoint_every=1000000"]
    wandb.teardown()  # or the job would use this process's wandb-core, which the kill would miss
    job += ["trainer.evaluate_every=300", "trainer.log_every=1"]
    with subprocess.Popen(job, start_new_session=True) as first:
        wait_for(lambda: (tmp_path / "checkpoints/best.npz").exists() or first.poll() is not None)
        wait_for(lambda: (tmp_path / "metrics.jsonl").read_text().count("\n") > 450)
        os.killpg(first.pid, signal.SIGKILL)
    [killed] = tmp_path.glob("wandb/offline-*")
    reached = leet("summary", killed)["summary"]["step"]
    command("train", f"resume={tmp_path}", "trainer.max_steps=650")
    assert "Resuming at step 300," in (tmp_path / "train.log").read_text()
    assert reached > 300
    with logged_in(monkeypatch, Service()) as service:
        for folder in sorted(tmp_path.glob("wandb/offline-*")):
            synced = process(sys.executable, "-m", "wandb", "sync", folder, cwd=tmp_path)
        [run] = service.runs.values()
    assert steps(run.history) == list(range(1, 651)), synced.stderr


@pytest.mark.parametrize("fault", before_a_release(["silence", 503], but=["silence"]))
def test_an_outage_delays_neither_the_results_nor_the_exit(service, tmp_path, fault):
    job = [*TRAIN, f"hydra.run.dir={tmp_path}", *RUN, "trainer.max_steps=60"]
    job += ["logger.log_model=true", "logger.finish_timeout=2"]
    with subprocess.Popen(job, stderr=subprocess.PIPE, text=True) as running:
        wait_for(lambda: (tmp_path / "metrics.jsonl").exists() and history(tmp_path))
        service.fault = fault
        wait_for(lambda: results(tmp_path)["status"] == "finished")
        assert running.poll() is None
        told = running.communicate(timeout=60)[1]  # the client alone would wait 300 s
    assert running.returncode == 0
    assert f"To upload this run: wandb sync {tmp_path}/wandb/run-" in told
    assert "Traceback" not in told


@pytest.mark.parametrize(
    ("fault", "told"), [(403, "denied access (403)"), (503, "cannot be reached")]
)
def test_a_run_that_cannot_start_online_is_logged_offline(service, tmp_path, capsys, fault, told):
    service.fault = fault
    command("train", f"hydra.run.dir={tmp_path}", *RUN, "trainer.max_steps=2", "logger.timeout=2")
    assert told in capsys.readouterr().err
    [offline] = tmp_path.glob("wandb/offline-*")
    assert leet("summary", offline)["summary"]["step"] == 2


def test_a_run_is_logged_offline_without_a_login(service, monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("WANDB_API_KEY")
    command("train", f"hydra.run.dir={tmp_path}", *RUN, "trainer.max_steps=2")
    assert "W&B is offline. To upload" in capsys.readouterr().err
    assert not service.runs


def test_a_self_signed_server_works_if_the_client_accepts_it(monkeypatch, tmp_path):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    monkeypatch.setenv("WANDB_INSECURE_DISABLE_SSL", "true")
    with logged_in(monkeypatch, Service(tls)) as service:
        command("train", f"hydra.run.dir={tmp_path}", *RUN, "trainer.max_steps=2")
    assert [run.state for run in service.runs.values()] == ["finished"]


def test_a_group_set_by_an_agent_is_also_logged_resolved(service, monkeypatch, tmp_path):
    (tmp_path / "chosen.yaml").write_text(json.dumps({"aug": {"value": "strong"}}))
    monkeypatch.setenv("WANDB_SWEEP_ID", "abc")
    monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", str(tmp_path / "chosen.yaml"))
    command("train", f"hydra.run.dir={tmp_path / 'run'}", *RUN, "trainer.max_steps=2", "aug=strong")
    [run] = service.runs.values()
    assert run.config["aug"] == "strong"
    assert run.config["resolved"]["aug"]["erase"]["probability"] == 0.25
