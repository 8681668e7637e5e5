"""The end of a run: its intervals, tables and mistakes, from the weights that `predict` uses."""

import numpy as np
from PIL import Image

from pipelines.io.storage import DamagedFileError
from pipelines.pictures.grid import draw_grid
from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.tracker import Tracker
from pipelines.training.checkpoints import Checkpoint, TrainerState
from pipelines.training.evaluation import Evaluation, Evaluator
from pipelines.training.learner import Learner
from pipelines.training.review import build_review
from pipelines.training.uncertainty import Uncertainty, measure_uncertainty


def write_final_review(
    evaluator: Evaluator,
    learner: Learner,
    state: TrainerState,
    tracker: Tracker | None,
    last: Evaluation,
) -> dict[str, Image.Image]:
    """Write the run's intervals, tables and mistakes, and return a picture of the worst.

    `learner` is the main network's, and `last` is the last step's evaluation. If the best
    checkpoint is an earlier one, it is evaluated again, so all workers must call this.
    """
    task = evaluator.task
    uncertainty = Uncertainty()
    if tracker:
        uncertainty = measure_uncertainty(last, evaluator.pipeline.data)
        state.metrics = state.metrics | uncertainty.compute_bounds("val", task.objective)

    own_weights = _load_earlier_best_weights(tracker, state, learner, next(iter(task.networks)))
    best_weights = evaluator.cluster.gather(own_weights)[0]
    try:
        with learner.use_weights(best_weights or learner.average):
            best = evaluator.run(tunes=True) if best_weights else last
            if not tracker:
                return {}
            if best_weights:
                uncertainty = measure_uncertainty(best, evaluator.pipeline.data)
            _record_best_interval(tracker.run, state, task.objective, uncertainty, best is last)
            return _write_tables_and_mistakes(evaluator, tracker, best)
    finally:
        task.tuned = state.tuned  # The last checkpoint keeps its own thresholds.


def _load_earlier_best_weights(
    tracker: Tracker | None, state: TrainerState, learner: Learner, network_name: str
) -> list[np.ndarray]:
    """Return a network's weights from the `best` checkpoint.

    The list is empty if the current step is the best, if the file is missing or damaged, or on a
    worker other than the chief.
    """
    if not (tracker and state.best and state.best["step"] < state.step):
        return []
    try:
        checkpoint = Checkpoint(tracker.run.get_checkpoint_path("best"))
    except (FileNotFoundError, DamagedFileError):
        return []

    variables = learner.collect_variables()["weights"]
    arrays = checkpoint.match_arrays(variables, checkpoint.get_evaluation_weights(network_name))
    return [arrays[name] for name in variables]


def _record_best_interval(
    run: RunFolder, state: TrainerState, objective: str, uncertainty: Uncertainty, is_last: bool
) -> None:
    """Add intervals to the best metrics, and save the objective's replicates.

    `is_last` says that `uncertainty` is that of the last step.
    """
    estimate = uncertainty.estimates.get(objective)
    state.no_interval = uncertainty.no_interval
    if not state.best or (is_last and state.best["step"] < state.step):
        estimate = None
        state.no_interval = "the best checkpoint is missing"
    else:
        state.best["metrics"] = state.best["metrics"] | uncertainty.compute_bounds("val", objective)
    if not estimate and not state.no_interval:
        state.no_interval = "the objective is undefined on most resamples"
    run.write_estimate(estimate)


def _write_tables_and_mistakes(
    evaluator: Evaluator, tracker: Tracker, evaluation: Evaluation
) -> dict[str, Image.Image]:
    """Write an evaluation's tables, scores and mistakes, and return a picture of the worst."""
    task = evaluator.task
    tracker.run.write_tables(task.build_tables(evaluation.scores))
    tracker.run.write_scores(evaluation.scores)

    review = build_review(evaluator, evaluation.scores)
    if not review:
        return {}
    worst = list(review.draw_rows(review.wrong_rows[: evaluator.settings.pictures]))
    tracker.log_mistakes(review.rows, {row.example_index: tile.image for row, tile in worst})
    tiles = [tile for _, tile in worst]
    return {"mistakes": draw_grid(tiles, task.picture_title)} if tiles else {}
