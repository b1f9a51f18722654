"""The baseline as the gate sees it, where an activation has carried its scores over or could not restate them all."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from eval_pipeline.core.common.errors import PlainError, counted
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.environment import is_of_environment
from eval_pipeline.core.project.decisions import Baseline
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.case_scores import MISSING, Bounds, Floats, Grades, Mask, pick, slots_of
from eval_pipeline.core.results.releases import CarriedBaseline
from eval_pipeline.core.results.scoring import ScoreRow
from eval_pipeline.core.runs.carried_scores import Scores, carry_scores, erased_on_either_side
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun


class CarriedRun(BaselineRun):
    """`source` is the run that was measured. This one stands for it under the decision's version, and is not stored."""

    def __init__(self, suite: Suite, baseline: Baseline) -> None:
        assert baseline.carried
        super().__init__(
            suite, replace(baseline.measured, scores=baseline.carried.scores, further=baseline.carried.further)
        )
        self.source, self.contract = BaselineRun(suite, baseline.measured), suite.look_back(baseline.digest)
        self._diff, manifest, run = suite.diff(self.source.contract, self.contract), self.contract.manifest, self.run
        names = self._diff.metrics
        served = names | {name: name for name in filter(is_of_environment, run.judge_models)}
        self.run = replace(
            run,
            version=manifest.version,
            digest=manifest.digest,
            fingerprint=manifest.fingerprint,
            judge_models={new: run.judge_models[old] for new, old in served.items() if old in run.judge_models},
            reread=[new for new, old in names.items() if old in run.reread],
            rows=[],
        )
        self.carried_from = run.version if run.fingerprint != manifest.fingerprint else None

    @cached_property
    def added(self) -> Mask:
        return np.isnan(next(iter(self._scores.values())).low)

    def scores(self, metric: str) -> Bounds:
        return self._bounded_scores[metric]

    @cached_property
    def _bounded_scores(self) -> Scores:
        return _with_added_unknown(self.contract, self._scores)

    @cached_property
    def rows(self) -> list[ScoreRow]:
        contract, rows = self.contract, []
        for row in self.estimates:
            known = int(self.scores(row["metric"]).known[contract.cases.members[row["slice"]]].sum())
            rows.append(ScoreRow(**row, scored=known, system_error=0, grader_error=0, missing=row["n"] - known))
        return rows

    @cached_property
    def grades(self) -> dict[str, Grades]:
        diff, repeats, grades = self._diff, self.contract.spec.runner.repeats, {}
        for metric, earlier in diff.metrics.items():
            kept, graded = self.scores(metric).known[diff.new_core], self.source.grades[earlier]
            old, new = (slots_of(core[kept], repeats) for core in (diff.old_core, diff.new_core))
            of_kept = Grades(graded.score[old], graded.status[old], pick(graded.reason, old))
            grades[metric] = of_kept.spread(new, len(self.added) * repeats, MISSING)
        return grades

    @cached_property
    def slot_scores(self) -> dict[str, Floats]:
        return {metric: grades.score for metric, grades in self.grades.items()}

    @cached_property
    def summary(self) -> CarriedBaseline:
        known = np.logical_and.reduce([self.scores(metric).known for metric in self.contract.metrics])
        added = int(self.added.sum())
        return CarriedBaseline(
            measured_under=self.source.run.version,
            is_regraded=self.carried_from is None,
            kept=int(known.sum()),
            changed=int((~known).sum()) - added,
            added=added,
        )

    def check(self, where: str) -> None:
        """For `verify`: the scores must be those that carrying the measured ones gives."""
        metrics, source = self.source.contract.metrics, self.source
        measured = [{metric: source.scores(metric) for metric in metrics}, *(draw.scores for draw in source.further)]
        expected = [carry_scores(self._diff, scores) for scores in measured]
        expected[0] = _with_added_unknown(self.contract, expected[0])
        recorded = [self._bounded_scores, *(draw.scores for draw in self.further)]
        readable = ~erased_on_either_side(self._diff)
        places = np.flatnonzero(readable)

        def is_same(one: Bounds | None, other: Bounds) -> bool:
            if not (one and len(one.low) == len(other.low) and one[places].has_ends_of(other[places])):
                return False
            return one.has_samples_of(other, np.flatnonzero(readable & other.known))

        if len(recorded) != len(expected) or not all(
            is_same(then.get(metric), bounds)
            for then, now in zip(recorded, expected, strict=True)
            for metric, bounds in now.items()
        ):
            raise PlainError(f"{where} carries other scores than {source.run.id} gives. Restore it from git.")


def _with_added_unknown(contract: Contract, scores: Scores) -> Scores:
    """The scores, with the metric's whole range where they are NaN."""
    added = {metric: np.flatnonzero(np.isnan(bounds.low)) for metric, bounds in scores.items()}
    return {
        metric: scores[metric].with_cases(places, contract.unscored(metric, places)) for metric, places in added.items()
    }


def baseline_run(suite: Suite, baseline: Baseline, under: Contract | None = None) -> BaselineRun:
    """The baseline under its decision's version. Carried scores hold for that alone, so `under` any other it is the
    run that was measured."""
    fingerprint = suite.look_back(baseline.digest).manifest.fingerprint if baseline.carried and under else None
    if baseline.carried and (under is None or under.manifest.fingerprint == fingerprint):
        return CarriedRun(suite, baseline)
    return BaselineRun(suite, baseline.measured)


def carried_in_place_of(loaded: LoadedRun, contract: Contract) -> CarriedRun | None:
    """The carried scores that stand for this run under the contract, if it is a baseline that only git has."""
    if loaded.run.fingerprint != contract.manifest.fingerprint and not loaded.is_stored:
        for baseline in (one for one in loaded.suite.baselines if one.measured.run.id == loaded.run.id):
            if isinstance(carried := baseline_run(loaded.suite, baseline, contract), CarriedRun):
                return carried
    return None


def carried_notes(runs: Sequence[LoadedRun]) -> list[str]:
    return [
        f"The baseline's scores were carried over from {run.carried_from}, and not measured again. On "
        f"{counted(run.summary.changed + run.summary.added, 'changed or added case')} it counts as unscored. Where "
        f"the store has its outputs, run: eval-pipeline restate {run.contract.name}"
        for run in runs
        if isinstance(run, CarriedRun)
    ]


def carried_summary(suite: Suite, baseline: Baseline) -> CarriedBaseline | None:
    return CarriedRun(suite, baseline).summary if baseline.carried else None
