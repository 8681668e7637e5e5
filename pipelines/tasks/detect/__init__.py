"""Object detection: the task and its tensor operations."""

from pipelines.tasks.detect.task import Detect

__all__ = ["Detect"]
