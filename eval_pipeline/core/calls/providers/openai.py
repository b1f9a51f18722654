"""OpenAI's Chat Completions API, and the many servers and gateways that copy it."""

from typing import Any

from eval_pipeline.core.calls.providers import provider
from eval_pipeline.core.calls.providers.provider import NATIVE, ErrorCodes, Message, Provider, ToolCall
from eval_pipeline.core.calls.replies import Answer, Tokens, failure_of, paragraphs, text_or_none, token_count
from eval_pipeline.core.common.cells import text_of

_NATIVE = "openai"
# Within a tool loop DeepSeek, Kimi, OpenRouter and Gemini refuse a turn that comes back without these.
_SENT_BACK = ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")


class OpenAi(Provider):
    default_url = "https://api.openai.com/v1"
    path = "/chat/completions"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    error_codes = ErrorCodes(
        quota_spent=("insufficient_quota", "billing_hard_limit", "exceededbudget", "budget(_| has been )exceeded"),
        # Alibaba and Scaleway call a per-minute limit `insufficient_quota`, and OpenRouter answers 402 while other
        # calls hold the credit.
        rate_limited=(
            "per[ _-]?(min|sec)",
            r"\b[tr]pm\b",
            "token-limit",
            "(?<!free )allocated quota exceeded",
            "in.flight",
        ),
        # Gemini, xAI, Groq and LiteLLM send these two with a 400, which would otherwise be held against the case.
        wrong_key=("api.key.(not valid|invalid|expired)", "(invalid|incorrect|a valid).api.key"),
        unknown_model=("model_not_found", "model_decommissioned", "invalid model name"),
        bad_case=("context.(length|size|window)", "content.(filter|policy|management)", "input was flagged"),
    )

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        if key is None:
            return {}
        return {"api-key": key} if provider.is_azure(host) else {"Authorization": f"Bearer {key}"}

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        return {"model": model, "messages": list(map(_turn, messages)), **settings}

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        wanted = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}
        return {"response_format": wanted} | settings

    def wants_json(self, settings: dict[str, Any]) -> bool:
        wanted = settings.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type") in ("json_schema", "json_object")

    def parse(self, reply: Any) -> Answer:
        choice = reply["choices"][0]
        stop_reason = text_or_none(choice.get("finish_reason"))
        answer = Answer("", text_or_none(reply.get("model")), tokens_of(reply.get("usage") or {}), stop_reason)
        # A gateway may call a broken reply "stop", and pass the provider's own reason beside it.
        answer.failure = failure_of(stop_reason) or failure_of(text_or_none(choice.get("native_finish_reason")))
        if error := choice.get("error") or reply.get("error"):
            answer.failure = f"the reply broke off with an error: {text_of(error)}"
        if answer.failure or (stop_reason == "content_filter" and not choice.get("message")):
            return answer
        message = choice["message"]
        text = provider.content_text(message.get("content"))
        if not text and (refusal := _refusal(message)):
            text, answer.stop_reason = refusal, "refusal"
        legacy_call = message.get("function_call")
        calls = message.get("tool_calls") or ([{"function": legacy_call}] if legacy_call else ())
        kept = {name: message[name] for name in _SENT_BACK if message.get(name)} if calls else {}
        if calls and any("extra_content" in call for call in calls):  # Gemini signs each call
            kept["tool_calls"] = calls
        provider.set_turn(answer, text, list(map(_tool_call, calls)), {_NATIVE: kept} if kept else None)
        answer.reasoning = _reasoning(message)
        return answer


def _turn(message: Message) -> Message:
    if NATIVE not in message:
        return message
    return {key: value for key, value in message.items() if key != NATIVE} | (provider.native(message, _NATIVE) or {})


def _tool_call(call: dict[str, Any]) -> ToolCall:
    if custom := call.get("custom"):  # its input is free text
        return ToolCall(call.get("id"), custom["name"], custom.get("input"))
    function = call["function"]
    return ToolCall(call.get("id"), function["name"], provider.tool_arguments(function.get("arguments")))


def _refusal(message: Message) -> str | None:
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    return paragraphs(message.get("refusal"), *(part.get("refusal") for part in parts))


def _reasoning(message: Message) -> str | None:
    """Servers that fill several of these fields repeat the same text in each."""
    if text := text_or_none(message.get("reasoning_content")) or text_or_none(message.get("reasoning")):
        return text
    if isinstance(details := message.get("reasoning_details"), list):
        return paragraphs(*(part.get("text") or part.get("summary") for part in details if isinstance(part, dict)))
    return provider.content_thinking(message.get("content"))


def tokens_of(usage: dict[str, Any]) -> Tokens:
    tokens = Tokens(token_count(usage.get("prompt_tokens")), token_count(usage.get("completion_tokens")))
    if usage.keys() <= {"prompt_tokens", "completion_tokens", "total_tokens"}:
        return tokens.with_total(usage.get("total_tokens"))
    # Gateways pass Anthropic's and DeepSeek's own names through.
    counts = usage | (usage.get("prompt_tokens_details") or {}) | (usage.get("completion_tokens_details") or {})

    def first(*names: str) -> int:
        return next(filter(None, (token_count(counts.get(name)) for name in names)), 0)

    tokens.cached = first("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
    tokens.written = first("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
    tokens.written_for_an_hour = provider.tokens_cached_for_an_hour(usage)
    # A part that is larger than its whole was counted beside it.
    if tokens.input is not None and tokens.cached + tokens.written > tokens.input:
        tokens.input += tokens.cached + tokens.written
    if token_count(usage.get("total_tokens")) is None and tokens.output is not None:
        tokens.hidden = reasoning if (reasoning := first("reasoning_tokens")) > tokens.output else 0
        tokens.output += tokens.hidden
    return tokens.with_total(usage.get("total_tokens"))


PROVIDER = OpenAi()
