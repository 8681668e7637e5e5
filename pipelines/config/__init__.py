"""All that knows Hydra. Everything below this package takes plain typed arguments."""

from typing import Any

Config = dict[str, Any]  # resolved: no interpolations are left in it
