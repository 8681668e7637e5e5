"""Inspecting a config before training: what its pipeline does, and how fast it runs."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from PIL import Image

from pipelines.loading.pipeline import Pipeline
from pipelines.pictures.examples import draw_example, unbatch
from pipelines.pictures.grid import Tile, draw_grid, join_side_by_side
from pipelines.runs import setup
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder
from pipelines.transforms.normalization import NORMALIZATIONS

WARM_UP_CALLS = 2
BUFFERED_BATCHES = 24  # more than the loader can have prefetched


def draw_before_and_after(pipeline: Pipeline, step: int, count: int) -> Image.Image:
    """Draw `count` training examples, from `step` on, before and after augmentation."""

    def draw_tiles(augment: bool) -> list[Tile]:
        """Draw the training examples from `step` on, with or without augmentation."""
        batches = pipeline.batches("train", start_step=step, augment=augment)
        examples = itertools.chain.from_iterable(map(unbatch, batches))
        return [
            draw_example(example, pipeline.schema) for example in itertools.islice(examples, count)
        ]

    with pipeline.unwrap_errors():
        pairs = list(zip(draw_tiles(augment=False), draw_tiles(augment=True), strict=True))
    tiles = [
        Tile(join_side_by_side([before.image, after.image], gap=6), after.caption)
        for before, after in pairs
    ]
    title = f"{', '.join(pipeline.schema.image_names)}: before and after augmentation"
    return draw_grid(tiles, title, gap=18)


def describe_steps(pipeline: Pipeline) -> list[str]:
    """Return a line of text for each step of the training pipeline, from reading to normalizing."""
    data = pipeline.data
    chain = pipeline.train_chain
    counts = ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items())
    frame = data.get_frame("train")
    load_steps = ["the dataset's own fit"] if data.geometry.custom_fit else data.geometry.steps
    load_text = ", ".join(str(step) for step in ["decode", *load_steps])

    descriptions = {
        "read": f"{data.table.describe_roots()} ({counts})",
        "load": f"{load_text}; {pipeline.schema.image_shape[-1]} channel(s)",
        "frame": "pad each batch to its largest image",
    }
    if frame:
        height, width = frame.size
        descriptions["frame"] = f"{height}x{width}, {chain.crop or frame.anchor}"

    normalization_names = {
        id(normalization): name or "ids" for name, normalization in NORMALIZATIONS.items()
    }
    for name, transform in chain.steps.items():
        descriptions[name] = normalization_names.get(id(transform)) or repr(transform)
    for name, reason in chain.dropped.items():
        descriptions[name] = f"left out: {reason}"
    return [f"{name:<24}{text}" for name, text in descriptions.items()]


def measure_throughput(experiment: Experiment, seconds: float) -> Iterator[tuple[str, float]]:
    """Yield a name and the images per second for the loader alone, the step alone, and both."""
    with tempfile.TemporaryDirectory() as folder, setup.explain_device_errors(experiment):
        trainer = setup.prepare_trainer(experiment, RunFolder(Path(folder)), resuming=False).trainer
        train_step = trainer.train_step
        batch_size = trainer.pipeline.batch_size
        steps_per_call = trainer.intervals.steps_per_call

        with closing(trainer.pipeline), trainer.pipeline.unwrap_errors():
            load_batch = partial(next, train_step.iterate_batches(0))
            batch_rate = _measure_calls_per_second(load_batch, seconds, BUFFERED_BATCHES)
            yield "loader alone", batch_size * batch_rate
            del load_batch  # Otherwise the loader would keep filling its buffers.

            for name, repeat_first_batch in (("step alone", True), ("both", False)):
                train_step.start_loading(0, repeat_first_batch)
                run_steps = partial(train_step.run, 0, steps_per_call)
                if repeat_first_batch:
                    warm_up_calls = WARM_UP_CALLS
                else:
                    warm_up_calls = BUFFERED_BATCHES // steps_per_call
                call_rate = _measure_calls_per_second(run_steps, seconds, warm_up_calls)
                yield name, batch_size * steps_per_call * call_rate


def _measure_calls_per_second(
    function: Callable[[], object], seconds: float, warm_up_calls: int
) -> float:
    """Call a function repeatedly for `seconds`, and at least once. Return its calls per second."""
    for _ in range(warm_up_calls):
        function()

    start_time = time.perf_counter()
    num_calls = 0
    while num_calls == 0 or time.perf_counter() - start_time < seconds:
        function()
        num_calls += 1
    return num_calls / (time.perf_counter() - start_time)
