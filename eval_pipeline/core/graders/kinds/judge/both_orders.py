"""Asking a judge about two outputs in both orders. Each call has its own verdict in the store, and two make a grade."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.providers.provider import Message
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.graders.cached import selected
from eval_pipeline.core.graders.kinds.judge.calls import CachedJudge, Prompts, object_schema
from eval_pipeline.core.graders.kinds.judge.replies import read_named, read_verdict
from eval_pipeline.core.graders.kinds.judge.shown_output import as_compared
from eval_pipeline.core.results.case_scores import DETAILS, ORDER_DEPENDENT, OTHER_ORDER, SCORED, Grades, Indices

_WINNERS = {"a": 1.0, "b": 0.0, "tie": 0.5}  # as the score of the output that is shown first
_FORMAT = (
    'Reply with one JSON object and nothing else: "reason", a short explanation, then "winner", which is "A" if the '
    'first response is better, "B" if the second is, or "tie".'
)


class ComparingPrompts(Prompts):
    def _shown(self, case: dict[str, Any], outputs: list[Any]) -> dict[str, Any]:
        return dict(zip(("output_a", "output_b"), outputs, strict=True))

    def opening(self) -> list[Message]:
        return [{"role": "system", "content": _FORMAT}] if self.judge.parser == "json" else []

    def schema(self) -> dict[str, Any]:
        return object_schema({"reason": {"type": "string"}, "winner": {"type": "string", "enum": ["A", "B", "tie"]}})

    def read(self, reply: str, graded: str, part: str | None) -> tuple[float, str | None]:
        if self.judge.parser == "json":
            return read_named(self.judge, "winner", reply, graded, _WINNERS)
        return read_verdict(self.judge, reply, graded, self.patterns)


class CachedPairwise(CachedJudge):
    calls_per_output = 2

    def _jobs(
        self, columns: list[pa.Array], places: Indices, outputs: pa.Array, repeat: Indices
    ) -> tuple[pa.Array, pa.Array]:
        """Two for each output, side by side so that a cap leaves few halves: with it first, and with it second."""
        *case, opponents = columns
        count, twice = len(places), np.repeat(places, 2)
        both = cells.concat([as_compared(selected(outputs, self.grader.select)), opponents.take(places)])
        pairs = np.column_stack([np.arange(count), np.arange(count) + count])
        shown = both.take(pairs.ravel()), both.take(pairs[:, ::-1].ravel())
        return self._keyed([*(column.take(twice) for column in case), *shown], np.repeat(repeat, 2))

    def grade(
        self,
        cases: Cases,
        places: Indices,
        outputs: pa.Array,
        repeat: Indices,
        served: list[str] | None,
        part: str | None,
    ) -> Grades:
        return _combined(super().grade(cases, places, outputs, repeat, served, part))


def _combined(calls: Grades) -> Grades:
    """A grade from each two calls. It is a tie unless they agree, and unscored unless both have a verdict."""
    assert calls.details is not None
    even = np.arange(0, len(calls.score), 2)
    as_first, as_second = calls.score[even], 1 - calls.score[even + 1]
    status, agree = calls.status.reshape(-1, 2).max(axis=1), as_first == as_second
    score = np.where(status == SCORED, np.where(agree, as_first, 0.5), np.minimum(as_first, as_second))
    outcomes = cells.texts(["a loss in both orders", "a tie in both orders", "a win in both orders", ORDER_DEPENDENT])
    outcome = outcomes.take(np.where(agree, 2 * as_first, 3).astype(np.int64))
    first, second = calls.reason.take(even), calls.reason.take(even + 1)
    said = (cells.join(f"; as {side}: ", why).fill_null("") for side, why in (("A", first), ("B", second)))
    failure = pc.if_else(calls.status[even] == SCORED, second, first)
    reason = pc.if_else(status == SCORED, cells.join(outcome, *said), failure)
    details = {name: _together(name, cells.column_of(calls.details, name), even) for name in DETAILS.names}
    return Grades(score, status, reason, pa.table(details))


def _together(name: str, column: pa.Array, even: Indices) -> pa.Array:
    """One detail of both calls: their texts in a row, and the sum of their figures."""
    first, second = column.take(even), column.take(even + 1)
    if name == "served_model":
        return pc.coalesce(first, second)
    both = cells.join(first, OTHER_ORDER, second) if column.type == cells.TEXT else pc.add(first, second)
    return pc.coalesce(both, first, second)
