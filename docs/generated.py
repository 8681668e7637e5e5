"""MkDocs hooks that bring in text from outside docs/, so that each text has one source."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from pipelines.commands import VERBS

PROJECT = Path(__file__).parents[1]
FROM_THE_TOP = {"README.md": "index.md"} | {
    name: name for name in ("CONTRIBUTING.md", "CHANGELOG.md")
}


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name, page in FROM_THE_TOP.items():
        text = (PROJECT / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    for marker, parts in {"<!-- commands -->": _commands, "<!-- settings -->": _settings}.items():
        if marker in markdown:
            markdown = markdown.replace(marker, "\n\n".join(parts()))
    return markdown


def _commands() -> Iterator[str]:
    for verb, summary in VERBS.items():
        function = getattr(importlib.import_module(f"pipelines.commands.{verb}"), verb)
        yield f"### pipelines {verb}"
        # Hydra prints the help of `train`, from the main config below.
        yield f"```text\n{inspect.getdoc(function) or summary}\n```"


def _settings() -> Iterator[str]:
    conf = PROJECT / "conf"
    for folder in [conf, *sorted(filter(Path.is_dir, conf.iterdir()))]:
        yield "### The main config" if folder == conf else f"### {folder.name}="
        for path in sorted(folder.glob("*.yaml")):
            text = path.read_text(encoding="utf-8")
            yield f'```yaml title="{path.relative_to(PROJECT)}"\n{text}```'
