"""What a benchmark yields, and how it prints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """Prints as Markdown, ready for the docs."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        return "\n".join([self.title, "", *(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)])


@dataclass(frozen=True)
class Target:
    claim: str
    measured: str
    met: bool

    @classmethod
    def faster(cls, what: str, ours: float, peer: float, times: float) -> "Target":
        return cls(f"{what}, at least {times:g} times faster", ratio(ours, peer), peer >= times * ours)

    @classmethod
    def within(cls, what: str, taken: float, limit: float) -> "Target":
        return cls(f"{what} in {limit:g} s", seconds(taken), taken <= limit)

    def __str__(self) -> str:
        return f"{'MET' if self.met else 'MISSED'}: {self.claim} ({self.measured})"


Findings = Iterator[Table | Target | str]


def seconds(taken: float) -> str:
    return f"{taken:.{3 if taken < 0.1 else 2}f} s"


def ratio(ours: float, peer: float) -> str:
    return f"{peer / ours:.1f}x"


def require(holds: bool, what: str) -> None:
    """The time taken to reach a wrong answer is not worth printing."""
    if not holds:
        raise SystemExit(f"The benchmark's own check failed: {what}.")
