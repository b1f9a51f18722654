"""What differs between two runs, in words: first the dataset, then the grader, and only then the system."""

from collections import Counter

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.environment import ENVIRONMENT


def dataset_changes(diff: Diff) -> list[str]:
    if diff.old.manifest.fingerprint == diff.new.manifest.fingerprint:
        return []
    explained = diff.input_changed | diff.reference_changed | diff.family_changed
    graders = (grader for name in diff.metrics for grader in diff.new.metrics[name].readers)
    read = diff.reads_changed(*graders) & ~explained
    slices = Counter(diff.slices.values())
    counts = (
        (len(diff.added), "case", "added"),
        (len(diff.removed), "case", "removed"),
        (diff.input_changed.sum(), "input", "edited"),
        (diff.reference_changed.sum(), "reference", "changed"),
        (diff.family_changed.sum(), "case", "in another family"),
        (read.sum(), "case", "changed where a grader reads"),
        (diff.environment_reads_changed.sum(), "case", "changed where the environment reads"),
        (slices["added"], "slice", "added"),
        (slices["removed"], "slice", "removed"),
        (slices["changed"], "slice", "with other members"),
    )
    changes = [f"{counted(int(count), noun)} {what}" for count, noun, what in counts if count]
    # The hash of the weights also moves when cases merely come and go.
    parts = {"weights": diff.weights_changed(diff.slice_cores[ALL])}
    parts |= {name: diff.component_changed(name) for name in ("schema", ENVIRONMENT)}
    return changes + [f"the {part} changed" for part, changed in parts.items() if changed]


def grader_changes(diff: Diff) -> list[str]:
    changes = []
    for name, how in diff.graders.items():
        if how == "changed" and name in diff.new.spec.graders and diff.metrics[name] in diff.old.spec.graders:
            sides = diff.old.spec.graders[diff.metrics[name]], diff.new.spec.graders[name]
            old, new = (grader.__struct_config__.tag for grader in sides)
            how += f" from {old} to {new}" if old != new else ""
        changes.append(f"'{name}' {how}")
    return changes + [f"the {p} changed" for p in ("rubric", "aggregation", "runner") if diff.component_changed(p)]


def system_changes(old_name: str, old: dict[str, str], new_name: str, new: dict[str, str]) -> str:
    """`old` and `new` are the parts of each system's identity."""
    return edited_system(old_name, new_name, [part for part in {**old, **new} if old.get(part) != new.get(part)])


def edited_system(old_name: str, new_name: str, parts: list[str]) -> str:
    if not parts:
        return ""
    if old_name == new_name and parts == ["function"]:  # each run of one has an identity of its own
        return f"{old_name} is a function that was passed to `run`, and may have changed"
    who = f"{old_name} was edited" if old_name == new_name else f"from {old_name} to {new_name}"
    return f"{who} (changed: {some(parts, 5)})"
