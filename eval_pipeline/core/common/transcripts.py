"""Conversations: finding one in an output, and reading it step by step.

A transcript is a list of chat messages in which the assistant takes part, by itself or under an object's `messages`.
The messages are in the form of OpenAI's chat or Responses API, or of Anthropic's.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from eval_pipeline.core.common.cells import text_of

MAY_BE_TRANSCRIPT = '"role":"assistant"'  # which every JSON cell that holds one contains
CALL, RESULT, FACT = "call", "result", "fact"
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CALLS = ("tool_use", "server_tool_use", "function_call", "custom_tool_call")
_RESULTS = ("tool_result", "function_call_output", "custom_tool_call_output")
_REASONING = ("reasoning", "thinking", "redacted_thinking")
_TEXTS = ("text", "input_text", "output_text", "refusal")
_FILES = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document")
_PLAIN_NAME = re.compile(r"[\w./-]+")


class Step(NamedTuple):
    """Something said, a tool call, its result, or a further key of the output, such as `state`."""

    kind: str  # the speaker's role, or CALL, RESULT or FACT
    content: Any  # text, a call's arguments as they were given, or the key's value
    name: str = ""  # of the tool or key

    @property
    def title(self) -> str:
        """One line, in which a name that the system made up cannot read as anything but a name."""
        name = self.name if _PLAIN_NAME.fullmatch(self.name) else json.dumps(self.name)
        if self.kind == CALL:
            return f"assistant calls {name}"
        if self.kind == RESULT:
            return f"result of {name}" if self.name else "result"
        if self.kind == FACT:
            return f"final {name}" if name in ("text", "state") else f"output.{name}"
        return self.kind


@dataclass(frozen=True)
class Transcript:
    steps: list[Step]  # those of the messages
    others: dict[str, Any]  # the output's keys beside `messages`

    @property
    def reply(self) -> str:
        """The output's `text`, or else the last thing that the assistant said."""
        return self._last_said if "text" not in self.others else _text(self.others["text"])

    @property
    def _last_said(self) -> str:
        said = (step.content for step in reversed(self.steps) if step.kind == "assistant")
        return next(filter(str.strip, said), "")

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [{"name": step.name, "arguments": step.content} for step in self.steps if step.kind == CALL]

    @property
    def turns(self) -> int:
        """How often the user spoke and was answered."""
        kinds = (step.kind for step in self.steps)
        return sum(one == "user" and other in ("assistant", CALL) for one, other in pairwise(kinds))

    @property
    def is_blank(self) -> bool:
        return not (self.reply.strip() or self._last_said or self.calls or self.others.get("tool_calls"))

    def with_facts(self, keys: Iterable[str] | None = None) -> list[Step]:
        """The steps, then these further keys, or all. A key that only repeats the messages is left out."""
        repeated = {"text": self.reply.strip() in ("", self._last_said.strip()), "tool_calls": bool(self.calls)}
        names = self.others if keys is None else [key for key in keys if key in self.others]
        return [*self.steps, *(Step(FACT, self.others[name], name) for name in names if not repeated.get(name))]


def transcript_of(output: Any) -> Transcript | None:
    messages = output.get("messages") if isinstance(output, dict) else output
    if not isinstance(messages, list) or not all(map(_is_message, messages)):
        return None
    if not any(message.get("role") == "assistant" for message in messages):
        return None
    others = {key: output[key] for key in output if key != "messages"} if isinstance(output, dict) else {}
    return Transcript(steps_of(messages), others)


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if "role" not in item:  # the Responses API lists calls, results and reasoning among the messages
        return isinstance(item.get("type"), str)
    return item["role"] in _ROLES and bool(item.keys() & {"content", "tool_calls", "function_call"})


def steps_of(messages: list[dict[str, Any]]) -> list[Step]:
    """Each result is named after its call. Reasoning is left out."""
    tools: dict[str, str] = {}  # by the id of their calls
    steps = []
    for message in messages:
        for step, call_id in _steps(message):
            if step.kind == CALL:
                tools[str(call_id)] = step.name
            is_unnamed_result = step.kind == RESULT and not step.name
            steps.append(step._replace(name=tools.get(str(call_id), "")) if is_unnamed_result else step)
    return steps


def _steps(message: dict[str, Any]) -> Iterator[tuple[Step, Any]]:
    """A message's steps, each with the id of its call if it has one."""
    role, content = message.get("role"), message.get("content")
    if role in ("tool", "function"):
        yield Step(RESULT, _text(content), _text(message.get("name"))), message.get("tool_call_id")
        return
    parts: list[Any] = [message] if role is None else content if isinstance(content, list) else [content]
    listed = message.get("tool_calls") or message.get("function_call") or []
    calls = [*(part for part in parts if _type(part) in _CALLS), *(listed if isinstance(listed, list) else [listed])]
    results = [part for part in parts if _type(part) in _RESULTS]
    for part in results:
        yield Step(RESULT, _text(part.get("content", part.get("output")))), part.get("tool_use_id", part.get("call_id"))
    said = "\n".join(_text(part) for part in parts if _type(part) not in (*_CALLS, *_RESULTS, *_REASONING))
    if said.strip() or (role and not calls and not results):
        yield Step(role or RESULT, said), None
    # Only the assistant calls tools, so a user's message cannot earn it a score.
    for call in calls if role in ("assistant", None) else ():
        yield _call(call), (call.get("call_id") or call.get("id")) if isinstance(call, dict) else None


def _call(call: Any) -> Step:
    if not isinstance(call, dict):
        return Step(CALL, {}, _text(call))
    tool: Any = next((call[key] for key in ("function", "custom") if isinstance(call.get(key), dict)), call)
    arguments: Any = next((tool[key] for key in ("arguments", "args", "input") if tool.get(key)), {})
    return Step(CALL, arguments, _text(tool.get("name")))


def _type(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _text(content: Any) -> str:
    """A message's content as text. A picture or a file is only named."""
    if isinstance(content, list) and any(_type(part) in (*_TEXTS, *_FILES) for part in content):
        return "\n".join(map(_text, content))
    if (kind := _type(content)) in _TEXTS and content.keys() & {"text", "refusal"}:
        return _text(content.get("text", content.get("refusal")))
    if kind in _FILES and content.keys() & {kind, "source", "image_url", "file_id", "file_data", "file_url"}:
        return f"[{kind}]"
    return "" if content is None else text_of(content)


def quoted_steps(steps: Iterable[Step]) -> str:
    """A title line for each step, and `> ` before every line of its content, so that no text can pose as a step."""
    lines = []
    for step in steps:
        lines += [f"{step.title}:", *(f"> {line}" for line in text_of(step.content).splitlines())]
    return "\n".join(lines)


def transcript_text(output: Any) -> str | None:
    """The output's conversation and further keys as people read them, or None if it is no transcript."""
    transcript = transcript_of(output)
    return quoted_steps(transcript.with_facts()) if transcript else None
