"""The fields of an example, such as its image, mask, points and boxes.

A `FieldSpec` declares a field. The matching `Field` validates, batches, warps and draws its values.
"""

from pipelines.core.fields.base import Field, FieldSpec, Kind, NormalizationName
from pipelines.core.fields.image import Image
from pipelines.core.fields.mask import Mask
from pipelines.core.fields.points import PointsField

__all__ = ["Field", "FieldSpec", "Image", "Kind", "Mask", "NormalizationName", "PointsField"]
