"""The files of one run."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import TypeAdapter

from pipelines.core.errors import UserError
from pipelines.core.schema import Schema
from pipelines.formats.spreadsheet import write_csv
from pipelines.system import storage

FORMAT = 1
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

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.npz"

    def chosen_checkpoint(self, name: str | None) -> Path:
        """With no name: the best, or the last where there was nothing to validate on."""
        names = [name] if name else ["best", "last"]
        if found := [self.checkpoint(each) for each in names if self.checkpoint(each).exists()]:
            return found[0]
        raise UserError(f"{self.path} has no {' or '.join(names)} checkpoint.")

    @property
    def assets(self) -> Path:
        return self.path / "keepsakes"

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
        return self._read("results.json")

    def write_results(self, results: Mapping[str, Any]) -> None:
        storage.write_json(self.path / "results.json", _finite({"format": FORMAT, **results}))

    def update_results(self, **changes: Any) -> None:
        self.write_results(self.results() | changes)

    def record(self) -> dict[str, Any]:
        """run.json: where the run came from, and what using it without its data needs."""
        return self._read("run.json")

    def write_record(self, record: Mapping[str, Any]) -> None:
        storage.write_json(self.path / "run.json", {"format": FORMAT, **record})

    def schema(self) -> Schema:
        if "schema" not in (record := self.record()):
            raise UserError(f"{self.path} never began to train. {self.log} may say why.")
        return TypeAdapter(Schema).validate_python(record["schema"])

    def history(self) -> list[dict[str, Any]]:
        path = self.path / "metrics.jsonl"
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        # A kill can leave the last line unfinished.
        return [json.loads(line) for line in lines if line.endswith(b"}\n")]

    def append_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        with (self.path / "metrics.jsonl").open("ab") as file:
            file.write(json.dumps(_finite({"step": step, **metrics})).encode() + b"\n")
            storage.flush_to_disk(file)

    def rewind(self, step: int) -> None:
        """Set aside what came after the checkpoint: it is about to happen again."""
        lines = [(line["step"] <= step, json.dumps(line) + "\n") for line in self.history()]
        if later := "".join(text for is_kept, text in lines if not is_kept):
            with (self.path / "metrics.discarded.jsonl").open("a") as file:
                file.write(later)
        storage.write_text(self.path / "metrics.jsonl", "".join(t for kept, t in lines if kept))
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

    def write_tables(self, tables: Mapping[str, Iterable[Sequence[object]]]) -> None:
        for name, rows in tables.items():
            write_csv(self.path / f"{name}.csv", rows)

    def _pictures(self) -> Iterator[tuple[str, int, Path]]:
        for path in list((self.path / "images").glob("[!.]*.png")):
            name, _, step = path.stem.rpartition("-")
            if step.isdigit():
                yield name, int(step), path

    def _read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        return storage.read_versioned_json(path, FORMAT) if path.exists() else {}


def find_runs(folder: Path) -> Iterator[RunFolder]:
    for parent, folders, _ in os.walk(folder):
        folders.sort()
        if (run := RunFolder(Path(parent))).is_run:
            folders.clear()
            yield run


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
