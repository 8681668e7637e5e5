"""Clean photographs, from which the inputs are made by shrinking, blur or noise."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat

from pipelines.core import DataError, Example
from pipelines.datasets.examples import Examples, of_files
from pipelines.datasets.image_pairs import ScaledPairs
from pipelines.datasets.layouts.class_folders import in_words, split_folders
from pipelines.io.folders import find_images
from pipelines.io.images import to_pillow

if TYPE_CHECKING:
    from pipelines.transforms import Transform

Amount = NonNegativeFloat | tuple[NonNegativeFloat, NonNegativeFloat]
USUAL_NOISE = 25.0


@dataclass(frozen=True, kw_only=True)
class Degraded(ScaledPairs):
    blur: Amount = 0.0
    noise: Amount | None = None

    def list_examples(self, root: Path) -> Examples:
        folders = split_folders(root)
        found = {k: [[each / name] for name in find_images(each)] for k, each in folders.items()}
        return of_files(root, f"clean images{in_words(root, folders)}", found)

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
        shrunk = to_pillow(target).resize((width, height), Image.Resampling.BICUBIC)
        return {"input": np.atleast_3d(np.asarray(shrunk)), "target": target}
