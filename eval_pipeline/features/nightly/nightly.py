"""`nightly`: a fresh draw of each system under the active version, gated, checked for judge drift and bundled."""

import dataclasses
import datetime
from zoneinfo import ZoneInfo

import msgspec

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.spec import Nightly
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.nightly import NightGate, NightResult, NightRow
from eval_pipeline.core.runs.carried_run import carried_summary
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder
from eval_pipeline.core.store.records import NIGHT_DRAW, Draw, Night, new_id
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.features.bundles.export import store_night
from eval_pipeline.features.nightly import alerts
from eval_pipeline.features.nightly.judge_drift import rejudge
from eval_pipeline.features.nightly.settings import faults, nightly_settings, refuse_wrong_settings
from eval_pipeline.features.releases.gate import gate_run
from eval_pipeline.features.releases.gate_sampling import run_until_decided
from eval_pipeline.features.releases.gate_wording import carried_note


def nightly(
    suite: str,
    date: str | datetime.date | None = None,
    *,
    max_cost: float | None = None,
    max_calls: int | None = None,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> NightResult:
    """Run one night; today's by default. An unfinished night is continued, and a finished one is drawn again.

    It never moves the baseline. If suite.yaml or systems.yaml cannot be read, it takes the last that could be.
    """
    project = Project.find(project)
    target = dataclasses.replace(project, unattended=True).suite(suite)
    if not project.unattended:
        refuse_wrong_settings(target)
    if "@" in suite:
        raise PlainError(f"A night always runs under the active version. Write: eval-pipeline nightly {target.name}")
    settings = nightly_settings(target) or Nightly()
    today = datetime.datetime.now(ZoneInfo(settings.timezone)).date()
    day = _day(date, today)
    active = target.load(target.active)
    target.require_approved(active, "run nightly")
    names = settings.systems or ([target.baseline.measured.run.system] if target.baseline else [])
    if not names:
        raise PlainError(
            f"{target.name} names no system to run. List some under `nightly.systems`, or bless a baseline."
        )
    recorder = RunRecorder.of(target, active, CallSettings(max_cost, max_calls, same_system, by), dry=False)
    upcoming = _next_version(target)
    contracts = [active, *filter(None, [upcoming])]

    finished = sum(night.date == day and not night.result.unfinished for night in target.store.all(Night, target.name))
    occasion = f"{target.name} {day} {finished}"
    sources = recorder.check_and_save_draws(
        contracts, lambda: [_night_source(recorder.history, name, occasion) for name in names]
    )
    # First, so that a judge with a new served model is known before any of its stored verdicts are reused.
    reference, notes = _drift_reference(recorder.history, active), []
    drift = rejudge(recorder.runner.grading, reference, settings.drift_sample, occasion) if reference else []
    checked = {row.metric for row in drift if row.delta is not None}
    unchecked = [metric for metric in recorder.runner.grading.judges(active) if metric not in checked]
    if reference is None and unchecked:
        notes.append("The store has no earlier run under this version, so the judges were not checked for drift.")
    runs, gates = [], []
    for source in sources:
        if target.baseline_heads:
            scored = run_until_decided(recorder, active, source, None, alone=True)
        else:
            scored = recorder.score(active, source, "run")
        runs += [scored, *([recorder.restated(upcoming, source)] if upcoming else [])]
        gates += [_gate(recorder.history, scored)] if target.baseline_heads else []
    if not target.baseline_heads:
        notes.append("There is no baseline, so nothing was gated.")
    elif target.baseline and (carried := carried_summary(target, target.baseline)):
        notes.append(carried_note(carried, active.name))

    result = NightResult(
        **recorder.spending(),
        night=new_id("night"),
        suite=target.name,
        date=day,
        at=record_format.now(),
        late=day != today.isoformat(),
        version=active.version,
        digest=active.manifest.digest,
        fingerprint=active.manifest.fingerprint,
        next_version=upcoming.version if upcoming else None,
        rows=[row for scored in runs for row in _rows(scored)],
        gates=gates,
        drift=drift,
        unchecked_judges=unchecked,
        ranges=(upcoming.ranges if upcoming else {}) | active.ranges,
        units=(upcoming.units if upcoming else {}) | active.units,
        commit=target.git_state[0],
        bundle=None,
        unfinished=recorder.unfinished or any(row.delta is None for row in drift),
        notes=[*notes, *(f"This needs fixing, and the night went on without it: {fault}" for fault in faults(target))],
    )
    _publish(target, result, runs)
    return result


def _day(date: str | datetime.date | None, today: datetime.date) -> str:
    try:
        day = datetime.date.fromisoformat(str(date or today))
    except ValueError:
        raise PlainError(f"--date '{date}' is not a date. Write it like {today}.") from None
    if day > today:
        raise PlainError(f"{day} has not come yet. Give {today} or an earlier day.")
    return day.isoformat()


def _next_version(suite: Suite) -> Contract | None:
    """The newest approved version that is not active yet, if it is intact and would score differently."""
    pending = suite.pending
    if not pending or pending[-1].fingerprint == suite.active.fingerprint or pending[-1].version in suite.damaged:
        return None
    return suite.load(pending[-1])


def _gate(history: History, scored: LoadedRun) -> NightGate:
    result, run = gate_run(history, scored, 0, alone=True).result, scored.run
    # Failures first, so that the cut never drops the rows that an alert is made from.
    obstacles = sorted((row for row in result.rows if row.blocks), key=lambda row: row.verdict != "fail")[:20]
    return NightGate(
        system=run.system,
        run=run.id,
        verdict=result.verdict,
        reason=result.reason,
        claim=result.claim,
        summary=result.summary,
        draws=result.draws,
        obstacles=obstacles,
        unscored=result.unscored,
        system_errors=result.system_errors,
    )


def _rows(scored: LoadedRun) -> list[NightRow]:
    run = scored.run
    return [
        NightRow(**msgspec.structs.asdict(row), system=run.system, version=run.version, run=run.id)
        for row in run.rows
        if row.slice == ALL
    ]


def _night_source(history: History, name: str, occasion: str) -> Source:
    """The system with this night's draw, whose id derives from the night so that a later retry finds it."""
    suite = history.suite
    draws, system = Draws(history), suite.systems.get(name)
    source = draws.new(system)
    if system.spec.is_recorded:
        return source
    draw_id = NIGHT_DRAW + hash_value([occasion, system.identity])[:16]
    while suite.store.has(Draw, suite.name, draw_id):
        if not draws.change_since(draw := suite.store.get(Draw, suite.name, draw_id), system):
            return Source(name, draw, system)
        draw_id = NIGHT_DRAW + hash_value(draw_id)[:16]  # a file that it read has changed since the first try
    return Source(name, msgspec.structs.replace(source.draw, id=draw_id), system)


def _drift_reference(history: History, active: Contract) -> LoadedRun | None:
    """The run whose outputs are judged again each night: the baseline, or else the first that was fully scored."""
    baseline, runs = history.suite.baseline, history.under(active)
    blessed = [run for run in runs if baseline and run.id == baseline.measured.run.id]
    return history.load((blessed or [run for run in runs if not run.unscored] or runs)[0], active) if runs else None


def _publish(suite: Suite, result: NightResult, runs: list[LoadedRun]) -> None:
    if not result.unfinished:
        result.bundle = f"bundles/{suite.name}/{result.date}-{result.night}.zip"
        store_night(suite, result.bundle, {scored.run.id for scored in runs})
    suite.store.save(Night(id=result.night, suite=suite.name, created_at=result.at, date=result.date, result=result))
    alerts.send(suite.store, [*alerts.of_night(result), *(alerts.of_fault(suite.name, f) for f in faults(suite))])
