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
    """A file that only gives a setting another value need not explain it again."""
    texts = [path.read_text() for path in PROJECT.glob("conf/**/*.yaml")]
    settings = "".join(re.sub(r"(?s)\nhydra:.*", "\n", text) for text in texts)
    lines = re.findall(r"(?m)^ *(\w+): (\S.*)", settings)
    explained = {key for key, value in lines if " # " in value}
    bare = {key for key, value in lines if "_target_" in value or value[0] != "{"} - explained
    assert bare == {"_target_", "defaults"}
