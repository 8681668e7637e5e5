"""The base class of all tasks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines import output_types
from pipelines.core import Batch, Crop, Schema, UserError, log
from pipelines.core.names import format_list
from pipelines.core.settings import PredictOptions
from pipelines.data.data import Data
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics import BUILT_IN_METRICS, parse_metric_name
from pipelines.metrics.base import Direction, MeanOfEachScore, Metric, Scores, compute_metrics
from pipelines.models.backbones import load_pretrained_bodies
from pipelines.models.blocks import HEAD_PREFIX
from pipelines.output_types.base import OutputType, ServeFn
from pipelines.pictures.examples import draw_example
from pipelines.pictures.grid import Tile
from pipelines.tasks.heatmaps import HeatmapFunction
from pipelines.tasks.mistakes import Mistakes
from pipelines.tasks.warm_start import ClassMatch
from pipelines.transforms import Draw, Transform
from pipelines.transforms.normalization import to_stored_pixels

NamedOutputs = Iterator[tuple[str, Batch]]  # each prediction's name and outputs
PredictFn = Callable[[Batch], Batch]
NamedTransforms = Mapping[str, Transform | Crop]
TableRows = Sequence[Sequence[object]]  # The first row is the header.

# With more classes or tags than this, no metric is reported for each one.
MAX_PER_CLASS_METRICS = 100
# A class that the model lacks gets this log probability, so that the loss stays finite.
LACKING_CLASS_LOGIT = -16.0


def get_id_column(scores: Scores) -> str:
    """Return the name of the column that identifies each example: `path`, or else `index`."""
    return "path" if "path" in scores else "index"


@dataclass(kw_only=True)
class Task(ABC):
    """What is learned from the data: the networks, their losses, and how they are scored.

    A subclass writes four methods, and the trainer does the rest:

    1. `build` makes the Keras networks.
    2. `losses` returns the numbers to minimize on a training batch.
    3. `predict` returns the outputs for a batch.
    4. `score` says how good each example's outputs are.
    """

    needs: ClassVar[tuple[str, ...]] = ()  # the fields that a batch must have
    # The type of what `serve` returns. If a task keeps this default, the names of the outputs
    # decide the type.
    output_type: ClassVar[type[OutputType]] = OutputType
    # Whether the prediction is about the whole image, so that runs with different frames can be
    # averaged.
    averages_across_frames: ClassVar[bool] = False
    # Whether the task accepts padded batches of varying size, and training at another size.
    takes_any_size: ClassVar[bool] = False
    # Whether the task predicts a value for each pixel. If so, it is never scored on padding, and
    # it serves whole images.
    is_dense: ClassVar[bool] = False
    takes_rasters: ClassVar[bool] = True  # False if it accepts only 8-bit images
    # Why the metrics get no interval, if they cannot be bootstrapped over the examples.
    no_interval: ClassVar[str | None] = None
    # The name in the log, and the title, of the grid of tiles that `picture` draws.
    picture_name: ClassVar[str] = "predictions"
    picture_title: ClassVar[str] = ""

    stride = 1  # A dense network needs images whose height and width are multiples of this.

    schema: Schema
    objective: str
    direction: Direction | None = None
    networks: dict[str, keras.Model] = field(init=False)
    tuned: dict[str, Any] = field(init=False, default_factory=dict)  # JSON, kept in checkpoints

    def __post_init__(self) -> None:
        """Check the data's fields, build the networks, and find the objective's direction."""
        self._check_schema()
        self.networks = self.build()
        self.direction = self._resolve_direction()

    @property
    def output_stride(self) -> int | None:
        """The size in pixels of one cell, if `estimate` returns a grid of cells, or else None."""
        return None

    @property
    def network(self) -> keras.Model:
        """The first network, which is the one that is averaged, evaluated and exported."""
        return next(iter(self.networks.values()))

    @abstractmethod
    def build(self) -> dict[str, keras.Model]:
        """Build the networks, and return them by name. The first is evaluated and exported."""

    @abstractmethod
    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the losses on a training batch by name, as scalar means. All are logged.

        The first network minimizes `loss`. Any other network, called NAME, minimizes `NAME_loss`.
        """

    @abstractmethod
    def predict(self, batch: Batch) -> Batch:
        """Return the model's outputs for a batch by name, with one row for each example."""

    @abstractmethod
    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return the scores of the outputs of `predict` by name, with one row for each example."""

    def load_truth(self, data: Data, row: int) -> Batch:
        """Return any ground truth of an example that a batch cannot hold, such as outlines.

        `score_on_host` gets it, and so does `picture`, as further fields of the example.
        """
        return {}

    def score_on_host(self, scores: Scores, truths: Iterable[Batch]) -> Scores:
        """Return one batch's final scores, from those of `score` and each example's truth."""
        return scores

    def add_whole_split_scores(self, scores: Scores, groups: np.ndarray) -> Scores:
        """Add the scores that need the whole split, such as which detections match a true box.

        `groups` has a group id for each example. Examples with the same id are related.
        """
        return scores

    def tune(self, scores: Scores) -> None:  # noqa: B027
        """Fit values such as thresholds to the validation scores, and store them in `tuned`."""

    def estimate(self, batch: Batch) -> Batch:
        """Return the float outputs, such as probabilities, that an ensemble of runs averages."""
        return self.predict(batch)

    def postprocess(self, estimate: Batch) -> Batch:
        """Convert the outputs of `estimate`, or their mean over several runs, to `predict`'s."""
        return estimate

    def build_metrics(self) -> list[Metric]:
        """Return the metrics to compute from the scores. The default is each score's mean."""
        return [MeanOfEachScore(excluded={"index", *self.schema.fields})]

    def summarize(self, scores: Scores) -> dict[str, float]:
        """Return the metrics' values, computed from the scores of all examples at once.

        A name with no slash is logged with the split's name in front, as in `val/accuracy`.
        """
        metrics = self.build_metrics()
        return compute_metrics(metrics, [metric.measure(scores) for metric in metrics])

    def load_pretrained(self) -> None:
        """Load pretrained weights. Only a new run calls this, so a saved run needs no download."""
        for network in self.networks.values():
            load_pretrained_bodies(network)

    def choose_warm_start_value(
        self, name: str, initial: np.ndarray, saved: np.ndarray, classes: ClassMatch
    ) -> np.ndarray:
        """Return the value that one variable starts from with init_from.

        That is the saved value, except in a head. There, only the classes that the earlier run
        knows take their saved weights. A variable that can take none is logged.
        """
        layer = name.split("/")[-2] if "/" in name else ""
        if not layer.startswith(HEAD_PREFIX):
            return saved

        value = classes.carry_over(layer, initial, saved)
        if value is None:
            log.info("init_from: %s starts from scratch, as the classes or the size differ.", name)
            return initial
        return value

    def select_loader_transforms(self, transforms: NamedTransforms) -> NamedTransforms:
        """Return the transforms for the loader to apply. A task may keep the rest for `losses`."""
        return transforms

    def prepare_to_train(self) -> None:  # noqa: B027
        """Build whatever only `losses` needs, such as the network of a perceptual loss."""

    def adapt_to_data(self, pipeline: Pipeline) -> None:  # noqa: B027
        """Set up whatever depends on the data, such as class weights or an initial bias.

        This is called before training or evaluation, and before any saved weights are loaded.
        """

    def baselines(self) -> dict[str, PredictFn]:
        """Return trivial replacements for `predict`, keyed by the prefix of their metrics."""
        return {}

    def get_learning_rate_scale(self, variable: keras.Variable) -> float:
        """Return the factor by which the learning rate is multiplied for one variable."""
        return 1.0

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one example with the model's output for it. The default draws only the example."""
        return draw_example(example, self.schema)

    def draw_charts(self, scores: Scores) -> dict[str, Image.Image]:
        """Return charts of a split's scores by name, such as a confusion matrix."""
        return {}

    def draw_overlays(self, examples: Sequence[tuple[Batch, Batch]]) -> dict[str, Image.Image]:
        """Return pictures with masks in their `info`, which a logger can show as layers.

        `examples` has pairs of an example and the model's output for it.
        """
        return {}

    def build_tables(self, scores: Scores) -> dict[str, TableRows]:
        """Return the tables to save for a split, by name. The default has each example's scores."""
        id_column = get_id_column(scores)
        score_columns = [
            name
            for name, values in scores.items()
            if values.ndim == 1 and name not in ("index", id_column)
        ]
        if not score_columns:
            return {}

        header = [id_column, *score_columns]
        rows = zip(*(scores[name] for name in header), strict=True)
        return {"predictions": [header, *rows]}

    def rank_mistakes(self, scores: Scores) -> Mistakes | None:
        """Return how wrong the model is on each example, or None if no score measures that.

        The default uses the score with the objective's name, or else `loss`, or else the first
        score that is known to be better when higher or when lower.
        """
        objective = parse_metric_name(self.objective)
        metrics = (*BUILT_IN_METRICS, *self.build_metrics())
        directions = {metric.name: metric.direction for metric in metrics}
        directions[objective] = self.direction

        for name in (objective, "loss", *scores):
            if name in scores and scores[name].ndim == 1 and directions.get(name):
                score = scores[name].astype(np.float32)
                severity = -score if directions[name] == "maximize" else score
                return Mistakes(name, score, sort_keys=[severity])
        return None

    def build_input_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the specs of the inputs of `pipelines predict` and exported models, by name.

        The input `images` is preprocessed, and reaches `serve` as the first image field.
        """
        spec = self.schema.fields[self.schema.image_names[0]]
        return {"images": tf.TensorSpec([None, None, None, spec.channels], spec.pixel_type)}

    def serve(self, batch: Batch) -> Batch:
        """Return the outputs that `pipelines predict` and exported models give for a batch.

        The batch also has the inputs as they were before preprocessing. `to_source` is the matrix
        from the frame (the model's input) to each original image's pixels, and `source_size` is
        each original's height and width.
        """
        return self.predict(batch)

    def prepare_to_serve(self) -> None:  # noqa: B027
        """Turn on the outputs that only `serve` needs. This is called before it is traced."""

    @property
    def thresholds(self) -> np.ndarray:
        """The thresholds that `serve` applies: one for each class, one for all, or none."""
        return np.zeros(0, np.float32)

    def get_threshold(self) -> float | None:
        """Return the threshold that `serve` applies, or None if it has none or several."""
        distinct = np.unique(self.thresholds)
        return float(str(distinct[0])) if len(distinct) == 1 else None  # Text keeps 0.3 as 0.3.

    def describe_postprocessing(self) -> dict[str, Any]:
        """Return the settings of the output type's `model_class`, which export.json stores."""
        return {}

    def build_output_type(self, output_names: Collection[str]) -> OutputType:
        """Return the task's output type, or else one inferred from `serve`'s output names."""
        if self.output_type is not OutputType:
            return self.output_type(self.schema)
        return output_types.infer_output_type(output_names, self.is_dense)(self.schema)

    def with_more_classes(self, schema: Schema) -> Self:
        """Return a copy that is scored on data with further classes, which it never predicts.

        `schema` is the data's. Its classes are this task's, followed by the further ones.
        """
        task = copy.copy(self)
        task.schema = schema
        count = len(schema.output_names) - len(self.schema.output_names)
        pad_outputs = task.add_classes(schema.output_names[-count:])
        vars(task)["predict"] = lambda batch: pad_outputs(self.predict(batch))
        return task

    def add_classes(self, names: Sequence[str]) -> PredictFn:
        """Add classes to score, and return a function that gives them a place in the outputs."""
        raise UserError(
            f"This data has the class(es) {format_list(names)}, which the model lacks. "
            f"task={type(self).__name__.lower()} cannot be scored on those."
        )

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Return the same outputs as `predict`, but computed by the exported model `serve`.

        The batch is converted to the export's inputs, and the export's outputs are converted back.
        """
        image_field = self.schema.image_names[0]
        pixels = to_stored_pixels(batch[image_field], self.schema.fields[image_field])
        raster = self.schema.raster
        if raster:
            pixels = tf.gather(pixels, raster.channels_by_file_band, axis=3)
        return serve(images=pixels)

    def predict_without_input(
        self, serve: ServeFn, options: PredictOptions, has_input: bool
    ) -> NamedOutputs | None:
        """Return predictions made from the options alone, or None if input images are needed."""
        return None

    @property
    def caches_features(self) -> bool:
        """Whether training computes a frozen backbone's features once, and then reuses them."""
        return False

    def get_pooling_backbone(self) -> keras.Model | None:
        """Return the part of the network that gives an image's `pooled` features, if it has one."""
        return None

    def build_heatmap_function(self, on_cpu: bool) -> HeatmapFunction:
        """Return a function that computes an image's heatmap. Raise UserError if there is none."""
        raise UserError("heatmap=true explains classes, tags and numbers, and this run has none.")

    def _check_schema(self) -> None:
        """Raise UserError if the data lacks a field, or has images that the task cannot take."""
        task_name = type(self).__name__.lower()
        missing_fields = [name for name in self.needs if name not in self.schema.fields]
        if missing_fields:
            raise UserError(
                f"task={task_name} needs batches with {', '.join(missing_fields)}, and this data "
                f"has {', '.join(self.schema.fields)}. {self._suggest_remedy(missing_fields)}"
            )

        if self.schema.size is None and not self.takes_any_size:
            raise UserError(f"task={task_name} needs images of one size. Set dataset.crop=centre.")

        if not self.takes_rasters and self.schema.raster:
            raise UserError(
                f"task={task_name} generates 8-bit images, and these images have "
                f"{self.schema.raster.form}. To convert images of 1 or 3 bands to 8 bits, give the "
                "value of white: dataset.white_level=65535."
            )

    def _suggest_remedy(self, missing_fields: list[str]) -> str:
        """Return a sentence that says what to do about fields that the data lacks."""
        has_annotations = "points" in self.schema.fields or "boxes" in self.schema.fields
        if missing_fields == ["label"] and not has_annotations:
            return "For images without classes, use task=gan."
        if missing_fields in (["tags"], ["value"]):
            return "dataset=image_table provides that field."
        return "Leave task= out, so that the dataset chooses the task."

    def _resolve_direction(self) -> Direction:
        """Return whether the objective is minimized or maximized. Raise UserError if unknown.

        A config knows only the built-in metrics. So for any other objective, the direction of the
        task's own metric overrides the config's.
        """
        objective = parse_metric_name(self.objective)
        metric_direction = next(
            (metric.direction for metric in self.build_metrics() if metric.name == objective), None
        )
        if any(metric.name == objective for metric in BUILT_IN_METRICS):
            direction = self.direction or metric_direction
        else:
            direction = metric_direction or self.direction

        if direction is None:
            raise UserError(
                f"The objective {self.objective} is not one of this task's metrics, so its "
                "direction is unknown. Set task.direction to minimize or maximize."
            )
        return direction
