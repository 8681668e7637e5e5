"""Converting font files to glyph triplets.

A triplet is one image of three squares: a character in the source font, the same character in a
target font, and the skeleton of the target.
"""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import PositiveInt
from skimage.morphology import dilation, footprint_rectangle, skeletonize

from pipelines.core import Fraction, UserError
from pipelines.datasets.fonts import SOURCE_FONT_FILE
from pipelines.io import images, tf_example
from pipelines.io.folders import list_entries
from pipelines.io.glyphs import Font
from pipelines.io.text import read_lines
from pipelines.preparing.writer import DatasetWriter, split_names

FONT_EXTENSIONS = (".ttf", ".otf", ".ttc")


def to_triplets(
    *,
    writer: DatasetWriter,
    input: Sequence[Path],
    source: Path,
    characters: Path,
    size: PositiveInt = 256,
    val_fraction: Fraction = 0.1,
) -> None:
    """Write a glyph triplet for each font in `input` and each character in the `characters` file.

    `input` has font files, or folders of them. The characters may be anywhere in their file.
    """
    text = unicodedata.normalize("NFC", "".join(line for _, line in read_lines(characters)))
    target_paths = [path for input_path in input for path in _list_font_files(input_path)]
    source_font = Font(source)
    target_fonts = [Font(path) for path in target_paths]
    write_triplets(writer, source_font, target_fonts, text, size, val_fraction)


def write_triplets(
    writer: DatasetWriter,
    source: Font,
    targets: list[Font],
    text: str,
    size: int,
    test_fraction: float,
) -> None:
    """Write train and test TFRecords of triplets for a text's characters, and the source font.

    Each target font is one style. Characters that a font lacks are skipped, and reported.
    """
    style_names = [font.name for font in targets]
    duplicates = [font for font in targets if style_names.count(font.name) > 1]
    if duplicates:
        first, last = duplicates[0], duplicates[-1]
        raise UserError(f"{first.path} and {last.path} are both the style {first.name}.")

    distinct_characters = list(dict.fromkeys("".join(text.split())))
    characters = _filter_drawable(writer, source, distinct_characters)
    characters_by_style = [set(_filter_drawable(writer, font, characters)) for font in targets]

    def encode_record(glyph: tuple[int, str]) -> bytes:
        """Return a glyph's source, target and skeleton as a serialized tf.train.Example."""
        style, character = glyph
        target = targets[style].render(character, size)
        triplet = np.hstack([source.render(character, size), target, _draw_skeleton(target)])
        return tf_example.encode_example(
            {
                "image/encoded": images.encode_image(triplet),
                "image/path": f"{style + 1}_{ord(character):04X}.png",
                "image/style_label": style + 1,
                "image/style_name": style_names[style],
                "image/character_label": ord(character),
            }
        )

    # The split is by character, so that a test character is unseen in every style.
    train_characters, test_characters = split_names(characters, test_fraction)
    for split, split_characters in (("train", train_characters), ("test", test_characters)):
        glyphs = [
            (style, character)
            for character in split_characters
            for style, drawable_characters in enumerate(characters_by_style)
            if character in drawable_characters
        ]
        pattern = f"{split}-tfrecords-output/{split}-{{:05d}}"
        writer.write_tfrecords(pattern, writer.convert_all(encode_record, glyphs))

    writer.write(SOURCE_FONT_FILE, source.path.read_bytes())
    writer.notes["styles"] = style_names


def _draw_skeleton(glyph: np.ndarray) -> np.ndarray:
    """Return the centre lines of a uint8 [size, size] glyph, drawn thicker in a larger image."""
    stroke_width = 1 + len(glyph) // 128
    footprint = footprint_rectangle((stroke_width, stroke_width))
    return np.asarray(dilation(skeletonize(glyph > 127), footprint).astype(np.uint8) * 255)


def _filter_drawable(writer: DatasetWriter, font: Font, characters: list[str]) -> list[str]:
    """Return the characters that a font can draw, and record the others as skipped."""
    is_drawable = {character: font.has_glyph(character) for character in characters}
    missing = [character for character in characters if not is_drawable[character]]
    if missing:
        writer.skip(f"{len(missing)} glyph(s) that {font.path} lacks: {''.join(missing)}")
    return [character for character in characters if is_drawable[character]]


def _list_font_files(path: Path) -> list[Path]:
    """Return the font files in a folder, or only the path itself if it is not a folder."""
    if not path.is_dir():
        return [path]
    return [file for file in list_entries(path) if file.suffix.lower() in FONT_EXTENSIONS]
