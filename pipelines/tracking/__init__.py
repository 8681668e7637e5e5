"""Where a run's numbers and pictures go. Nothing here imports TensorFlow."""

from pipelines.tracking.wandb_logger import Wandb

__all__ = ["Wandb"]
