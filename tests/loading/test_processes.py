"""The loader's worker processes: identical batches, crashes, fallback to threads, and cleanup."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import pipelines
from pipelines import Kind, UserError
from pipelines.core import parallel
from pipelines.data.data import Data
from pipelines.datasets import Dataset, Source
from pipelines.loading import processes, workers
from tests import making
from tests.driving import (
    SMALL,
    TINY,
    arrays,
    assert_same,
    before_a_release,
    command,
    joined,
    load,
    read_whole,
    train,
    wait_for,
)

pytestmark = pytest.mark.slow
SIZES = ("dataset.load_size=10", "dataset.crop_size=8", "batch_size=4")
UNCACHED = "loader.cache=false"
CASES = {
    "photographs": ("dataset=image_folder", *SMALL["image_folder"], UNCACHED),
    "cached photographs": ("dataset=image_folder", *SMALL["image_folder"], "loader.cache=true"),
    "padded": ("dataset=image_folder", *SMALL["image_folder"], "dataset.crop=none", "aug=flip"),
    "masks": ("dataset=image_masks", "dataset.size=16", "batch_size=8"),
    "points": ("dataset=landmarks", *SMALL["landmarks"], UNCACHED),
    "records": ("dataset=anime_tags", *SMALL["anime_tags"], UNCACHED),
    "shards": ("dataset=image_shards", *SMALL["image_folder"], UNCACHED),
    "table": ("dataset=image_table", *SMALL["image_folder"], UNCACHED),
    "glyphs": ("dataset=fonts", *SMALL["fonts"], UNCACHED),
    "cifar": (*TINY, UNCACHED),
}
LOCK = threading.Lock()
SCRIPT = """
import os, sys, threading, time
from dataclasses import dataclass
import numpy as np
import tensorflow as tf
import pipelines
from pipelines.datasets import Dataset, Source

print("started", flush=True)

@dataclass(frozen=True, kw_only=True)
class Mine(Dataset):
    fields = {"image": pipelines.Kind.INPUT}

    def read(self, root):
        def load(number):
            if os.getpid() != main and (root / "stall").exists():
                (root / f"{os.getpid()}.stuck").write_text(str("tensorflow" in sys.modules))
                time.sleep(1000)
            return {"image": np.full((4, 4, 3), number, np.uint8)}

        main = os.getpid()
        return {"train": Source(count=64, load=load, name=str, files=lambda number: [])}

pipe = pipelines.load("dataset=mine", "aug=none", config_dir=sys.argv[1])
print(next(iter(pipe.batches("train")))["image"].numpy()[:, 0, 0, 0], flush=True)
open(sys.argv[1] + "/../stall", "w").close()
stalled = iter(pipe.batches("train"))
threading.Thread(target=next, args=[stalled], daemon=True).start()
time.sleep(1000)
"""


@dataclass(frozen=True, kw_only=True)
class Numbered(Dataset):
    """A dataset in which each image is filled with its own index."""

    fields = {"image": Kind.INPUT}  # noqa: RUF012

    def read(self, root):
        return {"train": Source(count=12, load=self.load, name="{}.raw".format, files=lambda _: [])}

    def load(self, number):
        return {"image": np.full((4, 4, 3), number, np.uint8)}


class NeedsTensorFlow(Numbered):
    def load(self, number):
        return {"image": tf.fill((4, 4, 3), np.uint8(number)).numpy()}


class HoldsALock(Numbered):
    def load(self, number):
        with LOCK:
            return super().load(number)


class Crashes(Numbered):
    def load(self, number):
        if number == 7 and "tensorflow" not in sys.modules:
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().load(number)


class HasABug(Numbered):
    def load(self, number):
        return super().load(number // (number != 7))


def own_config(folder, target):
    (folder / "conf/dataset").mkdir(parents=True)
    (folder / "conf/dataset/mine.yaml").write_text(
        "# @package _global_\ndefaults: [_common, _self_]\n"
        f"dataset: {{_target_: {target}, root: {folder}, val_fraction: 0, normalization: raw}}\n"
        "batch_size: 4\nloader: {workers: 2, cache: false, shuffle: false}\n"
    )
    return folder / "conf"


def numbers_from(kind, folder):
    conf = own_config(folder, f"{__name__}.{kind.__name__}")
    pipe = pipelines.load("dataset=mine", "aug=none", config_dir=conf)
    with closing(pipe), pipe.unwrap_errors():
        return joined(pipe.batches("train", epochs=1))["image"][:, 0, 0, 0].tolist()


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def pids_of(pipe):
    return [process.child.pid for process in list(pipe.workers.started)]


@pytest.fixture
def loaded_here(monkeypatch):
    rows, usual = [], Data.load
    monkeypatch.setattr(Data, "load", lambda data, row: rows.append(row) or usual(data, row))
    return rows


@pytest.mark.parametrize("case", before_a_release(CASES, but=list(CASES)[:5]))
def test_batches_are_identical_for_any_worker_count_and_start_step(case, loaded_here, monkeypatch):
    threads = pipelines.load(*CASES[case], "loader.workers=0")
    expected = [*threads.batches("train").skip(3).take(4), *threads.batches("val")]
    assert not pids_of(threads)
    # With this low limit, each batch is split among several workers.
    monkeypatch.setattr("pipelines.loading.pipeline.MAX_PARALLEL_BATCHES", 2)
    with closing(pipelines.load(*CASES[case], "loader.workers=3")) as pipe:
        loaded_here.clear()
        found = [*pipe.batches("train", start_step=3).take(4), *pipe.batches("val")]
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        assert (pipe.workers.count, bool(pids_of(pipe))) == (3, True)
    assert len(loaded_here) <= 64  # to estimate what a cache would cost


def test_workers_fill_the_cache_from_a_zip(tmp_path, own_cache, loaded_here):
    root = making.image_list(tmp_path / "data")
    expected = joined(load("image_list", root, *SIZES, UNCACHED).batches("train").take(3))
    archive = shutil.make_archive(tmp_path / "packed", "zip", root)
    with closing(
        load("image_list", archive, *SIZES, "loader.cache=true", "loader.workers=1")
    ) as pipe:
        loaded_here.clear()
        assert pipe.get_reader("train").cache
        assert_same(joined(pipe.batches("train").take(3)), expected)
        assert not loaded_here


@pytest.mark.parametrize("cache", ["true", "false"])
def test_bad_examples_are_skipped_or_reported_as_without_workers(tmp_path, cache, caplog):
    root = making.image_list(tmp_path / "data")
    for number in (4, 16):
        (root / f"{number}.png").write_text("not an image")
    settings = (*SIZES, f"loader.cache={cache}", "loader.on_bad_file=skip")
    pipe, threads = (load("image_list", root, *settings, f"loader.workers={n}") for n in (2, 0))
    with closing(pipe):
        for split in ("train", "val"):
            assert_same(*(joined(each.batches(split).take(6)) for each in (pipe, threads)))
        assert pipe.bad_examples.skipped == {"train 4", "val 4"}
        assert pipe.workers.count == 2
    pipe = load("image_list", root, *settings[:-1], "loader.workers=1")
    with pytest.raises(UserError, match=r"line 5.*4\.png"), closing(pipe), pipe.unwrap_errors():
        joined(pipe.batches("train").take(6))


def test_killed_workers_are_replaced(tmp_path):
    settings = (making.image_list(tmp_path / "data"), *SIZES, UNCACHED)
    expected = joined(load("image_list", *settings).batches("train").take(30))
    pipe, found = load("image_list", *settings, "loader.workers=2"), []
    for batch in pipe.batches("train").take(30):
        found.append(batch["image"])
        if len(found) == 5:
            for pid in (killed := pids_of(pipe)):
                os.kill(pid, signal.SIGKILL)
    np.testing.assert_array_equal(np.concatenate(found), expected["image"])
    assert (bool(set(pids_of(pipe)) - set(killed)), pipe.workers.count) == (True, 2)
    pipe.close()


def test_idle_workers_exit_and_new_ones_start_when_needed(
    tmp_path, monkeypatch, caplog, loaded_here
):
    monkeypatch.setattr(processes, "IDLE_SECONDS", 3)
    root = making.image_list(tmp_path / "data")
    with closing(load("image_list", root, *SIZES, UNCACHED, "loader.workers=1")) as pipe:
        loaded_here.clear()
        first, [pid] = read_whole(pipe, "val"), pids_of(pipe)
        # A process looks ended once its main thread has, but the pool sees the exit only after its
        # last thread. A batch in between is rightly loaded here, so this waits as the pool does.
        wait_for(lambda: os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT), 30)
        assert_same(read_whole(pipe, "val"), first)
    assert (loaded_here, "died" in caplog.text) == ([], False)


def test_result_read_after_its_worker_exited_is_discarded(monkeypatch):
    """This happens when a run is suspended for minutes."""
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0.2)
    process = processes.WorkerProcess()
    receive = process._socket.recv
    monkeypatch.setattr(process._socket, "recv", lambda: (process.child.wait(30), receive())[1])
    with pytest.raises(processes.WorkerDiedError, match="exit code 0"):
        process.call(pickle.dumps(np.full), 1000, 9)
    process.close()


def test_error_names_the_example_that_crashes_a_worker(tmp_path, caplog):
    with pytest.raises(UserError, match=r"7\.raw: a worker died while it loaded this \(SIGSEGV\)"):
        numbers_from(Crashes, tmp_path)
    assert "A worker died (SIGSEGV), and is replaced." in caplog.text


def test_exception_in_a_custom_load_keeps_its_traceback(tmp_path):
    with pytest.raises(tf.errors.OpError, match=r"(?s)ZeroDivisionError.*number != 7"):
        numbers_from(HasABug, tmp_path)


@pytest.mark.parametrize(
    ("kind", "told"),
    [(Numbered, ""), (NeedsTensorFlow, "imports tensorflow"), (HoldsALock, "cannot be pickled")],
)
def test_custom_dataset_loads_in_workers_or_falls_back_to_threads(kind, told, tmp_path, caplog):
    assert numbers_from(kind, tmp_path) == list(range(12))
    assert ("Loading in threads" in caplog.text, told in caplog.text) == (bool(told), True)


@pytest.mark.parametrize(
    "number", before_a_release([signal.SIGKILL, signal.SIGINT], but=[signal.SIGKILL])
)
def test_script_needs_no_main_guard_and_leaves_no_workers_or_shared_memory(tmp_path, number):
    (tmp_path / "script.py").write_text(SCRIPT)
    before = set(os.listdir("/dev/shm"))
    arguments = [sys.executable, tmp_path / "script.py", own_config(tmp_path, "__main__.Mine")]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as script:
        try:
            assert [script.stdout.readline() for _ in range(2)] == ["started\n", "[0. 1. 2. 3.]\n"]
            wait_for(lambda: len(list(tmp_path.glob("*.stuck"))) == 2)
            assert set(os.listdir("/dev/shm")) <= before
            script.send_signal(number)
            assert script.communicate(timeout=60)[0] == ""
        finally:
            script.kill()
    stuck = list(tmp_path.glob("*.stuck"))
    assert [each.read_text() for each in stuck] == ["False"] * 2
    wait_for(lambda: not any(is_running(each.stem) for each in stuck), 10)


def test_run_resumes_exactly_with_another_worker_count(tmp_path, monkeypatch):
    run = (*CASES["photographs"], "schedule=constant", "trainer.evaluate_every=2")
    whole = train(tmp_path / "whole", *run, "trainer.max_steps=4")
    started, usual = [], workers.WorkerProcess
    monkeypatch.setattr(workers, "WorkerProcess", lambda: started.append(usual()) or started[-1])
    part = train(tmp_path / "part", *run, "trainer.max_steps=2", "loader.workers=1")
    command("train", f"resume={part}", "trainer.max_steps=4", "loader.workers=2")
    assert_same(arrays(part), arrays(whole))
    assert started
    assert not any(is_running(each.child.pid) for each in started)


@pytest.mark.parametrize(
    ("cores", "at_once", "share", "expected"),
    [(16, 16, 1, 16), (16, 3, 1, 6), (16, 1, 0.2, 0), (2, 3, 1, 0)],
)
def test_auto_worker_count_follows_the_cores_and_the_load(
    monkeypatch, cores, at_once, share, expected
):
    now = [0.0]
    monkeypatch.setattr(workers, "count_cores", lambda: cores)
    monkeypatch.setattr(workers.time, "perf_counter", lambda: now[0])
    pool = workers.Workers("auto")
    for tick in range(80):
        now[0], loads = tick / 8, [pool.measure_load() for _ in range(at_once)]
        for each in loads:
            each.__enter__()
        now[0] += share / 8
        for each in loads:
            each.__exit__(None, None, None)
        assert pool.count == 0 or now[0] >= workers.WINDOW_SECONDS
    assert expected <= pool.count <= min(expected + 1, cores) * bool(expected)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "350000 100000\n"}, 4),
        ({"cpu.max": "max 100000\n"}, 96),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 96),
    ],
)
def test_core_count_respects_a_container_cpu_quota(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(parallel, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    assert parallel.count_cores() == expected
