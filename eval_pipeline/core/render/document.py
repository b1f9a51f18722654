"""A report is a list of blocks of plain text, which the terminal and Markdown each draw in their own way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from eval_pipeline.core.common.text import markdown

MOST_ROWS = 60
IN_JSON = " are in --json."
_OPENING = re.compile(r"^(\d+(?=[.)] )|(?=[#+=-]))(.)")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    """`align` has an `l` or `r` per column. A table may have no header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    deciding: int = 0  # so many of the first rows decide a verdict, and are the last to be left out


@dataclass(frozen=True)
class Field:
    """`texts` has one text, or one for each side."""

    label: str
    texts: Sequence[str]
    wraps: bool = True  # otherwise a line that is too long for the terminal is cut


@dataclass(frozen=True)
class Card:
    title: str
    fields: Sequence[Field]
    command: str | None = None  # to paste, so it is never wrapped


@dataclass(frozen=True)
class Cards:
    """Records whose texts are too long for a terminal's table. There each field has a line, and in Markdown a column.

    `sides` names the two things that some fields set side by side.
    """

    cards: Sequence[Card]
    sides: Sequence[str] = ()

    def as_table(self) -> Table:
        rows = [{"case": card.title} | self._cells(card) for card in self.cards]
        header = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
        return Table(header, [[row.get(name, "") for name in header] for row in rows], "l" * len(header))

    def _cells(self, card: Card) -> dict[str, str]:
        cells: dict[str, str] = {}
        for field in card.fields:
            names = [f"{side} {field.label}" for side in self.sides] if len(field.texts) > 1 else [field.label]
            for name, text in zip(names, field.texts, strict=True):
                cells[name] = f"{cells[name]}; {text}" if name in cells else text
        return cells


Block = Heading | Table | Cards | str
Document = list[Block]


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str, deciding: int = 0) -> Document:
    """A table without its empty columns, cut off after MOST_ROWS rows."""
    if not rows:
        return []
    filled_columns = [place for place in range(len(align)) if any(row[place] for row in rows)]
    shown = Table(
        [header[place] for place in filled_columns if header],
        [[row[place] for place in filled_columns] for row in rows[:MOST_ROWS]],
        "".join(align[place] for place in filled_columns),
        deciding,
    )
    return [shown] if len(rows) <= MOST_ROWS else [shown, f"{len(rows) - MOST_ROWS:,} more rows{IN_JSON}"]


def facts(pairs: Sequence[tuple[str, str | None]]) -> Document:
    """Names beside their values, without those that have none."""
    return table([], [(name, value) for name, value in pairs if value], "ll")


def paragraph(lines: Sequence[str]) -> Document:
    return ["\n".join(lines)] if lines else []


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def to_markdown(document: Document) -> str:
    parts = []
    for block in (block.as_table() if isinstance(block, Cards) else block for block in document):
        if isinstance(block, Table):
            header = block.header or [""] * len(block.align)
            lines = ["| " + " | ".join(map(markdown, row)) + " |" for row in (header, *block.rows)]
            lines.insert(1, "|" + "|".join("---:" if side == "r" else "---" for side in block.align) + "|")
            parts.append("\n".join(lines))
        elif isinstance(block, Heading):
            parts.append(f"### {markdown(block.text)}")
        else:
            # A line that starts like a list or a heading would become one.
            parts += [_OPENING.sub(r"\1\\\2", markdown(line)) for line in block.splitlines() if line.strip()]
    return "\n\n".join(parts) + "\n"
