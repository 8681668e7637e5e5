"""Rasters: detecting, selecting and standardizing bands, and handling missing pixels."""

import json
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import affine_transform

import pipelines
from pipelines import UserError
from pipelines.transforms import warping
from tests.driving import PRESETS, assert_same, command, joined, load
from tests.making import cube, noise, save, tiff

AS_STORED = ("aug=none", "dataset.val_fraction=0", "loader.shuffle=false", "dataset.size=[24,40]")
RAW = "dataset.normalization=raw"


def images(root, *overrides, dataset="image_folder", field="image"):
    return joined(load(dataset, root, *AS_STORED, *overrides).batches("train", epochs=1))[field]


def stored(root, *overrides):
    return load("image_folder", root, *AS_STORED, "dataset.resize=none", *overrides).data.load(0)[
        "image"
    ]


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64"]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "bigtiff": True},
        {"compression": "lzw", "rowsperstrip": 5},
        {"compression": "zlib", "predictor": True, "tile": (16, 16)},
        {"compression": "zstd", "planarconfig": "separate", "tile": (16, 32)},
        {"compression": "packbits", "planarconfig": "separate"},
        {"planarconfig": "separate"},
    ],
    ids=str,
)
def test_a_tiff_keeps_its_bands_and_its_values(tmp_path, dtype, options):
    pixels = cube(24, 40, 5, dtype=dtype)
    is_planar = options.get("planarconfig") == "separate"
    tiff(tmp_path / "a.tif", np.moveaxis(pixels, 2, 0) if is_planar else pixels, **options)
    np.testing.assert_array_equal(stored(tmp_path), pixels.astype(np.float32))


def with_overviews(path, pixels):
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, photometric="rgb", metadata=None)
        file.write(pixels[::2, ::2], photometric="rgb", subfiletype=1, metadata=None)


WRITERS = {
    "a.png": lambda path, pixels: path.write_bytes(imagecodecs.png_encode(pixels)),
    "a.jp2": lambda path, pixels: path.write_bytes(imagecodecs.jpeg2k_encode(pixels, level=0)),
    "a.ppm": lambda path, v: path.write_bytes(
        b"P6\n# x\n40 24\n4095\n" + v.astype(">u2").tobytes()
    ),
    "a.npy": np.save,
    "first.npy": lambda path, pixels: np.save(path, np.moveaxis(pixels, 2, 0)),
    "fortran.npy": lambda path, pixels: np.save(path, np.asfortranarray(pixels).astype(">u2")),
    "tiff.png": tiff,
    "overviews.TIF": with_overviews,
    "12.tif": lambda path, pixels: tiff(path, pixels, photometric="rgb", bitspersample=12),
    "ome.tif": lambda p, v: tifffile.imwrite(
        p, np.moveaxis(v, 2, 0), imagej=True, metadata={"axes": "CYX"}
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_12_bit_colour_is_read_from_every_format_and_from_a_zip(tmp_path, name):
    (tmp_path / "data").mkdir()
    WRITERS[name](tmp_path / "data" / name, pixels := cube(24, 40, 3))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.write(tmp_path / "data" / name, name)
    for root in ("data", "data.zip"):
        np.testing.assert_array_equal(stored(tmp_path / root), pixels)


def test_bands_are_standardized_with_statistics_of_train_only(tmp_path):
    train = np.stack([cube(24, 40, 13, seed=at) + 30_000 for at in range(5)])
    for at, pixels in enumerate(train):
        tiff(tmp_path / f"train/{at}.tif", pixels)
    tiff(tmp_path / "val/0.tif", val := cube(24, 40, 13, seed=9))
    mean, deviation = train.mean(axis=(0, 1, 2)), train.std(axis=(0, 1, 2))
    pipe = load("image_folder", tmp_path, *AS_STORED)
    np.testing.assert_allclose(images(tmp_path), (train - mean) / deviation, atol=1e-4)
    np.testing.assert_allclose(
        joined(pipe.batches("val"))["image"][0], (val - mean) / deviation, atol=1e-4
    )
    np.testing.assert_array_equal(images(tmp_path, RAW), train)
    chosen = images(tmp_path, RAW, "dataset.bands=[4,3,2]", "dataset.window=[30500,31500]")
    np.testing.assert_array_equal(chosen, train[..., [3, 2, 1]].clip(30500, 31500))
    unit = images(tmp_path, "dataset.normalization=unit", "dataset.window=[30000,31000]")
    np.testing.assert_allclose(unit, (train / 1000 - 30).clip(0, 1), atol=1e-5)
    np.testing.assert_array_equal(
        pipelines.read_image(tmp_path / "val/0.tif", RAW, "dataset.size=[24,40]"), val
    )


def test_held_out_images_are_excluded_from_band_statistics(tmp_path):
    for at in range(6):
        tiff(tmp_path / f"{at}.tif", np.full((8, 8), 10**at, np.float32))
    data = load("image_folder", tmp_path, "dataset.folds=3", "dataset.size=8").data
    assert data.schema.raster.mean == pytest.approx([np.mean(10.0 ** data.splits["train"])])


def test_bands_can_be_selected_from_an_8_bit_image(tmp_path):
    save(tmp_path / "a.png", pixels := noise(24, 40, 3))
    np.testing.assert_array_equal(stored(tmp_path, "dataset.bands=[3,1]"), pixels[..., [2, 0]])


def test_near_infrared_is_distinguished_from_alpha_by_majority(tmp_path):
    pixels = np.stack([noise(24, 40, 4, seed=at) for at in range(3)])
    pixels[0, ..., 3] = 0
    for at in range(3):
        Image.fromarray(pixels[at]).save(save(tmp_path / f"bands/{at}.tif", pixels[at]))
        cut_out = np.dstack([pixels[at, ..., :3], np.uint8(255) * (pixels[at, ..., 3] > 99)])
        save(tmp_path / f"alpha/{at}.tif", cut_out)
    np.testing.assert_array_equal(images(tmp_path / "bands", RAW), pixels)
    on_white = np.where(pixels[..., 3:] > 99, pixels[..., :3], 255)
    np.testing.assert_array_equal(images(tmp_path / "alpha", RAW), on_white)


def test_min_is_white_and_orientation_tags_apply_to_16_bit_images(tmp_path):
    pixels = cube(40, 24, 1)
    tiff(tmp_path / "a.tif", pixels, photometric="miniswhite", extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(stored(tmp_path), np.rot90(65535 - pixels, 3))


@pytest.mark.parametrize(
    ("dtype", "mark", "tag"),
    [
        ("float32", np.nan, None),
        ("float32", np.inf, "nan"),
        ("int16", -9999, -9999),
        ("uint16", 0, 0),
        ("float32", np.finfo("f4").min, "-3.40282e+38"),
    ],
)
def test_nodata_is_excluded_from_statistics_and_ignored_in_the_mask(tmp_path, dtype, mark, tag):
    pixels = cube(24, 40, 2, dtype=dtype)
    known = pixels.astype(float)
    pixels[:5], pixels[9, 9, 0], known[:5], known[9, 9, 0] = mark, mark, np.nan, np.nan
    tiff(tmp_path / "images/a.tif", pixels, tag)
    save(tmp_path / "masks/a.png", mask := noise(24, 40) % 3)
    batch = joined(load("image_masks", tmp_path, *AS_STORED).batches("train", epochs=1))
    expected = (known - np.nanmean(known, (0, 1))) / np.nanstd(known, (0, 1))
    np.testing.assert_allclose(batch["image"][0], np.nan_to_num(expected), atol=1e-5)
    np.testing.assert_array_equal(
        batch["mask"][0, ..., 0], np.where(np.arange(24)[:, None] < 5, 255, mask)
    )


@pytest.mark.parametrize("side", [40, 2100])
def test_8_bit_nodata_is_ignored_only_where_every_band_has_it(tmp_path, side):
    pixels, mask = np.full((side, side, 3), 9, np.uint8), np.eye(side, dtype=np.uint8)
    pixels[:5], pixels[9, 9, 0] = 0, 0
    tiff(tmp_path / "images/a.tif", pixels, 0, photometric="rgb", compression="zlib")
    save(tmp_path / "masks/a.png", mask)
    example = load("image_masks", tmp_path, "dataset.val_fraction=0").data.load(0)
    mask[:5] = 255
    np.testing.assert_array_equal(example["mask"][:40, :40, 0], mask[:40, :40])
    np.testing.assert_array_equal(example["image"][:40, :40], pixels[:40, :40], strict=True)


def test_downscaling_matches_pillow_and_skips_missing_pixels(tmp_path):
    tiff(tmp_path / "whole/a.tif", pixels := cube(96, 160, 2, dtype="float32"))
    planes = [Image.fromarray(pixels[..., at]).resize((40, 24), Image.BILINEAR) for at in (0, 1)]
    np.testing.assert_allclose(images(tmp_path / "whole", RAW)[0], np.dstack(planes), rtol=1e-5)
    flat = np.where(noise(96, 160) < 20, np.nan, np.arange(160) // 80 * 100 + 7).astype("f4")
    tiff(tmp_path / "dead/a.tif", flat)
    np.testing.assert_allclose(images(tmp_path / "dead", RAW)[0, :, :18], 7, rtol=1e-5)


def test_warping_a_raster_matches_scipy():
    pixels, matrix = (
        cube(20, 30, 5, dtype="float32"),
        np.float32([[0.9, 0.2, 1.5], [-0.1, 1.1, -2]]),
    )
    spec = pipelines.FieldSpec(pipelines.Kind.INPUT, raster=True)
    found = warping.warp_images(pixels[None], matrix[None], spec, by_nearest=False).numpy()[0]
    back = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[[1, 0, 2]][:, [1, 0, 2]]
    offset = back[:2, :2] @ [0.5, 0.5] + back[:2, 2] - 0.5
    planes = (
        affine_transform(v, back[:2, :2], offset, order=1, cval=np.nan)
        for v in pixels.transpose(2, 0, 1)
    )
    expected = np.dstack(list(planes))
    inside = ~np.isnan(expected)
    np.testing.assert_allclose(found[inside], expected[inside], atol=0.1)
    assert 0.5 < inside.mean() <= (~np.isnan(found)).mean() < 1


@pytest.mark.parametrize("preset", [*PRESETS[3:], "turn", "alternating"])
@pytest.mark.slow
def test_augmentation_presets_keep_every_band_aligned_with_the_mask(tmp_path, caplog, preset):
    for at in range(4):
        ids = np.kron(noise(4, 4, seed=at) % 2, np.ones((10, 10), np.uint8))
        save(tmp_path / f"masks/{at}.png", ids)
        tiff(
            tmp_path / f"images/{at}.tif",
            (ids[..., None] * 1000.0 + 5000 + np.arange(5)).astype("u2"),
        )
    quiet = {"strong": "aug.erase=null", "mix": "aug.erase=null"}.get(preset, "seed=0")
    pipe = load(
        "image_masks", tmp_path, f"aug={preset}", "dataset.size=32", "batch_size=32", RAW, quiet
    )
    batch = {name: np.asarray(values) for name, values in pipe.load_train_batch(0).items()}
    known = np.broadcast_to(batch["mask"] != 255, batch["image"].shape)
    gaps = (batch["image"] - (batch["mask"] * 1000 + 5000 + np.arange(5)))[known]
    deviation = 0.4 * np.mean(pipe.schema.raster.deviation) * (preset == "color_distort")
    assert gaps.std() == pytest.approx(deviation, rel=0.02)
    assert np.isfinite(batch["image"]).all()
    said = {"color_distort": "aug.distort is left out", "strong": "leaves out brightness"}
    assert said.get(preset, "") in caplog.text


def test_cache_and_workers_do_not_change_raster_batches(tmp_path):
    for at in range(6):
        tiff(tmp_path / f"{at % 2}/{at}.tif", cube(20 + at, 30, 4, seed=at), nodata=7)
    ways = [("loader.cache=false", "loader.workers=0"), ("loader.cache=true", "loader.workers=1")]
    pipes = [
        load("image_folder", tmp_path, "dataset.size=16", "batch_size=4", *way) for way in ways
    ]
    assert_same(*(joined(pipe.batches("train").take(3)) for pipe in pipes))
    pipes[1].close()


@pytest.mark.parametrize(
    ("write", "told"),
    [
        (lambda path: tiff(path, cube(24, 40, 4)), "4 bands of uint16.*3 bands of uint16"),
        (lambda path: tiff(path, cube(24, 40, 3, dtype="float32")), "3 bands of float32"),
        (lambda path: save(path, noise(24, 40, 3)), "3 bands of uint8.*white_level=65535"),
        (lambda path: tifffile.imwrite(path, cube(6, 24, 40)), "stack of 6 pages. Save each"),
        (lambda path: path.write_bytes(bytes(128) + b"DICM" + bytes(99)), "DICOM.*pydicom"),
        (lambda path: path.write_bytes(tiff(path, cube(24, 40, 3)).read_bytes()[:-900]), "damaged"),
    ],
)
def test_a_file_unlike_the_others_is_rejected_by_name(tmp_path, write, told):
    for name in "bcd":
        tiff(tmp_path / f"{name}.tif", cube(24, 40, 3))
    write(tmp_path / "a.tif")
    with pytest.raises(UserError, match=rf"a\.tif: .*{told}"):
        images(tmp_path)


def test_white_level_converts_mixed_bit_depths_to_8_bit(tmp_path):
    save(tmp_path / "a.png", pixels := noise(24, 40))
    save(tmp_path / "b.png", pixels * np.uint16(257))
    with pytest.raises(UserError, match=r"b\.png: .*8-bit images.*white_level=65535"):
        images(tmp_path)
    found = images(tmp_path, RAW, "dataset.white_level=65535")
    np.testing.assert_array_equal(found, np.broadcast_to(pixels[..., None], (2, 24, 40, 3)))


@pytest.mark.parametrize(
    "setting", ["bands=[0]", "bands=[4]", "bands=[1,1]", "window=[400,40]", "colour_bands=[1,2,4]"]
)
def test_invalid_band_settings_are_named_in_the_error(tmp_path, setting):
    tiff(tmp_path / "a.tif", cube(24, 40, 3))
    with pytest.raises(UserError, match=f"dataset.{setting.partition('=')[0]}"):
        images(tmp_path, f"dataset.{setting}")


def test_dicom_is_rejected_and_npy_files_beside_8_bit_images_are_ignored(photos):
    np.save(photos / "mean.npy", np.zeros(3))
    np.save(photos / "a/0.npy", np.zeros(3))
    assert len(images(photos)) == 6
    (photos.parent / "scans").mkdir()
    (photos.parent / "scans/1.dcm").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(UserError, match=r"1\.dcm: DICOM"):
        images(photos.parent / "scans")


def test_bands_in_separate_folders_are_stacked(tmp_path):
    pixels = np.stack([cube(24, 40, 3, seed=at) for at in range(3)])
    for at in range(3):
        tiff(tmp_path / f"train_gt/gt_patch_{at}.TIF", np.full((24, 40), at, np.uint8))
        for band, name in enumerate(["red", "green", "nir"]):
            tiff(tmp_path / f"train_{name}/{name}_patch_{at}.TIF", pixels[at, ..., band])
    with pytest.raises(UserError, match="a folder for each band"):
        load("image_masks", tmp_path)
    folders = "dataset.image_dir=[train_nir,train_red,train_green]"
    np.testing.assert_array_equal(
        images(tmp_path, RAW, folders, dataset="image_masks"), pixels[..., [2, 0, 1]]
    )
    (tmp_path / "train_red/red_patch_1.TIF").unlink()
    with pytest.raises(UserError, match="no matching file named red_patch_1"):
        load("image_masks", tmp_path, folders)


def test_real_cloud_dataset_stacks_its_band_folders(real_data):
    names = ["red", "green", "blue", "nir"]
    folders = ",".join(f"train_{name}" for name in names)
    data = load("image_masks", real_data / "clouds", f"dataset.image_dir=[{folders}]").data
    for row, name in enumerate(data.table.names):
        bands = [tifffile.imread(data.root / name.replace("red", each)) for each in names]
        np.testing.assert_array_equal(data.load(row)["image"], np.dstack(bands))


def test_check_reports_the_range_of_each_band(tmp_path, capsys):
    pixels = cube(24, 40, 3, dtype="int16")
    pixels[:6, :, 1] = -9999
    tiff(tmp_path / "data/a.tif", pixels, -9999)
    root, output = f"dataset.root={tmp_path}/data", tmp_path / "check.json"
    command("check", "dataset=image_folder", root, f"output={output}")
    found, known = (
        json.loads(output.read_text())["splits"]["train"],
        np.ma.masked_equal(pixels, -9999),
    )
    assert found["min"] == known.min((0, 1)).tolist()
    assert found["max"] == known.max((0, 1)).tolist()
    assert found["missing"] == [0, 0.25, 0]
    assert str(pixels.max()) in capsys.readouterr().out
