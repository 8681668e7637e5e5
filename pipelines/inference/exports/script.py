"""Writing an export's predict.py, by joining the modules of `pipelines.standalone`."""

import ast
import inspect
from collections import defaultdict
from importlib import import_module
from itertools import groupby, pairwise
from sys import stdlib_module_names
from typing import NamedTuple

from pipelines import standalone
from pipelines.standalone import export, program
from pipelines.standalone.model import Model
from pipelines.standalone.reading import ImageReader

HEADER = '''"""Runs the model in this folder on images. README.md describes the model.

    python predict.py IMAGE... [--threshold NUMBER] [--tile PIXELS] [--output FOLDER]

It prints a line of JSON for each image. Positions are pixels of the upright original. Masks and
restored images are written as files. From Python:

    from predict import predict
    outputs = predict("photo.jpg", threshold=0.3)

It needs Python 3.10, NumPy, Pillow, and onnxruntime or ai-edge-litert.{reader_note}
"""'''
FOOTER = '''# The model in this folder.


@functools.cache
def load_model(runtime: str | None = None) -> tuple[Model, ImageReader]:
    """Return the model and the reader of its images. `runtime` is "onnx" or "litert"."""
    return load_export(Path(__file__).parent, runtime, {model_class}, {reader_class})


def predict(
    image: ImageSource,
    threshold: Threshold | None = None,
    tile: int | None = None,
    style: str | None = None,
    runtime: str | None = None,
) -> Arrays:
    """Return the predicted arrays for a file, a Pillow image, or [height, width, bands] pixels."""
    model, reader = load_model(runtime)
    return model.predict(reader.read(image), threshold, tile, **model.choose_style(style))


if __name__ == "__main__":
    main(load_model)
'''
RASTER_NOTE = "\nTIFF files, and other files of over 8 bits, need rasterio too."


class Definition(NamedTuple):
    """One statement at a module's top level, such as a function, a class or a constant."""

    module: str
    source: str  # with the comments and the blank lines above it
    defined_names: set[str]
    used_names: set[str]


def build_script(model_class: type[Model], reader_class: type[ImageReader]) -> str:
    """Return the source of a script that holds only the definitions that these classes need."""
    header = HEADER.format(reader_note="" if reader_class is ImageReader else RASTER_NOTE)
    footer = FOOTER.format(model_class=model_class.__name__, reader_class=reader_class.__name__)

    bundle = _Bundle()
    for name in (
        reader_class.__module__,
        model_class.__module__,
        export.__name__,
        program.__name__,
    ):
        bundle.add(name)

    # A definition can use a later one, so the search is repeated until it finds no more.
    used_names = _find_names(ast.parse(footer), ast.Load)
    name_count = 0
    while name_count < len(used_names):
        name_count = len(used_names)
        kept = [item for item in bundle.definitions if item.defined_names & used_names]
        used_names.update(*(definition.used_names for definition in kept))

    sections = [f"{header}\n\n{bundle.format_imports(used_names)}"]
    for module, definitions in groupby(kept, lambda definition: definition.module):
        code = "\n".join(definition.source for definition in definitions).lstrip()
        sections.append(f"# {import_module(module).__doc__}\n\n{code}")
    return "\n\n\n".join([*sections, footer])


class _Bundle:
    """The definitions of several modules, each after those it imports, and their other imports."""

    def __init__(self) -> None:
        """Start with no modules."""
        self.modules: set[str] = set()
        self.definitions: list[Definition] = []
        self.plain_imports: set[str] = set()
        self.imported_names: dict[str, set[str]] = defaultdict(set)

    def add(self, module: str) -> None:
        """Add a module's definitions, after those of any siblings that it imports."""
        if module in self.modules:
            return
        self.modules.add(module)

        source = inspect.getsource(import_module(module))
        lines = source.splitlines()
        for previous, node in pairwise(ast.parse(source).body):  # The first is the docstring.
            if isinstance(node, ast.Import):
                self.plain_imports.update(alias.name for alias in node.names)
            elif not isinstance(node, ast.ImportFrom):
                text = "\n".join(lines[previous.end_lineno : node.end_lineno])
                names = {node.name} if hasattr(node, "name") else _find_names(node, ast.Store)
                self.definitions.append(
                    Definition(module, text, names, _find_names(node, ast.Load))
                )
            elif str(node.module).startswith(standalone.__name__):
                self.add(str(node.module))
            else:
                self.imported_names[str(node.module)].update(alias.name for alias in node.names)

    def format_imports(self, used_names: set[str]) -> str:
        """Return the imports of the used names, each once, with the standard library's first."""
        modules = [name for name in self.plain_imports if name.partition(".")[0] in used_names]
        lines = [f"import {name}" for name in sorted(modules)] + ["import numpy as np"]
        for module, names in sorted(self.imported_names.items()):
            if names & used_names:
                lines.append(f"from {module} import {', '.join(sorted(names & used_names))}")

        standard = [line for line in lines if line.split()[1].split(".")[0] in stdlib_module_names]
        others = [line for line in lines if line not in standard]
        return "\n".join([*standard, "", *others])


def _find_names(code: ast.AST, context: type[ast.expr_context]) -> set[str]:
    """Return the names that some code reads (with `ast.Load`) or assigns (with `ast.Store`)."""
    names = (node for node in ast.walk(code) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}
