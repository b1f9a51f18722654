"""A baseline's scores under another version, where its outputs cannot be graded again. No I/O.

An untouched case keeps its score. A changed case may have any score, and an added case has none.
"""

import numpy as np

from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.environment import ENVIRONMENT
from eval_pipeline.core.results.case_scores import Bounds, Mask

Scores = dict[str, Bounds]  # per metric


def why_all_touched(diff: Diff, metric: str) -> str | None:
    """The change that reaches every case's score on this metric, if there is one."""
    if (how := diff.graders.get(metric)) in ("added", "changed"):
        return f"the {diff.noun(metric)} '{metric}' was {how}"
    if diff.component_changed(ENVIRONMENT):
        return "the environment changed"
    return "the runner settings changed" if diff.component_changed("runner") else None


def _untouched(diff: Diff, metric: str) -> Mask:
    """The core cases that this metric would score as before: the same input, and the same for its grader to read."""
    if why_all_touched(diff, metric):
        return np.zeros(len(diff.new_core), np.bool_)
    return ~(diff.needs_new_output | diff.metric_reads_changed(metric) | erased_on_either_side(diff)[diff.new_core])


def erased_on_either_side(diff: Diff) -> Mask:
    """Over the new cases. Nothing tells any more whether an erased case was changed."""
    erased = diff.new.cases.erased.copy() if diff.new.tombstones else np.zeros(len(diff.new.cases), np.bool_)
    if diff.old.tombstones:
        erased[diff.new_core] |= diff.old.cases.erased[diff.old_core]
    return erased


def carry_scores(diff: Diff, scores: Scores) -> Scores:
    """One draw's scores under the new contract. They are NaN for added cases, and for those that the draw left out."""
    carried = {}
    for metric in diff.new.metrics:
        before = scores[diff.metrics.get(metric) or next(iter(scores))][diff.old_core]
        keeps, drawn = _untouched(diff, metric), ~np.isnan(before.low)
        changed = diff.new_core[drawn & ~keeps]
        nothing = diff.new.metrics[metric].unscored(None, np.arange(len(diff.new.cases)))
        kept = nothing.only(np.zeros(len(diff.new.cases), np.bool_)).with_cases(
            diff.new_core[keeps], before[np.flatnonzero(keeps)]
        )
        carried[metric] = kept.with_cases(changed, diff.new.unscored(metric, changed))
    return carried
