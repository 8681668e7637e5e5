"""The product as an installed package, and the examples."""

import json
import os
import re
import shutil
import sys

import pytest

from tests.driving import PROJECT, QUIET, TINY, process, results

pytestmark = [pytest.mark.slow, pytest.mark.release]
INSTALL = (
    sys.executable,
    "-m",
    "pip",
    "install",
    "--no-deps",
    "--no-build-isolation",
    "--no-index",
)


def succeed(*arguments, **options):
    done = process(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def installed(source, folder):
    """Its `pipelines` command, to be run with this copy ahead of the checkout."""
    succeed(*INSTALL, "--target", folder, source)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return lambda *arguments, cwd: succeed(
        folder / "bin/pipelines", *arguments, cwd=cwd, env=environment
    )


def test_an_install_from_git_trains_quietly_in_an_empty_folder(tmp_path):
    if not (PROJECT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    pipelines = installed(f"git+{PROJECT.as_uri()}", tmp_path / "site")
    (tmp_path / "empty").mkdir()
    done = pipelines("train", *TINY, "trainer.max_steps=3", cwd=tmp_path / "empty")
    [run] = tmp_path.glob("empty/outputs/*")
    assert results(run)["status"] == "finished"
    assert str(tmp_path / "site/pipelines/conf") in (run / ".hydra/hydra.yaml").read_text()
    assert not re.search(r"^(WARNING|[IWE]\d{4} |wandb:)|\r", done.stderr, re.MULTILINE), (
        done.stderr
    )
    assert json.loads((run / "run.json").read_text())["packages"]["tensorflow"].startswith("2.")


def test_a_wheel_runs_the_example_project(tmp_path):
    succeed(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PROJECT)
    pipelines = installed(next(tmp_path.glob("*.whl")), tmp_path / "site")
    project = shutil.copytree(PROJECT / "examples/own_project", tmp_path / "project")
    own = ("--config-dir", "conf", "dataset=discs", "aug=dim")
    pipelines("train", *own, *QUIET, f"hydra.run.dir={tmp_path / 'run'}", cwd=project)
    error = results(tmp_path / "run")["metrics"]["val/error"]
    assert error < 0.75  # half that of guessing the mean, as the radii spread from 2 to 8
    assert (
        f"{error:.4g}" in pipelines("evaluate", "run=run", "checkpoint=last", cwd=tmp_path).stdout
    )
    pipelines("report", "run=run", cwd=tmp_path)
    assert "val/error" in (tmp_path / "run/report.html").read_text()


def test_the_keras_fit_example_learns():
    done = succeed(sys.executable, PROJECT / "examples/keras_fit.py")
    assert float(done.stdout.split()[-1]) > 0.3
