"""Train a run, and print its interval and the fraction of its time that the intervals took.

    python benchmarks/intervals.py [OVERRIDES]

For accuracy, it also prints the normal approximation. Run it on an idle machine.
"""

import math
import sys
import tempfile
import time
from typing import Any
from unittest import mock

import pipelines
from pipelines.core import runtime


def main(overrides: list[str]) -> None:
    """Train with the overrides, timing each call of the bootstrap. Imports are not counted."""
    runtime.start()
    from pipelines.training import trainer, uncertainty

    seconds, counts = [], []

    def measure_with_timer(evaluation: Any, data: Any) -> Any:
        """Run the bootstrap, and record its time and its number of examples."""
        start = time.perf_counter()
        result = uncertainty.measure_uncertainty(evaluation, data)
        seconds.append(time.perf_counter() - start)
        counts.append(len(evaluation.scores["index"]))
        return result

    timer = mock.patch.object(trainer, "measure_uncertainty", measure_with_timer)
    with tempfile.TemporaryDirectory() as folder, timer:
        start = time.perf_counter()
        results = pipelines.train("logger=none", *overrides, folder=f"{folder}/run").results
        total = time.perf_counter() - start

    objective, metrics = results["objective"], results["best"]["metrics"]
    value, low, high = (metrics[objective + end] for end in ("", "_low", "_high"))
    print(f"{objective} on {counts[0]} examples: {value:.4f}, from {low:.4f} to {high:.4f}")
    if objective == "val/accuracy":
        margin = 1.96 * math.sqrt(value * (1 - value) / counts[0])
        print(f"the normal approximation: from {value - margin:.4f} to {value + margin:.4f}")
    print(f"intervals: {sum(seconds):.2f} s of {total:.1f} s, or {sum(seconds) / total:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
