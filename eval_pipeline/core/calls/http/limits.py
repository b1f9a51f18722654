"""How fast an endpoint may be called. All of a command's systems on one endpoint share its limits.

Each system calls from a thread and an event loop of its own.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from eval_pipeline.core.contracts.endpoints import Endpoint


class Limits:
    """The strictest limits that these entries state, and what the endpoint's 429s have taught so far."""

    def __init__(self, *entries: Endpoint) -> None:
        self.window = ConcurrencyWindow(min(entry.concurrency for entry in entries))
        self.requests = _slowest(entry.requests_per_minute for entry in entries)
        self.tokens = _slowest(entry.tokens_per_minute for entry in entries)

    def wait(self) -> float:
        """The seconds until the next call may go out."""
        paused = self.window.resume_at - time.monotonic()
        return max(paused, self.requests.wait() if self.requests else 0, self.tokens.wait() if self.tokens else 0)


def _slowest(per_minute: Iterable[float | None]) -> "Rate | None":
    stated = list(filter(None, per_minute))
    return Rate(min(stated)) if stated else None


class Rate:
    """Spreads a per-minute allowance evenly: providers enforce it over much less than a minute."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each, self._free_at, self._lock = 60 / per_minute, 0.0, threading.Lock()

    def wait(self) -> float:
        return self._free_at - time.monotonic()

    def take(self, amount: float) -> None:
        # Time lost to a late wake-up is made up, but being idle earns no burst.
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() - 0.005) + amount * self._seconds_each

    def correct(self, amount: float) -> None:
        with self._lock:
            self._free_at += amount * self._seconds_each


class ConcurrencyWindow:
    """How many calls may be in flight. Each 429 was one call too many, and ten successes earn one back."""

    def __init__(self, most: int) -> None:
        self.most, self.size, self.in_flight = most, float(most), 0
        self.resume_at, self.successes, self._lock = 0.0, 0, threading.Lock()
        self._just_throttled = False
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        while True:
            with self._lock:
                if self.in_flight < int(self.size):
                    self.in_flight += 1
                    return
                self._waiting.append(waiter := asyncio.get_running_loop().create_future())
            await waiter

    def leave(self) -> None:
        with self._lock:
            self.in_flight -= 1
            room = int(self.size) - self.in_flight
            while room > 0 and self._waiting:
                if not (waiter := self._waiting.popleft()).done():
                    room -= 1
                    with suppress(RuntimeError):  # its loop has just been closed, by Ctrl-C
                        waiter.get_loop().call_soon_threadsafe(_wake, waiter)

    def succeeded(self) -> None:
        self.size, self.successes = min(self.size + 0.1, self.most), self.successes + 1
        self._just_throttled = False

    def throttled(self, wait: float | None) -> None:
        self.size = max(self.size - 1, 1)
        # The first 429, or two in a row, pause every call. A later lone one among successes delays its own only.
        if wait and (self._just_throttled or not self.resume_at):
            self.resume_at = max(self.resume_at, time.monotonic() + wait)
        self._just_throttled = True


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
