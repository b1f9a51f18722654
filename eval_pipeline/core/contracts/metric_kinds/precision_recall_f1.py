"""Precision, recall and F1, from the class that a grader read in each output, and the confusion matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, some, suggest
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.metric_kinds.whole_set import WholeSetMetric
from eval_pipeline.core.contracts.metrics import Metric, MetricSpec
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices
from eval_pipeline.core.results.scoring import ConfusionCell, ConfusionMatrix
from eval_pipeline.core.stats.classification import NO_CLASS, Average, ClassEstimator
from eval_pipeline.core.stats.intervals import Groups

_OUTCOMES = ("true negative", "false positive", "false negative", "true positive")


class ClassSpec(MetricSpec, frozen=True, kw_only=True):
    recall_share: ClassVar[float]
    of: str
    average: Average | None = None
    label: str | int | bool | None = None

    def __post_init__(self) -> None:
        if (self.average is None) == (self.label is None):
            raise ValueError("give either `label`, for one class, or `average`: macro, micro or weighted.")

    def build(self, name: str, parts: list[Metric], repeats: int) -> "ClassMetric":
        grader = parts[0].graders.get(self.of)
        if not (grader and grader.reads_classes):
            raise ValueError(
                f"`metrics.{name}.of` names '{self.of}', which reads no class from an output. Name a grader of kind "
                "`exact` or `choice`, or `numeric` without a tolerance."
            )
        return ClassMetric(name, (0.0, 1.0), "higher", parts[0].graders, self, grader)


class Precision(ClassSpec, frozen=True, kw_only=True, tag="precision"):
    """Of the outputs that name a class, the share whose reference is that class."""

    recall_share = 0.0


class Recall(ClassSpec, frozen=True, kw_only=True, tag="recall"):
    """Of the outputs whose reference is a class, the share that name it."""

    recall_share = 1.0


class F1(ClassSpec, frozen=True, kw_only=True, tag="f1"):
    """The harmonic mean of precision and recall."""

    recall_share = 0.5


@dataclass(frozen=True)
class ClassMetric(WholeSetMetric):
    settings: ClassSpec

    @cached_property
    def _label(self) -> float | None:
        label = self.settings.label
        return None if label is None else float(self._codes(cells.quote_scalars(cells.encode([label])), np.nan)[0])

    @property
    def estimator(self) -> ClassEstimator:
        return ClassEstimator(self.range, self.settings.recall_share, self.settings.average, self._label)

    def _codes(self, labels: pa.Array, otherwise: float) -> Floats:
        """A class is known by a hash, which is the same in every version and quotes no case."""
        distinct = pc.dictionary_encode(labels)
        keys = self.reader.class_keys(distinct.dictionary)
        codes = [otherwise if key is None else int(hash_value(key)[:12], 16) for key in keys]
        return np.array([*codes, otherwise], np.float64)[np.asarray(distinct.indices.fill_null(len(codes)), np.int64)]

    def samples(self, references: pa.Array, answers: pa.Array) -> Floats:
        return np.column_stack([self._codes(references, np.nan), self._codes(answers, NO_CLASS)])

    def unknown_samples(self, references: pa.Array) -> Floats:
        return np.column_stack([self._codes(references, np.nan), np.full(len(references), np.nan)])

    def scores_of(self, samples: Floats) -> Floats:
        """0 for an output that counts against the metric, and otherwise 1."""
        if self._label is None:
            return np.asarray(samples[:, 0] == samples[:, 1], np.float64)
        (wanted, named), share = (samples == self._label).T, self.settings.recall_share
        return np.where((wanted & ~named & (share > 0)) | (named & ~wanted & (share < 1)), 0.0, 1.0)

    def explain(self, samples: Floats, reasons: pa.Array) -> pa.Array:
        if self._label is None:
            return reasons
        return cells.join(cells.texts(_OUTCOMES).take((samples == self._label) @ np.array([2, 1])), ": ", reasons)

    def leverage(self, cases: Cases, groups: Groups) -> Floats:
        all_right = self.unscored(cases, np.arange(len(cases))).at_end(high=True)
        return self.estimator.linear(groups, all_right).leverage

    def can_speak_for(self, cases: Cases, part: Indices, whole: Indices) -> bool:
        """In a macro average, the rarest class counts as much as any."""
        if self.settings.average != "macro":
            return True
        in_part, in_whole = (self._codes(self.references(cases, places).unique(), NO_CLASS) for places in (part, whole))
        return bool(np.isin(in_whole, [*in_part, NO_CLASS]).all())

    def _class_names(self, cases: Cases) -> dict[float, str]:
        """Each class by its code, as the first of its spellings in the references."""
        references = self.references(cases, np.arange(len(cases))).drop_null().unique()
        spellings = zip(cells.as_text(references).to_pylist(), self._codes(references, NO_CLASS).tolist(), strict=True)
        return {code: name for name, code in sorted(spellings, reverse=True)}

    def check(self, cases: Cases, role: str) -> None:
        where = f"suite.yaml, key 'metrics.{self.name}"
        if role == "holdout":
            raise PlainError(
                f"{where}': a baseline keeps each case's class in git, which would give a holdout's references away. "
                "Remove this metric from the holdout."
            )
        codes = self._codes(self.references(cases, np.arange(len(cases))), np.nan)
        if (unusable := np.isnan(codes) & ~cases.erased).any():
            raise EvalError(
                f"{where}': the reference of {some(cases.id.filter(unusable).to_pylist())} is not one class. Give each "
                "case a single label."
            )
        if self._label is not None and self._label not in codes:
            label = cells.text_of(self.settings.label)
            hint = suggest(label, sorted(self._class_names(cases).values()))
            raise EvalError(f"{where}.label': no case has the reference '{label}'. {hint}")

    def confusion(self, cases: Cases, scores: Bounds) -> ConfusionMatrix:
        """Unweighted, over the outputs that are scored."""
        assert scores.samples
        names, pairs = self._class_names(cases), scores.samples.low.reshape(-1, 2)
        pairs = pairs[np.isin(pairs[:, 0], list(names)) & np.isfinite(pairs[:, 1])]
        pairs[~np.isin(pairs[:, 1], list(names)), 1] = NO_CLASS
        distinct, counts = np.unique(pairs[:, 0] + 1j * pairs[:, 1], return_counts=True)
        rows = [
            ConfusionCell(reference=names[pair.real], answer=names.get(pair.imag), outputs=count)
            for pair, count in zip(distinct.tolist(), counts.tolist(), strict=True)
        ]
        rows.sort(key=lambda cell: (cell.reference, cell.answer is None, cell.answer))
        return ConfusionMatrix(grader=self.settings.of, cells=rows)
