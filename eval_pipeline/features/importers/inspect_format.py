"""The parts of an Inspect AI log that are read. Other fields are skipped while parsing."""

from typing import Any

from msgspec import Struct


class Scorer(Struct):
    name: str
    options: dict[str, Any] | None = None
    metrics: Any = None


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None


class _Config(Struct):
    epochs: int | None = None
    epochs_reducer: list[str] | None = None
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
    scorers: list[Scorer] | None = None


class _Metric(Struct):
    value: Any = None
    params: dict[str, Any] = {}


class Total(Struct):
    name: str
    scorer: str = ""
    reducer: str | None = None
    params: dict[str, Any] = {}
    metrics: dict[str, _Metric] = {}


class _Reduced(Struct, gc=False):
    sample_id: int | str | None = None
    value: Any = None


class Reduction(Struct):
    scorer: str = ""
    reducer: str | None = None
    samples: list[_Reduced] = []


class _Results(Struct):
    scores: list[Total] = []
    sample_reductions: list[Reduction] | None = None  # where early releases kept the reductions


class _Call(Struct, gc=False):
    function: Any = None
    arguments: Any = None
    id: Any = None


class _Error(Struct, gc=False):
    message: str = ""


class _Message(Struct, gc=False):
    role: str = ""
    content: str | list[dict[str, Any]] = ""
    tool_calls: list[_Call] | None = None
    tool_call_id: Any = None
    error: _Error | str | None = None
    source: Any = None


class _Choice(Struct, gc=False):
    message: _Message


class Output(Struct, gc=False):
    choices: list[_Choice] = []
    completion: str = ""


class Served(Struct, gc=False):
    model: str = ""
    usage: Any = None
    time: Any = None  # of the request that succeeded


class _Initial(Struct, gc=False):
    metadata: dict[str, Any] | None = None


class _Change(Struct, gc=False):
    path: str = ""


class Event(Struct, gc=False):
    event: str = ""
    type: Any = None
    name: Any = None
    id: Any = None
    action: Any = None
    model: Any = None
    cache: Any = None
    error: Any = None
    output: Served | str | list[Any] | float | bool | None = None
    sample: _Initial | None = None
    changes: tuple[_Change, ...] = ()


class _Transcript(Struct, gc=False):
    events: list[Event] = []


class _Grading(Struct, gc=False):
    grading: Any = None


class Score(Struct, gc=False):
    value: Any = None
    explanation: Any = None
    metadata: _Grading | None = None


class LoggedSample(Struct, gc=False):
    id: int | str
    input: str | list[_Message]
    epoch: int = 1
    choices: list[str] | None = None
    target: str | list[str] = ""
    messages: tuple[_Message, ...] = ()
    output: Output | None = None
    scores: dict[str, Score] | None = None
    metadata: dict[str, Any] | None = None
    error: _Error | None = None
    events: list[Event] = []
    transcript: _Transcript | None = None  # where early releases kept the events
    attachments: dict[str, str] = {}


class Header(Struct):
    eval: _Eval
    status: str = "started"
    plan: dict[str, Any] = {}
    results: _Results | None = None
    samples: list[LoggedSample] | None = None
    reductions: list[Reduction] | None = None
