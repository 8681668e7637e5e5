"""`LoadedModel`: what `predict` and `serve` need of a run or an export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipelines.core import Batch, UserError
from pipelines.core.scenes import Pixels
from pipelines.core.settings import LoaderSettings, PredictOptions
from pipelines.io.decoding import Decoder
from pipelines.output_types.base import NamedInputs, OutputType
from pipelines.standalone.model import Model

if TYPE_CHECKING:
    from pipelines.output_types.submission import Submission

# It takes an image's pixels, the same image as RGB, and its outputs. It returns an RGB picture.
DrawHeatmap = Callable[[np.ndarray, Pixels, Batch], np.ndarray]


class LoadedModel(ABC):
    """A model in memory, with the means to read its inputs and to write its outputs.

    The methods that need the networks' gradients or the training data raise UserError here, and
    only a run overrides them.
    """

    name: str  # for people, such as the name of its folder
    model: Model
    output_type: OutputType
    decoder: Decoder
    loader: LoaderSettings
    assets_dir: Path
    # Whether a very large image can be read and predicted one window at a time.
    accepts_scenes: bool
    # How many of a folder's images the network gets at once.
    batch_size: int
    # The threshold that applies if none is given, or None if it is not a single number.
    default_threshold: float | None

    @cached_property
    def single_core_model(self) -> Model | None:
        """The model set to use one core in each call, or None if its runtime gains nothing so."""
        return None

    @abstractmethod
    def list_images(self, path: Path) -> NamedInputs:
        """Return the images in a folder, those that a list names, or a single image file."""

    @abstractmethod
    def describe_source(self) -> dict[str, Any]:
        """Return what an output folder records about the model that filled it."""

    def generate(
        self, options: PredictOptions, has_input: bool
    ) -> Iterator[tuple[str, Batch]] | None:
        """Return named predictions made from the options alone, or None if images are needed."""
        if options.text:
            raise UserError("text= needs the run, and not its export.")
        return None

    def build_heatmap_drawer(self, label: str | None) -> DrawHeatmap:
        """Return a function that draws the heatmap of a class, or else of the likeliest one."""
        raise UserError("heatmap=true needs the run, and not its export.")

    def plan_submission(
        self, sample_path: Path, inputs: Any, options: PredictOptions
    ) -> tuple["Submission", NamedInputs]:
        """Return the writer of a competition's submission, and the images that it needs."""
        raise UserError("submission= needs the run, and not its export.")
