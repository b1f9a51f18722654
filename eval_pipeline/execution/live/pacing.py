"""How fast to call an endpoint: within its declared rates, and slower while it says 429."""

import asyncio
import time
from collections import deque


class Rate:
    """Spreads a per-minute allowance evenly: providers enforce it over much less than a minute."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each, self._free_at = 60 / per_minute, 0.0

    def wait(self) -> float:
        return self._free_at - time.monotonic()

    def take(self, amount: float) -> None:
        # A late wake-up may be made good, but an idle spell earns no burst.
        self._free_at = max(self._free_at, time.monotonic() - 0.005) + amount * self._seconds_each

    def correct(self, amount: float) -> None:
        self._free_at += amount * self._seconds_each


class Window:
    """How many calls may be in flight. It shrinks by a third under 429, and grows back with each success."""

    def __init__(self, most: int) -> None:
        self.most, self.size, self.in_flight = most, float(most), 0
        self.resume_at = 0.0
        self._shrunk_at = 0.0
        self._just_throttled = True  # so that the first 429 is believed at once
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        while self.in_flight >= int(self.size):
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]
        self.in_flight += 1

    def leave(self) -> None:
        self.in_flight -= 1
        for _ in range(min(int(self.size) - self.in_flight, len(self._waiting))):
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(None)

    def succeeded(self) -> None:
        self.size = min(self.size + 0.1, self.most)
        self._just_throttled = not self._shrunk_at

    def throttled(self, sent_at: float, wait: float | None) -> None:
        now = time.monotonic()
        # The calls that were already out when it shrank say nothing about the new size.
        if sent_at >= self._shrunk_at:
            self.size, self._shrunk_at = max(self.size * 2 / 3, 1), now
        # A lone 429 among successes delays its own call only. Two in a row pause them all.
        if wait and self._just_throttled:
            self.resume_at = max(self.resume_at, now + wait)
        self._just_throttled = True
