"""The function that `predict` calls and `export` saves: preprocessing, networks, postprocessing."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch
from pipelines.core.geometry import Matrix
from pipelines.core.resizing import resize
from pipelines.core.runtime import place_on_host
from pipelines.core.scenes import TILE_MARGIN, Pixels, Scene
from pipelines.inference import ensemble, tiling
from pipelines.inference.trained import TrainedModel
from pipelines.loading.preprocessing import preprocess_image
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.transforms.normalization import from_pixels, to_raster_values

# For each view's field: the framed pixels, and `to_source`. That is [2, 2], with the scale and then
# the shift that lead from the frame back to the source image's pixels.
FramedViews = dict[str, tuple[Any, Any]]


class Server:
    """A loaded model or ensemble, as a function from decoded images to predictions.

    Calling it predicts on one example. `serve` and `serve_framed` take batches, and are what the
    exports save. The name is from TensorFlow's serving functions; it opens no network port.
    """

    def __init__(self, models: Sequence[TrainedModel], on_cpu: bool = False) -> None:
        """Build the networks of one run or an ensemble, and load their weights."""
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
        self._example_function = self._trace_example_function()
        self.output_type = self.task.build_output_type(self._example_function.structured_outputs)

    def to_cpu(self) -> "Server":
        """Return this model on the CPU, loading it again if it is on a GPU.

        A GPU multiplies in TF32, which changes probabilities by about 1e-3.
        """
        # The weights must be on the host too: a grouped convolution cannot read another device's.
        with place_on_host():
            return self if self.is_on_cpu else Server(self.models, on_cpu=True)

    def __call__(self, **inputs: Any) -> Batch:
        """Return the outputs for one example, whose `images` is [height, width, channels].

        The image is preprocessed by the same code as validation's images.
        """
        image = inputs.get("images")
        if isinstance(image, Scene):
            return self._predict_in_tiles(inputs, image, TILE_MARGIN)
        views = self.preprocess(image)
        if not self.task.is_dense or not views:
            return self._predict_example(inputs, views)

        [(pixels, _)] = views.values()  # A dense task has only one view.
        if tiling.is_large(pixels) and self._tile_margin:
            outputs = self._predict_in_tiles(inputs, pixels, self._tile_margin)
        else:
            outputs = self._predict_dense(inputs, pixels)

        source_size = inputs["images"].shape[:2]
        for name, method in self.output_type.resize_methods.items():
            if name in outputs and pixels.shape[:2] != source_size:
                outputs[name] = resize(outputs[name], source_size, method)
        return outputs

    @property
    def accepts_scenes(self) -> bool:
        """Whether a very large image can be read and predicted one window at a time."""
        return self.task.is_dense and not self.image_loader.geometry.changes_pixels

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
        inputs = self._convert_raster_values(inputs)
        views: FramedViews = {}
        for field in self.views:
            size = tf.cast(tf.shape(inputs["images"])[1:3], tf.float32)
            views[field] = inputs["images"], tf.stack([size, tf.zeros(2)])[None]
        return self._run_task(inputs, views)

    @cached_property
    def _tile_margin(self) -> int:
        """The margin that tiles need, or 0 if tiles would not match the whole image's result."""
        schema = self.task.schema
        if schema.fields[schema.image_names[0]].normalization == "standardize":
            return 0
        margins = [tiling.measure_margin(task.network, task.stride) for task in self.tasks]
        return max(margins) if all(margins) else 0

    def _build_view_specs(self, batch_shape: list[int]) -> FramedViews:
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

    def _trace_example_function(self) -> Any:
        """Return `_run_task` as a concrete function for batches of one example."""

        def serve(inputs: Batch, views: FramedViews) -> Batch:
            """Run the task on one preprocessed example, on the CPU if that was chosen."""
            device = place_on_host() if self.is_on_cpu else nullcontext()
            with use_fast_cpu_convolutions(self.is_on_cpu), device:
                return self._run_task(inputs, views)

        specs = {
            name: tf.TensorSpec([1, *spec.shape[1:]], spec.dtype)
            for name, spec in self.input_specs.items()
        }
        return tf.function(serve).get_concrete_function(specs, self._build_view_specs([1]))

    def _convert_raster_values(self, inputs: Batch) -> Batch:
        """Select and clip a raster's bands, with NaN where missing. 8-bit images are unchanged."""
        raster = self.task.schema.raster
        if not raster:
            return inputs
        return inputs | {"images": to_raster_values(inputs["images"], raster)}

    def _predict_in_tiles(self, inputs: Batch, image: Pixels, margin: int) -> Batch:
        """Return a dense task's outputs for one image, merged from overlapping tiles."""
        predict_tile = partial(self._predict_dense, inputs)
        tile_size = tiling.choose_tile_size(margin)
        return self.output_type.merge_tiles(predict_tile, image, tile_size, margin)

    def _predict_dense(self, inputs: Batch, pixels: np.ndarray) -> Batch:
        """Return a dense task's outputs for preprocessed pixels, at the size of those pixels."""
        to_source = np.array([pixels.shape[:2], (0, 0)], np.float32)
        views = {self.fields[0]: (pixels, to_source)}
        return self._predict_example(inputs | {"images": pixels}, views)

    def _predict_example(self, inputs: Batch, views: FramedViews) -> Batch:
        """Run the model on one preprocessed example. Inputs and outputs have no batch axis."""
        batch = {
            name: tf.constant(np.asarray(value)[None], self.input_specs[name].dtype)
            for name, value in inputs.items()
        }
        batch_views = tf.nest.map_structure(lambda part: tf.constant(np.asarray(part)[None]), views)
        outputs = self._example_function(batch, batch_views)
        return {name: output.numpy()[0] for name, output in outputs.items()}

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

        for name, method in self.output_type.resize_methods.items():
            if name in outputs and self.task.is_dense and views:
                source_size = tf.shape(inputs["images"])[1:3]
                tf_method = method.replace("antialias", "bilinear")
                outputs[name] = tf.image.resize(outputs[name], source_size, tf_method)
        return outputs
