"""The interface of a kind of grader: how it scores, on top of what `contracts/graders.py` asks of it.

A kind is a struct of its settings. Its docstring is shown to users, in `eval-pipeline schema`.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint
from eval_pipeline.core.contracts.graders import GraderSpec, ScoreSource
from eval_pipeline.core.contracts.metric_kinds.whole_set import whole_set_metrics
from eval_pipeline.core.graders.cached import CachedGrader, GradingContext
from eval_pipeline.core.results.case_scores import Grades, Indices, Mask


@dataclass(frozen=True)
class Batch:
    """All the outputs that one metric is to grade, as columns."""

    contract: Contract
    metric: str
    cases: Cases  # in a bridge, these may be another contract's
    places: Indices  # each output's case
    outputs: pa.Array  # JSON cells

    def case_columns(self) -> list[pa.Array]:
        """What the grader reads of each output's case."""
        return [column.take(self.places) for column in self.contract.spec.graders[self.metric].reads(self.cases)]


class Grader(GraderSpec, frozen=True, kw_only=True):
    """A kind that makes calls defines `cached`, and any other defines `grade`."""

    reads_text: ClassVar[bool] = False  # of an output that is an object with a `text`, it grades that text

    def grade(self, batch: Batch, context: GradingContext) -> Grades:
        raise NotImplementedError

    def cached(self, contract: Contract, metric: str, context: GradingContext) -> CachedGrader:
        """What makes its calls and stores their verdicts, for the length of a command."""
        raise NotImplementedError

    def check(self, contract: Contract, metric: str, cases: Cases) -> None:
        """Raise EvalError now for whatever would make its grades on these cases fail later."""

    def read_answers(self, contract: Contract, metric: str, outputs: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The answer in each output, as a JSON cell that could be a reference, and a key that equal answers share.

        Both are null where no answer can be read. By default an answer is the whole text, whatever its letter case.
        """
        texts = cells.stripped_text(outputs)
        keys = pc.if_else(pc.equal(texts, ""), pa.scalar(None, cells.TEXT), pc.utf8_lower(texts))
        return pc.if_else(pc.starts_with(outputs, '"'), cells.quote(texts), outputs), keys

    def check_installed(self) -> None:
        """Raise EvalError if it needs a package that is missing."""

    def unanswered(self, contract: Contract, metric: str, outputs: pa.Array, references: pa.Array) -> Mask:
        """Which of these blank outputs get its worst score, so that a check for something bad cannot reward them."""
        if self.scored_by in ("people", "file", "log"):  # their scores were given to this very output
            return np.zeros(len(outputs), np.bool_)
        if self.reads_text and not self.select:
            return np.ones(len(outputs), np.bool_)
        # An object whose text is blank may have its answer in another part.
        return ~cells.mask(pc.starts_with(outputs, "{"))


class LocalGrader(Grader, frozen=True, kw_only=True):
    """The settings of every kind that calls no endpoint."""

    range: tuple[float, float] = (0.0, 1.0)
    better: Literal["higher", "lower"] = "higher"
    select: str | None = None

    def __post_init__(self) -> None:
        self.check_range()


class EndpointGrader(Endpoint, Grader, frozen=True, kw_only=True):
    """The settings of every kind that calls an endpoint. Its calls count as judge calls."""

    scored_by: ClassVar[ScoreSource] = "model"
    range: tuple[float, float] = (0.0, 1.0)
    better: Literal["higher", "lower"] = "higher"
    select: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_range()

    @property
    def service(self) -> str:
        return str(self.__struct_config__.tag)


def graders_of(contract: Contract) -> dict[str, Grader]:
    """The contract's graders by metric, with their whole interface."""
    return cast(dict[str, Grader], contract.spec.graders)


def outdated_graders(contract: Contract) -> list[str]:
    """The metrics that were frozen with another revision of their grader. Only their stored scores remain."""
    entries = contract.manifest.graders
    return [metric for metric, grader in contract.spec.graders.items() if entries[metric].revision != grader.revision]


def check_revisions(contract: Contract) -> None:
    """Refuse a snapshot that this installation cannot grade as it was frozen."""
    for metric in contract.spec.graders:
        check_revision(contract, metric)
    for grader in graders_of(contract).values():
        grader.check_installed()
    for over_set in whole_set_metrics(contract.metrics):
        over_set.check_installed()
        if over_set.hash(contract.grader_hash) != contract.metric_hash(over_set.name):
            raise PlainError(
                f"{contract.name} was frozen with a revision of '{over_set.name}' that this release lacks. "
                f"Its stored scores stand; to grade more, freeze a new version: eval-pipeline freeze {contract.suite}"
            )


def check_revision(contract: Contract, metric: str) -> None:
    frozen, present = contract.manifest.graders[metric].revision, contract.spec.graders[metric].revision
    if frozen == present:
        return
    remedy = (
        f'freeze a new version: eval-pipeline freeze {contract.suite} --class correction --reason "Fixed graders". '
        "Then approve and activate it, which bridges from the stored scores and carries the baseline over."
    )
    raise PlainError(
        f"{contract.name} was frozen with revision {frozen} of its grader '{metric}', and this release has revision "
        f"{present}. Its stored scores stand; to grade more, {remedy if frozen < present else 'upgrade eval-pipeline.'}"
    )
