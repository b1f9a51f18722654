"""Figures that are a function of sums over a slice, as F1 and BLEU are.

Each family is left out in turn, and how far that moves the figure takes the place of its residual in the default
interval. The concentration H is raised to that of the class on which the figure rests most thinly.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eval_pipeline.core.results.case_scores import Bounds, Floats
from eval_pipeline.core.stats.estimator import Estimator
from eval_pipeline.core.stats.intervals import LEVEL, Estimates, Groups, Linear, summed_by


class Sensitivity(NamedTuple):
    """How much a figure rests on single families."""

    effects: Floats  # per cluster, the figure minus the figure without that cluster
    leverage: Floats  # per slice, as in `Linear`
    room: tuple[Floats, Floats] | None = None  # as in `Linear`


class SumsEstimator(Estimator, ABC):
    """It reads `Bounds.samples`, one end at a time. There an infinite number is unknown, and its sign says whether to
    assume the worst or the best."""

    @abstractmethod
    def figures(self, groups: Groups, samples: Floats) -> Floats:
        """The exact figure per slice, or its bound where some output is unknown."""

    @abstractmethod
    def sensitivity(self, groups: Groups, samples: Floats) -> Sensitivity: ...

    def limits(self, groups: Groups, scores: Bounds) -> tuple[Floats, Floats]:
        ends = [np.where(groups.sizes > 0, self.figures(groups, end), np.nan) for end in _ends(scores)]
        return ends[0], ends[-1]

    def linear(self, groups: Groups, scores: Bounds) -> Linear:
        return _linear(groups, self.limits(groups, scores), [self.sensitivity(groups, end) for end in _ends(scores)])

    def estimate(self, groups: Groups, scores: Bounds, level: float = LEVEL) -> Estimates:
        (least, most), ends = self.limits(groups, scores), [self.sensitivity(groups, end) for end in _ends(scores)]
        low, high = ends[0], ends[-1]
        room = (low.room[0], high.room[1]) if low.room and high.room else None
        estimates = groups.estimate_linear(replace(_linear(groups, (least, most), ends), room=room), self.range, level)
        # A figure of small classes is biased, and by more than the jackknife shows, so its correction counts twice.
        down, up = (2 * summed_by(groups.cluster_slices, end.effects, groups.count) for end in (low, high))
        lower = np.clip(estimates.lower + np.minimum(down, 0), self.range[0], least)
        upper = np.clip(estimates.upper + np.maximum(up, 0), most, self.range[1])
        return Estimates(least, most, lower, upper, estimates.methods)


def _linear(groups: Groups, limits: tuple[Floats, Floats], ends: list[Sensitivity]) -> Linear:
    values = [groups.pseudo_values(figures, end.effects) for figures, end in zip(limits, ends, strict=False)]
    return Linear(Bounds(values[0], values[-1]), np.maximum(ends[0].leverage, ends[-1].leverage))


def _ends(scores: Bounds) -> list[Floats]:
    assert scores.samples
    low, high = scores.samples.low, scores.samples.high
    return [low] if low is high else [low, high]


def without(total: Floats, part: Floats) -> Floats:
    """What is left of a sum, and exactly 0 where the part is all of it."""
    rest = total - part
    return np.where(rest > 1e-11 * total, rest, 0)
