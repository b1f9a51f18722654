"""`LogRun`: a log seen as a contract, with an output and scores for each repeat of each case."""

from collections import Counter
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_each, hash_rows, hash_value
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.comparison.same_outputs import ScoredOutputs
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract, GraderEntry
from eval_pipeline.core.contracts.endpoints import is_secret
from eval_pipeline.core.contracts.fingerprints import draft_manifest
from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.contracts.load_cases import derived_ids, load_cases
from eval_pipeline.core.contracts.spec import Runner, Slice, SuiteSpec, Weights
from eval_pipeline.core.graders.kinds.imported import Imported, hidden_judge
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, pick
from eval_pipeline.core.results.scoring import LogRow, Total
from eval_pipeline.core.tables import limits
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.reader import Table
from eval_pipeline.features.authoring.match_rows import number_duplicates
from eval_pipeline.features.importers.files import parsing
from eval_pipeline.features.importers.log import SUBTASK, Log, Sample, same_total, short_hash
from eval_pipeline.features.importers.settings import without_keys

CASES = "imported/cases.jsonl"
EQUAL_SUBTASKS = Weights(by=SUBTASK)
_NO_FILES = {"rubric": hash_bytes(b""), "schema": hash_value(None)}
_ROLES = ("id", "input", "reference", "family")
_MAX_COLUMNS, _LONGEST_METADATA = 100, 200


class LogRun:
    """`cases` are those that the log holds. Its `contract` also counts those that the run never reached."""

    def __init__(self, log: Log) -> None:
        self.log, self.graders = log, dict(log.graders)
        with parsing(log.path):
            self.samples = sorted(log.samples, key=lambda sample: (len(sample.key), sample.key, sample.repeat))
            first_samples = {sample.key: sample for sample in reversed(self.samples)}
            self._check(len(first_samples))
            self._table = _case_table(log, list(reversed(first_samples.values())))
            self.cases = load_cases(self._table, self.spec)
            row = {key: index for index, key in enumerate(reversed(first_samples))}
            self.ids = self._table.ids("id").take(np.array([row[sample.key] for sample in self.samples]))
            self.repeat = np.array([sample.repeat for sample in self.samples], np.int64)
            self.outputs = cells.encode([sample.output for sample in self.samples])
            # A recording nests each output one level deeper, beside its scores.
            if limits.first_too_deep(cells.join("[", self.outputs, "]")) is not None:
                raise limits.too_deep(shown(log.path))

    def _check(self, cases: int) -> None:
        if not cases:
            raise ValueError("it holds no samples")
        self.log.check_size(cases)
        for sample, other in pairwise(self.samples):
            if (sample.key, sample.repeat) == (other.key, other.repeat):
                raise ValueError(f"it answers '{clipped(sample.key, 60)}' twice, and names no other repeat or system")

    @property
    def spec(self) -> SuiteSpec:
        return SuiteSpec(
            decision="imported",
            cases=CaseSource(file=CASES),
            graders=self.graders,
            slices={name: Slice(by=name) for name in self.log.slices},
            weights=EQUAL_SUBTASKS if self.log.weighting == "subtasks" else None,
            runner=Runner(repeats=self.log.repeats),
        )

    def answers(self, metric: str, cases: Cases) -> ScoredOutputs:
        def graded_outputs() -> pa.Array:
            """Each sample's output and trace, or null where an export has no output."""
            both = cells.join("[", self.outputs, ",", cells.encode([sample.trace for sample in self.samples]), "]")
            return pick(pc.if_else(cells.is_empty(self.outputs), pa.scalar(None, cells.TEXT), both), self.slots(cases))

        return ScoredOutputs(self._values(metric, cases), graded_outputs)

    @cached_property
    def key(self) -> str:
        """Identifies the run by its content, whatever its file's name or format."""
        log, cases = self.log, self.cases
        scores = cells.encode([[sample.scores.get(name) for name in sorted(log.graders)] for sample in self.samples])
        rows = hash_rows(cells.quote(self.ids), self.outputs, scores), hash_rows(cases.input_hash, cases.reference)
        graders = {name: stated(grader, without=("range",)) for name, grader in log.graders.items()}
        measured = [[sample.measured for sample in self.samples]] if log.maps_measurements else []
        return f"log-{hash_value([log.system, log.settings, log.time, graders, rows, *measured])[:16]}"

    def isolate_hidden_judges(self) -> None:
        """Mark each judge whose model or prompt the log omits as this log's alone, so that it gets its own version."""
        for name, grader in self.graders.items():
            if isinstance(grader, Imported) and hidden_judge(grader):
                self.graders[name] = replace(grader, scorer=grader.scorer | {"only_in": self.key})

    @cached_property
    def table(self) -> Table:
        """With a stand-in for each case that was never reached, which keeps it in the denominator."""
        if not (absent := self.log.absent):
            return self._table
        extra = {
            "id": cells.encode([f"unreached-{number + 1}" for number in range(absent)]),
            "input": cells.filled(cells.encode_value("(a case that the run never reached)"), absent),
        }
        columns = self._table.columns.items()
        nothing = cells.filled(cells.NULL, absent)
        return _table_of(self.log, {name: cells.concat([column, extra.get(name, nothing)]) for name, column in columns})

    @cached_property
    def contract(self) -> Contract:
        return self.contract_of(load_cases(self.table, self.spec) if self.log.absent else self.cases)

    def contract_of(self, cases: Cases) -> Contract:
        graders = self.graders.items()
        entries = {name: GraderEntry(hash=_grader_hash(grader), revision=grader.revision) for name, grader in graders}
        manifest = draft_manifest(self.log.task, self.spec, cases, entries, _NO_FILES)
        return Contract(manifest, self.spec, {}, lambda: cases)

    def shared_with(self, other: Cases) -> Indices:
        """The places of this log's cases that `other` has too, with the same input and reference."""
        places = cells.positions(self.cases.id, other.id)
        present = np.flatnonzero(places >= 0)
        content, other_content = (cells.join(cases.input_hash, cases.reference_text) for cases in (self.cases, other))
        shared: Indices = present[cells.mask(pc.equal(content.take(present), other_content.take(places[present])))]
        return shared

    def has_cases_of(self, contract: Contract) -> bool:
        count = len(self.cases)
        return contract.manifest.cases == count + self.log.absent and len(self.shared_with(contract.cases)) == count

    def is_trial_of(self, contract: Contract) -> bool:
        """Whether the tool's `--limit` cut the run to some of the contract's cases."""
        count = len(self.cases)
        fewer = count + self.log.absent < contract.manifest.cases
        return self.log.limited and fewer and len(self.shared_with(contract.cases)) == count

    def overrides_weights(self, weights: Weights | None) -> bool:
        """Whether the log shows how its subtasks are weighted, and the suite has no weights of the user's own."""
        return self.log.weighting is not None and weights in (None, EQUAL_SUBTASKS)

    def fits(self, contract: Contract) -> bool:
        """Whether the log was scored under this contract, which may add slices, thresholds and graders of its own."""
        imported = (grader for grader in contract.spec.graders.values() if isinstance(grader, Imported))
        same_graders = sorted(map(_grader_hash, imported)) == sorted(map(_grader_hash, self.graders.values()))
        same_scoring = same_graders and contract.spec.runner.repeats == self.log.repeats
        reweighted = self.overrides_weights(contract.spec.weights) and contract.spec.weights != self.spec.weights
        return (same_scoring or self.log.system is None) and not reweighted and self.has_cases_of(contract)

    def slots(self, cases: Cases) -> Indices:
        """For each repeat of each of these cases, the index of its sample, or -1."""
        places, repeats = cells.positions(self.ids, cases.id), self.log.repeats
        present, filled = np.flatnonzero(places >= 0), np.full(len(cases) * repeats, -1)
        filled[places[present] * repeats + self.repeat[present]] = present
        return filled

    def _values(self, metric: str, cases: Cases) -> Floats:
        scores = np.array([*(sample.scores.get(metric) for sample in self.samples), None], np.float64)
        return scores.take(self.slots(cases))

    def scores(self, metric: str, cases: Cases) -> Bounds:
        return Bounds.of_repeats(self._values(metric, cases), self.log.repeats, self.graders[metric].range)

    def summary(self) -> LogRow:
        log = self.log
        notes = log.remarks
        if log.absent:
            notes.append(f"The run never reached {counted(log.absent, 'case')}. What it missed counts as unscored.")
        if errors := [sample.error or "" for sample in self.samples if not sample.answered]:
            first = clipped(without_keys(errors[0][:1000], Secrets()), 80)
            notes.append(f"{counted(len(errors), 'sample')} ended in an error and got no score. The first: {first}")
        return LogRow(
            path=shown(log.path),
            tool=log.tool,
            task=log.task,
            system=log.system,
            time=log.time,
            cases=len(self.cases) + log.absent,
            repeats=log.repeats,
            totals=[self._total(metric) for metric in self.graders] if log.system is not None else [],
            notes=notes,
        )

    def _total(self, metric: str) -> Total:
        logged = self.log.totals.get(metric)
        grid = self._values(metric, self.contract.cases).reshape(-1, self.log.repeats)
        unscored = int(np.isnan(grid).any(axis=1).sum())
        estimate = None if unscored else float(np.average(grid.mean(axis=1), weights=self.contract.cases.weight))
        agrees = None if logged is None else same_total(estimate, logged)
        why = None if agrees else _explain_mismatch(logged, grid, unscored)
        n = len(grid)
        return Total(metric=metric, stated=logged, estimate=estimate, n=n, unscored=unscored, agrees=agrees, reason=why)


def _grader_hash(grader: GraderSpec) -> str:
    return hash_value([stated(grader), grader.revision])


def _explain_mismatch(logged: float | None, grid: Floats, unscored: int) -> str:
    gaps = f"{counted(unscored, 'unscored case')} of {len(grid):,}"
    if logged is None:
        return "the log states no total" + (f", and has {gaps}" if unscored else "")
    if not unscored:
        return "the log's total is not the mean of its own samples, so it was weighted, edited or cut short"
    scored = grid[~np.isnan(grid).all(axis=1)]
    means = (np.nanmean(scored), np.nanmean(scored, axis=1).mean()) if len(scored) else ()
    if any(same_total(float(mean), logged) for mean in means):
        return f"the log leaves out the {gaps}, and here none leaves the count"
    if same_total(float(np.nan_to_num(grid).mean()), logged):
        return f"the log gives 0 to the {gaps}, and here an unknown score is never 0"
    return f"the log has {gaps}"


def _case_table(log: Log, samples: list[Sample]) -> Table:
    """A row for each sample, in order. The caller passes one sample per case."""
    inputs = cells.encode([sample.input for sample in samples])
    references = cells.encode([sample.reference for sample in samples])
    metadata = _metadata(samples, log.slices)
    logged_ids = [(sample.id or "").strip() for sample in samples]
    columns = {"input": inputs, "reference": references}
    # Ids that are all numbers may be positions, which change with --limit, a shuffle or a dropped row.
    if all(logged_ids) and not all(map(str.isdigit, logged_ids)):
        ids = cells.texts(logged_ids)
    else:
        content_ids = _content_ids(inputs, references, cells.objects(metadata, len(samples), skip_empty=True))
        ids = cells.texts(number_duplicates(content_ids))
        # Asking a question five times gives no more evidence than five repeats, so duplicates are one family.
        if len(set(content_ids)) < len(content_ids):
            columns["family"] = cells.encode(content_ids)
    table = _table_of(log, {"id": cells.quote(ids)} | columns | metadata)
    for column in ("input", "reference"):
        table.check_depth(column)
    return table


def _table_of(log: Log, columns: dict[str, pa.Array]) -> Table:
    count = len(columns["id"])
    return Table(shown(log.path), [log.path], columns, np.zeros(count, np.int32), np.arange(1, count + 1))


def _content_ids(*parts: pa.Array) -> list[str]:
    """Hash the first part, and one more part at a time for cases that still share an id. Exact duplicates keep it."""
    ids: list[str] = [""] * len(parts[0])
    for count in range(1, len(parts) + 1):
        shared, longer = Counter(ids), derived_ids(hash_each(cells.join(*parts[:count]))).to_pylist()
        ids = [old if old and shared[old] == 1 else new for old, new in zip(ids, longer, strict=True)]
        if len(set(ids)) == len(ids):
            break
    return ids


def _metadata(samples: list[Sample], slices: list[str]) -> dict[str, pa.Array]:
    """Metadata columns to slice by, with lists, objects and long texts replaced by their hashes."""

    def shorten(value: Any) -> Any:
        large = isinstance(value, list | dict) or (isinstance(value, str) and len(value) > _LONGEST_METADATA)
        return short_hash(value) if large else value

    names = sorted({name for sample in samples for name in sample.metadata if not is_secret(name, "headers")})
    names = [*slices, *(name for name in names if fold(name) not in slices)]
    columns = {f"sample_{name}" if fold(name) in (*_ROLES, "") else name: name for name in names[:_MAX_COLUMNS]}
    return {
        column: cells.encode([shorten(sample.metadata.get(name)) for sample in samples])
        for column, name in columns.items()
    }
