"""The manual's commands run and print what it shows, and its site builds."""

import ast
import contextlib
import importlib
import json
import os
import re
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from pipelines.commands import COMMANDS
from tests.driving import EACH_TASK, PROJECT, TINY, process
from tests.manual import blocks, follow

GUIDES = sorted(PROJECT.glob("docs/guides/*.md"))
TOPICS = [page for page in sorted(PROJECT.glob("docs/*.md")) if "```sh" in page.read_text()]
# What makes each guide's models small.
SMALLER = {
    "classify": ("model.name=hf://timm/resnet18.a1_in1k", "dataset.size=96"),
    "detect": ("model.widths=[4,8]",),
    "folds": TINY,
    "gpu": TINY,
    "instances": ("model.widths=[4,8]",),
    "label": ("model.widths=[4,8]", "trainer.minutes=null"),
    "own-parts": (),
    "restore": ("model.width=4", "model.blocks=1"),
    "satellite": EACH_TASK["segment"][1:],
    "segment": EACH_TASK["segment"][1:],
}
AT_FULL_SIZE = ("ship", "sweep")  # The classes and the verdicts that they show need real training.
SHORT = ("trainer.max_steps=2", "trainer.pictures=0", "logger=none")


def public_names():
    packages = ("datasets", "transforms", "models", "tasks", "training", "tracking")
    names = ("pipelines", *(f"pipelines.{name}" for name in packages))
    return [f"{name}.{each}" for name in names for each in importlib.import_module(name).__all__]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    programs = (PROJECT / "tests/slurm", Path(sys.executable).parent, os.environ["PATH"])
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, programs)))
    return tmp_path


def without_figures(line):
    """The guides show real runs, and these are short ones, in other folders.

    A preset's name counts as a figure, as presets within noise change places with the thread count.
    """
    line = re.sub(r"(?<!\S)aug=\w+(?!\S)", "aug=PRESET", line)
    return re.sub(r"\S*/\S*/\S*|\S*\d\S*|\s+", " ", line).split()


def assert_shown(shown, printed):
    """Each line that is shown was printed. Three dots stand for any words."""
    lines = [" ".join(without_figures(line)) for line in printed.splitlines()]
    shown = re.sub(r"(?m)^(Epoch .*\n)(Epoch .*\n)+", r"\1", shown.replace("\n...\n", "\n"))
    for line in filter(without_figures, shown.replace(".../", "/some/").splitlines()):
        parts = (re.escape(" ".join(without_figures(part))) for part in line.split("..."))
        assert any(map(re.compile(".*".join(parts)).fullmatch, lines)), (
            f"{line}\nis not in\n{printed}"
        )


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_prints_the_lines_that_it_shows(page, empty_folder, capfd):
    def shortened(arguments):
        if page.stem in AT_FULL_SIZE:
            return arguments
        own = SMALLER[page.stem]
        return [*arguments, *{"train": [*own, *SHORT], "doctor": own}.get(arguments[0], [])]

    names, printed = {}, ""
    for block in blocks(page):
        if block.language == "text":
            assert_shown(block.text, printed)
        else:
            with contextlib.redirect_stderr(sys.stdout):  # in their order
                follow(block, names, shortened)
            printed = "".join(capfd.readouterr())
    assert_all_made(page)


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("page", TOPICS, ids=lambda page: page.stem)
def test_a_topic_pages_commands_write_their_outputs(page, empty_folder, own_cache):
    for block in blocks(page):
        if block.language == "sh":
            follow(block, {}, lambda words: [*words, *TINY * (words[0] == "train")])
    assert_all_made(page)


def assert_all_made(page):
    """Every output that a command names is there, and every run has finished with its metrics."""
    commands = "".join(block.text for block in blocks(page) if block.language == "sh")
    usual = {"preview": "outputs/preview.png", "check": "outputs/check.json"}
    named = re.findall(r"(?:output|hydra\.\w+\.dir)=(\S+)", commands)
    named += [
        usual[verb] for verb in re.findall(r"(?m)pipelines (preview|check)(?!.*output=)", commands)
    ]
    runs = [json.loads(path.read_text()) for path in Path().rglob("results.json")]
    assert named or runs
    assert [name for name in named if not os.path.getsize(name)] == []
    assert len(runs) >= len(re.findall(r"pipelines train (?!.*(?:resume=[^a]|--cfg))", commands))
    assert all(run["status"] == "finished" and run["objective"] in run["metrics"] for run in runs)


@pytest.mark.release
@pytest.mark.slow
def test_the_notebook_runs(empty_folder, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for cell in json.loads((PROJECT / "examples/notebook.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names["settings"] += [*TINY, "trainer.epochs=2"]
    assert names["page"].exists()
    assert (empty_folder / "outputs/notebook/export/saved_model.pb").exists()


def test_the_readmes_five_commands_are_those_of_a_guide():
    five = blocks(PROJECT / "README.md")[1].text.splitlines()
    assert len(five) == 5
    assert set(five) <= set((PROJECT / "docs/guides/classify.md").read_text().splitlines())


def test_the_example_project_is_what_its_guide_writes(empty_folder):
    for block in blocks(PROJECT / "docs/guides/own-parts.md"):
        if block.file:
            follow(block, {})
    example = PROJECT / "examples/own_project"
    written = sorted(Path().glob("conf/*/*.yaml"))
    assert [example / path for path in written] == sorted(example.glob("conf/*/*.yaml"))
    assert all(path.read_text() == (example / path).read_text() for path in written)
    assert Path("shapes.py").read_text().strip() in (example / "shapes.py").read_text()


def test_each_documented_error_message_is_in_the_source():
    trees = (ast.parse(path.read_text()) for path in PROJECT.glob("pipelines/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    source = "\n".join(str(node.value) for node in nodes)
    listed = re.findall(r"(?m)^\| `(.*?)` \|", (PROJECT / "docs/errors.md").read_text())
    assert len(listed) > 20
    assert [message for message in listed if message not in source] == []


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link(tmp_path):
    shutil.copytree(PROJECT / "docs", tmp_path / "docs")
    shutil.copy(PROJECT / "zensical.toml", tmp_path)
    built = process(sys.executable, "-m", "zensical", "build", "--strict", cwd=tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr


def test_the_navigation_lists_every_page():
    navigation = tomllib.loads((PROJECT / "zensical.toml").read_text())["project"]["nav"]
    pages = {str(page.relative_to(PROJECT / "docs")) for page in PROJECT.glob("docs/**/*.md")}
    assert set(re.findall(r"[\w/-]+\.md", str(navigation))) == pages


def test_the_readme_links_to_files_that_exist():
    targets = re.findall(r"\]\(([^)#]+)", (PROJECT / "README.md").read_text())
    assert len(targets) > 20
    assert [target for target in targets if not (PROJECT / target).exists()] == []


def test_the_reference_is_current_and_has_the_public_surface():
    page = (PROJECT / "docs/reference.md").read_text()
    current = runpy.run_path(str(PROJECT / "docs/reference.py"))["render_page"]()
    assert page == current, "Run: ./dev python docs/reference.py"
    defined = re.findall(r"(?m)^(?:class|def|### pipelines) (\w+)", page)
    assert {*(name.rpartition(".")[2] for name in public_names()), *COMMANDS} <= set(defined)
    assert all(path.read_text() in page for path in PROJECT.glob("conf/**/*.yaml"))


def test_each_extra_is_in_the_manual():
    extras = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    listed = re.findall(r"(?m)^\| (`.*?`) \|", (PROJECT / "docs/install.md").read_text())
    assert {*re.findall(r"\w+", " ".join(listed)), "dev"} == set(extras["optional-dependencies"])


def test_every_setting_has_a_comment_where_it_is_defined():
    """Each file that makes an object explains every setting that it introduces."""
    shared = "".join(path.read_text() for path in PROJECT.glob("conf/*/_*.yaml"))
    for path in PROJECT.glob("conf/**/*.yaml"):
        text, group = re.sub(r"(?s)\nhydra:.*", "\n", path.read_text()), path.parent.name
        if group in ("experiment", "debug", "sweep") or (
            "_self_]\n" in text and "_target_" not in text
        ):
            continue  # these only give other values to settings defined elsewhere
        if "@package _global_" in text:
            text = "".join(re.findall(rf"(?m)^(?:{group}|aug):.*\n(?: .*\n)*", text))
        for key, value in re.findall(r"(?m)^ *(\w+): (\S.*)", text):
            is_explained = " # " in value or re.search(rf"(?m)^ *{key}: .* # ", shared)
            assert is_explained or key in ("_target_", "defaults"), f"{path}: {key}"
