"""The one place where a loaded example is checked against its fields' specs."""

from dataclasses import replace

import numpy as np

from pipelines.core.errors import DataError
from pipelines.core.schema import Schema
from pipelines.datasets.source import Example, Source


def validated(source: Source, schema: Schema) -> Source:
    images = {name: schema.fields[name] for name in schema.images}
    first = schema.images[0]

    def load(number: int) -> Example:
        # A subclass's `fit` may give tensors.
        example = {name: np.asarray(value) for name, value in source.load(number).items()}
        for name in (*images, *schema.shapes):
            if name not in example:
                raise _wrong(f"it has no field {name}, only {', '.join(example)}.")
        for name, spec in images.items():
            image = example[name] = _as_pixels(example[name], name, spec.channels)
            sides = image.shape[:2], example[first].shape[:2]
            scales = spec.scale, images[first].scale
            if any(
                a % scales[0] or a * scales[1] != b * scales[0] for a, b in zip(*sides, strict=True)
            ):
                (h, w), (first_h, first_w) = sides
                raise _wrong(
                    f"{name} is {w}x{h} and {first} is {first_w}x{first_h}, but their fields "
                    "declare the scales {} and {}. See FieldSpec's `scale`.".format(*scales)
                )
        for name, shape in schema.shapes.items():
            if example[name].shape not in (shape, (np.prod(shape),)):
                raise _wrong(f"{name} has the shape {example[name].shape}, not {shape}.")
            example[name] = example[name].reshape(shape)
        return example

    return replace(source, load=load)


def _as_pixels(image: np.ndarray, name: str, channels: int | None) -> np.ndarray:
    shaped = image[..., None] if image.ndim == 2 else image
    if shaped.shape[2:] != (channels,) or not shaped.size:
        raise _wrong(f"{name} has the shape {image.shape}, not [height, width, {channels}].")
    pixels = shaped.astype(np.uint8, copy=False)
    if pixels is not shaped and not np.array_equal(pixels, shaped):
        raise _wrong(f"{name} is {image.dtype} from {image.min()} to {image.max()}, not uint8.")
    return pixels


def _wrong(cause: str) -> DataError:
    return DataError(cause, kind="not as declared")
