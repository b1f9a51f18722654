"""The settings of suite.yaml, as typed structs that check their own values."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from eval_pipeline.core.common.errors import PlainError, suggest
from eval_pipeline.core.common.settings import Settings, convert, read_yaml
from eval_pipeline.core.contracts import grader_kinds
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.environment import Environment
from eval_pipeline.core.contracts.graders import one_per_score
from eval_pipeline.core.contracts.leakage_settings import Leakage
from eval_pipeline.core.contracts.metric_kinds.measured import MeasuredMetric
from eval_pipeline.core.contracts.metric_kinds.registry import AnyMetric
from eval_pipeline.core.contracts.metrics import Metric, resolve_metrics
from eval_pipeline.core.contracts.provenance import Provenance
from eval_pipeline.core.results.base import ChangeClass

NAME = re.compile(r"\w[\w.-]{0,99}")
NAME_RULE = "Use up to 100 letters, digits, '_', '-' and '.'."


class Slice(Settings, frozen=True, kw_only=True):
    by: str | None = None
    where: str | None = None
    critical: bool = False
    must_pass: bool | list[str] = False  # for every metric, or for these

    def __post_init__(self) -> None:
        if self.by is None and self.where is None:
            raise ValueError("a slice needs `by: COLUMN`, `where: CONDITION` or both.")


class Weights(Settings, frozen=True, kw_only=True):
    by: str | None = None
    shares: Literal["equal"] | dict[str, float] = "equal"
    column: str | None = None

    def __post_init__(self) -> None:
        if (self.by is None) == (self.column is None) or (self.column and self.shares != "equal"):
            raise ValueError("write either {by: COLUMN, shares: …} or {column: COLUMN}.")
        if isinstance(self.shares, dict) and min(self.shares.values(), default=0) <= 0:
            raise ValueError("every share must be above 0. Remove the cases that should not count.")


class Aggregation(Settings, frozen=True, kw_only=True):
    interval: Literal["default", "bootstrap"] = "default"
    resamples: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1_000 <= self.resamples <= 1_000_000 or self.seed < 0:
            raise ValueError("`resamples` must be from 1,000 to 1,000,000, and `seed` 0 or more.")


class Runner(Settings, frozen=True, kw_only=True):
    repeats: int = 1
    timeout: float = 120.0
    retries: int = 5
    max_cost: float | None = None
    max_calls: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.repeats <= 1_000 or self.timeout <= 0 or self.retries < 0:
            raise ValueError("`repeats` must be from 1 to 1,000, `timeout` above 0 seconds and `retries` 0 or more.")
        if min(self.max_cost or 0, self.max_calls or 0) < 0:
            raise ValueError("a cap cannot be negative.")


def _check_margin(margin: float | None) -> None:
    if margin is not None and not 0 < margin < 1:
        raise ValueError("`margin` is a share of the metric's range. Write 0.05 for five points.")


class Bridge(Settings, frozen=True, kw_only=True):
    anchors: list[str] = []
    margin: float = 0.05

    def __post_init__(self) -> None:
        _check_margin(self.margin)


class Threshold(Settings, frozen=True, kw_only=True):
    margin: float | None = None
    minimum: float | None = None
    budget: float | None = None
    action: Literal["block", "review", "budget", "report"] | None = None

    def __post_init__(self) -> None:
        _check_margin(self.margin)
        if self.budget is not None and not 0 <= self.budget < 1:
            raise ValueError("`budget` is a share of the metric's range. Write 0.02 for two points.")


class MetricThreshold(Threshold, frozen=True, kw_only=True):
    slices: dict[str, Threshold] = {}


class Quick(Settings, frozen=True, kw_only=True):
    """The tier for pull requests: a fixed sample of the cases, and these slices whole."""

    limit: int | None = None  # the most cases that it samples
    slices: list[str] = []

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise ValueError("`limit` must be 1 or more.")


class Gate(MetricThreshold, frozen=True, kw_only=True):
    metrics: dict[str, MetricThreshold] = {}
    quick: Quick = Quick()
    claim: Literal["population", "suite"] = "population"  # whether a pass speaks of cases like these, or of these
    max_draws: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_draws is not None and not 1 <= self.max_draws <= 256:
            raise ValueError("`max_draws` must be from 1 to 256.")

    @property
    def most_draws(self) -> int:
        return self.max_draws or (16 if self.claim == "suite" else 1)


class Nightly(Settings, frozen=True, kw_only=True):
    """Like systems.yaml, this says what to run and when. It is read from the draft, and is in no hash."""

    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    systems: list[str] = []  # the baseline's, if none is named
    drift_sample: int = 100
    retries: int = 2
    retry_minutes: float = 10.0

    def __post_init__(self) -> None:
        if min(self.drift_sample, self.retries, self.retry_minutes) < 0:
            raise ValueError("`drift_sample`, `retries` and `retry_minutes` must be 0 or more.")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"'{self.timezone}' is not a time zone. Write one like UTC or Europe/Berlin.") from None


class LabelSource(Settings, frozen=True, kw_only=True):
    """A file of outputs with people's labels. A column that is not named here is looked for under its role's name."""

    file: str
    id: str = "id"
    input: str | None = None  # join on the input's text instead
    reference: str | None = None  # the reference that the people saw, in place of the case's
    output: str = "output"
    label: str = "label"
    annotators: list[str] = []  # a column per person; `label` is then their adjudicated outcome
    annotator: str | None = None
    qualification: str | None = None
    rubric: str | None = None
    reason: str | None = None
    adjudicated: str | None = None
    label_id: str | None = None
    corrects: str | None = None
    json: bool = False  # the outputs are JSON, written as text
    encoding: str | None = None
    pass_at: float | None = None  # the worst score that passes; by default the middle of the range
    margin: float = 0.05

    def __post_init__(self) -> None:
        if not 0 < self.margin < 1:
            raise ValueError("`margin` is a share of the labels. Write 0.05 for five points.")
        if self.annotators and self.annotator:
            raise ValueError("use `annotators` for a column per person or `annotator` for a row per person, not both.")


class SuiteSpec(Settings, frozen=True, kw_only=True):
    decision: str
    population: str | None = None
    construct: str | None = None
    inclusion: str | None = None
    reference_policy: str | None = None
    role: Literal["development", "regression", "holdout"] = "regression"
    review: Literal["independent", "self"] = "independent"
    schema: str | None = None
    rubric: str | None = None
    cases: CaseSource
    keep_cases: Literal["git", "store"] | None = None  # by default in git, unless they are large
    provenance: Provenance | None = None
    leakage: Leakage | None = None
    environment: Environment | None = None
    graders: "dict[str, grader_kinds.AnyGrader]"
    metrics: dict[str, AnyMetric] = {}  # besides the graders, which are metrics too
    calibration: dict[str, LabelSource] = {}  # by grader
    slices: dict[str, Slice] = {}
    weights: Weights | None = None
    aggregation: Aggregation = Aggregation()
    runner: Runner = Runner()
    bridge: Bridge = Bridge()
    gate: Gate = Gate()
    nightly: Nightly | None = None
    evidence: dict[str, Literal["none", "bridge", "restated"]] = {}  # by change class

    def __post_init__(self) -> None:
        entries = one_per_score(self.graders)
        if entries.keys() != self.graders.keys():  # in place, since the struct is frozen
            self.graders.clear()
            self.graders.update(entries)
        if not self.decision.strip():
            raise ValueError("`decision` is empty. Write the question that this suite answers.")
        if not self.graders:
            raise ValueError("`graders` is empty. Add one, such as `correct: {kind: exact}`.")
        for name in self.evidence.keys() - set(get_args(ChangeClass)):
            raise ValueError(f"`evidence` names '{name}', which is no class. {suggest(name, get_args(ChangeClass))}")
        for name, source in self.calibration.items():
            if name not in self.graders:
                raise ValueError(f"`calibration` names '{name}', which is no grader. {suggest(name, self.graders)}")
            lo, hi = self.graders[name].range
            if source.pass_at is not None and not lo <= source.pass_at <= hi:
                raise ValueError(
                    f"`calibration.{name}.pass_at` must lie from {lo:g} to {hi:g}, like its grader's scores."
                )
        if self.role == "holdout" and self.keep_cases == "git":
            raise ValueError("a holdout's cases never enter git. Drop `keep_cases`.")
        if ALL in self.slices:
            raise ValueError("the slice 'all' is always the whole set. Give yours another name.")
        for name in (name for name in self.metrics if not NAME.fullmatch(name)):
            raise ValueError(f"'{name}' cannot name a metric. {NAME_RULE}")
        resolve_metrics(self.graders, self.metrics, self.runner.repeats)
        for name in (*self.graders, *self.slices):
            if not NAME.fullmatch(name):
                raise ValueError(f"'{name}' cannot name a grader or slice. {NAME_RULE}")

    @property
    def all_metrics(self) -> Mapping[str, Metric]:
        return {
            name: replace(metric, timeout=self.runner.timeout) if isinstance(metric, MeasuredMetric) else metric
            for name, metric in resolve_metrics(self.graders, self.metrics, self.runner.repeats).items()
        }


def read_spec(path: Path) -> SuiteSpec:
    return convert(read_yaml(path), SuiteSpec, path)


def require_name(name: str, of: str) -> None:
    if not NAME.fullmatch(name):
        raise PlainError(f"'{name}' cannot name a {of}. {NAME_RULE}")
