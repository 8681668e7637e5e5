"""A table that names or holds the images, with their classes, tags or values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from pipelines.core import Kind, UserError
from pipelines.core.names import SPLITS
from pipelines.datasets.annotations.labels import LabelField
from pipelines.datasets.base import Fields
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts.lists import Listed
from pipelines.datasets.layouts.tables import TableLayout, tables_in
from pipelines.datasets.photographs import CroppedPhotographs


@dataclass(frozen=True, kw_only=True)
class ImageTable(CroppedPhotographs, Listed):
    """conf/dataset/image_table.yaml explains the options."""

    image_root: Path | list[Path] | dict[Literal["train", "val", "test"], Path] | None = None
    image_column: str | None = None
    label_column: str | list[str] | None = None
    split_column: str | None = None
    tag_separator: str | None = None
    mixed_labels: bool = False
    repeated_images: Literal["keep"] | None = None
    label_field: LabelField = "label"

    @property
    def fields(self) -> Fields:
        kind = Kind.LABEL if self.label_field == "label" else Kind.VALUE
        return {"image": Kind.INPUT, self.label_field: kind, "path": Kind.TEXT}

    def list_examples(self, root: Path) -> Examples:
        named = {k: paths for k in SPLITS if (paths := self.named_lists(root, k)) is not None}
        found, train = tables_in(root, settled=list(named)), named.get("train", [])
        usual = {split: [p for p in found.get(split, []) if p not in train] for split in SPLITS}
        if not (tables := usual | named)["train"]:
            others = ", ".join(path.name for path in found.get(None, []))
            mend = f"Which of {others} is it? Set" if others else "Mend dataset.root, or set"
            raise UserError(f"{root} has no table named train. {mend} dataset.train_list.")
        return TableLayout(self, root, tables).examples()

    def image_root_of(self, split: str) -> Path | None:
        if isinstance(given := self.image_root, list):
            return dict(zip(SPLITS, given, strict=False)).get(split)
        return cast(dict[str, Path], given).get(split) if isinstance(given, dict) else given
