"""Score thresholds: one number for all classes, or a number for each of some classes."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from pipelines.standalone.common import UserError

Threshold = float | Mapping[str, float]
# A class's name may itself hold commas and colons, so an entry ends only after its number.
CLASS_THRESHOLD = re.compile(r"\s*(.+?)\s*:\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(?:,|$)")


def parse_threshold(text: str) -> Threshold:
    """Return the threshold in a text such as 0.3 or {cat:0.2,dog:0.5}."""
    try:
        if not (text.startswith("{") and text.endswith("}")):
            return float(text)
        if CLASS_THRESHOLD.sub("", text[1:-1]).strip():
            raise ValueError(text)
        entries = CLASS_THRESHOLD.findall(text[1:-1])
        return {re.sub(r"^(['\"])(.*)\1$", r"\2", name): float(value) for name, value in entries}
    except ValueError:
        raise UserError(
            f"threshold={text} is not valid. Give a number from 0 to 1, or numbers by class, with "
            "quotes for the shell: 'threshold={cat:0.2,dog:0.5}'."
        ) from None


def list_thresholds(threshold: Threshold | None, classes: Sequence[str]) -> np.ndarray:
    """Return each class's threshold as float32, with NaN for a class that keeps the model's own."""
    if not isinstance(threshold, Mapping):
        return np.full(len(classes), np.nan if threshold is None else threshold, np.float32)
    for name in threshold:
        if name not in classes:
            choices = ", ".join(classes[:50])
            raise UserError(f"The threshold names the class {name}. The model has: {choices}.")
    return np.array([threshold.get(name, np.nan) for name in classes], np.float32)
