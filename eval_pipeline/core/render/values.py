"""Inputs, references and outputs as people read them, without the JSON around them."""

import json
import re
from typing import Any

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.common.transcripts import transcript_text
from eval_pipeline.core.contracts.case_files import SHOWN_DIGITS

NOT_STORED = "(not stored here)"  # an answer in a fresh clone, which has only the baseline's scores
_ASKING = ("ask", "question", "query", "prompt", "problem", "instruction")
_MOST_LINES = 8
_NAMED_FILE = re.compile(rf" \([0-9a-f]{{{SHOWN_DIGITS}}}\)(\"\])?\Z")
_LAST_PIECE, _FIRST_PIECE = re.compile(r"\s+\S{0,15}\Z"), re.compile(r"\A\S{0,15}\s+")  # of words that a cut splits


def readable(value: Any) -> str:
    """Chat messages as a dialogue, an object's fields a line each, and other values as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if _is_chat(value):
        return "\n".join(f"{message['role']}: {text_of(message['content'])}" for message in value)
    if isinstance(value, list) and (conversation := transcript_text(value)):
        return conversation
    if isinstance(value, dict) and value:
        return "\n".join(f"{name}: {_field(item)}" for name, item in _question_first(value).items())
    return json.dumps(value, ensure_ascii=False)


def question(case_input: Any) -> str:
    """The part of an input that tells it from others: the last message of a chat, or the question and any files."""
    if isinstance(case_input, list) and case_input and isinstance(case_input[-1], dict):
        return readable(case_input[-1].get("content", case_input))
    if isinstance(case_input, dict) and (len(case_input) == 1 or case_input.keys() & _ASKING):
        asked, *others = map(readable, _question_first(case_input).values())
        return "\n".join([asked, *filter(_NAMED_FILE.search, others)])
    return readable(case_input)


def excerpt(text: str, most: int) -> str:
    """At most about `most` characters on a few lines. The middle is left out, since an answer is often at the end."""
    text = text.replace("\r\n", "\n").strip()
    if len(text) > most:
        start, end = text[: most * 3 // 5], text[-most * 2 // 5 :]
        text = f"{_LAST_PIECE.sub('', start)} […] {_FIRST_PIECE.sub('', end)}"
    lines = [line for line in text.split("\n") if line.strip()]
    return "\n".join(lines) if len(lines) <= _MOST_LINES else " ".join(text.split())


def brief(value: Any, most: int) -> str:
    """An excerpt of a value. Each field of an object is cut by itself, so that none of them is lost."""
    if isinstance(value, dict) and 1 < len(value) <= _MOST_LINES and len(readable(value)) > most:
        fields = _question_first(value).items()
        return "\n".join(f"{name}: {clipped(excerpt(_field(item), most // len(value)), most)}" for name, item in fields)
    return excerpt(readable(value), most)


def _question_first(fields: dict[str, Any]) -> dict[str, Any]:
    """Fields are stored in alphabetical order, which puts the choices before their question."""
    return {name: fields[name] for name in _ASKING if name in fields} | fields


def _is_chat(value: Any) -> bool:
    messages = value if isinstance(value, list) else []
    return bool(messages) and all(isinstance(item, dict) and item.keys() == {"role", "content"} for item in messages)


def _field(value: Any) -> str:
    return readable(value) if isinstance(value, str) or _is_chat(value) else json.dumps(value, ensure_ascii=False)
