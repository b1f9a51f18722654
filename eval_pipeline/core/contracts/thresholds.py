"""Works out from suite.yaml which of the gate's thresholds hold for one metric on one slice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.spec import SuiteSpec, Threshold

Action = Literal["block", "review", "budget", "report"]


@dataclass(frozen=True)
class Limits:
    """The thresholds of one metric on one slice. Margin and budget are shares, until `in_unit` converts them."""

    margin: float
    budget: float
    minimum: float | None
    action: Action
    required: bool
    must_pass: bool

    def in_unit(self, unit: float) -> "Limits":
        """`unit` is what the metric's estimator takes them to be shares of."""
        return self if unit == 1 else replace(self, margin=self.margin * unit, budget=self.budget * unit)

    @property
    def allowed(self) -> float:
        """The drop that a required row must rule out."""
        return max(self.margin, self.budget)

    @property
    def must_decide(self) -> bool:
        """Whether the gate cannot pass without evidence on this row."""
        return self.required or (self.minimum is not None and self.action != "report")


def row_limits(spec: SuiteSpec, metric: str, name: str) -> Limits:
    """The most specific setting wins. A slice such as `topic=tax` also takes those of `topic`."""
    gate, group = spec.gate, name.partition("=")[0]
    of_metric = gate.metrics.get(metric)
    tables = (gate.slices, of_metric.slices if of_metric else {})
    of_slice = [table[key] for table in tables for key in dict.fromkeys((group, name)) if key in table]
    general: list[Threshold] = [gate, *filter(None, [of_metric])]
    if (measured := spec.all_metrics[metric]).unit:
        # Figures that were written for all metrics are shares of a range, and mean nothing in seconds or cost.
        shared = (gate, *gate.slices.values())
        general, of_slice = (
            [Threshold(action=rule.action) if any(rule is one for one in shared) else rule for rule in rules]
            for rules in (general, of_slice)
        )

    def setting(key: str, among: list[Threshold]) -> float | None:
        return next((value for rule in reversed(among) if (value := getattr(rule, key)) is not None), None)

    all_rules = general + of_slice
    margin = setting("margin", all_rules) or measured.default_margin
    action, budget = _action_and_budget(all_rules, margin)
    rule = spec.slices.get(group)
    gates = action != "report"
    must_pass = bool(rule and (gates if rule.must_pass is True else metric in (rule.must_pass or ())))
    # A minimum for the whole set says nothing about a slice that is hard by design.
    minimum = setting("minimum", all_rules if name == ALL else of_slice)
    return Limits(
        margin=margin,
        budget=float(budget),
        minimum=minimum,
        action=action,
        required=gates and (name == ALL or bool(rule and rule.critical)),
        must_pass=must_pass and not (measured.unit and minimum is None),
    )


def limits_by_slice(spec: SuiteSpec, metric: str, names: Sequence[str]) -> list[Limits]:
    """The slices of one column share their limits, unless a setting names one of them."""
    of_metric = spec.gate.metrics.get(metric)
    named = {*spec.gate.slices, *(of_metric.slices if of_metric else ())}
    keys = [(name in named, name if name in named else name.partition("=")[0]) for name in names]
    rules = {key: row_limits(spec, metric, name) for key, name in dict(zip(keys, names, strict=True)).items()}
    return [rules[key] for key in keys]


def slices_to_decide(spec: SuiteSpec, names: Iterable[str]) -> list[str]:
    """The slices on which the gate needs evidence, for some metric."""
    listed = list(names)
    by_metric = [limits_by_slice(spec, metric, listed) for metric in spec.all_metrics]
    return [name for name, *rules in zip(listed, *by_metric, strict=True) if any(rule.must_decide for rule in rules)]


def _action_and_budget(rules: Sequence[Threshold], margin: float) -> tuple[Action, float]:
    """`block` and a budget contradict each other, so the more specific of the two cancels the other."""
    action: Action = "block"
    budget = None
    for rule in rules:
        action = rule.action or action
        if rule.action == "block":
            budget = None
        if rule.budget is not None:
            budget = rule.budget
    if budget is None:
        return action, margin if action == "budget" else 0
    if action in ("review", "report"):
        return action, budget
    return "budget" if budget else "block", budget
