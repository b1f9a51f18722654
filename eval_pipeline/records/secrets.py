"""Keeping keys out of everything that is stored or shown."""

import os
import re
from collections.abc import Iterable

HIDDEN = "[hidden]"
_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# Local servers take stand-in keys such as "ollama", which an honest answer may well contain.
_SHORTEST_IN_ANSWERS = 12


class Secrets:
    """The given values, and those of the environment's variables that are named like keys."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        found = [value for name, value in os.environ.items() if _NAME.search(name) and len(value) >= 8]
        self._all = sorted({value.strip() for value in (*known, *found) if len(value.strip()) >= 4}, key=len)[::-1]
        self._long = [value for value in self._all if len(value) >= _SHORTEST_IN_ANSWERS]

    def from_message(self, text: str) -> str:
        for secret in self._all:
            text = text.replace(secret, HIDDEN)
        return text

    def from_answer(self, text: str) -> str:
        for secret in self._long:
            text = text.replace(secret, HIDDEN)
        return text
