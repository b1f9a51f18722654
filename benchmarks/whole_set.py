"""Coverage of precision, recall, F1, BLEU and chrF, and macro-F1's speed against SciPy's bootstrap of scikit-learn.

The classifiers have up to 40 classes, some of 2% or less, and are scored under every average and for the rarest class.
A scenario that covers under 95% is simulated again on ten times as many suites. SciPy's time is for its default 9,999
resamples, scaled up from those that are timed.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.report import Findings, Table, Target
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.metric_kinds.bleu_chrf import Bleu, Chrf
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices
from eval_pipeline.core.stats.classification import ClassEstimator
from eval_pipeline.core.stats.estimator import Estimator
from eval_pipeline.core.stats.intervals import Groups

FAMILIES = {30: 600, 100: 400, 300: 300}  # with the number of simulated suites
POPULATION, TEXTS = 20_000, 1_000
SECOND_LOOK = 10  # times as many suites, for a scenario under 95%; so few would put some under 93% by chance
SHARES = {"precision": 0.0, "recall": 1.0, "f1": 0.5}
# Each class's share of the cases, and how often a system gets it right. The last class is the rarest.
CLASSES = {
    "4 even classes": ([1, 1, 1, 1], [0.8, 0.8, 0.8, 0.8]),
    "a class of 3%": ([97, 3], [0.98, 0.7]),
    "5 classes down to 2%, the rare ones worse": ([60, 25, 9, 4, 2], [0.95, 0.85, 0.7, 0.5, 0.3]),
    "3 classes down to 5%, nearly always right": ([80, 15, 5], [0.995, 0.98, 0.95]),
    "40 classes by Zipf's law": (1 / np.arange(1, 41), np.linspace(0.9, 0.5, 40)),
}


class Population(NamedTuple):
    """Families of equal size, with two systems' samples on each case."""

    estimators: dict[str, Estimator]
    baseline: Floats
    candidate: Floats
    weight: Floats
    size: int


def _scores(samples: Floats) -> Bounds:
    nothing, ends = np.zeros(len(samples)), samples[:, None, :]
    return Bounds(nothing, nothing, Bounds(ends, ends))


def _designs(rng: np.random.Generator, cases: int) -> Iterator[tuple[int, Floats]]:
    """Unrelated cases, families of three, and unequal weights."""
    yield from ((size, np.ones(cases * size)) for size in (1, 3))
    yield 1, rng.choice([1.0, 4.0], cases, p=[0.75, 0.25])


def classifiers(rng: np.random.Generator) -> Iterator[Population]:
    """A family shares its class, and mostly its luck. The candidate answers a fifth of the cases anew, and worse."""
    for shares, rates in CLASSES.values():
        shares, rates = np.divide(shares, np.sum(shares)), np.asarray(rates)
        averages = [(name, name, None) for name in ("macro", "micro", "weighted")] + [("rarest", None, len(shares) - 1)]
        estimators: dict[str, Estimator] = {
            f"{kind} {name}": ClassEstimator((0, 1), SHARES[kind], average, label)
            for kind, (name, average, label) in product(SHARES, averages)
        }
        for size, weight in _designs(rng, POPULATION):
            count = len(weight)
            truth = rng.choice(len(shares), POPULATION, p=shares).repeat(size)
            luck = np.where(rng.random(count) < 0.7, rng.random(POPULATION).repeat(size), rng.random(count))
            wrong = (truth + rng.integers(1, len(shares), count)) % len(shares)
            old = np.where(luck < rates[truth], truth, wrong)
            anew = np.where(rng.random(count) < 0.9 * rates[truth], truth, wrong)
            new = np.where(rng.random(count) < 0.2, anew, old)
            yield Population(estimators, *(np.column_stack([truth, each]) * 1.0 for each in (old, new)), weight, size)


def translators(rng: np.random.Generator) -> Iterator[Population]:
    """Texts of very uneven length, of which a system loses a share of the words that differs by family."""
    words = np.array(["".join(rng.choice(list("aeioulnrstdkm"), rng.integers(2, 9))) for _ in range(500)])
    for errors, (size, weight) in product((0.1, 0.5), _designs(rng, TEXTS)):
        lengths = np.ceil(rng.lognormal(2.2, 0.8, len(weight))).astype(int)
        texts = [rng.choice(words, length) for length in lengths]
        loss = rng.beta(2, 2 / errors - 2, TEXTS).repeat(size)
        old = [np.where(rng.random(len(t)) < p, rng.choice(words, len(t)), t) for t, p in zip(texts, loss, strict=True)]
        new = [text[: len(text) // 2] if rng.random() < 0.1 else text for text in old]
        references, *sides = (cells.encode([" ".join(text) for text in each]) for each in (texts, old, new))
        for name, settings in (("bleu", Bleu()), ("chrf", Chrf())):
            metric = settings.build(name, [], 1)
            yield Population({name: metric.estimator}, *(metric.samples(references, s) for s in sides), weight, size)


def _truths(population: Population, estimator: Estimator, samples: Floats, cases: Indices) -> Floats:
    """The population's figure. A macro average is that of the classes which each suite has."""
    whole = Groups([np.arange(len(samples))], population.weight, np.arange(len(samples)))
    if not (isinstance(estimator, ClassEstimator) and estimator.average):
        return estimator.value(whole, _scores(samples)).repeat(len(cases))
    truth, named = samples.T.astype(int)
    sums = ((truth, truth == named), (named, 1), (truth, 1))
    right, predicted, support = (np.bincount(at, population.weight * each, truth.max() + 1) for at, each in sums)
    size = estimator.recall_share * support + (1 - estimator.recall_share) * predicted
    has = np.zeros((len(cases), len(size)))
    np.put_along_axis(has, truth[cases], 1, axis=1)
    importance = {"macro": has, "micro": size + 0 * has, "weighted": support + 0 * has}[estimator.average]
    return np.asarray(importance @ (right / size) / importance.sum(axis=1))


def _trials(
    rng: np.random.Generator, population: Population, name: str, families: int, trials: int
) -> tuple[list[float], float]:
    """The coverage of a single figure and of a paired difference, and the narrowest of their intervals."""
    size, estimator, sides = population.size, population.estimators[name], (population.baseline, population.candidate)
    drawn = rng.integers(len(population.weight) // size, size=(trials, families, 1))
    cases = (drawn * size + np.arange(size)).reshape(trials, -1)
    entries = np.arange(cases.size)
    groups = Groups(np.split(entries, trials), population.weight[cases.ravel()], entries // size)
    old, new = (_scores(side[cases.ravel()]) for side in sides)
    before, after = (_truths(population, estimator, side, cases) for side in sides)
    found = (estimator.estimate(groups, old), before), (estimator.difference(groups, new, old), after - before)
    held = [float(np.mean((each.lower <= truth) & (truth <= each.upper))) for each, truth in found]
    return held, min((each.upper - each.lower).min() for each, _ in found)


def coverage(rng: np.random.Generator, populations: list[Population]) -> Findings:
    held, narrowest = defaultdict(list), np.inf
    for population, (families, trials) in product(populations, FAMILIES.items()):
        for name in population.estimators:
            shares, width = _trials(rng, population, name, families, trials)
            if min(shares) < 0.95:
                shares, width = _trials(rng, population, name, families, SECOND_LOOK * trials)
            narrowest = min(narrowest, width)
            for kind, share in zip(("", ", paired"), shares, strict=True):
                held[name.split()[0] + kind, families].append(share)
    rows = [
        [kind, *(f"{min(held[kind, n]):.1%} / {np.mean(held[kind, n]):.1%}" for n in FAMILIES)]
        for kind in dict.fromkeys(kind for kind, _ in held)
    ]
    title = f"Worst / mean coverage of metrics over the whole set, in {sum(map(len, held.values())):,} scenarios"
    yield Table(title, ["Kind", *(f"{families:,} families" for families in FAMILIES)], rows)
    worst = min(map(min, held.values()))
    yield Target(
        "each metric over the whole set covers 93% or more, from 30 families up", f"{worst:.1%}", worst >= 0.93
    )
    yield Target("none of their intervals has no width", f"the narrowest is {narrowest:.4f}", narrowest > 0)


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def speed(rng: np.random.Generator, cases: int = 100_000, timed: int = 100, resamples: int = 9_999) -> Findings:
    """Both start from the classes' numbers. The peer's time grows with its resamples, so only a few are timed."""
    from scipy.stats import bootstrap
    from sklearn.metrics import f1_score

    truth = rng.integers(10, size=cases)
    named = np.where(rng.random(cases) < 0.8, truth, rng.integers(10, size=cases))

    def ours() -> object:
        groups = Groups([np.arange(cases)], np.ones(cases), np.arange(cases))
        return ClassEstimator((0, 1), 0.5, "macro").estimate(groups, _scores(np.column_stack([truth, named]) * 1.0))

    def macro(wanted: Indices, given: Indices) -> float:
        return float(f1_score(wanted, given, average="macro"))

    def peer() -> object:
        return bootstrap((truth, named), macro, paired=True, n_resamples=timed, method="percentile", rng=rng)

    own, theirs = min(_cpu_seconds(ours) for _ in range(3)), _cpu_seconds(peer) * resamples / timed
    found = f"{own:.3f} s against {theirs:.0f} s for {resamples:,} resamples, scaled from {timed}: {theirs / own:,.0f}x"
    yield Target(f"macro-F1 with its interval on {cases:,} cases is 100 times faster", found, theirs >= 100 * own)


def run() -> Findings:
    rng = np.random.default_rng(3)
    yield from speed(rng)
    yield from coverage(rng, [*classifiers(rng), *translators(rng)])
