"""From a dataset to batches: a pure function of the data, the config, the seed and the step."""

from pipelines.loading.pipeline import Pipeline

__all__ = ["Pipeline"]
