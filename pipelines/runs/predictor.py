"""The function that predict calls and export saves: preprocessing, the network, its output."""

from contextlib import nullcontext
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
from pipelines.core.runtime import on_host
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import tracked
from pipelines.io.images import to_pillow
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.preprocessing import framed
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.pictures import overlays
from pipelines.runs import tiling
from pipelines.runs.inputs import named_inputs
from pipelines.runs.trained import TrainedModel
from pipelines.tasks.predictions import Predictions, write_predictions
from pipelines.transforms.normalization import from_pixels


class Predictor:
    def __init__(self, trained: TrainedModel, on_cpu: bool = False) -> None:
        self.trained = trained
        self.dataset = trained.experiment.dataset()
        self.task = trained.experiment.task(trained.schema)
        trained.load_into(self.task)
        self.inputs = self.task.serving_inputs()
        specs = {k: tf.TensorSpec(v.shape, v.dtype, k) for k, v in self.inputs.items()}
        if "images" in specs:
            shape = self.task.schema.image_shape if self.frame else specs["images"].shape[1:]
            specs |= {
                "framed": tf.TensorSpec([None, *shape], tf.uint8),
                "back": tf.TensorSpec([None, 2, 2]),
            }
        self._specs = specs
        self.is_on_cpu = on_cpu or not tf.config.get_visible_devices("GPU")
        self._of_framed = self._for_one_example()

    def on_cpu(self) -> "Predictor":
        """A GPU multiplies in TF32, which moves probabilities by about 1e-3."""
        with on_host():  # its weights too, which a grouped convolution cannot fetch from elsewhere
            return self if self.is_on_cpu else Predictor(self.trained, on_cpu=True)

    def __call__(self, **inputs: Any) -> Batch:
        """On one example, whose image goes through the code that loads validation's."""
        if "images" not in inputs:
            return self._once(inputs)
        pixels, back = framed(image := np.asarray(inputs["images"]), self.dataset, self.frame)
        if not self.task.is_dense:
            return self._once(inputs | {"framed": pixels, "back": back})

        def serve(part: np.ndarray) -> Batch:
            return self._once(inputs | {"images": part, "framed": part, "back": back})

        is_tiled = tiling.is_large(pixels) and self._margin
        found = tiling.in_tiles(serve, pixels, self._margin) if is_tiled else serve(pixels)
        if pixels.shape != image.shape and "mask" in found:
            found["mask"] = resize(found["mask"], image.shape[:2], "nearest")
        return found

    def options(self, given: dict[str, Any]) -> PredictOptions:
        return call(PredictOptions, given, assets=self.trained.run.assets)

    def predictions(self, inputs: Any, options: PredictOptions) -> Predictions:
        if options.overlay and not overlays.DRAWN & self._of_framed.structured_outputs.keys():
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

    @cached_property
    def serve(self) -> Any:
        """With every step inside, for a SavedModel."""
        return tf.function(self._serve).get_concrete_function(
            **{k: self._specs[k] for k in self.inputs}
        )

    @cached_property
    def frame(self) -> Frame | None:
        """None where the network takes any size."""
        schema = self.task.schema
        return None if self.task.is_dense else self.dataset.frame(lambda: schema.fixed_size)

    def serve_framed(self, **inputs: tf.Tensor) -> Batch:
        """For images that have been through the load steps and the frame."""
        if "images" not in inputs:
            return self.task.serve(inputs)
        sides = tf.cast(tf.shape(inputs["images"])[1:3], tf.float32)
        back = tf.stack([sides, tf.zeros(2)])[None]
        return self._serve_loaded(**inputs, framed=inputs["images"], back=back)

    def _cells(self, prediction: Batch, options: PredictOptions) -> Batch:
        drawn = {"overlay": to_pillow(prediction.pop("overlay"))} if options.overlay else {}
        return self.task.prediction_cells(prediction, options) | drawn

    @cached_property
    def _margin(self) -> int:
        """0 where tiles would give another answer than the whole image."""
        schema = self.task.schema
        if schema.fields[schema.images[0]].normalization == "standardize":
            return 0
        return tiling.margin_of(self.task.network, getattr(self.task, "stride", 1))

    def _for_one_example(self) -> Any:
        def serve(**inputs: tf.Tensor) -> Batch:
            with quick_shapes(self.is_on_cpu), on_host() if self.is_on_cpu else nullcontext():
                return self._serve_loaded(**inputs)

        specs = {k: tf.TensorSpec([1, *v.shape[1:]], v.dtype, k) for k, v in self._specs.items()}
        return tf.function(serve).get_concrete_function(**specs)

    def _once(self, inputs: Batch) -> Batch:
        batch = {
            k: tf.constant(np.asarray(v)[None], self._specs[k].dtype) for k, v in inputs.items()
        }
        return {name: value.numpy()[0] for name, value in self._of_framed(**batch).items()}

    def _serve_loaded(self, **inputs: tf.Tensor) -> Batch:
        if "images" in inputs:
            first, back = self.task.schema.images[0], inputs.pop("back")
            inputs[first] = from_pixels(inputs.pop("framed"), self.task.schema.fields[first])
            inputs["to_source"] = Matrix(back[:, 0], back[:, 1])
        return self.task.serve(inputs)

    def _serve(self, **inputs: tf.Tensor) -> Batch:
        """One example goes in twice: a SavedModel's batch has no known size for `quick_shapes`."""
        count = tf.shape(next(iter(inputs.values())))[0]
        rows = tf.minimum(tf.range(count + tf.cast(count == 1, tf.int32)), count - 1)
        found = self._serve_whole({name: tf.gather(each, rows) for name, each in inputs.items()})
        return {name: each[:count] for name, each in found.items()}

    def _serve_whole(self, inputs: Batch) -> Batch:
        if "images" not in inputs:
            return self.task.serve(inputs)
        schema, frame = self.task.schema, self.frame
        shape = schema.image_shape if frame else (None, None, schema.channels)

        def prepared(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            pixels, back = framed(image, self.dataset, frame)
            return tf.ensure_shape(pixels, shape), back

        types = tf.TensorSpec(shape, tf.uint8), tf.TensorSpec([2, 2])
        pixels, back = tf.map_fn(prepared, inputs["images"], fn_output_signature=types)
        found = self._serve_loaded(**inputs, framed=pixels, back=back)
        if self.task.is_dense and "mask" in found:
            found["mask"] = tf.image.resize(
                found["mask"], tf.shape(inputs["images"])[1:3], "nearest"
            )
        return found
