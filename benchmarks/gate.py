"""How often the gate blocks a good candidate and passes a worse one, and how many calls it takes to decide.

Simulated scores go through the product's own loop and rules, with the draws that `bless` plans. The margin is 5 points,
and two draws of one system differ on 10% of cases. A drop is spread thinly over all cases or breaks whole families.
Under `suite` it is exact on the suite's cases, and under `population` it holds on average. Calls are the candidate's.

In the variant with families, half of them move as one in a draw. With weights, a tenth of the cases weigh tenfold. The
noisy judge errs on 5% of its verdicts. MMLU-Redux's ordered pairs of models are gated with no slices, in several orders
of its questions.
"""

import csv
import itertools
import json
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.report import Findings, Table, Target
from benchmarks.simulated_gate import MARGIN, Design, SimulatedRun, suite_of, trial

TRIALS = int(os.environ.get("EVAL_PIPELINE_GATE_TRIALS", 2_000))  # for a drop of the margin; the rest take fewer
ORDERS = 20  # of MMLU-Redux's questions, for each pair of models
SIZES = [Design(30), Design(50), Design(80), Design(150), Design(400), *(Design(n, quick=True) for n in (400, 5_000))]
VARIANTS = {
    "families of five": {"family": 5},
    "weights": {"weighted": True},
    "ten slices": {"slices": 10},
    "three metrics": {"metrics": 3},
    "continuous scores": {"continuous": True},
    "a noisy judge": {"judge_error": 0.05},
    "30% flips": {"flips": 0.3},
    "no flips": {"flips": 0},
}
SETTINGS = [Design(80), Design(2_000, quick=True), Design(500, "population"), Design(2_000, "population", quick=True)]
RERUNS = [Design(80), Design(500, "population"), Design(1_000, "population", quick=True)]


class Rates(NamedTuple):
    passed: float
    failed: float
    calls: float


def rates(design: Design, drop: float, trials: int, thin: bool = False, runs: int = 1, proven: bool = True) -> Rates:
    rng = np.random.default_rng(zlib.crc32(repr((design, drop, thin, runs, proven)).encode()))
    outcomes = [trial(design, drop, rng, thin=thin, runs=runs, proven=proven) for _ in range(trials)]
    shares = (np.mean([run.verdict == verdict for run in outcomes]) for verdict in ("pass", "fail"))
    return Rates(*shares, np.mean([run.calls for run in outcomes]))


def _name(design: Design) -> str:
    return f"{design.cases:,} cases, `{design.claim}`, {'quick' if design.quick else 'full'}"


def _by_size(design: Design) -> tuple[Rates, float, Rates]:
    """An equal candidate, the margin's drop, and twice that. Of the two kinds of drop, the worse figure counts."""
    at_margin = max(rates(design, MARGIN, TRIALS // 2, thin).passed for thin in (False, True))
    twice = min((rates(design, 2 * MARGIN, TRIALS // 4, thin) for thin in (False, True)), key=lambda r: r.failed)
    return rates(design, 0, TRIALS // 2), at_margin, twice


def _at_margin(design: Design) -> float:
    """Half of the trials have each kind of drop."""
    return float(np.mean([rates(design, MARGIN, TRIALS // 2, thin).passed for thin in (False, True)]))


def _ever_passes(job: tuple[Design, bool]) -> float:
    design, proven = job
    return float(np.mean([rates(design, MARGIN, TRIALS // 10, thin, 20, proven).passed for thin in (False, True)]))


def _mmlu_order(job: tuple[np.ndarray, int]) -> list[tuple[float, str, int]]:
    scores, seed = job
    scores = scores[:, np.random.default_rng(seed).permutation(scores.shape[1])]
    diff, outcomes = suite_of(scores.shape[1], "population"), []
    for baseline, candidate in itertools.permutations(scores[:, None], 2):
        run = SimulatedRun(diff, [baseline], lambda candidate=candidate: candidate, quick=True, exact=True)
        outcomes.append((float(np.mean(candidate - baseline)), run.verdict, run.calls))
    return outcomes


def _mmlu(pool: ProcessPoolExecutor) -> Findings:
    if not (data := os.environ.get("EVAL_PIPELINE_DATA")):
        yield "SKIPPED: the quick tier on MMLU-Redux. Set EVAL_PIPELINE_DATA to a folder that holds mmlu-redux/."
        return
    folder = Path(data, "mmlu-redux")
    answers = {
        case["id"]: str(case["answer"]) for case in map(json.loads, (folder / "cases.jsonl").read_bytes().splitlines())
    }
    rows = list(csv.DictReader((folder / "predictions.csv").read_text().splitlines()))
    scores = np.array([[row[model] == answers[row["id"]] for row in rows] for model in list(rows[0])[1:]], float)
    outcomes = list(itertools.chain(*pool.map(_mmlu_order, [(scores, seed) for seed in range(ORDERS)])))
    changes, verdicts, calls = map(np.array, zip(*outcomes, strict=True))
    no_worse, worse = (np.mean(verdicts[among] == "pass") for among in (changes >= 0, changes <= -MARGIN))
    yield Target(
        f"MMLU-Redux's {len(outcomes) // ORDERS} pairs take 400 calls, and 98% of the no worse pass",
        f"{calls.mean():.0f} calls; {no_worse:.1%} in {calls[changes >= 0].mean():.0f}; -5 or worse: {worse:.1%}",
        calls.mean() <= 400 and no_worse >= 0.98,
    )


def run() -> Findings:
    with ProcessPoolExecutor() as pool:
        sized = dict(zip(SIZES, pool.map(_by_size, SIZES), strict=True))
        header = ["Suite", "Equal passes", "Its calls", "-5 passes", "-10 fails", "Its calls"]
        lines = [
            [
                _name(d),
                f"{equal.passed:.1%}",
                f"{equal.calls:.0f}",
                f"{drop:.1%}",
                f"{bad.failed:.1%}",
                f"{bad.calls:.0f}",
            ]
            for d, (equal, drop, bad) in sized.items()
        ]
        yield Table("Unrelated cases, 10% flips", header, lines)
        equal, _, bad = zip(*(figures for design, figures in sized.items() if design.cases >= 50), strict=True)
        least, most = min(r.passed for r in equal), max(r.calls for r in equal)
        measured = f"at worst {least:.1%} and {most:.0f} calls"
        yield Target("an equal candidate passes 95% of the time, in 500 calls", measured, least >= 0.95 and most <= 500)
        least = min(r.failed for r in bad)
        yield Target("a 10-point drop fails 95% of the time", f"at worst {least:.1%}", least >= 0.95)

        variants = {"plain": {}} | VARIANTS
        designs = [replace(setting, **changes) for changes in variants.values() for setting in SETTINGS]
        passed = np.reshape(list(pool.map(_at_margin, designs)), (len(variants), -1))
        lines = [[name, *(f"{share:.1%}" for share in row)] for name, row in zip(variants, passed, strict=True)]
        yield Table(
            f"A drop as large as the margin passes, {TRIALS:,} trials a cell", ["", *map(_name, SETTINGS)], lines
        )
        most = max(passed.max(), *(drop for _, drop, _ in sized.values()))
        yield Target(
            "a drop as large as the margin passes at most 5% of the time", f"at worst {most:.1%}", most <= 0.05
        )

        jobs = list(itertools.product(RERUNS, (True, False)))
        ever = np.reshape(list(pool.map(_ever_passes, jobs)), (-1, 2))
        lines = [[_name(design), *(f"{share:.1%}" for share in row)] for design, row in zip(RERUNS, ever, strict=True)]
        yield Table("One of twenty reruns of that drop passes", ["Suite", "Known to be the same", "Not known"], lines)
        yield Target("at most 7% of twenty reruns ever pass", f"at worst {ever.max():.1%}", ever.max() <= 0.07)
        yield from _mmlu(pool)
