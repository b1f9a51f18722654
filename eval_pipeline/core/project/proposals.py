"""A version's proposal: what its author expects of it, filled in from the diff, and whether a bridge confirms it."""

from collections.abc import Sequence

from eval_pipeline.core.common.errors import EvalError, counted
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.environment import ENVIRONMENT
from eval_pipeline.core.graders.grading import check_references
from eval_pipeline.core.results.authoring import DiffResult, Proposal
from eval_pipeline.core.results.bridges import BridgeRow, Claim, LabelRow

MOST_IDS = 1000  # CHANGELOG.md lists them all
_BEST_FIRST = ("direct", "restated", "bridged", "not_comparable")


def propose(diff: Diff, summary: DiffResult, case_reasons: dict[str, str]) -> Proposal:
    old, new = diff.old.manifest.slices, diff.new.manifest.slices
    scoring_changed = "changed" in diff.graders.values() or any(
        map(diff.component_changed, ("aggregation", "runner", ENVIRONMENT))
    )
    changed = [
        name
        for name in {**new, **old}
        if scoring_changed or name not in old or name not in new or old[name].hash != new[name].hash
    ]
    moved = "all" in changed
    fresh = len(diff.added) + int(diff.input_changed.sum())
    needs = []
    if stale := int((diff.input_changed & ~diff.reference_changed).sum()):
        needs.append(f"{counted(stale, 'edited input')} kept the old reference")
    if diff.component_changed("rubric"):
        needs.append("the rubric changed, and the references were made under the old one")
    for metric in [name for name, how in diff.graders.items() if how == "changed"]:
        if (grader := diff.new.spec.graders.get(metric)) and grader.scored_by == "people":
            needs.append(f"people must label the outputs again for '{metric}'")
    affected = summary.changed_ids()
    return Proposal(
        affected=len(affected),
        affected_ids=affected[:MOST_IDS],
        case_reasons=case_reasons,
        changed_slices=changed,
        direction="unknown" if moved else "none",
        leakage=f"not checked for {counted(fresh, 'new input')}" if fresh else "no new input",
        reannotation="; ".join(needs) or "none",
        compatibility="restated" if moved or "added" in diff.graders.values() else "direct",
    )


def why_inseparable(diff: Diff) -> str | None:
    """Why a bridge could not tell this version's change of data from its change of grader, and what to do."""
    if not (diff.reference_changed.any() or diff.input_changed.any() or diff.metadata_changed.any()):
        return None
    causes = []
    of_graders = {how for name, how in diff.graders.items() if diff.noun(name) == "grader"}
    if {"added", "removed"} <= of_graders and diff.reference_changed.any():
        causes.append("a grader was replaced by one of another name, so it has no earlier score")
    for metric in [metric for metric, how in diff.graders.items() if how == "changed"]:
        earlier = diff.metrics[metric]
        if earlier not in diff.old.spec.graders or metric not in diff.new.spec.graders:
            continue  # a derived metric reads no case itself
        graders = diff.old.spec.graders[earlier], diff.new.spec.graders[metric]
        if not diff.reads_changed(*graders).any():
            continue
        if any(grader.scored_by == "file" for grader in graders) and diff.reference_changed.any():
            causes.append(f"the verdicts of '{metric}' cannot be made again for other references")
        for side, other, name, words in ((diff.old, diff.new, earlier, "old"), (diff.new, diff.old, metric, "new")):
            try:
                check_references(side, name, other.cases)
            except EvalError:
                causes.append(f"the {words} '{name}' cannot read the other version's references")
    if not causes:
        return None
    return (
        f"The data and the grader change together, and their effects cannot be separated: {'; '.join(causes)}. To "
        "keep them apart, migrate in stages: freeze with `--stage graders` or `--stage data`, and then the rest. "
        "Where neither stage stands alone, first add the new grader beside the old, reading a column of its own."
    )


def check_claims(
    proposal: Proposal, labels: Sequence[LabelRow], rows: Sequence[BridgeRow], margins: dict[str, float]
) -> list[Claim]:
    """Check what the proposal expects against the bridge's rows for the whole set."""
    worst = max((row.label for row in labels if row.slice == "all" and row.metric in margins), key=_BEST_FIRST.index)
    held = _BEST_FIRST.index(worst) <= _BEST_FIRST.index(proposal.compatibility)
    compatibility = Claim(what="compatibility", claimed=proposal.compatibility, found=worst, held=held)
    moves = [(row.raw if row.raw is not None else row.shift, margins[row.metric]) for row in rows if row.slice == "all"]
    known = [(move, margin) for move, margin in moves if move is not None]
    signs = {"up" if move > 0 else "down" for move, _ in known if move}
    seen = "unknown" if not known else "mixed" if len(signs) > 1 else next(iter(signs), "none")
    # "None" allows for any movement inside the margin.
    agrees = (
        all(abs(move) <= margin for move, margin in known)
        if proposal.direction == "none"
        else seen == proposal.direction
    )
    undecided = "unknown" in (proposal.direction, seen)
    direction = Claim(what="direction", claimed=proposal.direction, found=seen, held=None if undecided else agrees)
    return [direction, compatibility]
