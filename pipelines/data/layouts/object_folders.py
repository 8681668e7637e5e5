"""The layout in which each image has a folder of masks, with one file for each object."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from pipelines.core import DataError
from pipelines.data.examples import build_examples_from_files
from pipelines.data.formats.files import find_nearest_paths
from pipelines.data.index import FileIndex
from pipelines.data.layouts.mask_files import INSTANCE_WORDS
from pipelines.data.lookup import get_stem
from pipelines.data.splits.predefined import Listing


def list_object_folders(
    index: FileIndex, mask_dir: Path | None, unannotated: str | None
) -> tuple[Listing, dict[str, list[str]]] | None:
    """List the images, and the full paths of each one's masks. Return None for another layout.

    The folder of a.png is a/masks/ or masks/a/. Either has the image's stem in its path.
    """
    masks_by_folder = defaultdict(list)
    images = []
    for path in index.images:
        folder = os.path.dirname(path)
        # A folder with the image's own stem is named after it, whatever words that holds.
        names = [name for name in folder.split("/")[-2:] if name != get_stem(path)]
        if any(name == mask_dir.name if mask_dir else _is_mask_name(name) for name in names):
            masks_by_folder[folder].append(os.path.join(index.root, path))
        else:
            images.append(path)

    images_by_stem = defaultdict(list)
    for image in images:
        images_by_stem[get_stem(image)].append(image)
    owners = {folder: _find_owner(folder, images_by_stem) for folder in masks_by_folder}
    # Sites or patients may also have a folder each, but it then holds several images.
    if 2 * sum(map(bool, owners.values())) <= len(owners):
        return None

    files_by_image: dict[str, list[str]] = {image: [] for image in images}
    errors = {}
    for folder, owner in owners.items():
        if owner and not files_by_image[owner]:
            files_by_image[owner] = masks_by_folder[folder]
        else:
            cause = "these masks have no image of their own. Add it, or remove the folder."
            errors[folder] = DataError(cause, kind="unmatched file", where=index.root / folder)
            files_by_image[folder] = []

    # An empty folder says that its image has no objects.
    for image in images:
        if files_by_image[image] or unannotated == "empty" or _has_empty_folder(index, image):
            continue
        if unannotated == "skip":
            index.leftovers.count_left_out("image(s)", "by dataset.unannotated", image)
            del files_by_image[image]
        else:
            cause = "it has no folder of masks. Set dataset.unannotated=empty or skip."
            errors[image] = DataError(cause, kind="unmatched file", where=index.root / image)

    paths = list(files_by_image)
    layout = "images with a mask file for each object"
    listing = Listing(
        build_examples_from_files(index.root, layout, [[path] for path in paths]),
        is_labelled=np.array([path not in errors for path in paths], bool),
        errors={row: [errors[path]] for row, path in enumerate(paths) if path in errors},
    )
    return listing, files_by_image


def _is_mask_name(name: str) -> bool:
    """Return whether a folder's name is one such as masks, labels or instances."""
    return bool(INSTANCE_WORDS.search(name))


def _find_owner(folder: str, images_by_stem: dict[str, list[str]]) -> str | None:
    """Return the nearest image whose stem is the name of this folder or its parent, or None."""
    candidates = [
        image for name in folder.split("/")[-2:] for image in images_by_stem.get(name, ())
    ]
    return next(iter(find_nearest_paths(f"{folder}/", candidates)), None)


def _has_empty_folder(index: FileIndex, image: str) -> bool:
    """Return whether a folder of masks beside an image's folder, or beside it, is the image's."""
    path = index.root / image
    for parent in (path.parent, path.parent.parent):
        for folder in index.list_subfolders(parent):
            if _is_mask_name(folder.name) and (
                parent.name == path.stem or (folder / path.stem).is_dir()
            ):
                return True
    return False
