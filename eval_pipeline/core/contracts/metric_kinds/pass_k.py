"""pass@k and pass^k: the chance that any, or all, of k attempts at a case pass, estimated from its repeats."""

from dataclasses import dataclass
from math import comb

import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.metrics import DerivedMetric, Metric, MetricSpec, SlotScores, require_pass_or_fail
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices


class PassK(MetricSpec, frozen=True, kw_only=True):
    of: str
    k: int

    def __post_init__(self) -> None:
        if self.k < 1:
            raise ValueError("`k` must be 1 or more.")

    def build(self, name: str, parts: list[Metric], repeats: int) -> "PassKMetric":
        require_pass_or_fail(name, parts)
        if self.k > repeats:
            raise ValueError(
                f"`metrics.{name}.k` is {self.k}, and `runner.repeats` is {repeats}, so no case has that many "
                f"attempts. Set `runner: {{repeats: {self.k}}}` or more, or lower `k`."
            )
        return PassKMetric(name, (0.0, 1.0), "higher", parts[0].graders, self, parts)

    def passing_choices(self, passed: int, repeats: int) -> int:
        """How many of the ways to choose k of a case's repeats count as a pass."""
        raise NotImplementedError


class PassAtK(PassK, frozen=True, kw_only=True, tag="pass_at_k"):
    """pass@k: the chance that at least one of k attempts at a case passes."""

    def passing_choices(self, passed: int, repeats: int) -> int:
        return comb(repeats, self.k) - comb(repeats - passed, self.k)


class PassAllK(PassK, frozen=True, kw_only=True, tag="pass_all_k"):
    """pass^k: the chance that all of k attempts at a case pass."""

    def passing_choices(self, passed: int, repeats: int) -> int:
        return comb(passed, self.k)


@dataclass(frozen=True)
class PassKMetric(DerivedMetric):
    settings: PassK

    def _counts(self, scores: SlotScores, repeats: int) -> tuple[Indices, Indices]:
        """Per case, how many repeats passed, and how many have no verdict."""
        grid = self.parts[0].passes(scores, repeats).reshape(-1, repeats)
        return (grid == 1).sum(axis=1), np.isnan(grid).sum(axis=1)

    def bounds(self, scores: SlotScores, repeats: int) -> Bounds:
        """The value rises with the passes, so the repeats without a verdict all fail at one end, and all pass at the
        other."""
        passed, unknown = self._counts(scores, repeats)
        if not (choices := comb(repeats, self.settings.k)):  # a bridge may bring an earlier version's fewer repeats
            return Bounds(np.zeros(len(passed)), np.ones(len(passed)))
        values = np.array([self.settings.passing_choices(count, repeats) / choices for count in range(repeats + 1)])
        low = values[passed]
        return Bounds(low, values[passed + unknown] if unknown.any() else low)

    def per_slot(self, scores: SlotScores, repeats: int) -> Floats:
        """Every repeat has its case's value."""
        return np.repeat(self.bounds(scores, repeats).values, repeats)

    def reasons(self, scores: SlotScores, repeats: int) -> pa.Array:
        passed, unknown = self._counts(scores, repeats)
        codes, which = np.unique(passed * (repeats + 1) + unknown, return_inverse=True)
        tallies = [
            f"{passes} of {repeats} repeats passed '{self.settings.of}'" + (f", with {gaps} unscored" if gaps else "")
            for passes, gaps in (divmod(code, repeats + 1) for code in codes.tolist())
        ]
        texts = [f"{tally}; this one {how}" for tally in tallies for how in ("failed", "passed", "is unscored")]
        own = np.nan_to_num(self.parts[0].passes(scores, repeats), nan=2).astype(np.int64)
        return cells.texts(texts).take(np.repeat(which, repeats) * 3 + own)
