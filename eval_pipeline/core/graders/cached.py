"""Grades that cost a call: looked up where the store has their verdicts, and otherwise asked for and stored."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.http.address import Address
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.meter import Meter, usual_cost
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.progress import Task, tracking
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.common.json_values import UnusableError, select
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint
from eval_pipeline.core.results.case_scores import (
    DETAILS,
    GRADER_ERROR,
    SCORED,
    SYSTEM_ERROR,
    Floats,
    Grades,
    Indices,
    pick,
)
from eval_pipeline.core.store.ledger import Append
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.outputs import blank_cells

if TYPE_CHECKING:
    from eval_pipeline.core.calls.http.client import EndpointClient

_UNNAMED = (None,)  # the served model of a server that names none, and a Python grader's first behaviour
_HASHED_AT_ONCE = 2_000
_STOPPED = "it was stopped before this case"
_OTHER_MODEL = "its only verdict is from another served model, and one run never mixes two"

_Verdict = TypeVar("_Verdict")
WorkerCheck = tuple[Callable[[Any], None], object]  # a function to run on each Dask worker, and its argument
GradeAhead = Callable[[Indices, pa.Array, Indices], None]  # takes each output's case, the outputs and their repeats
Job = tuple[str, str]  # a verdict's key, and a JSON list of what the grader reads of the case, then the output


@dataclass(frozen=True)
class GradingContext:
    """What one command's graders share."""

    store: Store
    meter: Meter
    dry: bool  # calls are counted and not made, and what they would have graded stays unscored
    labels_until: str | None = None  # people's labels count as they stood at that time


class CachedGrader(ABC):
    """One grader's verdicts for the length of a command.

    A key names a call. Where a call gives several scores, each part is a row of its own, under KEY.PART.
    """

    role: str  # the field of `Calls` that counts its calls
    calls_per_output = 1

    def __init__(self, contract: Contract, metric: str, context: GradingContext) -> None:
        self._contract, self._metric, self._meter, self._dry = contract, metric, context.meter, context.dry
        self.grader = contract.spec.graders[metric]
        self._ledger = context.store.verdicts(contract.suite, contract.call_hash(metric))
        self._name = self.grader.block_name(metric)
        self._parts: Sequence[str | None] = self.grader.parts or [None]
        self._asked: set[str] = set()  # a command asks for each key once, even if that call fails
        self._unreported: set[str] = set()  # asked since the last `grade`, which must not count them as saved calls
        self._loaded: tuple[object, pa.Table] | None = None
        self._latest = ""  # the time of the newest verdict

    def _jobs(
        self, columns: list[pa.Array], places: Indices, outputs: pa.Array, repeat: Indices
    ) -> tuple[pa.Array, pa.Array]:
        """What the grader is given and the key of its verdict; both null where `select` finds nothing."""
        outputs = self._as_read(selected(outputs, self.grader.select))
        return self._keyed([*(column.take(places) for column in columns), outputs], repeat)

    def _keyed(self, columns: list[pa.Array], repeat: Indices) -> tuple[pa.Array, pa.Array]:
        """Each row of these JSON cells as a list, and its key on this repeat."""
        pieces = [piece for column in columns for piece in (",", column)]
        jobs = cells.join("[", *pieces[1:], "]")
        # In small slices the text to hash stays in the processor's cache.
        numbers, starts = pa.array(repeat).cast(cells.TEXT), range(0, len(jobs), _HASHED_AT_ONCE)
        texts = (cells.join(jobs.slice(at, _HASHED_AT_ONCE), numbers.slice(at, _HASHED_AT_ONCE)) for at in starts)
        return jobs, cells.concat(list(map(hash_each, texts)))

    def _as_read(self, outputs: pa.Array) -> pa.Array:
        """The outputs without any part that the grader is not shown."""
        return outputs

    def _verdicts(self) -> pa.Table:
        """Verdicts, and then failures, each newest first, so that the first row for a key is the one to use."""
        stamp = self._ledger.stamp()
        if self._loaded is None or self._loaded[0] != stamp:
            table = self._ledger.read_all(recover=not self._dry)
            ranked = pa.table({"scored": table["score"].is_valid(), "at": table["at"]})
            self._loaded = stamp, table.take(pc.sort_indices(ranked, [("scored", "descending"), ("at", "descending")]))
            self._latest = max(self._latest, pc.max(table["at"]).as_py() or "")
        return self._loaded[1]

    def _now(self) -> str:
        """The time for a new verdict. It never goes back, since the newest verdict says which model is served."""
        self._latest = record_format.after(self._latest)
        return self._latest

    def _stored_scores(self, keys: pa.Array, part: str | None) -> Floats:
        """The scores that today's model has given these keys, and NaN where it has given none."""
        verdicts = _verdicts_of(self._verdicts(), [self.served_model()])
        return _scores(verdicts, _rows(verdicts, keys, part))

    def _scored_keys(self) -> set[str]:
        """The keys of the rows that today's model has given a score."""
        verdicts = _verdicts_of(self._verdicts(), [self.served_model()])
        return set(verdicts.filter(verdicts["score"].is_valid())["key"].to_pylist())

    def _row_keys(self, key: str) -> list[str]:
        return [f"{key}.{part}" if part else key for part in self._parts]

    def _new_rows(self, key: str, verdicts: Sequence[_Verdict], scored: set[str]) -> list[tuple[str, _Verdict]]:
        """A call's verdicts by row. Asking again for a score that a reply lacked leaves the `scored` as they are."""
        rows = list(zip(self._row_keys(key), verdicts, strict=True))
        return [row for row in rows if row[0] not in scored] or rows

    def served_model(self) -> str | None:
        """The model that gave its newest verdict."""
        verdicts = self._verdicts()
        has_verdict = len(verdicts) > 0 and verdicts["score"][0].is_valid
        model: str | None = verdicts["served_model"][0].as_py() if has_verdict else None
        return model

    def grade(
        self,
        cases: Cases,
        places: Indices,
        outputs: pa.Array,
        repeat: Indices,
        served: list[str] | None,
        part: str | None,
    ) -> Grades:
        """All verdicts come from one served model: the newest, or the one that `served` names."""
        jobs, keys = self._jobs(self.grader.reads(cases), places, outputs, repeat)
        pinned: Sequence[str | None] | None = None if served is None else served or _UNNAMED
        self._fill_gaps(cases, jobs, keys, pinned, part)
        everything = self._verdicts()
        verdicts = _verdicts_of(everything, pinned or [self.served_model()])
        rows = _rows(verdicts, keys, part)
        score, usable = _scores(verdicts, rows), cells.mask(keys.is_valid())
        if part == self.grader.own_part:  # a call is saved once, however many scores it gives
            self._count_saved(keys.filter(~np.isnan(score)))
        self._unreported.clear()
        status = np.where(np.isnan(score), GRADER_ERROR, SCORED).astype(np.int8)
        status[~usable], score[~usable] = SYSTEM_ERROR, self.grader.worst
        reason = pick(cells.column_of(verdicts, "reason"), rows)
        if (rows < 0).any():
            absent = pc.if_else(_rows(everything, keys, part) < 0, _STOPPED, _OTHER_MODEL)
            reason = pc.if_else(rows < 0, absent, reason)
            reason = pc.if_else(usable, reason, f"the output has no '{self.grader.select}'")
        details = pick(verdicts.select(DETAILS.names), rows) if self.grader.scored_by == "model" else None
        return Grades(score, status, reason, details)

    def _fill_gaps(
        self, cases: Cases, jobs: pa.Array, keys: pa.Array, pinned: Sequence[str | None] | None, part: str | None
    ) -> None:
        """Ask for the verdicts that today's model has not given."""
        # A second round is needed only where the first finds that the model behind the name has changed.
        for _ in range(2):
            everything, model = self._verdicts(), self.served_model()
            if pinned and model not in pinned:
                return  # a model that is no longer served cannot be asked
            if self._unreported:  # what an earlier model answered may be asked again
                earlier = _verdicts_of(everything, [model], other=True)["key"].to_pylist()
                self._asked -= {key.partition(".")[0] for key in earlier}
            lacking = cells.mask(keys.is_valid()) & np.isnan(self._stored_scores(keys, part))
            wanted = self._unasked(keys, np.flatnonzero(lacking))
            if self._dry or not wanted:
                self.plan(len(wanted))
                return
            self._ask(cases, list(wanted), jobs if len(wanted) == len(jobs) else jobs.take(list(wanted.values())))
            if self.served_model() == model:
                return

    def _count_saved(self, scored: pa.Array) -> None:
        paid_now = cells.is_in(scored, self._unreported)
        self._meter.count_saved(self.role, int((~paid_now).sum()))

    def plan(self, calls: int) -> None:
        """Count calls that a dry run would make."""
        self._meter.plan(self.role, calls, self._cost_per_call() if calls else 0.0)

    def _cost_per_call(self) -> float | None:
        """None if it cannot be guessed."""
        return 0.0

    def check_before_calls(self) -> None:  # noqa: B027 - most have nothing to check
        """Raise EvalError if its calls could not be made, or not be held to the spending cap."""

    @abstractmethod
    def worker_check(self) -> WorkerCheck:
        """How to find out whether a Dask worker can make its calls."""

    @contextmanager
    def grading_ahead(self, cases: Cases) -> Iterator[GradeAhead]:
        """A function that is given outputs while the system still makes others, and may start on their verdicts."""
        yield lambda places, outputs, repeat: None

    def _unasked(self, keys: pa.Array, among: Indices) -> dict[str, int]:
        """One position for each of these keys that has not been asked about. They now count as asked."""
        pairs = zip(keys.take(among).to_pylist(), among.tolist(), strict=True)
        wanted = {key: position for key, position in pairs if key not in self._asked}
        self._asked.update(wanted)
        self._unreported.update(wanted)
        return wanted

    @abstractmethod
    def _ask(self, cases: Cases, keys: list[str], jobs: pa.Array) -> None:
        """Get and store the verdicts on these jobs."""


def _verdicts_of(verdicts: pa.Table, models: Sequence[str | None], *, other: bool = False) -> pa.Table:
    """The verdicts of these served models, with all failures; or with `other`, the verdicts of the rest."""
    wanted = pc.or_(pc.is_in(verdicts["served_model"], cells.texts(list(models))), verdicts["score"].is_null())
    wanted = pc.invert(wanted) if other else wanted
    return verdicts if pc.all(wanted).as_py() else verdicts.filter(wanted)


def _rows(verdicts: pa.Table, keys: pa.Array, part: str | None) -> Indices:
    return cells.positions(cells.join(keys, f".{part}") if part else keys, cells.column_of(verdicts, "key"))


def _scores(verdicts: pa.Table, rows: Indices) -> Floats:
    return np.append(np.asarray(verdicts["score"], np.float64), np.nan)[rows]


def selected(outputs: pa.Array, path: str | None) -> pa.Array:
    """The part of each output at a grader's `select`, and null where there is none."""
    if not path:
        return outputs

    def part(output: object) -> str | None:
        try:
            return cells.encode_value(select(output, path))
        except UnusableError:
            return None

    return cells.concat([cells.texts(list(map(part, cells.decode(batch)))) for batch in cells.batches(outputs)])


class Verdict(NamedTuple):
    score: float | None  # None if the reply gives none; it is then asked for again
    reason: str | None
    reply: str
    reasoning: str | None = None


class CachedEndpointGrader(CachedGrader):
    """Calls to an endpoint, queued, retried, priced and capped as a live system's are.

    A kind defines its address, and how to word a request and read the reply. Those may raise CallError.
    """

    role = "judge"
    _append: Append  # set while jobs are being sent
    _scored_parts: dict[str | None, set[str]]  # likewise: the keys of the rows that have a score, by served model

    def __init__(self, endpoint: Endpoint, contract: Contract, metric: str, context: GradingContext) -> None:
        super().__init__(contract, metric, context)
        self._endpoint, self.title = endpoint, f"The judge '{self._name}'"
        self._new_scores: deque[float | None] = deque()  # one per finished job, for the progress bar

    @abstractmethod
    def address(self) -> Address: ...

    @abstractmethod
    def request(self, job: Job) -> Request: ...

    @abstractmethod
    def read(self, body: bytes, content_type: str) -> Answer:
        """The reply's content, with the model and the tokens that it names."""

    @abstractmethod
    def verdict(self, job: Job, answer: Answer) -> Verdict: ...

    def verdicts(self, job: Job, answer: Answer) -> list[Verdict]:
        """One for each of the grader's `parts`, if it has any."""
        return [self.verdict(job, answer)]

    def adapt(self, job: Job, request: Request) -> bool:
        """The request was rejected. Whether the next one for this job will differ, and so is worth sending."""
        return False

    def accept(self, job: Job, answer: Answer) -> None:
        """Store a reply, even one that has no verdict."""
        scored = self._scored_parts.setdefault(answer.model, set()) if self.grader.parts else set()
        verdicts, at = self._new_rows(job[0], self.verdicts(job, answer), scored), self._now()
        usage = answer.tokens.input, answer.tokens.output, answer.cost, answer.seconds
        rows: list[tuple[object, ...]] = []
        for key, (score, reason, reply, reasoning) in verdicts:
            # Only one row of a call has its usage, so that a sum over the grades is what was spent.
            spent = (None,) * len(usage) if rows else usage
            cache_counts = () if rows else answer.tokens.cache_counts
            rows.append((key, at, score, reason, reply, answer.model, *spent, reasoning, *cache_counts))
        self._append(rows)
        scored.update(key for key, verdict in verdicts if verdict.score is not None)
        for _, verdict in verdicts:
            if verdict.score is None:
                raise CallError("unreadable", verdict.reason or "the reply has no verdict")
        self._new_scores.append(sum(verdict.score or 0.0 for _, verdict in verdicts) / len(verdicts))

    def fail(self, job: Job, error: CallError) -> None:
        if error.kind != "unreadable":  # that one is stored already, with its reply
            self._append([(key, self._now(), None, error.reason) for key in self._row_keys(job[0])])
        self._new_scores.append(None)

    @cached_property
    def _client(self) -> "EndpointClient":
        from eval_pipeline.core.calls.http.client import EndpointClient

        return EndpointClient(self.title, self._endpoint, self.address(), self._meter, self.role)

    def _cost_per_call(self) -> float | None:
        return usual_cost(price_of(self._endpoint), self._verdicts())

    def check_before_calls(self) -> None:
        self.address().check()
        self._meter.require_price(self.title, price_of(self._endpoint))

    def worker_check(self) -> WorkerCheck:
        from eval_pipeline.core.calls.http.dask_relay import check_keys

        address = self.address()
        return address.function.worker_check() if address.function else (check_keys, address.recipe)

    @contextmanager
    def grading_ahead(self, cases: Cases) -> Iterator[GradeAhead]:
        columns, scored = self.grader.reads(cases), self._scored_keys()

        def grade_ahead(places: Indices, outputs: pa.Array, repeat: Indices) -> None:
            said = np.flatnonzero(~blank_cells(outputs))  # `grade` decides whether a blank one needs a call
            jobs, keys = self._jobs(columns, places[said], outputs.take(said), repeat[said])
            lacking = [
                index
                for index, key in enumerate(keys.to_pylist())
                if key and not scored.issuperset(self._row_keys(key))
            ]
            wanted = self._unasked(keys, np.array(lacking, np.int64))
            send([(key, jobs[index].as_py()) for key, index in wanted.items()])

        with self._sending() as send:
            yield grade_ahead

    def _ask(self, cases: Cases, keys: list[str], jobs: pa.Array) -> None:
        with self._sending() as send:
            send(list(zip(keys, jobs.to_pylist(), strict=True)))

    @contextmanager
    def _sending(self) -> Iterator[Callable[[list[Job]], None]]:
        """A function that queues jobs. Leaving the block waits for the last verdict."""
        from eval_pipeline.core.calls.http.retries import RequestQueue

        def send(jobs: list[Job]) -> None:
            if jobs:
                queue.feed(jobs)
            task.total += len(jobs)
            task.stopped = task.stopped or (client.stopped and self._meter.redact(client.stopped))
            task.add([self._new_scores.popleft() for _ in range(len(self._new_scores))])

        self._scored_parts = {self.served_model(): self._scored_keys()} if self.grader.parts else {}
        with ExitStack() as stack:
            self._append, client = stack.enter_context(self._ledger.appending()), self._client
            task = stack.enter_context(tracking(Task(f"judge {self._name}", 0, self._meter.usage, self.grader.range)))
            queue = stack.enter_context(RequestQueue(client, self, self.role, self._contract.spec.runner, proven=False))
            yield send
            for _ in queue.drain():
                send([])
