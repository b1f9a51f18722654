"""The forms in which spans are exported: OTLP's JSON, the console exporter's, and tables with a row per span."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import reading, shown
from eval_pipeline.core.tables.column_paths import parsed
from eval_pipeline.core.tables.json_rows import item_spans
from eval_pipeline.core.tables.reader import Table

_CONSOLE = re.compile(rb'(?:\xef\xbb\xbf)?\{\r?\n +"name": .*\n +"context": \{')
_OTLP = {"resourceSpans", "scopeSpans"}


@dataclass
class Span:
    row: int  # in the table that was read
    trace: str | None
    id: str | None
    parent: str | None
    start: Any
    attributes: dict[str, Any]  # with those of its resource, under dotted names


def read_console_export(path: Path, encoding: str | None) -> Table | None:
    """The console exporter writes one indented object after another. None for any other file."""
    if not path.is_file():
        return None
    with reading(path):
        with path.open("rb") as file:
            if not _CONSOLE.match(file.read(1000)):
                return None
        text = f"[{path.read_text(encoding or 'utf-8-sig')}]"
    try:
        rows = [json.loads(text[start:end]) for start, end in item_spans(text)]
        columns = {name: cells.encode([row.get(name) for row in rows]) for name in rows[0]}
    except (ValueError, AttributeError, IndexError, RecursionError) as error:
        raise PlainError(f"{shown(path)} holds more than whole spans ({error}). Remove the other text.") from None
    return Table(shown(path), [path], columns, np.zeros(len(rows), np.int32), np.arange(1, len(rows) + 1))


def spans_in(table: Table) -> list[Span] | None:
    """None if the table is no export of spans."""
    names = table.columns.keys()
    is_otlp = bool(_OTLP & names)
    has_attributes = any(name.partition(".")[0] == "attributes" for name in names)
    if not (is_otlp or (has_attributes and names & {"context", "context.trace_id", "trace_id", "traceId"})):
        return None
    spans: list[Span] = []
    for place, row in enumerate(cells.decode(cells.objects(table.columns, len(table), skip_empty=True))):
        try:
            spans += _otlp_spans(place, row) if is_otlp else [_span(place, row)]
        except (AttributeError, LookupError, TypeError, ValueError):
            form = "in OTLP's JSON" if is_otlp else "with an object of attributes"
            raise PlainError(f"{table.where(place)}: these are not spans {form}. Export them again.") from None
    return spans


def _otlp_spans(place: int, row: dict[str, Any]) -> Iterator[Span]:
    for resource in row.get("resourceSpans") or [row]:
        for scope in resource.get("scopeSpans") or ():
            for span in scope.get("spans") or ():
                yield _span(place, span | {"resource": resource.get("resource")})


def _span(place: int, row: dict[str, Any]) -> Span:
    context = _attributes(row.get("context")) | {name.removeprefix("context."): value for name, value in row.items()}

    def first(*names: str) -> Any:
        return next((context[name] for name in names if context.get(name)), None)

    attributes = _attributes((parsed(row.get("resource")) or {}).get("attributes")) | _attributes(row.get("attributes"))
    for name, value in row.items():  # Phoenix has a column for each attribute
        if name.startswith("attributes."):
            attributes |= _flattened(name.removeprefix("attributes."), value if "value" in name else parsed(value))
    if "span_kind" in row:
        attributes.setdefault("openinference.span.kind", row["span_kind"])
    ids = first("traceId", "trace_id"), first("spanId", "span_id"), first("parentSpanId", "parent_id", "parent_span_id")
    trace, own, parent = (None if value is None else str(value) for value in ids)
    return Span(place, trace, own, parent, first("startTimeUnixNano", "start_time"), attributes)


def _attributes(given: Any) -> dict[str, Any]:
    """From an object, or from OTLP's list of keys and typed values."""
    pairs = _pairs(given) if isinstance(given := parsed(given) or {}, list) else given
    return {name: item for key, value in pairs.items() for name, item in _flattened(key, value).items()}


def _pairs(pairs: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {str(pair["key"]): _unwrapped(pair.get("value") or {}) for pair in pairs or ()}


def _unwrapped(typed: dict[str, Any]) -> Any:
    kind, value = next(iter(typed.items()), ("", None))
    if kind == "arrayValue":
        return list(map(_unwrapped, typed[kind].get("values", ())))
    return _pairs(typed[kind].get("values")) if kind == "kvlistValue" else value


def _flattened(name: str, value: Any) -> dict[str, Any]:
    """An attribute that an export has nested, under the dotted names that it was recorded with."""
    is_nested = isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))
    if not is_nested or name.endswith((".messages", ".value", ".arguments", ".content")):
        return {} if value is None else {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {inner: leaf for key, item in items for inner, leaf in _flattened(f"{name}.{key}", item).items()}
