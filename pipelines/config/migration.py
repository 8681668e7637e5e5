"""From the config of a run that an earlier release saved to today's."""

import pkgutil
from contextlib import suppress
from typing import Any

from pipelines.config import Config, composing
from pipelines.core import runtime
from pipelines.data.adapter import user_classes

REMOVED = ("antialias", "reading_rules")  # of the dataset's settings
# What each class did where a config lacked the key.
OLD_DEFAULTS: dict[str, Config] = {
    "datasets.Dataset": {"channels": 3, "normalization": "signed"},
    **{f"datasets.{name}": {"size": 64} for name in ("Degraded", "ImageMasks", "ImagePairs")},
    "models.DCGAN": {"width": 32},
    "models.Pretrained": {"pooling": "average"},
    "models.StyleUNet": {"width": 16},
    "models.Upscaler": {"width": 32, "blocks": 3},
    **{f"training.{name}": {"weight_decay": 0.0} for name in ("AdamW", "SGD")},
    "training.Schedule": {"warmup": 0.0},
    "tasks.Classify": {"label_smoothing": 0.0},
    "tasks.Gan": {"augment_both": False},
    "tasks.Multilabel": {"threshold": 0.5},
    "tasks.Restore": {"round_output": False},
    "tasks.Segment": {"dice": 0.0, "tta": False, "threshold": None, "probabilities": False},
}
# The answers that it gave by itself, where today's code would ask.
OLD_ANSWERS: dict[str, Config] = {
    "datasets.Dataset": {"similar_classes": "keep", "white_level": 65535},
    "datasets.Degraded": {"target_dir": "."},
    "datasets.EdofPairs": {"first_column": "input"},
    "datasets.ImageList": {"tag_separator": "none", "repeated_images": "keep"},
    "datasets.ImageMasks": {"mask_values": "indices"},
    "datasets.ImageTable": {"mixed_labels": True, "repeated_images": "keep"},
    "datasets.Landmarks": {"skip_columns": 0, "missing_point": -1},
}
ASKED = {
    f"dataset.{key}" for each in (*OLD_ANSWERS.values(), ["ignore_index", "nodata"]) for key in each
}
# A default that has changed, from and to. A run that resumes keeps its own.
SUCCEEDED = ("pipelines.transforms.RandomCrop", "pipelines.transforms.RareClassCrop")
UNRESIZED = ("Cifar", "AnimeFaces", "AnimeTags", "Fonts", "EdofPairs")  # or resized by area
PIXELS_DIFFER = (
    "This run shrank images without antialiasing, which is now always on. Its pixels, and so its "
    "scores, may differ a little."
)


def migrated(config: Config, record: Config) -> tuple[Config, bool]:
    """And whether its pixels now differ. `record` is its run.json."""
    config = {key: dict(node) if isinstance(node, dict) else node for key, node in config.items()}
    for group in ("dataset", "model", "optimizer", "schedule", "task"):
        for name, value in _old_defaults(config[group].get("_target_", ""), record).items():
            config[group].setdefault(name, value)
    dataset = config["dataset"]
    with suppress(ImportError, AttributeError, ValueError):
        own = pkgutil.resolve_name(dataset["_target_"])
        for name, answers in OLD_ANSWERS.items():
            if issubclass(own, pkgutil.resolve_name(f"pipelines.{name}")):
                dataset |= {
                    key: value for key, value in answers.items() if dataset.get(key) is None
                }
    antialiased, _ = (dataset.pop(key, False) for key in REMOVED)
    dataset.setdefault("on_overlap", "error")
    resizes = dataset["_target_"].removeprefix("pipelines.datasets.") not in UNRESIZED
    resizes |= "RandomResizedCrop" in str(config["aug"])
    return config, resizes and not antialiased and not dataset.get("compat")


def with_learned_labels_allowed(config: Config, record: Config) -> Config:
    """Up to format 2, -1 beside 0 was a class without dataset.mixed_labels. It stays one."""
    if "mixed_labels" in config["dataset"] and "-1" in record.get("schema", {}).get("classes", ()):
        return config | {"dataset": config["dataset"] | {"mixed_labels": True}}
    return config


def with_no_nodata_question(config: Config, record: Config) -> Config:
    """A run from before dataset.nodata learned -9999 as a value, and goes on reading it so."""
    dataset, specs = config.get("dataset", {}), record.get("schema", {}).get("fields", {}).values()
    is_built_in = dataset.get("_target_", "").startswith("pipelines.")
    if is_built_in and "nodata" not in dataset and any(spec.get("raster") for spec in specs):
        return config | {"dataset": dataset | {"nodata": "none"}}
    return config


def _old_defaults(target: str, record: Config) -> Config:
    if target.startswith("pipelines."):  # its YAML had every key that it had then
        return OLD_DEFAULTS.get(target.removeprefix("pipelines."), {})
    # A user's subclass has to be imported, which must find TensorFlow as the run had it.
    composing.extend_import_path(record.get("origin", {}).get("import_path", []))
    if "numerics" in record:
        runtime.import_tensorflow(runtime.Numerics(**record["numerics"]))
    found: dict[str, Any] = {}
    with suppress(ImportError, AttributeError, ValueError):
        own = pkgutil.resolve_name(target)
        theirs = {key for each in user_classes(own) for key in vars(each)}
        for name, defaults in OLD_DEFAULTS.items():
            if issubclass(own, pkgutil.resolve_name(f"pipelines.{name}")):
                found |= {key: value for key, value in defaults.items() if key not in theirs}
    return found
