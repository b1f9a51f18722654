"""Filling a draw's gaps and grading it."""

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.graders import Python
from eval_pipeline.execution.grading import Grading
from eval_pipeline.execution.outputs import Outputs, line_up, stored_rows, timeout_reason
from eval_pipeline.execution.systems import System
from eval_pipeline.records import cells
from eval_pipeline.records.results import Calls
from eval_pipeline.records.scores import MISSING, Grades, Indices, slots_of
from eval_pipeline.store.ledger import Ledger
from eval_pipeline.store.records import Draw
from eval_pipeline.store.store import Store

GONE = "the system that made this draw has changed or is gone"
Reasons = dict[str, list[int]]  # why slots have no output


@dataclass(frozen=True)
class Graded:
    outputs: Outputs
    parts: list[str]
    grades: dict[str, Grades]
    outage: bool  # trying again may fill more


@dataclass
class Runner:
    """With `dry`, nothing is called or written, and `calls` counts what would be."""

    store: Store
    dry: bool = False
    calls: Calls = field(default_factory=Calls)

    @property
    def grading(self) -> Grading:
        return Grading(self.store, self.calls, self.dry)

    def run(self, contract: Contract, draw: Draw, system: System | None, chosen: Indices) -> Graded:
        """Grade the chosen cases of a draw. `system` is None where the draw's system can no longer be called."""
        ledger, repeats = self.store.outputs(draw), contract.spec.runner.repeats
        slots, size = slots_of(chosen, repeats), len(contract.cases) * repeats
        with nullcontext() if self.dry else self.store.files.holding(draw.id):
            if not self.dry:
                ledger.recover()
            parts = ledger.parts()
            stored = pa.concat_tables([ledger.read(parts), ledger.unsealed()])
            gaps = slots[stored_rows(stored, contract)[slots] < 0]
            reasons: Reasons = {GONE: gaps.tolist()} if system is None else {}
            if system and system.recording and len(gaps):
                found, reasons = system.recording.answer(contract, gaps)
                stored = pa.concat_tables([stored, found])
                if not self.dry:
                    ledger.add(found)
            elif system and len(gaps):
                self.calls.system += len(gaps)
                if self.dry:
                    self.calls.python_grader += len(gaps) * sum(
                        isinstance(g, Python) for g in contract.spec.graders.values()
                    )
                else:
                    reasons = _call(system, contract, gaps, ledger)
                    stored = pa.concat_tables([stored, ledger.read([p for p in ledger.parts() if p not in parts])])
            outputs = line_up(stored, contract).explained(reasons)
            grades = {}
            for metric in contract.spec.graders:
                part = outputs if len(slots) == size else outputs.take(slots)
                graded = self.grading.grade(contract, metric, contract.cases, slots // repeats, part)
                grades[metric] = graded if len(slots) == size else graded.spread(slots, size, MISSING)
            outage = bool(system and not system.recording and reasons)
            return Graded(outputs, ledger.parts(), grades, outage)


def _call(system: System, contract: Contract, slots: Indices, ledger: Ledger) -> Reasons:
    assert system.function
    cases, runner = contract.cases, contract.spec.runner
    places = slots // runner.repeats
    ids, hashes = cases.id.take(places).to_pylist(), cases.input_hash.take(places).to_pylist()
    repeats = np.remainder(slots, runner.repeats).tolist()
    reasons: Reasons = defaultdict(list)
    with ledger.appending() as append:
        for replies in system.function(runner).call(cases.input.take(places)):
            rows: list[tuple[object, ...]] = []
            for reply in replies:
                job = reply.index
                key = ids[job], hashes[job], repeats[job]
                if reply.outcome == "ok":
                    rows.append((*key, cells.encode_value(reply.value), None, reply.seconds, False))
                elif reply.outcome == "timeout":
                    rows.append((*key, None, timeout_reason(runner.timeout), runner.timeout, True))
                elif reply.outcome == "error":
                    rows.append((*key, None, reply.value, reply.seconds, False))
                else:
                    reasons[reply.value].append(int(slots[job]))
            append(rows)
    return reasons
