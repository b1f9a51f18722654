"""Two contracts side by side, and what changed between them in each slice."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.comparison.scores import bootstrap_of, groups_of, slice_groups
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.environment import ENVIRONMENT, PACKAGE, SERVED_USER, is_of_environment
from eval_pipeline.core.results.case_scores import NO_CASES, Bounds, Floats, Indices
from eval_pipeline.core.stats.estimator import Estimator, Term
from eval_pipeline.core.stats.intervals import Groups


def served_alike(old: dict[str, list[str]], new: dict[str, list[str]]) -> bool:
    """Whether two runs of one contract had the same models and packages beneath their graders and environment."""
    # Code may import a package in only some conversations.
    return all(name.startswith(PACKAGE) for name in old.keys() ^ new.keys()) and not _served_otherwise(old, new)


def _served_otherwise(old: dict[str, list[str]], new: dict[str, list[str]]) -> list[str]:
    return [name for name in old if old[name] and new.get(name) and old[name] != new[name]]


def judge_drift(diff: Diff, old: dict[str, list[str]], new: dict[str, list[str]]) -> dict[str, str]:
    """For each grader whose settings are the same but whose served model or behaviour is not, that change in words."""
    changes = {}
    for metric, earlier in diff.metrics.items():
        before, after = (" and ".join(models or ()) for models in (old.get(earlier), new.get(metric)))
        if before == after or diff.graders.get(metric) == "changed":
            continue
        if any(grader.scored_by == "code" for grader in diff.new.metrics[metric].graders.values()):
            changes[metric] = f"the Python grader has changed beneath its frozen files, with {after or before}"
        elif before and after:
            changes[metric] = f"the judge's served model changed from {before} to {after}"
    everywhere = environment_drift(diff, old, new)
    return (dict.fromkeys(diff.metrics, everywhere) if everywhere else {}) | _passed_on(diff, changes)


def environment_drift(diff: Diff, old: dict[str, list[str]], new: dict[str, list[str]]) -> str | None:
    """That change in words, if the same environment had another model as its user, or another version of a package."""
    name = next(filter(is_of_environment, _served_otherwise(old, new)), None)
    if name is None or diff.component_changed(ENVIRONMENT):
        return None
    what = "simulated user's served model" if name == SERVED_USER else f"environment's {name}"
    return f"the {what} changed from {' and '.join(old[name])} to {' and '.join(new[name])}"


def reading_drift(diff: Diff, old: list[str], new: list[str]) -> dict[str, str]:
    """The change in words, for each metric that release 0.2.0 and a later one read differently."""
    changes = {
        metric: "release 0.2.0 read reasoning, empty outputs or further keys differently"
        for metric, earlier in diff.metrics.items()
        if (earlier in old or metric in new) and diff.graders.get(metric) != "changed"
    }
    return _passed_on(diff, changes)


def _passed_on(diff: Diff, drift: dict[str, str]) -> dict[str, str]:
    """With each derived metric that is as it was, and rests on a grader that has drifted."""
    return drift | {
        name: drift[grader]
        for name in diff.new.spec.metrics
        if name in diff.metrics and diff.graders.get(name) != "changed"
        for grader in diff.new.metrics[name].graders
        if grader in drift
    }


class ContractPair:
    """An old and a new contract, with each slice as its old cases, its core, its added cases and its new cases.

    Every `Groups` here has the slices in the order of `names`. Those over the core take an entry per core case.
    """

    def __init__(self, diff: Diff, drift: dict[str, str], narrow: Callable[[Indices], Indices] | None = None) -> None:
        """`narrow` keeps some of each slice's cases, where both contracts have the same ones."""
        self.drift = drift
        self.diff, self.old, self.new = diff, diff.old, diff.new
        self.names = list(diff.slice_cores)
        self.cores = list(diff.slice_cores.values())
        self.new_members = [self.new.cases.members.get(name, NO_CASES) for name in self.names]
        old_members = (self.new if diff.same_slices else self.old).cases.members
        self._old_members = [old_members.get(name, NO_CASES) for name in self.names]
        self._whole = narrow is None
        # Where only references or graders change, one set of groups serves for all four.
        self._same_groups = diff.same_slices and not any(map(diff.component_changed, ("weights", "aggregation")))
        if narrow:
            self.cores = self.new_members = self._old_members = list(map(narrow, self.cores))

    @cached_property
    def old_full(self) -> Groups:
        return self.new_full if self._same_groups else self._full(self.old, self._old_members)

    @cached_property
    def new_full(self) -> Groups:
        return self._full(self.new, self.new_members)

    def _full(self, contract: Contract, members: list[Indices]) -> Groups:
        all_slices = self._whole and self.names == list(contract.cases.members)
        return slice_groups(contract) if all_slices else groups_of(contract, members)

    @cached_property
    def old_core(self) -> Groups:
        """The core with its old weights and families."""
        if self._same_groups:
            return self.new_full
        cases, core = self.old.cases, self.diff.old_core
        return Groups(self.cores, cases.weight[core], cases.family_codes[core], bootstrap_of(self.old))

    @cached_property
    def core(self) -> Groups:
        if self._same_groups:
            return self.new_full
        cases, core = self.new.cases, self.diff.new_core
        return Groups(self.cores, cases.weight[core], cases.family_codes[core], bootstrap_of(self.new))

    @cached_property
    def added(self) -> Groups:
        """The cases that are new to each slice, whether or not they are new to the suite."""
        members = [
            NO_CASES if len(cases) == len(core) else np.setdiff1d(cases, self.diff.new_core[core], assume_unique=True)
            for cases, core in zip(self.new_members, self.cores, strict=True)
        ]
        return groups_of(self.new, members)

    def estimators(self, metric: str) -> tuple[Estimator, Estimator]:
        """The old one and the new one. A metric that is new has only its own."""
        new = self.new.metrics[metric]
        return (
            self.old.metrics[self.diff.metrics[metric]] if metric in self.diff.metrics else new
        ).estimator, new.estimator

    def shift_terms(self, metric: str, old: Bounds, new: Bounds, factor: float = 1) -> list[Term]:
        """One draw's figure on the core under the new contract, minus that under the old."""
        before, after = self.estimators(metric)
        return [Term(factor, after, new[self.diff.new_core]), Term(-factor, before, old[self.diff.old_core])]

    def shift_scale(self, metric: str) -> tuple[float, float]:
        """The range of a new score minus an old one."""
        old, new = self.old.metrics[self.diff.metrics[metric]].range, self.new.metrics[metric].range
        return new[0] - old[1], new[1] - old[0]

    def remedy(self, metric: str, supply: str) -> str:
        """How cases get the scores that they lack. It is followed by a command."""
        # Neither a log's system nor its scorer can be called.
        if any(grader.scored_by == "log" for grader in self.new.metrics[metric].graders.values()):
            return "Score those cases in the tool that made the log, import that, and run: "
        return f"Supply {supply}, or vouch for today's system with --same-system: "

    def grader_changed(self, metric: str) -> bool:
        return self.diff.graders.get(metric) == "changed" or metric in self.drift

    def margins(self, metric: str, old: Floats) -> Floats:
        """The bridge's margin beside each of these old figures."""
        return self.new.spec.bridge.margin * self.new.metrics[metric].estimator.unit(old)

    def changes(self, metric: str) -> list[str | None]:
        """For each slice, what makes this metric a different measurement there; None where nothing does."""
        diff = self.diff
        if metric not in diff.metrics:
            return [f"the metric is new in {self.new.version}"] * len(self.names)
        if metric not in self.drift and self.old.manifest.fingerprint == self.new.manifest.fingerprint:
            return [None] * len(self.names)
        everywhere = [f"the {diff.noun(metric)} changed"] if diff.graders.get(metric) == "changed" else []
        everywhere += [self.drift[metric]] if metric in self.drift else []
        changed_parts = filter(diff.component_changed, ("aggregation", "runner"))
        everywhere += [f"the {part} settings changed" for part in changed_parts]
        everywhere += ["the environment changed"] if diff.component_changed(ENVIRONMENT) else []
        read = diff.metric_reads_changed(metric) & ~diff.input_changed
        read_metadata = read & ~diff.reference_changed & ~diff.family_changed
        counts = {
            "{} removed": ("case", self.old_full.sizes - self.core.sizes),
            "{} added": ("case", self.new_full.sizes - self.core.sizes),
            "{} edited": ("input", self.core.tally(diff.input_changed)),
            "{} changed": ("reference", self.core.tally(read & diff.reference_changed)),
            "{} changed where the grader reads": ("case", self.core.tally(read_metadata)),
            "{} changed where the environment reads": ("case", self.core.tally(diff.environment_reads_changed)),
            "{} in another family": ("case", self.core.tally(diff.family_changed)),
        }
        changes: list[str | None] = []
        for index, core in enumerate(self.cores):
            if not self.old_full.sizes[index]:
                changes.append(f"the slice is new in {self.new.version}")
            elif not self.new_full.sizes[index]:
                changes.append(f"the slice is not in {self.new.version}")
            else:
                in_slice = [text.format(counted(int(n[index]), noun)) for text, (noun, n) in counts.items() if n[index]]
                in_slice += ["the weights changed"] if diff.weights_changed(core) else []
                changes.append(", ".join(in_slice + everywhere) or None)
        return changes
