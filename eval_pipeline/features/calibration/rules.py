"""How well a grader agrees with people's labels, and the rule for accepting a changed grader. No I/O."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from eval_pipeline.core.comparison.scores import number
from eval_pipeline.core.contracts.annotations import Annotation, independent, outcome, person
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.review_forms import Form
from eval_pipeline.core.results.calibration import (
    Acceptance,
    AcceptanceRow,
    AnnotatorAgreement,
    AnnotatorPair,
    CalibrationRow,
    Confusion,
    LabelClass,
    Rate,
)
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.stats.agreement import alpha, kappa
from eval_pipeline.core.stats.intervals import Groups
from eval_pipeline.core.stats.power import more_families_needed

ENOUGH_LABELS = 100  # of each class
SETTLING_CHANCE = 0.9  # for each class, so that both are settled four times in five
CLASSES: dict[LabelClass, int] = {"passes": 1, "failures": 0}
MAX_LEVELS = 11
MAX_PAIRS = 45


class Annotators:
    """The annotators' independent labels on each output, from which their agreement is measured."""

    def __init__(self, labels: Sequence[Sequence[Annotation]]) -> None:
        self._votes = [independent(of_output) for of_output in labels]
        scores = [[label.score for label in votes] for votes in self._votes]
        self._moments = np.array([(len(s), sum(s), sum(v * v for v in s), len(set(s))) for s in scores]).reshape(-1, 4)

    def on(self, members: Indices) -> AnnotatorAgreement:
        counts, sums, squares, distinct = self._moments[members].T
        labelled_twice, disputed = int(np.sum(counts > 1)), int(np.sum(distinct > 1))
        return AnnotatorAgreement(n=labelled_twice, disputed=disputed, alpha=alpha(counts, sums, squares))

    def pairs(self) -> list[AnnotatorPair]:
        shared: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        names: dict[str, str] = {}
        for votes in self._votes:
            named = sorted((names.setdefault(person(v.annotator), v.annotator), v.score) for v in votes if v.annotator)
            for (name, first), (other, second) in combinations(named, 2):
                shared[name, other].append((first, second))
        rows = []
        for name, other in sorted(shared, key=lambda pair: (-len(shared[pair]), pair))[:MAX_PAIRS]:
            a, b = np.array(shared[name, other]).T
            agreement = float(np.mean(a == b))
            rows.append(AnnotatorPair(one=name, other=other, n=len(a), agreement=agreement, kappa=kappa(a, b)))
        return rows


@dataclass
class ReferenceLabels:
    """People's labels on some outputs, against which any grader's scores can be measured. NaN is no score."""

    cases: Cases
    labels: Sequence[Sequence[Annotation]]
    form: Form
    pass_at: float | None

    @cached_property
    def truth(self) -> Floats:
        return np.array([outcome(of_output) for of_output in self.labels], np.float64)

    @cached_property
    def panel(self) -> Annotators:
        return Annotators(self.labels)

    @cached_property
    def decided(self) -> Mask:
        return ~np.isnan(self.truth)

    @cached_property
    def weighted(self) -> bool:
        return not np.isin(self.truth[self.decided], self.form.range).all()

    def _passes(self, scores: Floats) -> Floats:
        return np.where(np.isnan(scores), np.nan, self.form.passes(scores, self.pass_at))

    def _as_pass_or_fail(self, scores: Floats) -> Floats:
        """A pass as the best score, and a failure as the worst."""
        worst, best = self.form.ends
        return worst + (best - worst) * self._passes(scores)

    def levels(self, scores: Floats) -> tuple[Floats, Floats]:
        """The people's and the grader's scores on the levels that agreement is counted on."""
        used = np.unique(self.truth[self.decided])
        if not self.weighted or len(used) > MAX_LEVELS:
            return self._as_pass_or_fail(self.truth), self._as_pass_or_fail(scores)
        if len(np.union1d(used, scores[~np.isnan(scores)])) <= MAX_LEVELS:
            return self.truth, scores
        nearest = used[np.abs(np.nan_to_num(scores)[:, None] - used).argmin(axis=1)]
        return self.truth, np.where(np.isnan(scores), np.nan, nearest)

    def _groups(self, members: list[Indices], among: Mask) -> Groups:
        return Groups([cases[among[cases]] for cases in members], self.cases.weight, self.cases.family_codes)

    def _rates(self, members: list[Indices], among: Mask, hits: Floats) -> list[Rate]:
        graded = self._groups(members, among & ~np.isnan(hits))
        rates = self._groups(members, among).estimate(Bounds.of_repeats(hits, 1, (0, 1)), (0, 1))
        rows = zip(graded.sizes.tolist(), graded.mean(hits), rates.lower, rates.upper, strict=True)
        return [Rate(n=n, estimate=number(mean), lower=number(low), upper=number(high)) for n, mean, low, high in rows]

    def rows(self, scores: Floats) -> list[CalibrationRow]:
        members, (people, grader) = list(self.cases.members.values()), self.levels(scores)
        passed, verdict = self._passes(self.truth), self._passes(scores)
        agreement = self._rates(members, self.decided, np.where(np.isnan(grader), np.nan, people == grader))
        false_pass = self._rates(members, passed == 0, verdict)
        false_fail = self._rates(members, passed == 1, 1 - verdict)
        rows = []
        for index, (name, cases) in enumerate(self.cases.members.items()):
            both = cases[~np.isnan(people[cases] + grader[cases])]
            cells, counts = np.unique(np.column_stack([people[both], grader[both]]), axis=0, return_counts=True)
            undecided, same = int(np.sum(~self.decided[cases])), agreement[index]
            rows.append(
                CalibrationRow(
                    slice=name,
                    n=len(both),
                    unscored=len(cases) - len(both) - undecided,
                    undecided=undecided,
                    agreement=same.estimate,
                    lower=same.lower,
                    upper=same.upper,
                    kappa=kappa(self.truth[both], (scores if self.weighted else grader)[both]),
                    false_pass=false_pass[index],
                    false_fail=false_fail[index],
                    confusion=[
                        Confusion(people=a, grader=b, count=n)
                        for (a, b), n in zip(cells.tolist(), counts.tolist(), strict=True)
                    ],
                    people=self.panel.on(cases),
                )
            )
        return rows

    def _is_right(self, scores: Floats) -> Floats:
        return np.where(np.isnan(scores), np.nan, self._passes(scores) == self._passes(self.truth))

    def acceptance(self, old: Floats, new: Floats, margin: float) -> list[AcceptanceRow]:
        """Each class of label is tested alone: a kinder grader can keep its overall agreement."""
        passed, everything = self._passes(self.truth), [np.arange(len(old))]
        before, after = self._is_right(old), self._is_right(new)
        gain = Bounds.of_repeats(after, 1, (0, 1)) - Bounds.of_repeats(before, 1, (0, 1))
        rows = []
        for name, kind in CLASSES.items():
            groups = self._groups(everything, passed == kind)
            change = groups.estimate(gain, (-1, 1))
            lower, upper = change.lower[0], change.upper[0]
            rows.append(
                AcceptanceRow(
                    labels=name,
                    n=int(groups.sizes[0]),
                    old=self._rates(everything, passed == kind, before)[0].estimate,
                    new=self._rates(everything, passed == kind, after)[0].estimate,
                    delta=number(change.mean[0]),
                    lower=number(lower),
                    upper=number(upper),
                    finding="holds" if lower > -margin else "worse" if upper < 0 else "cannot resolve",
                )
            )
        return rows

    def more_labels(self, old: Floats, new: Floats, against: Acceptance) -> dict[LabelClass, int]:
        """About how many more labels of each class would get an undecided grader accepted, if it is as good as the old.

        A class with no labels, or with missing verdicts, gives nothing to go by and is left out.
        """
        if against.verdict != "undecided":
            return {}
        gain, needed = self._is_right(new) - self._is_right(old), {}
        for row in against.rows:
            if row.finding == "holds" or row.delta is None:
                continue
            groups = self._groups([np.arange(len(old))], self._passes(self.truth) == CLASSES[row.labels])
            families, error = (
                groups.effective_families[0],
                groups.standard_error(groups.residuals(gain[groups.cases]))[0],
            )
            more = more_families_needed(families, row.delta, error, against.margin, SETTLING_CHANCE)
            needed[row.labels] = _rounded_up(more * row.n / families)
        return needed


def _rounded_up(count: float) -> int:
    """To two significant digits, and at least to tens."""
    step: int = 10 ** max(1, int(math.log10(count)) - 1)
    return math.ceil(count / step) * step


def rescaled(scores: Floats, of: Form, to: Form) -> Floats:
    """Scores on another grader's scale, best to best and worst to worst."""
    if (of.range, of.better) == (to.range, to.better):
        return scores
    share = (scores - of.range[0]) / (of.range[1] - of.range[0])
    return to.range[0] + (share if of.better == to.better else 1 - share) * (to.range[1] - to.range[0])
