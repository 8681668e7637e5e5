"""Damaged run folders, unusual names, full disks and runs that diverge."""

import errno
import json
import math
import os
import resource
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

import pipelines
from pipelines.pictures import charts, fonts
from pipelines.pictures.grid import Tile, draw_grid
from tests import making
from tests.driving import (
    SMALL,
    TINY,
    arrays,
    assert_same,
    command,
    history,
    refusal,
    rows_of,
    train,
)

pytestmark = pytest.mark.slow
STEPS = (
    "trainer.max_steps=4",
    "trainer.evaluate_every=2",
    "trainer.log_every=1",
    "schedule=constant",
)
FILES = [
    *(
        ".hydra/config.yaml",
        ".hydra/hydra.yaml",
        ".hydra/overrides.yaml",
        "run.json",
        "results.json",
    ),
    *("metrics.jsonl", "predictions.csv", "mistakes.csv", "train.log", "examples.csv.gz"),
    *("scores.npz", "bootstrap.json"),
    *(f"checkpoints/{name}.npz" for name in ("best", "last", "previous")),
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    root = (f"dataset.root={making.cifar(folder / 'data')}", "dataset.val_fraction=0.3")
    train(folder / "longer", *root, *TINY, *STEPS, "trainer.max_steps=5")
    return train(folder / "run", *root, *TINY, *STEPS, "trainer.pictures=1")


def damage(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def test_the_list_of_files_to_damage_covers_the_whole_run_folder(sound):
    found = {path.relative_to(sound).as_posix() for path in sound.rglob("*") if path.is_file()}
    assert {name for name in found if not name.startswith("images/")} == set(FILES)


@pytest.mark.parametrize("share", [0, 0.93], ids=["emptied", "cut"])
@pytest.mark.parametrize("name", [".hydra/config.yaml", "run.json"])
def test_a_damaged_config_or_record_is_named_in_the_error(sound, tmp_path, capsys, name, share):
    run = shutil.copytree(sound, tmp_path / "run")
    damage(run / name, share)
    for words in (
        ("train", f"resume={run}"),
        ("train", f"repeat={run}"),
        ("evaluate", f"run={run}"),
    ):
        assert f"{run / name} is damaged" in refusal(capsys, *words)
    shutil.copytree(sound, tmp_path / "other")
    command("report", f"run={tmp_path}")
    assert "other" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("share", [0, 0.9], ids=["emptied", "cut"])
def test_a_damaged_examples_file_is_named_and_predict_still_works(sound, tmp_path, capsys, share):
    run = shutil.copytree(sound, tmp_path / "run")
    damage(run / "examples.csv.gz", share)
    for words in (("train", f"resume={run}", "trainer.max_steps=5"), ("evaluate", f"run={run}")):
        assert f"{run / 'examples.csv.gz'} is damaged" in refusal(capsys, *words)
    assert len(pipelines.open_run(run).predict(making.noise(8, 8, 3))) == 1


@pytest.mark.parametrize("share", [0, 0.6], ids=["emptied", "cut"])
@pytest.mark.parametrize("spared", ["last", "previous"])
def test_a_run_resumes_despite_damage_to_all_inessential_files(sound, tmp_path, spared, share):
    run = shutil.copytree(sound, tmp_path / "run")
    kept = (".hydra/config.yaml", "run.json", "examples.csv.gz", f"checkpoints/{spared}.npz")
    for path in [*(run / name for name in FILES if name not in kept), *run.glob("images/*")]:
        damage(path, share)
    command("report", f"run={run}")
    command("train", f"resume={run}", "trainer.max_steps=5", "trainer.pictures=0")
    assert_same(arrays(run), arrays(sound.parent / "longer"))
    assert pipelines.open_run(run).results["status"] == "finished"


def test_only_the_damaged_lines_of_metrics_are_discarded(sound, tmp_path, capsys):
    run = shutil.copytree(sound, tmp_path / "run")
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (run / "metrics.jsonl").write_bytes(
        lines[0] + lines[1][:20] + lines[2] + b"\0\xff}\n" + lines[3]
    )
    command("report", f"run={run}")
    assert "2 damaged line(s)" in capsys.readouterr().err
    command("train", f"resume={run}", "trainer.max_steps=5", "trainer.pictures=0")
    assert [line["step"] for line in history(run)] == [1, 3, 4, 5]
    assert (run / "metrics.discarded.jsonl").read_bytes() == lines[1][:20] + b"\n\0\xff}\n"


def test_unusual_class_names_appear_in_every_output(tmp_path):
    for number, name in enumerate((os.fsdecode(b"caf\xe9"), "two\nlines", "猫")):
        for copy in range(4):
            making.save_apart(
                tmp_path / "data" / name / f"{copy}.png", making.smooth(16, 16, number)
            )
    data = ("dataset=image_folder", f"dataset.root={tmp_path / 'data'}", "dataset.val_fraction=0.5")
    run = train(
        tmp_path / "run",
        *data,
        *SMALL["image_folder"],
        "trainer.max_steps=1",
        "trainer.pictures=4",
        "logger=wandb",
    )
    assert "W&B failed" not in (run / "train.log").read_text()
    shown = ["caf\\xe9", "two\nlines", "猫"]
    assert sorted({row["truth"] for row in rows_of(run / "mistakes.csv")}) == shown
    for verb in ("export", "mistakes", "report"):
        command(verb, f"run={run}")
    command("check", *data, f"output={tmp_path / 'check.json'}")
    assert (run / "export/classes.txt").read_text().splitlines() == [
        "caf\\xe9",
        "two\\nlines",
        "猫",
    ]
    assert json.loads((run / "export/export.json").read_text())["classes"] == shown
    command("prepare", "dataset=cifar", f"input={tmp_path / 'data'}", f"output={tmp_path / 'bins'}")
    assert len(pipelines.load(f"dataset.root={tmp_path / 'bins'}").schema.classes) == 3


def font_with_blocks(path, characters):
    """Each character is a bar of its own height."""
    builder, glyphs = FontBuilder(1000, isTTF=True), {".notdef": TTGlyphPen(None).glyph()}
    for number, _ in enumerate(characters, 1):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in ((0, 300 * number), (900, 300 * number), (900, 0)):
            pen.lineTo(corner)
        pen.closePath()
        glyphs[f"g{number}"] = pen.glyph()
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict(zip(map(ord, characters), list(glyphs)[1:], strict=True)))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Bars", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.parametrize("is_installed", [True, False])
def test_chinese_japanese_and_korean_names_are_drawn_distinctly(
    tmp_path, monkeypatch, is_installed
):
    font = font_with_blocks(tmp_path / "bars.ttf", "猫ね한")
    monkeypatch.setattr(fonts, "_list_installed_fonts", lambda: [font] * is_installed)
    assert fonts.choose_font("猫") == (
        ("猫", font) if is_installed else ("\\u732b", fonts.DEFAULT_FONT_FILE)
    )
    blank = Image.new("RGB", (96, 8))
    assert len({draw_grid([Tile(blank, name)]).tobytes() for name in "猫ね한"}) == 3
    assert len({charts.plot_bars({name: 0.5}, "accuracy").tobytes() for name in "猫ね한"}) == 3


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_write_names_its_path(sound, tmp_path, capsys, own_cache):
    run, root = shutil.copytree(sound, tmp_path / "run"), f"dataset.root={sound.parent / 'data'}"
    out, uncached = tmp_path / "out", "loader.cache=false"
    longer = (f"resume={run}", "trainer.max_steps=5", "trainer.pictures=0", uncached)
    for words, path, size in (
        (("train", *longer), run / "bootstrap.json", 12_000),
        (("train", *longer, "trainer.max_steps=9"), run / "checkpoints", 12_000),
        (("report", f"run={run}"), run / "report.html", 12_000),
        (("evaluate", f"run={run}", f"output={out}", uncached), out, 600),
        (("train", root, f"hydra.run.dir={tmp_path / 'new'}", "logger=none"), own_cache, 12_000),
    ):
        with files_of_at_most(size):
            message = refusal(capsys, *words)
        assert message.startswith(str(path))
        assert os.strerror(errno.EFBIG) in message


@pytest.mark.parametrize("rate", [1e3, 1e12])
def test_a_diverged_runs_checkpoints_have_finite_losses(tmp_path, capsys, rate):
    run = (*TINY, "optimizer=sgd", f"optimizer.learning_rate={rate}", "trainer.checkpoint_every=1")
    assert "not finite" in refusal(
        capsys, "train", f"hydra.run.dir={tmp_path}", "logger=none", *run
    )
    kept = [path.stem for path in tmp_path.glob("checkpoints/*.npz")]
    assert "last" in kept or rate > 1e3
    for name in kept:
        assert math.isfinite(pipelines.open_run(tmp_path, checkpoint=name).evaluate()["val/loss"])


@pytest.mark.parametrize("last", ["Total,12", "TOTAL:,12", "Grand total,", "Summe,12"])
@pytest.mark.parametrize("dataset", ["image_list", "image_table"])
def test_a_totals_row_in_a_table_is_reported_as_a_total(tmp_path, dataset, last):
    rows = (making.image_list(tmp_path) / "train.txt").read_text().replace(" ", ",")
    (tmp_path / "train.csv").write_text(f"file,label\n{rows}{last}\n")
    settings = (f"dataset={dataset}", f"dataset.root={tmp_path}", "dataset.train_list=train.csv")
    with pytest.raises(pipelines.UserError, match=r"(line|row) 14: .* sums up the others"):
        pipelines.load(*settings)


def test_an_image_may_be_called_total(tmp_path):
    making.save(making.image_list(tmp_path) / "total.png", np.zeros((8, 8), np.uint8))
    (tmp_path / "train.csv").write_text("id,label\n0,a\n1,b\ntotal,a\n")
    settings = ("dataset=image_table", f"dataset.root={tmp_path}", "dataset.val_fraction=0")
    assert pipelines.load(*settings).count("train") == 3
