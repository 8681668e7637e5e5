"""Reading TIFFs whole or by window, and writing them.

`geotiff` takes over for files with a georeference. A segment is one of a TIFF's tiles or strips.
"""

import io
import itertools
import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cachetools
import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from pipelines.core import DataError
from pipelines.core.scenes import Pixels, Scene
from pipelines.io import archives, geotiff, storage
from pipelines.io.georeference import Georeference
from pipelines.io.jpeg import ORIENTATION_TAG
from pipelines.io.pixel_size import PixelSize
from pipelines.io.stored import StoredImage, make_decode_error
from pipelines.standalone.tiles import TILE_SIZE, Window, iterate_tiles, shift_window

TIFF_EXTENSIONS = (".tif", ".tiff")
# These are values of the ExtraSamples tag.
PREMULTIPLIED_ALPHA = 1
STRAIGHT_ALPHA = 2

# Neighbouring windows share segments. In a file of strips, a whole row of windows does.
_segment_cache = cachetools.LRUCache[object, np.ndarray](384 << 20, lambda segment: segment.nbytes)
_segment_cache_lock = threading.Lock()
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Real problems raise errors.


def open_tiff(file: str | Path | bytes, first_page_only: bool, max_pixels: int) -> StoredImage:
    """Open a TIFF from its tags, so that its pixels are read only when a window is taken.

    Channels that are saved as pages are read at once. Any other stack of pages raises a
    `DataError`. With `first_page_only`, later pages are ignored instead.
    """
    with _open_stream(file) as stream, tifffile.TiffFile(stream) as tiff:
        page: Any = tiff.pages.first
        fields = _read_page_fields(page)
        needs_gdal = geotiff.needs_gdal(file, tiff)
        channels = None
        if not first_page_only and (len(tiff.pages) > 1 or page.imagedepth > 1 or tiff.is_imagej):
            channels = _read_channel_pages(tiff, max_pixels)

        stamp = None if isinstance(file, bytes) else storage.get_file_stamp(file)
        reader = _PageReader(file, stamp, page)
        shape = page.imagelength, page.imagewidth, page.samplesperpixel
        is_windowed = bool(reader.can_memory_map or np.prod(reader.segment_size) <= max_pixels)
        stored = StoredImage(
            Scene(shape, reader.read), page.dtype, is_windowed=is_windowed, **fields
        )
        if needs_gdal:
            stored = geotiff.open_geotiff(file, page, stored)
        else:
            # The first use of this property reads the file, so it must happen while that is open.
            page.decode  # noqa: B018

    if channels is not None:
        return StoredImage.from_array(channels, georeference=stored.georeference)
    return stored


def _read_channel_pages(tiff: tifffile.TiffFile, max_pixels: int) -> np.ndarray | None:
    """Return the bands that a microscope saved as pages, or None if the first page is the image.

    Other pages may be masks, overviews or thumbnails. Any further image raises a `DataError`.
    """
    first_page: Any = tiff.pages.first
    main_series, *other_series = tiff.series
    max_thumbnail_pixels = first_page.imagelength * first_page.imagewidth / 2
    other_images = [
        series
        for series in other_series
        if not (series.keyframe.is_reduced or series.keyframe.is_mask)
        and series.keyframe.imagelength * series.keyframe.imagewidth > max_thumbnail_pixels
    ]
    if main_series.axes == "CYX" and main_series.size <= 4 * max_pixels and not other_images:
        return np.moveaxis(main_series.asarray(), 0, -1)

    page_count = sum(
        series.size * first_page.imagedepth // series.keyframe.size
        for series in (main_series, *other_images)
    )
    if page_count > 1:
        raise make_decode_error(
            f"it is a stack of {page_count:,} pages. Save each slice, frame or position as a file. "
            "If they are bands, save them in one page, as tifffile's planarconfig does."
        )
    return None


def _read_page_fields(page: Any) -> dict[str, Any]:
    """Return the fields of an opened image that come from a TIFF page's tags, such as alpha."""
    # With these interpretations, the samples that `_PageReader` returns are brightness or RGB.
    direct_photometrics = [PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB]
    if page.bitspersample > 8:
        direct_photometrics.append(PHOTOMETRIC.MINISWHITE)
    if page.compression == tifffile.COMPRESSION.JPEG:
        direct_photometrics.append(PHOTOMETRIC.YCBCR)

    extra_samples = list(page.extrasamples)
    is_premultiplied = page.bitspersample == 8 and PREMULTIPLIED_ALPHA in extra_samples
    is_coded = (
        page.photometric not in direct_photometrics or page.bitspersample < 8 or is_premultiplied
    )
    return {
        "orientation": int(page.tags.valueof(ORIENTATION_TAG, 1)),
        "has_alpha": extra_samples in ([STRAIGHT_ALPHA], [PREMULTIPLIED_ALPHA]),
        "is_coded": is_coded,
        "georeference": Georeference(),
    }


@dataclass(frozen=True)
class _PageReader:
    """Reads windows of one TIFF page, and opens the file again for each."""

    file: str | Path | bytes
    stamp: object  # This is None if the file is bytes in memory.
    page: Any

    @property
    def can_memory_map(self) -> bool:
        """Whether the page is uncompressed, and is in a real file and not in memory or a zip."""
        return bool(self.page.is_final and self.stamp and Path(str(self.file)).is_file())

    @property
    def segment_size(self) -> tuple[int, int]:
        """The height and width of one tile or strip."""
        page = self.page
        return page.tilelength or page.rowsperstrip, page.tilewidth or page.imagewidth

    def read(self, window: Window) -> np.ndarray:
        """Return a window as [height, width, bands]. MinIsWhite data over 8 bits is inverted."""
        page = self.page
        with _open_stream(self.file) as stream:
            if self.can_memory_map:
                planes = self._read_memory_mapped(window)
            else:
                planes = self._read_segments(stream, window)
        pixels = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], page.samplesperpixel)

        if page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 8:
            white = (1 << page.bitspersample) - 1 if pixels.dtype.kind == "u" else 0
            return white - pixels
        return pixels

    def _read_memory_mapped(self, window: Window) -> np.ndarray:
        """Return a window of an uncompressed page, as [planes, height, width, samples]."""
        page = self.page
        rows, columns = window
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        # The file is mapped again for each read, because the memory pages that a map has touched
        # count as the process's memory.
        mapped = np.memmap(str(self.file), dtype, "r", page.dataoffsets[0], page.shaped)
        return np.array(mapped[:, 0, rows, columns], page.dtype)

    def _read_segments(self, stream: IO[bytes], window: Window) -> np.ndarray:
        """Return a window as [planes, height, width, samples], by decoding its segments."""
        plane_count, _, height, width, samples = self.page.shaped
        segment_height, segment_width = self.segment_size
        segments_down = -(-height // segment_height)
        segments_across = -(-width // segment_width)

        rows, columns = window
        top, bottom = rows.start, rows.stop
        left, right = columns.start, columns.stop
        planes = np.empty((plane_count, bottom - top, right - left, samples), self.page.dtype)
        is_partial_read = planes.shape[1:3] != (height, width)
        decode = self._decode_cached if self.stamp and is_partial_read else self._decode_segment

        segment_tops = range(top // segment_height * segment_height, bottom, segment_height)
        segment_lefts = range(left // segment_width * segment_width, right, segment_width)
        for plane, y, x in itertools.product(range(plane_count), segment_tops, segment_lefts):
            segment_row = plane * segments_down + y // segment_height
            segment = decode(stream, segment_row * segments_across + x // segment_width)
            overlap = (
                slice(max(y, top), min(y + segment_height, bottom)),
                slice(max(x, left), min(x + segment_width, right)),
            )
            overlap_pixels = segment[shift_window(overlap, -y, -x)]
            planes[plane][shift_window(overlap, -top, -left)] = overlap_pixels
        return planes

    def _decode_segment(self, stream: IO[bytes], index: int) -> np.ndarray:
        """Decode one segment to [height, width, samples]. One that the file omits is all zeros."""
        page = self.page
        stream.seek(page.dataoffsets[index])
        byte_count = page.databytecounts[index]
        content = stream.read(byte_count) if byte_count else None
        pixels, _, shape = page.decode(content, index, jpegtables=page.jpegtables)
        return np.zeros(shape[1:], page.dtype) if pixels is None else pixels[0]

    @cachetools.cached(
        _segment_cache, lambda reader, stream, index: (reader.stamp, index), _segment_cache_lock
    )
    def _decode_cached(self, stream: IO[bytes], index: int) -> np.ndarray:
        """Decode one segment, or take it from the cache that all TIFFs share."""
        return self._decode_segment(stream, index)


@contextmanager
def _open_stream(file: str | Path | bytes) -> Iterator[IO[bytes]]:
    """Open a file or bytes as a stream, and turn any error in the block into a `DataError`.

    A window may be read long after the TIFF was opened, so the error names the file.
    """
    try:
        if isinstance(file, bytes):
            yield io.BytesIO(file)
        else:
            with archives.open_file(file) as stream:
                yield stream
    except DataError:
        raise
    except Exception as error:  # Each codec has its own error types.
        where = "" if isinstance(file, bytes) else file
        raise make_decode_error(f"a damaged image ({error}).").with_location(where) from error


@dataclass(frozen=True)
class TiffImage:
    """An image that is to be saved as a TIFF."""

    pixels: Pixels  # These are [height, width, bands].
    georeference: Georeference | None = None
    nodata: float | None = None
    palette: np.ndarray | None = None  # This is uint8 [256, 3].
    pixel_size: PixelSize | None = None

    def save(self, path: Path) -> None:
        """Write a compressed TIFF. A georeference or a no-data value makes it a GeoTIFF.

        Only a scene is written in tiles, because ImageJ needs a plug-in to open those.
        """
        if self.georeference or self.nodata is not None:
            georeference = self.georeference or Georeference()
            geotiff.write_geotiff(path, self.pixels, georeference, self.nodata, self.palette)
            return

        height, width, bands = self.pixels.shape
        dtype = self.pixels[:1, :1].dtype
        options: dict[str, Any] = {"photometric": "minisblack", "shape": (height, width)}
        if self.palette is not None:  # A TIFF's palette has 16-bit colours.
            options |= {"photometric": "palette", "colormap": self.palette.T * np.uint16(257)}
        if bands > 1:
            options |= {"planarconfig": "contig", "shape": self.pixels.shape}
        if bands == 3 and dtype == np.uint8:
            options["photometric"] = "rgb"
        if self.pixel_size:
            pixel_width, pixel_height, unit = self.pixel_size
            escaped_unit = json.dumps(unit)[1:-1]  # ImageJ has the same escapes as JSON.
            options |= {
                "resolution": (1 / pixel_width, 1 / pixel_height),
                "resolutionunit": "none",
                "description": tifffile.imagej_description((height, width), unit=escaped_unit),
            }
        if isinstance(self.pixels, Scene):
            tiles = (self.pixels[tile.core] for tile in iterate_tiles(self.pixels.shape))
            options |= {"data": tiles, "tile": (TILE_SIZE, TILE_SIZE)}
        else:
            options["data"] = self.pixels.reshape(options["shape"])

        tifffile.imwrite(
            path,
            dtype=dtype,
            compression="zlib",
            bigtiff=height * width * bands * dtype.itemsize > 1 << 31,
            buffersize=1 << 24,
            metadata=None,
            **options,
        )
