"""Rows and documents as passages: the texts that a case is compared with.

A record is compared whole and by its pieces: a conversation and its messages, a file and its paragraphs and lines.
`first` and `last` number the smallest pieces that a passage spans, so that one copy of a case is reported once.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.features.leakage.search.inputs import Input, files_of, is_blank, is_plain

_BLOCK = 200_000  # characters of a document that are compared as one text
_OVERLAP = 50  # lines that a block repeats of the last, for a run that crosses from one to the next
# How prompts mark an example: "Q: …", "- …", "1. …", or quotes, a table's cell or a tag around it.
_MARKER = re.compile(
    r"[\s>#*+-]*(?:\d+[.)]\s+)?(?:[^\s:]{1,20}(?: [^\s:]{1,20}){0,2}:[\s*]+)?(.*?)(?: (?:[-=]>|→) .*)?$"
)
_ENCLOSED = re.compile(r'"([^"]+)"|“([^“”]+)”|`([^`]+)`|(?<!\w)\'((?:[^\']|\'(?=\w))+)\'|\|([^|]+)(?=\|)|>([^<>]+)</')
_LONGEST_EXAMPLE = 2_000


@dataclass
class Passages:
    """Cuts one source into tables of passages, and counts the records, columns and notes on the way."""

    shared: frozenset[str] = frozenset()
    records: int = 0  # rows and lines that have any text
    columns: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    _next: int = 0

    def rows(self, values: Sequence[Any], facts: dict[str, pa.Array]) -> pa.Table:
        """`facts` has each row's `id`, and may have its `label` (a JSON cell), `family` and `until`."""
        if set(map(type, values)) == {str} and is_plain(texts := cells.texts(values)):
            places = np.arange(len(values))
            self.records += int((~is_blank(texts)).sum())
            return self._table({"text": texts, **facts}, places, places)
        passages: list[tuple[str, int, int, int]] = []
        answers, files, instructions = [], [], set(self.shared)
        for row, value in enumerate(values):
            parsed, first = Input.of(value, self.shared), len(passages)
            pieces = parsed.parts + parsed.answer + [text for text in parsed.instructions if text not in instructions]
            instructions.update(parsed.instructions)
            self.records += bool(pieces)
            passages += [(text, row, place, place) for place, text in enumerate(pieces or [""], first)]
            if len(parsed.parts) > 1:
                passages.append(("\n".join(parsed.parts), row, first, first + len(parsed.parts) - 1))
            answers.append("\n".join(parsed.answer) or None)
            files.append(files_of(Input.of(value).parts if self.shared else parsed.parts))
        texts, owner, first_piece, last_piece = zip(*passages, strict=True)
        if "label" not in facts and any(answers):
            facts = facts | {"label": cells.encode(answers)}
        if any(files):
            facts = facts | {"files": cells.texts(files)}
        columns = {name: column.take(np.array(owner)) for name, column in facts.items()}
        return self._table({"text": cells.texts(texts), **columns}, np.array(first_piece), np.array(last_piece))

    def document(self, lines: Iterable[str], name: str = "") -> Iterator[pa.Table]:
        """`name` goes before the line numbers, where a source has several documents."""
        block: list[tuple[int, str]] = []
        size, before = 0, list[tuple[int, str]]()
        for number, line in enumerate(lines, 1):
            block.append((number, line.rstrip("\r\n")))
            size += len(line)
            if size > _BLOCK:
                yield self._block(block, before, name)
                before, block, size = block[-_OVERLAP:], [], 0
        if block:
            yield self._block(block, before, name)

    def _block(self, lines: list[tuple[int, str]], before: list[tuple[int, str]], name: str) -> pa.Table:
        filled = [(number, line) for number, line in lines if line.strip()]
        self.records += len(filled)
        passages = [(text, number, number) for number, line in filled for text in _examples(line)]
        for has_text, group in groupby(lines, lambda line: bool(line[1].strip())):
            numbers, texts = zip(*group, strict=True)
            if has_text and len(numbers) > 1:
                passages.append(("\n".join(texts), numbers[0], numbers[-1]))
        passages.append(("\n".join(text for _, text in before + lines).strip(), (before or lines)[0][0], lines[-1][0]))
        texts, first, last = zip(*passages, strict=True)
        ids = [name + (f"line {a}" if a == b else f"lines {a} to {b}") for a, b in zip(first, last, strict=True)]
        columns = {"text": cells.texts(texts), "id": cells.texts(ids)}
        return self._table(columns, np.array(first) - lines[0][0], np.array(last) - lines[0][0])

    def _table(self, columns: dict[str, pa.Array], first: Any, last: Any) -> pa.Table:
        table = pa.table(columns | {"first": first + self._next, "last": last + self._next})
        self._next += int(last.max()) + 1
        return table


def _examples(line: str) -> Iterable[str]:
    """The line, and what in it may be an example by itself."""
    if len(line) > _LONGEST_EXAMPLE:
        return [line]
    marked = _MARKER.match(line)
    enclosed = ("".join(groups) for groups in _ENCLOSED.findall(line))
    return dict.fromkeys(text.strip() for text in (line, marked[1] if marked else "", *enclosed) if text.strip())
