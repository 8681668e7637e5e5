"""Reading and writing GeoTIFFs, compared with what rasterio itself reads."""

import http.server
import shutil
import sys
import threading

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

import pipelines
from pipelines.core import DataError
from pipelines.core.raster import Raster
from pipelines.io.decoding import Decoder
from pipelines.io.tiff import TiffImage
from tests.datasets.test_leftovers import mask_of, refused
from tests.driving import load, process
from tests.making import noise, save, tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
GRID = Affine(10, 0, 500_000, 0, -10, 4_000_000)
HAS_DATA = np.tile(np.arange(32) < 16, (32, 1))
LOWEST = float(np.finfo(np.float32).min)


def write(path, planes, mask=None, is_internal=True, **profile):
    """`planes` is [bands, height, width]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = planes.shape
    profile = {"transform": GRID, "crs": "EPSG:32633", "dtype": planes.dtype} | profile
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal),
        rasterio.open(path, "w", "GTiff", width, height, count, **profile) as dataset,
    ):
        dataset.write(planes)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def planes(bands=4, dtype="uint16", seed=0, missing=None):
    values = (noise(bands, 32, 32, seed=seed) // 2 + 1).astype(dtype)
    return values if missing is None else np.where(HAS_DATA, values, missing).astype(dtype)


def values_of(path):
    form = Decoder().open(path).form
    bands = tuple(range(1, form.bands + 1))
    return Decoder(raster=Raster(form=form, bands=bands, colours=(1, 1, 1))).decode(path)


def with_alpha(colours, opaque):
    return np.vstack([colours, (HAS_DATA[None] * opaque).astype(colours.dtype)])


TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}
MARKED = {
    "tag": (planes(missing=0), {"nodata": 0}),
    "internal mask": (planes(), {"mask": HAS_DATA}),
    "mask file": (planes(), {"mask": HAS_DATA, "is_internal": False}),
    "alpha": (with_alpha(planes(3), 65535), {"photometric": "rgb", "alpha": "yes"}),
    "lerc": (planes(1, "float32", missing=np.nan), {"compress": "lerc"}),
    "sparse": (planes(1, "float32", missing=LOWEST), {"nodata": LOWEST, "sparse_ok": True} | TILED),
    "grey jpeg": (
        planes(3, "uint8"),
        {"compress": "jpeg", "photometric": "minisblack", "mask": HAS_DATA},
    ),
}


@pytest.mark.parametrize("is_on_the_map", [True, False])
@pytest.mark.parametrize("way", MARKED)
def test_values_and_missing_pixels_match_gdal(tmp_path, way, is_on_the_map):
    pixels, options = MARKED[way]
    if not is_on_the_map and way != "alpha":  # A plain TIFF's alpha is a band.
        options = options | {"transform": None, "crs": None}
    path = write(tmp_path / "a.tif", pixels, **options)
    with rasterio.open(path) as dataset:
        expected = dataset.read(masked=True).astype(np.float32).filled(np.nan)[:3]
    assert np.isnan(expected[:, ~HAS_DATA]).all()
    np.testing.assert_array_equal(np.moveaxis(values_of(path), 2, 0)[:3], expected)


def test_near_infrared_that_is_tagged_as_alpha_marks_nothing_missing(tmp_path):
    pixels = planes(4, "uint8")
    pixels[3, :4] = 0
    np.testing.assert_array_equal(
        values_of(write(tmp_path / "a.tif", pixels)), np.moveaxis(pixels, 0, 2)
    )


STRIPES = (np.arange(32)[:, None] // 4 == 1) * np.arange(32).astype(np.uint8) % 3


def pair(root, mask, **profile):
    write(root / "images/a.tif", planes())
    write(root / "masks/a.tif", mask[None], **profile)
    return root


@pytest.mark.parametrize("is_zipped", [False, True])
def test_labels_are_ignored_where_an_8_bit_images_msk_file_marks_no_data(tmp_path, is_zipped):
    root = pair(tmp_path / "data", STRIPES)
    write(root / "images/a.tif", planes(3, "uint8"), HAS_DATA, is_internal=False)
    root = shutil.make_archive(root, "zip", root) if is_zipped else root
    np.testing.assert_array_equal(mask_of(root), np.where(HAS_DATA, STRIPES, 255))


@pytest.mark.parametrize(
    ("mask", "profile"),
    [
        (STRIPES[::-1], {"transform": GRID * Affine(1, 0, 0, 0, -1, 32)}),
        (STRIPES.T, {"transform": GRID * Affine(0, 1, 0, 1, 0, 0)}),
        (STRIPES.repeat(2, 0).repeat(2, 1), {"transform": GRID * Affine.scale(0.5)}),
        (np.pad(STRIPES, 5, constant_values=2), {"transform": GRID * Affine.translation(-5, -5)}),
        (STRIPES, {"transform": GRID * Affine.translation(0.5, 0.5)}),
        (STRIPES, {"crs": "+proj=utm +zone=33 +ellps=GRS80"}),
        (STRIPES, {"transform": None, "crs": None}),
        (STRIPES, {"transform": Affine(1, 0, 0, 0, -1, 32), "crs": None}),
    ],
)
def test_a_mask_of_the_same_ground_is_resampled_to_the_image_grid(tmp_path, mask, profile):
    np.testing.assert_array_equal(mask_of(pair(tmp_path, mask, **profile)), STRIPES)


@pytest.mark.parametrize(
    "profile", [{"transform": GRID * Affine.translation(3, 0)}, {"crs": "EPSG:32634"}]
)
def test_a_mask_of_other_ground_is_rejected(tmp_path, profile):
    message = refused(pair(tmp_path, STRIPES, **profile), dataset="image_masks")
    assert all(words in message for words in ("masks/a.tif", "map", "Warp it"))


def test_a_world_file_georeferences_a_png_mask(tmp_path):
    write(tmp_path / "images/a.tif", planes())
    save(tmp_path / "masks/a.png", STRIPES[::-1]).with_suffix(".pgw").write_text(
        "10\n0\n0\n10\n500005\n3999685\n"
    )
    np.testing.assert_array_equal(mask_of(tmp_path), STRIPES)


@pytest.mark.parametrize("profile", [{"nodata": 15}, {"nodata": 0, "mask": HAS_DATA}])
def test_no_data_pixels_in_a_mask_are_ignored(tmp_path, profile):
    pair(tmp_path, STRIPES)
    write(tmp_path / "masks/a.tif", np.where(HAS_DATA, STRIPES, 15)[None], **profile)
    np.testing.assert_array_equal(mask_of(tmp_path), np.where(HAS_DATA, STRIPES, 255))


def test_band_files_keep_their_own_no_data_and_must_share_one_grid(tmp_path):
    red = write(tmp_path / "red.tif", planes(1, missing=0), nodata=0)
    green = write(tmp_path / "green.tif", planes(1, missing=0))
    assert np.isnan(values_of((red, green))).sum(axis=(0, 1)).tolist() == [512, 0]
    write(green, planes(1), transform=GRID * Affine(1, 0, 0, 0, -1, 32))
    with pytest.raises(DataError, match="another grid"):
        values_of((red, green))


@pytest.mark.parametrize(("value", "dtype"), [(-9999, "float32"), (-32768, "int16")])
def test_an_undeclared_no_data_value_requires_the_nodata_setting(tmp_path, value, dtype):
    root = pair(tmp_path, STRIPES)
    tiff(root / "images/a.tif", planes(1, dtype, missing=value)[0])
    assert f"dataset.nodata={value}" in refused(
        root, "loader.on_bad_file=skip", dataset="image_masks"
    )
    data = load("image_masks", root, f"dataset.nodata={value}").data
    np.testing.assert_array_equal(np.isnan(data.load(0)["image"][..., 0]), ~HAS_DATA)
    assert data.schema.raster.nodata == value
    assert load("image_masks", root, "dataset.nodata=none").data.load(0)["image"].min() == value


def test_minus_9999_among_similar_values_is_a_measurement(tmp_path):
    depths = np.arange(-10_500, -10_500 + 1024, dtype=np.int16).reshape(32, 32)
    np.testing.assert_array_equal(values_of(tiff(tmp_path / "a.tif", depths))[..., 0], depths)


def test_a_stack_of_pages_is_rejected_but_overviews_are_accepted(tmp_path):
    for plane in planes():
        tiff(tmp_path / "stack.tif", plane, append=True)
    with pytest.raises(pipelines.UserError, match="stack of 4 pages"):
        values_of(tmp_path / "stack.tif")
    with rasterio.open(write(tmp_path / "a.tif", planes(), HAS_DATA), "r+") as dataset:
        dataset.build_overviews([2, 4])
    assert values_of(tmp_path / "a.tif").shape == (32, 32, 4)


def rewritten(path, scale=1):
    place = Decoder().read_georeference(path).rescale((32, 32), (32 * scale, 32 * scale))
    TiffImage(np.zeros((32 * scale, 32 * scale, 1), np.uint8), place).save(
        path.with_name("out.tif")
    )
    return rasterio.open(path.with_name("out.tif"))


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_an_output_keeps_a_coordinate_system_with_a_non_ascii_name(tmp_path, encoding):
    name = "Réseau local|".encode(encoding)
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0))]
    tags += [(34735, "H", 8, (1, 1, 0, 1, 1026, 34737, len(name), 0)), (34737, "s", 0, name)]
    path = tiff(tmp_path / "a.tif", planes()[0], extratags=tags)
    np.testing.assert_array_equal(values_of(path)[..., 0], planes()[0])
    with rewritten(path) as output:
        assert (output.transform, "Réseau local" in output.crs.wkt) == (GRID, True)


def test_an_enlarged_output_keeps_a_georeference_from_a_world_file_gcps_or_rpcs(tmp_path):
    path = tiff(tmp_path / "world.tif", planes()[0])
    path.with_suffix(".tfw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    with rewritten(path, 2) as output:
        assert output.transform == GRID * Affine.scale(0.5)
    points = [GroundControlPoint(y, x, *(GRID * (x, y))) for x, y in ((0, 0), (32, 0), (0, 32))]
    with rewritten(
        write(tmp_path / "gcps.tif", planes(), transform=None, gcps=points), 2
    ) as output:
        assert GCPTransformer(output.gcps[0]).xy(64, 64, offset="ul") == pytest.approx(
            GRID * (32, 32)
        )
    one, longitude, latitude = np.eye(20)[:3].tolist()
    rpcs = RPC(0, 1, 40, 1, one, latitude, 16, 16, 10, 1, one, longitude, 16, 16)
    path = write(tmp_path / "rpcs.tif", planes(), transform=None, crs=None, rpcs=rpcs)
    with rewritten(path, 2) as output:
        before, after = (
            RPCTransformer(k).rowcol(10.3, 40.2, op=float) for k in (rpcs, output.rpcs)
        )
    assert after == pytest.approx(2 * np.array(before))


@pytest.mark.parametrize("trick", ["a.tif", "a.tif.msk", "a.tif.ovr", "a.tif.aux.xml"])
def test_a_file_cannot_make_gdal_open_a_url(tmp_path, trick):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return False

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"/vsicurl/http://127.0.0.1:{server.server_port}/b.tif"
        content = f"""<VRTDataset rasterXSize="32" rasterYSize="32">
            <Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>
            <VRTRasterBand dataType="Byte" band="1"><SimpleSource>
            <SourceFilename>{address}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"""
        if trick.endswith(".xml"):
            content = f"""<PAMDataset><Metadata domain="OVERVIEWS">
                <MDI key="OVERVIEW_FILE">{address}</MDI></Metadata></PAMDataset>"""
        path = write(tmp_path / "a.tif", planes())
        (tmp_path / trick).write_text(content)
        with pytest.raises(pipelines.UserError):
            Decoder().decode(path)
        server.shutdown()
    assert not requests


@pytest.mark.slow
def test_rasterio_is_imported_only_for_a_geotiff(tmp_path):
    tifffile.imwrite(tmp_path / "plain.tif", noise(8, 8))
    program = "import sys; from pipelines.io.decoding import Decoder; import pipelines.datasets; "
    program += "Decoder().decode(sys.argv[1]); print('rasterio' in sys.modules)"
    for path, expected in (
        (tmp_path / "plain.tif", "False"),
        (write(tmp_path / "a.tif", planes(1, "uint8")), "True"),
    ):
        assert process(sys.executable, "-c", program, path).stdout.strip() == expected
