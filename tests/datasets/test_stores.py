"""Object stores and web servers give the same batches as a local folder, even when unreliable."""

import functools
import http.client
import os
import resource
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import fsspec
import pytest
from moto.server import ThreadedMotoServer

from pipelines import UserError
from pipelines.io import stores
from tests import making
from tests.datasets.test_roots import FOLDER, first_batch
from tests.driving import TINY, assert_same, command, load, read_whole, refusal

pytestmark = pytest.mark.slow
SECRET = "made-up-secret-0123456789"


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


def test_objects_are_downloaded_once_and_again_only_if_they_change(
    bucket, photos, own_cache, caplog
):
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
    os.truncate(next(own_cache.glob("stores/*/*/photos/a/4.png")), 10)
    assert fetched_by_a_run() == 2
    bucket.upload_file(shutil.make_archive(photos, "zip", photos), "bucket", "photos.zip")
    assert load("image_folder", "s3://bucket/photos.zip", *FOLDER).count("train") == 5


def test_credentials_are_never_written_to_the_run_folder(bucket, tmp_path, capsys):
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


def test_a_missing_folder_missing_credentials_and_a_rejected_login_are_explained(
    bucket, monkeypatch
):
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


def put(bucket, key, level=0):
    bucket.put_object(
        Bucket="bucket",
        Key=key,
        Body=making.encoded(making.noise(8, 8, 3, seed=level)) + key.encode(),
    )


def test_a_running_load_keeps_its_snapshot_and_a_later_one_sees_renames(bucket, own_cache):
    for key in ("set/train/a/0.png", "set/val/a/0.png"):
        put(bucket, key)
    running = load("image_folder", "s3://bucket/set", *FOLDER, "loader.cache=false")
    before = [read_whole(running, split) for split in ("train", "val")]
    bucket.delete_object(Bucket="bucket", Key="set/val/a/0.png")
    for key in ("set/train/a/0.png", "set/valid/a/1.png"):
        put(bucket, key, level=1)
    later = load("image_folder", "s3://bucket/set", *FOLDER)
    assert read_whole(later, "val")["path"].tolist() == ["valid/a/1.png"]
    assert (read_whole(later, "train")["image"] != before[0]["image"]).any()
    for split, batch in zip(("train", "val"), before, strict=True):
        assert_same(read_whole(running, split), batch)


def test_folder_markers_unusual_names_and_a_folder_in_an_archive_are_handled(bucket, photos):
    names = ("50%25", "a b+c", "x#y?[*]")
    for key in ("odd", "odd/", "odd/a b+c", "odd/50%25_$folder$"):
        bucket.put_object(Bucket="bucket", Key=key, Body=b"")
    for name in names:
        put(bucket, f"odd/{name}/{name}.png")
    assert load("image_folder", "s3://bucket/odd", *FOLDER).schema.classes == names
    bucket.upload_file(
        shutil.make_archive(photos, "zip", photos.parent, "photos"), "bucket", "a.zip"
    )
    put(bucket, "unpacked.zip/photos/a.png")
    assert load("image_folder", "s3://bucket/a.zip/photos/a", *FOLDER).count("train") == 3
    assert load("image_folder", "s3://bucket/unpacked.zip/photos", *FOLDER).count("train") == 1


class Server(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.faults, self.closing = {}, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Faulty(BaseHTTPRequestHandler):
    """Passes requests on to `port`, but for the `faults` of those whose path has their key."""

    def do_GET(self):
        waiting = next((v for k, v in self.server.faults.items() if k in self.path and v), [None])
        fault = waiting.pop()
        if fault == 500:
            return self.send_error(500)
        behind = http.client.HTTPConnection("127.0.0.1", self.server.port)
        behind.request(self.command, self.path, headers=dict(self.headers))
        content = (answer := behind.getresponse()).read()
        if fault != "silence":
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault else content)
        return fault in ("stall", "silence") and self.server.closing.wait()

    do_HEAD = do_GET


@pytest.fixture
def web(tmp_path):
    with Server(functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        yield server


@pytest.fixture(params=["s3", "http"])
def faulty(request, photos, own_cache, monkeypatch):
    """The server in between, the photographs' address, and what a listing's path has."""
    monkeypatch.setattr(stores, "TIMEOUT_SECONDS", 1)
    with Server(Faulty) as server:
        if request.param == "http":
            server.port = request.getfixturevalue("web").server_port
            yield server, f"http://127.0.0.1:{server.server_port}/photos", "/photos"
        else:
            server.port = int(
                request.getfixturevalue("bucket").meta.endpoint_url.rpartition(":")[2]
            )
            request.getfixturevalue("endpoint")(server.server_port)
            yield server, "s3://bucket/photos", "list-type"


def test_repeated_server_errors_and_truncated_downloads_are_retried(faulty, photos):
    server, address, listing = faulty
    server.faults = {"2.png": [500, 500], "3.png": ["cut"] * 2, listing: [500, 500]}
    expected = read_whole(load("image_folder", photos, *FOLDER), "train")
    assert_same(read_whole(load("image_folder", address, *FOLDER), "train"), expected)
    assert not any(server.faults.values())


@pytest.mark.parametrize(
    ("of_body", "fault"), [(False, "silence"), (False, "stall"), (True, "stall")]
)
def test_a_stalled_server_fails_after_a_few_timeouts(faulty, of_body, fault):
    server, address, listing = faulty
    server.faults = {"2.png" if of_body else listing: (left := [fault] * 50)}
    with pytest.raises(UserError, match="has stopped answering: it sent nothing for 1 s"):
        load("image_folder", address, *FOLDER)
    assert 50 - len(left) <= 9  # a web server is asked in three ways


@pytest.mark.parametrize("age", [0, 100])
def test_a_web_file_is_updated_when_it_changes_and_reused_otherwise(web, photos, own_cache, age):
    address = f"http://127.0.0.1:{web.server_port}/my%20photos.tar"
    for level in (0, 1):
        making.save(photos / "a/0.png", making.noise(9, 9, 3, seed=level))
        archive = shutil.make_archive(photos.with_name("my photos"), "tar", photos)
        os.utime(archive, (0, time.time() - age + level * bool(age)))
        first, again = (load("image_folder", address, *FOLDER) for _ in range(2))
        assert_same(
            read_whole(first, "train"), read_whole(load("image_folder", photos, *FOLDER), "train")
        )
        assert first.data.root == again.data.root


def test_a_full_cache_disk_raises_an_error_with_a_remedy(web, photos, own_cache, capsys):
    making.save(photos / "a/large.png", making.noise(64, 64, 3))
    local, limits = (
        load("image_folder", photos, "dataset.size=64"),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(UserError, match="PIPELINES_CACHE_DIR"):
            load("image_folder", f"http://127.0.0.1:{web.server_port}/photos", *FOLDER)
        with pytest.raises(UserError, match="PIPELINES_CACHE_DIR"):
            local.batches("val")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
