"""Finding many exact texts in files of any layout, however each file quotes and escapes them."""

import html
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.features.leakage.search.file_text import file_pieces

MIN_LENGTH = 12  # bytes; a shorter text is found everywhere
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
            yield from self._matches(file_pieces(file, path.name.lower(), path if content is None else None))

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
