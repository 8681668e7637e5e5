"""Checking an export: it is kept only if its own runtime gives the same outputs as `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np
from PIL import Image

from pipelines.core import Batch, UserError
from pipelines.core.runtime import silence_stderr
from pipelines.inference.serving import Server
from pipelines.loading.preprocessing import preprocess_image
from pipelines.output_types.base import ServeFn

# The height and width of the test image for a model that takes any size. No stride divides them.
ODD_IMAGE_SIZE = (67, 93)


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


def check_matches_predict(run_export: ServeFn, server: Server, format_name: str) -> None:
    """Raise UserError if an export's outputs differ from those of `predict`.

    The inputs are random, because the run's data may no longer be available.
    """
    examples = [_make_random_example(server, np.random.default_rng(seed)) for seed in range(2)]
    batch = {name: np.stack([example[name] for example in examples]) for name in server.input_specs}
    if "images" in batch:
        batch["images"] = np.stack(
            [
                preprocess_image(image, server.image_loader, server.frame)[0]
                for image in batch["images"]
            ]
        )
    if raster := server.task.schema.raster:
        batch["images"] = np.ascontiguousarray(batch["images"][..., raster.channels_by_file_band])
    with explain_conversion_errors(format_name):
        batch_outputs = run_export(**batch)

    reference = server.to_cpu()  # The export has just run on the CPU too.
    for index, example in enumerate(examples):
        outputs = {name: output[index] for name, output in batch_outputs.items()}
        differing_name = server.output_type.find_differing_output(outputs, reference(**example))
        if differing_name:
            raise UserError(
                f"In {format_name}, this model's `{differing_name}` differs from `predict`'s, so "
                "nothing is exported. format=savedmodel stores any model unchanged."
            )


def _make_random_example(server: Server, rng: np.random.Generator) -> Batch:
    """Return one example's inputs: a random image, random floats, and zeros for any integers."""
    example: Batch = {}
    for name, spec in server.input_specs.items():
        if name != "images":
            values = np.asarray(rng.normal(size=spec.shape[1:]))
            if not spec.dtype.is_floating:
                values = np.zeros_like(values)
            example[name] = values.astype(spec.dtype.name)
    if "images" in server.input_specs:
        example["images"] = _make_random_image(server, rng)
    return example


def _make_random_image(server: Server, rng: np.random.Generator) -> np.ndarray:
    """Return an image of smooth random blobs, as [height, width, channels].

    It has the size that the export takes, since points and masks are given in their image's pixels.
    """
    height, width = server.frame.size if server.frame else ODD_IMAGE_SIZE
    num_channels = server.input_specs["images"].shape[-1]
    small_planes = rng.integers(0, 256, (num_channels, 6, 6), np.uint8)
    planes = [np.asarray(Image.fromarray(plane).resize((width, height))) for plane in small_planes]
    image = np.dstack(planes)
    if raster := server.task.schema.raster:
        values = raster.black + (image + 0.5) / 256 * np.subtract(raster.white, raster.black)
        image = values.astype(np.float32)
    return server.image_loader.fit(image) if server.task.is_dense else image
