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
