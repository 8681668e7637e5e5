"""Font files to glyph triplets."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import PositiveInt
from skimage.morphology import dilation, footprint_rectangle, skeletonize

from pipelines.core import Fraction, UserError
from pipelines.datasets.fonts import SOURCE_FONT
from pipelines.io import images, tf_example
from pipelines.io.folders import entries
from pipelines.io.glyphs import Font
from pipelines.io.text import read_lines
from pipelines.preparing.writer import DatasetWriter, split_names

FONT_ENDINGS = (".ttf", ".otf", ".ttc")


def to_triplets(
    *,
    writer: DatasetWriter,
    input: Sequence[Path],
    source: Path,
    characters: Path,
    size: PositiveInt = 256,
    val_fraction: Fraction = 0.1,
) -> None:
    """Every character in the file counts, wherever it stands."""
    text = unicodedata.normalize("NFC", "".join(line for _, line in read_lines(characters)))
    paths = [path for given in input for path in _font_files(given)]
    write_triplets(writer, Font(source), [Font(path) for path in paths], text, size, val_fraction)


def write_triplets(
    writer: DatasetWriter, source: Font, targets: list[Font], text: str, size: int, held: float
) -> None:
    names = [font.name for font in targets]
    if twice := [font for font in targets if names.count(font.name) > 1]:
        raise UserError(f"{twice[0].path} and {twice[-1].path} are both the style {twice[0].name}.")
    wanted = _drawable(writer, source, list(dict.fromkeys("".join(text.split()))))
    drawable = [set(_drawable(writer, font, wanted)) for font in targets]

    def record(glyph: tuple[int, str]) -> bytes:
        style, character = glyph
        target = targets[style].render(character, size)
        stroke = footprint_rectangle((1 + size // 128,) * 2)
        skeleton = dilation(skeletonize(target > 127), stroke).astype(np.uint8) * 255
        strip = np.hstack([source.render(character, size), target, skeleton])
        features: dict[str, bytes | str | int] = {
            "encoded": images.encode(strip),
            "path": f"{style + 1}_{ord(character):04X}.png",
            "style_label": style + 1,
            "style_name": names[style],
            "character_label": ord(character),
        }
        return tf_example.encode({f"image/{name}": value for name, value in features.items()})

    # The test characters are unseen in every style.
    for split, chosen in zip(("train", "test"), split_names(wanted, held), strict=True):
        glyphs = [(style, c) for c in chosen for style, has in enumerate(drawable) if c in has]
        pattern = f"{split}-tfrecords-output/{split}-{{:05d}}"
        writer.write_tfrecords(pattern, writer.each(record, glyphs))
    writer.write(SOURCE_FONT, source.path.read_bytes())
    writer.notes["styles"] = names


def _drawable(writer: DatasetWriter, font: Font, characters: list[str]) -> list[str]:
    has = {character: font.has(character) for character in characters}
    if lacking := [character for character in characters if not has[character]]:
        writer.skip(f"{len(lacking)} glyph(s) that {font.path} lacks: {''.join(lacking)}")
    return [character for character in characters if has[character]]


def _font_files(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    return [path for path in entries(given) if path.suffix.lower() in FONT_ENDINGS]
