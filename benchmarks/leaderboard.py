"""How often a leaderboard's ranges of ranks all hold, how wide they are, and the time for 50 systems.

The scenarios cross designs, numbers of systems and of families, and true scores that are tied, nearly tied, in two
tiers or spread out. A design's two lowest are counted again on more suites for its worst. The width is the mean of
`worst_rank - best_rank` for 10 systems that are spread out.
"""

import itertools
import json
import random
from collections import defaultdict
from functools import partial
from statistics import NormalDist
from unittest import mock

import numpy as np

import eval_pipeline as api
from benchmarks.report import Findings, Table, Target, require
from benchmarks.timing import cli, race, scratch
from benchmarks.workloads import SUITE, Repository, orders
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices
from eval_pipeline.core.stats import ranks

SYSTEMS, CASES = 50, 10_000
SIZES, FIELDS = (10, 40, 200, 1000), (3, 10)
TRUTHS = ("tied", "near ties", "two tiers", "spread")
DESIGNS = ("single cases", "families", "weights", "rare collapses", "unscored")
TRIALS, RECOUNT = 100, 1500


def run() -> Findings:
    yield from _coverage()
    yield _speed()


def _true_scores(truth: str, systems: int, families: int) -> Floats:
    """Steps are in standard errors, so that each size of suite is tried where it is hardest."""
    steps = {"tied": 0, "near ties": 0.02, "two tiers": 5.0, "spread": 1.0}[truth] * 0.5 / np.sqrt(families)
    places = np.arange(systems) % 2 if truth == "two tiers" else np.arange(systems)
    return np.asarray(0.85 - np.minimum(steps, 0.7 / places.max()) * places)


def _suite(rng: np.random.Generator, design: str, means: Floats, families: int) -> tuple[Bounds, Floats, Indices]:
    family = np.repeat(np.arange(families), rng.integers(1, 8, families) if design == "families" else 1)
    weight = rng.lognormal(0, 1, len(family)) if design == "weights" else np.ones(len(family))
    shape = len(family), len(means)
    if design == "rare collapses":  # every other system is a little better as a rule, and now and then scores 0
        risk = np.arange(len(means)) % 2 * 0.04
        scores = (means / (1 - risk) + rng.uniform(-0.05, 0.05, shape)) * (rng.random(shape) >= risk)
        return Bounds(scores, scores), weight, family
    # A case is hard for all, a family suits some systems, and systems come in look-alike pairs.
    alike = rng.standard_normal(shape)[:, np.arange(len(means)) // 2]
    parts = rng.standard_normal((len(family), 1)), rng.standard_normal((families, len(means)))[family], alike
    latent = np.sqrt(0.4) * parts[0] + np.sqrt(0.3) * (parts[1] + parts[2])
    scores = (latent < [NormalDist().inv_cdf(mean) for mean in means]).astype(np.float64)
    if design == "unscored":  # the last system's failures are often lost
        lost = (rng.random(shape) < 0.3) & (scores == 0) & (np.arange(len(means)) == len(means) - 1)
        return Bounds(scores, np.where(lost, 1.0, scores)), weight, family
    return Bounds(scores, scores), weight, family


def _bonferroni(statistic: Floats, *_: object) -> object:
    return statistic > NormalDist().inv_cdf(1 - 0.025 / len(statistic))


def _simulate(scenario: tuple[str, str, int, int], trials: int, seed: int) -> tuple[float, float]:
    """How often all ranges hold, and their mean width. A range must hold every rank that a tied system could take."""
    design, truth, systems, families = scenario
    rng, means = np.random.default_rng(seed), _true_scores(truth, systems, families)
    best, worst = 1 + (means[None] > means[:, None]).sum(axis=1), (means[None] >= means[:, None]).sum(axis=1)
    results = [ranks.rank_systems(*_suite(rng, design, means, families)) for _ in range(trials)]
    held = [(one.best <= best).all() and (one.worst >= worst).all() for one in results]
    return float(np.mean(held)), float(np.mean([one.worst - one.best for one in results]))


def _coverage() -> Findings:
    scenarios = list(itertools.product(DESIGNS, TRUTHS, FIELDS, SIZES))
    held, widths = defaultdict(dict), defaultdict(list)
    for seed, scenario in enumerate(scenarios):
        design, truth, systems, _ = scenario
        held[design][scenario], width = _simulate(scenario, TRIALS, seed)
        if (truth, systems) == ("spread", FIELDS[-1]):
            with mock.patch.object(ranks, "_step_down", _bonferroni):
                widths[design].append((width, _simulate(scenario, TRIALS, seed)[1]))
    rows, lowest = [], 1.0
    for design, rates in held.items():
        # The lowest of many rough counts is low by chance, so each design's two lowest are counted again, afresh.
        worst = min(_simulate(one, RECOUNT, len(scenarios))[0] for one in sorted(rates, key=rates.get)[:2])
        own, bonferroni = np.mean(widths[design], axis=0)
        rows.append((design, f"{worst:.1%}", f"{np.mean(list(rates.values())):.1%}", f"{own:.2f}", f"{bonferroni:.2f}"))
        lowest = min(lowest, worst)
    header = ["Design", "All hold, worst", "All hold, mean", "Width", "Width with Bonferroni"]
    yield Table(f"{len(scenarios)} scenarios", header, rows)
    yield Target("The ranges of ranks all hold at least 93% of the time", f"{lowest:.1%}", lowest >= 0.93)


def _speed() -> Target:
    with scratch() as folder:
        repository, cases, rng = Repository(folder), orders(CASES), random.Random(0)
        rates = {f"model-{number}": 0.7 + number / 500 for number in range(SYSTEMS)}
        answers = (
            {"id": case["id"]}
            | {name: case["reference"] if rng.random() < rate else "0" for name, rate in rates.items()}
            for case in cases
        )
        repository.write_rows("answers.jsonl", answers)
        repository.write_rows("cases.jsonl", cases)
        repository.write_systems(models={"kind": "recorded", "file": "answers.jsonl", "outputs": "*"})
        repository.write_suite({"kind": "exact"}, slices={"region": {"by": "region"}})
        repository.freeze()
        for name in rates:
            api.run(SUITE, system=name, project=repository.project)
        best = race({"compare": partial(cli, "compare", SUITE, "--json", cwd=folder)}, 3)["compare"]
    require(len(json.loads(best.result)["leaderboard"]) == SYSTEMS * 21, "a row per system and slice")
    return Target.within(f"A leaderboard of {SYSTEMS} systems on {CASES:,} cases in 20 slices", best.seconds, 2)
