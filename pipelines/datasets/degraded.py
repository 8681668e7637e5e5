"""The degraded dataset: clean images, from which inputs are made by shrinking, blur or noise."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat

from pipelines.core import Example
from pipelines.core.errors import DataError, UserError, collect_errors
from pipelines.core.names import format_list, parse_split_name
from pipelines.core.resizing import resize
from pipelines.data.examples import ORIGINAL_SIZE, Examples, build_examples_from_files
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import skip_wrapper_folders
from pipelines.data.layouts.matching import match_to_targets
from pipelines.data.layouts.pairs import PairRole, find_files_by_role
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Listing, Splitter
from pipelines.datasets.image_pairs import (
    INPUT_WORDS,
    TARGET_WORDS,
    ScaledPairs,
    select_inputs_for_scale,
)

if TYPE_CHECKING:
    from pipelines.transforms import Transform

# A standard deviation, or the (low, high) range from which one is drawn for each example.
StdOrRange = NonNegativeFloat | tuple[NonNegativeFloat, NonNegativeFloat]
DEFAULT_NOISE_STD = 25.0  # On the scale from 0 to 255.


@dataclass(frozen=True, kw_only=True)
class Degraded(ScaledPairs):
    """Pairs for restoration, made from clean images by shrinking, blurring and adding noise."""

    blur: StdOrRange = 0.0
    noise: StdOrRange | None = None

    def build_reader(self) -> Reader:
        """Return the reader of the clean images."""
        return DegradedReader(self)

    def build_degradations(self) -> dict[str, "Transform"]:
        """Return the transform that adds blur and noise, or {} if both are 0."""
        # This imports TensorFlow, which listing and loading must work without.
        from pipelines.transforms.corruption import Degrade

        noise = self.noise
        if noise is None:  # Without any degradation there would be nothing to learn.
            noise = DEFAULT_NOISE_STD if self.scale == 1 and not self.blur else 0.0

        blur_range = _to_range(self.blur)
        noise_range = _to_range(noise)
        if max(*blur_range, *noise_range) == 0:
            return {}
        return {"degrade": Degrade(blur=blur_range, noise=noise_range)}


@dataclass(frozen=True)
class DegradedReader(Reader):
    """Reads each clean image as a target, and shrinks it to make the input."""

    dataset: Degraded

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """List the clean images. If the root holds pairs of images, list only their targets."""
        paths = [] if self.dataset.target_dir else _find_pair_targets(index)
        if paths:
            layout = f"the targets of image pairs, such as {paths[0]}"
        else:
            layout = "clean images"
            paths = self._find_clean_images(index)

        examples = build_examples_from_files(index.root, layout, [[path] for path in paths])
        return splitter.split(Listing(examples)).examples

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one target, and shrink it by dataset.scale. Blur and noise are added later."""
        scale = self.dataset.scale
        decoded = images.decode(examples.get_input_file(row))
        clean = images.fit(decoded)

        input_height = clean.shape[0] // scale
        input_width = clean.shape[1] // scale
        if input_height == 0 or input_width == 0:
            cause = f"it is too small to shrink by a factor of {scale} (dataset.scale)."
            raise DataError(cause, kind="undecodable image")

        target = clean[: input_height * scale, : input_width * scale]
        return {
            "input": resize(target, (input_height, input_width), "bicubic"),
            "target": target,
            ORIGINAL_SIZE: np.array(decoded.shape[:2]),
        }

    def _find_clean_images(self, index: FileIndex) -> list[Path]:
        """Return the paths of the images in dataset.target_dir, or of all images if it is not set.

        Raise UserError if it is not set, and one of several folders has a name such as "noisy".
        """
        top_folder = skip_wrapper_folders(index, index.root)
        names = index.find_images(top_folder)

        if not self.dataset.target_dir:
            all_folders = {part for name in names for part in name.split("/")[:-1]}
            folders = sorted(folder for folder in all_folders if not parse_split_name(folder))
            degraded_folders = [folder for folder in folders if INPUT_WORDS.search(folder)]
            if len(folders) > 1 and degraded_folders:
                raise UserError(
                    f"{top_folder} has {format_list(folders, 20)}, and the name "
                    f"{degraded_folders[0]} suggests degraded images. "
                    "Name the clean folder with dataset.target_dir, or "
                    "set dataset.target_dir=. if all are clean."
                )

        target_dir = str(self.dataset.target_dir or ".")
        if target_dir != ".":
            names = [name for name in names if f"/{target_dir}/" in f"{top_folder}/{name}"]
        return [top_folder / name for name in names]


def _to_range(value: StdOrRange) -> tuple[float, float]:
    """Return a (low, high) range. A single number is both its low and its high end."""
    return value if isinstance(value, tuple) else (value, value)


def _find_pair_targets(index: FileIndex) -> list[Path]:
    """Return the targets' paths if the root holds pairs, such as LR/ beside HR/, or else [].

    The root holds pairs if, in its largest group of targets, more than half have a matching input.
    """
    input_naming = PairRole("input", INPUT_WORDS)
    target_naming = PairRole("target", TARGET_WORDS)
    # An error here only means that the root holds no pairs.
    with suppress(UserError), collect_errors():
        groups = find_files_by_role(index, input_naming, target_naming, needs_both=True)
        inputs, targets = max(groups, key=lambda inputs_and_targets: len(inputs_and_targets[1]))
        matches = match_to_targets(select_inputs_for_scale(inputs, None), targets)
        num_matched = sum(not match.error for match in matches)
        if 2 * num_matched > len(targets):
            return [path for _, group_targets in groups for _, path in group_targets]
    return []
