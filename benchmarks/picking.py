"""Compare picks with random images, by the accuracy of a logistic probe on their embeddings.

pipelines embed input=CLASS_FOLDERS output=EMBEDDED
python benchmarks/picking.py EMBEDDED

Each seed draws a pool of 600 of those labelled images, and scores on all the others.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import rankdata, sem
from sklearn.linear_model import LogisticRegression

from pipelines.inference.neighbours import to_unit_length
from pipelines.inference.picking.clusters import choose_representatives
from pipelines.inference.picking.picker import RANK_POWER

POOL_SIZE = 600
PICK_COUNT = 20
SEED_COUNT = 10


def pick(embeddings: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> list[int]:
    """Return the rows that `embed` picks with these weights, if none is a copy."""
    chosen = choose_representatives(
        embeddings, rows, weights, PICK_COUNT, lambda _, others: np.zeros(len(others), bool)
    )
    return [item.row for item in chosen]


def measure_seed(embeddings: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, list[float]]:
    """Return each method's accuracy after three rounds. All add to the first round's picks."""
    pool, scored = np.split(np.random.default_rng(seed).permutation(len(labels)), [POOL_SIZE])

    def fit(rows: list[int]) -> LogisticRegression:
        """Return a probe that is fitted to these rows."""
        return LogisticRegression(C=100, max_iter=1000).fit(embeddings[rows], labels[rows])

    first_picks = pick(embeddings, np.sort(pool), np.ones(POOL_SIZE))
    accuracies = {}
    for method in ("random", "varied", "varied and unsure"):
        rounds = [pool[:PICK_COUNT].tolist() if method == "random" else first_picks]
        labelled = first_picks
        for _ in range(2):
            rows = pool[~np.isin(pool, labelled)]
            second, best = np.sort(fit(labelled).predict_proba(embeddings[rows]))[:, -2:].T
            power = RANK_POWER if method == "varied and unsure" else 0
            weights = (rankdata(second - best) / len(rows)) ** power
            new_rows = rows[:PICK_COUNT] if method == "random" else pick(embeddings, rows, weights)
            labelled = [*labelled, *new_rows]
            rounds.append(labelled)
        accuracies[method] = [
            fit(rows).score(embeddings[scored], labels[scored]) for rows in rounds
        ]
    return accuracies


def main(folder: Path) -> None:
    """Print each method's mean accuracy by round, and its gain over random images."""
    embeddings = to_unit_length(np.load(folder / "embeddings.npy"))
    with (folder / "embeddings.csv").open() as file:
        labels = np.array([row["label"] for row in csv.DictReader(file)])

    by_method = defaultdict(list)
    for seed in range(SEED_COUNT):
        for method, accuracies in measure_seed(embeddings, labels, seed).items():
            by_method[method].append(accuracies)
    for method, accuracies in by_method.items():
        gains = np.subtract(accuracies, by_method["random"])
        print(
            f"{method}: {np.mean(accuracies, 0).round(3)}; gain {gains.mean(0).round(3)}, "
            f"with standard errors {sem(gains).round(3)}"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
