"""`pipelines embed`: each image's pooled features, from a trained run or a pretrained network."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.lib import format as npy

from pipelines.core import FieldSpec, Frame, UserError, parallel
from pipelines.data import bands
from pipelines.datasets import Dataset
from pipelines.inference.dataset_inputs import list_dataset_images
from pipelines.inference.inputs import InputReader, list_inputs
from pipelines.inference.trained import TrainedModel
from pipelines.io import storage
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.loading.preprocessing import preprocess_image
from pipelines.models import Backbone
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.output_types.base import NamedInputs
from pipelines.runs.experiment import Experiment
from pipelines.tracking.embeddings_page import (
    MAX_SHOWN_IMAGES,
    ShownImage,
    make_thumbnail,
    write_embeddings_page,
)
from pipelines.transforms.normalization import from_pixels

EMBEDDINGS_FILE = "embeddings.npy"


@dataclass
class Embedder:
    """Computes a backbone's pooled features for images, and writes them to files."""

    experiment: Experiment
    backbone: keras.Model  # It has an output named `pooled`.
    spec: FieldSpec  # of the input image
    frame: Frame | None
    title: str
    dataset: Dataset

    @classmethod
    def from_run(cls, model: TrainedModel) -> "Embedder":
        """Return an embedder that uses a trained run's backbone. Raise UserError if it has none."""
        task = model.build_task()
        backbone = task.get_pooling_backbone()
        if backbone is None:
            raise UserError("This run's network pools no features. Omit run= to use DINOv2.")
        model.load_weights(task)

        schema = model.schema
        frame = model.dataset.frame(lambda: schema.fixed_size)
        spec = schema.fields[schema.image_names[0]]
        return cls(model.experiment, backbone, spec, frame, model.run.path.name, model.dataset)

    @classmethod
    def from_pretrained(cls, experiment: Experiment, model: Backbone, inputs: Any) -> "Embedder":
        """Return an embedder that uses a pretrained network, with no run.

        If the inputs are rasters, they are normalized with statistics of the inputs themselves.
        """
        dataset = experiment.build_dataset()
        files = [file for _, file in _list_inputs(inputs, dataset, ())]
        dataset = bands.configure_for_files(dataset, files)
        model = model.adapt_to_raster(dataset.raster)
        frame = dataset.frame(lambda: (1, 1))
        spec = dataset.loading_parts.images.input_spec

        height, width = frame.size if frame else (None, None)
        images = keras.Input((height, width, spec.channels))
        backbone = keras.Model(images, model.outputs(images))
        model.load_pretrained(backbone)
        title = getattr(model, "name", type(model).__name__)
        return cls(experiment, backbone, spec, frame, title, dataset)

    def write(self, folder: Path, inputs: Any, overrides: Sequence[str]) -> int:
        """Write embeddings.npy, embeddings.csv and embeddings.html. Return the number of rows.

        Each row is written as soon as it is computed, so they need not all fit in memory.
        """
        dataset = self.dataset
        compute_embedding = self._trace_backbone()
        named_inputs = _list_inputs(inputs, dataset, overrides)
        decoder = dataset.loading_parts.images.get_decoder()
        reader = InputReader(len(named_inputs), decoder, self.experiment.loader)
        thumbnail_every = math.ceil(len(named_inputs) / MAX_SHOWN_IMAGES)

        def embed_input(index: int) -> tuple[np.ndarray, str | None] | None:
            """Return an input's embedding and any thumbnail, or None if the input is skipped."""
            decoded = reader.read(*named_inputs[index])
            if decoded is None:
                return None
            pixels, _ = decoded

            thumbnail = None
            if index % thumbnail_every == 0:
                display_pixels = dataset.raster.to_rgb(pixels) if dataset.raster else pixels
                thumbnail = make_thumbnail(to_pillow(display_pixels))
            framed_pixels, _ = preprocess_image(pixels, dataset.loading_parts.images, self.frame)
            return compute_embedding(framed_pixels), thumbnail

        shown_images: list[ShownImage] = []
        count = 0

        def write_embeddings(npy_file: Any) -> Iterator[Sequence[object]]:
            """Append each embedding to the .npy file, and yield the rows of the CSV file."""
            nonlocal count
            yield "row", "path"
            results = parallel.map_with_progress(embed_input, range(len(named_inputs)), "Embedding")
            for (name, _), result in zip(named_inputs, results, strict=True):
                if result is None:
                    continue
                embedding, thumbnail = result
                npy_file.write(embedding.tobytes())
                if thumbnail:
                    shown_images.append(ShownImage(name, embedding, thumbnail))
                yield count, name
                count += 1

        num_features = self.backbone.output["pooled"].shape[-1]
        header = {"descr": "<f4", "fortran_order": False}
        with storage.open_atomic_file(folder / EMBEDDINGS_FILE) as file:
            npy.write_array_header_1_0(file, header | {"shape": (0, num_features)})
            write_csv(folder / "embeddings.csv", write_embeddings(file))
            # NumPy pads a header so that the first axis can grow, so it can be rewritten in place.
            file.seek(0)
            npy.write_array_header_1_0(file, header | {"shape": (count, num_features)})
        write_embeddings_page(folder, self.title, shown_images, count)
        return count

    def _trace_backbone(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from framed pixels of [height, width, channels] to their features."""

        def compute_features(pixels: tf.Tensor) -> tf.Tensor:
            """Return the backbone's pooled feature vector for one preprocessed image."""
            with use_fast_cpu_convolutions(not tf.config.get_visible_devices("GPU")):
                images = from_pixels(pixels[None], self.spec)
                return self.backbone(images, training=False)["pooled"][0]

        pixels_spec = tf.TensorSpec(self.backbone.input_shape[1:], self.spec.pixel_type)
        traced = tf.function(compute_features).get_concrete_function(pixels_spec)
        return lambda pixels: traced(tf.constant(pixels)).numpy()


def _list_inputs(inputs: Any, dataset: Dataset, overrides: Sequence[str]) -> NamedInputs:
    """Return the name and source of every image in the inputs, by the dataset's conventions."""
    decoder = dataset.loading_parts.images.get_decoder()
    return list_inputs(inputs, decoder, partial(list_dataset_images, dataset, overrides))
