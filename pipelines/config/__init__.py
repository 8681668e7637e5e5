"""Turns command-line overrides, or a saved run, into a resolved config.

This is the only package that uses Hydra. It does not depend on the classes that a config names.
"""

from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]  # A resolved config, in which no ${...} interpolation is left.


@dataclass(frozen=True, kw_only=True)
class Origin:
    """A record of how a run was started. The fields up to `searches` are saved in its run.json."""

    # The command's KEY=VALUE arguments.
    overrides: list[str] = field(default_factory=list)
    # The option that was chosen in each config group, such as {"model": "resnet18"}.
    choices: dict[str, str | None] = field(default_factory=dict)
    # The folders in which the user's own modules are searched for.
    import_path: list[str] = field(default_factory=list)
    # The name of the sweep's folder, if the run is a job of a sweep.
    sweep: str | None = None
    # Whether a sweeper such as Optuna chooses the settings to optimize the objective.
    searches: bool = False
    # The run folder that repeat= named.
    repeats: str | None = None
    # Hydra's own config, as YAML.
    hydra: str = ""
    # Whether the command named the run folder. Otherwise the run gets a new folder in outputs/.
    names_folder: bool = True
