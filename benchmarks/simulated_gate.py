"""The product's own gate, with its loop and rules, on systems whose true scores are known."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from eval_pipeline.core.comparison.compare import Comparison
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.draft import read_draft
from eval_pipeline.core.project.case_samples import quick_order
from eval_pipeline.core.results.case_scores import Bounds
from eval_pipeline.core.runs.loaded_run import CountedDraw
from eval_pipeline.core.stats.draws import DrawScores
from eval_pipeline.features.releases.baselines import planned_draws
from eval_pipeline.features.releases.gate_draws import weigh_run
from eval_pipeline.features.releases.gate_evidence import MetricEvidence, coverage_of
from eval_pipeline.features.releases.gate_rules import apply_gate_rules, hold_to_all_draws, overall_verdict
from eval_pipeline.features.releases.gate_steps import sample_until_decided

MARGIN = 0.05
System = Callable[[], np.ndarray]  # one draw: a row of scores per metric


@dataclass(frozen=True)
class Design:
    cases: int
    claim: str = "suite"
    quick: bool = False
    flips: float = 0.1  # the share of cases on which two draws of one system differ
    family: int = 1  # cases in each; in half of the families, all cases share one fate in a draw
    weighted: bool = False  # a tenth of the cases weigh tenfold
    slices: int = 0
    metrics: int = 1  # only the first drops
    continuous: bool = False
    judge_error: float = 0  # the chance that a verdict is the wrong one


@cache
def suite_of(
    cases: int, claim: str, family: int = 1, weighted: bool = False, slices: int = 0, metrics: int = 1
) -> Diff:
    """A suite read from files as a user's would be, beside itself."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = (
            {"id": f"c{n:07}", "input": f"q{n}", "reference": "yes", "family": f"f{n // family}"}
            | {"topic": f"t{n // family % max(slices, 1)}", "w": 10 if weighted and n % 10 == 3 else 1}
            for n in range(cases)
        )
        (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        spec = {
            "decision": "Good enough?",
            "cases": {"file": "cases.jsonl"},
            "graders": {f"m{n}": {"kind": "regex", "pattern": f"y{{{n}}}"} for n in range(metrics)},
            "gate": {"margin": MARGIN, "claim": claim},
            "slices": {"topic": {"by": "topic"}} if slices else {},
            "weights": {"column": "w"},
        }
        (folder / "suite.yaml").write_text(json.dumps(spec))
        contract = read_draft(folder, folder)
        return Diff(contract, contract)


def systems(design: Design, drop: float, rng: np.random.Generator, *, thin: bool) -> tuple[System, System]:
    """A baseline, and a candidate that is `drop` worse: a little on every case if `thin`, or else on whole families.

    Under the claim `suite` the drop is exact on these cases. Under `population` it is what such cases show on average.
    """
    n, size = design.cases, design.family
    weight = suite_of(n, design.claim, size, design.weighted, design.slices, design.metrics).new.cases.weight
    kind = np.repeat(rng.random((design.metrics, n // size)), size, axis=1)
    before = np.where(kind < 2 * design.flips, 0.5, np.where(kind < 0.9, 1.0, 0.0))
    after, drop = before.copy(), drop / (1 - 2 * design.judge_error)
    on_suite = design.claim == "suite"
    mean = np.average(before[0], weights=weight) if on_suite else 0.9 - design.flips
    if thin:
        after[0] *= 1 - drop / mean
    elif on_suite:
        order = np.argsort(np.repeat(rng.random(n // size), size), kind="stable")
        lost = np.minimum(np.cumsum((before[0] * weight)[order]), drop * weight.sum())
        after[0, order] -= np.diff(lost, prepend=0) / weight[order]
    else:
        after[0, np.repeat(rng.random(n // size), size) < drop / mean] = 0
    together = np.repeat(rng.random(n // size) < 0.5, size)

    def system(chance: np.ndarray) -> System:
        def draw() -> np.ndarray:
            luck = rng.random(chance.shape)
            luck = np.where(together, np.repeat(luck[:, ::size], size, axis=1), luck)
            if design.continuous:
                return chance + (2 * luck - 1) * np.minimum(chance, 1 - chance)
            return ((luck < chance) ^ (rng.random(chance.shape) < design.judge_error)).astype(float)

        return draw

    return system(before), system(after)


def _on(scores: np.ndarray, cases: np.ndarray) -> np.ndarray:
    part = np.full(scores.shape, np.nan)
    part[:, cases] = scores[:, cases]
    return part


def blessed(diff: Diff, baseline: System, *, exact: bool = False) -> list[np.ndarray]:
    return [baseline(), *(_on(baseline(), cases) for cases in ([] if exact else planned_draws(diff.new, None)))]


def _never():
    raise AssertionError("Under one contract there is no ruler to account for.")


class SimulatedRun:
    """One `run --gate`. `earlier` has the draws of each other run, known to be of the same system if `proven`."""

    def __init__(self, diff, baseline, candidate, *, quick, exact=False, earlier=(), proven=True):
        self._diff, self._baseline, self._candidate, self._quick, self._exact = diff, baseline, candidate, quick, exact
        self._earlier, self._proven = list(earlier), proven
        contract = diff.new
        self.chosen = quick_order(contract).first_cases() if quick else np.arange(len(contract.cases))
        self._answers, self._covered = [candidate()], [self.chosen]
        sample_until_decided(contract, self, 1 if exact else contract.spec.gate.most_draws)
        self.draws = [CountedDraw("", scores) for scores in self._own()]
        self.calls = sum(map(len, self._covered))
        self.verdict = overall_verdict(self.last_rows, self._coverage)

    def _own(self):
        return [self._scores(_on(*draw)) for draw in zip(self._answers, self._covered, strict=True)]

    def _scores(self, draw):
        return {metric: Bounds(row, row) for metric, row in zip(self._diff.new.spec.graders, draw, strict=True)}

    def rows(self):
        self._coverage = coverage_of(self._diff.new, self.chosen, None, quick=self._quick, can_redraw=not self._exact)
        contracts, own = ContractPair(self._diff, {}, self._coverage.narrow), self._own()
        others = [draw for run in self._earlier for draw in weigh_run(self._diff.new, run, own, proven=self._proven)]
        self.last_rows = self._rows(contracts, own + [draw.scores for draw in others if not draw.against_only])
        if any(draw.against_only for draw in others):
            self.last_rows = hold_to_all_draws(self.last_rows, self._rows(contracts, own + [d.scores for d in others]))
        return self.last_rows

    def _rows(self, contracts, draws):
        evidence = []
        for metric in contracts.new.spec.graders:
            before, after = (
                DrawScores([draw[metric] for draw in side], self._exact)
                for side in (map(self._scores, self._baseline), draws)
            )
            comparison = Comparison(contracts, metric, before.mean, after.mean, None, _never, dict, None, "")
            evidence.append(MetricEvidence(comparison, after, before))
        return apply_gate_rules(evidence, self._coverage)

    def widen(self, chosen):
        self.chosen = self._covered[0] = chosen
        return True

    def redraw(self, cases, draws):
        while len(self._answers) < draws:
            self._answers.append(self._candidate())
            self._covered.append(cases)
        self._covered[1:] = [np.union1d(covered, cases) for covered in self._covered[1:]]
        return True


def trial(design: Design, drop: float, rng: np.random.Generator, *, thin: bool, runs: int = 1, proven: bool = True):
    """The last of at most so many runs, which stop at the first pass."""
    diff = suite_of(design.cases, design.claim, design.family, design.weighted, design.slices, design.metrics)
    baseline, candidate = systems(design, drop, rng, thin=thin)
    draws, earlier = blessed(diff, baseline), []
    for _ in range(runs):
        run = SimulatedRun(diff, draws, candidate, quick=design.quick, earlier=earlier, proven=proven)
        if run.verdict == "pass":
            break
        earlier = [run.draws, *earlier]
        while sum(map(len, earlier[:-1])) >= 64:  # only the newest are pooled
            earlier.pop()
    return run
