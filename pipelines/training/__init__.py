"""One loop for every task. It knows no dataset and no task by name."""

from pipelines.training.optimizers import SGD, AdamW, Muon, MuonSGD, Optimizer, Schedule

__all__ = ["SGD", "AdamW", "Muon", "MuonSGD", "Optimizer", "Schedule"]
