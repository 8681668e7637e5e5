"""The parts of an export's predict.py, against the loader's own decoding and resizing."""

import ast
import itertools
import json
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import pipelines
from pipelines import UserError, standalone
from pipelines.core import resizing
from pipelines.core.raster import Form, Raster
from pipelines.datasets import ImageFolder
from pipelines.inference.exports import script
from pipelines.io.decoding import Decoder
from pipelines.output_types import OUTPUT_TYPES
from pipelines.standalone.preprocessing import apply_steps, resize
from pipelines.standalone.rasters import RasterReader, WhiteLevelReader
from pipelines.standalone.reading import ImageReader
from tests import making
from tests.driving import EACH_TASK, QUIET, command, process, refusal
from tests.shipping.helpers import (
    assert_agrees,
    bare_environment,
    python_in,
    read_output,
    script_lines,
)

READERS = (ImageReader, RasterReader, WhiteLevelReader)


def test_every_script_is_complete_and_has_nothing_unused(tmp_path):
    model_classes = {output_type.model_class for output_type in OUTPUT_TYPES.values()}
    for model_class, reader in itertools.product(model_classes, READERS):
        source = script.build_script(model_class, reader)
        assert "pipelines" not in source
        exec(compile(source, "predict.py", "exec"), {"__name__": __name__})
        (tmp_path / f"{model_class.__name__}_{reader.__name__}.py").write_text(source)
    rules = "--select=F,E9", "--target-version=py310", "--isolated", "--no-cache"
    done = process(sys.executable, "-m", "ruff", "check", *rules, tmp_path)
    assert done.returncode == 0, done.stdout


def test_no_two_modules_of_the_script_define_one_name():
    bundle = script._Bundle()
    for path in Path(standalone.__file__).parent.glob("[a-z]*.py"):
        ast.parse(path.read_text(), feature_version=(3, 10))
        bundle.add(f"{standalone.__name__}.{path.stem}")
    counts = Counter(name for item in bundle.definitions for name in item.defined_names)
    assert counts.most_common(1)[0][1] == 1


@pytest.mark.parametrize("seed", range(20))
def test_resizes_equal_the_loaders(seed):
    random = np.random.default_rng(seed)
    image, size = making.noise(*random.integers(1, 200, 2), 3, seed=seed), random.integers(8, 99, 2)
    for method in ("area", "antialias"):
        expected = resizing.resize(image, size, method)
        np.testing.assert_array_equal(resize(image, size, method), expected)


def test_points_map_back_through_padding_crops_and_resizes():
    image = np.zeros((40, 300, 1), np.uint8)
    image[10:16, 170:176] = 255
    steps = [
        {"step": "Pad", "side": 100, "level": 0},
        {"step": "ResizeKeepingAspect", "side": "both", "amount": 1.5, "method": "antialias"},
        {"step": "Crop", "size": [170, 120], "anchor": "centre"},
        {"step": "Resize", "size": [340, 100], "method": "bicubic"},
    ]
    pixels, placement = apply_steps(image, steps)
    centre = np.argwhere(pixels[..., 0] > 127).mean(axis=0)[::-1] + 0.5
    np.testing.assert_allclose(placement.to_original(centre), [173, 13], atol=0.4)


@pytest.mark.parametrize(("channels", "exif"), [(3, True), (1, True), (3, False)])
def test_8_bit_files_are_read_as_in_training(tmp_path, channels, exif):
    settings = {"channels": channels, "exif": exif, "background": (9, 99, 199)}
    reader, decoder = ImageReader(**settings), Decoder(**settings)
    rgba = Image.fromarray(making.noise(13, 21, 4))
    modes = {
        "png": ("RGB", "RGBA", "L", "LA", "P", "1"),
        "jpg": ("RGB", "L", "CMYK"),
        "tif": ("RGB", "L", "CMYK", "P"),
        "webp": ("RGBA",),
        "gif": ("P",),
        "bmp": ("P", "1"),
    }
    for suffix, orientation in itertools.product(modes, range(1, 9)):
        for mode in modes[suffix]:
            tags, path = Image.Exif(), tmp_path / f"{mode}-{orientation}.{suffix}"
            tags[274] = orientation
            (rgba if (mode, suffix) != ("P", "bmp") else rgba.convert("RGB")).convert(mode).save(
                path, exif=tags
            )
            np.testing.assert_array_equal(reader.read(path), decoder.decode(path), path.name)


def test_deep_files_need_a_white_level_as_in_training(tmp_path):
    import imagecodecs

    for bands in (1, 3):
        deep = making.noise(9, 14, bands).astype(np.uint16).squeeze() * 16
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
        tifffile.imwrite(tmp_path / "a.tif", deep)
        for path in tmp_path.iterdir():
            with pytest.raises(UserError, match="over 8 bits"):
                ImageReader().read(path)
            found = WhiteLevelReader(white_level=4095).read(path)
            np.testing.assert_array_equal(found, Decoder(white_level=4095).decode(path))


def test_rasters_are_read_as_in_training(tmp_path):
    stored = making.cube(20, 30, 4)
    stored[3:6, 4:9] = 0
    raster = Raster(form=Form(4, "uint16"), bands=(4, 1), colours=(4, 1, 1), window=(0, 3000))
    planes = np.moveaxis(stored, 2, 0)
    making.tiff(tmp_path / "nodata.tif", stored, 0)
    tifffile.imwrite(tmp_path / "infrared_as_alpha.tif", stored, photometric="rgb")
    tifffile.imwrite(tmp_path / "pages.tif", planes, imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "rotated.tif", stored, extratags=[(274, "H", 1, 6, False)])
    np.save(tmp_path / "bands_first.npy", planes)
    reader = RasterReader(raster=asdict(raster))
    for path in tmp_path.iterdir():
        expected = Decoder(raster=raster).decode(path)
        np.testing.assert_array_equal(reader.read(path), expected, path.name)
        assert np.isnan(expected).any() == (path.name == "nodata.tif")


@pytest.mark.slow
def test_a_rasters_script_names_its_reader_and_keeps_missing_pixels(tmp_path):
    run = pipelines.open_run(Path(__file__).parents[1] / "released/format_3/raster")
    export = run.export(tmp_path / "export", format="onnx")
    stored = tifffile.imread(
        next(pipelines.load("dataset=satellite").data.root.glob("val/images/*"))
    )
    stored[:9, :9] = 0  # This is the no-data value of train, which only one of the files states.
    paths = [making.tiff(tmp_path / f"{nodata}.tif", stored, nodata) for nodata in (0, None)]
    expected = run.predict(paths, threshold=0.2)
    assert [(outputs["mask"] == 255).any() for outputs in expected] == [True, False]

    environment = bare_environment(tmp_path / "packages", "numpy", "pillow", "onnxruntime")
    assert "pip install rasterio" in python_in(environment, export / "predict.py", paths[0]).stderr
    assert "onnxruntime rasterio" in (export / "README.md").read_text()
    lines = script_lines(
        bare_environment(environment, "rasterio"), export, *paths, "--threshold=.2"
    )
    by_command = pipelines.open_export(export).predict(paths, threshold=0.2)
    for line, found, outputs in zip(lines, by_command, expected, strict=True):
        assert_agrees({"mask": read_output(line["mask"], tmp_path)}, outputs)
        assert_agrees(found, outputs)

    [found] = pipelines.open_export(export).predict(paths[0], probabilities=True)
    assert np.isfinite(found["probabilities"]).all()
    with pytest.raises(UserError, match="Export its run again"):
        pipelines.open_export(run.path / "export").predict(paths[0])


@pytest.mark.slow
def test_the_script_reports_a_bad_file_and_goes_on(exports, photos):
    (photos / "text.jpg").write_text("no image")
    paths = [photos / "text.jpg", photos / "missing.png", photos / "a/0.png"]
    done = process(sys.executable, exports("classify") / "predict.py", *paths)
    assert (done.returncode, json.loads(done.stdout)["path"]) == (1, str(paths[2]))
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == list(map(str, paths[:2]))


@dataclass(frozen=True, kw_only=True)
class Inverted(ImageFolder):
    def fit(self, image):
        return 255 - super().fit(image)


@pytest.mark.slow
def test_a_users_own_preprocessing_gets_no_script_and_runs_as_a_savedmodel(tmp_path, capsys):
    own = f"dataset._target_={__name__}.Inverted", "dataset.size=16", "trainer.max_steps=3"
    for number in range(8):
        making.save(tmp_path / f"data/{number % 2}/{number}.png", making.smooth(30, 40, number))
    data = "dataset=image_folder", f"dataset.root={tmp_path}/data"
    run = pipelines.train(*data, *own, *EACH_TASK["classify"], *QUIET, folder=tmp_path / "run")
    export, image = run.export(format="onnx"), tmp_path / "data/0/0.png"
    assert "no predict.py, because its preprocessing cannot be" in capsys.readouterr().err
    assert not (export / "predict.py").exists()
    assert "Inverted.fit" in refusal(capsys, "predict", f"run={export}", f"input={image}")
    run.export(format="savedmodel")
    assert_agrees(pipelines.open_export(export).predict(image)[0], run.predict(image)[0])


@pytest.mark.slow
def test_a_script_that_ignores_the_orientation_is_caught_and_left_out(
    runs, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(script, "FOOTER", f"ORIENTATION_STEPS = {{{{}}}}\n{script.FOOTER}")
    command("export", f"run={runs('landmarks')}", f"output={tmp_path}", "format=onnx")
    assert "`points` would differ from the run's" in capsys.readouterr().err
    assert {"model.onnx", "predict.py"} & {path.name for path in tmp_path.iterdir()} == {
        "model.onnx"
    }
