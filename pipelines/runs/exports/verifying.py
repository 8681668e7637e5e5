"""An export counts as done only once its own runtime gives what `predict` does."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np
from PIL import Image

from pipelines.core import Batch, UserError
from pipelines.core.runtime import held_stderr
from pipelines.loading.preprocessing import framed
from pipelines.runs.serving import Server
from pipelines.tasks.predictions import Serve

ODD_SIZE = (67, 93)
TOLERANCE = 1e-3
BEST_BOXES = 20
AGREEING = 0.995  # a mask's pixel may lie just between two classes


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
        how = server.dataset, server.frame
        batch["images"] = np.stack([framed(image, *how)[0] for image in batch["images"]])
    if raster := server.task.schema.raster:
        batch["images"] = np.ascontiguousarray(batch["images"][..., raster.places_in_file])
    with converting(format_name):
        found = run(**batch)
    reference = server.on_cpu()  # where the export has just run
    for row, example in enumerate(examples):
        own, wanted = {name: each[row] for name, each in found.items()}, reference(**example)
        if "candidates" in wanted:
            own, wanted = _boxes_in_order(own, wanted)
        for name, expected in wanted.items():
            if not _agree(own[name], expected, is_exact=name == "mask"):
                raise UserError(
                    f"In {format_name}, this model's `{name}` differs from `predict`'s, so nothing "
                    "is exported. format=savedmodel holds any model as it is."
                )


def _boxes_in_order(found: Batch, expected: Batch) -> tuple[Batch, Batch]:
    """Boxes of nearly one score may change places, so each of the best meets its nearest.

    Made-up images may have no box that passes the threshold, and so the candidates count too.
    """

    def final(own: Batch) -> np.ndarray:
        return np.column_stack([own["boxes"], own["scores"], own["labels"]])

    pairs = {"boxes": (final(found), final(expected))}
    pairs["candidates"] = found["candidates"], expected["candidates"]
    ours, theirs = {}, {}
    for name, (own, wanted) in pairs.items():
        scale = np.append([max(1, wanted[:, :4].max())] * 4, [1, 1])
        own, wanted = own / scale, wanted[:BEST_BOXES] / scale
        gaps = np.abs(own - wanted[:, None]).max(axis=2)
        # A few may lie just at the threshold, or at the overlap that suppresses them.
        rows = np.argsort(gaps.min(axis=1))[: math.ceil(0.8 * len(wanted))]
        ours[name], theirs[name] = own[gaps.argmin(axis=1)[rows]], wanted[rows]
    return ours, theirs


def _agree(found: np.ndarray, expected: np.ndarray, is_exact: bool) -> bool:
    if found.shape != expected.shape:
        return False
    gaps = np.abs(found.astype(float) - expected)
    if expected.dtype.kind == "f":
        return bool(gaps.max() <= TOLERANCE * max(1, np.abs(expected).max()))
    return bool(np.mean(gaps <= (0 if is_exact else 1)) >= AGREEING)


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
        example["images"] = server.dataset.fit(image) if server.task.is_dense else image
    return example
