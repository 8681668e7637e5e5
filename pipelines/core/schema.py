"""What a batch holds. Transforms and tasks know this, and no dataset."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from pipelines.core.fields import IMAGE_KINDS, FieldSpec, Kind, NormalizationName
from pipelines.core.names import printable

Batch = dict[str, Any]
Size = tuple[int, int]  # height, width


def scaled(size: Size, scale: int) -> Size:
    return size[0] * scale, size[1] * scale


@dataclass(frozen=True, kw_only=True)
class Schema:
    kinds: dict[str, Kind]
    size: Size | None  # the frame's; None where each batch is padded to its largest image
    specs: dict[str, FieldSpec] = field(default_factory=dict)  # as declared; read `fields`
    channels: int = 3  # of the images that state none, as is the normalization
    normalization: NormalizationName = "signed"
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of points and vectors
    classes: tuple[str, ...] = ()
    spare_classes: int = 0
    class_counts: tuple[int, ...] = ()  # in the training split
    may_mirror: bool = True
    mirror_map: tuple[int, ...] | None = None  # each point's twin on the other side

    @cached_property
    def fields(self) -> dict[str, FieldSpec]:
        """Each field's spec, with its defaults filled in."""
        specs = {k: replace(self.specs.get(k, FieldSpec(v)), kind=v) for k, v in self.kinds.items()}
        if self.class_field:
            specs[self.class_field] = replace(specs[self.class_field], classes=self.classes)
        return {k: v.with_defaults(self.channels, self.normalization) for k, v in specs.items()}

    def named(self, *kinds: Kind) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]

    @cached_property
    def images(self) -> list[str]:
        return self.named(*IMAGE_KINDS)

    @property
    def inputs(self) -> list[str]:
        """The images that noise, erasing and mixing reach."""
        return [name for name in self.named(Kind.INPUT) if not self.fields[name].holds_ids]

    @property
    def coloured(self) -> dict[str, str]:
        """The images that colour reaches, each with the one whose statistics decide how."""
        specs = {name: self.fields[name] for name in self.named(Kind.INPUT, Kind.TARGET)}
        channels = {k: v.channels for k, v in specs.items() if not v.holds_ids}
        first = {count: name for name, count in reversed(channels.items())}
        return {name: first[count] for name, count in channels.items() if count in (1, 3)}

    @property
    def class_field(self) -> str | None:
        return next(iter(self.named(Kind.LABEL, Kind.ONE_HOT)), None)

    @property
    def class_slots(self) -> int:
        return len(self.classes) + self.spare_classes

    @property
    def output_names(self) -> tuple[str, ...]:
        """The classes, or else the names that another field has for its ids or entries."""
        names = self.classes or next((v.classes for v in self.fields.values() if v.classes), ())
        return tuple(map(printable, names))

    def entries_of(self, vector: str) -> tuple[str, ...]:
        """The names of a vector field's entries, or else their numbers."""
        return self.fields[vector].classes or tuple(map(str, range(self.shapes[vector][0])))

    def shape_of(self, image: str) -> tuple[Any, ...]:
        """Height, width and channels. The sides are None where they vary."""
        spec = self.fields[image]
        sides = scaled(self.size, spec.scale) if self.size else (None, None)
        return (*sides, spec.channels)

    @property
    def image_shape(self) -> tuple[Any, ...]:
        """Of the first image, which is the model's input."""
        plain = (*(self.size or (None, None)), self.channels)
        return self.shape_of(self.images[0]) if self.images else plain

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
