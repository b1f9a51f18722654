"""What `run` and `compare` return."""

from typing import Any, Literal

from eval_pipeline.core.results.base import Label, PriceUsed, Result, Row, RunCost, Spending
from eval_pipeline.core.results.cases import CaseRow


class UnstableCase(Row, kw_only=True):
    """A case whose repeats got different scores."""

    metric: str
    id: str
    scores: list[float | None]


class Panel(Row, kw_only=True):
    """How often the members of a `majority` disagreed, over the outputs on which all of them gave a verdict."""

    metric: str
    outputs: int
    split: int  # the outputs on which they were not unanimous
    disagreement: float | None  # that as a share
    outvoted: dict[str, int]  # per member, the outputs on which the panel decided against it


class ConfusionCell(Row, kw_only=True):
    reference: str
    answer: str | None  # null for an output that names no class of the references
    outputs: int


class ConfusionMatrix(Row, kw_only=True):
    """How often a grader read each class in the outputs of each reference. Cells of 0 are left out."""

    grader: str
    cells: list[ConfusionCell]


class ScoreRow(Row, kw_only=True):
    """One metric on one slice. With unscored cases `estimate` is null and the score is `at_least` to `at_most`."""

    metric: str
    slice: str
    n: int
    estimate: float | None
    lower: float
    upper: float
    at_least: float
    at_most: float
    scored: int
    system_error: int
    grader_error: int
    missing: int
    effective_families: float
    method: str
    # These count cases too, and are null in a run from before they were counted.
    cut_off: int | None = None  # the reply ended at the token limit
    refused: int | None = None  # the model refused, or the provider filtered the reply
    unreadable: int | None = None  # no answer was found in the output
    # Of `pairwise`: the share of judged outputs whose verdict changed with the order.
    order_dependent: float | None = None


REPLY_COUNTS = ("cut_off", "refused", "unreadable")
# Providers' stop reasons are stored as they were written, and looked up here in lower case.
CUT_OFF_REASONS = (
    *("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "error_limit"),
)
REFUSAL_REASONS = (
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive", "error_toxic"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety"),
)


class Problem(Row, kw_only=True):
    """Why some cases have no ordinary score."""

    status: str
    metric: str | None
    reason: str
    count: int
    ids: list[str]


class RunResult(Spending, kw_only=True):
    run: str
    suite: str
    version: str
    digest: str
    fingerprint: str
    system: str
    identity: str
    draw: str
    whole: bool
    sampling: str
    seconds: dict[str, float]  # the median and 95th percentile of the system's latency
    served_models: list[str]
    judge_models: dict[str, list[str]]
    unstable: list[UnstableCase]
    unstable_count: int
    rows: list[ScoreRow]
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    problems: list[Problem]
    notes: list[str]
    resumed: bool = False
    vouched_by: str | None = None
    grader_packages: dict[str, dict[str, str]] = {}
    panels: list[Panel] = []
    confusion: list[ConfusionMatrix] = []  # for each grader beneath a precision, recall or F1
    failures: list[CaseRow] = []  # the first few, and none of a holdout
    failure_count: int | None = None  # of the cases short of the best score, once for each grader

    @property
    def exit_code(self) -> int:
        return 4 if any(row.estimate is None for row in self.rows) else 0


class Effects(Row, kw_only=True):
    """The causes of a movement. They sum to it exactly."""

    removed: float
    weights: float
    grader: float
    reference: float
    inputs: float
    environment: float = 0.0  # absent from what release 0.2.0 stored
    added: float
    unattributed: float


class ComparedEffects(Effects, kw_only=True):
    system: float


class AttributedRow(Row, kw_only=True):
    """The fields on causes that the rows of a bridge and of a comparison share."""

    raw: float | None = None
    interaction: float | None = None
    effect_intervals: dict[str, tuple[float, float]] = {}
    unattributed_reason: str | None = None


class CompareRow(AttributedRow, kw_only=True):
    metric: str
    slice: str
    label: Label
    reason: str
    n: int
    baseline: float | None
    candidate: float | None
    restated_baseline: float | None = None
    delta: float | None = None
    ratio: float | None = None  # of a measurement: the candidate's over the baseline's
    lower: float | None = None
    upper: float | None = None
    effective_families: float | None = None
    method: str | None = None
    improved: int | None = None
    regressed: int | None = None
    effects: ComparedEffects | None = None
    cut_off: int | None = None  # the candidate's, as in its own row
    refused: int | None = None
    unreadable: int | None = None
    baseline_cut_off: int | None = None
    baseline_refused: int | None = None
    baseline_unreadable: int | None = None
    order_dependent: float | None = None  # the candidate's


class Flip(Row, kw_only=True):
    """A case whose score differs between the two systems under one contract."""

    metric: str
    id: str
    direction: Literal["improved", "regressed"]
    input: Any
    reference: Any
    baseline_score: float
    candidate_score: float
    baseline_output: Any
    candidate_output: Any
    baseline_reason: str | None = None  # the grader's; with repeats, a line for each that differs
    candidate_reason: str | None = None


class Differs(Row, kw_only=True):
    what: Literal["dataset", "grader", "system"]
    detail: str


class Side(Row, kw_only=True):
    run: str
    version: str
    digest: str
    system: str


class Total(Row, kw_only=True):
    """A log's own total on a metric, beside the one worked out from its cases. `reason` says why they differ."""

    metric: str
    stated: float | None
    estimate: float | None
    n: int
    unscored: int
    agrees: bool | None
    reason: str | None


class LogRow(Row, kw_only=True):
    """One system's results in another tool's log."""

    path: str
    tool: str
    task: str
    system: str | None
    time: str | None
    cases: int
    repeats: int
    totals: list[Total]
    notes: list[str]


class CompareResult(Result, kw_only=True):
    suite: str
    baseline: Side
    candidate: Side
    differs: list[Differs]
    rows: list[CompareRow]
    flips: list[Flip]
    flip_count: int
    lower_is_better: list[str]
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    unknown: list[str] = []  # what other tools' logs do not record of the ruler
    logs: list[LogRow] = []  # where two logs are compared
    carried_from: str | None = None  # the baseline's scores are carried over from this version, and not measured
    baseline_cost: RunCost | None = None
    candidate_cost: RunCost | None = None
    prices: list[PriceUsed] = []
    shared: int | None = None  # the cases that both logs have, with the same input and reference
    notes: list[str] = []

    @property
    def exit_code(self) -> int:
        return 3 if any(row.slice == "all" and row.label == "not_comparable" for row in self.rows) else 0
