"""Changing, dropping and adding rows of the draft's case file. All else keeps its bytes."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eval_pipeline.records import cells
from eval_pipeline.records.errors import PlainError
from eval_pipeline.records.files import publish, shown
from eval_pipeline.records.reading.formats import codec_of
from eval_pipeline.records.reading.sheets import DELIMITERS, HEADER_WITHIN, fold, has_bare_quotes, read_sheet
from eval_pipeline.records.reading.tables import Table

Change = dict[str, Any]  # the new values, by column
Edits = dict[int, Change | None]  # by row number; None drops the row

TEXT_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")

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
    if suffix not in TEXT_FORMATS:
        raise PlainError(f"{shown(path)} is not a text file. Edit it yourself, and freeze with --case 'ID=the reason'.")
    file = _TextFile(path, encoding)
    if suffix == ".json":
        return file.holding(_json(file.text, edits))
    lines = _lines(file.text)
    if suffix in (".csv", ".tsv"):
        return file.holding("".join(_sheet(lines, edits, file.header(expected), path)))
    for number, change in edits.items():
        lines[number - 1] = "" if change is None else _object(lines[number - 1], change)
    return file.holding("".join(lines))


def edited_rows(
    table: Table, changes: Mapping[int, Change | None], expected: Sequence[str], encoding: str | None
) -> dict[Path, bytes]:
    """The new content of each file that these rows of the table came from. No change drops them."""
    by_file: dict[Path, Edits] = {}
    for row, change in changes.items():
        by_file.setdefault(table.files[table.file_of_row[row]], {})[int(table.row_numbers[row])] = change
    return {path: edited(path, edits, expected, encoding) for path, edits in by_file.items()}


def appended(path: Path, rows: list[Change], expected: Sequence[str], encoding: str | None) -> bytes:
    """The file with these rows at its end. A sheet's header gains the columns that it lacks."""
    require_text(path, "add cases to")
    file, suffix = _TextFile(path, encoding), path.suffix.lower()
    text, objects = file.text, [json.dumps(row, ensure_ascii=False) for row in rows]
    newline = found[0] if (found := re.search(r"\r\n|\n|\r", text)) else "\n"
    if suffix == ".json":
        last = _rows(text)[-1]
        before = text[: last.start]
        comma = "," + (before[len(before.rstrip()) :] or " ")
        return file.holding(text[: last.end] + "".join(comma + row for row in objects) + text[last.end :])
    if suffix in (".csv", ".tsv"):
        text, objects = _widened(text, rows, file.header(expected), path)
    text += "" if text.endswith(("\n", "\r")) else newline
    return file.holding(text + "".join(row + newline for row in objects))


def require_text(path: Path, to: str) -> None:
    if path.suffix.lower() not in TEXT_FORMATS:
        raise PlainError(
            f"{shown(path)} is not a text file, and there is no way to {to} it and keep the rest as it is. Save the "
            "cases as .jsonl or .csv, and name that file in `cases.file`. The fingerprint stays the same."
        )


def rewrite(path: Path, content: bytes) -> None:
    """A link stays a link, and the file keeps its permissions."""
    mode = path.stat().st_mode if path.exists() else None
    publish(path.resolve(), content)
    if mode:
        path.chmod(mode)


class _TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        content, self._codec = path.read_bytes(), codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        marks = (found for found in _MARKS.get(self._codec, {}).items() if content.startswith(found[0]))
        self._path, (self._mark, self._exact) = path, next(marks, (b"", self._codec))
        self.text = content[len(self._mark) :].decode(self._exact)

    def header(self, expected: Sequence[str]) -> list[str]:
        codec = codec_of(self._path, self._codec)
        if has_bare_quotes(self._path, codec):  # dropping the one row that shows this would change the others
            raise PlainError(f"{shown(self._path)} has quotes that are part of its text. Edit it yourself.")
        return read_sheet(self._path, expected, codec)[0]

    def holding(self, text: str) -> bytes:
        try:
            return self._mark + text.encode(self._exact)
        except UnicodeError:
            raise PlainError(
                f"{shown(self._path)} is in {self._codec}, which cannot hold the new text. Save it as UTF-8."
            ) from None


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
            end, comma = (spans[-1].end, ", ") if spans else (text.index("{") + 1, "")
            text = f"{text[:end]}{comma}{json.dumps(name, ensure_ascii=False)}: {new}{text[end:]}"
    return text


def _rows(text: str) -> list[_Span]:
    start = 0 if text.lstrip()[0] == "[" else next(span.start for span in _items(text) if text[span.start] == "[")
    return _items(text, start)


def _json(text: str, edits: Edits) -> str:
    rows = _rows(text)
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
    raise PlainError(f"The header of {shown(path)} is too unusual to edit by. Edit the file yourself.")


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
                raise PlainError(f"{shown(path)} has no column '{strays[0]}'. Add it to the header first.")
            values = {columns.index(fold(name)): value for name, value in change.items()}
            yield _record(record, values, delimiter, spaced)


def _widened(text: str, rows: list[Change], header: list[str], path: Path) -> tuple[str, list[str]]:
    """A sheet under a header with all these rows' columns, and the rows as its records."""
    lines = _lines(text)
    delimiter, spaced = _dialect(lines, header, path)
    places = {fold(name or f"column_{place + 1}"): place for place, name in enumerate(header)}
    missing = {fold(name): name for row in rows for name in row if fold(name) not in places}
    if missing:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)
        end = next(reader.line_num for row in reader if [name.strip() for name in row] == header) - 1
        body, gap = lines[end].rstrip("\r\n"), delimiter + " " * spaced
        names = "".join(gap + _record("", {0: name}, delimiter, False) for name in missing.values())
        lines[end] = body + names + lines[end][len(body) :]
        places |= {name: place for place, name in enumerate(missing, len(header))}
    blank = delimiter * (len(header) + len(missing) - 1)
    records = [_record(blank, {places[fold(name)]: row[name] for name in row}, delimiter, spaced) for row in rows]
    return "".join(lines), records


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
