"""Reads split lists: files such as train.txt, whose lines name the images of one split."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from pipelines.core import DataError
from pipelines.core.errors import collect_errors
from pipelines.core.names import SPLITS, find_split_in_name, parse_split_name
from pipelines.data.index import FileIndex
from pipelines.data.lookup import ImageSearch, get_stem
from pipelines.io.cells import IMAGE_PATH_END
from pipelines.io.text import read_lines

# This many lines are read to tell a list of images from another file with the same name.
NUM_PROBE_LINES = 20


class SplitLists:
    """Finds and reads the split lists under a root.

    `examples` are the paths or names of the examples' images. `other_files` are the examples'
    other files, such as masks, which a line never refers to.
    """

    def __init__(
        self, index: FileIndex, examples: Sequence[str], other_files: Sequence[str] = ()
    ) -> None:
        """Store the examples, and the files among which split lists are searched for."""
        self._index = index
        self._examples = examples
        self._other_files = other_files

    def read_all(self, image_sets: Sequence[str]) -> dict[str, set[str]]:
        """Return the images of each split that has a list, and claim the lists in the index.

        `image_sets` are the folders of Pascal VOC's ImageSets/ that suit the task, best first.
        Without a list for train, train is trainval.txt minus val.
        """
        files = self._find_list_files(image_sets)
        uses_trainval = not files["train"]
        if uses_trainval:
            files["train"] = files["trainval"]

        images_by_split = {}
        for split in SPLITS:
            self._index.claim(files[split])
            images = {image for file in files[split] for image in self.read(file)}
            if images:
                images_by_split[split] = images

        if uses_trainval and "train" in images_by_split:
            images_by_split["train"] -= images_by_split.get("val", set())
        return images_by_split

    def read(self, file: str) -> Iterator[str]:
        """Yield the images that one list names. A line may name an image or a folder of images.

        A line that names neither is reported as a bad example, unless it is a comment or a header.
        """
        path = self._index.root / file
        leftovers = self._index.leftovers
        for line_number, line in read_lines(path):
            name = self._parse_image_name(line)
            if name:
                try:
                    yield self._search.find(name, file)
                except DataError as error:
                    leftovers.report_bad_example(
                        name, error.with_location(f"{path}, line {line_number}")
                    )
                continue

            folder_images = self._find_folder_images(line)
            if folder_images:
                yield from folder_images
            elif not line.startswith("#") and not (line_number == 1 and _is_header(line)):
                cause = f"{self._index.root} has no image {line}. Add it, or remove the line."
                location = f"{path}, line {line_number}"
                missing_error = DataError(cause, kind="missing file", where=location)
                leftovers.report_bad_example(line, missing_error)

    def _find_list_files(self, image_sets: Sequence[str]) -> dict[str, list[str]]:
        """Return the list files of each split and of "trainval", in a defaultdict.

        Names such as 2007_train.txt count only if there is no train.txt or trainval.txt.
        """
        exactly_named = defaultdict(list)
        loosely_named = defaultdict(list)
        for file in self._find_candidate_files(image_sets):
            stem = get_stem(file)
            exact_split = "trainval" if stem == "trainval" else parse_split_name(stem)
            if exact_split:
                exactly_named[exact_split].append(file)
            else:
                loosely_named[str(find_split_in_name(stem))].append(file)

        # A train.txt and a val.txt together are certainly lists, so their errors are reported.
        has_train_and_val = "train" in exactly_named and "val" in exactly_named
        files: dict[str, list[str]] = defaultdict(list)
        for split, candidates in exactly_named.items():
            if has_train_and_val and split != "test":
                files[split] = candidates
            else:
                files[split] = [file for file in candidates if self._is_image_list(file)]

        if not files["train"] and not files["trainval"]:
            for split, candidates in loosely_named.items():
                files[split] += [file for file in candidates if self._is_image_list(file)]
        return files

    def _find_candidate_files(self, image_sets: Sequence[str]) -> list[str]:
        """Return the .txt files that are named after a split and are not an image's label file.

        Of the files in Pascal VOC's ImageSets/, only those in the best folder are returned.
        """
        files = [file for file in self._index.non_image_files if file.lower().endswith(".txt")]
        files = [
            file
            for file in files
            if find_split_in_name(get_stem(file)) or get_stem(file) == "trainval"
        ]
        files = [file for file in files if not self._search.has_matching_stem(file)]

        present_sets = {_get_image_set(file) for file in files}
        best_set = next((name for name in image_sets if name in present_sets), None)
        return [file for file in files if _get_image_set(file) in (None, best_set)]

    def _is_image_list(self, file: str) -> bool:
        """Return whether any of a file's first lines names an image or a folder of images."""
        with collect_errors():  # Errors are discarded, because the file may not even be text.
            numbered_lines = islice(read_lines(self._index.root / file), NUM_PROBE_LINES)
            lines = [line for _, line in numbered_lines]
        return any(self._parse_image_name(line) or self._find_folder_images(line) for line in lines)

    def _parse_image_name(self, line: str) -> str | None:
        """Return the name of a known image with which a line starts, or None.

        A label, a flag or a mask's path may follow the name.
        """
        line = line.lstrip("\"'")
        candidates = []
        extension_match = IMAGE_PATH_END.search(line)
        if extension_match:
            candidates.append(line[: extension_match.end()])
        candidates.append(line.rstrip("\"'"))
        first_word = line.replace(",", " ").split()[0] if line.strip(", ") else ""
        candidates.append(first_word)
        return next((name for name in candidates if self._search.has_candidate(name)), None)

    def _find_folder_images(self, line: str) -> list[str]:
        """Return the examples in the folder that a line names, or none if it names no folder."""
        return self._examples_by_folder.get(line.replace("\\", "/").strip("/"), [])

    @cached_property
    def _search(self) -> ImageSearch:
        """A search over the root's images, which prefers the examples' own and omits masks."""
        images = (set(self._index.images) - set(self._other_files)) | set(self._examples)
        return ImageSearch(self._index.root, sorted(images), preferred=set(self._examples))

    @cached_property
    def _examples_by_folder(self) -> dict[str, list[str]]:
        """The examples in each folder, under every tail of its path: a/b/c, b/c and c."""
        by_full_path = defaultdict(list)
        for image in self._examples:
            by_full_path[os.path.dirname(image)].append(image)

        by_tail: dict[str, list[str]] = defaultdict(list)
        for folder, images in by_full_path.items():
            parts = folder.split("/")
            for start in range(len(parts)):
                by_tail["/".join(parts[start:])] += images
        by_tail.pop("", None)
        return by_tail


def _get_image_set(path: str) -> str | None:
    """Return "Main" for ImageSets/Main/train.txt, and None for a list outside such a folder."""
    parts = path.split("/")
    return parts[-2] if "ImageSets" in parts[:-2] else None


def _is_header(line: str) -> bool:
    """Return whether a list's first line looks like column names and not like a file name."""
    starts_like_heading = line.lower().lstrip('"').startswith(("path", "file", "image", "name"))
    return starts_like_heading and "." not in line
