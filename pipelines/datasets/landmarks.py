"""Lists of a path and the points on that image."""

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
from pipelines.data.labels.points import check_header, points_of
from pipelines.data.layouts.lists import ListSettings, find_lists, read_lists
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, as_size
from pipelines.data.splits.stated import SPLIT_COLUMN, Splitter

IBUG_MIRROR = (
    *range(16, -1, -1),  # jaw
    *range(26, 16, -1),  # brows
    *(27, 28, 29, 30, 35, 34, 33, 32, 31),  # nose
    *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
    *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55),  # outer lips
    *(64, 63, 62, 61, 60, 67, 66, 65),  # inner lips
)


@dataclass(frozen=True, kw_only=True)
class Landmarks(Dataset, ListSettings):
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
        return LandmarksReader(self)

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(as_size(self.size), self.resize_method)] if self.size else []

    def update_schema(self, schema: Schema) -> Schema:
        count = schema.shapes["points"][0]
        twins = self.mirror_map or (IBUG_MIRROR if count == len(IBUG_MIRROR) else None)
        every = list(range(count))
        if twins and (sorted(twins) != every or [twins[twin] for twin in twins] != every):
            raise UserError(f"dataset.mirror_map must pair up the points 0 to {count - 1}.")
        return replace(schema, mirror_map=twins)


@dataclass(frozen=True)
class LandmarksReader(Reader):
    dataset: Landmarks

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        dataset, skipped = self.dataset, self.dataset.skip_columns

        def check(header: list[str]) -> None:
            check_header(
                [name for name in header if not SPLIT_COLUMN.fullmatch(name)][skipped or 0 :]
            )

        lists = find_lists(index, dataset)
        listing, rows = read_lists(index, lists, dataset, check, is_lenient=splitter.is_lenient)
        columns = [
            name for name in rows.names[1:] if not SPLIT_COLUMN.fullmatch(rows.heading(name))
        ]
        readable, points = points_of(rows, columns, skipped, dataset.missing_point)
        for number in np.unique(rows.owners[readable]):
            own_points = points[rows.owners[readable] == number]
            self._require_coordinates(own_points, rows.tables[number].path)
        # A list's rows all have a stated split, so the splitter keeps them in their order.
        table = splitter.split(listing).examples.take(readable)
        column = PointColumn(points, in_pixels=dataset.coordinates == "pixels")
        return replace(table, annotations=column, shapes={"points": points.shape[1:]})

    def _require_coordinates(self, points: np.ndarray, path: Path) -> None:
        typical = np.median(np.nan_to_num(points).max(axis=(1, 2)))
        seeming = "pixels" if typical > 2 else "normalized"
        if seeming != self.dataset.coordinates:
            cause = f"values that reach {typical:.4g} cannot be {self.dataset.coordinates}."
            raise DataError(
                f"{cause} Set dataset.coordinates={seeming}.", kind="bad line", where=path
            )
