"""A file of recorded outputs: reading it, hashing it, and finding the row that answers each case."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.reasoning import split_column
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, suggest
from eval_pipeline.core.common.hashing import hash_rows, hash_value
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.environment import ENVIRONMENT
from eval_pipeline.core.results.case_scores import Floats, Indices, Mask, Measurement, pick
from eval_pipeline.core.store.ledger import OUTPUTS
from eval_pipeline.core.systems.joins import DraftFiles, Join, OutputsFile, find_join, reference_keys
from eval_pipeline.core.tables.reader import Table

OUTPUTS_PART = "recorded outputs"  # the part of an identity that holds their hash
# In place of a row's position: why a slot has no output.
_NO_ROW, _NULL, _AMBIGUOUS = -1, -2, -3


@dataclass(frozen=True)
class Recording:
    name: str
    source: str
    spec: OutputsFile
    join: Join
    keys: pa.Array  # the id or input, and the repeat; sorted
    outputs: pa.Array  # JSON null where a row has none
    copies: Indices  # how many rows of the file each stands for
    snapshots: Callable[[], list[Contract]]
    # Where the rows of one input have different outputs: by its first row, each row and the reference beside it.
    conflicts: dict[int, list[tuple[int, str | None]]] = field(default_factory=dict)
    measurements: dict[Measurement, Floats] = field(default_factory=dict)  # NaN where a row has none
    # For a join to the draft by position: a hash of the outputs in their order, and of the cases in no order.
    unpaired: str | None = None

    @property
    def hash(self) -> str:
        """The hash of its outputs, in which a row without an output counts as no row."""
        keys, outputs = self.keys, self.outputs
        if pc.any(absent := pc.equal(outputs, cells.NULL)).as_py():
            keys, outputs = keys.filter(pc.invert(absent)), outputs.filter(pc.invert(absent))
        rows = hash_rows(cells.quote(keys), outputs)
        return hash_value([rows, list(self.conflicts.values())]) if self.conflicts else rows

    @property
    def measurement_hashes(self) -> dict[str, str]:
        return {
            f"recorded {name}": hash_rows(cells.quote(self.keys), cells.encode(values.tolist()))
            for name, values in self.measurements.items()
        }

    def was_read_as_empty(self, parts: dict[str, str]) -> bool:
        """Whether a draw with these parts is of this very file, with its absent outputs stored as empty answers."""
        if not pc.any(absent := pc.equal(self.outputs, cells.NULL)).as_py():
            return False
        as_empty = hash_rows(cells.quote(self.keys), pc.if_else(absent, cells.EMPTY, self.outputs))
        return parts.get(OUTPUTS_PART) == hash_value(as_empty)

    def _case_keys(self, contract: Contract) -> pa.Array:
        cases = contract.cases
        return self.join.keys_of(cases.input, contract.spec.cases) if self.join.inputs else cases.id

    def rows(self, contract: Contract, slots: Indices) -> Indices:
        """For each slot the row that answers it, or a number below 0."""
        case_keys, repeats = self._case_keys(contract), contract.spec.runner.repeats
        # A row that is joined on the input may suit several cases, and then all of them must be seen.
        asked = np.arange(len(case_keys) * repeats) if self.join.inputs else slots
        firsts = (
            self.keys if not self.conflicts else pc.if_else(_repeated(self.keys), cells.filled(None, 1)[0], self.keys)
        )
        rows = cells.positions(_keys(pick(case_keys, asked // repeats), asked % repeats), firsts)
        if self.join.inputs:
            rows = self._assign_shared_inputs(rows, contract)[slots]
        absent = np.append(cells.mask(pc.equal(self.outputs, cells.NULL)), False)
        return np.where(absent[np.maximum(rows, -1)], _NULL, rows)

    def _assign_shared_inputs(self, rows: Indices, contract: Contract) -> Indices:
        """Give each case of a shared input its own row, wherever the choice of row cannot change a score."""
        cases, repeats, rows = contract.cases, contract.spec.runner.repeats, rows.copy()
        contested = np.isin(rows, list(self.conflicts))
        if self.join.is_partial(contract.spec.cases):
            contested |= (np.bincount(rows + 1)[rows + 1] > 1) & (rows >= 0)
        slots = np.flatnonzero(contested)
        inputs = cases.input_hash.take(slots // repeats).to_pylist()
        references = reference_keys(cases.reference.take(slots // repeats)).to_pylist() if len(slots) else []
        claims: dict[int, list[tuple[int, str, str]]] = defaultdict(list)
        for claim in zip(slots.tolist(), inputs, references, strict=True):
            claims[int(rows[claim[0]])].append(claim)
        rows[slots] = _AMBIGUOUS
        for first, claimants in claims.items():
            if (offers := self.conflicts.get(first)) is None:
                rows[[slot for slot, *_ in claimants]] = first if self.copies[first] >= len(claimants) else _AMBIGUOUS
                continue
            telling_references = {reference for _, reference in offers} & {reference for *_, reference in claimants}
            groups: dict[str | None, tuple[list[int], list[tuple[int, str, str]]]] = defaultdict(lambda: ([], []))
            for row, row_reference in offers:
                groups[row_reference if row_reference in telling_references else None][0].append(row)
            for claim in claimants:
                groups[claim[2] if claim[2] in telling_references else None][1].append(claim)
            for offered, group in groups.values():
                if len(offered) == len(group) and len({claim[1:] for claim in group}) == 1:
                    rows[[slot for slot, *_ in group]] = offered
        return rows

    def check(self, contracts: list[Contract]) -> None:
        """Raise if it answers no case of these contracts, with the likely cause."""
        contract = contracts[0]
        self._named_version()
        firsts = (self.rows(each, np.arange(len(each.cases)) * each.spec.runner.repeats) for each in contracts)
        if ((rows := next(firsts)) >= 0).any() or any((others >= 0).any() for others in firsts):
            return
        if (rows == _AMBIGUOUS).any():
            raise EvalError(
                f"{self.source} answers no case of {contract.name}: for each, {self._reasons(1)[_AMBIGUOUS]}."
            )
        if (rows == _NULL).any():
            raise EvalError(
                f"{self.source} has no output for any case of {contract.name}: '{self.spec.output}' is null or absent "
                f"in their rows. Check `{self.name}.output`."
            )
        column = "input" if self.join.inputs else "id"
        file_key, case_key = self.keys[0].as_py().rpartition("\0")[0], self._case_keys(contract)[0].as_py()
        other = "on ids with `id: COLUMN`" if self.join.inputs else "on the text with `input: COLUMN`"
        raise EvalError(
            f"No row of {self.source} belongs to a case of {contract.name}: its first {column} is {file_key[:60]!r}, "
            f"and the suite's is {case_key[:60]!r}. Check `{self.name}.{column}`, or join {other}."
        )

    def _reasons(self, repeats: int) -> dict[int, str]:
        return {
            _NO_ROW: "the recorded file has no row for it" + (" and this repeat (see `repeat`)" if repeats > 1 else ""),
            _NULL: "its row in the recorded file has null or nothing for the output",
            _AMBIGUOUS: "several rows or cases have its input, and nothing tells which belong together; join on ids, "
            "on more columns of `input`, by position with `aligned_with`, or name the column of `repeat`",
        }

    def answer(self, contract: Contract, slots: Indices) -> tuple[pa.Table, dict[str, list[int]]]:
        """Rows to store for those slots that it can answer, and why it cannot answer the others."""
        cases, repeats = contract.cases, contract.spec.runner.repeats
        rows = self.rows(contract, slots)
        other_input, other_environment = self._for_another_input(contract), self._for_another_environment(contract)
        doubtful = (rows >= 0) & (other_input | other_environment)[slots // repeats]
        usable = (rows >= 0) & ~doubtful
        places, count = slots[usable] // repeats, int(usable.sum())
        answers, reasoning = split_column(pick(self.outputs, rows[usable]))
        columns = {
            "case_id": pick(cases.id, places),
            "input_hash": pick(contract.output_keys, places),
            "repeat": (slots[usable] % repeats).astype(np.int16),
            "output": answers,
            "reasoning": reasoning,
            "timed_out": np.zeros(count, np.bool_),
        }
        for name, values in self.measurements.items():
            columns[name] = pa.array(values[rows[usable]], from_pandas=True).cast(OUTPUTS.field(name).type)
        if "cost" in columns:
            columns["own_cost"] = np.ones(count, np.bool_)
        # The other columns read as null, and would be slow to write and read for a large suite.
        table = pa.table(columns, schema=pa.schema([column for column in OUTPUTS if column.name in columns]))
        what = "environment" if (other_environment & ~other_input).any() else "input"
        stale = (
            f"its {what} is not the one in {self.spec.recorded_for}, which the output was recorded for"
            if self.spec.recorded_for
            else f"its {what} differs between versions; say which one was answered with `recorded_for: VERSION`"
        )
        reasons = {reason: slots[rows == code].tolist() for code, reason in self._reasons(repeats).items()}
        return table, reasons | {stale: slots[doubtful].tolist()}

    def _named_version(self) -> Contract | None:
        if self.spec.recorded_for is None:
            return None
        versions = {snapshot.version: snapshot for snapshot in self.snapshots()}
        if (named := self.spec.recorded_for.removeprefix("v")) not in versions:
            raise EvalError(
                f"systems.yaml, key '{self.name}.recorded_for': there is no version {named}. {suggest(named, versions)}"
            )
        return versions[named]

    def _for_another_input(self, contract: Contract) -> Mask:
        """The cases for which a row that lacks their whole input may answer another version's wording."""
        cases = contract.cases
        doubtful = np.zeros(len(cases), np.bool_)
        if not self.join.is_partial(contract.spec.cases):
            return doubtful

        def same_input(other: Contract) -> pa.Array:
            """Null where the other contract lacks the case."""
            places = cells.positions(self._case_keys(contract), self._case_keys(other))
            same = pc.equal(cases.input_hash, pick(other.cases.input_hash, places))
            return pc.or_(same, pc.is_in(cases.input_hash, other.cases.input_hash)) if self.join.inputs else same

        others = {snapshot.manifest.components["cases"]: snapshot for snapshot in self.snapshots()}
        others.pop(contract.manifest.components["cases"], None)
        for other in others.values():
            doubtful |= ~cells.mask(same_input(other).fill_null(True))
        if doubtful.any() and (named := self._named_version()):
            doubtful &= ~cells.mask(same_input(named).fill_null(False))
        return doubtful

    def _for_another_environment(self, contract: Contract) -> Mask:
        """The cases whose rows may be conversations with another version's user or tools. No row says which."""
        named, doubtful = self._named_version(), np.zeros(len(contract.cases), np.bool_)
        for other in [named] if named else self.snapshots():
            if other.spec.environment or contract.spec.environment:
                diff = Diff(other, contract)
                doubtful[diff.new_core] |= diff.environment_changed
                doubtful[diff.added] |= bool(named) and diff.component_changed(ENVIRONMENT)
        return doubtful

    def positional_part(self, draws: Iterable[dict[str, str]]) -> str:
        """Its part of the identity, for a join to the draft by position. Sorting the draft changes no version, so only
        the parts of an earlier draw can show that the same outputs once went to other cases."""
        part, earlier = f"{self.unpaired} {self.hash}", {parts.get(OUTPUTS_PART, "") for parts in draws}
        if any(other.startswith(f"{self.unpaired} ") for other in earlier - {part}):
            raise EvalError(
                f"{self.source} is joined by position to the draft, whose rows are in another order than when it was "
                f"last run. Point `{self.name}.aligned_with` to a copy of the cases in the order of the outputs."
            )
        return part

    def check_order(self) -> None:
        """Refuse a join by position to a draft that has lost cases which the outputs were made for."""
        named = self._named_version()
        versions = [named] if named else self.snapshots()
        erased = cells.texts([case for version in self.snapshots() for case in version.tombstones])
        remaining = [version.cases.id.filter(pc.invert(pc.is_in(version.cases.id, erased))) for version in versions]
        for version, ids in zip(versions, remaining, strict=True):
            if (cells.positions(ids, self.join.keys) < 0).any():
                raise EvalError(
                    f"{self.source} is joined by position to the draft, which lacks cases that {version.name} has, so "
                    f"the rows may have shifted. Point `{self.name}.aligned_with` to a copy of the cases as they were, "
                    "or say with `recorded_for` that the outputs were made for a later version."
                )


def _keys(case_keys: pa.Array, repeat: Indices) -> pa.Array:
    return (
        cells.join(case_keys, "\0", pa.array(repeat).cast(cells.TEXT))
        if repeat.any()
        else cells.join(case_keys, "\x000")
    )


def _repeated(column: pa.Array) -> Mask:
    """Whether each cell equals the one before it."""
    return np.concatenate([[False], cells.mask(pc.equal(column[1:], column[:-1]))])


def output_column(table: Table, name: str, spec: OutputsFile) -> str:
    if table.is_lines and len(table.columns) == 1 and spec.output == "output":
        return next(iter(table.columns))
    return table.require(spec.output, f"{name}.output")


def _is_count(measurement: str) -> bool:
    return bool(pa.types.is_integer(OUTPUTS.field(measurement).type))


def _measured(table: Table, name: str, measurement: str, column: str) -> Floats:
    column = table.require(column, f"{name}.measurements.{measurement}")
    values, is_count = table.numbers(column), _is_count(measurement)
    fits = (values >= 0) & (values < 2**40) & ((values == np.round(values)) | (not is_count))
    if (wrong := ~fits & ~cells.is_empty(table.columns[column])).any():
        raise EvalError(
            f"{table.where(int(np.argmax(wrong)))}, column '{column}': the {measurement} must be a "
            f"{'whole ' * is_count}number, 0 or more. Leave the cell empty where it is unknown."
        )
    return values


def read_recording(
    table: Table,
    name: str,
    spec: OutputsFile,
    snapshots: Callable[[], list[Contract]],
    draft: DraftFiles,
) -> Recording:
    table = replace(table)  # other systems may read the same file in their own way
    column = output_column(table, name, spec)
    if spec.json:
        table.parse_json([column], f"{name}.json")
    if spec.split:
        table.split({column: spec.split}, f"{name}.output")
    join = find_join(table, name, spec, draft)
    repeat = np.zeros(len(table), np.int64)
    if spec.repeat:
        # Any labels will do (0 and 1, 1 and 2, two seeds): only their order counts.
        labels = table.ids(table.require(spec.repeat, f"{name}.repeat"))
        repeat = np.asarray(pc.rank(pc.utf8_lpad(labels, 20, "0"), tiebreaker="dense"), np.int64) - 1
    keys = _keys(join.keys, repeat)
    order = cells.sort_order(keys)
    keys, outputs = keys.take(order), table.columns[column].take(order)
    measurements = {key: _measured(table, name, key, named)[order] for key, named in spec.measurements.items()}
    is_repeat = _repeated(keys)
    if is_repeat.any() and not join.inputs:
        first, second = order[np.argmax(is_repeat) - 1 :][:2]
        raise EvalError(
            f"{table.where_both(first, second)} both answer '{str(join.keys[first])[:60]}'. "
            f"Keep one or, if they are repeats, name the column that tells them apart with `{name}.repeat`."
        )
    conflicts: dict[int, list[tuple[int, str | None]]] = {}
    copies = np.ones(len(keys), np.int64)
    if is_repeat.any():
        # Two cases may share a question. One row stands for all that agree, and rows that differ are all kept.
        group = np.cumsum(~is_repeat)
        differing = np.isin(group, group[is_repeat & ~_repeated(outputs)])
        keep = ~is_repeat | differing
        keys, outputs, rows = keys.filter(keep), outputs.filter(keep), np.flatnonzero(differing[keep])
        copies = np.bincount(group)[group[keep]]
        for key, values in measurements.items():  # the row that stands for others has their mean
            means = (np.bincount(group, values) / np.maximum(np.bincount(group), 1))[group]
            measurements[key] = np.where(differing, values, np.ceil(means) if _is_count(key) else means)[keep]
        references = join.references() if len(rows) else None
        row_reference = [None] * len(rows) if references is None else references.take(order[differing]).to_pylist()
        for row, is_later, reference in zip(rows.tolist(), is_repeat[differing], row_reference, strict=True):
            conflicts.setdefault(next(reversed(conflicts)) if is_later else row, []).append((row, reference))
    recording = Recording(name, table.name, spec, join, keys, outputs, copies, snapshots, conflicts, measurements)
    if spec.aligned_with and draft.is_case_file(spec.aligned_with):
        recording.check_order()
        unpaired = hash_value([hash_rows(table.columns[column]), hash_rows(cells.quote(keys))])
        return replace(recording, unpaired=unpaired)
    return recording
