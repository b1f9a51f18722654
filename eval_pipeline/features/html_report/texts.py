"""Users' texts as the page shows them: cut to a length, and with the differences that the eye would miss named."""

import json
import re
import unicodedata
from os.path import commonprefix
from typing import Any

from markupsafe import Markup, escape

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import clipped, printable
from eval_pipeline.core.common.transcripts import Step, quoted_steps, transcript_text
from eval_pipeline.core.render.values import readable

# Joiners and direction marks are not among these, since Persian, Hindi and emoji need them.
_NEVER_SEEN = re.compile("[\u00ad\u200b\u2060-\u2064\ufeff\U000e0001]")
_BLANK = re.compile("[\\s\u00ad\u034f\u061c\u180e\u200b-\u200f\u2060-\u2064\ufe00-\ufe0f\ufeff\U000e0000-\U000e007f]+")
# Cyrillic and Greek letters that are drawn like Latin ones.
_TWINS = str.maketrans("аеорсхуіАВЕКМНОРСТХοΑΒΕΖΗΙΚΜΝΟΡΤΧ", "aeopcxyiABEKMHOPCTXoABEZHIKMNOPTX")  # noqa: RUF001
_CONTROL_NAMES = {"\n": "line feed", "\r": "carriage return", "\t": "tab"}
_AFTER_SEPARATOR = re.compile(r"(?<=[_=/])(?=.)")


def visible(text: str) -> str:
    """Any line end becomes a line break, and characters that would reorder the text or go unseen are spelled out."""
    return printable(_NEVER_SEEN.sub(lambda match: _named(match[0]), text.replace("\r\n", "\n").replace("\r", "\n")))


def _named(character: str) -> str:
    called = _CONTROL_NAMES.get(character) or unicodedata.name(character, f"U+{ord(character):04X}").lower()
    return f"⟨{called}⟩"


def _appearance(text: str) -> str:
    return _BLANK.sub("", unicodedata.normalize("NFKC", text)).translate(_TWINS)


def told_apart(one: str, other: str) -> tuple[str, str]:
    """The two texts, and where they differ but look alike, with the characters that differ named."""
    shorter, longer = sorted(map(len, (one, other)))
    if isinstance(one, Conversation) or isinstance(other, Conversation):
        return one, other
    if one == other or longer > 2 * shorter + 50 or _appearance(one) != _appearance(other):
        return one, other
    start = len(commonprefix([one, other]))  # noqa: RUF071
    end = len(commonprefix([one[start:][::-1], other[start:][::-1]]))  # noqa: RUF071

    def spelled(text: str) -> str:
        middle = re.sub(r"[^!-~]", lambda match: _named(match[0]), text[start : len(text) - end][:20])
        return text[:start] + middle + text[min(start + 20, len(text) - end) :]

    return spelled(one), spelled(other)


class Conversation(str):
    """A transcript as `quoted_steps` writes it, which the page's script lays out step by step."""


def output_text(output: Any) -> str:
    """An object stays JSON, since its form may be what was graded. A list may hold the conversation of each repeat."""
    if conversation := transcript_text(output):
        return Conversation(conversation)
    if isinstance(output, list) and any(repeats := list(map(transcript_text, output))):
        texts = (text or quoted_steps([Step("output", one)]) for text, one in zip(repeats, output, strict=True))
        return Conversation("\n".join(f"Repeat {number}\n{text}" for number, text in enumerate(texts, 1)))
    if not isinstance(output, dict):
        return readable(output)
    short = json.dumps(output, ensure_ascii=False)
    return short if len(short) <= 80 else json.dumps(output, indent=2, ensure_ascii=False)


def room_for(text: str, limit: int) -> int:
    """A conversation holds many texts, so it gets the room of several."""
    return limit * 10 if isinstance(text, Conversation) else limit


def cut(text: str, limit: int) -> str:
    """Cut out the middle of a long text, since an answer is often at the very end."""
    if len(text) <= (limit := room_for(text, limit)):
        return text
    return f"{text[: limit // 2]}\n[… {counted(len(text) - limit, 'character')} left out …]\n{text[-limit // 2 :]}"


def wrappable(text: str) -> Markup:
    """Text whose names wrap between their words, as in `subject=high_school_physics`."""
    return Markup("<wbr>").join(map(escape, _AFTER_SEPARATOR.split(visible(text))))


def name(text: str, most: int = 200) -> Markup:
    """The name of a slice or a system. A slice's value keeps its own direction."""
    column, equals, value = clipped(text, most).partition("=")
    return Markup().join(Markup("<bdi>{}</bdi>").format(wrappable(part)) for part in (column + equals, value) if part)


def with_command(note: str) -> Markup:
    """A note, with the command that it may end in set apart."""
    words, program, arguments = clipped(note, 2000).partition("eval-pipeline ")
    return wrappable(words) + (Markup("<code>{}</code>").format(visible(program + arguments)) if program else "")
