"""What `check` says of boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipelines.core import Example, Schema
from pipelines.core.fields.boxes import iou
from pipelines.data.annotations.boxes import UNCUT

SIZES = {"under 8": 0, "8 to 32": 8, "32 to 96": 32, "over 96": 96}  # a square of its area
TOO_SMALL = 4  # of the frame's pixels, for the shorter side
OUTSIDE = 0.01  # of the image's side; less is rounding
DOUBLED = 0.95  # IoU


class SeenBoxes(NamedTuple):
    boxes: np.ndarray  # in shares of the image
    labels: np.ndarray
    sides: np.ndarray  # in the frame's pixels
    crowds: int

    @classmethod
    def of(cls, example: Example, schema: Schema) -> "SeenBoxes":
        labels, size = example["box_labels"], np.array(schema.size_of(example))
        boxes = example.get(UNCUT, example["boxes"])[labels >= 0]
        fitted = size * min(schema.fixed_size / size)
        sides = np.diff(boxes.clip(0, 1).reshape(-1, 2, 2), axis=1)[:, 0] * fitted[::-1]
        return cls(
            boxes, labels[labels >= 0], sides, int(np.sum(example.get("crowd_labels", -1) >= 0))
        )

    def doubts(self, names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each kind once, with its cause."""
        twins = np.triu(iou(self.boxes[:, None], self.boxes) > DOUBLED, 1).any(axis=0)
        found = {
            "box outside": (
                (abs(self.boxes - 0.5) > 0.5 + OUTSIDE).any(axis=1),
                "cut off at the image's edge",
            ),
            "doubled box": (twins, "on top of another box"),
            "box too small": (
                self.sides.min(axis=1) < TOO_SMALL,
                f"under {TOO_SMALL} pixels across in the frame. See dataset.longer_side",
            ),
        }
        for kind, (chosen, cause) in found.items():
            if chosen.any():
                yield (
                    kind,
                    f"{chosen.sum()} box(es), first of {names[self.labels[chosen][0]]}: {cause}.",
                )


def statistics(seen: Sequence[SeenBoxes], names: Sequence[str]) -> dict[str, Any]:
    labels = np.concatenate([each.labels for each in seen])
    sizes = np.sqrt(np.concatenate([each.sides for each in seen]).prod(axis=1))
    by_size = Counter(np.digitize(sizes, list(SIZES.values())).tolist())
    return {
        "boxes": dict(zip(names, np.bincount(labels, minlength=len(names)).tolist(), strict=True)),
        "box_sizes": {name: by_size[at] for at, name in enumerate(SIZES, 1)},
        "crowds": sum(each.crowds for each in seen),
        "without_boxes": sum(not (len(each.labels) or each.crowds) for each in seen),
    }
