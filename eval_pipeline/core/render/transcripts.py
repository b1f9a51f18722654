"""Conversations in a text report: as an outline with a line for each step, or whole."""

from contextlib import suppress

import msgspec

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.common.transcripts import CALL, FACT, RESULT, Step, Transcript
from eval_pipeline.core.render.document import Field

_FIRST_STEPS, _LAST_STEPS, _LINE = 2, 6, 160


def outline(transcript: Transcript) -> str:
    """How it starts and how it ends."""
    steps = transcript.with_facts(["text"])
    lines = [clipped(f"{field.label}: {field.texts[0]}", _LINE) for field in map(_field, steps)]
    if len(between := steps[_FIRST_STEPS:-_LAST_STEPS]) > 1:
        calls = sum(step.kind == CALL for step in between)
        gap = counted(len(between), "more step") + (f", with {counted(calls, 'tool call')}" if calls else "")
        lines[_FIRST_STEPS:-_LAST_STEPS] = [f"[… {gap} …]"]
    return "\n".join(lines)


def step_fields(transcript: Transcript) -> list[Field]:
    """Each step beside its label. The labels have a column of their own, so no text can pose as a step."""
    return list(map(_field, transcript.with_facts()))


def _field(step: Step) -> Field:
    text = text_of(step.content).replace("\r\n", "\n").strip()
    if step.kind not in (CALL, RESULT, FACT):
        return Field(step.kind, [text or '""'])
    with suppress(ValueError, RecursionError):
        text = msgspec.json.format(text, indent=0)  # with spaces, at which a line can wrap
    if step.kind == CALL:
        return Field("call", [f"{step.name}({text})"])
    return Field("result", [text or '""']) if step.kind == RESULT else Field("final", [f"{step.name}: {text}"])
