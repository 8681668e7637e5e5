"""The layout in which each image has a folder of masks, with one file for each object."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError
from pipelines.data.examples import build_examples_from_files
from pipelines.data.index import FileIndex
from pipelines.data.layouts.mask_files import INSTANCE_WORDS
from pipelines.data.lookup import ImageSearch, get_stem
from pipelines.data.splits.predefined import Listing

IMAGE_FOLDER_NAMES = ("image", "images", "img", "imgs")


def list_object_folders(
    index: FileIndex, image_dir: Path | None, mask_dir: Path | None, unannotated: str | None
) -> tuple[Listing, dict[str, list[str]]] | None:
    """List the images, and the full paths of each one's masks. Return None for another layout.

    The folder of a.png is a/masks/ or masks/a/. Either has the image's stem in its path.
    """
    masks_by_folder = defaultdict(list)
    images = []
    for path in index.images:
        if _is_mask(path, mask_dir):
            masks_by_folder[os.path.dirname(path)].append(os.path.join(index.root, path))
        elif not image_dir or f"/{image_dir}/" in f"/{path}":
            images.append(path)

    search = ImageSearch(index.root, images)
    stems = {folder: _find_image_stem(folder, search) for folder in masks_by_folder}
    # A folder whose only mask is named after its image holds a numbered mask.
    object_folders = [
        folder
        for folder, (first, *others) in masks_by_folder.items()
        if stems[folder] and (others or stems[folder] not in get_stem(first))
    ]
    # Sites or patients may also have a folder each, but it then holds several images.
    if not object_folders or 2 * sum(map(bool, stems.values())) <= len(stems):
        return None

    files_by_image: dict[str, list[str]] = {image: [] for image in images}
    errors = {}
    for folder, stem in stems.items():
        image = _find_image(stem, folder, search)
        if image and not files_by_image[image]:
            files_by_image[image] = masks_by_folder[folder]
        else:
            cause = "these masks have no image of their own. Add it, or remove the folder."
            errors[folder] = DataError(cause, kind="unmatched file", where=index.root / folder)
            files_by_image[folder] = []

    # An empty folder, in the same place as the others, says that its image has no objects.
    places = {folder.rpartition(stem)[::2] for folder, stem in stems.items() if stem}
    for image in images:
        folders = (f"{before}{get_stem(image)}{after}" for before, after in places)
        if files_by_image[image] or unannotated == "empty":
            continue
        if any(name not in masks_by_folder and (index.root / name).is_dir() for name in folders):
            continue
        if unannotated == "skip":
            index.leftovers.count_left_out("image(s)", "by dataset.unannotated", image)
            del files_by_image[image]
        else:
            cause = (
                "it has no folder of masks. Set dataset.unannotated=empty or skip, or name the "
                "images' folder as dataset.image_dir."
            )
            errors[image] = DataError(cause, kind="unmatched file", where=index.root / image)

    paths = list(files_by_image)
    layout = "images with a mask file for each object"
    listing = Listing(
        build_examples_from_files(index.root, layout, [[path] for path in paths]),
        is_labelled=np.array([path not in errors for path in paths], bool),
        errors={row: [errors[path]] for row, path in enumerate(paths) if path in errors},
    )
    return listing, files_by_image


def _is_mask(path: str, mask_dir: Path | None) -> bool:
    """Return whether a file is a mask, by the innermost folder that is named for either role."""
    if mask_dir:
        return mask_dir.name in path.split("/")[:-1]
    for name in reversed(path.split("/")[:-1]):
        # A folder with the file's own stem is named after it, whatever words that holds.
        if name != get_stem(path) and INSTANCE_WORDS.search(name):
            return True
        if name.lower() in IMAGE_FOLDER_NAMES:
            return False
    return False


def _find_image_stem(folder: str, search: ImageSearch) -> str:
    """Return the name of this folder or its parent if an image has that stem, or else ""."""
    return next(filter(search.has_candidate, reversed(folder.split("/")[-2:])), "")


def _find_image(stem: str, folder: str, search: ImageSearch) -> str | None:
    """Return the image that a folder of masks belongs to. Raise a `UserError` if two fit."""
    try:
        return search.find(stem, f"{folder}/") if stem else None
    except DataError as error:
        if error.kind == "missing file":
            return None
        raise UserError(
            f"{error.cause} Or name the images' folder as dataset.image_dir."
        ) from error
