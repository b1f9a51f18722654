"""The interface of a model provider: its address and keys, a request's body, how to read a reply, and its errors."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from eval_pipeline.core.calls.replies import Answer, CallError, decode_reply, paragraphs, token_count
from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.json_values import as_json

Message = dict[str, Any]  # in OpenAI's form, in which suites and judges write them
Part = dict[str, Any]  # of a message's content: `text`, `image_url`, `file` or `input_audio`
# The key under which a model's turn keeps what its protocol must be sent back unchanged, such as signed reasoning.
NATIVE = "native"


class UnsupportedError(Exception):
    """A message holds a kind of file that the protocol cannot carry."""


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: Any  # decoded, or text where they are not JSON


class ErrorCodes(NamedTuple):
    """Regular expressions for what an error's body says. A gateway passes on the errors of whichever provider is
    behind it, so those of every provider are looked for in every error."""

    quota_spent: tuple[str, ...] = ()
    rate_limited: tuple[str, ...] = ()  # shows that a spent quota is one that soon comes back
    wrong_key: tuple[str, ...] = ()
    unknown_model: tuple[str, ...] = ()
    bad_case: tuple[str, ...] = ()  # this input is too long or is filtered, and others may succeed


class Provider(ABC):
    default_url: str
    path: str  # follows the base URL
    url_variable: str  # the environment variable that names a gateway
    key_variable: str
    gateway_key_variables: tuple[str, ...] = ()  # other keys that its SDK sends to a gateway
    token_limit_settings: tuple[str, ...] = ("max_tokens", "max_completion_tokens")  # the current name last
    error_codes = ErrorCodes()

    @abstractmethod
    def headers(self, key: str | None, host: str) -> dict[str, str]:
        """The headers that carry the key, and any others that every request needs."""

    @abstractmethod
    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        """A request's body, from messages and `tools` in OpenAI's form. Other `settings` are sent as they are written.

        Raises UnsupportedError.
        """

    @abstractmethod
    def parse(self, reply: Any) -> Answer:
        """The turn, stop reason, reasoning and token counts of a decoded reply. It may raise on any other shape."""

    def default_token_limit(self, settings: dict[str, Any]) -> int | None:
        """The limit on a reply that `body` adds to these settings, where the protocol needs one and they have none."""
        return None

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        """These settings, asking for a reply that fits a judge's JSON Schema if the provider can."""
        return settings

    def wants_json(self, settings: dict[str, Any]) -> bool:
        """Whether these settings ask for JSON, so that the output is parsed."""
        return False

    def continued(self, body: dict[str, Any], paused: list[Any]) -> dict[str, Any]:
        """The body that resumes a turn, for a provider whose `parse` sets `Answer.paused`."""
        return body | {"messages": [*body["messages"], {"role": "assistant", "content": paused}]}

    def join(self, earlier: Answer, later: Answer) -> None:
        """Add to `later` the part of its turn that came before a pause."""
        later.prepend(earlier)

    def read(self, body: bytes) -> Answer:
        try:
            return self.parse(decode_reply(body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self.unreadable(" ".join(body[:10_000].decode(errors="replace").split())) from None

    def unreadable(self, start: str) -> CallError:
        """The error for a reply that starts like this, and that `parse` could not read."""
        return CallError("outage", f"the reply is cut off or is not a chat reply: {start}")


def set_turn(answer: Answer, text: str, calls: list[ToolCall], native: dict[str, Any] | None = None) -> None:
    """Give the answer what the model said: as the output to grade, and as a message to go on from."""
    answer.value, answer.message = text, {"role": "assistant", "content": text}
    if calls:
        answer.value = {
            "text": text,
            "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
        }
        answer.message["tool_calls"] = [
            tool_call_entry(call.id or f"call_{number}", call.name, call.arguments) for number, call in enumerate(calls)
        ]
    if native:
        answer.message[NATIVE] = native


def tool_call_entry(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    """An entry of a message's `tool_calls`."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text_of(arguments)}}


def for_repeat(settings: dict[str, Any], repeat: int) -> dict[str, Any]:
    """The settings with a `seed` for this repeat, or else every repeat would be the same sample."""
    if repeat and isinstance(settings.get("seed"), int):
        return settings | {"seed": settings["seed"] + repeat}
    return settings


def native(message: Message, protocol: str) -> Any:
    """What this protocol kept with the turn, if the turn came from it."""
    return message.get(NATIVE, {}).get(protocol)


def without_nulls(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A reply's items as a request takes them. An SDK writes null for each absent field, which its API refuses."""
    kept = [{key: value for key, value in item.items() if value is not None} for item in items]
    return [item | {"content": without_nulls(item["content"])} if item["type"] == "message" else item for item in kept]


def tool_calls(message: Message) -> list[ToolCall]:
    return [
        ToolCall(call["id"], call["function"]["name"], tool_arguments(call["function"].get("arguments")))
        for call in message.get("tool_calls") or ()
    ]


def image_of(part: Part) -> dict[str, str]:
    """The `url` and `detail` of an `image_url` part, which some write as the URL alone."""
    return {"url": part["image_url"]} if isinstance(part["image_url"], str) else dict(part["image_url"])


def tool_arguments(written: Any) -> Any:
    try:
        return as_json(written or {})
    except ValueError:  # the model's own mistake, for the grader to see
        return written


def content_text(content: Any) -> str:
    """The text of a message's content, which is text or a list of parts. Raises TypeError for anything else."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return "".join([content or ""])


def content_thinking(content: Any) -> str | None:
    """Anthropic's thinking blocks hold text, and Mistral's a list of text parts."""
    if not isinstance(content, list):
        return None
    return paragraphs(*(content_text(part.get("thinking")) for part in content if part.get("type") == "thinking"))


def tokens_cached_for_an_hour(usage: dict[str, Any]) -> int:
    return token_count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")) or 0


def is_azure(host: str) -> bool:
    return host.endswith((".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"))
