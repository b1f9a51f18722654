"""Putting a case's files into a request: as content parts of chat messages in OpenAI's form, or as data URLs."""

import base64
import re
from typing import Any

from eval_pipeline.core.calls.providers.provider import Message, Part, UnsupportedError
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.file_types import HANDLE, PREFIX, media_type
from eval_pipeline.core.contracts.named_files import PART_SLOTS

_DATA_URL = re.compile(r"data:(image/[\w.+-]+|application/pdf|audio/(?:wav|mpeg));base64,")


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

    def _content(self, key: str) -> str:
        """A text file's text, or else a data URL."""
        content = self._files.read(key)
        return (
            content.decode() if _is_text(key) else f"data:{media_type(key)};base64,{base64.b64encode(content).decode()}"
        )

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
        if _kind(value):
            part = self.inlined(value)
            return self._set_aside(part) if _kind(part) else part
        if isinstance(value, dict):
            return {name: self.for_template(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.for_template, value))
        if isinstance(value, str) and _DATA_URL.match(value):
            return self._set_aside(_part_of(value))
        return self._content(key) if (key := self._key(value)) and _is_text(key) else value

    def _set_aside(self, part: Part) -> str:
        key = f"{hash_value(part)[:32]}.png"
        self._parts[key] = part
        return PREFIX + key

    def attach(self, messages: list[Message]) -> list[Message]:
        """The messages with a content part wherever a handle stands."""
        if not (self._parts or self._files.names):
            return messages
        sent = [one | {"content": self._attached(one["content"])} if one.get("content") else one for one in messages]
        for given, content in ((one, new.get("content")) for one, new in zip(messages, sent, strict=True)):
            if (
                given["role"] in ("system", "developer")
                and isinstance(given["content"], str)
                and isinstance(content, list)
            ):
                raise UnsupportedError("a system prompt takes only text, so show the file in `prompt` instead")
        return sent

    def _attached(self, content: Any) -> Any:
        if isinstance(content, str):
            parts = self._split(content)
            return parts if any(map(_kind, parts)) else "".join(part["text"] for part in parts)
        if not isinstance(content, list):
            return content
        texts = (item.get("text") if isinstance(item, dict) else item for item in content)
        return [
            part
            for item, text in zip(content, texts, strict=True)
            for part in (self._split(text) if isinstance(text, str) and PREFIX in text else [self.inlined(item)])
        ]

    def _split(self, text: str) -> list[Part]:
        """A file goes where its handle is. One inside JSON would cut that in two, so it goes first, under a number."""
        numbers: dict[str, int] = {}
        pieces: list[Part | str] = [""]
        between = HANDLE.split(text)
        for before, key, after in zip(between[::2], between[1::2], between[2::2], strict=False):
            is_quoted = before.endswith('"') and after.startswith('"')
            pieces[-1] = f"{pieces[-1]}{before}"
            if key not in self._parts and key not in self._files.names:
                pieces[-1] = f"{pieces[-1]}{PREFIX}{key}"
            elif _is_text(key):
                content = self._content(key)
                pieces[-1] = f"{pieces[-1]}{cells.encode_value(content)[1:-1] if is_quoted else content}"
            elif is_quoted:
                pieces[-1] = f"{pieces[-1]}[file {numbers.setdefault(key, len(numbers) + 1)}]"
            else:
                pieces += [self._part(key), ""]
        pieces[-1] = f"{pieces[-1]}{between[-1]}"
        first = [piece for key, number in numbers.items() for piece in (f"[file {number}]", self._part(key))]
        # Some servers refuse a part that is blank.
        kept = [piece for piece in (*first, *pieces) if not isinstance(piece, str) or piece.strip()] or pieces
        return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in kept]

    def _part(self, key: str) -> Part:
        return self._parts.get(key) or _part_of(self._content(key))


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
