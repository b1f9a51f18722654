"""What a contract asks of every metric: its scale, the graders that it rests on, and what identifies it.

A grader scores outputs, and a metric is what gets reported, compared and gated. Every grader is also a metric, and the
`metrics` block derives others from them. Its kinds are in `metric_kinds/`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from eval_pipeline.core.common.errors import suggest
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import Settings, stated
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.results.case_scores import Bounds, Floats, Grades, Indices, Measurement, Statuses
from eval_pipeline.core.stats.estimator import Estimator, MeanScore
from eval_pipeline.core.stats.intervals import Groups

SlotScores = Mapping[str, Floats]  # each grader's score per slot, which is NaN where the slot is unscored


@dataclass(frozen=True)
class Metric(ABC):
    name: str
    range: tuple[float, float]
    better: Literal["higher", "lower"]
    graders: dict[str, GraderSpec]  # all that it rests on, by name

    @property
    def sign(self) -> int:
        """Multiplied by this, a change is positive where it is for the better."""
        return 1 if self.better == "higher" else -1

    @property
    def estimator(self) -> Estimator:
        """How its figure on a slice follows from `bounds`."""
        return MeanScore(self.range, self.sign)

    @property
    def best(self) -> float:
        return self.range[self.better == "higher"]

    @property
    def readers(self) -> list[GraderSpec]:
        """All that it sees of a case is what these read."""
        return list(self.graders.values())

    @property
    def measures(self) -> Measurement | None:
        """What it reads of each call, if it is a measurement."""
        return None

    @property
    def failure(self) -> float:
        """The least that a failed call counts as in a measurement, or 0 where nothing says."""
        return 0.0

    @property
    def unit(self) -> str:
        """Only a measurement has one. It has no best score to fail or flip from, and its margin is relative."""
        return ""

    @property
    def default_margin(self) -> float:
        return 0.05

    @property
    def gives_pass_or_fail(self) -> bool:
        """Whether each output either passes or fails on it, as far as the settings tell."""
        return False

    @abstractmethod
    def hash(self, grader_hash: Callable[[str], str]) -> str:
        """What identifies it across versions, given each grader's hash by name. No name enters it."""

    def grade(
        self, cases: Cases, places: Indices, outputs: pa.Array, status: Statuses, reasons: pa.Array
    ) -> Grades | None:
        """Its own grades of these outputs, or None if it reads no output itself."""
        return None

    def per_slot(self, scores: SlotScores, repeats: int) -> Floats:
        """Its score per slot, or NaN where that is unknown."""
        return scores[self.name]

    def bounds(self, scores: SlotScores, repeats: int) -> Bounds:
        """Its value per case: by default, the mean of the case's repeats."""
        return Bounds.of_repeats(self.per_slot(scores, repeats), repeats, self.range)

    def unscored(self, cases: Cases | None, places: Indices) -> Bounds:
        """Its bounds on these cases where nothing is known of their outputs, or without `cases` of them either."""
        return Bounds(np.full(len(places), self.range[0], np.float64), np.full(len(places), self.range[1], np.float64))

    def leverage(self, cases: Cases, groups: Groups) -> Floats:
        """Per slice, by what factor it rests on fewer families than a mean does, as far as the cases tell."""
        return np.ones(groups.count)

    def can_speak_for(self, cases: Cases, part: Indices, whole: Indices) -> bool:
        """Whether a fair sample of a slice has all that its figure is made of."""
        return True

    def passes(self, scores: SlotScores, repeats: int) -> Floats:
        """Per slot, 1 for its best score and 0 for its worst. Any other score is no verdict, and is NaN."""
        own = self.per_slot(scores, repeats)
        return np.where(np.isin(own, self.range), own == self.best, np.nan)


class GraderMetric(Metric):
    """One grader's own score."""

    @classmethod
    def of(cls, name: str, grader: GraderSpec) -> "GraderMetric":
        return cls(name, grader.range, grader.better, {name: grader})

    @property
    def gives_pass_or_fail(self) -> bool:
        grader = self.graders[self.name]
        return grader.gives_pass_or_fail and not grader.pools_repeats

    def hash(self, grader_hash: Callable[[str], str]) -> str:
        return grader_hash(self.name)


class MetricSpec(Settings, frozen=True, kw_only=True, tag_field="kind"):
    """An entry of `metrics` in suite.yaml."""

    @property
    def part_names(self) -> list[str]:
        """The metrics that its `of` names."""
        return as_list(getattr(self, "of", ()))

    def build(self, name: str, parts: list[Metric], repeats: int) -> Metric:
        """Raises ValueError if the settings do not fit these parts or repeats."""
        raise NotImplementedError


@dataclass(frozen=True)
class DerivedMetric(Metric):
    """A metric that is worked out from others, and so makes no call of its own."""

    settings: MetricSpec
    parts: list[Metric]

    def hash(self, grader_hash: Callable[[str], str]) -> str:
        parts = sorted(part.hash(grader_hash) for part in self.parts)
        return hash_value([stated(self.settings, without=("of",)), parts])

    @abstractmethod
    def reasons(self, scores: SlotScores, repeats: int) -> pa.Array:
        """Per slot, how its score came about. It quotes no case or output."""


def graders_beneath(parts: list[Metric]) -> dict[str, GraderSpec]:
    return {name: grader for part in parts for name, grader in part.graders.items()}


def require_pass_or_fail(name: str, parts: list[Metric]) -> None:
    for part in (part for part in parts if not part.gives_pass_or_fail):
        remedy = (
            "Name a grader that gives only the two ends of its range, such as `exact` or a judge with `levels: [0, 1]`."
            if isinstance(part, GraderMetric)
            else "Name a grader or a `majority`."
        )
        raise ValueError(f"`metrics.{name}.of` names '{part.name}', which does not pass or fail each output. {remedy}")


def resolve_metrics(
    graders: Mapping[str, GraderSpec], declared: Mapping[str, MetricSpec], repeats: int
) -> dict[str, Metric]:
    """Every metric by name, the graders first. Raises ValueError for one that cannot be made."""
    built: dict[str, Metric] = {name: GraderMetric.of(name, grader) for name, grader in graders.items()}

    def build(name: str, users: tuple[str, ...]) -> Metric:
        if name in users:
            circle = " → ".join((*users[users.index(name) :], name))
            raise ValueError(f"`metrics.{name}.of` leads round in a circle: {circle}. Name a grader there.")
        if name not in built:
            if name not in declared:
                hint = suggest(name, [other for other in (*graders, *declared) if other not in users])
                raise ValueError(f"`metrics.{users[-1]}.of` names '{name}', which is no grader or metric. {hint}")
            parts = [build(part, (*users, name)) for part in declared[name].part_names]
            built[name] = declared[name].build(name, parts, repeats)
        return built[name]

    for name in (name for name in declared if name in graders):
        raise ValueError(f"`metrics.{name}` has the name of a grader, which is a metric already. Rename one of them.")
    return {name: build(name, ()) for name in (*graders, *declared)}
