"""What a pipeline does, in a picture and in words."""

import itertools
from collections.abc import Iterator

from PIL import Image

from pipelines.loading import Pipeline
from pipelines.pictures.examples import examples_of, tile_of
from pipelines.pictures.grid import Tile, grid, side_by_side
from pipelines.transforms.normalization import NORMALIZATIONS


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
    counts = ", ".join(f"{source.count:,} {name}" for name, source in data.splits.items())
    frame = data.frame_of("train")
    loaded = ["its own fit"] if data.dataset.has_own_fit else data.dataset.preprocessing()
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
