"""Inspect AI's logs: `.eval` archives and `.json`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from eval_pipeline.contracts.graders import Imported
from eval_pipeline.importers.files import Archive, decode, read_json
from eval_pipeline.importers.logs import JUDGE_NAME, Log, Sample, Stated, moment, number
from eval_pipeline.importers.settings import cleaned
from eval_pipeline.importers.unknowns import CODE, MODEL, PROMPT, SETTINGS
from eval_pipeline.records.archives import opened_zip

TOOL = "inspect"
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_NO_VERDICT = "Grade not found in model output"  # which earlier releases score as wrong
_OWN_JUDGES = ("model_graded_qa", "model_graded_fact")


class _Scorer(Struct):
    name: str
    options: dict[str, Any] | None = None
    metrics: Any = None


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None


class _Config(Struct):
    epochs: int | None = None
    limit: Any = None
    sample_id: Any = None


class _Eval(Struct):
    task: str
    model: str
    created: str = ""
    task_version: int | str = 0
    task_args: dict[str, Any] = {}
    dataset: _Dataset | None = None
    config: _Config | None = None
    model_args: dict[str, Any] = {}
    model_base_url: str | None = None
    model_generate_config: dict[str, Any] = {}
    model_roles: dict[str, Any] | None = None
    packages: dict[str, str] = {}
    scorers: list[_Scorer] | None = None


class _Metric(Struct):
    value: Any = None


class _Total(Struct):
    name: str
    scorer: str = ""
    reducer: str | None = None
    params: dict[str, Any] = {}
    metrics: dict[str, _Metric] = {}


class _Results(Struct):
    scores: list[_Total] = []


class _Message(Struct, gc=False):
    role: str = ""
    content: str | list[dict[str, Any]] = ""


class _Choice(Struct, gc=False):
    message: _Message


class _Output(Struct, gc=False):
    choices: list[_Choice] = []
    completion: str = ""


class _Served(Struct, gc=False):
    model: str = ""


class _Event(Struct, gc=False):
    event: str = ""
    type: Any = None
    name: Any = None
    id: Any = None
    action: Any = None
    model: Any = None
    output: _Served | str | list[Any] | float | bool | None = None


class _Transcript(Struct, gc=False):
    events: list[_Event] = []


class _Grading(Struct, gc=False):
    grading: Any = None


class _Score(Struct, gc=False):
    value: Any = None
    explanation: Any = None
    metadata: _Grading | None = None


class _Error(Struct, gc=False):
    message: str = ""


class _Sample(Struct, gc=False):
    id: int | str
    input: str | list[_Message]
    epoch: int = 1
    choices: list[str] | None = None
    target: str | list[str] = ""
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Any] | None = None
    error: _Error | None = None
    events: list[_Event] = []
    transcript: _Transcript | None = None  # where early releases kept the events
    attachments: dict[str, str] = {}


class _Log(Struct):
    eval: _Eval
    status: str = "started"
    plan: dict[str, Any] = {}
    results: _Results | None = None
    samples: list[_Sample] | None = None


def read_plain(path: Path) -> list[Log]:
    log = read_json(path, _Log)
    return [_Reading(log).log(path, log.samples or [])]


def read_archive(path: Path) -> list[Log]:
    with opened_zip(path) as opened:
        archive = Archive(path, opened)
        # A run that was killed has only the journal.
        header = next((name for name in ("header.json", "_journal/start.json") if name in archive.members), None)
        if header is None:
            raise ValueError("it has no header.json")
        names = [name for name in archive.members if name.startswith("samples/") and name.endswith(".json")]
        reading = _Reading(decode(archive.read(header), _Log))
        return [reading.log(path, (decode(archive.read(name), _Sample) for name in names))]


class _Reading:
    def __init__(self, header: _Log) -> None:
        self._header, self._eval = header, header.eval
        self._totals = header.results.scores if header.results else []
        self._metrics: dict[str, tuple[str, str | None]] = {}  # its scorer, and its key where that gives a dict
        self._judges: dict[str, set[tuple[str, str]]] = defaultdict(set)  # the models that each scorer called
        self._prompted: set[str] = set()
        self._unreadable: set[str] = set()

    def log(self, path: Path, logged: Iterable[_Sample]) -> Log:
        spec, status = self._eval, self._header.status
        samples = [self._sample(sample) for sample in logged]
        if not samples:
            why = "It holds no samples, as when a run fails at its start or has --no-log-samples."
            return Log(path=path, tool=TOOL, task=spec.task, system=spec.model, samples=[], graders={}, notes=[why])
        scored = {scorer for scorer, _ in self._metrics.values()}
        for name, scorer in self._declared().items():
            keys = list(scorer.metrics) if isinstance(scorer.metrics, dict) else [None]
            self._metrics |= {_metric(name, key): (name, key) for key in keys if name not in scored}
        numeric = {metric for sample in samples for metric, score in sample.scores.items() if score is not None}
        left_out = dict.fromkeys(sorted(self._unreadable - numeric), "its scores are not numbers")
        metrics = {name: parts for name, parts in self._metrics.items() if name not in left_out}
        planned = spec.dataset.sample_ids if spec.dataset else None
        settings = {
            "model": spec.model,
            "base_url": spec.model_base_url,
            "model_args": spec.model_args,
            "config": self._header.plan.get("config") or spec.model_generate_config,
            "solvers": self._header.plan.get("steps"),
        }
        return Log(
            path=path,
            tool=TOOL,
            task=spec.task.rpartition("/")[2],
            system=spec.model.rpartition("/")[2],
            settings=cleaned(settings),
            context=cleaned({"task_args": spec.task_args, "packages": spec.packages}),
            time=moment(spec.created),
            samples=samples,
            repeats=max((spec.config and spec.config.epochs) or 1, *(sample.repeat + 1 for sample in samples)),
            absent=len(set(map(str, planned or ())) - {sample.key for sample in samples}),
            limited=bool(spec.config and (spec.config.limit or spec.config.sample_id)),
            graders={name: self._grader(*parts) for name, parts in metrics.items()},
            totals={name: total for name, parts in metrics.items() if (total := self._total(*parts))},
            left_out=left_out,
            notes=[] if status == "success" else [f"The run did not finish: its status is '{status}'."],
        )

    def _sample(self, sample: _Sample) -> Sample:
        def text(content: str | list[dict[str, Any]]) -> Any:
            """Images stay as the hashes that the log knows them by."""
            if isinstance(content, str):
                attached = content.startswith("attachment://")
                return sample.attachments.get(content.removeprefix("attachment://"), content) if attached else content
            parts: list[Any] = [text(str(part["text"])) if "text" in part else part for part in content]
            return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts

        given: Any = sample.input
        given = text(given) if isinstance(given, str) else [{"role": m.role, "content": text(m.content)} for m in given]
        output = sample.output or _Output()
        said = output.completion or (output.choices[0].message.content if output.choices else "")
        self._note_judges(sample.transcript.events if sample.transcript else sample.events)
        return Sample(
            key=str(sample.id),
            id=str(sample.id),
            repeat=sample.epoch - 1,
            input={"ask": given, "choices": sample.choices} if sample.choices else given,
            reference=sample.target,
            metadata=sample.metadata or {},
            output=text(said if isinstance(said, str) else [part for part in said if "text" in part]),
            scores=self._scores(sample.scores or {}),
            error=sample.error.message if sample.error else None,
        )

    def _scores(self, logged: dict[str, _Score]) -> dict[str, float | None]:
        scores = {}
        for scorer, score in logged.items():
            if score.metadata and score.metadata.grading:
                self._prompted.add(scorer)
            if score.value is None:
                continue
            given = None if str(score.explanation).startswith(_NO_VERDICT) else score.value
            for key, value in given.items() if isinstance(given, dict) else [(None, given)]:
                metric = _metric(scorer, key)
                self._metrics[metric] = scorer, key
                scores[metric] = _LETTERS[value] if isinstance(value, str) and value in _LETTERS else number(value)
                if scores[metric] is None and value is not None:
                    self._unreadable.add(metric)
        return scores

    def _note_judges(self, events: list[_Event]) -> None:
        """A model that is called while a scorer runs is a judge, whatever the scorer is called."""
        scorer = None
        for event in events:
            if event.type == "scorer":
                scorer = None if event.action == "end" else event
            elif scorer and event.event == "span_end" and event.id == scorer.id:
                scorer = None
            elif scorer and event.event == "model":
                served = event.output.model if isinstance(event.output, _Served) else ""
                self._judges[str(scorer.name)].add((str(event.model), served))

    def _declared(self) -> dict[str, _Scorer]:
        """By the names that samples use: Inspect numbers a scorer that is used twice."""
        found: dict[str, _Scorer] = {}
        for scorer in self._eval.scorers or []:
            name = base = scorer.name.rpartition("/")[2]
            for count in range(1, len(found) + 1):
                name = f"{base}{count}" if name in found else name
            found[name] = scorer
        return found or {t.scorer or t.name: _Scorer(t.scorer or t.name, t.params) for t in self._totals}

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
            own = kind.rpartition("/")[2] in _OWN_JUDGES
            if not own or ("{" not in template if template else not (release and name in self._prompted)):
                unknown.append(PROMPT)
            elif not (template and options.get("instructions")):
                scorer["default_prompt_of"] = release
        return Imported(tool=TOOL, scorer=cleaned(scorer, of_model=False), unknown=unknown)

    def _total(self, scorer: str, key: str | None) -> Stated | None:
        totals = [t for t in self._totals if (t.scorer or t.name, t.name) == (scorer, key or scorer)]
        for total in sorted(totals, key=lambda total: total.reducer not in (None, "mean")):
            rule = None if total.reducer in (None, "mean") else f"reduces epochs by {total.reducer}"
            for name in ("accuracy", "mean"):
                if name in total.metrics:
                    return Stated(number(total.metrics[name].value), rule)
        other = next(((name, one) for total in totals for name, one in total.metrics.items()), None)
        return Stated(number(other[1].value), f"gives the figure '{other[0]}'") if other else None


def _metric(scorer: str, key: str | None) -> str:
    return scorer if key is None else f"{scorer}.{key}"
