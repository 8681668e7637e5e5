"""Clean photographs, from which the inputs are made by shrinking, blur or noise."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat, PositiveInt

from pipelines.core.errors import DataError
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Schema
from pipelines.datasets.base import Fields
from pipelines.datasets.class_folders import split_folders
from pipelines.datasets.parallel_folders import files_in, pair_source
from pipelines.datasets.patches import PatchDataset
from pipelines.datasets.source import Example, Source
from pipelines.formats.images import to_pillow
from pipelines.transforms import Draw, Transform
from pipelines.transforms.degradation import Degrade, Range

Amount = NonNegativeFloat | tuple[NonNegativeFloat, NonNegativeFloat]
USUAL_NOISE = 25.0


@dataclass(frozen=True, kw_only=True)
class Degraded(PatchDataset):
    scale: PositiveInt = 1
    blur: Amount = 0.0
    noise: Amount | None = None

    @property
    def fields(self) -> Fields:
        target = FieldSpec(Kind.TARGET, scale=self.scale)
        return {"input": Kind.INPUT, "target": target, "path": Kind.TEXT}

    def read(self, root: Path) -> dict[str, Source]:
        return {
            split: pair_source(root, [(path, path) for _, path in files_in(folder)], self._load)
            for split, folder in split_folders(root).items()
        }

    def own_transforms(self) -> dict[str, Transform]:
        is_clean = self.scale == 1 and not self.blur
        noise = USUAL_NOISE * is_clean if self.noise is None else self.noise
        degrade = Degrade(blur=_as_range(self.blur), noise=_as_range(noise))
        return {"degrade": degrade} if max(*degrade.blur, *degrade.noise) else {}

    def for_evaluation(self, source: Source) -> Source:
        def load(number: int) -> Example:
            example = source.load(number)
            height, width, channels = example["input"].shape
            schema = Schema(kinds={"input": Kind.INPUT}, size=(height, width), channels=channels)
            for transform in self.own_transforms().values():
                drawn = transform.parameters(Draw(0, 0, 1, source.name(number)), schema)
                changed = transform.apply({"input": example["input"][None]}, drawn, schema)
                example["input"] = np.asarray(changed["input"][0], np.uint8)
            return example

        return replace(source, load=load, given=lambda number: b"degraded")

    def _load(self, file: Path, _: Path) -> Example:
        clean = self.decode_and_fit(file)
        height, width = (side // self.scale for side in clean.shape[:2])
        if not height * width:
            raise DataError(f"too small to shrink by {self.scale}.", kind="undecodable image")
        target = clean[: height * self.scale, : width * self.scale]
        shrunk = to_pillow(target).resize((width, height), Image.Resampling.BICUBIC)
        return {"input": np.atleast_3d(np.asarray(shrunk)), "target": target}


def _as_range(amount: float | Range) -> Range:
    return amount if isinstance(amount, tuple) else (amount, amount)
