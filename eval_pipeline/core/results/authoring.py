"""What the verbs on drafts and snapshots return: `init`, `diff`, `freeze`, `approve`, `status` and `schema`."""

from typing import Any, Literal

import msgspec

from eval_pipeline.core.common.errors import some
from eval_pipeline.core.results.base import Calls, ChangeClass, Label, Result, Row
from eval_pipeline.core.results.holdouts import ExposureState
from eval_pipeline.core.results.pool import CandidateState
from eval_pipeline.core.results.releases import ActivateResult, Claim


class DiffResult(Result, kw_only=True):
    old: str
    new: str
    added: list[str]
    removed: list[str]
    input_changed: list[str]
    reference_changed: list[str]
    metadata_changed: list[str]
    components: list[str]
    graders: dict[str, str]
    slices: dict[str, str]
    suggested_class: ChangeClass | None
    allowed_classes: list[ChangeClass]

    def changed_ids(self) -> list[str]:
        changed = (self.added, self.removed, self.input_changed, self.reference_changed, self.metadata_changed)
        return sorted({case for ids in changed for case in ids})


class Edit(Row, kw_only=True):
    """One text that differs: a column of a case, a setting or file of a grader, or another setting of the suite."""

    id: str | None = None  # of the case
    grader: str | None = None
    input: Any = None  # of the case
    part: str  # `added` or `removed` for a whole case, whose reference is then `new` or `old`
    old: Any
    new: Any


class DetailedDiff(DiffResult, kw_only=True):
    edits: list[Edit]  # the first 1,000, and none of a holdout


class Proposal(Row, kw_only=True):
    affected: int
    affected_ids: list[str]
    case_reasons: dict[str, str]
    changed_slices: list[str]
    direction: Literal["up", "down", "none", "unknown"]
    leakage: str
    reannotation: str
    compatibility: Label

    def lines(self) -> list[tuple[str, str]]:
        return [
            ("Changed slices", some(self.changed_slices) or "none"),
            ("Expected direction", self.direction),
            ("Leakage", self.leakage),
            ("Re-annotation", self.reannotation),
            ("Compatibility claim", self.compatibility),
        ]


class GatePowerRow(Row, kw_only=True):
    """One required row. Margins and drops are shares of the range. What is needed is null where the chance is good."""

    metric: str
    slice: str
    effective_families: float
    margin: float
    chance: float
    detectable_drop: float
    families_needed: int | None
    margin_needed: float | None


class GatePower(Row, kw_only=True):
    """The chance that a candidate as good as the baseline passes, if `flip_rate` of the cases flip."""

    claim: Claim
    strongest_claim: Claim  # that the suite can decide
    pass_chance: float
    population_chance: float  # the chance under that claim
    flip_rate: float
    rows: list[GatePowerRow]
    left_out: list[str] = []  # the measurements that gate, on which the chance depends on their noise
    too_few_for: dict[str, int] = {}  # those that `population` needs more families for, and how many


class InitResult(Result, kw_only=True):
    suite: str
    path: str
    cases: int
    columns: dict[str, str | list[str]]
    notes: list[str]
    next_step: str


class FreezeResult(Result, kw_only=True):
    suite: str
    version: str
    fingerprint: str
    digest: str
    parent: str | None
    change_class: ChangeClass | None = msgspec.field(name="class")
    cases: int
    path: str
    diff: DiffResult | None
    proposal: Proposal | None
    outlook: GatePower
    notes: list[str]
    next_step: str


class ApproveResult(Result, kw_only=True):
    suite: str
    version: str
    digest: str
    change_class: ChangeClass | None = msgspec.field(name="class")
    author: str
    reason: str
    by: str
    diff: DiffResult | None
    proposal: Proposal | None
    path: str | None
    activation: ActivateResult | None = None


class VersionRow(Row, kw_only=True):
    version: str
    change_class: ChangeClass | None = msgspec.field(name="class")
    cases: int
    approved: bool
    reason: str


class Age(Row, kw_only=True):
    dated: int
    first: str
    last: str
    median_days: int


class Share(Row, kw_only=True):
    value: str
    suite: float
    production: float


class Coverage(Row, kw_only=True):
    """`distance` is the share of the suite that would have to change value for the two to match."""

    column: str
    distance: float
    rows: list[Share]  # the widest gaps first


class Composition(Row, kw_only=True):
    """What the draft is made of. Counts and ids only, so it may be shown for a holdout."""

    cases: int
    age: Age | None = None
    origins: dict[str, int] = {}
    past_retention: list[str] = []
    coverage: list[Coverage] = []
    pool: dict[CandidateState, int] = {}
    pool_past_retention: int = 0
    notes: list[str] = []


class SuiteStatus(Row, kw_only=True):
    suite: str
    active: str | None = None
    latest: str | None = None
    versions: list[VersionRow] = []
    changed: bool | None = None
    diff: DiffResult | None = None
    suggested_class: ChangeClass | None = None
    bridge_calls: Calls | None = None
    baseline: str | None = None
    outlook: GatePower | None = None
    makeup: Composition | None = None
    exposure: ExposureState | None = None
    notes: list[str] = []
    next_step: str | None = None
    error: str | None = None


class StatusResult(Result, kw_only=True):
    rows: list[SuiteStatus]

    @property
    def exit_code(self) -> int:
        return 2 if any(row.error for row in self.rows) else 0


class Rewording(Row, kw_only=True):
    """A row that may be a reworded case. `accepted` is null until someone decides. A holdout's texts are null."""

    id: str
    old: str | None
    new: str | None
    row: int
    similarity: float
    accepted: bool | None


class UpdateResult(Result, kw_only=True):
    """`changed` has the ids by column. While a match is undecided, its row counts as added and its case as removed."""

    suite: str
    path: str
    written: bool
    cases: int
    kept: int
    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]]
    new_columns: list[str]
    matches: list[Rewording]
    backup: str | None
    notes: list[str]
    next_step: str | None

    @property
    def exit_code(self) -> int:
        return 2 if any(match.accepted is None for match in self.matches) else 0


class SchemaResult(Result, kw_only=True):
    schemas: dict[str, dict[str, Any]]
    written: list[str]


class Completion(Result, kw_only=True):
    shell: str
    script: str
