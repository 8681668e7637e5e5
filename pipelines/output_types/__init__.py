"""The types of output that a task can predict.

An output type writes predictions to files, draws them, averages several runs, and compares an
export with its run. It also names the model class that postprocesses them.
"""

from collections.abc import Collection

from pipelines.output_types.base import OutputType
from pipelines.output_types.boxes import BoxesOutput
from pipelines.output_types.dense import ImagesOutput, MasksOutput
from pipelines.output_types.instances import InstancesOutput
from pipelines.output_types.points import PointsOutput
from pipelines.output_types.scores import ScoresOutput, TagScoresOutput
from pipelines.output_types.values import ValuesOutput

__all__ = [
    "BoxesOutput",
    "ImagesOutput",
    "InstancesOutput",
    "MasksOutput",
    "OutputType",
    "PointsOutput",
    "ScoresOutput",
    "TagScoresOutput",
    "ValuesOutput",
]

# The names by which export.json knows the types.
OUTPUT_TYPES: dict[str, type[OutputType]] = {
    "plain": OutputType,
    "classes": ScoresOutput,
    "tags": TagScoresOutput,
    "values": ValuesOutput,
    "points": PointsOutput,
    "boxes": BoxesOutput,
    "images": ImagesOutput,
    "masks": MasksOutput,
    "instances": InstancesOutput,
}


def get_type_name(output_type: type[OutputType]) -> str:
    """Return the name of an output type, or of the built-in type that a user's extends."""
    names = {built_in: name for name, built_in in OUTPUT_TYPES.items()}
    return next(names[base] for base in output_type.__mro__ if base in names)


def infer_output_type(output_names: Collection[str], is_dense: bool) -> type[OutputType]:
    """Return the output type of a task that names none, from the names of its outputs."""
    if "mask" in output_names:
        return MasksOutput
    if is_dense:
        return ImagesOutput
    if "points" in output_names:
        return PointsOutput
    if "probabilities" in output_names:
        return ScoresOutput
    return OutputType
