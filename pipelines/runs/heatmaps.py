"""Where an answer came from: the head's answer for each cell of the last map (Zhou, 2016)."""

from collections.abc import Callable, Sequence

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
    def heat(pixels: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
        with quick_shapes(on_cpu):
            images = from_pixels(pixels[None], task.schema.fields["image"])
            cells = task.backbone(images, training=False)["map"][0]
        answers = task.top(tf.reshape(cells, [-1, cells.shape[-1]]), training=False)
        if isinstance(task, Classify):  # a softmax heeds only how far a class leads the others
            answers -= tf.reduce_mean(answers, 1, keepdims=True)
        return tf.reshape(answers[:, slot], tf.shape(cells)[:2])

    specs = tf.TensorSpec(task.schema.image_shape, tf.uint8), tf.TensorSpec([], tf.int32)
    traced = tf.function(heat).get_concrete_function(*specs)
    return lambda pixels, slot: traced(tf.constant(pixels), tf.constant(slot)).numpy()
