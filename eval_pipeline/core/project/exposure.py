"""Which of a holdout's cases have been seen, and how many to replace. Exposure changes no hash or version."""

import math
from collections.abc import Sequence

import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.comparison.scores import groups_of
from eval_pipeline.core.contracts.cases import ALL, Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.thresholds import row_limits
from eval_pipeline.core.project.decisions import Exposure
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.results.holdouts import ExposureState
from eval_pipeline.core.stats import power

SPENT_SHARE = 0.1  # of the families; past this the rest is no longer the set that was drawn


def exposed_cases(cases: Cases, exposures: Sequence[Exposure]) -> Mask:
    """The cases that were seen, and the rest of their families, whether by the families' old or new names."""
    seen = cells.is_in(cases.id, (case for exposure in exposures for case in exposure.cases))
    families = [*(name for exposure in exposures for name in exposure.families), *cases.family.filter(seen).to_pylist()]
    return cells.is_in(cases.family, families)


def exposure_state(contract: Contract, exposures: Sequence[Exposure]) -> ExposureState:
    cases = contract.cases
    spent = exposed_cases(cases, exposures)
    families, lost = (len(np.unique(codes)) for codes in (cases.family_codes, cases.family_codes[spent]))
    before, left = np.nan_to_num(
        groups_of(contract, [np.arange(len(cases)), np.flatnonzero(~spent)]).effective_families
    )
    margin = min(row_limits(contract.spec, name, ALL).margin for name in contract.metrics if name not in contract.units)
    needed = power.families_needed(margin) if lost else 0
    has_lost_power = bool(lost) and left < needed <= before
    replenish = lost if lost >= SPENT_SHARE * families else 0
    if has_lost_power:
        replenish = max(lost, math.ceil(needed - left))
    return ExposureState(
        version=contract.version,
        cases=len(cases),
        families=families,
        exposed_cases=int(spent.sum()),
        exposed_families=lost,
        replenish=replenish,
    )
