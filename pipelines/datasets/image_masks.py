"""The image_masks dataset: images with segmentation masks.

The masks come from mask files, from a table of run lengths (RLE) or from polygons. A scene (a very
large image) is cut into tiles.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import Example, FieldSpec, Kind, UserError
from pipelines.data.annotations import mask_counting
from pipelines.data.annotations.mask_ids import choose_fill_value
from pipelines.data.annotations.mask_loading import load_with_mask
from pipelines.data.annotations.masks import MaskPolygons
from pipelines.data.dataset import Fields
from pipelines.data.examples import Examples
from pipelines.data.families import PatchDataset
from pipelines.data.formats.reading import (
    AnnotatedExamples,
    explain_missing_masks,
    make_no_annotations_error,
    read_annotations,
)
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.mask_files import IMAGE_SETS, MASK_ENDINGS, MASK_WORDS, list_mask_files
from pipelines.data.layouts.mask_table import MaskTableSettings, read_mask_table
from pipelines.data.layouts.pairs import PairRole
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import Splitter
from pipelines.io.images import MAX_PIXELS

# Each of these settings applies to only one source of masks.
POLYGON_KEYS = ("box_format", "stated_size", "label_column", "disagreements")
TABLE_KEYS = ("mask_table", "run_order")
FILE_KEYS = ("mask_dir", "mask_suffix", "mask_values", "mask_threshold")


@dataclass(frozen=True, kw_only=True)
class ImageMasks(PatchDataset, MaskTableSettings, mask_counting.MaskSettings):
    """Images with masks of class indices, from mask files, run lengths (RLE) or polygons."""

    size: Side = 128
    image_dir: Path | list[Path] | None = None
    mask_dir: Path | None = None
    mask_suffix: str | None = None
    shorter_side: PositiveInt | None = None

    @property
    def fields(self) -> Fields:
        """The image, its mask of class ids, and its path."""
        mask_spec = FieldSpec(Kind.MASK, dtype="int32", fill=choose_fill_value(self.ignore_index))
        return {"image": Kind.INPUT, "mask": mask_spec, "path": Kind.TEXT}

    @property
    def image_dirs(self) -> list[Path]:
        """The setting dataset.image_dir as a list: empty, one folder, or a folder for each band."""
        if isinstance(self.image_dir, list):
            return self.image_dir
        return [self.image_dir] if self.image_dir else []

    def build_reader(self) -> Reader:
        """Return the reader of images with masks."""
        return MasksReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize of the shorter side to `shorter_side`, if that is set."""
        if not self.shorter_side:
            return []
        return [ResizeKeepingAspect("shorter", self.shorter_side, self.resize_method, MAX_PIXELS)]


@dataclass(frozen=True)
class MasksReader(Reader):
    """Reads images with their masks, from whichever source of masks the root has."""

    dataset: ImageMasks

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """List the examples, and count the pixels of each class in their masks.

        A source of masks that a setting names is used. Without one, a folder of masks is preferred,
        then a table of run lengths, then polygons, and last any other layout of mask files.
        """
        dataset = self.dataset
        images = dataset.loading_parts.images
        mask_naming = PairRole(
            "mask", MASK_WORDS, dataset.mask_dir, dataset.mask_suffix, MASK_ENDINGS
        )
        requests_files = dataset.mask_dir or dataset.mask_suffix or len(dataset.image_dirs) > 1
        requests_polygons = dataset.format or dataset.annotations
        has_mask_files = requests_files or mask_naming.find_candidate_folders(index, index.root)

        if not requests_polygons and (dataset.mask_table or not has_mask_files):
            image_dir = next(iter(dataset.image_dirs), None)
            examples = read_mask_table(index, splitter, dataset, images.decoder, image_dir)
            if examples:
                self._note_unused_settings(
                    index, (*POLYGON_KEYS, *FILE_KEYS), "a table of run lengths"
                )
                return mask_counting.count_painted_masks(examples, dataset, images)

        if requests_polygons or not (has_mask_files or _has_mask_names(index)):
            annotated = read_annotations(index, splitter, dataset, IMAGE_SETS, "classes")
            if annotated:
                unused_keys = ("image_dir", *TABLE_KEYS, *FILE_KEYS)
                self._note_unused_settings(index, unused_keys, annotated.format.title)
                return mask_counting.count_painted_masks(
                    _add_polygon_masks(annotated), dataset, images
                )

        if requests_polygons and not splitter.is_lenient:
            raise UserError(
                f"{make_no_annotations_error(index, dataset)} For mask files or run lengths, set "
                "dataset.mask_dir or dataset.mask_table instead."
            )

        self._note_unused_settings(index, (*POLYGON_KEYS, *TABLE_KEYS), "mask files")
        with explain_missing_masks(index, dataset):
            listing = list_mask_files(index, dataset.image_dirs, mask_naming, dataset.unannotated)
        examples = splitter.split(listing).examples
        return mask_counting.count_mask_files(examples, index, dataset, images, splitter.is_lenient)

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one row's image and its mask."""
        return load_with_mask(examples, row, images, to_size(self.dataset.size))

    def _note_unused_settings(self, index: FileIndex, keys: tuple[str, ...], layout: str) -> None:
        """Record, for a later error, which of these settings are set but unused by `layout`."""
        index.leftovers.note_unused_settings(self.dataset, keys, layout)


def _add_polygon_masks(annotated: AnnotatedExamples) -> Examples:
    """Return the examples with their polygons as masks. Raise UserError if there are only boxes."""
    examples, images, shapes, annotation_format = annotated
    if len(shapes.boxes) and not any(shapes.outlines):
        raise UserError(f"{examples.root} holds boxes, and no polygons. Use dataset=image_boxes.")

    polygons, class_names = MaskPolygons.from_shapes(images, shapes, annotation_format)
    return replace(examples, annotations=polygons, classes={"mask": class_names})


def _has_mask_names(index: FileIndex) -> bool:
    """Return whether roughly half of the root's images have a word such as "mask" in their path."""
    num_masks = sum(bool(MASK_WORDS.search(name)) for name in index.images)
    return 0.2 * len(index.images) < num_masks < 0.9 * len(index.images)
