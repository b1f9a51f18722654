"""The interface of a kind of system.

`SystemSpec` is its entry in systems.yaml, `System` is that entry loaded, and `Generation` makes its calls for the
outputs that a draw lacks. Each reply goes to the journal as it arrives.
"""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_value
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.common.settings import Settings
from eval_pipeline.core.contracts import source_files as sources
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.store.ledger import Append
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.dialogue import Dialogue
from eval_pipeline.core.systems.outputs import Reasons
from eval_pipeline.core.tables.reader import Table

if TYPE_CHECKING:
    from eval_pipeline.core.calls.callers import Caller
    from eval_pipeline.core.calls.http.client import EndpointClient
    from eval_pipeline.core.calls.http.limits import Limits

Arrival = tuple[int, str | None]  # a slot, and its output unless the call failed


@dataclass(frozen=True)
class Assignment:
    """The outputs that the runner wants of a system, with all that it takes to make them."""

    contract: Contract
    slots: Indices
    draw: Draw
    stored: pa.Table  # the draw's outputs so far
    is_vouched: bool  # someone has said that today's system is the one that made them
    store: Store
    meter: Meter
    clients: dict[str, "EndpointClient"]  # by system, so that a stop holds for the whole command
    limits: dict[str | None, "Limits"]  # by host, which the command's systems share
    is_probe: bool = False  # the replies only show which model answers, and are not stored

    def appending(self) -> AbstractContextManager[Append]:
        return nullcontext(lambda rows: None) if self.is_probe else self.store.outputs(self.draw).appending()


class Generation(ABC):
    """The calls for one assignment. A job is a position in its `slots`, and may take any number of calls."""

    def __init__(self, assignment: Assignment, append: Append) -> None:
        cases, self._runner = assignment.contract.cases, assignment.contract.spec.runner
        self._append, self._meter = append, assignment.meter
        places = assignment.slots // self._runner.repeats
        self._slots: list[int] = assignment.slots.tolist()
        self._inputs, self._case_files = cases.input.take(places), assignment.contract.case_files
        self._ids, self._hashes = (
            cases.id.take(places).to_pylist(),
            assignment.contract.output_keys.take(places).to_pylist(),
        )
        self._arrivals: deque[Arrival] = deque()
        self._models: set[str] = set()
        self.reasons: Reasons = defaultdict(list)
        self.other_model: str | None = None  # the model that answered, if it did not make the stored outputs

    @abstractmethod
    def run(self) -> Generator[list[Arrival]]:
        """Make the calls, and yield now and then what has arrived."""

    def _key(self, job: int) -> tuple[str, str, int]:
        """The cells that its stored rows begin with."""
        return self._ids[job], self._hashes[job], self._slots[job] % self._runner.repeats

    def _row(self, job: int, output: str | None, *rest: object, gradable: bool = True) -> tuple[object, ...]:
        """Note the job's arrival, and return its row for the journal."""
        self._arrivals.append((self._slots[job], output if gradable else None))
        return *self._key(job), output, *rest

    def _answer_row(self, job: int, answer: Answer, secrets: Secrets) -> tuple[object, ...]:
        output = secrets.from_answer(cells.encode_value(answer.value))
        return self._row(job, output, None, *answer_cells(answer, secrets))

    def _expect_models(self, system: "System", assignment: Assignment, *more: pa.Table) -> None:
        """Unless someone vouches for an endpoint, a reply from another model than before is from another system."""
        if system.endpoint and not (assignment.is_vouched or system.spec.revision):
            for stored in (assignment.stored, *more):
                self._models.update(stored["served_model"].unique().drop_null().to_pylist())

    def _require_same_model(self, answer: Answer) -> None:
        if self._models and answer.model not in self._models:
            self.other_model = answer.model or "an unnamed model"
            raise CallError(
                "fatal",
                f"the endpoint now serves {answer.model}, and the stored outputs are from "
                f"{', '.join(sorted(self._models))}. Use `run --fresh`, or vouch for it with --same-system.",
            )

    def _leave_unscored(self, job: int, reason: str) -> None:
        self._arrivals.append((self._slots[job], None))
        self.reasons[reason].append(self._slots[job])

    def _take_arrivals(self) -> list[Arrival]:
        return [self._arrivals.popleft() for _ in range(len(self._arrivals))]


def answer_cells(answer: Answer, secrets: Secrets) -> tuple[object, ...]:
    """An answer's cells of a stored row, from `seconds` to `own_cost`."""
    hide, tokens = secrets.from_answer, answer.tokens
    used = answer.seconds, False, answer.model and hide(answer.model), tokens.input, tokens.output, answer.cost
    said = answer.stop_reason and hide(answer.stop_reason), answer.reasoning and hide(answer.reasoning)
    return *used, *said, not answer.had_tags, *tokens.cache_counts, answer.own_cost


def answered(arrivals: list[Arrival]) -> tuple[Indices, pa.Array]:
    """The slots that got an output, and those outputs."""
    successes = [arrival for arrival in arrivals if arrival[1] is not None]
    return np.array([slot for slot, _ in successes], np.int64), cells.texts([output for _, output in successes])


def earlier_outputs(store: Store, draw: Draw) -> pa.Table:
    """The outputs of this draw and of the system's latest, from which a dry run estimates the cost."""
    alike = [other for other in store.all(Draw, draw.suite) if other.identity == draw.identity]
    return pa.concat_tables(store.outputs(other).read_all(recover=False) for other in (draw, *alike[-3:]))


def answer_count(stored: pa.Table) -> int:
    return int(stored["error"].null_count)


@dataclass
class SuiteContext:
    """What a system may need of its suite."""

    folder: Path
    root: Path  # of the project
    snapshots: Callable[[], list[Contract]]
    home: Callable[[str], Path]  # the folder of a file of outputs
    draws: Callable[[], list[Draw]]  # those that the store or a baseline has
    tables: dict[tuple[str, str | None], Table] = field(default_factory=dict)  # already read, by file and encoding

    @property
    def path(self) -> Path:
        return self.folder / "systems.yaml"

    def where(self, key: str) -> str:
        return f"{shown(self.path)}, key '{key}'"


class SystemSpec(Settings, frozen=True, kw_only=True, tag_field="kind"):
    """An entry of systems.yaml. Its fields are the keys that the kind reads."""

    is_recorded: ClassVar[bool] = False  # its outputs are looked up, so it has one draw and costs nothing
    is_in_process: ClassVar[bool] = False  # a function that was passed to `run`, which no later command can find
    watches_files: ClassVar[bool] = False  # the files that it is seen to read become part of its identity

    if TYPE_CHECKING:  # every kind declares these, as a struct can inherit fields from only one base
        revision: str | None = None
        depends_on: list[str] = []
        settings: dict[str, Any] = {}

    @property
    def has_code(self) -> bool:
        """Whether its identity has the local modules that it imports, which its entry does not name."""
        return self.watches_files

    def expand(self, key: str, suite: SuiteContext) -> dict[str, Self]:
        """The systems that this entry stands for, by name."""
        return {key: self}

    def with_environment(self) -> Self:
        """This entry with what it takes from the environment, which so enters its identity and its record."""
        return self

    def load(self, name: str, suite: SuiteContext) -> "System":
        raise NotImplementedError

    @property
    def service(self) -> str | None:
        """The URL or the provider that it calls. Dagster names a concurrency pool after it."""
        return None

    @property
    def host(self) -> str | None:
        """The server that it calls, with its port, or the provider."""
        return self.service and (urlsplit(self.service).netloc.lower() or self.service)

    def file_patterns(self) -> list[str]:
        """The files, folders and globs that the entry names, for `check` to find edits in."""
        return self.depends_on

    def authored(self, name: str, suite: SuiteContext) -> tuple[list[object], list[Path]]:
        """The values and files that people wrote for it, which `leakage` searches for cases."""
        return [self.settings] if self.settings else [], []

    @classmethod
    def describe_sampling(cls, settings: dict[str, Any], repeats: int) -> list[str]:
        return [f"{name} {settings[name]}" for name in ("temperature", "top_p", "top_k", "seed") if name in settings]


class System:
    """A system with today's files. A recorded kind defines `look_up`, and any other `generate` and `caller`."""

    endpoint: Endpoint | None = None  # what it calls, which has a price and may change behind its URL

    def __init__(
        self, name: str, spec: SystemSpec, suite: SuiteContext, settings: dict[str, Any], files: dict[Path, bytes]
    ) -> None:
        """Its identity is made of `settings`, `files` and the files in its `depends_on`."""
        self.name, self.spec, self.folder = name, spec, suite.folder
        self.title = f"The system '{name}'"
        files = sources.declared_files(suite.folder, spec.depends_on, suite.where(name)) | files
        self.file_hashes = {path: hash_bytes(content) for path, content in files.items()}
        self.parts = {key: hash_value(value) for key, value in settings.items()}
        self.parts |= {f"file {sources.relative(path, self.folder)}": value for path, value in self.file_hashes.items()}

    @cached_property
    def identity(self) -> str:
        return hash_value(self.parts)

    @property
    def files(self) -> list[Path]:
        """Those that it imports or declares."""
        return [sources.absolute(self.folder, part[5:]) for part in self.parts if part.startswith("file ")]

    def cost_per_call(self, store: Store, draw: Draw) -> float | None:
        """The estimate for a dry run, or None if it cannot be guessed."""
        return 0.0

    def check_calls(self, contract: Contract, places: Indices) -> None:
        """Raise, before the first call, for what would fail on these cases."""

    def generate(self, assignment: Assignment) -> AbstractContextManager[Generation]:
        """Prepare to call the system for the outputs that a draw lacks."""
        raise NotImplementedError

    def caller(self, assignment: Assignment) -> AbstractContextManager["Caller[Dialogue]"]:
        """Prepare to call the system for one reply at a time, in conversations."""
        raise NotImplementedError

    def check_recording(self, contracts: list[Contract]) -> None:
        """Raise if the recorded outputs answer no case of these contracts."""

    def look_up(self, contract: Contract, slots: Indices) -> tuple[pa.Table, Reasons]:
        """The recorded rows for those slots that have one, and why the others have none."""
        raise NotImplementedError

    def still_holds(self, draw: Draw, store: Store, contract: Contract) -> bool:
        """Whether its recorded outputs show it to be the system that made the draw, though its identity has changed."""
        return False

    def attaches_files(self, inputs: pa.Array) -> bool:
        """Whether it sends as files what these inputs hold as base64. Release 0.2.0 sent that as text."""
        return False

    def was_misread(self, draw: Draw) -> bool:
        """Whether release 0.2.0 made the draw from this system's file, and stored absent outputs as empty answers."""
        return False
