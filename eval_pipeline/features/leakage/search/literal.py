"""Finding many exact texts in files of any layout, however each file quotes and escapes them."""

import codecs
import gzip
import html
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.archives import opened_zip
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.tables.read_xlsx import read_grids

MIN_LENGTH = 12  # bytes; a shorter text is found everywhere
_CHUNK = 2**20
_MAX_UNPACKED = 2**30  # bytes of one packed file
_ESCAPE = re.compile(r"\\+u(d[89ab][0-9a-f]{2})\\+u(d[c-f][0-9a-f]{2})|\\+u([0-9a-f]{4})", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:amp;)*(?:lt|gt|quot|apos|amp|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
# A key and a line break in JSON. Apart, each starts with one known byte, which `re` finds much sooner.
_KEY, _BREAK = re.compile(rb'"[\w-]{1,40}+[\\"]++:'), re.compile(rb"\\[nrt]")
_SEPARATORS = bytes.maketrans(b"\"',;|\\{}[]/\0\t\n\v\f\r", b" " * 17).lower()  # also lowers capitals
_BETWEEN_WORDS = rb'(?:\W|\\[nrt]|"[\w-]+[\\"]+:)+'  # all that `plain` may turn into a space, and more
_FEW_TEXTS = 20
_MIX = np.uint64(0x9E3779B97F4A7C15)


def plain(text: str) -> bytes:
    """Strip the quoting and escapes by which JSON, CSV and XML differ, so that a row reads the same in each."""
    return _without_layout(_without_escapes(text))


def _without_escapes(text: str) -> bytes:
    if "\\" in text and "\\u" in text:  # one character is ruled out much sooner than two
        text = _ESCAPE.sub(_unescaped, text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(re.sub("^&(amp;)+(?=.)", "&", entity[0])), text)
    return unicodedata.normalize("NFKC", text).encode(errors="replace")


def _without_layout(text: bytes) -> bytes:
    text = _BREAK.sub(b" ", _KEY.sub(b" ", text)).translate(_SEPARATORS)
    if len(text) < 1000:
        return b" ".join(text.split())
    codes = np.frombuffer(text, np.uint8)  # the same, without an object for each word
    filled = codes != ord(" ")
    return bytes(codes[filled | np.roll(filled, 1)]).strip()


def _unescaped(escape: re.Match[str]) -> str:
    return bytes.fromhex("".join(filter(None, escape.groups()))).decode("utf-16-be", "replace")


class _BloomFilter:
    """Passes each of its numbers, and at most about one in 64 of all others."""

    def __init__(self, numbers: NDArray[np.uint64]) -> None:
        bits = (len(numbers) + 1).bit_length() + 6
        self._shift, self._marks = np.uint64(64 - bits), np.zeros(2**bits, np.bool_)
        self._marks[(numbers * _MIX) >> self._shift] = True

    def passes(self, numbers: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return self._marks.take(((numbers * _MIX) >> self._shift).view(np.int64))


class TextSearch:
    """A search for many texts at once. Its time grows with the size of the files, and hardly with the texts."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        """Each of `texts` comes from `plain`."""
        self.texts = {text for text in texts if len(text) >= MIN_LENGTH}
        heads = np.frombuffer(b"".join(text[:8] for text in self.texts), "<u8")
        tails = np.frombuffer(b"".join(text[-8:] for text in self.texts), "<u8")
        lengths = np.fromiter(map(len, self.texts), np.uint64, len(self.texts))
        self._longest = int(lengths.max(initial=0))
        self._is_first_byte = np.isin(np.arange(256), heads & 255).tobytes()
        self._starts, self._shapes = _BloomFilter(heads), _BloomFilter(_shape(heads, tails, lengths))
        pairs = np.unique(np.column_stack([heads, lengths]), axis=0)
        self._heads, self._lengths = np.ascontiguousarray(pairs[:, 0]), pairs[:, 1].astype(np.int64)
        self._openings = b"|".join(map(_opening, self.texts)).decode() if len(self.texts) <= _FEW_TEXTS else ""

    def in_file(self, path: Path, content: bytes | None = None) -> Iterator[bytes]:
        """The texts that a file holds, as they are met. `content` stands in for what is on disk."""
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            yield from self._matches(_pieces(file, path.name.lower(), path if content is None else None))

    def in_pieces(self, pieces: Iterable[str]) -> set[bytes]:
        return set(self._matches(pieces))

    def _matches(self, pieces: Iterable[str]) -> Iterator[bytes]:
        """A text may run on from one piece into the next."""
        tail = ""
        for piece in pieces if self.texts else ():
            text = tail + piece
            if self._may_hold(content := _without_escapes(text)):
                yield from self._scan(_without_layout(content))
            tail = text[-8 * self._longest :]  # escapes and keys make a text several times as long
            tail = re.sub(r"^\w{1,99}", "", tail) if len(tail) < len(text) else tail

    def _may_hold(self, content: bytes) -> bool:
        """A few texts are ruled out of most pieces by one pattern, in a tenth of the time that a scan takes."""
        piece = pa.scalar(content, pa.large_binary())
        return not self._openings or bool(pc.match_substring_regex(piece, self._openings, ignore_case=True).as_py())

    def _scan(self, text: bytes) -> Iterator[bytes]:
        """The texts that occur as whole words. Filters on start, end and length leave few places to compare."""
        if len(text) < MIN_LENGTH:
            return
        codes = np.frombuffer(text, np.uint8)
        in_word = (codes - ord("0") < 10) | (codes - ord("a") < 26)  # a lower code wraps around
        is_edge = np.concatenate([[True], ~(in_word[1:] & in_word[:-1]), [True]])
        words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
        starts = np.flatnonzero(is_edge[: len(words)] & np.frombuffer(text[:-7].translate(self._is_first_byte), bool))
        starts = starts[self._starts.passes(words[starts])]
        first, last = (np.searchsorted(self._heads, words[starts], side) for side in ("left", "right"))
        while (active := first < last).any():  # one more of the lengths that go with each start
            starts, first, last = starts[active], first[active], last[active]
            ends = starts + self._lengths[first]
            fits = (ends <= len(text)) & is_edge[np.minimum(ends, len(text))]
            begin, end = starts[fits], ends[fits]
            known = self._shapes.passes(_shape(words[begin], words[end - 8], (end - begin).astype(np.uint64)))
            spans = zip(begin[known].tolist(), end[known].tolist(), strict=True)
            yield from self.texts.intersection(text[a:b] for a, b in spans)
            first = first + 1


def _opening(text: bytes) -> bytes:
    """A pattern for the first words of a text, in any layout."""
    return _BETWEEN_WORDS.join(re.findall(rb"\w+", text[:120]))


def _shape(heads: NDArray[np.uint64], tails: NDArray[np.uint64], lengths: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return (heads * _MIX + tails) * _MIX + lengths


def _pieces(file: IO[bytes], name: str, path: Path | None) -> Iterator[str]:
    """A file's text. One that is not what its first bytes say is read as plain text."""
    start = file.read(4)
    file.seek(0)
    with suppress(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, pa.ArrowException):
        if start == b"PAR1":
            for batch in pq.ParquetFile(file).iter_batches(1000):
                spaced = [piece for column in batch.columns for piece in (" ", _as_text(column))]
                yield str(cells.content(cells.join(*spaced[1:], "\n")), "utf-8", "replace") if spaced else "\n"
            return
        if start.startswith(b"\x1f\x8b"):
            yield from _decoded(gzip.GzipFile(fileobj=file), _MAX_UNPACKED)
            return
        if start == b"PK\x03\x04":
            with suppress(EvalError):  # only read as a table are a row's cells side by side
                for grid in read_grids(path, None).values() if path and name.endswith(".xlsx") else ():
                    yield from _chunks("\n".join(map(" ".join, grid)) + "\n")
            with opened_zip(path) if path else zipfile.ZipFile(file) as archive:
                yield from _members(archive, markup=name.endswith((".xlsx", ".ods", ".docx")))
            return
    file.seek(0)
    yield from _decoded(file)


def _as_text(column: pa.Array) -> pa.Array:
    """Each cell as `str` writes it, apart from capitals."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind in (pa.string(), cells.TEXT, pa.bool_()) or pa.types.is_integer(kind):
        return column.cast(cells.TEXT).fill_null("None")
    return cells.texts(list(map(str, column.to_pylist())))


def _members(archive: zipfile.ZipFile, *, markup: bool) -> Iterator[str]:
    budget = _MAX_UNPACKED
    for member in archive.infolist():
        if (budget := budget - member.file_size) < 0:
            return
        with archive.open(member) as file:
            if member.filename.endswith(".parquet"):
                yield from _pieces(io.BytesIO(file.read()), member.filename, None)
            elif markup:  # a cell's text may be in several runs of formatting
                text = re.sub(r"</(?:si|c|w:p|text:p)>|_x000D_", " ", "".join(_decoded(file)))
                yield from _chunks(re.sub(r"<[^<>]*>", "", text))
            else:
                yield from _decoded(file)
        yield "\n"


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find(" ", start + _CHUNK) + 1 or len(text)
        yield text[start:end]
        start = end


def _decoded(file: IO[bytes] | gzip.GzipFile, limit: float = float("inf")) -> Iterator[str]:
    """As UTF-8, as UTF-16 where it is marked so, or else as Windows saves Western text."""
    chunk = file.read(_CHUNK)
    if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        while chunk and (limit := limit - len(chunk)) > 0:
            yield decoder.decode(chunk)
            chunk = file.read(_CHUNK)
        return
    while chunk and (limit := limit - len(chunk)) > 0:
        chunk += file.readline(_CHUNK)
        try:
            yield chunk.decode()
        except UnicodeError:
            yield chunk.decode(errors="replace")
            yield "\n" + chunk.decode("cp1252", "replace")
        chunk = file.read(_CHUNK)


def column_pieces(column: pa.Array) -> Iterator[str]:
    """A column of text or JSON, for `in_pieces`. No text runs on from one cell into the next."""
    for batch in cells.batches(column.drop_null()):
        yield from _chunks(str(cells.content(cells.join(batch, " \x01 ")), "utf-8"))
