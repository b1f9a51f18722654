"""One endpoint for the length of a command: a single attempt at a call, and what all attempts have shown."""

import asyncio
import time
from collections.abc import Callable

from eval_pipeline.contracts.endpoints import Endpoint
from eval_pipeline.execution import cluster
from eval_pipeline.execution.limits import past_limits
from eval_pipeline.execution.live.address import Address
from eval_pipeline.execution.live.failures import CallError
from eval_pipeline.execution.live.pacing import Rate, Window
from eval_pipeline.execution.live.protocols import Answer
from eval_pipeline.execution.live.wire import Request, Sender, Wire
from eval_pipeline.execution.meter import Meter
from eval_pipeline.records.cells import text_of

_BYTES_PER_TOKEN = 4
_LONG_REPLY = 4096  # tokens that a call in flight is given room for, where nothing limits its reply


class Link:
    def __init__(self, title: str, endpoint: Endpoint, address: Address, meter: Meter) -> None:
        self.title, self.endpoint, self.address, self.meter = title, endpoint, address, meter
        self.window = Window(endpoint.concurrency)
        self.stopped: str | None = None
        self.answered = 0
        # Until a reply has shown what a call costs, or which model serves it, calls go one at a time.
        self.careful = meter.max_cost is not None
        self._out = 0
        self._requests = Rate(endpoint.requests_per_minute) if endpoint.requests_per_minute else None
        self._tokens = Rate(endpoint.tokens_per_minute) if endpoint.tokens_per_minute else None
        self._rates = [rate for rate in (self._requests, self._tokens) if rate]
        limit = endpoint.settings.get("max_completion_tokens") or endpoint.settings.get("max_tokens")
        self._most_output = limit if isinstance(limit, int) else 0
        self._usual_tokens, self._dearest = 0, 0.0
        self._turn = asyncio.Lock()

    def sender(self, timeout: float) -> Sender:
        self._turn = asyncio.Lock()  # a lock belongs to one event loop
        if self.address.recipe and (scheduler := cluster.scheduler()):
            from eval_pipeline.execution.cluster.relay import Relay

            return Relay(scheduler, self.address.recipe, timeout)
        return Wire(self.address, timeout)

    def stop(self, reason: str) -> None:
        if self.stopped is None:
            self.stopped = reason
            self.meter.stop(f"{self.title} was stopped: {reason}")

    async def attempt(self, sender: Sender, request: Request, read: Callable[[bytes, str], Answer]) -> Answer | None:
        """None where the link was stopped before the call went out. Raises CallError."""
        await self.window.enter()
        try:
            tokens = await self._wait_for_turn(request)
            if self.stopped:
                return None
            self._out += 1
            try:
                answer = await self._exchange(sender, request, read)
            finally:
                self._out -= 1
            self._account(request, answer, tokens)
            return answer
        finally:
            self.window.leave()
            self.meter.release(id(request))

    def _cost_guess(self, request: Request) -> float:
        """On the high side: the dearest call so far, or this one's prompt with the longest reply allowed."""
        price = self.endpoint.price
        return max(price.of(_token_guess(request), self._most_output), self._dearest) if price else 0.0

    def _reserve(self, request: Request) -> bool | None:
        likely, price = self._cost_guess(request), self.endpoint.price
        longest = price.of(_token_guess(request), self._most_output or _LONG_REPLY) if price else 0.0
        return self.meter.reserve(id(request), likely, max(likely, longest))

    async def _wait_for_turn(self, request: Request) -> float:
        """Returns the tokens that it has taken from the rate."""
        async with self._turn:
            while not self.stopped:
                wait = max([self.window.resume_at - time.monotonic(), *(rate.wait() for rate in self._rates)])
                if wait > 0 or (self.careful and self._out and not self.answered):
                    await asyncio.sleep(min(wait, 0.25) if wait > 0 else 0.005)
                    continue
                reserved = self.meter.max_cost is None or self._reserve(request)
                if reserved:
                    break
                if reserved is None:
                    await asyncio.sleep(0.005)
                else:
                    self.stop(self.meter.money_spent)
            tokens = self._usual_tokens or _token_guess(request) + self._most_output
            if self._requests:
                self._requests.take(1)
            if self._tokens:
                self._tokens.take(tokens)
            return tokens

    async def _exchange(self, sender: Sender, request: Request, read: Callable[[bytes, str], Answer]) -> Answer:
        billed = True
        try:
            try:
                response = await sender.send(request)
            except CallError as error:
                billed = error.billed
                raise
            answer = read(response.body, response.content_type)
            if type(answer.value) is not str and (problem := past_limits(answer.value)):
                raise CallError("own", problem)
        except CallError as error:
            error.reason = self.address.secrets.from_message(error.reason)[:700]
            if error.kind == "throttled":
                self.window.throttled(error.wait)
            if billed:
                self.meter.set_aside(self._cost_guess(request))
            raise
        answer.seconds = response.seconds
        return answer

    def _account(self, request: Request, answer: Answer, tokens_taken: float) -> None:
        self.answered += 1
        self.window.succeeded()
        price, counted = self.endpoint.price, answer.input_tokens is not None and answer.output_tokens is not None
        used = answer.input_tokens or 0, answer.output_tokens or 0
        if price and (counted or not (price.input or price.output)):
            answer.cost = price.of(*used, answer.cached_tokens)
            self._dearest = max(self._dearest, answer.cost)
        guess = 0.0
        if not counted and (price or self._tokens):
            used = int(_token_guess(request)), len(text_of(answer.value)) // _BYTES_PER_TOKEN
            if price and answer.cost is None:
                guess = max(price.of(*used), price.of(used[0], self._most_output))
                self._dearest = max(self._dearest, guess)
        if self._tokens:
            self._tokens.correct(sum(used) - tokens_taken)
            self._usual_tokens = sum(used)
        self.meter.charge(answer.input_tokens, answer.output_tokens, answer.cost, guess)


def _token_guess(request: Request) -> float:
    return len(request.body or b"") / _BYTES_PER_TOKEN
