"""Postprocessing for landmarks."""

from pipelines.standalone.common import Arrays
from pipelines.standalone.model import Model
from pipelines.standalone.preprocessing import Placement


class PointLocator(Model):
    """A model that gives `points`, as [count, 2] of x and y."""

    def to_original(self, outputs: Arrays, placement: Placement) -> Arrays:
        """Map the points to the original image's pixels."""
        return outputs | {"points": placement.to_original(outputs["points"])}
