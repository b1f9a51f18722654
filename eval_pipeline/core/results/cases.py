"""What `cases` returns."""

from typing import TYPE_CHECKING, Any, Literal

import msgspec

from eval_pipeline.core.results.base import Result, Row

if TYPE_CHECKING:
    import pandas as pd


class CaseRow(Row, kw_only=True, gc=False):
    """One answer to one case, on one metric."""

    id: str
    metric: str
    draw: int = 1  # above 1 for a further draw
    repeat: int = 0
    input: Any
    reference: Any  # the one that this metric's grader read
    output: Any  # the answer without the object around it, or a whole conversation
    score: float | None
    status: str | None  # null where only the other of two runs has this row
    reason: str | None
    reasoning: str | None
    stop_reason: str | None


class PairedCaseRow(CaseRow, kw_only=True, gc=False):
    """The second run's row, with the first run's beside it. Each was graded under its own version."""

    direction: Literal["improved", "regressed"] | None = None  # of the case's score, over its repeats
    baseline_input: Any
    baseline_reference: Any
    baseline_output: Any
    baseline_score: float | None
    baseline_status: str | None
    baseline_reason: str | None
    baseline_reasoning: str | None
    baseline_stop_reason: str | None


class SuspectRow(Row, kw_only=True):
    """A case to which several systems give the same answer, and the grader rejects it."""

    id: str
    input: Any
    reference: Any
    suggested: Any
    agreeing: int  # the systems that give the suggested answer
    with_reference: int  # those whose answer the grader accepts
    systems: list[str]  # the names of the agreeing ones
    chance: float  # that the suggested answer is the true one, by the model that ranks the cases
    patch: str | None  # the command that makes the change in the draft


class _Listing(Result, kw_only=True):
    suite: str
    count: int  # of all that match, however few are listed
    path: str | None = None
    notes: list[str] = []

    @property
    def columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    def to_pandas(self, part: str = "rows") -> "pd.DataFrame":
        """A column per field of a row. An input or output that is an object stays in its one cell."""
        import pandas as pd

        if part != "rows":
            return super().to_pandas(part)
        return pd.DataFrame(list(map(msgspec.structs.astuple, getattr(self, part))), columns=list(self.columns))


class CasesResult(_Listing, kw_only=True):
    """`count` counts a case once for each metric. With repeats or further draws it has several rows."""

    runs: list[str]
    names: list[str]  # of the runs, as SUITE@VERSION/SYSTEM
    metrics: list[str]
    units: dict[str, str] = {}  # of the metrics that are measurements
    filters: list[str]
    rows: list[CaseRow]

    @property
    def columns(self) -> tuple[str, ...]:
        return (PairedCaseRow if len(self.runs) > 1 else CaseRow).__struct_fields__


class SuspectsResult(_Listing, kw_only=True):
    version: str
    metric: str
    systems: list[str]
    rows: list[SuspectRow]

    @property
    def columns(self) -> tuple[str, ...]:
        return SuspectRow.__struct_fields__
