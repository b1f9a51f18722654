"""A Python function that stands for a model, and so reaches any provider: what it is given, and what it may return."""

from typing import Any

from eval_pipeline.core.calls.providers import anthropic, openai, provider
from eval_pipeline.core.calls.providers.provider import Message, Provider, ToolCall
from eval_pipeline.core.calls.replies import Answer, CallError, Tokens, failure_of, text_or_none, token_count

_PROTOCOL_KEYS = {"choices", "output", "content"}  # a protocol's own reply has one of these


class FunctionModel(Provider):
    """The function gets the body that `protocol` would send, and returns that protocol's reply or a plain one."""

    def __init__(self, protocol: Provider) -> None:
        self._protocol, self.token_limit_settings = protocol, protocol.token_limit_settings

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        return {}

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        body = self._protocol.body(model, messages, settings)
        return body if "model" in settings else {key: value for key, value in body.items() if key != "model"}

    def default_token_limit(self, settings: dict[str, Any]) -> int | None:
        return self._protocol.default_token_limit(settings)

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        return self._protocol.with_schema(settings, schema)

    def wants_json(self, settings: dict[str, Any]) -> bool:
        return self._protocol.wants_json(settings)

    def join(self, earlier: Answer, later: Answer) -> None:
        self._protocol.join(earlier, later)

    def parse(self, reply: Any) -> Answer:
        reply = {"text": reply} if isinstance(reply, str) else reply
        if reply.keys() & _PROTOCOL_KEYS:
            return self._protocol.parse(reply)
        if not reply.keys() & {"text", "tool_calls"}:
            raise LookupError("text")
        answer = answer_with_usage("", reply.get("usage") or {})
        calls = [
            ToolCall(call.get("id"), call["name"], provider.tool_arguments(call.get("arguments")))
            for call in reply.get("tool_calls") or ()
        ]
        provider.set_turn(answer, provider.content_text(reply.get("text")), calls)
        answer.stop_reason = text_or_none(reply.get("stop_reason"))
        answer.failure = failure_of(answer.stop_reason)
        return answer

    def unreadable(self, start: str) -> CallError:
        """The function would return the same again, so it is not retried."""
        advice = "Return text, {text, tool_calls, usage}, or the reply of the protocol's SDK"
        return CallError("declined", f"its function returned no model's reply: {start[:200]}. {advice}")


def answer_with_usage(value: Any, usage: dict[str, Any]) -> Answer:
    """With the model, the tokens and the cost that a function's `usage` names."""
    answer = Answer(value, text_or_none(usage.get("model")), _tokens(usage))
    if (cost := usage.get("cost")) is not None:
        answer.cost = float(cost) if type(cost) in (int, float) and 0 <= cost < 1e100 else None
        answer.own_cost = True
    return answer


def _tokens(usage: dict[str, Any]) -> Tokens:
    """The usage objects of OpenAI's and Anthropic's SDKs are understood too."""
    try:
        tokens = openai.tokens_of(usage) if "prompt_tokens" in usage else anthropic.tokens_of(usage)
        details = usage.get("input_tokens_details") or {}
        tokens.cached = tokens.cached or min(token_count(details.get("cached_tokens")) or 0, tokens.input or 0)
    except (TypeError, AttributeError):
        return Tokens()
    return tokens
