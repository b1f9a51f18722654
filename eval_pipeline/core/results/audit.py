"""What `verify`, `check`, `history`, `show`, `sql` and the HTML `report` return."""

from typing import TYPE_CHECKING, Any

from eval_pipeline.core.results.base import Result, Row
from eval_pipeline.core.results.releases import Verdict

if TYPE_CHECKING:
    import pandas as pd


class Finding(Row, kw_only=True):
    what: str
    problem: str


class VerifyResult(Result, kw_only=True):
    ok: bool
    checked: dict[str, int]
    problems: list[Finding]
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return 0 if self.ok else 1


class Trigger(Row, kw_only=True):
    """A change that calls for a run."""

    suite: str
    system: str | None
    kind: str
    detail: str


class CheckResult(Result, kw_only=True):
    ok: bool
    suites: list[str]
    problems: list[Finding]
    triggers: list[Trigger]

    @property
    def exit_code(self) -> int:
        return 0 if self.ok else 1


class Event(Row, kw_only=True):
    at: str
    what: str
    version: str
    by: str
    detail: str


class TrendRow(Row, kw_only=True):
    """`label` says how the score relates to the version that was active, where the metric is called `active_metric`.

    A bridged row is an estimate under that version, made from the run's score under `bridged_from`.
    """

    at: str
    run: str
    version: str
    system: str
    metric: str
    slice: str = "all"
    n: int = 0
    estimate: float | None
    lower: float
    upper: float
    label: str
    reason: str = ""
    kind: str = "run"  # `restated` where earlier outputs were scored again, and `bridged` for an estimate
    draw: str = ""
    active_metric: str | None = None
    bridged_from: str | None = None


class CaseLabel(Row, kw_only=True):
    """One state of a case, from the version that brought it until the next."""

    version: str
    until: str | None
    change: str
    reference: Any
    at: str
    author: str
    reason: str
    reviewers: list[str]
    runs: list[str]
    releases: list[str]


class HistoryResult(Result, kw_only=True):
    suite: str
    as_of: str | None
    active: str | None
    baseline: str | None
    events: list[Event]
    rows: list[TrendRow]
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    path: str | None = None  # where the rows were written


class ReportResult(Result, kw_only=True):
    suite: str
    path: str
    bytes: int
    verdict: Verdict | None  # the gate's, where there was something to gate
    summary: str
    candidate: str | None
    left_out: list[str]


class CaseHistory(Result, kw_only=True):
    suite: str
    case: str
    rows: list[CaseLabel]


class ShowResult(Result, kw_only=True):
    kind: str
    record: dict[str, Any]


class SqlResult(Result, kw_only=True):
    columns: list[str]
    rows: list[dict[str, Any]]

    def to_pandas(self, part: str = "rows") -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns)
