"""List files give the same batches whatever their delimiters, quotes, headers and line endings."""

import pytest

from tests import making
from tests.driving import assert_same, load, read_whole

NAMES = ["in/a.png", "in/b c.PNG", "in/é漢.png"]
KINDS = {
    "image_list": (
        "train.txt",
        ["path", "label"],
        [["0"], ["1"], ["2"]],
        ["dataset.load_size=8", "dataset.crop_size=8"],
    ),
    "edof_pairs": (
        "train_pair.lst",
        ["input", "target"],
        [[name] for name in NAMES[::-1]],
        ["dataset.size=8"],
    ),
    "landmarks": (
        "train.txt",
        ["path", "x0", "y0", "x1", "y1"],
        [[f"0.{i}", "0.25", "0.5", "0.75"] for i in (1, 2, 3)],
        ["dataset.size=8"],
    ),
}


def text(rows, delimiter="\t", end="\n", quote=""):
    return "".join(delimiter.join(quote + cell + quote for cell in row) + end for row in rows)


def forms(header, rows):
    clean = text(rows)
    return {
        "byte-order mark": "\ufeff" + clean,
        "crlf": text(rows, end="\r\n"),
        "blank lines": "\n" + text(rows, end="\n \n"),
        "comments": "# made from old/x.png 1\n" + text(rows, end="\n# remark\n"),
        "header": text([header, *rows], ","),
        "title and header": "Training set, March 2024\n\n" + text([header, *rows], ";"),
        "trailing spaces": text(rows, " ", "  \n"),
        "runs of spaces": text(rows, "   "),
        "commas": text(rows, ", "),
        "spreadsheet": text(rows, ";", ";;\r\n") + ";;;\r\n",
        "quoted": text([header, *rows], ",", quote='"'),
        "quoted with spaces": text(rows, " ", quote='"'),
        "backslashes": clean.replace("/", "\\"),
        "no last line break": clean.rstrip(),
    }


@pytest.mark.slow
@pytest.mark.parametrize("dataset", KINDS)
def test_every_list_syntax_gives_the_same_batches(tmp_path, dataset):
    file, header, values, sizes = KINDS[dataset]
    for seed, name in enumerate(NAMES):
        making.save(tmp_path / name, making.noise(9, 9, 3, seed=seed))
    rows = [[name, *rest] for name, rest in zip(NAMES, values, strict=True)]

    def batches(content, *overrides):
        (tmp_path / file).write_bytes(content.encode())
        pipe = load(dataset, tmp_path, "aug=none", "dataset.val_fraction=0", *sizes, *overrides)
        return read_whole(pipe, "train")

    clean = batches(text(rows))
    assert sorted(clean["path"]) == NAMES
    for content in forms(header, rows).values():
        assert_same(batches(content), clean)
    assert_same(batches(text(rows, "|"), "dataset.delimiter=|"), clean)
    elsewhere = text(rows).replace("in/", "D:\\their data\\in\\")
    assert_same(batches(elsewhere, "dataset.strip_prefix=D:\\their data"), clean)
    if dataset == "image_list":
        for labels in (
            ["0.0", "1.0", "2.0"],
            ["ant", "bee hive", "cat"],
            ["1", "2", "3"],
            ["5", "20", "100"],
        ):
            assert_same(batches(text(zip(NAMES, labels, strict=True))), clean)
