"""When a gate looks at its evidence, and the stricter levels that looking more than once needs.

The constants come from simulation, which benchmarks/gate.py repeats. docs/reference/statistics.md explains them.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from eval_pipeline.core.stats.intervals import LEVEL

FIRST_FAMILIES = 64  # what the quick tier runs before its first look
_GROWTH = 1.3
_DRAWS_AT_LOOKS = (2, 3, 4, 6, 8, 12, 16)
_PASS_Z_DRAWS, _FAIL_Z_DRAWS, _Z_CASES = 2.3, 2.4, 2.35
_PASS_Z_PER_LOOK = 0.015  # so that the many looks of a huge suite add little to the chance of a false pass


class Levels(NamedTuple):
    """The two-sided levels of the intervals that show a pass, and that prove a drop on a single row."""

    passing: float
    failing: float

    def failing_among(self, rows: int) -> float:
        """Any one of many rows can fail the candidate, so each must be that much surer."""
        return 1 - (1 - self.failing) / max(rows, 1)


def levels(*, redraws: bool, quick_families: int = 0) -> Levels:
    """For a gate that may draw again, or that has come to this many families a look at a time."""
    if quick_families:
        looks = math.log(max(quick_families / FIRST_FAMILIES, 1), _GROWTH)
        return Levels(_level(_Z_CASES + _PASS_Z_PER_LOOK * looks), _level(_Z_CASES))
    return Levels(_level(_PASS_Z_DRAWS), _level(_FAIL_Z_DRAWS)) if redraws else Levels(LEVEL, LEVEL)


def _level(z: float) -> float:
    return 2 * NormalDist().cdf(z) - 1


def families_at_next_look(families: int) -> int:
    return max(FIRST_FAMILIES, math.ceil(families * _GROWTH))


def draws_at_looks(max_draws: int) -> list[int]:
    """The numbers of draws at which the gate looks again after the first."""
    counts = list(_DRAWS_AT_LOOKS)
    while counts[-1] < max_draws:
        counts.append(2 * counts[-2])
    return [*(count for count in counts if count < max_draws), max_draws] if max_draws > 1 else []


def baseline_draws(families: float) -> int:
    """How often to draw a baseline's row of this many families, so that its noise leaves room for a pass."""
    return min(max(math.ceil(round(800 / families, 6)), 2), 16)
