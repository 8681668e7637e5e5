"""Archives and object stores give the unpacked folder's batches."""

import os
import shutil
import socket
import tarfile
import zipfile
from pathlib import Path

import boto3
import fsspec
import pytest
from moto.server import ThreadedMotoServer

import pipelines
from pipelines import UserError
from pipelines.datasets.splits import Division
from pipelines.io import stores
from pipelines.runs.examples_file import RunExamples
from tests import making
from tests.driving import SMALL, TINY, assert_same, command, joined, load, refusal

SECRET = "made-up-secret-0123456789"
FOLDER = ("dataset.size=8", "dataset.val_fraction=0")


def first_batch(pipe):
    return joined(pipe.batches("train").take(1))


@pytest.fixture
def photos(tmp_path):
    for number in range(6):
        making.save(
            tmp_path / f"photos/{'aé'[number % 2]}/{number}.png", making.noise(9, 9, 3, seed=number)
        )
    return tmp_path / "photos"


@pytest.mark.slow
@pytest.mark.parametrize(
    "dataset", [*SMALL, "image_table", "image_shards", "image_masks", "image_pairs", "degraded"]
)
def test_every_dataset_from_a_zip(tmp_path, dataset):
    sizes = [each for each in SMALL.get(dataset, FOLDER) if not each.startswith("model")]
    sample = pipelines.load(f"dataset={dataset}", *sizes)
    root = sample.data.root
    archive = shutil.make_archive(tmp_path / "data", "zip", root.parent, root.name)
    zipped = load(dataset, archive, *sizes)
    assert_same(first_batch(zipped), first_batch(sample))
    began_with = RunExamples.of(sample.data, Division(sample.data.splits, sample.data.val_from, ""))
    assert began_with.changes_in(zipped.data) == ""


def test_a_zips_images_are_read_in_place_and_a_tar_is_unpacked(photos, tmp_path, own_cache):
    expected = first_batch(load("image_folder", photos, *FOLDER))
    inside = shutil.make_archive(tmp_path / "data", "zip", tmp_path, "photos") + "/photos"
    assert_same(first_batch(load("image_folder", inside, *FOLDER)), expected)
    assert not any(path.is_file() for path in own_cache.rglob("*.png"))
    tar = shutil.make_archive(tmp_path / "data", "gztar", photos)
    assert_same(first_batch(load("image_folder", tar, *FOLDER)), expected)


def test_damage_is_named_and_no_member_leaves_the_cache(photos, tmp_path, own_cache):
    path = Path(shutil.make_archive(tmp_path / "data", "zip", photos))
    content = path.read_bytes()
    at = content.index(b"a/2.png") + 100
    for damaged, cause in (
        (content[: len(content) // 2], r"data\.zip: cut, damaged"),
        (
            content[:at] + bytes(8) + content[at + 8 :],
            r"data\.zip: cut, damaged or locked at a/2\.png",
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
            with pytest.raises(UserError, match=r"outside\.txt would lie outside"):
                load("image_folder", root)
    assert not list(tmp_path.rglob("outside.txt"))


@pytest.fixture
def endpoint(monkeypatch, tmp_path):
    """Points the S3 clients at a port on loopback, with made-up keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "ACCESS_KEY_ID": "made-up-id",
        "SECRET_ACCESS_KEY": SECRET,
        "DEFAULT_REGION": "us-east-1",
    }
    settings |= {
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def point_at(port):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        fsspec.get_filesystem_class("s3").clear_instance_cache()

    return point_at


@pytest.fixture
def bucket(endpoint, photos, caplog):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint(server.get_host_and_port()[1])
    client = boto3.client("s3")
    client.create_bucket(Bucket="bucket")
    for path in photos.rglob("*.png"):
        client.upload_file(str(path), "bucket", str(path.relative_to(photos.parent)))
    yield client
    server.stop()


@pytest.mark.slow
def test_a_store_is_fetched_once_and_again_where_it_changes(bucket, photos, own_cache, caplog):
    def fetched_by_a_run():
        caplog.clear()
        found = first_batch(load("image_folder", "s3://bucket/photos/", *FOLDER))
        assert_same(found, first_batch(load("image_folder", photos, *FOLDER)))
        return caplog.text.count("GET /bucket/photos/")

    caplog.set_level("INFO", "werkzeug")
    assert [fetched_by_a_run(), fetched_by_a_run()] == [6, 0]
    bucket.upload_file(
        str(making.save(photos / "a/0.png", making.noise(7, 7, 3))), "bucket", "photos/a/0.png"
    )
    bucket.delete_object(Bucket="bucket", Key="photos/a/2.png")
    (photos / "a/2.png").unlink()
    os.truncate(next(own_cache.glob("stores/*/photos/a/4.png")), 10)
    assert fetched_by_a_run() == 2
    bucket.upload_file(shutil.make_archive(photos, "zip", photos), "bucket", "photos.zip")
    assert load("image_folder", "s3://bucket/photos.zip", *FOLDER).count("train") == 5


@pytest.mark.slow
def test_keys_reach_no_file_of_a_run(bucket, tmp_path, capsys):
    run = (
        "train",
        "dataset=image_folder",
        *FOLDER,
        *TINY,
        "trainer.max_steps=1",
        f"hydra.run.dir={tmp_path}/run",
    )
    message = refusal(capsys, *run, f"dataset.root=s3://made-up-id:{SECRET}@bucket/photos")
    assert "holds a password" in message
    assert SECRET not in message
    command(*run, "dataset.root=s3://bucket/photos")
    assert "root: s3://bucket/photos" in (tmp_path / "run/.hydra/config.yaml").read_text()
    assert not any(
        SECRET.encode() in p.read_bytes() for p in tmp_path.glob("run/**/*") if p.is_file()
    )


@pytest.mark.slow
def test_a_missing_folder_missing_keys_and_a_refused_login(bucket, monkeypatch):
    for address in ("s3://bucket/none", "s3://none/photos"):
        with pytest.raises(UserError, match=f"{address} does not exist"):
            load("image_folder", address)
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    with pytest.raises(UserError, match=r"missing or refused: .*does not exist in our records"):
        load("image_folder", "s3://bucket/photos")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    with pytest.raises(UserError, match="missing or refused: Unable to locate credentials"):
        load("image_folder", "s3://bucket/photos")


@pytest.mark.slow
def test_a_store_that_does_not_answer(endpoint, monkeypatch):
    monkeypatch.setattr(stores, "SILENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint(silent.getsockname()[1])
        with pytest.raises(UserError, match="has stopped answering"):
            load("image_folder", "s3://bucket/photos")
