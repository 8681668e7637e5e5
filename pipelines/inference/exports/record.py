"""Reading export.json, from this release or an earlier one."""

from pathlib import Path
from typing import Any

from pipelines.core import UserError, log
from pipelines.io import outputs, storage

MARKER_FILE = "export.json"
SCRIPT_FILE = "predict.py"
CARD_FILE = "README.md"
# The built-in steps that predict.py can apply, and its methods of resizing.
SCRIPT_STEPS = ("Resize", "ResizeKeepingAspect", "Crop", "Pad")
SCRIPT_METHODS = ("antialias", "bicubic", "area", "nearest")
# Before 0.5.0, only the names of the outputs said what they were. The first match counts.
TYPES_BY_OUTPUT_NAME = {
    "candidates": "boxes",
    "mask": "masks",
    "image": "images",
    "points": "points",
    "tags": "tags",
    "value": "values",
    "probabilities": "classes",
}


def read_export_record(folder: Path) -> dict[str, Any]:
    """Return an export's export.json, with every key that this release writes."""
    if not (folder / MARKER_FILE).is_file():
        raise UserError(f"{folder} is not an export: it has no {MARKER_FILE}.")
    record = storage.read_versioned_json(folder / MARKER_FILE, outputs.FORMAT)
    if "output_type" in record:
        return record
    try:
        return _migrate(record, folder)
    except KeyError as error:
        raise storage.DamagedFileError(folder / MARKER_FILE, f"it lacks {error}") from error


def explain_unknown_steps(steps: list[dict[str, Any]]) -> str | None:
    """Return why predict.py cannot apply an export's preprocessing steps, or None if it can."""
    for step in steps:
        # A user's own step has no settings, whatever its name is.
        is_built_in = step["step"] in SCRIPT_STEPS and step.keys() != {"step", "text"}
        if not is_built_in or step.get("method", "antialias") not in SCRIPT_METHODS:
            return f"its preprocessing cannot be reproduced ({step['text']})"
    return None


def _migrate(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the record of an export from before 0.5.0, with the keys that it lacks.

    It did not store how its images were decoded, so it gets the default settings.
    """
    signature = {"inputs": record["inputs"], "outputs": record["outputs"], "steps": []}
    formats = record.get("formats", {"savedmodel": signature})  # The first release had only that.
    steps = [step for description in formats.values() for step in description["steps"]]

    output_names = record["outputs"]
    types = (kind for name, kind in TYPES_BY_OUTPUT_NAME.items() if name in output_names)
    output_type = next(types, "plain")
    if output_type == "plain" and list(formats) != ["savedmodel"]:
        log.warning(
            "%s has a custom task's outputs, so any positions among them are in the pixels of the "
            "model's input. Export its run again to have that checked.",
            folder,
        )

    image_shape = record["inputs"].get("images", {"shape": [3]})["shape"]
    postprocessing: dict[str, Any] = {}
    if output_type in ("masks", "images"):
        postprocessing["is_framed"] = "style" in record["inputs"]
    return record | {
        "formats": formats,
        "output_type": output_type,
        "postprocessing": postprocessing,
        "reading": {"channels": image_shape[-1], "background": [255, 255, 255]},
        "band_folders": [],
        # A SavedModel alone does not say whether it has steps inside.
        "has_steps": bool(steps) or list(formats) == ["savedmodel"],
        "default_threshold": record.get("threshold"),
        "no_script": explain_unknown_steps(steps),
    }
