"""`init`: starts a suite's draft from a table of cases that the user already has."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.errors import EvalError, counted, some
from eval_pipeline.core.common.files import publishing_folder, shown
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.case_source import CaseSource
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.load_cases import (
    derived_ids,
    holds_lists,
    input_cells,
    inputs_of_rows,
    load_cases,
    only_cases,
)
from eval_pipeline.core.contracts.spec import NAME, read_spec, require_name
from eval_pipeline.core.project.draft_edits import edits_drafts
from eval_pipeline.core.project.project import Project, Where
from eval_pipeline.core.results.authoring import InitResult
from eval_pipeline.core.tables.column_paths import is_within
from eval_pipeline.core.tables.csv_and_xlsx import fold
from eval_pipeline.core.tables.reader import Table
from eval_pipeline.features.authoring.benchmark_files import file_column, qualify_ids, read_pair, read_source
from eval_pipeline.features.authoring.column_roles import Roles, find_roles
from eval_pipeline.features.authoring.file_columns import DraftPaths, find_file_columns
from eval_pipeline.features.authoring.match_rows import number_duplicates
from eval_pipeline.features.authoring.schema import schema, schema_comment
from eval_pipeline.features.authoring.suggest_grader import GraderSuggestion, suggest_grader
from eval_pipeline.features.releases.gate_power import strongest_claim

_SUITE_YAML = """\
# What this suite measures and how. `eval-pipeline freeze` snapshots it together with the cases.
decision: {decision}
review: independent    # someone else approves each new version; `self` suits a team of one
cases:
  file: cases.jsonl
{columns}graders:
{graders}  # The kinds are exact, contains, regex, numeric, choice, token_f1, python, judge and more.
# slices:
#   {example}: {{by: {example}}}    # a score for each value of a column
"""
_GATE_YAML = """\
gate:
  claim: {claim}    # a pass speaks of these very cases (suite), or of cases like them (population)
"""

_SYSTEMS_YAML = """\
# What is evaluated. Paths are relative to this file. Uncomment and adapt:
#
# mine: {kind: python, call: 'app.py:answer'}    # answer(input) -> output
# saved: {kind: recorded, file: outputs.csv, id: id, output: output}
"""


@edits_drafts
def init(
    suite: str,
    source: Path | str,
    *,
    id: str | None = None,
    input: str | Sequence[str] = (),
    reference: str | None = None,
    family: str | None = None,
    decision: str | None = None,
    split: Mapping[str, str] | None = None,
    where: str | None = None,
    encoding: str | None = None,
    project: Where = None,
) -> InitResult:
    """Start a suite from a table of cases. Columns that are not named here are found by their usual names, and the
    grader is the one that fits the references. For a text file of inputs, `reference` is the file of right answers."""
    require_name(suite, "suite")
    repository = Project.find(project)
    folder = repository.datasets / suite
    if folder.exists():
        raise EvalError(
            f"{shown(folder)} exists already. To bring this file's edits into its draft, run: eval-pipeline init "
            f"{suite} --from {argument(str(source))} --update. Otherwise choose another name."
        )
    inputs = [input] if isinstance(input, str) else list(input)
    if table := read_pair(str(source), reference, encoding):
        reference = "reference"
    else:
        named = [name for name in (id, *inputs, reference, family) if name]
        table = read_source(str(source), named, inputs, encoding)
    asked: dict[str, Sequence[str | None]] = {"id": [id], "input": inputs, "reference": [reference], "family": [family]}
    nested = [column for column in table.columns if holds_lists(table, column)]
    table.parse_json(nested, "cases.json")
    separators = {table.require(name, "--split"): mark for name, mark in (split or {}).items()}
    table.split(separators, "--split")
    found = find_file_columns(table)
    roles, notes = find_roles(table, {role: list(filter(None, names)) for role, names in asked.items()}, found)
    with_files = [name for name in found if any(is_within(given, name) for given in roles["input"])]
    paths = DraftPaths(table, with_files, repository.root, folder)
    table = paths.table
    if with_files:
        notes.append(f"The files that {some(with_files)} names are part of each case." + paths.note(folder))
    meaning = (
        " Any item of a list is a right answer. If the brackets are part of the answer, point `cases.file` at your "
        "own file and add `json: []`."
    )
    notes += [f"'{column}' holds lists." + meaning * (column in roles.get("reference", ())) for column in nested]
    notes += _joined_notes(table, [name for name in table.columns if name not in roles["input"]])
    if files := file_column(table, str(source)):
        table.columns = dict(table.columns) | {files: table.columns[files]}
        notes.append(f"The column '{files}' has the name of each case's file, for slices and weights.")
    roles = _with_ids(table, roles, notes)
    table.split({name: mark for name, mark in separators.items() if name not in table.columns}, "--split")  # paths
    cases = only_cases(table, CaseSource(file="", where=where))
    cases.refuse_repeats(cases.ids(roles["id"][0]), "id", "Give each case its own id.")
    input_cells(cases, {name: name for name in roles["input"]}, several=False)  # refuses an empty one
    if len(cases) < len(table):
        notes.append(f"The draft keeps {counted(len(table) - len(cases), 'row')} that `cases.where` leaves out.")
    suggestion = _choose_grader(cases, roles, notes)
    separators |= suggestion.split
    table.split(suggestion.split, "--split")

    columns = {role: names[0] if len(names) == 1 else names for role, names in roles.items()}
    used = {table.root_of(name) for names in roles.values() for name in names}
    if metadata := [name for name in table.columns if name not in used]:
        notes.append(f"Kept as metadata, which no system sees: {some(metadata)}.")
    if ignored := git.ignored(repository.root, table.files):
        notes.append(
            f"Git ignores {shown(ignored[0])}, so it ignores the draft's cases too, and versions keep them in the "
            f"store. To commit them, delete {shown(folder / '.gitignore')}."
        )
    settings = _SUITE_YAML.format(
        decision=_yaml((decision or "").strip() or f"Is the system good enough on {suite} to release?"),
        columns=_case_settings(columns, separators, suggestion.first_choice, where, with_files),
        graders="".join(f"  {name}: {grader}\n" for name, grader in suggestion.graders.items()),
        example=files or next((name for name in metadata if NAME.fullmatch(name) and name != ALL), "topic"),
    )
    with publishing_folder(folder) as staged:
        if ignored:
            (staged / ".gitignore").write_text("/cases.jsonl\n", encoding="utf-8")
        paths.copy_to(staged, ignored=bool(ignored))
        (staged / "suite.yaml").write_text(schema_comment("suite") + settings, encoding="utf-8")
        systems = _systems_yaml(metadata, columns)
        (staged / "systems.yaml").write_text(schema_comment("systems") + systems, encoding="utf-8")
        (staged / "cases.jsonl").write_bytes(table.to_jsonl())
        spec = read_spec(staged / "suite.yaml")
        claim = strongest_claim(spec, load_cases(only_cases(table, spec.cases), spec))
        with (staged / "suite.yaml").open("a", encoding="utf-8") as file:
            file.write(_GATE_YAML.format(claim=claim))
    schema(write=True, project=project)
    edit = "look over" if "reference" in roles else "name the reference or change the grader in"
    return InitResult(
        suite=suite,
        path=shown(folder),
        cases=len(cases),
        columns=columns,
        notes=notes,
        next_step=f'{edit} its suite.yaml, then: eval-pipeline freeze {suite} --reason "First version"',
    )


def _with_ids(table: Table, roles: Roles, notes: list[str]) -> Roles:
    """Give the table ids that tell its rows apart, where it has none."""
    if "id" in roles:
        if len(table.files) > 1 and roles["id"][0] in table.columns and qualify_ids(table, roles["id"][0]):
            notes.append("The files repeat each other's ids, so each id now starts with its file's name.")
        return roles
    if taken := table.find("id"):
        raise EvalError(
            f"{table.name}: '{taken}' has another role, and the ids need that name. Rename it, or pass --id."
        )
    names = roles["input"]
    given = inputs_of_rows(table, CaseSource(file="", input=names if len(names) > 1 else names[0]))
    table.columns = {"id": cells.quote(_stable_ids(table, given))} | table.columns
    notes.append("The file has no ids, so the draft has new ones. Keep them when you edit a case.")
    return {"id": ["id"]} | roles


def _choose_grader(cases: Table, roles: Roles, notes: list[str]) -> GraderSuggestion:
    """Suggest a grader, and narrow `roles["reference"]` to the part of the reference that it reads."""
    if "reference" not in roles:
        notes.append("No column looks like a reference. Set `cases.reference`, or choose a grader that needs none.")
        return GraderSuggestion("")
    (column,) = roles["reference"]
    suggestion = suggest_grader(cases, column, roles["input"])
    roles["reference"] = [suggestion.reference]
    notes.append(suggestion.note)
    graded = cases.columns[column if suggestion.split else suggestion.reference]
    expects_calls = "{kind: tool_calls}" in suggestion.graders.values()  # there `[]` means that none is expected
    if blank := int((cells.is_empty(graded) | (cells.matches(graded, r"^\[\]$") & (not expects_calls))).sum()):
        notes.append(
            f"The reference is empty in {counted(blank, 'case')}. Fill it in before you freeze, or leave such rows "
            "out with `cases.where`."
        )
    return suggestion


def _case_settings(
    columns: dict[str, str | list[str]],
    separators: dict[str, str],
    first_choice: int | None,
    where: str | None,
    files: list[str],
) -> str:
    lines = [f"{role}: {_yaml(names)}" for role, names in columns.items()]
    if files:
        lines.append(f"files: {_yaml(files)}    # columns that name files, from this folder")
    if separators:
        lines.append(f"split: {_yaml(separators)}    # lists joined in one cell")
    if first_choice is not None:
        lines.append(f"first_choice: {first_choice}    # the reference that means A")
    if where:
        lines.append(f"where: {_yaml(where)}    # the rows that are cases")
    return "".join(f"  {line}\n" for line in lines)


def _systems_yaml(metadata: list[str], columns: dict[str, str | list[str]]) -> str:
    """systems.yaml, with an example for a model's answers that came with the cases."""
    answers = [name for name in metadata if fold(name) in ("answer", "response", "output", "prediction")][:1]
    return _SYSTEMS_YAML + "".join(
        f"# published: {{kind: recorded, file: cases.jsonl, id: {_yaml(columns['id'])}, output: {_yaml(name)}}}\n"
        for name in answers
    )


def _stable_ids(table: Table, inputs: pa.Array) -> pa.Array:
    """Ids from the input. Rows that share an input get ids from the whole row, and exact duplicates are numbered."""
    ids = derived_ids(hash_each(inputs))
    if cells.first_repeat(ids) is None:
        return ids
    by_input, by_row = ids.to_pylist(), derived_ids(hash_each(cells.objects(table.columns, len(table)))).to_pylist()
    shared = Counter(by_input)
    ids = [first if shared[first] == 1 else second for first, second in zip(by_input, by_row, strict=True)]
    return cells.texts(number_duplicates(ids))


def _joined_notes(table: Table, names: list[str]) -> list[str]:
    """A note on the columns that look like joined lists, since half of their cells hold a separator."""
    separators = {}
    for name in names:
        sample = table.columns[name][:1000]
        sample = sample.filter(~cells.is_empty(sample))
        for mark in "|;":
            joined = pc.and_(pc.starts_with(sample, '"'), pc.match_substring(sample, mark))
            if len(sample) and cells.mask(joined).mean() >= 0.5:
                separators[name] = mark
    if not separators:
        return []
    return [
        f"Kept as text, though they look like joined lists: {some(list(separators))}. For lists, add this under "
        f"`cases:` in its suite.yaml:\n  split: {_yaml(separators)}"
    ]


def _yaml(value: str | list[str] | dict[str, str]) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(name)}: {_yaml(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    plain = re.fullmatch(r"[A-Za-z][\w -]*[\w?]", value) and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())
