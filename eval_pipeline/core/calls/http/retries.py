"""Many calls to one endpoint: which failures are retried (a 429, an outage), after how long, and when to stop."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from eval_pipeline.core.calls.background import Background, run_copies
from eval_pipeline.core.calls.dask.setting import MOST_LOSSES
from eval_pipeline.core.calls.http.client import EndpointClient
from eval_pipeline.core.calls.http.exchange import Request, Sender
from eval_pipeline.core.calls.replies import Answer, CallError
from eval_pipeline.core.contracts.spec import Runner

J = TypeVar("J")
J_contra = TypeVar("J_contra", contravariant=True)
TICK = 0.1
_EXTRA_ROUNDS = 3
# How many jobs in a row may fail for good, with no success between them, before the rest are skipped.
_MOST_FAILURES_IN_A_ROW = {
    "unreachable": 3,
    "throttled": 3,
    "outage": 16,
    "declined": 16,
    "rejected": 16,
    "unreadable": 50,
}
_TRANSIENT = ("throttled", "unreachable", "outage")


class Handler(Protocol[J_contra]):
    """Makes requests and takes results, on the queue's thread. All methods but `fail` may raise CallError."""

    def request(self, job: J_contra) -> Request: ...

    def read(self, body: bytes, content_type: str) -> Answer: ...

    def accept(self, job: J_contra, answer: Answer) -> None: ...

    def fail(self, job: J_contra, error: CallError) -> None: ...

    def adapt(self, job: J_contra, request: Request) -> bool:
        """A request was rejected. Whether a new one would be different, and so is worth sending."""


@dataclass(slots=True)
class _Attempts:
    """One job's attempts so far."""

    successes: int  # how many calls to the endpoint had got through when the latest began
    failures: int = 0
    losses: int = 0
    last: CallError | None = None


class Retrier(Generic[J]):
    """Sees single jobs through their retries, on the caller's event loop."""

    def __init__(self, client: EndpointClient, handler: Handler[J], role: str, runner: Runner, *, proven: bool) -> None:
        """`proven` says that the endpoint is known to accept these settings."""
        self._client, self._handler, self._role, self._runner, self._proven = client, handler, role, runner, proven
        self._given_up: list[tuple[J, CallError]] = []
        self._retries_help = False
        self._accepted = self._failures_in_a_row = 0

    async def call(self, sender: Sender, job: J) -> None:
        """The handler has its answer or its failure at once, or neither if a stop or a cap came first."""
        if not self._client.stopped and self._admit() and not await self._call(sender, job):
            self._client.meter.admit(self._role, -1)
        while self._given_up:
            self._handler.fail(*self._given_up.pop())

    def _admit(self) -> bool:
        """Count one more call, if the cap on calls allows it."""
        meter = self._client.meter
        if not (admitted := meter.admit(self._role, 1)):
            meter.stop(f"{self._client.title} was stopped: {meter.calls_spent}")
        return bool(admitted)

    async def _call(self, sender: Sender, job: J) -> bool:
        """See one job through to its end. Returns whether anything was sent."""
        attempts = _Attempts(self._client.window.successes)
        while True:
            request = None
            try:
                request = self._handler.request(job)
                if (answer := await self._client.attempt(sender, request, self._handler.read)) is None:
                    if attempts.last:
                        self._give_up(job, attempts.last)
                    return attempts.last is not None
                self._handler.accept(job, answer)
            except CallError as error:
                if not await self._try_again(job, request, error, attempts):
                    return request is not None
            else:
                self._accepted += 1
                self._proven, self._failures_in_a_row = True, 0
                self._retries_help |= attempts.last is not None and attempts.last.kind in _TRANSIENT
                return True

    async def _try_again(self, job: J, request: Request | None, error: CallError, attempts: _Attempts) -> bool:
        """Wait for the next attempt, or else give the job up and return False."""
        previous, attempts.last = attempts.last, error
        if error.kind == "fatal":
            self._client.stop(error.reason)
            return False
        if error.kind == "final":
            self._handler.fail(job, error)
            return False
        if error.kind == "rejected" and request and self._handler.adapt(job, request):
            return True
        attempts.losses += error.lost
        if error.lost and attempts.losses <= MOST_LOSSES:
            self._client.meter.usage.retries += 1
            return True
        # Being told to wait is no failure while other calls get through.
        if error.kind != "throttled" or self._client.window.successes == attempts.successes:
            attempts.failures += 1
        attempts.successes = self._client.window.successes
        again = attempts.failures <= self._runner.retries and error.kind not in ("rejected", "declined")
        if again and error.kind == "unreadable":
            # A judge that fails the same way twice would do so a third time. Each reply is paid for, so it is counted.
            again = (previous is None or previous.reason != error.reason) and self._admit()
        if not again:
            self._give_up(job, error)
            return False
        self._client.meter.usage.retries += 1
        await self._pause(_pause_after(error, attempts.failures))
        return True

    async def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not self._client.stopped:
            await asyncio.sleep(min(left, 0.25))

    def _give_up(self, job: J, error: CallError) -> None:
        error.__traceback__ = error.__context__ = None  # their frames hold the whole reply
        self._given_up.append((job, error))
        if error.kind == "rejected" and self._proven:
            return
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW[error.kind]:
            advice = "Check its settings." if error.kind in ("rejected", "unreadable") else "Check that it is up."
            self._client.stop(
                f"{self._failures_in_a_row} cases in a row failed, the last with: {error.reason}. {advice}"
            )


class RequestQueue(Retrier[J]):
    """Works through many jobs on a thread of its own."""

    def __init__(self, client: EndpointClient, handler: Handler[J], role: str, runner: Runner, *, proven: bool) -> None:
        super().__init__(client, handler, role, runner, proven=proven)
        self._jobs: deque[J] = deque()
        self._closed = False
        self._fed, self._background = asyncio.Event(), Background(self._serve)
        self._loop = self._background.loop

    def __enter__(self) -> Self:
        self._background.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._background.__exit__()

    def feed(self, jobs: Iterable[J]) -> None:
        self._jobs.extend(jobs)
        self._loop.call_soon_threadsafe(self._fed.set)

    def drain(self) -> Iterator[None]:
        """Take no more jobs, and yield now and then until all are done."""
        self._closed = True
        self.feed(())
        yield from self._background.ticks(TICK)

    async def _serve(self) -> None:
        client = self._client
        async with client.sender(self._runner.timeout) as sender:
            await self._work_through(sender, first=True)
            # Among thousands of calls a few lose every retry by bad luck. Where retries have been seen to help,
            # those get another round, for as long as that gains anything.
            for _ in range(_EXTRA_ROUNDS):
                transient = [job for job, error in self._given_up if error.kind in _TRANSIENT]
                if not (transient and self._retries_help) or client.stopped or self._jobs:
                    break
                self._given_up = [entry for entry in self._given_up if entry[1].kind not in _TRANSIENT]
                self._jobs.extend(transient)
                accepted = self._accepted
                await self._work_through(sender, first=False)
                if self._accepted == accepted:
                    break
        for job, error in self._given_up:
            if error.kind == "rejected" and self._proven:
                error.kind = "final"
            self._handler.fail(job, error)

    async def _work_through(self, sender: Sender, *, first: bool) -> None:
        async def consume() -> None:
            while not self._client.stopped and not (self._closed and not self._jobs):
                if not self._jobs:
                    self._fed.clear()
                    await self._fed.wait()
                elif first and not self._admit():
                    break
                else:
                    went_out = await self._call(sender, self._jobs.popleft())
                    if first and not went_out:
                        self._client.meter.admit(self._role, -1)

        await run_copies(consume, self._client.endpoint.concurrency)


def _pause_after(error: CallError, failures: int) -> float:
    if error.kind == "unreadable":
        return 0.0
    if error.wait is not None:
        return error.wait
    # Five retries outlast a blip of a few seconds, or a rate limit's whole minute.
    growth = 4.0 if error.kind == "throttled" else 2.0
    return float(min(0.25 * growth ** min(max(failures - 1, 0), 8), 60) * random.uniform(0.75, 1))
