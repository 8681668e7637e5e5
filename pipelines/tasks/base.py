"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.errors import UserError
from pipelines.loading import Pipeline
from pipelines.pictures.examples import tile_of
from pipelines.pictures.grid import Tile
from pipelines.schema import Batch, Schema
from pipelines.transforms import Draw

Predictor = Callable[[Batch], Batch]
Scores = dict[str, np.ndarray]  # one row for each example, with `index` and the text fields
Table = Sequence[Sequence[object]]


@dataclass(kw_only=True)
class Task(ABC):
    needs: ClassVar[tuple[str, ...]] = ()  # fields of the batch
    takes_any_size: ClassVar[bool] = False  # padded batches, and training at another size
    serves_whole_images: ClassVar[bool] = False  # predict and export do not crop
    picture_name: ClassVar[str] = "predictions"
    picture_title: ClassVar[str] = ""

    schema: Schema
    objective: str
    direction: Literal["minimize", "maximize"]
    networks: dict[str, keras.Model] = field(init=False)

    def __post_init__(self) -> None:
        name = type(self).__name__.lower()
        if missing := [field for field in self.needs if field not in self.schema.kinds]:
            unlabelled = missing == ["label"] and "points" not in self.schema.kinds
            raise UserError(
                f"task={name} needs batches with {', '.join(missing)}, and this data has "
                f"{', '.join(self.schema.kinds)}. "
                + ("For images without classes, use task=gan." if unlabelled else "Leave task out.")
            )
        if self.schema.size is None and not self.takes_any_size:
            raise UserError(f"task={name} needs images of one size. Set dataset.crop=centre.")
        self.networks = self.build()

    @property
    def network(self) -> keras.Model:
        """The first: the one that is averaged, evaluated and exported."""
        return next(iter(self.networks.values()))

    @abstractmethod
    def build(self) -> dict[str, keras.Model]: ...

    @abstractmethod
    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Scalar means over the batch, all logged.

        The first network minimizes `loss`, and each other one `NAME_loss`.
        """

    @abstractmethod
    def predict(self, batch: Batch) -> Batch: ...

    @abstractmethod
    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """One row for each example."""

    def summarize(self, scores: Scores) -> dict[str, float]:
        """Metrics. Names without a slash get the split's in front."""
        own = [name for name in scores if name != "index" and name not in self.schema.kinds]
        return {name: float(scores[name].mean(dtype=np.float64)) for name in own}

    def load_pretrained(self) -> None:  # noqa: B027
        """Called for a new run only."""

    def prepare_to_train(self) -> None:  # noqa: B027
        """Make what only `losses` needs."""

    def study(self, pipeline: Pipeline) -> None:  # noqa: B027
        """A look at the data before training or evaluating, and before saved weights load."""

    def baselines(self) -> dict[str, Predictor]:
        """Trivial stand-ins for `predict`, by the prefix of their metrics."""
        return {}

    def rate_scale(self, variable: keras.Variable) -> float:
        """This variable's share of the learning rate."""
        return 1.0

    def picture(self, example: Batch, output: Batch) -> Tile:
        return tile_of(example, self.schema)

    def charts(self, scores: Scores) -> dict[str, Image.Image]:
        return {}

    def tables(self, scores: Scores) -> dict[str, Table]:
        return {}

    def serving_inputs(self) -> dict[str, tf.TensorSpec]:
        """`images` is preprocessed, and reaches `serve` as the first image field."""
        return {"images": tf.TensorSpec([None, None, None, self.schema.channels], tf.uint8)}

    def serve(self, batch: Batch) -> Batch:
        """What predict and export give. The batch also has the inputs as they came."""
        return self.predict(batch)
