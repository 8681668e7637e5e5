"""Images beside mask files: in parallel folders, in one folder, by band, or as Pascal VOC."""

import re
from dataclasses import replace
from pathlib import Path

from pipelines.core import UserError
from pipelines.core.names import split_in
from pipelines.data.index import FileIndex
from pipelines.data.layouts.matching import Files, Match, match_files, only_pairs
from pipelines.data.layouts.pairs import Half, files_in, find_sides, list_pairs
from pipelines.data.layouts.table_images import folders_in
from pipelines.data.splits.folders import without_split
from pipelines.data.splits.stated import Listing

IMAGE_WORDS = re.compile(r"image|img|frame|photo|rgb|input", re.I)
MASK_WORDS = re.compile(
    r"mask|label|annot|trimap|truth|manual|(^|[^a-z])gt|seg(?!mentationobject)", re.I
)
MASK_ENDINGS = (".png", ".gif", ".bmp", ".tif", ".tiff")
CITYSCAPES = ("_labelTrainIds", "_labelIds")  # beside _color and _instanceIds
IMAGE_SETS = ("Segmentation", "Main")  # the folders of Pascal VOC's lists that suit masks
REMEDIES = (
    " If each image has several masks, choose with dataset.mask_suffix."
    " For images with no mask, set dataset.unannotated=empty or skip."
)


def list_mask_files(
    index: FileIndex, image_dirs: list[Path], masks: Half, unannotated: str | None
) -> Listing:
    """Return a row for each image. Its files are its first band, its mask, and any other bands."""
    matches = _match_masks(index, image_dirs[0] if image_dirs else None, masks)
    for folder in image_dirs[1:]:
        by_mask = {band.files[1]: band for band in _match_masks(index, folder, masks)}
        matches = [_with_band(match, by_mask.get(match.files[1]), folder) for match in matches]
    if unannotated:
        matches = _settle_unannotated(index, matches, unannotated)
    listing = list_pairs(index, matches)
    input_parts = (0, *range(2, len(image_dirs) + 1))
    examples = replace(listing.examples, input_parts=input_parts)
    return replace(listing, examples=examples, image_sets=IMAGE_SETS)


def band_files(place: Path, names: list[Path]) -> list[tuple[Path, ...]]:
    """Return each image's band files for `predict`, from the folders so named, if there are any."""
    index = FileIndex(place)

    def folder_for(name: Path) -> Path | None:
        wanted = without_split(name.name)
        alike = [f for f in folders_in(index, place)[1:] if without_split(f.name) == wanted]
        splits = {folder: split_in(" ".join(folder.relative_to(place).parts)) for folder in alike}
        # Test comes first, and train last.
        return min(alike, key=lambda f: (splits[f] != "test", splits[f] == "train"), default=None)

    folders = list(map(folder_for, names))
    if not any(folders):
        return []
    if None in folders:
        raise UserError(f"{place} has no folder for the band {names[folders.index(None)]}.")
    first, *others = (files_in(index, folder) for folder in folders if folder)
    partners = [dict(only_pairs(match_files(first, band))) for band in others]
    return [(path, *(band[path] for band in partners)) for _, path in first]


def _match_masks(index: FileIndex, image_dir: Path | None, masks: Half) -> list[Match]:
    groups = find_sides(index, Half("image", IMAGE_WORDS, image_dir), masks)
    return [match for a, b in groups for match in match_files(a, _of_one_kind(b), REMEDIES)]


def _settle_unannotated(index: FileIndex, matches: list[Match], setting: str) -> list[Match]:
    """Take the images that have no mask as empty, or leave them out."""
    kept = []
    for match in matches:
        image, mask, *bands = match.files
        if mask is not None:
            kept.append(match)
        elif setting == "skip":
            index.leftovers.count("image(s)", "by dataset.unannotated", image)
        elif bands:
            raise UserError("With a folder for each band, dataset.unannotated can only be skip.")
        else:
            kept.append(Match(match.files))
    return kept


def _with_band(match: Match, band: Match | None, folder: Path) -> Match:
    if match.error:
        return Match((*match.files, None), match.error)
    if band is None:
        raise UserError(f"dataset.image_dir: {match.files[0]} has no folder for the band {folder}.")
    return Match((*match.files, band.files[0]), band.error)


def _of_one_kind(masks: Files) -> Files:
    kinds = ([mask for mask in masks if mask[0].endswith(suffix)] for suffix in CITYSCAPES)
    return next(filter(None, kinds), masks)
