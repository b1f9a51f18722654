"""The mean or a quantile of what each output took: seconds, cost, tokens or turns. Lower is better."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.metrics import Metric, MetricSpec, SlotScores
from eval_pipeline.core.results.case_scores import UNBOUNDED, Bounds, Indices, Measurement, capped
from eval_pipeline.core.stats.ratios import MeanAmount, QuantileAmount

_UNITS = {"seconds": "s", "cost": "$", "input_tokens": "tokens", "output_tokens": "tokens", "turns": "turns"}


class Measured(MetricSpec, frozen=True, kw_only=True):
    of: Measurement
    on_error: float | None = None  # the least that a call counts as where the system failed

    def __post_init__(self) -> None:
        if self.on_error is not None and not 0 < self.on_error < 1e12:
            raise ValueError("`on_error` must be above 0, or a system that fails would look quick and cheap.")

    @property
    def part_names(self) -> list[str]:
        return []

    def build(self, name: str, parts: list[Metric], repeats: int) -> "MeasuredMetric":
        return MeasuredMetric(name, (0.0, UNBOUNDED), "lower", {}, self)


class Mean(Measured, frozen=True, kw_only=True, tag="mean"):
    """The mean of a measurement."""


class Quantile(Measured, frozen=True, kw_only=True, tag="quantile"):
    """The least value of a measurement that a share `q` of the outputs does not exceed."""

    q: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.q < 1:
            raise ValueError("`q` is a share between 0 and 1. Write 0.95 for the 95th percentile.")


@dataclass(frozen=True)
class MeasuredMetric(Metric):
    """It rests on no grader. A run stores each output's amount as its score."""

    settings: Measured
    timeout: float = 0.0  # the runner's

    @property
    def measures(self) -> Measurement:
        return self.settings.of

    @property
    def failure(self) -> float:
        """The least that a failed call counts as, or 0 if that is unknown."""
        return self.settings.on_error or (self.timeout if self.settings.of == "seconds" else 0.0)

    @property
    def unit(self) -> str:
        return _UNITS[self.settings.of]

    @property
    def default_margin(self) -> float:
        """Seconds also move with the load on machines and providers, which no interval can see."""
        return 0.25 if self.settings.of == "seconds" else 0.1

    @property
    def estimator(self) -> MeanAmount:
        settings = self.settings
        return QuantileAmount(q=settings.q) if isinstance(settings, Quantile) else MeanAmount(failure=self.failure)

    def hash(self, grader_hash: Callable[[str], str]) -> str:
        return hash_value(stated(self.settings))

    def bounds(self, scores: SlotScores, repeats: int) -> Bounds:
        means = super().bounds(scores, repeats)
        means = means if means.low is means.high else Bounds(means.low, capped(means.high))
        if not isinstance(self.settings, Quantile):
            return means
        amounts = scores[self.name].reshape(-1, repeats, 1)
        low, high = (np.where(np.isnan(amounts), end, amounts) for end in (-np.inf, np.inf))
        return replace(means, samples=Bounds(amounts, amounts) if means.low is means.high else Bounds(low, high))

    def unscored(self, cases: Cases | None, places: Indices) -> Bounds:
        return self.bounds({self.name: np.full(len(places), np.nan)}, 1)
