"""A run's scores, per metric and slice."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.comparison.derived_grades import NO_VERDICT
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.metrics import DerivedMetric
from eval_pipeline.core.results.case_scores import (
    GRADER_ERROR,
    MISSING,
    ORDER_DEPENDENT,
    SCORED,
    STATUSES,
    Bounds,
    Grades,
    Indices,
    Mask,
    slot_scores,
    slots_of,
)
from eval_pipeline.core.results.scoring import Problem, ScoreRow
from eval_pipeline.core.stats.bootstrap import Bootstrap
from eval_pipeline.core.stats.intervals import Groups

MAX_PROBLEMS = 20


def number(value: float) -> float | None:
    """A plain float for a result, or None in place of NaN."""
    return None if math.isnan(value) else float(value) + 0.0


def bootstrap_of(contract: Contract) -> Bootstrap | None:
    rule = contract.spec.aggregation
    return Bootstrap(rule.resamples, rule.seed) if rule.interval == "bootstrap" else None


def groups_of(contract: Contract, members: list[Indices]) -> Groups:
    return Groups(members, contract.cases.weight, contract.cases.family_codes, bootstrap_of(contract))


_SLICE_GROUPS: WeakKeyDictionary[Contract, Groups] = WeakKeyDictionary()


def slice_groups(contract: Contract) -> Groups:
    """All of a contract's slices, whole. Built once, as they are the largest thing in memory after the cases."""
    if contract not in _SLICE_GROUPS:
        _SLICE_GROUPS[contract] = groups_of(contract, list(contract.cases.members.values()))
    return _SLICE_GROUPS[contract]


def case_scores(contract: Contract, metric: str, grades: dict[str, Grades]) -> Bounds:
    return contract.metrics[metric].bounds(slot_scores(grades), contract.spec.runner.repeats)


class SliceScores:
    """The slices of one contract, ready to score any number of runs."""

    def __init__(self, contract: Contract, chosen: Indices) -> None:
        self._contract, self._chosen = contract, chosen
        members = contract.cases.members
        if len(chosen) < len(contract.cases):
            included = np.isin(np.arange(len(contract.cases)), chosen)
            members = {name: among for name, cases in members.items() if len(among := cases[included[cases]])}
            self.groups = groups_of(contract, list(members.values()))
        else:
            self.groups = slice_groups(contract)
        self.names = list(members)

    def estimates(self, metric: str, scores: Bounds) -> list[dict[str, Any]]:
        """The fields of each slice's row that follow from the scores alone."""
        groups = self.groups
        figures = self._contract.metrics[metric].estimator.estimate(groups, scores)
        columns = {name: getattr(figures, name).tolist() for name in ("lower", "upper", "at_least", "at_most")}
        columns["slice"], columns["n"] = self.names, groups.sizes.tolist()
        columns["estimate"] = list(map(number, figures.mean.tolist()))
        columns["effective_families"], columns["method"] = groups.effective_families.tolist(), figures.methods
        return [dict(zip(columns, row, strict=True), metric=metric) for row in zip(*columns.values(), strict=True)]

    def rows(self, grades: dict[str, Grades]) -> list[ScoreRow]:
        rows = []
        for metric, graded in grades.items():
            status = graded.status.reshape(len(self._contract.cases), -1).max(axis=1)
            counts = {name: self.groups.tally(status == code).tolist() for code, name in enumerate(STATUSES)}
            for index, fields in enumerate(self.estimates(metric, case_scores(self._contract, metric, grades))):
                rows.append(ScoreRow(**fields, **{status: tally[index] for status, tally in counts.items()}))
        return rows

    def count(self, rows: list[ScoreRow], metric: str, field: str, flags: Mask) -> None:
        """Set a field of the metric's rows to the number of cases in which any repeat is flagged."""
        cases = np.asarray(flags.reshape(len(self._contract.cases), -1).any(axis=1))
        counts = self.groups.tally(cases).tolist()
        first = list(self._contract.metrics).index(metric) * len(self.names)
        for row, count in zip(rows[first : first + len(counts)], counts, strict=True):
            setattr(row, field, count)

    def share_order_dependent(self, rows: list[ScoreRow], metric: str, grades: Grades, judged: Mask) -> None:
        """Note in the metric's rows the share of the judged outputs whose verdict changed with the order."""
        changed = cells.mask(pc.starts_with(grades.reason, ORDER_DEPENDENT).fill_null(False))
        by_repeat = (flags.reshape(len(self._contract.cases), -1).T for flags in (changed, judged))
        counts, totals = (np.sum(list(map(self.groups.tally, flags)), axis=0).tolist() for flags in by_repeat)
        for row, count, total in zip((row for row in rows if row.metric == metric), counts, totals, strict=True):
            row.order_dependent = count / total if total else None

    def problems(self, grades: dict[str, Grades]) -> list[Problem]:
        """The commonest reasons for errors and gaps. One that every metric shares is listed once."""
        cases, repeats = self._contract.cases, self._contract.spec.runner.repeats
        slots = slots_of(self._chosen, repeats)
        problems: dict[tuple[int, str | None, str], Problem] = {}
        for metric, graded in grades.items():
            for code in set(np.unique(graded.status[slots]).tolist()) - {SCORED}:
                unscored = slots[graded.status[slots] == code]
                if isinstance(self._contract.metrics[metric], DerivedMetric):  # its graders list all its other problems
                    unscored = unscored[cells.mask(pc.starts_with(graded.reason.take(unscored), NO_VERDICT))]
                reasons = pc.dictionary_encode(graded.reason.take(unscored).fill_null("no reason was given"))
                which = np.asarray(reasons.indices)
                for index in np.argsort(-np.bincount(which), kind="stable")[:MAX_PROBLEMS]:
                    places = np.unique(unscored[which == index] // repeats)
                    owner, reason = metric if code == GRADER_ERROR else None, reasons.dictionary[index].as_py()
                    if metric in self._contract.units and (code, None, reason) not in problems:
                        owner = metric  # there is an output, and it lacks this measurement
                    ids = cases.id.take(places[:5]).to_pylist()
                    problem = Problem(status=STATUSES[code], metric=owner, reason=reason, count=len(places), ids=ids)
                    problems.setdefault((code, owner, reason), problem)
        return sorted(problems.values(), key=lambda p: (p.status != STATUSES[MISSING], -p.count))[:MAX_PROBLEMS]
