"""Fixed samples of a suite's cases, for `--limit` and the quick tier."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.thresholds import slices_to_decide
from eval_pipeline.core.results.case_scores import Indices, Mask
from eval_pipeline.core.stats.sequential import families_at_next_look


def _by_hash(texts: pa.Array) -> Indices:
    """An order that is the same each time, and has nothing to do with the alphabet or with scores."""
    return np.asarray(pc.sort_indices(hash_each(texts)), np.int64)


def fixed_sample(contract: Contract, among: Indices, size: int) -> Indices:
    return np.sort(among[_by_hash(contract.cases.id.take(among))[:size]])


def largest_sample_within(contract: Contract, among: Indices, chosen: Indices) -> Indices:
    """The largest fixed sample within the chosen cases. Cases picked for their slice would bias a score."""
    order = among[_by_hash(contract.cases.id.take(among))]
    return np.sort(order[np.logical_and.accumulate(np.isin(order, chosen))])


class QuickOrder:
    """The order in which the quick tier takes a contract's cases: family by family."""

    def __init__(self, contract: Contract) -> None:
        self._spec, self._cases = contract.spec, contract.cases
        self._place = np.argsort(_by_hash(self._cases.family))  # of each case in the order

    def fair_part(self, members: Indices, covered: Mask) -> Indices:
        """A slice's cases up to the first that is not covered. Any beyond were run for another slice's sake."""
        places, lacking = self._place[members], ~covered[members]
        return members[places < places[lacking].min()] if lacking.any() else members

    def families(self, cases: Indices) -> int:
        return len(np.unique(self._cases.family_codes[cases]))

    @cached_property
    def _always_run(self) -> Mask:
        """The slices that the tier names, and every must-pass case."""
        spec, flags = self._spec, np.zeros(len(self._place), np.bool_)
        wanted = {*spec.gate.quick.slices, *(name for name, rule in spec.slices.items() if rule.must_pass)}
        for name, members in self._cases.members.items():
            if wanted & {name, name.partition("=")[0]}:
                flags[members] = True
        return flags

    def first_cases(self) -> Indices:
        nothing = np.empty(0, np.int64)
        sample = self.widened(nothing, slices_to_decide(self._spec, self._cases.members))
        return np.union1d(sample, np.flatnonzero(self._always_run))

    def widened(self, chosen: Indices, slices: Iterable[str], others: Mapping[str, Indices] = {}) -> Indices:
        """The chosen cases with each slice's families up to its next look, as far as `quick.limit` allows.

        `others` has the cases of those that are no slice of the contract.
        """
        covered = np.zeros(len(self._place), np.bool_)
        covered[chosen] = True
        limit = self._spec.gate.quick.limit or len(covered)
        # A slice's cases also count towards the whole set's, so under a limit they go first.
        for name in sorted(slices, key=lambda name: name == ALL):
            members = others[name] if name in others else self._cases.members[name]
            wanted = families_at_next_look(self.families(self.fair_part(members, covered)))
            ordered = members[np.argsort(self._place[members])]
            family_number = np.cumsum(np.diff(self._cases.family_codes[ordered], prepend=-1) != 0)
            new = ordered[(family_number <= wanted) & ~covered[ordered]]
            room = limit - int(np.sum(covered & ~self._always_run))
            covered[new[np.cumsum(~self._always_run[new]) <= room]] = True
        return np.flatnonzero(covered)


_QUICK_ORDERS: WeakKeyDictionary[Contract, QuickOrder] = WeakKeyDictionary()


def quick_order(contract: Contract) -> QuickOrder:
    """Built once, since it hashes every family."""
    if contract not in _QUICK_ORDERS:
        _QUICK_ORDERS[contract] = QuickOrder(contract)
    return _QUICK_ORDERS[contract]
