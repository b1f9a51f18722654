"""Reads Inspect AI's logs: `.eval` archives and `.json`.

A hash of a sample's metadata is part of its reference under a custom scorer, or where there is no target. For
`model_graded_qa` and `_fact` it covers the keys that the template names. What a solver wrote there is left out.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.archives import opened_zip
from eval_pipeline.core.graders.kinds.imported import CODE, MODEL, PROMPT, SETTINGS, Imported
from eval_pipeline.features.importers import inspect_format
from eval_pipeline.features.importers.files import Archive, decode, read_json
from eval_pipeline.features.importers.inspect_format import Event, Header, LoggedSample, Output, Score, Scorer, Served
from eval_pipeline.features.importers.inspect_totals import Totals, score_number
from eval_pipeline.features.importers.log import (
    JUDGE_NAME,
    Log,
    Sample,
    measured,
    parse_time,
    short_hash,
    with_metadata,
)
from eval_pipeline.features.importers.settings import clean_settings

TOOL = "inspect"
_NO_VERDICT = "Grade not found in model output"  # which earlier releases score as wrong
_BUILTIN_JUDGES = ("model_graded_qa", "model_graded_fact")
_READ_ONLY_THE_TARGET = ("match", "includes", "pattern", "answer", "choice", "exact", "f1", "math")


def read_json_log(path: Path) -> list[Log]:
    log = read_json(path, Header)
    return [_LogReader(log).log(path, log.samples or [])]


def read_archive(path: Path) -> list[Log]:
    with opened_zip(path) as opened:
        archive = Archive(path, opened)
        # A run that was killed has only the journal.
        header = next((name for name in ("header.json", "_journal/start.json") if name in archive.members), None)
        if header is None:
            raise ValueError("it has no header.json")
        names = [name for name in archive.members if name.startswith("samples/") and name.endswith(".json")]
        log = decode(archive.read(header), Header)
        if "reductions.json" in archive.members:
            log.reductions = decode(archive.read("reductions.json"), list[inspect_format.Reduction])
        return [_LogReader(log).log(path, (decode(archive.read(name), LoggedSample) for name in names))]


class _LogReader:
    def __init__(self, header: Header) -> None:
        self._header, self._eval = header, header.eval
        self._totals = header.results.scores if header.results else []
        self._metrics: dict[str, tuple[str, str | None]] = {}  # its scorer, and its key where that gives a dict
        self._judges: dict[str, set[tuple[str, str]]] = defaultdict(set)  # the models that each scorer called
        self._prompted: set[str] = set()
        self._unreadable: set[str] = set()
        self._dataset_metadata: list[dict[str, Any]] = []  # each sample's metadata as the dataset gave it

    def log(self, path: Path, logged: Iterable[LoggedSample]) -> Log:
        spec, status = self._eval, self._header.status
        samples = [self._sample(sample) for sample in logged]
        if not samples:
            why = "It holds no samples, as when a run fails at its start or has --no-log-samples."
            return Log(path=path, tool=TOOL, task=spec.task, system=spec.model, samples=[], notes=[why])
        scored = {scorer for scorer, _ in self._metrics.values()}
        for name, scorer in self._declared().items():
            keys = list(scorer.metrics) if isinstance(scorer.metrics, dict) else [None]
            self._metrics |= {_metric(name, key): (name, key) for key in keys if name not in scored}
        numeric = {metric for sample in samples for metric, score in sample.scores.items() if score is not None}
        left_out = dict.fromkeys(sorted(self._unreadable - numeric), "its scores are not numbers")
        metrics = {name: parts for name, parts in self._metrics.items() if name not in left_out}
        self._add_metadata_to_references(samples)
        planned = spec.dataset.sample_ids if spec.dataset else None
        settings = {
            "model": spec.model,
            "base_url": spec.model_base_url,
            "model_args": spec.model_args,
            "config": self._header.plan.get("config") or spec.model_generate_config,
            "solvers": self._header.plan.get("steps"),
        }
        log = Log(
            path=path,
            tool=TOOL,
            task=spec.task.rpartition("/")[2],
            system=spec.model.rpartition("/")[2],
            settings=clean_settings(settings),
            context=clean_settings({"task_args": spec.task_args, "packages": spec.packages}),
            time=parse_time(spec.created),
            samples=samples,
            repeats=max((spec.config and spec.config.epochs) or 1, *(sample.repeat + 1 for sample in samples)),
            absent=len(set(map(str, planned or ())) - {sample.key for sample in samples}),
            limited=bool(spec.config and (spec.config.limit or spec.config.sample_id)),
            left_out=left_out,
            notes=[] if status == "success" else [f"The run did not finish: its status is '{status}'."],
        )
        totals = Totals(self._header, log)
        for name, parts in metrics.items():
            totals.add(name, *parts, self._grader(*parts))
        return log

    def _add_metadata_to_references(self, samples: list[Sample]) -> None:
        """A scorer is handed the sample's metadata, and may take accepted answers or tests from it."""
        declared = self._declared()
        scorers = [declared.get(name) or Scorer(name) for name in {name for name, _ in self._metrics.values()}]
        keys = [_metadata_read_by(scorer) for scorer in scorers]
        named = {key for scorer_keys in keys for key in scorer_keys or ()}
        for sample, given in zip(samples, self._dataset_metadata, strict=True):
            read = given if None in keys or not sample.reference else {key: given[key] for key in named & given.keys()}
            sample.reference = with_metadata(sample.reference, read)

    def _sample(self, sample: LoggedSample) -> Sample:
        def text(content: str | list[dict[str, Any]]) -> Any:
            """Images stay as the hashes that the log knows them by."""
            if isinstance(content, str):
                attached = content.startswith("attachment://")
                return sample.attachments.get(content.removeprefix("attachment://"), content) if attached else content
            parts: list[Any] = [text(str(part["text"])) if "text" in part else part for part in content]
            return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts

        prompt: Any
        if isinstance(sample.input, str):
            prompt = text(sample.input)
        else:
            prompt = [{"role": message.role, "content": text(message.content)} for message in sample.input]
        output = sample.output or Output()
        reply = output.completion or (output.choices[0].message.content if output.choices else "")
        replies = [message for message in sample.messages if message.role in ("assistant", "tool")]
        took_steps = len(replies) > 1 or any(message.tool_calls for message in replies)
        steps = (
            [text(message.content), [[call.function, call.arguments] for call in message.tool_calls or ()]]
            for message in replies
        )
        events = sample.transcript.events if sample.transcript else sample.events
        self._note_judges(events)
        self._dataset_metadata.append(_dataset_metadata(sample.metadata, events) if sample.metadata else {})
        return Sample(
            key=str(sample.id),
            id=str(sample.id),
            repeat=sample.epoch - 1,
            input={"ask": prompt, "choices": sample.choices} if sample.choices else prompt,
            reference=sample.target,
            metadata=sample.metadata or {},
            output=text(reply if isinstance(reply, str) else [part for part in reply if "text" in part]),
            trace=short_hash(list(steps)) if took_steps else None,
            messages=_conversation(sample, text) if took_steps else None,
            scores=self._scores(sample.scores or {}),
            error=sample.error.message if sample.error else None,
            measured=_measured(events),
        )

    def _scores(self, logged: dict[str, Score]) -> dict[str, float | None]:
        scores = {}
        for scorer, score in logged.items():
            if score.metadata and score.metadata.grading:
                self._prompted.add(scorer)
            if score.value is None:
                continue
            verdict = None if str(score.explanation).startswith(_NO_VERDICT) else score.value
            for key, value in verdict.items() if isinstance(verdict, dict) else [(None, verdict)]:
                metric = _metric(scorer, key)
                self._metrics[metric] = scorer, key
                scores[metric] = score_number(value)
                if scores[metric] is None and value is not None:
                    self._unreadable.add(metric)
        return scores

    def _note_judges(self, events: list[Event]) -> None:
        """A model that is called while a scorer runs is a judge, whatever the scorer is called."""
        scorer = None
        for event in events:
            if event.type == "scorer":
                scorer = None if event.action == "end" else event
            elif scorer and event.event == "span_end" and event.id == scorer.id:
                scorer = None
            elif scorer and event.event == "model":
                served = event.output.model if isinstance(event.output, Served) else ""
                self._judges[str(scorer.name)].add((str(event.model), served))

    def _declared(self) -> dict[str, Scorer]:
        """The scorers, by the names that samples use: Inspect numbers a scorer that is used twice."""
        scorers: dict[str, Scorer] = {}
        for scorer in self._eval.scorers or []:
            name = base = scorer.name.rpartition("/")[2]
            for count in range(1, len(scorers) + 1):
                name = f"{base}{count}" if name in scorers else name
            scorers[name] = scorer
        from_totals = (Scorer(total.scorer or total.name, total.params) for total in self._totals)
        return scorers or {scorer.name: scorer for scorer in from_totals}

    def _grader(self, name: str, key: str | None) -> Imported:
        declared = self._declared().get(name)
        kind, options = (declared.name, declared.options or {}) if declared else (name, {})
        scorer = {"name": kind, "key": key, "options": options, "task_version": self._eval.task_version or None}
        unknown = [CODE if declared else SETTINGS]
        called = self._judges.get(name)
        if called or name in self._prompted or JUDGE_NAME.search(kind):
            role = (self._eval.model_roles or {}).get(str(options.get("model_role", "grader")))
            models = sorted({model for pair in called or () for model in pair if model})
            scorer["model"] = {"called": models, "role": None if options.get("model") else role}
            unknown += [] if models or role or options.get("model") else [MODEL]
            # A template without a placeholder is the name of a file.
            template, release = str(options.get("template") or ""), self._eval.packages.get("inspect_ai")
            is_builtin = kind.rpartition("/")[2] in _BUILTIN_JUDGES
            prompt_known = "{" in template if template else release and name in self._prompted
            if not (is_builtin and prompt_known):
                unknown.append(PROMPT)
            elif not (template and options.get("instructions")):
                scorer["default_prompt_of"] = release
        return Imported(tool=TOOL, scorer=clean_settings(scorer, of_model=False), unknown=unknown)


def _conversation(sample: LoggedSample, text: Callable[[Any], Any]) -> list[dict[str, Any]]:
    """The sample's messages in OpenAI's form. Replies that came with the input are not the system's, and left out."""
    messages = []
    for message in sample.messages:
        if message.source == "input" and message.role in ("assistant", "tool"):
            continue
        content = message.content
        if not isinstance(content, str):  # a picture's data would only fill the recording
            kept = (part for part in content if part.get("type") != "reasoning")
            content = [part if "text" in part else {"text": f"[{part.get('type')}]"} for part in kept]
        converted = {"role": message.role, "content": text(content)}
        if error := message.error:
            converted["content"] = f"Error: {error if isinstance(error, str) else error.message}"
        if message.role == "tool":
            converted["tool_call_id"] = message.tool_call_id
        for call in message.tool_calls or ():
            function = {"name": call.function, "arguments": cells.encode_value(call.arguments or {})}
            converted.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        messages.append(converted)
    return messages


def _metadata_read_by(scorer: Scorer) -> set[str] | None:
    """The metadata keys that the scorer reads, or None if it could read any."""
    kind, options = scorer.name.removeprefix("inspect_ai/"), scorer.options or {}
    template = str(options.get("template") or "{}")  # one without a placeholder is the name of a file
    if kind in _BUILTIN_JUDGES and "{" in template:
        return set(re.findall(r"\{(\w+)", template)) - {"question", "answer", "criterion", "instructions"}
    return set() if kind in _READ_ONLY_THE_TARGET else None


def _dataset_metadata(final: dict[str, Any], events: list[Event]) -> dict[str, Any]:
    """A sample's metadata as the dataset gave it, without what the run wrote into it."""
    initial = next((event.sample.metadata for event in events if event.sample), None) or {}
    paths = (change.path.split("/") for event in events if event.event == "state" for change in event.changes)
    keys = (path[2] for path in paths if path[1:2] == ["metadata"] and path[2:])
    written = {key.replace("~1", "/").replace("~0", "~") for key in keys}  # JSON Pointer's escapes
    unchanged = {key: value for key, value in final.items() if key not in written and (key in initial or not initial)}
    return initial | unchanged


def _metric(scorer: str, key: str | None) -> str:
    return scorer if key is None else f"{scorer}.{key}"


def _measured(events: list[Event]) -> dict[str, float]:
    """The sums over the model calls before scoring began, since a sample's own totals include its judges."""
    sums: dict[str, float] | None = None
    for event in events:
        if event.type == "scorer":
            break
        if event.event == "model" and isinstance(event.output, Served) and not event.error:
            usage = event.output.usage if isinstance(event.output.usage, dict) else {}
            read, written = usage.get("input_tokens_cache_read") or 0, usage.get("input_tokens_cache_write") or 0
            fresh: Any = usage.get("input_tokens")
            figures = measured(
                seconds=event.output.time,
                cost=usage.get("total_cost"),
                input_tokens=read + written + fresh if type(read) is type(written) is type(fresh) is int else None,
                output_tokens=usage.get("output_tokens"),
            )
            if event.cache == "read":
                return {}
            sums = figures if sums is None else {name: sums[name] + figures[name] for name in sums if name in figures}
    return sums or {}
