"""A baseline's outputs in git, a JSON line each, so that a clone can grade them again and show them.

A decision cites the hash of the lines' hashes. `erase` puts a line's hash in its place, so that this still holds.
"""

import io
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import publish, read_normalized, shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_each
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.project.decisions import edited_decision
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.store.ledger import OUTPUTS

_LINE = pa.schema([*OUTPUTS, ("draw", cells.TEXT), ("erased", cells.TEXT)])


def _path(suite: Suite, hashed: str) -> Path:
    return suite.decisions.folder / f"outputs-{hashed[:12]}.jsonl"


def output_files(suite: Suite) -> list[Path]:
    return sorted(suite.decisions.folder.glob("outputs-*.jsonl"))


def _json_cells(column: pa.Array) -> pa.Array:
    return (cells.quote(column) if column.type == cells.TEXT else column.cast(cells.TEXT)).fill_null(cells.NULL)


def record_outputs(suite: Suite, table: pa.Table) -> str:
    """Write rows of the store's outputs, each with its `draw`, and return the hash for a decision to cite."""
    columns = {name: _json_cells(cells.column_of(table, name)) for name in table.column_names}
    lines = cells.objects(columns, len(table))
    hashed = hash_bytes(cells.content(hash_each(lines)))
    if not _path(suite, hashed).exists():  # `erase` may have taken a case out of it
        publish(_path(suite, hashed), _content(lines))
    return hashed


def _content(lines: pa.Array) -> bytes:
    return bytes(cells.content(cells.join(lines, "\n")))


def _read(path: Path) -> tuple[pa.Array, pa.Table, pa.Array]:
    """The file's lines, what they hold, and their hashes. It is checked against the hash in its name."""
    content = read_normalized(path)
    try:
        lines = pc.split_pattern(pa.array([content.removesuffix(b"\n")], pa.large_binary()), b"\n").flatten()
        table = pyarrow.json.read_json(
            io.BytesIO(content),
            pyarrow.json.ReadOptions(block_size=min(len(content) + 1, 2**30)),
            pyarrow.json.ParseOptions(explicit_schema=_LINE, unexpected_field_behavior="error"),
        )
        lines = lines.cast(cells.TEXT)
        is_erased = pc.equal(lines, _erased_lines(table, cells.column_of(table, "erased"))).fill_null(False)
        hashes = pc.if_else(is_erased, cells.column_of(table, "erased"), hash_each(lines))
    except pa.ArrowException:
        raise edited_decision(path) from None
    if not hash_bytes(cells.content(hashes)).startswith(path.stem.removeprefix("outputs-")):
        raise edited_decision(path)
    return lines, table, hashes


def _erased_lines(table: pa.Table, hashes: pa.Array) -> pa.Array:
    return cells.join('{"case_id":', cells.quote(cells.column_of(table, "case_id")), ',"erased":"', hashes, '"}')


def require_output_file(suite: Suite, hashed: str) -> Path:
    if not (path := _path(suite, hashed)).exists():
        raise PlainError(f"{shown(path)}, which has the baseline's outputs, is gone. Restore it from git.")
    return path


def read_outputs(suite: Suite, hashed: str) -> pa.Table:
    """The rows as the store has them, each with its `draw`. An erased case is left out, even if the file has it."""
    _, table, _ = _read(require_output_file(suite, hashed))
    return table.filter(cells.mask(table["erased"].is_null()) & ~_of_erased_cases(suite, table)).drop_columns("erased")


def _of_erased_cases(suite: Suite, table: pa.Table) -> Mask:
    """An id that a new case has been given since does not count."""
    erased = [f"{e.case}\n{tombstone.input}" for e in suite.erasures for tombstone in e.tombstones.values()]
    inputs = pc.replace_substring_regex(cells.column_of(table, "input_hash"), ":.*", "")  # without the environment
    return cells.is_in(cells.join(cells.column_of(table, "case_id"), "\n", inputs), erased)


def without_case(suite: Suite, case: str) -> tuple[dict[Path, bytes], list[pa.Array], list[pa.Array]]:
    """For `erase`: the new content of each file that has the case, its outputs there, and the other cases' outputs."""
    contents, own, others = {}, [], []
    for path in output_files(suite):
        lines, table, hashes = _read(path)
        is_case, outputs = cells.mask(pc.equal(table["case_id"], case)), cells.column_of(table, "output")
        own.append(outputs.filter(is_case).drop_null())
        others.append(outputs.filter(~is_case).drop_null())
        if (is_case & cells.mask(table["erased"].is_null())).any():
            contents[path] = _content(pc.if_else(is_case, _erased_lines(table, hashes), lines))
    return contents, own, others


def check_output_file(suite: Suite, path: Path) -> None:
    """For `verify`: the file is as it was recorded, less the cases that were erased and no others."""
    _, table, _ = _read(path)
    blanked = table["case_id"].filter(table["erased"].is_valid()).unique().to_pylist()
    if unexplained := sorted(set(blanked) - {erasure.case for erasure in suite.erasures}):
        raise PlainError(f"{shown(path)} lacks the case {unexplained[0]}, which was not erased. Restore it from git.")
    if left := table["case_id"].filter(_of_erased_cases(suite, table)).to_pylist():
        raise PlainError(
            f"{shown(path)} still holds the erased case {left[0]}. Run: eval-pipeline erase {suite.name} "
            f'{argument(left[0])} --reason "…"'
        )
