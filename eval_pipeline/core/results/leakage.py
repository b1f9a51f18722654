"""What `leakage` returns. For a holdout, every field that could give a case away is null."""

from typing import TYPE_CHECKING, Any, Literal, get_args

from eval_pipeline.core.results.base import Result, Row

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["exact", "normalized", "near", "contained", "semantic", "family", "temporal"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # strongest first
Finding = Literal["accepted", "dismissed"]
Status = Literal["certain", "unreviewed", "accepted", "dismissed"]


class Match(Row, kw_only=True):
    id: str
    source: str
    source_id: str
    kind: Kind
    similarity: float | None  # family and temporal have none
    pair: str  # a hash of both texts, by which a review remembers the match
    status: Status
    by: str | None = None
    at: str | None = None
    reason: str | None = None
    conflict: bool | None = None  # whether the labels differ, where both sides have one
    text: str | None = None
    source_text: str | None = None
    reference: Any = None
    source_label: Any = None


class SourceRow(Row, kw_only=True):
    """`kinds` counts cases by their strongest match that is not dismissed."""

    source: str
    records: int
    columns: list[str]  # those of a table that were compared, unless all were
    kinds: dict[Kind, int]
    dismissed: int


class LeakScore(Row, kw_only=True):
    run: str
    system: str
    metric: str
    slice: str
    cases: Literal["all", "clean", "leaked"]
    n: int
    estimate: float | None
    lower: float
    upper: float
    at_least: float
    at_most: float


class LeakageResult(Result, kw_only=True):
    suite: str
    version: str
    holdout: bool
    n: int
    leaked: int  # cases with a match that is not dismissed
    unreviewed: int  # those among them that have only unreviewed matches
    conflicts: int | None
    threshold: float
    ngram: int
    sources: list[SourceRow]
    matches: list[Match]
    scores: list[LeakScore] = []
    ranges: dict[str, tuple[float, float]] = {}
    units: dict[str, str] = {}  # of the metrics that are measurements
    notes: list[str] = []

    def to_pandas(self, part: str = "matches") -> "pd.DataFrame":
        return super().to_pandas(part)

    @property
    def exit_code(self) -> int:
        return int(self.leaked > 0)
