"""`ReportData`, everything that the page is rendered from, and `SizeBudget`, which limits how much of it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from zoneinfo import ZoneInfo

from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.project.decisions import Baseline, Release
from eval_pipeline.core.results.audit import HistoryResult
from eval_pipeline.core.results.bridges import BridgeResult, LabelRow
from eval_pipeline.core.results.calibration import CalibrationResult, ReviewRow
from eval_pipeline.core.results.case_scores import Indices, Mask
from eval_pipeline.core.results.leaderboard import Leaderboard
from eval_pipeline.core.results.releases import GateResult
from eval_pipeline.core.results.scoring import CompareResult, CompareRow, Flip, Problem
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.store.records import Run


@dataclass(frozen=True)
class FlippedCase:
    flip: Flip
    slices: list[str]


@dataclass(frozen=True)
class Flipped:
    """All the cases whose score on one metric has changed, listed or not."""

    places: Indices
    improved: Mask


@dataclass(frozen=True)
class ChangedCase:
    id: str
    change: str
    reason: str


@dataclass(frozen=True)
class Step:
    """A version, and how it differs from the one before."""

    manifest: Manifest
    reviewers: list[str]
    changes: list[str] = field(default_factory=list)
    cases: list[ChangedCase] = field(default_factory=list)  # the first of `case_count`
    case_count: int = 0
    bridge: BridgeResult | None = None  # the latest that ends here
    labels: list[LabelRow] = field(default_factory=list)
    labelled_from: str | None = None


@dataclass
class ReportData:
    made_at: str
    zone: ZoneInfo  # that of the suite's nights, in which the trend names its days
    contract: Contract  # the candidate's, or else the active one
    holdout: bool
    history: HistoryResult
    ranges: dict[str, dict[str, tuple[float, float]]]  # by version
    steps: list[Step]
    releases: list[Release]
    calibrations: list[CalibrationResult]
    reviews: list[ReviewRow]
    baseline: Baseline | None
    run: Run | None = None  # the candidate or, where there is none, the baseline's
    loaded: LoadedRun | None = None  # the same run, to read its cases from
    leaderboard: Leaderboard | None = None
    problems: list[Problem] = field(default_factory=list)
    gate: GateResult | None = None
    ungated: str | None = None  # why the gate has no answer
    rows: list[CompareRow] = field(default_factory=list)  # the gate's, where it has any
    movement: CompareResult | None = None  # from the baseline as it was first blessed
    flips: list[FlippedCase] = field(default_factory=list)
    flipped: dict[str, Flipped] = field(default_factory=dict)  # by metric

    @property
    def flip_count(self) -> int:
        return sum(len(flipped.places) for flipped in self.flipped.values())

    @property
    def has_candidate(self) -> bool:
        return bool(self.run and not (self.baseline and self.baseline.measured.run.id == self.run.id))


T = TypeVar("T")


@dataclass
class SizeBudget:
    """Shortens the report's lists, and notes what it leaves out."""

    share: float = 1.0  # of each usual limit
    left_out: list[str] = field(default_factory=list)

    def limit(self, usual: int) -> int:
        return max(1, int(usual * self.share))

    def take(self, items: Sequence[T], usual: int, what: str, where: str, total: int | None = None) -> Sequence[T]:
        """The first of the items, of which there may be `total` in all. `where` says how to see the others."""
        taken, total = items[: self.limit(usual)], len(items) if total is None else total
        if len(taken) < total:
            self.left_out.append(f"{total - len(taken):,} of {total:,} {what}. {where}")
        return taken
