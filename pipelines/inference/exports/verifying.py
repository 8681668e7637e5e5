"""An export counts as done only once its own runtime gives what `predict` does."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np
from PIL import Image

from pipelines.core import Batch, UserError
from pipelines.core.runtime import held_stderr
from pipelines.inference.serving import Server
from pipelines.loading.preprocessing import framed
from pipelines.output_types.base import Serve

ODD_SIZE = (67, 93)


@contextmanager
def converting(format_name: str) -> Iterator[None]:
    with held_stderr(), redirect_stdout(None):
        try:
            yield
            return
        except (UserError, OSError):
            raise
        except Exception as error:  # converters and runtimes have no one type for these
            failure = error
    cause = str(failure).strip().partition("\n")[0].rpartition("error: ")[2][:400]
    raise UserError(
        f"{format_name} cannot hold this model ({cause}). format=savedmodel holds any."
    ) from failure


def require_agreement(run: Serve, server: Server, format_name: str) -> None:
    """On made-up inputs, as a run may have been parted from its data."""
    examples = [_example(server, np.random.default_rng(seed)) for seed in range(2)]
    batch = {name: np.stack([each[name] for each in examples]) for name in server.inputs}
    if "images" in batch:
        how = server.loader, server.frame
        batch["images"] = np.stack([framed(image, *how)[0] for image in batch["images"]])
    if raster := server.task.schema.raster:
        batch["images"] = np.ascontiguousarray(batch["images"][..., raster.places_in_file])
    with converting(format_name):
        found = run(**batch)
    reference = server.on_cpu()  # where the export has just run
    for row, example in enumerate(examples):
        exported = {name: output[row] for name, output in found.items()}
        if name := server.output_type.differing_output(exported, reference(**example)):
            raise UserError(
                f"In {format_name}, this model's `{name}` differs from `predict`'s, so nothing is "
                "exported. format=savedmodel holds any model as it is."
            )


def _example(server: Server, random: np.random.Generator) -> Batch:
    example: Batch = {}
    for name, spec in ((k, v) for k, v in server.inputs.items() if k != "images"):
        values = np.asarray(random.normal(size=spec.shape[1:]) * spec.dtype.is_floating)
        example[name] = values.astype(spec.dtype.name)
    if "images" in server.inputs:
        # At the size that the export takes, since points and masks come at their image's.
        height, width = server.frame.size if server.frame else ODD_SIZE
        blobs = random.integers(0, 256, (server.inputs["images"].shape[-1], 6, 6), np.uint8)
        planes = (Image.fromarray(each).resize((width, height)) for each in blobs)
        image = np.dstack(list(map(np.asarray, planes)))
        if raster := server.task.schema.raster:
            values = raster.black + (image + 0.5) / 256 * np.subtract(raster.white, raster.black)
            image = values.astype(np.float32)
        example["images"] = server.loader.fit(image) if server.task.is_dense else image
    return example
