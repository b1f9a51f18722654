"""`init`: a draft from the file that the user already has."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.api.project import Project, Where
from eval_pipeline.api.versions.editors import schema, schema_comment
from eval_pipeline.contracts.loading import derived_ids, holds_lists, input_cells, load_cases
from eval_pipeline.contracts.spec import ALL, NAME, read_spec, require_name
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, counted, some
from eval_pipeline.records.files import publishing_folder, shown
from eval_pipeline.records.hashing import hash_each
from eval_pipeline.records.reading.tables import Table, read_table
from eval_pipeline.records.results.versions import InitResult
from eval_pipeline.records.text import argument

_USUAL = {
    "id": ["id", "case_id", "example_id", "question_id", "uid"],
    "input": ["input", "question", "prompt", "query", "messages", "text", "ticket", "message", "instruction"],
    "reference": [
        *("reference", "expected", "expected_output", "expected_answer", "answer", "label", "target", "gold"),
        *("ideal", "ground_truth", "correct_answer", "best_answer", "answers"),
    ],
    "family": ["family", "family_id", "conversation", "conversation_id", "thread_id"],
}

_SUITE = """\
# What this suite measures and how. `eval-pipeline freeze` snapshots it together with the cases.
decision: {decision}
review: independent    # someone else approves each new version; `self` suits a team of one
cases:
  file: cases.jsonl
{columns}graders:
  correct: {{kind: exact}}    # also contains, regex, numeric, choice, token_f1, python and more
# slices:
#   {example}: {{by: {example}}}    # a score for each value of a column
"""

_SYSTEMS = """\
# What is evaluated. Paths are relative to this file. Uncomment and adapt:
#
# mine: {kind: python, call: 'app.py:answer'}    # answer(input) -> output
# saved: {kind: recorded, file: outputs.csv, id: id, output: output}
"""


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
    encoding: str | None = None,
    project: Where = None,
) -> InitResult:
    """Start a suite from a table of cases. Columns that are not named here are found by their usual names."""
    require_name(suite, "suite")
    folder = Project.find(project).datasets / suite
    if folder.exists():
        raise EvalError(
            f"{shown(folder)} exists already. To bring this file's edits into its draft, run: eval-pipeline init "
            f"{suite} --from {argument(str(source))} --update. Otherwise choose another name."
        )
    inputs = [input] if isinstance(input, str) else list(input)
    named = [name for name in (id, *inputs, reference, family) if name]
    table = read_table(Path.cwd(), str(source), named + [name for names in _USUAL.values() for name in names], encoding)
    found = _find_columns(table, {"id": id, "reference": reference, "family": family}, inputs)
    notes = []
    for column in [column for column in table.columns if holds_lists(table, column)]:
        table.parse_json([column], "cases.json")
        meaning = (
            " Any item of a list is a right answer. If the brackets are part of the answer, point `cases.file` at "
            "your own file and add `json: []`."
        )
        notes.append(f"'{column}' holds lists." + meaning * (column in found.get("reference", ())))
    separators = {table.require(name, "--split"): mark for name, mark in (split or {}).items()}
    table.split(separators, "--split")
    notes += _joined_notes(table, [name for name in table.columns if name not in found["input"]])
    given = input_cells(table, {name: name for name in found["input"]}, several=len(found["input"]) > 1)
    if "id" in found:
        table.refuse_repeats(table.ids(found["id"][0]), "id", "Give each case its own id.")
    elif taken := table.find("id"):
        raise EvalError(
            f"{table.name}: '{taken}' has another role, and the ids need that name. Rename it, or pass --id."
        )
    else:
        table.columns = {"id": cells.quote(_stable_ids(table, given))} | table.columns
        found = {"id": ["id"]} | found
        notes.append("The file has no ids, so the draft has new ones. Keep them when you edit a case.")
    if "reference" not in found:
        notes.append("No column looks like a reference. Set `cases.reference`, or choose a grader that needs none.")
    elif blank := int(cells.is_empty(table.columns[found["reference"][0]]).sum()):
        notes.append(f"The reference is empty in {counted(blank, 'case')}. Fill it in before you freeze.")

    columns: dict[str, str | list[str]] = {
        role: names[0] if len(names) == 1 else names for role, names in found.items()
    }
    spare = [name for name in table.columns if not any(name in names for names in found.values())]
    if spare:
        notes.append(f"Kept as metadata, which no system sees: {some(spare)}.")
    with publishing_folder(folder) as staged:
        settings = _SUITE.format(
            decision=_yaml((decision or "").strip() or f"Is the system good enough on {suite} to release?"),
            columns="".join(f"  {role}: {_yaml(names)}\n" for role, names in columns.items())
            + f"  split: {_yaml(separators)}    # lists joined in one cell\n" * bool(separators),
            example=next((name for name in spare if NAME.fullmatch(name) and name != ALL), "topic"),
        )
        (staged / "suite.yaml").write_text(schema_comment("suite") + settings, encoding="utf-8")
        (staged / "systems.yaml").write_text(schema_comment("systems") + _SYSTEMS, encoding="utf-8")
        (staged / "cases.jsonl").write_bytes(table.to_jsonl())
        load_cases(table, read_spec(staged / "suite.yaml"))
    schema(write=True, project=project)
    return InitResult(
        suite=suite,
        path=shown(folder),
        cases=len(table),
        columns=columns,
        notes=notes,
        next_step=f'look over its suite.yaml, then: eval-pipeline freeze {suite} --reason "First version"',
    )


def _find_columns(table: Table, named: dict[str, str | None], inputs: list[str]) -> dict[str, list[str]]:
    asked = {role: [name] if name else [] for role, name in named.items()} | {"input": inputs}
    found = {role: [table.require(name, f"--{role}") for name in asked[role]] for role in _USUAL}
    if both := [name for name in found["reference"] if name in found["input"]]:
        raise EvalError(f"'{both[0]}' is both --input and --reference, so the system would see the answer. Drop one.")
    for role, usual in _USUAL.items():
        taken = {name for names in found.values() for name in names}
        found[role] = found[role] or [name for name in map(table.find, usual) if name and name not in taken][:1]
    if not found["input"]:
        raise EvalError(
            f"{table.name}: which column is the input? Name it with --input, and the right answers with --reference. "
            f"The columns are: {some(list(table.columns), 20)}."
        )
    if not inputs:  # a question is not whole without these
        taken = {name for names in found.values() for name in names}
        parts = map(table.find, ("instruction", "context", "choices", "options"))
        found["input"] += [name for name in parts if name and name not in taken]
    return {role: names for role, names in found.items() if names}


def _stable_ids(table: Table, inputs: pa.Array) -> pa.Array:
    """From the input; where that stands twice, from the whole row; where that does too, numbered."""
    ids = derived_ids(hash_each(inputs))
    if cells.first_repeat(ids) is None:
        return ids
    by_input, by_row = ids.to_pylist(), derived_ids(hash_each(cells.objects(table.columns, len(table)))).to_pylist()
    shared, seen, unique = Counter(by_input), Counter[str](), []
    for first, second in zip(by_input, by_row, strict=True):
        case = first if shared[first] == 1 else second
        seen[case] += 1
        unique.append(case if seen[case] == 1 else f"{case}-{seen[case]}")
    return cells.texts(unique)


def _joined_notes(table: Table, names: list[str]) -> list[str]:
    """A separator in half of a column's cells is seldom punctuation. Still, only the user can know."""
    found = {}
    for name in names:
        sample = table.columns[name][:1000]
        sample = sample.filter(~cells.is_empty(sample))
        for mark in "|;":
            joined = pc.and_(pc.starts_with(sample, '"'), pc.match_substring(sample, mark))
            if len(sample) and cells.mask(joined).mean() >= 0.5:
                found[name] = mark
    return [
        f"Kept as text, though they look like joined lists: {some(list(found))}. For lists, add this under `cases:` "
        f"in its suite.yaml:\n  split: {_yaml(found)}"
    ] * bool(found)


def _yaml(value: str | list[str] | dict[str, str]) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(name)}: {_yaml(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    plain = re.fullmatch(r"[A-Za-z][\w -]*[\w?]", value) and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())
