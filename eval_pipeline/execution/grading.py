"""Grading outputs under any grader, and paying only for grades that the store does not have."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts.cases import Cases
from eval_pipeline.contracts.contract import Contract, reads
from eval_pipeline.contracts.graders import Python
from eval_pipeline.execution import builtin, python_grader
from eval_pipeline.execution.outputs import Outputs
from eval_pipeline.execution.scorers import UnusableError, select
from eval_pipeline.records import cells
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.results import Calls
from eval_pipeline.records.scores import GRADER_ERROR, MISSING, SCORED, SYSTEM_ERROR, Grades, Indices, pick
from eval_pipeline.store.store import Store


def check_graders(contract: Contract) -> None:
    """Find now what would make grades fail later."""
    for metric in contract.spec.graders:
        builtin.check_references(contract, metric)
    check_functions(contract)


def check_functions(contract: Contract) -> None:
    """Whether a Python grader loads depends on what is installed, so a snapshot's are checked before each use."""
    for metric, grader in contract.spec.graders.items():
        if isinstance(grader, Python):
            with python_grader.unpacked(contract, metric, contract.cases) as function:
                function.check()


@dataclass
class Grading:
    """With `dry`, calls are counted and not made, and what they would have graded stays unscored."""

    store: Store
    calls: Calls
    dry: bool

    def grade(self, contract: Contract, metric: str, cases: Cases, places: Indices, outputs: Outputs) -> Grades:
        """Grade each output against the case at the same entry of `places`. The cases may be another contract's."""
        grader = contract.spec.graders[metric]
        answered = np.flatnonzero(outputs.status == SCORED)
        seen = [column.take(places[answered]) for column in reads(grader, cases)]
        given = outputs.value if len(answered) == len(places) else outputs.value.take(answered)
        if isinstance(grader, Python):
            graded = self._paid(contract, metric, cases, seen, given, outputs.repeat[answered])
        else:
            graded = builtin.grade(contract, metric, seen, given)
        if len(answered) == len(places):
            return graded
        graded = graded.spread(answered, len(places), MISSING)
        failed = outputs.status == SYSTEM_ERROR
        graded.status[failed], graded.score[failed] = SYSTEM_ERROR, grader.worst
        return Grades(graded.score, graded.status, pc.coalesce(graded.reason, outputs.reason))

    def _paid(
        self, contract: Contract, metric: str, cases: Cases, seen: list[pa.Array], outputs: pa.Array, repeat: Indices
    ) -> Grades:
        grader = contract.spec.graders[metric]
        outputs = _selected(outputs, grader.select) if grader.select else outputs
        usable = cells.mask(outputs.is_valid())
        jobs = cells.join("[", *(piece for column in seen for piece in (column, ",")), outputs.fill_null("null"), "]")
        keys = hash_each(cells.join(jobs, pa.array(repeat).cast(cells.TEXT)))

        ledger = self.store.verdicts(contract.suite, contract.grader_hash(metric))
        if not self.dry:
            ledger.recover()
        known = pa.concat_tables([ledger.read(ledger.parts()), ledger.unsealed()])
        rows = cells.positions(keys, cells.column_of(known, "key"))
        score = np.append(np.asarray(known["score"]), np.nan)[rows]
        reason = pick(cells.column_of(known, "reason"), rows)

        wanted = np.flatnonzero((rows < 0) & usable)
        self.calls.python_grader += len(wanted)
        if len(wanted) and not self.dry:
            reasons, new_keys = reason.to_pylist(), keys.take(wanted).to_pylist()
            with ledger.appending() as append:
                for verdicts in python_grader.call(contract, metric, cases, jobs.take(wanted)):
                    append([(new_keys[job], value, why) for job, value, why in verdicts if value is not None])
                    for job, value, why in verdicts:
                        score[wanted[job]], reasons[wanted[job]] = value, why
            reason = cells.texts(reasons)
        status = np.where(np.isnan(score), GRADER_ERROR, SCORED).astype(np.int8)
        status[~usable], score[~usable] = SYSTEM_ERROR, grader.worst
        return Grades(score, status, pc.if_else(usable, reason, f"the output has no '{grader.select}'"))


def _selected(outputs: pa.Array, path: str) -> pa.Array:
    """The part of each output at `path`; null where it has none."""

    def part(output: object) -> str | None:
        try:
            return cells.encode_value(select(output, path))
        except UnusableError:
            return None

    return cells.concat([cells.texts(list(map(part, cells.decode(batch)))) for batch in cells.batches(outputs)])
