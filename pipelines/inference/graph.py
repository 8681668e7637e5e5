"""The TensorFlow functions that `predict` calls and `export` saves."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.core.geometry import Matrix
from pipelines.core.runtime import place_on_host
from pipelines.inference import ensemble, tiling
from pipelines.inference.trained import TrainedModel
from pipelines.loading.preprocessing import preprocess_image
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.standalone.dense import DenseModel
from pipelines.standalone.preprocessing import Placement
from pipelines.transforms.normalization import from_pixels, to_raster_values

# For each view's field: the framed pixels, and `to_source`. That is [2, 2], with the scale and then
# the shift that lead from the frame back to the source image's pixels.
FramedViews = dict[str, tuple[Any, Any]]
VIEW_PREFIX = "view_of_"  # With a field's name, it names that view's pixels among `run`'s inputs.


class TaskGraph:
    """The networks of a run or an ensemble, with their normalization and postprocessing.

    `run` is for `predict`. `serve` and `serve_framed` are what the exports save. All take batches.
    """

    def __init__(self, models: Sequence[TrainedModel], on_cpu: bool = False) -> None:
        """Build the networks of one run or an ensemble, and load their weights."""
        if models[0].has_other_dataset:
            raise UserError("dataset= chooses data to score on. To predict, name it with input=.")
        self.models = models
        self.tasks = [model.build_task() for model in models]
        self.views, self.fields = ensemble.build_views(models, self.tasks)
        self.task = ensemble.load_ensemble(models, self.tasks, self.fields)

        first_view = self.views[self.fields[0]]
        self.dataset = first_view.dataset
        self.frame = first_view.frame
        self.image_loader = self.dataset.loading_parts.images
        self.input_specs = {
            name: tf.TensorSpec(spec.shape, spec.dtype, name)
            for name, spec in self.task.build_input_specs().items()
        }
        if "images" not in self.input_specs:
            self.views = {}

        self.is_on_cpu = on_cpu or not tf.config.get_visible_devices("GPU")
        for task in (self.task, *self.tasks):
            task.prepare_to_serve()
        self._example_function = self._trace(batch_size=1)
        self.output_names = list(self._example_function.structured_outputs)
        self.output_type = self.task.build_output_type(self.output_names)

    def to_cpu(self) -> "TaskGraph":
        """Return this model on the CPU, loading it again if it is on a GPU.

        A GPU multiplies in TF32, which changes probabilities by about 1e-3.
        """
        # The weights must be on the host too: a grouped convolution cannot read another device's.
        with place_on_host():
            return self if self.is_on_cpu else TaskGraph(self.models, on_cpu=True)

    def prepare(self, image: np.ndarray) -> tuple[Batch, Placement]:
        """Return the inputs of `run` for one decoded image of [height, width, channels].

        The image is preprocessed by the same code as validation's images. The task itself maps
        its outputs to the original's pixels, so the placement has only the original's size.
        """
        views = self.preprocess(image)
        pixels, to_source = views[self.fields[0]]
        placement = Placement(image.shape[:2])
        if self.task.is_dense:
            return {"images": pixels}, placement

        inputs = {VIEW_PREFIX + field: pixels for field, (pixels, _) in views.items()}
        inputs["to_source"] = np.asarray(to_source)
        inputs["source_size"] = np.array(image.shape[:2], np.float32)
        # Without the original, images of different sizes can share a batch.
        inputs["images"] = image if self._reads_originals else image[:0, :0].copy()
        return inputs, placement

    def run(self, batch: Batch) -> Batch:
        """Return the outputs for a batch of prepared inputs, as arrays."""
        is_single = len(next(iter(batch.values()))) == 1
        function = self._example_function if is_single else self._batch_function
        (specs,), _ = function.structured_input_signature
        outputs = function({name: tf.constant(batch[name], specs[name].dtype) for name in specs})
        return {name: output.numpy() for name, output in outputs.items()}

    def describe_postprocessing(self) -> dict[str, Any]:
        """Return the settings of the output type's model class. A margin is measured on demand."""
        settings = self.task.describe_postprocessing()
        if not issubclass(self.output_type.model_class, DenseModel):
            return settings
        if not self.task.is_dense:
            return settings | {"is_framed": True}
        return settings | {"tile_margin": lambda: self._tile_margin}

    @property
    def exported_input_specs(self) -> dict[str, tf.TensorSpec]:
        """An export's input specs. It takes all the bands of a raster, and selects them itself."""
        raster = self.task.schema.raster
        if not raster:
            return self.input_specs
        images_spec = tf.TensorSpec([None, None, None, raster.form.bands], tf.float32, "images")
        return self.input_specs | {"images": images_spec}

    def preprocess(self, image: Any) -> FramedViews:
        """Apply each view's load steps and frame to one image of [height, width, channels]."""
        return {
            field: preprocess_image(image, view.dataset.loading_parts.images, view.frame)
            for field, view in self.views.items()
        }

    @cached_property
    def serve(self) -> Any:
        """The concrete function for a SavedModel, which includes every preprocessing step."""
        return tf.function(self._serve).get_concrete_function(**self.exported_input_specs)

    def serve_framed(self, **inputs: tf.Tensor) -> Batch:
        """Return the outputs for a batch whose images are already resized to the frame."""
        return self._run_framed(self._convert_raster_values(inputs))

    def _run_framed(self, inputs: Batch) -> Batch:
        """Return the outputs for a batch, taking its `images` both as originals and as frames."""
        views: FramedViews = {}
        for field in self.views:
            size = tf.cast(tf.shape(inputs["images"])[1:3], tf.float32)
            views[field] = inputs["images"], tf.stack([size, tf.zeros(2)])[None]
        return self._run_task(inputs, views)

    @cached_property
    def _batch_function(self) -> Any:
        """The concrete function for batches of two examples or more."""
        return self._trace(batch_size=None)

    @cached_property
    def _reads_originals(self) -> bool:
        """Whether the task's `serve` uses the images as they were before preprocessing."""
        tensors = self._example_function.inputs
        return any(tensor.consumers() for tensor in tensors if tensor.op.name == "images")

    @cached_property
    def _tile_margin(self) -> int:
        """The margin that tiles need, or 0 if tiles would not match the whole image's result."""
        schema = self.task.schema
        if schema.fields[schema.image_names[0]].normalization == "standardize":
            return 0
        margins = [tiling.measure_margin(task.network, task.stride) for task in self.tasks]
        return max(margins) if all(margins) else 0

    def _build_view_specs(self, batch_shape: list[int | None]) -> FramedViews:
        """Return the specs of what `preprocess` returns, with `batch_shape` as the leading axes."""
        specs = {}
        for field, view in self.views.items():
            images_spec = self.input_specs["images"]
            shape = view.model.schema.image_shape if view.frame else images_spec.shape[1:]
            specs[field] = (
                tf.TensorSpec([*batch_shape, *shape], images_spec.dtype),
                tf.TensorSpec([*batch_shape, 2, 2]),
            )
        return specs

    def _trace(self, batch_size: int | None) -> Any:
        """Return the concrete function behind `run`, for batches of this size."""
        specs = {
            name: tf.TensorSpec([batch_size, *spec.shape[1:]], spec.dtype, name)
            for name, spec in self.input_specs.items()
        }
        is_framed = bool(self.views) and not self.task.is_dense
        if is_framed:
            for field, (pixels_spec, to_source_spec) in self._build_view_specs(
                [batch_size]
            ).items():
                specs[VIEW_PREFIX + field] = pixels_spec
                specs["to_source"] = to_source_spec
            specs["source_size"] = tf.TensorSpec([batch_size, 2])

        def run_task(inputs: Batch) -> Batch:
            """Run the task on prepared inputs, on the CPU if that was chosen."""
            device = place_on_host() if self.is_on_cpu else nullcontext()
            with use_fast_cpu_convolutions(self.is_on_cpu), device:
                if not is_framed:
                    return self._run_framed(inputs)
                to_source = inputs["to_source"]
                views = {field: (inputs[VIEW_PREFIX + field], to_source) for field in self.views}
                return self._run_task(inputs, views)

        return tf.function(run_task).get_concrete_function(specs)

    def _convert_raster_values(self, inputs: Batch) -> Batch:
        """Select and clip a raster's bands, with NaN where missing. 8-bit images are unchanged."""
        raster = self.task.schema.raster
        if not raster:
            return inputs
        return inputs | {"images": to_raster_values(inputs["images"], raster)}

    def _run_task(self, inputs: Batch, views: FramedViews) -> Batch:
        """Normalize each view of a batch, and return the task's outputs for it."""
        batch = dict(inputs)
        for field, (pixels, _) in views.items():
            schema = self.tasks[self.fields.index(field)].schema
            spec = replace(schema.fields[schema.image_names[0]], raster=self.task.schema.raster)
            batch[field] = from_pixels(pixels, spec)

        if views:
            pixels, to_source = views[self.fields[0]]
            if self.task.is_dense:
                batch["images"] = pixels
            scale, shift = to_source[:, 0], to_source[:, 1]
            batch["to_source"] = Matrix(scale, shift)
            if "source_size" not in batch:
                batch["source_size"] = tf.cast(tf.shape(inputs["images"])[1:3], tf.float32)[None]
        return self.task.serve(batch)

    def _serve(self, **inputs: tf.Tensor) -> Batch:
        """Return the outputs for a batch of any size, running a batch of one as a batch of two.

        `use_fast_cpu_convolutions` avoids slow CPU kernels for a batch of one, but it needs to know
        the batch's size, which a SavedModel does not.
        """
        batch_size = tf.shape(next(iter(inputs.values())))[0]
        padded_size = batch_size + tf.cast(batch_size == 1, tf.int32)
        rows = tf.minimum(tf.range(padded_size), batch_size - 1)
        padded_inputs = {name: tf.gather(value, rows) for name, value in inputs.items()}
        outputs = self._preprocess_and_run(padded_inputs)
        return {name: output[:batch_size] for name, output in outputs.items()}

    def _preprocess_and_run(self, inputs: Batch) -> Batch:
        """Return the outputs for a batch of decoded images, using only TensorFlow ops."""
        view_specs = self._build_view_specs([])
        inputs = self._convert_raster_values(inputs)

        def set_shape(tensor: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
            """Give a tensor the static shape of its spec."""
            return tf.ensure_shape(tensor, spec.shape)

        def preprocess_with_shapes(image: tf.Tensor) -> FramedViews:
            """Preprocess one image for every view, with static shapes."""
            return dict(tf.nest.map_structure(set_shape, self.preprocess(image), view_specs))

        views = {}
        if view_specs:
            images = inputs["images"]
            views = tf.map_fn(preprocess_with_shapes, images, fn_output_signature=view_specs)
        outputs = self._run_task(inputs, views)

        # ONNX and LiteRT always give probabilities. Here each would be resized, which is slow.
        if self.task.describe_postprocessing().get("probabilities") is False:
            outputs.pop("probabilities", None)

        model_class = self.output_type.model_class
        if self.task.is_dense and views and issubclass(model_class, DenseModel):
            source_size = tf.shape(inputs["images"])[1:3]
            for name in model_class.resize_methods.keys() & outputs.keys():
                method = model_class.resize_methods[name].replace("antialias", "bilinear")
                outputs[name] = tf.image.resize(outputs[name], source_size, method)
        return outputs
