"""What the datasets that come as list files share."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import Field, PositiveInt

from pipelines.core.errors import UserError
from pipelines.datasets.base import Dataset
from pipelines.datasets.shards import Shards
from pipelines.datasets.source import Example, Source
from pipelines.formats.folders import one_level_down
from pipelines.formats.lists import ListReader, Rest
from pipelines.formats.text import MAX_LINE_LENGTH

Value = TypeVar("Value")
Lists = str | list[str] | None
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Listing(Generic[Value]):
    """The rows of one split's lists."""

    def __init__(
        self,
        reader: ListReader,
        lists: list[Path],
        parse: Callable[[Rest], Value],
        check_header: Callable[[list[str]], None],
    ) -> None:
        self.reader = reader
        self.paths: list[str] = []
        self.values: list[Value] = []
        self.lines = array("q")
        counts: list[int] = []
        for path in lists:
            for row in reader.rows(path, parse, check_header):
                self.paths.append(row.path)
                self.values.append(row.value)
                self.lines.append(row.line)
            counts.append(len(self.lines) - sum(counts))
        self.lists = Shards(lists, counts)

    def file(self, number: int) -> str:
        return self.reader.locate(self.paths[number])

    def list_of(self, number: int) -> Path:
        return self.lists.paths[self.lists.locate(number)[0]]

    def where(self, number: int) -> str:
        return f"{self.list_of(number)}, line {self.lines[number]}"

    def source(
        self, load: Callable[[int], Example], files: Callable[[int], Sequence[str]] | None = None
    ) -> Source:
        return Source(
            count=len(self.paths),
            load=load,
            name=self.paths.__getitem__,  # as written, so re-rooting keeps the held-out part
            where=self.where,
            files=files or (lambda number: [self.file(number)]),
            columns={"path": np.array(list(map(self.reader.rerooted, self.paths)), object)},
        )


@dataclass(frozen=True, kw_only=True)
class ListedDataset(Dataset):
    """conf/dataset/_lists.yaml explains the options."""

    usual_lists: ClassVar[dict[str, tuple[str, ...]]] = {
        split: (f"{split}.txt",) for split in ("train", "val", "test")
    }

    train_list: Lists = None
    val_list: Lists = None
    test_list: Lists = None
    image_root: Path | None = None
    strip_prefix: str | None = None
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    max_line_length: PositiveInt = MAX_LINE_LENGTH

    @abstractmethod
    def read_lists(self, reader: ListReader, lists: list[Path]) -> Source: ...

    def list_reader(self, root: Path) -> ListReader:
        return ListReader(
            image_root=self.local_folder(root / (self.image_root or ".")),
            delimiter=NAMED_DELIMITERS.get(self.delimiter or "", self.delimiter),
            strip_prefix=self.strip_prefix,
            max_line_length=self.max_line_length,
            refuses_summaries=self.reading_rules > 1,
        )

    def read(self, root: Path) -> dict[str, Source]:
        reader = self.list_reader(root)
        found = {split: self._lists(root, split) for split in self.usual_lists}
        if not found["train"]:
            usual = self.usual_lists["train"][0]
            raise UserError(
                f"{root} has no {usual}. Mend dataset.root, or set dataset.train_list."
                + one_level_down(root, usual)
            )
        return {split: self.read_lists(reader, lists) for split, lists in found.items() if lists}

    def _lists(self, root: Path, split: str) -> list[Path]:
        named = getattr(self, f"{split}_list")
        if named is None:
            return [root / name for name in self.usual_lists[split] if (root / name).exists()][:1]
        names = [named] if isinstance(named, str) else named
        return [root / Path(name).expanduser() for name in names]
