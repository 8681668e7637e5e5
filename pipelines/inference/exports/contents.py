"""Writing one format of an export, with the script, the card and the record that describe it."""

import importlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipelines.core import log
from pipelines.inference.dataset_inputs import get_band_folders
from pipelines.inference.exports import script_check
from pipelines.inference.exports.card import build_card
from pipelines.inference.exports.record import (
    CARD_FILE,
    MARKER_FILE,
    SCRIPT_FILE,
    explain_unknown_steps,
)
from pipelines.inference.exports.script import build_script
from pipelines.inference.graph import TaskGraph
from pipelines.inference.scored_export import describe_scoring
from pipelines.inference.trained import build_output_metadata
from pipelines.io import storage
from pipelines.output_types import OUTPUT_TYPES, get_type_name
from pipelines.standalone.rasters import RasterReader, WhiteLevelReader
from pipelines.standalone.reading import ImageReader


def write_format(
    graph: TaskGraph, folder: Path, format: str, quantize: bool, earlier_record: dict[str, Any]
) -> dict[str, Any]:
    """Write a format's model, predict.py and README.md, and return the contents of export.json.

    `earlier_record` is that of the formats that the folder already has, if any.
    """
    # The format's module is imported only now, because it may need an optional package.
    format_module = importlib.import_module(f"{__package__}.{format}")
    description = format_module.write(graph, folder)
    formats = earlier_record.get("formats", {}) | {format: description}
    record = _describe_model(graph, formats.get("savedmodel", description)) | {"formats": formats}

    record["no_script"] = earlier_record.get("no_script")
    if format != "savedmodel":
        record["no_script"] = _write_script(graph, folder, format, record)
    if quantize:
        description |= format_module.quantize(graph, folder)
        if not record["no_script"]:
            description["difference"] = _check_int8_script(graph, folder)

    storage.write_text(folder / CARD_FILE, build_card(graph, folder, record))
    return record


def _describe_model(graph: TaskGraph, main_format: dict[str, Any]) -> dict[str, Any]:
    """Return the part of export.json that describes the model's inputs, outputs and classes."""
    schema = graph.task.schema
    normalization = schema.fields[schema.image_names[0]].normalization
    postprocessing = graph.describe_postprocessing()
    if "tile_margin" in postprocessing:
        postprocessing["tile_margin"] = postprocessing["tile_margin"]()

    record = build_output_metadata(graph.models) | graph.task.tuned
    if "thresholds" in record or len(set(graph.task.thresholds)) > 1:
        record["thresholds"] = graph.task.thresholds.tolist()  # task.threshold may change some.
    record |= {key: main_format[key] for key in ("inputs", "outputs", "steps")}
    record |= {
        "classes": schema.output_names,
        "keras_input": {"shape": schema.image_shape, "normalization": normalization},
        "output_type": get_type_name(type(graph.output_type)),
        "postprocessing": postprocessing,
        "default_threshold": graph.task.get_threshold(),
        "reading": _describe_reading(graph)[1],
        "band_folders": [folder.as_posix() for folder in get_band_folders(graph.dataset)],
        "has_steps": graph.image_loader.geometry.changes_pixels,
    }
    record["scoring"] = describe_scoring(graph.models)
    if schema.raster:
        record["raster"] = asdict(schema.raster)
    return record


def _describe_reading(graph: TaskGraph) -> tuple[type[ImageReader], dict[str, Any]]:
    """Return the script's class that reads files as the run does, and that class's settings."""
    decoder = graph.image_loader.get_decoder()
    settings = {name: getattr(decoder, name) for name in ("channels", "exif", "background")}
    if decoder.raster:
        raster = {
            key: getattr(decoder.raster, key) for key in ("form", "bands", "window", "nodata")
        }
        return RasterReader, settings | {"raster": raster, "nodata": decoder.nodata}
    if decoder.tf1:  # Only a SavedModel can use this, through `pipelines predict`.
        settings["tf1"] = True
    if decoder.white_level:
        return WhiteLevelReader, settings | {"white_level": decoder.white_level}
    return ImageReader, settings


def _write_script(
    graph: TaskGraph, folder: Path, format: str, record: dict[str, Any]
) -> str | None:
    """Write predict.py if it agrees with the run. Otherwise log why not, and return that reason."""
    if "images" not in graph.input_specs or not graph.input_specs.keys() <= {"images", "style"}:
        reason: str | None = "the model takes other inputs than an image"
    elif record["reading"].get("tf1"):
        reason = "Pillow cannot decode images as dataset.compat=tf1 does"
    else:
        reason = explain_unknown_steps(record["formats"][format]["steps"])

    if not reason:
        model_class = OUTPUT_TYPES[record["output_type"]].model_class
        reader_class, _ = _describe_reading(graph)
        storage.write_text(folder / SCRIPT_FILE, build_script(model_class, reader_class))
        storage.write_json(folder / MARKER_FILE, record)
        reason = _check_script(graph, folder, format, record["formats"][format])

    if reason:
        (folder / SCRIPT_FILE).unlink(missing_ok=True)
        log.warning(
            "The export has no %s, because %s. %s lists the inputs and the preprocessing.",
            SCRIPT_FILE,
            reason,
            MARKER_FILE,
        )
    return reason


def _check_script(
    graph: TaskGraph, folder: Path, format: str, description: dict[str, Any]
) -> str | None:
    """Return why the script does not give the run's predictions, or None if it does."""
    try:
        name, difference = script_check.measure_script_difference(folder, format, graph)
    except script_check.ScriptError as error:
        return f"the script failed on test images ({error})"
    if difference > script_check.SCRIPT_TOLERANCE:
        return f"the script's `{name}` would differ from the run's, on images of other sizes"

    description["difference"] = difference
    log.info(
        "%s agrees with the run on %d images of different sizes and orientations, within %.1e.",
        SCRIPT_FILE,
        len(script_check.TEST_IMAGES),
        difference,
    )
    return None


def _check_int8_script(graph: TaskGraph, folder: Path) -> float:
    """Return how far the script is from the run in int8, and warn if that is too far.

    The script itself was checked in float32. It is kept, so that the int8 model can be judged.
    """
    name, difference = script_check.measure_script_difference(folder, "litert", graph)
    if difference > script_check.INT8_TOLERANCE:
        log.warning(
            "In int8, `%s` differs from the run's by %.2f of its range on test images, which is "
            "over %g. Check the int8 model on your own images, or leave quantize= out.",
            name,
            difference,
            script_check.INT8_TOLERANCE,
        )
    return difference
