"""Running a system on the cases that a draw has no output for, and grading all of the draw's outputs."""

import math
import time
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from eval_pipeline.core.calls.dask.setting import check_dask_setting, dask_scheduler
from eval_pipeline.core.calls.http.limits import Limits
from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.progress import Task, tracking
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import UnfinishedError
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint
from eval_pipeline.core.conversations.stored_turns import plan_conversations, stored_calls
from eval_pipeline.core.graders.cached import GradingContext
from eval_pipeline.core.graders.grader import Batch, graders_of
from eval_pipeline.core.graders.grading import GradingSession
from eval_pipeline.core.results.case_scores import MISSING, SCORED, Grades, Indices, slots_of
from eval_pipeline.core.runs.concurrent_systems import EarlyCalls, call_overlapping
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.core.systems.outputs import Outputs, Reasons, line_up, stored_rows, usage_at
from eval_pipeline.core.systems.system import Assignment, Generation, System, answer_count, answered

if TYPE_CHECKING:
    from eval_pipeline.core.calls.http.client import EndpointClient

STOPPED = "the run was stopped before this case"
ERASED = "the case was erased; freeze and activate a version without it"


class OtherSystemError(UnfinishedError):
    """A reply has shown that the system is no longer the one that made the draw."""


@dataclass(frozen=True)
class GradedDraw:
    outputs: Outputs
    stored: pa.Table  # for each slot, the stored row that its output came from
    parts: list[str]  # the draw's files in the store
    grades: dict[str, Grades]
    outage: bool  # some outputs are missing that another try may get


class Runner:
    """With `dry`, nothing is called or written, and the meter counts what would be."""

    def __init__(self, store: Store, meter: Meter | None = None, *, dry: bool = False) -> None:
        self.store, self.meter, self.dry = store, meter or Meter(), dry
        if not dry:
            check_dask_setting()
        self.meter.redact = store.redact_message
        self.grading = GradingSession(GradingContext(store, self.meter, dry))
        self._clients: dict[str, EndpointClient] = {}
        self._limits: dict[str | None, Limits] = {}
        self._early: dict[str, EarlyCalls] = {}  # by draw
        self._planned: set[tuple[str, str, str, int]] = set()

    def check_before_calls(self, contracts: list[Contract], sources: list[Source], chosen: Indices | None) -> None:
        """Check all that can be checked before the first call, so that a mistake costs nothing."""
        for contract in contracts:
            for cached in self.grading.callers(contract):
                contract.require_files(chosen)
                cached.check_before_calls()
        self._share_limits(sources)
        to_converse: dict[Contract, None] = {}
        for source in sources:
            if (system := source.system) is None:
                continue
            if system.spec.is_recorded:
                if not self.store.has(Draw, source.draw.suite, source.draw.id):
                    system.check_recording(contracts)
                continue
            stored = self.store.outputs(source.draw).read_all(recover=False)
            for contract in contracts:
                places = np.arange(len(contract.cases)) if chosen is None else chosen
                gaps = _gaps(stored_rows(stored, contract), contract, slots_of(places, contract.spec.runner.repeats))
                if len(gaps):
                    contract.require_files(np.unique(gaps // contract.spec.runner.repeats))
                    system.check_calls(contract, np.unique(gaps // contract.spec.runner.repeats))
                    to_converse |= {contract: None} if contract.spec.environment else {}
                    if system.endpoint:
                        self.meter.require_price(system.title, price_of(system.endpoint))
        for contract in to_converse:
            from eval_pipeline.core.conversations.parties import check_before_calls

            check_before_calls(contract, self.meter)

    def _share_limits(self, sources: list[Source]) -> None:
        entries: dict[str | None, list[Endpoint]] = defaultdict(list)
        for system in (source.system for source in sources):
            if system and system.endpoint:
                entries[system.spec.host].append(system.endpoint)
        self._limits = {host: Limits(*alike) for host, alike in entries.items()} | self._limits

    def call_early(self, contract: Contract, sources: list[Source], chosen: Indices) -> None:
        """Overlap the calls of short runs on endpoints, which `run` then only grades.

        Under a cap nothing overlaps, so that the money goes to whole runs with their judges. Nor do conversations,
        which share their user.
        """
        if self.meter.max_cost is not None or self.meter.max_calls is not None or contract.spec.environment:
            return

        def assign(source: Source, *, recover: bool = True) -> Assignment:
            stored = self.store.outputs(source.draw).read_all(recover=recover)
            gaps = _gaps(stored_rows(stored, contract), contract, slots_of(chosen, contract.spec.runner.repeats))
            return self._assignment(contract, source, gaps, stored)

        runs = [
            EarlyCalls(source, self._limits[system.spec.host].window.most, len(assign(source, recover=False).slots))
            for source in sources
            if (system := source.system) and system.endpoint and not source.trial
        ]
        if len(short := {run.source.draw.id: run for run in runs if run.is_short}) > 1:
            call_overlapping(list(short.values()), self.store, assign)
            self._early = short

    def run(self, contract: Contract, source: Source, chosen: Indices) -> GradedDraw:
        ledger, repeats, system = self.store.outputs(source.draw), contract.spec.runner.repeats, source.system
        slots, size = slots_of(chosen, repeats), len(contract.cases) * repeats
        # Held until the grades are in, so that two processes never pay for the same draw.
        with nullcontext() if self.dry else self.store.files.holding(source.draw.id):
            stored = ledger.read_all(recover=not self.dry)
            rows = stored_rows(stored, contract)
            gaps, must_confirm = _gaps(rows, contract, slots), source.trial == "confirm" and not self.dry
            replies_before = must_confirm and self._reply_count(contract, source.draw, stored, slots)
            early = self._early.pop(source.draw.id, None)
            if not kind_of(source.draw).is_recorded:
                self._count_saved(contract, source.draw, slots, early.wanted if early else len(gaps))
            reasons: Reasons = {}
            if early:
                self.meter.add(early.meter)
                reasons = {STOPPED: gaps.tolist()} | early.reasons
            elif len(gaps) and system is None:
                reasons = {source.gone: gaps.tolist()}
            elif len(gaps) and system and system.spec.is_recorded:
                recorded, reasons = system.look_up(contract, gaps)
                stored = ledger.joined(stored, recorded)
                if not self.dry:
                    ledger.add(recorded)
            elif len(gaps) and self.dry:
                self._plan(contract, source, gaps)
            elif len(gaps):
                reasons = {STOPPED: gaps.tolist()} | self._generate(contract, source, gaps, stored)
                stored = ledger.read_all(recover=False)
            if must_confirm and self._reply_count(contract, source.draw, stored, slots) == replies_before:
                self._confirm(contract, source, stored, slots)
            if contract.tombstones:
                reasons[ERASED] = slots_of(np.flatnonzero(contract.cases.erased), repeats).tolist()
            if len(gaps):
                rows = stored_rows(stored, contract)
            outputs = line_up(stored, contract, source.draw, rows).explained(reasons)
            to_grade = outputs if len(slots) == size else outputs.take(slots)
            if offset := source.draw.verdict_offset:
                to_grade = replace(to_grade, repeat=to_grade.repeat + offset)
            grades = {}
            for metric in contract.spec.graders:
                graded = self.grading.grade(contract, metric, contract.cases, slots // repeats, to_grade)
                grades[metric] = graded if len(slots) == size else graded.spread(slots, size, MISSING)
            outage = STOPPED in reasons and bool((rows[slots] < 0).any())
            return GradedDraw(outputs, usage_at(stored, rows, slots), ledger.parts(), grades, outage)

    def _reply_count(self, contract: Contract, draw: Draw, stored: pa.Table, slots: Indices) -> int:
        """A conversation may be finished with no new reply of the system, so its outputs do not tell."""
        return (
            stored_calls(self.store, draw, contract, slots)["system"]
            if contract.spec.environment
            else answer_count(stored)
        )

    def _count_saved(self, contract: Contract, draw: Draw, slots: Indices, gaps: int) -> None:
        saved = (
            stored_calls(self.store, draw, contract, slots)
            if contract.spec.environment
            else {"system": len(slots) - gaps}
        )
        for party, calls in saved.items():
            self.meter.count_saved(party, calls)

    def _plan(self, contract: Contract, source: Source, gaps: Indices) -> None:
        """Count the calls for outputs that do not exist yet. One that both sides of a bridge need counts once."""
        cases, repeats = contract.cases, contract.spec.runner.repeats
        places, repeat = gaps // repeats, (gaps % repeats).tolist()

        def unplanned(caller: str, *columns: pa.Array) -> int:
            before = len(self._planned)
            keys = hash_each(cells.join(cases.id.take(places), contract.output_keys.take(places), *columns)).to_pylist()
            self._planned.update((source.draw.id, caller, key, n) for key, n in zip(keys, repeat, strict=True))
            return len(self._planned) - before

        assert source.system
        if contract.spec.environment:
            plan_conversations(self.meter, self.store, contract, source.system, source.draw, gaps, unplanned(""))
        else:
            self.meter.plan("system", unplanned(""), source.system.cost_per_call(self.store, source.draw))
        for metric, cached in self.grading.cached(contract).items():
            columns = [column.take(places) for column in cached.grader.reads(cases)]
            cached.plan(unplanned(contract.call_hash(metric), *columns) * cached.calls_per_output)

    def _assignment(self, contract: Contract, source: Source, slots: Indices, stored: pa.Table) -> Assignment:
        shared = self.store, self.meter, self._clients, self._limits
        return Assignment(contract, slots, source.draw, stored, bool(source.vouched_by), *shared)

    def _confirm(self, contract: Contract, source: Source, stored: pa.Table, slots: Indices) -> None:
        """Ask one case again to learn which model is served, since no new reply has named it."""
        assert source.system
        answered = slots[line_up(stored, contract, source.draw).status[slots] == SCORED][:1]
        probe = replace(self._assignment(contract, source, answered, stored), is_probe=True)
        with _generation(source.system, probe) as generation:
            replies = [output for arrivals in generation.run() for _, output in arrivals if output is not None]
        self._abandon_if_other(source, generation)
        if len(answered) and not replies:
            stops = "".join(f" {reason}" for reason in self.meter.stops)
            raise UnfinishedError(
                f"{source.system.title} gave no reply, so nothing shows that its unfinished run is still its own, and "
                f"the gate did not run.{stops} Try again, or pass --resume to gate that run on your word."
            )

    def _abandon_if_other(self, source: Source, generation: Generation) -> None:
        if generation.other_model and source.trial:
            self._clients.clear()
            self.meter.stops.clear()
            raise OtherSystemError(
                f"The endpoint of '{source.name}' now serves {generation.other_model}, which did not make the stored "
                "outputs."
            )

    def _generate(self, contract: Contract, source: Source, gaps: Indices, stored: pa.Table) -> Reasons:
        """Call the system, while judges start on the outputs as they come."""
        system, cases, repeats = source.system, contract.cases, contract.spec.runner.repeats
        assert system
        # The running score comes from a grader that costs nothing to run, or to set up again for each batch.
        graders = graders_of(contract)
        free = next((metric for metric, grader in graders.items() if grader.scored_by in ("rule", "log")), None)
        if scheduler := dask_scheduler():
            self.grading.check_workers(scheduler, contract)
        with ExitStack() as stack:
            callers = self.grading.callers(contract)
            grade_ahead = [stack.enter_context(cached.grading_ahead(cases)) for cached in callers]
            generation = stack.enter_context(_generation(system, self._assignment(contract, source, gaps, stored)))
            task = stack.enter_context(
                tracking(Task(source.name, len(gaps), self.meter.usage, graders[free].range if free else (0, 1)))
            )
            for arrivals in stack.enter_context(closing(generation.run())):
                slots, outputs = answered(arrivals)
                for start_grading in grade_ahead:
                    start_grading(slots // repeats, outputs, slots % repeats + source.draw.verdict_offset)
                scores: list[float | None] = []
                if free and len(slots):
                    batch = Batch(contract, free, cases, slots // repeats, outputs)
                    started, graded = time.monotonic(), graders[free].grade(batch, self.grading.context).score
                    scores = [None if math.isnan(score) else score for score in graded.tolist()]
                    if time.monotonic() - started > 1.5 + len(slots) / 1000:
                        free = None  # a slow pattern would get a new allowance with each batch
                task.add(scores + [None] * (len(arrivals) - len(slots)), len(arrivals))
        self._abandon_if_other(source, generation)
        return generation.reasons


def _generation(system: System, assignment: Assignment) -> AbstractContextManager[Generation]:
    if not assignment.contract.spec.environment:
        return system.generate(assignment)
    from eval_pipeline.core.conversations.generation import conversations

    return conversations(system, assignment)


def _gaps(rows: Indices, contract: Contract, slots: Indices) -> Indices:
    """The slots that have no stored output, except those of erased cases."""
    gaps = slots[rows[slots] < 0]
    return gaps[~contract.cases.erased[gaps // contract.spec.runner.repeats]] if contract.tombstones else gaps
