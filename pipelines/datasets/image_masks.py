"""Images beside masks of class ids: in parallel folders, in one folder, or as Pascal VOC."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from pipelines.core import Example, FieldSpec, Kind
from pipelines.core.errors import DataError, collecting, report
from pipelines.core.names import SPLITS, closest_named, split_in
from pipelines.datasets.annotations.mask_ids import fill_for, mask_ids, thresholded
from pipelines.datasets.annotations.mask_levels import levels_of
from pipelines.datasets.base import Fields, Level, PatchDataset, Side
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts.class_folders import unwrapped
from pipelines.datasets.layouts.matching import Files, Pair, matched
from pipelines.datasets.layouts.pairs import Half, of_pairs, sides_in
from pipelines.datasets.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.io.folders import EXTENSIONS
from pipelines.io.images import MAX_PIXELS, upright
from pipelines.io.mask_classes import CLASS_FILES, read_classes
from pipelines.io.masks import Colour, MaskReader
from pipelines.io.text import read_lines

IMAGE_WORDS = re.compile(r"image|img|frame|photo|rgb|input", re.I)
MASK_WORDS = re.compile(
    r"mask|label|annot|trimap|truth|manual|(^|[^a-z])gt|seg(?!mentationobject)", re.I
)
MASK_ENDINGS = (".png", ".gif", ".bmp", ".tif", ".tiff")
CITYSCAPES = ("_labelTrainIds", "_labelIds")  # beside _color and _instanceIds
SEVERAL = " If each image has several masks, choose with dataset.mask_suffix."


@dataclass(frozen=True, kw_only=True)
class ImageMasks(PatchDataset):
    size: Side = 128
    image_dir: Path | None = None
    mask_dir: Path | None = None
    mask_suffix: str | None = None
    mask_values: Literal["indices", "colours"] | None = None
    ignore_index: int | None = None
    mask_threshold: Level | None = None
    shorter_side: PositiveInt | None = None

    @property
    def fields(self) -> Fields:
        mask = FieldSpec(Kind.MASK, dtype="int32", fill=fill_for(self.ignore_index))
        return {"image": Kind.INPUT, "mask": mask, "path": Kind.TEXT}

    def preprocessing(self) -> list[LoadStep]:
        side = self.shorter_side
        return [ResizeKeepingAspect("shorter", side, self.resizing, MAX_PIXELS)] if side else []

    def list_examples(self, root: Path) -> Examples:
        pairs = self._pairs(root)
        masks = [mask for each in pairs.values() for _, mask in each]
        named, colours = self._classes(root, masks)
        seen = levels_of(masks, read := self._reader(colours))
        greys = [(level,) * 3 for level in seen.pixels]
        if (
            greys
            and colours.keys() >= {*greys}
            and max(seen.pixels) >= len(colours)
            and read.values == "indices"
        ):
            seen = levels_of(masks, read := read._replace(values="colours"))  # they are no ids
        if seen.palette_doubt and not self.mask_values:
            raise DataError(seen.palette_doubt[0], kind="unknown id", where=seen.palette_doubt[1])
        if self.mask_threshold:
            ids = thresholded(seen, named, fill_for(self.ignore_index), self.mask_threshold)
        else:
            ids = mask_ids(seen, named, self.ignore_index, root)
        classes = {"mask": tuple(ids.names)}
        return replace(of_pairs(root, pairs), classes=classes, context=(ids, colours, read.values))

    def with_ids_of(self, table: Examples, field: str, trained: tuple[str, ...]) -> Examples:
        if not table.context:  # a subclass's own `read` made it
            return super().with_ids_of(table, field, trained)
        return replace(table, context=(table.context[0].as_in(trained), *table.context[1:]))

    def load_example(self, examples: Examples, row: int) -> Example:
        (ids, *reading), mask_file = examples.context, Path(examples.path(row, 1))
        data, mask = (
            self.decoder.content(examples.path(row)),
            MaskReader(self.decoder, *reading)(mask_file),
        )
        image = self.decoder.decode(data)
        # A mask with no turn of its own follows its image's, unless it fits only as it is.
        turn = mask.orientation
        turn = turn if turn > 1 else self.decoder.with_pillow(data, lambda _, own: own)
        stored = ids.of(mask, mask_file).astype("uint8", copy=False)
        for found in (upright(stored, turn), stored):
            if found.shape[:2] == image.shape[:2]:
                fit = self.decode_and_fit
                return {"image": fit(image), "mask": fit(found, "mask")}
        ours, theirs = (f"{each.shape[1]}x{each.shape[0]}" for each in (image, stored))
        raise DataError(f"it is {ours} and {mask_file} is {theirs}.", kind="unequal pair")

    def _pairs(self, root: Path) -> dict[str, list[Pair]]:
        masks = Half("mask", MASK_WORDS, self.mask_dir, self.mask_suffix, MASK_ENDINGS)
        sides = sides_in(root, Half("image", IMAGE_WORDS, self.image_dir), masks)
        stems = {path: path.stem for path in unwrapped(root).glob("ImageSets/Segmentation/*.txt")}
        named = ((k, {p: s for p, s in stems.items() if split_in(s) == k}) for k in SPLITS)
        lists = {k: closest_named(own, k, "Move one away.")[0] for k, own in named if own}
        if "train" not in lists:
            return {k: matched(a, _of_one_kind(b), SEVERAL) for k, (a, b) in sides.items()}
        found = {k: _listed(path, *sides["train"]) for k, path in lists.items() if k != "test"}
        if "test" in lists:
            with collecting() as faults:  # Pascal VOC's own test images have no masks
                test = _listed(lists["test"], *sides["train"])
            found |= {} if faults else {"test": test}
        return found

    def _classes(self, root: Path, masks: list[Path]) -> tuple[dict[int, str], dict[Colour, int]]:
        """From the root, or else from the masks' folders. An export has a file in each split."""
        above = (
            each for folder in {path.parent for path in masks} for each in (folder / "_").parents
        )
        folders = sorted({root, *(each for each in above if each.is_relative_to(root))})
        paths = [folder / name for folder in folders for name in CLASS_FILES]
        paths = sorted(filter(Path.is_file, paths), key=lambda path: len(path.parts))
        named, colours = read_classes(paths[0]) if paths else ({}, {})
        for other in paths[1:]:
            is_twin = (len(other.parts), other.name) == (len(paths[0].parts), paths[0].name)
            if is_twin and read_classes(other) != (named, colours):
                cause = f"its classes are not those of {paths[0]}. Put one classes.txt in the root."
                raise DataError(cause, kind="bad line", where=other)
        return {at: str(at) for at in range(self.num_classes or 0)} | named, colours

    def _reader(self, colours: dict[Colour, int]) -> MaskReader:
        values = "brightness" if self.mask_threshold else self.mask_values or "indices"
        return MaskReader(self.decoder, colours, values)


def _of_one_kind(masks: Files) -> Files:
    kinds = ([each for each in masks if each[0].endswith(suffix)] for suffix in CITYSCAPES)
    return next(filter(None, kinds), masks)


def _listed(path: Path, *sides: Files) -> list[Pair]:
    """Pascal VOC has many more images than masks. A line is a stem, or starts with a path."""
    stems = {stem for stem, _ in sides[0]}

    def stem_in(line: str) -> str:
        name = line if line in stems else line.replace("\\", "/").strip('"')
        name = re.split(rf"(?i)(?:{'|'.join(map(re.escape, EXTENSIONS))})(?:\W|$)", name)[0]
        return line if line in stems else name if name in stems else name.rpartition("/")[2]

    wanted = {stem_in(line): number for number, line in read_lines(path) if line[0] != "#"}
    images, masks = ([each for each in side if each[0] in wanted] for side in sides)
    for stem in wanted.keys() - {stem for stem, _ in (*images, *masks)}:
        where = f"{path}, line {wanted[stem]}"
        report(DataError(f"{stem} has no image and no mask.", kind="missing file", where=where))
    return matched(images, masks)
