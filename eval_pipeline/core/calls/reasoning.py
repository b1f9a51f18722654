"""Splitting a model's reasoning, written between tags, from its answer."""

import re
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells

_TAG = re.compile(r"<(/?)(think|reasoning)(?:(?<=k)ing)?>|```", re.IGNORECASE)
_ANY_TAG = r"(?i)</?(?:think|thinking|reasoning)>"
_HAS_TAG = re.compile(_ANY_TAG).search
_QUOTED = ("``", '""', "''", "“”")
_MID_SENTENCE = re.compile(r"[^\W\d_] \Z")


def split_reasoning(text: str) -> tuple[str, str | None]:
    """The answer and the reasoning. A text with no reasoning is returned as it is, with None.

    A closing tag with no opening one ends reasoning that the prompt opened. An opening tag that is never closed starts
    reasoning that was cut off. A tag in quotes, in a code fence or inside a JSON document is part of the answer.
    """
    if not _HAS_TAG(text) or _is_json(text):
        return text, None
    marks = [mark for mark in _TAG.finditer(text) if not _is_quoted(mark)]
    last_fence = text.rfind("```")
    last_closing = {mark[2].lower(): mark.start() for mark in marks if mark[1]}
    answer: list[str] = []
    reasoning: list[str] = []
    start, opened, fenced = 0, "", False
    for mark in marks:
        closes, name = bool(mark[1]), (mark[2] or "").lower()
        if opened:
            if not (closes and name == opened):
                continue
            reasoning.append(text[start : mark.start()])
            opened = ""
        elif not name:
            fenced = not fenced and mark.start() < last_fence
            continue
        elif fenced:
            continue
        elif closes:
            reasoning += [*answer, text[start : mark.start()]]
            answer = []
        elif last_closing.get(name, -1) < mark.start() and _is_mentioned(mark):
            continue
        else:
            answer.append(text[start : mark.start()])
            opened = name
        start = mark.end()
    (reasoning if opened else answer).append(text[start:])
    if not reasoning:
        return text, None
    return _joined(answer, "\n"), _joined(reasoning, "\n\n")


def _joined(parts: list[str], separator: str) -> str:
    return separator.join(filter(None, map(str.strip, parts)))


def _is_json(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_quoted(mark: re.Match[str]) -> bool:
    before, after = mark.string[max(mark.start() - 1, 0) : mark.start()], mark.string[mark.end() : mark.end() + 2]
    # Reasoning may end with a code fence or a quote, and the answer start with one.
    return bool(mark[2]) and before + after[:1] in _QUOTED and after != "``" and not after[1:].isalnum()


def _is_mentioned(mark: re.Match[str]) -> bool:
    """As in "put it in <think> tags": a word stands before the tag, and a space or a stop after it."""
    before, after = mark.string[max(mark.start() - 2, 0) : mark.start()], mark.string[mark.end() : mark.end() + 1]
    return bool(_MID_SENTENCE.match(before)) and after in " .,"


def split_output(output: Any) -> tuple[Any, str | None]:
    """Split an output of any type: text, or an object whose `text` holds the reasoning."""
    if isinstance(output, str):
        return split_reasoning(output)
    if isinstance(output, dict) and isinstance(output.get("text"), str):
        answer, reasoning = split_reasoning(output["text"])
        return {**output, "text": answer}, reasoning
    return output, None


def split_column(outputs: pa.Array) -> tuple[pa.Array, pa.Array]:
    """For a column of JSON cells: the cells without their reasoning, and the reasoning as plain text or null."""
    none = pa.nulls(len(outputs), cells.TEXT)
    if not cells.matches_anywhere(outputs, _ANY_TAG):
        return outputs, none
    tagged = pc.match_substring_regex(outputs, _ANY_TAG).fill_null(False)
    answers, reasoning = [], []
    for batch in cells.batches(outputs.filter(tagged)):
        parts = [split_output(output) for output in cells.decode(batch)]
        answers.append(cells.encode([answer for answer, _ in parts]))
        reasoning.append(cells.texts([thought for _, thought in parts]))
    return (
        pc.replace_with_mask(outputs, tagged, cells.concat(answers)),
        pc.replace_with_mask(none, tagged, cells.concat(reasoning)),
    )
