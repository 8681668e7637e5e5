"""Composing configs: config groups, a user's own configs, and saved configs."""

import dataclasses
import shutil
from collections import defaultdict

import hydra
import pytest
from pydantic import TypeAdapter

import pipelines
from pipelines.config import Origin, saved
from pipelines.config.composing import CONF, compose
from pipelines.config.instantiate import import_target, resolve_type_hints
from pipelines.config.launching import make_job_folder_name
from pipelines.tracking.run_folder import RunFolder
from tests.driving import command


@pytest.mark.parametrize(
    ("overrides", "task", "model"),
    [
        ([], "Classify", "SmallResNet"),
        (["dataset=fonts"], "Glyph", "StyleUNet"),
        (["task=gan"], "Gan", "DCGAN"),
        (["dataset=landmarks", "model=resnet50"], "Landmarks", "ResNet"),
        (["experiment=lfpw"], "Landmarks", "SmallResNet"),
        (["experiment=deblur"], "Restore", "Restorer"),
        (["experiment=glyphs"], "Glyph", "StyleUNet"),
        (["experiment=anime_gan"], "Gan", "DCGAN"),
        (["experiment=finetune"], "Classify", "Pretrained"),
    ],
)
def test_the_dataset_picks_the_task_and_the_task_the_model(overrides, task, model):
    config = compose(overrides)
    assert [config[key]["_target_"].split(".")[-1] for key in ("task", "model")] == [task, model]


def test_user_config_overrides_built_in_config_of_the_same_name(tmp_path, capsys):
    folder = tmp_path / "my conf, é"
    (folder / "schedule").mkdir(parents=True)
    (folder / "schedule/linear.yaml").write_text("_target_: mine.Linear")
    assert compose(["schedule=linear"], folder)["schedule"] == {"_target_": "mine.Linear"}
    assert compose([], folder) == compose([])
    command("train", "--config-dir", folder, "schedule=linear", "--cfg", "job", "-p", "schedule")
    assert "mine.Linear" in capsys.readouterr().out


def test_config_path_and_config_dir_work_together(tmp_path, capsys):
    copy = shutil.copytree(CONF, tmp_path / "copy")
    (copy / "optimizer/copied.yaml").write_text("_target_: copied.Optimizer")
    (tmp_path / "own/schedule").mkdir(parents=True)
    (tmp_path / "own/schedule/own.yaml").write_text("_target_: own.Schedule")
    folders = ("--config-path", copy, "--config-dir", tmp_path / "own")
    command("train", *folders, "optimizer=copied", "schedule=own", "--cfg", "job")
    printed = capsys.readouterr().out
    assert "copied.Optimizer" in printed
    assert "own.Schedule" in printed


def test_aug_presets_keep_drop_or_extend_the_dataset_recipe():
    recipe = compose(["aug=standard"])["aug"]["recipe"]
    assert list(recipe) == ["shift", "flip"]
    assert compose(["aug=none"])["aug"] == {"recipe": None}
    assert compose(["aug=flip"])["aug"] == {"recipe": None, "flip": recipe["flip"]}
    mix = compose(["aug=mix"])["aug"]
    assert (mix.keys(), mix["recipe"]) == ({"recipe", "policy", "erase", "mix"}, recipe)


def test_load_works_inside_another_hydra_app(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert pipelines.load("batch_size=7").batch_size == 7
        assert hydra.compose("theirs").answer == 42


@pytest.mark.parametrize("text", ["${seed}", "\\${a}\\", "it's, [é] = <b>", "1e3", "a: #b"])
def test_special_characters_survive_saving_and_reading_a_config(tmp_path, text):
    config = compose([f"logger.name={text}"])
    saved.write_config(RunFolder(tmp_path), config, Origin())
    assert saved.read_config(RunFolder(tmp_path)) == config
    assert config["logger"]["name"] == text


def test_run_saved_without_a_newer_setting_can_resume():
    old, new = compose([]), compose(["trainer.epochs=20"])
    del old["trainer"]["accumulate"]
    assert saved.apply_resume_changes(old, new, ["trainer.epochs=20"])["trainer"]["epochs"] == 20


def test_sweep_jobs_with_path_values_get_safe_and_unique_folder_names():
    names = {
        make_job_folder_name(f"dataset.root={root}") for root in ("a/b", "a_b", "a b", "x" * 300)
    }
    assert len(names) == 4
    assert all("/" not in name and len(name) < 200 for name in names)


@pytest.mark.slow
def test_every_experiment_composes_and_can_be_overridden():
    for path in CONF.glob("experiment/*.yaml"):
        assert compose([f"experiment={path.stem}"]) != compose([])
        assert compose([f"experiment={path.stem}", "aug=none"])["aug"] == {"recipe": None}


def test_the_direction_follows_the_objective():
    assert compose([])["task"]["direction"] == "maximize"
    assert compose(["task.objective=val/loss"])["task"]["direction"] == "minimize"


@pytest.mark.slow
def test_class_defaults_match_the_yaml_defaults():
    """If several YAML files name the same class, at least one must match its defaults."""
    differences = defaultdict(list)
    for group in ("dataset", "model", "task", "optimizer", "schedule"):
        for path in CONF.glob(f"{group}/[!_]*.yaml"):
            node = compose([f"{group}={path.stem}"])[group]
            kind, hints = import_target(node, group), resolve_type_hints(import_target(node, group))
            own = {
                each.name: (each.default, TypeAdapter(hints[each.name]).validate_python(value))
                for each in dataclasses.fields(kind)
                if each.default is not dataclasses.MISSING
                and each.name in node
                and each.name != "direction"
                for value in [node[each.name]]
            }
            differences[kind].append({k: v for k, v in own.items() if v[0] != v[1]})
    assert {kind: found for kind, found in differences.items() if all(found)} == {}
