"""The seconds, cost, tokens and turns that a mapping names in a table of results."""

import datetime
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.settings import Settings, stated

EMPTY_WORDS = ("", "nan", "null", "none", "n/a")
_COUNTS, _TIMES = ("input_tokens", "output_tokens", "turns"), ("start", "end")


class MeasurementPaths(Settings, frozen=True, kw_only=True):
    seconds: str | None = None
    milliseconds: str | None = None
    start: str | None = None  # with `end`: times in ISO 8601, or in seconds or milliseconds since 1970
    end: str | None = None
    cost: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    turns: str | None = None

    def __post_init__(self) -> None:
        if bool(self.start) != bool(self.end) or sum(map(bool, (self.seconds, self.milliseconds, self.start))) > 1:
            raise ValueError("give the time in one way: `seconds`, `milliseconds`, or both `start` and `end`.")


class MeasurementReader:
    def __init__(
        self, paths: MeasurementPaths, values: Callable[[str, str], list[Any]], where: Callable[[int], str]
    ) -> None:
        """`values` gives a path's value in each row, and `where` names a row."""
        self._columns = {key: values(path, f"measurements.{key}") for key, path in stated(paths).items() if path}
        self._where = where

    def read(self, rows: Sequence[int]) -> dict[str, float]:
        """Of one call. The first row spans its time, and the other figures of all rows add up."""
        figures: dict[str, float] = {}
        for key in self._columns:
            among = rows if key in ("cost", *_COUNTS) else rows[:1]
            if numbers := [number for row in among if (number := self._number(key, row)) is not None]:
                figures[key] = sum(numbers)
        if "milliseconds" in figures:
            figures["seconds"] = figures.pop("milliseconds") / 1000
        start, end = (figures.pop(key, None) for key in _TIMES)
        if start is not None and end is not None:
            if end < start:
                raise EvalError(f"{self._where(rows[0])} ends before it starts. Fix `measurements` in the mapping.")
            figures["seconds"] = round(end - start, 6)
        return figures

    def _number(self, key: str, row: int) -> float | None:
        value = self._columns[key][row]
        if value is None or (text := cells.text_of(value).strip()).lower() in EMPTY_WORDS:
            return None
        with suppress(ValueError):
            number = _time(text) if key in _TIMES else float(text)
            if 0 <= number < 2**40 and (key not in _COUNTS or number.is_integer()):
                return int(number) if key in _COUNTS else number
        wanted = "a time" if key in _TIMES else f"a {'whole ' * (key in _COUNTS)}number, 0 or more"
        raise EvalError(f"{self._where(row)}: '{text[:60]}' is not {wanted}. Fix `measurements.{key}` in the mapping.")


def _time(text: str) -> float:
    with suppress(ValueError):
        return number / 1000 if (number := float(text)) > 1e11 else number
    time = datetime.datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
