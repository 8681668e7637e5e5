"""The image_instances dataset: images with an outline for each object."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import PositiveInt

from pipelines.core import Crop, Example, Frame, Kind, Schema, Size, UserError
from pipelines.data.annotations.instances import InstanceColumn
from pipelines.data.annotations.object_masks import ObjectMaskReader
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples
from pipelines.data.formats.reading import (
    FORMAT_SETTINGS,
    explain_missing_masks,
    make_no_annotations_error,
    read_annotations,
)
from pipelines.data.geometry import Geometry
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.instance_sizes import InstanceSizes
from pipelines.data.layouts.mask_files import IMAGE_SETS, list_numbered_masks
from pipelines.data.layouts.mask_table import MaskTableSettings, read_mask_table
from pipelines.data.layouts.object_folders import list_object_folders
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Splitter
from pipelines.io.images import MAX_PIXELS

# Each of these settings applies to only one source of objects.
TABLE_KEYS = ("mask_table", "run_order", "label_column")
NUMBER_KEYS = ("mask_suffix", "mask_values", "objects")
SOURCE_KEYS = (*FORMAT_SETTINGS, *TABLE_KEYS, *NUMBER_KEYS, "image_dir", "mask_dir")


@dataclass(frozen=True, kw_only=True)
class ImageInstances(Dataset, MaskTableSettings):
    """Images with instance masks, from polygons, run lengths, numbered masks or a file for each."""

    fields: ClassVar = {
        "image": Kind.INPUT,
        "boxes": Kind.BOXES,
        "box_labels": Kind.BOX_LABELS,
        "crowd_labels": Kind.BOX_LABELS,
        "instances": Kind.INSTANCES,
        "path": Kind.TEXT,
    }

    longer_side: PositiveInt | None = None
    image_dir: Path | None = None
    mask_dir: Path | None = None
    mask_suffix: str | None = None
    mask_values: Literal["indices", "colours"] | None = None
    objects: Literal["numbers", "regions"] | None = None

    def build_reader(self) -> Reader:
        """Return the reader of images with instance masks."""
        return InstancesReader(self)

    def build_geometry(self) -> Geometry:
        """Return the geometry, set to validate on whole images."""
        return replace(super().build_geometry(), scores_whole_images=True)

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        """Return the frame of training, in which a smaller image is padded right and below."""
        size = self.requested_size or first_size()
        return Frame(size=size, anchor="top_left", method=self.resize_method)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize of the longer side to `longer_side`, if that is set."""
        if not self.longer_side:
            return []
        return [ResizeKeepingAspect("longer", self.longer_side, self.resize_method, MAX_PIXELS)]

    def update_schema(self, schema: Schema) -> Schema:
        """Return the schema with the images' scale, which a trained run must keep."""
        return replace(schema, longer_side=self.longer_side)

    def with_trained_bands(self, schema: Schema) -> Self:
        """Return a copy that decodes as a trained run did, and has the sizes that the run chose."""
        dataset = super().with_trained_bands(schema)
        return replace(
            dataset, size=schema.size, longer_side=self.longer_side or schema.longer_side
        )


@dataclass(frozen=True)
class InstancesReader(Reader):
    """Reads the objects of whichever source the root has, and chooses sizes that suit them."""

    dataset: ImageInstances

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each image, with its objects."""
        examples, (column, class_names) = self._read_objects(index, splitter)
        return column.add_to(examples, class_names)

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one row's image and objects, and resize the object numbers as the image is."""
        example = super().load(examples, row, images)
        return example | {"instances": images.fit(example["instances"], "instances")}

    def choose_settings(
        self, examples: Examples, images: ImageLoader, find_crop: Callable[[], Crop | None]
    ) -> dict[str, Any]:
        """Return the images' scale, and a frame for patches or, with no crop, for whole images."""
        sizes = InstanceSizes(examples, images.decoder)
        size = self.dataset.requested_size
        longer_side = self.dataset.longer_side or sizes.choose_longer_side()
        if find_crop():
            size = size or sizes.choose_patch_size(longer_side)
        else:
            is_side_required = bool(self.dataset.longer_side)
            size, longer_side = sizes.fit_whole_images(size, longer_side, is_side_required)
        return {"size": size, "longer_side": longer_side}

    def _read_objects(
        self, index: FileIndex, splitter: Splitter
    ) -> tuple[Examples, tuple[InstanceColumn, tuple[str, ...]]]:
        """Return the examples, their objects and the class names.

        A source that a setting names is used. Otherwise, annotation files come first, because the
        mask files beside them often hold only classes.
        """
        dataset = self.dataset
        decoder = dataset.loading_parts.images.decoder
        requests_numbers = any(getattr(dataset, key) for key in NUMBER_KEYS)
        # Among several roots, such a setting may be meant for another one.
        requests_files = (dataset.mask_dir or requests_numbers) and not splitter.is_joined
        requests_polygons = dataset.format or dataset.annotations

        def note_unused_settings(layout: str, *used_keys: str) -> None:
            """Record, for a later error, the settings that are set but unused by this layout."""
            keys = [key for key in SOURCE_KEYS if key not in used_keys]
            index.leftovers.note_unused_settings(dataset, keys, layout)

        if requests_polygons or not (requests_files or dataset.mask_table):
            annotated = read_annotations(index, splitter, dataset, IMAGE_SETS, "objects")
            if annotated:
                examples, images, shapes, annotation_format = annotated
                if len(shapes.boxes) and not any(shapes.outlines):
                    raise UserError(
                        f"{index.root} holds boxes, and no polygons. Use dataset=image_boxes, or "
                        "name a folder of masks with dataset.mask_dir."
                    )
                note_unused_settings(annotation_format.title, *FORMAT_SETTINGS)
                return examples, InstanceColumn.from_outlines(
                    images, shapes, annotation_format.has_true_sizes, annotation_format.paints_boxes
                )
            if requests_polygons:
                raise make_no_annotations_error(index, dataset)

        folders = None
        if not (dataset.mask_table or (requests_files and requests_numbers)):
            folders = list_object_folders(
                index, dataset.image_dir, dataset.mask_dir, dataset.unannotated
            )
        if folders:
            listing, files_by_image = folders
            examples = splitter.split(listing).examples
            note_unused_settings("a mask file for each object", "image_dir", "mask_dir")
            objects = ObjectMaskReader(examples, decoder).read_object_files(files_by_image)
            return examples, InstanceColumn.from_outlines(*objects)

        if dataset.mask_table or not requests_files:
            table = read_mask_table(index, splitter, dataset, decoder, dataset.image_dir, True)
            if table:
                note_unused_settings("a table of run lengths", *TABLE_KEYS, "image_dir")
                objects = ObjectMaskReader(table, decoder).read_run_lengths()
                return table, InstanceColumn.from_outlines(*objects)

        with explain_missing_masks(index, dataset):
            listing = list_numbered_masks(
                index, dataset.image_dir, dataset.mask_dir, dataset.mask_suffix, dataset.unannotated
            )
        examples = splitter.split(listing).examples
        note_unused_settings("numbered masks", *NUMBER_KEYS, "image_dir", "mask_dir")
        reader = ObjectMaskReader(examples, decoder, dataset.mask_values)
        return examples, InstanceColumn.from_outlines(*reader.read_numbered_masks(dataset.objects))
