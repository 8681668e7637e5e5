"""Images beside mask files: in parallel folders, in one folder, by band, or as Pascal VOC."""

import re
from pathlib import Path

from pipelines.core.errors import DataError, UserError, collecting, report
from pipelines.core.names import SPLITS, closest_named, split_in
from pipelines.datasets.layouts.class_folders import unwrapped
from pipelines.datasets.layouts.matching import Files, Pair, matched
from pipelines.datasets.layouts.pairs import Half, files_in, sides_in, without_split
from pipelines.datasets.layouts.table_images import folders_in
from pipelines.io.folders import EXTENSIONS
from pipelines.io.text import read_lines

IMAGE_WORDS = re.compile(r"image|img|frame|photo|rgb|input", re.I)
MASK_WORDS = re.compile(
    r"mask|label|annot|trimap|truth|manual|(^|[^a-z])gt|seg(?!mentationobject)", re.I
)
MASK_ENDINGS = (".png", ".gif", ".bmp", ".tif", ".tiff")
CITYSCAPES = ("_labelTrainIds", "_labelIds")  # beside _color and _instanceIds
SEVERAL = " If each image has several masks, choose with dataset.mask_suffix."


def mask_files(root: Path, image_dirs: list[Path], masks: Half) -> dict[str, list[list[Path]]]:
    """By split. Each example is its image or its first band, its mask, and any other bands."""
    first, *others = [_pairs(root, each, masks) for each in image_dirs] or [
        _pairs(root, None, masks)
    ]
    found = {split: [list(pair) for pair in pairs] for split, pairs in first.items()}
    for folder, band in zip(image_dirs[1:], others, strict=True):
        if lacking := found.keys() - band.keys():
            raise UserError(
                f"dataset.image_dir: {lacking.pop()} has no folder for the band {folder}."
            )
        for split, examples in found.items():
            of_mask = {mask: image for image, mask in band[split]}
            found[split] = [[*each, of_mask[each[1]]] for each in examples if each[1] in of_mask]
    return found


def band_files(place: Path, names: list[Path]) -> list[tuple[Path, ...]]:
    """For `predict`: from the folders so named, if there are any. Test comes before train."""

    def folder(name: Path) -> Path | None:
        alike = [
            f for f in folders_in(place)[1:] if without_split(f.name) == without_split(name.name)
        ]
        splits = {f: split_in(" ".join(f.relative_to(place).parts)) for f in alike}
        return min(
            alike, key=lambda each: (splits[each] != "test", splits[each] == "train"), default=None
        )

    folders = list(map(folder, names))
    if not any(folders):
        return []
    if None in folders:
        raise UserError(f"{place} has no folder for the band {names[folders.index(None)]}.")
    first, *others = (files_in(each) for each in folders if each)
    partners = [dict(matched(first, each)) for each in others]
    return [(path, *(each[path] for each in partners)) for _, path in first]


def _pairs(root: Path, image_dir: Path | None, masks: Half) -> dict[str, list[Pair]]:
    sides = sides_in(root, Half("image", IMAGE_WORDS, image_dir), masks)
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
