"""A suite's cases in their one normal form, whatever file they came from."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.results.case_scores import Floats, Indices, Mask, pick
from eval_pipeline.core.tables.csv_and_xlsx import fold

ALL = "all"  # the slice that holds every case
ERASED = '{"$erased":'  # how the cell of an erased value starts


@dataclass(frozen=True)
class Cases:
    """A row per case, sorted by id. `id` and `family` are plain text; the other text columns are JSON cells."""

    id: pa.Array
    input: pa.Array
    reference: pa.Array
    family: pa.Array
    metadata: pa.Array
    slices: pa.Array
    weight: Floats
    input_hash: pa.Array

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def members(self) -> dict[str, Indices]:
        """The positions of each slice's cases, `all` first."""
        distinct = pc.dictionary_encode(self.slices)
        codes = np.asarray(distinct.indices)
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        groups_by_slice: dict[str, list[Indices]] = {}
        for names, group in zip(cells.decode(distinct.dictionary), groups, strict=True):
            for name in names:
                groups_by_slice.setdefault(name, []).append(group)
        return {
            ALL: np.arange(len(self)),
            **{name: np.sort(np.concatenate(groups_by_slice[name])) for name in sorted(groups_by_slice)},
        }

    @cached_property
    def erased(self) -> Mask:
        """Which cases have had their text erased."""
        return is_erased(self.input)

    @cached_property
    def family_codes(self) -> Indices:
        return np.asarray(pc.dictionary_encode(self.family).indices, dtype=np.int64)

    @cached_property
    def reference_text(self) -> pa.Array:
        """The references as built-in graders read them, for which 4 and "4" are the same."""
        return cells.quote_scalars(self.reference)

    @cached_property
    def metadata_columns(self) -> dict[str, pa.Array]:
        distinct = pc.dictionary_encode(self.metadata)
        rows = cells.decode(distinct.dictionary)
        names = sorted({name for row in rows for name in row})
        return {name: cells.encode([row.get(name) for row in rows]).take(distinct.indices) for name in names}

    def column(self, name: str) -> pa.Array:
        """A metadata column. One that is empty throughout is not kept, and reads as null."""
        columns = self.metadata_columns
        spelling = name if name in columns else next((key for key in columns if fold(key) == fold(name)), None)
        return cells.filled(cells.NULL, len(self)) if spelling is None else columns[spelling]

    def some(self, name: str, places: Indices) -> pa.Array:
        """A few cells of a text column, without loading it whole."""
        return getattr(self, name).take(places) if name in vars(self) else vars(self)["_load_some"](name, places)

    def take(self, places: Indices) -> "Cases":
        return Cases.from_table(pick(self.to_table(), places))

    def to_table(self) -> pa.Table:
        return pa.table({name: getattr(self, name) for name in self.__dataclass_fields__})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Cases":
        columns = {name: cells.column_of(table, name) for name in cls.__dataclass_fields__}
        return cls(**columns | {"weight": np.asarray(columns["weight"])})

    def to_jsonl(self) -> Iterator[memoryview]:
        weights = pc.dictionary_encode(pa.array(self.weight))
        weight = cells.encode(weights.dictionary.to_pylist()).take(weights.indices)
        columns = (self.id, self.input, self.reference, self.family, self.metadata, self.slices, weight)
        for ids, inputs, references, families, metadata, slices, weight_cells in zip(
            *map(cells.batches, columns), strict=True
        ):
            line = cells.join(
                *('{"id":', cells.quote(ids), ',"input":', inputs, ',"reference":', references),
                *(',"family":', cells.quote(families), ',"metadata":', metadata),
                *(',"slices":', slices, ',"weight":', weight_cells, "}\n"),
            )
            yield cells.content(line)

    @classmethod
    def on_demand(cls, load: Callable[[str], pa.Array], load_some: Callable[[str, Indices], pa.Array]) -> "Cases":
        """Each column is loaded when first used. Most commands never need the inputs, which are the bulk."""
        cases = object.__new__(cls)
        vars(cases).update(_load=load, _load_some=load_some)
        return cases

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> pa.Array | Floats:
            if name not in self.__dataclass_fields__:
                raise AttributeError(name)
            column = self._load(name)
            return vars(self).setdefault(name, np.asarray(column) if name == "weight" else column)

    @classmethod
    def from_jsonl(cls, chunks: Iterator[bytes]) -> "Cases":
        """Read what `to_jsonl` wrote. Cells are taken byte for byte, so they hash as they did when frozen."""
        decode = msgspec.json.Decoder(_Line).decode_lines
        tables = []
        for chunk in chunks:
            lines = decode(chunk)
            columns = {name: cells.texts(list(map(attrgetter(name), lines))) for name in ("id", "family")}
            for name in ("input", "reference", "metadata", "slices"):
                columns[name] = cells.texts(list(map(bytes, map(attrgetter(name), lines))))
            columns["weight"] = pa.array([line.weight for line in lines], pa.float64())
            tables.append(pa.table(columns | {"input_hash": hash_each(columns["input"])}))
        return cls.from_table(pa.concat_tables(tables))


class _Line(msgspec.Struct, gc=False):
    id: str
    input: msgspec.Raw
    reference: msgspec.Raw
    family: str
    metadata: msgspec.Raw
    slices: msgspec.Raw
    weight: float


def is_erased(column: pa.Array) -> Mask:
    return cells.mask(pc.starts_with(column, ERASED))


def relative_weights(weight: Floats) -> Floats:
    """Weights up to scale and rounding, which is all that a score depends on."""
    mantissa, exponent = np.frexp(weight / weight.max())
    relative: Floats = np.ldexp(np.round(mantissa * 2.0**40), exponent - 40).astype("<f8")
    return relative


def column_texts(column: pa.Array) -> pa.Array:
    """A column of cells as trimmed text."""
    distinct = pc.dictionary_encode(column)
    return cells.stripped_text(distinct.dictionary).take(distinct.indices)


def metadata_texts(metadata: pa.Array, names: Sequence[str]) -> dict[str, pa.Array]:
    """Those of these columns that any case fills, from `Cases.metadata`. An empty cell is the empty string."""
    distinct = pc.dictionary_encode(metadata)
    key_pattern = "|".join(
        "[ _]+".join(map(re.escape, cells.encode_value(fold(name))[1:-1].split("_"))) for name in names
    )
    if not names or (
        key_pattern.isascii() and not cells.matches(distinct.dictionary, f'(?i)"[ _]*({key_pattern})[ _]*":').any()
    ):
        return {}
    from eval_pipeline.core.common.database import connect

    with connect() as database:
        database.register("cases", pa.table({"cell": distinct.dictionary}))
        present_keys = sorted(
            key for (key,) in database.sql("SELECT DISTINCT unnest(json_keys(cell)) FROM cases").fetchall()
        )
        by_fold = {fold(key): key for key in reversed(present_keys)}
        keys_by_name = {
            name: name if name in present_keys else by_fold[fold(name)] for name in names if fold(name) in by_fold
        }
        if not keys_by_name:
            return {}
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys_by_name.values()]
        rows = database.sql("SELECT json_extract_string(cell, ?) parts FROM cases", params=[pointers]).to_arrow_table()
    columns = (pc.list_element(cells.column_of(rows, "parts"), place) for place in range(len(keys_by_name)))
    return {
        name: pc.utf8_trim_whitespace(column.cast(cells.TEXT).fill_null("")).take(distinct.indices)
        for name, column in zip(keys_by_name, columns, strict=True)
    }
