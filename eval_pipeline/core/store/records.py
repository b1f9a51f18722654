"""The store's records. Each is one JSON file, written after the data that it names, and never changed."""

import os
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from eval_pipeline.core.common.record_format import FORMAT, now
from eval_pipeline.core.results.base import Calls, Usage
from eval_pipeline.core.results.bridges import Anchor
from eval_pipeline.core.results.calibration import CalibrationResult, Purpose
from eval_pipeline.core.results.nightly import NightResult
from eval_pipeline.core.results.scoring import Panel, Problem, ScoreRow, UnstableCase

NIGHT_DRAW = "draw-night-"  # how the id of a night's draw begins


def new_id(kind: str) -> str:
    return f"{kind}-{os.urandom(5).hex()}"


class Record(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    id: str
    suite: str
    created_at: str = msgspec.field(default_factory=now)
    sequence: int = 0  # orders runs and draws, since machines that share a store do not share a clock

    @property
    def order(self) -> tuple[int, str, str]:
        return self.sequence, self.created_at, self.id


def next_sequence(records: Iterable[Record]) -> int:
    return 1 + max((record.sequence for record in records), default=0)


class Draw(Record, kw_only=True):
    """One sample of one system's outputs. Runs under any contract can share it."""

    system: str
    identity: str
    definition: dict[str, Any]  # its entry in systems.yaml, so that it can be found again under another name
    parts: dict[str, str]  # what the identity is made of, to say what differs between two systems
    commit: str | None
    dirty: bool | None
    follows: str | None = None  # for a further draw that measures noise, the first draw
    environment: str = ""  # a short hash of the environment variables, which a system may read unseen
    batch: str | None = None  # shared by the draws of a `run` of several systems

    @property
    def verdict_offset(self) -> int:
        """Added to a repeat's number in a verdict's key, so that a further draw is graded afresh, noise and all."""
        return int(self.id[-10:], 16) << 16 if self.follows else 0


class RunHead(Record, kw_only=True):
    """The fields of a run that are needed to find it, which are quicker to decode than the whole record."""

    version: str
    digest: str
    fingerprint: str
    system: str
    identity: str
    draw: str
    drawn_at: str
    kind: Literal["run", "restated"]
    whole: bool  # not limited to a slice or a sample
    unscored: int
    # Per judge, the models that its server said it ran; and for a Python grader that has changed, its behaviour.
    # It also has the environment's: the model that played the user, and the versions of the packages that it used.
    judge_models: dict[str, list[str]]
    vouched_by: str | None  # who said that a later system may fill this draw's gaps
    follows: str | None = None  # as its draw does
    group: str | msgspec.UnsetType = msgspec.UNSET  # shared by the runs of a `run` of several systems
    quick: bool = False  # its cases were taken a look at a time, until the gate was decided
    resumed: bool = False  # they vouched by passing --resume
    reread: list[str] = []  # the metrics on which release 0.2.0 would have read these outputs differently

    @property
    def read_the_old_way(self) -> bool:
        return self.format < 2


class Run(RunHead, kw_only=True):
    """One draw, graded under one contract."""

    commit: str | None
    dirty: bool | None
    runner_version: str
    runner: dict[str, Any]
    outputs: list[str]  # the draw's files that this run read
    grades: str
    calls: Calls
    saved: Calls
    usage: Usage
    sampling: str
    seconds: dict[str, float]
    served_models: list[str]
    unstable: list[UnstableCase]
    unstable_count: int
    rows: list[ScoreRow]
    problems: list[Problem]
    reads: list[str] = []  # the files that say what a Python system had read
    grader_packages: dict[str, dict[str, str]] = {}  # per Python grader, the versions of what it imported
    panels: list[Panel] = []
    units: dict[str, str] = {}  # of the metrics that are measurements
    prices: dict[str, dict[str, Any]] = {}  # by model, the rates that its metrics of cost rest on

    @property
    def metrics(self) -> list[str]:
        """In the order of its rows, and of its file of grades."""
        return list(dict.fromkeys(row.metric for row in self.rows))

    @property
    def graded_rows(self) -> list[ScoreRow]:
        """Without the measurements, which an output may lack for good, though the run is finished."""
        return [row for row in self.rows if row.metric not in self.units]


class BridgeHead(Record, kw_only=True):
    """The fields of a bridge that are needed to find it."""

    old_version: str
    new_version: str
    old_digest: str
    new_digest: str
    anchors: list[Anchor]


class Bridge(BridgeHead, kw_only=True):
    result: dict[str, Any]


class Sheet(Record, kw_only=True):
    """Outputs exported for review. `sample` has the cases drawn at random, whether labelled before or not."""

    version: str
    digest: str
    run: str
    draw: str
    metric: str
    form: str
    purpose: Purpose
    sample: list[str]
    items: str


class GraderCheck(Record, kw_only=True):
    """A calibration on labels that no version has frozen. It decides nothing, and quotes no case."""

    digest: str
    result: CalibrationResult


class Night(Record, kw_only=True):
    """The result of one nightly run."""

    date: str
    result: NightResult
