"""Metrics know their direction, and add up batch by batch. Importing this needs no TensorFlow."""

import numpy as np

from pipelines.core import Schema
from pipelines.metrics.base import Direction, Mean, Metric, Scores, computed
from pipelines.metrics.classification import Accuracy, BalancedAccuracy, ClassAccuracy, MacroF1
from pipelines.metrics.detection import BoxAveragePrecision
from pipelines.metrics.multilabel import (
    F1,
    MeanAveragePrecision,
    MicroF1,
    TagAveragePrecision,
    TagF1,
)
from pipelines.metrics.regression import R2, FailureRate, MeanAbsoluteError
from pipelines.metrics.segmentation import (
    ClassIoU,
    ForegroundDice,
    ForegroundIoU,
    ImageDice,
    MeanIoU,
    PixelAccuracy,
    segmentation_metrics,
)
from pipelines.metrics.swd import SlicedWasserstein

__all__ = ["Mean", "Metric"]

LOSS, L1, NME = (Mean(name, "minimize") for name in ("loss", "l1", "nme"))
PSNR, SSIM = (Mean(name, "maximize") for name in ("psnr", "ssim"))
TOP5 = Mean("top5_accuracy", "maximize", "in_top5")
BUILT_IN: list[Metric | type[Metric]] = [
    *(LOSS, L1, NME, TOP5, PSNR, SSIM, Mean("map50", "maximize"), Mean("class_ap", "maximize")),
    *(Accuracy, BalancedAccuracy, ClassAccuracy, MacroF1, MeanAveragePrecision, F1, MicroF1),
    *(TagAveragePrecision, TagF1, MeanAbsoluteError, R2, FailureRate, SlicedWasserstein),
    *(ClassIoU, MeanIoU, PixelAccuracy, ForegroundIoU, ForegroundDice, ImageDice),
]


def recognized(scores: Scores, schema: Schema) -> dict[str, float]:
    """The built-in metrics that these scores allow, for where there is no task to ask."""
    names, metrics = schema.output_names, list[Metric]()
    if {"label", "predicted"} <= scores.keys():
        slots = list(map(str, range(schema.class_slots)))
        metrics = [Accuracy(), BalancedAccuracy(slots), MacroF1(slots)]
    elif {"tags", "probabilities", "predicted"} <= scores.keys():
        metrics = [MeanAveragePrecision(), F1(), MicroF1()]
    elif {"value", "predicted"} <= scores.keys():
        metrics = [MeanAbsoluteError(names), R2(names, np.mean(scores["value"], axis=0))]
    elif "counts" in scores and "mask" in schema.fields:
        metrics = [each for each in segmentation_metrics(schema) if type(each) is not ClassIoU]
    elif "outcomes" in scores and "boxes" in schema.fields:
        metrics = [BoxAveragePrecision()]
    metrics += [each for each in (LOSS, L1, NME, PSNR, SSIM) if each.name in scores]
    return computed(metrics, [each.measure(scores) for each in metrics])


def name_in(objective: str) -> str:
    return objective.removeprefix("val/").partition("/")[0]


def direction_of(objective: str) -> Direction:
    """For configs, which are resolved before any task is built.

    A user's variant of accuracy, PSNR or SSIM, such as val/my_accuracy, goes the same way.
    """
    if objective == "auto":  # an IoU, which task=segment chooses by the data
        return "maximize"
    named = [each for each in BUILT_IN if each.name == name_in(objective)]
    alike = named or [each for each in (Accuracy(), PSNR, SSIM) if each.name in objective]
    return "maximize" if any(each.direction == "maximize" for each in alike) else "minimize"
