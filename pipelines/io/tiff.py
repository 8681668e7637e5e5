"""TIFF and GeoTIFF, by tifffile: read whole or by window, and written tile by tile."""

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
from pipelines.io import archives, storage
from pipelines.io.jpeg import ORIENTATION
from pipelines.io.stored import Place, Stored, undecodable

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ENDINGS = (".tif", ".tiff")
# Other tags describe the pixels, and would corrupt a mask.
PLACE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
NODATA_TAG = 42113
ASSOCIATED_ALPHA, ALPHA = 1, 2
# Neighbouring windows share segments: in a file of strips, a whole row of them does.
_decoded = cachetools.LRUCache[object, np.ndarray](384 << 20, lambda segment: segment.nbytes)
_lock = threading.Lock()
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised


def open_tiff(file: str | Path | bytes, first_page: bool, max_pixels: int) -> Stored:
    """Only its tags are read. With `first_page`, a stack of pages is no fault."""
    with _opened(file) as handle, tifffile.TiffFile(handle) as tiff:
        page: Any = tiff.pages.first
        facts = _facts(page)
        if not first_page and (len(tiff.pages) > 1 or page.imagedepth > 1 or tiff.is_imagej):
            series = tiff.series[0]
            if series.axes == "CYX" and series.size <= 4 * max_pixels:  # as microscopes save bands
                return Stored.of(np.moveaxis(series.asarray(), 0, -1), place=facts["place"])
            if (count := series.size * page.imagedepth // page.size) > 1:
                raise undecodable(
                    f"it is a stack of {count:,} pages. Save each slice or frame as a file. If "
                    "they are bands, save them in one page, as tifffile's planarconfig does."
                )
        reader = _Page(file, storage.stamp(file) if not isinstance(file, bytes) else None, page)
        page.decode  # noqa: B018 (it reads the file when first asked for)
    shape = page.imagelength, page.imagewidth, page.samplesperpixel
    is_windowed = reader.is_mapped or np.prod(reader.segment_sides) <= max_pixels
    return Stored(Scene(shape, reader.read), page.dtype, is_windowed=bool(is_windowed), **facts)


def _facts(page: Any) -> dict[str, Any]:
    extra, nodata = list(page.extrasamples), page.tags.valueof(NODATA_TAG)
    plain = [PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB]
    plain += [PHOTOMETRIC.MINISWHITE] * (page.bitspersample > 8)
    plain += [PHOTOMETRIC.YCBCR] * (page.compression == tifffile.COMPRESSION.JPEG)
    is_shallow = page.bitspersample < 8 or (page.bitspersample == 8 and ASSOCIATED_ALPHA in extra)
    tags = (page.tags[code] for code in PLACE_TAGS if code in page.tags)
    return {
        "nodata": float(nodata.replace(",", ".")) if nodata else None,
        "orientation": int(page.tags.valueof(ORIENTATION, 1)),
        "has_alpha": extra in ([ALPHA], [ASSOCIATED_ALPHA]),
        "is_coded": page.photometric not in plain or is_shallow,
        "place": tuple((tag.code, int(tag.dtype), tag.count, tag.value, True) for tag in tags),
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
        # GDAL leaves out a segment that has no data.
        return np.full(shape[1:], page.nodata, page.dtype) if pixels is None else pixels[0]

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
    place: Place = ()
    nodata: float | None = None
    palette: np.ndarray | None = None

    def save(self, path: Path) -> None:
        (height, width, bands), dtype = self.pixels.shape, self.pixels[:1, :1].dtype
        tags = [] if self.nodata is None else [(NODATA_TAG, "s", 0, str(self.nodata), True)]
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
            extratags=[*self.place, *tags],
            **options,
        )
