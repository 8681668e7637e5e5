"""A flat folder of images, class folders, or train/ beside val/ and test/."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from pipelines.core.errors import DataError, UserError, report
from pipelines.core.fields import Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Dataset
from pipelines.datasets.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.datasets.source import Example, Source
from pipelines.formats.folders import entries, find_images
from pipelines.formats.images import MAX_PIXELS
from pipelines.transforms.framing import Crop, Frame, RandomCrop

log = logging.getLogger(__name__)
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True, kw_only=True)
class ImageFolder(Dataset):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    size: PositiveInt = 224
    resize: Literal["shorter", "longer", "none"] | None = "shorter"
    scale: PositiveFloat | None = None
    crop: Literal["centre", "center", "top_left", "random", "none"] | None = "centre"

    def read(self, root: Path) -> dict[str, Source]:
        splits = {name: self._source(root, folder) for name, folder in split_folders(root).items()}
        if not splits["train"].count:
            raise UserError(f"{root} has no images. Mend dataset.root.")
        labelled = "label" in splits["train"].columns
        for name, source in list(splits.items()):
            if source.count and ("label" in source.columns) != labelled:
                log.warning("%s is not used: only one of it and train has class folders.", name)
                del splits[name]
        return {name: source for name, source in splits.items() if source.count}

    def preprocessing(self) -> list[LoadStep]:
        # A limit lowered to keep large files out says nothing against enlarging small ones.
        limit = max(self.max_pixels, MAX_PIXELS)
        if self.scale:
            return [ResizeKeepingAspect("both", self.scale, self.bilinear, limit)]
        if self.resize in ("shorter", "longer"):
            return [ResizeKeepingAspect(self.resize, self.size, self.bilinear, limit)]
        return []

    def frame(self, first_size: Callable[[], Size]) -> Frame | None:
        if self.crop in ("none", None):
            return None
        anchor: Literal["centre", "top_left"] = "top_left" if self.crop == "top_left" else "centre"
        return Frame(size=(self.size, self.size), anchor=anchor, method=self.bilinear)

    def training_crop(self) -> Crop | None:
        return RandomCrop() if self.crop == "random" else None

    def _source(self, root: Path, folder: Path) -> Source:
        found, labels = labelled_images(folder)
        paths = [(folder.relative_to(root) / path).as_posix() for path in found]
        # A file name that is not UTF-8 still opens, but cannot be a tensor as it is.
        columns = {"path": np.array([p.encode(errors="replace").decode() for p in paths], object)}

        def load(number: int) -> Example:
            return {"image": self.decode_and_fit(root / paths[number])}

        return Source(
            count=len(paths),
            load=load,
            name=paths.__getitem__,
            where=lambda number: str(root / paths[number]),
            files=lambda number: [root / paths[number]],
            columns=columns | ({"label": np.array(labels, object)} if labels else {}),
        )


def split_folders(root: Path) -> dict[str, Path]:
    folders = [path for path in entries(root) if path.is_dir()]
    splits = {SPLIT_NAMES[f.name.lower()]: f for f in folders if f.name.lower() in SPLIT_NAMES}
    if "train" not in splits:
        return {"train": root}
    others = [f.name for f in folders if f not in splits.values() and find_images(f)]
    # A train/ among other classes, with no val/ or test/, is the class of trains.
    if others and len(splits) == 1:
        return {"train": root}
    if others:
        log.warning("Not used, beside the splits in %s: %s", root, ", ".join(others))
    return splits


def labelled_images(folder: Path) -> tuple[list[str], list[str]]:
    """Relative paths, and their classes unless the folder is flat."""
    paths = find_images(folder)
    in_classes = [path for path in paths if "/" in path]
    if not in_classes:
        return paths, []
    _refuse_splits_as_classes(folder, in_classes)
    for stray in (path for path in paths if "/" not in path):
        cause = "this image lies beside the class folders. Move it into one, or away."
        report(DataError(cause, kind="no class", where=folder / stray))
    # macOS and Linux spell accents differently, and the classes must match.
    return in_classes, [unicodedata.normalize("NFC", path.split("/")[0]) for path in in_classes]


def _refuse_splits_as_classes(folder: Path, paths: list[str]) -> None:
    inner = defaultdict(set)
    for top, *rest in (path.split("/", 2) for path in paths):
        inner[top].add(rest[0] if len(rest) > 1 else None)
    shared = set.intersection(*inner.values())
    if len(inner) > 1 and len(shared - {None}) > 1 and any("train" in top.lower() for top in inner):
        raise UserError(
            f"{folder} has {', '.join(inner)}, which look like splits with the same classes. "
            "Name them train, val and test, or point dataset.root at one."
        )
