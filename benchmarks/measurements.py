"""Coverage and gate decisions for measurements and for continuous scores, by simulation.

Amounts are lognormal, Pareto, whole turns, or have rare time-outs, in each design of `scenarios`. A paired row compares
a system with an unrelated one of the same shape, and with one that takes 20% more, with noise.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.report import Findings, Table, Target
from benchmarks.scenarios import DESIGNS, POPULATION, Rng
from eval_pipeline.core.contracts.metric_kinds.measured import Mean, MeasuredMetric, Quantile
from eval_pipeline.core.results.case_scores import Bounds, Floats
from eval_pipeline.core.stats.draws import DrawScores
from eval_pipeline.core.stats.estimator import MeanScore
from eval_pipeline.core.stats.sequential import baseline_draws, draws_at_looks, levels

FAMILIES, NOISES, TRIALS = (30, 100, 300), (0.1, 0.2, 0.3), 1_000
KINDS = {"mean": Mean(of="seconds"), "median": Quantile(of="seconds", q=0.5), "p95": Quantile(of="seconds", q=0.95)}
METRICS = {name: settings.build("m", [], 1) for name, settings in KINDS.items()}


def _time_outs(share: float, seconds: float) -> Callable[[Rng], Floats]:
    return lambda rng: np.where(rng.random(POPULATION) < share, seconds, rng.lognormal(0, 0.3, POPULATION))


SHAPES: dict[str, Callable[[Rng], Floats]] = {
    "lognormal, sigma 0.5": lambda rng: rng.lognormal(0, 0.5, POPULATION),
    "lognormal, sigma 1.5": lambda rng: rng.lognormal(0, 1.5, POPULATION),
    "Pareto, index 1.5": lambda rng: 1 + rng.pareto(1.5, POPULATION),
    "2% time out at 10 times the usual": _time_outs(0.02, 10),
    "3% time out at 30 times the usual": _time_outs(0.03, 30),
    "whole turns": lambda rng: 1.0 + rng.poisson(2, POPULATION),
}


def _scores(metric: MeasuredMetric, amounts: Floats) -> Bounds:
    return metric.bounds({metric.name: amounts}, 1)


def _truth(kind: str, amounts: Floats) -> float:
    q = getattr(KINDS[kind], "q", None)
    return float(np.quantile(amounts, q, method="inverted_cdf") if q else amounts.mean())


def _held(
    kind: str, rng: Rng, families: int, design: int, old: Floats, news: list[Floats], timeout: float = 0
) -> Iterator[float]:
    """The coverage of the baseline's figure, and then of each candidate's ratio to it. Cost has no time-out."""
    metric, suites = replace(METRICS[kind], timeout=timeout), DESIGNS[design].draw(rng, families, TRIALS)
    groups, before, truth = suites.groups(), _scores(metric, old[suites.picks]), _truth(kind, old)
    alone = metric.estimator.estimate(groups, before)
    yield float(np.mean((alone.lower <= truth) & (truth <= alone.upper)))
    for new in news:
        change = metric.estimator.difference(groups, _scores(metric, new[suites.picks]), before)
        true_change = alone.mean * (_truth(kind, new) / truth - 1)
        yield float(np.mean((change.lower <= true_change + 1e-9) & (true_change - 1e-9 <= change.upper)))


def coverage(rng: Rng) -> Findings:
    held: dict[tuple[str, int], list[tuple[float, str]]] = defaultdict(list)
    for shape, draw in SHAPES.items():
        old = draw(rng)
        news = [draw(rng), 1.2 * old * rng.lognormal(0, 0.1, POPULATION)]  # unrelated, and the same cases with noise
        news = [new.round() for new in news] if (old == old.round()).all() else news
        for kind, count, design in product(KINDS, FAMILIES, range(len(DESIGNS))):
            alone, *paired = _held(kind, rng, count, design, old, news)
            about = f"{shape}; {DESIGNS[design].name}"
            held[kind, count].append((alone, about))
            held[f"{kind}, paired", count] += [(share, about) for share in paired]
    names = dict.fromkeys(name for name, _ in held)
    rows = [
        [name, *(f"{min(held[name, n])[0]:.1%} / {np.mean([one for one, _ in held[name, n]]):.1%}" for n in FAMILIES)]
        for name in names
    ]
    yield Table("Worst / mean coverage of measurements", ["Kind", *(f"{n} families" for n in FAMILIES)], rows)
    worst, where = min(map(min, held.values()))
    yield Target("each kind covers 93% or more, from 30 families up", f"{worst:.1%}: {where}", worst >= 0.93)


def rare_amounts(rng: Rng) -> Findings:
    """Where a sample may hold none of the huge amounts, and they make up much of the mean."""
    usual, held = _time_outs(0, 0)(rng), dict[str, dict[str, list[float]]]()
    for share, times in ((0.02, 10), (0.03, 30), (0.01, 120), (0.04, 6), (0.008, 15), (0.025, 12), (0.015, 40)):
        slow = usual.copy()
        slow[rng.permutation(POPULATION)[: round(share * POPULATION)]] = times
        noisy_usual, noisy_slow = (amounts * rng.lognormal(0, 0.1, POPULATION) for amounts in (usual, slow))
        held[f"{share * 100:g}% at {times} times"] = {
            "Seconds alone": [next(_held("mean", rng, n, 0, slow, [], 120)) for n in FAMILIES],
            "Cost alone": [next(_held("mean", rng, n, 0, slow, [])) for n in FAMILIES],
            "Only the candidate": [list(_held("mean", rng, n, 0, usual, [noisy_slow]))[1] for n in FAMILIES],
            "Only the baseline": [list(_held("mean", rng, n, 0, slow, [noisy_usual]))[1] for n in FAMILIES],
        }
    rows = [
        [name, *(" / ".join(f"{share:.0%}" for share in shares) for shares in by_use.values())]
        for name, by_use in held.items()
    ]
    header = ["Huge amounts", *next(iter(held.values()))]
    yield Table("Coverage of a mean with 30 / 100 / 300 families, alone and where one side has them", header, rows)
    for use in header[1:]:
        worst, where = min((min(by_use[use]), name) for name, by_use in held.items())
        yield Target(
            f"a mean with rare, huge amounts covers 93%: {use.lower()}", f"{worst:.1%}: {where}", worst >= 0.93
        )


def _passes(rng: Rng, kind: str, cases: int, spread: float, noise: float, slower: float) -> float:
    """The share of single draws whose upper limit is within the default margin, as the claim `population` asks."""
    metric, suites = METRICS[kind], DESIGNS[0].draw(rng, cases, TRIALS)
    groups, own = suites.groups(), rng.lognormal(0, spread, len(suites.picks))
    old, new = (_scores(metric, factor * own * rng.lognormal(0, noise, len(own))) for factor in (1, slower))
    margin = metric.default_margin * metric.estimator.value(groups, old)
    return float(np.mean(metric.estimator.difference(groups, new, old).upper < margin))


def _passes_on_suite(rng: Rng, kind: str, noise: float, slower: float) -> float:
    """As `_passes` for 100 cases under the claim `suite`, which draws again until its limit is within the margin."""
    metric, suites = METRICS[kind], DESIGNS[0].draw(rng, 100, TRIALS // 5)
    groups, own = suites.groups(), rng.lognormal(0, 0.5, len(suites.picks))
    old, new = (
        [_scores(metric, factor * own * rng.lognormal(0, noise, len(own))) for _ in range(draws)]
        for factor, draws in ((1, baseline_draws(100)), (slower, 16))
    )
    baseline, level = DrawScores(old), levels(redraws=True).passing
    margin = metric.default_margin * metric.estimator.value(groups, baseline.mean)
    looks = (metric.estimator.suite_difference(groups, DrawScores(new[:r]), baseline) for r in draws_at_looks(16))
    return float(np.mean(np.logical_or.reduce([look.interval(level)[1] < margin for look in looks])))


def gate(rng: Rng) -> Findings:
    shares: dict[tuple[str, str, int, float], list[list[float]]] = {}
    for kind in ("mean", "p95"):
        for cases, spread in ((100, 0), (100, 0.5), (300, 0.5)):
            shares[kind, "population", cases, spread] = [
                [_passes(rng, kind, cases, spread, noise, slower) for slower in (1, 1.3)] for noise in NOISES
            ]
        shares[kind, "suite", 100, 0.5] = [
            [_passes_on_suite(rng, kind, noise, slower) for slower in (1, 1.3)] for noise in NOISES
        ]
    rows = [[*map(str, key), *(f"{a:.0%} / {b:.1%}" for a, b in by_noise)] for key, by_noise in shares.items()]
    header = ["Kind", "Claim", "Cases", "Sigma between cases", *(f"Noise {noise}" for noise in NOISES)]
    yield Table("Passes of an equal / a 30% slower system, by the sigma of each call's lognormal noise", header, rows)
    for claim, spread, noise in (("population", 0, 0.1), ("suite", 0.5, 0.3)):
        equal = min(shares[kind, claim, 100, spread][NOISES.index(noise)][0] for kind in ("mean", "p95"))
        about = f"100 cases, claim {claim}, sigma {spread} between cases and {noise} of noise"
        yield Target(f"an equal system passes 90% of the time: {about}", f"{equal:.1%}", equal >= 0.9)
    slower = max(share for by_noise in shares.values() for _, share in by_noise)
    yield Target("a 30% slower system passes under 2.5% of the time", f"{slower:.1%}", slower < 0.025)


def continuous_scores(rng: Rng) -> Findings:
    """Paired scores that fill little of a range from 0 to 30, where a clear change takes its room from the scores."""
    held = []
    for draw, (noise, zeros), count, design in product(
        SHAPES.values(), ((0.02, 0), (0.3, 0), (0.02, 0.03)), FAMILIES, DESIGNS
    ):
        old = np.minimum(draw(rng), 30)
        new = np.minimum(1.3 * old * rng.lognormal(0, noise, POPULATION), 30) * (rng.random(POPULATION) >= zeros)
        suites, truth = design.draw(rng, count, TRIALS), (new - old).mean()
        after, before = (Bounds(values, values) for values in (new[suites.picks], old[suites.picks]))
        change = MeanScore((0, 30), 1).difference(suites.groups(), after, before)
        held.append(float(np.mean((change.lower <= truth) & (truth <= change.upper))))
    figure = f"worst {min(held):.1%} and mean {np.mean(held):.1%} of {len(held)} scenarios"
    yield Target("a clear change in a continuous score is covered 93% of the time or more", figure, min(held) >= 0.93)


def run() -> Findings:
    rng = np.random.default_rng(3)
    yield from coverage(rng)
    yield from rare_amounts(rng)
    yield from gate(rng)
    yield from continuous_scores(rng)
