"""Changing single rows of the draft's case file in place. Every other line keeps its bytes."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import shown
from eval_pipeline.records.sheets import DELIMITERS, HEADER_WITHIN, fold

Edits = dict[int, dict[str, Any] | None]  # by row number: the new values by column, or None to drop the row


def edited(path: Path, edits: Edits, id_column: str, encoding: str | None) -> bytes:
    suffix, codec = path.suffix.lower(), encoding or "utf-8"
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv"):
        raise EvalError(f"{shown(path)} is not a text file. Edit it yourself, and freeze with --case 'ID=the reason'.")
    text = path.read_bytes().decode(codec)
    mark, text = ("\ufeff", text[1:]) if text.startswith("\ufeff") else ("", text)
    lines = io.StringIO(text, newline="").readlines()
    if suffix == ".json":
        document = json.loads(text)
        rows = document if isinstance(document, list) else next(v for v in document.values() if isinstance(v, list))
        rows[:] = [_merged(row, change) for n, row in enumerate(rows, 1) if (change := edits.get(n, {})) is not None]
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    elif suffix in (".csv", ".tsv"):
        text = "".join(_sheet(lines, edits, id_column))
    else:
        for number, change in edits.items():
            line = lines[number - 1]
            row = change and json.dumps(_merged(json.loads(line), change), ensure_ascii=False) + _ending(line)
            lines[number - 1] = row or ""
        text = "".join(lines)
    try:
        return (mark + text).encode(codec)
    except UnicodeError:
        raise EvalError(f"{shown(path)} is in {codec}, which cannot hold the new text. Save it as UTF-8.") from None


def _merged(row: dict[str, Any], change: dict[str, Any]) -> dict[str, Any]:
    spelling = {fold(key): key for key in row}
    return row | {spelling.get(fold(name), name): value for name, value in change.items()}


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _sheet(lines: list[str], edits: Edits, id_column: str) -> Iterator[str]:
    headers = (
        (delimiter, list(map(fold, row)))
        for delimiter in DELIMITERS
        for row in csv.reader(lines[:HEADER_WITHIN], delimiter=delimiter)
        if len(row) > 1
    )
    delimiter, header = next(found for found in headers if fold(id_column) in found[1])
    reader, start = csv.reader(lines, delimiter=delimiter), 0
    for number, row in enumerate(reader, 1):
        record, start = "".join(lines[start : reader.line_num]), reader.line_num
        if number not in edits:
            yield record
        elif change := edits[number]:
            row += [""] * (len(header) - len(row))
            for name, value in change.items():
                row[header.index(fold(name))] = cells.text_of(value)
            buffer = io.StringIO()
            csv.writer(buffer, delimiter=delimiter).writerow(row)
            yield buffer.getvalue().removesuffix("\r\n") + _ending(record)
