"""Numbers as people read them: a metric from 0 to 1 in percentage points, any other in its own unit."""

from dataclasses import dataclass

from eval_pipeline.records.errors import counted
from eval_pipeline.records.results.scoring import Calls


@dataclass(frozen=True)
class Scale:
    range: tuple[float, float]

    @property
    def percent(self) -> bool:
        return tuple(self.range) == (0, 1)

    @property
    def unit(self) -> str:
        return "in %" if self.percent else f"from {self.range[0]:g} to {self.range[1]:g}"

    def _format(self, value: float | None, sign: str) -> str:
        if value is None:
            return ""
        span = self.range[1] - self.range[0]
        digits = 1 if self.percent or span >= 100 else 2 if span >= 1 else 5
        return f"{value * 100 if self.percent else value:{sign}z.{digits}f}"

    def score(self, value: float | None) -> str:
        return self._format(value, "")

    def change(self, value: float | None) -> str:
        return self._format(value, "+" if value else "")

    def amount(self, value: float) -> str:
        return self.score(abs(value)) + (" points" if self.percent else "")

    def interval(self, lower: float | None, upper: float | None) -> str:
        return "" if lower is None else f"{self.score(lower)} to {self.score(upper)}"

    def change_interval(self, lower: float | None, upper: float | None) -> str:
        return "" if lower is None else f"{self.change(lower)} to {self.change(upper)}"


def calls_made(calls: Calls) -> str:
    counts = ((calls.system, "system call"), (calls.judge, "judge call"), (calls.python_grader, "Python grader call"))
    return ", ".join(counted(count, noun) for count, noun in counts if count) or "no calls"


def minute(moment: str) -> str:
    """A record's time, to the minute."""
    return moment[:16].replace("T", " ")
