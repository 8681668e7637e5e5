"""Reproducible image pipelines. Importing this package does not import TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Schema

if TYPE_CHECKING:
    from pipelines.api import load, open_run, read_image, train
    from pipelines.runs.run import Run

__all__ = [
    "DataError",
    "FieldSpec",
    "Kind",
    "Run",
    "Schema",
    "UserError",
    "load",
    "open_run",
    "read_image",
    "train",
]


def __getattr__(name: str) -> Any:
    """The API is imported when it is first used, so that a loader's worker starts without it."""
    if name not in __all__:
        raise AttributeError(f"module 'pipelines' has no attribute {name!r}")
    return getattr(importlib.import_module("pipelines.api"), name)


def __dir__() -> list[str]:
    return __all__
