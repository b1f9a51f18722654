"""The words that differ between two texts, marked as `git diff --word-diff` marks them."""

import re
from difflib import SequenceMatcher
from os.path import commonprefix

from eval_pipeline.core.render.values import excerpt

_UNSPACED = "\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef"  # Thai, Japanese and Chinese, where each character counts
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)|\s+")
_CONTEXT = 6  # words on each side of a change
_MOST_PAIRS = 1_000_000  # of words; matching more would take long, so all between the first and last change is marked
_LONGEST = 300


def changed_words(old: str, new: str) -> str:
    """As in `… the capital of [-Austria-]{+Australia+}`."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    start = len(commonprefix([before, after]))  # noqa: RUF071
    end = len(commonprefix([before[start:][::-1], after[start:][::-1]]))  # noqa: RUF071
    head, tail = before[:start], before[len(before) - end :]
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    steps = [("replace", 0, len(before), 0, len(after))]
    if len(before) * len(after) <= _MOST_PAIRS:
        steps = list(SequenceMatcher(None, before, after, autojunk=False).get_opcodes())
    parts = ["…" * (len(head) > _CONTEXT), *head[-_CONTEXT:]]
    for step, old_start, old_end, new_start, new_end in steps:
        words = before[old_start:old_end]
        if step != "equal":
            parts.append(_marked("".join(words), "".join(after[new_start:new_end])))
        else:
            parts += words if len(words) <= 2 * _CONTEXT else [*words[:_CONTEXT], " …", *words[-_CONTEXT:]]
    return "".join([*parts, *tail[:_CONTEXT], " …" * (len(tail) > _CONTEXT)]).strip()


def _marked(removed: str, added: str) -> str:
    if removed.split() == added.split():  # only the white space differs, which would not be seen
        return f"[-{removed!r}-]{{+{added!r}+}}"
    space = " " * (removed or added)[:1].isspace()
    removed, added = excerpt(removed, _LONGEST), excerpt(added, _LONGEST)
    return space + f"[-{removed}-]" * bool(removed) + f"{{+{added}+}}" * bool(added)
