"""Logging to the run folder and to W&B alike."""

from collections.abc import Mapping
from dataclasses import dataclass

from PIL import Image

from pipelines.tracking.run_folder import RunFolder
from pipelines.tracking.wandb_logger import WandbRun


@dataclass(frozen=True)
class Tracker:
    run: RunFolder
    wandb: WandbRun | None

    def log(
        self, step: int, metrics: Mapping[str, float], pictures: Mapping[str, Image.Image]
    ) -> None:
        self.run.append_metrics(step, metrics)
        for name, picture in pictures.items():
            self.run.write_picture(name, step, picture)
        if self.wandb:
            self.wandb.log(step, metrics, pictures)
