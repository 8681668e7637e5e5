"""The tasks, each with its networks, losses, metrics and pictures. One loop trains them all."""

from pipelines.pictures.grid import Tile
from pipelines.tasks.base import Task
from pipelines.tasks.classify import Classify
from pipelines.tasks.detect import Detect
from pipelines.tasks.gan import Gan
from pipelines.tasks.glyph import Glyph
from pipelines.tasks.instances import Instances
from pipelines.tasks.landmarks import Landmarks
from pipelines.tasks.multilabel import Multilabel
from pipelines.tasks.regress import Regress
from pipelines.tasks.restore import Restore
from pipelines.tasks.segment import Segment

__all__ = [
    "Classify",
    "Detect",
    "Gan",
    "Glyph",
    "Instances",
    "Landmarks",
    "Multilabel",
    "Regress",
    "Restore",
    "Segment",
    "Task",
    "Tile",
]
