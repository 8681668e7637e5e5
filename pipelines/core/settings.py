"""The settings of the loader, the trainer and `predict`.

They are defined away from the code that imports TensorFlow, so they can be checked without waiting
for that import.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from pipelines.core.fields import NormalizationName
from pipelines.standalone.thresholds import parse_threshold

Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["float32", "mixed_float16", "mixed_bfloat16"]
ThresholdOption = Annotated[
    Probability | dict[str, Probability],
    BeforeValidator(lambda value: parse_threshold(value) if isinstance(value, str) else value),
]
DEFAULT_VAL_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    """The `loader` settings of the config. conf/loader/default.yaml explains each one."""

    shuffle: bool = True
    balance: bool = False
    cache: Literal["auto"] | bool = "auto"
    workers: Literal["auto"] | NonNegativeInt = "auto"
    on_bad_file: Literal["error", "skip"] = "error"
    max_bad_share: Probability = 0.1
    val_batch_size: PositiveInt | None = None
    normalization: NormalizationName | None = None
    images_are_targets: bool = False
    augment_on: Literal["auto", "host", "device"] = "auto"
    keep_on_device: Literal["auto"] | bool = "auto"


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """The `trainer` settings of the config. conf/trainer/default.yaml explains each one."""

    epochs: PositiveInt | Literal["auto"] = 10
    auto_epochs: PositiveFloat = 50
    max_steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    log_every: PositiveInt = 50
    evaluate_every: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    pictures: NonNegativeInt = 16
    pictures_every: PositiveInt | None = None
    clip_norm: PositiveFloat | None = None
    accumulate: PositiveInt = 1
    average_decay: Fraction | None = None
    patience: PositiveInt | None = None
    precision: Literal["auto"] | Precision = "auto"
    xla: Literal["auto"] | bool = "auto"
    deterministic: bool = False
    steps_per_call: PositiveInt | None = None
    strategy: Literal["single", "mirrored", "multi_worker"] = "single"
    sync_batch_norm: bool = False
    cpu_devices: PositiveInt = 1
    threads: PositiveInt | None = None
    overfit: bool = False
    eager: bool = False
    profile: bool = False


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The options of a prediction. `pipelines predict --help` explains each one."""

    assets: Path  # the folder with the run's copies of its dataset's assets
    threshold: ThresholdOption | None = None
    format: Literal["label_studio", "cvat"] | None = None
    url_prefix: str | None = None
    probabilities: bool | None = None
    every: PositiveInt = 1
    top_k: PositiveInt = 5
    overlay: bool = False
    heatmap: bool = False
    tile: Annotated[int, Field(ge=32)] | None = None
    text: str | None = None
    style: str | None = None
    font: Path | None = None
    count: PositiveInt = 16
    seed: NonNegativeInt = 0
    label: str | None = None
    tags: Sequence[NonNegativeInt] = ()
