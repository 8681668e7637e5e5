"""The manual's quick commands run, and its links lead somewhere."""

import re
import shlex

import pytest

from tests.driving import PROJECT, command

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def quick_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    return [words[1:] for words in lines if words[:1] == ["pipelines"]]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(quick_commands, PAGES)), ids=lambda page: page.name)
def test_quick_commands(page, tmp_path, monkeypatch, own_cache):
    monkeypatch.chdir(tmp_path)
    for arguments in quick_commands(page):
        command(*arguments)
    assert any((tmp_path / "outputs").iterdir())


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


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
