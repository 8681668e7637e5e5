"""Ranking an evaluation's examples from worst to best, and drawing the most informative ones."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipelines.metrics.base import Scores
from pipelines.pictures.grid import WRONG_COLOUR, Tile
from pipelines.tasks import Task
from pipelines.tasks.mistakes import ConfusedPair, Mistakes
from pipelines.tracking.mistakes_page import MistakeRow
from pipelines.training.evaluation import Evaluator

WORST_SHOWN_FIRST = 200  # This many of the worst examples come first, whatever their class.
MAX_CONFUSED_PAIRS = 20


def build_review(evaluator: Evaluator, scores: Scores) -> "Review | None":
    """Rank the scored examples by their mistakes. Return None for a task with no ground truth."""
    try:
        mistakes = evaluator.task.rank_mistakes(scores)
    except KeyError:  # A user's subclass may have different scores from its parent.
        mistakes = Task.rank_mistakes(evaluator.task, scores)
    return Review(evaluator, scores, mistakes) if mistakes else None


class Review:
    """A split's examples as the rows of a table, with the worst prediction first."""

    def __init__(self, evaluator: Evaluator, scores: Scores, mistakes: Mistakes) -> None:
        """Build a row for each scored example, worst first, and select the wrong ones."""
        self.evaluator = evaluator
        self.meaning = mistakes.score_description  # what the rows' score measures
        self.rows = _build_rows(evaluator, scores, mistakes)

        # If the task does not say which classes were confused, every example counts as wrong.
        self.wrong_rows = list(self.rows)
        if mistakes.confused_pairs:
            self.wrong_rows = [row for row in self.rows if row.confused]

        # Each example's error by its index, on a scale on which two models can be compared.
        errors: Iterable[float] = (mistakes.sort_keys or [mistakes.score])[0].tolist()
        if mistakes.confused_pairs and (mistakes.kinds or not evaluator.task.is_dense):
            errors = map(len, mistakes.confused_pairs)
        self.errors = dict(zip(scores["index"].tolist(), errors, strict=True))

    def count_confused_pairs(self) -> list[tuple[ConfusedPair, int]]:
        """Return the most common pairs of a true and a wrongly predicted class, with counts."""
        counts = Counter(pair for row in self.wrong_rows for pair in row.confused)
        return counts.most_common(MAX_CONFUSED_PAIRS)

    def select_rows_to_show(self, count: int) -> list[MistakeRow]:
        """Return up to `count` wrong examples to show, without repeats.

        The worst of all come first. Then each common confusion and each true class takes turns to
        add its worst example, so that all of them are represented.
        """
        rows_by_pair: dict[ConfusedPair, list[MistakeRow]] = {
            pair: [] for pair, _ in self.count_confused_pairs()
        }
        rows_by_class: dict[str, list[MistakeRow]] = {}
        for row in self.wrong_rows:
            for pair in row.confused:
                true_class, _ = pair
                rows_by_class.setdefault(true_class, []).append(row)
                if pair in rows_by_pair:
                    rows_by_pair[pair].append(row)

        rounds = itertools.zip_longest(*rows_by_pair.values(), *rows_by_class.values())
        interleaved = [row for row in itertools.chain.from_iterable(rounds) if row is not None]
        candidates = self.wrong_rows[:WORST_SHOWN_FIRST] + interleaved + self.wrong_rows
        unique_rows = {row.example_index: row for row in candidates}
        return list(unique_rows.values())[:count]

    def draw_rows(self, rows: Sequence[MistakeRow]) -> Iterator[tuple[MistakeRow, Tile]]:
        """Yield each row with the task's picture of it, with its file name added to the caption."""
        if not rows:
            return

        rows_by_index = {row.example_index: row for row in rows}
        for index, tile in self.evaluator.draw_examples(np.array(list(rows_by_index))):
            row = rows_by_index[index]
            file_name = row.path.rpartition("/")[2]
            # The task's caption may already have the file name.
            unique_lines = dict.fromkeys([*tile.caption.splitlines(), file_name])
            caption = "\n".join(line for line in unique_lines if line)
            yield row, replace(tile, caption=caption, colour=WRONG_COLOUR)


def _build_rows(evaluator: Evaluator, scores: Scores, mistakes: Mistakes) -> list[MistakeRow]:
    """Return a row of the mistakes table for each scored example, worst first."""
    table = evaluator.pipeline.data.table
    table_rows = evaluator.pipeline.data.splits[evaluator.split]

    rows = []
    for position in mistakes.worst_first.tolist():
        index = int(scores["index"][position])
        table_row = table_rows[index]
        path = scores["path"][position] if "path" in scores else table.names[table_row]

        if mistakes.targets:
            target = mistakes.targets[position]
        elif len(table.files) > 1:
            # The ground truth is an image in a file of its own, so that file's path is shown.
            target = str(table.files[1][table_row])
        else:
            target = ""

        prediction = mistakes.predictions[position] if mistakes.predictions else ""
        confused_pairs = mistakes.confused_pairs[position] if mistakes.confused_pairs else ()
        kinds = mistakes.kinds[position] if mistakes.kinds else ()
        score = mistakes.score[position]
        rows.append(MistakeRow(index, path, target, prediction, score, confused_pairs, kinds))
    return rows
