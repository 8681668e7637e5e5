"""Reproducible image pipelines. Importing this package does not import TensorFlow."""

import importlib.util
from typing import TYPE_CHECKING, Any

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Schema

if TYPE_CHECKING:
    from pipelines.api import load, open_export, open_run, read_image, train
    from pipelines.inference.export_model import Export
    from pipelines.inference.run import Run

__all__ = [
    "DataError",
    "Export",
    "FieldSpec",
    "Kind",
    "Run",
    "Schema",
    "UserError",
    "load",
    "open_export",
    "open_run",
    "read_image",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import the API or a subpackage on first use, so that loader workers start without them."""
    if name in __all__:
        return getattr(importlib.import_module("pipelines.api"), name)
    is_public_name = name.isidentifier() and not name.startswith("_")
    if is_public_name and importlib.util.find_spec(f"pipelines.{name}"):
        return importlib.import_module(f"pipelines.{name}")
    raise AttributeError(f"module 'pipelines' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Return the public names, which include those that are imported lazily."""
    return __all__
