"""95% intervals for a metric, for its mean over runs, and for the difference between two models."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pipelines.metrics.resampling import Resampling

# A "count" is a fraction that moves in steps of one example, such as accuracy. A "fraction" is any
# other value from 0 to 1, such as IoU. A "number" has no such limits.
Scale = Literal["count", "fraction", "number"]
MIN_DEFINED_FRACTION = 0.5  # of the replicates, for a metric to get an interval
UPPER_QUANTILE = 0.975
NORMAL_QUANTILE = statistics.NormalDist().inv_cdf(UPPER_QUANTILE)


class Interval(NamedTuple):
    """A value, and the range that holds the true value about 95 times in 100."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        """Whether the whole range is above zero, or below it."""
        return self.low > 0 or self.high < 0

    def widen(self, margin: float) -> "Interval":
        """Add the 95% margin of an independent source of error. Such margins add as squares."""
        below = math.hypot(self.value - self.low, margin)
        above = math.hypot(self.high - self.value, margin)
        return Interval(self.value, self.value - below, self.value + above)


@dataclass(frozen=True)
class Estimate:
    """A metric's value on some examples, and its values on resamples of them."""

    value: float
    replicates: np.ndarray  # NaN where the metric is undefined, as for a class that was not drawn
    scale: Scale
    # The units and the examples that the value rests on. For a class, they are that class's own.
    unit_count: int
    example_count: int
    pairing_key: str  # Estimates with the same key have the same resamples.

    def compute_interval(self) -> Interval:
        """Return the interval that allows for the luck of the examples."""
        if self.scale == "number":
            return _compute_percentile_interval(self.value, self.replicates, self.unit_count)

        # Wilson's interval, for as many examples as would give the bootstrap's variance. It stays
        # right near 0 and 1, where the bootstrap's own percentiles are too narrow or collapse.
        value = self.value
        variance = float(np.nanvar(self.replicates))
        if variance < 1e-20 or not 0 < value < 1:
            return _compute_wilson_interval(value, self.unit_count, NORMAL_QUANTILE)
        count = value * (1 - value) / variance
        quantile = _compute_widened_quantile(self.unit_count)
        if self.scale == "count":
            return _compute_wilson_interval(value, min(count, self.example_count), quantile)

        # Average precision is too high on few images, as it takes maxima of a noisy curve. Drawing
        # again doubles that noise's variance, and so adds only about half as much bias.
        bias = 2 * (float(np.nanmean(self.replicates)) - value)
        _, low, high = _compute_wilson_interval(value, count, quantile)
        return Interval(value, max(low - max(bias, 0), 0), min(high - min(bias, 0), 1))


def build_estimates(
    values: Mapping[str, float],
    replicates: Mapping[str, np.ndarray],
    resampling: Resampling,
    scale: Scale,
    class_members: Mapping[str, np.ndarray],
) -> dict[str, Estimate]:
    """Return an estimate for each name whose value and most of whose replicates are defined."""
    example_counts = {name: int(mask.sum()) for name, mask in class_members.items()}
    unit_counts = {name: len(set(resampling.units[mask])) for name, mask in class_members.items()}
    estimates = {}
    for name, draws in replicates.items():
        value = values.get(name, np.nan)
        if np.isfinite(value) and np.isfinite(draws).mean() >= MIN_DEFINED_FRACTION:
            estimates[name] = Estimate(
                value,
                np.where(np.isfinite(draws), draws, np.nan),
                scale,
                _compute_effective_size(name, unit_counts, resampling.unit_count),
                _compute_effective_size(name, example_counts, len(resampling.units)),
                resampling.key,
            )
    return estimates


def compute_difference(first: Estimate, second: Estimate) -> Interval:
    """Return the second estimate minus the first, from paired resamples if they have those."""
    unit_count = min(first.unit_count, second.unit_count)
    replicates = second.replicates - first.replicates
    interval = _compute_percentile_interval(second.value - first.value, replicates, unit_count)
    if first.scale == "number":
        return interval

    # The bootstrap collapses if a few units all favour one model. This is Wilson's margin for that.
    margin = abs(interval.value) * 2 * NORMAL_QUANTILE**2 / (unit_count + NORMAL_QUANTILE**2)
    if first.scale == "count":
        # Without an allowance of one example, a few disagreements would look certain (Agresti and
        # Min, 2005).
        margin = max(margin, NORMAL_QUANTILE / min(first.example_count, second.example_count))
    value, low, high = interval.widen(margin)
    return Interval(value, max(low, -1.0), min(high, 1.0))


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the estimate of the mean of several, on the same examples or on different ones."""
    distinct = {estimate.pairing_key: estimate for estimate in estimates}.values()
    return replace(
        estimates[0],
        value=statistics.fmean(estimate.value for estimate in estimates),
        replicates=np.mean([estimate.replicates for estimate in estimates], axis=0),
        unit_count=sum(estimate.unit_count for estimate in distinct),
        example_count=sum(estimate.example_count for estimate in distinct),
    )


def compute_seed_margin(*values_by_model: Sequence[float]) -> float:
    """Return the 95% margin that seeds add to one model's mean, or to the difference of two.

    Each argument has a model's value for each seed. This is Welch's margin. A model with one seed
    is assumed to vary as the other does, and the margin is 0 if no model has two.
    """
    known = [values for values in values_by_model if len(values) > 1]
    if not known:
        return 0.0

    variances, degrees = [], []
    for values in values_by_model:
        sample = values if len(values) > 1 else known[0]
        variances.append(statistics.variance(sample) / len(values))
        degrees.append(len(sample) - 1)
    total = sum(variances)
    if not total:
        return 0.0
    freedom = total**2 / sum(v**2 / d for v, d in zip(variances, degrees, strict=True))
    max_freedom = sum(len(values) - 1 for values in known)
    return _compute_t_quantile(min(freedom, max_freedom)) * math.sqrt(total)


def _compute_effective_size(name: str, class_sizes: Mapping[str, int], total: int) -> int:
    """Return how many of `total` examples or units a metric's value rests on.

    That is its class's size for a name such as class_ap/cat. For a mean over classes, it is the
    size of a balanced set that would give the same variance.
    """
    _, is_of_class, class_name = name.partition("/")
    if is_of_class:
        return class_sizes.get(class_name, total) or 1
    sizes = [size for size in class_sizes.values() if size]
    return min(total, round(len(sizes) * statistics.harmonic_mean(sizes))) if sizes else total


def _compute_percentile_interval(value: float, replicates: np.ndarray, unit_count: int) -> Interval:
    """Return the replicates' central 95%, stretched about the value if there are few units."""
    low, high = np.nanquantile(replicates, [1 - UPPER_QUANTILE, UPPER_QUANTILE]).tolist()
    stretch = _compute_widened_quantile(unit_count) / NORMAL_QUANTILE
    below = stretch * max(value - low, 0)
    above = stretch * max(high - value, 0)
    return Interval(value, value - below, value + above)


def _compute_wilson_interval(value: float, count: float, quantile: float) -> Interval:
    """Return Wilson's interval for a fraction that was measured on `count` examples."""
    ratio = quantile**2 / count
    centre = (value + ratio / 2) / (1 + ratio)
    margin = math.sqrt(ratio * max(value * (1 - value), 0) + ratio**2 / 4) / (1 + ratio)
    return Interval(value, min(value, max(centre - margin, 0)), max(value, min(centre + margin, 1)))


def _compute_widened_quantile(unit_count: int) -> float:
    """Return how many of the bootstrap's standard deviations make a 95% margin.

    It is over 1.96, because the bootstrap underestimates the variance of a few units.
    """
    unit_count = max(unit_count, 2)
    return _compute_t_quantile(unit_count - 1) * math.sqrt(unit_count / (unit_count - 1))


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t distribution."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, UPPER_QUANTILE))
