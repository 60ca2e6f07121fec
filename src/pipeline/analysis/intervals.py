"""Seeded 95% percentile bootstrap intervals that resample whole groups."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLE_COUNT = 5000
BATCH_SIZE = 250  # resamples converted to floats at once
TAIL_PROBABILITY = 0.025
# With fewer groups, the coverage of a percentile interval is too low to support a finding.
MIN_GROUP_COUNT = 10


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    goal_count: int = 0
    group_count: int = 0

    @property
    def sign(self) -> int:
        """1 or -1 if the interval excludes zero and group_count >= MIN_GROUP_COUNT, else 0."""
        if self.low is None or self.high is None or self.group_count < MIN_GROUP_COUNT:
            return 0
        return (self.low > 1e-9) - (self.high < -1e-9)

    def to_columns(self, name: str) -> dict[str, float | None]:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}


@lru_cache(maxsize=8)
def _draw_resample_weights(group_count: int) -> list[NDArray[np.uint8]]:
    """Return each group's multiplicity in each resample, in batches. Cached, as all metrics share them."""
    rng = np.random.default_rng(0)
    shape = BATCH_SIZE, group_count
    offsets = np.arange(BATCH_SIZE)[:, None] * group_count
    return [
        np.bincount(
            (rng.integers(group_count, size=shape) + offsets).ravel(), minlength=BATCH_SIZE * group_count
        )
        .astype(np.uint8)
        .reshape(shape)
        for _ in range(RESAMPLE_COUNT // BATCH_SIZE)
    ]


def bootstrap_mean(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """Estimate the mean of one value per goal. NaN is a missing value; a single group gives no interval."""
    numbers = np.asarray(values, dtype=float)
    is_present = ~np.isnan(numbers)
    numbers = numbers[is_present]
    if not len(numbers):
        return Estimate()
    _, group_ids, sizes = np.unique(np.asarray(groups)[is_present], return_inverse=True, return_counts=True)
    mean = float(numbers.mean())
    if len(sizes) < 2:
        return Estimate(mean, None, None, len(numbers), 1)
    low = high = mean
    if np.ptp(numbers):
        totals = np.column_stack([np.bincount(group_ids, numbers), sizes])
        sums = np.concatenate([batch.astype(float) @ totals for batch in _draw_resample_weights(len(sizes))])
        low, high = np.quantile(sums[:, 0] / sums[:, 1], [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    return Estimate(mean, low, high, len(numbers), len(sizes))


def bootstrap_percentage(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """As `bootstrap_mean`, for values from 0 to 100.

    If all are 0 or all are 100, resampling gives a zero-width interval, so use the exact binomial bound.
    """
    estimate = bootstrap_mean(values, groups)
    if estimate.mean not in (0, 100):
        return estimate
    width = 100 * (1 - TAIL_PROBABILITY ** (1 / estimate.group_count))
    low, high = (0.0, width) if estimate.mean == 0 else (100 - width, 100.0)
    return Estimate(estimate.mean, low, high, estimate.goal_count, estimate.group_count)
