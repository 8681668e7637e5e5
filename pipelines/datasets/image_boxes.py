"""Images with boxes around their objects, in any of the usual formats."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Schema, Size, UserError, warn
from pipelines.core.arrays import spread_order
from pipelines.core.fields.boxes import NO_BOX, area
from pipelines.core.names import some
from pipelines.datasets.boxes import coco, labelme
from pipelines.datasets.boxes.audit import UNCUT
from pipelines.datasets.boxes.base import Annotated, require_size
from pipelines.datasets.boxes.reading import AnnotatedImages
from pipelines.datasets.examples import Examples, texts
from pipelines.datasets.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.datasets.photographs import Photographs
from pipelines.io.images import MAX_PIXELS

SHORTEST, LONGEST = 320, 512  # of the longer side, for a frame that follows the data
SMALL_SHARE, ENOUGH = 0.03, 20  # it gives all but this share of the boxes so many pixels
GRID = 32
MEASURED = 64  # images, for the frame's proportions
MOST_WARNINGS = 10
SURE_OF_SIZES = coco.TITLE, labelme.TITLE


@dataclass(frozen=True, kw_only=True)
class ImageBoxes(AnnotatedImages, Photographs):
    """A row's `given` is float64: whether it is relative and its stated size, and then each box
    with its class and whether it is a crowd. The table's `context` has each class's slot.
    """

    fields: ClassVar = {
        "image": Kind.INPUT,
        "boxes": Kind.BOXES,
        "box_labels": Kind.BOX_LABELS,
        "crowd_labels": Kind.BOX_LABELS,
        "path": Kind.TEXT,
    }

    longer_side: PositiveInt | None = None

    def list_examples(self, root: Path) -> Examples:
        if not (read := self.annotated(root)):
            raise self.none_found(root)
        table, found, names = read
        slots, empty = {name: at for at, name in enumerate(names)}, list[tuple[str, str]]()

        def given(each: Annotated) -> np.ndarray:
            rows = np.reshape([(*k.box, slots[k.label], k.is_crowd) for k in each.shapes], (-1, 6))
            empty.extend((each.where, names[int(at)]) for at in rows[area(rows) <= 0, 4])
            return np.append([each.is_relative, *each.size], rows[area(rows) > 0])

        rows = list(map(given, found))
        for where, name in empty[:MOST_WARNINGS]:
            cause = f"a box of {name} has no area, and is left out ({len(empty):,} in all)."
            warn(cause, kind="empty box", where=where)
        if not (most := max((len(each) // 6 for each in rows), default=0)):
            raise UserError(f"No image in {root} has a box.")
        return replace(
            table,
            given=texts([each.tobytes() for each in rows]),
            context=tuple(range(len(names))),
            shapes={"boxes": (most, 4), "box_labels": (most,), "crowd_labels": (most,)},
            classes={"box_labels": tuple(names)},
        )

    def with_ids_of(self, table: Examples, field: str, trained: tuple[str, ...]) -> Examples:
        if field != "box_labels" or not table.context or table.given is None:
            return super().with_ids_of(table, field, trained)
        names = table.classes[field]
        used = {names[int(at)] for each in table.given for at in np.frombuffer(each)[7::6]}
        if new := sorted(used - {*trained}):
            mend = " Name their numbers in a classes.txt, one a line." * new[0].isdecimal()
            raise UserError(
                f"These boxes have the class {new[0]}, and the run has {some(trained)}.{mend}"
            )
        slots = (trained.index(name) if name in trained else NO_BOX for name in names)
        return replace(table, context=tuple(slots))

    def fitted_to(self, table: Examples) -> Self:
        """The frame has most images' proportions, and is no larger than their boxes need."""
        if self.size:
            return self
        sides, shares, train = [], list[float](), table.rows_of("train")
        for row in train[spread_order(len(train))[:MEASURED]]:
            with suppress(DataError):
                own = self.decoder.sides_of(self.decoder.open(table.file(row)))
                shares += [*np.sqrt(area(_boxes(table, row, *own)) * np.prod(own)) / max(own)]
                sides.append(own)
        found = np.array(sides or [(LONGEST, LONGEST)])
        longer, needed = (
            found.max(axis=1, keepdims=True),
            ENOUGH / np.quantile(shares or 1e-3, SMALL_SHARE),
        )
        needed = np.clip(np.ceil(needed / GRID) * GRID, SHORTEST, LONGEST)
        wanted = self.longer_side or min(np.median(longer), needed)
        usual = np.quantile(found / longer * wanted, 0.7, axis=0, method="lower")
        height, width = (np.ceil(usual.round().clip(1) / GRID) * GRID).astype(int).tolist()
        return replace(self, size=(height, width))

    def as_trained(self, schema: Schema) -> Self:
        return replace(super().as_trained(schema), size=self.size or schema.size)

    def preprocessing(self) -> list[LoadStep]:
        size = self.asked_size
        return [ResizeKeepingAspect("longer", size, self.resizing, MAX_PIXELS)] if size else []

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=self.asked_size or first_size(), anchor="top_left", method=self.resizing)

    def load_example(self, examples: Examples, row: int) -> Example:
        path = examples.path(row)
        opened = self.decoder.open(path)
        try:
            height, width = self.decoder.sides_of(opened)
            example = self.photograph(opened)
        except DataError as fault:
            raise fault.at(path) from fault
        own = _boxes(examples, row, height, width)
        room = examples.shapes["boxes"][0] - len(own)
        labels = np.take(examples.context, own[:, 4].astype(int))
        both = np.where([own[:, 5] == 0, own[:, 5] > 0], labels, NO_BOX).astype(np.int32)
        both = np.pad(both, [(0, 0), (0, room)], constant_values=NO_BOX)
        boxes = np.pad(own[:, :4].astype(np.float32), [(0, room), (0, 0)])
        return example | {
            "boxes": boxes,
            UNCUT: boxes,
            "box_labels": both[0],
            "crowd_labels": both[1],
        }


def _boxes(table: Examples, row: int, height: int, width: int) -> np.ndarray:
    """Each in shares of the image, then its class and whether it is a crowd."""
    assert table.given is not None
    given = np.frombuffer(table.given[row])
    require_size(given[1:3].tolist(), height, width, table.layout.startswith(SURE_OF_SIZES))
    own = given[3:].reshape(-1, 6)
    boxes = own[:, :4] / (1 if given[0] else (width, height) * 2)
    for lost in own[area(boxes.clip(0, 1)) <= 0, :4]:
        corners = ", ".join(f"{each:g}" for each in lost)
        cause = f"the box at {corners} lies outside {table.path(row)}, which is {width}x{height}."
        raise DataError(cause, kind="box outside")
    return np.hstack([boxes, own[:, 4:]])
