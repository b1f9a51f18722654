"""`patch --column --from-run`: a run's outputs become a column of the draft's cases, such as a `pairwise` opponent."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.errors import PlainError, counted, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.common.key_search import find_key
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.load_cases import case_ids, case_inputs, read_case_table
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.graders.kinds.judge.shown_output import as_compared
from eval_pipeline.core.project.git_ignored import has_private_text, ignored_sources, is_meant_for_git
from eval_pipeline.core.project.pending_reasons import with_reasons
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.project.seal_holdout import seal_draft
from eval_pipeline.core.results.case_scores import SCORED, pick
from eval_pipeline.core.runs.history import History, suite_of_run
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.tables.column_paths import is_within
from eval_pipeline.core.tables.edit_rows import edited, edits_by_file, require_text, rewrite
from eval_pipeline.core.tables.reader import Table


def fill_column(suite: Suite, column: str, run: str, reason: str) -> tuple[str, str]:
    """Write each case's output into the column. Returns what was done, in words, and the name of the file of cases."""
    if (owner := suite_of_run(suite.project, run).name) != suite.name:
        raise PlainError(f"That is a run of {owner}. Name one of {suite.name}, as in {suite.name}/SYSTEM.")
    spec, loaded = suite.draft_spec(), History(suite).find(run)
    suite.require_readable(loaded.contract)
    table, changed, contents = _plan(suite, spec, column, loaded)
    sealing = seal_draft(suite) if suite.is_holdout else []
    if sealing:  # the files have moved
        table, changed, contents = _plan(suite, spec, column, loaded)
    for path, content in (with_reasons(suite.folder, dict.fromkeys(changed, reason)) | contents).items():
        rewrite(path, content)
    done = (
        f"Wrote the outputs of '{loaded.run.system}' ({loaded.run.id}) to '{column}' of "
        f"{counted(len(changed), 'case')} in {some(list(map(shown, contents)))}"
    )
    return " ".join([*sealing, done]), table.name


def _plan(suite: Suite, spec: SuiteSpec, name: str, loaded: LoadedRun) -> tuple[Table, list[str], dict[Path, bytes]]:
    """The draft's table, the ids of the cases that change, and the new content of their files."""
    source = spec.cases
    table = read_case_table(suite.data_folder(source.file), source)
    column, ids = _column(table, source, name), case_ids(table, source)
    for path in table.files:
        require_text(path, "add a column to")
        _refuse_private(suite, loaded, path)
    outputs = _outputs(table, source, ids, loaded)
    if not (suite.is_holdout or git.ignored(suite.project.root, table.files) == list(table.files)):
        _refuse_keys(outputs, loaded)
    if table.is_sheet:  # a cell holds only text, so an object is written as the graders will read it
        selects = any(grader.select and name in grader.columns_read for grader in spec.graders.values())
        outputs = cells.quote(cells.as_text(outputs)) if selects else as_compared(outputs)
    old = table.columns[column] if table.find(column) else cells.filled(cells.NULL, len(table))
    if not len(rows := np.flatnonzero(cells.mask(pc.not_equal(old, outputs)))):
        raise PlainError(f"{table.name} has those outputs in '{column}' already, so there is nothing to change.")
    changes = {row: {column: value} for row, value in zip(rows.tolist(), cells.decode(outputs.take(rows)), strict=True)}
    contents = {
        path: edited(path, edits, source.header, source.encoding, widen=True)
        for path, edits in edits_by_file(table, changes).items()
    }
    return table, ids.take(rows).to_pylist(), contents


def _column(table: Table, source: CaseSource, name: str) -> str:
    """The column as the file spells it. It may be new, and has no role."""
    if table.is_lines:
        raise PlainError(f"{table.name} has a value a line, and no place for a column. Save it as .jsonl or .csv.")
    if not (column := table.find(name) or name).strip():
        raise PlainError("--column is empty. Name the column to write, such as opponent.")
    for role, named in source.role_columns:
        taken = table.find(named) or named
        if is_within(column.lower(), taken.lower()) or is_within(taken.lower(), column.lower()):
            raise PlainError(f"'{column}' holds the cases' {role}. Give --column another name, such as opponent.")
    return column


def _refuse_private(suite: Suite, loaded: LoadedRun, target: Path) -> None:
    """Outputs may quote what they were made from. Only a file that git ignores is also frozen outside git."""
    if suite.is_holdout or is_meant_for_git(suite):
        return
    ignored = ignored_sources(suite, loaded.draw)
    if (ignored or has_private_text(suite)) and not git.ignored(suite.project.root, [target]):
        why = f"Git ignores {shown(ignored[0])}" if ignored else f"Git is kept from some of the data of {suite.name}"
        raise PlainError(
            f"{why}, and the outputs may quote that text, which would reach git through {shown(target)}. If it may be "
            "committed, set `keep_cases: git` in suite.yaml. Otherwise add the draft's file to .gitignore and, if it "
            f"is tracked, run: git rm --cached {argument(shown(target))}"
        )


def _refuse_keys(outputs: pa.Array, loaded: LoadedRun) -> None:
    if found := find_key(bytes(cells.content(cells.join(cells.as_text(outputs), "\n")))):
        raise PlainError(
            f"An output of {loaded.run.id} holds {found[1]}, which must not be committed. Keep it out of the system's "
            "answers, and run it again."
        )


def _outputs(table: Table, source: CaseSource, ids: pa.Array, loaded: LoadedRun) -> pa.Array:
    """For each row, the run's first answer to that very input. Two systems never mix, so every row needs one."""
    cases, outputs = loaded.contract.cases, loaded.outputs
    answered = ((outputs.status == SCORED) & ~outputs.blank).reshape(len(cases), -1)
    places = cells.positions(ids, cases.id)
    hashes = hash_each(case_inputs(table, source))
    same_input = cells.mask(pc.equal(hashes, pick(cases.input_hash, places)).fill_null(False))
    if lacking := ids.filter(~(same_input & answered.any(axis=1)[places])).to_pylist():
        suite = loaded.suite.name
        raise PlainError(
            f"{loaded.run.id} has no answer to {counted(len(lacking), 'case')} of the draft: {some(lacking)}. Drop "
            f"those, or run the system on the draft, without any grader that needs this column: eval-pipeline run "
            f"{suite}@draft --system {argument(loaded.run.system)}"
        )
    return outputs.value.take(places * answered.shape[1] + answered.argmax(axis=1)[places])
