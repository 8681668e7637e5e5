"""Inputs and targets in two parallel folders. A target may be a whole multiple of its input."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import DataError, Example, FieldSpec, Kind, Size, UserError
from pipelines.datasets.base import Fields, PatchDataset
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts.matching import Files, matched_to_sources
from pipelines.datasets.layouts.pairs import Half, of_pairs, sides_in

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

    def list_examples(self, root: Path) -> Examples:
        targets = Half("target", TARGET_WORDS, self.target_dir, self.target_suffix)
        sides = sides_in(root, Half("input", INPUT_WORDS, self.input_dir), targets).items()
        return of_pairs(
            root, {k: matched_to_sources(at_scale(a, self.scale), b) for k, (a, b) in sides}
        )

    def load_example(self, examples: Examples, row: int) -> Example:
        small = self.decode_and_fit(examples.path(row), "input")
        large = self.decode_and_fit(target_file := examples.path(row, 1), "target")
        (height, width, _), (tall, wide, _) = small.shape, large.shape
        # Shrinking drops what is left of a side beyond a whole multiple.
        if (tall // self.scale, wide // self.scale) != (height, width):
            found = whole_multiple((height, width), (tall, wide))
            mend = f"Set dataset.scale={found}." if found else f"dataset.scale is {self.scale}."
            cause = f"it is {width}x{height} and {target_file} is {wide}x{tall}. {mend}"
            raise DataError(cause, kind="unequal pair")
        return {"input": small, "target": large[: height * self.scale, : width * self.scale]}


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
