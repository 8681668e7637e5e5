"""Where the images among predictions are saved."""

from pathlib import Path, PurePosixPath

from PIL import Image

from pipelines.io.tiff import Tiff

IMAGE_FILE = Image.Image | Tiff
# Any other column's images lie in the output folder itself.
FOLDER_OF_COLUMN = {"overlay": "overlays", "heatmap": "heatmaps", "probabilities": "probabilities"}


def save_image(folder: Path, name: str, column: str, image: Image.Image | Tiff) -> str:
    """Save an image under its input's path, and return that path relative to the folder.

    It stays inside the folder, and never replaces the image of another input with the same stem.
    """
    parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
    ending = ".tif" if isinstance(image, Tiff) else ".png"
    path = first = folder.joinpath(FOLDER_OF_COLUMN.get(column, ""), *parts).with_suffix(ending)
    copies = 1
    while path.exists():
        copies += 1
        path = first.with_stem(f"{first.stem}-{copies}")
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path.relative_to(folder).as_posix()
