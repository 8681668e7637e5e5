"""The training loop, validation and checkpoints, which are the same for every dataset and task."""

from pipelines.training.optimizers import SGD, AdamW, Muon, MuonSGD, Optimizer, Schedule

__all__ = ["SGD", "AdamW", "Muon", "MuonSGD", "Optimizer", "Schedule"]
