"""`pipelines embed`: each image's pooled features, from a trained run or a pretrained network."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.lib import format as npy

from pipelines.core import FieldSpec, Frame, UserError, parallel
from pipelines.data import bands
from pipelines.data.check import near_duplicates
from pipelines.data.check.near_duplicates import THUMBNAIL_SIZE
from pipelines.datasets import Dataset
from pipelines.inference.inputs import InputReader
from pipelines.inference.labelled_images import LabelledImages
from pipelines.inference.trained import TrainedModel
from pipelines.io import storage
from pipelines.io.decoding import Decoder
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.loading.preprocessing import preprocess_image
from pipelines.models import Backbone
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.models.pyramid import pad_to_stride
from pipelines.output_types.base import NamedInputs
from pipelines.runs.experiment import Experiment
from pipelines.tasks import Task
from pipelines.tracking.embeddings_page import (
    MAX_MAPPED_IMAGES,
    make_thumbnail,
)
from pipelines.transforms.normalization import from_pixels

EMBEDDINGS_FILE = "embeddings.npy"


@dataclass(frozen=True)
class EmbeddedImages:
    """The images that have an embedding. The arrays and lists have a row for each."""

    inputs: NamedInputs
    labels: list[str]
    embeddings: np.ndarray  # [images, features], on disk
    grey_thumbnails: np.ndarray  # for finding near copies
    uncertainties: np.ndarray  # NaN if they were not measured
    mapped_rows: list[int]  # the sample that the page's map shows
    get_thumbnail: Callable[[int], str]  # It returns a row's picture as a data URL.


def make_grey_thumbnail(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return the thumbnail by which near copies of a decoded image are found."""
    raster = dataset.raster
    return near_duplicates.make_thumbnail(raster.to_rgb(pixels) if raster else pixels)


@dataclass
class Embedder:
    """Computes a backbone's pooled features for images, and writes them to files."""

    experiment: Experiment
    backbone: keras.Model  # It has an output named `pooled`.
    spec: FieldSpec  # of the input image
    frame: Frame | None
    title: str
    dataset: Dataset
    stride: int = 1  # Images are padded to a multiple of this.

    @classmethod
    def from_run(cls, model: TrainedModel, task: Task) -> "Embedder":
        """Return an embedder that uses the backbone of a run's loaded task, or raise UserError."""
        backbone = task.get_pooling_backbone()
        if backbone is None:
            raise UserError("This run's network pools no features. Omit run= to use DINOv2.")

        schema = model.schema
        frame = None if task.is_dense else model.dataset.frame(lambda: schema.fixed_size)
        spec = schema.fields[schema.image_names[0]]
        title = model.run.path.name
        return cls(model.experiment, backbone, spec, frame, title, model.dataset, task.stride)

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

    def write(
        self,
        folder: Path,
        images: LabelledImages,
        measure_uncertainty: Callable[[np.ndarray], float | None] | None = None,
    ) -> EmbeddedImages:
        """Write embeddings.npy and embeddings.csv, and return the images that could be read.

        Each row is written as soon as it is computed, so they need not all fit in memory.
        """
        reader = InputReader(len(images.inputs), self.decoder, self.experiment.loader)
        compute_embedding = self._trace_backbone()
        loader = self.dataset.loading_parts.images
        count = len(images.inputs)
        grey_thumbnails = np.zeros((count, THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
        uncertainties = np.full(count, np.nan)
        thumbnails = {}

        def embed_input(index: int) -> np.ndarray | None:
            """Return an input's embedding, or None if it is skipped, and note all else about it."""
            decoded = reader.read(*images.inputs[index])
            if decoded is None:
                return None
            pixels, _ = decoded
            if index % math.ceil(count / MAX_MAPPED_IMAGES) == 0:
                thumbnails[index] = self._make_thumbnail(pixels)
            grey_thumbnails[index] = make_grey_thumbnail(pixels, self.dataset)
            if measure_uncertainty:
                uncertainties[index] = measure_uncertainty(pixels)
            return compute_embedding(preprocess_image(pixels, loader, self.frame)[0])

        results = parallel.map_with_progress(embed_input, range(count), "Embedding")
        indices = self._write_rows(folder / EMBEDDINGS_FILE, results)
        inputs = [images.inputs[index] for index in indices]
        labels = [images.labels[index] for index in indices]
        rows = ((row, inputs[row][0], label) for row, label in enumerate(labels))
        write_csv(folder / "embeddings.csv", [("row", "path", "label"), *rows])

        def get_thumbnail(row: int) -> str:
            """Return a row's thumbnail. An image that is not on the map is read again."""
            if indices[row] in thumbnails:
                return thumbnails[indices[row]]
            decoded = reader.read(*inputs[row])
            return self._make_thumbnail(decoded[0]) if decoded else ""

        return EmbeddedImages(
            inputs,
            labels,
            embeddings=np.load(folder / EMBEDDINGS_FILE, mmap_mode="r"),
            grey_thumbnails=grey_thumbnails[indices],
            uncertainties=uncertainties[indices],
            mapped_rows=[row for row, index in enumerate(indices) if index in thumbnails],
            get_thumbnail=get_thumbnail,
        )

    @property
    def decoder(self) -> Decoder:
        """The decoder of the input images."""
        return self.dataset.loading_parts.images.get_decoder()

    def _write_rows(self, path: Path, embeddings: Iterable[np.ndarray | None]) -> list[int]:
        """Write the embeddings that are not None to a .npy file, and return their positions."""
        indices = []
        num_features = self.backbone.output["pooled"].shape[-1]
        header = {"descr": "<f4", "fortran_order": False}
        with storage.open_atomic_file(path) as file:
            npy.write_array_header_1_0(file, header | {"shape": (0, num_features)})
            for index, embedding in enumerate(embeddings):
                if embedding is not None:
                    file.write(embedding.tobytes())
                    indices.append(index)
            # NumPy pads a header so that the first axis can grow, so it can be rewritten in place.
            file.seek(0)
            npy.write_array_header_1_0(file, header | {"shape": (len(indices), num_features)})
        return indices

    def _make_thumbnail(self, pixels: np.ndarray) -> str:
        """Return a thumbnail of a decoded image, as a data URL."""
        raster = self.dataset.raster
        return make_thumbnail(to_pillow(raster.to_rgb(pixels) if raster else pixels))

    def _trace_backbone(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from framed pixels of [height, width, channels] to their features."""

        def compute_features(pixels: tf.Tensor) -> tf.Tensor:
            """Return the backbone's pooled feature vector for one preprocessed image."""
            with use_fast_cpu_convolutions(not tf.config.get_visible_devices("GPU")):
                images = pad_to_stride(from_pixels(pixels[None], self.spec), self.stride)
                return self.backbone(images, training=False)["pooled"][0]

        pixels_spec = tf.TensorSpec(self.backbone.input_shape[1:], self.spec.pixel_type)
        traced = tf.function(compute_features).get_concrete_function(pixels_spec)
        return lambda pixels: traced(tf.constant(pixels)).numpy()
