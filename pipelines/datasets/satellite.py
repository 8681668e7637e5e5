"""The satellite dataset: image_masks with a built-in sample of GeoTIFFs."""

from pipelines.datasets.image_masks import ImageMasks


class Satellite(ImageMasks):
    """The same as `ImageMasks`, with a built-in sample of GeoTIFFs."""
