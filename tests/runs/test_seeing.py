"""Heatmaps, embeddings and the learning rate finder."""

import html
import re

import keras
import numpy as np
import pytest
from PIL import Image

import pipelines
from pipelines.runs import rate_finder
from pipelines.tracking import embeddings_page
from tests import making
from tests.driving import TINY, before_a_release, command, refusal, results, rows_of, train

pytestmark = pytest.mark.slow
OWN = ("dataset=image_folder", "dataset.size=32", "aug=none", *TINY, "trainer.max_steps=80")
OWN += ("optimizer.learning_rate=0.02", "trainer.evaluate_every=80")
NETWORKS = {
    "own": OWN,
    "dinov2": ("experiment=transfer", "dataset.size=112"),
    "resnet": ("experiment=transfer", "model.name='hf://timm/resnet18.a1_in1k'"),
}


@pytest.fixture(scope="module")
def spotted(tmp_path_factory):
    place = tmp_path_factory.mktemp("spots")
    making.spots(place / "data")
    return place, train(place / "run", f"dataset.root={place}/data", *OWN)


@pytest.mark.parametrize("network", before_a_release(NETWORKS, but=["own"]))
def test_the_heatmap_peaks_on_the_object(spotted, tmp_path, network):
    _, run = spotted
    if network != "own":
        making.spots(tmp_path / "data", side=96)
        run = train(tmp_path / "run", f"dataset.root={tmp_path}/data", *NETWORKS[network])
    places = making.spots(tmp_path / "new", count=10, side=96, seed=100)
    for name in places:  # wider than the frame, which then holds the middle
        pixels = np.asarray(Image.open(tmp_path / "new" / name))
        making.save(tmp_path / "new" / name, np.pad(pixels, [[0], [40], [0]], constant_values=128))
    command(
        "predict", f"run={run}", f"input={tmp_path}/new", "heatmap=true", f"output={tmp_path}/out"
    )
    on_it = []
    for row in rows_of(tmp_path / "out/predictions.csv"):
        name, top, left = places[row["path"]]
        assert (row["class_1"], row["heatmap"]) == (name, f"heatmaps/{row['path']}")
        picture = np.asarray(Image.open(tmp_path / "out" / row["heatmap"]), float)
        assert picture.shape == (96, 176, 3)
        heat = np.ptp(picture, axis=2)[:, 41:135]  # all colour is heat
        y, x = np.unravel_index(heat.argmax(), heat.shape)
        on_it.append(max(abs(y - top - 12), abs(x + 1 - left - 12)) <= 15)
    assert sum(on_it) >= 9


def test_embeddings_are_the_features_that_the_head_sees(spotted, tmp_path, monkeypatch):
    _, run = spotted
    making.spots(tmp_path / "new", count=19, seed=7)
    (tmp_path / "new/red/1.png").rename(tmp_path / 'new/red/"><script>alert(1).png')
    (tmp_path / "new/blue/4.png").write_bytes(b"no image")
    where = f"input={tmp_path}/new", f"output={tmp_path}/out", "loader.on_bad_file=skip"
    command("embed", f"run={run}", *where)
    found = np.load(tmp_path / "out/embeddings.npy")
    names = [row["path"] for row in rows_of(tmp_path / "out/embeddings.csv")]
    assert (found.shape, "blue/4.png" in names) == ((18, 8), False)
    opened = pipelines.open_run(run)
    expected = [
        each["probabilities"] for each in opened.predict([tmp_path / "new" / n for n in names])
    ]
    head = keras.ops.softmax(opened.model.get_layer("head")(found))
    np.testing.assert_allclose(head, expected, atol=1e-5)
    page = (tmp_path / "out/embeddings.html").read_text()
    cards = re.findall(r'grid-area: ([\d /]+);.*? title="(.*?)".*? data-neighbours="(\d+)', page)
    assert [html.unescape(name) for _, name, _ in cards] == names
    assert (len({cell for cell, _, _ in cards}), page.count("<script>alert")) == (18, 0)
    units = found / np.linalg.norm(found, axis=1, keepdims=True)
    alike = units @ units.T - 2 * np.eye(18)
    nearest = [int(near) for _, _, near in cards]
    np.testing.assert_allclose(alike[range(18), nearest], alike.max(axis=1), atol=1e-6)


def test_a_pretrained_network_computes_embeddings_without_a_run(tmp_path):
    import keras_hub

    name, pixels = "hf://timm/resnet18.a1_in1k", making.smooth(64, 64)
    image = making.save(tmp_path / "one.png", pixels)
    command(
        "embed",
        f"model.name='{name}'",
        "dataset.size=64",
        f"input={image}",
        f"output={tmp_path}/out",
    )
    scaled = (pixels[None] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = np.mean(keras_hub.models.Backbone.from_preset(name)(scaled), axis=(1, 2))
    np.testing.assert_allclose(np.load(tmp_path / "out/embeddings.npy"), expected, atol=1e-3)


def test_similar_images_are_neighbours_on_the_embeddings_page():
    random = np.random.default_rng(0)
    groups = np.arange(90) % 3
    cells = embeddings_page._assign_grid_cells(random.normal(np.eye(3, 20)[groups], 0.1))
    gaps = np.linalg.norm(cells[:, None] - cells, axis=2) + 99 * np.eye(90)
    assert (groups[gaps.argmin(axis=1)] == groups).mean() > 0.9


def test_embed_and_heatmap_reject_a_run_without_pooled_features(runs, photos, tmp_path, capsys):
    given = f"input={photos}", f"output={tmp_path}/out"
    # A segmenter's features are pooled for picking, but a restorer has no backbone.
    assert "pools no features" in refusal(capsys, "embed", f"run={runs('restore')}", *given)
    given = f"run={runs('segment')}", *given
    assert "explains classes, tags and numbers" in refusal(
        capsys, "predict", *given, "heatmap=true"
    )


def test_training_succeeds_with_the_suggested_learning_rate(spotted, tmp_path, capsys):
    data = (f"dataset.root={spotted[0]}/data", *OWN)
    command("lr_find", *data, f"output={tmp_path}/rates.png")
    [setting] = re.findall(r"optimizer.learning_rate=\S+", capsys.readouterr().out)
    assert 1e-3 <= float(setting.partition("=")[2]) <= 0.3
    assert Image.open(tmp_path / "rates.png").size == (720, 480)
    assert results(train(tmp_path / "run", *data, setting))["metrics"]["val/accuracy"] == 1


def test_a_learning_rate_is_suggested_only_where_the_loss_falls():
    rates = np.geomspace(1e-6, 10, 100)
    assert rate_finder.suggest_rate(rates, rate_finder.smooth_losses(1 + rates)) is None
    valley = 1 - np.exp(-((np.log10(rates) + 2) ** 2)) / 2
    assert rate_finder.suggest_rate(rates, rate_finder.smooth_losses(valley)) == pytest.approx(
        1e-2 / 3, rel=0.25
    )
    floor = np.where(rates < 1e-2, 1.0, 0.2) - 1e-3 * (rates > 1)
    assert 1e-2 <= rate_finder.suggest_rate(rates, rate_finder.smooth_losses(floor)) <= 3e-2
