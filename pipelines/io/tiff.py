"""TIFFs, read whole or by window and written tile by tile. `geotiff` takes those on a map."""

import io
import itertools
import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cachetools
import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from pipelines.core import DataError
from pipelines.core.scenes import TILE, Pixels, Scene, Window, moved, tiles_of
from pipelines.io import archives, geotiff, storage
from pipelines.io.jpeg import ORIENTATION
from pipelines.io.place import Place
from pipelines.io.stored import Stored, undecodable

ENDINGS = (".tif", ".tiff")
ASSOCIATED_ALPHA, ALPHA = 1, 2
# Neighbouring windows share segments: in a file of strips, a whole row of them does.
_decoded = cachetools.LRUCache[object, np.ndarray](384 << 20, lambda segment: segment.nbytes)
_lock = threading.Lock()
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised


def open_tiff(file: str | Path | bytes, first_page: bool, max_pixels: int) -> Stored:
    """Only its tags are read. With `first_page`, a stack of pages is no error."""
    with _opened(file) as handle, tifffile.TiffFile(handle) as tiff:
        page: Any = tiff.pages.first
        facts, needs_gdal = _facts(page), geotiff.needs_gdal(file, tiff)
        channels = None
        if not first_page and (len(tiff.pages) > 1 or page.imagedepth > 1 or tiff.is_imagej):
            channels = _read_channels(tiff, max_pixels)
        reader = _Page(file, storage.stamp(file) if not isinstance(file, bytes) else None, page)
        shape = page.imagelength, page.imagewidth, page.samplesperpixel
        is_windowed = reader.is_mapped or np.prod(reader.segment_sides) <= max_pixels
        stored = Stored(
            Scene(shape, reader.read), page.dtype, is_windowed=bool(is_windowed), **facts
        )
        if needs_gdal:
            stored = geotiff.open_geotiff(file, page, stored)
        else:
            page.decode  # noqa: B018 (it reads the file when first asked for)
    return stored if channels is None else Stored.of(channels, place=stored.place)


def _read_channels(tiff: tifffile.TiffFile, max_pixels: int) -> np.ndarray | None:
    """Return the bands that a microscope saved as pages, or None if the first page is the image.

    Other pages may be masks, overviews or thumbnails. Any further image is an error.
    """
    first: Any = tiff.pages.first
    series, *others = tiff.series
    least_pixels = first.imagelength * first.imagewidth / 2
    images = [
        other
        for other in others
        if not (other.keyframe.is_reduced or other.keyframe.is_mask)
        and other.keyframe.imagelength * other.keyframe.imagewidth > least_pixels
    ]
    if series.axes == "CYX" and series.size <= 4 * max_pixels and not images:
        return np.moveaxis(series.asarray(), 0, -1)
    count = sum(one.size * first.imagedepth // one.keyframe.size for one in (series, *images))
    if count > 1:
        raise undecodable(
            f"it is a stack of {count:,} pages. Save each slice, frame or position as a file. If "
            "they are bands, save them in one page, as tifffile's planarconfig does."
        )
    return None


def _facts(page: Any) -> dict[str, Any]:
    extra = list(page.extrasamples)
    plain = [PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB]
    plain += [PHOTOMETRIC.MINISWHITE] * (page.bitspersample > 8)
    plain += [PHOTOMETRIC.YCBCR] * (page.compression == tifffile.COMPRESSION.JPEG)
    is_shallow = page.bitspersample < 8 or (page.bitspersample == 8 and ASSOCIATED_ALPHA in extra)
    return {
        "orientation": int(page.tags.valueof(ORIENTATION, 1)),
        "has_alpha": extra in ([ALPHA], [ASSOCIATED_ALPHA]),
        "is_coded": page.photometric not in plain or is_shallow,
        "place": Place(),
    }


@dataclass(frozen=True)
class _Page:
    file: str | Path | bytes
    stamp: object
    page: Any

    @property
    def is_mapped(self) -> bool:
        """Uncompressed, and in a file of its own."""
        return bool(self.page.is_final and self.stamp and Path(str(self.file)).is_file())

    @property
    def segment_sides(self) -> tuple[int, int]:
        page = self.page
        return page.tilelength or page.rowsperstrip, page.tilewidth or page.imagewidth

    def read(self, window: Window) -> np.ndarray:
        page = self.page
        with _opened(self.file) as handle:
            found = self._mapped(window) if self.is_mapped else self._segments(handle, window)
        pixels = np.moveaxis(found, 0, 2).reshape(*found.shape[1:3], page.samplesperpixel)
        if page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 8:
            white = (1 << page.bitspersample) - 1 if pixels.dtype.kind == "u" else 0
            return white - pixels
        return pixels

    def _mapped(self, window: Window) -> np.ndarray:
        """Anew each time, as the pages that a map has touched count as the process's memory."""
        page = self.page
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        whole = np.memmap(str(self.file), dtype, "r", page.dataoffsets[0], page.shaped)
        return np.array(whole[:, 0, window[0], window[1]], page.dtype)

    def _segments(self, handle: IO[bytes], window: Window) -> np.ndarray:
        """[planes, height, width, samples]"""
        (planes, _, height, width, samples), (tall, wide) = self.page.shaped, self.segment_sides
        (top, bottom), (left, right) = ((each.start, each.stop) for each in window)
        found = np.empty((planes, bottom - top, right - left, samples), self.page.dtype)
        down, across = -(-height // tall), -(-width // wide)
        ys, xs = range(top // tall * tall, bottom, tall), range(left // wide * wide, right, wide)
        is_part = self.stamp and found.shape[1:3] != (height, width)
        segment = self._kept_segment if is_part else self._segment
        for plane, y, x in itertools.product(range(planes), ys, xs):
            number = (plane * down + y // tall) * across + x // wide
            rows = slice(max(y, top), min(y + tall, bottom))
            both = rows, slice(max(x, left), min(x + wide, right))
            found[plane][moved(both, -top, -left)] = segment(handle, number)[moved(both, -y, -x)]
        return found

    def _segment(self, handle: IO[bytes], number: int) -> np.ndarray:
        page = self.page
        handle.seek(page.dataoffsets[number])
        content = handle.read(page.databytecounts[number]) if page.databytecounts[number] else None
        pixels, _, shape = page.decode(content, number, jpegtables=page.jpegtables)
        return np.zeros(shape[1:], page.dtype) if pixels is None else pixels[0]

    _kept_segment = cachetools.cached(_decoded, lambda own, _, at: (own.stamp, at), _lock)(_segment)


@contextmanager
def _opened(file: str | Path | bytes) -> Iterator[IO[bytes]]:
    """A window may be read long after the file was opened, so its faults name the file."""
    is_held = isinstance(file, bytes)
    opening: AbstractContextManager[IO[bytes]] = (
        nullcontext(io.BytesIO(file)) if isinstance(file, bytes) else archives.open_file(file)
    )
    try:
        with opening as handle:
            yield handle
    except DataError:
        raise
    except Exception as error:  # each codec has its own types
        raise undecodable(f"a damaged image ({error}).").at("" if is_held else file) from error


@dataclass(frozen=True)
class Tiff:
    """One to be written."""

    pixels: Pixels
    place: Place | None = None
    nodata: float | None = None
    palette: np.ndarray | None = None

    def save(self, path: Path) -> None:
        if self.place or self.nodata is not None:
            place = self.place or Place()
            geotiff.write_geotiff(path, self.pixels, place, self.nodata, self.palette)
            return
        (height, width, bands), dtype = self.pixels.shape, self.pixels[:1, :1].dtype
        options: dict[str, Any] = {"photometric": "minisblack", "shape": (height, width)}
        if self.palette is not None:
            options |= {"photometric": "palette", "colormap": self.palette.T * np.uint16(257)}
        if bands > 1:
            options |= {"planarconfig": "contig", "shape": self.pixels.shape}
            options |= {"photometric": "rgb"} if bands == 3 and dtype == np.uint8 else {}
        tifffile.imwrite(
            path,
            (self.pixels[tile.core] for tile in tiles_of(self.pixels.shape)),
            dtype=dtype,
            tile=(TILE, TILE),
            compression="zlib",
            bigtiff=height * width * bands * dtype.itemsize > 1 << 31,
            buffersize=1 << 24,
            metadata=None,
            **options,
        )
