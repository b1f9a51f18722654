"""Chat messages from an export, in OpenAI's form."""

from typing import Any

from eval_pipeline.core.calls.providers.provider import Message, tool_call_entry
from eval_pipeline.core.common import cells
from eval_pipeline.core.tables.column_paths import parse_nested


def messages_in(value: Any) -> list[Message] | None:
    """Chat messages in OpenAI's form, if that is what the value holds."""
    if isinstance(value, str) and value.startswith(("[", "{")) and "role" in value:
        value = parse_nested(value)
    if isinstance(value, dict):
        value = value.get("messages", [value])
    if not (isinstance(value, list) and value and all(map(_is_message, value))):
        return None
    return [message for turn in value for message in _converted(turn)]


def tool_call(fields: dict[str, Any]) -> dict[str, Any]:
    return tool_call_entry(fields.get("id"), fields.get("name"), fields.get("arguments") or {})


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and "role" in turn and bool(turn.keys() & {"content", "parts", "tool_calls"})


def _converted(turn: Message) -> list[Message]:
    """Parts of text are joined. OpenTelemetry has tool calls among them, and results, which each become a message."""
    parts = turn.get("parts", turn.get("content"))
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        return [turn]
    by_type: dict[str, list[Any]] = {"text": [], "tool_call": [], "tool_call_response": [], "reasoning": []}
    for part in parts:
        if (kind := str(part.get("type", "text"))) not in by_type:
            return [turn]
        by_type[kind].append(part)
    results = [
        {"role": "tool", "tool_call_id": part.get("id"), "content": cells.text_of(part.get("response", ""))}
        for part in by_type["tool_call_response"]
    ]
    message = {key: item for key, item in turn.items() if key not in ("parts", "finish_reason")}
    message["content"] = "\n".join(str(part.get("text", part.get("content", ""))) for part in by_type["text"])
    if calls := by_type["tool_call"]:
        message["tool_calls"] = list(map(tool_call, calls))
    return results if results and not (message["content"] or calls) else [*results, message]
