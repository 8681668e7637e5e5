"""The description of a batch. Transforms and tasks depend on it, and on no particular dataset."""

import pkgutil
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pipelines.core.fields import Field, FieldSpec, ImageField, Kind, MaskField, PointsField
from pipelines.core.fields.base import IMAGE_KINDS, make_mismatch_error
from pipelines.core.fields.boxes import BoxesField, BoxLabelsField
from pipelines.core.fields.points import FRAME_EXTENT, FrameExtentField
from pipelines.core.geometry import Size
from pipelines.core.names import to_printable
from pipelines.core.raster import Raster
from pipelines.core.scenes import Scene

Batch = dict[str, Any]
Example = dict[str, np.ndarray]

# A class that has more than this fraction of the masks' pixels is the background.
BACKGROUND_FRACTION = 0.8
# A class is rare if it has less than this fraction of the mean pixel count of the classes.
RARE_FRACTION = 0.25


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What a dataset's batches hold: their fields, the image size, and the classes."""

    fields: dict[str, FieldSpec]  # each field's spec, with its defaults filled in
    size: Size | None  # the model's input size, or None if a batch is padded to its largest image
    longer_side: int | None = None  # to which images are first resized, if the data decided that
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of points, boxes and vectors
    classes: tuple[str, ...] = ()
    spare_classes: int = 0  # extra class indices, after those of `classes`
    class_counts: tuple[int, ...] = ()  # the examples of each class in the training split
    pixel_counts: tuple[int, ...] = ()  # the pixels of each mask id in the predefined train split
    may_mirror: bool = True  # False if a flip would change an image's meaning, as with glyphs
    mirror_map: tuple[int, ...] | None = None  # for each point, the one it swaps with in a flip

    @cached_property
    def image_fields(self) -> dict[str, ImageField]:
        """The `Field` of each image and mask, by name."""
        fields: dict[str, ImageField] = {}
        for name in self.image_names:
            spec = self.fields[name]
            holds_classes = spec.holds_ids and spec.kind is not Kind.INSTANCES
            fields[name] = MaskField(name, spec) if holds_classes else ImageField(name, spec)
        return fields

    @cached_property
    def spatial_fields(self) -> dict[str, Field]:
        """The fields that geometric transforms move: images, points, boxes and custom fields."""
        fields: dict[str, Field] = dict(self.image_fields)
        for name in self.get_field_names(Kind.POINTS):
            shape = self.shapes.get(name, ())
            fields[name] = PointsField(name, self.fields[name], shape, self.mirror_map)
        for name in self.get_field_names(Kind.BOXES):
            fields[name] = BoxesField(name, self.fields[name], self.shapes[name])
        for name, spec in self.fields.items():
            if spec.field_class:
                field_class = pkgutil.resolve_name(spec.field_class)
                fields[name] = field_class(name, spec, self.shapes[name])
        return fields

    @cached_property
    def loaded_fields(self) -> dict[str, Field]:
        """The fields that loading an example gives. The rest are columns of the examples table."""
        vectors = {
            name: Field(name, FieldSpec(Kind.VALUE), shape) for name, shape in self.shapes.items()
        }
        for name in self.get_field_names(Kind.BOX_LABELS):
            vectors[name] = BoxLabelsField(name, self.fields[name], self.shapes[name])
        if self.get_field_names(Kind.POINTS):
            vectors[FRAME_EXTENT] = FrameExtentField(FRAME_EXTENT, FieldSpec(Kind.VALUE), (2,))

        non_spatial = {
            name: vector for name, vector in vectors.items() if name not in self.spatial_fields
        }
        return self.spatial_fields | non_spatial

    def get_field_names(self, *kinds: Kind) -> list[str]:
        """Return the names of the fields of these kinds, in their declared order."""
        return [name for name, spec in self.fields.items() if spec.kind in kinds]

    @cached_property
    def image_names(self) -> list[str]:
        """The names of the input, target and mask fields. The first is the model's input."""
        return self.get_field_names(*IMAGE_KINDS)

    @property
    def input_names(self) -> list[str]:
        """The names of the images to which noise, erasing and mixing apply."""
        return [
            name for name in self.get_field_names(Kind.INPUT) if not self.fields[name].holds_ids
        ]

    @property
    def colour_references(self) -> dict[str, str]:
        """For each image that colour transforms change, the image whose statistics they use.

        They change 8-bit inputs and targets of 1 or 3 channels. An image's reference is the first
        such image with the same count of channels.
        """
        references = {}
        first_by_channels: dict[int | None, str] = {}
        for name in self.get_field_names(Kind.INPUT, Kind.TARGET):
            spec = self.fields[name]
            if spec.channels in (1, 3) and not spec.holds_ids and not spec.raster:
                references[name] = first_by_channels.setdefault(spec.channels, name)
        return references

    @property
    def class_field(self) -> str | None:
        """The name of the first field that holds a class label, or None if there is none."""
        names = self.get_field_names(Kind.LABEL, Kind.ONE_HOT)
        return names[0] if names else None

    @property
    def instances_field(self) -> str | None:
        """The name of the image that numbers the boxes' objects, or None if there is none."""
        return next(iter(self.get_field_names(Kind.INSTANCES)), None)

    @property
    def num_class_indices(self) -> int:
        """The count of class indices, including the spare ones."""
        return len(self.classes) + self.spare_classes

    @property
    def output_names(self) -> tuple[str, ...]:
        """The printable class names, or else those of the first field with named ids or entries."""
        names = self.classes
        if not names:
            names = next((spec.classes for spec in self.fields.values() if spec.classes), ())
        return tuple(map(to_printable, names))

    @property
    def background_id(self) -> int | None:
        """The mask id that has nearly all the pixels, or None if no id has."""
        threshold = BACKGROUND_FRACTION * sum(self.pixel_counts)
        for class_id, count in enumerate(self.pixel_counts):
            if count > threshold:
                return class_id
        return None

    @cached_property
    def rare_ids(self) -> list[int]:
        """The mask ids that occur, but on far fewer pixels than the average class."""
        counts = self.pixel_counts
        mean_count = sum(counts) / (np.count_nonzero(counts) or 1)
        threshold = RARE_FRACTION * mean_count
        return [class_id for class_id, count in enumerate(counts) if 0 < count < threshold]

    def get_entry_names(self, name: str) -> tuple[str, ...]:
        """Return the names of a vector field's entries, or their indices if they have no names."""
        if self.fields[name].classes:
            return self.fields[name].classes
        return tuple(str(index) for index in range(self.shapes[name][0]))

    def get_image_shape(self, name: str) -> tuple[Any, ...]:
        """Return an image field's height, width and channels, with None for a size that varies."""
        image_field = self.image_fields[name]
        if self.size:
            return image_field.get_shape(self.size)
        return None, None, image_field.spec.channels

    @property
    def image_shape(self) -> tuple[Any, ...]:
        """The height, width and channels of the first image, which is the model's input."""
        return self.get_image_shape(self.image_names[0])

    @property
    def channels(self) -> int:
        """The count of channels of the first image."""
        return int(self.image_shape[-1])

    @property
    def raster(self) -> Raster | None:
        """The bands and statistics of the first image, or None if it is 8-bit grey or RGB."""
        return self.fields[self.image_names[0]].raster

    @property
    def fixed_size(self) -> Size:
        """The frame's size, for code that has already rejected batches of varying size."""
        assert self.size is not None
        return self.size

    def get_example_size(self, example: Example) -> Size:
        """Return the height and width of an example's first image, divided by its field's scale."""
        name = self.image_names[0]
        height, width, _ = example[name].shape
        scale = self.fields[name].scale
        return height // scale, width // scale

    def validate_example(self, values: dict[str, Any]) -> Example:
        """Return a loaded example's values as arrays, with the shapes and dtypes that are stored.

        Raise a `DataError` if a field is missing or does not match its declaration. No other code
        makes that comparison.
        """
        example: Batch = {
            name: value if isinstance(value, Scene) else np.asarray(value)
            for name, value in values.items()
        }
        for name, loaded_field in self.loaded_fields.items():
            if name not in example:
                raise make_mismatch_error(
                    f"the example has no field {name}, only {', '.join(example)}."
                )
            example[name] = loaded_field.validate(example[name])

        self._check_image_sizes(example)
        return example

    def _check_image_sizes(self, example: Example) -> None:
        """Raise a `DataError` unless the sizes of an example's images agree with their scales."""
        first_name = self.image_names[0]
        size = self.get_example_size(example)
        for name, image_field in self.image_fields.items():
            if example[name].shape != image_field.get_shape(size):
                height, width, _ = example[name].shape
                first_height, first_width, _ = example[first_name].shape
                raise make_mismatch_error(
                    f"{name} is {width}x{height} and {first_name} is {first_width}x{first_height}, "
                    f"but their fields declare the scales {image_field.spec.scale} and "
                    f"{self.fields[first_name].scale}. See FieldSpec's `scale`."
                )

    def drop_text_fields(self, batch: Batch) -> Batch:
        """Return a batch without its text fields, which cannot be sent to a device."""
        text_names = self.get_field_names(Kind.TEXT)
        return {name: batch[name] for name in batch if name not in text_names}
