"""The `run` verb: one system or several, checked together and then called and graded."""

import msgspec

from eval_pipeline.core.common.errors import PlainUnfinishedError, log, require_known
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.case_samples import fixed_sample, quick_order
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.base import Plan
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.results.leaderboard import RankedRuns
from eval_pipeline.core.results.releases import GatedRun
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.case_table import first_failures
from eval_pipeline.core.runs.comparison import MOST_FLIPS
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.leaderboard import leaderboard
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.runner import OtherSystemError
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder, run_result
from eval_pipeline.core.store.records import new_id
from eval_pipeline.core.systems.selection import Selection, is_single, select
from eval_pipeline.core.systems.system import System
from eval_pipeline.features.releases.gate import can_gate, gate_run, require_gate
from eval_pipeline.features.releases.gate_sampling import run_until_decided
from eval_pipeline.features.scoring.starting_draws import DrawChooser, RunOptions, Start


def run(
    suite: str,
    system: Selection,
    *,
    reuse: bool = False,
    fresh: bool = False,
    resume: bool = False,
    slice: str | None = None,
    limit: int | None = None,
    tier: str = "full",
    gate: bool = False,
    dry_run: bool = False,
    max_cost: float | None = None,
    max_calls: int | None = None,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> RunResult | RankedRuns | Plan:
    """Call a system and grade its outputs under `SUITE`, `SUITE@VERSION` or `SUITE@draft`.

    `system` is a name in systems.yaml, or a function, which is called in this process. A pattern such as `trial-*`, a
    list, or a dict of functions by name runs several, and gives `RankedRuns`. The caps are then for all together.

    Each run is a new draw, except that an unfinished one is continued on evidence that the system is the same.
    `reuse` takes stored outputs wherever the input is unchanged, `fresh` starts anew even if a run is unfinished, and
    `resume` continues one on your recorded word that the system is the same. With `gate` the system is drawn until
    the gate is decided, and the result is a `GatedRun`. `tier="quick"` also takes only as many cases as that needs.
    `dry_run` only counts the calls up to the gate's first look.
    """
    options = RunOptions(reuse, fresh, resume, slice, limit, tier, gate, by)
    found = Project.find(project).suite(suite)
    contract, systems = found.require_readable(found.contract_or_draft(suite)), select(found.systems, system)
    chosen = _choose_cases(contract, options)
    if gate:
        found.require_approved(contract, "gate")
        require_gate(found)
    recorder = RunRecorder.of(found, contract, CallSettings(max_cost, max_calls, same_system, by), dry=dry_run)
    command = _Command(recorder, contract, chosen, options)
    starts = command.prepare(systems)
    if dry_run:
        return command.plan(starts)
    notes = [] if "@" in suite else _version_notes(found, contract)
    if is_single(found.systems, system):
        return command.run(starts[0], notes)[1]
    return command.run_and_rank(starts, notes)


class _Command:
    """What the runs of one command share: the cases, the options, and the recorder with its caps and limits."""

    def __init__(self, recorder: RunRecorder, contract: Contract, chosen: Indices, options: RunOptions) -> None:
        self._recorder, self._contract, self._chosen, self._options = recorder, contract, chosen, options
        self._history, self._meter = recorder.history, recorder.runner.meter

    def prepare(self, systems: list[System]) -> list[Start]:
        """Check every system before any is called, and record the draws."""
        chooser = DrawChooser(self._recorder, self._contract, self._options, systems)
        self._recorder.check_and_save_draws([self._contract], chooser.choose, self._chosen)
        for start in () if self._recorder.runner.dry else chooser.starts:
            if start.note and not start.source.trial:  # before the calls, while there is time to stop and resume
                log.info("%s%s", f"{start.system.name}: " * (len(systems) > 1), start.note)
        return chooser.starts

    def plan(self, starts: list[Start]) -> Plan:
        for start in starts:
            self._recorder.measure(self._contract, start.source, "run", self._chosen)
        return self._recorder.plan()

    def run_and_rank(self, starts: list[Start], notes: list[str]) -> RankedRuns:
        self._recorder.group = new_id("group")
        self._recorder.runner.call_early(self._contract, [start.source for start in starts], self._chosen)
        runs, results = [], []
        for start in starts:
            loaded, result = self.run(start, [])
            runs.append(loaded)
            results.append(result)
            if not any(row.grader_error for row in result.rows):  # a judge that was stopped stays so for the next
                self._meter.stops.clear()
        board = leaderboard(self._history, runs)
        board.notes = list(dict.fromkeys(board.notes + notes))
        ranked = RankedRuns(**msgspec.structs.asdict(board), **self._recorder.spending(), runs=results)
        capped = [result for result in results if result.capped]  # the first says all that the rest would
        stopped = [result for result in results if not result.capped] + capped[:1]
        ranked.stopped = list(dict.fromkeys(reason for result in stopped for reason in result.stopped))
        return ranked

    def run(self, start: Start, notes: list[str]) -> tuple[LoadedRun, RunResult]:
        """The result counts this system's own calls, with those of its further draws."""
        before = self._meter.reading()
        try:
            loaded = self._score(start)
        except OtherSystemError as error:
            start = self._start_anew(start.system, error)
            loaded = self._score(start)
        calls, saved, usage = self._meter.since(before)
        result = run_result(loaded, [*_draw_notes(start, loaded), *notes], list(self._meter.stops))
        result.calls, result.saved, result.usage = calls, saved, usage
        result.capped = self._meter.capped and bool(result.stopped)
        result.failures, result.failure_count = first_failures(loaded)
        if not self._options.gate:
            return loaded, result
        gated = gate_run(self._history, loaded, MOST_FLIPS).result
        return loaded, GatedRun(**msgspec.structs.asdict(result), verdict=gated.verdict, gate=gated)

    def _score(self, start: Start) -> LoadedRun:
        recorder, contract, options = self._recorder, self._contract, self._options
        if options.samples_until_decided and can_gate(recorder.suite, contract):
            redraw = options.gate and self._is_current(start)
            return run_until_decided(recorder, contract, start.source, self._chosen, quick=options.quick, redraw=redraw)
        loaded = recorder.measure(contract, start.source, "run", self._chosen)
        loaded.run.quick = options.quick
        recorder.save(loaded)
        return loaded

    def _is_current(self, start: Start) -> bool:
        """Reused outputs may be old, and further draws of them must be of the system as it was then."""
        if not self._options.reuse or start.system.spec.is_recorded:
            return True
        return not Draws(self._history).obstacle_to_continuing(start.source.draw, start.system, gating=True)

    def _start_anew(self, system: System, error: OtherSystemError) -> Start:
        if self._options.reuse:
            raise PlainUnfinishedError(f"{error} The gate did not run. Run it without --reuse.") from None
        source = Draws(self._history).new(system)
        self._recorder.check_and_save_draws([self._contract], lambda: [source], self._chosen)
        return Start(system, source, f"{error} So the unfinished run was not continued.")


def _draw_notes(start: Start, loaded: LoadedRun) -> list[str]:
    system, notes = start.system, [start.note] if start.note else []
    if loaded.run.unscored and system.endpoint and not (system.spec.revision or loaded.run.served_models):
        notes.append("To keep this run's outputs when you run it again, pass --resume.")
    return notes


def _version_notes(suite: Suite, contract: Contract) -> list[str]:
    """Which version a bare suite's name meant, where that may be a surprise."""
    if suite.versions and (latest := suite.versions[-1].version) != contract.version:
        return [f"This used the active version, {contract.version}. {latest} is frozen, and not yet activated."]
    return suite.draft_notes


def _choose_cases(contract: Contract, options: RunOptions) -> Indices:
    if options.quick:
        return quick_order(contract).first_cases()
    members = contract.cases.members
    require_known(contract.name, "slice", options.slice, members)
    chosen = members[options.slice or ALL]
    return chosen if options.limit is None else fixed_sample(contract, chosen, options.limit)
