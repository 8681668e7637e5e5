"""`embed`: each image's pooled features, from a trained run or a pretrained network."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.lib import format as npy

from pipelines.core import FieldSpec, Frame, UserError, parallel
from pipelines.data import bands
from pipelines.datasets import Dataset
from pipelines.inference.inputs import Inputs, named_inputs
from pipelines.inference.trained import TrainedModel
from pipelines.io import storage
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.loading.preprocessing import framed
from pipelines.models import Backbone
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.runs.experiment import Experiment
from pipelines.tracking.embeddings_page import MOST_SHOWN, thumbnail, write_embeddings_page
from pipelines.transforms.normalization import from_pixels

FILE = "embeddings.npy"


@dataclass
class Embedder:
    experiment: Experiment
    backbone: keras.Model  # which gives `pooled`
    spec: FieldSpec
    frame: Frame | None
    title: str
    dataset: Dataset

    @classmethod
    def of_run(cls, model: TrainedModel) -> "Embedder":
        task, schema = model.build_task(), model.schema
        if (backbone := task.pooling_backbone()) is None:
            raise UserError("This run's network pools no features. Leave run out to use DINOv2.")
        model.load_into(task)
        frame = model.dataset.frame(lambda: schema.fixed_size)
        spec = schema.fields[schema.images[0]]
        return cls(model.experiment, backbone, spec, frame, model.run.path.name, model.dataset)

    @classmethod
    def of_network(cls, experiment: Experiment, model: Backbone, given: Any) -> "Embedder":
        """With no run, a raster's statistics are those of the images themselves."""
        dataset = experiment.dataset()
        files = [file for _, file in named_inputs(given, dataset, ())]
        dataset = bands.for_files(dataset, files)
        model = model.for_raster(dataset.raster)
        frame, spec = dataset.frame(lambda: (1, 1)), dataset.adapted.images.input_spec
        images = keras.Input((*(frame.size if frame else (None, None)), spec.channels))
        backbone = keras.Model(images, model.outputs(images))
        model.load_pretrained(backbone)
        title = getattr(model, "name", type(model).__name__)
        return cls(experiment, backbone, spec, frame, title, dataset)

    def write(self, folder: Path, given: Any, overrides: Sequence[str]) -> int:
        """Rows go to the disk as they come. Returns how many there are."""
        dataset, pooled = self.dataset, self._function()
        named = named_inputs(given, dataset, overrides)
        inputs = Inputs(named, dataset, self.experiment.loader)
        every = math.ceil(len(named) / MOST_SHOWN)

        def embedded(at: int) -> tuple[np.ndarray, str | None] | None:
            if (given := inputs.read(*named[at])) is None:
                return None
            pixels, _ = given
            seen = dataset.raster.shown(pixels) if dataset.raster else pixels
            shown = thumbnail(to_pillow(seen)) if at % every == 0 else None
            return pooled(framed(pixels, dataset.adapted.images, self.frame)[0]), shown

        shown: list[tuple[str, np.ndarray, str]] = []
        count, width = 0, self.backbone.output["pooled"].shape[-1]

        def rows(file: Any) -> Iterator[Sequence[object]]:
            nonlocal count
            yield "row", "path"
            found = parallel.each(embedded, range(len(named)), "Embedding")
            for (name, _), each in zip(named, found, strict=True):
                if each:
                    file.write(each[0].tobytes())
                    shown.extend([(name, each[0], each[1])] if each[1] else [])
                    yield count, name
                    count += 1

        with storage.atomic_file(folder / FILE) as file:
            header = {"descr": "<f4", "fortran_order": False}
            npy.write_array_header_1_0(file, header | {"shape": (0, width)})
            write_csv(folder / "embeddings.csv", rows(file))
            file.seek(0)  # NumPy leaves room in a header for the first axis to grow
            npy.write_array_header_1_0(file, header | {"shape": (count, width)})
        write_embeddings_page(folder, self.title, shown, count)
        return count

    def _function(self) -> Callable[[np.ndarray], np.ndarray]:
        def pooled(pixels: tf.Tensor) -> tf.Tensor:
            with quick_shapes(not tf.config.get_visible_devices("GPU")):
                images = from_pixels(pixels[None], self.spec)
                return self.backbone(images, training=False)["pooled"][0]

        spec = tf.TensorSpec(self.backbone.input_shape[1:], self.spec.pixel_type)
        traced = tf.function(pooled).get_concrete_function(spec)
        return lambda pixels: traced(tf.constant(pixels)).numpy()
