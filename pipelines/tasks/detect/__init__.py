"""Object detection: the task, its tensor operations, and the review of its predictions."""

from pipelines.tasks.detect.task import Detect

__all__ = ["Detect"]
