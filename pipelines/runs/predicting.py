"""Asking a served model: about image files, to set a text, or for samples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from pipelines import parallel
from pipelines.config.grammar import key_of
from pipelines.datasets.fonts import SOURCE_FONT
from pipelines.datasets.listed import ListedDataset
from pipelines.errors import DataError, UserError, suggestion
from pipelines.formats.folders import images_in
from pipelines.formats.glyphs import Font
from pipelines.formats.images import with_channels
from pipelines.formats.lists import ListReader
from pipelines.loading.faults import Faults
from pipelines.runs.serving import Server
from pipelines.schema import Batch
from pipelines.transforms import Draw

LIST_ENDINGS = (".txt", ".lst", ".csv", ".tsv")
GLYPH_SIDE = 256
Answers = Iterator[tuple[str, Batch]]


def about_files(server: Server, given: Path, style: str | None) -> Answers:
    base, names = _image_files(server, given)
    faults = Faults(server.trained.experiment.loader, {"input": len(names)})
    extra = {"style": _slot(server, "style", style)} if "style" in server.inputs else {}

    def answer(name: str) -> Batch | None:
        try:
            return _ask(server, images=server.dataset.decoder.read(base / name), **extra)
        except DataError as fault:
            faults.skip("input", name, fault)
            return None

    answers = zip(names, parallel.each(answer, names, "Predicting"), strict=True)
    return ((name, found) for name, found in answers if found is not None)


def set_text(server: Server, text: str, style: str | None, font_path: Path | None) -> Answers:
    slot = _slot(server, "style", style)
    font_path = font_path or server.trained.run.keepsakes / SOURCE_FONT
    if not font_path.exists():
        raise UserError(f"{font_path} does not exist. Give font=FILE, the data's source font.")
    font, schema = Font(font_path), server.task.schema
    if lacking := sorted({c for c in text if not c.isspace() and not font.has(c)}):
        raise UserError(f"The source font has no {', '.join(lacking)}.")
    blank = np.zeros((*schema.fixed_size, schema.channels), np.uint8)

    def glyph(character: str) -> np.ndarray:
        if character.isspace():
            return blank
        source = with_channels(font.render(character, GLYPH_SIDE)[..., None], schema.channels)
        return np.asarray(_ask(server, images=source, style=slot)["image"])

    lines = text.splitlines()
    rows = [np.hstack([glyph(c) for c in line.ljust(max(map(len, lines)))]) for line in lines]
    yield "text", {"image": np.vstack(rows)}


def samples(
    server: Server, count: int, seed: int, label: str | None, tags: Sequence[int]
) -> Answers:
    schema = server.task.schema
    extra: Batch = {}
    if "tags" in server.inputs:
        length = schema.shapes["tags"][0]
        if max(tags, default=0) >= length:
            raise UserError(f"tags are numbered from 0 to {length - 1}.")
        extra["tags"] = np.isin(np.arange(length), tags).astype(np.float32)
    if (tags and "tags" not in server.inputs) or (label and "label" not in server.inputs):
        raise UserError("This generator was not trained with that condition.")
    noise = Draw(seed, 0, count, "samples").normal([server.inputs["noise"].shape[1]]).numpy()
    for number in range(count):
        if "label" in server.inputs:
            extra["label"] = (
                _slot(server, "label", label) if label else number % len(schema.classes)
            )
        yield f"sample-{number:04d}", _ask(server, noise=noise[number], **extra)


def _ask(server: Server, **inputs: object) -> Batch:
    tensors = {
        k: tf.constant(np.asarray(v)[None], server.inputs[k].dtype) for k, v in inputs.items()
    }
    return {name: value.numpy()[0] for name, value in server.serve(**tensors).items()}


def _slot(server: Server, option: str, name: str | None) -> int:
    classes = server.task.schema.classes
    if name not in classes:
        hint = suggestion(name or "", classes)
        raise UserError(f"Give {option}= one of: {', '.join(classes[:50])}.{hint}")
    return classes.index(name)


def _image_files(server: Server, given: Path) -> tuple[Path, list[str]]:
    if given.is_dir():
        return given, images_in(given)
    if given.suffix.lower() not in LIST_ENDINGS:
        return given.parent, [given.name]
    reader = ListReader(image_root=given.parent)
    if isinstance(server.dataset, ListedDataset):
        # The run's own settings were about its own lists.
        asked = {key_of(each).removeprefix("dataset.") for each in server.trained.overrides}
        unset: Batch = dict.fromkeys({"image_root", "delimiter", "strip_prefix"} - asked)
        reader = replace(server.dataset, **unset).list_reader(given.parent)
    return reader.image_root, [
        reader.rerooted(row.path) for row in reader.rows(given, lambda rest: None)
    ]
