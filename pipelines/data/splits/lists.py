"""Split lists: files such as train.txt, whose lines name the images of one split."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from pipelines.core import DataError
from pipelines.core.errors import collecting
from pipelines.core.names import SPLITS, split_in, split_named
from pipelines.data.index import FileIndex
from pipelines.data.lookup import ImageSearch, stem_of
from pipelines.io.cells import IMAGE_END
from pipelines.io.text import read_lines

LINES_TRIED = 20  # to tell a list of images from another file with the same name


class SplitLists:
    """Reads the lists under a root. `examples` are the paths or names of the examples' images."""

    def __init__(
        self, index: FileIndex, examples: Sequence[str], other_files: Sequence[str] = ()
    ) -> None:
        self._index, self._examples, self._other_files = index, examples, other_files

    def read_all(self, image_sets: Sequence[str]) -> dict[str, set[str]]:
        """Return the images of each split that has a list.

        `image_sets` are the folders of Pascal VOC's ImageSets/ that suit the task, best first.
        """
        files = self._find_files(image_sets)
        has_own_train = bool(files["train"])
        files["train"] = files["train"] or files["trainval"]
        listed = {}
        for split in SPLITS:
            self._index.claim(files[split])
            if images := {image for file in files[split] for image in self.read(file)}:
                listed[split] = images
        if not has_own_train and "train" in listed:
            listed["train"] -= listed.get("val", set())
        return listed

    def read(self, file: str) -> Iterator[str]:
        """Yield the images that one list names. A line may also name a folder of them."""
        path = self._index.root / file
        for number, line in read_lines(path):
            if name := self._image_name_in(line):
                try:
                    yield self._search.find(name, file)
                except DataError as missing:
                    self._index.leftovers.report_bad_example(
                        name, missing.at(f"{path}, line {number}")
                    )
            elif images := self._images_in_folder(line):
                yield from images
            elif not line.startswith("#") and not (number == 1 and _is_header(line)):
                cause = f"{self._index.root} has no image {line}. Add it, or remove the line."
                error = DataError(cause, kind="missing file", where=f"{path}, line {number}")
                self._index.leftovers.report_bad_example(line, error)

    def _find_files(self, image_sets: Sequence[str]) -> dict[str, list[str]]:
        """Return the lists called train.txt and so on, or else those such as 2007_train.txt."""
        names = [name for name in self._index.others if name.lower().endswith(".txt")]
        names = [name for name in names if split_in(stem_of(name)) or stem_of(name) == "trainval"]
        names = [name for name in names if not self._search.has_stem_of(name)]
        present = {_image_set_of(name) for name in names}
        image_set = next((folder for folder in image_sets if folder in present), None)
        exact, loose = defaultdict(list), defaultdict(list)
        for name in names:
            if _image_set_of(name) not in (None, image_set):
                continue
            stem = stem_of(name)
            if split := "trainval" if stem == "trainval" else split_named(stem):
                exact[split].append(name)
            else:
                loose[str(split_in(stem))].append(name)
        files: dict[str, list[str]] = defaultdict(list)
        for split, candidates in exact.items():
            # A train.txt with a val.txt is surely meant as a list, and its errors are reported.
            is_sure = split != "test" and exact.keys() >= {"train", "val"}
            files[split] = [name for name in candidates if is_sure or self._names_images(name)]
        if not files["train"] and not files["trainval"]:
            for split, candidates in loose.items():
                files[split] += filter(self._names_images, candidates)
        return files

    def _names_images(self, file: str) -> bool:
        with collecting():  # It may not even be text.
            lines = [line for _, line in islice(read_lines(self._index.root / file), LINES_TRIED)]
        return any(self._image_name_in(line) or self._images_in_folder(line) for line in lines)

    def _image_name_in(self, line: str) -> str | None:
        """A line may go on after the name, with a label, a flag or a mask."""
        line = line.lstrip("\"'")
        names = [line.rstrip("\"'"), line.replace(",", " ").split()[0] if line.strip(", ") else ""]
        if ending := IMAGE_END.search(line):
            names.insert(0, line[: ending.end()])
        return next(filter(self._search.knows, names), None)

    def _images_in_folder(self, line: str) -> list[str]:
        return self._by_folder.get(line.replace("\\", "/").strip("/"), [])

    @cached_property
    def _search(self) -> ImageSearch:
        images = (set(self._index.images) - set(self._other_files)) | set(self._examples)
        return ImageSearch(self._index.root, sorted(images), preferred=set(self._examples))

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        """The examples in each folder, by every end of its path, such as a video's name."""
        by_full_path, by_end = defaultdict(list), defaultdict[str, list[str]](list)
        for image in self._examples:
            by_full_path[os.path.dirname(image)].append(image)
        for folder, images in by_full_path.items():
            parts = folder.split("/")
            for start in range(len(parts)):
                by_end["/".join(parts[start:])] += images
        by_end.pop("", None)
        return by_end


def _image_set_of(path: str) -> str | None:
    """Return Main for ImageSets/Main/train.txt, and None for a list outside such a folder."""
    parts = path.split("/")
    return parts[-2] if "ImageSets" in parts[:-2] else None


def _is_header(line: str) -> bool:
    return (
        line.lower().lstrip('"').startswith(("path", "file", "image", "name")) and "." not in line
    )
