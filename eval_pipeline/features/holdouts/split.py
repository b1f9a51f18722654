"""`split`: whole families move from a draft to a holdout, whose settings use the source's graders and systems."""

import io
import posixpath
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ruamel.yaml import YAML

from eval_pipeline.core.common import cells, git, record_format
from eval_pipeline.core.common.errors import EvalError, PlainError, counted, some
from eval_pipeline.core.common.files import STAGING, read_normalized, read_text, shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.common.hashing import hash_each, hash_value
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import Cases, column_texts
from eval_pipeline.core.contracts.draft import read_draft
from eval_pipeline.core.contracts.leakage_settings import Leakage
from eval_pipeline.core.contracts.load_cases import case_ids, inputs_of_rows, read_case_rows
from eval_pipeline.core.contracts.metric_kinds.precision_recall_f1 import ClassSpec
from eval_pipeline.core.contracts.spec import read_spec, require_name
from eval_pipeline.core.project.draft_edits import editing, edits_drafts
from eval_pipeline.core.project.draft_files import aligned_systems, data_patterns
from eval_pipeline.core.project.moved_files import MovingFiles, open_keys, remove
from eval_pipeline.core.project.project import Suite, Where
from eval_pipeline.core.project.seal_holdout import remove_moved_cases, seal_draft
from eval_pipeline.core.results.case_scores import Indices, Mask
from eval_pipeline.core.results.holdouts import SplitResult, Stratum
from eval_pipeline.core.tables.edit_rows import appended, edited_rows, require_text, rewrite
from eval_pipeline.features.pool.candidates import GrowingDraft, forget

RECORD, CASE_FILE = "split.json", "cases.jsonl"
_PATH_KEYS = ("rubric", "schema", "prompt", "system", "examples", "call", "file", "depends_on", "sample")


class _SplitPlan(msgspec.Struct, kw_only=True):
    """How a suite is split, and the side that each family has been given, by hash."""

    format: int = record_format.FORMAT
    holdout: str
    share: float = 0.2
    seed: int = 0
    stratify: str | None = None
    kept: list[str] = []
    moved: list[str] = []
    # Only until a split is finished: the ids that it moves, and whether each is a secret.
    under_way: dict[str, bool] | msgspec.UnsetType = msgspec.UNSET


@edits_drafts
def split(
    suite: str,
    *,
    holdout: str | None = None,
    share: float | None = None,
    seed: int | None = None,
    stratify: str | None = None,
    include_seen: bool = False,
    project: Where = None,
) -> SplitResult:
    """Move a share of the draft's families to a holdout suite. The rest stay, as the development set.

    A later split divides only what was added since, by the same settings. Families that were ever frozen or committed
    are no secret, and stay unless `include_seen`.
    """
    draft = GrowingDraft.find(suite, project, "cannot be split again")
    plan = _plan(draft.suite, {"holdout": holdout, "share": share, "seed": seed, "stratify": stratify})
    if fixed := [name for name, grader in draft.spec.graders.items() if grader.scored_by in ("file", "log")]:
        raise PlainError(
            f"The grader '{fixed[0]}' reads stored verdicts, whose file would give a holdout's cases away. Take it out "
            "of suite.yaml, and split again."
        )
    if aligned := aligned_systems(draft.suite):
        raise PlainError(
            f"The outputs of '{aligned[0]}' are joined by position, so those of a holdout's cases could not be taken "
            "out. Take it out of systems.yaml, and split again."
        )
    cases, codes = draft.cases, draft.cases.family_codes
    first_cases = np.unique(codes, return_index=True)[1]
    families = cases.family.take(first_cases)
    keys = pc.utf8_slice_codeunits(hash_each(families), 0, 16)
    was_kept, was_moved = (cells.is_in(keys, side) for side in (plan.kept, plan.moved))
    public = np.bincount(codes, _public_cases(draft), len(families)) > 0
    must_stay = public & ~was_kept & (not include_seen)
    rows = cells.positions(cases.id, case_ids(draft.table, draft.spec.cases))
    strata = cells.filled("", len(cases))
    if plan.stratify:
        strata = column_texts(draft.table.columns[draft.table.require(plan.stratify, "--stratify")]).take(rows)
    undecided = np.flatnonzero(~was_kept & ~was_moved & ~must_stay)
    leaving = was_moved & ~must_stay
    family_strata = strata.take(first_cases[undecided]) if plan.stratify else None
    leaving[undecided] = _draw(families.take(undecided), family_strata, plan)
    moving = leaving[codes]
    seen = int(must_stay[codes].sum())
    if moving.any() or not plan.under_way:
        _refuse_empty_side(draft.suite.name, moving, len(undecided), seen)

    plan.kept = sorted({*plan.kept, *keys.filter(~leaving & ~must_stay).to_pylist()})
    plan.moved = sorted({*plan.moved, *keys.filter(leaving).to_pylist()})
    secrets = dict(zip(cases.id.filter(moving).to_pylist(), (~public[codes][moving]).tolist(), strict=True))
    plan.under_way = secrets = (plan.under_way or {}) | secrets
    seal_notes = _move(draft, plan, np.flatnonzero(moving), rows[moving]) if moving.any() else []
    moved, finish_notes = _finish(draft.suite, plan, secrets)
    notes = seal_notes + finish_notes
    if seen:
        notes.append(f"{counted(seen, 'case')} stayed because a frozen version or git has their family already.")
    if exposed := len(secrets) - sum(secrets.values()):
        notes.append(f"{exposed:,} of the moved cases are no secret: a frozen version or git has their family.")
    copies = "The file that the moved cases came from still has them, and so does any sheet that you exported."
    return SplitResult(
        suite=draft.suite.name,
        holdout=plan.holdout,
        kept=int((~moving).sum()),
        moved=len(moved),
        moved_families=len(pc.unique(moved.family)),
        seen=seen,
        rows=_stratum_rows(strata, moving) if plan.stratify else [],
        notes=[*notes, f"{copies} Keep those out of git."],
        next_step=f'eval-pipeline freeze {plan.holdout} --reason "…", and the same for {draft.suite.name}',
    )


def _plan(suite: Suite, given: dict[str, object]) -> _SplitPlan:
    path = suite.folder / RECORD
    earlier = record_format.load(read_normalized(path), _SplitPlan, shown(path)) if path.exists() else None
    stated = {name: value for name, value in given.items() if value is not None}
    plan = msgspec.structs.replace(earlier or _SplitPlan(holdout=f"{suite.name}-holdout"), **stated)
    if not 0 < plan.share < 1:
        raise PlainError("--share is the holdout's part of the families, between 0 and 1. Write 0.2 for a fifth.")
    require_name(plan.holdout, "suite")
    if earlier and earlier.holdout != plan.holdout:
        raise PlainError(f"{suite.name} shares its families with {earlier.holdout}, and no other. Leave out --holdout.")
    folder = suite.project.datasets / plan.holdout
    if not earlier and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PlainError(f"{shown(folder)} exists already. Choose another name with --holdout.")
    return plan


def _draw(families: pa.Array, strata: pa.Array | None, plan: _SplitPlan) -> Mask:
    """Which families leave. Without strata, each depends on nothing but its own id and the seed."""
    hashes = hash_each(cells.join(f"{plan.seed}:", families))
    lots = np.frombuffer(bytes.fromhex(str(cells.content(hashes), "ascii")), ">u8")[::2] / 2.0**64
    if strata is None or not len(lots):
        return np.asarray(lots < plan.share)
    # Systematic sampling, stratum by stratum: each stratum, and the whole, is then within one of its share.
    order = np.lexsort((lots, np.asarray(pc.rank(strata, tiebreaker="dense"))))
    start = int(hash_value(pc.min(hashes).as_py())[:8], 16) / 2**32
    chosen = np.zeros(len(lots), np.bool_)
    chosen[order] = np.diff(np.floor(start + plan.share * np.arange(len(lots) + 1))) > 0
    return chosen


def _refuse_empty_side(name: str, moving: Mask, count: int, seen: int) -> None:
    if moving.all():
        raise PlainError(f"That would leave {name} with no case. Lower --share, or try another --seed.")
    if moving.any():
        return
    if count:
        raise PlainError(
            f"None of the families to divide ({count:,}) falls to the holdout. Add cases, raise --share or try another "
            "--seed."
        )
    if seen:
        raise PlainError(
            f"{counted(seen, 'case')} of {name} are in a frozen version or in git, so they are no secret, and nothing "
            "else is left to divide. Split new cases before you freeze or commit them. --include-seen goes ahead."
        )
    raise PlainError(f"{name} has no new family since its last split. Add cases first.")


def _public_cases(draft: GrowingDraft) -> Mask:
    """The cases that a snapshot or git's last commit has, or whose family a snapshot has."""
    cases, suite, root = draft.cases, draft.suite, draft.suite.project.root
    seen = np.zeros(len(cases), np.bool_)
    for old in (suite.load(manifest).cases for manifest in suite.versions):
        for column in ("id", "input_hash", "family"):
            seen |= cells.is_in(getattr(cases, column), getattr(old, column))
    for path in (path.resolve() for path in draft.table.files) if git.commit(root, "HEAD") else ():
        if path.is_relative_to(root) and git.files(root, "HEAD", path):
            try:
                seen |= cells.is_in(cases.input, _committed_inputs(suite, path, draft.spec.cases))
            except EvalError:  # it cannot be told which git has, so it may have any
                seen[:] = True
    return seen


def _committed_inputs(suite: Suite, path: Path, source: CaseSource) -> pa.Array:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / path.name).write_bytes(git.read(suite.project.root, "HEAD", path))
        table = read_case_rows(Path(folder), msgspec.structs.replace(source, file=path.name))
    table.files, table.folder = [path], suite.folder  # where the files that it names are
    return inputs_of_rows(table, source)


def _move(draft: GrowingDraft, plan: _SplitPlan, places: Indices, rows: Indices) -> list[str]:
    """Write both sides, or neither, and seal the holdout. Return notes for the user.

    The plan goes first and the cases leave last, so that the same command finishes a split that was cut short."""
    table, suite, folder = draft.table, draft.suite, draft.suite.project.datasets / plan.holdout
    columns = {name: column.take(rows) for name, column in (table.columns | table.file_columns()).items()}
    copies = _file_copies(draft, plan, rows, columns)
    if draft.spec.provenance and draft.facts.get("parent") in columns and "family" in draft.roles:
        columns[draft.roles["family"]] = cells.quote(draft.cases.family.take(places))  # a parent may have been dropped
    lines, holdout_exists = cells.objects(columns, len(rows)), (folder / "suite.yaml").exists()
    contents = {suite.folder / RECORD: record_format.dump(plan)}
    left_out = [name for name, metric in draft.spec.metrics.items() if isinstance(metric, ClassSpec)]
    if holdout_exists:
        contents |= _extended_holdout(Suite(suite.project, plan.holdout), draft, places, lines)
    else:
        contents[folder / CASE_FILE] = bytes(cells.content(cells.join(lines, "\n")))
        settings = _holdout_settings(suite.folder, CASE_FILE, left_out)
        contents |= {folder / name: settings[name] for name in sorted(settings, key="suite.yaml".__eq__)}
    data_patterns(suite)  # settings that cannot be read are refused now, and not once the cases have moved
    for number in np.unique(table.file_of_row[rows]):
        require_text(table.files[number], "take cases out of")
    if not suite.versions and (development := _as_development(suite.folder)):
        contents[suite.folder / "suite.yaml"] = development
    contents |= edited_rows(table, dict.fromkeys(rows.tolist()), draft.spec.cases.header, draft.spec.cases.encoding)
    try:
        with editing({suite.folder / RECORD: contents.pop(suite.folder / RECORD)}), copies.written(), editing(contents):
            _ = Suite(suite.project, suite.name).draft
            # An error about a holdout is redacted, which is needless while all its cases come from this draft.
            _ = Suite(suite.project, plan.holdout).draft if holdout_exists else read_draft(folder, suite.project.root)
            notes = seal_draft(Suite(suite.project, plan.holdout))
    except EvalError as error:
        with suppress(OSError):
            folder.rmdir()
        raise PlainError(
            f"Nothing was split, because one side would not be a valid suite. {error} If a slice or group fell wholly "
            "to one side, try --stratify COLUMN."
        ) from None
    if left_out and not holdout_exists:
        notes.append(
            f"{plan.holdout} leaves out {some(left_out)}: a baseline would keep each case's class in git. Its "
            "graders still gate it."
        )
    if copies.names:  # the holdout has its own copies now
        moved = copies.names.keys() - open_keys(suite.project)
        originals = {Path(file.path) for file in draft.files.found if file.key in moved}
        if committed := git.tracked(suite.project.root, originals):
            notes.append(f"Git has seen {counted(len(committed), 'file')} of the moved cases, so those are no secret.")
        remove(originals)
    return notes


def _file_copies(draft: GrowingDraft, plan: _SplitPlan, rows: Indices, columns: dict[str, pa.Array]) -> MovingFiles:
    """The files of these rows, on their way to the holdout. Their paths in `columns` become those of the copies."""
    suite, holdout = draft.suite, Suite(draft.suite.project, plan.holdout)
    folder = holdout.folder
    if draft.files.found and (folder / "suite.yaml").exists():
        file = holdout.draft_spec().cases.file
        folder = matching(holdout.data_folder(file), file)[-1].parent
    copies = MovingFiles(suite.draft.case_files if draft.files.found else suite.case_files, folder)
    for name, column in draft.files.table.columns.items():
        if not column.equals(draft.table.columns[name]):
            columns[name] = cells.map_values(column.take(rows), copies.with_paths)
    return copies


def _finish(suite: Suite, plan: _SplitPlan, secrets: dict[str, bool]) -> tuple[Cases, list[str]]:
    """Remove the moved cases from the pool and other open files. Return those cases, and notes for the user."""
    holdout = Suite(suite.project, plan.holdout)
    notes = seal_draft(holdout)
    for path in holdout.folder.glob(".*.tmp"):  # the cases, if a kill came while they were written
        if re.fullmatch(STAGING, path.name) and path.is_file():
            path.unlink()
    cases = holdout.draft_cases()

    def among(ids: list[str]) -> Cases:
        return cases.take(np.flatnonzero(cells.is_in(cases.id, ids)))

    moved = among(list(secrets))
    forget(suite, moved.id.to_pylist(), moved.input_hash.to_pylist())
    secret_cases = among([case for case in secrets if secrets[case]])
    notes += remove_moved_cases(Suite(suite.project, suite.name), holdout, secret_cases)
    rewrite(suite.folder / RECORD, record_format.dump(msgspec.structs.replace(plan, under_way=msgspec.UNSET)))
    return moved, notes


def _extended_holdout(holdout: Suite, draft: GrowingDraft, places: Indices, lines: pa.Array) -> dict[Path, bytes]:
    """The holdout's last case file with the `lines` of these cases added. It needs access to the holdout."""
    if not holdout.is_holdout:
        raise PlainError(
            f"{holdout.name} is no longer a holdout. Set its `role` back, or delete {RECORD} to start anew."
        )
    source = holdout.draft.spec.cases
    path = matching(holdout.data_folder(source.file), source.file)[-1]
    # An interrupted try may have added some of them already.
    moved_keys, keys = (cells.join(cases.input_hash, cases.id) for cases in (holdout.draft.cases, draft.cases))
    rows = cells.decode(lines.filter(cells.positions(keys.take(places), moved_keys) < 0))
    return {path: appended(path, rows, draft.spec.cases.header, source.encoding)} if rows else {}


def _stratum_rows(strata: pa.Array, moving: Mask) -> list[Stratum]:
    values = pc.dictionary_encode(strata)
    codes, names = np.asarray(values.indices), values.dictionary.to_pylist()
    kept, moved = (np.bincount(codes[side], minlength=len(names)).tolist() for side in (~moving, moving))
    # A value that only the holdout has would give its cases away.
    counts = sorted(zip(names, kept, moved, strict=True))
    rows = [Stratum(value=name, development=stay, holdout=leave) for name, stay, leave in counts if stay]
    others = sum(leave for _, stay, leave in counts if not stay)
    return [*rows, Stratum(value="(others)", development=0, holdout=others)] if others else rows


def _holdout_settings(folder: Path, case_file: str, left_out: list[str]) -> dict[str, bytes]:
    """suite.yaml and systems.yaml for a holdout in a folder beside this one, without the metrics in `left_out`."""
    suite, spec = _load(folder / "suite.yaml"), read_spec(folder / "suite.yaml")
    for key in ("nightly", "leakage", "calibration", "keep_cases"):
        suite.pop(key, None)
    for metrics in filter(None, (suite.get("metrics"), (suite.get("gate") or {}).get("metrics"))):
        for name in left_out:
            metrics.pop(name, None)
    for rule in (suite.get("slices") or {}).values():
        if isinstance(rule.get("must_pass"), list):  # the grader beneath fails wherever such a metric does
            names = (spec.metrics[name].part_names[0] if name in left_out else name for name in rule["must_pass"])
            rule["must_pass"] = list(dict.fromkeys(names))
    _rebase_paths(suite, folder)
    suite["role"], suite["cases"]["file"] = "holdout", case_file
    suite["cases"].pop("encoding", None)
    suite["leakage"] = _leakage(folder)
    files = {"suite.yaml": _dump(suite)}
    if (path := folder / "systems.yaml").exists():
        systems = _load(path)
        _rebase_paths(systems, folder)
        # Outputs recorded for the holdout's cases must be sealed with them, and those for the rest are of no use.
        for name, entry in list(systems.items()) if isinstance(systems, dict) else ():
            if isinstance(entry, dict) and entry.get("kind") == "recorded":
                del systems[name]
        files["systems.yaml"] = read_text(path).encode() if systems is None else _dump(systems)
    return files


def _leakage(folder: Path) -> dict[str, Any]:
    """The holdout's `leakage` settings: the source suite's development sources, and that suite itself."""
    given = read_spec(folder / "suite.yaml").leakage or Leakage()
    settings = stated(given) | {"sources": {name: stated(source) for name, source in given.named_sources.items()}}
    for source in (source for source in settings["sources"].values() if "file" in source):
        source["file"] = posixpath.normpath(posixpath.join("..", folder.name, source["file"]))
    if given.semantic and (folder / given.semantic.model).is_dir():
        settings["semantic"]["model"] = _rebased(given.semantic.model, folder)
    name = f"suite {folder.name}" if folder.name in settings["sources"] else folder.name
    settings["sources"][name] = {"suite": folder.name}
    return settings


def _as_development(folder: Path) -> bytes | None:
    """suite.yaml with `role: development`, unless it states a role."""
    suite = _load(folder / "suite.yaml")
    if "role" in suite:
        return None
    if suite.fa.flow_style():
        return _dump({**suite, "role": "development"})
    return (folder / "suite.yaml").read_bytes().rstrip(b"\r\n") + b"\nrole: development\n"


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 120
    return yaml


def _load(path: Path) -> Any:
    return _yaml().load(read_text(path))


def _dump(document: Any) -> bytes:
    _yaml().dump(document, content := io.BytesIO())
    return content.getvalue()


def _rebase_paths(block: Any, folder: Path) -> None:
    if not isinstance(block, dict):
        return
    for key, value in block.items():
        if isinstance(value, dict):
            # What goes into a request, or checks one, holds no paths.
            _rebase_paths(None if key in ("settings", "body", "headers", "schema") else value, folder)
        elif key in _PATH_KEYS:
            block[key] = (
                [_rebased(item, folder) for item in value] if isinstance(value, list) else _rebased(value, folder)
            )


def _rebased(value: Any, folder: Path) -> Any:
    if not isinstance(value, str) or not value or "\n" in value or len(value) > 200 or value.startswith(("/", "../")):
        return value
    named = matching(folder, value) or matching(folder, value.rpartition(":")[0] or value)
    return f"../{folder.name}/{value}" if named else value
