"""A detector's arithmetic: which cells answer for a box, and which answers are kept.

Each cell of one map gives a score for each class and a box. Every shape here is fixed.
"""

import numpy as np
import tensorflow as tf

from pipelines.core import Size
from pipelines.core.fields.boxes import NO_BOX, area, iou, shared_area

REACH = 3  # in cells, from a box's centre
CHOSEN = 9  # cells for each box
ROUNDS = 6  # of suppression. It differs from the greedy kind only on longer chains of overlaps
CANDIDATES = 1000
SAME_OBJECT = 0.8  # IoU


def centres(grid: Size) -> np.ndarray:
    """[cells, 2], x then y, in cells."""
    return np.indices(grid, np.float32)[::-1].reshape(2, -1).T + 0.5


def boxes_from(logits: tf.Tensor, grid: Size) -> tf.Tensor:
    """In cells. A side may pass its cell's centre, as that of a tiny box must."""
    reach = 2 * tf.exp(tf.minimum(logits, 8.0)) - 0.5
    return tf.concat([centres(grid) - reach[..., :2], centres(grid) + reach[..., 2:]], -1)


def generalized_iou(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Rezatofighi et al., 2019. It has a gradient where the two do not meet."""
    ends = tf.minimum(one[..., :2], other[..., :2]), tf.maximum(one[..., 2:], other[..., 2:])
    shared, hull = shared_area(one, other), area(tf.concat(ends, -1)) + 1e-6
    union = area(one) + area(other) - shared + 1e-6
    return shared / union - (hull - union) / hull


@tf.function(jit_compile=True, autograph=False)
def assigned(
    scores: tf.Tensor, boxes: tf.Tensor, true: tf.Tensor, labels: tf.Tensor, grid: Size
) -> list[tf.Tensor]:
    """For each cell: its true box's number, the score that it is to give or 0, and its weight.

    A box goes to the cells near its centre that already answer it best (Feng et al., 2021).
    The weights make every box count alike, or small ones, which have few cells, are learned last.
    """
    count, room, classes = tf.shape(true)[0], true.shape[1], scores.shape[2]
    steps = centres((2 * REACH + 1,) * 2) - REACH
    middle = (true[..., None, :2] + true[..., None, 2:]) / 2
    near = tf.floor(middle) + steps  # [batch, boxes, candidates, 2]
    half = tf.maximum((true[..., None, 2:] - true[..., None, :2]) / 2, 1.0)
    is_usable = tf.reduce_all((abs(near - middle) <= half) & (near > 0) & (near < grid[::-1]), -1)
    is_usable &= labels[..., None] >= 0
    cells = tf.cast(tf.floor(near), tf.int32)
    cells = tf.where(is_usable, cells[..., 1] * grid[1] + cells[..., 0], 0)
    cells += tf.range(count)[:, None, None] * grid[0] * grid[1]

    overlap = iou(tf.gather(tf.reshape(boxes, [-1, 4]), cells), true[:, :, None]) + 1e-3
    own = tf.gather(tf.reshape(scores, [-1]), cells * classes + tf.maximum(labels, 0)[..., None])
    merit = tf.where(is_usable, tf.sqrt(own + 1e-6) * overlap**4, 0.0)
    is_chosen = is_usable & (merit >= tf.math.top_k(merit, CHOSEN).values[..., -1:])
    merit, overlap = (tf.where(is_chosen, each, 0.0) for each in (merit, overlap))
    best_merit, best_overlap = (tf.reduce_max(each, -1, keepdims=True) for each in (merit, overlap))
    target = tf.math.divide_no_nan(merit, best_merit) * tf.minimum(best_overlap, 1.0)

    def most(values: tf.Tensor) -> tf.Tensor:
        found = tf.math.unsorted_segment_max(values, cells, count * grid[0] * grid[1])
        return tf.maximum(found, tf.zeros_like(found))

    # A cell that several boxes chose goes to the one that it overlaps most. In integers, as
    # XLA may round a value differently in each place that it is used.
    rank = tf.cast(overlap * 1000, tf.int32) * room + tf.range(room)[:, None]
    winner = most(tf.where(is_chosen, rank, 0))
    target = tf.where(tf.gather(winner, cells) % room == tf.range(room)[:, None], target, 0.0)
    sums = tf.reduce_sum(target, -1, keepdims=True)
    usual = tf.reduce_sum(sums) / tf.maximum(tf.reduce_sum(tf.sign(sums)), 1.0)
    weight = tf.sign(target) * usual / tf.maximum(sums, usual / 10 + 1e-6)
    return [tf.reshape(each, [count, -1]) for each in (winner % room, most(target), most(weight))]


def covered(boxes: tf.Tensor, chosen: tf.Tensor, grid: Size) -> tf.Tensor:
    """[batch, cells]: whether each touches one of the chosen boxes."""

    def along(axis: int) -> tf.Tensor:
        starts = np.arange(grid[1 - axis], dtype=np.float32)
        is_in = (starts + 1 > boxes[..., axis, None]) & (starts < boxes[..., axis + 2, None])
        return tf.cast(is_in & chosen[..., None], tf.float32)

    return tf.reshape(tf.matmul(along(1), along(0), transpose_a=True), [-1, grid[0] * grid[1]]) > 0


def suppressed(scores: tf.Tensor, boxes: tf.Tensor, most: int, overlap: float) -> tf.Tensor:
    """[batch, most, 6]: a box, its score and its label, best first. `scores` is a map.

    Within a class, a box gives way to a better one that is kept. That is a product of matrices
    (Zheng et al., 2020), which XLA, ONNX and LiteRT all take, unlike TensorFlow's own op.
    """
    _, height, width, classes = scores.shape
    count = min(max(CANDIDATES, most), height * width * classes)
    # Peaks come first, or the many cells of a few plain objects would crowd out the others.
    is_peak = scores >= tf.nn.max_pool2d(scores, 3, 1, "SAME")
    merit = tf.where(is_peak, scores, scores / 8)
    places = tf.math.top_k(tf.reshape(merit, [-1, height * width * classes]), count).indices
    own, order = tf.math.top_k(
        _taken(tf.reshape(scores, [-1, height * width * classes]), places), count
    )
    places = _taken(places, order)
    labels, boxes = (
        tf.cast(places - places // classes * classes, tf.float32),
        _taken(boxes, places // classes),
    )

    x0, y0, x1, y1 = (boxes[..., at] for at in range(4))
    across, down = (
        tf.nn.relu(tf.minimum(b[:, None], b[..., None]) - tf.maximum(a[:, None], a[..., None]))
        for a, b in ((x0, x1), (y0, y1))
    )
    sizes, ranks = area(boxes), tf.cast(tf.range(count), tf.float32)
    shared, both = across * down, sizes[:, None] + sizes[..., None]
    is_better = ranks[:, None] < ranks
    is_same = (shared * (1 + overlap) > overlap * both) & tf.equal(
        labels[:, None], labels[..., None]
    )
    beats = tf.cast(is_same & is_better, tf.float32)
    twins = is_better & (shared * (1 + SAME_OBJECT) > SAME_OBJECT * both)
    # The mean of an object's boxes is tighter than the best of them (Gidaris and Komodakis, 2015).
    votes = tf.cast(is_same, tf.float32) * tf.square(own[:, None] * shared / (both - shared + 1e-9))
    # No matrix product here: on a GPU, TF32 would round the coordinates to 10 bits.
    sums = [tf.reduce_sum(votes * side[:, None], -1) for side in (x0, y0, x1, y1)]
    boxes = tf.stack(sums, -1) / (tf.reduce_sum(votes, -1, keepdims=True) + 1e-20)
    kept = tf.ones_like(own)[:, None]
    for _ in range(ROUNDS):
        kept = tf.cast(tf.matmul(kept, beats) < 0.5, tf.float32)
    # An object's second class still counts for AP, and seldom passes the threshold.
    kept *= 1 - tf.minimum(tf.matmul(kept, tf.cast(twins, tf.float32)), 1.0) / 2
    own, order = tf.math.top_k(own * kept[:, 0], min(most, count))
    found = _taken(tf.concat([boxes, labels[..., None]], -1), order)
    return only(tf.concat([found[..., :4], own[..., None], found[..., 4:]], -1), own > 0)


def only(detections: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """The others become padding."""
    own = tf.cast(chosen, tf.float32)[..., None]
    return detections * own + (1 - own) * [0.0, 0.0, 0.0, 0.0, 0.0, NO_BOX]


def _taken(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Each example's own. tf2onnx has no gather by batch."""
    firsts = tf.range(tf.shape(values)[0])[:, None] * values.shape[1]
    return tf.gather(tf.reshape(values, [-1, *values.shape[2:]]), places + firsts)
