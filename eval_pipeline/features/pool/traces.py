"""Reading exports of production traffic: nested rows, chat messages and spans."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, suggest
from eval_pipeline.core.tables.reader import Table, read_table
from eval_pipeline.features.pool.messages import messages_in
from eval_pipeline.features.pool.span_files import read_console_export, spans_in
from eval_pipeline.features.pool.spans import questions_table

Shape = Literal["text", "chat", "other"]
# Where exports usually have these, most likely first.
USUAL = {
    "input": ("input", "inputs", "messages", "question", "prompt", "query", "text", "message", "request.messages"),
    "output": ("output", "outputs", "response", "completion"),
    "id": ("id", "trace_id", "traceId"),
    "family": ("family", "conversation", "conversation_id", "session_id", "sessionId", "thread_id"),
    "collected_at": ("timestamp", "created_at", "createdAt", "start_time", "startTime", "date"),
}


def read_traces(folder: Path, pattern: str, expected: Sequence[str], encoding: str | None) -> Table:
    """Read any table. An export of spans gives a row for each question in its traces."""
    usual = [name for names in USUAL.values() for name in names]
    table = read_console_export(folder / pattern, encoding) or read_table(
        folder, pattern, [*expected, *usual], encoding
    )
    spans = None if table.columns.keys() & USUAL["input"] else spans_in(table)
    return table if spans is None else questions_table(table, spans)


def lookup(table: Table, path: str) -> pa.Array | None:
    """The cells of a column, or of a path into one such as `request.messages[0].content`. None if no row has any."""
    column = table.find(path)
    return None if column is None or cells.is_empty(table.columns[column]).all() else table.columns[column]


def require(table: Table, path: str, option: str) -> pa.Array:
    column = lookup(table, path)
    if column is None:
        raise PlainError(f"{table.name} has nothing at '{path}'. Fix {option}. {suggest(path, table.columns)}")
    return column


def shape_of(inputs: pa.Array) -> Shape:
    filled = inputs.filter(~cells.is_empty(inputs))
    if not cells.matches(filled, r"^[\[{]").any():
        return "text"
    return "chat" if cells.matches(filled, r'^\[\{.*"role":').all() else "other"


class FittedInput(NamedTuple):
    input: Any  # None if the value does not fit
    answer: Any = None  # what the assistant said last
    shortened: bool = False  # earlier questions were left out


def fitted_input(value: Any, shape: Shape) -> FittedInput:
    """Convert a value from an export to an input of the suite's shape."""
    if shape == "other":
        return FittedInput(value)
    if (turns := messages_in(value)) is None:
        if isinstance(value, dict) and len(value) == 1:  # the traced function's one argument
            return fitted_input(next(iter(value.values())), shape)
        if isinstance(value, dict | list) or value in (None, ""):
            return FittedInput(None)
        return FittedInput([{"role": "user", "content": cells.text_of(value)}] if shape == "chat" else value)
    answer = None
    while turns and turns[-1]["role"] == "assistant":  # or the case would hold its own answer
        answer = turns.pop().get("content") or answer
    if shape == "chat":
        return FittedInput(turns or None, answer)
    asked = [turn.get("content") for turn in turns if turn["role"] == "user"]
    return FittedInput(asked[-1] if asked and isinstance(asked[-1], str) else None, answer, len(asked) > 1)
