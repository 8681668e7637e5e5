"""Reading every example of a dataset, to build the statistics and problems of check.json."""

import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import parallel
from pipelines.core.errors import DataError, UserError, catch_data_error, collect_errors
from pipelines.core.fields import MaskField
from pipelines.data.bands import BandStatistics, merge_moments
from pipelines.data.check.boxes import ExampleBoxes, compute_box_statistics
from pipelines.data.check.near_duplicates import find_near_duplicates, make_thumbnail
from pipelines.data.data import Data
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL_SIZE, REPAIRED
from pipelines.data.labels.classes import UNKNOWN_CLASS
from pipelines.data.opening import open_data
from pipelines.io import storage

REPORT_VERSION = 1  # the `format` of check.json
Problem = dict[str, str]  # with the keys severity, kind, where and cause


@dataclass(frozen=True)
class ExampleStats:
    """The measurements of one example that loaded without an error."""

    where: str  # the example's location, for messages
    digest: str  # a hash of its images' pixels
    size: tuple[int, int]  # its height and width after loading
    original_size: np.ndarray
    moments: BandStatistics
    is_repaired: bool  # whether its image is truncated
    thumbnail: np.ndarray
    mask_pixel_counts: np.ndarray  # for each class index; empty if it has no mask
    boxes: ExampleBoxes | None


def audit_dataset(
    dataset: Dataset, roots: Mapping[str, Path], uses_labels: bool = True
) -> dict[str, Any]:
    """Load every example, and return the contents of check.json: statistics and all problems."""
    root = Path(os.path.commonpath(list(roots.values())))
    data, problems = _open_data(dataset, roots, root, uses_labels)

    statistics_by_split: dict[str, Any] = {}
    examples_by_split: dict[str, list[ExampleStats]] = {}
    if data:
        for split in data.splits:
            if split == "test" and data.val_is_test:
                continue
            examples, split_problems = _check_split(data, split)
            problems += split_problems
            examples_by_split[split] = examples
            statistics_by_split[split] = _compute_split_statistics(data, split, examples)

        problems += _find_absent_classes(statistics_by_split, root)
        if data.table.corners is None:  # Blank tiles of a scene would be duplicates of each other.
            problems += _find_duplicates(examples_by_split)
        problems += _find_near_duplicates(examples_by_split)

    severities = Counter(problem["severity"] for problem in problems)
    problems.sort(key=lambda problem: (problem["severity"], problem["kind"]))
    return {
        "format": REPORT_VERSION,
        "root": str(root),
        "errors": severities["error"],
        "warnings": severities["warning"],
        "splits": statistics_by_split,
        "problems": problems,
    }


def _open_data(
    dataset: Dataset, roots: Mapping[str, Path], root: Path, uses_labels: bool
) -> tuple[Data | None, list[Problem]]:
    """Return the data, ignoring dataset.limit, and its listing's problems. Failure gives None."""
    data = None
    fatal_problems = []
    with collect_errors() as errors:
        try:
            data = open_data(replace(dataset, limit=None), roots, uses_labels=uses_labels)
        except UserError as error:
            kind = getattr(error, "kind", "unreadable")
            fatal_problems.append(_make_problem("error", kind, root, str(error)))

    # Absent classes are reported later, for every split, from the statistics.
    problems = [_to_problem(error) for error in errors if error.kind != "absent class"]
    return data, problems + fatal_problems


def _check_split(data: Data, split: str) -> tuple[list[ExampleStats], list[Problem]]:
    """Load a split in parallel, and return its valid examples' measurements and all problems."""
    measure = partial(catch_data_error, partial(_measure_example, data))
    examples = []
    problems = []
    for result in parallel.map_with_progress(
        measure, data.splits[split].tolist(), f"Checking {split}"
    ):
        if isinstance(result, DataError):
            problems.append(_to_problem(result))
            continue

        examples.append(result)
        if result.boxes:
            for kind, cause in result.boxes.find_warnings(data.schema.output_names):
                problems.append(_make_problem("warning", kind, result.where, cause))
        if result.is_repaired:
            cause = "the file is truncated, so only the part that can be decoded is used."
            problems.append(_make_problem("warning", "truncated image", result.where, cause))
    return examples, problems


def _measure_example(data: Data, row: int) -> ExampleStats:
    """Load one example and return its measurements. A bad example raises a `DataError`."""
    example = data.load(row)
    images = [np.asarray(example[name]) for name in data.schema.image_names]
    first_image = images[0]
    digest = storage.compute_digest([first_image.shape, *(image.tobytes() for image in images)])
    raster = data.schema.raster
    picture = raster.to_rgb(first_image) if raster else first_image

    if mask_field := _find_mask_field(data):
        mask_pixel_counts = np.bincount(example[mask_field].ravel(), minlength=256)
    else:
        mask_pixel_counts = np.zeros(0, int)
    boxes = ExampleBoxes.from_example(example, data.schema) if "box_labels" in example else None

    return ExampleStats(
        where=data.table.get_location(row),
        digest=digest,
        size=first_image.shape[:2],
        original_size=example[ORIGINAL_SIZE],
        moments=BandStatistics.from_pixels(first_image),
        is_repaired=REPAIRED in example,
        thumbnail=make_thumbnail(picture),
        mask_pixel_counts=mask_pixel_counts,
        boxes=boxes,
    )


def _find_mask_field(data: Data) -> str | None:
    """Return the name of the first field that is a mask of class indices, or None."""
    fields = data.schema.image_fields
    return next((name for name in fields if isinstance(fields[name], MaskField)), None)


def _compute_split_statistics(
    data: Data, split: str, examples: list[ExampleStats]
) -> dict[str, Any]:
    """Return one split's entry in check.json. `examples` are those that could be loaded."""
    statistics: dict[str, Any] = {"count": len(data.splits[split]), "readable": len(examples)}
    statistics |= _compute_label_statistics(data, split)
    if not examples:
        return statistics

    statistics |= _compute_image_statistics(data, examples)
    if boxes := [example.boxes for example in examples if example.boxes]:
        statistics |= compute_box_statistics(boxes, data.schema.output_names)
    if mask_field := _find_mask_field(data):
        spec = data.schema.fields[mask_field]
        pixel_counts = np.sum([example.mask_pixel_counts for example in examples], axis=0)
        names = dict(enumerate(spec.classes)) | {spec.fill: "(ignored)"}
        statistics["pixel_shares"] = {
            name: float(pixel_counts[index] / pixel_counts.sum()) for index, name in names.items()
        }
    return statistics


def _compute_label_statistics(data: Data, split: str) -> dict[str, Any]:
    """Return how many of a split's examples have each class, each tag, and no tag."""
    statistics: dict[str, Any] = {}
    if class_field := data.schema.class_field:
        labels = data.get_column(split, class_field)
        counts = np.bincount(labels[labels != UNKNOWN_CLASS], minlength=len(data.schema.classes))
        statistics["classes"] = dict(zip(data.schema.classes, counts.tolist(), strict=True))
    if "tags" in data.table.columns:
        has_tag = data.get_column(split, "tags") > 0.5  # [examples, tags]
        tag_names = data.schema.get_entry_names("tags")
        statistics["tags"] = dict(zip(tag_names, has_tag.sum(axis=0).tolist(), strict=True))
        statistics["without_tags"] = int((~has_tag.any(axis=1)).sum())
    return statistics


def _compute_image_statistics(data: Data, examples: list[ExampleStats]) -> dict[str, Any]:
    """Return the range of the images' sizes, and the statistics of each channel or band."""
    sizes = [example.original_size for example in examples]
    heights, widths = np.percentile(sizes, [0, 50, 100], axis=0).astype(int).T.tolist()
    moments = merge_moments(example.moments for example in examples)
    statistics: dict[str, Any] = {
        "height": dict(zip(("min", "median", "max"), heights, strict=True)),
        "width": dict(zip(("min", "median", "max"), widths, strict=True)),
        "mean": moments.mean.tolist(),
        "deviation": moments.std.tolist(),
    }

    if raster := data.schema.raster:
        pixel_count = sum(math.prod(example.size) for example in examples)
        missing_fractions = 1 - moments.counts / pixel_count
        statistics |= {
            "bands": raster.bands,
            "dtype": raster.form.dtype,
            "missing": missing_fractions.tolist(),
            "min": _to_json_numbers(moments.minimum),
            "max": _to_json_numbers(moments.maximum),
        }
    return statistics


def _to_json_numbers(values: np.ndarray) -> list[float | None]:
    """Convert a vector to a list, with None for values that are not finite."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _find_absent_classes(statistics_by_split: dict[str, Any], root: Path) -> Iterator[Problem]:
    """Yield a problem for each class or tag that a split lacks.

    It is an error if train lacks an image class that another split has, and otherwise a warning.
    """
    for split, statistics in statistics_by_split.items():
        for name in _find_zero_counts(statistics, "classes"):
            is_in_any_split = any(entry["classes"][name] for entry in statistics_by_split.values())
            severity = "error" if split == "train" and is_in_any_split else "warning"
            yield _make_problem(
                severity, "absent class", root, f"{split} has no example of {name}."
            )
        for name in _find_zero_counts(statistics, "boxes"):
            yield _make_problem("warning", "absent class", root, f"{split} has no box of {name}.")
        for name in _find_zero_counts(statistics, "tags"):
            yield _make_problem("warning", "absent tag", root, f"{split} has no example of {name}.")


def _find_zero_counts(statistics: dict[str, Any], key: str) -> list[str]:
    """Return the names whose count is 0 under this key of a split's statistics, if it has one."""
    return [name for name, count in statistics.get(key, {}).items() if count == 0]


def _find_duplicates(examples_by_split: dict[str, list[ExampleStats]]) -> Iterator[Problem]:
    """Yield a warning for each image whose pixels equal an earlier one's, in any split."""
    locations_by_digest = defaultdict(list)
    for split, examples in examples_by_split.items():
        for example in examples:
            locations_by_digest[example.digest].append((split, example.where))

    for locations in locations_by_digest.values():
        first_split, first_location = locations[0]
        first_in_split: dict[str, str] = {}
        for split, where in locations:
            if split in first_in_split:
                cause = f"the same image as {first_in_split[split]}"
                yield _make_problem("warning", "duplicate", where, cause)
            elif split != first_split:
                kind = f"in both {first_split} and {split}"
                yield _make_problem("warning", kind, where, f"the same image as {first_location}")
            first_in_split.setdefault(split, where)


def _find_near_duplicates(examples_by_split: dict[str, list[ExampleStats]]) -> Iterator[Problem]:
    """Yield a warning for each image that nearly, but not exactly, equals one in another split."""
    for first_split, second_split in itertools.combinations(examples_by_split, 2):
        first_examples = examples_by_split[first_split]
        second_examples = examples_by_split[second_split]
        first_digests = {example.digest for example in first_examples}
        pairs = find_near_duplicates(
            [example.thumbnail for example in first_examples],
            [example.thumbnail for example in second_examples],
        )
        for first_index, second_index in pairs:
            duplicate = second_examples[second_index]
            if duplicate.digest not in first_digests:
                kind = f"near-duplicate in {first_split} and {second_split}"
                cause = f"nearly the same as {first_examples[first_index].where}"
                yield _make_problem("warning", kind, duplicate.where, cause)


def _to_problem(error: DataError) -> Problem:
    """Convert a collected error or warning to an entry of check.json's `problems`."""
    severity = "warning" if error.is_warning else "error"
    return _make_problem(severity, error.kind, error.where, error.cause)


def _make_problem(severity: str, kind: str, where: object, cause: str) -> Problem:
    """Return an entry of check.json's `problems`."""
    return {"severity": severity, "kind": kind, "where": str(where), "cause": cause}
