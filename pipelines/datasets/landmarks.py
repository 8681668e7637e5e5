"""The landmarks dataset: list files in which each line has an image's path and its key points."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt

from pipelines.core import DataError, Schema, UserError
from pipelines.core.fields import Kind, NormalizationName
from pipelines.data.annotations.points import PointColumn
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples
from pipelines.data.index import FileIndex
from pipelines.data.labels.points import check_header, parse_points
from pipelines.data.layouts.lists import ListSettings, find_lists, read_lists
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import SPLIT_COLUMN, Splitter

# For each of iBUG's 68 facial landmarks, the index of the one that it becomes in a horizontal flip.
IBUG_MIRROR_MAP = (
    *range(16, -1, -1),  # jaw
    *range(26, 16, -1),  # brows
    *(27, 28, 29, 30, 35, 34, 33, 32, 31),  # nose
    *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
    *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55),  # outer lips
    *(64, 63, 62, 61, 60, 67, 66, 65),  # inner lips
)
# If a typical example's largest coordinate is above this, the coordinates must be in pixels.
MAX_NORMALIZED_COORDINATE = 2


@dataclass(frozen=True, kw_only=True)
class Landmarks(Dataset, ListSettings):
    """Images with key points, from list files whose lines are a path and then x0 y0 x1 y1 ..."""

    fields: ClassVar = {"image": Kind.INPUT, "points": Kind.POINTS, "path": Kind.TEXT}

    channels: Literal[1, 3] = 1
    normalization: NormalizationName = "standardize"
    image_root: Path | None = None
    size: Side | None = 96
    coordinates: Literal["normalized", "pixels"] = "normalized"
    mirror_map: tuple[int, ...] | None = None
    skip_columns: NonNegativeInt | None = None
    missing_point: Literal[-1, 0] | None = None

    def build_reader(self) -> Reader:
        """Return the reader of the lists of images and points."""
        return LandmarksReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize to dataset.size, if that is set."""
        return [Resize(to_size(self.size), self.resize_method)] if self.size else []

    def update_schema(self, schema: Schema) -> Schema:
        """Add the mirror map, which is iBUG's by default for 68 points. Reject an invalid one."""
        num_points = schema.shapes["points"][0]
        mirror_map = self.mirror_map
        if not mirror_map:
            mirror_map = IBUG_MIRROR_MAP if num_points == len(IBUG_MIRROR_MAP) else None

        if mirror_map and not _is_valid_mirror_map(mirror_map, num_points):
            raise UserError(
                f"dataset.mirror_map must pair up the points 0 to {num_points - 1}. List each "
                "point once, and if entry i is j, then entry j must be i."
            )
        return replace(schema, mirror_map=mirror_map)


@dataclass(frozen=True)
class LandmarksReader(Reader):
    """Reads list files that have an image path and the coordinates of its points on each line."""

    dataset: Landmarks

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each line of the lists, with its points and split."""
        dataset = self.dataset

        def check_point_header(header: list[str]) -> None:
            """Raise an error if a list's header shows columns that are not x, y pairs."""
            names = [name for name in header if not SPLIT_COLUMN.fullmatch(name)]
            check_header(names[dataset.skip_columns or 0 :])

        lists = find_lists(index, dataset)
        listing, rows = read_lists(
            index, lists, dataset, check_point_header, is_lenient=splitter.is_lenient
        )
        columns = [
            name for name in rows.names[1:] if not SPLIT_COLUMN.fullmatch(rows.get_heading(name))
        ]
        valid_rows, points = parse_points(
            rows, columns, dataset.skip_columns, dataset.missing_point
        )

        list_indices = rows.table_indices[valid_rows]
        for list_index in np.unique(list_indices):
            list_path = rows.tables[list_index].path
            self._check_coordinate_unit(points[list_indices == list_index], list_path)

        # Every row of a list has a predefined split, so the splitter keeps the rows in order.
        examples = splitter.split(listing).examples.take(valid_rows)
        point_column = PointColumn(points, in_pixels=dataset.coordinates == "pixels")
        return replace(examples, annotations=point_column, shapes={"points": points.shape[1:]})

    def _check_coordinate_unit(self, points: np.ndarray, list_path: Path) -> None:
        """Raise DataError if a list's [rows, points, 2] values do not fit dataset.coordinates."""
        typical_maximum = np.median(np.nan_to_num(points).max(axis=(1, 2)))
        likely_unit = "pixels" if typical_maximum > MAX_NORMALIZED_COORDINATE else "normalized"
        if likely_unit != self.dataset.coordinates:
            cause = (
                f"coordinates that typically reach {typical_maximum:.4g} cannot be "
                f"{self.dataset.coordinates}. Set dataset.coordinates={likely_unit}."
            )
            raise DataError(cause, kind="bad line", where=list_path)


def _is_valid_mirror_map(mirror_map: tuple[int, ...], num_points: int) -> bool:
    """Return whether a map is a permutation of the points, which two flips would undo."""
    identity = list(range(num_points))
    if sorted(mirror_map) != identity:
        return False
    return [mirror_map[partner] for partner in mirror_map] == identity
