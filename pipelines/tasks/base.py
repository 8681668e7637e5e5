"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines import output_types
from pipelines.core import Batch, Crop, Schema, UserError, log
from pipelines.core.settings import PredictOptions
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics import BUILT_IN, name_in
from pipelines.metrics.base import Direction, MeanOfEach, Metric, Scores, computed
from pipelines.models.backbones import load_pretrained_bodies
from pipelines.models.blocks import HEAD
from pipelines.output_types.base import OutputType, Serve
from pipelines.pictures.examples import tile_of
from pipelines.pictures.grid import Tile
from pipelines.tasks.heatmaps import HeatmapFunction
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw, Transform
from pipelines.transforms.normalization import as_stored

Predictions = Iterator[tuple[str, Batch]]  # each with its name
PredictFn = Callable[[Batch], Batch]
Transforms = Mapping[str, Transform | Crop]
Table = Sequence[Sequence[object]]


def example_key(scores: Scores) -> str:
    return "path" if "path" in scores else "index"


@dataclass(kw_only=True)
class Task(ABC):
    needs: ClassVar[tuple[str, ...]] = ()  # fields of the batch
    # What `serve` gives. If a task leaves this as it is, the type follows the outputs' names.
    output_type: ClassVar[type[OutputType]] = OutputType
    # Its answer is about the whole image, so runs with different frames can be averaged.
    averages_across_frames: ClassVar[bool] = False
    takes_any_size: ClassVar[bool] = False  # padded batches, and training at another size
    # It gives a value for each pixel. So it is never scored on padding, and serves whole images.
    is_dense: ClassVar[bool] = False
    takes_rasters: ClassVar[bool] = True  # and not only 8-bit pictures
    picture_name: ClassVar[str] = "predictions"
    picture_title: ClassVar[str] = ""

    stride = 1  # A dense network takes images whose sides are multiples of this.

    schema: Schema
    objective: str
    direction: Direction | None = None
    networks: dict[str, keras.Model] = field(init=False)
    tuned: dict[str, Any] = field(init=False, default_factory=dict)  # JSON, kept in checkpoints

    def __post_init__(self) -> None:
        name = type(self).__name__.lower()
        if missing := [field for field in self.needs if field not in self.schema.fields]:
            in_table = missing in (["tags"], ["value"])
            mend = "dataset=image_table gives that." if in_table else "Leave task out."
            unlabelled = missing == ["label"] and not {"points", "boxes"} & {*self.schema.fields}
            raise UserError(
                f"task={name} needs batches with {', '.join(missing)}, and this data has "
                f"{', '.join(self.schema.fields)}. "
                + ("For images without classes, use task=gan." if unlabelled else mend)
            )
        if self.schema.size is None and not self.takes_any_size:
            raise UserError(f"task={name} needs images of one size. Set dataset.crop=centre.")
        if not self.takes_rasters and (raster := self.schema.raster):
            raise UserError(
                f"task={name} draws 8-bit pictures, and these images have {raster.form}. To make "
                "pictures of 1 or 3 bands, give the value of white: dataset.white_level=65535."
            )
        self.networks = self.build()
        self.direction = self._direction()

    @property
    def output_stride(self) -> int | None:
        """The pixels to a cell of its estimate, where that is a grid of cells."""
        return None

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

    def decided(self, scores: Scores, groups: np.ndarray) -> Scores:
        """With what only the whole split's scores can tell. A group's examples are related."""
        return scores

    def tune(self, scores: Scores) -> None:  # noqa: B027
        """Sets `tuned`, from validation."""

    def estimate(self, batch: Batch) -> Batch:
        """What several runs average."""
        return self.predict(batch)

    def concluded(self, estimate: Batch) -> Batch:
        """What `predict` gives, from that mean."""
        return estimate

    def build_metrics(self) -> list[Metric]:
        return [MeanOfEach(but={"index", *self.schema.fields})]

    def summarize(self, scores: Scores) -> dict[str, float]:
        """The metrics of all scores at once. Names without a slash get the split's in front."""
        metrics = self.build_metrics()
        return computed(metrics, [metric.measure(scores) for metric in metrics])

    def load_pretrained(self) -> None:
        """Called for a new run only, so that a saved one needs no download."""
        for network in self.networks.values():
            load_pretrained_bodies(network)

    def warm_start_value(
        self, name: str, fresh: np.ndarray, saved: np.ndarray, same_classes: bool
    ) -> np.ndarray:
        """What init_from gives one variable."""
        is_head = name.split("/")[-2].startswith(HEAD) if "/" in name else False
        if not is_head or (same_classes and fresh.shape == saved.shape):
            return saved
        log.info("init_from: %s starts afresh, as the data's classes or size differ.", name)
        return fresh

    def share_augmentation(self, transforms: Transforms) -> Transforms:
        """Those that the loader is to apply. The task may keep others for `losses`."""
        return transforms

    def prepare_to_train(self) -> None:  # noqa: B027
        """Make what only `losses` needs."""

    def adapt_to_data(self, pipeline: Pipeline) -> None:  # noqa: B027
        """A look at the data before training or evaluating, and before saved weights load."""

    def baselines(self) -> dict[str, PredictFn]:
        """Trivial stand-ins for `predict`, by the prefix of their metrics."""
        return {}

    def rate_scale(self, variable: keras.Variable) -> float:
        """This variable's share of the learning rate."""
        return 1.0

    def picture(self, example: Batch, output: Batch) -> Tile:
        return tile_of(example, self.schema)

    def charts(self, scores: Scores) -> dict[str, Image.Image]:
        return {}

    def overlays(self, shown: Sequence[tuple[Batch, Batch]]) -> dict[str, Image.Image]:
        """Pictures with masks in their `info`, which a logger can show as layers."""
        return {}

    def tables(self, scores: Scores) -> dict[str, Table]:
        """By default, each example's scores."""
        key = example_key(scores)
        names = [key, *(k for k, v in scores.items() if v.ndim == 1 and k not in ("index", key))]
        rows = zip(*(scores[name] for name in names), strict=True)
        return {"predictions": [names, *rows]} if len(names) > 1 else {}

    def mistakes(self, scores: Scores) -> Mistakes | None:
        """By default from the objective's own score, or else the loss. None without a truth."""
        objective = name_in(self.objective)
        directions = {each.name: each.direction for each in (*BUILT_IN, *self.build_metrics())}
        directions[objective] = self.direction
        for name in (objective, "loss", *scores):
            if name in scores and scores[name].ndim == 1 and directions.get(name):
                score = scores[name].astype(np.float32)
                badness = -score if directions[name] == "maximize" else score
                return Mistakes(name, score, badness=[badness])
        return None

    def serving_inputs(self) -> dict[str, tf.TensorSpec]:
        """`images` is preprocessed, and reaches `serve` as the first image field."""
        spec = self.schema.fields[self.schema.images[0]]
        return {"images": tf.TensorSpec([None, None, None, spec.channels], spec.pixel_type)}

    def serve(self, batch: Batch) -> Batch:
        """What predict and export give.

        The batch also has the inputs as they came, and `to_source`: the matrix from the frame to
        each image's own pixels.
        """
        return self.predict(batch)

    def build_output_type(self, output_names: Collection[str]) -> OutputType:
        """Return the type of what `serve` gives. A user's task may leave it to these names."""
        chosen = self.output_type
        if chosen is OutputType:
            if "mask" in output_names:
                chosen = output_types.Masks
            elif self.is_dense:
                chosen = output_types.Images
            elif "points" in output_names:
                chosen = output_types.Points
            elif "probabilities" in output_names:
                chosen = output_types.Scores
        return chosen(self.schema)

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        """What `predict` gives, but by an exported model, which takes and gives as `serve` does."""
        first = self.schema.images[0]
        pixels, raster = as_stored(batch[first], self.schema.fields[first]), self.schema.raster
        return serve(images=tf.gather(pixels, raster.places_in_file, axis=3) if raster else pixels)

    def predict_conditions(self, options: PredictOptions) -> Batch:
        """The serving inputs that go with each image."""
        return {}

    def predict_without_input(
        self, serve: Serve, options: PredictOptions, has_input: bool
    ) -> Predictions | None:
        """What the options alone ask for, if anything."""
        return None

    @property
    def caches_features(self) -> bool:
        """Whether training computes a frozen backbone's features once, and then reuses them."""
        return False

    def pooling_backbone(self) -> keras.Model | None:
        """Return the part of the network that gives an image's `pooled` features, if it has one."""
        return None

    def heatmap_function(self, on_cpu: bool) -> HeatmapFunction:
        raise UserError("heatmap=true explains classes, tags and numbers, and this run has none.")

    def _direction(self) -> Direction:
        """A config can know only the built-in metrics, so a task's own metric has the say."""
        name = name_in(self.objective)
        own = next((each.direction for each in self.build_metrics() if each.name == name), None)
        is_built_in = any(each.name == name for each in BUILT_IN)
        direction = (self.direction or own) if is_built_in else (own or self.direction)
        if direction is None:
            raise UserError(f"{self.objective} is no Metric of this task, so give task.direction.")
        return direction
