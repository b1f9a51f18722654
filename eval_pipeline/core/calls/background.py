"""Running a coroutine on a thread of its own, which works even in a notebook, where a loop is already running."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Self

THREAD = "eval-pipeline"


class Background:
    """Entering starts it, and leaving cancels what is left of it."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.loop, self._ended = asyncio.new_event_loop(), threading.Event()
        self._task = self.loop.create_task(work())

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name=THREAD, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.call_soon_threadsafe(self._task.cancel)
        self._ended.wait()
        self.loop.close()

    def _run(self) -> None:
        try:
            self.loop.run_until_complete(asyncio.wait([self._task]))
            if leftovers := asyncio.all_tasks(self.loop):  # started by a library
                for task in leftovers:
                    task.cancel()
                self.loop.run_until_complete(asyncio.wait(leftovers, timeout=1))
        finally:
            self._ended.set()

    def ticks(self, seconds: float) -> Iterator[None]:
        """Yield now and then until it ends, and once more. Raises what it raised."""
        while not self._ended.wait(seconds):
            yield
        yield
        self._task.result()


async def run_copies(work: Callable[[], Coroutine[Any, Any, None]], count: int) -> None:
    """Run this many copies side by side. An error in one, such as a full disk, cancels the rest and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
