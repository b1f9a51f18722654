"""What `gate`, `bless`, `activate`, `waive` and `release` return, and the demo that replays them."""

from typing import Any, Literal

import msgspec

from eval_pipeline.core.results.base import ChangeClass, Result, Row
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.calibration import CalibrationResult, GraderException
from eval_pipeline.core.results.scoring import CompareResult, CompareRow, Differs, Flip, RunResult, ScoreRow, Side

Verdict = Literal["pass", "fail", "inconclusive", "not_comparable"]
Tier = Literal["full", "quick", "partial"]
Claim = Literal["population", "suite"]
Evidence = Literal["none", "bridge", "restated"]
# Why a row does not pass: a shown drop, an interval that allows one, a minimum, a must-pass case, scores that are not
# known, or the system's other runs.
Cause = Literal["drop", "interval", "minimum", "must_pass", "unknown_scores", "other_runs"]


class GateRow(CompareRow, kw_only=True):
    """`margin`, `budget` and `minimum` are in the metric's own unit."""

    verdict: Verdict
    why: str
    cause: Cause | None = None
    required: bool
    action: Literal["block", "review", "budget", "report"]
    margin: float
    budget: float
    minimum: float | None
    failed_cases: list[str] = []  # of a must_pass slice
    follow_up: str | None = None
    blocks: bool  # a release needs an exception for it
    waived_by: str | None = None
    unscored: int = 0
    draws: int = 1  # how often the candidate has answered each of its cases, at the least
    # Where `lower` and `upper` hold for these very cases, the interval for cases like them.
    population_lower: float | None = None
    population_upper: float | None = None
    needs: Literal["cases", "draws"] | None = None  # what the gate can still get to decide it
    cases_needed: int | None = None  # about how many more cases in the suite would decide it
    carried: bool = False  # the baseline's scores were measured under another version
    bounded: int = 0  # changed cases, on which the baseline may have any score
    baseline_bounds: tuple[float, float] | None = None  # with those, the least and the most that its score can be
    added: int = 0  # the slice's cases that have no baseline, and are no part of its change
    no_baseline: bool = False  # all of its cases are such, so it has only the candidate's score

    @property
    def allowed(self) -> float:
        """The drop that it must rule out, if it is required."""
        return max(self.margin, self.budget)


ADDED = "(added)"  # the name of the row of the cases that have no baseline


class CarriedBaseline(Row, kw_only=True):
    """A baseline that has not been restated on every case of the active version. The figures count cases."""

    measured_under: str
    is_regraded: bool  # the kept scores come from its outputs, graded under this version
    kept: int
    changed: int
    added: int


class Attempt(Row, kw_only=True):
    """Another draw of the same system, or under the same name, gated against the same baseline."""

    run: str
    at: str
    tier: Tier
    verdict: Verdict
    slices: list[str]  # those that kept it from passing
    same_system: bool = True  # if not, it has been edited since, and its verdict needs no exception


class GateResult(Result, kw_only=True):
    verdict: Verdict
    reason: str | None  # why the gate could not compare anything
    summary: str = ""  # the verdict in plain words
    next_step: str | None = None
    claim: Claim
    draws: int = 1  # the most that any row rests on
    baseline_draws: int = 1
    pooled: list[str] = []  # the runs whose draws count beside the candidate's own
    tier: Tier
    suite: str
    version: str
    digest: str
    newest_approved: str | None = None  # a later version than `version`, which waits to be activated
    baseline: Side | None = None
    baseline_name: str | None = None
    carried: CarriedBaseline | None = None
    candidate: Side
    cases: int
    unscored: int  # cases that lack a score on some metric
    system_errors: int
    rows: list[GateRow] = []
    attempts: list[Attempt] = []
    differs: list[Differs] = []
    flips: list[Flip] = []
    flip_count: int = 0
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    notes: list[str] = []

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1}.get(self.verdict, 3)


class GatedRun(RunResult, kw_only=True):
    verdict: Verdict
    gate: GateResult

    @property
    def exit_code(self) -> int:
        is_unfinished = super().exit_code or ((self.stopped or self.gate.unscored) and self.verdict != "pass")
        return 4 if is_unfinished and self.verdict != "fail" else self.gate.exit_code


class DecisionResult(Result, kw_only=True):
    id: str
    path: str
    suite: str
    version: str
    digest: str


class BlessResult(DecisionResult, kw_only=True):
    name: str
    run: str
    system: str
    fingerprint: str
    commit: str | None
    window: tuple[str, str]
    provisional: bool
    draws: int
    with_outputs: bool = False
    rows: list[ScoreRow]
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    notes: list[str]


class ActivateResult(Result, kw_only=True):
    suite: str
    version: str
    digest: str
    previous: str
    change_class: ChangeClass | None = msgspec.field(name="class")
    evidence: Evidence
    baseline: Literal["none", "unchanged", "restated", "carried", "break"]
    carried: CarriedBaseline | None = None
    bridge: BridgeResult | None
    rerun: list[str]  # the commands that bring candidates under this contract
    path: str | None
    calibrations: list[CalibrationResult] = []
    uncalibrated: list[str] = []  # new or changed judges that were tested on no labels
    exceptions: list[GraderException] = []  # for the undecided graders that this version uses
    notes: list[str] = []


class WaiveResult(DecisionResult, kw_only=True):
    run: str
    slice: str
    metric: str | None
    owner: str
    reason: str
    expires: str


class Category(Row, kw_only=True):
    """A case passes where it has the metric's best score."""

    metric: str
    slice: str
    passed: int
    failed: int
    system_error: int
    unscored: int


class ReleaseResult(DecisionResult, kw_only=True):
    name: str
    decision: Literal["released", "rejected"]
    verdict: Verdict
    rows: list[GateRow]
    record: dict[str, Any]


class AgentDemoResult(Result, kw_only=True):
    path: str
    refused: CompareResult
    bridge: BridgeResult
    explained: CompareResult


class DemoResult(AgentDemoResult, kw_only=True):
    extension: BridgeResult
    blocked: GateResult
    released: ReleaseResult
