"""Numbers as people read them: a metric from 0 to 1 in percentage points, any other in its own unit, and costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.render.document import Document, Heading
from eval_pipeline.core.results.base import Calls, Plan, PriceUsed, RunCost, Spending
from eval_pipeline.core.results.case_scores import UNBOUNDED
from eval_pipeline.core.results.leaderboard import RankedRuns
from eval_pipeline.core.results.scoring import CompareRow


def is_endless(value: float) -> bool:
    """Whether it stands for a limit that a measurement does not have."""
    return abs(value) > UNBOUNDED / 1e12


@dataclass(frozen=True)
class Scale:
    range: tuple[float, float]
    symbol: str = ""  # the unit of a measurement

    @property
    def percent(self) -> bool:
        return tuple(self.range) == (0, 1)

    @property
    def unit(self) -> str:
        return (
            f"in {self.symbol or '%'}"
            if self.percent or self.symbol
            else f"from {self.range[0]:g} to {self.range[1]:g}"
        )

    def span(self, *values: float) -> float:
        """What to judge a distance by: the range or, for a measurement, the size of these values."""
        return (max(map(abs, values)) or 1) if self.symbol else self.range[1] - self.range[0]

    def number(self, value: float) -> float:
        """The value in `unit`."""
        return value * 100 if self.percent else value

    def _format(self, value: float | None, sign: str) -> str:
        if value is None:
            return ""
        if self.symbol:
            return f"{'-' if value < 0 else sign}{self._measured(abs(value))}"
        span = self.span()
        digits = 1 if self.percent or span >= 100 else 2 if span >= 1 else 5
        return f"{self.number(value):{sign}z.{digits}f}"

    def _measured(self, amount: float) -> str:
        """To three significant digits, and with no exponent."""
        if is_endless(amount):
            return "∞"
        digits = min(max(2 - math.floor(math.log10(amount)), 0), 9) if amount else 0
        return f"${amount:,.{digits}f}" if self.symbol == "$" else f"{amount:,.{digits}f} {self.symbol}"

    def score(self, value: float | None) -> str:
        return self._format(value, "")

    def change(self, value: float | None) -> str:
        return self._format(value, "+" if value else "")

    def amount(self, value: float) -> str:
        return self.score(abs(value)) + (" points" if self.percent else "")

    def interval(self, lower: float | None, upper: float | None) -> str:
        return "" if lower is None else f"{self.score(lower)} to {self.score(upper)}"

    def score_or_bounds(self, estimate: float | None, at_least: float | None, at_most: float | None) -> str:
        """The estimate or, where unscored cases leave none, the range that it must lie in."""
        return self.score(estimate) or self.interval(at_least, at_most)

    def change_interval(self, lower: float | None, upper: float | None) -> str:
        return "" if lower is None else f"{self.change(lower)} to {self.change(upper)}"


PERCENT = Scale((0, 1))


class Scaled(Protocol):
    """A result or a contract."""

    @property
    def ranges(self) -> Mapping[str, tuple[float, float]]: ...

    @property
    def units(self) -> Mapping[str, str]: ...


def scale_of(source: Scaled, metric: str) -> Scale:
    return Scale(source.ranges[metric], source.units.get(metric, ""))


def scales_of(source: Scaled) -> dict[str, Scale]:
    return {metric: scale_of(source, metric) for metric in source.ranges}


def case_score(score: float, unit: str) -> str:
    return Scale((0, UNBOUNDED), unit).score(score) if unit else f"{score:.4g}"


def ratio_note(row: CompareRow, link: str) -> str:
    return "" if row.ratio is None else f", {link} {row.ratio:,.2f} times the baseline's"


def covering(scale: Scale, *old_scores: float | None) -> Scale:
    """A scale wide enough for the old scores too, so that one from 1 to 5 is not shown as a percentage."""
    old = [round(score, 9) for score in old_scores if score is not None]
    return Scale((min([scale.range[0], *old]), max([scale.range[1], *old])), scale.symbol)


def baseline_score(row: CompareRow) -> float | None:
    """The baseline's restated score where there is one, so that the report's columns subtract."""
    return row.restated_baseline if row.label == "restated" else row.baseline


def effective_size(cases: int, effective_families: float | None) -> str:
    """Empty where it is just the number of cases, so that a suite with no families or weights has no such column."""
    return f"{effective_families:,.0f}" if effective_families and round(effective_families) != cases else ""


def calls_made(calls: Calls) -> str:
    counts = [(calls.system, "system call"), (calls.user, "simulated user call"), (calls.tool, "tool call")]
    counts += [(calls.judge, "judge call"), (calls.python_grader, "Python grader call")]
    return ", ".join(counted(count, noun) for count, noun in counts if count) or "no calls"


def calls_planned(calls: Calls) -> str:
    """A plan counts each conversation to its limits, which few reach."""
    return "at most " * bool(calls.user or calls.tool) + calls_made(calls)


def minute(moment: str) -> str:
    """A record's time, to the minute."""
    return moment[:16].replace("T", " ")


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"


def run_cost(cost: RunCost) -> str:
    return "unknown" if cost.cost is None else "at least " * bool(cost.unpriced_calls) + money(cost.cost)


def price_lines(prices: list[PriceUsed]) -> list[str]:
    """Which prices the costs of several runs rest on."""
    if not prices:
        return []
    lines = ["Costs leave out the judges, and use one price for each model, per million tokens:"]
    for price in prices:
        tokens = (("in", price.input), ("cached", price.cached_input), ("out", price.output))
        rates = [f"{rate:g} {name}" for name, rate in tokens if rate is not None and (price.input or price.output)]
        rates += [f"{price.call:g} a call"] if price.call else []
        stated = ", ".join(rates) or ("free" if price.input is not None else "the cost")
        unit = " (US dollars)" * price.source.startswith("genai-prices")
        unknown = " Calls that release 0.2.0 stored count as uncached." * price.cache_unknown
        lines.append(f"  {price.model}: {stated}, from {price.source}{unit}.{unknown}")
    return lines


def spending_lines(result: Spending | RankedRuns) -> list[str]:
    usage, parts = result.usage, []
    if usage.input_tokens or usage.output_tokens:
        parts.append(f"{usage.input_tokens or 0:,} tokens in and {usage.output_tokens or 0:,} out")
    if usage.cost:
        shares = (("system", usage.system_cost), ("simulated user", usage.user_cost), ("judges", usage.judge_cost))
        details = [f"{name} {money(amount)}" for name, amount in shares if amount]
        details += [f"without {counted(usage.unpriced_calls, 'unpriced call')}"] if usage.unpriced_calls else []
        parts.append(f"cost {money(usage.cost)}" + f" ({', '.join(details)})" * bool(details))
    if usage.retries:
        parts.append(f"{usage.retries:,} {'retry' if usage.retries == 1 else 'retries'}")
    lines = [f"Used: {', '.join(parts)}."] if parts else []
    return lines + ([f"Saved by reuse: {calls_made(result.saved)}."] if result.saved != Calls() else [])


def plan_report(plan: Plan) -> Document:
    lines = [f"Saved by reuse: {calls_made(plan.saved)}."] if plan.saved != Calls() else []
    if plan.estimated_cost is None:
        lines.append("The cost is unknown: it takes a price, and the tokens of an earlier run (try --limit 20).")
    elif plan.estimated_cost:
        lines.append(f"Estimated cost: {money(plan.estimated_cost)}, going by the tokens of earlier calls.")
    if plan.calls.user or plan.calls.tool:
        lines.append("These are upper limits: each conversation is counted to its `max_turns` and `max_steps`.")
    lines.append("Nothing was called or stored.")
    return [Heading(f"This would make {calls_made(plan.calls)}"), "\n".join(lines)]
