"""Images with masks of ids, from files, run lengths or polygons. A vast scene is cut in tiles."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from pipelines.core import Example, FieldSpec, Kind, UserError
from pipelines.data.annotations import mask_counting
from pipelines.data.annotations.mask_ids import fill_for
from pipelines.data.annotations.mask_loading import load_with_mask
from pipelines.data.annotations.masks import MaskPolygons
from pipelines.data.dataset import Fields
from pipelines.data.examples import Examples
from pipelines.data.families import PatchDataset
from pipelines.data.formats.files import AnnotationSettings
from pipelines.data.formats.reading import AnnotatedExamples, no_annotations_error, read_annotations
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.mask_files import IMAGE_SETS, MASK_ENDINGS, MASK_WORDS, list_mask_files
from pipelines.data.layouts.mask_table import find_mask_tables, list_mask_table, require_columns
from pipelines.data.layouts.other_tables import account_for_other_tables
from pipelines.data.layouts.pairs import Half
from pipelines.data.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, as_size
from pipelines.data.splits.stated import Splitter
from pipelines.io.images import MAX_PIXELS

# The settings that apply to only one source of masks.
POLYGON_KEYS = ("box_format", "stated_size", "label_column")
TABLE_KEYS = ("mask_table", "run_order")
FILE_KEYS = ("mask_dir", "mask_suffix", "mask_values", "mask_threshold")


@dataclass(frozen=True, kw_only=True)
class ImageMasks(PatchDataset, AnnotationSettings, mask_counting.MaskSettings):
    size: Side = 128
    image_dir: Path | list[Path] | None = None
    mask_dir: Path | None = None
    run_order: Literal["columns", "rows"] | None = None
    mask_suffix: str | None = None
    mask_table: Path | None = None
    shorter_side: PositiveInt | None = None

    @property
    def fields(self) -> Fields:
        mask = FieldSpec(Kind.MASK, dtype="int32", fill=fill_for(self.ignore_index))
        return {"image": Kind.INPUT, "mask": mask, "path": Kind.TEXT}

    @property
    def image_dirs(self) -> list[Path]:
        folders = self.image_dir or []
        return folders if isinstance(folders, list) else [folders]

    def build_reader(self) -> Reader:
        return MasksReader(self)

    def preprocessing(self) -> list[LoadStep]:
        if not self.shorter_side:
            return []
        return [ResizeKeepingAspect("shorter", self.shorter_side, self.resize_method, MAX_PIXELS)]


@dataclass(frozen=True)
class MasksReader(Reader):
    dataset: ImageMasks

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        dataset, images = self.dataset, self.dataset.adapted.images
        masks = Half("mask", MASK_WORDS, dataset.mask_dir, dataset.mask_suffix, MASK_ENDINGS)
        names_files = dataset.mask_dir or dataset.mask_suffix or len(dataset.image_dirs) > 1
        has_files = names_files or masks.candidates(index, index.root)
        names_polygons = dataset.format or dataset.annotations
        tries_table = dataset.mask_table or not has_files
        if (
            tries_table
            and not names_polygons
            and (painted := self._list_run_lengths(index, splitter))
        ):
            self._note_unused(index, (*POLYGON_KEYS, *FILE_KEYS), "a table of run lengths")
            return mask_counting.count_painted(painted, dataset, images)
        tries_polygons = names_polygons or not (has_files or _has_mask_names(index))
        if tries_polygons and (
            annotated := read_annotations(index, splitter, dataset, IMAGE_SETS, True)
        ):
            self._note_unused(index, ("image_dir", *TABLE_KEYS, *FILE_KEYS), annotated.format.title)
            return mask_counting.count_painted(_with_polygons(annotated), dataset, images)
        if names_polygons and not splitter.is_lenient:
            others = "For mask files or run lengths, set dataset.mask_dir or mask_table instead."
            raise UserError(f"{no_annotations_error(index, dataset)} {others}")
        self._note_unused(index, (*POLYGON_KEYS, *TABLE_KEYS), "mask files")
        listing = list_mask_files(index, dataset.image_dirs, masks, dataset.unannotated)
        examples = splitter.split(listing).examples
        return mask_counting.count_files(examples, index, dataset, images, splitter.is_lenient)

    def _note_unused(self, index: FileIndex, keys: tuple[str, ...], layout: str) -> None:
        index.leftovers.note_unused_settings(self.dataset, keys, layout)

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        return load_with_mask(examples, row, images, as_size(self.dataset.size))

    def _list_run_lengths(self, index: FileIndex, splitter: Splitter) -> Examples | None:
        dataset = self.dataset
        if not (tables := find_mask_tables(index, dataset.mask_table)):
            return None
        image_dir, by_rows = next(iter(dataset.image_dirs), None), dataset.run_order == "rows"
        listing, rows, columns = list_mask_table(
            index, tables, image_dir, by_rows, splitter.is_lenient, dataset.unannotated
        )
        examples = splitter.split(listing).examples
        chosen_by = "dataset.mask_table" if dataset.mask_table else None
        account_for_other_tables(index, rows, columns, examples, chosen_by, "Join the tables.")
        if not dataset.run_order:
            require_columns(examples, dataset.adapted.images.decoder)
        return examples


def _with_polygons(annotated: AnnotatedExamples) -> Examples:
    examples, images, shapes, format = annotated
    if not any(shapes.outlines):
        raise UserError(f"{examples.root} holds boxes, and no polygons. Use dataset=image_boxes.")
    column, names = MaskPolygons.from_shapes(images, shapes, format)
    return replace(examples, annotations=column, classes={"mask": names})


def _has_mask_names(index: FileIndex) -> bool:
    """Return whether about half of the images are named as masks are, in any of their layouts."""
    named = sum(bool(MASK_WORDS.search(name)) for name in index.images)
    return 0.2 * len(index.images) < named < 0.9 * len(index.images)
