"""Listing and decoding the inputs of `predict` and `embed`: files, folders, lists and arrays."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from pipelines.core import DataError, UserError, log
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import LoaderSettings
from pipelines.data.index import FileIndex, find_input_images
from pipelines.io import roots
from pipelines.io.decoding import Decoder
from pipelines.io.folders import IMAGE_EXTENSIONS
from pipelines.io.video import is_animated
from pipelines.loading.bad_examples import BadExamples
from pipelines.output_types.base import InputImage, NamedInputs

if TYPE_CHECKING:
    from pipelines.data.examples import Examples
    from pipelines.data.layouts.lists import ListSettings
    from pipelines.data.layouts.rows import Rows

LIST_EXTENSIONS = (".txt", ".lst", ".csv", ".tsv")


class InputReader:
    """Decodes input images as the dataset would, and skips bad ones if the loader is set to."""

    def __init__(self, count: int, decoder: Decoder, settings: LoaderSettings) -> None:
        """Prepare to decode `count` input images, and to count the bad ones."""
        self.decoder = decoder
        self.bad_examples = BadExamples(settings, {"input": count})
        self._has_met_animation = False

    def read(
        self, name: str, source: Any, by_window: bool = False
    ) -> tuple[Any, InputImage] | None:
        """Return an input's pixels and its description, or None if it is bad and is skipped.

        The pixels are an array. With `by_window`, a very large image is a Scene instead.
        """
        try:
            image = source() if callable(source) else source
            if isinstance(image, np.ndarray):
                return image, InputImage(image.shape[:2])
            pixels = self.decoder.decode_lazily(image) if by_window else self.decoder.decode(image)
            path = Path(image).absolute() if isinstance(image, str | Path) else None
            if path:
                self._report_animation(path)
            return pixels, InputImage(pixels.shape[:2], self.decoder.read_georeference(image), path)
        except DataError as error:
            self.bad_examples.skip(
                "input", name, error if error.where else error.with_location(name)
            )
            return None

    def read_for_display(self, source: Any, pixels: Pixels) -> Pixels:
        """Return an input as RGB, to draw on. A file that the run reads as grey is read again."""
        if self.decoder.channels == 1 and not self.decoder.raster:
            rgb_decoder = replace(self.decoder, channels=3)
            image = source() if callable(source) else source
            if isinstance(image, str | Path | bytes):
                if isinstance(pixels, Scene):
                    return rgb_decoder.decode_lazily(image)
                return rgb_decoder.decode(image)

        to_rgb = self.decoder.raster.to_rgb if self.decoder.raster else _to_rgb
        return pixels.map_pixels(to_rgb, 3) if isinstance(pixels, Scene) else to_rgb(pixels)

    def _report_animation(self, path: Path) -> None:
        """Log that only an animated image's first frame is used, for the first such file."""
        if not self._has_met_animation and is_animated(path):
            self._has_met_animation = True
            log.warning(
                "%s is animated. Like any other animation here, it counts as one image, its first "
                "frame. `pipelines predict` reads all the frames of a file that input= names.",
                path,
            )


def list_inputs(
    inputs: Any, decoder: Decoder, list_path: Callable[[Path], NamedInputs]
) -> NamedInputs:
    """Return the name and source of every image in the inputs.

    `inputs` is a path, a Pillow image or an array, or a sequence of those. `list_path` lists the
    images at one local path, as `list_images` does.
    """
    is_single = isinstance(inputs, str | Path | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)
    named_inputs: NamedInputs = []
    for index, item in enumerate([inputs] if is_single else inputs):
        if isinstance(item, str | Path):
            named_inputs += list_path(resolve_input_path(item))
        elif isinstance(item, Image.Image):
            named_inputs.append((f"input-{index}", partial(decoder.decode_pillow_image, item)))
        else:
            named_inputs.append((f"input-{index}", _convert_array(item, index, decoder)))
    return named_inputs


def list_images(
    path: Path, band_folders: Sequence[Path] = (), list_settings: "ListSettings | None" = None
) -> NamedInputs:
    """Return the images under a folder, those that a list names, or a single image file.

    If each band has a subfolder named as in `band_folders`, an image is several files.
    """
    # The layouts are imported only when needed, so that one image is predicted sooner.
    if path.is_dir():
        if band_folders:
            from pipelines.data.layouts.mask_files import find_band_files

            files_by_image = find_band_files(path, list(band_folders))
            if files_by_image:
                return [(files[0].relative_to(path).as_posix(), files) for files in files_by_image]
        return [(name, path / name) for name in find_input_images(path)]

    if is_list_file(path):
        examples, _ = read_input_list(path, list_settings)
        return name_rows(examples)
    return [(path.name, path)]


def resolve_input_path(location: str | Path) -> Path:
    """Return the local path of an input, which may start with ~ or name an archive."""
    return roots.resolve_local_folder(os.path.expanduser(location), IMAGE_EXTENSIONS)


def is_list_file(path: Path) -> bool:
    """Return whether an input is a text file that lists images."""
    return path.suffix.lower() in LIST_EXTENSIONS and not path.is_dir()


def read_input_list(path: Path, settings: "ListSettings | None") -> tuple["Examples", "Rows"]:
    """Return the images that a list's lines start with, and all the lines' cells."""
    from pipelines.data.layouts.lists import ListSettings, read_lists

    listing, rows = read_lists(FileIndex(path.parent), {"test": [path]}, settings or ListSettings())
    return listing.examples, rows


def name_rows(examples: "Examples") -> NamedInputs:
    """Return the name and source of each row's image."""
    names = examples.columns["path"]
    return [(name, partial(examples.get_input_file, row)) for row, name in enumerate(names)]


def _to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return the first three channels, or the first one repeated if there are fewer."""
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]


def _convert_array(array: Any, index: int, decoder: Decoder) -> np.ndarray:
    """Return a user's array as [height, width, channels], as the dataset would decode its file.

    Raise UserError, naming the input by its index, if its dtype or shape does not fit the run.
    """
    pixels = np.asarray(array)
    channels = decoder.channels
    raster = decoder.raster
    is_image = pixels.ndim in (2, 3)
    if raster:
        has_all_bands = is_image and np.atleast_3d(pixels).shape[2] == raster.form.bands
        if has_all_bands and (pixels.dtype.name == raster.form.dtype or pixels.dtype.kind == "f"):
            return raster.to_values(np.atleast_3d(pixels), raster.nodata)
    elif is_image and pixels.dtype == np.uint8 and pixels.size:
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] == channels:
            return pixels
        if pixels.shape[2] in (1, 3, 4) and channels in (1, 3):
            return decoder.convert_pixels(pixels)

    expected_bands, expected_dtype = raster.form if raster else ("channels", "uint8")
    raise UserError(
        f"Input {index} is {pixels.dtype} {list(pixels.shape)}. "
        f"Give a path, or an array of {expected_dtype} [height, width, {expected_bands}]."
    )
