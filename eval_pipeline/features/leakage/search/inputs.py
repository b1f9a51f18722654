"""Extracting the text to compare from an input, which may be plain text, JSON or chat messages."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.file_types import HANDLE
from eval_pipeline.core.results.case_scores import Indices, Mask
from eval_pipeline.core.tables.column_paths import parse_nested
from eval_pipeline.features.leakage.search.arrays import offsets_of

_SHORTEST_FRAME = 8  # words
_SYSTEM_ROLES = ("system", "developer")
_ASSISTANT_ROLES = ("assistant", "gpt", "model")
# OpenAI and Anthropic, Gemini, and ShareGPT.
_MESSAGES = (("role", "content"), ("role", "parts"), ("from", "value"))


def _message(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, dict):
        for role, content in _MESSAGES:
            if role in value and content in value:
                return str(value[role]).lower(), value[content]
    return None


def _leaves(value: Any, role: str = "user") -> Iterator[tuple[str, str]]:
    """Each text in a value, as (the speaker's role, the text). Keys and roles are not part of the text."""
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
        turns = [(role, text) for role, text in leaves if role not in _SYSTEM_ROLES]
        answer: list[str] = []
        while len(turns) > 1 and turns[-1][0] in _ASSISTANT_ROLES:
            answer.insert(0, turns.pop()[1])
        instructions = [text for role, text in leaves if role in _SYSTEM_ROLES]
        parts = [text for _, text in turns]
        return cls([text for text in parts if text not in shared] or parts or instructions, instructions, answer)


def files_of(parts: Iterable[str]) -> str | None:
    """The handles among an input's texts, as one text."""
    return " ".join(sorted(set(filter(HANDLE.fullmatch, parts)))) or None


def is_plain(texts: pa.Array) -> bool:
    """Whether none of these strings holds JSON, or stands for a file."""
    return not pc.any(pc.match_substring_regex(texts, r"""^(\$file:|\[[{'"]|\{")""")).as_py()


def _common_lines(texts: pa.Array) -> str:
    """The whole lines with which every text starts."""
    ends = pc.min_max(texts).as_py()
    common: str = os.path.commonprefix([ends["min"], ends["max"]])  # noqa: RUF071 - these are no paths
    return common[: common.rfind("\n") + 1]


@dataclass(frozen=True)
class CaseTexts:
    """The cases' texts, less what all have: `shared` fields and messages, and a `frame` of first and last lines."""

    whole: pa.Array
    parts: pa.Array
    first_part: Indices  # of each case, and the end of the last
    shared: frozenset[str] = frozenset()
    frame: tuple[str, ...] = ()
    files: pa.Array | None = None  # `files_of` each case

    @classmethod
    def plain(cls, texts: pa.Array) -> "CaseTexts":
        return cls(texts, texts, np.arange(len(texts) + 1))

    @classmethod
    def of(cls, inputs: pa.Array, fields: tuple[str, ...] = ()) -> "CaseTexts":
        """`inputs` are JSON cells. With `fields`, only those of each are read."""
        if pc.all(pc.starts_with(inputs, '"')).as_py() and is_plain(texts := cells.as_text(inputs)):
            return cls.plain(texts)._unframed()
        values = cells.decode(inputs)
        parsed = [Input.of({name: value.get(name) for name in fields} if fields else value) for value in values]
        everything = [frozenset(case.parts + case.instructions) for case in parsed]
        shared = frozenset.intersection(*everything) if len(parsed) > 1 else frozenset()
        parts = [
            [text for text in case.parts if text not in shared]
            or [text for text in case.instructions if text not in shared]
            or case.parts
            for case in parsed
        ]
        return cls(
            cells.texts(["\n".join(case_parts) for case_parts in parts]),
            cells.texts([text for case_parts in parts for text in case_parts]),
            offsets_of(np.array([len(case_parts) for case_parts in parts])),
            shared,
            files=cells.texts([files_of(case.parts) for case in parsed]),
        )._unframed()

    def _unframed(self) -> "CaseTexts":
        if len(self.whole) < 2 or len(self.parts) > len(self.whole):
            return self
        lines = _common_lines(self.whole), _common_lines(pc.utf8_reverse(self.whole))[::-1]
        framed = replace(self, frame=tuple(line for line in lines if len(line.split()) >= _SHORTEST_FRAME))
        whole = framed.without_frame(self.whole)
        if not framed.frame or is_blank(whole).any():
            return self
        return replace(framed, whole=whole, parts=whole)

    def without_frame(self, texts: pa.Array) -> pa.Array:
        for lines in self.frame:
            texts = pc.replace_substring(texts, lines, "", max_replacements=1)
        return texts


def is_blank(texts: pa.Array) -> Mask:
    return cells.mask(pc.or_(pc.utf8_is_space(texts), pc.equal(texts, "")))
