"""Types and helpers that every package shares. The most used names can be imported from here."""

from pipelines.core.crops import Crop
from pipelines.core.errors import (
    DataError,
    UserError,
    catch_data_error,
    format_suggestion,
    log,
    report,
    warn,
)
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.geometry import Frame, Size
from pipelines.core.schema import Batch, Example, Schema
from pipelines.core.settings import Fraction, Probability

__all__ = [
    "Batch",
    "Crop",
    "DataError",
    "Example",
    "FieldSpec",
    "Fraction",
    "Frame",
    "Kind",
    "Probability",
    "Schema",
    "Size",
    "UserError",
    "catch_data_error",
    "format_suggestion",
    "log",
    "report",
    "warn",
]
