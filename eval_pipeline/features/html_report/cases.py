"""Packs a run's cases as the JSON that the page's script filters: failures first, and as many as fit.

Outcomes are small, so they are kept for far more cases than texts are, and the filters' counts stay true.
"""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow.compute as pc
from markupsafe import Markup
from numpy.typing import NDArray

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.render.values import readable
from eval_pipeline.core.results.case_scores import SYSTEM_ERROR, Indices
from eval_pipeline.core.runs.case_table import case_table, failure, shortfall, slot_grades
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.features.html_report.report_data import Flipped, ReportData, SizeBudget
from eval_pipeline.features.html_report.texts import Conversation, cut, output_text, room_for, told_apart, visible

MAX_BYTES = 5_500_000
_OUTCOME_SHARE = 0.6  # of those bytes, at most, so that texts have room
_LENGTHS, _BATCH = (20_000, 4_000, 800), 1000
# A case's outcome on a metric is a sum of these.
FAILED, PASSED, UNSCORED, CRASHED, REGRESSED, IMPROVED = 1, 2, 4, 8, 16, 32
NEITHER = 64  # a tie or a measurement, which has no label
OUTCOMES = {
    FAILED: "failed",
    PASSED: "passed",
    UNSCORED: "unscored",
    CRASHED: "system error",
    REGRESSED: "regressed",
    IMPROVED: "improved",
}
Outcomes = NDArray[np.int64]


@dataclass(frozen=True)
class CaseList:
    json: Markup
    count: int  # the cases that the run covers
    listed: int
    with_text: int
    command: str  # prints the rest


def case_list(data: ReportData, budget: SizeBudget) -> CaseList | None:
    if not (loaded := data.loaded) or data.holdout:
        return None
    outcomes = {metric: _outcomes(loaded, metric, data.flipped.get(metric)) for metric in data.contract.ranges}
    on_any_metric = np.bitwise_or.reduce(list(outcomes.values()))[loaded.chosen]
    urgent_first = [on_any_metric & bit == 0 for bit in (REGRESSED, FAILED, UNSCORED, IMPROVED)]
    places, room = loaded.chosen[np.lexsort(urgent_first[::-1])], budget.limit(MAX_BYTES)
    count = len(places)
    places = places[: max(1, room // 20)]
    while (size := _size(page := _summaries(data, loaded, outcomes, places))) > room * _OUTCOME_SHARE and len(places):
        places = places[: int(len(places) * room * _OUTCOME_SHARE * 0.98 / size)]
    failures = min(int(np.count_nonzero(on_any_metric & (FAILED | UNSCORED))), len(places))
    for limit in _LENGTHS:  # shorter texts, until those of every failure fit
        texts = _Texts(room - size, limit)
        texts.add_cases(loaded, places)
        if len(texts.cases) >= failures or texts.longest <= _LENGTHS[-1]:
            break
    command = f"eval-pipeline cases {loaded.run.id}"
    rest = f"Failures are kept first. All are in: {command} --out FILE"
    if len(places) < count:
        budget.left_out.append(f"{count - len(places):,} of {count:,} cases. {rest}")
    if without := len(places) - len(texts.cases):
        budget.left_out.append(f"The texts of {counted(without, 'case')}, whose scores are listed. {rest}")
    if texts.shortened:
        what = f"The middle of {counted(len(texts.shortened), 'text')} over {texts.limit:,} characters, among the cases"
        budget.left_out.append(f"{what}. They are whole in: {command} --out FILE")
    page |= {"texts": list(texts.numbers), "details": texts.cases, "stored": loaded.is_stored, "command": command}
    return CaseList(Markup(_encoded(page).decode()), count, len(places), len(texts.cases), command)


def _encoded(value: Any) -> bytes:
    """JSON that a browser reads as text wherever it stands."""
    return msgspec.json.encode(value).replace(b"&", b"&amp;").replace(b"<", b"&lt;")


def _size(value: Any) -> int:
    return len(_encoded(value))


def _outcomes(loaded: LoadedRun, metric: str, flipped: Flipped | None) -> Outcomes:
    contract, scores = loaded.contract, loaded.scores(metric).values
    gap, fails = shortfall(scores, contract, metric), failure(scores, contract, metric) > 0
    statuses = slot_grades(loaded, metric).status.reshape(len(gap), -1)
    outcomes: Outcomes = np.select(
        [np.isnan(gap), np.full(len(gap), metric in contract.units), fails, gap > 0],
        [UNSCORED, NEITHER, FAILED, NEITHER],
        PASSED,
    )
    outcomes += CRASHED * (statuses == SYSTEM_ERROR).any(axis=1)
    if flipped:
        outcomes[flipped.places] += np.where(flipped.improved, IMPROVED, REGRESSED)
    return outcomes


def _summaries(data: ReportData, loaded: LoadedRun, outcomes: dict[str, Outcomes], places: Indices) -> dict[str, Any]:
    """Each case's id, slices, scores and outcomes. A slice goes by its number, and `groups` are the sets of slices."""
    cases = loaded.contract.cases
    numbers = {name: number for number, name in enumerate(cases.members)}
    distinct = pc.dictionary_encode(cases.slices.take(places))
    groups = cells.decode(distinct.dictionary) if len(places) else []
    names = {name for group in (*groups, *(case.slices for case in data.flips)) for name in group}
    return {
        "slices": {numbers[name]: visible(name) for name in names},
        "groups": [[numbers[name] for name in group] for group in groups],
        "group": distinct.indices.to_pylist(),
        "ids": [visible(case) for case in cases.id.take(places).to_pylist()],
        "outcomes": [of_metric[places].tolist() for of_metric in outcomes.values()],
        "units": [loaded.contract.units.get(metric, "") for metric in outcomes],
        "scores": [[_short(s) for s in loaded.scores(metric).values[places].tolist()] for metric in outcomes],
    }


def _short(score: float) -> float:
    """To six figures, and a whole number without its point. NaN is written as null."""
    return int(score) if score.is_integer() else float(f"{score:.6g}")


@dataclass
class _Texts:
    """Cases' texts, until `room` bytes are spent. Each distinct text is kept once, and goes by its number."""

    room: int
    limit: int  # the characters of one text
    longest: int = 0
    numbers: dict[str, int] = field(default_factory=dict)
    shortened: set[int] = field(default_factory=set)
    # Per case its input, then per metric and repeat its reference, output, reason and score, and 1 for a conversation.
    cases: list[Any] = field(default_factory=list)

    def add_cases(self, loaded: LoadedRun, places: Indices) -> None:
        repeats, start, size = loaded.contract.spec.runner.repeats, 0, _BATCH
        while start < len(places):
            batch = places[start : start + size]
            by_metric = [self._rows(loaded, metric, batch) for metric in loaded.contract.ranges]
            for first in range(0, len(batch) * repeats, repeats):
                known = len(self.numbers)
                case = [self._number(readable(by_metric[0][first][0]))]
                results = [[self._result(*row[1:]) for row in rows[first : first + repeats]] for rows in by_metric]
                self.room -= _size([*case, *results]) + 1
                if self.room < 0:
                    while len(self.numbers) > known:
                        self.shortened.discard(self.numbers.popitem()[1])
                    return
                self.cases.append([*case, *results])
            start, size = start + size, size * 2

    @staticmethod
    def _rows(loaded: LoadedRun, metric: str, places: Indices) -> list[tuple[Any, ...]]:
        table = case_table(loaded, metric, places)
        columns = (cells.column_of(table, name).fill_null(cells.NULL) for name in ("input", "reference", "output"))
        scores = table["score"].to_numpy()
        failed = (failure(scores, loaded.contract, metric) > 0) & (metric not in loaded.contract.units)
        grades = table["reason"].to_pylist(), scores.tolist(), failed.tolist()
        return list(zip(*map(cells.decode, columns), *grades, strict=True))

    def _result(self, reference: Any, output: Any, reason: str | None, score: float, failed: bool) -> list[Any]:
        texts = readable(reference), output_text(output)
        expected, answered = told_apart(*texts) if failed else texts
        answer = None if output is None else self._number(answered)
        is_conversation = [1] if isinstance(answered, Conversation) else []
        return [self._number(expected), answer, self._number(reason or ""), _short(score), *is_conversation]

    def _number(self, text: str) -> int:
        if (shown := visible(cut(text, self.limit))) not in self.numbers:
            self.room -= _size(shown) + 1
        number = self.numbers.setdefault(shown, len(self.numbers))
        self.longest = max(self.longest, len(text))
        if len(text) > room_for(text, self.limit):
            self.shortened.add(number)
        return number
