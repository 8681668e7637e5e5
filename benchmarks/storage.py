"""Time and memory with tables, shards and an object store. Linux only.

python benchmarks/storage.py table|parquet|tar|shards|store [FOLDER_OF_JPEGS]
"""

import io
import itertools
import multiprocessing
import os
import shutil
import statistics
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from growth import linked_list, megabytes
from PIL import Image

import pipelines
from pipelines.commands import main
from pipelines.core import runtime

UNCACHED = ("loader.cache=false", "dataset.val_fraction=0", "batch_size=32")
LATENCY = 0.02


def in_a_process(function: Callable, *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def first_batch(dataset: str, root: Path, about: str) -> None:
    runtime.import_tensorflow()
    before, started = megabytes(), time.perf_counter()
    next(
        iter(
            pipelines.load(f"dataset={dataset}", f"dataset.root={root}", *UNCACHED).batches("train")
        )
    )
    seconds, added = time.perf_counter() - started, megabytes("VmHWM") - before
    print(f"{about}: first batch after {seconds:.1f} s, with a peak of {added:.0f} MB more")


def table(folder: Path) -> None:
    rows = linked_list(folder).read_text().replace(".jpg ", ",")
    (folder / "train.txt").unlink()
    (folder / "train.csv").write_text(f"id,label\n{rows}")
    in_a_process(first_batch, "image_table", folder, "1,300,000 rows")


def noisy_jpegs(count: int) -> list[bytes]:
    """Of 100 kB, each with its own tail so that no format can store one for all."""
    pixels, buffer = (
        np.random.default_rng(0).integers(0, 256, (408, 408, 3), np.uint8),
        io.BytesIO(),
    )
    Image.fromarray(pixels).save(buffer, "JPEG")
    return [buffer.getvalue() + os.urandom(8) for _ in range(count)]


def parquet(folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for count in (1000, 10_000):
        columns = {
            "image": [{"bytes": each} for each in noisy_jpegs(count)],
            "label": np.arange(count) % 10,
        }
        pq.write_table(pa.table(columns), path := folder / "train.parquet", 100, compression="none")
        in_a_process(first_batch, "image_table", folder, f"{path.stat().st_size / 1e6:,.0f} MB")


def write_tar(path: Path, images: list[bytes]) -> None:
    with tarfile.open(path, "w") as archive:
        for number, image in enumerate(images):
            for ending, data in (("jpg", image), ("cls", b"%d" % (number % 2))):
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def tar(folder: Path) -> None:
    for count in (1000, 10_000):
        write_tar(path := folder / "train-0.tar", noisy_jpegs(count))
        in_a_process(first_batch, "image_shards", folder, f"{path.stat().st_size / 1e6:,.0f} MB")


def class_folders(folder: Path, count: int) -> Path:
    photographs = itertools.cycle(sorted(Path(sys.argv[2]).iterdir()))
    for number, path in zip(range(count), photographs, strict=False):
        (folder / f"loose/train/{number % 2}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"loose/train/{number % 2}/{number}.jpg")
    return folder / "loose"


def shards(folder: Path) -> None:
    loose = class_folders(folder, 500)
    main(["prepare", "dataset=image_shards", f"input={loose}", f"output={folder}/records"])
    (folder / "tar").mkdir()
    write_tar(folder / "tar/train-0.tar", [path.read_bytes() for path in loose.rglob("*.jpg")])
    roots = {"loose": "image_folder", "records": "image_shards", "tar": "image_shards"}
    pipes = {
        k: pipelines.load(f"dataset={v}", f"dataset.root={folder / k}", *UNCACHED)
        for k, v in roots.items()
    }
    rates = {name: [] for name in roots}
    for name in [*roots] * 6:
        batches, started = pipes[name].batches("train", epochs=2), time.perf_counter()
        rates[name].append(
            sum(len(each["image"]) for each in batches) / (time.perf_counter() - started)
        )
    medians = {name: statistics.median(found[1:]) for name, found in rates.items()}
    for name, rate in medians.items():
        print(f"{name}: {rate:,.0f} images a second, {rate / medians['loose']:.2f} of loose")


def serve_slowly(root: Path, ports: multiprocessing.Queue) -> None:
    """Just enough of S3. moto would spend more of the same cores than the loader does."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    files = {
        f"/bucket/{path.relative_to(root.parent)}": path.read_bytes()
        for path in root.rglob("*.jpg")
    }
    entries = "".join(
        f"<Contents><Key>{name[8:]}</Key><Size>{len(data)}</Size><ETag>1</ETag>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for name, data in files.items()
    )

    class Store(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            time.sleep(LATENCY)
            listing = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
            body = listing if "list-type" in self.path else files.get(self.path, b"")
            self.send_response_only(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Store)
    ports.put(server.server_port)
    server.serve_forever()


def store(folder: Path) -> None:
    """From `load` to the end of the first epoch, with the download in it."""
    loose, ports = class_folders(folder, 3000), multiprocessing.Queue()
    multiprocessing.Process(target=serve_slowly, args=(loose, ports), daemon=True).start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{ports.get()}",
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_EC2_METADATA_DISABLED="true",
    )
    seconds = {loose: [], "s3://bucket/loose": []}
    for turn, root in enumerate([*seconds] * 4):
        os.environ["PIPELINES_CACHE_DIR"], started = f"{folder}/cache{turn}", time.perf_counter()
        pipe = pipelines.load("dataset=image_folder", f"dataset.root={root}", *UNCACHED)
        assert sum(len(each["image"]) for each in pipe.batches("train", epochs=1)) == 3000
        seconds[root].append(time.perf_counter() - started)
    local, remote = (statistics.median(found[1:]) for found in seconds.values())
    print(f"local {local:.1f} s, store {remote:.1f} s: {local / remote:.2f} of the local rate")


if __name__ == "__main__":
    measures = {each.__name__: each for each in (table, parquet, tar, shards, store)}
    if sys.argv[1:2] not in ([name] for name in measures):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PIPELINES_CACHE_DIR"] = f"{scratch}/cache"
        (data := Path(scratch, "data")).mkdir()
        measures[sys.argv[1]](data)
