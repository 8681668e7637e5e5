"""Scoring a trained model on another dataset than the one that it was trained on."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.config import Config, composing, grammar
from pipelines.core import UserError

# These settings say what the model takes, so they keep their values on any other dataset.
MODEL_KEYS = (
    *("size", "channels", "normalization", "resize_filter", "compat"),
    *("bands", "colour_bands", "window"),
)
# These do too, unless an override describes the other data's files differently.
FILE_KEYS = ("exif", "background", "nodata", "white_level", "max_pixels", "similar_classes")
GEOMETRY_KEYS = ("load_size", "crop_size", "crop", "resize", "shorter_side", "longer_side")


def choose_other_dataset(
    overrides: Sequence[str], own_dataset: str | None, config_dirs: Sequence[str]
) -> tuple[Config | None, list[str]]:
    """Return the config of the dataset that dataset=NAME chooses, and the overrides that are left.

    The config is None, and all overrides are left, unless that is another dataset than the model's
    own. A user's dataset is searched for in `config_dirs`.
    """
    name = grammar.find_value("dataset", overrides)
    if name in ("null", own_dataset):
        return None, list(overrides)

    keys = [grammar.get_override_key(override) for override in overrides]
    data_overrides = [
        override
        for override, key in zip(overrides, keys, strict=True)
        if key.split(".")[0] == "dataset"
    ]
    for key in keys:
        if key in (f"dataset.{setting}" for setting in (*MODEL_KEYS, *GEOMETRY_KEYS)):
            raise UserError(f"{key} is the model's own, whichever dataset it is scored on.")

    has_it = (Path(path) for path in config_dirs if Path(path, f"dataset/{name}.yaml").is_file())
    node = composing.compose(data_overrides, next(has_it, None))["dataset"]
    return node, [override for override in overrides if override not in data_overrides]


def adapt_to_model(other: Config, config: Config, overrides: Sequence[str]) -> Config:
    """Return another dataset's config, with the settings that the model's own `config` decides.

    `overrides` are those that the user gave.
    """
    own = config["dataset"]
    given_keys = set(map(grammar.get_override_key, overrides))
    keys = [*MODEL_KEYS, *(key for key in FILE_KEYS if f"dataset.{key}" not in given_keys)]
    # For pairs, `scale` is the model's upscaling factor. For photographs, it is a resize.
    if "crop" not in own and "crop" not in other:
        keys.append("scale")

    adapted = other | {key: own[key] for key in keys if key in other and own.get(key) is not None}
    if "label_field" in other:
        adapted["label_field"] = config["task"].get("label_field", "label")
    return adapted
