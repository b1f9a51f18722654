"""Anthropic's Messages API."""

import base64
from contextlib import suppress
from typing import Any

from eval_pipeline.core.calls.providers import provider
from eval_pipeline.core.calls.providers.provider import (
    ErrorCodes,
    Message,
    Part,
    Provider,
    ToolCall,
    UnsupportedError,
    content_text,
)
from eval_pipeline.core.calls.replies import Answer, Tokens, failure_of, text_or_none, token_count

_NATIVE = "anthropic"
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_TOKEN_LIMIT = 16_000  # leaves room for thinking, and is within what its SDK asks for without streaming
_PAUSED = ("pause_turn", "compaction")  # stop reasons after which the turn goes on
_SYSTEM_ROLES = ("system", "developer")


class Anthropic(Provider):
    default_url = "https://api.anthropic.com"
    path = "/v1/messages"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    gateway_key_variables = ("ANTHROPIC_AUTH_TOKEN",)
    token_limit_settings = ("max_tokens",)
    error_codes = ErrorCodes(
        quota_spent=("billing_error", "credit balance is too low", "specified (workspace )?API usage limits"),
        bad_case=("prompt is too long", "request_too_large"),
    )

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        # Its current client sends the key as a bearer token; older gateways read x-api-key.
        credentials = {"Authorization": f"Bearer {key}", "x-api-key": key} if key else {}
        return {"anthropic-version": "2026-10-21", **credentials}

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        system = [content_text(message["content"]) for message in messages if message["role"] in _SYSTEM_ROLES]
        turns = _turns([message for message in messages if message["role"] not in _SYSTEM_ROLES])
        body = {"model": model, "max_tokens": self.default_token_limit(settings), "messages": turns, **settings}
        if system:
            body["system"] = "\n\n".join(filter(None, [content_text(settings.get("system")), *system]))
        if "tools" in body:
            body["tools"] = [_tool(tool) for tool in body["tools"]]
        return body

    def default_token_limit(self, settings: dict[str, Any]) -> int | None:
        match settings:
            case {"max_tokens": _}:
                return None
            case {"thinking": {"budget_tokens": int(budget)}}:  # the limit must be above it
                return _TOKEN_LIMIT + budget
        return _TOKEN_LIMIT

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        wanted = {"format": {"type": "json_schema", "schema": schema}}
        return settings | {"output_config": wanted | settings.get("output_config", {})}

    def wants_json(self, settings: dict[str, Any]) -> bool:
        return "format" in (settings.get("output_config") or {})

    def parse(self, reply: Any) -> Answer:
        blocks, stop_reason = provider.without_nulls(reply["content"]), text_or_none(reply.get("stop_reason"))
        calls = [ToolCall(one.get("id"), one["name"], one["input"]) for one in blocks if one["type"] == "tool_use"]
        answer = Answer("", text_or_none(reply.get("model")), tokens_of(reply.get("usage") or {}), stop_reason)
        needs_own_blocks = stop_reason in _PAUSED or any(block["type"] not in ("text", "tool_use") for block in blocks)
        provider.set_turn(answer, content_text(blocks), calls, {_NATIVE: blocks} if needs_own_blocks else None)
        answer.reasoning = provider.content_thinking(blocks)
        if stop_reason in _PAUSED and blocks:
            answer.paused = blocks
        else:
            answer.failure = failure_of(stop_reason)
        return answer

    def join(self, earlier: Answer, later: Answer) -> None:
        super().join(earlier, later)
        assert earlier.message and later.message
        rest = provider.native(later.message, _NATIVE) or _own_blocks(later.message)
        later.message[provider.NATIVE] = {_NATIVE: [*provider.native(earlier.message, _NATIVE), *rest]}
        later.message["content"] = earlier.message["content"] + later.message["content"]


def _turns(messages: list[Message]) -> list[Message]:
    """The results of calls that were made together go back in one turn. An empty turn of its own would be refused."""
    turns: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        content = provider.native(message, _NATIVE) or _content(message)
        if message["role"] == "tool":
            if not previous or previous["role"] != "tool":
                turns.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
            turns[-1]["content"].append(result)
        elif content or message["role"] != "assistant":
            turns.append({"role": message["role"], "content": content})
    return turns


def _content(message: Message) -> Any:
    if message.get("tool_calls"):
        return _own_blocks(message)
    return list(map(_block, message["content"])) if isinstance(message["content"], list) else message["content"]


def _own_blocks(message: Message) -> list[Part]:
    """Those of a turn of the model: its text, then its calls."""
    text, calls = content_text(message.get("content")), provider.tool_calls(message)
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
    return [{"type": "text", "text": text}, *uses] if text.strip() else uses


def _block(part: Part) -> Part:
    match part:
        case {"type": "image_url"}:
            url = provider.image_of(part)["url"]
            return (
                _file_block(url)
                if url.startswith("data:")
                else {"type": "image", "source": {"type": "url", "url": url}}
            )
        case {"type": "file", "file": {"file_id": file_id}}:
            return {"type": "document", "source": {"type": "file", "file_id": file_id}}
        case {"type": "file"}:
            return _file_block(part["file"]["file_data"])
        case {"type": "input_audio"}:
            raise UnsupportedError("Anthropic's API takes no audio")
    return part


def _file_block(url: str) -> Part:
    """`url` is a data URL in base64."""
    header, _, data = url.partition(",")
    media_type = header.removeprefix("data:").partition(";")[0][:80]
    if media_type in (*_IMAGE_TYPES, "application/pdf"):
        source = {"type": "base64", "media_type": media_type, "data": data}
        return {"type": "image" if media_type in _IMAGE_TYPES else "document", "source": source}
    if media_type.startswith("text/"):
        with suppress(ValueError):
            text = base64.b64decode(data).decode()
            return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    raise UnsupportedError(f"Anthropic's API takes JPEG, PNG, GIF, WebP, PDF and UTF-8 text, not this {media_type}")


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" not in tool:
        return tool
    function = dict(tool["function"])
    return {"input_schema": function.pop("parameters", {"type": "object"})} | function


def tokens_of(usage: dict[str, Any]) -> Tokens:
    """Its `input_tokens` leaves out what was read from the cache or written to it."""
    fresh = token_count(usage.get("input_tokens"))
    cached = token_count(usage.get("cache_read_input_tokens")) or 0
    written = token_count(usage.get("cache_creation_input_tokens")) or 0
    whole = None if fresh is None else fresh + cached + written
    output = token_count(usage.get("output_tokens"))
    return Tokens(whole, output, cached, written, provider.tokens_cached_for_an_hour(usage))


PROVIDER = Anthropic()
