"""The scores of the metrics that measure a system: each output's seconds, cost, tokens or turns.

Cost is worked out from the stored tokens. A run keeps the prices that it used, and is costed again at another run's
before the two are compared.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from eval_pipeline.core.calls.price_list import ListedPrice
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.transcripts import transcript_of
from eval_pipeline.core.comparison.scores import SliceScores, groups_of
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Price
from eval_pipeline.core.contracts.metric_kinds.measured import MeasuredMetric, Quantile
from eval_pipeline.core.contracts.metrics import Metric
from eval_pipeline.core.results.case_scores import (
    MISSING,
    SCORED,
    SYSTEM_ERROR,
    UNBOUNDED,
    Floats,
    Grades,
    Indices,
    pick,
    slot_scores,
)
from eval_pipeline.core.runs.costs import Costs, call_costs, own_price, spec_of, stated_on_error, usage_by_slot
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.systems.outputs import Outputs
from eval_pipeline.core.systems.system import SystemSpec

Prices = dict[str, dict[str, Any]]  # each model's rates, as a run stores them


class Measurements:
    """Of one draw's outputs. `usage` has the stored row of each slot, and nulls where there is none."""

    def __init__(self, system: str, spec: SystemSpec, outputs: Outputs, usage: pa.Table, prices: Prices) -> None:
        """A model that `prices` lacks has the system's own price."""
        self._system, self._spec, self._outputs, self._usage, self._given = system, spec, outputs, usage, prices
        self.prices: Prices = {}  # those that were used

    @classmethod
    def of(cls, loaded: LoadedRun, prices: Prices) -> "Measurements":
        run = loaded.run
        return cls(run.system, spec_of(loaded.draw), loaded.outputs, usage_by_slot(loaded), run.prices | prices)

    def grades(self, metric: Metric) -> Grades:
        of, least, outputs = str(metric.measures), metric.failure, self._outputs
        is_stored = cells.mask(cells.column_of(self._usage, "timed_out").is_valid())
        failed, amounts = is_stored & (outputs.status == SYSTEM_ERROR), self._amounts(of)
        amounts = np.where(failed, np.fmax(amounts, least) if least else np.nan, np.where(is_stored, amounts, np.nan))
        unknown = np.isnan(amounts)
        reasons = [
            self._why_unknown(of),
            f"the system failed, so what an answer takes is unknown. Say what a failure counts as with "
            f"`metrics.{metric.name}.on_error`",
        ]
        own = pick(cells.texts(reasons), np.where(unknown & is_stored, failed, -1))
        status = np.select([unknown, failed], [MISSING, SYSTEM_ERROR], SCORED).astype(np.int8)
        return Grades(amounts, status, pc.coalesce(own, outputs.reason))

    def latency(self, contract: Contract, chosen: Indices) -> dict[str, float]:
        """What a `quantile` of seconds would give for the median and the 95th percentile, where both are known."""
        if (seconds := self._usage["seconds"]).null_count == len(seconds):
            return {}
        runner, groups, figures, amounts = contract.spec.runner, groups_of(contract, [chosen]), {}, None
        for name, q in (("median", 0.5), ("p95", 0.95)):
            settings = Quantile(of="seconds", q=q, on_error=stated_on_error(contract, "seconds"))
            metric = MeasuredMetric(name, (0, UNBOUNDED), "lower", {}, settings, runner.timeout)
            amounts = self.grades(metric).score if amounts is None else amounts
            figures[name] = float(metric.estimator.value(groups, metric.bounds({name: amounts}, runner.repeats))[0])
        return {} if np.isnan([*figures.values()]).any() else figures

    def _amounts(self, of: str) -> Floats:
        if of == "cost":
            return call_costs(self._system, self._spec, self._usage, self._price)
        column = self._usage[of]
        if of == "turns" and column.null_count:
            column = pc.coalesce(column, _turns_in(self._outputs.value) if self._spec.is_recorded else 1)
        return np.asarray(column, np.float64)

    def _price(self, key: str, model: str | None) -> Price | None:
        price = msgspec.convert(self._given[key], ListedPrice) if key in self._given else own_price(self._spec, model)
        if price:
            self.prices[key] = _rates(price)
        return price

    def _why_unknown(self, of: str) -> str:
        if self._spec.is_recorded:
            return f"the recorded outputs have no {of}. Name its column with `measurements: {{{of}: COLUMN}}`"
        remedy = "A Python system returns them in `usage`, and an `http` system names their paths"
        if of == "cost":
            return "its cost is unknown. That takes token counts and a `price`, or a `cost` in a function's `usage`"
        return f"the reply has no count of {of}. {remedy}"


def _turns_in(outputs: pa.Array) -> pa.Array:
    """Null where an output is no transcript."""
    transcripts = map(transcript_of, cells.each_value(outputs.fill_null(cells.NULL), 100))
    return pa.array([(transcript.turns or None) if transcript else None for transcript in transcripts], pa.int64())


def _rates(price: Price) -> dict[str, Any]:
    """Without its source, so that equal prices are equal."""
    rates = {name: value for name, value in msgspec.structs.asdict(price).items() if value}
    if isinstance(price, ListedPrice) and price.long:
        rates["long"] = _rates(price.long)
    return {name: value for name, value in rates.items() if name != "source"}


def priced_apart(prices: Prices, others: Prices) -> list[str]:
    """The models that have another price in each."""
    return [model for model, rates in prices.items() if others.get(model, rates) != rates]


def at_prices(loaded: LoadedRun, prices: Prices) -> LoadedRun:
    """The run with its costs at these prices. It stays as it is where its tokens are out of reach."""
    if isinstance(loaded, BaselineRun) or not priced_apart(loaded.run.prices, prices):
        return loaded
    with suppress(EvalError, OSError):  # a holdout's outputs may be sealed
        contract, measurements = loaded.contract, Measurements.of(loaded, prices)
        costs = {name: measurements.grades(one) for name, one in contract.metrics.items() if one.measures == "cost"}
        rows = {(row.metric, row.slice): row for row in SliceScores(contract, loaded.chosen).rows(costs)}
        figures = ("estimate", "lower", "upper", "at_least", "at_most")
        priced = copy(loaded)
        priced.rows = [
            replace(row, **{name: getattr(new, name) for name in figures})
            if (new := rows.get((row.metric, row.slice)))
            else row
            for row in loaded.rows
        ]
        priced.run = replace(loaded.run, rows=priced.rows, prices=measurements.prices)
        priced.grades = loaded.grades | costs
        priced.slot_scores = slot_scores(priced.grades)
        return priced
    return loaded


def at_baseline_prices(loaded: LoadedRun) -> LoadedRun:
    """The gate keeps the baseline's prices until the next `bless`, so that no price can change a verdict."""
    baseline = loaded.suite.baseline
    return at_prices(loaded, baseline.measured.run.prices) if baseline else loaded


def at_one_price(runs: Sequence[LoadedRun], costs: Costs | None = None) -> list[LoadedRun]:
    """At today's prices or else the newest run's, except that a run which only git has keeps its own."""
    prices: Prices = {}
    for loaded in sorted(runs, key=lambda loaded: loaded.run.order):
        prices |= loaded.run.prices
    prices |= {key: _rates(price) for key, price in costs.by_key.items()} if costs else {}
    for loaded in (loaded for loaded in runs if isinstance(loaded, BaselineRun)):
        prices |= loaded.run.prices
    return [at_prices(loaded, prices) for loaded in runs]
