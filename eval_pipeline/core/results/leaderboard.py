"""What `compare` returns for a suite, or for three runs or more, and `run` for several systems."""

from typing import TYPE_CHECKING

from eval_pipeline.core.results.base import Calls, PriceUsed, Result, Row, Usage
from eval_pipeline.core.results.scoring import RunResult

if TYPE_CHECKING:
    import pandas as pd


class RankRow(Row, kw_only=True):
    """One system on one metric and slice. The ranges of ranks of a metric and slice all hold together at 95%."""

    system: str
    run: str
    metric: str
    slice: str
    n: int
    estimate: float | None  # null with unscored cases, and the score is then `at_least` to `at_most`
    lower: float
    upper: float
    at_least: float
    at_most: float
    rank: int  # with unscored cases at their worst
    best_rank: int
    worst_rank: int
    # These are of the whole run, whatever the slice.
    baseline: bool = False
    cost: float | None = None  # of the system's own calls, at the leaderboard's `prices`
    unpriced_calls: int = 0  # as in `RunCost`
    median_seconds: float | None = None
    p95_seconds: float | None = None


class Unranked(Row, kw_only=True):
    """A system that has no run under the leaderboard's ruler, and the command that gives it one."""

    system: str
    run: str
    reason: str
    command: str


class RankChange(Row, kw_only=True):
    """A system's place under the previous version and now, among the systems that have both. A rise is positive."""

    system: str
    metric: str
    previous_run: str
    previous_score: float | None
    previous_rank: int
    restated_score: float | None  # of the previous outputs, under this version
    restated_rank: int | None  # null until every system's previous outputs are scored under this version
    score: float | None
    rank: int
    by_ruler: int | None
    by_outputs: int | None


class Leaderboard(Result, kw_only=True):
    suite: str
    version: str
    digest: str
    judge_models: dict[str, list[str]]
    leaderboard: list[RankRow]  # by metric, slice and rank
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    lower_is_better: list[str]
    unranked: list[Unranked] = []
    previous_version: str | None = None
    rank_changes: list[RankChange] = []
    prices: list[PriceUsed] = []
    notes: list[str] = []
    complete: bool = True  # false where a run that was asked for, or every system, is unranked

    def to_pandas(self, part: str = "rows") -> "pd.DataFrame":
        return super().to_pandas("leaderboard" if part == "rows" else part)

    @property
    def exit_code(self) -> int:
        return 0 if self.complete else 3


class RankedRuns(Leaderboard, kw_only=True):
    """What `run` returns for several systems. It has the fields of `Spending`, for the whole command."""

    runs: list[RunResult]
    calls: Calls
    saved: Calls
    usage: Usage
    stopped: list[str] = []
    capped: bool = False

    @property
    def exit_code(self) -> int:
        """The gravest of the runs' own: a failed gate, then unfinished work, then an undecided gate."""
        codes = {super().exit_code, *(run.exit_code for run in self.runs)}
        return next((code for code in (1, 4, 3) if code in codes), 0)
