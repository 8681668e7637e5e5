"""The function that predict calls and export saves: preprocessing, the networks, their output."""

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
from pipelines.core.runtime import on_host
from pipelines.core.scenes import MARGIN, Pixels, Scene
from pipelines.inference import ensemble, tiling
from pipelines.inference.trained import TrainedModel
from pipelines.loading.preprocessing import framed
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.transforms.normalization import from_pixels, values_of

# For each view: the framed pixels, and the scale and the shift back to the image's.
Framed = dict[str, tuple[Any, Any]]


class Server:
    def __init__(self, models: Sequence[TrainedModel], on_cpu: bool = False) -> None:
        self.models = models
        self.tasks = [model.build_task() for model in models]
        self.views, self.fields = ensemble.views_of(models, self.tasks)
        self.task = ensemble.together(models, self.tasks, self.fields)
        self.dataset, self.frame, _ = self.views[self.fields[0]]
        self.loader = self.dataset.adapted.images
        self.inputs = {
            name: tf.TensorSpec(spec.shape, spec.dtype, name)
            for name, spec in self.task.serving_inputs().items()
        }
        if "images" not in self.inputs:
            self.views = {}
        self.is_on_cpu = on_cpu or not tf.config.get_visible_devices("GPU")
        self.of_one = self._for_one_example()
        self.output_type = self.task.build_output_type(self.of_one.structured_outputs)

    def on_cpu(self) -> "Server":
        """A GPU multiplies in TF32, which moves probabilities by about 1e-3."""
        with on_host():  # its weights too, which a grouped convolution cannot fetch from elsewhere
            return self if self.is_on_cpu else Server(self.models, on_cpu=True)

    def __call__(self, **inputs: Any) -> Batch:
        """On one example, whose image goes through the code that loads validation's."""
        if isinstance(image := inputs.get("images"), Scene):
            return self._in_tiles(inputs, image, MARGIN)
        views = self.framed(image)
        if not (self.task.is_dense and views):
            return self._once(inputs, views)
        [(pixels, _)], size = views.values(), inputs["images"].shape[:2]
        if tiling.is_large(pixels) and self._margin:
            outputs = self._in_tiles(inputs, pixels, self._margin)
        else:
            outputs = self._dense(inputs, pixels)
        for name, method in self.output_type.resize_methods.items():
            if name in outputs and pixels.shape[:2] != size:
                outputs[name] = resize(outputs[name], size, method)
        return outputs

    @property
    def takes_scenes(self) -> bool:
        """Whether a vast image can go through by window."""
        return self.task.is_dense and not self.loader.geometry.changes_pixels

    @property
    def exported_inputs(self) -> dict[str, tf.TensorSpec]:
        """An export takes all the bands of a raster's file, and chooses among them itself."""
        if not (raster := self.task.schema.raster):
            return self.inputs
        images = tf.TensorSpec([None, None, None, raster.form.bands], tf.float32, "images")
        return self.inputs | {"images": images}

    def framed(self, image: Any) -> Framed:
        views = self.views.items()
        return {
            name: framed(image, view.dataset.adapted.images, view.frame) for name, view in views
        }

    @cached_property
    def serve(self) -> Any:
        """With every step inside, for a SavedModel."""
        return tf.function(self._serve).get_concrete_function(**self.exported_inputs)

    def serve_framed(self, **inputs: tf.Tensor) -> Batch:
        """For images that have been through the load steps and the frame."""
        views: Framed = {}
        inputs = self._decoded(inputs)
        for name in self.views:
            sides = tf.cast(tf.shape(inputs["images"])[1:3], tf.float32)
            views[name] = inputs["images"], tf.stack([sides, tf.zeros(2)])[None]
        return self._serve_loaded(inputs, views)

    @cached_property
    def _margin(self) -> int:
        """0 where tiles would give another answer than the whole image."""
        schema = self.task.schema
        if schema.fields[schema.images[0]].normalization == "standardize":
            return 0
        each = [tiling.margin_of(task.network, task.stride) for task in self.tasks]
        return max(each) * all(each)

    def _framed_specs(self, batch: list[int]) -> Framed:
        specs = {}
        for name, (_, frame, model) in self.views.items():
            shape = model.schema.image_shape if frame else self.inputs["images"].shape[1:]
            specs[name] = (
                tf.TensorSpec([*batch, *shape], self.inputs["images"].dtype),
                tf.TensorSpec([*batch, 2, 2]),
            )
        return specs

    def _for_one_example(self) -> Any:
        def serve(inputs: Batch, views: Framed) -> Batch:
            with quick_shapes(self.is_on_cpu), on_host() if self.is_on_cpu else nullcontext():
                return self._serve_loaded(inputs, views)

        specs = {k: tf.TensorSpec([1, *v.shape[1:]], v.dtype) for k, v in self.inputs.items()}
        return tf.function(serve).get_concrete_function(specs, self._framed_specs([1]))

    def _decoded(self, inputs: Batch) -> Batch:
        raster = self.task.schema.raster
        return inputs | {"images": values_of(inputs["images"], raster)} if raster else inputs

    def _in_tiles(self, inputs: Batch, image: Pixels, margin: int) -> Batch:
        serve = partial(self._dense, inputs)
        return self.output_type.merge_tiles(serve, image, tiling.side_for(margin), margin)

    def _dense(self, inputs: Batch, pixels: np.ndarray) -> Batch:
        back = np.array([pixels.shape[:2], (0, 0)], np.float32)
        return self._once(inputs | {"images": pixels}, {self.fields[0]: (pixels, back)})

    def _once(self, inputs: Batch, views: Framed) -> Batch:
        batch = {
            k: tf.constant(np.asarray(v)[None], self.inputs[k].dtype) for k, v in inputs.items()
        }
        views = tf.nest.map_structure(lambda each: tf.constant(np.asarray(each)[None]), views)
        return {name: value.numpy()[0] for name, value in self.of_one(batch, views).items()}

    def _serve_loaded(self, inputs: Batch, views: Framed) -> Batch:
        batch = dict(inputs)
        for name, (pixels, _) in views.items():
            schema = self.tasks[self.fields.index(name)].schema
            spec = replace(schema.fields[schema.images[0]], raster=self.task.schema.raster)
            batch[name] = from_pixels(pixels, spec)
        if views:
            pixels, back = views[self.fields[0]]
            batch |= {"images": pixels} if self.task.is_dense else {}
            batch["to_source"] = Matrix(back[:, 0], back[:, 1])
        return self.task.serve(batch)

    def _serve(self, **inputs: tf.Tensor) -> Batch:
        """One example goes in twice: a SavedModel's batch has no known size for `quick_shapes`."""
        count = tf.shape(next(iter(inputs.values())))[0]
        rows = tf.minimum(tf.range(count + tf.cast(count == 1, tf.int32)), count - 1)
        found = self._serve_whole({name: tf.gather(each, rows) for name, each in inputs.items()})
        return {name: each[:count] for name, each in found.items()}

    def _serve_whole(self, inputs: Batch) -> Batch:
        specs, inputs = self._framed_specs([]), self._decoded(inputs)

        def prepared(image: tf.Tensor) -> Framed:
            def shaped(found: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
                return tf.ensure_shape(found, spec.shape)

            return dict(tf.nest.map_structure(shaped, self.framed(image), specs))

        views = tf.map_fn(prepared, inputs["images"], fn_output_signature=specs) if specs else {}
        found = self._serve_loaded(inputs, views)
        for name, method in self.output_type.resize_methods.items():
            if name in found and self.task.is_dense and views:
                size, how = tf.shape(inputs["images"])[1:3], method.replace("antialias", "bilinear")
                found[name] = tf.image.resize(found[name], size, how)
        return found
