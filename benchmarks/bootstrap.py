"""The cluster bootstrap against `scipy.stats.bootstrap`, from two arrays of scores to an interval.

SciPy gets the differences ready-made, the percentile method, a vectorised mean, and whichever batch size, random
generator and lossless number type is fastest in a trial.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.stats

from benchmarks.report import Findings, Table, Target, ratio, require, seconds
from benchmarks.timing import race
from eval_pipeline.core.results.case_scores import Bounds, Floats
from eval_pipeline.core.stats.bootstrap import Bootstrap
from eval_pipeline.core.stats.intervals import Groups

CASES = 100_000
RESAMPLES = 10_000
ROUNDS = 3


class Settings(NamedTuple):
    batch: int
    dtype: str
    generator: str


def ours(before: Floats, after: Floats) -> tuple[float, float]:
    cases = np.arange(len(before))
    groups = Groups([cases], np.ones(len(cases)), cases, Bootstrap(RESAMPLES))
    found = groups.estimate(Bounds(after, after) - Bounds(before, before), (-1, 1))
    require(found.methods == ["bootstrap"], "the default interval stood in")
    return found.lower[0], found.upper[0]


def peer(before: Floats, after: Floats, settings: Settings, resamples: int = RESAMPLES) -> tuple[float, float]:
    """Subtracting first spares SciPy half the work of `paired=True`, and percentiles spare it the jackknife."""
    found = scipy.stats.bootstrap(
        ((after - before).astype(settings.dtype),),
        np.mean,
        n_resamples=resamples,
        batch=settings.batch,
        vectorized=True,
        method="percentile",
        rng=np.random.Generator(getattr(np.random, settings.generator)(0)),
    ).confidence_interval
    return found.low, found.high


def fastest_settings(before: Floats, after: Floats, dtypes: tuple[str, ...]) -> Settings:
    choices = [Settings(*choice) for choice in product((1, 4, 16, 100), dtypes, ("PCG64", "SFC64"))]
    trials = race({choice: partial(peer, before, after, choice, 200) for choice in choices}, 2)
    return min(choices, key=lambda choice: trials[choice].seconds)


def run() -> Findings:
    rng = np.random.default_rng(0)
    passed, score = rng.random(CASES) < 0.8, rng.beta(5, 2, CASES)
    flipped, moved = passed ^ (rng.random(CASES) < 0.1), np.clip(score + rng.normal(0.01, 0.1, CASES), 0, 1)
    workloads = (
        ("paired binary", passed.astype(np.float64), flipped.astype(np.float64), ("float64", "float32", "int8"), 100),
        ("paired continuous", score, moved, ("float64",), 2),
    )
    rows, targets = [], []
    for name, before, after, dtypes, times in workloads:
        settings = fastest_settings(before, after, dtypes)
        best = race({"ours": partial(ours, before, after), "peer": partial(peer, before, after, settings)}, ROUNDS)
        (taken, limits), (peer_taken, peer_limits) = best["ours"], best["peer"]
        require(np.allclose(limits, peer_limits, rtol=0, atol=np.ptp(peer_limits) / 20), "the intervals differ")
        described = f"batch {settings.batch}, {settings.dtype}, {settings.generator}"
        rows.append([name, seconds(taken), seconds(peer_taken), ratio(taken, peer_taken), described])
        targets.append(Target.faster(f"{name} against SciPy", taken, peer_taken, times))
    yield Table(
        f"{RESAMPLES:,} resamples of {CASES:,} cases, best of {ROUNDS}",
        ["Scores", "eval-pipeline", "SciPy", "Ratio", "SciPy's fastest settings"],
        rows,
    )
    yield from targets
