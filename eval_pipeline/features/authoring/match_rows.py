"""Matches the rows of an edited sheet to the draft's cases for `init --update`, and gives the new rows ids."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.contracts.load_cases import derived_ids
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.tables.reader import Table


def comparable(column: pa.Array) -> pa.Array:
    """Normalize cells to what a sheet can tell apart: 4 is "4", and null is empty."""
    return pc.if_else(cells.is_empty(column), pa.scalar(cells.EMPTY, cells.TEXT), cells.quote_scalars(column))


def unclaimed(origin: Indices, count: int) -> Indices:
    """The draft's cases that no row stands for. `origin` has each row's place in the draft, or -1."""
    return np.delete(np.arange(count), origin[origin >= 0])


def match_unchanged(
    old: Table, new: Table, origin: Indices, open_rows: Indices, inputs: Sequence[str], reference: str | None
) -> None:
    """Fill in `origin` for the open rows whose input the draft has. Other columns tell repeated inputs apart."""
    shared = [name for name in new.columns if name in old.columns]
    passes = [(inputs, False), (shared, True), *([([*inputs, reference], True)] if reference else []), (inputs, False)]
    for names, in_order in passes:
        rows, cases = open_rows[origin[open_rows] < 0], unclaimed(origin, len(old))
        if not len(rows) or not len(cases):
            continue
        keys = [
            cells.join(*(piece for name in names for piece in (comparable(table.columns[name].take(part)), "\t")))
            for table, part in ((new, rows), (old, cases))
        ]
        codes = np.asarray(pc.dictionary_encode(cells.concat(keys)).indices, np.int64)
        row_keys, case_keys = codes[: len(rows)], codes[len(rows) :]
        if in_order:  # rows that nothing tells apart pair off in their order
            row_keys, case_keys = (side * len(codes) + _occurrence(side) for side in (row_keys, case_keys))
        else:
            row_counts, case_counts = (np.bincount(side, minlength=len(codes)) for side in (row_keys, case_keys))
            unique = (row_counts == 1) & (case_counts == 1)
            rows, row_keys = rows[unique[row_keys]], row_keys[unique[row_keys]]
            cases, case_keys = cases[unique[case_keys]], case_keys[unique[case_keys]]
        _, row, case = np.intersect1d(row_keys, case_keys, assume_unique=True, return_indices=True)
        origin[rows[row]] = cases[case]


def _occurrence(codes: Indices) -> Indices:
    """How many times each code has come before."""
    order = np.argsort(codes, kind="stable")
    occurrence = np.empty_like(codes)
    occurrence[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return occurrence


def number_duplicates(ids: list[str]) -> list[str]:
    """Add -2, -3 and so on to each repeat of an id."""
    seen, numbered = Counter[str](), []
    for case in ids:
        seen[case] += 1
        numbered.append(case if seen[case] == 1 else f"{case}-{seen[case]}")
    return numbered


def fresh_ids(inputs: pa.Array, taken: pa.Array) -> pa.Array:
    """Ids from the inputs, with a number added where the id is taken, as by a case that has since been reworded."""
    ids = derived_ids(hash_each(inputs))
    codes = np.asarray(pc.dictionary_encode(ids).indices, np.int64)
    occurrence, step = _occurrence(codes), np.bincount(codes)[codes]
    while True:
        numbered = pc.if_else(occurrence == 0, ids, cells.join(ids, "-", pa.array(occurrence + 1).cast(cells.TEXT)))
        if not (clashes := cells.is_in(numbered, taken)).any():
            return numbered
        occurrence += step * clashes
