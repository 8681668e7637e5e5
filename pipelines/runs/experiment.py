"""The objects that a config describes. TensorFlow is imported only by the methods that need it."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field, PositiveInt

from pipelines.config import Config
from pipelines.config.composing import CONF, compose
from pipelines.config.instantiate import annotations, call, instantiate, target_of
from pipelines.core import Crop, Schema, UserError, log, runtime
from pipelines.core.settings import DEFAULT_VAL_FRACTION, LoaderSettings, TrainerSettings
from pipelines.data.adapter import REUSABLE_NAMES
from pipelines.data.data import Data
from pipelines.data.opening import open_data
from pipelines.datasets import Dataset
from pipelines.io import roots
from pipelines.io.folders import EXTENSIONS
from pipelines.tracking import Logger

if TYPE_CHECKING:
    from pipelines.loading.pipeline import Pipeline
    from pipelines.tasks import Task
    from pipelines.training import Optimizer, Schedule

CHOOSES_BY_TEST = "The test files serve as val, and patience or a search would choose by them."


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    seed: Annotated[int, Field(ge=0, lt=1 << 32)]
    batch_size: PositiveInt
    init_from: Path | None = None
    init_checkpoint: Literal["best", "last"] | None = None


class Experiment:
    def __init__(self, config: Config) -> None:
        self.config = config
        own = {key: config[key] for key in RunSettings.__annotations__ if key in config}
        self.settings = call(RunSettings, own)
        self.loader = call(LoaderSettings, config["loader"], "loader.")
        self.trainer = call(TrainerSettings, config["trainer"], "trainer.")

    @property
    def sample_note(self) -> str:
        download = ", or dataset.download=true" if "download" in self.config["dataset"] else ""
        return f"This is the built-in sample. For real data, set dataset.root=FOLDER{download}."

    def numerics(self) -> runtime.Numerics:
        return runtime.Numerics.choose(self.trainer.threads)

    def check_root(self) -> None:
        root = self.config["dataset"].get("root")
        if root and not self.config["dataset"].get("download"):
            roots.require(root)

    def dataset(self) -> Dataset:
        node = dict(self.config["dataset"])
        # A user's class may have one of its own, whose default _common.yaml must not replace.
        hints = annotations(target_of(node, "dataset"))
        for key in ("size", *REUSABLE_NAMES):
            if node.get(key) is None and NoneType not in get_args(hints.get(key)):
                node.pop(key, None)
        if self.loader.normalization:
            node["normalization"] = self.loader.normalization
        return _of_type(instantiate(node, "dataset"), Dataset, "dataset")

    def root(self, dataset: Dataset) -> Path:
        self.check_root()
        given = self.config["dataset"].get("root")
        if place := given if roots.is_address(given) else dataset.locate():
            # A user's own `read` may open files in any way, so it gets an archive unpacked.
            in_place = EXTENSIONS if dataset.adapted.reader.reads_inside_zips else ()
            return roots.local_folder(place, in_place)
        from pipelines.preparing.samples import sample_for  # which imports much

        root = sample_for(dataset)
        log.warning("%s", self.sample_note)
        return root

    def has_relative_crop(self, dataset: Dataset) -> bool:
        """Return whether the preset's crop can use the detail that the dataset's resize loses."""
        if not dataset.adapted.images.geometry.reducible_resize:
            return False  # This spares importing TensorFlow for the transforms.
        transforms = self.transforms().values()
        return any(isinstance(crop, Crop) and crop.is_relative for crop in transforms)

    def data(self, earlier_classes: Sequence[str] = (), searches: bool = False) -> Data:
        """Divided as the settings ask. A run that chooses by val never gets the test files."""
        dataset, chooses = self.dataset(), searches or self.trainer.patience
        is_unsplit = dataset.val_fraction is None and not dataset.folds
        if chooses and dataset.validates_on_test and is_unsplit:
            dataset = replace(dataset, val_fraction=DEFAULT_VAL_FRACTION)
        inherited = earlier_classes if dataset.grows_classes else ()
        data = open_data(
            dataset,
            self.root(dataset),
            inherited,
            uses_labels=not self.loader.images_are_targets,
            has_relative_crop=self.has_relative_crop(dataset),
            loader=self.loader,
        )
        if chooses and data.val_is_test:
            raise UserError(f"{CHOOSES_BY_TEST} Leave dataset.val_fraction out.")
        return data

    def transforms(self) -> dict[str, Any]:
        from pipelines.transforms.base import Transform

        return {
            key: _of_type(instantiate(node, key), (Transform, Crop), key)
            for key, node in _leaves(self.config["aug"], "aug")
        }

    def pipeline(self, data: Data, task: "Task | None" = None, fills: bool = True) -> "Pipeline":
        from pipelines.loading.pipeline import Pipeline

        size, seed = self.settings.batch_size, self.settings.seed
        transforms = task.share_augmentation(self.transforms()) if task else self.transforms()
        return Pipeline(data, transforms, size, seed, self.loader, fills_cache=fills)

    def task(
        self,
        schema: Schema,
        strategy: Any = None,
        precision: str = "float32",
        model_files: Path | None = None,
    ) -> "Task":
        """With the weights that the seed gives. `model_files` are a run's, in place of a hub's."""
        import keras

        from pipelines.models import Backbone
        from pipelines.tasks import Task

        # Layers without names are numbered from the start, whatever the process built before.
        keras.backend.clear_session()
        keras.config.set_dtype_policy(precision)
        keras.utils.set_random_seed(self.settings.seed)
        with strategy.scope() if strategy else nullcontext():
            model = instantiate(self.config["model"], "model")
            if isinstance(model, Backbone):
                model = model.for_raster(schema.raster)
                model = model.with_files(model_files) if model_files else model
            _require_fit(model, target_of(self.config["task"], "task"))
            task = instantiate(self.config["task"], "task", schema=schema, model=model)
        return _of_type(task, Task, "task")

    def logger(self) -> Logger | None:
        node = self.config["logger"]
        return _of_type(instantiate(node, "logger"), Logger, "logger") if node else None

    def optimization(self) -> tuple["Optimizer", "Schedule"]:
        optimizer, schedule = (instantiate(self.config[k], k) for k in ("optimizer", "schedule"))
        return optimizer, schedule


def uses_sample(config: Config) -> bool:
    return not (config["dataset"].get("root") or config["dataset"].get("download"))


def _require_fit(model: object, task: type) -> None:
    wanted = annotations(task).get("model")
    if wanted is not Any and isinstance(wanted, type) and not isinstance(model, wanted):
        nodes = {p.stem: compose([f"model={p.stem}"])["model"] for p in CONF.glob("model/*.yaml")}
        fitting = sorted(k for k, v in nodes.items() if issubclass(target_of(v, "model"), wanted))
        raise UserError(
            f"task={task.__name__.lower()} cannot use a {type(model).__name__}. Leave model out, "
            f"or choose a {wanted.__name__}: {', '.join(fitting) or 'one of your own'}."
        )


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The transforms in a preset, by their keys. A null is one that was turned off."""
    if isinstance(node, dict) and "_target_" not in node:
        for name, inner in node.items():
            yield from _leaves(inner, f"{key}.{name}")
    elif node is not None:
        yield key, node


def _of_type(value: Any, wanted: type | tuple[type, ...], key: str) -> Any:
    if not isinstance(value, wanted):
        base = wanted[0] if isinstance(wanted, tuple) else wanted
        raise UserError(f"{key}: {type(value).__name__} must be a subclass of {base.__name__}.")
    return value
