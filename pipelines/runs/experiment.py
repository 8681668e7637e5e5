"""Building the objects that a config describes. Only methods that need TensorFlow import it."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field, PositiveInt

from pipelines.config import Config
from pipelines.config.composing import CONF, compose
from pipelines.config.instantiate import (
    import_target,
    instantiate,
    resolve_type_hints,
    validate_and_call,
)
from pipelines.core import Crop, Schema, UserError, log, runtime
from pipelines.core.settings import DEFAULT_VAL_FRACTION, LoaderSettings, TrainerSettings
from pipelines.data.adapter import REDEFINABLE_SETTINGS
from pipelines.data.data import Data
from pipelines.data.opening import open_data
from pipelines.datasets import Dataset
from pipelines.io import roots
from pipelines.io.folders import IMAGE_EXTENSIONS
from pipelines.tracking import Logger

if TYPE_CHECKING:
    from pipelines.loading.pipeline import Pipeline
    from pipelines.tasks import Task
    from pipelines.training import Optimizer, Schedule

SELECTS_ON_TEST_MESSAGE = (
    "The test files serve as val, so trainer.patience or a hyperparameter search would select "
    "a model by its test score."
)


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The validated top-level settings of a config. conf/config.yaml explains them."""

    seed: Annotated[int, Field(ge=0, lt=1 << 32)]
    batch_size: PositiveInt
    init_from: Path | None = None
    init_checkpoint: Literal["best", "last"] | None = None


class Experiment:
    """Builds the dataset, pipeline, task, optimizer and logger that a resolved config describes.

    The top-level, loader and trainer settings are validated at once. Nothing else is cached: each
    call builds a new object.
    """

    def __init__(self, config: Config) -> None:
        """Store a resolved config, and validate its top-level settings."""
        self.config = config
        top_level = {key: config[key] for key in RunSettings.__annotations__ if key in config}
        self.settings = validate_and_call(RunSettings, top_level)
        self.loader = validate_and_call(LoaderSettings, config["loader"], "loader.")
        self.trainer = validate_and_call(TrainerSettings, config["trainer"], "trainer.")

    @property
    def sample_note(self) -> str:
        """The notice that a run uses the built-in sample, with how to use real data instead."""
        download = ", or dataset.download=true" if "download" in self.config["dataset"] else ""
        return f"This is the built-in sample. For real data, set dataset.root=FOLDER{download}."

    def choose_numerics(self) -> runtime.Numerics:
        """Return the TensorFlow settings that affect exact results, such as the thread count."""
        return runtime.Numerics.choose(self.trainer.threads)

    def check_root(self) -> None:
        """Raise UserError if dataset.root is set but does not exist, unless it is downloaded."""
        if not self.config["dataset"].get("download"):
            for root in roots.list_roots(self.config["dataset"].get("root")):
                roots.require_root(root)

    def build_dataset(self) -> Dataset:
        """Return the configured Dataset object. No data is listed or read yet."""
        node = dict(self.config["dataset"])
        if isinstance(node.get("root"), list):  # The roots reach the readers by `resolve_roots`.
            node["root"] = node["root"][0]

        # A user's class may define one of these settings itself. The null in _common.yaml must
        # not replace that class's default.
        type_hints = resolve_type_hints(import_target(node, "dataset"))
        for key in ("size", *REDEFINABLE_SETTINGS):
            if node.get(key) is None and NoneType not in get_args(type_hints.get(key)):
                node.pop(key, None)

        if self.loader.normalization:
            node["normalization"] = self.loader.normalization
        return _require_instance(instantiate(node, "dataset"), Dataset, "dataset")

    def resolve_roots(self, dataset: Dataset) -> dict[str, Path]:
        """Return the local folders with the data by their short names, fetched or unpacked.

        If the dataset has no root, return the folder of its built-in sample and log a warning.
        """
        self.check_root()
        locations = roots.list_roots(self.config["dataset"].get("root"))
        if len(locations) < 2 and not any(map(roots.is_url, locations)):
            locations = roots.list_roots(dataset.locate_root())
        if locations:
            # A user's own `read` may open files in any way, so it gets an archive unpacked.
            zipped_extensions = (
                IMAGE_EXTENSIONS if dataset.loading_parts.reader.reads_inside_zips else ()
            )
            return {
                name: roots.resolve_local_folder(location, zipped_extensions)
                for name, location in zip(roots.name_roots(locations), locations, strict=True)
            }

        from pipelines.preparing.samples import get_sample_root  # This import is slow.

        root = get_sample_root(dataset)
        log.warning("%s", self.sample_note)
        return {root.name: root}

    def find_crop(self) -> Crop | None:
        """Return the augmentation's random crop, or None if it has none."""
        transforms = self.build_transforms().values()
        return next((crop for crop in transforms if isinstance(crop, Crop)), None)

    def load_data(self, parent_classes: Sequence[str] = (), is_search: bool = False) -> Data:
        """List the dataset's examples, and split them as the settings ask.

        `parent_classes` are the classes of the init_from run. A run that selects by its val score,
        through early stopping or a search, never gets the test files as val.
        """
        dataset = self.build_dataset()
        selects_by_val = is_search or bool(self.trainer.patience)
        has_no_holdout = dataset.val_fraction is None and not dataset.folds
        if selects_by_val and dataset.validates_on_test and has_no_holdout:
            dataset = replace(dataset, val_fraction=DEFAULT_VAL_FRACTION)

        inherited_classes = parent_classes if dataset.grows_classes else ()
        data = open_data(
            dataset,
            self.resolve_roots(dataset),
            inherited_classes,
            uses_labels=not self.loader.images_are_targets,
            find_crop=self.find_crop,
            loader=self.loader,
        )
        if selects_by_val and data.val_is_test:
            raise UserError(f"{SELECTS_ON_TEST_MESSAGE} Leave dataset.val_fraction unset.")
        return data

    def build_transforms(self) -> dict[str, Any]:
        """Return the augmentation's transforms and crops by config key, such as `aug.erase`."""
        from pipelines.transforms.base import Transform

        return {
            key: _require_instance(instantiate(node, key), (Transform, Crop), key)
            for key, node in _find_transform_nodes(self.config["aug"], "aug")
        }

    def build_pipeline(
        self, data: Data, task: "Task | None" = None, fills_cache: bool = True
    ) -> "Pipeline":
        """Return the input pipeline for the data. A task may take over some of the augmentation."""
        from pipelines.loading.pipeline import Pipeline

        all_transforms = self.build_transforms()
        loader_transforms = (
            task.select_loader_transforms(all_transforms) if task else all_transforms
        )
        return Pipeline(
            data,
            loader_transforms,
            self.settings.batch_size,
            self.settings.seed,
            self.loader,
            fills_cache=fills_cache,
        )

    def build_task(
        self,
        schema: Schema,
        strategy: Any = None,
        precision: str = "float32",
        model_files: Path | None = None,
    ) -> "Task":
        """Return the task and its network, with weights that are initialized from the seed.

        This resets Keras's session, dtype policy and random seed. `model_files` is a run's copy of
        a pretrained network's description, which is used instead of the files on the hub.
        """
        import keras

        from pipelines.models import Backbone
        from pipelines.tasks import Task

        # Unnamed layers are then numbered from the start, whatever the process built before.
        keras.backend.clear_session()
        keras.config.set_dtype_policy(precision)
        keras.utils.set_random_seed(self.settings.seed)

        with strategy.scope() if strategy else nullcontext():
            model = instantiate(self.config["model"], "model")
            if isinstance(model, Backbone):
                model = model.adapt_to_raster(schema.raster)
                if model_files:
                    model = model.with_files(model_files)
            _check_model_suits_task(model, import_target(self.config["task"], "task"))
            task = instantiate(self.config["task"], "task", schema=schema, model=model)
        return _require_instance(task, Task, "task")

    def build_logger(self) -> Logger | None:
        """Return the configured logger, or None for logger=none."""
        node = self.config["logger"]
        if not node:
            return None
        return _require_instance(instantiate(node, "logger"), Logger, "logger")

    def build_optimizer_and_schedule(self) -> tuple["Optimizer", "Schedule"]:
        """Return the configured optimizer and learning rate schedule."""
        optimizer = instantiate(self.config["optimizer"], "optimizer")
        schedule = instantiate(self.config["schedule"], "schedule")
        return optimizer, schedule


def uses_sample(config: Config) -> bool:
    """Return whether the config trains on the built-in sample, having no root and no download."""
    return not (config["dataset"].get("root") or config["dataset"].get("download"))


def _check_model_suits_task(model: object, task_class: type) -> None:
    """Raise UserError, listing the models that would work, if the task cannot use this model."""
    required_type = resolve_type_hints(task_class).get("model")
    if required_type is Any or not isinstance(required_type, type):
        return
    if isinstance(model, required_type):
        return

    model_names = [path.stem for path in CONF.glob("model/*.yaml")]
    nodes = {name: compose([f"model={name}"])["model"] for name in model_names}
    suitable_names = sorted(
        name
        for name, node in nodes.items()
        if issubclass(import_target(node, "model"), required_type)
    )
    raise UserError(
        f"task={task_class.__name__.lower()} cannot use a {type(model).__name__}. Leave model "
        f"unset, or choose a {required_type.__name__}: "
        f"{', '.join(suitable_names) or 'one of your own'}."
    )


def _find_transform_nodes(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and config of each transform under a node. Null ones are turned off."""
    if isinstance(node, dict) and "_target_" not in node:
        for name, child in node.items():
            yield from _find_transform_nodes(child, f"{key}.{name}")
    elif node is not None:
        yield key, node


def _require_instance(value: Any, expected: type | tuple[type, ...], key: str) -> Any:
    """Return the value. Raise UserError, naming its config key, if it has another type."""
    if not isinstance(value, expected):
        base = expected[0] if isinstance(expected, tuple) else expected
        raise UserError(f"{key}: {type(value).__name__} must be a subclass of {base.__name__}.")
    return value
