"""Escaping users' text for a terminal, Markdown or a shell, so that it is never taken for markup or a command."""

import re
import shlex
from collections.abc import Iterable

# An underscore between letters or digits has no meaning in Markdown, and ids are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def clipped(text: str, most: int) -> str:
    """The text on one line of at most `most` characters."""
    line = " ".join(text.split())
    return line if len(line) <= most else line[: most - 1] + "…"


def markdown(text: str) -> str:
    text = re.sub(r"(?<!\w)@(?=\w)", "@\u200b", text)  # in a pull request, @name would notify someone
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), printable(" ".join(text.split())))


def argument(text: str) -> str:
    """The text as one word of a command that the user may paste."""
    return shlex.quote(text)


def as_list(names: str | Iterable[str]) -> list[str]:
    """For a verb's parameter that takes one name or several."""
    return [names] if isinstance(names, str) else list(names)
