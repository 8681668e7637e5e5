"""A look at a config before a run: what its pipeline does, and how fast it goes."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from PIL import Image

from pipelines.loading.pipeline import Pipeline
from pipelines.pictures.examples import examples_of, tile_of
from pipelines.pictures.grid import Tile, grid, side_by_side
from pipelines.runs import setup
from pipelines.runs.experiment import Experiment
from pipelines.tracking.run_folder import RunFolder
from pipelines.transforms.normalization import NORMALIZATIONS

WARM_UP_CALLS = 2
BUFFERED_BATCHES = 24  # more than the loader can have made ahead


def before_and_after(pipeline: Pipeline, step: int, count: int) -> Image.Image:
    def tiles(augment: bool) -> list[Tile]:
        batches = pipeline.batches("train", start_step=step, augment=augment)
        examples = itertools.chain.from_iterable(map(examples_of, batches))
        return [tile_of(each, pipeline.schema) for each in itertools.islice(examples, count)]

    with pipeline.plain_errors():
        pairs = list(zip(tiles(augment=False), tiles(augment=True), strict=True))
    rows = [Tile(side_by_side([a.image, b.image], gap=6), b.caption) for a, b in pairs]
    return grid(rows, f"{', '.join(pipeline.schema.images)}: before and after augmentation", gap=18)


def steps(pipeline: Pipeline) -> Iterator[str]:
    data, chain, schema = pipeline.data, pipeline.augmented, pipeline.schema
    counts = ", ".join(f"{len(rows):,} {name}" for name, rows in data.splits.items())
    frame = data.frame_of("train")
    loaded = ["its own fit"] if data.geometry.custom_fit else data.geometry.steps
    lines = {
        "read": f"{data.root} ({counts})",
        "load": f"{', '.join(map(str, ['decode', *loaded]))}; {schema.image_shape[-1]} channel(s)",
        "frame": "pad each batch to its largest image",
    }
    if frame:
        lines["frame"] = f"{frame.size[0]}x{frame.size[1]}, {chain.crop or frame.anchor}"
    names = {id(each): name or "ids" for name, each in NORMALIZATIONS.items()}
    for name, transform in chain.steps.items():
        lines[name] = names.get(id(transform)) or repr(transform)
    lines |= {name: f"left out: {reason}" for name, reason in chain.dropped.items()}
    return (f"{name:<24}{text}" for name, text in lines.items())


def images_per_second(experiment: Experiment, seconds: float) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder, setup.plain_device_errors(experiment):
        trainer = setup.ready_trainer(experiment, RunFolder(Path(folder)), resuming=False).trainer
        step, size = trainer.train_step, trainer.pipeline.batch_size
        count = trainer.intervals.steps_per_call
        with closing(trainer.pipeline), trainer.pipeline.plain_errors():
            loading = partial(next, step.batches(0))
            yield "loader alone", size * _calls_per_second(loading, seconds, BUFFERED_BATCHES)
            del loading  # or it would go on filling its buffers
            for name, repeat_first in (("step alone", True), ("both", False)):
                step.feed(0, repeat_first)
                call = partial(step.run, 0, count)
                warm_up = WARM_UP_CALLS if repeat_first else BUFFERED_BATCHES // count
                yield name, size * count * _calls_per_second(call, seconds, warm_up)


def _calls_per_second(call: Callable[[], object], seconds: float, warm_up: int) -> float:
    for _ in range(warm_up):
        call()
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - started)
