"""What a task predicts. Its type writes files, draws, merges tiles, averages and compares."""

from pipelines.output_types.base import OutputType
from pipelines.output_types.boxes import Boxes
from pipelines.output_types.dense import Images, Masks
from pipelines.output_types.points import Points
from pipelines.output_types.scores import Scores, TagScores
from pipelines.output_types.values import Values

__all__ = ["Boxes", "Images", "Masks", "OutputType", "Points", "Scores", "TagScores", "Values"]
