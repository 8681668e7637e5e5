"""The warnings and statistics that `pipelines check` reports for boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipelines.core import Example, Schema
from pipelines.core.fields.boxes import compute_iou
from pipelines.data.annotations.boxes import UNCLIPPED_BOXES

# Each size bin's lower limit. A box's size is the square root of its area, in the frame's pixels.
BOX_SIZE_BINS = {"under 8": 0, "8 to 32": 8, "32 to 96": 32, "over 96": 96}
MIN_SHORTER_SIDE = 4  # in the frame's pixels
EDGE_TOLERANCE = 0.01  # in normalized coordinates; a box that sticks out less was only rounded
DUPLICATE_IOU = 0.95


class ExampleBoxes(NamedTuple):
    """One example's boxes, without padding. Crowds are only counted."""

    boxes: np.ndarray  # [count, 4], as normalized x0 y0 x1 y1, not clipped to the image
    labels: np.ndarray  # [count] class indices
    sizes: np.ndarray  # [count, 2], as width and height in the frame's pixels
    crowd_count: int

    @classmethod
    def from_example(cls, example: Example, schema: Schema) -> "ExampleBoxes":
        """Return a loaded example's boxes, with the sizes at which the model sees them."""
        labels = example["box_labels"]
        is_box = labels >= 0
        boxes = example.get(UNCLIPPED_BOXES, example["boxes"])[is_box]

        image_size = np.array(schema.get_example_size(example))  # height and width
        scale = 1 if schema.instances_field else min(schema.fixed_size / image_size)
        corners = boxes.clip(0, 1).reshape(-1, 2, 2)
        sizes = (corners[:, 1] - corners[:, 0]) * scale * image_size[::-1]

        crowd_count = int(np.sum(example.get("crowd_labels", -1) >= 0))
        return cls(boxes, labels[is_box], sizes, crowd_count)

    def find_warnings(self, class_names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield one kind and message each for boxes that are cut off, duplicated or too small."""
        is_outside = (abs(self.boxes - 0.5) > 0.5 + EDGE_TOLERANCE).any(axis=1)
        overlaps = compute_iou(self.boxes[:, None], self.boxes) > DUPLICATE_IOU
        is_duplicate = np.triu(overlaps, 1).any(axis=0)
        is_too_small = self.sizes.min(axis=1) < MIN_SHORTER_SIDE
        too_small = f"under {MIN_SHORTER_SIDE} pixels across in the frame. See dataset.longer_side"

        for kind, is_affected, problem in (
            ("box outside", is_outside, "cut off at the image's edge"),
            ("doubled box", is_duplicate, "on top of another box"),
            ("box too small", is_too_small, too_small),
        ):
            if is_affected.any():
                first_class = class_names[self.labels[is_affected][0]]
                count = is_affected.sum()
                yield kind, f"{count} box(es), the first of class {first_class}: {problem}."


def compute_box_statistics(
    examples: Sequence[ExampleBoxes], class_names: Sequence[str]
) -> dict[str, Any]:
    """Return a split's counts of boxes by class and by size, of crowds, and of empty images."""
    labels = np.concatenate([example.labels for example in examples])
    class_counts = np.bincount(labels, minlength=len(class_names))

    areas = np.concatenate([example.sizes for example in examples]).prod(axis=1)
    bin_counts = Counter(np.digitize(np.sqrt(areas), list(BOX_SIZE_BINS.values())).tolist())
    return {
        "boxes": dict(zip(class_names, class_counts.tolist(), strict=True)),
        "box_sizes": {name: bin_counts[index] for index, name in enumerate(BOX_SIZE_BINS, 1)},
        "crowds": sum(example.crowd_count for example in examples),
        "without_boxes": sum(
            len(example.labels) == 0 and example.crowd_count == 0 for example in examples
        ),
    }
