"""A flat folder of images, class folders, or train/ beside val/ and test/."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pipelines.core import Kind
from pipelines.datasets.examples import Examples, repeated, text_column, texts
from pipelines.datasets.layouts.class_folders import in_words, labelled_splits
from pipelines.datasets.photographs import CroppedPhotographs


@dataclass(frozen=True, kw_only=True)
class ImageFolder(CroppedPhotographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    def list_examples(self, root: Path) -> Examples:
        found = labelled_splits(root)
        tops = [f"{each.folder}/".removeprefix(f"{root}/") for each in found.values()]
        parts = zip(tops, found.values(), strict=True)
        names = texts([top + path for top, each in parts for path in each.paths])
        labels = texts([name for each in found.values() for name in each.labels])
        folders = in_words(root, {split: each.folder for split, each in found.items()})
        return Examples(
            root=root,
            layout=("class folders" if len(labels) else "images with no classes") + folders,
            names=names,
            splits=repeated(list(found), [len(each.paths) for each in found.values()]),
            files=(names,),
            columns={"path": text_column(names)} | ({"label": labels} if len(labels) else {}),
        )
