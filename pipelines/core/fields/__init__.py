"""A `FieldSpec` says what a field is. Its `Field` checks, stores, batches, warps and draws it."""

from pipelines.core.fields.base import Field, FieldSpec, Kind, NormalizationName
from pipelines.core.fields.image import Image
from pipelines.core.fields.mask import Mask
from pipelines.core.fields.points import Points

__all__ = ["Field", "FieldSpec", "Image", "Kind", "Mask", "NormalizationName", "Points"]
