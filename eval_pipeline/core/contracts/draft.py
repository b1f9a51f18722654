"""Reading and checking the draft: suite.yaml, the cases and the files that the graders need."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, suggest
from eval_pipeline.core.common.files import read_text
from eval_pipeline.core.common.hashing import hash_bytes, hash_value
from eval_pipeline.core.contracts import source_files
from eval_pipeline.core.contracts.calibration_sets import dump_items, file_of, read_items
from eval_pipeline.core.contracts.case_files import LISTING, CaseFiles, listing_of
from eval_pipeline.core.contracts.cases import ALL, Cases
from eval_pipeline.core.contracts.conditions import names_in
from eval_pipeline.core.contracts.contract import Contract, GraderEntry
from eval_pipeline.core.contracts.environment import ENVIRONMENT, check_columns, read_environment
from eval_pipeline.core.contracts.find_case_files import NamedFiles, name_files
from eval_pipeline.core.contracts.fingerprints import draft_manifest
from eval_pipeline.core.contracts.graders import GraderDraft, read_schema
from eval_pipeline.core.contracts.load_cases import case_ids, load_cases, read_case_table
from eval_pipeline.core.contracts.provenance import EarlierCases
from eval_pipeline.core.contracts.side_files import SideFileReader
from eval_pipeline.core.contracts.spec import SuiteSpec, read_spec
from eval_pipeline.core.contracts.thresholds import row_limits
from eval_pipeline.core.sandbox.patterns import PREFETCH_ROWS
from eval_pipeline.core.sandbox.schemas import Schema
from eval_pipeline.core.sandbox.time_limit import TooSlowError
from eval_pipeline.core.tables.column_paths import is_within
from eval_pipeline.core.tables.reader import Table


def read_draft(
    folder: Path,
    root: Path,
    home: Callable[[str], Path] | None = None,
    versions: EarlierCases = tuple,
    case_files: CaseFiles | None = None,
) -> Contract:
    """The draft as a contract. `home` gives the folder of a data file, which for a holdout is the sealed one."""
    spec, home = read_spec(folder / "suite.yaml"), home or (lambda _: folder)
    environment = spec.environment and read_environment(spec.environment, folder, root)
    if environment:
        spec = msgspec.structs.replace(spec, environment=environment.settings)
    table = read_case_table(home(spec.cases.file), spec.cases, check_spelling=True)
    named, case_files = name_files(table, spec.cases), case_files or CaseFiles()
    cases = load_cases(table, spec, versions, check_spelling=True, files=named)
    files: dict[str, bytes] = {}
    if spec.cases.files:
        _check_files(table, named, spec)
        files[LISTING] = listing_of(named.found, case_ids(table, spec.cases).to_pylist())
        case_files.originals |= {file.key: file.path for file in named.found}
    rubric, schema = b"", None
    if spec.rubric:
        rubric = files[_name(folder, spec.rubric)] = read_text(folder / spec.rubric).encode()
    if spec.schema:
        schema, files[_name(folder, spec.schema)] = read_schema(folder / spec.schema)
        _check_schema_of_cases(table, schema, spec.schema)
    graders, side_files = {}, SideFileReader(spec, cases)
    for name, grader in spec.graders.items():
        block = grader.block_name(name)
        draft = GraderDraft(block, root, folder, home, rubric.decode(), spec.cases, table, cases, side_files)
        frozen = grader.freeze(draft)
        files |= frozen.files
        spec.graders[name] = msgspec.structs.replace(grader, **frozen.derived_settings)
        graders[name] = GraderEntry(
            hash=hash_value([frozen.identity, grader.revision]),
            revision=grader.revision,
            files=list(frozen.files),
            import_roots=frozen.import_roots,
        )
    if environment:
        check_columns(environment.settings, table, spec.cases)
        files |= environment.files
    if spec.role == "holdout":
        _check_public_names(table, spec)
    del table, named, draft
    check_thresholds(spec, cases)
    hashes = {"rubric": hash_bytes(rubric), "schema": hash_value(schema)}
    hashes |= {ENVIRONMENT: environment.hash} if environment else {}
    for name, source in spec.calibration.items():
        items = read_items(home(source.file), source, name, side_files, f"calibration.{name}.{{}}")
        content = files[file_of(name)] = dump_items(items)
        hashes[f"calibration:{name}"] = hash_value([hash_bytes(content), source.pass_at, source.margin])
    manifest = draft_manifest(folder.name, spec, cases, graders, hashes)
    return Contract(manifest, spec, files, lambda: cases, root=root, case_files=case_files)


def _name(folder: Path, path: str) -> str:
    return source_files.relative(source_files.absolute(folder, path), folder)


def _check_files(table: Table, named: NamedFiles, spec: SuiteSpec) -> None:
    """Refuse a column of files that nothing would open, and a holdout's file that could not be sealed with it."""
    source, graders = spec.cases, spec.graders.values()
    reference = source.reference or "reference"
    read = [*source.inputs, reference, *(column for grader in graders for column in grader.columns_read)]
    read += spec.environment.columns if spec.environment else []
    by_rule = [one.reference_column or reference for one in graders if one.scored_by == "rule" and one.needs_reference]
    for column in source.files:
        where = f"suite.yaml, key 'cases.files': '{column}'"
        if _overlaps(column, by_rule):
            raise PlainError(f"{where} is the reference of a grader that opens no files. Use a judge, or Python.")
        if not _overlaps(column, read) and all(grader.scored_by != "code" for grader in graders):
            raise PlainError(f"{where} would reach no system and no grader. Add it to `cases.input`.")
    for file in named.found if spec.role == "holdout" else ():
        written = source_files.absolute(table.files_of(file.row)[0].parent.resolve(), file.name)
        if Path(file.name).is_absolute() or str(written) != file.path or ".." in Path(file.name).parts:
            raise EvalError(
                f"{table.where(file.row)}: '{file.name}' could not be sealed with its case. Put the file itself "
                "beside the holdout's cases, or in a folder there, and write its path from there."
            )


def _check_public_names(table: Table, spec: SuiteSpec) -> None:
    """Refuse a holdout's text as its ids, families, slices or weights, since those go into git."""
    source, weights = spec.cases, spec.weights
    # A role's name means its column, unless another column is called that.
    answers = [source.reference or "reference", *["reference"] * (not table.find("reference"))]
    answers += filter(None, (grader.reference_column for grader in spec.graders.values()))
    secret = [*answers, *source.inputs, *["input"] * (not table.find("input"))]
    named = {f"slices.{name}.by": rule.by for name, rule in spec.slices.items()}
    named |= {"cases.id": source.id, "cases.family": source.family}
    named |= {"weights.by": weights.by, "weights.column": weights.column} if weights else {}
    exposed = [(key, column) for key, column in named.items() if column and _overlaps(column, secret)]
    for name, rule in spec.slices.items():  # the members of `answer = 'yes'` give their answers away
        exposed += [(f"slices.{name}.where", word) for word in names_in(rule.where or "") if _overlaps(word, answers)]
    for key, column in exposed:
        raise PlainError(
            f"suite.yaml, key '{key}': the values of '{column}' would be public, and they are a holdout's input or "
            "reference. Name another column."
        )


def _overlaps(path: str, others: Iterable[str]) -> bool:
    """Whether a column is one of these, a part of one, or has one as a part."""
    return any(is_within(path, other) or is_within(other, path) for other in others)


def check_thresholds(spec: SuiteSpec, cases: Cases) -> None:
    """Refuse a threshold on a name that does not exist, or outside its metric's range: it would guard nothing."""
    gate, metrics, slices = spec.gate, list(spec.all_metrics), [*spec.slices, *cases.members]
    used: list[tuple[str, Iterable[str], str]] = [
        ("gate.metrics", gate.metrics, "metric"),
        ("gate.slices", gate.slices, "slice"),
        ("gate.quick.slices", gate.quick.slices, "slice"),
    ]
    used += [(f"gate.metrics.{name}.slices", rule.slices, "slice") for name, rule in gate.metrics.items()]
    for name, definition in spec.slices.items():
        if isinstance(definition.must_pass, list):
            used.append((f"slices.{name}.must_pass", definition.must_pass, "metric"))
    for key, names, kind in used:
        known = metrics if kind == "metric" else slices
        for name in (name for name in names if name not in known):
            raise PlainError(f"suite.yaml, key '{key}.{name}': the suite has no such {kind}. {suggest(name, known)}")
    if all(row_limits(spec, metric, ALL).action == "report" for metric in metrics):
        raise PlainError(
            "suite.yaml, key 'gate': every metric only reports, so the gate would pass anything. Let one decide."
        )
    for metric, measured in spec.all_metrics.items():
        (low, high), of_metric = measured.range, gate.metrics.get(metric)
        shared = [] if of_metric and of_metric.minimum is not None else [gate]
        replaced = {name for name, rule in of_metric.slices.items() if rule.minimum is not None} if of_metric else set()
        of_slices = [rule for name, rule in gate.slices.items() if name not in replaced]
        for rule in (
            *([] if measured.unit else [*shared, *of_slices]),
            *([of_metric, *of_metric.slices.values()] if of_metric else ()),
        ):
            if rule.minimum is not None and not low <= rule.minimum <= high:
                raise PlainError(
                    f"suite.yaml, key 'gate': the minimum {rule.minimum:g} is outside the range of '{metric}', "
                    f"{low:g} to {high:g}. Write it in that unit, under `gate.metrics.NAME`."
                )


def _check_schema_of_cases(table: Table, schema: Any, name: str) -> None:
    """Check each row against the schema as its file gives it, without its empty cells."""
    validator, objects = Schema(schema), cells.objects(table.columns, len(table), skip_empty=True)
    for number, batch in enumerate(cells.batches(objects, PREFETCH_ROWS)):
        validator.prefetch(rows := cells.decode(batch))
        for index, row in enumerate(rows, number * PREFETCH_ROWS):
            try:
                fault = validator.fault(row)
            except TooSlowError as error:
                raise EvalError(f"{table.where(index)} cannot be checked against {name}: {error}") from None
            except RecursionError:
                raise EvalError(f"{name}: its `$ref`s lead round in a circle. Point one to a schema.") from None
            if fault:
                raise EvalError(f"{table.where(index)} does not fit {name}: {fault}. Fix the row or the schema.")
