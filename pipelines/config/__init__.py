"""All that knows Hydra. It turns overrides into a config, and knows no object that one names."""

from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]  # resolved: no interpolations are left in it


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a run was asked for."""

    overrides: list[str] = field(default_factory=list)
    choices: dict[str, str | None] = field(default_factory=dict)
    import_path: list[str] = field(default_factory=list)
    sweep: str | None = None
    searches: bool = False  # whether a sweeper chooses settings by the objective
    repeats: str | None = None  # the run folder that repeat= named
    hydra: str = ""  # Hydra's own config, as YAML
    names_folder: bool = True  # rather than taking a new one in outputs/
