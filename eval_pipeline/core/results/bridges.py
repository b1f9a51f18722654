"""What `bridge` and `restate` return."""

from typing import TYPE_CHECKING, Literal

import msgspec

from eval_pipeline.core.results.base import ChangeClass, Label, Row, Spending

if TYPE_CHECKING:
    import pandas as pd
from eval_pipeline.core.results.scoring import AttributedRow, Effects, RunResult

ShiftFinding = Literal["equivalent", "shifted", "cannot resolve"]


class LabelRow(Row, kw_only=True):
    metric: str
    slice: str
    label: Label
    reason: str


class Difference(Row, kw_only=True):
    low: float
    high: float
    count: int


class BridgeRow(AttributedRow, kw_only=True):
    metric: str
    slice: str
    anchor: str
    n_old: int
    n_core: int
    n_new: int
    old_full: float | None = None
    old_core: float | None = None
    new_core: float | None
    new_full: float | None
    added_only: float | None
    old_bounds: tuple[float, float] | None = None  # where unscored cases leave no full score
    new_bounds: tuple[float, float] | None = None
    shift: float | None = None
    lower: float | None = None
    upper: float | None = None
    finding: ShiftFinding | None = None
    method: str | None = None
    improved: int = 0
    unchanged: int = 0
    regressed: int = 0
    differences: list[Difference] = []
    effects: Effects | None = None


class RankChange(Row, kw_only=True):
    """An anchor whose place among the anchors differs between the contracts. 1 is best; ties share a place."""

    metric: str
    slice: str
    anchor: str
    old_rank: int
    new_rank: int


class Anchor(Row, kw_only=True):
    name: str
    draw: str
    old_run: str
    new_run: str


class Claim(Row, kw_only=True):
    """What a version's proposal said, against what its bridge found. `held` is null where either is unknown."""

    what: str
    claimed: str
    found: str
    held: bool | None


class SubsetRow(Row, kw_only=True):
    """A change of rubric, measured on a sample that people labelled under both."""

    metric: str
    slice: str
    anchor: str
    n: int
    old: float | None
    new: float | None
    shift: float | None
    lower: float
    upper: float
    finding: ShiftFinding


class BridgeResult(Spending, kw_only=True):
    bridge: str
    suite: str
    old_version: str
    new_version: str
    old_digest: str
    new_digest: str
    change_class: ChangeClass | None = msgspec.field(name="class")
    margin: float
    anchors: list[Anchor]
    labels: list[LabelRow]
    rows: list[BridgeRow]
    rank_changes: list[RankChange]
    claims: list[Claim]
    subsets: list[SubsetRow] = []
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    unfinished: bool
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return 4 if self.unfinished else 0


class Origin(Row, kw_only=True):
    """When a restated run's outputs were made, and the version that they were first scored under."""

    run: str
    drawn_at: str
    version: str
    nightly: bool


class RestateResult(Spending, kw_only=True):
    suite: str
    version: str
    runs: list[RunResult]
    origins: list[Origin] = []
    baseline: str | None = None  # the decision that completed a carried baseline
    unfinished: bool
    notes: list[str]

    def to_pandas(self, part: str = "rows") -> "pd.DataFrame":
        import pandas as pd

        if part != "rows" or not self.runs:
            return super().to_pandas("runs" if part == "rows" else part)
        return pd.concat([run.to_pandas().assign(run=run.run, system=run.system) for run in self.runs])

    @property
    def exit_code(self) -> int:
        return 4 if self.unfinished else 0
