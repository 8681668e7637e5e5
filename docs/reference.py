"""Write reference.md from conf/ and the source: ./dev python docs/reference.py"""

import ast
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from pipelines.commands import COMMANDS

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
    r"|(_|model_dataset|data|transforms|settings|fills_cache|networks|field_class):"
)
INTRODUCTION = """# Reference

This page has every command, setting and public signature. `./dev python docs/reference.py` writes
it from `conf/` and the source. [The first page](index.md#terms) defines terms such as *frame*, the
model's input size."""
SETTINGS_INTRODUCTION = """## Settings

A *config group* is a folder of `conf/`, and `GROUP=NAME` chooses one of its files. `KEY=VALUE`
changes one setting, as in `trainer.epochs=20`.

- Each line below has a setting's default value and, after the `#`, its meaning.
- A file also has the settings of the files in its `defaults` list.
- A line with no comment changes a default that is explained in one of those, or in another group.
- `pipelines train --cfg job` prints the final values for your own overrides."""
PYTHON_INTRODUCTION = """## Python

[Python API and custom classes](extending.md) explains how these fit together. Each class shows only
what it adds to its base class. A method is shown in the class that first defines it."""


def render_page() -> str:
    """Return the whole reference as Markdown."""
    paragraphs = [INTRODUCTION, *_render_commands(), *_render_settings(), *_render_python_api()]
    return "\n\n".join(paragraphs) + "\n"


def _render_commands() -> Iterator[str]:
    """Yield a heading and the help text for each command."""
    yield "## Commands"
    for name, summary in COMMANDS.items():
        function = getattr(importlib.import_module(f"pipelines.commands.{name}"), name)
        yield f"### pipelines {name}"
        # `train` has no docstring, because Hydra prints its help from the main config.
        yield f"```text\n{inspect.getdoc(function) or summary}\n```"


def _render_settings() -> Iterator[str]:
    """Yield every YAML file of conf/, under a heading for its config group."""
    yield SETTINGS_INTRODUCTION
    conf = PROJECT / "conf"
    for folder in [conf, *sorted(filter(Path.is_dir, conf.iterdir()))]:
        yield "### The main config" if folder == conf else f"### {folder.name}="
        for path in sorted(folder.glob("*.yaml")):
            yield f"`{path.relative_to(PROJECT)}`"
            yield f"```yaml\n{path.read_text(encoding='utf-8')}```"


def _render_python_api() -> Iterator[str]:
    """Yield the signatures and docstrings of each package's public classes and functions."""
    from pipelines.inference.predicting import Predicting
    from pipelines.loading.pipeline import Pipeline

    yield PYTHON_INTRODUCTION
    for module_name in ("pipelines", *(f"pipelines.{package}" for package in PACKAGES)):
        module = importlib.import_module(module_name)
        definitions = [getattr(module, name) for name in module.__all__]
        if module_name == "pipelines":
            definitions += [Predicting, Pipeline]
        if module_name == "pipelines.datasets":
            definitions += _find_bases_with_settings(definitions)
        yield f"### {module_name}"
        yield "```python\n" + "\n\n".join(map(_render_outline, definitions)) + "\n```"


def _find_bases_with_settings(datasets: list[type]) -> list[type]:
    """Return the classes from which the datasets inherit settings."""
    bases = dict.fromkeys(base for dataset in datasets for base in dataset.__mro__)
    return [
        base
        for base in bases
        if base not in datasets and dataclasses.is_dataclass(base) and inspect.get_annotations(base)
    ]


def _render_outline(definition: object) -> str:
    """Return the source of a class or function, without bodies and private members."""
    source = inspect.getsource(definition)
    [node] = ast.parse(source).body
    source_lines = source.splitlines()
    outline = _extract_header(node, source_lines)
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            outline += _extract_public_member(member, definition, source_lines)
    return re.sub(r"  # noqa.*", "", "\n".join(outline))


def _extract_public_member(member: ast.stmt, owner: type, source_lines: list[str]) -> list[str]:
    """Return the lines that show a class's field or method, or none if it is internal."""
    is_enum_value = isinstance(member, ast.Assign) and hasattr(owner, "__members__")
    if isinstance(member, ast.AnnAssign) or is_enum_value:
        lines = source_lines[member.lineno - 1 : member.end_lineno]
        return [] if INTERNAL_FIELDS.match(lines[0].strip()) else lines

    if not isinstance(member, ast.FunctionDef) or not PUBLIC_METHODS.fullmatch(member.name):
        return []
    if any(hasattr(base, member.name) for base in owner.__bases__):
        return []
    header = _extract_header(member, source_lines)
    if "property" in map(ast.unparse, member.decorator_list):
        return ["    @property", *header]
    return header


def _extract_header(node: ast.ClassDef | ast.FunctionDef, source_lines: list[str]) -> list[str]:
    """Return the lines of a definition's signature and docstring."""
    first_statement = node.body[0]
    if ast.get_docstring(node):
        return source_lines[node.lineno - 1 : first_statement.end_lineno]

    decorators = getattr(first_statement, "decorator_list", ())
    body_start = min(part.lineno for part in (first_statement, *decorators))
    lines = source_lines[node.lineno - 1 : max(body_start - 1, node.lineno)]
    return [line for line in lines if not line.lstrip().startswith("#")]


if __name__ == "__main__":
    (PROJECT / "docs/reference.md").write_text(render_page(), encoding="utf-8")
