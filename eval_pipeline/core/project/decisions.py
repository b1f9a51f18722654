"""Decisions: a JSON file each under the suite's decisions/, citing digests, kept in git and never changed."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import EvalError, PlainError, some
from eval_pipeline.core.common.files import publish, read_normalized, shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_without
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.tombstones import Tombstone
from eval_pipeline.core.project.abridged_tables import Omissions
from eval_pipeline.core.results.base import ChangeClass
from eval_pipeline.core.results.bridges import LabelRow
from eval_pipeline.core.results.calibration import CalibrationFigures, GraderException
from eval_pipeline.core.results.case_scores import Bounds
from eval_pipeline.core.results.releases import Attempt, Category, Claim, Evidence, GateRow, Verdict
from eval_pipeline.core.store.records import Draw, Run


class Decision(msgspec.Struct, kw_only=True, tag_field="kind"):
    format: int = 1  # raised only for the kinds that change, so that the same decision keeps its id
    id: str = ""  # the hash of all else in the file
    suite: str
    version: str
    digest: str
    by: str
    at: str = msgspec.field(default_factory=record_format.now)
    supersedes: list[str] = []  # several, where it settles between two branches' decisions

    def cites(self) -> list[str]:
        """The ids of the decisions that this one rests on."""
        return self.supersedes


class CommittedDraw(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A draw that counts beside a run's own."""

    run: str
    scores: str  # the hash of the file of scores
    against_only: bool = False


class CommittedRun(msgspec.Struct, kw_only=True):
    """A run's records and per-case scores, stored in git so that a fresh clone can gate. It holds no text."""

    run: Run
    draw: Draw
    scores: str  # the hash of the file of scores
    left_out: Omissions = msgspec.UNSET  # of the run's rows
    further: list[CommittedDraw] = []
    outputs: str | msgspec.UnsetType = msgspec.UNSET  # the hash of the file of outputs, after `bless --with-outputs`


class CarriedScores(msgspec.Struct, kw_only=True):
    """A baseline's scores under a version that it was not, or not wholly, measured under.

    A changed case has the metric's whole range, and an added case is null.
    """

    scores: str  # the hash of the file of scores
    further: list[CommittedDraw]


class Approval(Decision, kw_only=True, tag="approval"):
    change_class: ChangeClass | None = msgspec.field(name="class")


class Baseline(Decision, kw_only=True, tag="baseline"):
    format: int = record_format.FORMAT
    name: str
    reason: str
    provisional: bool
    window: tuple[str, str]  # when its outputs were made
    measured: CommittedRun
    restated_from: str | None = None  # the version that it was carried over from
    carried: CarriedScores | msgspec.UnsetType = msgspec.UNSET  # what the gate uses in place of `measured`


class Break(Decision, kw_only=True, tag="break"):
    """The baseline ends here, and no score before it is comparable with one after."""

    reason: str


class Activation(Decision, kw_only=True, tag="activation"):
    previous: str
    change_class: ChangeClass | None = msgspec.field(name="class")
    evidence: Evidence
    approvals: list[str]
    baseline: str | None  # the baseline, or the break, that holds from here
    bridge: str | None
    bridged_from: str | None
    anchors: list[str]
    labels: list[LabelRow]
    calibrations: list[str] = []
    exceptions: list[GraderException] = []  # for the undecided graders in use from here
    left_out: Omissions = msgspec.UNSET

    def cites(self) -> list[str]:
        excused = [exception.calibration for exception in self.exceptions]
        return [*self.supersedes, *self.approvals, *self.calibrations, *excused, *filter(None, [self.baseline])]


class Waiver(Decision, kw_only=True, tag="exception"):
    run: str
    slice: str
    metric: str | None
    owner: str
    reason: str
    expires: str  # the last day on which it holds, in UTC


class Calibration(Decision, kw_only=True, tag="calibration"):
    """How well a grader agrees with people on a frozen calibration set."""

    format: int = record_format.FORMAT
    grader: str
    labels_of: tuple[str, str]  # the digest and the grader whose set it is
    scores: str  # the hash of the file of the graders' scores, in the set's order
    figures: CalibrationFigures
    left_out: Omissions = msgspec.UNSET

    @property
    def summary(self) -> str:
        agreement, against = self.figures.rows[0].agreement, self.figures.against
        verdict = f"; {against.verdict} against {against.version}" if against else ""
        return f"{self.grader} agrees with people on {agreement or 0:.1%}{verdict}"


class Exposure(Decision, kw_only=True, tag="exposure"):
    """Someone has seen these cases of a holdout, which spends their families."""

    cases: list[str]
    families: list[str]
    reason: str

    @property
    def summary(self) -> str:
        return f"{some(self.cases, 3)}: {self.reason}"


class Erasure(Decision, kw_only=True, tag="erasure"):
    case: str
    reason: str
    tombstones: dict[str, Tombstone]  # by the snapshot's digest

    @property
    def summary(self) -> str:
        return f"{self.case}: {self.reason}"


class Reviewed(msgspec.Struct):
    id: str
    note: str
    reviewer: str


class Release(Decision, kw_only=True, tag="release"):
    format: int = record_format.FORMAT
    name: str
    decision: Literal["released", "rejected"]
    reason: str | None
    verdict: Verdict
    claim: Claim = "population"
    summary: str = ""
    fingerprint: str
    components: dict[str, str]
    settings: dict[str, Any]
    candidate: CommittedRun
    baseline: Baseline | None
    activation: Activation | None
    rows: list[GateRow]
    categories: list[Category]
    attempts: list[Attempt]
    exceptions: list[Waiver]
    reviewed_disagreements: list[Reviewed]
    notes: list[str]
    exposures: list[str] = []  # the cases that these spent are no part of the evidence
    left_out: Omissions = msgspec.UNSET

    def cites(self) -> list[str]:
        return [*(cited.id for cited in (self.baseline, self.activation, *self.exceptions) if cited), *self.exposures]


KINDS: tuple[type[Decision], ...] = (
    Approval,
    Baseline,
    Break,
    Activation,
    Waiver,
    Release,
    Calibration,
    Exposure,
    Erasure,
)
D = TypeVar("D", bound=Decision)


class _Samples(msgspec.Struct):
    """The two ends of `Bounds.samples`, flat. Each number is given by its place in `numbers`, since most recur."""

    shape: list[int]
    numbers: list[str]  # as text, since JSON has no NaN or infinity
    ends: list[list[int]]  # only one where they are the same

    @classmethod
    def of(cls, samples: Bounds) -> "_Samples":
        ends = [samples.low, samples.high] if (samples.low < samples.high).any() else [samples.low]
        numbers, places = np.unique(np.ravel(ends), return_inverse=True)
        return cls(list(samples.low.shape), list(map(repr, numbers.tolist())), places.reshape(len(ends), -1).tolist())

    def bounds(self) -> Bounds:
        ends = list(np.array(self.numbers, np.float64)[np.array(self.ends, np.int64)].reshape(-1, *self.shape))
        return Bounds(ends[0], ends[-1])


class _Scores(msgspec.Struct, omit_defaults=True):
    """Per metric, each case's score in the snapshot's order; `high` only where some are unscored.

    A case that a further draw left out is null.
    """

    format: int
    low: dict[str, list[float | None]]
    high: dict[str, list[float | None]]
    samples: dict[str, _Samples] = {}


def kind_of(decision: Decision | type[Decision]) -> str:
    return str(decision.__struct_config__.tag)


def heads(decisions: list[D]) -> list[D]:
    """The decisions that no other supersedes. More than one means that two branches each decided."""
    superseded = {earlier for decision in decisions for earlier in decision.supersedes}
    return [decision for decision in decisions if decision.id not in superseded]


def edited_decision(path: Path) -> EvalError:
    return PlainError(f"{shown(path)} was edited after it was recorded. Restore it from git.")


@dataclass(frozen=True)
class Decisions:
    folder: Path

    def path(self, decision: Decision) -> Path:
        return self.folder / f"{kind_of(decision)}-{decision.version}-{decision.id[:12]}.json"

    def record(self, decision: D) -> D:
        decision.id = hash_without(msgspec.json.decode(msgspec.json.encode(decision)), "id")
        publish(self.path(decision), record_format.dump(decision))
        return decision

    def paths(self, kind: type[Decision]) -> list[Path]:
        return sorted(self.folder.glob(f"{kind_of(kind)}-*.json"))

    def read(self, path: Path, kind: type[D]) -> D:
        content = read_normalized(path)
        decision = record_format.load(content, kind, shown(path))
        if not record_format.has_hash(content, "id", decision.id) or self.path(decision) != path:
            raise edited_decision(path)
        return decision

    def all(self, kind: type[D]) -> list[D]:
        """The decisions of one kind, oldest first."""
        return sorted((self.read(path, kind) for path in self.paths(kind)), key=lambda d: (d.at, d.id))

    def check_scores(self, path: Path) -> None:
        """Check a file of scores against the hash in its name, whether or not a decision cites it."""
        if self.scores_path(hash_bytes(read_normalized(path))) != path:
            raise edited_decision(path)

    def scores_path(self, hashed: str) -> Path:
        return self.folder / f"scores-{hashed[:12]}.json"

    def record_scores(self, scores: dict[str, Bounds]) -> str:
        low = {metric: bounds.low.tolist() for metric, bounds in scores.items()}
        high = {metric: bounds.high.tolist() for metric, bounds in scores.items() if (bounds.low < bounds.high).any()}
        samples = {metric: _Samples.of(bounds.samples) for metric, bounds in scores.items() if bounds.samples}
        content = record_format.dump(_Scores(1, low, high, samples), indent=-1)
        publish(self.scores_path(hash_bytes(content)), content)
        return hash_bytes(content)

    def read_scores(self, hashed: str) -> dict[str, Bounds]:
        path = self.scores_path(hashed)
        content = read_normalized(path)
        if hash_bytes(content) != hashed:
            raise edited_decision(path)
        scores = record_format.load(content, _Scores, shown(path))
        lows = {metric: np.array(values, np.float64) for metric, values in scores.low.items()}
        highs = lows | {metric: np.array(values, np.float64) for metric, values in scores.high.items()}
        samples = {metric: stored.bounds() for metric, stored in scores.samples.items()}
        return {metric: Bounds(low, highs[metric], samples.get(metric)) for metric, low in lows.items()}


def superseded(decisions: Decisions) -> Decisions:
    """The decisions that a merge has put out of force. They stay in git, in a folder below the others."""
    return Decisions(decisions.folder / "superseded")


def superseding_command(decisions: Decisions, paths: list[Path]) -> str:
    """The command that puts these decisions out of force."""
    target = argument(shown(superseded(decisions).folder))
    return f"mkdir -p {target} && git mv {' '.join(argument(shown(path)) for path in paths)} {target}"


def refuse_shared_names(decisions: Decisions, releases: list[Release]) -> None:
    """`release` refuses a name that is taken, but two branches can each take it."""
    by_name = defaultdict(list)
    for release in sorted(releases, key=lambda release: (release.decision != "released", release.at)):
        by_name[release.name.casefold()].append(release)
    for first, *others in by_name.values():
        if others:
            listed = " and ".join(f"{r.decision} by {r.by} ({shown(decisions.path(r))})" for r in (first, *others))
            raise PlainError(
                f"Two branches each used the name {first.name} for a release of {first.suite}: it was {listed}. Keep "
                "the one that holds, and record the other under a new name if it is still needed. To keep the first: "
                + superseding_command(decisions, list(map(decisions.path, others)))
            )
