"""The verdict of a panel of graders, and how often its members disagree."""

import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.metrics import (
    DerivedMetric,
    Metric,
    MetricSpec,
    SlotScores,
    graders_beneath,
    require_pass_or_fail,
)
from eval_pipeline.core.results.case_scores import Floats, Mask
from eval_pipeline.core.results.scoring import Panel


class Majority(MetricSpec, frozen=True, kw_only=True, tag="majority"):
    """An output passes if more than half of these graders pass it. A tie fails."""

    of: list[str]

    def __post_init__(self) -> None:
        if len(set(self.of)) < max(2, len(self.of)):
            raise ValueError("`of` must list two or more graders, each once, as in [first, second, third].")

    def build(self, name: str, parts: list[Metric], repeats: int) -> "MajorityMetric":
        require_pass_or_fail(name, parts)
        return MajorityMetric(name, (0.0, 1.0), "higher", graders_beneath(parts), self, parts)


class MajorityMetric(DerivedMetric):
    @property
    def gives_pass_or_fail(self) -> bool:
        return True

    def _votes(self, scores: SlotScores, repeats: int) -> Floats:
        """A row per member and a column per slot."""
        return np.stack([part.passes(scores, repeats) for part in self.parts])

    def per_slot(self, scores: SlotScores, repeats: int) -> Floats:
        """A member without a verdict leaves the slot unscored only if its vote could decide."""
        votes, half = self._votes(scores, repeats), len(self.parts) / 2
        return np.select([(votes == 1).sum(axis=0) > half, (votes == 0).sum(axis=0) >= half], [1.0, 0.0], np.nan)

    def reasons(self, scores: SlotScores, repeats: int) -> pa.Array:
        codes = np.nan_to_num(self._votes(scores, repeats), nan=2).astype(np.int64)
        votes = [
            cells.texts([f"{', ' * bool(place)}{part.name}: {how}" for how in ("fail", "pass", "unscored")]).take(row)
            for place, (part, row) in enumerate(zip(self.parts, codes, strict=True))
        ]
        return cells.join(*votes)

    def disagreement(self, scores: SlotScores, repeats: int, answered: Mask) -> Panel:
        """Over the answered slots on which every member gave a verdict."""
        votes = self._votes(scores, repeats)
        judged = answered & ~np.isnan(votes).any(axis=0)
        against = (votes != self.per_slot(scores, repeats))[:, judged]
        outputs, split = int(judged.sum()), int(against.any(axis=0).sum())
        return Panel(
            metric=self.name,
            outputs=outputs,
            split=split,
            disagreement=split / outputs if outputs else None,
            outvoted={part.name: int(row.sum()) for part, row in zip(self.parts, against, strict=True)},
        )
