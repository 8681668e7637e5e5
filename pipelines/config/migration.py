"""Updates the config of a run that an earlier release saved, so that it keeps its meaning.

In this module, `record` is the content of the run's run.json.
"""

import pkgutil
from contextlib import suppress

from pipelines.config import Config, composing
from pipelines.core import runtime
from pipelines.data.adapter import find_user_classes

REMOVED_DATASET_KEYS = ("antialias", "reading_rules")

# The value that each class used when its config lacked the key.
OLD_DEFAULTS: dict[str, Config] = {
    "datasets.Dataset": {"channels": 3, "normalization": "signed"},
    "datasets.Degraded": {"size": 64},
    "datasets.ImageMasks": {"size": 64},
    "datasets.ImagePairs": {"size": 64},
    "models.DCGAN": {"width": 32},
    "models.Pretrained": {"pooling": "average"},
    "models.StyleUNet": {"width": 16},
    "models.Upscaler": {"width": 32, "blocks": 3},
    "training.AdamW": {"weight_decay": 0.0},
    "training.SGD": {"weight_decay": 0.0},
    "training.Schedule": {"warmup": 0.0},
    "tasks.Classify": {"label_smoothing": 0.0},
    "tasks.Gan": {"augment_both": False},
    "tasks.Multilabel": {"threshold": 0.5},
    "tasks.Restore": {"round_output": False},
    "tasks.Segment": {"dice": 0.0, "tta": False, "threshold": None, "probabilities": False},
}

# What each dataset class assumed about ambiguous data, where it now asks the user for a setting.
OLD_ASSUMPTIONS: dict[str, Config] = {
    "datasets.Dataset": {"similar_classes": "keep", "white_level": 65535},
    "datasets.Degraded": {"target_dir": "."},
    "datasets.EdofPairs": {"first_column": "input"},
    "datasets.ImageList": {"tag_separator": "none", "repeated_images": "keep"},
    "datasets.ImageMasks": {"mask_values": "indices"},
    "datasets.ImageTable": {"mixed_labels": True, "repeated_images": "keep"},
    "datasets.Landmarks": {"skip_columns": 0, "missing_point": -1},
}

# The settings that a user is asked for when the data is ambiguous.
AMBIGUITY_KEYS = {
    "dataset.ignore_index",
    "dataset.nodata",
    *(f"dataset.{key}" for assumptions in OLD_ASSUMPTIONS.values() for key in assumptions),
}

# The old and the new value of a default that has changed. A resumed run keeps the old one.
CHANGED_DEFAULT = ("pipelines.transforms.RandomCrop", "pipelines.transforms.RareClassCrop")

# These datasets did not resize their images, or resized them by area averaging.
UNAFFECTED_BY_ANTIALIASING = ("Cifar", "AnimeFaces", "AnimeTags", "Fonts", "EdofPairs")
ANTIALIASING_WARNING = (
    "This run shrank images without antialiasing, which is now always on. Its pixels, and so its "
    "scores, may differ a little."
)


def migrate_format_1(config: Config, record: Config) -> tuple[Config, bool]:
    """Return a format 1 config in the current form, and whether its images now load differently."""
    config = {key: dict(node) if isinstance(node, dict) else node for key, node in config.items()}
    for group in ("dataset", "model", "optimizer", "schedule", "task"):
        for name, value in _find_old_defaults(config[group].get("_target_", ""), record).items():
            config[group].setdefault(name, value)

    dataset = config["dataset"]
    _add_old_assumptions(dataset)
    was_antialiased = dataset.get("antialias", False)
    for key in REMOVED_DATASET_KEYS:
        dataset.pop(key, None)
    dataset.setdefault("on_overlap", "error")

    class_name = dataset["_target_"].removeprefix("pipelines.datasets.")
    has_resized_crop = "RandomResizedCrop" in str(config["aug"])
    resizes_images = class_name not in UNAFFECTED_BY_ANTIALIASING or has_resized_crop
    pixels_differ = resizes_images and not was_antialiased and not dataset.get("compat")
    return config, pixels_differ


def migrate_mixed_labels(config: Config, record: Config) -> Config:
    """Return the config with dataset.mixed_labels=true if the run has a class named -1.

    Up to format 2, a label of -1 beside labels from 0 was a class even without that setting.
    """
    if "mixed_labels" in config["dataset"] and "-1" in record.get("schema", {}).get("classes", ()):
        return config | {"dataset": config["dataset"] | {"mixed_labels": True}}
    return config


def migrate_nodata(config: Config, record: Config) -> Config:
    """Return the config with dataset.nodata=none if the run has rasters and predates it.

    Such a run learned -9999 as an ordinary value, so it must continue to read it as one.
    """
    dataset = config.get("dataset", {})
    field_specs = record.get("schema", {}).get("fields", {}).values()
    is_built_in = dataset.get("_target_", "").startswith("pipelines.")
    if is_built_in and "nodata" not in dataset and any(spec.get("raster") for spec in field_specs):
        return config | {"dataset": dataset | {"nodata": "none"}}
    return config


def _add_old_assumptions(dataset: Config) -> None:
    """Fill a dataset config's null or missing settings from OLD_ASSUMPTIONS, in place."""
    with suppress(ImportError, AttributeError, ValueError):
        dataset_class = pkgutil.resolve_name(dataset["_target_"])
        for class_name, assumptions in OLD_ASSUMPTIONS.items():
            if not issubclass(dataset_class, pkgutil.resolve_name(f"pipelines.{class_name}")):
                continue
            for key, value in assumptions.items():
                if dataset.get(key) is None:
                    dataset[key] = value


def _find_old_defaults(target: str, record: Config) -> Config:
    """Return the old defaults that apply to the class whose import path is `target`."""
    # A built-in class needs none of its base classes' defaults, since its YAML file had those keys.
    if target.startswith("pipelines."):
        return OLD_DEFAULTS.get(target.removeprefix("pipelines."), {})

    # A user's subclass has to be imported. That may import TensorFlow, so TensorFlow is first
    # started with the run's own settings.
    composing.extend_import_path(record.get("origin", {}).get("import_path", []))
    if "numerics" in record:
        runtime.import_tensorflow(runtime.Numerics(**record["numerics"]))

    inherited: Config = {}
    with suppress(ImportError, AttributeError, ValueError):
        user_class = pkgutil.resolve_name(target)
        user_keys = {key for base in find_user_classes(user_class) for key in vars(base)}
        for class_name, defaults in OLD_DEFAULTS.items():
            if issubclass(user_class, pkgutil.resolve_name(f"pipelines.{class_name}")):
                inherited |= {key: value for key, value in defaults.items() if key not in user_keys}
    return inherited
