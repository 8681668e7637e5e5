"""The fields of an example, such as its image, mask, points and boxes.

A `FieldSpec` declares a field. The matching `Field` validates, batches, warps and draws its values.
"""

from pipelines.core.fields.base import Field, FieldSpec, Kind, NormalizationName
from pipelines.core.fields.image import ImageField
from pipelines.core.fields.mask import MaskField
from pipelines.core.fields.points import PointsField

__all__ = [
    "Field",
    "FieldSpec",
    "ImageField",
    "Kind",
    "MaskField",
    "NormalizationName",
    "PointsField",
]
