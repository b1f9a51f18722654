"""Counts the `usage` that a Python function returns, and holds its calls to the spending cap."""

from typing import Any

from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.calls.price_list import price_by_name
from eval_pipeline.core.calls.providers.function_model import answer_with_usage
from eval_pipeline.core.calls.replies import Answer, Tokens
from eval_pipeline.core.contracts.endpoints import Price

_UNPRICED = (
    "a call's cost is unknown, so the spending cap could not hold. Return a `cost` in `usage`, or `input_tokens`, "
    "`output_tokens` and a `model` with a known price."
)


def split_usage(value: Any) -> tuple[Any, dict[str, Any] | None]:
    """A system's output without its `usage`, and that. Text that is left alone is the output itself."""
    rest, usage = _split(value)
    if rest is value or not ("text" in rest or "tool_calls" in rest):
        return value, None
    return rest["text"] if rest.keys() == {"text"} else rest, usage


def _split(value: Any) -> tuple[Any, dict[str, Any] | None]:
    if type(value) is not dict or "usage" not in value or not isinstance(value["usage"], dict | None):
        return value, None
    return {key: part for key, part in value.items() if key != "usage"}, value["usage"]


class FunctionBudget:
    """One function's spending. What a call costs is known only once it has returned."""

    def __init__(self, title: str, role: str, meter: Meter, price: Price | None = None) -> None:
        self._title, self.role, self.meter, self._price = title, role, meter, price
        self.answered = 0
        self.stopped: str | None = None
        self._dearest: float | None = None  # None until a call has reported its usage
        self._has_unpriced = False

    def take(self, value: Any) -> Answer | None:
        """Count a returned value's usage. The answer has the value without it, and is None if there is none."""
        rest, usage = split_usage(value) if self.role == "system" else _split(value)
        if usage is None and self._price is None:
            return None if rest is value else Answer(rest, None, Tokens())
        answer = answer_with_usage(rest, usage or {})
        if not answer.own_cost and (price := self._price or (price_by_name(answer.model) if answer.model else None)):
            answer.cost = answer.tokens.cost_at(price)
        self._dearest = max(self._dearest or 0, answer.cost or 0)
        self._has_unpriced |= answer.cost is None
        self.meter.charge(answer.tokens.input, answer.tokens.output, answer.cost, 0, self.role)
        return answer

    def room(self, in_flight: int, concurrency: int) -> int:
        """How many more calls may go out under the cap. If none may and none is in flight, the function is stopped."""
        if self._dearest is None:  # it seems to be free, and gets more calls ahead the longer it stays so
            allowed = max(concurrency, self.answered // 8) if self.answered else 1
        elif self._has_unpriced:
            allowed = 0
        else:
            allowed = self.meter.affordable(self._dearest, concurrency)
        if not (allowed or in_flight):
            self.stopped = f"{self._title} was stopped: {_UNPRICED if self._has_unpriced else self.meter.money_spent}"
            self.meter.stop(self.stopped)
        return max(allowed - in_flight, 0)
