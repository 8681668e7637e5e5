"""A run, its export's script, the command and the server all give the same predictions."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import pipelines
from tests import making
from tests.driving import EACH_TASK, PROJECT, command, process, refusal, rows_of
from tests.serving import served
from tests.shipping.helpers import (
    assert_agrees,
    bare_environment,
    json_lines,
    python_in,
    read_output,
    save_rotated,
    script_lines,
)

pytestmark = pytest.mark.slow
THRESHOLDS = {"multilabel": 0.05, "segment": 0.03, "detect": 0.15, "instances": 0.0}
SAMPLES = {"segment": "image_masks", "instances": "image_instances"}
WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None\n"
    "from pipelines.commands import main; main()"
)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare") / "packages"
    bare_environment(folder, "numpy", "pillow", "onnxruntime")
    assert "No module" in python_in(folder, "-c", "import tensorflow").stderr
    assert "No module" in python_in(folder, "-c", "import pipelines", cwd=folder).stderr
    return folder


def sample_images(dataset):
    val = pipelines.load(f"dataset={dataset}").data.root / "val"
    return sorted(val.glob("images/*")) or sorted(val.glob("*.jpg"))


def write_photos(folder, task):
    """Write images that have the task's objects, at sizes and orientations that it never saw."""
    sources = sample_images(SAMPLES.get(task, "image_boxes"))
    cases = [("a.png", (150, 90), 1), ("b é.jpg", (97, 211), 6), ("c.png", (50, 41), 7)]
    return [
        save_rotated(folder / name, np.asarray(Image.open(source).resize(size)), orientation)
        for source, (name, size, orientation) in zip(sources, cases, strict=False)
    ]


@pytest.mark.parametrize("task", [task for task in EACH_TASK if task != "gan"])
def test_the_run_the_script_the_command_and_the_server_agree(
    runs, exports, environment, tmp_path, task
):
    run, export = pipelines.open_run(runs(task)), exports(task)
    paths = write_photos(tmp_path / "photos", task)
    styles = {"style": run.classes[1]} if task == "glyph" else {}
    # The run applies the second threshold inside its graph, and the others do it afterwards.
    cases = [(run.predict(paths, **styles), styles)]
    if task in THRESHOLDS:
        lenient = pipelines.open_run(run.path, f"task.threshold={THRESHOLDS[task]}")
        cases.append((lenient.predict(paths), {"threshold": THRESHOLDS[task]}))
        sums = [sum(a.sum() for outputs in case for a in outputs.values()) for case, _ in cases]
        assert sums[0] != sums[1]

    with served(export) as client:
        for number, (expected, options) in enumerate(cases):
            flags = [f"--{key}={value}" for key, value in options.items()]
            lines = script_lines(environment, export, *paths, *flags)
            assert [line["path"] for line in lines] == list(map(str, paths))
            assert all(line.get("classes", []) == list(run.classes) for line in lines)

            responses = [
                client.post("/predict", content=p.read_bytes(), params=options) for p in paths
            ]
            answers = [response.raise_for_status().json() for response in responses]
            assert [answer.keys() for answer in answers] == [line.keys() for line in lines]

            by_command = run_command(export, tmp_path, number, options, expected[0])
            forms = {
                "run": run.predict(paths, **options),
                "script": [read_all(line, expected[0], environment.parent) for line in lines],
                "command": by_command,
                "server": [read_all(answer, expected[0]) for answer in answers],
            }
            for form, predictions in forms.items():
                for found, outputs in zip(predictions, expected, strict=True):
                    assert_agrees(found, outputs, form)


def read_all(record, names, folder=None):
    return {name: read_output(record[name], folder) for name in names}


def run_command(export, tmp_path, number, options, outputs):
    """Return what `pipelines predict` prints, or writes if there are images, with no TensorFlow."""
    settings = [f"run={export}", f"input={tmp_path}/photos"]
    settings += [f"{key}={value}" for key, value in options.items()]
    output = tmp_path / f"out-{number}"
    writes_images = bool(outputs.keys() & {"mask", "image"})
    if writes_images:
        settings.append(f"output={output}")
    done = process(sys.executable, "-c", WITHOUT_TENSORFLOW, "predict", *settings)
    assert done.returncode == 0, done.stderr
    records = rows_of(output / "predictions.csv") if writes_images else json_lines(done.stdout)
    if "instances" in outputs:  # The measures are printed, but only a folder gets that image.
        command("predict", *settings, f"output={output}")
        for record in records:
            record["instances"] = f"instances/{record['path'].rpartition('.')[0]}.png"
    return [read_all(record, outputs, output) for record in records]


def test_a_served_run_batches_images_of_different_sizes(runs, tmp_path):
    run, paths = pipelines.open_run(runs("detect")), write_photos(tmp_path, "detect") * 16
    thresholds = [0.1, 0.3] * 24
    expected = [run.predict(p, threshold=t)[0] for p, t in zip(paths, thresholds, strict=True)]
    with served(run.path) as client, ThreadPoolExecutor(24) as pool:

        def post(path, threshold):
            return client.post(f"/predict?threshold={threshold}", content=path.read_bytes()).json()

        for answer, outputs in zip(pool.map(post, paths, thresholds), expected, strict=True):
            assert_agrees(read_all(answer, outputs), outputs)
            assert answer["names"] == [run.classes[label] for label in outputs["labels"]]
        health = client.get("/health").json()
    assert health["batches"] < health["predictions"] == 48


def test_tiles_agree_and_the_script_can_be_imported(runs, exports, environment, tmp_path):
    images = [np.asarray(Image.open(path)) for path in sample_images("image_boxes")[:6]]
    mosaic = making.save(
        tmp_path / "a.png", np.vstack([np.hstack(images[:3]), np.hstack(images[3:])])
    )
    [expected] = pipelines.open_run(runs("detect")).predict(mosaic, tile=128)
    assert len(expected["boxes"]) > 6
    program = (
        "import json, sys, numpy, PIL.Image; from predict import predict; path = sys.argv[1]\n"
        "for image in (path, PIL.Image.open(path), numpy.asarray(PIL.Image.open(path))):\n"
        "    print(json.dumps({k: v.tolist() for k, v in predict(image, tile=128).items()}))"
    )
    export = shutil.copytree(exports("detect"), tmp_path / "moved")
    done = python_in(environment, "-c", program, mosaic, cwd=export)
    lines = json_lines(done.stdout) + script_lines(environment, export, mosaic, "--tile=128")
    assert len(lines) == 4, done.stderr
    for line in lines:
        assert_agrees(read_all(line, expected), expected)
    assert_agrees(pipelines.open_export(export).predict(mosaic, tile=128)[0], expected)


@pytest.mark.parametrize("task", ["segment", "restore"])
def test_a_large_image_goes_through_the_script_in_tiles(runs, exports, environment, tmp_path, task):
    assert json.loads((exports(task) / "export.json").read_text())["postprocessing"]["tile_margin"]
    pixels = np.tile(np.asarray(Image.open(sample_images("image_masks")[0])), (20, 20, 1))
    path = making.save(tmp_path / "large.png", pixels[:700, :811])
    [expected] = pipelines.open_run(runs(task)).predict(path)
    [line] = script_lines(environment, exports(task), path, f"--output={tmp_path}")
    assert_agrees(read_all(line, expected, tmp_path), expected)
    assert Image.open(path).size == (811, 700)  # The output did not take its input's name.


def test_litert_and_a_savedmodel_predict_too(runs, tmp_path):
    run, paths = pipelines.open_run(runs("detect")), write_photos(tmp_path / "photos", "detect")
    expected = run.predict(paths, threshold=0.15)
    for runtime in ("savedmodel", "litert"):
        export = pipelines.open_export(run.export(tmp_path / "export", format=runtime))
        assert export.runtime == runtime
        assert (export.path / "predict.py").exists() == (runtime == "litert")
        for found, outputs in zip(export.predict(paths, threshold=0.15), expected, strict=True):
            assert_agrees(found, outputs, runtime)

    environment = bare_environment(tmp_path / "packages", "numpy", "pillow", "ai-edge-litert")
    lines = script_lines(environment, export.path, *paths, "--threshold=0.15")
    for line, outputs in zip(lines, expected, strict=True):
        assert_agrees(read_all(line, outputs), outputs)


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        *(("classifier", runtime) for runtime in ("litert", "savedmodel")),
        *(("detector", runtime) for runtime in ("onnx", "litert")),
        ("raster", "onnx"),
    ],
)
def test_released_exports_predict_as_their_runs(tmp_path, name, runtime):
    run = pipelines.open_run(PROJECT / "tests/released/format_3" / name)
    paths = sample_images("satellite")[:3] if name == "raster" else write_photos(tmp_path, "detect")
    options = {"threshold": 0.15} if name == "detector" else {}
    export = pipelines.open_export(run.path / "export", runtime=runtime)
    pairs = zip(export.predict(paths, **options), run.predict(paths, **options), strict=True)
    for found, outputs in pairs:
        assert_agrees(found, outputs)
    assert export.write_predictions(tmp_path.with_name(f"{tmp_path.name}-out"), paths, overlay=True)


def test_predict_prints_without_an_output_folder(runs, exports, tmp_path, capsys):
    [path, *_] = write_photos(tmp_path, "segment")
    for task in ("classify", "segment"):
        run = pipelines.open_run(runs(task))
        [outputs] = run.predict(path)
        for folder in (run.path, exports(task)):
            capsys.readouterr()
            command("predict", f"run={folder}", f"input={path}")
            [line] = json_lines(capsys.readouterr().out)
            assert line["path"] == path.name
            if task == "classify":
                assert line["class"] == run.classes[outputs["probabilities"].argmax()]
            else:
                counts = np.bincount(outputs["mask"].ravel(), minlength=len(run.classes))
                np.testing.assert_allclose(line["pixel_counts"], counts, atol=5)
    assert "Give output=" in refusal(capsys, "predict", f"run={runs('restore')}", f"input={path}")


@pytest.mark.parametrize(
    ("task", "option", "message"),
    [
        ("classify", "threshold=0.5", "only for models that predict tags, masks or boxes"),
        ("classify", "tile=64", "only for models that find objects"),
        ("classify", "heatmap=true", "needs the run"),
        ("classify", "every=2", "frames of a video"),
        ("classify", "task.tta=true", "give it to `pipelines export`"),
        ("classify", "checkpoint=last", "holds one checkpoint"),
        ("classify", "runtime=litert", "has no litert model"),
        ("classify", "probabilities=true", "only for models that predict masks"),
        ("detect", "threshold=2", "threshold=2 is not valid"),
        ("gan", "count=2", "takes no image"),
    ],
)
def test_an_export_refuses_what_it_cannot_do(exports, photos, capsys, task, option, message):
    assert message in refusal(capsys, "predict", f"run={exports(task)}", f"input={photos}", option)


def test_an_export_skips_bad_files_on_request_and_names_a_damaged_model(exports, photos, capsys):
    (photos / "a/broken.png").write_bytes(b"no image")
    asked = ("predict", f"run={exports('classify')}", f"input={photos}")
    assert "broken.png" in refusal(capsys, *asked)
    command(*asked, "loader.on_bad_file=skip", "loader.max_bad_share=0.5")
    lines = json_lines(capsys.readouterr().out)
    alone = [pipelines.open_export(exports("classify")).predict(photos / k["path"]) for k in lines]
    assert len(lines) == 6
    for line, [outputs] in zip(lines, alone, strict=True):
        np.testing.assert_allclose(line["probabilities"], outputs["probabilities"], atol=1e-6)

    damaged = shutil.copytree(exports("classify"), photos.parent / "damaged")
    (damaged / "model.onnx").write_bytes((damaged / "model.onnx").read_bytes()[:500])
    assert "model.onnx is damaged" in refusal(capsys, "predict", f"run={damaged}", asked[2])


def test_many_images_get_the_predictions_that_each_gets_alone(exports, monkeypatch):
    monkeypatch.setattr("pipelines.inference.predictor.MIN_IMAGES_PER_CORE", 0)
    images = [making.smooth(20 + seed, 30, seed) for seed in range(40)]
    together = pipelines.open_export(exports("classify")).predict(images)
    monkeypatch.undo()
    export = pipelines.open_export(exports("classify"))
    for image, prediction in zip(images, together, strict=True):
        assert_agrees(prediction, export.predict(image)[0])
