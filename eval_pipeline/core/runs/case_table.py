"""A run case by case: what was asked, what was expected, what the system answered, and why it got its score."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.json_values import ENVELOPE, UnusableError, select
from eval_pipeline.core.common.transcripts import MAY_BE_TRANSCRIPT, transcript_of
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.grader import Grader, graders_of
from eval_pipeline.core.graders.kinds.imported import without_scores
from eval_pipeline.core.graders.kinds.judge.shown_output import conversation
from eval_pipeline.core.results.case_scores import MISSING, SCORED, STATUSES, Floats, Grades, Indices, slots_of
from eval_pipeline.core.results.cases import CaseRow
from eval_pipeline.core.runs.loaded_run import LoadedRun

R = TypeVar("R", bound=CaseRow)
JSON_COLUMNS = ("input", "reference", "output")
SHOWN_FAILURES = 3


def is_sealed(contract: Contract) -> bool:
    return contract.spec.role == "holdout"


def refuse_sealed(contract: Contract) -> None:
    if is_sealed(contract):
        raise PlainError(
            f"{contract.suite} is a holdout, so its results are not shown case by case. To read a case, on the "
            f'record: eval-pipeline reveal {contract.suite} ID --reason "…"'
        )


def case_table(loaded: LoadedRun, metric: str, places: Indices | None = None) -> pa.Table:
    """A row for each repeat of these cases, by default of all that the run covers. A holdout is refused.

    `input`, `reference` and `output` are JSON cells. The reference is the one that this metric's grader read, and the
    output is a whole conversation, the answer without the object around it, or null. `score` is null if unknown.
    """
    places = loaded.chosen if places is None else places
    return slot_table(loaded, metric, slots_of(places, loaded.contract.spec.runner.repeats))


def slot_table(loaded: LoadedRun, metric: str, slots: Indices) -> pa.Table:
    """As `case_table`, for single repeats."""
    contract = loaded.contract
    refuse_sealed(contract)
    repeats, grades = contract.spec.runner.repeats, slot_grades(loaded, metric)
    cases, outputs = slots // repeats, loaded.outputs.take(slots) if loaded.has_outputs else None
    grader = graders_of(contract)[contract.first_grader(metric)]
    nothing = pa.nulls(len(slots), cells.TEXT)
    return pa.table(
        {
            "id": contract.cases.id.take(cases),
            "metric": cells.filled(metric, len(slots)),
            "repeat": slots % repeats,
            "input": contract.for_people("input", cases),
            "reference": contract.case_files.named(grader.references(contract.cases, cases)),
            "output": contract.case_files.named(_as_listed(outputs.value, grader)) if outputs else nothing,
            "score": pa.array(grades.score[slots], from_pandas=True),
            "status": cells.texts(STATUSES).take(grades.status[slots]),
            "reason": grades.reason.take(slots),
            "reasoning": outputs.reasoning if outputs else nothing,
            "stop_reason": outputs.stop_reason if outputs else nothing,
        }
    )


def rows_of(table: pa.Table, kind: type[R]) -> list[R]:
    """A table with a column for each field of `kind`, as the rows of a result."""
    members = {}
    for name in table.column_names:
        column = cells.column_of(table, name)
        if name.removeprefix("baseline_") not in JSON_COLUMNS:
            column = cells.quote(column.fill_null("")) if column.type == cells.TEXT else column.cast(cells.TEXT)
        members[name] = pc.if_else(cells.column_of(table, name).is_valid(), column, pa.scalar(cells.NULL, cells.TEXT))
    lines = cells.content(cells.join(cells.objects(members, len(table)), "\n"))
    return msgspec.json.Decoder(kind).decode_lines(lines)


def first_failures(loaded: LoadedRun) -> tuple[list[CaseRow], int | None]:
    """The worst answer to each of the few worst cases, and how many cases failed. Nothing is said of a holdout."""
    contract = loaded.contract
    if is_sealed(contract):
        return [], None
    repeats, count = contract.spec.runner.repeats, 0
    worst: list[tuple[float, int, int, str]] = []
    for number, metric in enumerate(contract.spec.graders):  # a derived metric only repeats their failures
        short = np.nan_to_num(failure(loaded.grades[metric].score, contract, metric)).reshape(-1, repeats)
        by_case = short.max(axis=1)
        failed = np.flatnonzero(by_case > 0)
        count += len(failed)
        for place in failed[np.argsort(-by_case[failed], kind="stable")[:SHOWN_FAILURES]].tolist():
            worst.append((-by_case[place], number, place * repeats + int(short[place].argmax()), metric))
    by_place: dict[int, tuple[str, int]] = {}
    for _, _, slot, metric in sorted(worst):
        by_place.setdefault(slot // repeats, (metric, slot))
    tables = [slot_table(loaded, metric, np.array([slot])) for metric, slot in [*by_place.values()][:SHOWN_FAILURES]]
    return rows_of(pa.concat_tables(tables), CaseRow) if tables else [], count


def slot_grades(loaded: LoadedRun, metric: str) -> Grades:
    """The run's grades. Where only each case's score is known, every repeat has that score and no reason."""
    if loaded.is_stored:
        return loaded.grades[metric]
    scores = np.repeat(loaded.scores(metric).values, loaded.contract.spec.runner.repeats)
    status = np.where(np.isnan(scores), MISSING, SCORED).astype(np.int8)
    return Grades(scores, status, pa.nulls(len(scores), cells.TEXT))


def failure(scores: Floats, contract: Contract, metric: str) -> Floats:
    """The `shortfall`, of which above 0 is a failure. Against an opponent only a loss is one, and a tie is not."""
    short, grader = shortfall(scores, contract, metric), contract.spec.graders.get(metric)
    return np.where(short <= 0.5, 0, short) if grader and grader.judges_both_orders else short


def shortfall(scores: Floats, contract: Contract, metric: str) -> Floats:
    """How far each score is from the best, as a share of the range, and NaN where it is unknown."""
    measured = contract.metrics[metric]
    low, high = (0, 1) if measured.unit else measured.range  # a measurement is its own distance from 0
    return np.round((high - scores if measured.better == "higher" else scores - low) / (high - low), 12)


def _as_listed(outputs: pa.Array, grader: Grader) -> pa.Array:
    """Conversations stay whole, whatever part the grader reads, since any turn may explain the score."""
    if not pc.any(pc.match_substring(outputs, MAY_BE_TRANSCRIPT)).as_py():
        return answers(outputs, grader)
    return cells.map_where(
        outputs, outputs.is_valid(), lambda one: without_scores(one) if transcript_of(one) else answer_of(one, grader)
    )


def answers(outputs: pa.Array, grader: Grader) -> pa.Array:
    """Outputs as the answers in them, both as JSON cells."""
    present = outputs.is_valid() if grader.select else pc.starts_with(outputs, "{").fill_null(False)
    return cells.map_where(outputs, present, lambda output: answer_of(output, grader))


def answer_of(output: Any, grader: Grader) -> Any:
    """The part of an output that the grader selects, or else its text, with any tool calls."""
    output = without_scores(output)
    if grader.select:
        with suppress(UnusableError):
            return select(output, grader.select)
        return output
    if not isinstance(output, dict) or "text" not in output:
        return output
    if grader.reads_text and not (grader.scored_by == "model" and conversation(output)):
        return output["text"]
    if grader.scored_by == "rule" or not output.keys() <= ENVELOPE:  # its other parts may be what was graded
        return output
    return {key: output[key] for key in ("text", "tool_calls")} if output.get("tool_calls") else output["text"]
