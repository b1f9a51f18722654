"""The text in an input, which may be plain, JSON or chat messages."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.leakage.arrays import offsets_of
from eval_pipeline.records import cells
from eval_pipeline.records.scores import Indices
from eval_pipeline.records.tables import parse_nested

_INSTRUCTING = ("system", "developer")
_ANSWERING = ("assistant", "gpt", "model")
# OpenAI and Anthropic, Gemini, and ShareGPT.
_MESSAGES = (("role", "content"), ("role", "parts"), ("from", "value"))


def _message(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, dict):
        for role, content in _MESSAGES:
            if role in value and content in value:
                return str(value[role]).lower(), value[content]
    return None


def _leaves(value: Any, role: str = "user") -> Iterator[tuple[str, str]]:
    """Each text in a value, after the role of its speaker. Keys and roles are no part of the text."""
    if isinstance(value, str) and value.startswith(("[{", '{"', "['", '["')):  # as a sheet holds it
        value = parse_nested(value) or value
    if message := _message(value):
        yield from _leaves(message[1], message[0])
    elif isinstance(value, dict):
        # A block of a message names its type, and then holds the field of that name.
        block = isinstance(value.get("type"), str) and value["type"] in value
        for key in sorted(value.keys() - {"type"} if block else value, key=str):
            yield from _leaves(value[key], "system" if key in ("system", "system_prompt") else role)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, role)
    elif value is not None and (text := cells.text_of(value)).strip():
        yield role, text


@dataclass
class Input:
    parts: list[str]
    instructions: list[str]  # system prompts
    answer: list[str]  # what the assistant says last

    @classmethod
    def of(cls, value: Any, shared: frozenset[str] = frozenset()) -> "Input":
        leaves = list(_leaves(value))
        spoken = [(role, text) for role, text in leaves if role not in _INSTRUCTING]
        answer: list[str] = []
        while len(spoken) > 1 and spoken[-1][0] in _ANSWERING:
            answer.insert(0, spoken.pop()[1])
        instructions = [text for role, text in leaves if role in _INSTRUCTING]
        parts = [text for _, text in spoken]
        return cls([text for text in parts if text not in shared] or parts or instructions, instructions, answer)


def is_plain(texts: pa.Array) -> bool:
    """Whether none of these strings holds JSON."""
    return not pc.any(pc.match_substring_regex(texts, r"""^(\[[{'"]|\{")""")).as_py()


@dataclass(frozen=True)
class CaseTexts:
    whole: pa.Array
    parts: pa.Array
    first_part: Indices  # of each case, and the end of the last
    shared: frozenset[str] = frozenset()  # the fields and messages that every case has, which say nothing of any

    @classmethod
    def plain(cls, texts: pa.Array) -> "CaseTexts":
        return cls(texts, texts, np.arange(len(texts) + 1))

    @classmethod
    def of(cls, inputs: pa.Array, fields: tuple[str, ...] = ()) -> "CaseTexts":
        """`inputs` are JSON cells. With `fields`, only those of each are read."""
        if pc.all(pc.starts_with(inputs, '"')).as_py() and is_plain(texts := cells.as_text(inputs)):
            return cls.plain(texts)
        values = cells.decode(inputs)
        if fields:
            values = [{name: value.get(name) for name in fields} for value in values]
        parts = [Input.of(value).parts for value in values]
        shared = frozenset(parts[0]).intersection(*parts) if len(parts) > 1 else frozenset()
        parts = [[text for text in own if text not in shared] or own for own in parts]
        return cls(
            cells.texts(["\n".join(own) for own in parts]),
            cells.texts([text for own in parts for text in own]),
            offsets_of(np.array([len(own) for own in parts])),
            shared,
        )
