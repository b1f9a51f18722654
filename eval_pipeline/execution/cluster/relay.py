"""HTTP exchanges made from the workers, with the workers' keys. When to send, and what a reply means, stay here."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

from eval_pipeline.execution.cluster import tasks
from eval_pipeline.execution.cluster.workers import LostWorkerError, Workers
from eval_pipeline.execution.live.address import Recipe
from eval_pipeline.execution.live.failures import CallError
from eval_pipeline.execution.live.wire import Request, Response, Wire

T = TypeVar("T")


class Relay:
    def __init__(self, scheduler: str, recipe: Recipe, timeout: float) -> None:
        self._workers, self._recipe, self._timeout = Workers(scheduler), recipe, timeout

    async def __aenter__(self) -> Self:
        await self._workers.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._workers.__aexit__()

    async def send(self, request: Request) -> Response:
        workers = self._workers
        try:
            outcome = await workers.call(
                await workers.some(), exchange, workers.token, self._recipe, self._timeout, request
            )
        except LostWorkerError:
            raise CallError("outage", "the Dask worker that made the call was lost", billed=True, lost=True) from None
        if isinstance(outcome, CallError):
            raise outcome
        return outcome


def check_keys(recipe: Recipe) -> None:
    recipe.resolve()


def exchange(token: str, recipe: Recipe, timeout: float, request: Request) -> Response | CallError:
    loop = tasks.this_worker().loop.asyncio_loop

    def awaited(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    async def connect() -> Wire:
        wire = Wire(address, timeout)
        kept.stack.callback(lambda: awaited(wire.__aexit__()))
        return wire

    with tasks.keeping(token) as kept:
        address = kept.get("address", recipe.resolve)
        wire = kept.get("wire", lambda: awaited(connect()))
        try:
            response = awaited(wire.send(request._replace(url=request.url and recipe.fill(request.url))))
        except CallError as error:
            return error
        # Only this machine knows its keys, so only it can hide one that the reply repeats.
        text = address.secrets.from_answer(response.body.decode(errors="surrogateescape"))
        return response._replace(body=text.encode(errors="surrogateescape"))
