"""Lining up one or two runs case by case, and choosing the rows that the filters ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.results.case_scores import Floats, Indices, Mask, pick
from eval_pipeline.core.runs.case_table import failure, shortfall, slot_grades, slot_table
from eval_pipeline.core.runs.loaded_run import LoadedRun

_PER_RUN = ("input", "reference", "output", "score", "status", "reason", "reasoning", "stop_reason")


@dataclass
class Side:
    """One run on one metric. Its arrays have an entry for each listed case, draw and repeat."""

    draws: Sequence[LoadedRun]  # the run, and any further draws
    metric: str | None  # null where only the other run's version has it
    places: Indices  # each listed case's place in this run's version, or -1
    shape: tuple[int, int, int]

    @property
    def _repeats(self) -> int:
        return self.draws[0].contract.spec.runner.repeats

    @cached_property
    def present(self) -> Mask:
        present = np.zeros(self.shape, np.bool_)
        for number, loaded in enumerate(self.draws if self.metric else ()):
            covered = np.zeros(len(loaded.contract.cases) + 1, np.bool_)  # the last entry is for -1
            covered[loaded.chosen] = True
            present[:, number, : self._repeats] = covered[self.places, None]
        return present

    @cached_property
    def scores(self) -> Floats:
        scores = np.full(self.shape, np.nan)
        for number, loaded in enumerate(self.draws):
            if self.metric:
                by_case = slot_grades(loaded, self.metric).score.reshape(-1, self._repeats)
                scores[:, number, : self._repeats] = by_case[self.places]
        return np.where(self.present, scores, np.nan)

    @cached_property
    def shortfall(self) -> Floats:
        return shortfall(self.scores, self.draws[0].contract, self.metric) if self.metric else self.scores

    @property
    def failure(self) -> Floats:
        return failure(self.scores, self.draws[0].contract, self.metric) if self.metric else self.scores

    @property
    def spread(self) -> Floats:
        """How far apart each case's best and worst scores are, as a share of the range."""
        spread: Floats = np.fmax.reduce(self.shortfall, axis=(1, 2)) - np.fmin.reduce(self.shortfall, axis=(1, 2))
        return spread

    @property
    def case_shortfall(self) -> Floats:
        """The mean over the first draw's repeats, which is unknown if one of them is."""
        mean: Floats = self.shortfall[:, 0, : self._repeats].mean(axis=1)
        return mean

    def table(self, cases: Indices, draws: Indices, repeats: Indices) -> pa.Table:
        """These rows, which are null where the run does not have them."""
        present, rows = self.present[cases, draws, repeats], np.full(len(cases), -1)
        tables: list[pa.Table] = []
        for number, loaded in enumerate(self.draws):
            wanted = np.flatnonzero(present & (draws == number))
            if self.metric and len(wanted):
                rows[wanted] = sum(map(len, tables)) + np.arange(len(wanted))
                slots = self.places[cases[wanted]] * self._repeats + repeats[wanted]
                tables.append(slot_table(loaded, self.metric, slots).select(_PER_RUN))
        schema = pa.schema(dict.fromkeys(_PER_RUN, cells.TEXT) | {"score": pa.float64()})
        return pa.concat_tables([schema.empty_table(), *tables]).take(pa.array(rows, mask=rows < 0))


@dataclass
class Listing:
    """The sides of one metric: a run, or a baseline and then a candidate."""

    metric: str
    sides: list[Side]

    @cached_property
    def gain(self) -> Floats:
        """How much better each case scores in the second run, as a share of the range."""
        return np.round(self.sides[0].case_shortfall - self.sides[-1].case_shortfall, 12)

    def choose(self, filters: Sequence[str]) -> tuple[Mask, Floats]:
        """The rows that pass these filters in either run, and for each case how far up the list it belongs."""
        sides = self.sides
        chosen, urgency = np.logical_or.reduce([side.present for side in sides]), np.zeros(len(sides[0].places))
        if "failed" in filters or "unscored" in filters:
            worst = np.fmax.reduce([side.failure for side in sides])
            unscored = np.logical_or.reduce([side.present & np.isnan(side.scores) for side in sides])
            chosen &= ((worst > 0) & ("failed" in filters)) | (unscored & ("unscored" in filters))
            urgency = np.nan_to_num(np.fmax.reduce(worst, axis=(1, 2))) * ("failed" in filters)
        if "unstable" in filters:
            urgency = np.nan_to_num(np.fmax.reduce([side.spread for side in sides]))
            chosen &= (urgency > 0)[:, None, None]
        if "flipped" in filters:
            chosen &= (np.abs(self.gain) > 0)[:, None, None]
            urgency = np.abs(self.gain) + (self.gain < 0)  # regressions first
        return chosen, urgency

    def table(self, ids: pa.Array, cases: Indices, draws: Indices, repeats: Indices) -> pa.Table:
        *first, last = (side.table(cases, draws, repeats) for side in self.sides)
        columns = {"id": ids.take(cases), "metric": cells.filled(self.metric, len(cases))}
        columns |= {"draw": draws + 1, "repeat": repeats} | {name: last[name] for name in _PER_RUN}
        if first:
            gain = self.gain[cases]
            directions = np.select([gain > 0, gain < 0], [0, 1], -1)
            columns["input"] = pc.coalesce(last["input"], first[0]["input"])
            columns["direction"] = cells.texts(["improved", "regressed", None]).take(directions % 3)
            columns |= {f"baseline_{name}": first[0][name] for name in _PER_RUN}
        return pa.table(columns)


def chosen_rows(
    listings: Sequence[Listing], ids: pa.Array, filters: Sequence[str], limit: int | None
) -> tuple[pa.Table, int]:
    """The rows of the first `limit` cases that pass the filters, and how many pass. Each metric counts a case anew."""
    masks, urgencies = zip(*(listing.choose(filters) for listing in listings), strict=True)
    chosen = np.stack(masks, axis=1)
    cases, metrics = np.nonzero(chosen.any(axis=(2, 3)))
    order = np.argsort(-np.stack(urgencies, axis=1)[cases, metrics], kind="stable")[:limit]
    entries, draws, repeats = np.nonzero(chosen[cases[order], metrics[order]])
    by_metric = [np.flatnonzero(metrics[order][entries] == number) for number in range(len(listings))]
    tables = [
        listing.table(ids, cases[order][entries[rows]], draws[rows], repeats[rows])
        for listing, rows in zip(listings, by_metric, strict=True)
    ]
    return pick(pa.concat_tables(tables), np.argsort(np.concatenate(by_metric))), len(cases)
