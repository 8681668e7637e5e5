"""Reading everything, and noting every problem."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import parallel
from pipelines.core.errors import DataError, UserError, caught, collecting
from pipelines.data.bands import Moments, total
from pipelines.data.check.boxes import SeenBoxes, statistics
from pipelines.data.check.near_duplicates import near_pairs, thumbnail
from pipelines.data.data import Data
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL_SIZE, REPAIRED
from pipelines.data.labels.classes import UNKNOWN
from pipelines.data.opening import open_data
from pipelines.io import storage

FORMAT = 1
Problem = dict[str, str]


@dataclass(frozen=True)
class ExampleStats:
    digest: str
    size: tuple[int, int]  # as it is loaded
    original_size: np.ndarray
    moments: Moments
    repaired: bool
    thumbnail: np.ndarray
    ids: np.ndarray  # how many pixels of its mask have each id
    boxes: SeenBoxes | None


def audit(dataset: Dataset, root: Path, uses_labels: bool = True) -> dict[str, Any]:
    data, fatal = None, []
    with collecting() as faults:
        try:
            data = open_data(replace(dataset, limit=None), root, uses_labels=uses_labels)
        except UserError as error:
            fatal.append(_problem("error", getattr(error, "kind", "unreadable"), root, str(error)))
    # The statistics below show the absent classes of every split.
    problems = [*(_error(each) for each in faults if each.kind != "absent class"), *fatal]
    splits: dict[str, Any] = {}
    copies: dict[str, list[tuple[str, str]]] = defaultdict(list)
    seen_in: dict[str, list[tuple[str, ExampleStats]]] = defaultdict(list)
    for name, rows in data.splits.items() if data else ():
        assert data is not None
        if name == "test" and data.val_is_test:
            continue
        sound = []
        for row, seen in zip(rows, _look_at(data, name), strict=True):
            if isinstance(seen, DataError):
                problems.append(_error(seen))
                continue
            sound.append(seen)
            seen_in[name].append((where := data.table.where(row), seen))
            if data.table.corners is None:  # or else blank tiles would be copies of each other
                copies[seen.digest].append((name, where))
            for kind, cause in seen.boxes.doubts(data.schema.output_names) if seen.boxes else ():
                problems.append(_problem("warning", kind, where, cause))
            if seen.repaired:
                cause = "truncated; what is left of it is used."
                problems.append(_problem("warning", "truncated image", where, cause))
        splits[name] = _statistics(data, name, sound)
    problems += [*_absent_classes(splits, root), *_duplicates(copies), *_near_duplicates(seen_in)]
    severities = Counter(problem["severity"] for problem in problems)
    counts = {"errors": severities["error"], "warnings": severities["warning"]}
    problems.sort(key=lambda problem: (problem["severity"], problem["kind"]))
    return {"format": FORMAT, "root": str(root), **counts, "splits": splits, "problems": problems}


def _look_at(data: Data, split: str) -> Iterator[ExampleStats | DataError]:
    def look(row: int) -> ExampleStats:
        example = data.load(row)
        images = [np.asarray(example[name]) for name in data.schema.images]
        digest = storage.digest([images[0].shape, *(image.tobytes() for image in images)])
        shown = data.schema.raster.shown(images[0]) if data.schema.raster else images[0]
        mask = _mask_of_ids(data)
        ids = np.bincount(example[mask].ravel(), minlength=256) if mask else np.zeros(0, int)
        size, repaired = images[0].shape[:2], REPAIRED in example
        boxes = SeenBoxes.of(example, data.schema) if "box_labels" in example else None
        return ExampleStats(
            digest,
            size,
            example[ORIGINAL_SIZE],
            Moments.of(images[0]),
            repaired,
            thumbnail(shown),
            ids,
            boxes,
        )

    return parallel.each(partial(caught, look), data.splits[split].tolist(), f"Checking {split}")


def _statistics(data: Data, split: str, sound: list[ExampleStats]) -> dict[str, Any]:
    found: dict[str, Any] = {"count": len(data.splits[split]), "readable": len(sound)}
    if name := data.schema.class_field:
        slots = data.column(split, name)
        counts = np.bincount(slots[slots != UNKNOWN], minlength=len(data.schema.classes))
        found["classes"] = dict(zip(data.schema.classes, counts.tolist(), strict=True))
    if "tags" in data.table.columns:
        has, tags = data.column(split, "tags") > 0.5, data.schema.entries_of("tags")
        found["tags"] = dict(zip(tags, has.sum(axis=0).tolist(), strict=True))
        found["without_tags"] = int((~has.any(axis=1)).sum())
    if sound:
        spread = np.percentile([seen.original_size for seen in sound], [0, 50, 100], axis=0)
        for side, values in zip(("height", "width"), spread.astype(int).T.tolist(), strict=True):
            found[side] = dict(zip(("min", "median", "max"), values, strict=True))
        moments = total(seen.moments for seen in sound)
        found |= {"mean": moments.mean.tolist(), "deviation": moments.deviation.tolist()}
        if raster := data.schema.raster:
            missing = 1 - moments.values / sum(seen.size[0] * seen.size[1] for seen in sound)
            ends = [[v if math.isfinite(v) else None for v in own.tolist()] for own in moments[-2:]]
            found |= {
                "bands": raster.bands,
                "dtype": raster.form.dtype,
                "missing": missing.tolist(),
            }
            found |= {"min": ends[0], "max": ends[1]}
    if boxes := [seen.boxes for seen in sound if seen.boxes]:
        found |= statistics(boxes, data.schema.output_names)
    if sound and (mask := _mask_of_ids(data)):
        spec, ids = data.schema.fields[mask], np.sum([seen.ids for seen in sound], axis=0)
        names = dict(enumerate(spec.classes)) | {spec.fill: "(ignored)"}
        found["pixel_shares"] = {name: float(ids[at] / ids.sum()) for at, name in names.items()}
    return found


def _mask_of_ids(data: Data) -> str | None:
    return next((name for name in data.schema.images if data.schema.fields[name].holds_ids), None)


def _absent_classes(splits: dict[str, Any], root: Path) -> Iterator[Problem]:
    for split, found in splits.items():
        for name in (name for name, count in found.get("classes", {}).items() if count == 0):
            is_asked_for = any(other["classes"][name] for other in splits.values())
            severity = "error" if split == "train" and is_asked_for else "warning"
            yield _problem(severity, "absent class", root, f"{split} has no example of {name}.")
        for name in (name for name, count in found.get("boxes", {}).items() if count == 0):
            yield _problem("warning", "absent class", root, f"{split} has no box of {name}.")
        for name in (name for name, count in found.get("tags", {}).items() if count == 0):
            yield _problem("warning", "absent tag", root, f"{split} has no example of {name}.")


def _duplicates(copies: dict[str, list[tuple[str, str]]]) -> Iterator[Problem]:
    for places in copies.values():
        first: dict[str, str] = {}
        for split, where in places:
            if split in first:
                yield _problem("warning", "duplicate", where, f"the same image as {first[split]}")
            elif first:
                other, there = next(iter(first.items()))
                kind = f"in both {other} and {split}"
                yield _problem("warning", kind, where, f"the same image as {there}")
            first.setdefault(split, where)


def _near_duplicates(seen_in: dict[str, list[tuple[str, ExampleStats]]]) -> Iterator[Problem]:
    for (one, first), (other, second) in itertools.combinations(seen_in.items(), 2):
        exact = {seen.digest for _, seen in first}
        for a, b in near_pairs(*([seen.thumbnail for _, seen in each] for each in (first, second))):
            if second[b][1].digest not in exact:
                kind = f"near-duplicate in {one} and {other}"
                yield _problem("warning", kind, second[b][0], f"nearly the same as {first[a][0]}")


def _error(fault: DataError) -> Problem:
    severity = "warning" if fault.is_warning else "error"
    return _problem(severity, fault.kind, fault.where, fault.cause)


def _problem(severity: str, kind: str, where: object, cause: str) -> Problem:
    return {"severity": severity, "kind": kind, "where": str(where), "cause": cause}
