"""Changing single cells and rows of the draft's case file. All else keeps its bytes."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import shown
from eval_pipeline.records.sheets import DELIMITERS, HEADER_WITHIN, fold, read_sheet

Change = dict[str, Any]  # the new values, by column
Edits = dict[int, Change | None]  # by row number; None drops the row

# For each family of encodings, the byte order marks that say which of them a file is in.
_MARKS = {
    "utf-8": {codecs.BOM_UTF8: "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"},
    "utf-32": {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"},
}
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Span(NamedTuple):
    start: int
    end: int


def edited(path: Path, edits: Edits, expected: Sequence[str], encoding: str | None) -> bytes:
    """The file's new content. `expected` names the columns by which a header is known."""
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv"):
        raise EvalError(f"{shown(path)} is not a text file. Edit it yourself, and freeze with --case 'ID=the reason'.")
    content, codec = path.read_bytes(), codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    mark, exact = next((found for found in _MARKS.get(codec, {}).items() if content.startswith(found[0])), (b"", codec))
    text = content[len(mark) :].decode(exact)
    if suffix == ".json":
        text = _json(text, edits)
    elif suffix in (".csv", ".tsv"):
        header, _ = read_sheet(path, expected, "utf-8-sig" if codec == "utf-8" else codec)
        text = "".join(_sheet(_lines(text), edits, header, path))
    else:
        lines = _lines(text)
        for number, change in edits.items():
            lines[number - 1] = "" if change is None else _object(lines[number - 1], change)
        text = "".join(lines)
    try:
        return mark + text.encode(exact)
    except UnicodeError:
        raise EvalError(f"{shown(path)} is in {codec}, which cannot hold the new text. Save it as UTF-8.") from None


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _items(text: str, start: int = 0) -> list[_Span]:
    """Where the items of the JSON list at `start` are; for an object, its keys and values in turn."""

    def skip(place: int) -> int:
        gap = _BETWEEN.match(text, place)
        return gap.end() if gap else place

    spans, place = [], skip(skip(start) + 1)
    while text[place] not in "]}":
        spans.append(_Span(place, _DECODER.raw_decode(text, place)[1]))
        place = skip(spans[-1].end)
    return spans


def _object(text: str, change: Change) -> str:
    for name, value in change.items():
        spans, new = _items(text), json.dumps(value, ensure_ascii=False)
        values = {json.loads(text[slice(*key)]): span for key, span in zip(spans[::2], spans[1::2], strict=True)}
        if span := values.get(name) or next((span for key, span in values.items() if fold(key) == fold(name)), None):
            text = text[: span.start] + new + text[span.end :]
        else:
            end = spans[-1].end
            text = f"{text[:end]}, {json.dumps(name, ensure_ascii=False)}: {new}{text[end:]}"
    return text


def _json(text: str, edits: Edits) -> str:
    start = 0 if text.lstrip()[0] == "[" else next(span.start for span in _items(text) if text[span.start] == "[")
    rows = _items(text, start)
    pieces: list[str] = []
    for number, row in enumerate(rows, 1):
        if (change := edits.get(number, {})) is not None:
            comma = text[rows[number - 2].end : row.start] if pieces else ""
            pieces.append(comma + _object(text[slice(*row)], change))
    return text[: rows[0].start] + "".join(pieces) + text[rows[-1].end :]


def _dialect(lines: list[str], header: list[str], path: Path) -> tuple[str, bool]:
    """The separator that gives this header, and whether a space after it belongs to it."""
    for delimiter in "\t" * (path.suffix.lower() == ".tsv") + DELIMITERS:
        for spaced in (False, True):
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)
            for _, row in zip(range(HEADER_WITHIN), rows, strict=False):
                if [name.strip() for name in row] == header:
                    later = [name for name in row[1:] if name]
                    return delimiter, spaced or (bool(later) and all(name.startswith(" ") for name in later))
    raise EvalError(f"The header of {shown(path)} is too unusual to edit by. Edit the file yourself.")


def _sheet(lines: list[str], edits: Edits, header: list[str], path: Path) -> Iterator[str]:
    delimiter, spaced = _dialect(lines, header, path)
    columns = [fold(name or f"column_{place}") for place, name in enumerate(header, 1)]
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced), 0
    for number, _ in enumerate(reader, 1):
        record, start = "".join(lines[start : reader.line_num]), reader.line_num
        if number not in edits:
            yield record
        elif change := edits[number]:
            if strays := [name for name in change if fold(name) not in columns]:
                raise EvalError(f"{shown(path)} has no column '{strays[0]}'. Add it to the header first.")
            values = {columns.index(fold(name)): value for name, value in change.items()}
            yield _record(record, values, delimiter, spaced)


def _record(record: str, values: dict[int, Any], delimiter: str, spaced: bool) -> str:
    body, separator = record.rstrip("\r\n"), re.escape(delimiter)
    cell = rf'({" *" * spaced})("(?:[^"]|"")*"|[^{separator}]*){separator}'
    row: list[tuple[str, str]] = re.findall(cell, body + delimiter)
    row += [("", "")] * (max(values) + 1 - len(row))
    for place, value in values.items():
        (space, old), new = row[place], "" if value is None else cells.text_of(value)
        quoted = old.startswith('"') or new.startswith(" ") or any(mark in new for mark in f'"\r\n{delimiter}')
        row[place] = space, '"' + new.replace('"', '""') + '"' if quoted else new
    return delimiter.join(space + text for space, text in row) + record[len(body) :]
