"""What was asked and answered in each trace, by the conventions of OpenTelemetry, OpenInference and OpenLLMetry."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from eval_pipeline.core.calls.providers.provider import Message
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.tables.column_paths import parsed
from eval_pipeline.core.tables.reader import Table
from eval_pipeline.features.pool.messages import messages_in, tool_call
from eval_pipeline.features.pool.span_files import Span

# For each side, the attribute with all the messages, and the prefixes under which they are numbered instead.
_WHOLE = {"input": "gen_ai.input.messages", "output": "gen_ai.output.messages"}
_NUMBERED = {"input": ("llm.input_messages", "gen_ai.prompt"), "output": ("llm.output_messages", "gen_ai.completion")}
_IS_NUMBERED = re.compile(r"\.\d+\.").search
_SESSIONS = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_KINDS = ("openinference.span.kind", "traceloop.span.kind", "llm.request.type", "gen_ai.operation.name")
_APPLICATIONS = ("chain", "agent", "workflow")
_NO_QUESTIONS = (
    *("embedding", "embeddings", "retriever", "retrieval", "reranker", "rerank"),
    *("tool", "execute_tool", "guardrail", "evaluator"),
)
_HIDDEN = "__REDACTED__"  # what OpenInference records in place of a text that it was told to hide


def questions_table(table: Table, spans: list[Span]) -> Table:
    """A row for each question, with `input`, `output`, `family` and a column for each attribute of its span."""
    traces: dict[object, list[Span]] = defaultdict(list)
    for number, span in enumerate(spans):
        traces[span.trace or number].append(span)
    questions = [question for trace in traces.values() for question in _questions(trace)]
    if not any(row["input"] for _, row in questions):
        raise PlainError(
            f"{table.name}: no span records what was asked, under any of {_WHOLE['input']}, "
            f"{', '.join(_NUMBERED['input'])} and input.value. Turn on the capture of content where the spans are made."
        )
    places = np.array([span.row for span, _ in questions])
    names = dict.fromkeys(name for _, row in questions for name in row if not _IS_NUMBERED(name))
    columns = {name: cells.encode([row.get(name) for _, row in questions]) for name in names}
    return Table(table.name, table.files, columns, table.file_of_row[places], table.row_numbers[places])


def _questions(trace: list[Span]) -> Iterator[tuple[Span, dict[str, Any]]]:
    """An agent sends one question again with each tool's result. It counts once, with the last answer."""
    session = next((span.attributes[name] for span in trace for name in _SESSIONS if span.attributes.get(name)), None)
    rows: dict[str, tuple[Span, dict[str, Any]]] = {}
    for span, asked in sorted(_outermost(trace), key=lambda pair: str(pair[0].start)):
        attributes = span.attributes
        row = {"source": attributes.get("service.name"), **attributes, "id": span.id, "timestamp": span.start}
        _, row = rows.setdefault(cells.encode_value(asked), (span, row | {"input": asked, "family": session}))
        row["output"] = _messages(attributes, "output") or _value(attributes, "output") or row.get("output")
    yield from rows.values()


def _outermost(trace: list[Span]) -> Iterator[tuple[Span, Any]]:
    """The spans that say what was asked, inside no other that does. Inner ones have the system's own prompts."""
    known, children = {span.id for span in trace}, defaultdict(list)
    for span in trace:
        children[span.parent if span.parent in known else None].append(span)
    waiting = children.pop(None, [])
    for span in waiting:
        kind = next((str(span.attributes[name]).lower() for name in _KINDS if span.attributes.get(name)), "")
        if kind in _NO_QUESTIONS:
            continue
        if asked := _question(span.attributes, kind):
            yield span, asked
        elif kind in ("llm", "chat"):
            yield span, None  # so that it is counted among the rows that were passed over
        else:
            waiting += children.pop(span.id, [])


def _question(attributes: dict[str, Any], kind: str) -> Any:
    """The messages up to the user's last, or else an application's own input if that is text or plain arguments."""
    value = _value(attributes, "input")
    if messages := _messages(attributes, "input") or messages_in(value):
        last = max((place for place, message in enumerate(messages) if message["role"] == "user"), default=None)
        return None if last is None or messages[last].get("content") == _HIDDEN else messages[: last + 1]
    is_plain = isinstance(value, dict) and not any(isinstance(item, dict | list) for item in value.values())
    return value if kind in _APPLICATIONS and (is_plain or isinstance(value, str)) else None


def _value(attributes: dict[str, Any], side: str) -> Any:
    """What a traced function took or returned."""
    if (entity := attributes.get(f"traceloop.entity.{side}")) is None:
        return None if (value := attributes.get(f"{side}.value")) == _HIDDEN else parsed(value)
    value = wrapped[0] if isinstance(wrapped := parsed(f"[{entity}]"), list) and len(wrapped) == 1 else entity
    if isinstance(value, dict) and isinstance(arguments := value.get("args"), list) and "kwargs" in value:
        return arguments[0] if len(arguments) == 1 else None if arguments else value["kwargs"]
    return value


def _messages(attributes: dict[str, Any], side: str) -> list[Message] | None:
    if _WHOLE[side] in attributes:
        return messages_in(attributes[_WHOLE[side]])
    numbered = (_numbered(attributes, prefix) for prefix in _NUMBERED[side])
    return messages_in([_message(fields) for fields in next(filter(None, numbered), [])])


def _numbered(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The fields of PREFIX.0, PREFIX.1 and so on. A list with a gap, which a limit on attributes leaves, is empty."""
    items: dict[int, dict[str, Any]] = defaultdict(dict)
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d{{1,9}})\.(?:message\.|message_content\.|tool_call\.)?(.+)")
    for name, value in attributes.items():
        if match := pattern.fullmatch(name):
            items[int(match[1])][match[2].removeprefix("function.")] = value
    return [items[number] for number in sorted(items)] if max(items, default=-1) == len(items) - 1 else []


def _message(fields: dict[str, Any]) -> Message:
    """One without a role is no message, and makes its list unreadable."""
    content = fields.get("content", "")
    if parts := _numbered(fields, "contents"):
        content = [
            {"type": "image_url", "image_url": {"url": part["image.image.url"]}} if "image.image.url" in part else part
            for part in parts
        ]
    elif isinstance(content, str) and content.startswith('[{"type": "'):  # OpenLLMetry writes parts as JSON
        content = parsed(content)
    message = {name: fields[name] for name in ("role", "tool_call_id") if name in fields} | {"content": content}
    if calls := _numbered(fields, "tool_calls"):
        message["tool_calls"] = list(map(tool_call, calls))
    return message
