"""What a batch holds. Transforms and tasks know this, and no dataset."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal

Batch = dict[str, Any]
Size = tuple[int, int]  # height, width
NormalizationName = Literal["signed", "unit", "vgg", "imagenet", "standardize", "raw"]


class Kind(StrEnum):
    INPUT = "input"  # an image that every transform reaches
    TARGET = "target"  # an image spared noise and erasing
    MASK = "mask"  # an image that only geometry reaches
    POINTS = "points"  # [count, 2], x then y, where 0 and 1 are the image's edges
    LABEL = "label"  # a class, as an integer
    ONE_HOT = "one_hot"  # a class, as a float vector
    VALUE = "value"  # numbers that no transform touches
    TEXT = "text"


IMAGE_KINDS = (Kind.INPUT, Kind.TARGET, Kind.MASK)


@dataclass(frozen=True, kw_only=True)
class Schema:
    kinds: dict[str, Kind]
    size: Size | None  # None where each batch is padded to its largest image
    channels: int = 3
    normalization: NormalizationName = "signed"
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of points and vectors
    classes: tuple[str, ...] = ()
    spare_classes: int = 0
    class_counts: tuple[int, ...] = ()  # in the training split
    may_mirror: bool = True
    mirror_map: tuple[int, ...] | None = None  # each point's twin on the other side

    def named(self, *kinds: Kind) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]

    @property
    def images(self) -> list[str]:
        return self.named(*IMAGE_KINDS)

    @property
    def class_field(self) -> str | None:
        return next(iter(self.named(Kind.LABEL, Kind.ONE_HOT)), None)

    @property
    def class_slots(self) -> int:
        return len(self.classes) + self.spare_classes

    @property
    def image_shape(self) -> tuple[int | None, int | None, int]:
        height, width = self.size or (None, None)
        return height, width, self.channels

    @property
    def fixed_size(self) -> Size:
        """The size, for code that has already refused batches of varying size."""
        assert self.size is not None
        return self.size

    def without_text(self, batch: Batch) -> Batch:
        """The fields that can go to a device."""
        return {name: batch[name] for name in batch if self.kinds.get(name) is not Kind.TEXT}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
