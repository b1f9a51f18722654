"""Passing a model's requests to a Python function in place of a server, so that retries and caps hold alike."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

import msgspec

from eval_pipeline.core.calls.dask.setting import dask_scheduler
from eval_pipeline.core.calls.functions.awaited import AwaitedFunction
from eval_pipeline.core.calls.functions.frozen import laid_out
from eval_pipeline.core.calls.functions.function import Function, check_function
from eval_pipeline.core.calls.http.address import Address
from eval_pipeline.core.calls.http.exchange import Request, Response, Sender
from eval_pipeline.core.calls.http.statuses import failure_of_status
from eval_pipeline.core.calls.providers.provider import Provider
from eval_pipeline.core.calls.replies import CallError
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.source_files import FrozenCode

# What the SDKs of OpenAI, Anthropic, AWS and Google call these errors.
_THROTTLED = re.compile(r"\w*(RateLimit|Overloaded|Throttling|ResourceExhausted)")
_REJECTED = re.compile(r"\w*(BadRequest|ContextWindow|RequestTooLarge|ValidationException|InvalidArgument)")


def function_address(title: str, provider: Provider, contract: Contract, code: FrozenCode) -> Address:
    """The function is run from the copies of its files that the contract has."""
    function = _ModelFunction(f"{title} ({code.files[0]}:{code.name})", contract, code)
    return Address(code.files[0], provider, "", {}, None, Secrets(), "", function=function)


class _ModelFunction:
    def __init__(self, title: str, contract: Contract, code: FrozenCode) -> None:
        self._laid_out = partial(laid_out, contract, code, title, "function(request)")

    def check(self) -> None:
        with self._laid_out() as function:
            check_function(function)

    def worker_check(self) -> tuple[Callable[[Any], None], object]:
        from eval_pipeline.core.calls.functions import on_dask

        with self._laid_out() as function:
            return on_dask.check_bundle, on_dask.bundle(function)

    def sender(self, concurrency: int, timeout: float) -> Sender:
        return _FunctionSender(self._laid_out(), concurrency, timeout)


class _FunctionSender:
    def __init__(self, files: AbstractContextManager[Function], concurrency: int, timeout: float) -> None:
        self._files, self._concurrency, self._timeout = files, concurrency, timeout
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        function = self._stack.enter_context(self._files)
        function = replace(function, concurrency=self._concurrency, timeout=self._timeout)
        self._function = await self._stack.enter_async_context(AwaitedFunction(function, scheduler=dask_scheduler()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def send(self, request: Request) -> Response:
        reply = await self._function.call(msgspec.json.decode(request.body or b""))
        if reply.outcome == "ok":
            return Response(msgspec.json.encode(reply.value), "application/json", min(reply.seconds, self._timeout))
        if reply.outcome == "timeout":
            raise CallError("outage", f"no reply from its function within {self._timeout:g} s", billed=True)
        reason = f"its function failed with {reply.value}"
        if _THROTTLED.match(reply.value):
            raise CallError("throttled", reason)
        if reply.outcome == "outage":
            raise CallError("outage", reason)
        if _REJECTED.match(reply.value):
            raise failure_of_status(400, {}, reply.value, "Check the function's credentials.", url_per_case=False)
        # A fault in the function says nothing of the model, so the case stays unscored.
        raise CallError("declined", reason, billed=True)
