"""Tensor operations on instance masks, which are `ImageField`s of the kind `INSTANCES`.

A pixel's number is 0 for the background, or else 1 plus its object's row in `boxes`.
"""

from pipelines.core.arrays import Array


def take_by_number(rows: Array, numbers: Array, background: float) -> Array:
    """Return each pixel's entry of [batch, objects, ...] rows, for [batch, height, width]."""
    import tensorflow as tf

    paddings = [[0, 0], [1, 0]] + [[0, 0]] * (len(rows.shape) - 2)
    return tf.gather(tf.pad(rows, paddings, constant_values=background), numbers, batch_dims=1)


def reduce_by_number(reduce: Array, values: Array, numbers: Array, count: int) -> Array:
    """Reduce [batch, height, width, channels] values over each object, to [batch, count, channels].

    `reduce` is one of TensorFlow's unsorted segment functions.
    """
    import tensorflow as tf

    batch_size = tf.shape(numbers)[0]
    offsets = count * tf.range(batch_size)[:, None, None]
    segments = tf.where(numbers > 0, offsets + numbers - 1, -1)  # A negative segment is dropped.
    reduced = reduce(values, segments, batch_size * count)
    return tf.reshape(reduced, [-1, count, values.shape[-1]])


def measure_boxes(numbers: Array, count: int) -> Array:
    """Return the normalized box around each object of [batch, height, width] numbers.

    The result is [batch, count, 4], with zeros for an object that has no pixel.
    """
    import tensorflow as tf

    height, width = tf.unstack(tf.cast(tf.shape(numbers)[1:3], tf.float32))
    zeros = tf.zeros_like(numbers, tf.float32)
    x, y = zeros + tf.range(width), zeros + tf.range(height)[:, None]
    # The first two edges are negated, so that one maximum finds all four.
    edges = tf.stack([-x, -y, x + 1, y + 1], -1)
    maxima = reduce_by_number(tf.math.unsorted_segment_max, edges, numbers, count)
    boxes = tf.abs(maxima) / tf.stack([width, height, width, height])
    return tf.where(maxima[..., 2:3] > 0, boxes, 0.0)
