"""OpenAI's Responses API. Each request holds the whole conversation, so that nothing is stored at the provider."""

from typing import Any

from eval_pipeline.core.calls.providers import provider
from eval_pipeline.core.calls.providers.openai import OpenAi
from eval_pipeline.core.calls.providers.provider import Message, Part, Provider, ToolCall, UnsupportedError
from eval_pipeline.core.calls.replies import Answer, Tokens, paragraphs, text_or_none, token_count
from eval_pipeline.core.common.cells import text_of

_NATIVE = "responses"
_STOP_REASONS = {"completed": "stop", "max_output_tokens": "max_output_tokens", "content_filter": "content_filter"}


class Responses(Provider):
    default_url = OpenAi.default_url
    path = "/responses"
    url_variable = OpenAi.url_variable
    key_variable = OpenAi.key_variable
    token_limit_settings = ("max_output_tokens",)

    def headers(self, key: str | None, host: str) -> dict[str, str]:
        return OpenAi().headers(key, host)

    def body(self, model: str, messages: list[Message], settings: dict[str, Any]) -> dict[str, Any]:
        items = [item for message in messages for item in _items(message)]
        body = {"model": model, "input": items, "store": False, **settings}
        if "tools" in body:
            body["tools"] = list(map(_tool, body["tools"]))
        return body

    def with_schema(self, settings: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        wanted = {"format": {"type": "json_schema", "name": "verdict", "strict": True, "schema": schema}}
        return settings | {"text": wanted | settings.get("text", {})}

    def wants_json(self, settings: dict[str, Any]) -> bool:
        match settings:
            case {"text": {"format": {"type": "json_schema" | "json_object"}}}:
                return True
        return False

    def parse(self, reply: Any) -> Answer:
        items = reply["output"]
        ending = (reply.get("incomplete_details") or {}).get("reason") or reply.get("status") or "completed"
        tokens = tokens_of(reply.get("usage") or {})
        answer = Answer("", text_or_none(reply.get("model")), tokens, _STOP_REASONS.get(ending))
        if reply.get("error") or not answer.stop_reason:
            answer.failure = f"the reply broke off: {text_of(reply.get('error') or ending)}"
            return answer
        said = [item for item in items if item["type"] == "message"]
        # What it says on the way, such as "Let me check", is no part of a final answer.
        final = [item for item in said if item.get("phase") != "commentary"] or said
        parts = [part for item in final for part in item["content"]]
        text = "".join(part["text"] for part in parts if part["type"] == "output_text")
        if not text and (refusal := paragraphs(*(part.get("refusal") for part in parts))):
            text, answer.stop_reason = refusal, "refusal"
        calls = [
            ToolCall(item["call_id"], item["name"], provider.tool_arguments(item["arguments"]))
            if item["type"] == "function_call"
            else ToolCall(item["call_id"], item["name"], item["input"])
            for item in items
            if item["type"] in ("function_call", "custom_tool_call")
        ]
        needs_own_items = any(item["type"] == "reasoning" or item.get("phase") for item in items)
        provider.set_turn(answer, text, calls, {_NATIVE: provider.without_nulls(items)} if needs_own_items else None)
        thoughts = [item.get("content") or item.get("summary") or () for item in items if item["type"] == "reasoning"]
        answer.reasoning = paragraphs(*(part.get("text") for thought in thoughts for part in thought))
        return answer


def _items(message: Message) -> list[dict[str, Any]]:
    if items := provider.native(message, _NATIVE):
        return list(items)
    role, content = message["role"], message.get("content")
    if role == "assistant":
        text = provider.content_text(content)
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": text_of(call.arguments)}
            for call in provider.tool_calls(message)
        ]
        return [{"type": "message", "role": role, "content": text}, *calls] if text or not calls else calls
    content = list(map(_part, content)) if isinstance(content, list) else message["content"]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    return [{"type": "message", "role": role, "content": content}]


def _part(part: Part) -> Part:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            image = provider.image_of(part)
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
        case "file":
            return {"type": "input_file", **part["file"]}
        case "input_audio":
            raise UnsupportedError("the Responses API takes no audio, which needs chat completions")
    return part


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" not in tool:
        return tool
    # Left unsaid, `strict` is on here and off in chat completions, and it makes every argument required.
    return {"type": "function", "strict": False, "parameters": None} | dict(tool["function"])


def tokens_of(usage: dict[str, Any]) -> Tokens:
    details = usage.get("input_tokens_details") or {}
    cached, written = (token_count(details.get(name)) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    tokens = Tokens(token_count(usage.get("input_tokens")), token_count(usage.get("output_tokens")), cached, written)
    return tokens.with_total(usage.get("total_tokens"))


PROVIDER = Responses()
