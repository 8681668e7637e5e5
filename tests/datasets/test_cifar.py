"""The cifar dataset: damaged files, finding the root, and downloading."""

import functools
import hashlib
import http.server
import tarfile
import threading

import pytest

import pipelines
from pipelines import UserError
from tests import making
from tests.driving import load


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-100], "record 39 is cut"),
        (lambda data: data[:3073] + b"\x09" + data[3074:], "record 1: the label 9"),
    ],
)
def test_error_names_the_damaged_file(tmp_path, damage, cause):
    path = making.cifar(tmp_path) / "data_batch_1.bin"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=rf"data_batch_1\.bin.*{cause}"):
        load("cifar", tmp_path)


def test_wrong_root_raises_instead_of_using_the_sample(tmp_path):
    with pytest.raises(UserError, match="gone does not exist"):
        load("cifar", tmp_path / "gone")
    with pytest.raises(UserError, match="has no data_batch"):
        load("cifar", tmp_path)
    with pytest.raises(UserError, match="is empty"):
        load("cifar", "")


@pytest.mark.parametrize("name", ["my données [1], (x)", "it's ${seed} = \\${a}", "123"])
def test_root_with_special_characters_needs_no_quoting(tmp_path, monkeypatch, name):
    making.cifar(tmp_path / name / "cifar-10-batches-bin")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert load("cifar", f"~/{name}").count("train") == load("cifar", name).count("train") == 40


@pytest.fixture
def served(tmp_path):
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(making.cifar(tmp_path / "made"), "cifar-10-batches-bin")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        checksum = hashlib.sha256((tmp_path / "cifar.tar.gz").read_bytes()).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/cifar.tar.gz"
        yield (f"dataset.url={url}", f"dataset.checksum=sha256:{checksum}"), requests
        server.shutdown()


def test_download_is_opt_in_verifies_the_checksum_and_happens_once(
    served, own_cache, tmp_path, capsys
):
    source, requests = served
    assert pipelines.load(*source).count("train") == 1200
    assert requests == []
    with pytest.raises(UserError, match=r"Could not download.*does not match"):
        pipelines.load(*source, "dataset.download=true", f"dataset.checksum=sha256:{'0' * 64}")
    for root in ("null", "null", tmp_path / "new"):
        pipe = load("cifar", root, *source, "dataset.download=true")
        assert pipe.count("train") == 40
    assert len(requests) == 2
    assert "100%" in capsys.readouterr().err
