"""Inputs and targets in two parallel folders. A target may be a whole multiple of its input."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import DataError, Example, FieldSpec, Kind, Size, UserError
from pipelines.data.dataset import Fields
from pipelines.data.examples import Examples
from pipelines.data.families import PatchDataset
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.matching import Files, match_to_targets
from pipelines.data.layouts.pairs import Half, find_sides, list_pairs
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import Splitter

WORD = r"(?i)(^|[^a-z])"
# high_res is the better side, but high_iso the worse.
LEVEL = r"(?<!iso.)(?<!noise.){}(?![ _-]?(?!res|qual|light|dose|expos|train|val|test)[a-z])"
TARGETS = "hq|hr|gt|ground.?truth|reference|output|sharp|clean|clear|normal|target|norain"
INPUTS = "lq|lr|noisy|blur|input|degraded|hazy|rain"
TARGET_WORDS = re.compile(f"{WORD}({TARGETS}|{LEVEL.format('high')})")
INPUT_WORDS = re.compile(f"{WORD}({INPUTS}|{LEVEL.format('low')})")
SCALE_FOLDER = re.compile(r"[xX](\d)/")


@dataclass(frozen=True, kw_only=True)
class ScaledPairs(PatchDataset):
    scale: PositiveInt = 1
    target_dir: Path | None = None

    @property
    def fields(self) -> Fields:
        target = FieldSpec(Kind.TARGET, scale=self.scale)
        return {"input": Kind.INPUT, "target": target, "path": Kind.TEXT}


@dataclass(frozen=True, kw_only=True)
class ImagePairs(ScaledPairs):
    input_dir: Path | None = None
    target_suffix: str | None = None

    def build_reader(self) -> Reader:
        return PairsReader(self)


@dataclass(frozen=True)
class PairsReader(Reader):
    dataset: ImagePairs

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        dataset, matches = self.dataset, []
        first = Half("input", INPUT_WORDS, dataset.input_dir)
        second = Half("target", TARGET_WORDS, dataset.target_dir, dataset.target_suffix)
        for inputs, targets in find_sides(index, first, second):
            matches += match_to_targets(at_scale(inputs, dataset.scale), targets)
        return splitter.split(list_pairs(index, matches)).examples

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        example = images.load(examples.path(row))
        target_file, scale = examples.path(row, 1), self.dataset.scale
        target = images.fit(images.decode(target_file, "target"), "target")
        (height, width, _), (target_height, target_width, _) = example["input"].shape, target.shape
        # Shrinking drops what is left of a side beyond a whole multiple.
        if (target_height // scale, target_width // scale) != (height, width):
            fitting = whole_multiple((height, width), (target_height, target_width))
            remedy = f"Set dataset.scale={fitting}." if fitting else f"dataset.scale is {scale}."
            cause = f"it is {width}x{height} and {target_file} is {target_width}x{target_height}."
            raise DataError(f"{cause} {remedy}", kind="unequal pair")
        return example | {"target": target[: height * scale, : width * scale]}


def at_scale(inputs: Files, scale: int | None) -> Files:
    """DIV2K keeps its inputs in X2, X3 and X4. None takes the first."""
    if not (scales := {int(found[1]) for stem, _ in inputs if (found := SCALE_FOLDER.match(stem))}):
        return inputs
    if scale not in (None, *scales):
        there = ", ".join(f"x{each}" for each in sorted(scales))
        raise UserError(f"{inputs[0][1].parents[1]} has {there}. Choose one with dataset.scale.")
    return [(stem[3:], p) for stem, p in inputs if stem[1:3] == f"{scale or min(scales)}/"]


def whole_multiple(small: Size, large: Size) -> int | None:
    scale = int(large[0] // small[0])
    return scale if scale and tuple(side // scale for side in large) == tuple(small) else None
