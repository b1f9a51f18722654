"""Columns of users' values.

An input, reference or output can be any JSON value, so each is kept as one cell of canonical JSON text: sorted keys,
no spaces. Equal values are then equal text, which Arrow compares, hashes and stores without a Python object per case.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from json.encoder import encode_basestring
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TEXT = pa.large_string()
NULL = "null"
EMPTY = '""'
BATCH_ROWS = 50_000
_encode_lines = msgspec.json.Encoder().encode_lines
_canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=msgspec.to_builtins
).encode


def encode_value(value: object) -> str:
    if value is None:
        return NULL
    try:
        return _canonical(value)
    except ValueError:  # pandas writes NaN for an empty cell, and JSON has no such number
        return _canonical(msgspec.json.decode(msgspec.json.encode(value)))


def text_of(value: object) -> str:
    """A value as a grader of text reads it."""
    return value if isinstance(value, str) else encode_value(value)


def texts(values: Sequence[str | bytes | None]) -> pa.Array:
    return pa.array(values, TEXT)


def filled(text: str | None, length: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, TEXT), length)


def encode(values: Sequence[Any]) -> pa.Array:
    """Python values as a column of JSON cells."""
    # For these types msgspec writes what `encode_value` does, and a whole column in one call.
    if not values or not set(map(type, values)) <= {str, int, bool, type(None)}:
        return texts([encode_basestring(value) if type(value) is str else encode_value(value) for value in values])
    lines = _encode_lines(values)
    ends = np.concatenate([[0], np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1])
    return _trimmed(pa.Array.from_buffers(TEXT, len(values), [None, pa.py_buffer(ends), pa.py_buffer(lines)]), 0)


def _trimmed(column: pa.Array, start: int) -> pa.Array:
    """Each text from the byte at `start` on, without its last byte."""
    return pc.binary_slice(column.view(pa.large_binary()), start, -1).view(TEXT)


def decode(column: pa.Array) -> list[Any]:
    """A column of JSON cells as Python values."""
    values: list[Any] = msgspec.json.decode(b"".join([b"[", content(join(column, ","))[:-1], b"]"]))
    return values


def each_value(column: pa.Array, rows: int = BATCH_ROWS) -> Iterator[Any]:
    """Like `decode`, with only so many values in memory at once."""
    return chain.from_iterable(map(decode, batches(column, rows)))


def map_values(column: pa.Array, function: Callable[[Any], Any]) -> pa.Array:
    return concat([encode(list(map(function, decode(batch)))) for batch in batches(column)])


def map_where(column: pa.Array, where: pa.Array | NDArray[np.bool_], function: Callable[[Any], Any]) -> pa.Array:
    """The column with `function` applied to the values of some cells. The others are not decoded."""
    if not len(chosen := column.filter(where)):
        return column
    return pc.replace_with_mask(column, where, map_values(chosen, function))


def as_text(column: pa.Array) -> pa.Array:
    """Cells as plain text: strings unquoted, other values as their JSON, null as the empty string."""
    plain = pc.and_not(pc.starts_with(column, '"'), pc.match_substring(column, "\\"))
    if not len(rest := column.filter(others := pc.invert(plain))):
        return _trimmed(column, 1)
    decoded = concat([texts(["" if v is None else text_of(v) for v in decode(batch)]) for batch in batches(rest)])
    return pc.replace_with_mask(_trimmed(pc.if_else(plain, column, pa.scalar(EMPTY, TEXT)), 1), others, decoded)


def stripped_text(column: pa.Array) -> pa.Array:
    """Like `as_text`, without spaces at either end."""
    return pc.utf8_trim_whitespace(as_text(column))


def quote_scalars(column: pa.Array) -> pa.Array:
    """Turn numbers and booleans into strings, which is all that a CSV file can say of them."""
    scalar = pc.match_substring_regex(column, "^[-0-9tf]")
    return pc.if_else(scalar, join('"', column, '"'), column) if pc.any(scalar).as_py() else column


def is_empty(column: pa.Array) -> NDArray[np.bool_]:
    return mask(pc.or_(pc.equal(column, NULL), pc.equal(column, EMPTY)))


def objects(columns: dict[str, pa.Array], length: int, *, skip_empty: bool = False) -> pa.Array:
    """A JSON object per row, with a key per column."""
    members = []
    for name in sorted(columns):
        member = join(f",{encode_basestring(name)}:", columns[name])
        members.append(pc.if_else(is_empty(columns[name]), pa.scalar("", TEXT), member) if skip_empty else member)
    body = join(filled("", length), *members).cast(pa.large_binary())
    return join("{", pc.binary_replace_slice(body, 0, 1, b"").view(TEXT), "}")


def join(*pieces: pa.Array | str) -> pa.Array:
    """Concatenate row by row."""
    return pc.binary_join_element_wise(*(pa.scalar(p, TEXT) if isinstance(p, str) else p for p in (*pieces, "")))


def content(column: pa.Array) -> memoryview:
    """All the text of a column, end to end, without a copy."""
    if not len(column):
        return memoryview(b"")
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int64)
    return memoryview(data)[ends[column.offset] : ends[column.offset + len(column)]]


def batches(column: pa.Array, rows: int = BATCH_ROWS) -> Iterator[pa.Array]:
    for start in range(0, len(column), rows):
        yield column.slice(start, rows)


def concat(columns: Sequence[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    return pa.concat_arrays(columns) if columns else texts([])


def column_of(table: pa.Table, name: str) -> pa.Array:
    chunks = [chunk for chunk in table[name].chunks if len(chunk)]
    return chunks[0] if len(chunks) == 1 else table[name].combine_chunks()


def mask(column: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(column.to_numpy(zero_copy_only=False), dtype=np.bool_)


def is_in(column: pa.Array, values: pa.Array | Iterable[str]) -> NDArray[np.bool_]:
    return mask(pc.is_in(column, values if isinstance(values, pa.Array | pa.ChunkedArray) else texts(list(values))))


def positions(keys: pa.Array, within: pa.Array) -> NDArray[np.int64]:
    """The position of each key in `within`, whose values are unique, or -1 if it is absent."""
    if not len(keys) or keys.equals(within):
        return np.arange(len(keys))
    return np.array(pc.index_in(keys, value_set=within).fill_null(-1), dtype=np.int64)


def first_repeat(keys: pa.Array) -> tuple[int, int] | None:
    """The two positions of the first key that occurs twice, or None."""
    codes = np.asarray(pc.dictionary_encode(keys).indices)
    # Codes count up from 0 until a key repeats, and that key's code is the position of its first occurrence.
    again = np.flatnonzero(codes != np.arange(len(codes)))
    return (int(codes[again[0]]), int(again[0])) if len(again) else None


def quote(column: pa.Array) -> pa.Array:
    """Plain text as JSON cells."""
    codes = np.frombuffer(content(column), np.uint8)
    special = codes[(codes < 0x20) | (codes == ord('"')) | (codes == ord("\\"))]
    for code in np.flatnonzero(np.bincount(special))[::-1]:  # the backslash first
        column = pc.replace_substring(column, chr(code), encode_basestring(chr(code))[1:-1])
    return join('"', column, '"')


def matches(column: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return mask(pc.match_substring_regex(column, pattern))


def matches_anywhere(column: pa.Array, pattern: str) -> bool:
    """Whether the column's text, end to end, has a match. This is ten times as quick as asking each short cell."""
    text = content(column)
    whole = pa.Array.from_buffers(TEXT, 1, [None, pa.py_buffer(np.array([0, len(text)], np.int64)), pa.py_buffer(text)])
    return bool(matches(whole, pattern)[0])


def sort_order(keys: pa.Array) -> NDArray[np.int64]:
    """The positions that sort the keys by their bytes. Equal keys keep their order."""
    return np.arange(len(keys)) if is_ascending(keys) else np.asarray(pc.sort_indices(keys), np.int64)


def is_ascending(keys: pa.Array) -> bool:
    return bool(pc.all(pc.less(keys[:-1], keys[1:]), min_count=0).as_py())


decode_value = msgspec.json.Decoder().decode
