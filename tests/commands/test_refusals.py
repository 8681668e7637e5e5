"""A wrong command line gets a short error message, and leaves the user's files alone."""

import sys
import tomllib

import pytest

from pipelines.commands import COMMANDS
from tests.driving import PROJECT, TINY, command, process, refusal

QUICK = [
    ("train batchsize=3", "Did you mean batch_size?"),
    ("train epochs=3", "Did you mean trainer.epochs?"),
    ("train dataset.crop_size=3", "not a setting of what you chose"),
    ("train lr=0.1", "Did you mean optimizer.learning_rate?"),
    ("train trainer.colour=3", "trainer.colour. `--cfg job` lists the available settings."),
    ("train optimizer.name=adam", "optimizer.name. `--cfg job` lists the available settings."),
    ("train dataset.path=a", "dataset.path. `--cfg job` lists the available settings."),
    ("train traner.epoch=3", "Did you mean trainer.epochs?"),
    ("train trainer.batch_size=3", "Did you mean batch_size?"),
    ("train --epochs 3", "Write trainer.epochs=VALUE"),
    ("train --batch-size=3", "Write batch_size=VALUE"),
    ("train dataset=cifra", "Did you mean cifar?"),
    ("train aug=heavy", "color_distort, flip, jitter, large_crop, light"),
    ("train trainer.epochs=0", "trainer.epochs=0 is not valid"),
    ("train trainer.epochs=ten", "integer"),
    ("train loader.cache=maybe", "'auto'"),
    ("train +trainer.epoch=1", "Did you mean epochs?"),
    ("train dataset.root=nowhere", "nowhere does not exist"),
    ("train seed=0,1", "Add -m"),
    ("train dataset cifar", "KEY=VALUE"),
    ("train seed=(", "Cannot read"),
    ("train seed=${nothing}", "nothing"),
    ("train resume=nowhere", "does not exist"),
    ("train resume=.", "not a run folder"),
    ("train --config-dir nowhere", "not a folder"),
    ("train resume=auto", "hydra.run.dir"),
    ("train logger=null", "logger=none"),
    ("train ~trainer", "cannot be removed"),
    ("trian", "Did you mean train?"),
    ("evaluate", "run=... is missing"),
    ("export run=. checkpoint=first", "'best' or 'last'"),
    ("report run=outputs/none", "does not exist"),
    ("cache claer=true", "Did you mean clear?"),
    ("prepare dataset=mnist output=x", "Expected: cifar, "),
]
AFTER_TENSORFLOW = [
    ("train task=restore", "task=restore needs batches with input, target"),
    ("train dataset=anime_faces task=classify", "use task=gan"),
    ("train model=dcgan", "choose a Backbone: airbench, plain_encoder, pretrained"),
    ("train dataset=edof_pairs optimizer=muon", "Use optimizer=adamw"),
    ("train dataset=landmarks model=quick_net", "Use model=small_resnet"),
    ("train task.objective=val/acuracy", "Did you mean val/accuracy?"),
    ("train logger._target_=argparse.Namespace", "must be a subclass of Logger"),
    ("train task.class_weights=[0,0,0,0,0,0,0,0,0,0]", "all 0"),
    ("train dataset.channels=2", "1 or 3"),
    ("train aug=strong aug.erase.probability=2", "aug.erase.probability=2 is not valid"),
    ("train optimizer.learning_rate=-1", "optimizer.learning_rate=-1"),
    ("train trainer.accumulate=5", "does not divide"),
    ("train trainer.strategy=multi_worker", "TF_CONFIG"),
    ("train init_from=nowhere", "does not exist"),
    ("train hydra.run.dir=/dev/null/run", "Not a directory"),
    ("prepare dataset=fonts output=x", "input=... is missing"),
]


@pytest.mark.parametrize(
    ("line", "cause"),
    QUICK + [pytest.param(*case, marks=pytest.mark.slow) for case in AFTER_TENSORFLOW],
)
def test_a_wrong_command_line_gets_a_short_message(tmp_path, monkeypatch, capsys, line, cause):
    monkeypatch.chdir(tmp_path)
    message = refusal(capsys, *line.split())
    assert cause in message
    assert len(message.partition("Usage")[0].splitlines()) <= 2


@pytest.mark.slow
def test_help_config_and_early_errors_do_not_import_tensorflow(tmp_path):
    lines = (
        [f"{verb} --help" for verb in COMMANDS] + ["train --cfg job"] + [line for line, _ in QUICK]
    )
    code = f"""
import contextlib, sys
from pipelines.commands import main
for line in {lines}:
    with contextlib.suppress(SystemExit):
        main(line.split())
    assert "tensorflow" not in sys.modules, line
"""
    done = process(sys.executable, "-c", code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert all(f"Usage: pipelines {verb}" in done.stdout for verb in COMMANDS)


def test_a_typo_prints_one_line_and_leaves_no_run_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        command("train", "batch_size=abc")
    assert (
        capsys.readouterr().err
        == "Error: batch_size=abc is not valid. Expected: a valid integer.\n"
    )
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize("name", ["cifar", "landmarks", "anime_faces", "fonts"])
def test_a_root_one_level_too_high_suggests_the_subfolder(tmp_path, capsys, name):
    for file in ("data_batch_1.bin", "train.txt", "a.tfrecords", "train-tfrecords-output"):
        (tmp_path / "mine").mkdir(exist_ok=True)
        (tmp_path / "mine" / file).touch()
    message = refusal(capsys, "preview", f"dataset={name}", f"dataset.root={tmp_path}")
    assert "Did you mean a folder in it: mine?" in message


def test_version_and_help_print_the_version_and_the_config_folder(capsys):
    command("--version")
    with pytest.raises(SystemExit):
        command("train", "--help")
    printed = capsys.readouterr().out
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert f"image-pipelines {project['version']}" in printed
    assert str(PROJECT / "conf") in printed


def test_a_second_main_config_is_rejected(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("{}")
    assert "Move it into experiment/" in refusal(capsys, "train", "--config-dir", tmp_path)


def test_a_full_disk_error_names_the_file(tmp_path, capsys):
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "metrics.discarded.jsonl").symlink_to("/dev/full")
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n')
    with pytest.raises(SystemExit):
        command("train", f"hydra.run.dir={tmp_path}", *TINY)
    assert "discarded.jsonl: No space left on device. Free some" in capsys.readouterr().err


def test_train_and_cache_clear_leave_unrelated_files_alone(tmp_path, own_cache, capsys):
    mine = [tmp_path / "project/images/cat-001.png", own_cache / "samples/mine/notes.txt"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.touch()
    assert "is not a run folder" in refusal(
        capsys, "train", f"hydra.run.dir={tmp_path / 'project'}"
    )
    command("cache", "clear=true")
    assert all(path.exists() for path in mine)
