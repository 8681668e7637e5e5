"""Export to a SavedModel, which holds every step from an image of any size to the prediction."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.core.runtime import place_on_host
from pipelines.inference.exports.signature import build_weights_module, describe_signature
from pipelines.inference.exports.verifying import check_matches_predict
from pipelines.inference.serving import Server


def write(server: Server, folder: Path) -> dict[str, Any]:
    """Write a SavedModel in the folder, and return its entry for export.json.

    A model whose outputs are ranked rows, such as a detector, is also compared with `predict`.
    """
    try:
        weights = build_weights_module(server.serve)
        tf.saved_model.save(weights, str(folder), signatures=server.serve)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise UserError(f"Cannot write the export in {folder.parent}: {cause}.") from error

    if server.output_type.has_ranked_rows:
        with place_on_host():
            saved_model = tf.saved_model.load(str(folder))

            def run_export(images: np.ndarray) -> Batch:
                """Run the SavedModel on a batch of images, and return its outputs by name."""
                outputs = saved_model.signatures["serving_default"](images=tf.constant(images))
                return {name: output.numpy() for name, output in outputs.items()}

            check_matches_predict(run_export, server, "a SavedModel")
    return describe_signature(server.serve) | {"steps": []}
