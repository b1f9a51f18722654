"""What the metrics over the whole set share: each output adds a few numbers, and the figure follows from their sums."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.contracts.metrics import Metric, MetricSpec, SlotScores
from eval_pipeline.core.results.case_scores import (
    GRADER_ERROR,
    SCORED,
    Bounds,
    Floats,
    Grades,
    Indices,
    Statuses,
    samples_key,
)


@dataclass(frozen=True)
class WholeSetMetric(Metric):
    """A run stores its samples, and a score for each output that serves to list cases and flips."""

    revision: ClassVar[int] = 1  # raised when the same outputs would get other samples or another figure
    settings: MetricSpec
    reader: GraderSpec  # finds the answer in an output, and the reference of a case

    @property
    def readers(self) -> list[GraderSpec]:
        return [self.reader]

    def hash(self, grader_hash: Callable[[str], str]) -> str:
        return hash_value([stated(self.settings, without=("of",)), list(map(grader_hash, self.graders)), self.revision])

    @abstractmethod
    def samples(self, references: pa.Array, answers: pa.Array) -> Floats:
        """A row for each pair of JSON cells. An answer is null where the output has none."""

    @abstractmethod
    def unknown_samples(self, references: pa.Array) -> Floats:
        """What these references alone tell of the samples, with NaN for the rest. A null one tells nothing."""

    @abstractmethod
    def scores_of(self, samples: Floats) -> Floats:
        """Each output's own score."""

    @abstractmethod
    def explain(self, samples: Floats, reasons: pa.Array) -> pa.Array:
        """Each output's reason, given the grader's."""

    @abstractmethod
    def check(self, cases: Cases, role: str) -> None:
        """Raise EvalError now for whatever would keep it from being worked out on these cases."""

    def check_installed(self) -> None:
        """Raise EvalError if it needs a package that is missing."""

    def references(self, cases: Cases, places: Indices) -> pa.Array:
        """Null where a case is erased."""
        return pc.if_else(cases.erased[places], pa.scalar(None, cells.TEXT), self.reader.reads(cases)[0].take(places))

    def grade(self, cases: Cases, places: Indices, outputs: pa.Array, status: Statuses, reasons: pa.Array) -> Grades:
        """Grade each output against the case at the same entry of `places`. A system error gives no answer."""
        references, known = self.references(cases, places), status < GRADER_ERROR
        answers = self.reader.answers(pc.if_else(status == SCORED, outputs, pa.scalar(None, cells.TEXT)).filter(known))
        unknown = self.unknown_samples(references.filter(~known))
        samples = np.empty((len(places), unknown.shape[1]))
        samples[known], samples[~known] = self.samples(references.filter(known), answers), unknown
        score = self.slot_scores(samples)
        status = np.where(np.isnan(score), np.maximum(status, GRADER_ERROR), status).astype(np.int8)
        return Grades(
            score, status, pc.if_else(status == SCORED, self.explain(samples, reasons), reasons), None, samples
        )

    def slot_scores(self, samples: Floats) -> Floats:
        return np.where(np.isnan(samples).any(axis=1), np.nan, self.scores_of(np.nan_to_num(samples)))

    def bounds(self, scores: SlotScores, repeats: int) -> Bounds:
        samples = scores[samples_key(self.name)]
        samples = samples.reshape(-1, repeats, samples.shape[1])
        ends = Bounds(samples, samples)
        if (unknown := np.isnan(samples)).any():
            ends = Bounds(np.where(unknown, -np.inf, samples), np.where(unknown, np.inf, samples))
        return replace(super().bounds(scores, repeats), samples=ends)

    def unscored(self, cases: Cases | None, places: Indices) -> Bounds:
        samples = self.unknown_samples(self.references(cases, places) if cases else pa.nulls(len(places), cells.TEXT))
        return self.bounds({self.name: np.full(len(places), np.nan), samples_key(self.name): samples}, 1)


def whole_set_metrics(metrics: Mapping[str, Metric]) -> list[WholeSetMetric]:
    return [metric for metric in metrics.values() if isinstance(metric, WholeSetMetric)]
