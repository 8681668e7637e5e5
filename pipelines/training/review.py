"""An evaluation's examples, worst first, with pictures of those worth a look."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipelines.metrics.base import Scores
from pipelines.pictures.grid import BAD, Tile
from pipelines.tasks import Task
from pipelines.tasks.mistakes import Mistakes, Pair
from pipelines.tracking.mistakes_page import Row
from pipelines.training.evaluation import Evaluator

FIRST_SHOWN = 200  # whatever their class
MOST_PAIRS = 20


def review_of(evaluator: Evaluator, scores: Scores) -> "Review | None":
    """None for a task without a truth."""
    try:
        mistakes = evaluator.task.mistakes(scores)
    except KeyError:  # a user's subclass has other scores than its parent
        mistakes = Task.mistakes(evaluator.task, scores)
    return Review(evaluator, scores, mistakes) if mistakes else None


class Review:
    def __init__(self, evaluator: Evaluator, scores: Scores, mistakes: Mistakes) -> None:
        self.evaluator, self.meaning = evaluator, mistakes.meaning
        table, rows = evaluator.pipeline.data.table, evaluator.pipeline.data.splits[evaluator.split]

        def row(at: int) -> Row:
            index = int(scores["index"][at])
            # Where the truth is an image in a file of its own, that file stands for it.
            target = "".join(part[rows[index]] for part in table.files[1:2])
            return Row(
                index,
                scores["path"][at] if "path" in scores else table.names[rows[index]],
                mistakes.truth[at] if mistakes.truth else target,
                mistakes.answer[at] if mistakes.answer else "",
                mistakes.score[at],
                mistakes.confused[at] if mistakes.confused else (),
            )

        self.rows = list(map(row, mistakes.order.tolist()))
        self.wrong = [each for each in self.rows if each.confused or not mistakes.confused]

    def commonest_pairs(self) -> list[tuple[Pair, int]]:
        return Counter(pair for row in self.wrong for pair in row.confused).most_common(MOST_PAIRS)

    def worth_a_look(self, count: int) -> list[Row]:
        """The worst of all, and then the worst of each common pair and each class in turn."""
        groups: dict[object, list[Row]] = defaultdict(list)
        groups |= {pair: [] for pair, _ in self.commonest_pairs()}
        for row in self.wrong:
            for pair in row.confused:
                groups[pair[0]].append(row)
                groups.get(pair, []).append(row)
        in_turn = itertools.chain(*itertools.zip_longest(*groups.values()))
        rows = itertools.chain(self.wrong[:FIRST_SHOWN], filter(None, in_turn), self.wrong)
        return list({row.number: row for row in rows}.values())[:count]

    def drawn(self, rows: Sequence[Row]) -> Iterator[tuple[Row, Tile]]:
        """Each is captioned with its path, below whatever the task says."""
        by_number = {row.number: row for row in rows}
        for number, tile in self.evaluator.tiles(np.array(list(by_number))) if rows else ():
            row = by_number[number]
            lines = dict.fromkeys([*tile.caption.splitlines(), row.path.rpartition("/")[2]])
            caption = "\n".join(filter(None, lines))
            yield row, replace(tile, caption=caption, colour=BAD)
