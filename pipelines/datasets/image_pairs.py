"""Inputs and targets in two parallel folders. A target may be a whole multiple of its input."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Fields
from pipelines.datasets.class_folders import unwrapped
from pipelines.datasets.parallel_folders import (
    Side,
    files_in,
    matched,
    pair_source,
    parallel_folders,
)
from pipelines.datasets.patches import PatchDataset
from pipelines.datasets.source import Example, Source
from pipelines.formats.folders import subfolders
from pipelines.formats.list_headers import INPUT_WORDS, TARGET_WORDS


@dataclass(frozen=True, kw_only=True)
class ImagePairs(PatchDataset):
    input_dir: Path | None = None
    target_dir: Path | None = None
    scale: PositiveInt = 1

    @property
    def fields(self) -> Fields:
        target = FieldSpec(Kind.TARGET, scale=self.scale)
        return {"input": Kind.INPUT, "target": target, "path": Kind.TEXT}

    def read(self, root: Path) -> dict[str, Source]:
        inputs = Side("input_dir", self.input_dir, INPUT_WORDS)
        targets = Side("target_dir", self.target_dir, TARGET_WORDS)
        found = parallel_folders(root if self.input_dir else unwrapped(root), inputs, targets)
        return {
            split: pair_source(
                root, matched(files_in(self._at_scale(ours)), files_in(theirs)), self._load
            )
            for split, (ours, theirs) in found.items()
        }

    def _at_scale(self, folder: Path) -> Path:
        """DIV2K keeps its inputs in X2, X3 and X4."""
        inner = {f.name.lower(): f for f in subfolders(folder) if re.fullmatch(r"[xX]\d", f.name)}
        if inner and f"x{self.scale}" not in inner:
            raise UserError(f"{folder} has {', '.join(inner)}. Choose one with dataset.scale.")
        return inner.get(f"x{self.scale}", folder)

    def _load(self, input_file: Path, target_file: Path) -> Example:
        small, large = (
            self.decode_and_fit(input_file, "input"),
            self.decode_and_fit(target_file, "target"),
        )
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
