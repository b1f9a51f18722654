"""The chance that a suite passes a candidate as good as its baseline, and the strongest claim that it can decide."""

import math
from functools import cache
from itertools import product

from eval_pipeline.core.contracts.cases import ALL, Cases
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.contracts.thresholds import row_limits, slices_to_decide
from eval_pipeline.core.results.authoring import GatePower, GatePowerRow
from eval_pipeline.core.results.releases import Claim
from eval_pipeline.core.stats import power
from eval_pipeline.core.stats.intervals import Groups


@cache
def _figures(families: int, margin: float, suite_draws: int | None) -> tuple[float, int | None, float | None]:
    chance = power.pass_chance(families, margin, suite_draws)
    if chance >= power.AIM:
        return chance, None, None
    wider = math.ceil(power.margin_needed(families, suite_draws) * 200) / 200
    return chance, power.families_needed(margin, suite_draws), wider


def gate_power(spec: SuiteSpec, cases: Cases) -> GatePower:
    names = slices_to_decide(spec, cases.members)
    groups = Groups([cases.members[name] for name in names], cases.weight, cases.family_codes)
    # With one draw, the claim `suite` has only the population's interval to go by.
    suite_draws = spec.gate.most_draws if spec.gate.claim == "suite" and spec.gate.most_draws > 1 else None
    rows, population_chance = [], 1.0
    measurements = [name for name, metric in spec.all_metrics.items() if metric.unit]
    for metric, measured in ((name, metric) for name, metric in spec.all_metrics.items() if name not in measurements):
        sizes = groups.effective_families / measured.leverage(cases, groups)
        for name, families in zip(names, sizes.tolist(), strict=True):
            if not (rule := row_limits(spec, metric, name)).required:
                continue
            margin = rule.allowed
            chance, needed, wider = _figures(round(families), margin, suite_draws)
            population_chance *= power.pass_chance(round(families), margin)
            rows.append(
                GatePowerRow(
                    metric=metric,
                    slice=name,
                    effective_families=families,
                    margin=margin,
                    chance=chance,
                    detectable_drop=power.detectable_drop(families),
                    families_needed=needed,
                    margin_needed=wider,
                )
            )
    too_few_for: dict[str, int] = {}
    for metric, (name, families) in product(measurements, zip(names, groups.effective_families, strict=True)):
        rule = row_limits(spec, metric, name)
        if rule.required and round(families) < (
            least := spec.all_metrics[metric].estimator.families_needed(rule.allowed)
        ):
            too_few_for[metric if name == ALL else f"{metric} on {name}"] = least
    return GatePower(
        claim=spec.gate.claim,
        strongest_claim="population" if population_chance >= power.AIM and not too_few_for else "suite",
        pass_chance=math.prod(row.chance for row in rows),
        population_chance=population_chance,
        flip_rate=power.FLIP_RATE,
        rows=rows,
        left_out=[name for name in measurements if row_limits(spec, name, ALL).required],
        too_few_for=too_few_for,
    )


def strongest_claim(spec: SuiteSpec, cases: Cases) -> Claim:
    return gate_power(spec, cases).strongest_claim
