"""An export folder: one checkpoint, in as many formats as were asked for."""

import importlib.util
import shutil
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pipelines.core.errors import UserError, missing_extra
from pipelines.core.names import on_one_line
from pipelines.inference.trained import metadata
from pipelines.io import outputs, storage

if TYPE_CHECKING:
    from pipelines.inference.serving import Server

Format = Literal["savedmodel", "onnx", "litert"]
MARKER = "export.json"
NEEDED = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}


def require_possible(format: str, quantize: str | None) -> None:
    if format not in get_args(Format):
        raise UserError(f"There is no format={format}. Give {', '.join(get_args(Format))}.")
    if quantize and (quantize, format) != ("int8", "litert"):
        raise UserError("Only format=litert can be quantized, and only with quantize=int8.")
    if not all(map(importlib.util.find_spec, NEEDED.get(format, ()))):
        raise UserError(missing_extra(f"format={format}", format))


def export(
    server: "Server", place: Path, format: str, quantize: str | None, overwrite: bool
) -> None:
    """A new format joins those that the folder has of the same weights."""
    models, schema = server.models, server.task.schema
    if quantize and models[1:]:
        raise UserError("quantize=int8 takes one run: several have no unseen data in common.")
    contents = (each.checkpoint.path.read_bytes() for each in models)
    weights = storage.digest(chain(contents, [models[0].overrides]))
    earlier: dict[str, Any] = {}
    if (place / MARKER).exists():
        earlier = storage.read_versioned_json(place / MARKER, outputs.FORMAT)
    formats = earlier["formats"] if earlier.get("weights") == weights else {}
    joins = bool(formats) and format not in formats
    with outputs.output_folder(place, MARKER, overwrite or joins) as folder:
        # What is there stays as it is, since the user may have edited it.
        for name in outputs.written_files(place, MARKER, earlier) if formats else ():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(place / name, folder / name)
        # Imported late, as it may lack its extra.
        write = importlib.import_module(f"{__package__}.{format}").write
        formats[format] = write(server, folder, **{"quantize": True} if quantize else {})
        names = schema.output_names
        if not (joins or models[1:]):
            server.task.network.save(folder / "model.keras")
        if names and not joins:
            lines = (f"{on_one_line(name)}\n" for name in names)
            storage.write_text(folder / "classes.txt", "".join(lines))
        main = formats.get("savedmodel", formats[format])
        normalization = schema.fields[schema.images[0]].normalization
        about = {
            **{key: main[key] for key in ("inputs", "outputs", "steps")},
            "classes": names,
            "keras_input": {"shape": schema.image_shape, "normalization": normalization},
            **({"raster": asdict(schema.raster)} if schema.raster else {}),
            "weights": weights,
            "formats": formats,
        }
        storage.write_json(folder / MARKER, metadata(models) | server.task.tuned | about)
