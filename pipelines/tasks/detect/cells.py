"""The detector's tensor operations: box decoding, target assignment and non-maximum suppression.

The detector has one feature map, and each of its cells predicts a score for each class and one box.
`grid_size` is that map's height and width, and an axis of `cells` lists them row by row. Boxes are
x0 y0 x1 y1. No shape here depends on the values in a tensor.
"""

import numpy as np
import tensorflow as tf

from pipelines.core import Size
from pipelines.core.fields.boxes import NO_BOX, compute_area, compute_intersection, compute_iou
from pipelines.standalone.boxes import BOTTOM_RIGHT, COORDINATES, TOP_LEFT, X0, X1, Y0, Y1

X, Y = 0, 1  # the columns of an array of points

ASSIGNMENT_RADIUS = 3  # how far a candidate cell may be from the cell at a box's centre, in cells
CELLS_PER_BOX = 9  # how many of its candidate cells a box selects
MAX_CELL_WEIGHT = 10  # This keeps the gradients of tiny boxes bounded.

NMS_CANDIDATES = 1000  # how many of the best (cell, class) pairs enter NMS
NMS_ROUNDS = 6  # The result differs from greedy NMS only on longer chains of overlapping boxes.
SAME_OBJECT_IOU = 0.8  # Boxes that overlap by more show one object, whatever their classes.
PADDING_DETECTION = (0.0, 0.0, 0.0, 0.0, 0.0, NO_BOX)


def compute_cell_centres(grid_size: Size) -> np.ndarray:
    """Return the centre of each cell as [cells, 2], x then y, in units of cells."""
    xy_indices = np.indices(grid_size, np.float32)[::-1]
    return xy_indices.reshape(2, -1).T + 0.5


def decode_boxes(box_logits: tf.Tensor, grid_size: Size) -> tf.Tensor:
    """Convert the head's [batch, cells, 4] box outputs to boxes, in units of cells.

    The outputs encode the distances from a cell's centre to the left, top, right and bottom edges.
    A distance can be as low as -0.5, because a tiny box may not contain its cell's centre.
    """
    distances = 2 * tf.exp(tf.minimum(box_logits, 8.0)) - 0.5
    centres = compute_cell_centres(grid_size)
    top_left = centres - distances[..., TOP_LEFT]
    bottom_right = centres + distances[..., BOTTOM_RIGHT]
    return tf.concat([top_left, bottom_right], -1)


def compute_generalized_iou(boxes1: tf.Tensor, boxes2: tf.Tensor) -> tf.Tensor:
    """Return the generalized IoU of each pair of [..., 4] boxes (Rezatofighi et al., 2019).

    Unlike the IoU, it has a gradient where two boxes do not overlap.
    """
    enclosing_top_left = tf.minimum(boxes1[..., TOP_LEFT], boxes2[..., TOP_LEFT])
    enclosing_bottom_right = tf.maximum(boxes1[..., BOTTOM_RIGHT], boxes2[..., BOTTOM_RIGHT])
    intersection = compute_intersection(boxes1, boxes2)
    enclosing_area = (
        compute_area(tf.concat([enclosing_top_left, enclosing_bottom_right], -1)) + 1e-6
    )
    union = compute_area(boxes1) + compute_area(boxes2) - intersection + 1e-6
    return intersection / union - (enclosing_area - union) / enclosing_area


@tf.function(jit_compile=True, autograph=False)
def assign_targets(
    scores: tf.Tensor,
    boxes: tf.Tensor,
    true_boxes: tf.Tensor,
    true_labels: tf.Tensor,
    grid_size: Size,
) -> list[tf.Tensor]:
    """Return each cell's assigned true box index, target score and loss weight, as [batch, cells].

    The predicted `scores` are [batch, cells, classes], and `boxes` is [batch, cells, 4].
    `true_boxes` is [batch, boxes, 4], and `true_labels` is [batch, boxes], where a negative label
    is skipped. All boxes are in units of cells. A cell with no box has a target score of 0.

    A box is assigned to the cells near its centre that already predict it best (task-aligned
    assignment, Feng et al., 2021).
    """
    batch_size = tf.shape(true_boxes)[0]
    max_boxes = true_boxes.shape[1]

    # These arrays are [batch, boxes, candidates]. A cell's index counts through the whole batch.
    cell_indices, is_candidate = _find_candidate_cells(true_boxes, true_labels, grid_size)
    cell_indices += tf.range(batch_size)[:, None, None] * grid_size[0] * grid_size[1]
    ious, alignments = _compute_alignments(scores, boxes, true_boxes, true_labels, cell_indices)
    is_selected, ious, target_scores = _select_best_cells(ious, alignments, is_candidate)

    def compute_max_per_cell(values: tf.Tensor) -> tf.Tensor:
        """Return the largest of the candidates' values in each cell of the batch, or else 0."""
        cell_count = batch_size * grid_size[0] * grid_size[1]
        maxima = tf.math.unsorted_segment_max(values, cell_indices, cell_count)
        return tf.maximum(maxima, tf.zeros_like(maxima))

    # A cell that several boxes selected goes to the one with the highest IoU. The IoU and the box's
    # index are packed into one integer, as XLA may round a float differently wherever it is used.
    box_indices = tf.range(max_boxes)[:, None]
    priorities = tf.cast(ious * 1000, tf.int32) * max_boxes + box_indices
    best_priorities = compute_max_per_cell(tf.where(is_selected, priorities, 0))
    is_winner = tf.gather(best_priorities, cell_indices) % max_boxes == box_indices
    target_scores = tf.where(is_winner, target_scores, 0.0)
    weights = _compute_balancing_weights(target_scores)

    per_cell = (
        best_priorities % max_boxes,
        compute_max_per_cell(target_scores),
        compute_max_per_cell(weights),
    )
    return [tf.reshape(values, [batch_size, -1]) for values in per_cell]


def _find_candidate_cells(
    true_boxes: tf.Tensor, true_labels: tf.Tensor, grid_size: Size
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the indices of the cells around each box's centre, and which of them are candidates.

    Both are [batch, boxes, candidates]. A candidate's centre is inside the grid and inside the box,
    which counts as at least two cells high and wide. Any other cell gets the index 0.
    """
    window_size = 2 * ASSIGNMENT_RADIUS + 1
    offsets = compute_cell_centres((window_size, window_size)) - ASSIGNMENT_RADIUS
    top_left = true_boxes[..., None, TOP_LEFT]
    bottom_right = true_boxes[..., None, BOTTOM_RIGHT]
    box_centres = (top_left + bottom_right) / 2
    cell_centres = tf.floor(box_centres) + offsets  # [batch, boxes, candidates, 2]

    half_sizes = tf.maximum((bottom_right - top_left) / 2, 1.0)
    is_in_box = abs(cell_centres - box_centres) <= half_sizes
    grid_height, grid_width = grid_size
    is_candidate = tf.reduce_all(
        is_in_box & (cell_centres > 0) & (cell_centres < (grid_width, grid_height)), -1
    )
    is_candidate &= true_labels[..., None] >= 0

    positions = tf.cast(tf.floor(cell_centres), tf.int32)
    cell_indices = tf.where(is_candidate, positions[..., Y] * grid_width + positions[..., X], 0)
    return cell_indices, is_candidate


def _compute_alignments(
    scores: tf.Tensor,
    boxes: tf.Tensor,
    true_boxes: tf.Tensor,
    true_labels: tf.Tensor,
    cell_indices: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each candidate cell's IoU with its true box, and its task alignment.

    The alignment is the square root of the cell's score for the true class, times the IoU to the
    power of 4. Both results are [batch, boxes, candidates], like `cell_indices`.
    """
    class_count = scores.shape[2]
    candidate_boxes = tf.gather(tf.reshape(boxes, [-1, 4]), cell_indices)
    ious = compute_iou(candidate_boxes, true_boxes[:, :, None]) + 1e-3

    flat_scores = tf.reshape(scores, [-1])
    score_indices = cell_indices * class_count + tf.maximum(true_labels, 0)[..., None]
    true_class_scores = tf.gather(flat_scores, score_indices)
    return ious, tf.sqrt(true_class_scores + 1e-6) * ious**4


def _select_best_cells(
    ious: tf.Tensor, alignments: tf.Tensor, is_candidate: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Select each box's best-aligned cells. Return which they are, their IoUs and target scores.

    All arrays are [batch, boxes, candidates], and the results are 0 for the other cells. The target
    scores are the alignments, scaled so that a box's highest one equals its highest IoU.
    """
    alignments = tf.where(is_candidate, alignments, 0.0)
    min_alignment = tf.math.top_k(alignments, CELLS_PER_BOX).values[..., -1:]
    is_selected = is_candidate & (alignments >= min_alignment)
    alignments = tf.where(is_selected, alignments, 0.0)
    ious = tf.where(is_selected, ious, 0.0)

    best_alignment = tf.reduce_max(alignments, -1, keepdims=True)
    best_iou = tf.reduce_max(ious, -1, keepdims=True)
    target_scores = tf.math.divide_no_nan(alignments, best_alignment) * tf.minimum(best_iou, 1.0)
    return is_selected, ious, target_scores


def _compute_balancing_weights(target_scores: tf.Tensor) -> tf.Tensor:
    """Return loss weights for [batch, boxes, candidates] targets, so that all boxes count equally.

    Without them, small boxes, which have few cells, are learned last.
    """
    box_totals = tf.reduce_sum(target_scores, -1, keepdims=True)
    batch_total = tf.reduce_sum(box_totals)
    assigned_box_count = tf.maximum(tf.reduce_sum(tf.sign(box_totals)), 1.0)
    mean_total = batch_total / assigned_box_count

    min_total = mean_total / MAX_CELL_WEIGHT + 1e-6
    return tf.sign(target_scores) * mean_total / tf.maximum(box_totals, min_total)


def find_covered_cells(boxes: tf.Tensor, is_included: tf.Tensor, grid_size: Size) -> tf.Tensor:
    """Return whether each cell overlaps any of the included boxes, as [batch, cells].

    `boxes` is [batch, boxes, 4] in units of cells, and `is_included` is [batch, boxes].
    """
    height, width = grid_size

    def find_covered_lines(line_count: int, start_column: int, end_column: int) -> tf.Tensor:
        """Return [batch, boxes, lines]: 1 where an included box overlaps a row, or a column."""
        line_starts = np.arange(line_count, dtype=np.float32)
        ends_after_box_start = line_starts + 1 > boxes[..., start_column, None]
        starts_before_box_end = line_starts < boxes[..., end_column, None]
        is_covered = ends_after_box_start & starts_before_box_end & is_included[..., None]
        return tf.cast(is_covered, tf.float32)

    covered_rows = find_covered_lines(height, Y0, Y1)
    covered_columns = find_covered_lines(width, X0, X1)
    box_counts = tf.matmul(covered_rows, covered_columns, transpose_a=True)
    return tf.reshape(box_counts, [-1, height * width]) > 0


def non_max_suppression(
    scores: tf.Tensor, boxes: tf.Tensor, max_detections: int, iou_threshold: float
) -> tf.Tensor:
    """Apply non-maximum suppression (NMS) within each class, and return the detections, best first.

    `scores` is [batch, height, width, classes], and `boxes` is [batch, cells, 4]. The result is
    [batch, detections, 6]: rows of a box, a score and a label, padded with the label -1. It has
    `max_detections` rows, unless there are fewer (cell, class) pairs than that.

    This is Cluster-NMS (Zheng et al., 2020). It is made of matrix products, which XLA, ONNX and
    LiteRT all support, unlike TensorFlow's own NMS op.
    """
    _, height, width, class_count = scores.shape
    count = min(max(NMS_CANDIDATES, max_detections), height * width * class_count)
    boxes, scores, labels = _select_nms_candidates(scores, boxes, count)

    # Element [b, i, j] of these matrices is about the candidates i and j of image b.
    edges = [boxes[..., column] for column in (X0, Y0, X1, Y1)]
    intersections = _compute_pairwise_intersections(*edges)
    areas = compute_area(boxes)
    area_sums = areas[:, None] + areas[..., None]
    ranks = tf.cast(tf.range(count), tf.float32)
    outranks = ranks[:, None] < ranks
    is_overlapping = _is_iou_above(intersections, area_sums, iou_threshold)
    is_duplicate = is_overlapping & tf.equal(labels[:, None], labels[..., None])
    suppresses = tf.cast(is_duplicate & outranks, tf.float32)
    outranks_on_same_object = outranks & _is_iou_above(intersections, area_sums, SAME_OBJECT_IOU)

    # Box voting: the mean of an object's boxes is tighter than the best of them (Gidaris and
    # Komodakis, 2015). A duplicate's vote is the square of its score times its IoU.
    votes = tf.cast(is_duplicate, tf.float32) * tf.square(
        scores[:, None] * intersections / (area_sums - intersections + 1e-9)
    )
    boxes = _average_boxes(edges, votes)

    # A candidate is kept unless a candidate that is itself kept suppresses it.
    score_factors = tf.ones_like(scores)[:, None]  # [batch, 1, count]: 1 if kept, or else 0
    for _ in range(NMS_ROUNDS):
        score_factors = tf.cast(tf.matmul(score_factors, suppresses) < 0.5, tf.float32)

    # An object's second class gets half its score. It then still counts for average precision, but
    # seldom passes the score threshold.
    better_box_counts = tf.matmul(score_factors, tf.cast(outranks_on_same_object, tf.float32))
    score_factors *= 1 - tf.minimum(better_box_counts, 1.0) / 2

    scores = scores * score_factors[:, 0]
    return _stack_top_detections(boxes, scores, labels, min(max_detections, count))


def _select_nms_candidates(
    scores: tf.Tensor, boxes: tf.Tensor, count: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the boxes, scores and labels of the best `count` (cell, class) pairs, best first.

    `scores` is [batch, height, width, classes], and `boxes` is [batch, cells, 4]. The results are
    [batch, count, 4], [batch, count] and [batch, count]. The labels are floats.
    """
    _, height, width, class_count = scores.shape
    flat_shape = [-1, height * width * class_count]

    # Local maxima are preferred, or the many cells of a few clear objects would crowd out the rest.
    is_peak = scores >= tf.nn.max_pool2d(scores, 3, 1, "SAME")
    priorities = tf.where(is_peak, scores, scores / 8)
    flat_indices = tf.math.top_k(tf.reshape(priorities, flat_shape), count).indices

    unsorted_scores = _gather_per_image(tf.reshape(scores, flat_shape), flat_indices)
    sorted_scores, order = tf.math.top_k(unsorted_scores, count)
    flat_indices = _gather_per_image(flat_indices, order)

    cell_indices = flat_indices // class_count
    labels = tf.cast(flat_indices - cell_indices * class_count, tf.float32)
    return _gather_per_image(boxes, cell_indices), sorted_scores, labels


def _compute_pairwise_intersections(
    x0: tf.Tensor, y0: tf.Tensor, x1: tf.Tensor, y1: tf.Tensor
) -> tf.Tensor:
    """Return the [batch, count, count] intersection areas of boxes with [batch, count] edges."""

    def compute_overlap_lengths(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Return how far each pair of intervals overlaps along one axis."""
        overlap_ends = tf.minimum(ends[:, None], ends[..., None])
        overlap_starts = tf.maximum(starts[:, None], starts[..., None])
        return tf.nn.relu(overlap_ends - overlap_starts)

    return compute_overlap_lengths(x0, x1) * compute_overlap_lengths(y0, y1)


def _is_iou_above(intersections: tf.Tensor, area_sums: tf.Tensor, threshold: float) -> tf.Tensor:
    """Return whether each IoU is above the threshold, from the pair's intersection and area sum."""
    # This is `intersections / (area_sums - intersections) > threshold`, without the division.
    return intersections * (1 + threshold) > threshold * area_sums


def _average_boxes(edges: list[tf.Tensor], votes: tf.Tensor) -> tf.Tensor:
    """Return [batch, count, 4] boxes, where box i is the mean of all boxes j, weighted by votes.

    `edges` has the x0, y0, x1 and y1 of the boxes, each [batch, count]. `votes` is [batch, i, j].
    """
    # This is not a matrix product, because on a GPU, TF32 would round the coordinates to 10 bits.
    weighted_sums = [tf.reduce_sum(votes * edge[:, None], -1) for edge in edges]
    return tf.stack(weighted_sums, -1) / (tf.reduce_sum(votes, -1, keepdims=True) + 1e-20)


def _stack_top_detections(
    boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, count: int
) -> tf.Tensor:
    """Return the best `count` detections as [batch, count, 6]. A score of 0 becomes padding."""
    top_scores, order = tf.math.top_k(scores, count)
    boxes_and_labels = _gather_per_image(tf.concat([boxes, labels[..., None]], -1), order)
    top_boxes = boxes_and_labels[..., COORDINATES]
    top_labels = boxes_and_labels[..., -1:]
    detections = tf.concat([top_boxes, top_scores[..., None], top_labels], -1)
    return keep_detections(detections, top_scores > 0)


def keep_detections(detections: tf.Tensor, is_kept: tf.Tensor) -> tf.Tensor:
    """Return [batch, count, 6] detections with padding in every row where `is_kept` is false."""
    mask = tf.cast(is_kept, tf.float32)[..., None]
    return detections * mask + (1 - mask) * PADDING_DETECTION


def _gather_per_image(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Return each image's rows of `values` at its [batch, count] indices.

    This equals `tf.gather` with `batch_dims=1`, which tf2onnx does not support.
    """
    image_offsets = tf.range(tf.shape(values)[0])[:, None] * values.shape[1]
    return tf.gather(tf.reshape(values, [-1, *values.shape[2:]]), indices + image_offsets)
