"""`pipelines embed`: each image's pooled features, from a trained run or a pretrained network."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.lib import format as npy

from pipelines.core import FieldSpec, Frame, UserError, parallel
from pipelines.data import bands
from pipelines.datasets import Dataset
from pipelines.inference.embedding_review import write_review
from pipelines.inference.inputs import InputReader
from pipelines.inference.labelled_images import LabelledImages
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
    MAX_MAPPED_IMAGES,
    make_thumbnail,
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
    def from_pretrained(
        cls, experiment: Experiment, model: Backbone, inputs: NamedInputs
    ) -> "Embedder":
        """Return an embedder that uses a pretrained network, with no run.

        If the inputs are rasters, they are normalized with statistics of the inputs themselves.
        """
        dataset = experiment.build_dataset()
        dataset = bands.configure_for_files(dataset, [file for _, file in inputs])
        model = model.adapt_to_raster(dataset.raster)
        frame = dataset.frame(lambda: (1, 1))
        spec = dataset.loading_parts.images.input_spec

        height, width = frame.size if frame else (None, None)
        images = keras.Input((height, width, spec.channels))
        backbone = keras.Model(images, model.outputs(images))
        model.load_pretrained(backbone)
        title = getattr(model, "name", type(model).__name__)
        return cls(experiment, backbone, spec, frame, title, dataset)

    def write(self, folder: Path, images: LabelledImages) -> int:
        """Write the embeddings, their tables and their page. Return the number of rows."""
        decoder = self.dataset.loading_parts.images.get_decoder()
        reader = InputReader(len(images.inputs), decoder, self.experiment.loader)
        indices, thumbnails = self._write_embeddings(folder, images.inputs, reader)
        names = [images.inputs[index][0] for index in indices]
        labels = [images.labels[index] for index in indices]
        rows = zip(range(len(names)), names, labels, strict=True)
        write_csv(folder / "embeddings.csv", [("row", "path", "label"), *rows])

        def get_thumbnail(row: int) -> str:
            """Return a row's thumbnail. An image that is not on the map is read again."""
            if row in thumbnails:
                return thumbnails[row]
            decoded = reader.read(*images.inputs[indices[row]])
            return self._make_thumbnail(decoded[0]) if decoded else ""

        embeddings = np.load(folder / EMBEDDINGS_FILE, mmap_mode="r")
        write_review(folder, self.title, embeddings, names, labels, list(thumbnails), get_thumbnail)
        return len(indices)

    def _write_embeddings(
        self, folder: Path, inputs: NamedInputs, reader: InputReader
    ) -> tuple[list[int], dict[int, str]]:
        """Write embeddings.npy. Return each row's index in `inputs`, and the map's thumbnails.

        Each row is written as soon as it is computed, so they need not all fit in memory.
        """
        compute_embedding = self._trace_backbone()
        loader = self.dataset.loading_parts.images
        thumbnail_every = math.ceil(len(inputs) / MAX_MAPPED_IMAGES)

        def embed_input(index: int) -> tuple[np.ndarray, str | None] | None:
            """Return an input's embedding and any thumbnail, or None if the input is skipped."""
            decoded = reader.read(*inputs[index])
            if decoded is None:
                return None
            pixels, _ = decoded
            thumbnail = self._make_thumbnail(pixels) if index % thumbnail_every == 0 else None
            framed_pixels, _ = preprocess_image(pixels, loader, self.frame)
            return compute_embedding(framed_pixels), thumbnail

        indices: list[int] = []
        thumbnails = {}  # by row
        num_features = self.backbone.output["pooled"].shape[-1]
        header = {"descr": "<f4", "fortran_order": False}
        with storage.open_atomic_file(folder / EMBEDDINGS_FILE) as file:
            npy.write_array_header_1_0(file, header | {"shape": (0, num_features)})
            results = parallel.map_with_progress(embed_input, range(len(inputs)), "Embedding")
            for index, result in enumerate(results):
                if result is None:
                    continue
                embedding, thumbnail = result
                file.write(embedding.tobytes())
                if thumbnail:
                    thumbnails[len(indices)] = thumbnail
                indices.append(index)
            # NumPy pads a header so that the first axis can grow, so it can be rewritten in place.
            file.seek(0)
            npy.write_array_header_1_0(file, header | {"shape": (len(indices), num_features)})
        return indices, thumbnails

    def _make_thumbnail(self, pixels: np.ndarray) -> str:
        """Return a thumbnail of a decoded image, as a data URL."""
        raster = self.dataset.raster
        return make_thumbnail(to_pillow(raster.to_rgb(pixels) if raster else pixels))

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
