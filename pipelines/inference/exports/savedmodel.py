"""Export to a SavedModel, which holds every step from an image of any size to the prediction."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from pipelines.core import UserError
from pipelines.core.runtime import place_on_host
from pipelines.inference.export_model import load_savedmodel
from pipelines.inference.exports.signature import build_weights_module, describe_signature
from pipelines.inference.exports.verifying import check_matches_predict, measure_latency
from pipelines.inference.graph import TaskGraph


def write(graph: TaskGraph, folder: Path) -> dict[str, Any]:
    """Write a SavedModel in the folder, and return its entry for export.json.

    A model whose outputs are ranked rows, such as a detector, is also compared with `predict`.
    """
    try:
        weights = build_weights_module(graph.serve)
        tf.saved_model.save(weights, str(folder), signatures=graph.serve)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise UserError(f"Cannot write the export in {folder.parent}: {cause}.") from error

    with place_on_host():
        network = load_savedmodel(folder)
        if graph.output_type.has_ranked_rows:
            check_matches_predict(network, graph, "a SavedModel")
        latency = measure_latency(network, graph)
    return describe_signature(graph.serve) | {"steps": [], "latency": latency}
