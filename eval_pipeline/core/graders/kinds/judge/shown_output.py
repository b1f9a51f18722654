"""What a judge is shown of an output that is a conversation, or an object with a `text`."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.reasoning import split_reasoning
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.json_values import ENVELOPE
from eval_pipeline.core.common.transcripts import MAY_BE_TRANSCRIPT, quoted_steps, steps_of, transcript_of
from eval_pipeline.core.systems.outputs import output_text

_FURTHER, _PRINTED = "further keys", "as printed"
_NAMES = re.compile(r"""\.(\w+)|(?=['"]([^'"\n]+)['"])""")  # as in output.sql and output['the query']


def has_text(output: Any) -> bool:
    return isinstance(output, dict) and isinstance(output.get("text", 0), str | None)


def conversation(output: Any) -> str | None:
    """All that was said and done, without reasoning. None unless the output is a transcript, or only calls tools."""
    if transcript := transcript_of(output):
        steps = transcript.with_facts(("text", "state"))
    elif has_text(output) and output.get("tool_calls") and not output_text(output).strip():
        steps = steps_of([{"role": "assistant", "tool_calls": output["tool_calls"]}])
    else:
        return None
    return quoted_steps(
        step._replace(content=split_reasoning(step.content)[0]) if step.kind == "assistant" else step for step in steps
    )


def _structured(outputs: pa.Array) -> pa.Array:
    """Which of these JSON cells are objects, or may be lists of messages."""
    objects = pc.starts_with(outputs, "{")
    if pc.any(pc.starts_with(outputs, "[")).as_py():
        objects = pc.or_(objects, pc.match_substring(outputs, MAY_BE_TRANSCRIPT))
    return objects.fill_null(False)


def as_judged(outputs: pa.Array, prompt: str) -> pa.Array:
    """These JSON cells as they enter a verdict's key: without the further keys that the prompt cannot name.

    Those that it can name go under one key. Release 0.2.0 showed such an object whole, and a verdict that it stored
    under the plain cell must not be found again.
    """
    names = {dotted or quoted for dotted, quoted in _NAMES.findall(prompt)} - ENVELOPE
    return cells.map_where(outputs, _structured(outputs), lambda output: _as_judged(output, names))


def _as_judged(output: Any, names: set[str]) -> Any:
    if not has_text(output := with_conversation(output)):
        return output
    usual = {key: output[key] for key in output.keys() & {*ENVELOPE, _PRINTED}} | {"text": output["text"] or ""}
    named = {key: output[key] for key in output.keys() & names}
    return usual | {_FURTHER: named} if named else usual


def with_conversation(output: Any) -> Any:
    """A conversation as an object with its `text`, its `tool_calls` and its printed form. Other outputs are kept."""
    if (printed := conversation(output)) is None:
        return {key: output[key] for key in output.keys() - {_PRINTED}} if has_text(output) else output
    parts, transcript = output if isinstance(output, dict) else {"messages": output}, transcript_of(output)
    calls = transcript.calls if transcript and not parts.get("tool_calls") else parts["tool_calls"]
    return parts | {"text": output_text(output), "tool_calls": calls, _PRINTED: printed}


def as_compared(outputs: pa.Array) -> pa.Array:
    """These JSON cells as `pairwise` shows either side: as text, so that nothing in the form tells them apart."""
    outputs = cells.map_where(outputs, _structured(outputs), _as_compared)
    texts = cells.quote(cells.as_text(outputs.fill_null(cells.NULL)))
    return pc.if_else(outputs.is_valid(), texts, outputs)


def _as_compared(output: Any) -> Any:
    if transcript_of(output):
        return conversation(output)
    if not has_text(output):
        return output
    text = output["text"] or ""
    return {"text": text, "tool_calls": output["tool_calls"]} if output.get("tool_calls") else text


class ShownOutput(str):
    """Prints as the output's text or conversation, and still answers to `output.text` and its other keys."""

    def __new__(cls, parts: dict[str, Any]) -> "ShownOutput":
        text = super().__new__(cls, parts.get(_PRINTED) or parts["text"] or "")
        text.__dict__.update(parts | parts.get(_FURTHER, {}))
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return ShownOutput, (self.__dict__,)
