"""List files with unexpected columns are either read correctly or rejected with a clear error."""

import unicodedata

import numpy as np
import pytest

from pipelines import UserError
from tests import making
from tests.driving import joined, load


def listed(root, dataset, header, cells, *overrides):
    for number in range(4):
        making.save(root / f"{number}.png", making.noise(40, 40, 3, seed=number))
    rows = [cell.format(f"{n}.png", n=n) for n, cell in enumerate(cells * (4 // len(cells)))]
    (root / "list.txt").write_text("\n".join([header, *rows]))
    plain = (
        "dataset.train_list=list.txt",
        "dataset.val_fraction=0",
        "loader.shuffle=false",
        "aug=none",
    )
    pixels = ["dataset.coordinates=pixels"] * (dataset == "landmarks")
    return joined(load(dataset, root, *plain, *pixels, *overrides).batches("train", epochs=1))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (",path,label", ["{n},{},0", "{n},{},1"]),
        ("\tpath\tlabel", ["{n}\t{}\t0", "{n}\t{}\t1"]),
        ('"","path","label"', ['"{n}","{}",0', '"{n}","{}",1']),
        ("", ["{},null", "{},spam"]),
        ("path,label,is_checked", ["{},0,1", "{},1,0"]),
    ],
)
def test_labels_are_correct_despite_index_columns_extra_columns_and_odd_names(
    tmp_path, header, cells
):
    assert listed(tmp_path, "image_list", header, cells)["label"].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("dataset", "header", "cells", "cause"),
    [
        ("image_list", "image,rust,scab", ["{},1,0", "{},0,1"], "0 and 1 .*image_table"),
        ("image_list", "", ["{} 1 0 1", "{} 0 0 1"], "0 and 1 .*image_table"),
        ("image_list", "Filename;Width;ClassId", ["{};4{n};1"], "Width.*image_table"),
        ("landmarks", "file,x0,y0,v0,x1,y1,v1", ["{},10,12,2,30,12,2"], "v0, v1 is not the x or y"),
        ("landmarks", "", ["{} 10 12 2 30 12 1"], "visibility"),
        ("landmarks", "file,left,top,right,bottom,x0,y0", ["{},2,2,38,38,10,12"], "left, top"),
        ("landmarks", "file,nose_y,nose_x", ["{},10,12"], "Order them"),
        ("image_list", "", ["{},haze", "{},haze water", "{},water", "{},road water"], "multilabel"),
        ("landmarks", "", ["{} 2 2 38 38 10 12 30 12"], "like a box"),
        ("landmarks", "", ["{} 0 0 0 0 10 12 30 12"], "missing_point=0"),
        ("edof_pairs", "hq,lq", ["{0},{0}"], "has hq first"),
        ("edof_pairs", "original,noisy", ["{0},{0}"], "has original first"),
    ],
)
def test_ambiguous_or_unsupported_columns_are_rejected(tmp_path, dataset, header, cells, cause):
    with pytest.raises(UserError, match=cause):
        listed(tmp_path, dataset, header, cells)


def test_a_missing_point_stays_missing_through_a_flip_and_a_warp(tmp_path):
    moved = ("aug=strong", "aug.recipe.flip.probability=1", "dataset.mirror_map=[1,0]")
    points = listed(tmp_path, "landmarks", "", ["{} -1 -1 30 12", "{} 10 12 30 12"], *moved)[
        "points"
    ]
    assert np.isnan(points).all(axis=2).tolist() == [[False, True], [False, False]] * 2
    assert np.isnan(points).sum() == 4


@pytest.mark.parametrize(("on_disk", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accented_paths_match_across_nfc_and_nfd(tmp_path, on_disk, written):
    making.save(tmp_path / unicodedata.normalize(on_disk, "é/café.png"), making.noise(4, 4, 3))
    line = unicodedata.normalize(written, "é/café.png 0")
    assert len(listed(tmp_path, "image_list", line, ["{} 1"])["label"]) == 5
