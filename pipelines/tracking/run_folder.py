"""The files of one run."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from pipelines.core import FieldSpec, Schema, UserError, log
from pipelines.io import storage
from pipelines.io.spreadsheet import write_csv

FORMAT = 3  # of run.json
RESULTS_FORMAT = 1
SCORES = "scores.npz"
WRITTEN = (".hydra", "checkpoints", "images", "metrics.jsonl", "predictions.csv", "results.json")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        run = cls(Path(path).expanduser().absolute())
        if not run.path.is_dir():
            raise UserError(f"{run.path} does not exist.")
        if not run.is_run:
            inside = next(find_runs(run.path), None)
            hint = f" Name one of the runs in it, such as {inside.path}." if inside else ""
            raise UserError(f"{run.path} is not a run folder: it has no run.json.{hint}")
        return run

    @property
    def config(self) -> Path:
        return self.path / ".hydra" / "config.yaml"

    @property
    def is_run(self) -> bool:
        return (self.path / "run.json").exists() and self.config.exists()

    def require_own(self) -> None:
        """A new run must not write over what something else put here."""
        theirs = [name for name in WRITTEN if (self.path / name).exists()]
        if theirs and not (self.path / "run.json").exists():
            raise UserError(f"{self.path} has {theirs[0]} but is no run. Name another folder.")

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def examples(self) -> Path:
        return self.path / "examples.csv.gz"

    def parent_examples(self, generation: int) -> Path:
        """Return the examples file of an init_from ancestor. Generation 1 is the parent."""
        return self.path / f"parent-{generation}-examples.csv.gz"

    @property
    def keeps_best(self) -> bool:
        return bool(self.record().get("keeps_best", True))

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.npz"

    def chosen_checkpoint(self, name: str | None) -> Path:
        """With no name: the best, or the last where nothing could choose one."""
        names = [name] if name else ["best", "last"]
        if not self.keeps_best and name in (None, "best"):
            names = ["last"]
        if found := [self.checkpoint(each) for each in names if self.checkpoint(each).exists()]:
            return found[0]
        raise UserError(f"{self.path} has no {' or '.join(names)} checkpoint.")

    @property
    def assets(self) -> Path:
        return self.path / "keepsakes"

    @property
    def model_files(self) -> Path:
        """The files that describe a pretrained network, without its weights."""
        return self.path / "pretrained"

    @property
    def has_progress(self) -> bool:
        """Whether it ever saved, even if the checkpoints are gone. Before that, nothing is lost."""
        folder, results = self.path / "checkpoints", self.results() if self.is_run else {}
        if any(folder.glob("[!.]*.npz*")) or results.get("step"):
            return True
        was_killed = results.get("status") == "running"
        return was_killed and folder.exists() and not any(folder.glob(".*.partial"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with storage.locked(self.path / ".lock", f"Another process is training in {self.path}."):
            yield

    def results(self) -> dict[str, Any]:
        try:
            return self._read("results.json", RESULTS_FORMAT)
        except storage.Damaged:  # the checkpoint holds the same, so a resume writes it again
            log.warning("%s is damaged. Resume the run to mend it.", self.path / "results.json")
            return {"status": "damaged"}

    def write_results(self, results: Mapping[str, Any]) -> None:
        stamped = {"format": RESULTS_FORMAT, **results}
        storage.write_json(self.path / "results.json", _finite(stamped))

    def update_results(self, **changes: Any) -> None:
        self.write_results(self.results() | changes)

    def record(self) -> dict[str, Any]:
        """run.json: where the run came from, and what using it without its data needs."""
        return self._read("run.json", FORMAT)

    def write_record(self, record: Mapping[str, Any]) -> None:
        storage.write_json(self.path / "run.json", {**record, "format": FORMAT})

    def schema(self) -> Schema:
        if "schema" not in (record := self.record()):
            raise UserError(f"{self.path} never began to train. {self.log} may say why.")
        schema = record["schema"]
        if "kinds" in schema:  # format 1 kept each spec as it was declared
            usual = schema["channels"], schema["normalization"]
            schema["fields"] = {}
            for name, kind in schema["kinds"].items():
                spec = schema.get("specs", {}).get(name, {}) | {"kind": kind}
                spec |= {"classes": schema["classes"]} if kind in ("label", "one_hot") else {}
                declared = TypeAdapter(FieldSpec).validate_python(spec)
                schema["fields"][name] = declared.with_defaults(*usual)
        return TypeAdapter(Schema).validate_python(schema)

    def history(self) -> list[dict[str, Any]]:
        lines = self._metric_lines()
        # A kill can leave the last line unfinished, which is no damage.
        if lost := sum(found is None for _, found in lines[:-1]):
            log.warning("%s has %d damaged line(s), which are left out.", self.metrics, lost)
        return [found for _, found in lines if found]

    def append_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        line = json.dumps(_finite({"step": step, **metrics}))
        storage.append(self.metrics, f"{line}\n".encode())

    def rewind(self, step: int) -> None:
        """Set aside what is damaged, and what came after the checkpoint, to happen again."""
        kept, rest = list[bytes](), list[bytes]()
        for text, found in self._metric_lines():
            (kept if found and found["step"] <= step else rest).append(text.rstrip(b"\n") + b"\n")
        if rest:
            storage.append(self.path / "metrics.discarded.jsonl", b"".join(rest))
        with storage.atomic_file(self.metrics) as file:
            file.writelines(kept)
        for _, drawn_at, path in self._pictures():
            if drawn_at > step:
                path.unlink()
        for leftover in self.path.glob("checkpoints/.*.partial"):
            leftover.unlink()

    def write_picture(self, name: str, step: int, picture: Image.Image) -> None:
        with storage.atomic_file(self.path / "images" / f"{name}-{step:07d}.png") as file:
            picture.save(file, "PNG", compress_level=3)

    def latest_pictures(self) -> dict[str, Path]:
        return {name: path for name, _, path in sorted(self._pictures())}

    def pictures_at(self, step: int) -> dict[str, Image.Image]:
        paths = (self.path / "images").glob(f"[!.]*-{step:07d}.png")
        return {path.stem.rpartition("-")[0]: Image.open(path).copy() for path in paths}

    def write_tables(self, tables: Mapping[str, Iterable[Sequence[object]]]) -> None:
        for name, rows in tables.items():
            write_csv(self.path / f"{name}.csv", rows)

    def write_scores(self, scores: Mapping[str, np.ndarray]) -> None:
        """Each validation example's, by the weights that `predict` uses."""
        # Text goes in as JSON: NumPy would pickle it, or give each name the room of the longest.
        text = {
            name: values.tolist() for name, values in scores.items() if values.dtype.kind in "OT"
        }
        arrays: dict[str, Any] = {k: v for k, v in scores.items() if k not in text}
        with storage.atomic_file(self.path / SCORES) as file:
            np.savez(file, text=np.frombuffer(json.dumps(text).encode(), np.uint8), **arrays)

    def scores(self) -> dict[str, np.ndarray]:
        """Empty unless the run is a fold or tunes on them, and has finished."""
        if not (path := self.path / SCORES).exists():
            return {}
        try:
            with np.load(path) as archive:
                found = dict(archive)
            text = json.loads(found.pop("text").tobytes())
        except Exception as error:  # NumPy and zipfile raise many types on damaged files
            raise storage.Damaged(path, error) from error
        return found | {name: np.array(values, object) for name, values in text.items()}

    def _metric_lines(self) -> list[tuple[bytes, dict[str, Any] | None]]:
        """Each with its content, or None. A line that was cut runs on into the next."""
        content = self.metrics.read_bytes() if self.metrics.exists() else b""
        parts = re.split(rb'(?<=\n)|(?=\{"step":)', content)
        return [(text, _parsed(text)) for text in parts if text.strip()]

    def _pictures(self) -> Iterator[tuple[str, int, Path]]:
        for path in list((self.path / "images").glob("[!.]*.png")):
            name, _, step = path.stem.rpartition("-")
            if step.isdigit():
                yield name, int(step), path

    def _read(self, name: str, newest: int) -> dict[str, Any]:
        path = self.path / name
        return storage.read_versioned_json(path, newest) if path.exists() else {}


def find_runs(folder: Path) -> Iterator[RunFolder]:
    for parent, folders, _ in os.walk(folder):
        folders.sort()
        if (run := RunFolder(Path(parent))).is_run:
            folders.clear()
            yield run


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        found = json.loads(line)
        return found if isinstance(found["step"], int) else None
    except (ValueError, KeyError, TypeError):
        return None


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
