"""The pages in a real browser: at a phone's width, by keyboard, and with markup in names."""

import shutil
from contextlib import contextmanager

import pytest

from tests import making
from tests.driving import TINY, command, history, rows_of, train
from tests.serving import browser_page

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=throw(1)>&amp;'\""
PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("pages")
    making.spots(place / "data", 100)
    (place / "data/red").rename(place / "data" / MARKUP)
    data = "dataset=image_folder", f"dataset.root={place}/data", "dataset.size=16", "aug=none"
    schedule = "trainer.max_steps=80", "trainer.evaluate_every=20", "dataset.val_fraction=0.3"
    for name, rate in {"good": 0.02, "bad": 1e-9}.items():
        train(place / "runs" / name, *data, *TINY, *schedule, f"optimizer.learning_rate={rate}")
    return place


@contextmanager
def opened(path):
    """Yield the page at a phone's width, which it must fit with no markup from its names."""
    with browser_page(PHONE_WIDTH) as page:
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        assert page.locator("img[src=x]").count() == 0


def paste(page):
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("Control+V")
    return page.locator("textarea").input_value()


def test_the_reports_curves_and_tables_are_interactive(place):
    command("report", f"run={place}/runs")
    lines = [line for line in history(place / "runs/good") if "val/accuracy" in line]
    with opened(place / "runs/report.html") as page:
        figure = page.locator("figure[data-metric='val/accuracy']")
        canvas, output = figure.locator("canvas"), figure.locator("output")
        canvas.hover(position={"x": 50, "y": 50})
        step, best, other = output.inner_text().replace(";", ",").split(", ")
        assert (step, other.split(":")[0]) == ("step 20", "optimizer.learning_rate=1e-09")
        assert float(best.split(": ")[1]) == pytest.approx(lines[0]["val/accuracy"], abs=1e-3)

        page.locator("input.curve").nth(1).press("Space")
        canvas.press("End")
        step, best = output.inner_text().split(", ")
        assert step == "step 80"
        assert float(best.split(": ")[1]) == pytest.approx(lines[-1]["val/accuracy"], abs=1e-3)

        figure.locator(".log").press("Space")
        assert canvas.evaluate("canvas => Chart.getChart(canvas).scales.y.type") == "logarithmic"

        table = page.locator("table.sortable").first
        ranks = table.locator("tbody td:nth-child(2)")
        table.get_by_role("button", name="mean").press("Enter")
        assert ranks.all_inner_texts() == ["2", "1"]
        table.get_by_role("button", name="mean").press("Enter")
        assert ranks.all_inner_texts() == ["1", "2"]


def test_a_detectors_mistakes_filter_by_kind_open_large_and_copy_their_name(runs, tmp_path):
    command("mistakes", f"run={runs('detect')}", f"output={tmp_path}")
    with opened(tmp_path / "mistakes.html") as page:
        shown = page.locator("#cards figure:visible")
        total = shown.count()
        kinds = page.locator("#kind option").evaluate_all("items => items.map(item => item.value)")
        assert {"missed", "false"} <= set(kinds) <= {"", "missed", "false", "mislabelled"}
        counts = []
        for kind in kinds[1:]:
            page.locator("#kind").select_option(kind)
            counts.append(shown.count())
            assert f"{kind} ({counts[-1]})" in page.locator("#kind").inner_text()
        assert 0 < min(counts) < total

        page.locator("#kind").select_option("")
        shown.first.locator(".zoom").press("Enter")
        assert page.locator("dialog img").is_visible()
        page.locator("dialog .copy").press("Enter")
        page.keyboard.press("Escape")
        assert paste(page) == rows_of(tmp_path / "mistakes.csv")[0]["path"]


def test_the_comparison_shows_classes_and_disagreements_side_by_side(place, tmp_path):
    command("compare", f"run=[{place}/runs/bad,{place}/runs/good]", f"output={tmp_path}")
    rows = rows_of(tmp_path / "compare.csv")
    wins = {row["path"] for row in rows if row["answer_b"] == row["truth"] != row["answer_a"]}
    with opened(tmp_path / "compare.html") as page:
        assert page.locator("#verdict").inner_text().startswith("B is better than A")
        assert MARKUP in page.locator("table").nth(1).inner_text()
        assert set(page.locator("#wins-of-B .note").all_inner_texts()) == wins
        assert page.locator("#wins-of-B img").count() == 2 * len(wins) > 0


def test_the_embeddings_page_lists_copies_and_wrong_labels(place, tmp_path):
    data = shutil.copytree(place / "data", tmp_path / "data")
    shutil.copy(data / "blue/10.png", data / "blue/copy.png")
    (data / "blue/20.png").rename(data / MARKUP / "20.png")
    command("embed", f"run={place}/runs/good", f"input={data}", f"output={tmp_path}/out")
    with opened(tmp_path / "out/embeddings.html") as page:
        names = page.locator("#closest-pairs .pair").first.locator(".note").all_inner_texts()
        assert names == ["blue/10.png", "blue/copy.png"]
        conflict = page.locator("#label-conflicts .pair").first
        assert conflict.locator("b").inner_text() == "8 of 8 neighbours are blue"
        conflict.locator(".copy").first.press("Enter")
        assert paste(page) == f"{MARKUP}/20.png"

        pairs = page.locator("#map button").evaluate_all(
            "cards => cards.map(card => [card.dataset.label, card.style.backgroundColor])"
        )
        assert (
            len(dict(pairs)) == len(set(dict(pairs).values())) == len(set(map(tuple, pairs))) == 2
        )
        page.locator("#legend button", has_text="blue").press("Enter")
        assert page.locator("#map .dimmed").count() == 51

        page.locator("#legend button").last.press("Tab")
        seen = set()
        for key in ("ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp"):
            page.keyboard.press(key)
            name = page.evaluate("document.activeElement.title")
            assert name in page.locator("#neighbours figcaption").first.inner_text()
            seen.add(name)
        assert len(seen) > 1
        assert page.locator("#neighbours figure").count() == 9
