"""Reads any table of results, such as an export of LangSmith, Langfuse or Braintrust, by a mapping of columns."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, some, suggest
from eval_pipeline.core.common.settings import Settings, convert, read_yaml
from eval_pipeline.core.graders.kinds.imported import MODEL, PROMPT, SETTINGS, Imported
from eval_pipeline.core.tables.column_paths import parsed, steps_of
from eval_pipeline.core.tables.reader import Table, read_table
from eval_pipeline.features.importers.log import JUDGE_NAME, Log, Sample, parse_score, parse_time
from eval_pipeline.features.importers.mapped_measurements import EMPTY_WORDS, MeasurementPaths, MeasurementReader
from eval_pipeline.features.importers.settings import clean_settings

_NO_ERROR = ("false", "no", "0", "0.0", "-", "[]", "{}")
_COUNTS_REPEATS = re.compile(r"repe[at]|trial|epoch|attempt", re.IGNORECASE)


class JudgePaths(Settings, frozen=True, kw_only=True):
    """Paths to where the rows show a judge's model and its prompt's text or version."""

    model: str | None = None
    prompt: str | None = None


class Score(Settings, frozen=True, kw_only=True):
    path: str
    range: tuple[float, float] = (0.0, 1.0)
    better: Literal["higher", "lower"] = "higher"
    judge: bool | JudgePaths | None = None  # None: decide by the metric's name
    reads_more: bool = False  # the same output may get another score, as for latency
    recode: dict[Any, float | None] = {}  # the score that each of these values stands for; None leaves it unscored
    rescale: tuple[float, float] | None = None  # the values that become the low and the high end of `range`

    def __post_init__(self) -> None:
        Imported(tool="", range=self.range)  # raises on an invalid range
        low, high = self.range
        if self.rescale and not 0 < abs(self.rescale[1] - self.rescale[0]) < math.inf:
            raise ValueError(
                "`rescale` takes two different numbers: those that become the low and high end of `range`."
            )
        for value, score in self.recode.items():
            if score is not None and not low <= score <= high:
                raise ValueError(f"`recode` turns {value} into {score:g}. Keep to `range`, {low:g} to {high:g}.")
        if len({_code(value) for value in self.recode}) < len(self.recode):
            raise ValueError("`recode` lists one value twice, in two spellings. Keep one.")

    @property
    def recoding(self) -> dict[str, Any]:
        """What it adds to the grader's identity. The range counts where scores are stretched over it."""
        codes = sorted((_code(value), "unscored" if score is None else score) for value, score in self.recode.items())
        recoded = {"recode": [list(pair) for pair in codes]} if codes else {}
        return recoded | ({"rescale": {"from": list(self.rescale), "to": list(self.range)}} if self.rescale else {})


def _code(value: Any) -> str:
    """One spelling for a value, so that 1, 1.0 and "1" are the same, and so are Tie and tie."""
    text = cells.text_of(value).strip().casefold()
    try:
        return repr(float(text) + 0.0).removesuffix(".0")
    except ValueError:
        return text


class _ScoreReader:
    """Turns the values of one of the mapping's scores into numbers."""

    def __init__(self, name: str, rule: Score) -> None:
        self.name, self.path, self._rule = name, rule.path, rule
        self._codes = {_code(value): score for value, score in rule.recode.items()}

    def read(self, value: Any) -> float | None:
        """None where there is no score. Raises ValueError, with the remedy, for a value that stands for none."""
        rule = self._rule
        if self._codes and (code := _code(value)) in self._codes:
            return self._codes[code]
        if str(value).strip().lower() in EMPTY_WORDS:
            return None
        score = parse_score(value)
        if not (rule.recode or rule.rescale):
            if score is None:
                raise ValueError(
                    f"is not a score. Point `scores.{self.name}` at a number, or at true or false, yes or no, or pass "
                    "or fail, or give it a `recode`."
                )
            return score
        if rule.rescale and score is not None and min(rule.rescale) <= score <= max(rule.rescale):
            (first, last), (low, high) = rule.rescale, rule.range
            return min(low + abs(score - first) / abs(last - first) * (high - low), high)
        covered = [*self._codes, *([f"{min(rule.rescale):g} to {max(rule.rescale):g}"] if rule.rescale else [])]
        raise ValueError(
            f"is not among the values that `scores.{self.name}` covers ({some(covered, 10)}). Add it to `recode`, with "
            "its score, or with null to leave it unscored."
        )


class ColumnMapping(Settings, frozen=True, kw_only=True):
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
    measurements: MeasurementPaths | None = None


def read_mapping(path: Path) -> ColumnMapping:
    return convert(read_yaml(path), ColumnMapping, path)


class _Export:
    """A table of results. `rows` are those that are results: all, or each trace's root span."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._values: dict[tuple[str | None, str], list[Any]] = {}
        self.used: set[str] = set()
        for name, column in list(table.columns.items()):
            if (plain := _unquote(column)) is not column:
                table.columns[name] = plain
                table.check_depth(name)
        self.spans = _spans_by_result(table)
        self.rows = sorted(self.spans) if self.spans else list(range(len(table)))

    def values(self, path: str | None, setting: str) -> list[Any]:
        """The value at this path in each row of the table. `setting` is the mapping's key, for messages."""
        if (path, setting) not in self._values:
            self._values[path, setting] = self._read(path, setting)
        return self._values[path, setting]

    def _read(self, path: str | None, setting: str) -> list[Any]:
        table, column = self.table, path and self.table.find(path)
        if not column and (
            not path or setting.startswith(("error", "judge", "optional"))
        ):  # exports leave out what is empty
            return [None] * len(table)
        if not column:
            root = table.root_of(str(path))
            raise EvalError(
                f"{table.name}: no row has '{path}'. Fix `{setting}` in the mapping. "
                + suggest(str(path), (root in table.columns and table.paths_in(root)) or table.columns)
            )
        self.used.add(table.root_of(column))
        if setting.startswith("scores") and self._spans_list(column):
            raise EvalError(
                f"{table.name}: '{path}' takes a value from every item of a list. Pick one for `{setting}`, as in "
                "scores[name=correct].value."
            )
        values = cells.decode(table.with_points(column) if setting.startswith("scores") else table.columns[column])
        return _as_objects(values) if setting in ("input", "reference") else values

    def _spans_list(self, path: str) -> bool:
        outer, _, key = path.rpartition(".")
        column = path not in self.table.columns and key.isidentifier() and self.table.find(outer)
        return bool(column and cells.matches(self.table.columns[column], r'^"?\[').any())

    def texts(self, path: str | None, setting: str) -> list[str]:
        """The value at this path in each result, as text."""
        values = self.values(path, setting)
        return ["" if values[row] is None else cells.text_of(values[row]).strip() for row in self.rows]

    def in_trace(self, row: int, path: str | None, setting: str) -> dict[int, Any]:
        """The non-empty values in all of a result's spans, by row, since a scorer writes to a span of its own."""
        values = self.values(path, setting)
        spans = self.spans[row] if self.spans else [row]
        return {span: values[span] for span in spans if values[span] not in (None, "")}

    def of_system(self, row: int) -> list[int]:
        """The rows that measure the system. In a trace they are the task's span and those below it, and no scorer's."""
        if not self.spans:
            return [row]
        kinds = self.values("span_attributes.type", "optional")
        ids, parents = self.values("span_id", "optional"), self.values("span_parents", "optional")
        rows = [one for one in self.spans[row] if kinds[one] == "task" and ids[row] in (parsed(parents[one]) or ())][:1]
        for parent in rows:  # it grows
            rows += [one for one in self.spans[row] if one not in rows and ids[parent] in (parsed(parents[one]) or ())]
        return rows or [row]

    def score(self, row: int, reader: _ScoreReader) -> float | None:
        """The mean where a result has several, as the platforms show it."""
        failed = self.spans and parsed(self.values("metadata.scorer_errors", "error")[row])
        if isinstance(failed, dict) and steps_of(reader.path)[-1] in failed:  # Braintrust may log a 0 for these
            return None
        scores = []
        for span, value in self.in_trace(row, reader.path, f"scores.{reader.name}").items():
            for item in given if isinstance(given := parsed(value), list) else [given]:
                try:
                    score = reader.read(item)
                except ValueError as error:
                    raise EvalError(f"{self.table.where(span)}: '{cells.text_of(value)[:60]}' {error}") from None
                scores += [] if score is None else [score]
        return fmean(scores) if scores else None


def read_mapped(path: Path, mapping: ColumnMapping) -> list[Log]:
    paths = [mapping.input] if isinstance(mapping.input, str) else mapping.input
    export = _Export(read_table(path.parent, path.name, [*paths, mapping.output]))
    rules = {name: Score(path=rule) if isinstance(rule, str) else rule for name, rule in mapping.scores.items()}
    systems, times = export.texts(mapping.system, "system"), export.values(mapping.time, "time")
    by_system: dict[str, dict[int, Sample]] = defaultdict(dict)
    samples = _samples(export, mapping, rules, systems)
    for row, system, sample in zip(export.rows, systems, samples, strict=True):
        by_system[system][row] = sample
    return [
        Log(
            path=path,
            tool=mapping.tool,
            task="",
            system=system or path.stem,
            time=min(filter(None, (parse_time(times[row]) for row in by_row)), default=None),
            samples=list(by_row.values()),
            repeats=1 + max(sample.repeat for sample in samples),
            maps_measurements=mapping.measurements is not None,
            graders={name: _grader(export, mapping.tool, name, rule, by_row) for name, rule in rules.items()},
        )
        for system, by_row in by_system.items()
    ]


def _samples(export: _Export, mapping: ColumnMapping, rules: dict[str, Score], systems: list[str]) -> list[Sample]:
    table, single = export.table, isinstance(mapping.input, str)
    inputs = {path: export.values(path, "input") for path in ([str(mapping.input)] if single else mapping.input)}
    references, outputs = export.values(mapping.reference, "reference"), export.values(mapping.output, "output")
    metadata = {name: export.values(path, f"metadata.{name}") for name, path in mapping.metadata.items()}
    ids, labels = export.texts(mapping.id, "id"), export.texts(mapping.repeat, "repeat")
    errors = export.texts(mapping.error or ("error" if export.spans else None), "error")
    rank = {label: place for place, label in enumerate(sorted(set(labels), key=lambda label: label.rjust(20, "0")))}
    readers = [_ScoreReader(name, rule) for name, rule in rules.items()]
    figures = mapping.measurements and MeasurementReader(mapping.measurements, export.values, table.where)
    samples, seen, firsts = [], Counter[tuple[str, str, str]](), dict[tuple[str, str], tuple[int, str]]()
    for row, system, case, label, message in zip(export.rows, systems, ids, labels, errors, strict=True):
        given = {path: values[row] for path, values in inputs.items()}
        content = cells.encode_value([given, references[row]])
        if mapping.id and not case:
            raise EvalError(f"{table.where(row)}: '{mapping.id}' is empty. Give the row an id, or map none.")
        if case and (first := firsts.setdefault((system, case), (row, content)))[1] != content and not mapping.repeat:
            raise EvalError(
                f"{table.where_both(first[0], row)} have the id '{case[:60]}' and differ in input or reference. Map "
                "the id of a case, or none."
            )
        seen[system, label, content] += 1
        error = None if message.lower() in (*EMPTY_WORDS, *_NO_ERROR) else message
        scores = {reader.name: export.score(row, reader) for reader in readers}
        samples.append(
            Sample(
                key=case or f"{seen[system, label, content]} {content}",
                id=case or None,
                repeat=rank[label],
                input=next(iter(given.values())) if single else given,
                reference=references[row],
                metadata={name: values[row] for name, values in metadata.items()},
                output=outputs[row],
                # Platforms run their scorers on a failed call too, and those give the missing output a 0.
                scores=dict.fromkeys(rules) if error else scores,
                error=error,
                measured=figures.read(export.of_system(row)) if figures else {},
            )
        )
    if mapping.id and not mapping.repeat:
        keys = list(zip(systems, ids, strict=True))
        repeats = _number_repeats(table, export.rows, keys, export.used)
        for sample, repeat in zip(samples, repeats, strict=True):
            sample.repeat = repeat
    return samples


def _grader(export: _Export, tool: str, name: str, rule: Score, samples: dict[int, Sample]) -> Imported:
    scorer: dict[str, Any] = {"name": name, "reads_more": rule.reads_more or None}
    unknown = [SETTINGS]
    if JUDGE_NAME.search(f"{name} {rule.path}") if rule.judge is None else rule.judge:
        judge = rule.judge if isinstance(rule.judge, JudgePaths) else JudgePaths()
        scored = [row for row, sample in samples.items() if sample.scores[name] is not None]
        for part, path in ((MODEL, judge.model), (PROMPT, judge.prompt)):
            shown = [list(filter(None, export.in_trace(row, path, f"judge.{part}").values())) for row in scored]
            scorer[part] = sorted({cells.text_of(value) for values in shown for value in values})
            unknown += [] if shown and all(shown) else [part]
    described = clean_settings(scorer, of_model=False) | rule.recoding
    return Imported(tool=tool, scorer=described, unknown=unknown, range=rule.range, better=rule.better)


def _unquote(column: pa.Array) -> pa.Array:
    """Langfuse writes text as JSON, quotes and all, and may do so twice. Only a whole column can show that."""
    for _ in range(2):
        if not cells.matches(column, r'^"\\"').any():
            break
        try:
            values = cells.decode(column)
            values = [cells.decode_value(value) if value and isinstance(value, str) else value for value in values]
        except (ValueError, RecursionError):
            break
        column = cells.encode(values)
    return column


def _as_objects(values: list[Any]) -> list[Any]:
    """Parse a column whose every value is a JSON object or list, so that CSV and JSON give the same cases."""
    nested = list(map(parsed, values))
    return nested if all(isinstance(value, dict | list) or value in (None, "") for value in nested) else values


def _texts(table: Table, name: str) -> list[str]:
    column = table.find(name)
    texts: list[str] = pc.utf8_lower(cells.as_text(table.columns[column])).to_pylist() if column else []
    return texts


def _spans_by_result(table: Table) -> dict[int, list[int]] | None:
    """Where there is a row per span, as from Braintrust: for the row of each root span, the rows of its trace."""
    traces, span_ids = _texts(table, "root_span_id"), _texts(table, "span_id")
    if not (traces and span_ids):
        return None
    if parents := _texts(table, "span_parents"):
        is_root = [text in (*EMPTY_WORDS, "[]") for text in parents]
    elif flags := _texts(table, "is_root"):
        is_root = [text in ("true", "1") for text in flags]
    else:
        alone = len(set(traces)) == len(traces)
        is_root = [alone or span == trace for span, trace in zip(span_ids, traces, strict=True)]
    rows: dict[str, list[int]] = defaultdict(list)
    for row, trace in enumerate(traces):
        rows[trace].append(row)
    results = {}
    for spans in rows.values():
        if len(roots := [row for row in spans if is_root[row]]) != 1:
            raise EvalError(
                f"{table.where(spans[0])}: its trace has {len(roots)} root spans, and must have one. Export every "
                "span once."
            )
        results[roots[0]] = spans
    return results


def _number_repeats(table: Table, rows: list[int], keys: list[tuple[str, str]], mapped: Collection[str]) -> list[int]:
    """Repeats in the order of the rows, for an export such as LangSmith's that does not number them.

    `keys` has each row's system and id, and `mapped` the columns that are in use.
    """
    seen, repeats = Counter[tuple[str, str]](), []
    for key in keys:
        repeats.append(seen[key])
        seen[key] += 1
    if (most := max(seen.values())) == 1:
        return repeats
    if 2 * sum(count == 1 for count in seen.values()) > len(seen):
        second = repeats.index(1)
        raise EvalError(
            f"{table.where_both(rows[keys.index(keys[second])], rows[second])} both answer '{keys[second][1][:60]}', "
            "and most cases have one row. Keep one of them."
        )
    for name in (name for name in table.columns if name not in mapped and not _COUNTS_REPEATS.search(name)):
        column = table.columns[name].take(rows)
        if len(pc.unique(column)) == most and len(set(zip(keys, column.to_pylist(), strict=True))) == len(keys) > most:
            raise EvalError(
                f"{table.name} answers each case up to {most} times, once for each value of '{name}'. In the mapping, "
                "name that column as `system` or as `repeat`."
            )
    return repeats
