"""Any table of results, such as an export of LangSmith, Langfuse or Braintrust, read through a mapping of columns."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from eval_pipeline.contracts.graders import Imported
from eval_pipeline.execution.scorers import UnusableError, as_json, select
from eval_pipeline.importers.logs import JUDGE_NAME, Log, Sample, moment, number
from eval_pipeline.importers.settings import cleaned
from eval_pipeline.importers.unknowns import MODEL, PROMPT, SETTINGS
from eval_pipeline.records import cells
from eval_pipeline.records.config import Settings, convert, read_yaml
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.reading.tables import Table, read_table

_WHERE = re.compile(r"\[([^\]=]+)=([^\]]*)\]")
_NOTHING = ("", "nan", "null", "none", "n/a")
_NO_ERROR = ("false", "no", "0", "0.0", "-", "[]", "{}")


class Judged(Settings, frozen=True, kw_only=True):
    """Paths to where the rows show a judge's model and its prompt's text or version."""

    model: str | None = None
    prompt: str | None = None


class Score(Settings, frozen=True, kw_only=True):
    path: str
    range: tuple[float, float] = (0.0, 1.0)
    better: Literal["higher", "lower"] = "higher"
    judge: bool | Judged | None = None  # None: if its name says so

    def __post_init__(self) -> None:
        Imported(tool="", range=self.range)


class Mapping(Settings, frozen=True, kw_only=True):
    tool: str = "export"
    input: str | list[str]
    output: str
    scores: dict[str, str | Score]
    reference: str | None = None
    id: str | None = None
    system: str | None = None
    repeat: str | None = None
    time: str | None = None
    error: str | None = None
    metadata: dict[str, str] = {}


def read_mapping(path: Path) -> Mapping:
    return convert(read_yaml(path), Mapping, path)


def _follow(value: Any, path: str) -> Any:
    """As a grader's `select`, and `[name=value]` picks the item of a list."""
    pieces = _WHERE.split(path)
    with suppress(UnusableError, ValueError, TypeError, StopIteration):
        for before, key, wanted in zip(pieces[:-1:3], pieces[1::3], pieces[2::3], strict=True):
            items = as_json(select(value, before))
            value = next(item for item in items if isinstance(item, dict) and cells.text_of(item.get(key)) == wanted)
        return select(value, pieces[-1])
    return None


def _values(table: Table, path: str, setting: str) -> list[Any]:
    """The longest start of the path that names a column is the column, since flat exports have dots in names."""
    for end in [len(path), *reversed([found.start() for found in re.finditer(r"[.\[]", path)])]:
        if column := table.find(path[:end]):
            values = cells.decode(table.columns[column])
            if end == len(path):
                return cells.decode(table.with_points(column)) if setting.startswith("scores") else values
            values = [_follow(value, path[end:]) for value in values]
            if setting.startswith(("error", "judge")) or any(value is not None for value in values):
                return values
            raise EvalError(f"{table.name}: no row has '{path}'. Mend `{setting}` in the mapping.")
    if setting.startswith(("error", "judge")):  # exports leave out what is empty throughout
        return [None] * len(table)
    remedy = suggest(re.split(r"[.\[]", path)[0], table.columns)
    raise EvalError(f"{table.name} has no column for '{path}'. Mend `{setting}` in the mapping. {remedy}")


def read(path: Path, mapping: Mapping) -> list[Log]:
    paths = [mapping.input] if isinstance(mapping.input, str) else mapping.input
    table = read_table(path.parent, path.name, [*paths, mapping.output])
    rules = {name: Score(path=rule) if isinstance(rule, str) else rule for name, rule in mapping.scores.items()}

    @cache
    def column(where: str | None, setting: str) -> list[Any]:
        return _values(table, where, setting) if where else [None] * len(table)

    def text(setting: str) -> list[str]:
        return ["" if one is None else cells.text_of(one).strip() for one in column(getattr(mapping, setting), setting)]

    ids, errors, repeats, systems = map(text, ("id", "error", "repeat", "system"))
    labels = sorted(set(repeats), key=lambda label: label.rjust(20, "0"))
    rank = {label: place for place, label in enumerate(labels)}
    by_system: dict[str, list[int]] = defaultdict(list)
    samples, seen = [], Counter[tuple[str, str, str]]()
    for row in range(len(table)):
        given = {where: column(where, "input")[row] for where in paths}
        content = cells.encode_value([given, column(mapping.reference, "reference")[row]])
        if mapping.id and not ids[row]:
            raise EvalError(f"{table.where(row)}: '{mapping.id}' is empty. Give the row an id, or map none.")
        seen[systems[row], repeats[row], content] += 1
        by_system[systems[row]].append(row)
        error = None if errors[row].lower() in (*_NOTHING, *_NO_ERROR) else errors[row]
        scores = {n: _score(table, row, n, column(rule.path, f"scores.{n}")[row]) for n, rule in rules.items()}
        samples.append(
            Sample(
                key=ids[row] or f"{seen[systems[row], repeats[row], content]} {content}",
                id=ids[row] or None,
                repeat=rank[repeats[row]],
                input=given[mapping.input] if isinstance(mapping.input, str) else given,
                reference=column(mapping.reference, "reference")[row],
                metadata={name: column(where, f"metadata.{name}")[row] for name, where in mapping.metadata.items()},
                output=column(mapping.output, "output")[row],
                # Platforms run their scorers on a failed call too, and those give the missing output a 0.
                scores=dict.fromkeys(rules) if error else scores,
                error=error,
            )
        )

    def grader(name: str, rule: Score, rows: list[int]) -> Imported:
        scorer: dict[str, Any] = {"name": name}
        unknown = [SETTINGS]
        if JUDGE_NAME.search(f"{name} {rule.path}") if rule.judge is None else rule.judge:
            judge = rule.judge if isinstance(rule.judge, Judged) else Judged()
            for part, where in ((MODEL, judge.model), (PROMPT, judge.prompt)):
                values = [column(where, f"judge.{part}")[row] for row in rows if samples[row].scores[name] is not None]
                scorer[part] = sorted({cells.text_of(value) for value in values if value})
                unknown += [] if values and all(values) else [part]
        described = cleaned(scorer, of_model=False)
        return Imported(tool=mapping.tool, scorer=described, unknown=unknown, range=rule.range, better=rule.better)

    return [
        Log(
            path=path,
            tool=mapping.tool,
            task="",
            system=system or path.stem,
            time=min(filter(None, (moment(column(mapping.time, "time")[row]) for row in rows)), default=None),
            samples=[samples[row] for row in rows],
            repeats=len(labels),
            graders={name: grader(name, rule, rows) for name, rule in rules.items()},
        )
        for system, rows in by_system.items()
    ]


def _score(table: Table, row: int, name: str, value: Any) -> float | None:
    score = number(value)
    if score is None and value is not None and str(value).strip().lower() not in _NOTHING:
        raise EvalError(
            f"{table.where(row)}: '{cells.text_of(value)[:60]}' is not a score. Point `scores.{name}` at a number, "
            "or at true or false, yes or no, or pass or fail."
        )
    return score
