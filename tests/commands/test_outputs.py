"""Only one process writes an output folder at a time, and overwriting keeps the user's files."""

import json
import os
import subprocess
import sys
import time

import pytest

from pipelines import UserError
from pipelines.io.outputs import open_output_folder
from tests import making
from tests.driving import TINY, command, refusal, train


@pytest.mark.slow
def test_only_one_of_two_concurrent_prepares_writes_the_output(tmp_path):
    for number in range(300):
        making.save(tmp_path / f"in/{number}.png", making.noise(64, 64, 3, seed=number))
    words = ["prepare", "dataset=anime_faces", f"input={tmp_path}/in", f"output={tmp_path}/out"]
    both = [subprocess.Popen([sys.executable, "-m", "pipelines", *words]) for _ in range(2)]
    assert sorted(each.wait() for each in both) == [0, 1]
    [shard] = tmp_path.glob("out/*.tfrecords")
    assert len(list(making.tf.data.TFRecordDataset(str(shard)))) == 300


@pytest.mark.slow
def test_export_and_predict_reject_a_folder_that_another_process_is_writing(tmp_path, capsys):
    run = f"run={train(tmp_path / 'run', *TINY, 'trainer.max_steps=1')}"
    image = f"input={making.save(tmp_path / 'a.png', making.noise(8, 8, 3))}"
    with open_output_folder(tmp_path / "out", "theirs.json", overwrite=False) as theirs:
        (theirs / "theirs.json").write_text("{}")
        for words in (("export", run), ("predict", run, image)):
            message = refusal(capsys, *words, f"output={tmp_path / 'out'}", "overwrite=true")
            assert "Another process is writing" in message
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["theirs.json"]


def test_overwriting_keeps_added_files_and_recovers_from_a_killed_process(tmp_path, capsys):
    making.save(tmp_path / "in/a.png", making.noise(8, 8, 3))
    words = ("prepare", "dataset=anime_faces", f"input={tmp_path}/in", f"output={tmp_path}/out")
    command(*words)
    (tmp_path / "out/notes").mkdir()
    (tmp_path / "out/notes/mine.txt").write_text("mine")
    (tmp_path / "out").rename(tmp_path / ".out.old")  # where a kill between two renames leaves it
    assert "exists" in refusal(capsys, *words)
    for _ in range(2):
        command(*words, "overwrite=true")
    assert (tmp_path / "out/notes/mine.txt").read_text() == "mine"
    assert json.loads((tmp_path / "out/prepared.json").read_text())["count"] == 1


def written(path, files, overwrite=True):
    with open_output_folder(path, "made.json", overwrite) as folder:
        for name in (*files, "made.json"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("{}")
    return sorted(str(each.relative_to(path)) for each in path.rglob("*.*"))


@pytest.mark.parametrize("marker", [None, {"files": ["made.json", "sub"]}, {}], ids=str)
def test_overwriting_keeps_added_files_at_any_depth_and_deletes_stale_outputs(tmp_path, marker):
    out = tmp_path / "out"
    written(out, ["sub/a.png", "sub/stale.png"])
    if marker is not None:  # as earlier releases wrote it
        (out / "made.json").write_text(json.dumps({"format": 1, **marker}))
    (out / "sub/deep").mkdir()
    for name in ("sub/notes.txt", "sub/deep/mine.png"):
        (out / name).write_text("mine")
        os.utime(out / name, (0, time.time() + 9 if name.endswith("png") else 0))
    expected = ["made.json", "sub/a.png", "sub/deep/mine.png", "sub/notes.txt"]
    assert written(out, ["sub/a.png"]) == written(out, ["sub/a.png"]) == expected


def test_edited_or_added_files_are_never_replaced_silently(tmp_path):
    out = tmp_path / "out"
    written(out, ["a.csv"])
    written(out, ["a.csv"], "unedited")
    (out / "a.csv").write_text("[]")
    with pytest.raises(UserError, match=r"a\.csv has been edited.*overwrite=true"):
        written(out, ["a.csv"], "unedited")
    (out / "b.csv").write_text("mine")
    with pytest.raises(UserError, match=r"b\.csv was not written by this command"):
        written(out, ["a.csv", "b.csv"])
    assert [(out / name).read_text() for name in ("a.csv", "b.csv")] == ["[]", "mine"]
