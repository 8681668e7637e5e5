"""Measure an export's start-up and rate, the server under load, and the memory of a video.

    python benchmarks/shipping.py IMAGE_FOLDER [start] [folder] [server] [video]

IMAGE_FOLDER has photographs in class folders, on which `experiment=transfer` is trained. Run it on
an idle Linux machine. It needs the extras onnx, pretrained, serve and video.
"""

import http.client
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import onnxruntime
from PIL import Image

PIPELINES = [sys.executable, "-m", "pipelines"]
REPEATS = 3
FOLDER_SIZE = 800
LOAD_SECONDS = 10


def run(*command: object) -> tuple[float, float]:
    """Run a command quietly, and return its seconds and its peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def train_and_export(folder: Path, *overrides: str) -> Path:
    """Train a run in a folder, and return its ONNX export."""
    run(*PIPELINES, "train", f"hydra.run.dir={folder}", "logger=none", *overrides)
    run(*PIPELINES, "export", f"run={folder}", "format=onnx")
    return folder / "export"


def measure_start(export: Path, photo: Path) -> None:
    """Print the time to predict on one image, as a fraction of the time to import TensorFlow."""
    commands = {
        "import tensorflow": [sys.executable, "-c", "import tensorflow"],
        "pipelines predict": [*PIPELINES, "predict", f"run={export}", f"input={photo}"],
        "predict.py": [sys.executable, export / "predict.py", photo],
    }
    rounds = [[run(*command)[0] for command in commands.values()] for _ in range(2 * REPEATS + 1)]
    medians = np.median(rounds, axis=0)
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f} of the import")


def measure_folder(export: Path, photos: list[Path], scratch: Path) -> None:
    """Print the rate of the whole command on a folder, and that of onnxruntime on ready batches."""
    folder = scratch / "photos"
    folder.mkdir()
    for index in range(FOLDER_SIZE):
        photo = photos[index % len(photos)]
        (folder / f"{index}{photo.suffix}").write_bytes(photo.read_bytes())

    session = onnxruntime.InferenceSession(export / "model.onnx")
    _, *shape = session.get_inputs()[0].shape

    def measure_bare_rate(batch_size: int, image_count: int) -> float:
        """Return the images per second of onnxruntime alone, with its default settings."""
        images = np.random.default_rng(0).integers(0, 256, (batch_size, *shape), np.uint8)
        session.run(None, {"images": images})
        start = time.perf_counter()
        for _ in range(image_count // batch_size):
            session.run(None, {"images": images})
        return image_count / (time.perf_counter() - start)

    best_size = max((1, 4, 16, 32), key=lambda size: measure_bare_rate(size, 64))
    command = [*PIPELINES, "predict", f"run={export}", f"input={folder}", f"output={scratch}/out"]
    for _ in range(REPEATS):
        bare_rate = measure_bare_rate(best_size, FOLDER_SIZE)
        rate = FOLDER_SIZE / run(*command, "overwrite=true")[0]
        print(
            f"folder: {rate:.1f} images/s with start-up, {rate / bare_rate:.2f} of bare "
            f"onnxruntime's {bare_rate:.1f} at its best batch size, {best_size}"
        )


def measure_server(name: str, export: Path, photos: list[Path]) -> None:
    """Print the rate, the latency and the memory of a server, with 1 client and with 32."""
    contents = [photo.read_bytes() for photo in photos[:100]]
    command = [*PIPELINES, "serve", f"run={export}", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        port = int(re.findall(r"http://\S+:(\d+)", server.stdout.readline())[0])

        def send_until(deadline: float) -> list[float]:
            """Send one request after another, and return the seconds that each took."""
            connection = http.client.HTTPConnection("127.0.0.1", port)
            latencies: list[float] = []
            while (start := time.perf_counter()) < deadline:
                connection.request("POST", "/predict", contents[len(latencies) % len(contents)])
                response = connection.getresponse()
                assert response.read() and response.status == 200  # noqa: PT018
                latencies.append(time.perf_counter() - start)
            return latencies

        try:
            for clients in (1, 1, 32, 32, 32, 32):
                start = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    by_client = list(pool.map(send_until, [start + LOAD_SECONDS] * clients))
                latencies = 1000 * np.concatenate(by_client)
                status = Path(f"/proc/{server.pid}/status").read_text()
                memory = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024
                print(
                    f"server, {name}, {clients} client(s): "
                    f"{len(latencies) / (time.perf_counter() - start):.0f} requests/s, median "
                    f"{statistics.median(latencies):.1f} ms, 99th percentile "
                    f"{np.percentile(latencies, 99):.1f} ms, {memory:.0f} MB"
                )
        finally:
            server.terminate()


def measure_video(export: Path, photo: Path, scratch: Path) -> None:
    """Print the rate and the peak memory of `predict` with an overlay, on two lengths of video."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((1280, 720)))
    for count in (300, 3000):
        path = scratch / f"{count}.mp4"
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 30, {"preset": "ultrafast"})
            stream.height, stream.width = pixels.shape[:2]
            for index in range(count):
                frame = av.VideoFrame.from_ndarray(np.roll(pixels, index, 1), "rgb24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        options = f"input={path}", f"output={scratch}/video-{count}", "overlay=true"
        seconds, memory = run(*PIPELINES, "predict", f"run={export}", *options)
        print(f"video, {count} frames of 1280x720: {count / seconds:.0f} frames/s, {memory:.0f} MB")


def main(root: Path, parts: list[str]) -> None:
    """Train a small classifier and a linear probe, and measure the chosen parts."""
    photos = sorted(root.rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        small = train_and_export(scratch / "small", "dataset=cifar", "trainer.max_steps=20")
        if "start" in parts:
            measure_start(small, photos[0])
        if "video" in parts:
            measure_video(small, photos[0], scratch)
        if "server" in parts:
            measure_server("the default CIFAR model", small, photos)

        if {"folder", "server"} & set(parts):
            probe = train_and_export(
                scratch / "probe", "experiment=transfer", f"dataset.root={root}"
            )
        if "folder" in parts:
            measure_folder(probe, photos, scratch)
        if "server" in parts:
            measure_server("experiment=transfer", probe, photos)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or ["start", "folder", "server", "video"])
