"""A pretrained ResNet-18's training rate on this CPU, as its images shrink and its batch does.

python benchmarks/shapes.py [OVERRIDES]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from pipelines.config.composing import compose
from pipelines.core import runtime
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder

SHAPES = [(64, 128), (64, 64), (64, 32), (2, 128), (1, 128)]  # images a batch, and their side
TURNS = 5


def main(run: RunFolder) -> None:
    runtime.start()
    from pipelines.runs.setup import prepare_trainer

    steps, rates = {}, {shape: [] for shape in SHAPES}
    for batch, side in SHAPES:
        settings = ["experiment=finetune", f"batch_size={batch}", f"model.size={side}"]
        trainer = prepare_trainer(
            Experiment(compose([*settings, *sys.argv[1:]])), run, False
        ).trainer
        steps[batch, side] = trainer.train_step
        trainer.train_step.start_loading(0)
    for step in steps.values():
        step.run(0, 1)
    for turn in range(TURNS):
        for shape, step in steps.items():
            started = time.perf_counter()
            step.run(1 + turn, 1)
            rates[shape].append(shape[0] / (time.perf_counter() - started))
    for (batch, side), found in rates.items():
        spread = f"{statistics.median(found):.1f} images/s ({min(found):.1f}-{max(found):.1f})"
        print(f"{batch} images of {side} pixels: {spread}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
