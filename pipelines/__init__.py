"""Reproducible image pipelines. Importing this package does not import TensorFlow."""

from pipelines.api import load, open_run, read_image, train
from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Schema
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
