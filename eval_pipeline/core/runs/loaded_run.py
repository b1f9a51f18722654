"""A run with its scores, grades and outputs, read from the store or from a decision in git."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import pyarrow.compute as pc
from msgspec.structs import replace

from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.comparison.contract_pair import judge_drift, reading_drift
from eval_pipeline.core.comparison.scores import SliceScores
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.metric_kinds.whole_set import whole_set_metrics
from eval_pipeline.core.graders.rereading import reread_metrics
from eval_pipeline.core.project.abridged_tables import abridge, omission, omissions, restore
from eval_pipeline.core.project.committed_outputs import read_outputs
from eval_pipeline.core.project.decisions import CommittedRun
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.case_scores import Bounds, Floats, Grades, Indices, samples_key, slot_scores
from eval_pipeline.core.results.scoring import ScoreRow
from eval_pipeline.core.stats.intervals import intervals_of_format
from eval_pipeline.core.store.records import Draw, Run, RunHead
from eval_pipeline.core.systems.draw_identity import with_reads
from eval_pipeline.core.systems.outputs import Outputs, line_up


@dataclass
class LoadedRun:
    """A run beside its contract. Grades and outputs are read when first needed."""

    suite: Suite
    contract: Contract
    run: Run

    @property
    def is_stored(self) -> bool:
        """Whether this store has it. A baseline may have come with git, which brings only its scores."""
        return self.suite.store.has(RunHead, self.run.suite, self.run.id)

    @property
    def has_outputs(self) -> bool:
        return self.is_stored

    def require_stored(self) -> "LoadedRun":
        if not self.is_stored:
            raise PlainError(
                f"This store does not have the outputs of the baseline, {self.run.id}: git brings only its scores. "
                "Point EVAL_PIPELINE_STORE at the store that has them, or run the system here: eval-pipeline run "
                f"{self.suite.name} --system {argument(self.run.system)}"
            )
        return self

    @cached_property
    def draw(self) -> Draw:
        return with_reads(self.suite.store, self.suite.store.get(Draw, self.run.suite, self.run.draw))

    @cached_property
    def rows(self) -> list[ScoreRow]:
        return self.run.rows

    @cached_property
    def chosen(self) -> Indices:
        """The cases that the run covers."""
        return self.suite.store.chosen_cases(self.run, self.contract.cases)

    @cached_property
    def grades(self) -> dict[str, Grades]:
        return self.suite.store.load_grades(
            self.run, self.contract.cases, self.contract.spec.runner.repeats, self._samples()
        )

    def _samples(self) -> dict[str, Floats]:
        return self.suite.store.load_samples(self.run) if whole_set_metrics(self.contract.metrics) else {}

    @cached_property
    def outputs(self) -> Outputs:
        return line_up(self.suite.store.outputs(self.draw).read(self.run.outputs), self.contract, self.draw)

    @cached_property
    def reread(self) -> list[str]:
        """The metrics on which release 0.2.0 and this one read the outputs differently, as far as can be seen."""
        if self.run.read_the_old_way and not self.contract.masked:
            with suppress(EvalError):  # a baseline in git brings no outputs
                return reread_metrics(self.contract, self.outputs)
        return self.run.reread

    @cached_property
    def slot_scores(self) -> dict[str, Floats]:
        if self.run.whole and "grades" not in vars(self):
            samples = {samples_key(metric): each for metric, each in self._samples().items()}
            return self.suite.store.load_scores(self.run) | samples
        return slot_scores(self.grades)

    def under(self, contract: Contract) -> "LoadedRun":
        """The same run, with all that has been read of it, beside another version that scores alike."""
        other = copy(self)
        other.contract = contract
        return other

    def scores(self, metric: str) -> Bounds:
        return self.contract.metrics[metric].bounds(self.slot_scores, self.contract.spec.runner.repeats)


@dataclass(frozen=True)
class CountedDraw:
    """A draw that counts beside a run's own. Its scores are NaN on the cases that it does not count for."""

    run: str
    scores: dict[str, Bounds]
    against_only: bool = False  # it can keep the run from passing, and cannot make it pass


class BaselineRun(LoadedRun):
    """A run whose per-case scores are read from git, so that a fresh clone can gate against it.

    `rows` has every row, and `run.rows` only those that the decision lists.
    """

    def __init__(self, suite: Suite, measured: CommittedRun, where: str = "") -> None:
        super().__init__(suite, suite.look_back(measured.run.digest), measured.run)
        self.draw, self._measured = measured.draw, measured
        self._where = where or f"The decision that keeps {measured.run.id}"

    @cached_property
    def _scores(self) -> dict[str, Bounds]:
        return self.suite.decisions.read_scores(self._measured.scores)

    def scores(self, metric: str) -> Bounds:
        return self._scores[metric]

    @cached_property
    def grades(self) -> dict[str, Grades]:
        return LoadedRun(self.suite, self.contract, self.require_stored().run).grades

    @property
    def has_outputs(self) -> bool:
        return bool(self._measured.outputs) or self.is_stored

    @cached_property
    def outputs(self) -> Outputs:
        if self._measured.outputs and not self.is_stored:
            table = read_outputs(self.suite, self._measured.outputs)
            return line_up(table.filter(pc.equal(table["draw"], self.draw.id)), self.contract, self.draw)
        return LoadedRun(self.suite, self.contract, self.require_stored().run).outputs

    @cached_property
    def slot_scores(self) -> dict[str, Floats]:
        return LoadedRun(self.suite, self.contract, self.require_stored().run).slot_scores

    @cached_property
    def further(self) -> list[CountedDraw]:
        read = self.suite.decisions.read_scores
        return [CountedDraw(draw.run, read(draw.scores), draw.against_only) for draw in self._measured.further]

    @cached_property
    def estimates(self) -> list[dict[str, Any]]:
        """The fields of each row that follow from the scores alone."""
        contract = self.contract
        slices = SliceScores(contract, contract.cases.members[ALL])
        with intervals_of_format(self.run.format):
            return [row for metric in contract.metrics for row in slices.estimates(metric, self.scores(metric))]

    def _derived_rows(self) -> list[ScoreRow]:
        return [ScoreRow(**row, scored=row["n"], system_error=0, grader_error=0, missing=0) for row in self.estimates]

    @cached_property
    def rows(self) -> list[ScoreRow]:
        left_out = omission(self._measured.left_out, "rows")
        return restore(self.run.rows, left_out, ScoreRow, self._derived_rows, self._where)

    def whole(self) -> CommittedRun:
        return replace(self._measured, run=replace(self.run, rows=self.rows), left_out=msgspec.UNSET)

    def abridged(self) -> CommittedRun:
        rows, left_out = abridge(self.run.rows, self._derived_rows)
        if not left_out or omission(self._measured.left_out, "rows"):
            return self._measured
        return replace(self._measured, run=replace(self.run, rows=rows), left_out=omissions(rows=left_out))


def ruler_drift(diff: Diff, old: LoadedRun, new: LoadedRun) -> dict[str, str]:
    """For each metric whose grader is the same and whose ruler is not, that change in words."""
    drift = judge_drift(diff, old.run.judge_models, new.run.judge_models)
    if old.run.read_the_old_way == new.run.read_the_old_way:
        return drift
    return reading_drift(diff, old.reread, new.reread) | drift
