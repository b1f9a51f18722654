"""Calling a function for many arguments, and trying again the calls that met an outage."""

import inspect
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from eval_pipeline.core.calls.dask.setting import dask_scheduler
from eval_pipeline.core.calls.functions.budget import FunctionBudget
from eval_pipeline.core.calls.functions.function import Function, FunctionCaller, Reply, observe_replies, retry_pause
from eval_pipeline.core.calls.functions.in_process import InProcessFunction
from eval_pipeline.core.calls.worker import ASYNC_CONCURRENCY
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.case_files import CaseFiles, TemporaryCopies
from eval_pipeline.core.results.case_scores import Indices

_FIRST_CALLS = 50  # if this many calls at the start are all outages, the key is wrong or the service is down


def call_function(
    function: Function | InProcessFunction, arguments: pa.Array, budget: FunctionBudget, files: CaseFiles
) -> Iterator[list[Reply]]:
    """Call once per JSON cell, and yield the replies as they come. An outage is tried again after a pause.

    A call for which the spending cap leaves no room gets no reply.
    """
    if not files.names:
        yield from _with_retries(function, arguments, budget, dask_scheduler())
        return
    with closing(TemporaryCopies(files)) as copies:  # which a cluster's workers could not open
        yield from _with_retries(
            function, cells.texts(list(map(copies.with_paths, arguments.to_pylist()))), budget, None
        )


def _with_retries(
    function: Function | InProcessFunction, arguments: pa.Array, budget: FunctionBudget, scheduler: str | None
) -> Iterator[list[Reply]]:
    pending, tried, has_worked = np.arange(len(arguments)), np.zeros(len(arguments), np.bool_), False
    for attempt in range(function.retries + 1):
        outages: dict[int, Reply] = {}
        first = set(pending[: max(_FIRST_CALLS, function.concurrency or 0)].tolist())
        with closing(_call_all(function, arguments, pending, budget, scheduler)) as batches:
            for replies in batches:
                _count(replies, budget)
                observe_replies(function.observe, replies)
                outages |= {reply.index: reply for reply in replies if reply.outcome == "outage"}
                if replies := [reply for reply in replies if reply.index not in outages]:
                    has_worked = True
                    yield replies
                if not has_worked and first <= outages.keys():
                    break
        if not outages:
            return
        failed = np.array(sorted(outages))
        tried[failed] = True
        untried = pending[:0] if has_worked else pending[~np.isin(pending, failed)]
        if attempt == function.retries:
            reason = f"its first calls all failed, one with: {outages[failed[-1]].value}"
            yield [
                *outages.values(),
                *(Reply(i, 0, "outage" if tried[i] else "skipped", reason) for i in untried.tolist()),
            ]
            return
        pending = np.concatenate([untried, failed])  # other cases first, in case these are to blame
        budget.meter.usage.retries += len(failed)
        time.sleep(retry_pause(attempt))


def _count(replies: list[Reply], budget: FunctionBudget) -> None:
    budget.answered += len(replies)
    for reply in replies:
        if reply.outcome == "ok" and (answer := budget.take(reply.value)):
            reply.value, reply.answer = answer.value, answer


def _call_all(
    function: Function | InProcessFunction,
    arguments: pa.Array,
    pending: Indices,
    budget: FunctionBudget,
    scheduler: str | None,
) -> Generator[list[Reply]]:
    if isinstance(function, InProcessFunction):
        concurrency = ASYNC_CONCURRENCY if inspect.iscoroutinefunction(function.function) else 1
        yield from _in_rounds(partial(function.call_all, arguments), pending, budget, lambda: concurrency)
        return
    if len(pending) and scheduler:
        from eval_pipeline.core.calls.functions import on_dask

        # Each round starts new processes, so rounds double in size.
        call = partial(on_dask.call_all, scheduler, function, arguments)
        yield from _in_rounds(call, pending, budget, lambda: max(budget.answered, 1))
        return
    with closing(FunctionCaller(function, function.concurrency, len(arguments))) as caller:
        while len(pending) or caller.left:
            is_free = budget.meter.max_cost is None
            if len(pending) and (room := len(pending) if is_free else budget.room(caller.left, caller.concurrency)):
                jobs, pending = pending[:room], pending[room:]
                is_all = len(jobs) == len(arguments) and np.array_equal(jobs, np.arange(len(jobs)))
                caller.feed(jobs, arguments if is_all else arguments.take(jobs))
            if not caller.left:
                return
            if replies := caller.receive(math.inf):
                yield replies


def _in_rounds(
    call: Callable[[Indices], Iterator[list[Reply]]], pending: Indices, budget: FunctionBudget, most: Callable[[], int]
) -> Generator[list[Reply]]:
    """All the calls at once, or under a spending cap as many at a time as it has room for."""
    while len(pending) and (room := len(pending) if budget.meter.max_cost is None else budget.room(0, most())):
        yield from call(pending[:room])
        pending = pending[room:]
