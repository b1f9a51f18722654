"""The seeded cluster bootstrap: families are resampled whole, exactly, without drawing them one by one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eval_pipeline.core.results.case_scores import Floats, Indices

# Below these the percentile interval covers too rarely; benchmarks/coverage.py measures it.
MIN_FAMILIES = 100
MIN_VARYING = 50
TOO_FEW_FAMILIES = "too few families to bootstrap"
_BLOCK = 256  # one random byte picks a family within a block
_DRAWS_AT_ONCE = 100_000  # keeps the work in the processor's cache


def effective_count(shares: Floats) -> Floats:
    """How many equal shares these are worth, along the last axis; 0 if all are 0. Rounding must not tip a threshold."""
    squares = (shares * shares).sum(axis=-1)
    return np.asarray(np.round(shares.sum(axis=-1) ** 2 / np.where(squares > 0, squares, 1), 6))


def varying_count(sums: Floats, weights: Floats) -> Floats:
    """How many families, in effect, the variance rests on. With rare flips it is about their number."""
    mean = sums.sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
    errors = sums - mean * weights
    errors[np.abs(errors) <= 1e-12 * np.maximum(np.abs(sums), weights)] = 0  # equal scores, but for rounding
    return effective_count(errors * errors)


@dataclass(frozen=True)
class Bootstrap:
    resamples: int = 10_000
    seed: int = 0

    def obstacle(self, sums: Floats, weights: Floats) -> str | None:
        """Why resampling these families would claim more certainty than there is."""
        if effective_count(weights) < MIN_FAMILIES:
            return TOO_FEW_FAMILIES
        if varying_count(sums, weights) < MIN_VARYING:
            return "too little variation to bootstrap"
        return None

    def interval(self, sums: Floats, weights: Floats, level: float) -> tuple[float, float]:
        lower, upper = np.quantile(self.means(sums, weights), [(1 - level) / 2, (1 + level) / 2])
        return float(lower), float(upper)

    def means(self, sums: Floats, weights: Floats) -> Floats:
        """The weighted mean of each resample. A family is its weighted sum of scores and its weight."""
        rng = np.random.default_rng(self.seed)
        sum_steps, weight_steps = _steps(sums), _steps(weights)
        even = bool((weight_steps == weight_steps[0]).all())
        # Sorting makes order irrelevant. One number carries both totals; with equal weights only the sum varies.
        order = np.argsort(sum_steps) if even else np.lexsort((weight_steps, sum_steps))
        families = (sums if even else sums + 1j * weights)[order]
        differs = (np.diff(sum_steps[order]) != 0) | (np.diff(weight_steps[order]) != 0)
        starts = np.flatnonzero(np.concatenate([[True], differs]))
        if len(starts) * 30 <= len(families):  # a binomial draw costs about as much as thirty look-ups
            totals = self._by_counts(rng, families[starts], np.diff(starts, append=len(families)))
        else:
            totals = self._by_blocks(rng, families)
        return np.asarray(totals.real / (weights.sum() if even else totals.imag), np.float64)

    def _by_counts(self, rng: np.random.Generator, distinct: NDArray[Any], counts: Indices) -> NDArray[Any]:
        """Identical families are interchangeable, so only how many of each are drawn matters."""
        total = int(counts.sum())
        step = max(1, 1_000_000 // len(counts))
        sizes = [min(step, self.resamples - done) for done in range(0, self.resamples, step)]
        return np.concatenate([(rng.multinomial(total, counts / total, size) * distinct).sum(axis=1) for size in sizes])

    def _by_blocks(self, rng: np.random.Generator, families: NDArray[Any]) -> NDArray[Any]:
        """Draw how many families each resample takes from each block, then which."""
        totals = np.zeros(self.resamples, families.dtype)
        left = np.full(self.resamples, len(families))
        for start in range(0, len(families), _BLOCK):
            block = families[start : start + _BLOCK]
            counts = rng.binomial(left, len(block) / (len(families) - start))
            left -= counts
            if len(block) == _BLOCK:
                # Two random bytes pick the sum of two families from a table, which halves the look-ups.
                totals += _draw(rng, np.add.outer(block, block).ravel(), counts // 2)
                counts %= 2
            totals += _draw(rng, block, counts)
        return totals


def _steps(values: Floats) -> Floats:
    """Values on a grid just coarse enough that sums of the same numbers in another order are equal."""
    return np.rint(values * (2.0**40 / (np.abs(values).max() or 1)))


def _draw(rng: np.random.Generator, table: NDArray[Any], counts: Indices) -> NDArray[Any]:
    """For each count, the sum of that many random entries of the table."""
    totals = np.zeros(len(counts), table.dtype)
    drawing = np.flatnonzero(counts)
    step = max(1, _DRAWS_AT_ONCE // max(1, int(counts.max())))
    for start in range(0, len(drawing), step):
        part = drawing[start : start + step]
        ends = np.cumsum(counts[part])
        if len(table) == _BLOCK**2:
            picks = rng.bit_generator.random_raw(int(ends[-1]) // 4 + 1).view(np.uint16)[: ends[-1]]
        else:
            picks = rng.integers(len(table), size=ends[-1], dtype=np.uint16)
        totals[part] = np.add.reduceat(table.take(picks, mode="wrap"), ends - counts[part])
    return totals
