"""Postprocessing for classes and tags."""

from typing import Any

import numpy as np

from pipelines.standalone.common import Arrays
from pipelines.standalone.model import Model
from pipelines.standalone.thresholds import Threshold, list_thresholds


class Classifier(Model):
    """A model that gives `probabilities`, one for each class."""

    def name_outputs(self, outputs: Arrays) -> dict[str, Any]:
        """Return the name of the most likely class."""
        if not self.classes:
            return {}
        return {"class": self.classes[outputs["probabilities"][: len(self.classes)].argmax()]}


class Tagger(Model):
    """A model that gives `probabilities`, and `tags` with a 1 for each predicted tag."""

    scores_name = "probabilities"

    def select(self, outputs: Arrays, threshold: Threshold | None) -> Arrays:
        """Return the outputs, with the tags that are above the threshold if one is given."""
        if threshold is None:
            return outputs
        names = self.classes or [str(index) for index in range(len(outputs["tags"]))]
        thresholds = list_thresholds(threshold, names)
        is_above = outputs["probabilities"] > thresholds
        tags = np.where(np.isnan(thresholds), outputs["tags"], is_above)
        return outputs | {"tags": tags.astype(np.int32)}

    def name_outputs(self, outputs: Arrays) -> dict[str, Any]:
        """Return the names of the predicted tags. Tags that have no names get their indices."""
        indices = np.flatnonzero(outputs["tags"]).tolist()
        return {"names": [self.classes[index] if self.classes else str(index) for index in indices]}
