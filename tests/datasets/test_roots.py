"""An archive as the root gives the same batches as the unpacked folder."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import pipelines
from pipelines import UserError
from pipelines.data.splits.holdout import SplitAssignment
from pipelines.runs.examples_file import RunExamples
from tests.driving import SMALL, assert_same, joined, load

FOLDER = ("dataset.size=8", "dataset.val_fraction=0")


def first_batch(pipe):
    return joined(pipe.batches("train").take(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "dataset", [*SMALL, "image_table", "image_shards", "image_masks", "image_pairs", "degraded"]
)
def test_every_dataset_loads_the_same_from_a_zip(tmp_path, dataset):
    sizes = [each for each in SMALL.get(dataset, FOLDER) if not each.startswith("model")]
    sample = pipelines.load(f"dataset={dataset}", *sizes)
    root = sample.data.root
    archive = shutil.make_archive(tmp_path / "data", "zip", root.parent, root.name)
    zipped = load(dataset, archive, *sizes)
    assert_same(first_batch(zipped), first_batch(sample))
    began_with = RunExamples.from_data(
        sample.data, SplitAssignment(sample.data.splits, sample.data.val_from, "")
    )
    assert began_with.describe_changes(zipped.data) == ""


def test_zipped_images_are_read_in_place_and_a_tar_is_unpacked(photos, tmp_path, own_cache):
    expected = first_batch(load("image_folder", photos, *FOLDER))
    inside = shutil.make_archive(tmp_path / "data", "zip", tmp_path, "photos") + "/photos"
    assert_same(first_batch(load("image_folder", inside, *FOLDER)), expected)
    assert not any(path.is_file() for path in own_cache.rglob("*.png"))
    tar = shutil.make_archive(tmp_path / "data", "gztar", photos)
    assert_same(first_batch(load("image_folder", tar, *FOLDER)), expected)


def test_archive_damage_is_reported_and_no_member_is_written_outside_the_cache(
    photos, tmp_path, own_cache
):
    path = Path(shutil.make_archive(tmp_path / "data", "zip", photos))
    content = path.read_bytes()
    at = content.index(b"a/2.png") + 100
    for damaged, cause in (
        (content[: len(content) // 2], r"data\.zip: cut short, damaged"),
        (
            content[:at] + bytes(8) + content[at + 8 :],
            r"data\.zip: cut short, damaged or encrypted at a/2\.png",
        ),
    ):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=cause):
            load("image_folder", path, *FOLDER).batches("train")
    for name in ("../../../../outside.txt", f"/{tmp_path}/outside.txt", "a/..\\..\\outside.txt"):
        with zipfile.ZipFile(path, "w") as archive, tarfile.open(tmp_path / "a.tar", "w") as tar:
            archive.writestr(name, "text")
            tar.addfile(tarfile.TarInfo(name))
        for root in (path, tmp_path / "a.tar"):
            with pytest.raises(UserError, match=r"outside\.txt would be written outside"):
                load("image_folder", root)
    assert not list(tmp_path.rglob("outside.txt"))
