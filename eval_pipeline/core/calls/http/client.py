"""One attempt at a call to an endpoint, within its rate limits and the spending cap. `retries.py` repeats it."""

import asyncio
import re
import time
from collections.abc import Callable

import msgspec

from eval_pipeline.core.calls.dask.setting import dask_scheduler
from eval_pipeline.core.calls.http.address import Address
from eval_pipeline.core.calls.http.exchange import Request, Sender
from eval_pipeline.core.calls.http.limits import Limits
from eval_pipeline.core.calls.http.transport import HttpTransport
from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.providers.provider import Provider
from eval_pipeline.core.calls.providers.refused_settings import remedy_for
from eval_pipeline.core.calls.replies import Answer, CallError, decode_reply, past_limits, token_count
from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import log
from eval_pipeline.core.contracts.endpoints import Endpoint, Price

_MOST_PAUSES = 10
_SLOWED = (
    "%s has no limit on the length of its replies, so few calls at a time fit under the spending cap. For full speed, "
    "set a `%s` that its server keeps to, or cap the calls with --max-calls instead."
)
_BYTES_PER_TOKEN = 4
_UNLIMITED = 1_000_000  # the tokens to allow for where nothing sets a limit
_TOKENS_PER_SECOND = 1000  # more than all but the fastest servers write
# With these the server reads more than the request holds: files, pages, or the results of its own tools.
_FETCHES = re.compile(
    rb'"(?:url|image_url)":"(?!data:image/)|"(?:file_id|web_search_options|plugins|mcp_servers)":|:online"'
    rb'|"(?:file_url|previous_response_id|conversation|prompt)":'  # what the Responses API keeps or fetches
    rb'|"type":"(?:web_|code_|file_search|tool_search|mcp|shell|programmatic_|image_generation|openrouter:)'
    rb'|application/pdf|"input_audio"'  # their size sets no bound on their tokens
)
# A file in a request.
_BASE64 = re.compile(rb'(?:;base64,|"data":")[A-Za-z0-9+/=]{100,}')
_FILE_TOKENS = 1_500  # about what a picture or a page counts as
_MOST_PICTURE_TOKENS = 50_000  # gpt-4o-mini counts the most, 48,169


class EndpointClient:
    def __init__(
        self, title: str, endpoint: Endpoint, address: Address, meter: Meter, role: str, limits: Limits | None = None
    ) -> None:
        self.title, self.endpoint, self.address, self.meter = title, endpoint, address, meter
        self._role = role
        self._limits = limits or Limits(endpoint)
        self.window, self._requests, self._tokens = self._limits.window, self._limits.requests, self._limits.tokens
        self.stopped: str | None = None
        self.answered = 0
        # Until a reply has shown what a call costs, or which model serves it, calls go one at a time.
        self.probes_first = meter.max_cost is not None
        self._in_flight = 0
        self._costs, self._usual_tokens = CostEstimator(endpoint, address.provider), 0
        self._warned_of_slowness = endpoint.concurrency == 1
        self._turn = asyncio.Lock()

    def sender(self, timeout: float) -> Sender:
        self._turn = asyncio.Lock()  # a lock belongs to one event loop
        if self.address.function:
            return self.address.function.sender(self.endpoint.concurrency, timeout)
        if self.address.recipe and (scheduler := dask_scheduler()):
            from eval_pipeline.core.calls.http.dask_relay import DaskRelay

            return DaskRelay(scheduler, self.address.recipe, timeout)
        return HttpTransport(self.address, timeout)

    def stop(self, reason: str) -> None:
        if self.stopped is None:
            self.stopped = reason
            self.meter.stop(f"{self.title} was stopped: {reason}")

    async def attempt(self, sender: Sender, request: Request, read: Callable[[bytes, str], Answer]) -> Answer | None:
        """None if the client was stopped before the call went out. Raises CallError."""
        answer, pauses = await self._call(sender, request, read), 0
        while answer and answer.paused:
            if (pauses := pauses + 1) > _MOST_PAUSES:
                raise CallError("declined", f"the turn was still paused after {_MOST_PAUSES} continuations")
            assert self.address.provider
            body = self.address.provider.continued(decode_reply(request.body or b""), answer.paused)
            earlier, request = answer, request._replace(body=msgspec.json.encode(body))
            if (answer := await self._call(sender, request, read)) is None:
                raise CallError("declined", "the calls were stopped while its turn was paused")
            self.address.provider.join(earlier, answer)
        return answer

    async def _call(self, sender: Sender, request: Request, read: Callable[[bytes, str], Answer]) -> Answer | None:
        await self.window.enter()
        try:
            tokens = await self._wait_for_turn(request)
            if self.stopped:
                return None
            self._in_flight += 1
            try:
                answer = await self._exchange(sender, request, read)
            finally:
                self._in_flight -= 1
            self._account(request, answer, tokens)
            if type(answer.value) is not str and (problem := past_limits(answer.value)):
                raise CallError("final", problem)
            if answer.failure:
                raise CallError(answer.failure_kind, self.address.secrets.from_message(answer.failure)[:700])
            return answer
        finally:
            self.window.leave()
            self.meter.release(id(request))

    def _reserve(self, request: Request) -> bool | None:
        reserved = self.meter.reserve(id(request), self._costs.likely(request), self._costs.most(request))
        if reserved is None and self._costs.unlimited and not self._warned_of_slowness:
            self._warned_of_slowness = True
            log.info(_SLOWED, self.title, self._costs.limit_setting)
        return reserved

    async def _wait_for_turn(self, request: Request) -> float:
        """Returns the tokens that it has taken from the rate."""
        async with self._turn:
            while not self.stopped:
                wait = self._limits.wait()
                if wait > 0 or (self.probes_first and self._in_flight and not self.answered):
                    self.meter.release(id(request))  # its place among those that wait for money
                    await asyncio.sleep(min(wait, 0.25) if wait > 0 else 0.005)
                    continue
                reserved = self.meter.max_cost is None or self._reserve(request)
                if reserved:
                    break
                if reserved is None:
                    await asyncio.sleep(0.005)
                else:
                    self.stop(self.meter.money_spent)
            if self._requests:
                self._requests.take(1)
            if not self._tokens:
                return 0
            self._tokens.take(tokens := self._usual_tokens or token_guess(request) + self._costs.stated_limit)
            return tokens

    async def _exchange(self, sender: Sender, request: Request, read: Callable[[bytes, str], Answer]) -> Answer:
        billed, sent_at = True, time.monotonic()
        try:
            try:
                response = await sender.send(request)
            except CallError as error:
                billed = error.billed
                raise
            answer = read(response.body, response.content_type)
        except CallError as error:
            error.reason = self.address.secrets.from_message(error.reason)[:700]
            self._stop_for_a_setting(error)
            if error.kind == "throttled":
                self.window.throttled(error.wait)
            if billed:
                self.meter.set_aside(self._costs.unanswered(request, time.monotonic() - sent_at))
            raise
        answer.seconds = response.seconds
        return answer

    def _stop_for_a_setting(self, error: CallError) -> None:
        """Make the error fatal if it blames a setting, so that it is held against no case."""
        provider = self.address.provider
        # A 422 repeats the request, and a case may speak of settings.
        if not provider or error.kind not in ("rejected", "fatal") or error.reason.startswith("HTTP 422"):
            return
        if remedy := remedy_for(error.reason, provider, self.endpoint.settings):
            then = "" if self._role == "system" else ", which in a frozen suite takes a new version"
            error.kind, error.reason = "fatal", f"{error.reason.rstrip('.')}. {remedy}{then}."

    def _account(self, request: Request, answer: Answer, tokens_taken: float) -> None:
        self.answered += 1
        self.window.succeeded()
        charged = self._costs.price_answer(request, answer)
        if self._tokens:
            self._usual_tokens = sum(tokens_used(request, answer))
            self._tokens.correct(self._usual_tokens - tokens_taken)
        self.meter.charge(answer.tokens.input, answer.tokens.output, answer.cost, charged, self._role)


def token_guess(request: Request) -> float:
    text, files = _without_files(request)
    return len(text) / _BYTES_PER_TOKEN + files * _FILE_TOKENS


def _without_files(request: Request) -> tuple[bytes, int]:
    """The body without its base64, which is not billed as text, and the number of files in it."""
    body = request.body or b""
    return _BASE64.subn(b"", body) if b"base64" in body or b'"input_audio"' in body else (body, 0)


class CostEstimator:
    """What a call is likely to cost, and the most that it can.

    It learns from each reply, since a server may add to the prompt, or not keep to the limit on tokens.
    """

    def __init__(self, endpoint: Endpoint, provider: Provider | None) -> None:
        price = price_of(endpoint)
        self._price, self._is_priced, self._provider = price or Price(), price is not None, provider
        # An `http` system has no provider, and its settings are only a description.
        names = provider.token_limit_settings if provider else ()
        self.limit_setting = names[-1] if names else "max_tokens"
        self.stated_limit = max((token_count(endpoint.settings.get(name)) or 0 for name in names), default=0)
        self._limit = self.stated_limit or (provider.default_token_limit(endpoint.settings) if provider else None)
        self._highest_cost, self._added_input = 0.0, 0

    @property
    def unlimited(self) -> bool:
        """Whether a reply's length costs money and has no limit."""
        return not self._limit and self._price.output > 0

    def likely(self, request: Request) -> float:
        """On the high side: the costliest call so far, or this one's prompt with the longest reply allowed."""
        return max(self._price.of(token_guess(request), self.stated_limit), self._highest_cost)

    def most(self, request: Request) -> float:
        body, files = _without_files(request)
        is_bounded = self._provider and not _FETCHES.search(body)
        # No token is shorter than a byte.
        input_tokens = len(body) + files * _MOST_PICTURE_TOKENS + (self._added_input if is_bounded else _UNLIMITED)
        output_tokens = self._limit or _UNLIMITED
        return max(
            self._price.of(input_tokens, output_tokens),
            self._price.of(input_tokens, output_tokens, 0, input_tokens, input_tokens),
            self._highest_cost,
        )

    def unanswered(self, request: Request, seconds: float) -> float:
        """For a call that timed out or broke: the server may have been writing all that time."""
        output_tokens = min(seconds * _TOKENS_PER_SECOND, self._limit or _UNLIMITED)
        return max(self.likely(request), self._price.of(token_guess(request), output_tokens))

    def price_answer(self, request: Request, answer: Answer) -> float:
        """Price the answer, if its tokens are counted or free. Returns what to hold against the cap."""
        price, tokens = self._price, answer.tokens
        if not self._is_priced:
            return 0.0
        charged = answer.cost = answer.cost if answer.own_cost else tokens.cost_at(price)
        if charged is None:
            input_tokens, output_tokens = tokens_used(request, answer)
            charged = price.of(input_tokens, max(output_tokens, self.stated_limit))
        self._highest_cost = max(self._highest_cost, charged)
        self._added_input = max(self._added_input, (tokens.input or 0) - len(_without_files(request)[0]))
        if tokens.hidden or (tokens.output or 0) > (self._limit or _UNLIMITED):
            self._limit = None
        return charged


def tokens_used(request: Request, answer: Answer) -> tuple[int, int]:
    """As the server counted them, or else guessed from the lengths."""
    input_tokens, output_tokens = answer.tokens.input, answer.tokens.output
    if output_tokens is None:
        output_tokens = (len(text_of(answer.value)) + len(answer.reasoning or "")) // _BYTES_PER_TOKEN
    return int(token_guess(request)) if input_tokens is None else input_tokens, output_tokens
