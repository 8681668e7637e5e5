"""A flat folder of images, class folders, or train/ beside val/ and test/."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from pipelines.core.fields import Kind
from pipelines.datasets.class_folders import Labelled, first_labelled_splits, labelled_splits
from pipelines.datasets.photographs import CroppedPhotographs
from pipelines.datasets.source import Source, text_column


@dataclass(frozen=True, kw_only=True)
class ImageFolder(CroppedPhotographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    def read(self, root: Path) -> dict[str, Source]:
        splits = labelled_splits(root) if self.reading_rules == 2 else first_labelled_splits(root)
        return {name: self._source(root, found) for name, found in splits.items()}

    def _source(self, root: Path, found: Labelled) -> Source:
        prefix = "".join(f"{part}/" for part in found.folder.relative_to(root).parts)
        paths = [prefix + path for path in found.paths]
        columns = {"path": text_column(paths)}

        def file(number: int) -> str:
            return f"{root}/{paths[number]}"

        return Source(
            count=len(paths),
            load=lambda number: self.load_photograph(file(number)),
            name=paths.__getitem__,
            where=file,
            encoded=lambda number: self.decoder.content(file(number)),
            files=lambda number: [file(number)],
            columns=columns | ({"label": np.array(found.labels, object)} if found.labels else {}),
        )
