"""The folder of one run: the paths of its files, and how they are read and written."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from pipelines.core import FieldSpec, Schema, UserError, log
from pipelines.io import storage
from pipelines.io.spreadsheet import write_csv
from pipelines.metrics.estimates import Estimate

RECORD_FORMAT = 3  # the version of run.json
RESULTS_FORMAT = 1  # the version of results.json
BOOTSTRAP_FORMAT = 1
SCORES_FILE = "scores.npz"
BOOTSTRAP_FILE = "bootstrap.json"
# A new run would overwrite files or folders that have these names.
RUN_OUTPUT_NAMES = (
    ".hydra",
    "checkpoints",
    "images",
    "metrics.jsonl",
    "predictions.csv",
    "results.json",
)


@dataclass(frozen=True)
class RunFolder:
    """Reads and writes the files of one run. The folder need not exist yet."""

    path: Path

    @classmethod
    def from_existing(cls, path: str | Path) -> "RunFolder":
        """Return the run folder at a path. Raise UserError if there is no run there."""
        run = cls(Path(path).expanduser().absolute())
        if not run.path.is_dir():
            raise UserError(f"{run.path} does not exist.")
        if not run.is_run:
            inner_run = next(find_runs(run.path), None)
            hint = f" Name one of the runs in it, such as {inner_run.path}." if inner_run else ""
            raise UserError(f"{run.path} is not a run folder: it has no run.json.{hint}")
        return run

    @property
    def config_path(self) -> Path:
        """The path of the run's saved config."""
        return self.path / ".hydra" / "config.yaml"

    @property
    def log_path(self) -> Path:
        """The path of the run's text log."""
        return self.path / "train.log"

    @property
    def metrics_path(self) -> Path:
        """The path of the file that has a line of JSON for each logged step."""
        return self.path / "metrics.jsonl"

    @property
    def examples_path(self) -> Path:
        """The path of the list of examples that the run trained and validated on."""
        return self.path / "examples.csv.gz"

    @property
    def assets_dir(self) -> Path:
        """The folder of dataset files that the run copies for `predict`, such as a font."""
        return self.path / "keepsakes"

    @property
    def model_files_dir(self) -> Path:
        """The folder of files that describe a pretrained network, without its weights."""
        return self.path / "pretrained"

    @property
    def frozen_weights_path(self) -> Path:
        """The path of the weights that all checkpoints share. Only some runs have the file."""
        return self.path / "checkpoints" / "frozen.npz"

    @property
    def is_run(self) -> bool:
        """Whether the folder has both a run.json and a saved config."""
        return (self.path / "run.json").exists() and self.config_path.exists()

    @property
    def keeps_best(self) -> bool:
        """Whether the run saves a best checkpoint, chosen by its validation score."""
        return bool(self.read_record().get("keeps_best", True))

    @property
    def has_progress(self) -> bool:
        """Whether the run ever saved a checkpoint, even if the checkpoints are now gone.

        A run without progress can start again from scratch, and nothing is lost.
        """
        checkpoints = self.path / "checkpoints"
        results = self.read_results() if self.is_run else {}
        saved_paths = set(checkpoints.glob("[!.]*.npz*")) - {self.frozen_weights_path}
        if saved_paths or results.get("step"):
            return True
        was_killed = results.get("status") == "running"
        return was_killed and checkpoints.exists() and not any(checkpoints.glob(".*.partial"))

    def get_parent_examples_path(self, generation: int) -> Path:
        """Return the path of an init_from ancestor's examples. Generation 1 is the parent."""
        return self.path / f"parent-{generation}-examples.csv.gz"

    def list_parent_examples_paths(self) -> list[Path]:
        """Return the paths of the lists of examples of all the run's init_from ancestors."""
        return sorted(self.path.glob("parent-*-examples.csv.gz"))

    def get_checkpoint_path(self, name: str) -> Path:
        """Return the path of the checkpoint with this name, whether or not it exists."""
        return self.path / "checkpoints" / f"{name}.npz"

    def find_checkpoint(self, name: str | None) -> Path:
        """Return the path of a saved checkpoint. Raise UserError if it does not exist.

        With no name, return `best` if there is one, and otherwise `last`. In a run that keeps no
        best checkpoint, `best` means `last` too.
        """
        names = [name] if name else ["best", "last"]
        if not self.keeps_best and name in (None, "best"):
            names = ["last"]
        for candidate in names:
            if self.get_checkpoint_path(candidate).exists():
                return self.get_checkpoint_path(candidate)
        raise UserError(f"{self.path} has no {' or '.join(names)} checkpoint.")

    def check_safe_to_write(self) -> None:
        """Raise UserError if a new run here would overwrite files that no run wrote."""
        conflicts = [name for name in RUN_OUTPUT_NAMES if (self.path / name).exists()]
        if conflicts and not (self.path / "run.json").exists():
            raise UserError(
                f"{self.path} is not a run folder, and a new run would overwrite its "
                f"{conflicts[0]}. Name another folder."
            )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder and hold its lock. Raise UserError if another process has the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        with storage.hold_lock(self.path / ".lock", f"Another process is training in {self.path}."):
            yield

    def read_results(self) -> dict[str, Any]:
        """Return the contents of results.json, or {} if it is missing.

        If the file is damaged, log a warning and return only the status "damaged".
        """
        try:
            return self._read_json("results.json", RESULTS_FORMAT)
        except storage.DamagedFileError:
            # The checkpoint holds the same values, so resuming writes the file again.
            log.warning("%s is damaged. Resume the run to repair it.", self.path / "results.json")
            return {"status": "damaged"}

    def write_results(self, results: Mapping[str, Any]) -> None:
        """Replace results.json with these results."""
        content = {"format": RESULTS_FORMAT, **results}
        storage.write_json(self.path / "results.json", _replace_non_finite(content))

    def update_results(self, **changes: Any) -> None:
        """Change some values in results.json, and keep the rest."""
        self.write_results(self.read_results() | changes)

    def read_record(self) -> dict[str, Any]:
        """Return the contents of run.json, or {} if it is missing.

        The record says how the run was started, and has what is needed to use it without its data.
        """
        return self._read_json("run.json", RECORD_FORMAT)

    def write_record(self, record: Mapping[str, Any]) -> None:
        """Replace run.json with this record, marked with the current format."""
        storage.write_json(self.path / "run.json", {**record, "format": RECORD_FORMAT})

    def read_schema(self) -> Schema:
        """Return the schema that the run trained with. Raise UserError if it never trained."""
        record = self.read_record()
        if "schema" not in record:
            raise UserError(f"{self.path} never started training. {self.log_path} may say why.")
        schema = record["schema"]
        if "kinds" in schema:
            schema["fields"] = _migrate_format_1_fields(schema)
        return TypeAdapter(Schema).validate_python(schema)

    def read_history(self) -> list[dict[str, Any]]:
        """Return the parsed lines of metrics.jsonl. Damaged lines are left out, with a warning."""
        lines = self._read_metric_lines()
        # A killed process can leave the last line unfinished, which does not count as damage.
        num_damaged = sum(values is None for _, values in lines[:-1])
        if num_damaged:
            log.warning(
                "%s has %d damaged line(s), which are left out.", self.metrics_path, num_damaged
            )
        return [values for _, values in lines if values]

    def append_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add one step's metrics to the end of metrics.jsonl."""
        line = json.dumps(_replace_non_finite({"step": step, **metrics}))
        storage.append_bytes(self.metrics_path, f"{line}\n".encode())

    def rewind(self, step: int) -> None:
        """Discard what was logged after a step, so that training can resume from that step.

        Later lines of metrics, and damaged ones, move to metrics.discarded.jsonl. Later pictures
        and half-written checkpoints are deleted.
        """
        kept_lines = []
        discarded_lines = []
        for text, values in self._read_metric_lines():
            line = text.rstrip(b"\n") + b"\n"
            if values and values["step"] <= step:
                kept_lines.append(line)
            else:
                discarded_lines.append(line)
        if discarded_lines:
            storage.append_bytes(self.path / "metrics.discarded.jsonl", b"".join(discarded_lines))
        with storage.open_atomic_file(self.metrics_path) as file:
            file.writelines(kept_lines)

        for _, picture_step, path in self._list_pictures():
            if picture_step > step:
                path.unlink()
        for partial_checkpoint in self.path.glob("checkpoints/.*.partial"):
            partial_checkpoint.unlink()

    def write_picture(self, name: str, step: int, picture: Image.Image) -> None:
        """Save a picture as images/NAME-STEP.png."""
        with storage.open_atomic_file(self.path / "images" / f"{name}-{step:07d}.png") as file:
            picture.save(file, "PNG", compress_level=3)

    def find_latest_pictures(self) -> dict[str, Path]:
        """Return the path of the most recent picture with each name."""
        return {name: path for name, _, path in sorted(self._list_pictures())}

    def read_pictures(self, step: int) -> dict[str, Image.Image]:
        """Return the pictures that were saved at a step, by name."""
        paths = (self.path / "images").glob(f"[!.]*-{step:07d}.png")
        return {path.stem.rpartition("-")[0]: Image.open(path).copy() for path in paths}

    def write_tables(self, tables: Mapping[str, Iterable[Sequence[object]]]) -> None:
        """Write the rows of each table to NAME.csv."""
        for name, rows in tables.items():
            write_csv(self.path / f"{name}.csv", rows)

    def write_scores(self, scores: Mapping[str, np.ndarray]) -> None:
        """Write scores.npz: each validation example's scores, from the weights `predict` uses."""
        # Text is stored as JSON, because NumPy would pickle it or pad every string to the longest.
        text_columns = {
            name: values.tolist() for name, values in scores.items() if values.dtype.kind in "OT"
        }
        arrays: dict[str, Any] = {
            name: values for name, values in scores.items() if name not in text_columns
        }
        encoded_text = np.frombuffer(json.dumps(text_columns).encode(), np.uint8)
        with storage.open_atomic_file(self.path / SCORES_FILE) as file:
            np.savez(file, text=encoded_text, **arrays)

    def read_scores(self) -> dict[str, np.ndarray]:
        """Return each validation example's scores from scores.npz, or {} if it is missing.

        A run has the file once it has finished. Before 0.5.0, only a cross-validation fold or a
        task with tuned thresholds had it.
        """
        path = self.path / SCORES_FILE
        if not path.exists():
            return {}
        try:
            with np.load(path) as archive:
                arrays = dict(archive)
            text_columns = json.loads(arrays.pop("text").tobytes())
        except Exception as error:  # NumPy and zipfile raise many types on damaged files.
            raise storage.DamagedFileError(path, error) from error
        return arrays | {name: np.array(values, object) for name, values in text_columns.items()}

    def write_estimate(self, estimate: Estimate | None) -> None:
        """Write the bootstrap of the best objective to bootstrap.json. None deletes that file."""
        if estimate is None:
            (self.path / BOOTSTRAP_FILE).unlink(missing_ok=True)
            return
        replicates = list(map(_replace_non_finite, estimate.replicates.tolist()))
        content = {"format": BOOTSTRAP_FORMAT, **asdict(estimate), "replicates": replicates}
        storage.write_text(self.path / BOOTSTRAP_FILE, json.dumps(content))

    def read_estimate(self) -> Estimate | None:
        """Return the bootstrap of the best objective, or None if it is missing or damaged."""
        try:
            content = self._read_json(BOOTSTRAP_FILE, BOOTSTRAP_FORMAT)
        except storage.DamagedFileError as error:
            log.warning("%s", error)
            return None
        if not content.pop("format", None):
            return None
        content["replicates"] = np.array(content["replicates"], float)
        return Estimate(**content)

    def _read_metric_lines(self) -> list[tuple[bytes, dict[str, Any] | None]]:
        """Return each line of metrics.jsonl with its parsed values, or with None if damaged."""
        content = self.metrics_path.read_bytes() if self.metrics_path.exists() else b""
        # A truncated line has no newline, so the start of the next record ends a line too.
        lines = re.split(rb'(?<=\n)|(?=\{"step":)', content)
        return [(line, _parse_metric_line(line)) for line in lines if line.strip()]

    def _list_pictures(self) -> Iterator[tuple[str, int, Path]]:
        """Yield the name, step and path of each saved picture."""
        for path in list((self.path / "images").glob("[!.]*.png")):
            name, _, step = path.stem.rpartition("-")
            if step.isdigit():
                yield name, int(step), path

    def _read_json(self, name: str, newest_format: int) -> dict[str, Any]:
        """Return the contents of a versioned JSON file in the folder, or {} if it is missing."""
        path = self.path / name
        return storage.read_versioned_json(path, newest_format) if path.exists() else {}


def find_runs(folder: Path) -> Iterator[RunFolder]:
    """Yield the runs at or under a folder, in sorted order, without searching inside a run."""
    for parent, subfolders, _ in os.walk(folder):
        subfolders.sort()
        run = RunFolder(Path(parent))
        if run.is_run:
            subfolders.clear()
            yield run


def _migrate_format_1_fields(schema: dict[str, Any]) -> dict[str, FieldSpec]:
    """Return the field specs of a format 1 schema, which stored them without their defaults."""
    fields = {}
    for name, kind in schema["kinds"].items():
        spec = schema.get("specs", {}).get(name, {}) | {"kind": kind}
        if kind in ("label", "one_hot"):
            spec["classes"] = schema["classes"]
        declared = TypeAdapter(FieldSpec).validate_python(spec)
        fields[name] = declared.with_defaults(schema["channels"], schema["normalization"])
    return fields


def _parse_metric_line(line: bytes) -> dict[str, Any] | None:
    """Return the values in a line of metrics.jsonl, or None if the line is damaged."""
    try:
        values = json.loads(line)
        return values if isinstance(values["step"], int) else None
    except (ValueError, KeyError, TypeError):
        return None


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None in a value or in nested dicts."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
