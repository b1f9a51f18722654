"""A party of a conversation, behind an endpoint or a function: one call at a time, with its retries and caps."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from eval_pipeline.core.calls.functions.awaited import AwaitedFunction
from eval_pipeline.core.calls.functions.budget import FunctionBudget
from eval_pipeline.core.calls.functions.function import Function, Reply, retry_pause
from eval_pipeline.core.calls.functions.in_process import InProcessFunction
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.replies import Answer, CallError, Tokens
from eval_pipeline.core.calls.worker import ASYNC_CONCURRENCY
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.spec import Runner

if TYPE_CHECKING:
    from eval_pipeline.core.calls.http.client import EndpointClient

Q = TypeVar("Q")
Q_contra = TypeVar("Q_contra", contravariant=True)


class StoppedError(Exception):
    """A cap or a run of failures has stopped the party, and the meter has the reason."""


class TimedOutError(CallError):
    """A function gave no reply in time."""


class Caller(Protocol[Q_contra]):
    concurrency: int
    secrets: Secrets

    def opened(self) -> AbstractAsyncContextManager[object]:
        """It is entered on the event loop that makes the calls."""

    async def call(self, question: Q_contra) -> Answer:
        """Raises CallError, whose kind is `final` for the party's own failure, or StoppedError."""


@dataclass(slots=True)
class _Job(Generic[Q]):
    question: Q
    result: Answer | CallError | None = None


class EndpointCaller(Generic[Q]):
    """It is the handler of a `Retrier`."""

    def __init__(
        self,
        client: "EndpointClient",
        role: str,
        runner: Runner,
        request: Callable[[Q], Request],
        read: Callable[[bytes, str], Answer],
    ) -> None:
        from eval_pipeline.core.calls.http.retries import Retrier  # late: aiohttp is slow to import

        self._client, self._timeout, self._request, self.read = client, runner.timeout, request, read
        self._retrier = Retrier[_Job[Q]](client, self, role, runner, proven=False)
        self.concurrency, self.secrets = client.endpoint.concurrency, client.address.secrets

    def opened(self) -> AbstractAsyncContextManager[object]:
        self._sender = self._client.sender(self._timeout)
        return self._sender

    async def call(self, question: Q) -> Answer:
        await self._retrier.call(self._sender, job := _Job(question))
        if isinstance(job.result, Answer):
            return job.result
        raise job.result or StoppedError

    def request(self, job: _Job[Q]) -> Request:
        return self._request(job.question)

    def accept(self, job: _Job[Q], answer: Answer) -> None:
        job.result = answer

    def fail(self, job: _Job[Q], error: CallError) -> None:
        job.result = error

    def adapt(self, job: _Job[Q], request: Request) -> bool:
        return False


class WorkerCaller(Generic[Q]):
    def __init__(
        self,
        function: Function | InProcessFunction,
        budget: FunctionBudget,
        argument: Callable[[Q], Any],
        files: CaseFiles,
    ) -> None:
        self.awaited, self._budget, self._argument = AwaitedFunction(function, files), budget, argument
        self.concurrency, self.secrets = function.concurrency or ASYNC_CONCURRENCY, Secrets()
        self._in_flight, self._turn = 0, asyncio.Lock()

    def opened(self) -> AbstractAsyncContextManager[object]:
        return self.awaited

    async def call(self, question: Q) -> Answer:
        budget = self._budget
        await self._admit()
        try:
            reply = await self._with_retries(self._argument(question))
        finally:
            self._in_flight -= 1
            budget.answered += 1
        require_ok(reply, self.secrets)
        answer = budget.take(reply.value) or Answer(reply.value, None, Tokens())
        answer.seconds = reply.seconds
        answer.split_reasoning()
        return answer

    async def _with_retries(self, argument: Any) -> Reply:
        reply = await self.awaited.call(argument)
        for attempt in range(self.awaited.function.retries):
            if reply.outcome != "outage":
                break
            self._budget.meter.usage.retries += 1
            await asyncio.sleep(retry_pause(attempt))
            reply = await self.awaited.call(argument)
        return reply

    async def _admit(self) -> None:
        budget, meter = self._budget, self._budget.meter
        async with self._turn:
            while meter.max_cost is not None and not budget.room(self._in_flight, self.concurrency):
                if budget.stopped:
                    raise StoppedError
                await asyncio.sleep(0.005)
            if not meter.admit(budget.role, 1):
                meter.stop(f"{self.awaited.function.title} was stopped: {meter.calls_spent}")
                raise StoppedError
            self._in_flight += 1


def require_ok(reply: Reply, secrets: Secrets) -> None:
    if reply.outcome == "timeout":
        raise TimedOutError("final", "it did not answer within `runner.timeout`")
    if reply.outcome != "ok":
        raise CallError("final" if reply.outcome == "error" else "outage", secrets.from_message(reply.value))
