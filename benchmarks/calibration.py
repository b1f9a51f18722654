"""A changed judge's verdicts, the labels that settle an undecided one, and the corrected estimate's coverage.

People pass 70% of the outputs. The kinder judge passes 40% of failures at the old judge's overall agreement, the
slightly kinder one passes 20%, so that its loss is exactly the margin, and the equal one has the old rates.

The estimate is tried with even and uneven weights, true rates of 50%, 70% and 95%, and three judges: a good one that
errs on 3% to 5% of outputs, the kinder one, and a useless one that tosses a coin.
"""

import itertools

import numpy as np
import pyarrow as pa

from benchmarks.report import Findings, Table, Target
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.annotations import Annotation
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.review_forms import Form
from eval_pipeline.core.results.calibration import Acceptance
from eval_pipeline.core.results.case_scores import Bounds, Floats
from eval_pipeline.core.stats.correction import corrected
from eval_pipeline.core.stats.intervals import Groups
from eval_pipeline.features.calibration.rules import ReferenceLabels

PASS_FAIL = Form(question="", rubric="", choices={}, range=(0, 1), better="higher")
TRIALS = 2000
SETTLING_TRIALS = 500
MARGIN = 0.05

Rates = tuple[float, float]  # of false passes and false fails
EQUAL = (0.15, 0.15)
# With 70% passes, 25 more points of false passes are offset by 25 * 3/7 fewer of false fails.
KINDER = (0.40, 0.15 - 0.25 * 3 / 7)


def reference_labels(passes: int, failures: int, family_size: int = 1) -> ReferenceLabels:
    truth = np.repeat([1.0, 0.0], [passes, failures])
    ids, families = (pa.array(np.arange(len(truth)) // size).cast(cells.TEXT) for size in (1, family_size))
    text = dict.fromkeys(("id", "input", "input_hash", "reference", "metadata"), ids)
    cases = Cases(**text, family=families, slices=cells.filled("[]", len(ids)), weight=np.ones(len(ids)))
    labels = {score: [Annotation(score=score)] for score in (0.0, 1.0)}
    return ReferenceLabels(cases, [labels[score] for score in truth], PASS_FAIL, None)


def judge_scores(rng: np.random.Generator, truth: Floats, new: Rates, shared: float, family_size: int = 1) -> Floats:
    """The old judge passes 15% of failures and fails 15% of passes; `new` has those two rates for its successor.
    `shared` is the share of outputs on which both judges' errors have one cause. A family is judged alike."""
    luck, fresh, sharing = rng.random((3, len(truth) // family_size)).repeat(family_size, axis=1)
    other = np.where(sharing < shared, luck, fresh)
    return np.abs(truth - np.array([luck < 0.15, other < np.where(truth, new[1], new[0])]))


def acceptance(standard: ReferenceLabels, scores: Floats) -> Acceptance:
    rows = standard.acceptance(scores[0], scores[1], MARGIN)
    accepted = all(row.finding == "holds" for row in rows)
    return Acceptance(version="", digest="", grader="", margin=MARGIN, accepted=accepted, rows=rows)


def verdict_shares(passes: int, failures: int, new: Rates, shared: float, trials: int) -> dict[str, float]:
    rng, standard = np.random.default_rng(0), reference_labels(passes, failures)
    verdicts = [acceptance(standard, judge_scores(rng, standard.truth, new, shared)).verdict for _ in range(trials)]
    return {verdict: verdicts.count(verdict) / trials for verdict in ("accepted", "undecided", "worse")}


def accepted_share(passes: int, failures: int, new: Rates, shared: float, trials: int) -> float:
    return verdict_shares(passes, failures, new, shared, trials)["accepted"]


def settled_share(
    passes: int, failures: int, new: Rates, shared: float, trials: int, family_size: int = 1, part: float = 1
) -> tuple[float, float, float]:
    """Give each undecided judge this part of the labels that it is said to need. Returns the shares that are then
    accepted and worse, and the median number of failures that were asked for."""
    rng, standard = np.random.default_rng(0), reference_labels(passes, failures, family_size)
    verdicts, asked = [], []
    while len(verdicts) < trials:
        scores = judge_scores(rng, standard.truth, new, shared, family_size)
        if not (more := standard.more_labels(scores[0], scores[1], acceptance(standard, scores))):
            continue
        extra = [round(more.get(labels, 0) * part / family_size) * family_size for labels in ("passes", "failures")]
        added = judge_scores(rng, np.repeat([1.0, 0.0], extra), new, shared, family_size)
        both = np.hstack([added[:, : extra[0]], scores, added[:, extra[0] :]])
        verdicts.append(acceptance(reference_labels(passes + extra[0], failures + extra[1], family_size), both).verdict)
        asked.append(more.get("failures", 0))
    return verdicts.count("accepted") / trials, verdicts.count("worse") / trials, float(np.median(asked))


def coverage(
    families: int,
    size: int,
    labelled: int,
    rate: float,
    errors: tuple[float, float],
    weighted: bool,
    trials: int,
    seed: int = 0,
) -> tuple[float, float, float]:
    """The coverage of the corrected interval and of the judge's own, and the width against the labels' alone.
    Families differ in how often people pass them and in how often the judge errs on them."""
    rng, count = np.random.default_rng(seed), families * size
    family, everything = np.repeat(np.arange(families), size), [np.arange(count)]
    covered, raw, widths = 0, 0, np.zeros(2)
    for _ in range(trials):
        weight = np.where(rng.random(count) < 0.2, 5.0, 1.0) if weighted else np.ones(count)
        people = (rng.random(count) < rng.beta(2 * rate, 2 * (1 - rate), families)[family]).astype(float)
        slips = np.where(people, errors[1], errors[0]) * rng.uniform(0, 2, families)[family]
        judge, sample = np.abs(people - (rng.random(count) < slips)), rng.choice(count, labelled, replace=False)
        found = corrected(everything, weight, family, judge, sample, Bounds(people, people), (0, 1)).estimates
        own = Groups(everything, weight, family).estimate(Bounds(judge, judge), (0, 1))
        alone = Groups([sample], weight, family).estimate(Bounds(people, people), (0, 1))
        covered += found.lower[0] <= rate <= found.upper[0]
        raw += own.lower[0] <= rate <= own.upper[0]
        widths += found.upper[0] - found.lower[0], alone.upper[0] - alone.lower[0]
    return covered / trials, raw / trials, widths[0] / widths[1]


def verdicts() -> Findings:
    shares = {
        (failures, shared): [
            verdict_shares(failures * 7 // 3, failures, new, shared, TRIALS) for new in (KINDER, EQUAL)
        ]
        for failures, shared in itertools.product((30, 100, 300, 1000), (0.0, 0.9))
    }
    yield Table(
        "A changed judge: accepted / undecided / worse",
        ["failures labelled", "shared errors", "kinder", "equal"],
        [
            [*(f"{v:g}" for v in key), *(" / ".join(f"{v:.1%}" for v in judge.values()) for judge in judges)]
            for key, judges in shares.items()
        ],
    )
    most = max(kinder["accepted"] for kinder, _ in shares.values())
    yield Target("A kinder judge is accepted under 5% of the time", f"{most:.1%}", most < 0.05)
    least = min(shares[100, shared][0]["worse"] for shared in (0.0, 0.9))
    yield Target("With 100 failures it is called worse 90% of the time or more", f"{least:.1%}", least >= 0.9)


def more_labels() -> Findings:
    rows, least = [], 1.0
    for failures, shared, size in ((30, 0, 1), (100, 0, 1), (300, 0, 1), (30, 0.9, 1), (100, 0.9, 1), (150, 0.9, 3)):
        design = failures * 7 // 3 // size * size, failures
        accepted, _, asked = settled_share(*design, EQUAL, shared, SETTLING_TRIALS, size)
        with_half = settled_share(*design, EQUAL, shared, SETTLING_TRIALS, size, part=0.5)[0]
        let_in, worse, _ = settled_share(*design, (0.15 + MARGIN, 0.15), shared, SETTLING_TRIALS, size)
        shares = [f"{share:.1%}" for share in (accepted, with_half, worse, let_in)]
        rows.append([*(f"{v:g}" for v in (failures, shared, size, asked)), *shares])
        least = min(least, accepted)
    header = ["failures labelled", "shared errors", "family size", "more failures asked for", "equal accepted"]
    header += ["with half as many", "5 points kinder: worse", "5 points kinder: accepted"]
    yield Table("An undecided judge, after the labels that it was said to need", header, rows)
    yield Target("They get an equal judge accepted 70% of the time or more", f"{least:.1%}", least >= 0.7)


def run() -> Findings:
    yield from verdicts()
    yield from more_labels()

    shapes = [(2000, 1, 30), (2000, 1, 200), (400, 5, 200), (60, 10, 200), (300, 1, 200), (30, 5, 100)]
    judges = {"good": (0.05, 0.03), "kind": KINDER, "useless": (0.5, 0.5)}
    found = {
        (shape, judge, rate, weighted): coverage(*shape, rate, judges[judge], weighted, TRIALS)
        for shape, judge, rate, weighted in itertools.product(shapes, judges, (0.5, 0.7, 0.95), (False, True))
    }
    lines = []
    for shape, judge in itertools.product(shapes, judges):
        cover, raw, width = np.array([value for key, value in found.items() if key[:2] == (shape, judge)]).T
        lines.append([*map(str, shape), judge, f"{cover.min():.3f}", f"{raw.min():.3f}", f"{width.mean():.2f}"])
    yield Table(
        "The corrected estimate",
        ["families", "of", "labels", "judge", "worst coverage", "the judge's own", "width against labels alone"],
        lines,
    )
    worst = min(value[0] for value in found.values())
    yield Target(f"It covers at least 93% in each of {len(found)} scenarios", f"{worst:.1%}", worst >= 0.93)
