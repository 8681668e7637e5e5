"""Writing a predictor as a SavedModel."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from pipelines.core.errors import UserError
from pipelines.core.schema import Batch
from pipelines.runs.predictor import Predictor
from pipelines.system import storage


def export(predictor: Predictor, folder: Path) -> dict[str, Any]:
    """Returns its description."""
    network, schema = predictor.task.network, predictor.task.schema
    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    try:
        tf.saved_model.save(module, str(folder), signatures=predictor.serve)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise UserError(f"Cannot write the export in {folder.parent}: {cause}.") from error
    network.save(folder / "model.keras")
    if schema.output_names:
        storage.write_text(folder / "classes.txt", "".join(f"{c}\n" for c in schema.output_names))
    normalization = schema.fields[schema.images[0]].normalization
    return predictor.trained.metadata() | {
        "inputs": _described(predictor.inputs),
        "outputs": _described(predictor.serve.structured_outputs),
        "classes": schema.output_names,
        "keras_input": {"shape": schema.image_shape, "normalization": normalization},
    }


def _described(specs: Batch) -> dict[str, Any]:
    return {k: {"shape": v.shape.as_list(), "dtype": v.dtype.name} for k, v in specs.items()}
