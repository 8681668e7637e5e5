"""Tables in every file format give the same batches as image_folder."""

import io
import json
import logging
import unicodedata
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pipelines import UserError
from tests import making
from tests.driving import assert_same, joined, load

PLAIN = ("dataset.size=8", "dataset.val_fraction=0", "loader.shuffle=false")
FILES = [("NA", "0012"), ("NA", "7"), ("null", "1e3"), ("null", "café")]


@pytest.fixture
def root(tmp_path):
    for seed, (label, name) in enumerate(FILES):
        on_disk = unicodedata.normalize("NFD", name)
        making.save(tmp_path / f"{label}/{on_disk}.png", making.noise(9, 12, 3, seed=seed))
    return tmp_path


def whole(root, *overrides, dataset="image_table"):
    pipe = load(dataset, root, *PLAIN, *overrides)
    return pipe, joined(pipe.batches("train", epochs=1))


def text(rows, delimiter=",", end="\n", quote=""):
    return "".join(delimiter.join(quote + cell + quote for cell in row) + end for row in rows)


ROWS = [["image", "label"], *([f"{label}/{name}", label] for label, name in FILES)]
FORMS = {
    "train.csv": text(ROWS),
    "tabs.tsv": text(ROWS, "\t"),
    "excel.csv": "\ufeffsep=;\r\nMy birds;;\r\n;;\r\n" + text(ROWS, ";", ";\r\n") + ";;\r\n",
    "quoted.csv": "# a remark\n\n" + text(ROWS, ", ", quote='"'),
    "pandas.csv": text([[str(at - 1) * (at > 0), *row] for at, row in enumerate(ROWS)]),
    "reordered.csv": text(
        [["Width", "ClassId", "Filename"], *(["9", c, f"{p}.png"] for p, c in ROWS[1:])]
    ),
    "headless.csv": text([f"{p}.png".replace("/", "\\"), c] for p, c in ROWS[1:]),
    "one_hot.csv": text(
        [
            ["id", "NA", "null"],
            *([p, str(int(c == "NA")), str(int(c != "NA"))] for p, c in ROWS[1:]),
        ]
    ),
    "lines.jsonl": "".join(
        json.dumps(dict(zip(ROWS[0], row, strict=True))) + "\n" for row in ROWS[1:]
    ),
}


@pytest.mark.parametrize("name", [*FORMS, "paths.parquet"])
def test_every_table_format_gives_the_batches_of_image_folder(root, name):
    expected = whole(root, dataset="image_folder")
    if name in FORMS:
        (root / name).write_bytes(FORMS[name].encode())
    else:
        pq.write_table(
            pa.table(dict(zip(ROWS[0], zip(*ROWS[1:], strict=True), strict=True))), root / name
        )
    pipe, found = whole(root)
    assert pipe.schema.classes == ("NA", "null")
    assert_same(found, expected[1])


def hub_file(path, images, labels, names=("zebra", "ant")):
    cells = [{"bytes": making.encoded(image), "path": None} for image in images]
    features = {"label": {"names": names, "_type": "ClassLabel"}, "image": {"_type": "Image"}}
    table = pa.table({"image": cells, "label": labels})
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=2, write_page_checksum=True)
    return path


def test_hugging_face_parquet_gives_its_embedded_images_and_classes(tmp_path, caplog):
    images = [making.noise(8, 8, 3, seed=seed) for seed in range(5)]
    paths = [
        hub_file(tmp_path / "data/train-00000-of-00002.parquet", images[:3], [1, 0, 1]),
        hub_file(tmp_path / "data/train-00001-of-00002.parquet", images[3:], [0, 0]),
    ]
    hub_file(tmp_path / "data/test-00000-of-00001.parquet", images[:2], [-1, -1])
    pipe, found = whole(tmp_path, "aug=none", "dataset.normalization=raw")
    rows = [row for path in paths for row in pq.read_table(path).to_pylist()]
    np.testing.assert_array_equal(
        found["image"], [Image.open(io.BytesIO(r["image"]["bytes"])) for r in rows]
    )
    assert (found["label"].tolist(), pipe.schema.classes) == (
        [r["label"] for r in rows],
        ("zebra", "ant"),
    )
    assert "test is not used" in caplog.text
    content = paths[0].read_bytes()
    at = content.index(making.encoded(images[2])[60:80])
    for damaged, cause in (
        (content[:-9], "parquet: cut"),
        (content[:at] + b"x" + content[at + 1 :], "row 3"),
    ):
        paths[0].write_bytes(damaged)
        with pytest.raises(UserError, match=cause):
            whole(tmp_path)


@pytest.fixture
def numbered(tmp_path):
    for number in range(4):
        making.save(tmp_path / f"train_images/{number}.jpg", making.noise(8, 8, 3, seed=number))
    return tmp_path


def tabled(root, header, cells, *overrides):
    (root / "train.csv").write_text("\n".join([header, *(f"{n},{c}" for n, c in enumerate(cells))]))
    return whole(root, *overrides)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("id,tags", ["haze water", "haze", "", "road water"]),
        ("id,tags", ["haze|water", "haze", "", "water | road"]),
        ("id,labels", ["\"['haze', 'water']\"", "['haze']", "[]", "\"['road', 'water']\""]),
        ("id,haze,road,water", ["1,0,1", "1,0,0", "0,0,0", "0.0,1.0,1.0"]),
        ("id,haze,road,water", ["1,-1,1", "1,-1,-1", "-1,-1,-1", "-1,1,1"]),
    ],
)
def test_tags_are_read_from_each_column_style(numbered, header, cells):
    pipe, found = tabled(numbered, header, cells, "task=multilabel")
    assert found["tags"].tolist() == [[1, 0, 1], [1, 0, 0], [0, 0, 0], [0, 1, 1]]
    assert pipe.schema.fields["tags"].classes == ("haze", "road", "water")


def test_regression_values_are_parsed_and_their_column_is_logged(numbered, caplog):
    caplog.set_level(logging.INFO)
    cells = ['"1,5",x', "-2,x", '"0,125",x', "1e3,x"]
    assert tabled(numbered, "id,age,note", cells, "task=regress")[1]["value"].ravel().tolist() == [
        1.5,
        -2,
        0.125,
        1000,
    ]
    assert "images from id; value from age" in caplog.text
    chosen = ("task=regress", "dataset.label_column=[b,a]")
    assert tabled(numbered, "id,a,b", ["1,2"] * 4, *chosen)[1]["value"][0].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("header", "cells", "overrides", "cause"),
    [
        ("id,a,b", ["x,y"] * 4, [], "columns id, a, b. Which .* dataset.label_column"),
        ("id,a", ["x"] * 4, ["dataset.label_column=b"], "no column b"),
        ("id,tags", ["a b", "a", "b", "a b c"], [], "several labels.*task=multilabel"),
        ("id,a,b", ["1,0", "1,1", "0,1", "0,1"], ["dataset.label_column=[a,b]"], "row 3: 2 of"),
        ("id,label", ["a", "b", "", "a"], [], "row 4: it has no label"),
        ("id,label", ["a", "b,c", "a", "a"], [], "row 3: it has 3 cells"),
        ("id,label", ["1", "2.5", "1", "1"], [], "row 3: .*task=regress"),
        ("id,age", ["1", "2", '"1,234"', "4"], ["task=regress"], "row 4: age is '1,234'"),
        ("id,a,b", ["1,0", "-1,1", "0,1", "0,1"], ["task=multilabel"], "row 3: a is '-1'"),
        ("id,label", ["a", "b"] * 3, [], r"row 6: .*train_images/4.jpg: No such file"),
        (
            "id,label,part",
            ["a,train", "b,x"] * 2,
            ["dataset.split_column=part"],
            "row 3: part must",
        ),
    ],
)
def test_ambiguous_tables_are_rejected_with_their_row(numbered, header, cells, overrides, cause):
    with pytest.raises(UserError, match=cause):
        tabled(numbered, header, cells, *overrides)


def test_split_column_and_an_image_root_for_each_split_are_obeyed(numbered):
    pipe, _ = tabled(numbered, "id,label,split", ["a,train", "b,Training", "a,valid", "b,test"])
    assert [pipe.count(split) for split in ("train", "val", "test")] == [2, 1, 1]
    with zipfile.ZipFile(numbered / "other one.zip", "w") as archive:
        archive.writestr("0.png", making.encoded(np.full((8, 8), 7, np.uint8)))
    (numbered / "val.csv").write_text("ID,Label\n0,b")
    roots = (
        "dataset.image_root={train:train_images,val:other one.zip}",
        "dataset.normalization=raw",
    )
    val = joined(tabled(numbered, "id,label", "abab", *roots)[0].batches("val"))
    assert (np.unique(val["image"]), val["label"]) == ([7], [1])


def test_truncated_json_lines_and_wrong_encodings_are_reported(numbered):
    (numbered / "a.jsonl").write_text('{"id": 0, "label": "a"}\n{"id": 1, "lab')
    with pytest.raises(UserError, match=r"a\.jsonl, row 2"):
        whole(numbered)
    (numbered / "train.csv").write_bytes(("id,label\n" + "0,a\n" * 300 + "1,é").encode("latin-1"))
    with pytest.raises(UserError, match=r"line 302: .*UTF-8"):
        whole(numbered)
