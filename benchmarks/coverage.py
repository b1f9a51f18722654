"""How often 95% intervals hold the true mean, by simulation.

The scenarios cross sizes with populations and designs. The populations are pass rates from 50% to 99.8%, paired
differences with 0.2% to 25% flips, and continuous scores, some with rare zeros. The designs are single cases, two with
uneven weights and two with correlated families. The target is judged on the worst scenarios, simulated again.

The table of stand-in rules uses a quicker resampler, so the product's own is then tried on the worst scenarios. For
pass@k, pass^k and majorities, each case's chance of a pass comes from a beta distribution, and a paired row compares it
with a system that passes 5% less often.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.stats import binom, binomtest

from benchmarks.report import Findings, Table, Target
from benchmarks.scenarios import DESIGNS, POPULATION, Design, Population, huge_and_worse, populations
from benchmarks.trials import RESAMPLES, Trials
from eval_pipeline.core.contracts.metric_kinds.majority import Majority
from eval_pipeline.core.contracts.metric_kinds.pass_k import PassAllK, PassAtK
from eval_pipeline.core.contracts.metrics import MetricSpec, resolve_metrics
from eval_pipeline.core.graders.kinds.text import Exact
from eval_pipeline.core.results.case_scores import Bounds
from eval_pipeline.core.stats.bootstrap import MIN_FAMILIES, MIN_VARYING, Bootstrap
from eval_pipeline.core.stats.intervals import Groups

FAMILIES = (5, 8, 12, 20, 30, 50, 100, 200, 500, 1_000, 5_000)
DERIVED_FAMILIES = (30, 100, 300)
RULES = sorted({*product((30, 50, 100, 200), (10, 20, 30, 50)), (MIN_FAMILIES, MIN_VARYING)})
WORST_COVERAGE = 0.936
SECOND_LOOKS = 10
SECOND_TRIALS = 10_000


@dataclass(frozen=True)
class Scenario:
    families: int
    design: Design
    population: Population
    default: float
    normal: float
    percentile: float
    by_rule: dict[tuple[int, int], float]  # the bootstrap, with the default standing in under these thresholds
    resampled: dict[tuple[int, int], float]  # how often the default did not stand in

    def __str__(self) -> str:
        return f"{self.families:,} families; {self.design.name}; {self.population.name}"


class Look(NamedTuple):
    held: float
    error: float
    scenario: str

    def __str__(self) -> str:
        return f"{self.held:.1%}, standard error {self.error:.1%}: {self.scenario}"


def simulate(rng: np.random.Generator) -> Iterator[Scenario]:
    sampled = populations()
    for families, design in product(FAMILIES, DESIGNS):
        suites = design.draw(rng, families, max(400, min(4_000, 2_000_000 // families)))
        groups = suites.groups()
        for population in sampled:
            trials = Trials(suites, population)
            default, percentile, (effective, varying) = trials.ours(groups), trials.percentile(), trials.support()
            allowed = {rule: (effective >= rule[0]) & (varying >= rule[1]) for rule in RULES}
            yield Scenario(
                families,
                design,
                population,
                default=default.mean(),
                normal=trials.clustered_normal().mean(),
                percentile=percentile.mean(),
                by_rule={rule: np.where(where, percentile, default).mean() for rule, where in allowed.items()},
                resampled={rule: where.mean() for rule, where in allowed.items()},
            )


def second_look(rng: np.random.Generator, scenario: Scenario, bootstrap: Bootstrap | None) -> Look:
    """Coverage on fresh suites, since the lowest of many noisy figures is too low."""
    count = min(SECOND_TRIALS, (1_000_000 if bootstrap else 20_000_000) // scenario.families)
    step = min(count, 1_000_000 // scenario.families)
    held = []
    for _ in range(count // step):
        suites = scenario.design.draw(rng, scenario.families, step)
        held.append(Trials(suites, scenario.population).ours(suites.groups(bootstrap)))
    share = float(np.mean(held))
    return Look(share, (share * (1 - share) / (len(held) * step)) ** 0.5, str(scenario))


def overview(title: str, scenarios: list[Scenario], key: Callable[[Scenario], str]) -> Table:
    rows = []
    for name in dict.fromkeys(map(key, scenarios)):
        figures = np.array([(s.default, s.normal, s.percentile) for s in scenarios if key(s) == name])
        rows.append([name, *(f"{column.min():.1%} / {column.mean():.1%}" for column in figures.T)])
    header = [title, "Default", "Clustered normal", "Percentile bootstrap"]
    return Table(f"Worst / mean coverage over {len(scenarios):,} scenarios", header, rows)


def thresholds(scenarios: list[Scenario]) -> Table:
    """Only scenarios in which a rule lets the bootstrap run at all, up to the size where noise would hide the rest."""
    rows = []
    for rule in RULES:
        reached = [s for s in scenarios if s.resampled[rule] > 0.05 and s.families <= 1_000]
        usual = np.array([s.by_rule[rule] for s in reached if s.population.kind != "rare zeros"])
        rare = min(s.by_rule[rule] for s in reached if s.population.kind == "rare zeros")
        mark = " (in use)" if rule == (MIN_FAMILIES, MIN_VARYING) else ""
        figures = usual.min(), np.quantile(usual, 0.05), usual.mean(), rare
        rows.append([f"{rule[0]}, {rule[1]}{mark}", str(len(usual)), *(f"{figure:.1%}" for figure in figures)])
    header = ["Fewest families, varying", "Scenarios", "Worst", "5th percentile", "Mean", "Worst with rare zeros"]
    return Table("Coverage of the bootstrap under other stand-in rules, up to 1,000 families", header, rows)


def known_limit(rng: np.random.Generator) -> Table:
    rows = []
    for families in (12, 50, 200, 1_000):
        suites, population, truth = huge_and_worse(rng, families, 4_000)
        trials = Trials(suites, population, truth)
        methods = trials.ours(suites.groups()), trials.clustered_normal(), trials.percentile()
        rows.append([f"{families:,}", *(f"{held.mean():.1%}" for held in methods)])
    header = ["Families", "Default", "Clustered normal", "Percentile bootstrap"]
    return Table("Coverage with a few huge, worse families", header, rows)


def exact_pass_rates() -> Table:
    """Every outcome of n equal, independent cases can be listed, so these need no simulation."""
    rows, rates = [], np.linspace(0.001, 0.999, 999)[:, None]
    for n in (5, 12, 50, 200):
        passes, cases = np.arange(n + 1), np.arange(n * (n + 1))
        scores = (np.arange(n) < passes[:, None]).ravel().astype(np.float64)
        found = Groups(np.split(cases, n + 1), np.ones(len(cases)), cases).estimate(Bounds(scores, scores), (0, 1))
        wilson = np.transpose([binomtest(k, n).proportion_ci(method="wilson") for k in passes])
        chances = binom.pmf(passes, n, rates)
        held = [(chances * ((a <= rates) & (rates <= b))).sum(axis=1) for a, b in ((found.lower, found.upper), wilson)]
        rows.append([str(n), *(f"{column.min():.1%} / {column.mean():.1%}" for column in held)])
    return Table("Exact worst / mean coverage over pass rates from 0.1% to 99.9%", ["Cases", "Default", "Wilson"], rows)


def derived_populations(rng: np.random.Generator) -> Iterator[Population]:
    """Cases as the product scores them, where each has its own chance of a pass."""
    graders = dict.fromkeys("abc", Exact())
    for (a, b), repeats in product(((0.5, 0.7), (2, 2), (9, 0.3), (0.2, 10)), (4, 10)):
        declared: dict[str, MetricSpec] = {"panel": Majority(of=list(graders))}
        declared |= {f"{kind.__name__}{k}": kind(of="a", k=k) for kind in (PassAtK, PassAllK) for k in (2, repeats)}
        metrics, chance = resolve_metrics(graders, declared, repeats), rng.beta(a, b, POPULATION).repeat(repeats)
        baseline, candidate = (
            {name: (rng.random(len(chance)) < share * chance).astype(np.float64) for name in graders}
            for share in (1, 0.95)
        )
        for name, settings in declared.items():
            old, new = (metrics[name].bounds(scores, repeats).values for scores in (baseline, candidate))
            kind, about = settings.__struct_config__.tag, f"{name} of {repeats} repeats, beta({a}, {b})"
            yield Population(str(kind), about, np.sort(old), (0, 1))
            yield Population(f"{kind}, paired", about, np.sort(new - old), (-1, 1))


def derived_metrics() -> Findings:
    rng, held = np.random.default_rng(2), defaultdict(list)
    sampled = list(derived_populations(rng))
    for families, design in product(DERIVED_FAMILIES, DESIGNS):
        suites = design.draw(rng, families, 2_000)
        groups = suites.groups()
        for population in sampled:
            held[population.kind, families].append(Trials(suites, population).ours(groups).mean())
    rows = [
        [kind, *(f"{min(held[kind, n]):.1%} / {np.mean(held[kind, n]):.1%}" for n in DERIVED_FAMILIES)]
        for kind in dict.fromkeys(population.kind for population in sampled)
    ]
    title = f"Worst / mean coverage of derived metrics over {sum(map(len, held.values())):,} scenarios"
    yield Table(title, ["Kind", *(f"{families} families" for families in DERIVED_FAMILIES)], rows)
    worst = min(map(min, held.values()))
    yield Target("each kind of derived metric covers 93% or more, from 30 families up", f"{worst:.1%}", worst >= 0.93)


def run() -> Findings:
    yield from derived_metrics()
    rng = np.random.default_rng(1)
    scenarios = list(simulate(rng))
    yield overview("Families", scenarios, lambda s: f"{s.families:,}")
    yield overview("Scores", scenarios, lambda s: s.population.kind)
    yield overview("Design", scenarios, lambda s: s.design.name)
    yield exact_pass_rates()
    yield known_limit(rng)
    yield thresholds(scenarios)

    rule, bootstrap = (MIN_FAMILIES, MIN_VARYING), Bootstrap(RESAMPLES)
    reached = [s for s in scenarios if s.resampled[rule] > 0.05 and s.families <= 1_000]
    reached.sort(key=lambda s: s.by_rule[rule])
    for title, rare, count in (("without rare zeros", False, 4), ("with rare zeros", True, 2)):
        suspects = [s for s in reached if (s.population.kind == "rare zeros") == rare][:count]
        lowest = min(second_look(rng, scenario, bootstrap) for scenario in suspects)
        yield f"The bootstrap with its stand-in rule, {title}, worst at a second look: {lowest}"

    suspects = sorted(scenarios, key=lambda s: s.default)[:SECOND_LOOKS]
    lowest, *others = sorted(second_look(rng, scenario, None) for scenario in suspects)
    yield "\n".join(["The default's next worst at a second look:", *(f"- {look}" for look in others[:3])])
    claim = f"the default's worst coverage at a second look is {WORST_COVERAGE:.1%} or more, within 2 standard errors"
    yield Target(claim, str(lowest), lowest.held + 2 * lowest.error >= WORST_COVERAGE)
