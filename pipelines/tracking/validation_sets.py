"""What a run was scored on, which decides the runs that it can be ranked against."""

import csv
import gzip
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pipelines.io import storage
from pipelines.io.roots import list_roots
from pipelines.tracking.run_folder import RunFolder

# These settings change what the same files are scored against, or how. Each has its usual value.
SCORING_SETTINGS = {
    "dataset.scale": 1,
    "dataset.blur": 0,
    "dataset.noise": None,
    "dataset.whole_images": True,
    "dataset.ignore_index": None,
    "dataset.mask_threshold": None,
    "task.luma": False,
    "task.shave": 0,
    "task.eye_corners": None,
    "task.failure_threshold": 0.08,
}
FOLD_KEYS = ("dataset.folds", "dataset.group_column")
NAME, SPLIT, _, IMAGE, LABELS, FILES = range(6)  # the columns of examples.csv.gz


@dataclass(frozen=True)
class ValidationSet:
    """The examples that a run validated on. For a fold, they are those of all the folds."""

    root: str
    conditions: str  # the values of the scoring and fold settings, as overrides
    is_sample: bool
    is_folded: bool
    # The rest is unknown if the run failed before it read its data, or is of format 1.
    count: int | None = None
    contents: str | None = None  # a hash of the examples' files and labels
    names: str | None = None  # a hash of their names and labels
    # Hashes of the contents can be compared only if this is equal and not None.
    hashing: object = None

    def matches(self, other: "ValidationSet") -> bool:
        """Return whether two runs were scored on the same examples, in the same way."""
        if self.conditions != other.conditions:
            return False
        if self.contents and self.contents == other.contents:
            return True
        if self.hashing is not None and self.hashing == other.hashing:
            return False
        return (self.root, self.names) == (other.root, other.names)

    def __str__(self) -> str:
        """Describe the examples, as in "153 val examples of /data/pets"."""
        count = "the" if self.count is None else f"{self.count:,}"
        text = f"{count} examples in folds" if self.is_folded else f"{count} val examples"
        if self.root and not self.is_sample:
            text += f" of {self.root}"
        return f"{text} ({self.conditions})" if self.conditions else text


def read_validation_set(run: RunFolder) -> ValidationSet:
    """Return what a run was scored on, as far as its folder says."""
    record = run.read_record()
    config = _read_config(run)
    is_folded = bool(_get_setting(config, "dataset.folds"))
    conditions = _describe_conditions(config, is_folded)

    summary = record.get("validation", {})
    if "data" in record and not summary:  # Earlier releases did not store it.
        with suppress(OSError, EOFError, ValueError, IndexError, StopIteration, zlib.error):
            summary = summarize_examples(run.examples_path, config)
    if not summary:
        summary = {"names": record.get("fingerprint")}

    # A built-in sample's folder differs between machines, so its dataset's name stands for it.
    is_sample = run.read_results().get("data") == "sample"
    roots = ", ".join(list_roots(_get_setting(config, "dataset.root")))
    root = roots or record["origin"]["choices"].get("dataset") or ""
    hashing = record["data"]["sampling"] if summary.get("has_files") else None
    known = {key: summary.get(key) for key in ("count", "contents", "names")}
    return ValidationSet(root, conditions, is_sample, is_folded, hashing=hashing, **known)


def summarize_examples(path: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return the count and the hashes of the validation examples in a run's examples.csv.gz."""
    is_folded = bool(_get_setting(config, "dataset.folds"))
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        reader = csv.reader(file)
        header = next(reader)
        rows = [row for row in reader if is_folded or row[SPLIT] == "val"]

    # A fold's examples that dataset.limit leaves unused have no hash, so only names can match.
    is_hashed = bool(rows) and not (is_folded and _get_setting(config, "dataset.limit"))
    # The first file is the image. Its other files, such as a mask, are labels too.
    contents = sorted((row[IMAGE], row[LABELS], *row[FILES + 1 :]) for row in rows)
    return {
        "count": len(rows),
        "contents": storage.compute_digest(contents) if is_hashed else None,
        "names": storage.compute_digest(sorted((row[NAME], row[LABELS]) for row in rows)),
        # An example with no file is hashed by its pixels, which depend on the input size.
        "has_files": len(header) > FILES and is_hashed,
    }


def _describe_conditions(config: dict[str, Any], is_folded: bool) -> str:
    """Return the scoring and fold settings that have unusual values, as overrides."""
    usual_values = SCORING_SETTINGS | dict.fromkeys(FOLD_KEYS if is_folded else ())
    if "crop" in config.get("dataset", {}):  # For photographs, `scale` only sets the input's size.
        del usual_values["dataset.scale"]
    values = {key: _get_setting(config, key) for key in usual_values}
    return " ".join(
        f"{key}={value}" for key, value in values.items() if value not in (None, usual_values[key])
    )


def _read_config(run: RunFolder) -> dict[str, Any]:
    """Return a run's saved config as it is written, or an empty one if it is damaged."""
    with suppress(yaml.YAMLError, ValueError):
        config = yaml.safe_load(run.config_path.read_bytes())
        if isinstance(config, dict):
            return config
    return {}


def _get_setting(config: dict[str, Any], key: str) -> Any:
    """Return the value of a key such as dataset.folds, or None if the config lacks it."""
    group, name = key.split(".")
    return (config.get(group) or {}).get(name)
