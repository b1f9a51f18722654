"""What differs between two contracts, case by case and component by component."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.cases import ALL, relative_weights
from eval_pipeline.core.contracts.contract import Contract, match_metrics
from eval_pipeline.core.contracts.environment import ENVIRONMENT
from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.results.case_scores import NO_CASES, Indices, Mask


def is_only_fixed(old: Contract, earlier: str, new: Contract, metric: str) -> bool:
    """Whether a grader differs only by a fix in eval-pipeline, or by `normalize: squad`, which declines that fix."""
    before, after = old.spec.graders[earlier], new.spec.graders[metric]
    entries = old.manifest.graders[earlier], new.manifest.graders[metric]
    if entries[0].revision == before.revision:
        return False
    if getattr(before, "normalize", False) is True and getattr(after, "normalize", False) == "squad":
        before = msgspec.structs.replace(before, normalize="squad")
    files = [list(map(side.sources.get, entry.files)) for side, entry in zip((old, new), entries, strict=True)]
    return before == after and files[0] == files[1]


@dataclass
class Diff:
    """The core is the cases whose ids both contracts have. Masks here have an entry per core case."""

    old: Contract
    new: Contract
    old_core: Indices = field(init=False)
    new_core: Indices = field(init=False)

    @cached_property
    def same_cases(self) -> bool:
        """The same ids, inputs and families, which the hashes show without a column being read."""
        return not self.component_changed("cases")

    @property
    def _unchanged(self) -> Mask:
        return np.zeros(len(self.new_core), np.bool_)

    def __post_init__(self) -> None:
        if self.same_cases:
            self.old_core = self.new_core = np.arange(len(self.new.cases))
            return
        places = cells.positions(self.new.cases.id, self.old.cases.id)
        self.new_core = np.flatnonzero(places >= 0)
        self.old_core = places[self.new_core]

    @cached_property
    def added(self) -> Indices:
        return np.delete(np.arange(len(self.new.cases)), self.new_core)

    @cached_property
    def removed(self) -> Indices:
        return np.delete(np.arange(len(self.old.cases)), self.old_core)

    def _differs(self, old: pa.Array, new: pa.Array) -> Mask:
        old = old.take(self.old_core) if len(self.removed) else old
        new = new.take(self.new_core) if len(self.added) else new
        return cells.mask(pc.not_equal(old, new))

    @cached_property
    def input_changed(self) -> Mask:
        return (
            self._unchanged if self.same_cases else self._differs(self.old.cases.input_hash, self.new.cases.input_hash)
        )

    @cached_property
    def environment_changed(self) -> Mask:
        """Where the input is the same, and the environment or what it reads of the case is not."""
        changed = self._unchanged | self.component_changed(ENVIRONMENT)
        if (environment := self.new.spec.environment) and not self.same_cases:
            for old, new in zip(
                *(environment.reads(side.cases).values() for side in (self.old, self.new)), strict=True
            ):
                changed |= self._differs(old, new)
        return changed & ~self.input_changed

    @property
    def environment_reads_changed(self) -> Mask:
        """Where the environment is the same, and what it reads of the case is not."""
        return self._unchanged if self.component_changed(ENVIRONMENT) else self.environment_changed

    @cached_property
    def needs_new_output(self) -> Mask:
        """Where no output that was made under the old contract counts under the new."""
        return self.input_changed | self.environment_changed

    @cached_property
    def reference_changed(self) -> Mask:
        if not self.component_changed("references"):
            return self._unchanged
        old, new = self.old.cases, self.new.cases
        if any(grader.scored_by == "code" for grader in self.new.spec.graders.values()):
            return self._differs(old.reference, new.reference)
        return self._differs(old.reference_text, new.reference_text)

    @cached_property
    def family_changed(self) -> Mask:
        return self._unchanged if self.same_cases else self._differs(self.old.cases.family, self.new.cases.family)

    @cached_property
    def metadata_changed(self) -> Mask:
        if self.same_cases and not self.component_changed("metadata"):
            return self._unchanged
        changed = self._differs(self.old.cases.metadata, self.new.cases.metadata)
        if changed.any() and not any(grader.scored_by == "code" for grader in self.new.spec.graders.values()):
            # Saving JSONL as CSV turns 3 into "3", which is no edit.
            old, new = self.old.cases, self.new.cases
            changed = np.zeros_like(changed)
            for name in old.metadata_columns.keys() | new.metadata_columns.keys():
                changed |= self.column_changed(name)
        return changed | self.family_changed

    def column_changed(self, name: str) -> Mask:
        old, new = (cells.quote_scalars(side.cases.column(name)) for side in (self.old, self.new))
        return self._differs(old, new)

    def reads_changed(self, *graders: GraderSpec) -> Mask:
        """Where any of these graders would see a different case."""
        changed = self._unchanged
        if self.old.manifest.fingerprint == self.new.manifest.fingerprint:
            return changed
        for grader in [other for place, other in enumerate(graders) if other not in graders[:place]]:
            for old, new in zip(grader.reads(self.old.cases), grader.reads(self.new.cases), strict=True):
                changed |= self._differs(old, new)
        return changed

    def metric_reads_changed(self, metric: str) -> Mask:
        """Where a grader beneath this metric, in either contract, would see a different case."""
        old, new = self.old.metrics[self.metrics[metric]], self.new.metrics[metric]
        return self.reads_changed(*old.readers, *new.readers)

    @cached_property
    def metrics(self) -> dict[str, str]:
        return match_metrics(self.old, self.new)

    @cached_property
    def graders(self) -> dict[str, str]:
        """How each metric that is not as it was has changed."""
        changes = {name: "added" for name in self.new.metrics if name not in self.metrics}
        for name, earlier in self.metrics.items():
            if self.old.metric_hash(earlier) != self.new.metric_hash(name):
                changes[name] = "changed"
            elif earlier != name:
                changes[name] = f"renamed from {earlier}"
        return {name: "removed" for name in self.old.metrics if name not in self.metrics.values()} | changes

    @cached_property
    def fixed_graders(self) -> list[str]:
        """Those of the changed graders that nobody edited, and the metrics that changed only through them."""
        changed = [name for name, how in self.graders.items() if how == "changed"]
        fixed = {
            name: self.old.grader_hash(self.metrics[name])
            for name in changed
            if name in self.new.spec.graders and self.metrics[name] in self.old.spec.graders
            if is_only_fixed(self.old, self.metrics[name], self.new, name)
        }

        def unfixed_hash(name: str) -> str:
            return self.new.metrics[name].hash(lambda grader: fixed.get(grader) or self.new.grader_hash(grader))

        return [name for name in changed if unfixed_hash(name) == self.old.metric_hash(self.metrics[name])]

    def noun(self, name: str) -> str:
        """What a message calls this metric of either contract."""
        side = self.new if name in self.new.metrics else self.old
        return "grader" if name in side.spec.graders else "metric"

    @cached_property
    def slices(self) -> dict[str, str]:
        """How each slice whose members are not as they were has changed."""
        old, new = self.old.manifest.slices, self.new.manifest.slices
        changes = {name: "removed" for name in old if name not in new}
        for name in new:
            if name not in old:
                changes[name] = "added"
            elif name != ALL and old[name].members != new[name].members:
                changes[name] = "changed"
        return changes

    @cached_property
    def components(self) -> list[str]:
        old, new = self.old.manifest.components, self.new.manifest.components
        names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
        # The hash of the metadata also moves when rows come and go, or the file's format changes.
        return [name for name in names if name != "metadata" or self.metadata_changed.any()]

    def component_changed(self, name: str) -> bool:
        return self.old.manifest.components.get(name) != self.new.manifest.components.get(name)

    @property
    def same_slices(self) -> bool:
        return self.same_cases and not self.component_changed("slices")

    @cached_property
    def slice_cores(self) -> dict[str, Indices]:
        """For each slice of either contract, the core cases that are in it on both sides."""
        if self.same_slices:
            return self.new.cases.members
        old, new = self.old.cases.members, self.new.cases.members
        old_place, new_place = (np.full(len(side.cases), -1) for side in (self.old, self.new))
        old_place[self.old_core] = new_place[self.new_core] = np.arange(len(self.new_core))
        cores = {}
        for name in {**new, **old}:
            before, after = old_place[old.get(name, NO_CASES)], new_place[new.get(name, NO_CASES)]
            before, after = before[before >= 0], after[after >= 0]
            cores[name] = after if np.array_equal(before, after) else np.intersect1d(before, after, assume_unique=True)
        return cores

    def weights_changed(self, core: Indices) -> bool:
        """Whether these core cases count differently relative to each other."""
        if self.same_cases and not self.component_changed("weights"):
            return False
        old, new = self.old.cases.weight[self.old_core[core]], self.new.cases.weight[self.new_core[core]]
        return not np.array_equal(old, new) and not np.array_equal(relative_weights(old), relative_weights(new))

    def ids(self, changed: Mask) -> list[str]:
        ids: list[str] = self.new.cases.id.take(self.new_core[changed]).to_pylist()
        return ids
