"""Parsing the lines of image lists into paths and labels, points or second paths."""

import numpy as np
import pytest

from pipelines import DataError
from pipelines.data.index import FileIndex
from pipelines.data.splits.predefined import Splitter
from pipelines.datasets import EdofPairs, ImageList, Landmarks
from pipelines.io import cells, tables

KINDS = {
    "label": (ImageList, {"mixed_labels": True}, lambda table: table.columns["label"]),
    "points": (Landmarks, {}, lambda table: table.annotations.values),
    "pair": (EdofPairs, {}, lambda table: table.files[1]),
}


def read(folder, content, kind="label", **options):
    (folder / "list.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset, settings, values_of = KINDS[kind]
    reader, index = (
        dataset(train_list="list.txt", **settings | options).build_reader(),
        FileIndex(folder),
    )
    table = reader.list_examples(index, Splitter(index))
    return list(zip(table.files[0], values_of(table).tolist(), strict=True))


@pytest.mark.parametrize(
    ("line", "path", "label"),
    [
        ("a, b; c.JPG,3", "a, b; c.JPG", "3"),
        ("a.jpg 3 0.5 later columns", "a.jpg", "3"),
        ("a.jpg;3,0", "a.jpg", "3"),
        ("a.jpg 007", "a.jpg", "007"),
        ("a.jpg 3e0", "a.jpg", "3"),
        ("a.jpg , 3  # a remark", "a.jpg", "3"),
        ("a.jpg\tgolden retriever\tx", "a.jpg", "golden retriever"),
        ('"say ""hi"".jpg","a, b"', 'say "hi".jpg', "a, b"),
        ("a.jpg,Room #A", "a.jpg", "Room #A"),
        ("Images by class in .jpg files\na.jpg 3", "a.jpg", "3"),
        ("it's.jpg C#", "it's.jpg", "C#"),
        ("folder/no_ending 3", "folder/no_ending", "3"),
    ],
)
def test_a_line_is_split_into_its_path_and_label(tmp_path, line, path, label):
    assert read(tmp_path, line) == [(path, label)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.jpg", "no label"),
        ("b.jpg,,3", "no label"),
        ("b.jpg\t\t3", "no label"),
        ("b.jpg 2.5", "whole number"),
        ("b.jpg;1.000", "whole number"),
        ("b.jpg golden retriever", "dataset.delimiter"),
        ('"b.jpg 1', "quote is not closed"),
        ("b.jpg 1" + " " * 100, "max_line_length"),
    ],
)
def test_invalid_or_ambiguous_lines_are_rejected_with_their_line_number(tmp_path, line, cause):
    with pytest.raises(DataError, match=rf"list\.txt, line 3: .*{cause}"):
        read(tmp_path, f"a.jpg 0\n\n{line}\n", max_line_length=80)


def test_existing_files_or_the_delimiter_decide_where_a_path_ends(tmp_path):
    line = "a.jpg copy.jpg\t1"
    (tmp_path / "a.jpg copy.jpg").touch()
    assert read(tmp_path, line) == [("a.jpg copy.jpg", "1")]
    (tmp_path / "a.jpg").touch()
    with pytest.raises(DataError, match="could be"):
        read(tmp_path, line)
    assert read(tmp_path, line, delimiter="\t") == [("a.jpg copy.jpg", "1")]
    assert read(tmp_path, "a.jpg|1|x", delimiter="|") == [("a.jpg", "1")]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_encodings_other_than_utf8_are_rejected(tmp_path, encoding):
    with pytest.raises(DataError, match=r"line 1: .*UTF-8"):
        read(tmp_path, "café.jpg 1\n".encode(encoding))


def test_an_existing_file_that_starts_with_a_hash_is_not_a_comment(tmp_path):
    (tmp_path / "#1.jpg").touch()
    assert read(tmp_path, "#1.jpg 1\n#2.jpg 2") == [("#1.jpg", "1")]


def test_a_mistyped_first_line_is_not_mistaken_for_a_header(tmp_path):
    assert read(tmp_path, "a.jpq 1\nb.jpg 2") == [("a.jpq", "1"), ("b.jpg", "2")]


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        ("fname,fold,label,x,y", "label"),
        ("path,X0,X1,Y0,Y1", "points"),
        ("ground_truth,blurred,a,b,c", "pair"),
    ],
)
def test_a_header_that_shows_another_column_order_is_rejected(tmp_path, header, kind):
    with pytest.raises(DataError, match="line 1"):
        read(tmp_path, f"{header}\na.jpg,1,2,3,4", kind)


@pytest.mark.parametrize("rest", [" 0.5 1.5", ";0,5;1,5", ' "0.5" "1.5"', " 0.5,1.5", ",0.5,1.5,"])
def test_points_are_parsed_with_any_separator(tmp_path, rest):
    assert read(tmp_path, f"a.png{rest}", "points") == [("a.png", [[0.5, 1.5]])]


@pytest.mark.parametrize("rest", [" 1 2 3", " 1 nan", " 1 x", ",1,,2,3,4", " 0,5 1,5", ""])
def test_malformed_points_are_rejected(tmp_path, rest):
    with pytest.raises(DataError, match="line 1"):
        read(tmp_path, f"a.png{rest}", "points")


@pytest.mark.parametrize("kind", ["label", "points", "pair"])
@pytest.mark.slow
def test_truncation_or_a_changed_byte_spares_other_lines_or_raises_a_data_error(tmp_path, kind):
    rest = {"label": "{}", "points": "0.{0} 0.5 0.25 0.{0}", "pair": "s/{}.png"}[kind]
    lines = [f"images/é {i}.jpg {rest.format(i)}\n".encode() for i in range(1, 5)]
    clean, ends = b"".join(lines), np.cumsum([len(line) for line in lines])
    rows = read(tmp_path, clean, kind)
    random = np.random.default_rng(0)
    outcomes = set()
    for place in range(len(clean)):
        hit = np.searchsorted(ends, place, "right")
        after = hit + 1 + (place + 1 in ends)  # without its line break, the next line joins it
        cases = [(clean[:place], [])]
        for byte in [*random.integers(256, size=6), *b'"\n\t,#']:
            cases.append((clean[:place] + bytes([byte]) + clean[place + 1 :], rows[after:]))
        for content, tail in cases:
            try:
                found = read(tmp_path, content, kind)
            except DataError as error:
                outcomes.add("list.txt" in str(error))
            else:
                assert found[:hit] == rows[:hit]
                assert found[len(found) - len(tail) :] == tail
    assert outcomes == {True}


@pytest.mark.parametrize("paths", [0, 1, 2])
def test_the_fast_path_for_plain_lines_gives_the_same_table(tmp_path, monkeypatch, paths):
    random, path = np.random.default_rng(paths), tmp_path / "list.txt"
    stems, endings = ["a", "a.png", "x/0-_", "é", "a b", "#", " a"], [".jpg", ".JPEG", ".png"]
    labels, short_cut, taken = (
        ["0", "07", "png", "b c", "", "1 "],
        cells.Syntax.split_plain_lines,
        [],
    )

    def found(split_plain_lines):
        monkeypatch.setattr(cells.Syntax, "split_plain_lines", split_plain_lines)
        syntax = cells.Syntax(path_count=paths, ends_with_a_name=bool(paths))
        try:
            table = tables.read_delimited(path, syntax, 1000)
        except DataError as fault:
            return str(fault)
        return table.row_numbers.tolist(), [each.tolist() for each in table.columns if any(each)]

    for _ in range(400):
        separator = random.choice([" ", "\t", ",", ";", ", "])
        files = [[random.choice(stems) + random.choice(endings) for _ in "ab"] for _ in "ab"]
        rows = [[a, b if paths == 2 else random.choice(labels)] for a, b in files]
        path.write_text("".join(f"{separator.join(row)}\n" for row in rows))
        quick = found(lambda *given: taken.append(short_cut(*given)) or taken[-1])
        assert quick == found(lambda *given: []), path.read_text()
    assert sum(map(bool, taken)) > 50


def test_minus_one_beside_zero_is_a_missing_label(tmp_path):
    with pytest.raises(DataError, match=r"line 2: -1 looks like a missing label"):
        read(tmp_path, "a.jpg 0\nb.jpg -1", mixed_labels=False)
