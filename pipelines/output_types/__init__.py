"""The types of output that a task can predict.

An output type writes predictions to files, draws them, merges tiles, averages several runs, and
compares an export with its run.
"""

from pipelines.output_types.base import OutputType
from pipelines.output_types.boxes import BoxesOutput
from pipelines.output_types.dense import ImagesOutput, MasksOutput
from pipelines.output_types.points import PointsOutput
from pipelines.output_types.scores import ScoresOutput, TagScoresOutput
from pipelines.output_types.values import ValuesOutput

__all__ = [
    "BoxesOutput",
    "ImagesOutput",
    "MasksOutput",
    "OutputType",
    "PointsOutput",
    "ScoresOutput",
    "TagScoresOutput",
    "ValuesOutput",
]
