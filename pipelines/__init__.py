"""Reproducible image pipelines. Importing this package does not import TensorFlow."""

from pipelines.config.api import load, read_image
from pipelines.errors import DataError, UserError
from pipelines.schema import Kind, Schema

__all__ = ["DataError", "Kind", "Schema", "UserError", "load", "read_image"]
