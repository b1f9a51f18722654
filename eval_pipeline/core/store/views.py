"""SQL over the store: DuckDB in memory, with views over the Parquet files and records.

docs/reference/store.md lists them.
"""

import glob
import re
from collections.abc import Callable, Iterable
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.database import connect
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.contracts.snapshots import HASHES
from eval_pipeline.core.results.case_scores import DETAILS
from eval_pipeline.core.results.scoring import CUT_OFF_REASONS, REFUSAL_REASONS, Effects
from eval_pipeline.core.store.labels import LABELS
from eval_pipeline.core.store.ledger import OUTPUTS
from eval_pipeline.core.store.records import Bridge, Draw, Run
from eval_pipeline.core.store.store import Store

_TYPES = {"#": "BIGINT", ".": "DOUBLE", "?": "BOOLEAN", "@": "TIMESTAMP"}
_BRIDGE = "bridge suite old_version new_version metric slice"
# The views that are made of records. A mark after a column gives its type.
_RECORD_VIEWS = {
    "snapshots": "suite version parent class reason author created_at@ cases# fingerprint digest",
    "runs": "run suite version system kind whole? unscored# created_at@ draw follows drawn_at@ identity "
    "fingerprint digest commit dirty? runner_version vouched_by",
    "scores": "run suite version system metric slice n# estimate. lower. upper. at_least. at_most. scored# "
    "system_error# grader_error# missing# cut_off# refused# unreadable# effective_families. method unit",
    "bridges": f"{_BRIDGE} anchor old_full. old_core. new_core. new_full. added_only. shift. lower. upper. improved# "
    "unchanged# regressed# " + " ".join(f"{name}_effect." for name in Effects.__struct_fields__),
    "labels": f"{_BRIDGE} label reason",
}
VIEWS = (*_RECORD_VIEWS, "cases", "outputs", "grades", "annotations")
_WITH_OUTPUTS = {"outputs": (["suite", "draw", "system"], OUTPUTS), "annotations": (["suite"], LABELS)}
_STOPS = {"cut_off": CUT_OFF_REASONS, "refused": REFUSAL_REASONS}
_GRADES = pa.schema(
    [
        *(("metric", cells.TEXT), ("case_id", cells.TEXT), ("repeat", pa.int16()), ("status", cells.TEXT)),
        *(("score", pa.float64()), ("reason", cells.TEXT), *DETAILS, ("sample", pa.large_list(pa.float64()))),
    ]
)


def _is_read_only(statement: duckdb.Statement) -> bool:
    # A PIVOT is several statements, since it first looks its columns up. EXPLAIN ANALYZE runs whatever follows it.
    pivots = statement.type.name == "MULTI" and re.match(
        r"[\s(]*(pivot|select|from|with)\b", statement.query, re.IGNORECASE
    )
    return statement.type.name == "SELECT" or bool(pivots)


class Views:
    """`manifests` is called only for the views that need it, so one broken suite blocks no other's results."""

    def __init__(
        self, store: Store, manifests: Callable[[], list[Manifest]], load: Callable[[Manifest], Contract]
    ) -> None:
        self._store, self._manifests, self._load = store, manifests, load

    def query(self, sql: str) -> pa.Table:
        # A view costs time to build, so only those that the query names are.
        wanted = [name for name in VIEWS if re.search(rf"\b{name}\b", sql, re.IGNORECASE)] or VIEWS
        owners = {name: self._files_of(name) for name in wanted}
        with self._store.files.local_copies(sorted({owner[0] for files in owners.values() for owner in files})) as root:
            located = {name: [(str(root / file), *rest) for file, *rest in files] for name, files in owners.items()}
            return self._query(sql, located, [str(root / top) for top in ("outputs", "grades", "annotations")])

    def _files_of(self, view: str) -> list[tuple[str, ...]]:
        """Each Parquet file that a view reads, with the columns of the record that owns it."""
        if view == "outputs":
            draws = {self._store.outputs(draw).folder: draw for draw in self._all(Draw)}
            parts = [(name, draws.get(name.rpartition("/")[0])) for name in self._store.files.walk("outputs")]
            return [(name, d.suite, d.id, d.system) for name, d in parts if d and name.endswith(".parquet")]
        if view == "annotations":
            return [(name, name.split("/")[1]) for name in self._store.files.walk(view) if name.endswith(".parquet")]
        runs = self._all(Run) if view == "grades" else []
        return [(run.grades, run.id, run.suite, run.version, run.system, run.draw) for run in runs]

    def _query(self, sql: str, views: dict[str, list[Any]], folders: list[str]) -> pa.Table:
        with connect([*folders, *map(glob.escape, folders)]) as database:
            try:
                statements = database.extract_statements(sql)
                if len(statements) != 1 or not _is_read_only(statements[0]):
                    raise PlainError("The store can only be read. Give one SELECT statement.")
                for name, owners in views.items():
                    self._create(database, name, owners)
                return database.sql(sql).to_arrow_table()
            except duckdb.Error as error:
                raise PlainError(f"{error}\nFix the query. The views are {', '.join(VIEWS)}.") from None

    def _create(self, database: duckdb.DuckDBPyConnection, name: str, owners: list[Any]) -> None:
        if name in _RECORD_VIEWS:
            typed = {c.rstrip("#.?@"): _TYPES.get(c[-1], "VARCHAR") for c in _RECORD_VIEWS[name].split()}
            database.register(f"_{name}", pa.table({"record": cells.encode(list(self._records(name)))}))
            select = ", ".join(f"(record->>'{column}')::{kind} AS \"{column}\"" for column, kind in typed.items())
            body = f"SELECT {select} FROM _{name}"
        elif name == "cases":
            database.register("_cases", self._cases())
            body = """SELECT suite, version, id AS case_id, input->>'$' AS input, reference->>'$' AS reference, family,
                metadata::JSON AS metadata, slices::JSON::VARCHAR[] AS slices, weight, input_hash FROM _cases"""
        elif name in _WITH_OUTPUTS:
            body = self._over_files(database, name, owners, *_WITH_OUTPUTS[name])
            body = f"SELECT * REPLACE (output->>'$' AS output) FROM ({body})"
            if name == "outputs":
                flags = (f"coalesce(lower(stop_reason) IN {words}, false) AS {flag}" for flag, words in _STOPS.items())
                body = f"SELECT * EXCLUDE (untagged, own_cost), {', '.join(flags)} FROM ({body})"
        else:
            body = self._over_files(database, name, owners, ["run", "suite", "version", "system", "draw"], _GRADES)
            body = f"SELECT * EXCLUDE (sample) FROM ({body})"
        database.execute(f"CREATE VIEW {name} AS {body}")

    def _all(self, kind: Any) -> list[Any]:
        return [record for suite in self._store.suites() for record in self._store.all(kind, suite)]

    def _records(self, view: str) -> Iterable[dict[str, Any]]:
        if view == "snapshots":
            return msgspec.to_builtins(self._manifests())  # type: ignore[no-any-return]
        if view in ("runs", "scores"):
            runs = [msgspec.to_builtins(run) | {"run": run.id} for run in self._all(Run)]
            heads = [(run, run.pop("rows")) for run in runs]
            scores = (head | row | {"unit": head["units"].get(row["metric"])} for head, rows in heads for row in rows)
            return runs if view == "runs" else scores
        results = [bridge.result for bridge in self._all(Bridge)]
        return (
            {key: result[key] for key in _BRIDGE.split()[:4]}
            | row
            | {f"{name}_effect": value for name, value in (row.get("effects") or {}).items()}
            for result in results
            for row in result["rows" if view == "bridges" else "labels"]
        )

    def _cases(self) -> pa.Table:
        text = ("id", "input", "reference", "family", "metadata", "slices", "input_hash", "suite", "version")
        schema = pa.schema(dict.fromkeys(text, cells.TEXT) | {"weight": pa.float64()})
        tables = [schema.empty_table()]
        for manifest in (manifest for manifest in self._manifests() if HASHES not in manifest.files):  # no holdout
            contract = self._load(manifest)
            table = (
                contract.cases.to_table().drop_columns("input_hash").append_column("input_hash", contract.output_keys)
            )
            for name, value in (("suite", manifest.suite), ("version", manifest.version)):
                table = table.append_column(name, cells.filled(value, len(table)))
            tables.append(table.select(schema.names))
        return pa.concat_tables(tables)

    def _over_files(
        self, database: duckdb.DuckDBPyConnection, name: str, owners: list[Any], columns: list[str], schema: pa.Schema
    ) -> str:
        """A query for the rows of Parquet files, each beside the columns of the record that owns the file."""
        paths = [owner[0] for owner in owners]
        table = {column: cells.texts([owner[place] for owner in owners]) for place, column in enumerate(columns, 1)}
        database.register(f"_{name}_owners", pa.table({"filename": cells.texts(paths), **table}))
        database.register(f"_{name}_columns", schema.append(pa.field("filename", cells.TEXT)).empty_table())
        rows = f"FROM _{name}_columns"
        if paths:
            # DuckDB reads each path as a glob. A file may lack some columns, which are null.
            literal = [glob.escape(path) for path in sorted(set(paths))]
            files = database.read_parquet(literal, filename=True, hive_partitioning=False, union_by_name=True)
            files.create_view(f"_{name}_files")
            rows += f" UNION ALL BY NAME FROM _{name}_files"
        return f"SELECT * EXCLUDE (filename) FROM _{name}_owners JOIN ({rows}) USING (filename)"
