"""GeoTIFFs, through rasterio. It is imported only when one is read or written."""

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
from pipelines.core.names import printable
from pipelines.core.scenes import TILE, Pixels, Scene, Window, tiles_of
from pipelines.io import archives, cache_folder, storage
from pipelines.io.place import Place
from pipelines.io.stored import Stored, undecodable

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLACE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
GDAL_TAGS = (42112, 42113, 50844)  # metadata, the no-data value, and RPCs
# Files beside an image that hold its mask or its place: after its name, or after its stem.
NAME_SIDECARS, STEM_SIDECARS = (".msk", ".aux.xml"), (".tfw", ".tifw", ".wld", ".RPB", "_RPC.TXT")
WORLD_FILES = (".pgw", ".jgw", ".wld")  # which place a PNG or a JPEG
SIDECAR_ENDINGS = tuple(map(str.lower, (*NAME_SIDECARS, *STEM_SIDECARS, *WORLD_FILES)))
CACHE_BYTES = 384 << 20  # of decoded tiles, which neighbouring windows share


def sidecars_of(path: str | Path) -> list[str]:
    """Return the files beside a TIFF that GDAL reads with it."""
    stem = os.path.splitext(path)[0]
    named = [(path, ending) for ending in NAME_SIDECARS] + [(stem, end) for end in STEM_SIDECARS]
    paths = (f"{start}{cased}" for start, end in named for cased in (end.lower(), end.upper()))
    return [path for path in paths if os.access(path, os.F_OK)]


def sidecars_in(folder: str) -> list[str]:
    """Return the files in a folder that GDAL could read with any of its TIFFs."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(
        os.path.join(folder, name) for name in names if name.lower().endswith(SIDECAR_ENDINGS)
    )


def place_by_world_file(path: str | Path) -> Place:
    """Return the place of an image that is no TIFF, which is empty if it has no world file."""
    for file in (os.path.splitext(path)[0] + ending for ending in WORLD_FILES):
        if os.access(file, os.F_OK):
            from affine import loadsw

            try:
                transform = loadsw(Path(file).read_text(encoding="utf-8-sig"))
            except ValueError as error:
                raise undecodable("a world file must hold six numbers.").at(file) from error
            return Place(None if transform.is_degenerate else transform)
    return Place()


def needs_gdal(file: str | Path | bytes, tiff: tifffile.TiffFile) -> bool:
    """Return whether a TIFF has a georeference, or anything else that only GDAL reads rightly."""
    page: Any = tiff.pages.first
    is_grey_jpeg = (page.compression, page.photometric, page.samplesperpixel) == (7, 1, 3)
    return bool(
        any(code in page.tags for code in (*PLACE_TAGS, *GDAL_TAGS))
        or page.compression == tifffile.COMPRESSION.LERC
        or is_grey_jpeg
        or any(other.aspage().is_mask for other in tiff.pages[1:64])
        or (not isinstance(file, bytes) and sidecars_of(file))
    )


def open_geotiff(file: str | Path | bytes, page: Any, plain: Stored) -> Stored:
    """Return `plain`, which tifffile opened, with GDAL's pixels, mask and place."""
    handles = _Handles(file, plain.pixels.is_vast)
    try:
        with handles.borrow() as dataset:
            place = _read_place(dataset)
    except UnicodeDecodeError as error:  # rasterio takes a coordinate system's name for UTF-8.
        handles.ignore_place()
        place = _read_place_in_latin_1(page, error.object)
    with handles.borrow() as dataset:
        shape, nodata = (dataset.height, dataset.width, dataset.count), dataset.nodata
        dtype = np.dtype(bool if plain.dtype == bool else dataset.dtypes[0])
        flags = {flag.name for band in dataset.mask_flag_enums for flag in band}

    if "nodata" not in flags:  # GDAL puts a mask before a no-data value.
        nodata = None

    def read_pixels(window: Window) -> np.ndarray:
        with handles.borrow() as dataset:
            planes = dataset.read(window=_bounds(window))
        return np.ascontiguousarray(np.moveaxis(planes, 0, 2), dtype)

    def read_valid(window: Window) -> np.ndarray:
        bands = [1] if "per_dataset" in flags else None
        with handles.borrow() as dataset:
            return np.moveaxis(dataset.read_masks(bands, window=_bounds(window)), 0, 2) > 0

    stored = replace(
        plain, pixels=Scene(shape, read_pixels), dtype=dtype, nodata=nodata, place=place
    )
    if flags == {"all_valid"} or ("alpha" in flags and not stored.has_true_alpha()):
        return stored
    bands = 1 if "per_dataset" in flags else shape[2]
    return replace(stored, valid=Scene((*shape[:2], bands), read_valid))


def write_geotiff(
    path: Path, pixels: Pixels, place: Place, nodata: float | None, palette: np.ndarray | None
) -> None:
    """Write [height, width, bands] pixels tile by tile. `palette` is uint8 [256, 3]."""
    (height, width, bands), dtype = pixels.shape, pixels[:1, :1].dtype
    is_rgb = bands == 3 and dtype == np.uint8
    profile = {"height": height, "width": width, "count": bands, "dtype": dtype, "nodata": nodata}
    profile |= {"transform": place.transform, "crs": place.crs, "gcps": list(place.gcps) or None}
    profile |= {"rpcs": place.rpcs, "compress": "deflate", "bigtiff": "if_safer"}
    profile |= {"tiled": True, "blockxsize": TILE, "blockysize": TILE}
    profile["photometric"] = "palette" if palette is not None else "rgb" if is_rgb else "minisblack"
    # GDAL takes only names in UTF-8, and a file that is cut short must not keep the final name.
    scratch = path.with_name(f".{printable(path.name)}.partial").absolute()
    try:
        with _environment(), _rasterio().open(scratch, "w", "GTiff", **profile) as dataset:
            if palette is not None:
                dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
            for tile in tiles_of(pixels.shape):
                dataset.write(np.moveaxis(pixels[tile.core], 2, 0), window=_bounds(tile.core))
        scratch.replace(path)
        with suppress(FileNotFoundError):  # It holds a coordinate system that the tags cannot.
            os.replace(f"{scratch}.aux.xml", f"{path}.aux.xml")
    finally:
        scratch.unlink(missing_ok=True)


class _Handles:
    """The open datasets of one file. No two threads may share one, and each has its own cache."""

    def __init__(self, file: str | Path | bytes, is_vast: bool) -> None:
        self._where = "" if isinstance(file, bytes) else file
        self._idle: list[Any] = []
        self._options: dict[str, str] = {}
        if not isinstance(file, bytes) and not (os.path.isfile(file) and _is_utf8(file)):
            # GDAL cannot reach a zip's member, nor a name that is not UTF-8.
            if is_vast or sidecars_of(file):
                file = _copy_to_cache(file)
            else:
                with archives.open_file(file) as member:
                    file = member.read()
        # The memory file must live as long as its datasets.
        self._memory = _rasterio().MemoryFile(file) if isinstance(file, bytes) else None
        self._path = self._memory.name if self._memory is not None else os.path.abspath(str(file))

    def ignore_place(self) -> None:
        self._options = {"GEOREF_SOURCES": "NONE"}

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        """Lend a dataset. A window may be read long after opening, so errors name the file."""
        try:
            with _environment():
                try:
                    dataset = self._idle.pop()
                except IndexError:
                    dataset = _open_alone(self._path, self._options)
                yield dataset
                self._idle.append(dataset)
        except DataError as error:
            raise error.at(self._where) from error
        except UnicodeDecodeError:
            raise
        except Exception as error:  # GDAL's errors are private types.
            cause = f"a damaged image ({error.__cause__ or error})."
            raise undecodable(cause).at(self._where) from error


def _open_alone(path: str, options: dict[str, str]) -> Any:
    """Open a file that must name no other.

    GDAL opens a mask or an overview with any driver, and a VRT can name other files and addresses.
    """
    for ending in (".msk", ".MSK", ".ovr", ".OVR"):
        if os.path.exists(sidecar := path + ending):
            with open(sidecar, "rb") as file:
                if not file.read(4).startswith(MAGICS):
                    raise undecodable(f"{sidecar} beside it is no TIFF. Remove that.")
            _open_alone(sidecar, {"GEOREF_SOURCES": "NONE"}).close()
    dataset = _rasterio().open(path, driver="GTiff", **options)
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        raise undecodable("its metadata names another file as its OVERVIEW_FILE. Remove that item.")
    return dataset


def _read_place(dataset: Any) -> Place:
    (gcps, gcps_crs), transform = dataset.gcps, dataset.transform
    # Some tools save plain pixel coordinates, which may count upwards, as a transform.
    is_in_pixels = not dataset.crs and (transform.a, abs(transform.e), transform.c) == (1, 1, 0)
    has_transform = not (transform.is_identity or is_in_pixels or transform.is_degenerate)
    return Place(
        transform if has_transform else None, dataset.crs or gcps_crs, tuple(gcps), dataset.rpcs
    )


def _read_place_in_latin_1(page: Any, wkt: bytes) -> Place:
    """Let GDAL read the place from a one-pixel file that has the same tags, less the names."""
    tags = (page.tags[code] for code in PLACE_TAGS[:-1] if code in page.tags)
    copies = [(tag.code, int(tag.dtype), tag.count, tag.value, True) for tag in tags]
    if names := page.tags.get(PLACE_TAGS[-1]):
        copies.append((names.code, 2, 0, "?" * names.count, True))
    tifffile.imwrite(small := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=copies)
    with _Handles(small.getvalue(), is_vast=False).borrow() as dataset:
        return replace(_read_place(dataset), crs=_rasterio().CRS.from_wkt(wkt.decode("latin-1")))


def _copy_to_cache(path: str | Path) -> Path:
    sidecars, stem = sidecars_of(path), os.path.splitext(path)[0]

    def copy(folder: Path) -> None:
        with archives.open_file(path) as source, (folder / "a.tif").open("wb") as target:
            shutil.copyfileobj(source, target)
        for sidecar in sidecars:
            ending = sidecar.replace(str(path), f"{stem}.tif").removeprefix(stem)
            shutil.copyfile(sidecar, folder / f"a{ending}")

    key = storage.digest(["geotiff", *map(storage.stamp, [path, *sidecars])])
    return cache_folder.cached("indexes", key, copy) / "a.tif"


def _is_utf8(path: str | Path) -> bool:
    return printable(str(path)) == str(path)


def _bounds(window: Window) -> tuple[tuple[int, int], ...]:
    return tuple((span.start, span.stop) for span in window)


def _environment() -> Any:
    # GDAL would otherwise list the whole folder for each file that it opens.
    return _rasterio().Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE")


@functools.cache
def _rasterio() -> Any:
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    logging.getLogger("rasterio").setLevel(logging.CRITICAL)  # What matters is raised.
    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    return rasterio
