"""A run that is interrupted, killed or extended resumes bit for bit."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests import making
from tests.driving import (
    QUIET,
    SMALL,
    TINY,
    TRAIN,
    arrays,
    assert_same,
    before_a_release,
    command,
    history,
    refusal,
    results,
    train,
    wait_for,
)

pytestmark = pytest.mark.slow
LONG = ("trainer.max_steps=300", "trainer.log_every=7", "trainer.evaluate_every=60")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = making.cifar(tmp_path_factory.mktemp("cifar"))
    return (
        f"dataset.root={root}",
        "dataset.val_fraction=0.2",
        *TINY,
        "model.dropout=0.3",
        "aug=mix",
        "trainer.average_decay=0.9",
    )


@pytest.fixture(scope="module")
def unbroken(run, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), *run, *LONG)


def lines(folder):
    path = folder / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def stopped(arguments, when, number):
    with subprocess.Popen([*TRAIN, *arguments], stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: when() or process.poll() is not None)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    return process.returncode


def assert_as_if_unbroken(folder, unbroken):
    for name in ("last", "best"):
        assert_same(arrays(folder, name), arrays(unbroken, name))
    assert history(folder) == history(unbroken)
    assert results(folder) == results(unbroken)


@pytest.mark.parametrize("names", before_a_release(["INT TERM", "USR1 USR2"], but=["INT TERM"]))
def test_each_signal_saves_a_checkpoint_and_the_resumed_run_is_identical(
    run, unbroken, tmp_path, names
):
    start = [f"hydra.run.dir={tmp_path}", *QUIET, *run, *LONG, "resume=auto"]
    step = 0
    for number in (signal.Signals[f"SIG{name}"] for name in names.split()):
        before = lines(tmp_path)
        assert (
            stopped(start, lambda before=before: lines(tmp_path) > before, number) == 128 + number
        )
        found = results(tmp_path)
        assert found["status"] == "interrupted"
        assert step < found["step"] == arrays(tmp_path)["model/optimizer/iteration"]
        step = found["step"]
    command("train", f"resume={tmp_path}")
    assert_as_if_unbroken(tmp_path, unbroken)


def test_a_kill_during_a_save_or_between_saves_loses_nothing(run, unbroken, tmp_path):
    def saving():
        return lines(tmp_path) > 2 and any(tmp_path.glob("checkpoints/.last.npz*"))

    start = [f"hydra.run.dir={tmp_path}", *QUIET, *run, *LONG, "trainer.checkpoint_every=1"]
    assert stopped(start, saving, signal.SIGKILL) == -9
    again = [f"resume={tmp_path}", "trainer.checkpoint_every=1000"]
    assert stopped(again, lambda: lines(tmp_path) > 20, signal.SIGKILL) == -9
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99')
    command("train", f"resume={tmp_path}")
    assert_as_if_unbroken(tmp_path, unbroken)


def test_a_finished_gan_is_extended_bit_for_bit(tmp_path):
    gan = ("dataset=anime_tags", *SMALL["anime_tags"], "trainer.evaluate_every=4")
    straight = train(tmp_path / "straight", *gan, "trainer.max_steps=8")
    extended = train(tmp_path / "extended", *gan, "trainer.max_steps=4")
    command("train", f"resume={extended}", "trainer.max_steps=8")
    assert any(name.startswith("discriminator/optimizer") for name in arrays(straight))
    assert_as_if_unbroken(extended, straight)


def test_overrides_that_would_change_or_overwrite_a_run_are_rejected(
    run, unbroken, tmp_path, capsys
):
    folder = shutil.copytree(unbroken, tmp_path / "moved [é]")
    files = {
        path: path.read_bytes() for path in (folder / ".hydra/config.yaml", folder / "results.json")
    }
    repeated = ("train", f"hydra.run.dir={folder}", *QUIET, *run, *LONG)
    other = making.cifar(tmp_path / "other")
    data = bytearray((other / "data_batch_1.bin").read_bytes())
    data[5000] ^= 1
    (other / "data_batch_1.bin").write_bytes(data)
    resume = ("train", f"resume={folder}")
    for arguments, cause in [
        ((*resume, "seed=1"), "would change seed (0 to 1)"),
        ((*resume, "aug=none"), "aug=mix"),
        ((*resume, "trainer.epochs=99"), "set by trainer.max_steps"),
        ((*resume, "trainer.max_step=400"), "Did you mean trainer.max_steps?"),
        ((*resume, "trainer.max_steps=10"), "cannot end at 10"),
        ((*resume, "trainer.max_steps=400", f"dataset.root={other}"), "not what this run began"),
        (repeated, "holds a run"),
        ((*repeated, "resume=auto", "aug=strong"), "would change aug.mix"),
        (("train", f"resume={tmp_path}"), "not a run folder"),
    ]:
        assert cause in refusal(capsys, *arguments)
    command(*repeated, "resume=auto")
    assert {path: path.read_bytes() for path in files} == files
    command(
        *resume,
        "aug=mix",
        "trainer.max_steps=302",
        f"dataset.root={making.cifar(tmp_path / 'copy')}",
    )
    assert [line["step"] for line in history(folder)][-3:] == [300, 301, 302]


def test_files_from_a_later_release_are_rejected(unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    (folder / "run.json").write_text('{"format": 4}')
    assert "Upgrade" in refusal(capsys, "train", f"resume={folder}")


@pytest.fixture(scope="module")
def killed(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    start = [f"hydra.run.dir={folder}", *QUIET, *run, *LONG, "trainer.checkpoint_every=25"]
    assert stopped(start, lambda: lines(folder) > 20, signal.SIGKILL) == -9
    return folder


def zeroed(path):
    content = path.read_bytes()
    path.write_bytes(content[:3000] + bytes(2000) + content[5000:])


@pytest.mark.parametrize(
    "damage",
    [
        {"last": Path.unlink},
        {"last": zeroed, "previous": lambda path: os.truncate(path, 100)},
    ],
    ids=["removed", "two damaged"],
)
def test_resume_continues_from_the_newest_valid_checkpoint(killed, unbroken, tmp_path, damage):
    folder = shutil.copytree(killed, tmp_path / "run")
    for name, spoil in damage.items():
        spoil(folder / f"checkpoints/{name}.npz")
    sound = {"previous", "best"} - damage.keys()
    step = max(int(arrays(folder, name)["model/optimizer/iteration"]) for name in sound)
    command("train", f"resume={folder}")
    assert re.search(
        rf"Resuming at step {step}, from (previous|best)", (folder / "train.log").read_text()
    )
    assert_as_if_unbroken(folder, unbroken)
    assert len(list(folder.glob("checkpoints/*.damaged"))) == (2 if "previous" in damage else 0)


@pytest.mark.parametrize("spoil", [Path.unlink, zeroed])
def test_resume_without_a_valid_checkpoint_fails_and_changes_no_file(
    killed, run, tmp_path, capsys, spoil
):
    folder = shutil.copytree(killed, tmp_path / "run")
    for path in folder.glob("checkpoints/[!.]*"):
        spoil(path)

    def contents():
        return {
            p: p.read_bytes()
            for p in folder.rglob("*.*")
            if p.is_file() and p.name not in ("train.log", ".lock")
        }

    before = contents()
    assert "no valid checkpoint" in refusal(capsys, "train", f"resume={folder}")
    assert "holds a run" in refusal(capsys, "train", f"hydra.run.dir={folder}", *run)
    assert contents() == before
