"""The function that predict calls and export saves: preprocessing, the network, its output."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.config.instantiate import call
from pipelines.core import Batch, DataError, UserError, parallel
from pipelines.core.geometry import Frame, Matrix
from pipelines.core.resizing import resize
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import tracked
from pipelines.io.images import to_pillow
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.preprocessing import preprocess
from pipelines.pictures import overlays
from pipelines.runs.inputs import named_inputs
from pipelines.runs.tiling import in_tiles, is_large
from pipelines.runs.trained import TrainedModel
from pipelines.tasks.predictions import Predictions, write_predictions
from pipelines.transforms.normalization import from_pixels


class Predictor:
    def __init__(self, trained: TrainedModel) -> None:
        self.trained = trained
        self.dataset = trained.experiment.dataset()
        self.task = trained.experiment.task(trained.schema, precision="float32")
        trained.load_into(self.task)
        self.inputs = self.task.serving_inputs()
        specs = {k: tf.TensorSpec(v.shape, v.dtype, k) for k, v in self.inputs.items()}
        self.serve = tf.function(self._serve).get_concrete_function(**specs)

    def __call__(self, **inputs: Any) -> Batch:
        """On one example."""
        # oneDNN convolves a single small image far more slowly than two.
        copies = 2 if self.trained.numerics.onednn and not self.task.is_dense else 1
        stacked = {name: np.stack([value] * copies) for name, value in inputs.items()}
        batch = {k: tf.constant(v, self.inputs[k].dtype) for k, v in stacked.items()}
        return {name: value.numpy()[0] for name, value in self.serve(**batch).items()}

    def options(self, given: dict[str, Any]) -> PredictOptions:
        return call(PredictOptions, given, assets=self.trained.run.assets)

    def predictions(self, inputs: Any, options: PredictOptions) -> Predictions:
        if options.overlay and not overlays.DRAWN & self.serve.structured_outputs.keys():
            raise UserError("overlay=true draws masks and points, and this run predicts neither.")
        if made := self.task.predict_without_input(self, options, has_input=inputs is not None):
            return made
        if inputs is None:
            raise UserError("input=FILE_FOLDER_OR_LIST is missing.")
        named = named_inputs(inputs, self.dataset, self.trained.overrides)
        bad = BadExamples(self.trained.experiment.loader, {"input": len(named)})
        conditions = self.task.predict_conditions(options)

        def predict(pair: tuple[str, Any]) -> tuple[str, Batch]:
            name, image = pair
            try:
                image = image() if callable(image) else image
                pixels = self.dataset.decode(image, self.dataset.first_image)
            except DataError as fault:
                bad.skip("input", name, fault if fault.where else fault.at(name))
                return name, {}
            margin = self.task.tile_margin()
            if margin and not self.dataset.has_own_fit and is_large(pixels, margin):
                found = self._in_tiles(pixels, margin)
            else:
                found = self(images=pixels, **conditions)
            if options.overlay:
                colour = self.dataset.decode(image, replace(self.dataset.first_image, channels=3))
                found["overlay"] = overlays.on_original(colour, found)
            return name, found

        if self.task.is_dense:  # one at a time, as each may be vast
            return tracked(map(predict, named), "Predicting", len(named))
        return parallel.each(predict, named, "Predicting")

    def write(self, folder: Path, inputs: Any, options: PredictOptions) -> int:
        found = ((k, self._cells(v, options)) for k, v in self.predictions(inputs, options) if v)
        return write_predictions(found, folder)

    @property
    def frame(self) -> Frame | None:
        """None where the network takes any size."""
        schema = self.task.schema
        return None if self.task.is_dense else self.dataset.frame(lambda: schema.fixed_size)

    def serve_framed(self, **inputs: tf.Tensor) -> Batch:
        """For images that have been through the load steps and the frame."""
        if "images" in inputs:
            first = self.task.schema.images[0]
            inputs[first] = from_pixels(inputs["images"], self.task.schema.fields[first])
            inputs["framed"] = inputs["images"]
            sides = tf.cast(tf.shape(inputs["images"])[None, 1:3], tf.float32)
            inputs["to_source"] = Matrix(sides, tf.zeros([1, 2]))
        return self.task.serve(inputs)

    def _cells(self, prediction: Batch, options: PredictOptions) -> Batch:
        drawn = {"overlay": to_pillow(prediction.pop("overlay"))} if options.overlay else {}
        return self.task.prediction_cells(prediction, options) | drawn

    def _in_tiles(self, image: np.ndarray, margin: int) -> Batch:
        fitted = self.dataset.fit(image)
        found = in_tiles(lambda tile: self._serve_fitted(tile[None]), fitted, margin)
        if fitted.shape == image.shape:
            return found
        return {name: resize(ids, image.shape[:2], "nearest") for name, ids in found.items()}

    @cached_property
    def _serve_fitted(self) -> Callable[[np.ndarray], Batch]:
        serve = tf.function(self.serve_framed).get_concrete_function(images=self.inputs["images"])
        return lambda images: {k: v.numpy()[0] for k, v in serve(images=images).items()}

    def _serve(self, **inputs: tf.Tensor) -> Batch:
        schema = self.task.schema
        if "images" in inputs:
            frame = self.frame
            spec = schema.fields[schema.images[0]]
            shape = schema.image_shape if frame else (None, None, spec.channels)

            def prepared(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                pixels, to_source = preprocess(image, self.dataset, frame)
                return tf.ensure_shape(pixels, shape), tf.concat(to_source, 0)

            types = tf.TensorSpec(shape, spec.dtype), tf.TensorSpec([2, 2])
            images, back = tf.map_fn(prepared, inputs["images"], fn_output_signature=types)
            inputs |= {schema.images[0]: images, "to_source": Matrix(back[:, 0], back[:, 1])}
        return self.task.serve(inputs)
