"""The export folder, which holds one checkpoint in as many formats as were asked for."""

import importlib.util
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pipelines.core import Schema
from pipelines.core.errors import UserError, describe_missing_extra
from pipelines.core.names import to_single_line
from pipelines.inference.trained import TrainedModel, build_output_metadata
from pipelines.io import outputs, storage

if TYPE_CHECKING:
    from pipelines.inference.serving import Server

ExportFormat = Literal["savedmodel", "onnx", "litert"]
MARKER_FILE = "export.json"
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
    server: "Server", output: Path, format: str, quantize: str | None, overwrite: bool
) -> None:
    """Write the model to `output` in one format, with export.json, classes.txt and model.keras.

    If the folder already has other formats of the same weights, the new format is added to them.
    """
    models = server.models
    schema = server.task.schema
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
        if formats:
            # The existing files are copied unchanged, since the user may have edited them.
            for name in outputs.list_written_files(output, MARKER_FILE, earlier_record):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(output / name, folder / name)

        # The format's module is imported only now, because it may need an optional package.
        format_module = importlib.import_module(f"{__package__}.{format}")
        options = {"quantize": True} if quantize else {}
        formats[format] = format_module.write(server, folder, **options)

        if not adds_format and not is_ensemble:
            server.task.network.save(folder / "model.keras")
        if not adds_format and schema.output_names:
            lines = [f"{to_single_line(name)}\n" for name in schema.output_names]
            storage.write_text(folder / "classes.txt", "".join(lines))

        main_format = formats.get("savedmodel", formats[format])
        record = build_output_metadata(models) | server.task.tuned
        record |= _describe_model(schema, main_format)
        record |= {"weights": weights_digest, "formats": formats}
        storage.write_json(folder / MARKER_FILE, record)


def _hash_weights(models: Sequence[TrainedModel]) -> str:
    """Return a hash of the models' checkpoint files and overrides."""
    checkpoints = (model.checkpoint.path.read_bytes() for model in models)
    return storage.compute_digest(chain(checkpoints, [models[0].overrides]))


def _describe_model(schema: Schema, main_format: dict[str, Any]) -> dict[str, Any]:
    """Return the part of export.json that describes the model's inputs, outputs and classes."""
    normalization = schema.fields[schema.image_names[0]].normalization
    description = {key: main_format[key] for key in ("inputs", "outputs", "steps")}
    description["classes"] = schema.output_names
    description["keras_input"] = {"shape": schema.image_shape, "normalization": normalization}
    if schema.raster:
        description["raster"] = asdict(schema.raster)
    return description
