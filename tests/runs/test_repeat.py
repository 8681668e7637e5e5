"""repeat=RUN_FOLDER gives the same run as the command that a user would otherwise have typed."""

import shutil

import pytest

import pipelines
from pipelines.config import repeating
from pipelines.config.composing import compose
from tests import making
from tests.driving import PROJECT, TINY, arrays, assert_same, command, refusal, train

pytestmark = pytest.mark.slow
SETTINGS = ("model.dropout=0.2", "aug=strong", "aug.erase.probability=0.9", "trainer.max_steps=3")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    making.cifar(folder / "a, ${b} é")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return train(folder / "run", "dataset.root=a, ${b} é", *TINY, *SETTINGS)


def config_of(run, *changes):
    return compose(*repeating.expand_overrides([f"repeat={run}", *changes], None))


def test_repeat_without_changes_gives_identical_weights(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("train", f"repeat={run}", "hydra.run.dir=ours")
    shutil.copytree(run, "copy")
    command(
        "train", "--config-path", "copy/.hydra", "--config-name", "config", "hydra.run.dir=hydras"
    )
    pipelines.train(f"repeat={tmp_path / 'ours'}", folder="python")
    for name in ("ours", "hydras", "python"):
        assert_same(arrays(tmp_path / name), arrays(run))
        assert pipelines.open_run(name).config == pipelines.open_run(run).config


@pytest.mark.parametrize(
    ("changes", "lost"),
    [
        (["seed=3", "task.objective=val/loss"], ()),
        (["aug=flip"], ("aug.erase.probability=0.9",)),
        (["model=resnet18", "optimizer=sgd"], TINY[:2]),
        (["task=gan"], (*TINY[:2], "model.dropout=0.2")),
    ],
)
def test_overrides_act_as_if_added_to_the_original_command(run, changes, lost):
    first = [f"dataset.root={run.parent / 'a, ${b} é'}", "logger=none", "trainer.pictures=0"]
    kept = [each for each in (*TINY, *SETTINGS) if each not in lost]
    assert config_of(run, *changes) == compose([*first, *kept, *changes])


def test_saved_config_takes_precedence_over_the_original_command(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    command("train", f"resume={copy}", "trainer.max_steps=4", "trainer.log_every=2")
    saved = copy / ".hydra/config.yaml"
    saved.write_text(saved.read_text().replace("padding: 4", "padding: 1"))
    assert config_of(copy) == pipelines.open_run(copy).config
    assert config_of(copy, "aug=mix")["trainer"]["log_every"] == 2


@pytest.mark.parametrize("name", ["image_folder", "anime_tags", "pretrained"])
def test_repeat_of_an_old_release_run_gets_no_newer_defaults(name):
    def stated(config):
        return {
            k: stated(v) if isinstance(v, dict) else v for k, v in config.items() if v is not None
        }

    run = PROJECT / "tests/released/format_1" / name
    assert stated(config_of(run, "seed=0")) == stated(pipelines.open_run(run).config)


@pytest.mark.release
def test_repeat_works_in_a_sweep(run, tmp_path, capsys):
    command("train", "-m", f"repeat={run}", "aug=choice(none)", f"hydra.sweep.dir={tmp_path}")
    assert [path.parent.name for path in tmp_path.glob("*/run.json")] == ["aug=none"]
    assert "not a run folder" in refusal(capsys, "train", f"repeat={tmp_path}")
