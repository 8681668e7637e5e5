"""Reading and writing GeoTIFFs through rasterio, which is imported only when it is needed.

A sidecar is a file beside an image that holds the image's mask or its georeference.
"""

import functools
import io
import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from pipelines.core import DataError
from pipelines.core.names import to_printable
from pipelines.core.scenes import Pixels, Scene
from pipelines.io import archives, cache_folder, storage
from pipelines.io.georeference import Georeference
from pipelines.io.stored import StoredImage, make_decode_error
from pipelines.standalone.tiles import TILE_SIZE, Window, iterate_tiles

TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
GEO_NUMBER_TAGS = (33550, 33922, 34264, 34735, 34736)
GEO_TEXT_TAG = 34737  # It holds names, such as the coordinate system's.
GDAL_TAGS = (42112, 42113, 50844)  # These hold metadata, the no-data value and RPCs.

# A sidecar's suffix follows the image's whole name (a.tif.msk), or its stem (a.tfw).
NAME_SIDECAR_SUFFIXES = (".msk", ".aux.xml")
STEM_SIDECAR_SUFFIXES = (".tfw", ".tifw", ".wld", ".RPB", "_RPC.TXT")
WORLD_FILE_SUFFIXES = (".pgw", ".jgw", ".wld")  # These georeference a PNG or a JPEG.
SIDECAR_SUFFIXES = tuple(
    suffix.lower()
    for suffix in (*NAME_SIDECAR_SUFFIXES, *STEM_SIDECAR_SUFFIXES, *WORLD_FILE_SUFFIXES)
)
TILE_CACHE_BYTES = 384 << 20  # GDAL keeps decoded tiles, which neighbouring windows share.


def find_sidecars(path: str | Path) -> list[str]:
    """Return the existing sidecar files that GDAL reads together with a TIFF."""
    stem = os.path.splitext(path)[0]
    candidates = []
    for prefix, suffixes in ((path, NAME_SIDECAR_SUFFIXES), (stem, STEM_SIDECAR_SUFFIXES)):
        for suffix in suffixes:
            candidates += [f"{prefix}{suffix.lower()}", f"{prefix}{suffix.upper()}"]
    return [candidate for candidate in candidates if os.access(candidate, os.F_OK)]


def list_sidecars(folder: str) -> list[str]:
    """Return the sorted paths of the files in a folder that could be a sidecar of any image."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(
        os.path.join(folder, name) for name in names if name.lower().endswith(SIDECAR_SUFFIXES)
    )


def read_world_file(path: str | Path) -> Georeference:
    """Return the georeference in the world file beside a PNG or a JPEG, or else an empty one."""
    stem = os.path.splitext(path)[0]
    for suffix in WORLD_FILE_SUFFIXES:
        world_file = stem + suffix
        if os.access(world_file, os.F_OK):
            from affine import loadsw

            try:
                transform = loadsw(Path(world_file).read_text(encoding="utf-8-sig"))
            except ValueError as error:
                cause = "a world file must hold six numbers."
                raise make_decode_error(cause).with_location(world_file) from error
            return Georeference(None if transform.is_degenerate else transform)
    return Georeference()


def needs_gdal(file: str | Path | bytes, tiff: tifffile.TiffFile) -> bool:
    """Return whether a TIFF has a georeference, or anything else that only GDAL reads correctly."""
    page: Any = tiff.pages.first
    is_three_band_grey_jpeg = (
        page.compression == tifffile.COMPRESSION.JPEG
        and page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        and page.samplesperpixel == 3
    )
    return bool(
        any(code in page.tags for code in (*GEO_NUMBER_TAGS, GEO_TEXT_TAG, *GDAL_TAGS))
        or page.compression == tifffile.COMPRESSION.LERC
        or is_three_band_grey_jpeg
        or any(later_page.aspage().is_mask for later_page in tiff.pages[1:64])
        or (not isinstance(file, bytes) and find_sidecars(file))
    )


def open_geotiff(file: str | Path | bytes, page: Any, plain_tiff: StoredImage) -> StoredImage:
    """Return a TIFF that tifffile has opened, with GDAL's pixels, valid mask and georeference.

    `page` is the file's first page, from tifffile.
    """
    pool = _DatasetPool(file, plain_tiff.pixels.is_very_large)
    try:
        with pool.borrow() as dataset:
            georeference = _read_georeference(dataset)
    except UnicodeDecodeError as error:  # rasterio assumes a coordinate system's name is UTF-8.
        pool.ignore_georeference()
        georeference = _read_latin_1_georeference(page, error.object)

    with pool.borrow() as dataset:
        shape = dataset.height, dataset.width, dataset.count
        nodata = dataset.nodata
        dtype = np.dtype(bool if plain_tiff.dtype == bool else dataset.dtypes[0])
        mask_flags = {flag.name for band_flags in dataset.mask_flag_enums for flag in band_flags}
    if "nodata" not in mask_flags:  # In GDAL, a mask takes priority over a no-data value.
        nodata = None
    has_shared_mask = "per_dataset" in mask_flags

    def read_pixels(window: Window) -> np.ndarray:
        """Read one window of the GeoTIFF, as [height, width, bands]."""
        with pool.borrow() as dataset:
            planes = dataset.read(window=_to_rasterio_window(window))
        return np.ascontiguousarray(np.moveaxis(planes, 0, 2), dtype)

    def read_valid_mask(window: Window) -> np.ndarray:
        """Return which values in a window are not missing, according to GDAL's mask."""
        bands = [1] if has_shared_mask else None
        with pool.borrow() as dataset:
            planes = dataset.read_masks(bands, window=_to_rasterio_window(window))
            return np.moveaxis(planes, 0, 2) > 0

    stored = replace(
        plain_tiff,
        pixels=Scene(shape, read_pixels),
        dtype=dtype,
        nodata=nodata,
        georeference=georeference,
    )
    if mask_flags == {"all_valid"} or ("alpha" in mask_flags and not stored.has_true_alpha()):
        return stored
    mask_shape = *shape[:2], 1 if has_shared_mask else shape[2]
    return replace(stored, valid_mask=Scene(mask_shape, read_valid_mask))


def write_geotiff(
    path: Path,
    pixels: Pixels,
    georeference: Georeference,
    nodata: float | None,
    palette: np.ndarray | None,
) -> None:
    """Write [height, width, bands] pixels as a GeoTIFF. `palette` is uint8 [256, 3]."""
    height, width, bands = pixels.shape
    dtype = pixels[:1, :1].dtype
    if palette is not None:
        photometric = "palette"
    elif bands == 3 and dtype == np.uint8:
        photometric = "rgb"
    else:
        photometric = "minisblack"
    profile = {
        "height": height,
        "width": width,
        "count": bands,
        "dtype": dtype,
        "nodata": nodata,
        "transform": georeference.transform,
        "crs": georeference.crs,
        "gcps": list(georeference.gcps) or None,
        "rpcs": georeference.rpcs,
        "compress": "deflate",
        "bigtiff": "if_safer",
        "photometric": photometric,
    }
    windows = [(slice(0, height), slice(0, width))]
    if isinstance(pixels, Scene):
        profile |= {"tiled": True, "blockxsize": TILE_SIZE, "blockysize": TILE_SIZE}
        windows = [tile.core for tile in iterate_tiles(pixels.shape)]

    # GDAL accepts only UTF-8 names, and an unfinished file must not have the final name.
    scratch = path.with_name(f".{to_printable(path.name)}.partial").absolute()
    try:
        with _make_gdal_env(), _import_rasterio().open(scratch, "w", "GTiff", **profile) as dataset:
            if palette is not None:
                dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
            for window in windows:
                dataset.write(np.moveaxis(pixels[window], 2, 0), window=_to_rasterio_window(window))
        scratch.replace(path)
        # GDAL writes this sidecar for a coordinate system that the tags cannot hold.
        with suppress(FileNotFoundError):
            os.replace(f"{scratch}.aux.xml", f"{path}.aux.xml")
    finally:
        scratch.unlink(missing_ok=True)


class _DatasetPool:
    """The open rasterio datasets of one file.

    Two threads must not use one dataset at once. Datasets are reused, as each has its own cache.
    """

    def __init__(self, file: str | Path | bytes, is_very_large: bool) -> None:
        """Prepare to open one GeoTIFF several times, so that threads can read it at once."""
        self._reported_path = "" if isinstance(file, bytes) else file
        self._idle_datasets: list[Any] = []
        self._open_options: dict[str, str] = {}

        # GDAL cannot open a zip's member, or a name that is not UTF-8.
        if not isinstance(file, bytes) and not (os.path.isfile(file) and _is_utf8(file)):
            if is_very_large or find_sidecars(file):
                file = _copy_to_cache(file)
            else:
                with archives.open_file(file) as member:
                    file = member.read()

        if isinstance(file, bytes):
            # The memory file must live as long as its datasets.
            self._memory_file = _import_rasterio().MemoryFile(file)
            self._path = self._memory_file.name
        else:
            self._path = os.path.abspath(str(file))

    def ignore_georeference(self) -> None:
        """Open all later datasets without reading their georeference."""
        self._open_options = {"GEOREF_SOURCES": "NONE"}

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        """Yield a dataset that no other thread is using, and open one if none is idle.

        A window may be read long after the file was opened, so errors in the block name the file.
        """
        try:
            with _make_gdal_env():
                try:
                    dataset = self._idle_datasets.pop()
                except IndexError:
                    dataset = _open_self_contained(self._path, self._open_options)
                yield dataset
                self._idle_datasets.append(dataset)
        except DataError as error:
            raise error.with_location(self._reported_path) from error
        except UnicodeDecodeError:
            raise
        except Exception as error:  # GDAL's errors are private types.
            cause = f"a damaged image ({error.__cause__ or error})."
            raise make_decode_error(cause).with_location(self._reported_path) from error


def _open_self_contained(path: str, options: dict[str, str]) -> Any:
    """Open a TIFF with rasterio, or raise a `DataError` if it could make GDAL open other files.

    GDAL opens a mask or an overview with any driver, and a VRT can name other files and URLs.
    """
    for suffix in (".msk", ".MSK", ".ovr", ".OVR"):
        sidecar = path + suffix
        if os.path.exists(sidecar):
            with open(sidecar, "rb") as file:
                if not file.read(4).startswith(TIFF_MAGICS):
                    raise make_decode_error(f"{sidecar} beside it is not a TIFF. Remove that file.")
            _open_self_contained(sidecar, {"GEOREF_SOURCES": "NONE"}).close()

    dataset = _import_rasterio().open(path, driver="GTiff", **options)
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        cause = "its metadata names another file as its OVERVIEW_FILE. Remove that item."
        raise make_decode_error(cause)
    return dataset


def _read_georeference(dataset: Any) -> Georeference:
    """Return a rasterio dataset's georeference, without a transform that is only a placeholder."""
    gcps, gcps_crs = dataset.gcps
    transform = dataset.transform
    # Some tools save plain pixel coordinates as a transform, possibly with y counting upwards.
    is_in_pixels = not dataset.crs and (transform.a, abs(transform.e), transform.c) == (1, 1, 0)
    if transform.is_identity or is_in_pixels or transform.is_degenerate:
        transform = None
    return Georeference(transform, dataset.crs or gcps_crs, tuple(gcps), dataset.rpcs)


def _read_latin_1_georeference(page: Any, wkt: bytes) -> Georeference:
    """Return the georeference of a TIFF whose coordinate system, `wkt`, has Latin-1 names.

    GDAL reads the numbers from a one-pixel file that has the same tags, with the names blanked.
    """
    tags = (page.tags[code] for code in GEO_NUMBER_TAGS if code in page.tags)
    copied_tags = [(tag.code, int(tag.dtype), tag.count, tag.value, True) for tag in tags]
    if text_tag := page.tags.get(GEO_TEXT_TAG):
        ascii_type = int(tifffile.DATATYPE.ASCII)
        copied_tags.append((text_tag.code, ascii_type, 0, "?" * text_tag.count, True))

    one_pixel_file = io.BytesIO()
    tifffile.imwrite(one_pixel_file, np.zeros((1, 1), np.uint8), extratags=copied_tags)
    with _DatasetPool(one_pixel_file.getvalue(), is_very_large=False).borrow() as dataset:
        georeference = _read_georeference(dataset)
        return replace(georeference, crs=_import_rasterio().CRS.from_wkt(wkt.decode("latin-1")))


def _copy_to_cache(path: str | Path) -> Path:
    """Copy a TIFF and its sidecars to the cache, under names GDAL can open. Return the copy."""
    sidecars = find_sidecars(path)
    stem = os.path.splitext(path)[0]

    def copy_files(folder: Path) -> None:
        """Copy the GeoTIFF and its sidecar files into a cache folder, under plain names."""
        with archives.open_file(path) as source, (folder / "a.tif").open("wb") as target:
            shutil.copyfileobj(source, target)
        for sidecar in sidecars:
            suffix = sidecar.replace(str(path), f"{stem}.tif").removeprefix(stem)
            shutil.copyfile(sidecar, folder / f"a{suffix}")

    key = storage.compute_digest(["geotiff", *map(storage.get_file_stamp, [path, *sidecars])])
    return cache_folder.get_or_build_entry("indexes", key, copy_files) / "a.tif"


def _is_utf8(path: str | Path) -> bool:
    """Return whether a path's bytes are valid UTF-8."""
    return to_printable(str(path)) == str(path)


def _to_rasterio_window(window: Window) -> tuple[tuple[int, int], ...]:
    """Return a window's slices as ((top, bottom), (left, right))."""
    return tuple((span.start, span.stop) for span in window)


def _make_gdal_env() -> Any:
    """Return a context in which GDAL does not list the whole folder of each file that it opens."""
    return _import_rasterio().Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE")


@functools.cache
def _import_rasterio() -> Any:
    """Return the rasterio module. The first call silences it, and sets GDAL's cache size."""
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    logging.getLogger("rasterio").setLevel(logging.CRITICAL)  # Real problems raise errors.
    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", TILE_CACHE_BYTES)
    return rasterio
