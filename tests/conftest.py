import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from filelock import FileLock

IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ  # they share the samples and the short runs
SCRATCH = Path(os.environ["TESTS_SCRATCH"] if IS_WORKER else tempfile.mkdtemp(prefix="pipelines-"))
os.environ.update(
    TESTS_SCRATCH=str(SCRATCH),
    PIPELINES_CACHE_DIR=str(SCRATCH / "cache"),
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_CONFIG_DIR=str(SCRATCH),
    WANDB_CACHE_DIR=str(SCRATCH),
    WANDB_DATA_DIR=str(SCRATCH),
    AWS_EC2_METADATA_DISABLED="true",
    NETRC=str(SCRATCH / "netrc"),
    TF_NUM_INTRAOP_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)
os.environ.pop("WANDB_API_KEY", None)


def pytest_sessionstart(session):
    from pipelines.core import runtime

    # xdist's controller runs no tests, and need not wait for TensorFlow.
    if not session.config.pluginmanager.has_plugin("dsession"):
        runtime.start(cpu_devices=2)


def pytest_collection_modifyitems(items):
    """Files with the most slow tests go first, so that both workers end at about one time."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


def pytest_unconfigure():
    if not IS_WORKER:
        shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(scope="session")
def runs():
    """Gives the folder of one short run of a task, which is trained when it is first wanted."""
    from tests.driving import SHORT_RUNS, train

    def run_of(name):
        with FileLock(SCRATCH / f"{name}.lock"):
            if not (SCRATCH / name).exists():
                # Moved, since a run's folder must serve wherever it lies.
                train(SCRATCH / f"new-{name}", *SHORT_RUNS[name]).rename(SCRATCH / name)
        return SCRATCH / name

    return run_of


@pytest.fixture
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is other people's work, and is not beside this checkout")
    return folder


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINES_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    from tests import making  # which imports TensorFlow

    for number in range(6):
        making.save(
            tmp_path / f"photos/{'aé'[number % 2]}/{number}.png", making.noise(9, 9, 3, seed=number)
        )
    return tmp_path / "photos"
