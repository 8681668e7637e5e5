"""A SavedModel, which holds every step from an image of any size to the answer."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.core.runtime import on_host
from pipelines.inference.exports.signature import described, with_weights
from pipelines.inference.exports.verifying import require_agreement
from pipelines.inference.serving import Server


def write(server: Server, folder: Path) -> dict[str, Any]:
    try:
        tf.saved_model.save(with_weights(server.serve), str(folder), signatures=server.serve)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise UserError(f"Cannot write the export in {folder.parent}: {cause}.") from error
    if server.output_type.has_ranked_rows:
        with on_host():
            loaded = tf.saved_model.load(str(folder))

            def run(images: np.ndarray) -> Batch:
                found = loaded.signatures["serving_default"](images=tf.constant(images))
                return {name: each.numpy() for name, each in found.items()}

            require_agreement(run, server, "a SavedModel")
    return described(server.serve) | {"steps": []}
