"""Per-case scores in memory, as the runner produces them and a comparison reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# In rising order of how little is known; a case with repeats takes the highest among them.
STATUSES = ("scored", "system_error", "grader_error", "missing")
SCORED, SYSTEM_ERROR, GRADER_ERROR, MISSING = range(4)

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Statuses = NDArray[np.int8]

NO_CASES: Indices = np.empty(0, np.int64)
UNBOUNDED = 1e30  # the upper end of a measurement. JSON has no infinity, and sums with this one stay numbers


def capped(values: Floats) -> Floats:
    """`UNBOUNDED`, with its sign, for whatever was worked out from it."""
    return np.where(np.abs(values) > 1e18, np.copysign(UNBOUNDED, values), values)


@dataclass(frozen=True)
class Bounds:
    """A value per case that is known to lie from `low` to `high`. They are equal where the case is scored.

    A metric that is no mean of these values also has `samples`: the numbers that each output adds to its figure, by
    case, output and number. An unknown number lies from -inf to inf, and NaN stands where there is no output.
    """

    low: Floats
    high: Floats
    samples: "Bounds | None" = None

    @classmethod
    def of_repeats(cls, scores: Floats, repeats: int, scale: tuple[float, float]) -> "Bounds":
        """Average each case's repeats, taking an unscored one (NaN) at each end of the scale."""
        grid = scores.reshape(-1, repeats)
        unscored = np.isnan(grid)
        if not unscored.any():
            mean = grid.mean(axis=1)
            return cls(mean, mean)
        return cls(*(np.where(unscored, end, grid).mean(axis=1) for end in scale))

    @property
    def known(self) -> Mask:
        known: Mask = self.low == self.high
        return known

    @property
    def values(self) -> Floats:
        """The exact values, NaN where there is none."""
        return self.low if self.low is self.high else np.where(self.known, self.low, np.nan)

    def _map(self, change: Callable[[Floats], Floats]) -> "Bounds":
        low = change(self.low)
        return Bounds(
            low, low if self.low is self.high else change(self.high), self.samples and self.samples._map(change)
        )

    def only(self, cases: Mask) -> "Bounds":
        """NaN for all other cases."""
        return self._map(lambda values: np.where(cases, values.T, np.nan).T)

    def at_end(self, *, high: bool) -> "Bounds":
        """With every unscored case at one end of its bounds."""
        end = self.high if high else self.low
        return Bounds(end, end, self.samples and self.samples.at_end(high=high))

    def with_cases(self, places: Indices, others: "Bounds") -> "Bounds":
        """With the cases at these places replaced by `others`, which has an entry for each."""
        if not len(places):
            return self
        if len(places) == len(self.low) and (np.diff(places) > 0).all():
            return others
        low, high = _placed(self.low, places, others.low), _placed(self.high, places, others.high)
        samples = self.samples and others.samples and self.samples.with_cases(places, others.samples)
        return Bounds(low, high if (low < high).any() else low, samples)

    def where(self, cases: Mask, others: "Bounds") -> "Bounds":
        """These scores on these cases, and the others' on the rest."""
        places = np.flatnonzero(cases)
        return others.with_cases(places, self[places])

    def has_ends_of(self, other: "Bounds") -> bool:
        pairs = (self.low, other.low), (self.high, other.high)
        return all(np.array_equal(one, another, equal_nan=True) for one, another in pairs)

    def has_samples_of(self, other: "Bounds", places: Indices) -> bool:
        if not (self.samples and other.samples):
            return self.samples is other.samples
        return self.samples[places].has_ends_of(other.samples[places])

    def __getitem__(self, index: Indices | slice) -> "Bounds":
        return self._map(lambda values: values[index])

    def times(self, factor: float) -> "Bounds":
        ends = Bounds(self.low, self.high) if factor > 0 else Bounds(self.high, self.low)
        return ends if factor == 1 else ends._map(lambda values: values * factor)

    def __add__(self, other: "Bounds") -> "Bounds":
        low = self.low + other.low
        return Bounds(low, low if self.low is self.high and other.low is other.high else self.high + other.high)

    def __sub__(self, other: "Bounds") -> "Bounds":
        return self + other.times(-1)


def _placed(values: Floats, places: Indices, others: Floats) -> Floats:
    if values.ndim > 1:  # samples, which may differ in their number of outputs per case
        width = max(values.shape[1], others.shape[1])
        values, others = (
            np.pad(each, ((0, 0), (0, width - each.shape[1]), (0, 0)), constant_values=np.nan)
            for each in (values, others)
        )
    placed = values.copy()
    placed[places] = others
    return placed


def slots_of(cases: Indices, repeats: int) -> Indices:
    """A slot is one repeat of one case. Arrays over slots run case by case."""
    return cases if repeats == 1 else (cases[:, None] * repeats + np.arange(repeats)).ravel()


def pick(column: pa.Array | pa.Table, rows: Indices) -> pa.Array | pa.Table:
    """The cells at these rows, and null where a row is -1."""
    if len(rows) == len(column) and (rows[1:] > rows[:-1]).all() and (rows[:1] == 0).all():
        return column  # all of them, in order
    return column.take(pa.array(rows, mask=rows < 0))


# Of a judge that is asked in both orders: how a tie's reason starts, and what stands between the two replies.
ORDER_DEPENDENT = "a tie, since the verdict changed with the order"
OTHER_ORDER = "\n\n--- in the other order ---\n\n"

Measurement = Literal["seconds", "cost", "input_tokens", "output_tokens", "turns"]  # each a column of the outputs

# What is kept of a judge's call.
DETAILS = pa.schema(
    {
        "reply": pa.large_string(),
        "served_model": pa.large_string(),
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
        "cost": pa.float64(),
        "seconds": pa.float64(),
        "reasoning": pa.large_string(),
    }
)


@dataclass(frozen=True)
class Grades:
    """One metric's grade per slot. The score is NaN where the status is `grader_error` or `missing`."""

    score: Floats
    status: Statuses
    reason: pa.Array
    details: pa.Table | None = None
    samples: Floats | None = None  # of a metric over the whole set: a row per slot, with NaN for an unknown number

    def spread(self, slots: Indices, size: int, elsewhere: int) -> "Grades":
        """Place these grades at `slots` among `size` slots that are otherwise unscored."""
        rows = np.full(size, -1)
        rows[slots] = np.arange(len(slots))
        status = np.append(self.status, np.int8(elsewhere))[rows]
        details = None if self.details is None else pick(self.details, rows)
        samples = self.samples
        if samples is not None:
            samples = np.pad(samples, ((0, 1), (0, 0)), constant_values=np.nan)[rows]
        return Grades(np.append(self.score, np.nan)[rows], status, pick(self.reason, rows), details, samples)

    def served_models(self) -> list[str] | None:
        """The models that the scores came from, if the grader is a judge."""
        if self.details is None:
            return None
        return sorted(self.details["served_model"].filter(self.status == SCORED).unique().drop_null().to_pylist())


def samples_key(metric: str) -> str:
    """Where a metric's samples stand among the scores per slot. No metric's name has a space."""
    return f"{metric} samples"


def slot_scores(grades: dict[str, Grades]) -> dict[str, Floats]:
    samples = {samples_key(metric): graded.samples for metric, graded in grades.items() if graded.samples is not None}
    return {metric: graded.score for metric, graded in grades.items()} | samples
