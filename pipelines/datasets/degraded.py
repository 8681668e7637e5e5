"""Clean photographs, from which the inputs are made by shrinking, blur or noise."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from pipelines.core import Example
from pipelines.core.errors import DataError, UserError, collecting
from pipelines.core.names import some
from pipelines.core.resizing import resize
from pipelines.datasets.examples import Examples, of_files
from pipelines.datasets.image_pairs import INPUT_WORDS, TARGET_WORDS, ScaledPairs, at_scale
from pipelines.datasets.layouts.class_folders import in_words, split_folders
from pipelines.datasets.layouts.matching import matched_to_sources
from pipelines.datasets.layouts.pairs import Half, sides_in
from pipelines.io.folders import find_images

if TYPE_CHECKING:
    from pipelines.transforms import Transform

Amount = NonNegativeFloat | tuple[NonNegativeFloat, NonNegativeFloat]
USUAL_NOISE = 25.0


@dataclass(frozen=True, kw_only=True)
class Degraded(ScaledPairs):
    blur: Amount = 0.0
    noise: Amount | None = None

    def list_examples(self, root: Path) -> Examples:
        if not self.target_dir and (targets := _targets_of_pairs(root)):
            return of_files(root, f"the clean side of pairs, as {targets['train'][0][0]}", targets)
        folders = split_folders(root)
        found = {k: [[each / name] for name in self._clean(each)] for k, each in folders.items()}
        return of_files(root, f"clean images{in_words(root, folders)}", found)

    def _clean(self, folder: Path) -> list[str]:
        names, given = find_images(folder), str(self.target_dir or ".")
        inner = sorted({part for name in names for part in name.split("/")[:-1]})
        if not self.target_dir and inner[1:] and (odd := list(filter(INPUT_WORDS.search, inner))):
            raise UserError(
                f"{folder} has {some(inner, 20)}, and {odd[0]} sounds degraded. Name the clean "
                "folder with dataset.target_dir, or set dataset.target_dir=. if all are clean."
            )
        return [name for name in names if given == "." or f"/{given}/" in f"{folder}/{name}"]

    def own_transforms(self) -> dict[str, "Transform"]:
        from pipelines.transforms.corruption import Degrade

        is_clean = self.scale == 1 and not self.blur
        amounts = self.blur, USUAL_NOISE * is_clean if self.noise is None else self.noise
        blur, noise = (each if isinstance(each, tuple) else (each, each) for each in amounts)
        return {"degrade": Degrade(blur=blur, noise=noise)} if max(*blur, *noise) else {}

    def load_example(self, examples: Examples, row: int) -> Example:
        clean = self.decode_and_fit(examples.file(row))
        height, width = (side // self.scale for side in clean.shape[:2])
        if not height * width:
            raise DataError(f"too small to shrink by {self.scale}.", kind="undecodable image")
        target = clean[: height * self.scale, : width * self.scale]
        return {"input": resize(target, (height, width), "bicubic"), "target": target}


def _targets_of_pairs(root: Path) -> dict[str, list[list[Path]]]:
    """Empty unless the root holds inputs beside them, as LR/ beside HR/."""
    halves = Half("input", INPUT_WORDS), Half("target", TARGET_WORDS)
    with suppress(UserError), collecting():
        inputs, targets = (sides := sides_in(root, *halves, needs_both=True))["train"]
        if 2 * len(matched_to_sources(at_scale(inputs, None), targets)) > len(targets):
            return {split: [[path] for _, path in own] for split, (_, own) in sides.items()}
    return {}
