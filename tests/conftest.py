import copy
import functools
import gc
import os
import re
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


@pytest.fixture(scope="module", autouse=True)
def freeze_earlier_objects():
    """Building a task collects garbage, which would walk all that earlier test files left alive."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def compose_once_for_all_roots():
    """Hydra takes 0.2 s to compose, and most tests of data differ only in their root.

    This reaches `load`, `compose` and `repeat=`. Other training composes anew each time.
    """
    from pipelines import api  # noqa: F401  It keeps the real function, as it is imported first.
    from pipelines.config import composing

    compose_run, plain_root = (
        composing.compose_run,
        re.compile(r"dataset\.root=((/\w[\w.-]*)+)", re.A),
    )
    remembered = functools.cache(lambda overrides: compose_run(overrides, None))

    def with_own_root(overrides, config_dir):
        roots = [match for match in map(plain_root.fullmatch, overrides) if match]
        if config_dir or len(roots) != 1:
            return compose_run(overrides, config_dir)
        shared = tuple(
            "dataset.root=/any/data" if word == roots[0][0] else word for word in overrides
        )
        folder, config, origin = copy.deepcopy(remembered(shared))
        if config["dataset"]["root"] == "/any/data":
            config["dataset"]["root"] = roots[0][1]
        return folder, config, origin

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(composing, "compose_run", with_own_root)
        yield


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


@pytest.fixture(scope="session")
def exports(runs):
    """Gives the folder of a short run's ONNX export, which is made when it is first wanted."""
    import pipelines

    def export_of(name):
        folder = SCRATCH / f"{name}-export"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                pipelines.open_run(runs(name)).export(folder, format="onnx")
        return folder

    return export_of
