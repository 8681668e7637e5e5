"""Lists of a path and the points on that image."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core.errors import DataError, UserError, report, warn
from pipelines.core.fields import Kind
from pipelines.core.schema import Schema, Size
from pipelines.datasets.base import Side, as_size
from pipelines.datasets.listed import ListedDataset, Listing
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.datasets.source import Example, Source
from pipelines.formats import list_headers, list_values
from pipelines.formats.lists import ListReader
from pipelines.transforms.framing import Frame

IBUG_MIRROR = (
    *range(16, -1, -1),  # jaw
    *range(26, 16, -1),  # brows
    *(27, 28, 29, 30, 35, 34, 33, 32, 31),  # nose
    *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
    *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55),  # outer lips
    *(64, 63, 62, 61, 60, 67, 66, 65),  # inner lips
)
MISSING = -1  # for both x and y
MOST_OUTSIDE = 0.5  # how far past an edge a point may lie, as a share of the side


@dataclass(frozen=True, kw_only=True)
class Landmarks(ListedDataset):
    fields: ClassVar = {"image": Kind.INPUT, "points": Kind.POINTS, "path": Kind.TEXT}

    size: Side | None = 96
    coordinates: Literal["normalized", "pixels"] = "normalized"
    mirror_map: tuple[int, ...] | None = None

    def read(self, root: Path) -> dict[str, Source]:
        splits = super().read(root)
        counts = {name: source.shapes["points"][0] for name, source in splits.items()}
        if len(set(counts.values()) - {0}) > 1:
            raise UserError(f"The lists in {root} differ in their count of points: {counts}.")
        return splits

    def read_lists(self, reader: ListReader, lists: list[Path]) -> Source:
        headers = list_values if self.reading_rules == 1 else list_headers
        listing = Listing(reader, lists, list_values.points, headers.check_points_header)
        if self.reading_rules > 1:
            _mark_missing_points(listing)
        self._check_coordinates(listing)

        def load(number: int) -> Example:
            image = self.decoder.decode(listing.file(number))
            points = listing.values[number]
            if self.coordinates == "pixels":
                points = points / np.array(image.shape[1::-1], np.float32)
            if np.isnan(points).all():
                raise DataError("every point is missing.", kind="bad line")
            if np.nanmax(np.abs(points - 0.5)) > 0.5 + MOST_OUTSIDE:
                worst = np.nanargmax(np.abs(points - 0.5).max(axis=1))
                x, y = listing.values[number][worst]
                cause = f"point {worst}, at {x:g}, {y:g}, is far outside the image."
                raise DataError(cause, kind="points outside")
            return {"image": self.decode_and_fit(image), "points": points}

        counts = np.array([len(points) for points in listing.values], int)
        usual = Counter(counts.tolist()).most_common(1)[0][0] if len(counts) else 0
        for row in np.flatnonzero(counts != usual).tolist():
            cause = f"it has {counts[row]} points, and most lines have {usual}."
            report(DataError(cause, kind="bad line", where=listing.where(row)))
        source = replace(
            listing.source(load),
            shapes={"points": (usual, 2)},
            given=lambda number: listing.values[number].tobytes(),
        )
        return source.subset(np.flatnonzero(counts == usual))

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(as_size(self.size), self.bilinear)] if self.size else []

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        size = as_size(self.size) if self.size else first_size()
        return Frame(size=size, anchor="whole", method=self.bilinear)

    def update_schema(self, schema: Schema) -> Schema:
        count = schema.shapes["points"][0]
        twins = self.mirror_map or (IBUG_MIRROR if count == len(IBUG_MIRROR) else None)
        every = list(range(count))
        if twins and (sorted(twins) != every or [twins[twin] for twin in twins] != every):
            raise UserError(f"dataset.mirror_map must pair up the points 0 to {count - 1}.")
        return replace(schema, mirror_map=twins)

    def _check_coordinates(self, listing: Listing[np.ndarray]) -> None:
        if not listing.values:
            return
        typical = np.median([np.nan_to_num(points).max() for points in listing.values])
        seeming = "pixels" if typical > 2 else "normalized"
        if seeming != self.coordinates:
            cause = (
                f"values that reach {typical:.4g} cannot be {self.coordinates}. "
                f"Set dataset.coordinates={seeming}."
            )
            raise DataError(cause, kind="bad line", where=listing.list_of(0))


def _mark_missing_points(listing: Listing[np.ndarray]) -> None:
    """As NaN, which every transform passes on."""
    for points in listing.values:
        points[(points == MISSING).all(axis=1)] = np.nan
    alike = [points for points in listing.values if points.shape == listing.values[0].shape]
    if alike and (doubt := list_headers.doubt_about_points(np.array(alike))):
        cause, is_certain = doubt
        if is_certain:
            raise DataError(cause, kind="bad line", where=listing.list_of(0))
        warn(cause, kind="doubtful points", where=listing.list_of(0))
