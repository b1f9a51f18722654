"""Counts one command's calls, tokens and money, and enforces `--max-calls` and `--max-cost`."""

import threading
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.contracts.endpoints import Price
from eval_pipeline.core.results.base import Calls, Usage
from eval_pipeline.core.results.case_scores import Floats
from eval_pipeline.core.store.ledger import CACHE_COUNTS


@dataclass
class Meter:
    max_cost: float | None = None
    max_calls: int | None = None
    calls: Calls = field(default_factory=Calls)
    saved: Calls = field(default_factory=Calls)
    usage: Usage = field(default_factory=Usage)
    stops: list[str] = field(default_factory=list)  # why work was left undone
    planned_cost: float | None = 0.0  # in a dry run; None once a call's cost cannot be guessed
    redact: Callable[[str], str] = str  # hides a message that may quote a holdout
    capped: bool = False
    _spent: float = 0.0  # what was paid, with a guess for calls whose server counted no tokens
    _reserved: dict[int, float] = field(default_factory=dict)
    _waiting: dict[int, None] = field(default_factory=dict)  # the calls that wait for money, in order
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count(self, role: str, calls: int) -> None:
        setattr(self.calls, role, getattr(self.calls, role) + calls)

    def plan(self, role: str, calls: int, cost_each: float | None) -> None:
        self.count(role, calls)
        if calls:
            self.planned_cost = (
                None if cost_each is None or self.planned_cost is None else self.planned_cost + calls * cost_each
            )

    def count_saved(self, role: str, calls: int) -> None:
        setattr(self.saved, role, getattr(self.saved, role) + calls)

    def admit(self, role: str, wanted: int) -> int:
        """Count as many of these calls as `max_calls` leaves room for, and return how many."""
        with self._lock:
            if self.max_calls is not None:
                wanted = min(wanted, self.max_calls - self.calls.paid)
            self.count(role, wanted)
        return wanted

    @property
    def calls_spent(self) -> str:
        return f"the cap of {self.max_calls:,} calls is reached. Raise --max-calls, or run it again for as many more."

    @property
    def money_spent(self) -> str:
        return f"the spending cap of {self.max_cost:g} is reached. Raise --max-cost, or run it again to spend as much."

    def require_price(self, title: str, price: Price | None) -> None:
        if self.max_cost is not None and price is None:
            raise PlainError(
                f"{title} has no price, so the spending cap could not hold. Add `price: {{input: …, output: …}}`, per "
                "million tokens, or cap the calls with --max-calls."
            )

    def reserve(self, call: int, likely: float, most: float) -> bool | None:
        """Set money aside for a call. None means: ask again when others have come back.

        It goes out only if the cap holds even when every call in flight costs its `most`. So however long the replies
        are, only the last call to go out can pass the cap.
        """
        assert self.max_cost is not None
        with self._lock:
            # First come, first served, or a system would use up the cap while its judge waited.
            self._waiting[call] = None
            if next(iter(self._waiting)) != call:
                return None
            fits = self._spent + sum(self._reserved.values()) + likely <= self.max_cost * (1 + 1e-9)
            if self._reserved and not fits:
                return None
            del self._waiting[call]
            if fits:
                self._reserved[call] = most
            return fits

    def release(self, call: int) -> None:
        if self.max_cost is not None:
            with self._lock:
                self._reserved.pop(call, None)
                self._waiting.pop(call, None)

    def affordable(self, cost_each: float, wanted: int) -> int:
        """How many of these calls the money that is left would pay for."""
        assert self.max_cost is not None
        left = max(self.max_cost * (1 + 1e-9) - self._spent, 0)
        return wanted if cost_each * wanted <= left else int(left / cost_each)

    def charge(
        self,
        input_tokens: int | None,
        output_tokens: int | None,
        cost: float | None,
        guess: float,
        role: str = "system",
    ) -> None:
        with self._lock:
            usage = self.usage
            if input_tokens is not None:
                usage.input_tokens = (usage.input_tokens or 0) + input_tokens
            if output_tokens is not None:
                usage.output_tokens = (usage.output_tokens or 0) + output_tokens
            if cost is None:
                usage.unpriced_calls += 1
            else:
                usage.cost = (usage.cost or 0) + cost
                share = f"{role}_cost" if role in ("system", "user") else "judge_cost"
                setattr(usage, share, (getattr(usage, share) or 0) + cost)
            self._spent += guess if cost is None else cost

    def set_aside(self, guess: float) -> None:
        """Hold against the cap a call that brought no answer, and may be billed all the same."""
        with self._lock:
            self._spent += guess

    def stop(self, reason: str) -> None:
        capped = (self.max_calls is not None and reason.endswith(self.calls_spent)) or (
            self.max_cost is not None and reason.endswith(self.money_spent)
        )
        self.capped |= capped
        if (reason := reason if capped else self.redact(reason)) not in self.stops:
            self.stops.append(reason)

    def add(self, other: "Meter") -> None:
        """Count the calls that another meter, with no cap, has counted."""
        add_counts(self.calls, other.calls)
        add_counts(self.usage, other.usage)
        for reason in other.stops:
            self.stop(reason)

    def reading(self) -> tuple[Calls, Calls, Usage]:
        return copy(self.calls), copy(self.saved), copy(self.usage)

    def since(self, earlier: tuple[Calls, Calls, Usage]) -> tuple[Calls, Calls, Usage]:
        now = self.reading()
        for counts, before in zip(now, earlier, strict=True):
            add_counts(counts, before, -1)
        return now


def add_counts(counts: msgspec.Struct, other: msgspec.Struct, times: int = 1) -> None:
    for name in counts.__struct_fields__:
        if amount := getattr(other, name):
            setattr(counts, name, max((getattr(counts, name) or 0) + times * amount, 0))


def _calls_in(rows: pa.Table) -> Floats:
    """A conversation's row stands for all the calls of its system."""
    return np.asarray(rows["calls"].fill_null(1) if "calls" in rows.column_names else np.ones(len(rows)), np.float64)


def costs_at(price: Price, rows: pa.Table) -> Floats:
    """What each stored row costs at this price. NaN where the price is for tokens, and they were not counted."""
    calls = np.maximum(_calls_in(rows), 1)
    counted: list[Any] = [np.asarray(rows[name], np.float64) / calls for name in ("input_tokens", "output_tokens")]
    cache: list[Any] = [np.asarray(rows[name].fill_null(0), np.float64) / calls for name in CACHE_COUNTS.names]
    each = price.of(*(counted if price.input or price.output else map(np.nan_to_num, counted)), *cache)
    return np.asarray(each * calls)


def _cost_per_call(costs: Floats, rows: pa.Table) -> float:
    return float(np.nansum(costs) / max(_calls_in(rows)[~np.isnan(costs)].sum(), 1))


def usual_cost(price: Price | None, earlier: pa.Table) -> float | None:
    """What a call costs at today's price, going by the tokens of earlier calls."""
    if price is None:
        return None
    if not (price.input or price.output):
        return price.call
    costs = costs_at(price, earlier)
    return None if np.isnan(costs).all() else _cost_per_call(costs, earlier)


def usual_function_cost(earlier: pa.Table) -> float | None:
    """What a Python function's earlier calls cost on average. One that has returned no usage counts as free."""
    costs = np.asarray(earlier["cost"], np.float64)
    if np.isnan(costs).all():
        return None if earlier["input_tokens"].null_count < len(earlier) else 0.0
    return _cost_per_call(costs, earlier)
