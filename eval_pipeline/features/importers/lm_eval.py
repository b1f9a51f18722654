"""Reads lm-evaluation-harness logs: a `samples_*.jsonl` per task, and one `results_*.json` beside them.

A case's input is the fields that the prompt shows. Its reference is the target and the fields that `process_results`
names, or every field if that passes the document on.
"""

import glob
import re
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.graders.kinds.imported import CODE, MODEL, PROMPT, SETTINGS, Imported
from eval_pipeline.features.importers.files import parsing, read_json, read_lines
from eval_pipeline.features.importers.log import JUDGE_NAME, Log, Sample, parse_score, parse_time, same_total
from eval_pipeline.features.importers.settings import clean_settings

TOOL = "lm-eval"
_SAMPLES = re.compile(r"samples_(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.-]+))?")
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_NOT_METRICS |= {"doc_hash", "prompt_hash", "target_hash"}
_COMMENTS = re.compile(r'""".*?"""|#[^\n]*', re.DOTALL)
_CALLS_A_MODEL = re.compile(r"^[^#\n]*(judge|openai|anthropic|litellm)", re.IGNORECASE | re.MULTILINE)
# Metrics that log a number per document and yet are no mean of them. The others of that kind log lists.
_NO_MEAN_BY_DEFAULT = ("perplexity", "bypass")
_PROMPTING = ("description", "doc_to_text", "doc_to_choice", "num_fewshot", "generation_kwargs", "repeats")


class _Filter(Struct):
    name: str
    filter: Any = None


class _Task(Struct):
    description: Any = None
    doc_to_text: Any = None
    doc_to_choice: Any = None
    num_fewshot: Any = None
    generation_kwargs: Any = None
    repeats: Any = None
    output_type: Any = None
    process_results: Any = None
    metric_list: list[dict[str, Any]] | None = None
    filter_list: list[_Filter] | None = None


class _Count(Struct):
    effective: int = 0


class Results(Struct, rename={"counts": "n-samples"}):
    results: dict[str, dict[str, Any]] = {}
    configs: dict[str, _Task] = {}
    group_subtasks: dict[str, list[str]] = {}
    versions: dict[str, Any] = {}
    higher_is_better: dict[str, dict[str, Any] | None] = {}
    counts: dict[str, _Count] = {}
    config: dict[str, Any] = {}
    model_name: str | None = None
    date: Any = None
    git_hash: Any = None
    lm_eval_version: Any = None
    system_instruction: Any = None
    chat_template_sha: Any = None


class _Row(Struct, gc=False):
    doc_id: int | str
    doc: dict[str, Any]
    target: Any = None
    resps: list[Any] = []
    filter: str | None = None
    metrics: list[str] | None = None


def samples_beside(results: Path) -> list[Path]:
    stamp = glob.escape(results.stem.removeprefix("results").removeprefix("_"))
    return sorted(results.parent.glob(f"samples_*{stamp}.jsonl"))


def _results_beside(path: Path, stamp: str | None) -> tuple[Path | None, Results]:
    named = [path.with_name(f"results_{stamp}.json"), path.with_name("results.json")]
    # `--output_path NAME.json` writes NAME_STAMP.json.
    named += sorted(path.parent.glob(f"*_{stamp}.json")) if stamp else []
    for file in filter(Path.is_file, named):
        with parsing(file):
            return file, read_json(file, Results)
    return None, Results()


def read(path: Path) -> list[Log]:
    named = _SAMPLES.fullmatch(path.stem)
    name, stamp = named.groups() if named else ("", None)
    results_file, results = _results_beside(path, stamp)
    if name not in results.configs and len(results.configs) == 1 and not named:
        (name,) = results.configs
    task = results.configs.get(name)
    samples, metrics, unreadable = _samples(path, task or _Task())
    settings = _settings(results, task or _Task())
    log = Log(
        path=path,
        tool=TOOL,
        task=name,
        system=(results.model_name or _model_in(settings) or path.resolve().parent.name).rpartition("/")[2],
        settings=settings,
        context=clean_settings({"git_hash": results.git_hash, "lm_eval_version": results.lm_eval_version}),
        time=parse_time(results.date),
        samples=samples,
        absent=max(results.counts.get(name, _Count()).effective - len(samples), 0),
        limited=bool(results.config.get("limit")),
        results=results_file,
    )
    if task is None:
        log.notes.append("Its results file is not beside it, so its model and settings are unknown. Put it there.")
    for label, (metric, filter_name) in metrics.items():
        entry = next((entry for entry in (task and task.metric_list) or [] if entry.get("metric") == metric), {})
        total = parse_score(results.results.get(name, {}).get(f"{metric},{filter_name}"))
        scores = [score for sample in samples if (score := sample.scores.get(label)) is not None]
        checkable = total is not None and bool(scores) and not log.absent
        if (aggregation := entry.get("aggregation")) is None and not checkable:
            aggregation = "its own" if metric in _NO_MEAN_BY_DEFAULT else "mean"
        equals_mean = total is not None and scores and same_total(fmean(scores), total)
        averaged = aggregation in ("mean", "nanmean") or equals_mean
        if (label in unreadable and not scores) or not averaged:
            figure = "" if total is None else f" ({total:g})"
            log.left_out[label] = f"its total{figure} is no mean of a number per case"
            continue
        log.graders[label] = _grader(results, name, entry or {"metric": metric}, filter_name)
        log.totals[label] = total
    return [log]


def total_key(results: Results, task: str, label: str) -> str:
    """The key, `METRIC,FILTER`, under which the results hold a metric's total."""
    keys = results.results.get(task, {})
    return next((key for key in keys if _label(*key.rpartition(",")[::2]) == label), "")


def _label(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" else f"{metric}.{filter_name}"


def _samples(path: Path, task: _Task) -> tuple[list[Sample], dict[str, tuple[str, str]], set[str]]:
    """A sample per document, the metric and filter behind each label, and the labels that are not numbers."""
    filters = [step.name for step in task.filter_list or []] or ["none"]
    # The prompt belongs to the system, since it holds the chat template and the examples. The case's input is the
    # fields of the document that the prompt shows.
    prompt_fields = _fields(task.doc_to_text) | _fields(task.doc_to_choice)
    scorer_fields = _fields(task.process_results)
    reads_all = _may_read_any_field(task.process_results)
    samples: dict[str, Sample] = {}
    metrics: dict[str, tuple[str, str]] = {}
    seen, unreadable = Counter[str](), set()
    for line in read_lines(path, dict[str, Any]):
        row = msgspec.convert(line, _Row)
        key, doc = str(row.doc_id), row.doc
        if key not in samples:
            asked = {name: value for name, value in doc.items() if name in prompt_fields} or doc
            rest = {name: value for name, value in doc.items() if name not in asked}
            used = {name: value for name, value in rest.items() if name in scorer_fields or reads_all}
            samples[key] = Sample(
                key=key,
                input=asked,
                reference={"answer": row.target, "doc": used} if used else row.target,
                metadata={name: value for name, value in rest.items() if name not in used},
                output=_unwrapped(row.resps),
            )
        # Early releases do not name the filter, and write the rows of one after those of another.
        filter_name = row.filter or (filters[seen[key]] if seen[key] < len(filters) else f"filter-{seen[key] + 1}")
        seen[key] += 1
        for metric in [name for name in line if name not in _NOT_METRICS] if row.metrics is None else row.metrics:
            label, value = _label(metric, filter_name), line.get(metric)
            if label in samples[key].scores:
                raise ValueError(f"the document {key} has '{label}' twice")
            metrics[label], samples[key].scores[label] = (metric, filter_name), parse_score(value)
            if isinstance(value, list | dict):
                unreadable.add(label)
    return list(samples.values()), metrics, unreadable


def _fields(setting: Any) -> set[str]:
    """The names that a setting could look up in a document. It is a field's name, a template or Python."""
    text = str(setting)
    code = text if text.startswith("def ") else " ".join(tag.partition("}")[0] for tag in re.split(r"\{[{%]", text)[1:])
    return {text, *re.findall(r"\w+", code), *re.findall(r"\[[\"']([^\"'\[]+)[\"']\]", code)}


def _may_read_any_field(code: Any) -> bool:
    """Whether a function does more with the document than look up fields by name, and so could read any of them."""
    if not (head := re.match(r"def \w+\(\s*(\w+)", str(code))):
        return False
    body = _COMMENTS.sub("", code[head.end() :])
    return bool(re.search(rf"(?<![\w.]){head[1]}\b(?!\[[\"']|\.get\([\"']|=[^=])", body))


def _unwrapped(value: Any) -> Any:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


def _settings(results: Results, task: _Task) -> dict[str, Any]:
    config = results.config
    arguments = config.get("model_args")
    if isinstance(arguments, str):
        arguments = {key.strip(): value for key, _, value in (pair.partition("=") for pair in arguments.split(","))}
    return clean_settings(
        {key: config.get(key) for key in ("model", "model_sha", "gen_kwargs", "fewshot_seed")}
        | {key: getattr(task, key) for key in _PROMPTING}
        | {"model_args": arguments, "system": results.system_instruction, "chat_template": results.chat_template_sha}
    )


def _model_in(settings: dict[str, Any]) -> str:
    arguments = settings.get("model_args")
    return str(arguments.get("pretrained") or arguments.get("model") or "") if isinstance(arguments, dict) else ""


def _grader(results: Results, name: str, entry: dict[str, Any], filter_name: str) -> GraderSpec:
    task, metric = results.configs.get(name), str(entry["metric"])
    scorer = {key: value for key, value in entry.items() if key not in ("aggregation", "higher_is_better")}
    scorer["filter"] = filter_name
    if task:
        definitions = (step.filter for step in task.filter_list or [] if step.name == filter_name)
        scorer["filter"] = next(definitions, filter_name)
        scorer |= {"output_type": task.output_type, "process_results": task.process_results}
        scorer["task_version"] = results.versions.get(name)
    judged = JUDGE_NAME.search(metric) or _CALLS_A_MODEL.search(str(scorer.get("process_results")))
    higher = (results.higher_is_better.get(name) or {}).get(metric, entry.get("higher_is_better"))
    return Imported(
        tool=TOOL,
        scorer=clean_settings(scorer, of_model=False),
        unknown=[CODE if task else SETTINGS, *([MODEL, PROMPT] if judged else [])],
        better="lower" if higher is False else "higher",
    )
