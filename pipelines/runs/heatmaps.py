"""Where an answer came from: the last map's activations times the answer's gradients (HiResCAM)."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from pipelines.core import UserError
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.tasks import Classify, Task
from pipelines.tasks.headed import PooledTask
from pipelines.transforms.normalization import from_pixels

Heat = Callable[[np.ndarray, int], np.ndarray]  # from framed pixels and an output's slot to a map


def heat_functions(tasks: Sequence[Task], on_cpu: bool) -> list[Heat]:
    if not (pooled := [task for task in tasks if isinstance(task, PooledTask)]):
        raise UserError("heatmap=true explains classes, tags and numbers, and this run has none.")
    return [_heat_function(task, on_cpu) for task in pooled]


def _heat_function(task: PooledTask, on_cpu: bool) -> Heat:
    seen = task.found.get("cam", task.found["map"])
    both = keras.Model(task.network.input, [seen, task.network.output])

    def heat(pixels: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        images = from_pixels(pixels[None], task.schema.fields["image"])
        with quick_shapes(on_cpu), tf.GradientTape() as tape:
            tape.watch(images)
            cam, outputs = both(images, training=False)
            # A softmax heeds only how far a class leads the others.
            answer = outputs[0, slot] - tf.reduce_mean(outputs) * isinstance(task, Classify)
        return tf.nn.relu(tf.reduce_sum(cam * tape.gradient(answer, cam), -1)[0])

    specs = (
        tf.TensorSpec(task.schema.image_shape, task.serving_inputs()["images"].dtype),
        tf.TensorSpec([], tf.int32),
    )
    traced = tf.function(heat).get_concrete_function(*specs)
    return lambda pixels, slot: traced(tf.constant(pixels), tf.constant(slot)).numpy()
