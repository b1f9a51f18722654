"""The types of file that a case may hold, and the handle that stands for one in its cells.

A file's key is the hash of its content and the suffix of its type. Its handle is `$file:KEY`. So whatever hashes or
compares a cell covers the file's content, and not its name.
"""

import base64
import re
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_bytes

PREFIX = "$file:"
# By suffix: the media type, and how the content starts.
_BINARY = {
    "png": ("image/png", rb"\x89PNG\r\n"),
    "jpg": ("image/jpeg", rb"\xff\xd8\xff"),
    "gif": ("image/gif", rb"GIF8[79]a"),
    "webp": ("image/webp", rb"RIFF....WEBP"),
    "pdf": ("application/pdf", rb"%PDF-"),
    "wav": ("audio/wav", rb"RIFF....WAVE"),
    "mp3": ("audio/mpeg", rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"),
}
_TEXT = ("txt", "md", "csv", "tsv", "json", "jsonl", "xml", "html")
SUPPORTED = f"PNG, JPEG, GIF, WebP, PDF, WAV, MP3, or UTF-8 text named {', '.join('.' + name for name in _TEXT)}"
KEY = rf"[0-9a-f]{{32}}\.(?:{'|'.join(sorted([*_BINARY, *_TEXT], key=len, reverse=True))})"
HANDLE = re.compile(rf"\$file:({KEY})")


def media_type(key: str) -> str:
    return _BINARY.get(key.partition(".")[2], ("text/plain",))[0]


def data_url(key: str, content: bytes) -> str:
    return f"data:{media_type(key)};base64,{base64.b64encode(content).decode()}"


def replace_handles(cell: str, text_for: Callable[[str], str]) -> str:
    """A JSON cell with a text in place of each handle. `text_for` takes the file's key."""
    return HANDLE.sub(lambda handle: cells.encode_value(text_for(handle[1]))[1:-1], cell)


def identify(path: Path) -> tuple[str, bytes] | None:
    """A file's key and content, or None for another type. Text gets LF line ends, whatever a checkout did to it."""
    content = path.read_bytes()
    suffix = next((suffix for suffix, (_, start) in _BINARY.items() if re.match(start, content, re.DOTALL)), None)
    if suffix is None:
        if (suffix := path.suffix[1:].lower()) not in _TEXT or b"\0" in content:
            return None
        try:
            content = content.decode("utf-8-sig").replace("\r\n", "\n").encode()
        except UnicodeError:
            return None
    return f"{hash_bytes(content)[:32]}.{suffix}", content


def keys_in(*columns: pa.Array) -> list[str]:
    """The key of each file in these columns of cells, once."""
    holders = (pc.unique(column.filter(pc.match_substring(column, PREFIX))) for column in columns)
    texts = (str(cells.content(batch), "utf-8") for column in holders for batch in cells.batches(column))
    return list(dict.fromkeys(key for text in texts for key in HANDLE.findall(text)))
