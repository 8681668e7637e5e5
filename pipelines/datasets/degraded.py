"""Clean photographs, from which the inputs are made by shrinking, blur or noise."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat

from pipelines.core import Example
from pipelines.core.errors import DataError, UserError, collecting
from pipelines.core.names import some, split_named
from pipelines.core.resizing import resize
from pipelines.data.examples import ORIGINAL_SIZE, Examples, from_files
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import unwrap
from pipelines.data.layouts.matching import match_to_targets
from pipelines.data.layouts.pairs import Half, find_sides
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import Listing, Splitter
from pipelines.datasets.image_pairs import INPUT_WORDS, TARGET_WORDS, ScaledPairs, at_scale

if TYPE_CHECKING:
    from pipelines.transforms import Transform

Amount = NonNegativeFloat | tuple[NonNegativeFloat, NonNegativeFloat]
USUAL_NOISE = 25.0


@dataclass(frozen=True, kw_only=True)
class Degraded(ScaledPairs):
    blur: Amount = 0.0
    noise: Amount | None = None

    def build_reader(self) -> Reader:
        return DegradedReader(self)

    def degradations(self) -> dict[str, "Transform"]:
        from pipelines.transforms.corruption import Degrade

        noise = self.noise
        if noise is None:  # Without any degradation there would be nothing to learn.
            noise = USUAL_NOISE if self.scale == 1 and not self.blur else 0.0
        blurs, noises = (a if isinstance(a, tuple) else (a, a) for a in (self.blur, noise))
        return {"degrade": Degrade(blur=blurs, noise=noises)} if max(*blurs, *noises) else {}


@dataclass(frozen=True)
class DegradedReader(Reader):
    dataset: Degraded

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        if not self.dataset.target_dir and (paths := _targets_of_pairs(index)):
            layout = f"the clean side of pairs, as {paths[0]}"
        else:
            layout, paths = "clean images", self._clean_images(index)
        examples = from_files(index.root, layout, [[path] for path in paths])
        return splitter.split(Listing(examples)).examples

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        decoded, scale = images.decode(examples.file(row)), self.dataset.scale
        clean = images.fit(decoded)
        height, width = (side // scale for side in clean.shape[:2])
        if not height * width:
            raise DataError(f"too small to shrink by {scale}.", kind="undecodable image")
        target = clean[: height * scale, : width * scale]
        return {
            "input": resize(target, (height, width), "bicubic"),
            "target": target,
            ORIGINAL_SIZE: np.array(decoded.shape[:2]),
        }

    def _clean_images(self, index: FileIndex) -> list[Path]:
        top, chosen = unwrap(index, index.root), str(self.dataset.target_dir or ".")
        names = index.images_under(top)
        folders = {part for name in names for part in name.split("/")[:-1]}
        inner = sorted(folder for folder in folders if not split_named(folder))
        suspects = list(filter(INPUT_WORDS.search, inner))
        if not self.dataset.target_dir and len(inner) > 1 and suspects:
            raise UserError(
                f"{top} has {some(inner, 20)}, and {suspects[0]} sounds degraded. Name the clean "
                "folder with dataset.target_dir, or set dataset.target_dir=. if all are clean."
            )
        return [top / name for name in names if chosen == "." or f"/{chosen}/" in f"{top}/{name}"]


def _targets_of_pairs(index: FileIndex) -> list[Path]:
    """Return the targets if the root holds inputs beside them, as LR/ beside HR/, or else []."""
    halves = Half("input", INPUT_WORDS), Half("target", TARGET_WORDS)
    with suppress(UserError), collecting():
        groups = find_sides(index, *halves, needs_both=True)
        inputs, targets = max(groups, key=lambda sides: len(sides[1]))
        matches = match_to_targets(at_scale(inputs, None), targets)
        if 2 * sum(not match.error for match in matches) > len(targets):
            return [path for _, targets in groups for _, path in targets]
    return []
