"""Listing and deleting the pool's candidates, and the draft that they are to join."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from eval_pipeline.core.common.errors import EvalError, PlainError, counted, some, suggest
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.find_case_files import NamedFiles, name_files
from eval_pipeline.core.contracts.load_cases import load_cases, read_case_table
from eval_pipeline.core.contracts.provenance import DATES, FACTS, Provenance, inferred_provenance
from eval_pipeline.core.contracts.spec import SuiteSpec, read_spec
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.base import Done
from eval_pipeline.core.results.pool import Candidate, CandidateState, PoolResult
from eval_pipeline.core.store.pool import Pool, changing_pool, read_pool
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.reader import Table


@dataclass
class GrowingDraft:
    """A draft that is not a holdout, and so can take more cases. Its graders are not loaded."""

    suite: Suite
    spec: SuiteSpec

    @classmethod
    def find(
        cls, name: str, project: Where, if_holdout: str = "has no pool, since all who use the store could read it"
    ) -> "GrowingDraft":
        suite = Project.find(project).draft_of(name)
        spec = read_spec(suite.folder / "suite.yaml")
        if suite.is_holdout or spec.role == "holdout":
            raise PlainError(f"{suite.name} is a holdout, and {if_holdout}. Grow another suite, and `split` that.")
        return cls(suite, spec)

    @cached_property
    def table(self) -> Table:
        return read_case_table(self.suite.folder, self.spec.cases)

    @cached_property
    def cases(self) -> Cases:
        return load_cases(self.table, self.spec, self.suite.frozen_cases, files=self.files)

    @cached_property
    def files(self) -> NamedFiles:
        return name_files(self.table, self.spec.cases)

    def column(self, name: str) -> str:
        """A column's name as the case file spells it, or unchanged if the file lacks it."""
        return self.table.find(name) or name

    def input_cells(self, value: Any, owner: str, remedy: str) -> dict[str, Any]:
        """A new case's input, by the column that holds each part. `owner` and `remedy` word the error."""
        source = self.spec.cases
        parts = {source.input: value} if isinstance(source.input, str) else value
        if not isinstance(parts, dict) or parts.keys() != set(source.inputs):
            raise PlainError(f"{owner} has other columns than `cases.input` of {self.suite.name} names. {remedy}")
        return {self.column(name): part for name, part in parts.items()}

    @cached_property
    def roles(self) -> dict[str, str]:
        """The columns for the id, reference and family, even if missing, unless another role has the name."""
        columns: dict[str, str] = {}
        for role in ("id", "reference", "family"):
            column = self.column(getattr(self.spec.cases, role) or role)
            if column not in (*map(self.column, self.spec.cases.inputs), *columns.values()):
                columns[role] = column
        return columns

    @cached_property
    def facts(self) -> dict[str, str]:
        """The column for each fact of provenance that has one."""
        rules = self.spec.provenance or inferred_provenance(Provenance().read(self.cases.metadata, "origin", *DATES))
        return {
            fact: self.column(name) for fact, name in rules.columns(*FACTS).items() if fold(name) not in self._taken
        }

    @cached_property
    def others(self) -> list[str]:
        """The suite's own metadata columns."""
        return [
            name for name in self.table.columns if fold(name) not in self._taken and name not in self.facts.values()
        ]

    @property
    def _taken(self) -> set[str]:
        return set(map(fold, (*self.spec.cases.inputs, *self.roles.values())))


def pool_list(suite: str, *, state: str | None = None, project: Where = None) -> PoolResult:
    """The candidates in one state, or `all`. By default, those that are new or accepted."""
    target = GrowingDraft.find(suite, project).suite
    pool = read_pool(target.store, target.name)
    return PoolResult(
        suite=target.name,
        counts=pool.counts(),
        past_retention=pool.past_retention(),
        rows=in_state(pool, state),
        next_step=next_step(target.name, pool),
    )


def in_state(pool: Pool, state: str | None) -> list[Candidate]:
    if state not in (None, "all", *get_args(CandidateState)):
        raise EvalError(f"--state '{state}' is not a state. {suggest(state or '', ['all', *get_args(CandidateState)])}")
    wanted = [state] if state else ["new", "accepted"]
    return [candidate for candidate in pool.candidates if state == "all" or candidate.state in wanted]


def by_ids(suite: str, pool: Pool, ids: Sequence[str]) -> list[Candidate]:
    known, ids = {candidate.id: candidate for candidate in pool.candidates}, as_list(ids)
    if unknown := [name for name in ids if name not in known]:
        raise EvalError(f"The pool has no candidate {some(unknown)}. See: eval-pipeline pool list {suite} --state all")
    return [known[name] for name in dict.fromkeys(ids)]


def next_step(suite: str, pool: Pool) -> str:
    counts = pool.counts()
    if "accepted" in counts:
        return f"eval-pipeline pool promote {suite}"
    if "new" in counts:
        return f"eval-pipeline pool export {suite} --out review.xlsx (or, by id, `pool accept` and `pool reject`)"
    return f"eval-pipeline pool add {suite} --from FILE"


def pool_purge(suite: str, ids: Sequence[str] = (), *, expired: bool = False, project: Where = None) -> Done:
    """Delete candidates, or all that are past retention. Only their hashes stay, to keep them from coming back."""
    target = GrowingDraft.find(suite, project).suite
    if not ids and not expired:
        raise EvalError("Name the candidates to delete, or pass --expired for all that are past retention.")
    with changing_pool(target.store, target.name) as pool:
        chosen = by_ids(target.name, pool, ids) + by_ids(target.name, pool, pool.past_retention() if expired else [])
        deleted = pool.erase({candidate.id for candidate in chosen}, set())
    message = f"Deleted {counted(deleted, 'candidate')} from the pool."
    if promoted := sorted({candidate.id for candidate in chosen if candidate.state == "promoted"}):
        message += f" The suite has its own copy of {some(promoted)}, which `eval-pipeline erase` removes."
    return Done(message=message)


def forget(suite: Suite, ids: list[str], input_hashes: list[str]) -> int:
    """Delete the candidates with any of these ids or `Cases.input_hash`es, and keep such inputs out from now on."""
    with changing_pool(suite.store, suite.name) as pool:
        return pool.erase(set(ids), set(input_hashes))
