"""The rule for the label `bridged`: when the anchors' shifts may stand in for a baseline not scored again."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.results.bridges import ShiftFinding
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.stats.estimator import Term
from eval_pipeline.core.stats.intervals import Estimates, paired_scale

MIN_CORE_SHARE = 0.8
DIRECT = "the same cases, references, weights and grader on both sides"


def finding(lower: float, upper: float, margin: float) -> ShiftFinding:
    if -margin <= lower and upper <= margin:
        return "equivalent"
    return "shifted" if lower > margin or upper < -margin else "cannot resolve"


@dataclass(frozen=True)
class AnchorEvidence:
    """For each slice, what rules out the label `bridged`, if anything, and the anchors' mean shift on the core."""

    obstacles: list[str | None]
    shift: Estimates | None = None
    span: Floats | None = None  # two rows: the lowest and the highest old score that the shift speaks for
    margins: Floats | None = None

    def covers(self, scores: Floats, slices: Indices) -> Mask:
        assert self.span is not None
        return np.asarray((scores >= self.span[0, slices]) & (scores <= self.span[1, slices]))

    def reason(self, index: int) -> str:
        assert self.shift
        return f"the anchors agree on a shift of {self.shift.mean[index]:+.3f} for the shared cases only"


def anchor_evidence(
    contracts: ContractPair,
    metric: str,
    anchors: dict[str, tuple[Bounds, Bounds]],
    unfit: str | None,
    old_score: Floats | None = None,
) -> AnchorEvidence:
    """Test each slice. `anchors` has each one's old and new scores; `unfit` is why the class rules a bridge out."""
    count, diff = len(contracts.names), contracts.diff
    if metric not in diff.metrics:
        return AnchorEvidence(["there is no earlier score to link to"] * count)
    if metric in contracts.drift:
        unfit = unfit or f"nobody has approved that {contracts.drift[metric]}"
    if unfit or len(anchors) < 2:
        reason = unfit or f"a bridge needs two different anchors and has {len(anchors) or 'none'}"
        return AnchorEvidence([reason] * count)
    core = contracts.core
    obstacles: list[str | None] = [None] * count

    def rule_out(where: Mask, reason: str) -> None:
        for index in np.flatnonzero(where):
            obstacles[index] = obstacles[index] or reason

    with np.errstate(invalid="ignore"):
        share = np.minimum(
            contracts.old_core.weight / contracts.old_full.weight, core.weight / contracts.new_full.weight
        )
    rule_out(~(share >= MIN_CORE_SHARE - 1e-12), f"the shared cases are under {MIN_CORE_SHARE:.0%} of the weight")
    gaps = {name: ~(new.known[diff.new_core] & old.known[diff.old_core]) for name, (old, new) in anchors.items()}
    # An anchor with gaps, such as a system that is gone, cannot vouch for a shift. It can still disprove one.
    complete = [name for name in anchors if not gaps[name].any()]
    vouching = complete if len(complete) >= 2 else list(anchors)
    for name in vouching:
        rule_out(core.tally(gaps[name]) > 0, f"the anchor {name} has unscored cases among the shared ones")
    before, after = contracts.estimators(metric)
    old_scores = np.array([before.value(core, anchors[name][0][diff.old_core]) for name in vouching])
    margin = contracts.margins(metric, old_scores.mean(axis=0))
    span = np.array([old_scores.min(axis=0) - margin, old_scores.max(axis=0) + margin])
    if old_score is not None:
        covered = (old_score >= span[0]) & (old_score <= span[1])
        rule_out(~covered, "the baseline's old score is unknown or outside the anchors' range")
    if all(obstacles):
        return AnchorEvidence(obstacles)
    scale = contracts.shift_scale(metric)

    def shift(name: str, factor: float) -> list[Term]:
        return contracts.shift_terms(metric, *anchors[name], factor)

    mean_shift = after.contrast(core, [term for name in vouching for term in shift(name, 1 / len(vouching))], scale)
    # Proven disagreement is looked for first: more cases would not fix it.
    apart = {
        (a, b): after.contrast(core, shift(a, 1) + shift(b, -1), paired_scale(scale))
        for a, b in combinations(anchors, 2)
    }
    for (a, b), gap in apart.items():
        proven = (gap.lower > margin) | (gap.upper < -margin)
        rule_out(proven, f"anchors disagree: the change moves {a} and {b} differently")
    for index in np.flatnonzero(mean_shift.reach > margin):
        unresolved = f"cannot resolve the shift to within ±{margin[index]:g} with this many cases"
        obstacles[index] = obstacles[index] or unresolved
    for a, b in combinations(vouching, 2):
        gap = apart[a, b]
        rule_out((gap.lower < -margin) | (gap.upper > margin), f"cannot resolve whether {a} and {b} shift alike")
    return AnchorEvidence(obstacles, mean_shift, span, margin)
