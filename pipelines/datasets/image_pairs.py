"""The image_pairs dataset: input images and their targets, for restoration and upscaling."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from pipelines.core import DataError, Example, FieldSpec, Kind, Size, UserError
from pipelines.data.dataset import Fields
from pipelines.data.examples import Examples
from pipelines.data.families import PatchDataset
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.matching import FilesWithStems, match_to_targets
from pipelines.data.layouts.pairs import PairRole, find_files_by_role, list_pairs
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Splitter

# These patterns recognize the names of folders and files that hold inputs or targets.
WORD_START = r"(?i)(^|[^a-z])"
# "high" and "low" count only if they describe quality: high_res is a target, high_iso is not.
QUALITY_LEVEL = r"(?<!iso.)(?<!noise.){}(?![ _-]?(?!res|qual|light|dose|expos|train|val|test)[a-z])"
TARGET_NAMES = "hq|hr|gt|ground.?truth|reference|output|sharp|clean|clear|normal|target|norain"
INPUT_NAMES = "lq|lr|noisy|blur|input|degraded|hazy|rain"
TARGET_WORDS = re.compile(f"{WORD_START}({TARGET_NAMES}|{QUALITY_LEVEL.format('high')})")
INPUT_WORDS = re.compile(f"{WORD_START}({INPUT_NAMES}|{QUALITY_LEVEL.format('low')})")

SCALE_FOLDER = re.compile(r"[xX](\d)/")  # Such as X2/.


@dataclass(frozen=True, kw_only=True)
class ScaledPairs(PatchDataset):
    """The base of datasets whose target is `scale` times as high and as wide as its input."""

    scale: PositiveInt = 1
    target_dir: Path | None = None

    @property
    def fields(self) -> Fields:
        """The input image, a target that is `scale` times as large, and the path."""
        target_spec = FieldSpec(Kind.TARGET, scale=self.scale)
        return {"input": Kind.INPUT, "target": target_spec, "path": Kind.TEXT}


@dataclass(frozen=True, kw_only=True)
class ImagePairs(ScaledPairs):
    """Input and target images that are matched by file name, such as those in LR/ and HR/."""

    input_dir: Path | None = None
    target_suffix: str | None = None

    def build_reader(self) -> Reader:
        """Return the reader of input and target files."""
        return PairsReader(self)


@dataclass(frozen=True)
class PairsReader(Reader):
    """Finds the input and the target files in the root, and pairs them by name."""

    dataset: ImagePairs

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Match input files with target files, and return one example for each pair."""
        dataset = self.dataset
        input_naming = PairRole("input", INPUT_WORDS, dataset.input_dir)
        target_naming = PairRole("target", TARGET_WORDS, dataset.target_dir, dataset.target_suffix)

        matches = []
        for inputs, targets in find_files_by_role(index, input_naming, target_naming):
            matches += match_to_targets(select_inputs_for_scale(inputs, dataset.scale), targets)
        return splitter.split(list_pairs(index, matches)).examples

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one pair. Raise DataError unless the target is dataset.scale times as large."""
        scale = self.dataset.scale
        example = images.load(examples.get_path(row))
        target_path = examples.get_path(row, 1)
        target = images.fit(images.decode(target_path, "target"), "target")

        # Shrinking rounds down, so a target may have a few extra rows and columns to cut off.
        height, width, _ = example["input"].shape
        target_height, target_width, _ = target.shape
        if (target_height // scale, target_width // scale) == (height, width):
            return example | {"target": target[: height * scale, : width * scale]}

        cause = f"it is {width}x{height} and {target_path} is {target_width}x{target_height}."
        actual_scale = find_integer_scale((height, width), (target_height, target_width))
        if actual_scale:
            remedy = f"Set dataset.scale={actual_scale}."
        else:
            remedy = f"A target's size must be its input's times dataset.scale, which is {scale}."
        raise DataError(f"{cause} {remedy}", kind="unequal pair")


def select_inputs_for_scale(inputs: FilesWithStems, scale: int | None) -> FilesWithStems:
    """Return the inputs of one scale if they are in folders such as DIV2K's X2/, X3/ and X4/.

    That folder is removed from their stems. A `scale` of None selects the smallest. If there are no
    such folders, return all inputs. Raise UserError if there are some, but none for `scale`.
    """
    matches = (SCALE_FOLDER.match(stem) for stem, _ in inputs)
    available_scales = {int(match[1]) for match in matches if match}
    if not available_scales:
        return inputs

    if scale is None:
        scale = min(available_scales)
    elif scale not in available_scales:
        _, first_path = inputs[0]
        folder_names = ", ".join(f"x{available}" for available in sorted(available_scales))
        raise UserError(
            f"{first_path.parents[1]} has {folder_names}. Choose one with dataset.scale."
        )

    # A stem is a letter, a digit and a slash, followed by the name: X2/0001.
    return [(stem[3:], path) for stem, path in inputs if stem[1:3] == f"{scale}/"]


def find_integer_scale(input_size: Size, target_size: Size) -> int | None:
    """Return the integer scale from the input's size to the target's, or None if there is none.

    The target's size is divided by the scale and rounded down, as shrinking an image does.
    """
    scale = int(target_size[0] // input_size[0])
    if scale and tuple(length // scale for length in target_size) == tuple(input_size):
        return scale
    return None
