"""What `nightly` returns."""

from eval_pipeline.core.results.base import Row, Spending
from eval_pipeline.core.results.releases import Claim, GateRow, Verdict
from eval_pipeline.core.results.scoring import ScoreRow


class Drift(Row, kw_only=True):
    """The mean change of a judge's verdicts on the same outputs, from before to tonight."""

    metric: str
    n: int
    delta: float | None
    lower: float
    upper: float
    changed: int
    served_before: list[str]
    served_now: list[str]
    drifted: bool


class NightRow(ScoreRow, kw_only=True):
    """One system's score on the whole set, under the active version or the one that is waiting."""

    system: str
    version: str
    run: str


class NightGate(Row, kw_only=True):
    system: str
    run: str
    verdict: Verdict
    reason: str | None
    claim: Claim = "population"
    summary: str = ""
    draws: int = 1
    obstacles: list[GateRow]
    unscored: int = 0
    system_errors: int = 0


class NightResult(Spending, kw_only=True):
    night: str
    suite: str
    date: str
    at: str  # when it really ran
    late: bool
    version: str
    digest: str
    fingerprint: str
    next_version: str | None
    rows: list[NightRow]
    gates: list[NightGate]
    drift: list[Drift]
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    commit: str | None
    bundle: str | None
    unfinished: bool
    notes: list[str]
    unchecked_judges: list[str] = []  # those that did not grade their whole sample again

    @property
    def drifted(self) -> bool:
        return any(row.drifted for row in self.drift)

    @property
    def unchecked(self) -> list[str]:
        """As `unchecked_judges`, which a night stored by release 0.2.0 lacks."""
        return self.unchecked_judges or [row.metric for row in self.drift if row.delta is None]

    @property
    def exit_code(self) -> int:
        verdicts = {gate.verdict for gate in self.gates}
        if self.drifted or "fail" in verdicts:
            return 1
        return 4 if self.unfinished else 3 if verdicts - {"pass"} else 0
