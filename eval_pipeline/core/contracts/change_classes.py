"""Change classes: which ones a diff allows, which it suggests, and the version number that follows."""

from collections.abc import Iterable

import numpy as np

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.environment import ENVIRONMENT
from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.results.authoring import DiffResult
from eval_pipeline.core.results.base import ChangeClass

# From the least to the most strict.
CLASSES: tuple[ChangeClass, ...] = ("metadata", "extension", "correction", "refresh", "redesign")


def strictest(classes: Iterable[ChangeClass]) -> ChangeClass | None:
    return max(classes, key=CLASSES.index, default=None)


def objections(diff: Diff) -> dict[ChangeClass, str | None]:
    """For each class, why the diff cannot be of that class, or None if it can."""
    redesigns, edits, additions = _redesigns(diff), _edits(diff), _additions(diff)
    replaced = len(diff.added) or len(diff.removed) or diff.input_changed.any()
    only_added = ["nothing was fixed, only added"] if additions and not edits else []
    against: dict[ChangeClass, list[str]] = {
        "metadata": redesigns + edits + additions,
        "extension": redesigns + edits or ([] if additions else ["no case, slice, grader or metric was added"]),
        "correction": redesigns or only_added,
        "refresh": redesigns or ([] if replaced else ["no case was added, removed or replaced"]),
        "redesign": [],
    }
    return {name: "; ".join(reasons) or None for name, reasons in against.items()}


def _redesigns(diff: Diff) -> list[str]:
    """The changes that only a redesign may make."""
    reasons = []
    for name, earlier in diff.metrics.items():
        before, after = diff.old.metrics[earlier], diff.new.metrics[name]
        if (before.range, before.better) != (after.range, after.better):
            reasons.append(f"the scale of '{name}' changed")
    if _weighting_rule_changed(diff):
        reasons.append("the weighting rule changed")
    if diff.component_changed("aggregation"):
        reasons.append("the aggregation changed")
    return reasons


def _weighting_rule_changed(diff: Diff) -> bool:
    old, new = diff.old.spec.weights, diff.new.spec.weights
    if old == new or not diff.component_changed("weights"):
        return False
    if old and new and old.by == new.by and isinstance(old.shares, dict) and isinstance(new.shares, dict):
        # A group that comes or goes brings its share with it; the rule is the same if the others keep their ratios.
        ratios = [new.shares[group] / share for group, share in old.shares.items() if group in new.shares]
        return not ratios or max(ratios) > min(ratios) * (1 + 1e-9)
    return True


def _edits(diff: Diff) -> list[str]:
    """The changes to cases, graders and slices that the old contract already had."""
    already_counted = diff.input_changed | diff.reference_changed | diff.family_changed
    counts = {
        "removed": len(diff.removed),
        "with a changed input": diff.input_changed.sum(),
        "with a changed reference": diff.reference_changed.sum(),
        "with a changed family": diff.family_changed.sum(),
        "changed in a column that a grader reads": (
            diff.reads_changed(*_continuing_graders(diff)) & ~already_counted
        ).sum(),
        "changed in a column that the environment reads": diff.environment_reads_changed.sum(),
    }
    reasons = [f"{counted(int(count), 'case')} {what}" for what, count in counts.items() if count]
    reasons += [
        f"the {diff.noun(name)} '{name}' was {how}"
        for name, how in diff.graders.items()
        if how in ("changed", "removed")
    ]
    reasons += [f"the {what} changed" for what in ("rubric", "runner", ENVIRONMENT) if diff.component_changed(what)]
    old, new = diff.old.manifest.slices, diff.new.manifest.slices
    moved = [name for name in diff.slices if name in old and len(diff.slice_cores[name]) < old[name].cases]
    joined = [name for name in diff.slices if name in old and name in new and _old_cases_joined(diff, name)]
    if (moved and not len(diff.removed)) or joined:
        name = (joined or moved)[0]
        reasons.append(f"the slice '{name}' {'has other members' if name in new else 'was removed'}")
    if len(core := np.arange(len(diff.new_core))) and diff.weights_changed(core) and not _weights_follow_counts(diff):
        reasons.append("weights changed")
    return reasons


def _weights_follow_counts(diff: Diff) -> bool:
    """Whether cases that came or went explain the weights: a group's share is spread over however many it has."""
    rule = diff.new.spec.weights
    if not (len(diff.added) or len(diff.removed)) or (rule and rule.column):
        return False
    return not (rule and rule.by and diff.column_changed(rule.by).any())


def _continuing_graders(diff: Diff) -> list[GraderSpec]:
    return [grader for name in diff.metrics for grader in diff.new.metrics[name].readers]


def _old_cases_joined(diff: Diff, name: str) -> bool:
    """Whether cases that both contracts have moved into this slice."""
    members = diff.new.cases.members[name]
    return bool(len(members) - np.isin(members, diff.added).sum() > len(diff.slice_cores[name]))


def _additions(diff: Diff) -> list[str]:
    reasons = [f"{counted(len(diff.added), 'case')} added"] if len(diff.added) else []
    reasons += [f"the {diff.noun(name)} '{name}' was added" for name, how in diff.graders.items() if how == "added"][:1]
    return reasons + [f"the slice '{name}' was added" for name, how in diff.slices.items() if how == "added"][:1]


def suggested_class(diff: Diff, against: dict[ChangeClass, str | None]) -> ChangeClass:
    edited = {how for name, how in diff.graders.items() if name not in diff.fixed_graders}
    if {"changed", "removed"} & edited or any(map(diff.component_changed, ("rubric", ENVIRONMENT))):
        return "redesign"
    if len(diff.added) and len(diff.removed) and not against["refresh"]:
        return "refresh"
    return next(name for name in CLASSES if not against[name])


def next_version(version: str, change: ChangeClass, diff: Diff) -> str:
    major, minor, patch = map(int, version.split("."))
    if change in ("refresh", "redesign") or len(diff.removed):
        return f"{major + 1}.0.0"
    return f"{major}.{minor}.{patch + 1}" if change == "metadata" else f"{major}.{minor + 1}.0"


def summarize(diff: Diff) -> DiffResult:
    against = objections(diff)
    return DiffResult(
        old=diff.old.name,
        new=diff.new.name,
        added=diff.new.cases.id.take(diff.added).to_pylist(),
        removed=diff.old.cases.id.take(diff.removed).to_pylist(),
        input_changed=diff.ids(diff.input_changed),
        reference_changed=diff.ids(diff.reference_changed),
        metadata_changed=diff.ids(diff.metadata_changed),
        components=diff.components,
        graders=diff.graders | dict.fromkeys(diff.fixed_graders, "fixed in eval-pipeline"),
        slices=diff.slices,
        suggested_class=suggested_class(diff, against) if diff.components else None,
        allowed_classes=[name for name in CLASSES if diff.components and not against[name]],
    )
