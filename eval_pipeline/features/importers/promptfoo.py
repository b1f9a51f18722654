"""Reads promptfoo's results, as `eval -o` writes them in JSON or JSONL. Each prompt and provider is a system.

A test's variables are its input. Its reference is its assertions, `threshold` and `transform`, with a hash of its
metadata if an assertion's code mentions that or is in a file.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from eval_pipeline.core.common.cells import encode_value
from eval_pipeline.core.graders.kinds.imported import CODE, MODEL, PROMPT, Imported
from eval_pipeline.features.importers.files import check_depth, read_json, read_lines
from eval_pipeline.features.importers.log import (
    Log,
    Sample,
    measured,
    parse_score,
    parse_time,
    short_hash,
    with_metadata,
)
from eval_pipeline.features.importers.settings import clean_settings

TOOL = "promptfoo"
AFFIXES = ("__prefix", "__suffix")  # text to go around the prompt, as keys of an input
_CODE = ("javascript", "python", "ruby")
_ERROR = 2  # `failureReason`. `error` is also set where an assertion merely failed.
_PROMPTED = (
    *("llm-rubric", "agent-rubric", "search-rubric", "g-eval", "factuality", "model-graded", "answer-relevance"),
    *("context-", "conversation-relevance", "select-best", "trajectory:goal-success", "promptfoo:redteam"),
)
_MODEL_CHECKS = (*_PROMPTED, "similar", "classifier", "moderation", "pi")
# A judge or an embedding that gave no verdict. Only recent releases flag it, and not for every assertion.
_NO_VERDICT = re.compile(
    r"API (call )?error: |Could not (extract JSON from|perform remote grading)|Error parsing output: |No output$"
    r"|Model grader produced a malformed|Embedding not found$|Invalid similarity score: |Unknown error fetching"
)


class _Camel(Struct, rename="camel", gc=False):
    """The base of the parts of the results that are read. Other fields are skipped while parsing."""


class Test(_Camel):
    vars: dict[str, Any] = {}
    checks: list[dict[str, Any]] = field(default=[], name="assert")
    options: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    threshold: float | None = None
    assert_scoring_function: Any = None


class Provider(_Camel):
    id: str = ""
    label: str | None = None


class _Response(_Camel):
    output: Any = None
    finish_reason: Any = None
    cached: Any = None
    token_usage: Any = None


class _Trace(_Camel):
    grader_error: Any = None
    rendered_grading_prompt: Any = None


class _Check(_Camel):
    type: str = ""


class GradingResult(_Camel):
    assertion: _Check | None = None
    reason: Any = None
    metadata: _Trace | None = None
    component_results: "list[GradingResult] | None" = None


class _Counts(_Camel):
    score: float | None = None
    test_pass_count: int = 0
    test_fail_count: int = 0
    test_error_count: int = 0
    named_scores: dict[str, float | None] = {}
    named_scores_count: dict[str, float] = {}
    named_score_weights: dict[str, float] = {}


class _Prompt(_Camel):
    raw: Any = None
    label: Any = None
    metrics: _Counts | None = None


class Row(_Camel):
    test_case: Test
    prompt_idx: int
    test_idx: int
    success: bool
    provider: Provider
    prompt: _Prompt | None = None
    vars: dict[str, Any] = {}
    score: Any = None
    named_scores: dict[str, Any] | None = None
    response: _Response | None = None
    grading_result: GradingResult | None = None
    failure_reason: int | None = None
    error: str | None = None
    latency_ms: Any = None
    cost: Any = None


class Results(_Camel):
    results: list[Row]
    timestamp: str | None = None
    prompts: list[_Prompt] = []


class _Config(_Camel):
    description: str | None = None
    providers: Any = None


class _Release(_Camel):
    promptfoo_version: str | None = None


class _Options(_Camel):
    repeat: int | None = None


class File(_Camel):
    results: Results
    config: _Config = field(default_factory=_Config)
    metadata: _Release | None = None
    runtime_options: _Options | None = None


def read_json_log(path: Path) -> list[Log]:
    return _logs(path, read_json(path, File))


def read_rows(path: Path) -> list[Log]:
    return _logs(path, File(Results(list(read_lines(path, Row)))))


def _logs(path: Path, file: File) -> list[Log]:
    columns: dict[int, list[Row]] = defaultdict(list)
    for row in sorted(file.results.results, key=lambda row: (row.prompt_idx, row.test_idx)):
        columns[row.prompt_idx].append(row)
    logs = [_log(path, file, rows) for rows in columns.values()]
    shared, seen = Counter(log.system for log in logs), Counter[str | None]()
    for log in logs:
        seen[log.system] += 1
        log.system = log.system if shared[log.system] == 1 else f"{log.system}-prompt{seen[log.system]}"
    return logs


def _log(path: Path, file: File, rows: list[Row]) -> Log:
    first, prompts = rows[0], file.results.prompts
    prompt = prompts[first.prompt_idx] if 0 <= first.prompt_idx < len(prompts) else None
    # A prefix or suffix that every test shares is part of the prompt, and so belongs to the system.
    affixes = list(map(_affixes, rows))
    shared = {name: text for name, text in affixes[0].items() if all(other.get(name) == text for other in affixes)}
    samples, repeats = _samples(rows, file.runtime_options.repeat if file.runtime_options else None, shared)
    log = Log(
        path=path,
        tool=TOOL,
        task=file.config.description or "",
        system=first.provider.label or first.provider.id.partition("?")[0].rpartition(":")[2].rpartition("/")[2],
        settings=clean_settings(
            {
                "provider": _definition(first.provider, file.config.providers),
                "prompt": prompt.raw if prompt else first.prompt and first.prompt.label,
            }
            | shared
        ),
        time=parse_time(file.results.timestamp),
        samples=samples,
        repeats=repeats,
    )
    release = file.metadata.promptfoo_version if file.metadata else None
    log.context = {"promptfooVersion": release}
    log.graders = {"pass": _grader("pass", rows, None, release), "score": _grader("score", rows, None, release)}
    weights_by_test = [_weights(row.test_case) for row in rows]
    names_by_test = [{*named, *(row.named_scores or ())} for row, named in zip(rows, weights_by_test, strict=True)]
    for name in sorted(set().union(*names_by_test)):
        weights = {test_weights[name] for test_weights in weights_by_test if name in test_weights}
        if not all(name in names for names in names_by_test):
            log.left_out[_label(name)] = "only some of the tests have it"
        elif len(weights) > 1:
            log.left_out[_label(name)] = "promptfoo counts some tests more than others in it, by their assertions"
        else:
            log.graders[_label(name)] = _grader(f"named {name}", rows, name if weights else None, release)
    if prompt and (counts := prompt.metrics):
        for name in sorted(set(map(_label, counts.named_scores)) - log.graders.keys() - log.left_out.keys()):
            log.left_out[name] = "it is derived from totals, and no test has a score for it"
        total = counts.test_pass_count + counts.test_fail_count + counts.test_error_count
        sums: dict[str, tuple[float | None, float]] = {
            _label(name): (value, counts.named_score_weights.get(name) or counts.named_scores_count.get(name, total))
            for name, value in counts.named_scores.items()
        }
        sums |= {"pass": (counts.test_pass_count, total), "score": (counts.score, total)}
        log.totals = {name: parse_score(value / n) for name, (value, n) in sums.items() if n and value is not None}
    return log


def _affixes(row: Row) -> dict[str, Any]:
    return {name: text for name in AFFIXES if (text := row.test_case.options.get(name.lstrip("_")))}


def _weights(test: Test) -> dict[str, float]:
    """How much the test counts in each named metric. A name that is a template shows only in the scores."""
    weights: dict[str, float] = defaultdict(float)
    for check, _ in _checks(test.checks):
        if check.get("metric") and "{{" not in (name := str(check["metric"])):
            weights[name] += parse_score(check.get("weight", 1)) or 0
    return dict(weights)


def _label(name: str) -> str:
    return f"named.{name}" if name in ("pass", "score") else name


def _definition(provider: Provider, configured: Any) -> Any:
    label = provider.label or ""
    for entry in configured if isinstance(configured, list) else ():
        if isinstance(entry, dict) and entry.get("id") == provider.id and (entry.get("label") or "") == label:
            return entry
    return provider.id


def _samples(rows: list[Row], repeats: int | None, shared: dict[str, Any]) -> tuple[list[Sample], int]:
    """Repeats of a case are matched by content, since `testIdx` counts each as a test and `id` names the result."""
    references = [with_metadata(_reference(row.test_case), _metadata_read(row.test_case)) for row in rows]
    affixes = [{name: text for name, text in _affixes(row).items() if name not in shared} for row in rows]
    contents = [
        encode_value([row.test_case.vars | test_affixes, reference])
        for row, test_affixes, reference in zip(rows, affixes, references, strict=True)
    ]
    repeats = repeats if repeats and repeats > 0 else math.gcd(*Counter(contents).values())
    samples, seen = [], Counter[str]()
    for row, test_affixes, reference, content in zip(rows, affixes, references, contents, strict=True):
        duplicate, repeat = divmod(seen[content], repeats)
        seen[content] += 1

        failed = row.failure_reason == _ERROR
        if row.failure_reason is None:  # releases before `failureReason` leave an error ungraded
            failed = bool(row.error and not row.grading_result)
        scores = {_label(name): parse_score(score) for name, score in (row.named_scores or {}).items()}
        scores |= {"pass": float(row.success), "score": parse_score(row.score)}
        unjudged = any(map(_gave_no_verdict, _parts(row.grading_result)))
        samples.append(
            Sample(
                key=f"{duplicate} {content}",
                repeat=repeat,
                input=_variables(row) | test_affixes,
                reference=reference,
                metadata=row.test_case.metadata,
                output=row.response and row.response.output,
                trace=_trace(row),
                scores={} if failed or unjudged else scores,
                error=(row.error or "an error") if failed else None,
                measured=_measured(row),
            )
        )
    return samples, repeats


def _measured(row: Row) -> dict[str, float]:
    """A reply from promptfoo's cache measures nothing. It writes a cost of 0 where it knows no price."""
    if not row.response or row.response.cached:
        return {}
    usage = row.response.token_usage if isinstance(row.response.token_usage, dict) else {}
    seconds = row.latency_ms / 1000 if measured(seconds=row.latency_ms) else None
    tokens = {"input_tokens": usage.get("prompt"), "output_tokens": usage.get("completion")}
    return measured(seconds=seconds, cost=row.cost or None, **tokens)


def _variables(row: Row) -> dict[str, Any]:
    """The test's variables, without those that a run adds. One that names a file is replaced by the file's text."""
    variables = row.test_case.vars.items()
    return {name: row.vars.get(name, value) if str(value).startswith("file://") else value for name, value in variables}


def _metadata_read(test: Test) -> dict[str, Any]:
    """The test's metadata, if an assertion's code may read it."""
    code = (str(check.get("value")) for check, _ in _checks(test.checks) if str(check.get("type")).endswith(_CODE))
    return test.metadata if any("metadata" in source or source.startswith("file://") for source in code) else {}


def _trace(row: Row) -> str | None:
    kinds = {str(check.get("type")).removeprefix("not-") for check, _ in _checks(row.test_case.checks)}
    seen = {"latency": row.latency_ms, "cost": row.cost, "finish-reason": row.response and row.response.finish_reason}
    read = {kind: value for kind, value in seen.items() if kind in kinds}
    return short_hash(read) if read else None


def _reference(test: Test) -> Any:
    """A test's assertions are its reference. Their judges are left out, as part of the scorer."""
    check_depth(test.checks)

    def without_judge(check: dict[str, Any]) -> dict[str, Any]:
        fields = {key: value for key, value in check.items() if key not in ("provider", "rubricPrompt", "config")}
        fields |= clean_settings({"config": check["config"]}, of_model=False) if "config" in check else {}
        fields |= clean_settings({"value": check.get("value")}) if check.get("type") == "webhook" else {}
        return fields | ({"assert": [without_judge(inner) for inner in nested]} if (nested := _nested(check)) else {})

    checks = sorted(map(without_judge, test.checks), key=encode_value)  # their order changes no score
    rules = {key: test.options.get(key) for key in ("transform", "postprocess")}
    rules |= {"threshold": test.threshold, "scoring": test.assert_scoring_function}
    rules = {key: value for key, value in rules.items() if value is not None}
    if len(checks) == 1 and not rules and checks[0].keys() == {"type", "value"} and checks[0]["type"] == "equals":
        return checks[0]["value"] if isinstance(checks[0]["value"], str) else checks
    return {"assert": checks, **rules} if rules else checks


def _nested(check: dict[str, Any]) -> list[dict[str, Any]]:
    inner = check.get("assert")
    return [item for item in inner if isinstance(item, dict)] if isinstance(inner, list) else []


def _checks(checks: list[dict[str, Any]], names: tuple[str, ...] = ()) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Each assertion, those of sets too, with the named metrics that it counts towards."""
    for check in checks:
        metrics = [*names, *([str(check["metric"])] if check.get("metric") else [])]
        yield check, metrics
        yield from _checks(_nested(check), tuple(metrics))


def _parts(result: GradingResult | None) -> Iterator[GradingResult]:
    if result:
        yield result
        for part in result.component_results or ():
            yield from _parts(part)


def _gave_no_verdict(part: GradingResult) -> bool:
    if part.metadata and part.metadata.grader_error:
        return True
    uses_model = part.assertion and part.assertion.type.removeprefix("not-").startswith(_MODEL_CHECKS)
    return bool(uses_model and _NO_VERDICT.match(str(part.reason)))


def _grader(name: str, rows: list[Row], metric: str | None, release: str | None) -> Imported:
    """Judges are listed once each, however many tests use them, so that adding a test changes no scorer."""
    parts = (part for row in rows for part in _parts(row.grading_result))
    prompted = (part for part in parts if part.metadata and part.metadata.rendered_grading_prompt)
    shown = {part.assertion.type for part in prompted if part.assertion}
    judges: dict[str, dict[str, Any]] = {}
    unknown = {CODE}
    for test in (row.test_case for row in rows):
        for check, names in _checks(test.checks):
            kind = str(check.get("type")).removeprefix("not-")
            if not kind.startswith(_MODEL_CHECKS) or (metric is not None and metric not in names):
                continue
            judge = {key: check.get(key) or test.options.get(key) for key in ("provider", "rubricPrompt")}
            if _is_hidden(judge["provider"]):
                unknown.add(MODEL)
            if str(check.get("value")).startswith("file://"):  # the rubric
                unknown.add(PROMPT)
            elif kind.startswith(_PROMPTED) and not judge["rubricPrompt"] and release and check.get("type") in shown:
                judge["default_prompt_of"] = release
            elif kind.startswith(_PROMPTED) and _is_hidden(judge["rubricPrompt"]):
                unknown.add(PROMPT)
            judges.setdefault(encode_value(judge), judge)
    cleaned = (clean_settings(judge, of_model=False) for judge in judges.values())
    distinct = {encode_value(judge): judge for judge in cleaned}
    scorer = {"name": name, "judges": [distinct[key] for key in sorted(distinct)]}
    return Imported(tool=TOOL, scorer=clean_settings(scorer, of_model=False), unknown=sorted(unknown))


def _is_hidden(setting: Any) -> bool:
    named = setting.get("id", "text") if isinstance(setting, dict) and setting else setting
    return not named or str(named).startswith(("file://", "exec:", "python:"))
