"""An export's model card, the frozen weights of a run, and results in COCO's own ids."""

import html
import json
import re
import shutil
import subprocess

import markdown
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import pipelines
from pipelines import UserError
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.wandb_logger import _build_model_artifact
from pipelines.training.checkpoints import Checkpoint
from pipelines.training.frozen_weights import FrozenWeightsFile
from tests import making
from tests.driving import QUIET, assert_same, command, refusal, results

NAMES = ["<b>bold", "a|b *c* [d](e)", "`f`_g_"]


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    for number in range(18):
        making.save(
            folder / f"pets/{NAMES[number % 3]}/{number}.png", making.smooth(40, 40, number)
        )
    settings = (
        *("experiment=transfer", "model.name=hf://timm/resnet18.a1_in1k", "dataset.size=32"),
        *(f"dataset.root={folder}/pets", "dataset.val_fraction=0.34", "batch_size=4"),
        *("trainer.max_steps=6", "trainer.evaluate_every=2", "trainer.average_decay=0.9"),
    )
    return pipelines.train(*settings, *QUIET, folder=folder / "run")


@pytest.mark.slow
def test_the_card_has_the_facts_and_its_lines_run(probe, tmp_path):
    export = probe.export(tmp_path / "export", format="onnx")
    card = (export / "README.md").read_text()
    page = markdown.markdown(card, extensions=["tables", "fenced_code"])
    cells = [html.unescape(cell) for cell in re.findall("<td>(.*)</td>", page)]
    assert set(NAMES) < set(cells)
    assert not re.search("<(b|em|a)[ >]", page)
    scores = (probe.results["best"]["metrics"][f"val/loss{end}"] for end in ("", "_low", "_high"))
    assert "{:.4g} ({:.4g} to {:.4g})".format(*scores) in cells
    assert f"{(export / 'model.onnx').stat().st_size / 1e6:.2f} MB" in cells
    assert re.search(r"\| [\d.]+ ms \| 32x32 \| \d+ cores of \S", card)
    for fact in ("pets", "12 training and 6 validation", "timm/resnet18.a1_in1k", "apache-2.0"):
        assert fact in page
    assert str(probe.path.parent) not in card

    install, *lines = re.search("```sh\n(.*?)\n```", card, re.S)[1].splitlines()
    assert install == "pip install numpy pillow onnxruntime"
    making.save(export / "photo.jpg", making.smooth(30, 50))
    for line in lines:
        assert "probabilities" in subprocess.check_output(line, shell=True, cwd=export, text=True)


@pytest.mark.slow
def test_a_users_own_or_edited_card_and_script_are_kept(runs, tmp_path):
    run = pipelines.open_run(runs("classify"))
    export = run.export(tmp_path / "export")
    (export / "predict.py").write_text("my own script")
    run.export(export, format="onnx")
    assert "model.onnx" in (export / "README.md").read_text()
    (export / "README.md").write_text("my edited card")
    run.export(export, format="litert")
    kept = [(export / name).read_text() for name in ("predict.py", "README.md")]
    assert kept == ["my own script", "my edited card"]


@pytest.mark.slow
def test_a_frozen_backbone_is_stored_once_and_the_artifact_stands_alone(probe, tmp_path, capsys):
    sizes = {path.stem: path.stat().st_size for path in probe.path.glob("checkpoints/*")}
    assert sizes.keys() == {"best", "last", "previous", "frozen"}
    assert sum(sizes.values()) < 1.05 * 4 * probe.model.count_params()

    image = making.smooth(30, 30)
    for name, entry in _build_model_artifact("id", probe.folder).manifest.entries.items():
        (tmp_path / "artifact" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(entry.local_path, tmp_path / "artifact" / name)
    assert_same(
        pipelines.open_run(tmp_path / "artifact").predict(image)[0], probe.predict(image)[0]
    )

    copy = shutil.copytree(probe.path, tmp_path / "copy")
    frozen = RunFolder(copy).frozen_weights_path
    frozen.rename(tmp_path / "frozen.npz")
    resume = "train", f"resume={copy}", "trainer.max_steps=8"
    assert "frozen.npz is missing" in refusal(capsys, *resume)
    (tmp_path / "frozen.npz").rename(frozen)
    command(*resume)
    before, after = (Checkpoint(run / "checkpoints/last.npz").arrays for run in (probe.path, copy))
    assert (before.keys(), results(copy)["step"]) == (after.keys(), 8)


def test_a_frozen_weight_that_changes_stays_in_its_checkpoint(tmp_path):
    file = FrozenWeightsFile(tmp_path / "frozen.npz")
    large, small = np.arange(300_000, dtype=np.float32), np.zeros(3, np.float32)
    assert file.store({"small": small}) == {}
    first = file.store({"large": large, "small": small})
    assert file.store({"large": large, "small": small + 1}).keys() == {"large"}
    assert_same(file.load(first), {"large": large, "small": small})

    content = bytearray(file.path.read_bytes())
    content[5000] ^= 1
    file.path.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        file.load(first)


def write_as_coco(root, classes):
    """Write the sample's val split with odd ids and sizes, and its categories in another order."""
    sample = pipelines.load("dataset=image_boxes").data.root
    category_ids = [70, 0, 12]
    categories = [{"id": id, "name": name} for id, name in zip(category_ids, classes, strict=True)]
    images, annotations = [], []
    for number, path in enumerate(sorted(sample.glob("val/images/*"))):
        size = [(128, 96), (301, 200), (90, 75)][number % 3]
        making.save(root / path.name, np.asarray(Image.open(path).resize(size)))
        entry = {"id": 900 - 7 * number, "file_name": path.name}
        images.append(entry | {"width": size[0], "height": size[1]})
        labels = path.parents[1] / f"labels/{path.stem}.txt"
        for label, *box in np.loadtxt(labels, ndmin=2) if labels.exists() else ():
            centre, sides = np.reshape(box, (2, 2)) * size
            ids = {"id": len(annotations) + 1, "image_id": entry["id"], "iscrowd": 0}
            shape = {"bbox": [*centre - sides / 2, *sides], "area": sides.prod()}
            annotations.append(ids | shape | {"category_id": category_ids[int(label)]})
    content = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    (root / "instances.json").write_text(json.dumps(content))
    return root / "instances.json"


@pytest.mark.slow
def test_evaluate_writes_results_that_pycocotools_scores_the_same(runs, tmp_path):
    run = pipelines.open_run(runs("detect"))
    truth = COCO(write_as_coco(tmp_path / "data", run.classes))
    metrics = run.evaluate(f"dataset.root={tmp_path}/data", output=tmp_path / "out")
    scorer = COCOeval(truth, truth.loadRes(str(tmp_path / "out/results.coco.json")), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[1] > 0.3
    assert scorer.stats[:2] == pytest.approx([metrics["val/map"], metrics["val/map50"]], abs=1e-3)

    run.evaluate(output=tmp_path / "yolo")
    assert not list((tmp_path / "yolo").glob("*.coco.json"))
