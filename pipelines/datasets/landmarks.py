"""Lists of a path and the points on that image."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt

from pipelines.core import DataError, Example, Schema, UserError
from pipelines.core.fields import Kind, NormalizationName
from pipelines.datasets.annotations.points import check_header, points_of
from pipelines.datasets.base import Side, as_size
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts.lists import ListDataset
from pipelines.datasets.load_steps import LoadStep, Resize

IBUG_MIRROR = (
    *range(16, -1, -1),  # jaw
    *range(26, 16, -1),  # brows
    *(27, 28, 29, 30, 35, 34, 33, 32, 31),  # nose
    *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
    *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55),  # outer lips
    *(64, 63, 62, 61, 60, 67, 66, 65),  # inner lips
)
MOST_OUTSIDE = 0.5  # how far past an edge a point may lie, as a share of the side


@dataclass(frozen=True, kw_only=True)
class Landmarks(ListDataset):
    fields: ClassVar = {"image": Kind.INPUT, "points": Kind.POINTS, "path": Kind.TEXT}

    channels: Literal[1, 3] = 1
    normalization: NormalizationName = "standardize"
    size: Side | None = 96
    coordinates: Literal["normalized", "pixels"] = "normalized"
    mirror_map: tuple[int, ...] | None = None
    skip_columns: NonNegativeInt | None = None
    missing_point: Literal[-1, 0] | None = None

    def list_examples(self, root: Path) -> Examples:
        skipped, lists = self.skip_columns, self.lists_in(root)
        table, rows = self.read_lists(root, lists, lambda own: check_header(own[skipped or 0 :]))
        kept, points = points_of(rows, skipped, self.missing_point)
        for owner in np.unique(rows.owners[kept]):
            typical = np.median(np.nan_to_num(points[rows.owners[kept] == owner]).max(axis=(1, 2)))
            if (seeming := "pixels" if typical > 2 else "normalized") != self.coordinates:
                cause = f"values that reach {typical:.4g} cannot be {self.coordinates}."
                mend = f"Set dataset.coordinates={seeming}."
                raise DataError(f"{cause} {mend}", kind="bad line", where=rows.tables[owner].path)
        return replace(table.take(kept), given=points, shapes={"points": points.shape[1:]})

    def load_example(self, examples: Examples, row: int) -> Example:
        assert examples.given is not None
        image, points = self.decoder.decode(examples.file(row)), examples.given[row]
        if self.coordinates == "pixels":
            points = points / np.array(image.shape[1::-1], np.float32)
        if np.isnan(points).all():
            raise DataError("every point is missing.", kind="bad line")
        if np.nanmax(np.abs(points - 0.5)) > 0.5 + MOST_OUTSIDE:
            worst = np.nanargmax(np.abs(points - 0.5).max(axis=1))
            x, y = examples.given[row, worst]
            cause = f"point {worst}, at {x:g}, {y:g}, is far outside the image."
            raise DataError(cause, kind="points outside")
        return {"image": self.decode_and_fit(image), "points": points}

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(as_size(self.size), self.resizing)] if self.size else []

    def update_schema(self, schema: Schema) -> Schema:
        count = schema.shapes["points"][0]
        twins = self.mirror_map or (IBUG_MIRROR if count == len(IBUG_MIRROR) else None)
        every = list(range(count))
        if twins and (sorted(twins) != every or [twins[twin] for twin in twins] != every):
            raise UserError(f"dataset.mirror_map must pair up the points 0 to {count - 1}.")
        return replace(schema, mirror_map=twins)
