"""What people would have said: a grader's mean over all cases, corrected by people's labels on a random sample.

This is prediction-powered inference with a tuned weight on the grader. With the grader's scores f and people's y:

    estimate = mean of trust * f over all cases + mean of (y - trust * f) over the sample

Both means are weighted, and each gets the default interval, by family. Their arms are added in quadrature, with the
covariance of the two means over families.
"""

from dataclasses import dataclass

import numpy as np

from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices
from eval_pipeline.core.stats.intervals import Estimates, Groups, z_score

# Fewer labels would tune the grader's weight to their own noise.
_TUNED_FROM = 30
_Z = z_score()


@dataclass(frozen=True)
class Corrected:
    estimates: Estimates
    sample: Groups
    trust: float  # the weight on the grader: 1 takes its word and corrects it, 0 goes by the labels alone


def corrected(
    members: list[Indices],
    weight: Floats,
    family: Indices,
    predicted: Floats,
    sample: Indices,
    labels: Bounds,
    scale: tuple[float, float],
) -> Corrected:
    """`predicted` and `labels` have an entry per case; only those of `sample` are read from `labels`."""
    lo, hi = scale
    in_sample = np.isin(np.arange(len(weight)), sample)
    sampled = [cases[in_sample[cases]] for cases in members]
    whole, part = Groups(members, weight, family), Groups(sampled, weight, family)
    middle = np.where(in_sample, (labels.low + labels.high) / 2, 0)
    trust = _grader_weight(predicted[sample], middle[sample], len(sample) / len(weight))

    guess = trust * predicted
    gap = labels - Bounds(guess, guess)
    main = whole.estimate(Bounds(guess, guess), (trust * lo, trust * hi)) if trust else None
    fix = part.estimate(gap, (lo - trust * hi, hi - trust * lo))
    centre = whole.mean(guess)
    # The sample is part of the whole, so the two means err together.
    covariance, correlation = np.array(
        [
            _covariance(_errors(cases, guess, weight, family), _errors(some, middle - guess, weight, family))
            for cases, some in zip(members, sampled, strict=True)
        ]
    ).T

    def arm(of_main: Floats, of_fix: Floats) -> Floats:
        # Each arm also allows for errors that the data do not show. Only those that they do show may cancel.
        shared = np.maximum(correlation * of_main * of_fix, _Z**2 * covariance)
        return np.asarray(np.sqrt(of_main**2 + of_fix**2 + 2 * shared))

    down = arm(centre - main.lower if main else 0 * centre, fix.at_least - fix.lower)
    up = arm(main.upper - centre if main else 0 * centre, fix.upper - fix.at_most)
    at_least, at_most = centre + fix.at_least, centre + fix.at_most
    at_least, at_most, lower, upper = (np.clip(v, lo, hi) for v in (at_least, at_most, at_least - down, at_most + up))
    return Corrected(Estimates(at_least, at_most, lower, upper, fix.methods), part, trust)


def _grader_weight(predicted: Floats, labels: Floats, share: float) -> float:
    """The slope of the labels on the grader's scores, which gives the least variance."""
    if share == 1:
        return 0.0
    if len(labels) < _TUNED_FROM or np.ptp(predicted) == 0:
        return float(np.ptp(predicted) > 0 if len(labels) else 0)
    return float(np.clip(np.cov(predicted, labels)[0, 1] / predicted.var(ddof=1), 0, 1))


def _errors(cases: Indices, values: Floats, weight: Floats, family: Indices) -> tuple[Indices, Floats]:
    """The families of these cases, and each one's part in the error of their mean."""
    if not len(cases):
        return cases, np.empty(0)
    share = weight[cases] / weight[cases].sum()
    families, which = np.unique(family[cases], return_inverse=True)
    return families, np.bincount(which, share * (values[cases] - share @ values[cases])).astype(np.float64)


def _covariance(whole: tuple[Indices, Floats], part: tuple[Indices, Floats]) -> tuple[float, float]:
    """The covariance of the two means, and their correlation."""
    covariance = float(whole[1][np.searchsorted(whole[0], part[0])] @ part[1])
    size = float(np.linalg.norm(whole[1]) * np.linalg.norm(part[1]))
    return (covariance, covariance / size) if size > 1e-20 else (0.0, 0.0)
