"""The run folder, loggers and reports. Nothing here imports TensorFlow."""

from pipelines.tracking.logger import Logger, RunInfo
from pipelines.tracking.wandb_logger import Wandb

__all__ = ["Logger", "RunInfo", "Wandb"]
