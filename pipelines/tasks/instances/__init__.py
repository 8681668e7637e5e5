"""Instance segmentation: the task, its losses, and the matching of predicted to true masks."""

from pipelines.tasks.instances.task import Instances

__all__ = ["Instances"]
