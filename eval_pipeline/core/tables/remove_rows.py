"""Taking rows out of a workbook or a Parquet file, so that none of their text stays in it."""

import html
import io
import posixpath
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.tables.csv_and_xlsx import layout_of_sheet
from eval_pipeline.core.tables.read_xlsx import read_grids


def parquet_without(path: Path, rows: Collection[int]) -> bytes:
    """The file's content without these rows, which count from 1."""
    with pq.ParquetFile(path) as file:
        table, codec = file.read(), file.metadata.row_group(0).column(0).compression
    # Slices, because `filter` does not take every type.
    gaps = pairwise([0, *sorted(rows), len(table) + 1])
    table = pa.concat_tables(table.slice(after, before - after - 1) for after, before in gaps)
    # A dictionary, at any depth, keeps the values that no row uses. Read back from plain values, it has none.
    plain, sink = io.BytesIO(), io.BytesIO()
    pq.write_table(table, plain, use_dictionary=False)
    pq.write_table(pq.ParquetFile(plain).read(), sink, compression=codec.replace("UNCOMPRESSED", "NONE"))
    return sink.getvalue()


def sheet_name(path: Path, expected: Sequence[str], named: str | None) -> str:
    """The sheet that the table reader takes."""
    rows = [row for _, row in layout_of_sheet(path, expected, "utf-8", named).read()]
    return next(name for name, grid in read_grids(path, named).items() if grid == rows)


def workbook_without(path: Path, rows: Mapping[str, Collection[int]]) -> bytes:
    """The rows of each sheet are emptied and not closed up, so formulas and formats elsewhere keep their meaning."""
    try:
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        for sheet, numbers in rows.items():
            _empty_rows(parts, _sheet_part(parts, sheet), set(numbers))
    except (zipfile.BadZipFile, KeyError, StopIteration, ValueError):
        raise PlainError(f"{shown(path)} is too unusual a workbook to edit. Save it again as .xlsx.") from None
    _drop_unused_strings(parts)
    _drop_calculation_order(parts)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(zipfile.ZipInfo(name), part, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _element(name: str) -> re.Pattern[bytes]:
    """A pattern for an XML element. Its groups are the tag with any prefix, the attributes and the content."""
    return re.compile(rb"<((?:\w+:)?%b)((?:\s[^<>]*?)?)(?:/>|>(.*?)</\1>)" % name.encode(), re.DOTALL)


_ROW, _CELL, _FORMULA, _VALUE, _STRING = map(_element, ("row", "c", "f", "v", "si"))


def _attribute(element: re.Match[bytes], name: str) -> str:
    match = re.search(rb"""\s(?:\w+:)?%b=(["'])(.*?)\1""" % name.encode(), element[2])
    return html.unescape(match[2].decode()) if match else ""


def _links_part(part: str) -> str:
    return posixpath.join(posixpath.dirname(part), "_rels", f"{posixpath.basename(part)}.rels")


def _linked_parts(parts: dict[str, bytes], part: str) -> dict[str, str]:
    """The parts that one refers to, by the id of the link."""
    links = _element("Relationship").finditer(parts.get(_links_part(part), b""))
    folder = "/" + posixpath.dirname(part)
    return {
        _attribute(link, "Id"): posixpath.normpath(posixpath.join(folder, _attribute(link, "Target")))[1:]
        for link in links
    }


def _sheet_part(parts: dict[str, bytes], sheet: str) -> str:
    book = next(name for name in _linked_parts(parts, "").values() if name.endswith("workbook.xml"))
    entry = next(element for element in _element("sheet").finditer(parts[book]) if _attribute(element, "name") == sheet)
    return _linked_parts(parts, book)[_attribute(entry, "id")]


def _cell_at(reference: str) -> tuple[str, int]:
    column = reference.rstrip("0123456789")
    return column, int(reference.removeprefix(column))


def _empty_rows(parts: dict[str, bytes], name: str, numbers: set[int]) -> None:
    moves: dict[str, int] = {}  # a cell that is merged downwards gives its value to the rows below it too

    def shorten(merge: re.Match[bytes]) -> bytes:
        first, _, last = _attribute(merge, "ref").partition(":")
        (column, top), (_, bottom) = _cell_at(first), _cell_at(last or first)
        if top not in numbers or not (below := next((n for n in range(top, bottom + 1) if n not in numbers), None)):
            return merge[0]
        moves[first] = below
        return b"" if last == f"{column}{below}" else merge[0].replace(first.encode(), f"{column}{below}".encode(), 1)

    sheet = _element("mergeCell").sub(shorten, parts[name])
    number, lost_formulas, moved = 0, set[str](), dict[str, bytes]()

    def empty(row: re.Match[bytes]) -> bytes:
        nonlocal number
        number = int(_attribute(row, "r") or number + 1)
        if number not in numbers:
            return _with_cells(row, {place: moved.pop(place) for place in list(moved) if _cell_at(place)[1] == number})
        for cell in _CELL.finditer(row[3] or b""):
            if (place := _attribute(cell, "r")) in moves:
                new = f"{_cell_at(place)[0]}{moves[place]}"
                moved[new] = _FORMULA.sub(b"", cell[0]).replace(place.encode(), new.encode(), 1)
        lost_formulas.update(_attribute(match, "si") for match in _FORMULA.finditer(row[3] or b"") if match[3])
        return b"<%b%b/>" % (row[1], row[2])

    sheet = _ROW.sub(empty, sheet)
    if lost_formulas := lost_formulas - {""}:  # cells that shared such a formula keep their values
        sheet = _FORMULA.sub(lambda match: b"" if _attribute(match, "si") in lost_formulas else match[0], sheet)

    def is_gone(element: re.Match[bytes]) -> bool:
        return all(_cell_at(end)[1] in numbers for end in _attribute(element, "ref").split(":"))

    links = {_attribute(match, "id") for match in _element("hyperlink").finditer(sheet) if is_gone(match)}
    sheet = _element("hyperlink").sub(lambda match: b"" if is_gone(match) else match[0], sheet)
    parts[name] = re.sub(rb"<((?:\w+:)?(?:hyperlinks|mergeCells))(?:\s[^<>]*)?>\s*</\1>", b"", sheet)
    for notes in (part for part in _linked_parts(parts, name).values() if "comment" in part.lower() and part in parts):
        parts[notes] = _element("(?:threadedC|c)omment").sub(
            lambda match: b"" if is_gone(match) else match[0], parts[notes]
        )
    if links := links - {""} - {_attribute(match, "id") for match in _element("hyperlink").finditer(sheet)}:
        listing = parts[_links_part(name)]
        parts[_links_part(name)] = _element("Relationship").sub(
            lambda match: b"" if _attribute(match, "Id") in links else match[0], listing
        )


def _with_cells(row: re.Match[bytes], cells: dict[str, bytes]) -> bytes:
    if not cells:
        return row[0]
    cells = {_attribute(cell, "r"): cell[0] for cell in _CELL.finditer(row[3] or b"")} | cells
    ordered = (cells[place] for place in sorted(cells, key=lambda place: (len(place), place)))
    return b"<%b%b>%b</%b>" % (row[1], row[2], b"".join(ordered), row[1])


def _drop_unused_strings(parts: dict[str, bytes]) -> None:
    """Blank the shared strings that no cell uses. Cells point to them by position, so none can be removed."""
    used = {
        int(value[3])
        for name, part in parts.items()
        if "sheets/" in name and name.endswith(".xml")
        for cell in _CELL.finditer(part)
        if _attribute(cell, "t") == "s" and (value := _VALUE.search(cell[3] or b"")) and value[3]
    }
    places = iter(range(2**32))

    def blank(text: re.Match[bytes]) -> bytes:
        return text[0] if next(places) in used else b"<%b><%bt/></%b>" % (text[1], text[1][:-2], text[1])

    for name in (name for name in parts if name.lower().endswith("sharedstrings.xml")):
        parts[name] = _STRING.sub(blank, parts[name])


def _drop_calculation_order(parts: dict[str, bytes]) -> None:
    """Delete calcChain.xml. Excel rebuilds it, but calls a workbook damaged if it lists a formula that is gone."""
    for name in list(parts):
        if name.endswith("calcChain.xml"):
            del parts[name]
        elif name.endswith((".rels", "[Content_Types].xml")):
            parts[name] = re.sub(rb"<[^<>]*calcChain[^<>]*/>", b"", parts[name])
