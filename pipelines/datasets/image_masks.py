"""Images beside masks of class ids: in parallel folders, in one folder, or as Pascal VOC."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import Example, FieldSpec, Kind
from pipelines.core.errors import DataError, UserError, collecting, report, warn
from pipelines.core.names import split_named
from pipelines.datasets.annotations.mask_ids import mask_ids, pixels_by_level, thresholded
from pipelines.datasets.base import Fields, Level, PatchDataset, Side
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts.class_folders import split_folders, unwrapped
from pipelines.datasets.layouts.pairs import Half, Pair, files_in, matched, of_pairs, two_folders
from pipelines.datasets.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.io.images import MAX_PIXELS, upright
from pipelines.io.mask_classes import VOID_NAMES, read_classes
from pipelines.io.masks import Colour, Mask, read_mask
from pipelines.io.text import read_lines

IMAGE_WORDS = re.compile(r"image|img|frame|photo|rgb", re.I)
MASK_WORDS = re.compile(r"mask|label|annot|trimap|(^|[^a-z])gt|seg(?!mentationobject)", re.I)
MASK_SUFFIX = re.compile(r"[_ .-](mask|label|seg|segmentation|gt)$", re.I)
CLASS_FILES = ("classes.txt", "class_dict.csv", "labelmap.txt", "label_colors.txt")


@dataclass(frozen=True, kw_only=True)
class ImageMasks(PatchDataset):
    size: Side = 128
    image_dir: Path | None = None
    mask_dir: Path | None = None
    ignore_index: Level = 255
    mask_threshold: Level | None = None
    shorter_side: PositiveInt | None = None

    @property
    def fields(self) -> Fields:
        mask = FieldSpec(Kind.MASK, dtype="int32", fill=self.ignore_index)
        return {"image": Kind.INPUT, "mask": mask, "path": Kind.TEXT}

    def preprocessing(self) -> list[LoadStep]:
        side = self.shorter_side
        return [ResizeKeepingAspect("shorter", side, self.bilinear, MAX_PIXELS)] if side else []

    def list_examples(self, root: Path) -> Examples:
        inner = root if self.image_dir or self.mask_dir else unwrapped(root)
        pairs, (names, colours) = self._pairs(inner), self._classes(inner, root)
        masks = [mask for each in pairs.values() for _, mask in each]
        read = partial(self._read_mask, colours)
        pixels = pixels_by_level(masks, read, (colours, self.mask_threshold))
        if self.mask_threshold:
            ids = thresholded(pixels, names, self.ignore_index, self.mask_threshold)
        else:
            ids = mask_ids(pixels, names, self.ignore_index, root)
        classes = {"mask": tuple(ids.names)}
        return replace(of_pairs(root, pairs), classes=classes, context=(ids, colours))

    def _pairs(self, root: Path) -> dict[str, list[Pair]]:
        masks = Half("mask_dir", self.mask_dir, MASK_WORDS)
        if not self.mask_dir and not masks.candidates(root):
            return {split: _in_one_folder(folder) for split, folder in split_folders(root).items()}
        folders = two_folders(root, Half("image_dir", self.image_dir, IMAGE_WORDS), masks)
        files = {split: tuple(map(files_in, pair)) for split, pair in folders.items()}
        lists = {split_named(path.stem): path for path in root.glob("ImageSets/Segmentation/*.txt")}
        if "train" not in lists:
            return {split: matched(*sides) for split, sides in files.items()}
        used: list[str] = [split for split in ("train", "val") if split in lists]
        found = {split: _listed(lists[split], *files["train"]) for split in used}
        if "test" in lists:
            with collecting() as faults:  # Pascal VOC's own test images have no masks
                test = _listed(lists["test"], *files["train"])
            found |= {} if faults else {"test": test}
        return found

    def _classes(self, *folders: Path) -> tuple[list[str], dict[Colour, int]]:
        path = next(filter(Path.exists, (f / name for f in folders for name in CLASS_FILES)), None)
        names, colours = read_classes(path) if path else ([], [])
        names += map(str, range(len(names), self.num_classes or 0))
        if len(set(names)) < len(names) or len(set(colours)) < len(colours):
            raise DataError("a class or a colour is there twice.", kind="bad line", where=path)
        void = [at for at, name in enumerate(names) if name.lower() in VOID_NAMES]
        ids = [self.ignore_index if at in void else at for at in range(len(colours))]
        if void and not colours and self.ignore_index not in void:
            cause = f"{names[void[0]]} is learned as a class. Set dataset.ignore_index={void[0]}."
            warn(cause, kind="ignored id", where=path)
        return names, dict(zip(colours, ids, strict=True))

    def _read_mask(self, colours: dict[Colour, int], path: Path) -> Mask:
        return read_mask(path, self.decoder, colours, as_brightness=bool(self.mask_threshold))

    def load_example(self, examples: Examples, row: int) -> Example:
        (ids, colours), mask_file = examples.context, Path(examples.path(row, 1))
        data, mask = self.decoder.content(examples.path(row)), self._read_mask(colours, mask_file)
        image = self.decoder.decode(data)
        # A mask with no turn of its own follows its image's, unless it fits only as it is.
        turn = mask.orientation
        turn = turn if turn > 1 else self.decoder.orientation(data, self.decoder.opened(data))
        stored = ids.of(mask, mask_file)
        for found in (upright(stored, turn), stored):
            if found.shape[:2] == image.shape[:2]:
                fit = self.decode_and_fit
                return {"image": fit(image), "mask": fit(found, "mask")}
        ours, theirs = (f"{each.shape[1]}x{each.shape[0]}" for each in (image, stored))
        raise DataError(f"it is {ours} and {mask_file} is {theirs}.", kind="unequal pair")


def _in_one_folder(folder: Path) -> list[Pair]:
    files = files_in(folder)
    masks = [each for each in files if MASK_SUFFIX.search(each[0])]
    if files and not masks:
        raise UserError(f"{folder} has no masks/ and no NAME_mask.png. Set dataset.mask_dir.")
    return matched([each for each in files if not MASK_SUFFIX.search(each[0])], masks)


def _listed(path: Path, *sides: list[tuple[str, Path]]) -> list[Pair]:
    """Pascal VOC has many more images than masks."""
    wanted = {line: number for number, line in read_lines(path)}
    kept = [[each for each in side if each[0] in wanted] for side in sides]
    for stem in wanted.keys() - {stem for side in kept for stem, _ in side}:
        where = f"{path}, line {wanted[stem]}"
        report(DataError(f"{stem} has no image and no mask.", kind="missing file", where=where))
    return matched(*kept)
