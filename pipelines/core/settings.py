"""The loader's and trainer's settings, apart from TensorFlow so that they are checked at once.

conf/ explains each one. The defaults here serve saved runs that lack a key.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pipelines.core.fields import NormalizationName

Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    shuffle: bool = True
    balance: bool = False
    cache: Literal["auto"] | bool = "auto"
    on_bad_file: Literal["error", "skip"] = "error"
    max_bad_share: Probability = 0.1
    val_batch_size: PositiveInt | None = None
    normalization: NormalizationName | None = None
    images_are_targets: bool = False
    augment_on: Literal["auto", "host", "device"] = "auto"
    keep_on_device: Literal["auto"] | bool = "auto"


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None
    log_every: PositiveInt = 50
    evaluate_every: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    pictures: NonNegativeInt = 16
    pictures_every: PositiveInt | None = None
    clip_norm: PositiveFloat | None = None
    accumulate: PositiveInt = 1
    average_decay: Fraction | None = None
    patience: PositiveInt | None = None
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    xla: Literal["auto"] | bool = "auto"
    steps_per_call: PositiveInt | None = None
    strategy: Literal["single", "mirrored", "multi_worker"] = "single"
    sync_batch_norm: bool = False
    cpu_devices: PositiveInt = 1
    threads: PositiveInt | None = None
    overfit: bool = False
    eager: bool = False
    profile: bool = False
