"""What a call gives back, in one form for every provider: an `Answer` within the limits on size, or a `CallError`."""

import json
import re
from typing import Any, Literal, Self

import msgspec

from eval_pipeline.core.calls.reasoning import split_output
from eval_pipeline.core.calls.worker import excess
from eval_pipeline.core.contracts.endpoints import Price
from eval_pipeline.core.results.scoring import CUT_OFF_REASONS, REFUSAL_REASONS
from eval_pipeline.core.tables.limits import DEPTH, size

SCHEMA_FAILED = "schema_enforcement_failed"
_BROKEN = re.compile(r"error|abort|cancel|time_?out|failed|insufficient_system_resource|pause_turn|compaction")

# Each limit is well above real use, and docs/reference/running.md states it.
REPLY_BYTES = 32 * 10**6  # an HTTP body once it is unpacked, or a function's value as JSON
REPLY_CONTAINERS = 1_000_000  # an empty list is two bytes of a reply, and thirty times that in memory

TOO_LARGE = f"the reply is over {size(REPLY_BYTES)}"
TOO_DEEP = f"the reply has over {DEPTH} levels of lists and objects"
TOO_MANY = f"the reply has over {REPLY_CONTAINERS:,} lists and objects"
# The worker imports nothing of ours, so it is sent these.
LIMITS = {"bytes": (REPLY_BYTES, TOO_LARGE), "depth": (DEPTH, TOO_DEEP), "containers": (REPLY_CONTAINERS, TOO_MANY)}

FailureKind = Literal[
    "throttled",  # slow down and try again
    "unreachable",  # try again; soon stop
    "outage",  # try again
    "unreadable",  # the judge answered, but with no verdict: ask again
    "declined",  # the server says that trying again is no use, and does not blame the request
    "final",  # the case itself fails, as with an input that is too long
    "rejected",  # the case fails, or else a setting is wrong: other cases will tell
    "fatal",  # no case can succeed
]


class CallError(Exception):
    def __init__(
        self, kind: FailureKind, reason: str, wait: float | None = None, *, billed: bool = False, lost: bool = False
    ) -> None:
        self.kind, self.reason, self.wait = kind, reason, wait
        self.billed = billed  # the server may have done the work, though we have nothing to show for it
        self.lost = lost  # the Dask worker that made the call died, which says nothing of the endpoint


class Tokens(msgspec.Struct, gc=False):
    """`input` includes what was read from a cache or written to it, and `output` includes all reasoning."""

    input: int | None = None
    output: int | None = None
    cached: int = 0
    written: int = 0
    written_for_an_hour: int = 0  # among `written`
    hidden: int = 0  # among `output`: what the server left out of its own count of them

    @property
    def cache_counts(self) -> tuple[int, int, int]:
        return self.cached, self.written, self.written_for_an_hour

    def cost_at(self, price: Price) -> float | None:
        """None if the price is for tokens, and they were not counted."""
        if (self.input is None or self.output is None) and (price.input or price.output):
            return None
        return price.of(self.input or 0, self.output or 0, *self.cache_counts)

    def with_total(self, total: Any) -> Self:
        """Gemini and xAI count reasoning in the total alone, and bill it as output."""
        if self.input is not None and (rest := (token_count(total) or 0) - self.input) > (self.output or 0):
            self.hidden += rest - (self.output or 0)
            self.output = rest
        return self


class Answer(msgspec.Struct, gc=False):
    value: Any
    model: str | None
    tokens: Tokens
    stop_reason: str | None = None
    reasoning: str | None = None
    had_tags: bool = False  # some of the reasoning stood in the text
    failure: str | None = None  # why it is no answer, though it came with status 200 and is paid for
    failure_kind: FailureKind = "outage"
    paused: list[Any] | None = None  # the content to send back, for the model to go on from
    seconds: float = 0.0
    cost: float | None = None
    own_cost: bool = False  # a function returned the cost itself
    message: dict[str, Any] | None = None  # a chat model's turn in OpenAI's form, for a conversation to go on from

    def split_reasoning(self) -> None:
        """Move reasoning that stands between tags in the value to `reasoning`."""
        self.value, tagged = split_output(self.value)
        if tagged is not None:
            self.reasoning, self.had_tags = paragraphs(self.reasoning, tagged) or "", True
            if self.message:
                self.message["content"] = self.value if isinstance(self.value, str) else self.value["text"]

    def prepend(self, earlier: "Answer") -> None:
        """Join to this the part of the turn that came before a pause."""
        if isinstance(earlier.value, str) and isinstance(self.value, str):
            self.value = earlier.value + self.value
        self.reasoning = paragraphs(earlier.reasoning, self.reasoning)
        self.seconds += earlier.seconds
        self.cost = _sum(self.cost, earlier.cost)
        self.tokens.input = _sum(self.tokens.input, earlier.tokens.input)
        self.tokens.output = _sum(self.tokens.output, earlier.tokens.output)
        self.tokens.cached += earlier.tokens.cached
        self.tokens.written += earlier.tokens.written
        self.tokens.written_for_an_hour += earlier.tokens.written_for_an_hour


def _sum(first: Any, second: Any) -> Any:
    return None if first is None or second is None else first + second


def paragraphs(*parts: Any) -> str | None:
    return "\n\n".join(filter(None, map(text_or_none, parts))) or None


def failure_of(stop_reason: str | None) -> str | None:
    """Why a reply that ended like this must be discarded, if it must."""
    reason = (stop_reason or "stop").lower()
    if reason == "stop" or reason in CUT_OFF_REASONS or reason in REFUSAL_REASONS:
        return None
    return f"the reply broke off with the stop reason '{stop_reason}'" if _BROKEN.search(reason) else None


def past_limits(value: Any) -> str | None:
    """The limit that a value breaks, if any."""
    return excess(value, LIMITS)


def decode_reply(body: bytes) -> Any:
    """Raises ValueError, or CallError for one past the limits."""
    # It is not parsed yet, so brackets inside its strings count.
    if len(body) > REPLY_CONTAINERS and body.count(b"[") + body.count(b"{") > REPLY_CONTAINERS:
        raise CallError("final", TOO_MANY)
    try:
        return _decode(body)
    except RecursionError:
        raise CallError("final", TOO_DEEP) from None


def _decode(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:
        # Servers do send NaN, a byte-order mark, or half an emoji, and would send it again on every retry.
        lenient = json.loads(body.decode("utf-8-sig", errors="replace"), parse_constant=lambda _: None)
        return msgspec.json.decode(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(lenient, ensure_ascii=False)))


def token_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None


def text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
