"""Grading a run's outputs under any grader, and the checks that come before it."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.metric_kinds.whole_set import whole_set_metrics
from eval_pipeline.core.graders.answers.reasons import UNREADABLE
from eval_pipeline.core.graders.cached import CachedGrader, GradingContext
from eval_pipeline.core.graders.grader import Batch, graders_of
from eval_pipeline.core.results.case_scores import MISSING, SCORED, SYSTEM_ERROR, Grades, Indices
from eval_pipeline.core.systems.outputs import Outputs


def check_graders(contract: Contract) -> None:
    """Find now what would make grades fail later."""
    for metric, grader in graders_of(contract).items():
        grader.check(contract, metric, contract.cases)
    for over_set in whole_set_metrics(contract.metrics):
        over_set.check(contract.cases, contract.spec.role)


def check_references(contract: Contract, metric: str, cases: Cases) -> None:
    """Refuse references, such as another version's, that the grader could never score."""
    if (grader := graders_of(contract)[metric]).needs_reference:
        grader.check(contract, metric, cases)


def check_functions(contract: Contract) -> None:
    """Whether a user's code loads depends on what is installed, so a snapshot's is checked before each use."""
    for metric, grader in graders_of(contract).items():
        if grader.scored_by == "code":
            grader.check(contract, metric, contract.cases)


class GradingSession:
    """One command's grading. It keeps the graders that make calls, so that nothing is asked twice."""

    def __init__(self, context: GradingContext) -> None:
        self.context = context
        self._cached: dict[tuple[str, str], CachedGrader] = {}

    def cached(self, contract: Contract) -> dict[str, CachedGrader]:
        """The contract's graders that make calls, by metric. The scores of one call share theirs."""
        calling = (metric for metric, grader in contract.spec.graders.items() if grader.makes_calls)
        return {metric: self._cached_grader(contract, metric) for metric in calling}

    def callers(self, contract: Contract) -> list[CachedGrader]:
        """Each of those once."""
        return list(dict.fromkeys(self.cached(contract).values()))

    def judges(self, contract: Contract) -> dict[str, CachedGrader]:
        """Those among them that ask a model."""
        return {name: cached for name, cached in self.cached(contract).items() if cached.grader.scored_by == "model"}

    def _cached_grader(self, contract: Contract, metric: str) -> CachedGrader:
        # Shared between contracts, so that a bridge never asks one judge the same thing twice.
        key = contract.call_hash(metric), repr(contract.spec.runner)
        if key not in self._cached:
            self._cached[key] = graders_of(contract)[metric].cached(contract, metric, self.context)
        return self._cached[key]

    def check_workers(self, scheduler: str, contract: Contract) -> None:
        """Before a system is paid for, find a grader that does not load on some worker, or a key that one lacks."""
        from eval_pipeline.core.calls.functions import on_dask

        if checks := [cached.worker_check() for cached in self.callers(contract)]:
            on_dask.check(scheduler, checks)

    def grade(
        self,
        contract: Contract,
        metric: str,
        cases: Cases,
        places: Indices,
        outputs: Outputs,
        served: list[str] | None = None,
    ) -> Grades:
        """Grade each output against the case at the same entry of `places`. The cases may be another contract's.

        `served` names the models whose verdicts count, in place of the newest.
        """
        grader = graders_of(contract)[metric]
        blank, unanswered = np.flatnonzero(outputs.blank), np.zeros(len(places), np.bool_)
        if len(blank):
            references = cases.reference.take(places[blank])
            unanswered[blank] = grader.unanswered(contract, metric, outputs.value.take(blank), references)
        is_graded = outputs.status == SCORED
        if grader.makes_calls and not grader.select:  # no call is paid for whose verdict would not count
            is_graded &= ~unanswered
        answered = np.flatnonzero(is_graded)
        values = outputs.value if len(answered) == len(places) else outputs.value.take(answered)
        if grader.makes_calls:
            cached = self._cached_grader(contract, metric)
            grades = cached.grade(cases, places[answered], values, outputs.repeat[answered], served, grader.own_part)
        else:
            grades = grader.grade(Batch(contract, metric, cases, places[answered], values), self.context)
        if len(answered) < len(places):
            grades = grades.spread(answered, len(places), MISSING)
            failed = outputs.status == SYSTEM_ERROR
            grades.status[failed], grades.score[failed] = SYSTEM_ERROR, grader.worst
            grades = replace(grades, reason=pc.coalesce(grades.reason, outputs.reason))
        unanswered &= grades.status != SYSTEM_ERROR
        if not unanswered.any():
            return grades
        grades.status[unanswered], grades.score[unanswered] = SCORED, grader.worst
        reason = f"{UNREADABLE}: the output is empty, or has only reasoning"
        return replace(grades, reason=pc.if_else(unanswered, reason, grades.reason))
