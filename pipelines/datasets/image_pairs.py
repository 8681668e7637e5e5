"""Inputs and targets in two parallel folders. A target may be a whole multiple of its input."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import DataError, Example, FieldSpec, Kind, Size, UserError
from pipelines.datasets.base import Fields, PatchDataset
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts.class_folders import unwrapped
from pipelines.datasets.layouts.pairs import Half, files_in, matched, of_pairs, two_folders
from pipelines.io.folders import subfolders

WORD = r"(?i)(^|[^a-z])"
TARGET_WORDS = re.compile(WORD + "(hq|hr|gt|high|ground|reference|output|sharp|clean|target)")
INPUT_WORDS = re.compile(WORD + "(lq|lr|low|noisy|blur|input|degraded|hazy|rainy)")


@dataclass(frozen=True, kw_only=True)
class ScaledPairs(PatchDataset):
    scale: PositiveInt = 1

    @property
    def fields(self) -> Fields:
        target = FieldSpec(Kind.TARGET, scale=self.scale)
        return {"input": Kind.INPUT, "target": target, "path": Kind.TEXT}


@dataclass(frozen=True, kw_only=True)
class ImagePairs(ScaledPairs):
    input_dir: Path | None = None
    target_dir: Path | None = None

    def list_examples(self, root: Path) -> Examples:
        inputs = Half("input_dir", self.input_dir, INPUT_WORDS)
        targets = Half("target_dir", self.target_dir, TARGET_WORDS)
        found = two_folders(root if self.input_dir else unwrapped(root), inputs, targets)
        files = {k: (files_in(self._at_scale(a)), files_in(b)) for k, (a, b) in found.items()}
        return of_pairs(root, {split: matched(*sides) for split, sides in files.items()})

    def _at_scale(self, folder: Path) -> Path:
        """DIV2K keeps its inputs in X2, X3 and X4."""
        inner = {f.name.lower(): f for f in subfolders(folder) if re.fullmatch(r"[xX]\d", f.name)}
        if inner and f"x{self.scale}" not in inner:
            raise UserError(f"{folder} has {', '.join(inner)}. Choose one with dataset.scale.")
        return inner.get(f"x{self.scale}", folder)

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


def whole_multiple(small: Size, large: Size) -> int | None:
    scale = int(large[0] // small[0])
    return scale if scale and tuple(side // scale for side in large) == tuple(small) else None
