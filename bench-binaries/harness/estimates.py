"""Ratios of run times, with intervals."""

import math
import random
from collections.abc import Sequence
from statistics import fmean

RESAMPLES = 2000
FEWEST_ROUNDS = 6
Pair = tuple[Sequence[float], Sequence[float]]


def trimmed_mean(values: Sequence[float]) -> float:
    """Leaves out the highest and the lowest fifth, which hold the disturbed runs."""
    cut = len(values) // 5
    return fmean(sorted(values)[cut : len(values) - cut])


def time_ratio(pairs: Sequence[Pair]) -> str:
    """The geometric mean, over the pairs, of first / second, with its 95% bootstrap interval.

    A pair is two programs' times on one workload, round by round. Rounds are resampled and workloads are not, so the
    interval covers the noise, and says nothing of other programs.
    """
    logs = [[math.log(first / second) for first, second in zip(*pair, strict=True)] for pair in pairs]
    estimate = math.exp(fmean(map(trimmed_mean, logs)))
    if min(map(len, logs)) < FEWEST_ROUNDS:
        return f"{estimate:.3f} (too few rounds for an interval)"
    rng = random.Random(0)
    resampled = sorted(
        math.exp(fmean(trimmed_mean(rng.choices(rounds, k=len(rounds))) for rounds in logs)) for _ in range(RESAMPLES)
    )
    tail = RESAMPLES // 40
    return f"{estimate:.3f} ({resampled[tail]:.3f} to {resampled[-1 - tail]:.3f})"
