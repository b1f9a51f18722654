"""A draw's stored outputs, lined up with a contract's cases."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts.contract import Contract
from eval_pipeline.records import cells
from eval_pipeline.records.scores import MISSING, SCORED, SYSTEM_ERROR, Indices, Statuses, pick

Reasons = dict[str, list[int]]  # why slots have no output


@dataclass(frozen=True)
class Outputs:
    """An entry per slot. The status is `scored` where there is an output to grade."""

    value: pa.Array
    status: Statuses
    reason: pa.Array
    repeat: Indices

    def take(self, slots: Indices) -> "Outputs":
        return Outputs(self.value.take(slots), self.status[slots], self.reason.take(slots), self.repeat[slots])

    def explained(self, reasons: Reasons) -> "Outputs":
        """These outputs, with the reason why each of the given slots has none."""
        which = np.full(len(self.status), -1)
        for number, slots in enumerate(reasons.values()):
            which[slots] = number
        which[self.status != MISSING] = -1
        reason = pc.coalesce(self.reason, pick(cells.texts(list(reasons)), which))
        return Outputs(self.value, self.status, reason, self.repeat)


def stored_rows(stored: pa.Table, contract: Contract) -> Indices:
    """For each slot, the stored row that answers it, or -1. An output counts only for the very input it was given."""
    cases, runner = contract.cases, contract.spec.runner
    places = cells.positions(cells.column_of(stored, "case_id"), cases.id)
    repeat, timed_out = np.asarray(stored["repeat"], np.int64), np.asarray(stored["timed_out"])
    same_input = pc.equal(cells.column_of(stored, "input_hash"), pick(cases.input_hash, places)).fill_null(False)
    # A call that was cut off sooner than this contract allows has not had its chance.
    cut_short = timed_out & (np.asarray(stored["seconds"]) < runner.timeout)
    usable = np.flatnonzero(cells.mask(same_input) & (repeat < runner.repeats) & ~cut_short)
    rows = np.full(len(cases) * runner.repeats, -1)
    # A failure is final within its draw, so a time-out outranks an answer got later under a longer limit.
    for chosen in (usable[~timed_out[usable]], usable[timed_out[usable]]):
        rows[places[chosen] * runner.repeats + repeat[chosen]] = chosen
    return rows


def line_up(stored: pa.Table, contract: Contract, rows: Indices | None = None) -> Outputs:
    """`rows` spares the search, for a caller that has made it."""
    rows, runner = stored_rows(stored, contract) if rows is None else rows, contract.spec.runner
    value, reason = (pick(cells.column_of(stored, name), rows) for name in ("output", "error"))
    status = np.where(rows < 0, MISSING, np.where(cells.mask(value.is_valid()), SCORED, SYSTEM_ERROR)).astype(np.int8)
    late = (np.append(np.asarray(stored["seconds"]), 0)[rows] > runner.timeout) & (status == SCORED)
    if late.any():
        status[late] = SYSTEM_ERROR
        reason = pc.if_else(late, timeout_reason(runner.timeout), reason)
    return Outputs(value, status, reason, np.arange(len(rows)) % runner.repeats)


def timeout_reason(seconds: float) -> str:
    return f"no answer within {seconds:g} s"
