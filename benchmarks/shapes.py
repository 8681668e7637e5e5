"""Measure a pretrained ResNet-18's training rate on this CPU, with small images and small batches.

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

# Each shape is a batch size and an image size.
SHAPES = [(64, 128), (64, 64), (64, 32), (2, 128), (1, 128)]
ROUNDS = 5


def main(run: RunFolder) -> None:
    """Time one step of each shape in alternating rounds, and print the images per second."""
    runtime.start()
    from pipelines.runs.setup import prepare_trainer

    train_steps = {}
    for batch_size, image_size in SHAPES:
        overrides = ["experiment=finetune", f"batch_size={batch_size}", f"model.size={image_size}"]
        experiment = Experiment(compose([*overrides, *sys.argv[1:]]))
        train_step = prepare_trainer(experiment, run, resuming=False).trainer.train_step
        train_step.start_loading(0)
        train_steps[batch_size, image_size] = train_step

    # The first step builds the graph, and is not timed.
    for train_step in train_steps.values():
        train_step.run(first_step=0, step_count=1)

    rates_by_shape = {shape: [] for shape in SHAPES}
    for step in range(1, ROUNDS + 1):
        for (batch_size, image_size), train_step in train_steps.items():
            start_time = time.perf_counter()
            train_step.run(first_step=step, step_count=1)
            seconds = time.perf_counter() - start_time
            rates_by_shape[batch_size, image_size].append(batch_size / seconds)

    for (batch_size, image_size), rates in rates_by_shape.items():
        summary = f"{statistics.median(rates):.1f} images/s ({min(rates):.1f}-{max(rates):.1f})"
        print(f"{batch_size} images of {image_size} pixels: {summary}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(RunFolder(Path(folder)))
