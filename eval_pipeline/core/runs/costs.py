"""What runs' outputs cost, for showing side by side: worked out from their stored tokens, at one price per model."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.meter import costs_at
from eval_pipeline.core.calls.price_list import ListedPrice, billed_model, listed_price, price_by_name
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import Endpoint, Price
from eval_pipeline.core.contracts.metric_kinds.measured import Measured
from eval_pipeline.core.results.base import PriceUsed, RunCost
from eval_pipeline.core.results.case_scores import Floats, Mask, Measurement, slots_of
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.catalog import read_entries
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.core.systems.outputs import stored_rows, usage_at
from eval_pipeline.core.systems.system import SystemSpec

_COUNTED = ["input_tokens", "cost"]
PriceFor = Callable[[str, str | None], Price | None]  # from a price's key, and the model that a function named


def call_costs(system: str, spec: SystemSpec, usage: pa.Table, price_for: PriceFor) -> Floats:
    """What each stored call cost, or NaN. `price_for` is asked once for each model."""
    own = cells.mask(usage["own_cost"].fill_null(False))
    costs = np.where(own, np.asarray(usage["cost"], np.float64), np.nan)
    for key, model, rows in _by_price(system, spec, usage, ~own & cells.mask(usage["timed_out"].is_valid())):
        if price := price_for(key, model):
            costs[rows] = costs_at(price, usage.filter(rows))
    return costs


def _by_price(system: str, spec: SystemSpec, usage: pa.Table, among: Mask) -> Iterator[tuple[str, str | None, Mask]]:
    """The calls that share a price, with its key and the model that a function named for them."""
    named = pa.repeat("", len(usage)) if isinstance(spec, Endpoint) else usage["served_model"].fill_null("")
    for model in pc.unique(named.filter(among)).to_pylist():
        yield model or _key(system, spec), model or None, among & cells.mask(pc.equal(named, model))


def own_price(spec: SystemSpec, model: str | None) -> Price | None:
    return getattr(spec, "price", None) or _listed(spec, model)


def _listed(spec: SystemSpec, model: str | None) -> ListedPrice | None:
    return listed_price(spec) if isinstance(spec, Endpoint) else price_by_name(model) if model else None


class Costs:
    """`of_runs` has an entry for each run, and `prices` says what they rest on."""

    def __init__(self, runs: Sequence[LoadedRun]) -> None:
        self._used, self.by_key = dict[Hashable, PriceUsed](), dict[str, Price]()
        self._newest = sorted(runs, key=lambda loaded: loaded.run.order, reverse=True)
        self._calls = {loaded.run.id: _calls(loaded) for loaded in runs}
        self.of_runs = [self._cost(loaded) for loaded in runs]
        self.prices = list(self._used.values())

    def _cost(self, loaded: LoadedRun) -> RunCost:
        """The run's own `usage` will not do: that has the prices of its day, and no reused output."""
        if (calls := self._calls[loaded.run.id]) is None:
            return RunCost()
        system, spec = loaded.run.system, spec_of(loaded.draw)
        if pc.any(calls["own_cost"]).as_py():
            self._used[system, "own"] = PriceUsed(model=system, source="its own `usage`")

        def price_for(key: str, model: str | None) -> Price | None:
            if key not in self.by_key and (chosen := self._price(key, spec, model)):
                self.by_key[key], name = chosen[0], model or str(getattr(spec, "model", system))
                rates = {rate: getattr(chosen[0], rate) for rate in Price.__struct_fields__}
                self._used[key] = PriceUsed(model=name, source=chosen[1], **rates)
            if (price := self.by_key.get(key)) and price.cached_input is not None:
                self._used[key].cache_unknown |= calls["cached_tokens"].null_count > 0
            return price

        costs = call_costs(system, spec, calls, price_for)
        failed, least = cells.mask(calls["error"].is_valid()), stated_on_error(loaded.contract, "cost")
        costs = np.where(failed & bool(least), np.fmax(costs, least or 0), costs)
        unpriced = int(np.sum(np.isnan(costs) | (failed & (least is None))))
        total = None if np.isnan(costs).all() else float(np.nansum(costs))
        return RunCost(calls=int(np.sum(~failed)), cost=total, unpriced_calls=unpriced)

    def _price(self, key: str, spec: SystemSpec, model: str | None) -> tuple[Price, str] | None:
        """Today's `price` for this model. Without one the list's, unless only the runs still know the model."""
        users = [loaded for loaded in self._newest if key in _keys(loaded)]
        functions = {loaded.run.system for loaded in users if model}
        today: dict[str, SystemSpec] = {}
        with suppress(EvalError):  # stored runs can be compared while systems.yaml is being edited
            for name, entry in read_entries(self._newest[0].suite.systems.path).items():
                if name in functions or _key(name, entry.with_environment()) == key:
                    today[name] = entry
        for name in [loaded.run.system for loaded in self._newest if loaded.run.system in today] + list(today):
            if price := getattr(today[name], "price", None):
                return price, f"the `price` of {name}"
        listed = _listed(spec, model)
        for loaded in [] if listed and today else users:
            if price := getattr(spec_of(loaded.draw), "price", None):
                return price, f"the `price` that run {loaded.run.id} had"
        return (listed, listed.source) if listed else None


def stated_on_error(contract: Contract, of: Measurement) -> float | None:
    """What the suite's metrics of this measurement count a failed call as, if any says."""
    metrics = (one for one in contract.spec.metrics.values() if isinstance(one, Measured) and one.of == of)
    return max(filter(None, (one.on_error for one in metrics)), default=None)


def spec_of(draw: Draw) -> SystemSpec:
    return msgspec.convert(draw.definition, kind_of(draw))


def _key(system: str, spec: SystemSpec) -> str:
    """What has one price: a model on a server, or else a system."""
    if isinstance(spec, Endpoint) and (billed := billed_model(spec)):
        server, model, tier = billed
        return " ".join((f"{model} at {server}", *map("=".join, tier)))
    return f"the system {system}"


def _keys(loaded: LoadedRun) -> list[str]:
    spec = spec_of(loaded.draw)
    return [_key(loaded.run.system, spec), *(() if isinstance(spec, Endpoint) else loaded.run.served_models)]


def usage_by_slot(loaded: LoadedRun) -> pa.Table:
    stored = loaded.suite.store.outputs(loaded.draw).read(loaded.run.outputs)
    slots = slots_of(loaded.chosen, loaded.contract.spec.runner.repeats)
    return usage_at(stored, stored_rows(stored, loaded.contract), slots)


def _calls(loaded: LoadedRun) -> pa.Table | None:
    """The stored rows of the run's calls, or None if they have no tokens and no cost."""
    store, parts = loaded.suite.store, loaded.run.outputs
    with suppress(EvalError, OSError):  # a baseline in git brings no outputs, and a holdout's may be out of reach
        counts = store.texts.each(lambda part: store.texts.read_table(part, _COUNTED), parts)
        if any(column.null_count < len(column) for table in counts for column in table.columns):
            used = usage_by_slot(loaded)
            return used.filter(used["timed_out"].is_valid())
    return None
