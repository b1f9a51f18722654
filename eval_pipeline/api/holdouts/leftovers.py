"""A last look, after an erasure, through the files that no setting names."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.api.project import Project
from eval_pipeline.records import cells

TELLING = 12  # characters; a shorter text is found everywhere
_MOST_UNPACKED = 2**28  # bytes of one part of a workbook


def leftovers(project: Project, inputs: list[Any], others: list[pa.Array]) -> list[Path]:
    """The files that hold these inputs. Text that the `others` have too is not this case's own."""
    own = {
        text
        for text in _strings(inputs)
        if len(text) >= TELLING
        and not any(pc.any(pc.match_substring(column, cells.encode_value(text)[1:-1])).as_py() for column in others)
    }
    needles = {spelling.encode() for text in own for spelling in _spellings(text)}
    folders = (project.datasets, project.local_folder, project.sealed_folder) if needles else ()
    files = {path for folder in folders for path in folder.rglob("*") if path.suffix != ".parquet" and path.is_file()}
    return sorted(path for path in files if any(needle in part for part in _parts(path) for needle in needles))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(part)


def _spellings(text: str) -> Iterable[str]:
    """As it is, and in JSON, CSV and XML."""
    return text, json.dumps(text)[1:-1], cells.encode_value(text)[1:-1], text.replace('"', '""'), escape(text, False)


def _parts(path: Path) -> Iterator[bytes]:
    with suppress(OSError, zipfile.BadZipFile):
        if path.suffix.lower() != ".xlsx":
            yield path.read_bytes()
            return
        with zipfile.ZipFile(path) as book:
            yield from (book.read(part) for part in book.infolist() if part.file_size <= _MOST_UNPACKED)
