"""Saving predicted images, masks and overlays in the output folder of `predict`."""

from pathlib import Path, PurePosixPath

from PIL import Image

from pipelines.io.folders import SUBFOLDER_BY_COLUMN
from pipelines.io.tiff import TiffImage
from pipelines.standalone.common import find_free_path

SAVEABLE_IMAGE = Image.Image | TiffImage


def save_image(folder: Path, input_name: str, column: str, image: Image.Image | TiffImage) -> str:
    """Save an image under its input's path, and return the file's path relative to the folder.

    The file is always inside the folder. If another input has the same stem, a number is added to
    the name, so that no image is overwritten.
    """
    parts = [part for part in PurePosixPath(input_name).parts if part not in ("/", "..")]
    subfolder = SUBFOLDER_BY_COLUMN.get(column, "")
    suffix = ".tif" if isinstance(image, TiffImage) else ".png"
    path = find_free_path(folder.joinpath(subfolder, *parts).with_suffix(suffix))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path.relative_to(folder).as_posix()
