"""A draw's stored outputs, lined up with a contract's cases, and the text of each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.functions.budget import split_usage
from eval_pipeline.core.calls.reasoning import split_column, split_reasoning
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.transcripts import transcript_of
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.results.case_scores import MISSING, SCORED, SYSTEM_ERROR, Floats, Indices, Mask, Statuses, pick
from eval_pipeline.core.results.scoring import CUT_OFF_REASONS, REFUSAL_REASONS
from eval_pipeline.core.store.records import Draw

Reasons = dict[str, list[int]]  # why slots have no output
CUT_OFF = "the reply was cut off at the token limit before any answer; raise that limit in `settings`"
REFUSED = "the reply was refused or filtered, and has no text"
_NO_TEXT = r'(?:null|"(?:[\s\p{Z}]|\\[nrtf])*")'
_MAY_BE_BLANK = rf'^(?:{_NO_TEXT}$|\{{.*"text":{_NO_TEXT}|[\[{{].*"content":(?:{_NO_TEXT}|\[\]),"role":"assistant"}})'


def stopped_short(stop_reason: str | None) -> str | None:
    """`CUT_OFF` or `REFUSED` if a reply that ended like this was either."""
    reason = (stop_reason or "").lower()
    return REFUSED if reason in REFUSAL_REASONS else CUT_OFF if reason in CUT_OFF_REASONS else None


@dataclass(frozen=True)
class Outputs:
    """An entry per slot. The status is `scored` where there is an output to grade."""

    value: pa.Array  # without its reasoning
    status: Statuses
    reason: pa.Array
    repeat: Indices
    stop_reason: pa.Array
    reasoning: pa.Array
    had_tags: bool = False  # some reasoning was split from the text of an output
    had_usage: bool = False  # release 0.2.0 stored some with their `usage`, which its graders saw

    @classmethod
    def of(cls, values: pa.Array) -> "Outputs":
        """Outputs that belong to no draw, such as a calibration set's."""
        count, (answers, reasoning) = len(values), split_column(values)
        none = pa.nulls(count, cells.TEXT)
        return cls(answers, np.full(count, SCORED, np.int8), none, np.zeros(count, np.int64), none, reasoning)

    @cached_property
    def cut_off(self) -> Mask:
        """The replies that ended at the token limit, with or without text."""
        return self._stopped_for(CUT_OFF_REASONS)

    @cached_property
    def refused(self) -> Mask:
        """The replies that the model refused or the provider filtered, with or without text."""
        return self._stopped_for(REFUSAL_REASONS)

    @cached_property
    def blank(self) -> Mask:
        return blank_cells(self.value)

    def _stopped_for(self, words: tuple[str, ...]) -> Mask:
        if self.stop_reason.null_count == len(self.status):
            return np.zeros(len(self.status), np.bool_)
        return cells.is_in(pc.utf8_lower(self.stop_reason), words)

    def take(self, slots: Indices) -> "Outputs":
        return Outputs(
            self.value.take(slots),
            self.status[slots],
            self.reason.take(slots),
            self.repeat[slots],
            self.stop_reason.take(slots),
            self.reasoning.take(slots),
            self.had_tags,
            self.had_usage,
        )

    def explained(self, reasons: Reasons) -> "Outputs":
        """These outputs, with the reason why each of the given slots has none."""
        which = np.full(len(self.status), -1)
        for number, slots in enumerate(reasons.values()):
            which[slots] = number
        which[self.status != MISSING] = -1
        reason = pc.coalesce(self.reason, pick(cells.texts(list(reasons)), which))
        return replace(self, reason=reason)


def stored_rows(stored: pa.Table, contract: Contract) -> Indices:
    """For each slot, the stored row that answers it, or -1. An output counts only for the very input and
    environment that it was made for."""
    cases, runner = contract.cases, contract.spec.runner
    places = cells.positions(cells.column_of(stored, "case_id"), cases.id)
    repeat, timed_out = np.asarray(stored["repeat"], np.int64), np.asarray(stored["timed_out"])
    same_input = pc.equal(cells.column_of(stored, "input_hash"), pick(contract.output_keys, places)).fill_null(False)
    # A call that timed out under a shorter limit than this contract has is made again.
    cut_short = timed_out & (_longest_call(stored) < runner.timeout)
    usable = np.flatnonzero(cells.mask(same_input) & (repeat < runner.repeats) & ~cut_short)
    rows = np.full(len(cases) * runner.repeats, -1)
    # A failure is final within its draw, so a time-out outranks an answer got later under a longer limit.
    for chosen in (usable[~timed_out[usable]], usable[timed_out[usable]]):
        rows[places[chosen] * runner.repeats + repeat[chosen]] = chosen
    return rows


def _longest_call(stored: pa.Table) -> Floats:
    return np.asarray(pc.coalesce(stored["longest_call"], stored["seconds"]), np.float64)


def usage_at(stored: pa.Table, rows: Indices, slots: Indices) -> pa.Table:
    """For each slot its stored row without the output. It is null where there is none, and outside of `slots`."""
    chosen = np.full(len(rows), -1)
    chosen[slots] = rows[slots]
    return pick(stored.drop_columns(["case_id", "input_hash", "output", "reasoning"]), chosen)


def line_up(stored: pa.Table, contract: Contract, draw: Draw, rows: Indices | None = None) -> Outputs:
    """The stored outputs in the order of the contract's slots. `rows` is `stored_rows`, if the caller has it."""
    rows, runner = stored_rows(stored, contract) if rows is None else rows, contract.spec.runner
    names = "output", "error", "stop_reason", "reasoning", "untagged"
    value, reason, stop_reason, reasoning, untagged = (pick(cells.column_of(stored, name), rows) for name in names)
    value, reasoning = _split_old_reasoning(value, reasoning)
    as_stored, value = value, _without_old_usage(value, untagged) if draw.definition["kind"] == "python" else value
    is_answered = cells.mask(value.is_valid()) & cells.mask(reason.is_null())  # a failed conversation has both
    status = np.where(rows < 0, MISSING, np.where(is_answered, SCORED, SYSTEM_ERROR)).astype(np.int8)
    had_tags = bool(pc.any(pc.and_not(reasoning.is_valid(), untagged.fill_null(False))).as_py())
    outputs = Outputs(value, status, reason, np.arange(len(rows)) % runner.repeats, stop_reason, reasoning, had_tags)
    failures = {}
    if draw.definition["kind"] != "recorded":
        failures[timeout_reason(runner.timeout)] = np.append(_longest_call(stored), 0)[rows] > runner.timeout
    if (outputs.cut_off | outputs.refused).any():
        failures |= {CUT_OFF: outputs.cut_off & outputs.blank, REFUSED: outputs.refused & outputs.blank}
    for why, where in failures.items():
        if (failed := where & (status == SCORED)).any():
            status[failed] = SYSTEM_ERROR
            reason = pc.if_else(failed, why, reason)
    return replace(outputs, reason=reason, had_usage=not (value is as_stored or value.equals(as_stored)))


def _without_old_usage(value: pa.Array, untagged: pa.Array) -> pa.Array:
    """A function's `usage` is split off before its output is stored, but release 0.2.0 stored the two together."""
    if untagged.null_count == value.null_count == 0:
        return value
    old = cells.mask(pc.and_(untagged.is_null(), pc.match_substring(value, '"usage"')).fill_null(False))
    return cells.map_where(value, old, lambda output: split_usage(output)[0])


def _split_old_reasoning(value: pa.Array, reasoning: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Reasoning is split off before an output is stored, but release 0.2.0 stored the two together."""
    answers, tagged = split_column(value)
    if tagged.null_count == len(tagged):
        return value, reasoning
    return pc.if_else(reasoning.is_null(), answers, value), pc.coalesce(reasoning, tagged)


def timeout_reason(seconds: float) -> str:
    return f"no answer within {seconds:g} s"


def is_blank(output: Any) -> bool:
    """Whether it has only white space for text, and calls no tool."""
    if transcript := transcript_of(output):
        return transcript.is_blank
    if isinstance(output, dict):
        return "text" in output and not output.get("tool_calls") and not output_text(output).strip()
    return output is None or (isinstance(output, str) and not output.strip())


def blank_cells(outputs: pa.Array) -> Mask:
    """`is_blank` for a column of JSON cells."""
    blank = cells.mask(pc.match_substring_regex(outputs, _MAY_BE_BLANK).fill_null(False))
    blank[np.flatnonzero(blank)] = list(map(is_blank, cells.each_value(outputs.filter(blank))))
    return blank


def output_text(output: Any) -> str:
    if isinstance(output, dict) and "text" in output:
        output = output["text"]
    elif not isinstance(output, str) and (transcript := transcript_of(output)):
        output, _ = split_reasoning(transcript.reply)
    return "" if output is None else cells.text_of(output)
