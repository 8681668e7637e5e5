"""Writes reference.md from conf/ and the source: ./dev python docs/reference.py"""

import ast
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from pipelines.commands import VERBS

PROJECT = Path(__file__).parents[1]
PACKAGES = ("datasets", "transforms", "models", "tasks", "metrics", "training", "tracking")
PUBLIC_METHODS = re.compile(
    "checkpoint|results|history|config|classes|model|evaluate|predict|export|write_.*"
    "|batches|count|steps_per_epoch|fields|read|preprocessing|fit|frame|decode_and_fit|features"
    "|matrices|parameters|recolour|apply|objection|uniform|normal|bernoulli|integer"
    "|build|losses|score|build_metrics|summarize|baselines|picture|serve"
    "|measure|compute|start|log|log_mistakes|finish"
)
INTERNAL_FIELDS = re.compile(
    r"(?!fields|needs|stage)\w+: ClassVar"
    r"|(_|data|transforms|settings|fills_cache|networks|field_class):"
)
OPENING = """# Reference

Every command, setting and public signature. `./dev python docs/reference.py` writes this page from
`conf/` and the source."""
SETTINGS = """## Settings

A *group* is a folder of `conf/`, and `GROUP=NAME` chooses one of its files. `KEY=VALUE` changes one
setting, as in `trainer.epochs=20`. Each line below has a setting's default and, after the `#`, its
meaning. A file also takes the settings of those that its `defaults` list names, and a line with no
comment changes a default that is explained there or in another group.
`pipelines train --cfg job` prints the values that your own choices come to."""
PYTHON = """## Python

[Extending](extending.md) explains how these fit together. A class shows what it adds to its base,
and a method is shown where it is first defined."""


def page() -> str:
    return "\n\n".join([OPENING, *_commands(), *_settings(), *_python()]) + "\n"


def _commands() -> Iterator[str]:
    yield "## Commands"
    for verb, summary in VERBS.items():
        function = getattr(importlib.import_module(f"pipelines.commands.{verb}"), verb)
        yield f"### pipelines {verb}"
        # Hydra prints the help of `train`, from the main config below.
        yield f"```text\n{inspect.getdoc(function) or summary}\n```"


def _settings() -> Iterator[str]:
    yield SETTINGS
    conf = PROJECT / "conf"
    for folder in [conf, *sorted(filter(Path.is_dir, conf.iterdir()))]:
        yield "### The main config" if folder == conf else f"### {folder.name}="
        for path in sorted(folder.glob("*.yaml")):
            yield f"`{path.relative_to(PROJECT)}`"
            yield f"```yaml\n{path.read_text(encoding='utf-8')}```"


def _python() -> Iterator[str]:
    from pipelines.loading.pipeline import Pipeline

    yield PYTHON
    for name in ("pipelines", *(f"pipelines.{each}" for each in PACKAGES)):
        module = importlib.import_module(name)
        public = [getattr(module, each) for each in module.__all__]
        if name == "pipelines":
            public.append(Pipeline)
        if name == "pipelines.datasets":
            public += _bases_with_settings(public)
        outlines = map(_outline, public)
        yield f"### {name}"
        yield "```python\n" + "\n\n".join(outlines) + "\n```"


def _bases_with_settings(datasets: list[type]) -> list[type]:
    """Return the classes from which the datasets inherit settings."""
    bases = dict.fromkeys(base for dataset in datasets for base in dataset.__mro__)
    return [
        base
        for base in bases
        if base not in datasets and dataclasses.is_dataclass(base) and inspect.get_annotations(base)
    ]


def _outline(public: object) -> str:
    """Its source, without its bodies and its private parts."""
    lines = (source := inspect.getsource(public)).splitlines()
    [node] = ast.parse(source).body

    def head(own: ast.AST) -> list[str]:
        first, has_words = own.body[0], ast.get_docstring(own)
        start = min([first.lineno, *(d.lineno for d in getattr(first, "decorator_list", ()))])
        found = lines[
            own.lineno - 1 : first.end_lineno if has_words else max(start - 1, own.lineno)
        ]
        return [line for line in found if has_words or not line.lstrip().startswith("#")]

    shown = head(node)
    for each in node.body if isinstance(node, ast.ClassDef) else ():
        is_new = not any(hasattr(base, getattr(each, "name", "")) for base in public.__bases__)
        if isinstance(each, ast.AnnAssign) or (
            isinstance(each, ast.Assign) and hasattr(public, "__members__")
        ):
            if not INTERNAL_FIELDS.match(lines[each.lineno - 1].strip()):
                shown += lines[each.lineno - 1 : each.end_lineno]
        elif isinstance(each, ast.FunctionDef) and PUBLIC_METHODS.fullmatch(each.name) and is_new:
            is_property = "property" in map(ast.unparse, each.decorator_list)
            shown += ["    @property"] * is_property + head(each)
    return re.sub(r"  # noqa.*", "", "\n".join(shown))


if __name__ == "__main__":
    (PROJECT / "docs/reference.md").write_text(page(), encoding="utf-8")
