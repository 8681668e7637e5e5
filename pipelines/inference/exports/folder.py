"""The export folder, which holds one checkpoint in as many formats as were asked for."""

import importlib.util
import shutil
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pipelines.core import log
from pipelines.core.errors import UserError, describe_missing_extra
from pipelines.core.names import to_single_line
from pipelines.inference.exports.record import CARD_FILE, MARKER_FILE, SCRIPT_FILE
from pipelines.inference.trained import TrainedModel
from pipelines.io import outputs, storage

if TYPE_CHECKING:
    from pipelines.inference.graph import TaskGraph

ExportFormat = Literal["savedmodel", "onnx", "litert"]
REQUIRED_MODULES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}


def check_export_options(format: str, quantize: str | None) -> None:
    """Raise UserError if the format is unknown, cannot be quantized or lacks its packages."""
    formats = get_args(ExportFormat)
    if format not in formats:
        raise UserError(f"There is no format={format}. Choose one of: {', '.join(formats)}.")
    if quantize and (format != "litert" or quantize != "int8"):
        raise UserError("Only format=litert can be quantized, and only with quantize=int8.")
    if not all(importlib.util.find_spec(module) for module in REQUIRED_MODULES.get(format, ())):
        raise UserError(describe_missing_extra(f"format={format}", format))


def export(
    graph: "TaskGraph", output: Path, format: str, quantize: str | None, overwrite: bool
) -> None:
    """Write the model to `output` in one format, with its script, its card and its other files.

    If the folder already has other formats of the same weights, the new format is added to them.
    """
    models = graph.models
    schema = graph.task.schema
    is_ensemble = len(models) > 1
    if quantize and is_ensemble:
        raise UserError(
            "quantize=int8 takes a single run, because several runs have no unseen data in common."
        )

    weights_digest = _hash_weights(models)
    earlier_record: dict[str, Any] = {}
    if (output / MARKER_FILE).exists():
        earlier_record = storage.read_versioned_json(output / MARKER_FILE, outputs.FORMAT)
    formats = earlier_record["formats"] if earlier_record.get("weights") == weights_digest else {}
    adds_format = bool(formats) and format not in formats

    with outputs.open_output_folder(output, MARKER_FILE, overwrite or adds_format) as folder:
        earlier_files = []
        if earlier_record:
            earlier_files = outputs.list_written_files(output, MARKER_FILE, earlier_record)
        if formats:
            # The existing files are copied unchanged, since the user may have edited them.
            for name in earlier_files:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(output / name, folder / name)

        # This is imported only now, because it imports TensorFlow.
        from pipelines.inference.exports import contents

        record = contents.write_format(
            graph, folder, format, bool(quantize), earlier_record if formats else {}
        )
        if not adds_format and not is_ensemble:
            graph.task.network.save(folder / "model.keras")
        if not adds_format and schema.output_names:
            lines = [f"{to_single_line(name)}\n" for name in schema.output_names]
            storage.write_text(folder / "classes.txt", "".join(lines))

        for name in (SCRIPT_FILE, CARD_FILE):
            if (output / name).exists() and name not in earlier_files:
                log.warning("%s is your own file, so it is kept in place of ours.", output / name)
                (folder / name).unlink(missing_ok=True)
            elif adds_format and outputs.is_edited(output, MARKER_FILE, earlier_record, name):
                log.warning("%s has been edited, so it is kept as it is.", output / name)
                shutil.copy2(output / name, folder / name)
        storage.write_json(folder / MARKER_FILE, record | {"weights": weights_digest})


def _hash_weights(models: Sequence[TrainedModel]) -> str:
    """Return a hash of the models' checkpoint files and overrides."""
    checkpoints = (model.checkpoint.path.read_bytes() for model in models)
    return storage.compute_digest(chain(checkpoints, [models[0].overrides]))
