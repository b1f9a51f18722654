"""Bringing the baseline under another version: from its outputs where they are at hand, or else from its scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec
import numpy as np

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import PlainError, PlainUnfinishedError, counted
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.committed_outputs import record_outputs
from eval_pipeline.core.project.decisions import Baseline, CarriedScores, CommittedRun
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.render.numbers import calls_planned
from eval_pipeline.core.results.case_scores import MISSING, Indices, Mask
from eval_pipeline.core.runs.carried_run import CarriedRun
from eval_pipeline.core.runs.carried_scores import Scores, carry_scores, why_all_touched
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.loaded_run import BaselineRun, CountedDraw, LoadedRun
from eval_pipeline.core.runs.redraws import scores_drawn
from eval_pipeline.core.runs.runner import OtherSystemError
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.features.releases.baseline_outputs import copy_to_store, outputs_to_commit
from eval_pipeline.features.releases.baselines import (
    Consent,
    commit_draws,
    commit_run,
    draw_baseline,
    planned_draws,
    require_consent,
    system_errors,
)

_BREAK = 'To start a new series without it, pass --break "the reason", and bless a new baseline.'
T = TypeVar("T")


@dataclass
class CarryOver:
    """Call `plan`; if that finds outputs to grade, `regrade`; and then `record`."""

    suite: Suite
    baseline: Baseline
    new: Contract

    def __post_init__(self) -> None:
        self._measured = BaselineRun(self.suite, self.baseline.measured)
        self.old, self.notes = self._measured.contract, list[str]()
        self.is_measured_under_new = self.old.manifest.fingerprint == self.new.manifest.fingerprint
        self._diff = self.suite.diff(self.old, self.new)
        self._lacking: Mask = np.zeros(len(self.new.cases), np.bool_)  # the cases that can get no output
        self._other_model = False
        self.regraded: list[LoadedRun] = []  # its draws under the new contract

    @cached_property
    def _carried(self) -> Scores:
        return carry_scores(self._diff, {metric: self._measured.scores(metric) for metric in self.old.metrics})

    @cached_property
    def _carried_further(self) -> list[CountedDraw]:
        return [CountedDraw(draw.run, carry_scores(self._diff, draw.scores)) for draw in self._measured.further]

    @cached_property
    def _new_to_it(self) -> Mask:
        """The cases that were added since the baseline last answered them all."""
        added = np.ones(len(self.new.cases), np.bool_)
        added[self._diff.new_core] = False
        if self.baseline.carried:
            earlier = CarriedRun(self.suite, self.baseline)
            diff = self.suite.diff(earlier.contract, self.new)
            added[diff.new_core] |= earlier.added[diff.old_core]
        return added

    def source(self, recorder: RunRecorder) -> Source:
        measured = self.baseline.measured
        source = Draws(recorder.history, recorder.vouched_by).earlier(measured.run.system, measured.draw, self.old)
        if self._other_model:
            return Source(source.name, source.draw, None, gone="its endpoint now serves another model")
        return replace(source, trial="hold") if source.system and source.system.endpoint else source

    def while_same_system(self, attempt: Callable[[], T]) -> T:
        """If a reply shows that another model has taken its endpoint, try again without calling it."""
        try:
            return attempt()
        except OtherSystemError as error:
            self._other_model = True
            self.notes.append(str(error))
            return attempt()

    def plan(self, trial: RunRecorder) -> bool:
        """Whether its outputs tell more than its scores do. If so, the dry `trial` has counted the calls.

        Without any outputs its system is never called, since a new draw must not pass for the baseline's own.
        """
        suite, measured = self.suite, self.baseline.measured
        if measured.outputs:
            copy_to_store(suite, measured)
        elif not (kind_of(measured.draw).is_recorded or suite.store.has(Draw, suite.name, measured.draw.id)):
            return False
        (source,) = trial.check_and_save_draws([self.new], lambda: [self.source(trial)])
        if not source.system or source.system.spec.is_recorded:
            # The plan may yet come to nothing, so `trial` does this work only if it would count no call.
            is_free = source.system and not any(grader.makes_calls for grader in self.new.spec.graders.values())
            probe = (trial if is_free else RunRecorder(trial.history, dry=True)).restated(self.new, source)
            self._lacking = np.asarray((probe.outputs.status == MISSING).reshape(len(self._lacking), -1).any(axis=1))
            known = [scores.known for scores in self._carried.values()]
            gains = (~np.logical_and.reduce(known) & ~self._lacking).any()
            loses = (np.logical_or.reduce(known) & self._lacking).any()
            if loses or self._lacking.all() or (self.is_measured_under_new and not gains):
                return False
        draw_baseline(trial, self.new, source, trial.restated(self.new, source).run, self._further_draws)
        return True

    @cached_property
    def _further_draws(self) -> list[Indices]:
        """As many draws as the baseline has. Those that covered only its small critical slices do so again."""
        usual, plan = planned_draws(self.new, None), []
        for place, draw in enumerate(self._measured.further):
            was_whole = not any(np.isnan(scores.low).any() for scores in draw.scores.values())
            plan.append(usual[place] if place < len(usual) and not was_whole else self.new.cases.members[ALL])
        return plan

    def regrade(self, recorder: RunRecorder, source: Source, first: LoadedRun) -> None:
        """Take `first` as its first draw under the new contract, and restate the others."""
        unscored = ~np.logical_and.reduce([first.scores(metric).known for metric in self.new.metrics])
        is_short = recorder.unfinished or (unscored & ~self._lacking).any()
        further = [] if is_short else draw_baseline(recorder, self.new, source, first.run, self._further_draws)
        if is_short or recorder.unfinished or recorder.is_stopped:
            reasons = [f"{problem.reason}." for problem in first.run.problems[:1] if problem.status != "system_error"]
            why = " ".join(recorder.runner.meter.stops or reasons)
            raise PlainUnfinishedError(
                f"{self._stays}: the baseline has unscored cases. {why} Fix that, and try again."
            )
        self.regraded = [first, *further]
        if (errors := system_errors(first.run)) > system_errors(self.baseline.measured.run):
            self.notes.append(f"The baseline now fails on {counted(errors, 'case')}, which lowers the bar.")

    @property
    def _stays(self) -> str:
        is_active = self.new.manifest.fingerprint == self.suite.by_digest(self.baseline.digest).manifest.fingerprint
        return "The baseline stays as it was" if is_active else f"{self.new.name} is not active yet"

    def require_scores_to_carry(self, *, needs_restating: bool) -> None:
        """Without outputs, refuse where no score would be left on some metric, or the class demands them all."""
        known = {metric: scores.known for metric, scores in self._carried.items()}
        reasons = [
            why_all_touched(self._diff, metric) or f"every case is new or changed for '{metric}'"
            for metric in known
            if not known[metric].any()
        ]
        if needs_restating and not all(cases.all() for cases in known.values()):
            reasons.append("a change of this class needs it restated")
        if not reasons:
            return
        if self._lacking.any() and self._diff.environment_changed.any():
            remedy = "Its system is gone, so it cannot be run again. If today's is the same, pass --same-system."
        else:
            remedy = (
                "This store lacks the outputs to grade again, so it cannot be restated either. Point "
                f"EVAL_PIPELINE_STORE at the store that has {self.baseline.measured.run.id}, or have the baseline "
                "blessed there --with-outputs."
            )
        raise PlainError(
            f"The scores of the baseline '{self.baseline.name}' cannot be carried over to {self.new.version}: "
            f"{reasons[0]}. {remedy} {_BREAK}"
        )

    def record(self, person: str) -> Baseline:
        """Write the decision. Call it while holding the suite."""
        suite, baseline, window = self.suite, self.baseline, self.baseline.window
        measured, scores, further = baseline.measured, self._carried, self._carried_further
        if self.regraded:
            first = self.regraded[0]
            scores = {metric: first.scores(metric) for metric in self.new.metrics}
            further = self._regraded_further(scores)
            measured = self._with_outputs(commit_run(first, further))
            window = (window[0], first.run.created_at) if first.run.calls.system else window
        carried: CarriedScores | msgspec.UnsetType = msgspec.UNSET
        if measured.run.unscored or measured.run.fingerprint != self.new.manifest.fingerprint:
            # A case that some metric has scored is bounded on the others, so that the rows share their cases.
            added = self._new_to_it & ~np.logical_or.reduce([bounds.known for bounds in scores.values()])
            carried = CarriedScores(
                scores=suite.decisions.record_scores(
                    {metric: bounds.only(~added) for metric, bounds in scores.items()}
                ),
                further=commit_draws(suite, further),
            )
        decision = msgspec.structs.replace(
            baseline,
            **suite.decision_fields(self.new, person),
            format=record_format.FORMAT,
            id="",
            at=record_format.now(),
            supersedes=[head.id for head in suite.baseline_heads],
            restated_from=self.old.version,
            window=window,
            measured=measured,
            carried=carried,
        )
        return suite.decisions.record(decision)

    def _regraded_further(self, first: Scores) -> list[CountedDraw]:
        """A draw whose outputs this store lacks keeps its carried scores. What only it lacks is left out of it."""
        draws = []
        for loaded, carried in zip(self.regraded[1:], self._carried_further, strict=True):
            scores = {}
            for metric, bounds in scores_drawn(loaded).items():
                merged = carried.scores[metric].where(~bounds.known & carried.scores[metric].known, bounds)
                kept = merged.only(merged.known | ~first[metric].known)
                scores[metric] = merged.where(merged.known, kept)
            draws.append(CountedDraw(loaded.run.id, scores))
        return draws

    def _with_outputs(self, measured: CommittedRun) -> CommittedRun:
        """Outputs that were committed stay so, and those for new inputs join them."""
        measured.outputs = self.baseline.measured.outputs
        diff, old_run = self._diff, self.baseline.measured.run
        has_new = (diff.needs_new_output & ~self._lacking[diff.new_core]).any() or (~self._lacking[diff.added]).any()
        if measured.outputs and (has_new or old_run.unscored or diff.component_changed("runner")):
            try:
                table = outputs_to_commit(self.suite, self.new, [loaded.draw for loaded in self.regraded])
                measured.outputs = record_outputs(self.suite, table)
            except PlainError as refusal:
                self.notes.append(f"The baseline's new outputs were not committed. {refusal}")
        return measured


def complete_baseline(
    suite: Suite, recorder: RunRecorder, settings: CallSettings, yes: Consent
) -> tuple[Baseline | None, list[str]]:
    """Restate a carried baseline under its own version, as far as its outputs and its system allow.

    Returns the decision that records this, if there is one, and notes. A dry `recorder` only counts the calls.
    """
    assert suite.baseline
    carry = CarryOver(suite, suite.baseline, suite.by_digest(suite.baseline.digest))
    if recorder.runner.dry:
        carry.plan(recorder)
        return None, []

    def attempt() -> None:
        if carry.plan(trial := RunRecorder.of(suite, carry.new, settings, dry=True)):
            suite.project.person(settings.by)  # known before any call
            if (calls := trial.runner.meter.calls).paid:
                require_consent(
                    yes, f"Restating the baseline under {carry.new.name} would make {calls_planned(calls)}."
                )
            (source,) = recorder.check_and_save_draws([carry.new], lambda: [carry.source(recorder)])
            carry.regrade(recorder, source, recorder.restated(carry.new, source))

    carry.while_same_system(attempt)
    if not carry.regraded:
        return None, carry.notes
    with suite.deciding():
        return carry.record(suite.project.person(settings.by)), carry.notes
