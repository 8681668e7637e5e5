"""Measure time and memory with tables, shards and an object store. Linux only.

python benchmarks/storage.py table|parquet|tar|shards|store [FOLDER_OF_JPEGS]

`shards` and `store` need the folder of JPEGs.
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
from growth import read_memory_mb, write_long_list
from PIL import Image

import pipelines
from pipelines.commands import main as run_command
from pipelines.core import runtime

UNCACHED = ("loader.cache=false", "dataset.val_fraction=0", "batch_size=32")
STORE_LATENCY_SECONDS = 0.02
STORE_IMAGE_COUNT = 3000


def run_in_new_process(function: Callable, *arguments: object) -> None:
    """Call a function in a new process, so that its peak memory is its own, and wait for it."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def measure_first_batch(dataset: str, root: Path, description: str) -> None:
    """Print the time and the extra memory to get a dataset's first batch, after the imports."""
    runtime.import_tensorflow()

    initial_mb = read_memory_mb()
    start_time = time.perf_counter()
    pipe = pipelines.load(f"dataset={dataset}", f"dataset.root={root}", *UNCACHED)
    next(iter(pipe.batches("train")))
    seconds = time.perf_counter() - start_time

    added_mb = read_memory_mb("VmHWM") - initial_mb
    print(
        f"{description}: first batch after {seconds:.1f} s, with a peak of {added_mb:.0f} MB more"
    )


def measure_table(folder: Path) -> None:
    """Print the cost of the first batch from a CSV of 1.3 million image ids."""
    list_path = write_long_list(folder)
    rows = list_path.read_text().replace(".jpg ", ",")
    list_path.unlink()
    (folder / "train.csv").write_text(f"id,label\n{rows}")
    run_in_new_process(measure_first_batch, "image_table", folder, "1,300,000 rows")


def make_noise_jpegs(count: int) -> list[bytes]:
    """Return JPEGs of 100 kB, each with its own last bytes so that no format can deduplicate it."""
    pixels = np.random.default_rng(0).integers(0, 256, (408, 408, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG")
    return [buffer.getvalue() + os.urandom(8) for _ in range(count)]


def format_file_size(path: Path) -> str:
    """Return a file's size as text, such as "1,000 MB"."""
    return f"{path.stat().st_size / 1e6:,.0f} MB"


def measure_parquet(folder: Path) -> None:
    """Print the cost of the first batch from Parquet files that hold 100 MB and 1 GB of images."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / "train.parquet"
    for count in (1000, 10_000):
        columns = {
            "image": [{"bytes": jpeg} for jpeg in make_noise_jpegs(count)],
            "label": np.arange(count) % 10,
        }
        pq.write_table(pa.table(columns), path, row_group_size=100, compression="none")
        run_in_new_process(measure_first_batch, "image_table", folder, format_file_size(path))


def write_tar(path: Path, jpegs: list[bytes]) -> None:
    """Write JPEGs as a WebDataset tar, with two alternating classes."""
    with tarfile.open(path, "w") as archive:
        for index, jpeg in enumerate(jpegs):
            label = str(index % 2).encode()
            for extension, contents in (("jpg", jpeg), ("cls", label)):
                member = tarfile.TarInfo(f"{index}.{extension}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))


def measure_tar(folder: Path) -> None:
    """Print the cost of the first batch from tar files of 100 MB and 1 GB."""
    path = folder / "train-0.tar"
    for count in (1000, 10_000):
        write_tar(path, make_noise_jpegs(count))
        run_in_new_process(measure_first_batch, "image_shards", folder, format_file_size(path))


def write_class_folders(root: Path, count: int) -> None:
    """Fill two class folders with `count` copies of the JPEGs in the command line's folder."""
    source_paths = itertools.cycle(sorted(Path(sys.argv[2]).iterdir()))
    for index, source_path in enumerate(itertools.islice(source_paths, count)):
        class_dir = root / "train" / str(index % 2)
        class_dir.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, class_dir / f"{index}.jpg")


def measure_shards(folder: Path) -> None:
    """Print the loading rate of the same images as loose files, as TFRecords and in a tar."""
    loose_dir = folder / "loose"
    write_class_folders(loose_dir, 500)
    run_command(
        ["prepare", "dataset=image_shards", f"input={loose_dir}", f"output={folder}/records"]
    )
    (folder / "tar").mkdir()
    write_tar(folder / "tar/train-0.tar", [path.read_bytes() for path in loose_dir.rglob("*.jpg")])

    datasets = {"loose": "image_folder", "records": "image_shards", "tar": "image_shards"}
    pipes = {
        name: pipelines.load(f"dataset={dataset}", f"dataset.root={folder / name}", *UNCACHED)
        for name, dataset in datasets.items()
    }
    rates_by_name = {name: [] for name in pipes}
    for _ in range(6):
        for name, pipe in pipes.items():
            batches = pipe.batches("train", epochs=2)
            start_time = time.perf_counter()
            image_count = sum(len(batch["image"]) for batch in batches)
            rates_by_name[name].append(image_count / (time.perf_counter() - start_time))

    # The first round is a warm-up.
    medians = {name: statistics.median(rates[1:]) for name, rates in rates_by_name.items()}
    for name, rate in medians.items():
        print(f"{name}: {rate:,.0f} images a second, {rate / medians['loose']:.2f} of loose")


def serve_slow_store(root: Path, port_queue: multiprocessing.Queue) -> None:
    """Serve a folder's JPEGs forever as a minimal S3 bucket with latency, and report the port.

    moto is not used, because it would take more CPU time from the same cores than the loader does.
    """
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    contents_by_key = {
        str(path.relative_to(root.parent)): path.read_bytes() for path in root.rglob("*.jpg")
    }
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>{len(contents)}</Size><ETag>1</ETag>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for key, contents in contents_by_key.items()
    )

    class StoreHandler(BaseHTTPRequestHandler):
        """A handler of S3's requests to list the bucket, and to get an object or its size."""

        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(STORE_LATENCY_SECONDS)
            listing = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
            if "list-type" in self.path:
                body = listing
            else:
                body = contents_by_key.get(self.path.removeprefix("/bucket/"), b"")

            self.send_response_only(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), StoreHandler)
    port_queue.put(server.server_port)
    server.serve_forever()


def measure_store(folder: Path) -> None:
    """Print the time from `load` to the end of the first epoch, from disk and from a slow store.

    The store's time includes the download.
    """
    loose_dir = folder / "loose"
    write_class_folders(loose_dir, STORE_IMAGE_COUNT)

    port_queue = multiprocessing.Queue()
    multiprocessing.Process(
        target=serve_slow_store, args=(loose_dir, port_queue), daemon=True
    ).start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port_queue.get()}",
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_EC2_METADATA_DISABLED="true",
    )

    roots = {"local": str(loose_dir), "store": "s3://bucket/loose"}
    seconds = {name: [] for name in roots}
    for round_index in range(4):
        for name, root in roots.items():
            # With a new cache, each round downloads the images again.
            os.environ["PIPELINES_CACHE_DIR"] = f"{folder}/cache-{name}-{round_index}"
            start_time = time.perf_counter()
            pipe = pipelines.load("dataset=image_folder", f"dataset.root={root}", *UNCACHED)
            image_count = sum(len(batch["image"]) for batch in pipe.batches("train", epochs=1))
            assert image_count == STORE_IMAGE_COUNT
            seconds[name].append(time.perf_counter() - start_time)

    # The first round is a warm-up.
    local_seconds = statistics.median(seconds["local"][1:])
    store_seconds = statistics.median(seconds["store"][1:])
    print(
        f"local {local_seconds:.1f} s, store {store_seconds:.1f} s: "
        f"{local_seconds / store_seconds:.2f} of the local rate"
    )


MEASUREMENTS = {
    "table": measure_table,
    "parquet": measure_parquet,
    "tar": measure_tar,
    "shards": measure_shards,
    "store": measure_store,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in MEASUREMENTS:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PIPELINES_CACHE_DIR"] = f"{scratch}/cache"
        data_dir = Path(scratch, "data")
        data_dir.mkdir()
        MEASUREMENTS[sys.argv[1]](data_dir)
