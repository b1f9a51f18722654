"""What a contract asks of every grader: where its scores come from, what it reads, and what identifies it.

`core/graders/grader.py` adds how it scores. Defaults are left out of hashes, so one may change only with `revision`.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, counted, some
from eval_pipeline.core.common.files import read_normalized, shown
from eval_pipeline.core.common.settings import Settings, stated
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.endpoints import PACING
from eval_pipeline.core.results.case_scores import Indices, Mask
from eval_pipeline.core.sandbox.schemas import check_schema
from eval_pipeline.core.tables import limits
from eval_pipeline.core.tables.reader import Table

ScoreSource = Literal[
    "rule",  # computed here, from the frozen settings alone
    "code",  # a call of the user's function
    "model",  # a call of an endpoint
    "people",  # labels in the store
    "file",  # verdicts that are frozen with the grader
    "log",  # another tool's scores, which come with the outputs
]
_PASS = {"yes", "y", "true", "pass", "passed", "correct"}
_FAIL = {"no", "n", "false", "fail", "failed", "incorrect"}


class Question(NamedTuple):
    """What people are asked when they label an output."""

    text: str
    choices: dict[str, float]
    reviewers: int


@dataclass(frozen=True)
class FrozenGrader:
    identity: dict[str, Any]  # hashed with the revision: what the grader does, never where its files are
    files: dict[str, bytes] = field(default_factory=dict)  # for the snapshot, by their path from the suite's folder
    import_roots: list[str] = field(default_factory=list)
    derived_settings: dict[str, Any] = field(default_factory=dict)  # worked out from its files, and saved with the rest


class CaseCells(Protocol):
    """Reads a column of a grader's own table as the suite reads the same column of its cases."""

    def read_inputs(self, table: Table, column: str) -> None: ...

    def read_references(self, table: Table, column: str) -> None: ...


@dataclass(frozen=True)
class GraderDraft:
    name: str
    root: Path  # of the project
    folder: Path  # of the suite
    data_folder: Callable[[str], Path]  # where a file of case text is; for a holdout, the sealed folder
    rubric: str  # the suite's
    source: CaseSource
    table: Table  # the cases as their file gives them
    cases: Cases
    case_cells: CaseCells

    def where(self, key: str = "") -> str:
        """How a message names the grader's block in suite.yaml, or one key of it."""
        path = f"graders.{self.name}.{key}" if key else f"graders.{self.name}"
        return f"{shown(self.folder / 'suite.yaml')}, key '{path}'"

    def metadata_column(self, name: str, key: str) -> str:
        """The column that the setting `key` names. One with a role is not metadata, and would read as empty."""
        setting, source = f"graders.{self.name}.{key}", self.source
        column = self.table.require(name, setting)
        for role, named in source.role_columns:
            if self.table.find(named) == column:
                raise PlainError(
                    f"suite.yaml, key '{setting}': '{column}' is the case's {role}, and only other columns are named "
                    "here. Remove it: the reference is the default, and a Python grader always sees "
                    f"case.{role}."
                )
        return column

    def refuse_empty(self, column: str, empty: Mask) -> None:
        if len(blank := np.flatnonzero(empty)):
            raise PlainError(
                f"{self.table.name}: the grader '{self.name}' needs '{column}', which is empty in "
                f"{counted(len(blank), 'case')}: {some(self.cases.id.take(blank).to_pylist())}. Fill it in, or remove "
                "those cases."
            )


class GraderSpec(Settings, frozen=True, kw_only=True, tag_field="kind"):
    """A grader's block in suite.yaml. The defaults suit a fixed rule that reads only the output."""

    if TYPE_CHECKING:  # Subclasses declare these, since only one base of a struct may have fields.
        range: tuple[float, float] = (0.0, 1.0)
        better: Literal["higher", "lower"] = "higher"
        select: str | None = None

    def check_range(self) -> None:
        if self.range[0] >= self.range[1]:
            raise ValueError("`range` must run from low to high. For a metric such as cost, set `better: lower`.")

    @property
    def worst(self) -> float:
        return self.range[0] if self.better == "higher" else self.range[1]

    @property
    def gives_pass_or_fail(self) -> bool:
        """False where the settings show that it gives scores between the ends of its range."""
        return self.scored_by == "rule" or self.range == (0, 1)

    # Several scores from one call

    @property
    def parts(self) -> list[str]:
        """The names of its scores, sorted, if one call gives several. Such a kind also has the field `part`."""
        return []

    @property
    def own_part(self) -> str | None:
        """The one of `parts` that this entry of the suite's graders stands for."""
        return getattr(self, "part", None)

    def entries(self, name: str) -> dict[str, "GraderSpec"]:
        """The entries that its block becomes: one for each of its scores, called NAME.PART."""
        if self.own_part and not (self.own_part in self.parts and name.endswith(f".{self.own_part}")):
            raise ValueError(f"the grader '{name}' sets `part`, which is filled in when the suite is read. Remove it.")
        if self.own_part or not self.parts:
            return {name: self}
        return {f"{name}.{part}": msgspec.structs.replace(self, part=part) for part in self.parts}

    def block_name(self, metric: str) -> str:
        """The name in suite.yaml of the block that gives this metric."""
        return metric.removesuffix(f".{self.own_part}") if self.own_part else metric

    # Where its scores come from, and what they cost

    scored_by: ClassVar[ScoreSource] = "rule"
    judges_both_orders: ClassVar[bool] = False  # its rows then report how often the order decided

    @property
    def makes_calls(self) -> bool:
        return self.scored_by in ("code", "model")

    @property
    def service(self) -> str | None:
        """The URL or the provider that it calls. Dagster makes the suites that share one take turns."""
        return None

    @property
    def can_drift(self) -> bool:
        """Whether the same output may get another score later, under the same hash."""
        return self.makes_calls or self.scored_by == "people"

    @property
    def is_noisy(self) -> bool:
        """Whether the same output may get another score by chance."""
        return self.makes_calls

    @property
    def pools_repeats(self) -> bool:
        """Whether a case's score rests on all its repeats together."""
        return False

    # What it reads

    def reads(self, cases: Cases) -> list[pa.Array]:
        """All that it can see of each case, as JSON cells. A grade depends only on these and the output."""
        return []

    def graded_part(self, outputs: pa.Array) -> pa.Array:
        """These outputs as its scores depend on them, for finding the ones that two runs share."""
        return outputs

    @property
    def columns_read(self) -> list[str]:
        """The metadata columns that `reads` takes by name."""
        return []

    def metadata_read(self, cases: Cases) -> dict[str, pa.Array]:
        """The metadata among `reads`, which enters the cases' hashes under these keys."""
        return {cells.encode_value(name): cells.quote_scalars(cases.column(name)) for name in self.columns_read}

    @property
    def needs_reference(self) -> bool:
        """Whether it compares each output with a reference, so that every case must have one."""
        return False

    @property
    def reference_column(self) -> str | None:
        """The metadata column that it takes in place of the case's reference."""
        return None

    def references(self, cases: Cases, places: Indices) -> pa.Array:
        """These cases' references, from its own column if it names one."""
        column = self.reference_column
        return cases.column(column).take(places) if column else cases.some("reference", places)

    @property
    def lists_answers(self) -> bool:
        """Whether each item of a reference that is a list is a right answer."""
        return self.scored_by != "rule"

    @property
    def needs_numbers(self) -> bool:
        """Whether its references are numbers with a decimal point."""
        return False

    # What metrics over the whole set ask of it

    @property
    def reads_answers(self) -> bool:
        """Whether it finds an answer in each output, to set beside the one reference that it `reads`."""
        return False

    @property
    def reads_classes(self) -> bool:
        """Whether an output passes just if its answer and its reference have the same one of `class_keys`."""
        return False

    def answers(self, outputs: pa.Array) -> pa.Array:
        """Each output's answer, as the JSON cell of a text. It is null where there is none."""
        raise NotImplementedError

    def class_keys(self, labels: pa.Array) -> list[str | None]:
        """For each answer or reference, a text that all spellings of its class share. None if it is not one class."""
        raise NotImplementedError

    # What identifies it

    @property
    def revision(self) -> int:
        """Raised for the settings under which a kind's scores change, which makes it a new ruler."""
        return 1

    def freeze(self, draft: GraderDraft) -> FrozenGrader:
        """Check the settings against the draft, and return what to hash and which files to keep."""
        return FrozenGrader(stated(self, without=PACING))

    @property
    def file_patterns(self) -> list[str]:
        """Patterns of the files whose text `freeze` copies without keeping them under their own names."""
        return []

    # What people are shown when they label the same outputs

    def question_for(self, metric: str) -> Question:
        return Question(f"How does the output do on '{metric}'?", choices={}, reviewers=1)

    def frozen_rubric(self, files: Iterable[bytes], suite_rubric: str) -> str:
        """`files` are those that `freeze` kept."""
        return suite_rubric

    def case_rubrics(self, cases: Cases) -> pa.Array | None:
        """Each case's own rubric, if it reads one."""
        return None


def check_parts(names: Iterable[str], key: str) -> None:
    """The names of a grader's several scores are keys in its replies, where letter case does not count."""
    seen = set()
    for name in names:
        if not re.fullmatch(r"\w[\w-]*", name):
            raise ValueError(f"'{name}' in `{key}` cannot name a score. Use letters, digits, '_' and '-'.")
        if name.lower() in ("score", "reason", "usage"):
            raise ValueError(f"'{name}' in `{key}` has a meaning of its own in a verdict. Choose another name.")
        if name.lower() in seen:
            raise ValueError(f"`{key}` has '{name}' twice, letter case aside. Remove or rename one.")
        seen.add(name.lower())


def one_per_score(graders: dict[str, GraderSpec]) -> dict[str, GraderSpec]:
    """A suite's graders, with an entry for each score of those that give several."""
    entries: dict[str, GraderSpec] = {}
    for name, grader in graders.items():
        for metric, entry in grader.entries(name).items():
            if metric in entries:
                raise ValueError(f"two graders give the metric '{metric}'. Rename one.")
            entries[metric] = entry
    return entries


def score_of(verdict: str, scale: tuple[float, float]) -> float | None:
    """The score that a word such as "pass" or a number stands for. None if it is neither, or outside the scale."""
    verdict = verdict.strip().lower()
    if verdict in _PASS | _FAIL:
        return scale[verdict in _PASS]
    try:
        number = float(verdict)
    except ValueError:
        return None
    return number if scale[0] <= number <= scale[1] else None


def read_schema(path: Path) -> tuple[Any, bytes]:
    """The JSON Schema in a file, checked, and the file's content."""
    where, content = shown(path), read_normalized(path)
    try:
        schema = json.loads(content)
        json.dumps(schema, allow_nan=False, ensure_ascii=False).encode()  # Python also reads NaN, and half an emoji
    except RecursionError:
        raise limits.too_deep(where) from None
    except ValueError as error:
        raise EvalError(f"{where} is not valid JSON ({error}). Fix it.") from None
    check_schema(schema, where)
    return schema, content
