"""The gate's loop: run more cases, and then more draws, until every row is decided and no further. No I/O."""

from typing import Protocol

import numpy as np

from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.case_samples import quick_order
from eval_pipeline.core.results.case_scores import Indices, Mask
from eval_pipeline.core.results.releases import ADDED, GateRow
from eval_pipeline.core.stats.sequential import draws_at_looks


class Sampler(Protocol):
    """Gets a candidate's scores. Both ways of getting more return False if they were stopped, as by a cap."""

    @property
    def chosen(self) -> Indices:
        """The cases that its first draw covers."""

    def rows(self) -> list[GateRow]:
        """The gate's rows on what there is so far."""

    def widen(self, chosen: Indices) -> bool:
        """Have the first draw cover these cases."""

    def redraw(self, cases: Indices, draws: int) -> bool:
        """Have each of these cases drawn this many times."""


def sample_until_decided(
    contract: Contract, sampler: Sampler, max_draws: int, added: Mask | None = None, exposed: Mask | None = None
) -> None:
    """A slice is always drawn whole: to draw only the cases that failed would hide one that now fails by chance.

    The `added` cases have no baseline and the `exposed` ones are no evidence, so neither are drawn again.
    """
    apart = {} if added is None else {ADDED: np.flatnonzero(added)}
    useless = np.flatnonzero(np.logical_or.reduce([flags for flags in (added, exposed) if flags is not None]))
    draw_counts = iter(draws_at_looks(max_draws))
    while True:
        rows = sampler.rows()
        if any(row.blocks and row.verdict in ("fail", "not_comparable") for row in rows):
            return
        # Rows that block go first, so that added cases do not use up `quick.limit`.
        undecided = {row.slice for row in rows if row.blocks and row.needs == "cases"}
        if slices := undecided or {row.slice for row in rows if row.needs == "cases"}:
            wider = quick_order(contract).widened(sampler.chosen, sorted(slices), apart)
            if len(wider) > len(sampler.chosen) and sampler.widen(wider):
                continue
            if len(wider) > len(sampler.chosen) or undecided:
                return
        members = [contract.cases.members[name] for name in {row.slice for row in rows if row.needs == "draws"}]
        draws = next(draw_counts, None)
        if not (members and draws and sampler.redraw(np.setdiff1d(np.concatenate(members), useless), draws)):
            return
