"""Running a model on several images at once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pipelines.core import Batch
from pipelines.standalone.model import Model, Prepared

MAX_BATCH_PIXELS = 1024**2  # A network's memory grows with the pixels that it gets at once.


def predict_batch(model: Model, images: Sequence[Prepared]) -> list[Batch]:
    """Return a prediction for each image. The network gets those of one size together."""
    indices_by_shapes = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_shapes[tuple(map(np.shape, image.inputs.values()))].append(index)

    predictions = {}
    for shapes, indices in indices_by_shapes.items():
        pixel_count = max(int(np.prod(shape[:2])) for shape in shapes)
        batch_size = max(1, MAX_BATCH_PIXELS // pixel_count)
        for start in range(0, len(indices), batch_size):
            batch_indices = indices[start : start + batch_size]
            batch_outputs = model.run_batch([images[index] for index in batch_indices])
            for index, outputs in zip(batch_indices, batch_outputs, strict=True):
                predictions[index] = model.to_original(outputs, images[index].placement)
    return [predictions[index] for index in range(len(images))]
