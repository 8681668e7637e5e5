"""The layout of images with mask files.

Images and masks may be in parallel folders, in one folder, in a folder for each band, or laid out
as in Pascal VOC.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from pipelines.core import UserError
from pipelines.core.names import find_split_in_name
from pipelines.data.index import FileIndex
from pipelines.data.layouts.matching import FilesWithStems, Match, keep_complete_pairs, match_files
from pipelines.data.layouts.pairs import (
    PairRole,
    find_files_by_role,
    list_images_with_stems,
    list_pairs,
)
from pipelines.data.layouts.table_images import list_nearby_folders
from pipelines.data.splits.folders import remove_split_word
from pipelines.data.splits.predefined import Listing

IMAGE_WORDS = re.compile(r"image|img|frame|photo|rgb|input", re.I)
MASK_WORDS = re.compile(
    r"mask|label|annot|trimap|truth|manual|(^|[^a-z])gt|seg(?!mentationobject)", re.I
)
# Beside masks of classes, a folder with such a name has those of objects.
OBJECT_WORDS = re.compile(r"instance|segmentationobject", re.I)
INSTANCE_WORDS = re.compile(f"{MASK_WORDS.pattern}|{OBJECT_WORDS.pattern}", re.I)
CELLPOSE_FILE = re.compile(r"(_flows\.tiff?|_seg\.npy|_cp_output\.png|_outlines\.png)$")
MASK_ENDINGS = (".png", ".gif", ".bmp", ".tif", ".tiff")
# Cityscapes' masks of classes, best first. Its _color and _instanceIds files are beside them.
CITYSCAPES_SUFFIXES = ("_labelTrainIds", "_labelIds")
# The folders of Pascal VOC's ImageSets/ whose lists suit masks, best first.
IMAGE_SETS = ("Segmentation", "Main")
UNMATCHED_FILE_HINT = (
    " If each image has several masks, choose with dataset.mask_suffix."
    " For images with no mask, set dataset.unannotated=empty or skip."
)


def list_mask_files(
    index: FileIndex, image_dirs: list[Path], mask_role: PairRole, unannotated: str | None
) -> Listing:
    """List each image with its mask. A row's files are the first band, the mask, and other bands.

    `image_dirs` has a folder for each band, or is empty if the images' folder is to be detected.
    """
    first_dir = image_dirs[0] if image_dirs else None
    matches = _match_masks(index, first_dir, mask_role)
    for band_dir in image_dirs[1:]:
        band_by_mask = {band.files[1]: band for band in _match_masks(index, band_dir, mask_role)}
        matches = [
            _add_band(match, band_by_mask.get(match.files[1]), band_dir) for match in matches
        ]

    if unannotated:
        matches = _handle_unannotated(index, matches, unannotated)

    listing = list_pairs(index, matches)
    input_parts = (0, *range(2, len(image_dirs) + 1))
    examples = replace(listing.examples, input_parts=input_parts)
    return replace(listing, examples=examples, image_sets=IMAGE_SETS)


def list_numbered_masks(
    index: FileIndex,
    image_dir: Path | None,
    mask_dir: Path | None,
    mask_suffix: str | None,
    unannotated: str | None,
) -> Listing:
    """List each image with the mask that numbers its objects."""
    # Cellpose saves its own files beside each image and its mask.
    derived_paths = [path for path in index.images if CELLPOSE_FILE.search(path)]
    saved_states = [path for path in index.non_image_files if path.endswith("_seg.npy")]
    has_masks = mask_dir or mask_suffix or any(map(INSTANCE_WORDS.search, index.images))
    if saved_states and not has_masks:
        raise UserError(
            f"{index.root} has Cellpose's own files, such as {saved_states[0]}, and no masks. "
            "Save the masks from Cellpose as PNG or TIFF files."
        )
    if derived_paths:
        reason = "because Cellpose derived them from the masks"
        index.leftovers.count_left_out("file(s)", reason, derived_paths[0], len(derived_paths))

    # A folder that holds every file is only a wrapper, whatever its name.
    is_in_object_folder = [OBJECT_WORDS.search(os.path.dirname(path)) for path in index.images]
    has_object_folder = any(is_in_object_folder) and not all(is_in_object_folder)
    words = OBJECT_WORDS if has_object_folder else INSTANCE_WORDS
    mask_role = PairRole("mask", words, mask_dir, mask_suffix, MASK_ENDINGS)
    matches = []
    for images, masks in find_files_by_role(
        index, PairRole("image", IMAGE_WORDS, image_dir), mask_role
    ):
        images, masks = (
            [(stem, path) for stem, path in files if not CELLPOSE_FILE.search(path.name)]
            for files in (images, masks)
        )
        matches += match_files(images, masks, UNMATCHED_FILE_HINT)
    if unannotated:
        matches = _handle_unannotated(index, matches, unannotated)
    return replace(list_pairs(index, matches), image_sets=IMAGE_SETS)


def find_band_files(root: Path, band_dirs: list[Path]) -> list[tuple[Path, ...]]:
    """Return each image's band files for `predict`, from folders named like those of training.

    The result is empty if `root` has none of the folders. If it has only some, an error is raised.
    """
    index = FileIndex(root)
    folders = [_find_band_folder(index, band_dir) for band_dir in band_dirs]
    if not any(folders):
        return []
    if None in folders:
        raise UserError(f"{root} has no folder for the band {band_dirs[folders.index(None)]}.")

    first_band, *other_bands = [
        list_images_with_stems(index, folder) for folder in folders if folder
    ]
    partners_by_band = [
        dict(keep_complete_pairs(match_files(first_band, band))) for band in other_bands
    ]
    return [(path, *(partners[path] for partners in partners_by_band)) for _, path in first_band]


def _find_band_folder(index: FileIndex, band_dir: Path) -> Path | None:
    """Return the folder with a band's name in any split, such as test_red for train_red, or None.

    A folder of test is preferred, and one of train is the last choice.
    """
    band_name = remove_split_word(band_dir.name)
    subfolders = list_nearby_folders(index, index.root)[1:]
    candidates = [folder for folder in subfolders if remove_split_word(folder.name) == band_name]

    def rank(folder: Path) -> tuple[bool, bool]:
        """Return a sort key that puts test folders first and train folders last."""
        split = find_split_in_name(" ".join(folder.relative_to(index.root).parts))
        return split != "test", split == "train"

    return min(candidates, key=rank, default=None)


def _match_masks(index: FileIndex, image_dir: Path | None, mask_role: PairRole) -> list[Match]:
    """Find the images and the masks under the root, and match them by name."""
    matches = []
    for images, masks in find_files_by_role(
        index, PairRole("image", IMAGE_WORDS, image_dir), mask_role
    ):
        matches += match_files(images, _select_cityscapes_masks(masks), UNMATCHED_FILE_HINT)
    return matches


def _handle_unannotated(index: FileIndex, matches: list[Match], unannotated: str) -> list[Match]:
    """Apply dataset.unannotated: drop the images that have no mask, or accept them as empty."""
    results = []
    for match in matches:
        image, mask, *other_bands = match.files
        if mask is not None:
            results.append(match)
        elif unannotated == "skip":
            index.leftovers.count_left_out("image(s)", "by dataset.unannotated", image)
        elif other_bands:
            raise UserError("With a folder for each band, dataset.unannotated can only be skip.")
        else:
            results.append(Match(match.files, error=None))
    return results


def _add_band(match: Match, band_match: Match | None, band_dir: Path) -> Match:
    """Return a match extended by one more band's file, which `band_match` pairs with its mask."""
    if match.error:
        return Match((*match.files, None), match.error)
    if band_match is None:
        raise UserError(
            f"dataset.image_dir: {match.files[0]} has no folder for the band {band_dir}."
        )
    return Match((*match.files, band_match.files[0]), band_match.error)


def _select_cityscapes_masks(masks: FilesWithStems) -> FilesWithStems:
    """Return only Cityscapes' best kind of class mask if there is any, and otherwise all masks."""
    for suffix in CITYSCAPES_SUFFIXES:
        selected_masks = [(stem, path) for stem, path in masks if stem.endswith(suffix)]
        if selected_masks:
            return selected_masks
    return masks
