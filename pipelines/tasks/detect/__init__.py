"""Object detection: the task, the arithmetic of its cells, and the review of its boxes."""

from pipelines.tasks.detect.task import Detect

__all__ = ["Detect"]
