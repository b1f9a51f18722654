"""Keeping endpoints busy across a command's systems.

A short run ends with a few slow replies, and may never fill its endpoint's concurrency at all. So the calls of short
runs are made ahead of their grading, each system starting as those before it leave room.
"""

from collections import deque
from collections.abc import Callable, Collection, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.progress import Task, tracking
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.outputs import Reasons
from eval_pipeline.core.systems.system import Assignment

_MOST_ROUNDS = 8  # of the endpoint's concurrency; a longer run gains more from its judges working beside it
_MOST_AT_ONCE = 16


@dataclass(eq=False)
class EarlyCalls:
    """One system's calls. They are counted apart, and added to the command's when its run is graded."""

    source: Source
    concurrency: int
    wanted: int  # how many outputs the draw lacked
    arrived: int = 0
    meter: Meter = field(default_factory=Meter)
    reasons: Reasons = field(default_factory=dict)

    @property
    def is_short(self) -> bool:
        return 0 < self.wanted <= _MOST_ROUNDS * self.concurrency

    @property
    def host(self) -> str | None:
        return self.source.system.spec.host if self.source.system else None


def call_overlapping(runs: list[EarlyCalls], store: Store, assign: Callable[[Source], Assignment]) -> None:
    # Draws are locked in one order, so that two processes never wait for each other.
    waiting = deque(sorted(runs, key=lambda run: (run.source.draw.system, run.source.draw.id)))
    active: dict[EarlyCalls, Generator[bool]] = {}
    with ExitStack() as stack:
        while waiting or active:
            while waiting and _has_room(waiting[0], active):
                run = waiting.popleft()
                active[run] = stack.enter_context(closing(_calls(run, store, assign)))
            active = {run: calls for run, calls in active.items() if next(calls, False)}


def _has_room(run: EarlyCalls, active: Collection[EarlyCalls]) -> bool:
    """Room for two rounds, so that calls are waiting whenever a reply comes. The shared limits hold them back."""
    left = sum(other.wanted - other.arrived for other in active if other.host == run.host)
    return len(active) < _MOST_AT_ONCE and left < 2 * run.concurrency


def _calls(run: EarlyCalls, store: Store, assign: Callable[[Source], Assignment]) -> Generator[bool]:
    """Yields now and then while the calls go on, which they do on a thread of their own."""
    source = run.source
    assert source.system
    with store.files.holding(source.draw.id):
        assignment = replace(assign(source), meter=run.meter, clients={})
        run.wanted = len(assignment.slots)  # another process may have made some meanwhile
        with (
            source.system.generate(assignment) as generation,
            tracking(Task(source.name, run.wanted, run.meter.usage, (0, 1))) as task,
            closing(generation.run()) as batches,
        ):
            for arrivals in batches:
                run.arrived += len(arrivals)
                task.add([None for _, output in arrivals if output is None], len(arrivals))
                yield True
        run.reasons = generation.reasons
