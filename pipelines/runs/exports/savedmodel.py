"""A SavedModel, which holds every step from an image of any size to the answer."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from pipelines.core import UserError
from pipelines.runs.exports.signature import described, with_weights
from pipelines.runs.serving import Server


def write(server: Server, folder: Path) -> dict[str, Any]:
    try:
        tf.saved_model.save(with_weights(server.serve), str(folder), signatures=server.serve)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise UserError(f"Cannot write the export in {folder.parent}: {cause}.") from error
    return described(server.serve) | {"steps": []}
