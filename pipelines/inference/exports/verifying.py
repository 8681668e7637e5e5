"""Checking and timing an exported network. It is kept only if it agrees with the run's."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np
from PIL import Image

from pipelines.core import Batch, Size, UserError
from pipelines.core.parallel import describe_processor
from pipelines.core.runtime import silence_stderr
from pipelines.inference.graph import TaskGraph
from pipelines.loading.preprocessing import preprocess_image
from pipelines.standalone.runtimes import Network

# The height and width of the test image for a model that takes any size. No stride divides them.
ODD_IMAGE_SIZE = (67, 93)
EXPORT_TOLERANCE = (
    1e-3  # how far an export's outputs may be from its run's, relative to their range
)
LATENCY_IMAGE_SIZE = (512, 512)  # for a model that takes any size
MAX_TIMED_CALLS = 20
MAX_TIMED_SECONDS = 1


@contextmanager
def explain_conversion_errors(format_name: str) -> Iterator[None]:
    """Silence a converter's or runtime's output, and turn its errors into a UserError."""
    with silence_stderr(), redirect_stdout(None):
        try:
            yield
            return
        except (UserError, OSError):
            raise
        except Exception as error:  # Converters' and runtimes' errors have no common type.
            failure = error

    first_line = str(failure).strip().partition("\n")[0]
    cause = first_line.rpartition("error: ")[2][:400]
    raise UserError(
        f"{format_name} does not support this model ({cause}). "
        "format=savedmodel supports any model."
    ) from failure


def check_matches_predict(network: Network, graph: TaskGraph, format_name: str) -> None:
    """Raise UserError if an exported network's outputs differ from those of the run's.

    The inputs are random, because the run's data may no longer be available.
    """
    examples = [_make_random_example(graph, np.random.default_rng(seed)) for seed in range(2)]
    with explain_conversion_errors(format_name):
        batch_outputs = network(_build_export_batch(examples, graph))

    reference = graph.to_cpu()  # The export has just run on the CPU too.
    for index, example in enumerate(examples):
        if "images" in example:
            example |= reference.prepare(example["images"])[0]
        expected = reference.run({name: value[None] for name, value in example.items()})
        differences = graph.output_type.measure_differences(
            {name: values[index] for name, values in batch_outputs.items()},
            {name: values[0] for name, values in expected.items()},
        )
        for name, difference in differences.items():
            if difference > EXPORT_TOLERANCE:
                raise UserError(
                    f"In {format_name}, this model's `{name}` differs from `predict`'s, so nothing "
                    "is exported. format=savedmodel stores any model unchanged."
                )


def measure_latency(network: Network, graph: TaskGraph) -> dict[str, Any]:
    """Time an exported network on a batch of one, and return the median with the conditions."""
    example = _make_random_example(graph, np.random.default_rng(0), LATENCY_IMAGE_SIZE)
    batch = _build_export_batch([example], graph)
    network(batch)  # The first call also allocates memory.

    durations: list[float] = []
    while len(durations) < MAX_TIMED_CALLS and sum(durations) < MAX_TIMED_SECONDS:
        start = time.perf_counter()
        network(batch)
        durations.append(time.perf_counter() - start)
    return {
        "milliseconds": round(1000 * statistics.median(durations), 2),
        "image_size": batch["images"].shape[1:3] if "images" in batch else None,
        "hardware": describe_processor(),
    }


def _build_export_batch(examples: list[Batch], graph: TaskGraph) -> Batch:
    """Stack examples into a batch as an export takes it: framed, and with a file's bands."""
    batch = {name: np.stack([example[name] for example in examples]) for name in graph.input_specs}
    if "images" in batch:
        loader, frame = graph.image_loader, graph.frame
        framed = [preprocess_image(image, loader, frame)[0] for image in batch["images"]]
        batch["images"] = np.stack(framed)
    if raster := graph.task.schema.raster:
        batch["images"] = np.ascontiguousarray(batch["images"][..., raster.channels_by_file_band])
    return batch


def _make_random_example(
    graph: TaskGraph, rng: np.random.Generator, unframed_size: Size = ODD_IMAGE_SIZE
) -> Batch:
    """Return one example's inputs: a random image, random floats, and zeros for any integers."""
    example: Batch = {}
    for name, spec in graph.input_specs.items():
        if name != "images":
            values = np.asarray(rng.normal(size=spec.shape[1:]))
            if not spec.dtype.is_floating:
                values = np.zeros_like(values)
            example[name] = values.astype(spec.dtype.name)
    if "images" in graph.input_specs:
        # It has the size that the export takes, since points and masks are in their image's pixels.
        image = make_random_pixels(graph, graph.frame.size if graph.frame else unframed_size, rng)
        example["images"] = graph.image_loader.fit(image) if graph.task.is_dense else image
    return example


def make_random_pixels(graph: TaskGraph, size: Size, rng: np.random.Generator) -> np.ndarray:
    """Return a decoded image of smooth random blobs, as [height, width, channels].

    A raster has missing values in one corner.
    """
    height, width = size
    num_channels = graph.input_specs["images"].shape[-1]
    small_planes = rng.integers(0, 256, (num_channels, 6, 6), np.uint8)
    planes = [np.asarray(Image.fromarray(plane).resize((width, height))) for plane in small_planes]
    image = np.dstack(planes)
    if raster := graph.task.schema.raster:
        values = raster.black + (image + 0.5) / 256 * np.subtract(raster.white, raster.black)
        values[: height // 8, : width // 4] = np.nan
        return values.astype(np.float32)
    return image
