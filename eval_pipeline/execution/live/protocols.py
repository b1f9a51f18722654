"""The chat protocols: a request's body, and what a reply says."""

import json
import re
from typing import Any

import msgspec

from eval_pipeline.execution import limits
from eval_pipeline.execution.live.failures import CallError
from eval_pipeline.execution.scorers import as_json

Message = dict[str, Any]


class Answer(msgspec.Struct, gc=False):
    value: Any
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    cut_off: bool = False  # at the token limit
    seconds: float = 0.0
    cost: float | None = None


def decode_reply(body: bytes) -> Any:
    """Raises ValueError, or CallError for one past the limits."""
    if limits.has_too_many(body):
        raise CallError("own", limits.TOO_MANY)
    try:
        return _decode(body)
    except RecursionError:
        raise CallError("own", limits.TOO_DEEP) from None


def _decode(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:
        # Servers do send NaN, a byte-order mark, or half an emoji, and would send it again on every retry.
        lenient = json.loads(body.decode("utf-8-sig", errors="replace"), parse_constant=lambda _: None)
        return msgspec.json.decode(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(lenient, ensure_ascii=False)))


class Chat:
    default_url: str
    path: str
    key_variable: str

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        raise NotImplementedError

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        """These settings, asking for a reply that fits the schema."""
        raise NotImplementedError

    def wants_json(self, settings: dict[str, Any]) -> bool:
        raise NotImplementedError

    def _answer(self, reply: Any) -> Answer:
        raise NotImplementedError

    def read(self, body: bytes) -> Answer:
        try:
            return self._answer(decode_reply(body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            start = " ".join(body[:10_000].decode(errors="replace").split())
            raise CallError("outage", f"the reply is cut off or is not a chat reply: {start}") from None


def _value(text: str, tool_calls: list[dict[str, Any]]) -> Any:
    return {"text": text, "tool_calls": tool_calls} if tool_calls else text


def _arguments(written: Any) -> Any:
    try:
        return as_json(written or {})
    except ValueError:  # the model's own mistake, for the grader to see
        return written


def count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None


def served(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return "".join([content or ""])  # raises TypeError for anything but text


class OpenAi(Chat):
    default_url = "https://api.openai.com/v1"
    path = "/chat/completions"
    key_variable = "OPENAI_API_KEY"

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        if key is None:
            return {}
        return {"api-key": key} if is_azure(host) else {"Authorization": f"Bearer {key}"}

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        return {"model": model, "messages": messages, **settings}

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        wanted = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}
        return {"response_format": wanted} | settings

    def wants_json(self, settings: dict[str, Any]) -> bool:
        wanted = settings.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type") in ("json_schema", "json_object")

    def _answer(self, reply: Any) -> Answer:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        if choice.get("finish_reason") in ("error", "abort"):  # gateways and vLLM, when generation broke off
            raise ValueError
        message = choice["message"]
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [{"name": call["name"], "arguments": _arguments(call.get("arguments"))} for call in calls]
        return Answer(
            _value(_text(message.get("content") or message.get("refusal")), calls),
            served(reply.get("model")),
            count(usage.get("prompt_tokens")),
            count(usage.get("completion_tokens")),
            count((usage.get("prompt_tokens_details") or {}).get("cached_tokens")) or 0,
            choice.get("finish_reason") == "length",
        )


def is_azure(host: str) -> bool:
    return host.endswith((".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"))


class Anthropic(Chat):
    default_url = "https://api.anthropic.com"
    path = "/v1/messages"
    key_variable = "ANTHROPIC_API_KEY"

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        # Its current client sends the key as a bearer token; older gateways read x-api-key.
        credentials = {"Authorization": f"Bearer {key}", "x-api-key": key} if key else {}
        return {"anthropic-version": "2026-10-21", **credentials}

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        """Messages and tools may be in OpenAI's form, so that one suite serves both."""
        system = [_text(message["content"]) for message in messages if message["role"] in ("system", "developer")]
        turns = [self._turn(message) for message in messages if message["role"] not in ("system", "developer")]
        body = {"model": model, "max_tokens": 4096, "messages": turns, **settings}
        if system:
            body["system"] = "\n\n".join(filter(None, [_text(settings.get("system")), *system]))
        if "tools" in body:
            body["tools"] = [self._tool(tool) for tool in body["tools"]]
        return body

    @staticmethod
    def _turn(message: Message) -> Message:
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            return {"role": "user", "content": [result]}
        if not message.get("tool_calls"):
            return {"role": message["role"], "content": message["content"]}
        blocks = [{"type": "text", "text": _text(message["content"])}] if message.get("content") else []
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], _arguments(call["function"].get("arguments"))
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        return {"role": "assistant", "content": blocks}

    @staticmethod
    def _tool(tool: dict[str, Any]) -> dict[str, Any]:
        if "function" not in tool:
            return tool
        function = dict(tool["function"])
        return {"input_schema": function.pop("parameters", {"type": "object"})} | function

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        wanted = {"format": {"type": "json_schema", "schema": schema}}
        return settings | {"output_config": wanted | settings.get("output_config", {})}

    def wants_json(self, settings: dict[str, Any]) -> bool:
        return "format" in (settings.get("output_config") or {})

    def _answer(self, reply: Any) -> Answer:
        blocks, usage = reply["content"], reply.get("usage") or {}
        calls = [
            {"name": block["name"], "arguments": block["input"]} for block in blocks if block["type"] == "tool_use"
        ]
        # Its input_tokens leaves out what was read from the cache or written to it.
        fresh, read, written = (
            count(usage.get(f"{kind}input_tokens")) for kind in ("", "cache_read_", "cache_creation_")
        )
        return Answer(
            _value(_text(blocks), calls),
            served(reply.get("model")),
            None if fresh is None else fresh + (read or 0) + (written or 0),
            count(usage.get("output_tokens")),
            read or 0,
            reply.get("stop_reason") in ("max_tokens", "model_context_window_exceeded"),
        )


CHATS: dict[str, Chat] = {"openai": OpenAi(), "anthropic": Anthropic()}
