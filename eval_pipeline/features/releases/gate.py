"""The `gate` verb: a candidate run against the baseline, with its exceptions. It calls nothing and stores nothing."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from eval_pipeline.core.common.errors import EvalError, PlainError, counted, some
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.decisions import Exposure, Waiver
from eval_pipeline.core.project.exposure import exposed_cases
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.results.releases import Attempt, GateResult, GateRow
from eval_pipeline.core.runs.carried_run import CarriedRun, baseline_run
from eval_pipeline.core.runs.comparison import MOST_FLIPS, Pair, side
from eval_pipeline.core.runs.history import History, suite_of_run
from eval_pipeline.core.runs.loaded_run import BaselineRun, CountedDraw, LoadedRun
from eval_pipeline.core.runs.measurements import at_baseline_prices, priced_apart
from eval_pipeline.core.runs.run_to_gate import current_run
from eval_pipeline.core.store.records import Run, RunHead
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.features.releases.attempts import other_attempts
from eval_pipeline.features.releases.baselines import require_approved_run, system_errors
from eval_pipeline.features.releases.gate_draws import Pool, own_further_draws, pool_draws
from eval_pipeline.features.releases.gate_next_step import NextStep
from eval_pipeline.features.releases.gate_verdict import GatedDraws, gate_draws
from eval_pipeline.features.releases.gate_wording import NOT_COMPARABLE, GateWording, carried_note


class GateOutcome(NamedTuple):
    result: GateResult
    unexcused: list[tuple[Attempt, GateRow]]  # what stood in the way of other attempts, and has no exception
    exposures: Sequence[Exposure] = ()
    further: Sequence[CountedDraw] = ()


def gate(run: str, *, flips: int = MOST_FLIPS, project: Where = None) -> GateResult:
    """Test a candidate against the baseline, under the active snapshot's contract and thresholds."""
    if flips < 0:
        raise PlainError(f"--flips is {flips}. Give 0 or more.")
    history = History(suite_of_run(Project.find(project), run))
    return gate_run(history, current_run(history, run), flips).result


def require_gate(suite: Suite) -> None:
    """All that the gate needs besides a run, so that `run --gate` can refuse before it pays for one."""
    suite.require_approved(suite.load(suite.active), "gate")
    if not (suite.baseline or suite.baseline_heads):
        raise PlainError(
            f'{suite.name} has no baseline to gate against. Name one: eval-pipeline bless RUN --reason "…"'
        )


def can_gate(suite: Suite, contract: Contract) -> bool:
    """Whether a run under this contract can be held against a baseline."""
    return bool(suite.baselines) and contract.manifest.digest in suite.approved


def gate_rows(history: History, candidate: LoadedRun, *, alone: bool) -> list[GateRow]:
    """The rows from the scores alone, for a run that may not be stored yet. There are none if it cannot be compared."""
    gate = _Gate(history, candidate)
    return [] if gate.obstacle() else gate.draws(gate.pool(alone), outputs=False)[0].rows


def gate_run(history: History, candidate: LoadedRun, most_flips: int, *, alone: bool = False) -> GateOutcome:
    """`alone` leaves out the system's other runs, as a night must: it is there to find what has changed since."""
    suite, run = history.suite, candidate.run
    require_approved_run(candidate, "gate")
    require_gate(suite)
    gate = _Gate(history, candidate)
    active, baseline = gate.active, suite.baseline
    result = GateResult(
        verdict="not_comparable",
        reason=gate.obstacle(),
        claim=active.spec.gate.claim,
        tier="full" if run.whole else "quick" if run.quick else "partial",
        suite=suite.name,
        version=active.version,
        digest=active.manifest.digest,
        candidate=side(candidate),
        cases=len(candidate.chosen),
        unscored=_unscored(candidate),
        system_errors=system_errors(run),
        ranges=active.ranges,
        units=active.units,
        notes=_notes(suite, active, run),
        newest_approved=suite.pending[-1].version if suite.pending else None,
    )
    if baseline:
        result.baseline, result.baseline_name = side(gate.baseline), baseline.name
        result.baseline_draws = 1 + len(baseline.measured.further)
        if isinstance(gate.baseline, CarriedRun):
            result.baseline, result.carried = side(gate.baseline.source), gate.baseline.summary
            result.notes.insert(0, carried_note(result.carried, active.name))
    if result.reason or not baseline:
        result.summary = NOT_COMPARABLE
        return GateOutcome(result, [])
    if repriced := priced_apart(run.prices, gate.candidate.run.prices):
        result.notes.append(
            f"The candidate is costed at the baseline's price for {some(repriced)}, and not at its own. If it uses "
            "another model, give that its own name."
        )
    if gate.exposed is not None and (exposed := int(gate.exposed.sum())):
        result.notes.append(f"Left out of the evidence: {counted(exposed, 'case')} in exposed families.")

    pool = gate.pool(alone)
    draws, pair = gate.draws(pool, outputs=True)
    result.verdict, result.rows = draws.verdict, draws.rows
    result.unscored = _unscored(candidate, pool.draws)
    result.system_errors += sum(system_errors(suite.store.get(Run, suite.name, draw.run)) for draw in pool.draws)
    result.draws, result.pooled = max((row.draws for row in draws.rows), default=1), [draw.run for draw in pool.draws]
    compared = pair.result(most_flips, draws.mean_changes())
    pair.count_replies(result.rows)
    result.differs, result.flips, result.flip_count = compared.differs, compared.flips, compared.flip_count
    waivers = valid_waivers(suite, run.id, today())
    for row in result.rows:
        # An exception accepts a known shortfall. It must not turn a run that stopped halfway into a release.
        measured = row.verdict != "not_comparable" and row.candidate is not None
        if row.blocks and measured and (waiver := waiver_for(waivers, row.slice, row.metric)):
            row.waived_by = waiver.owner
    unexcused = []
    for attempt, rows in () if alone else other_attempts(history, baseline, gate.candidate, pool, gate.exposures):
        result.attempts.append(attempt)
        unexcused += [(attempt, row) for row in rows if not waiver_for(waivers, row.slice, row.metric)]
    if unexcused and run.whole:
        slices = some(list(dict.fromkeys(row.slice for _, row in unexcused)))
        result.notes.append(f"Another attempt did not pass, so a release needs an exception for: {slices}.")
    result.summary = GateWording(result, active).summary()
    result.next_step = NextStep(result, history, gate.candidate, gate.baseline).text([row for _, row in unexcused])
    return GateOutcome(result, unexcused, gate.exposures, pool.draws)


class _Gate:
    """A candidate and the baseline, under the active version's thresholds."""

    def __init__(self, history: History, candidate: LoadedRun) -> None:
        self._history, self._suite, self._as_run = history, history.suite, candidate
        self.active = self._suite.load(self._suite.active)
        self.candidate = at_baseline_prices(candidate).under(self.active)
        self.exposures = self._suite.decisions.all(Exposure)
        self.exposed = exposed_cases(self.active.cases, self.exposures) if self.exposures else None

    @cached_property
    def baseline(self) -> BaselineRun:
        assert self._suite.baseline
        return baseline_run(self._suite, self._suite.baseline, self.active)

    def obstacle(self) -> str | None:
        """Why the two cannot be compared at all."""
        if self._suite.baseline is None:
            return 'the baseline was ended by a break. Name a new one: eval-pipeline bless RUN --reason "…"'
        return _mixture(self.active, self.baseline, self._as_run, self.exposed) or _misread_baseline(self.baseline)

    def pool(self, alone: bool) -> Pool:
        if alone:
            return Pool(own_further_draws(self._history, self.candidate))
        return pool_draws(self._history, self.candidate, self.baseline.run.draw)

    def draws(self, pool: Pool, *, outputs: bool) -> tuple[GatedDraws, Pair]:
        return gate_draws(self._history, self.baseline, self.candidate, pool.draws, self.exposures, outputs=outputs)


def _unscored(candidate: LoadedRun, further: Sequence[CountedDraw] = ()) -> int:
    """The number of cases that any metric has left unscored, in the first draw or in one that counts beside it."""
    gaps = [scores.low < scores.high for draw in further for scores in draw.scores.values()]
    if candidate.run.unscored:
        gaps += [~candidate.scores(metric).known for metric in candidate.contract.metrics]
    return int(np.logical_or.reduce(gaps)[candidate.chosen].sum()) if gaps else 0


def _mixture(active: Contract, baseline: LoadedRun, candidate: LoadedRun, exposed: Mask | None) -> str | None:
    """Why the two runs cannot be compared under the active contract, with the remedy."""
    versions, run = candidate.suite.versions, candidate.run
    if run.fingerprint != active.manifest.fingerprint:
        newer = versions.index(candidate.contract.manifest) > versions.index(active.manifest)
        again = f"eval-pipeline run {active.name} --system {argument(run.system)} --reuse"
        remedy = f"eval-pipeline activate {candidate.contract.name}" if newer else again
        return f"it was scored under {run.version}, and the active version is {active.version}. Run: {remedy}"
    if (exposed is not None or not run.whole) and baseline.run.fingerprint != run.fingerprint:
        return f"the baseline is scored under {baseline.run.version}. Run: eval-pipeline activate {active.name}"
    for name, members in active.cases.members.items() if exposed is not None else ():
        rule = active.spec.slices.get(name.partition("=")[0])
        if exposed is not None and exposed[members].all() and (rule is None or rule.critical or rule.must_pass):
            return f"every case of '{name}' has been exposed. Add fresh cases to it, and freeze a new version"
    return None


def _misread_baseline(baseline: LoadedRun) -> str | None:
    """Release 0.2.0 scored a recorded file's absent outputs as wrong answers, which set the bar too low."""
    run, suite = baseline.run, baseline.suite
    if not run.read_the_old_way or not kind_of(baseline.draw).is_recorded:
        return None
    with suppress(EvalError):  # its file may be gone
        system = suite.systems.resolve(run.system, msgspec.convert(baseline.draw.definition, kind_of(baseline.draw)))
        if system.was_misread(baseline.draw):
            return (
                f"the baseline's file lacks outputs that were scored as wrong answers. Fill them in, run {run.system} "
                "again, and bless that run"
            )
    return None


def _notes(suite: Suite, active: Contract, run: RunHead) -> list[str]:
    baseline = suite.baseline
    notes = [f"The baseline '{baseline.name}' is provisional."] if baseline and baseline.provisional else []
    if run.vouched_by:
        how = "An unfinished run was resumed" if run.resumed else "Gaps in these outputs were filled later"
        notes.append(f"{how}, on the word of {run.vouched_by} that the system was the same.")
    later = suite.versions[suite.versions.index(active.manifest) + 1 :]
    return notes + [f"{m.version} ({m.change_class}) is frozen and not yet active." for m in later]


def today() -> str:
    return datetime.datetime.now(datetime.UTC).date().isoformat()


def valid_waivers(suite: Suite, run: str, day: str) -> list[Waiver]:
    return [waiver for waiver in suite.decisions.all(Waiver) if waiver.run == run and waiver.expires >= day]


def waiver_for(waivers: list[Waiver], name: str, metric: str) -> Waiver | None:
    return next((w for w in reversed(waivers) if w.slice == name and w.metric in (None, metric)), None)
