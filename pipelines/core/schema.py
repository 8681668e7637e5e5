"""What a batch holds. Transforms and tasks know this, and no dataset."""

import pkgutil
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pipelines.core.fields import Field, FieldSpec, Image, Kind, Mask, Points
from pipelines.core.fields.base import IMAGE_KINDS, not_as_declared
from pipelines.core.fields.boxes import Boxes, BoxLabels
from pipelines.core.fields.points import EXTENT, Extent
from pipelines.core.geometry import Size
from pipelines.core.names import printable
from pipelines.core.raster import Raster
from pipelines.core.scenes import Scene

Batch = dict[str, Any]
Example = dict[str, np.ndarray]
DOMINANT = 0.8  # of the pixels
RARE = 0.25  # of an even share of the pixels


@dataclass(frozen=True, kw_only=True)
class Schema:
    fields: dict[str, FieldSpec]  # with their defaults filled in
    size: Size | None  # the frame's; None where each batch is padded to its largest image
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of points and vectors
    classes: tuple[str, ...] = ()
    spare_classes: int = 0
    class_counts: tuple[int, ...] = ()  # in the training split
    pixel_counts: tuple[int, ...] = ()  # of each of the mask's ids, in the data's own train
    may_mirror: bool = True
    mirror_map: tuple[int, ...] | None = None  # each point's twin on the other side

    @cached_property
    def image_fields(self) -> dict[str, Image]:
        specs = ((name, self.fields[name]) for name in self.images)
        return {name: (Mask if spec.holds_ids else Image)(name, spec) for name, spec in specs}

    @cached_property
    def spatial(self) -> dict[str, Field]:
        """The fields that geometry moves."""
        shapes = ((name, self.shapes.get(name, ())) for name in self.named(Kind.POINTS))
        points = {k: Points(k, self.fields[k], shape, self.mirror_map) for k, shape in shapes}
        boxes = {k: Boxes(k, self.fields[k], self.shapes[k]) for k in self.named(Kind.BOXES)}
        fields: dict[str, Field] = {**self.image_fields, **points, **boxes}
        for name, spec in self.fields.items():
            if spec.field_class:
                field_class = pkgutil.resolve_name(spec.field_class)
                fields[name] = field_class(name, spec, self.shapes[name])
        return fields

    @cached_property
    def loaded(self) -> dict[str, Field]:
        """The fields that loading an example gives. The others are columns of the table."""
        vectors = {k: Field(k, FieldSpec(Kind.VALUE), shape) for k, shape in self.shapes.items()}
        for name in self.named(Kind.BOX_LABELS):
            vectors[name] = BoxLabels(name, self.fields[name], self.shapes[name])
        if self.named(Kind.POINTS):
            vectors[EXTENT] = Extent(EXTENT, FieldSpec(Kind.VALUE), (2,))
        return self.spatial | {k: v for k, v in vectors.items() if k not in self.spatial}

    def named(self, *kinds: Kind) -> list[str]:
        return [name for name, spec in self.fields.items() if spec.kind in kinds]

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
        channels = {k: v.channels for k, v in specs.items() if not (v.holds_ids or v.raster)}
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

    @property
    def background(self) -> int | None:
        """The mask's id that has nearly all the pixels, if one has."""
        counts = self.pixel_counts
        return next((at for at, own in enumerate(counts) if own > DOMINANT * sum(counts)), None)

    @cached_property
    def rare_ids(self) -> list[int]:
        counts = self.pixel_counts
        even = sum(counts) / (np.count_nonzero(counts) or 1)
        return [at for at, own in enumerate(counts) if 0 < own < RARE * even]

    def entries_of(self, vector: str) -> tuple[str, ...]:
        """The names of a vector field's entries, or else their numbers."""
        return self.fields[vector].classes or tuple(map(str, range(self.shapes[vector][0])))

    def shape_of(self, image: str) -> tuple[Any, ...]:
        """Height, width and channels. The sides are None where they vary."""
        own = self.image_fields[image]
        return own.shape(self.size) if self.size else (None, None, own.spec.channels)

    @property
    def image_shape(self) -> tuple[Any, ...]:
        """Of the first image, which is the model's input."""
        return self.shape_of(self.images[0])

    @property
    def channels(self) -> int:
        """Of the first image."""
        return int(self.image_shape[-1])

    @property
    def raster(self) -> Raster | None:
        """Of the first image."""
        return self.fields[self.images[0]].raster

    @property
    def fixed_size(self) -> Size:
        """The size, for code that has already refused batches of varying size."""
        assert self.size is not None
        return self.size

    def size_of(self, example: Example) -> Size:
        """At the frame's scale."""
        (height, width, _), scale = example[self.images[0]].shape, self.fields[self.images[0]].scale
        return height // scale, width // scale

    def checked(self, loaded: dict[str, Any]) -> Example:
        """The one place where an example is compared with what its fields declare."""
        example: Batch = {
            k: v if isinstance(v, Scene) else np.asarray(v) for k, v in loaded.items()
        }
        for name, own in self.loaded.items():
            if name not in example:
                raise not_as_declared(f"it has no field {name}, only {', '.join(example)}.")
            example[name] = own.checked(example[name])
        first, size = self.images[0], self.size_of(example)
        for name, image in self.image_fields.items():
            if example[name].shape != image.shape(size):
                (h, w, _), (first_h, first_w, _) = example[name].shape, example[first].shape
                raise not_as_declared(
                    f"{name} is {w}x{h} and {first} is {first_w}x{first_h}, but their fields "
                    f"declare the scales {image.spec.scale} and {self.fields[first].scale}. "
                    "See FieldSpec's `scale`."
                )
        return example

    def without_text(self, batch: Batch) -> Batch:
        """The fields that can go to a device."""
        text = self.named(Kind.TEXT)
        return {name: batch[name] for name in batch if name not in text}
