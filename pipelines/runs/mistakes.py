"""Listing and showing where a trained model fails."""

from pathlib import Path
from typing import Any

from pipelines.core.errors import UserError
from pipelines.runs.evaluation import evaluator_for
from pipelines.runs.trained import TrainedModel
from pipelines.tracking.mistakes_page import MOST_PICTURES, write_mistakes_page, write_table
from pipelines.training.review import review_of


def write_mistakes(trained: TrainedModel, split: str, folder: Path) -> dict[str, Any]:
    """Returns their description."""
    evaluator = evaluator_for(trained, split)
    task = evaluator.task
    trained.load_into(task)
    with evaluator.pipeline.plain_errors():
        if not (review := review_of(evaluator, evaluator.run().scores)):
            raise UserError(
                f"task={type(task).__name__.lower()} scores no example against a truth, so it has "
                "no mistakes to list. `pipelines predict` shows what it makes."
            )
        write_table(folder, review.rows)
        about = trained.metadata() | {
            "split": split,
            "examples": len(review.rows),
            "meaning": review.meaning,
        }
        # Where a picture has no panels, the task's title only explains its own captions.
        has_panels = task.is_dense or task.schema.images[1:] or "points" in task.schema.kinds
        drawn = review.drawn(review.worth_a_look(MOST_PICTURES))
        write_mistakes_page(
            folder / "mistakes.html",
            about
            | {
                "title": f"Mistakes of {trained.run.path.name}",
                "legend": task.picture_title if has_panels else "",
            },
            review.wrong,
            review.commonest_pairs(),
            ((row, tile.image) for row, tile in drawn),
        )
    return about
