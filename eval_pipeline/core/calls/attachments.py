"""Putting a case's files into a request: as content parts of chat messages in OpenAI's form, or as data URLs."""

import re
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.providers.provider import Message, Part
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.file_types import HANDLE, PREFIX, data_url, media_type
from eval_pipeline.core.contracts.find_case_files import PART_SLOTS

_DATA_URL = re.compile(r"data:(image/[\w.+-]+|application/pdf|audio/(?:wav|mpeg));base64,")


def holds_inline_file(values: pa.Array) -> pa.Array:
    """Which of these JSON cells have a data URL or a file's content part, which `for_template` sets aside."""
    pattern = f'"{_DATA_URL.pattern}|"type":"(?:{"|".join(PART_SLOTS)})"'
    return pc.match_substring_regex(values, pattern).fill_null(False)


def _part_of(url: str) -> Part:
    """The content part for a data URL. It gives no real name, since a name is no part of the case."""
    head, _, data = url.partition(",")
    if head.startswith("data:image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if head.startswith("data:audio/"):
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav" if "wav" in head else "mp3"}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}


def _is_text(key: str) -> bool:
    return media_type(key) == "text/plain"


def _kind(value: Any) -> str | None:
    """The type of a content part that holds a file."""
    kind = value.get("type") if isinstance(value, dict) else None
    return kind if isinstance(kind, str) and kind in PART_SLOTS and kind in value else None


class Attachments:
    """The files of one request. Fill templates in with `for_template`, and pass the messages through `attach`."""

    def __init__(self, files: CaseFiles) -> None:
        self._files = files
        self._parts: dict[str, Part] = {}  # those that were set aside, by key
        self._labels: dict[str, str] = {}
        self._waiting: list[Part | str] = []  # labels and their files, for the user's next message

    def _content(self, key: str) -> str:
        """A text file's text, or else a data URL."""
        content = self._files.read(key)
        return content.decode() if _is_text(key) else data_url(key, content)

    def _key(self, value: Any) -> str | None:
        """The key of the suite's file that this value is the handle of."""
        handle = HANDLE.fullmatch(value) if isinstance(value, str) else None
        return handle[1] if handle and handle[1] in self._files.names else None

    def inlined(self, value: Any) -> Any:
        """The value with each file's content in place of its handle."""
        if not self._files.names:
            return value
        if (kind := _kind(value)) and isinstance(given := value[kind], dict):
            if not (key := self._key(given.get(PART_SLOTS[kind]))):
                return value
            if _is_text(key):
                return {"type": "text", "text": self._content(key)}
            part = _part_of(self._content(key))
            return value | {kind: given | part[kind]} if kind in part else part
        if isinstance(value, dict):
            return {name: self.inlined(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.inlined, value))
        return self._content(key) if (key := self._key(value)) else value

    def for_template(self, value: Any) -> Any:
        """The value with a text file's text, and a handle for any other file, even one that it holds as base64."""
        if isinstance(value, str):
            if _DATA_URL.match(value):
                return self._set_aside(_part_of(value))
            return self._content(key) if self._files.names and (key := self._key(value)) and _is_text(key) else value
        if _kind(value):
            part = self.inlined(value)
            return self._set_aside(part) if _kind(part) else part
        if isinstance(value, dict):
            return {name: self.for_template(item) for name, item in value.items()}
        return list(map(self.for_template, value)) if isinstance(value, list) else value

    def _set_aside(self, part: Part) -> str:
        key = f"{hash_value(part)[:32]}.png"
        self._parts[key] = part
        return PREFIX + key

    def attach(self, messages: list[Message]) -> list[Message]:
        """The messages with content parts for their handles.

        Only a user's message can hold a file. One that stands in another, or inside JSON, which it would cut in two,
        gets a number there. It then goes at the start of the user's next message.
        """
        if not (self._parts or self._files.names):
            return messages
        sent = []
        for message in messages:
            content, is_users = message.get("content"), message["role"] == "user"
            if not isinstance(content, str | list):
                sent.append(message)
                continue
            items = content if isinstance(content, list) else [content]
            pieces = [piece for item in items for piece in self._pieces(item, in_place=is_users)]
            if is_users:
                pieces, self._waiting = [*self._waiting, *pieces], []
            is_text = isinstance(content, str) and all(isinstance(piece, str) for piece in pieces)
            sent.append(message | {"content": "".join(map(str, pieces)) if is_text else _as_parts(pieces)})
        return sent

    def _pieces(self, item: Any, *, in_place: bool) -> list[Part | str]:
        text = item.get("text") if isinstance(item, dict) else item
        if not (isinstance(text, str) and PREFIX in text):
            return [self.inlined(item)]
        first, *rest = HANDLE.split(text)
        pieces: list[Part | str] = [first]
        for key, after in zip(rest[::2], rest[1::2], strict=True):
            is_quoted = str(pieces[-1]).endswith('"') and after.startswith('"')
            pieces += [self._piece(key, is_quoted=is_quoted, in_place=in_place), after]
        return pieces

    def _piece(self, key: str, *, is_quoted: bool, in_place: bool) -> Part | str:
        if key not in self._parts and key not in self._files.names:
            return PREFIX + key
        if _is_text(key):
            return cells.encode_value(self._content(key))[1:-1] if is_quoted else self._content(key)
        if key not in self._labels:
            if in_place and not is_quoted:
                return self._part(key)
            self._labels[key] = f"[file {len(self._labels) + 1}]"
            self._waiting += [self._labels[key], self._part(key)]
        return self._labels[key]

    def _part(self, key: str) -> Part:
        return self._parts.get(key) or _part_of(self._content(key))


def _as_parts(pieces: list[Part | str]) -> list[Part]:
    """Neighbouring texts become one part, unless that is blank, which some servers refuse."""
    parts: list[Any] = []
    for is_text, group in groupby(pieces, lambda piece: isinstance(piece, str)):
        if not is_text:
            parts += group
        elif (text := "".join(map(str, group))).strip():
            parts.append({"type": "text", "text": text})
    return parts


def as_prompt(value: Any) -> str:
    """An input as the text of one message: first its files, then the rest."""
    text = cells.text_of(value)
    if PREFIX not in text or isinstance(value, str):
        return text
    fields = value if isinstance(value, dict) else {"": value}
    lists = {name: field if isinstance(field, list) else [field] for name, field in fields.items()}
    files = {name: items for name, items in lists.items() if all(HANDLE.fullmatch(str(item)) for item in items)}
    rest = {name: field for name, field in fields.items() if name not in files and field != ""}
    if len(files) != 1 or len(rest) > 1:  # the fields' names tell them apart
        return text
    return "\n\n".join([*next(iter(files.values())), *map(cells.text_of, rest.values())])
