"""The scores that `history` lists: every whole run's, labelled against the active version, plus bridged estimates."""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np

from eval_pipeline.core.comparison.bridged_points import ScoreConverter
from eval_pipeline.core.comparison.contract_pair import ContractPair, judge_drift, reading_drift, served_alike
from eval_pipeline.core.comparison.scores import number
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import DRAFT, Contract, match_metrics
from eval_pipeline.core.project.abridged_tables import omission
from eval_pipeline.core.project.decisions import Baseline, CommittedRun, Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.audit import TrendRow
from eval_pipeline.core.runs.comparison import Pair
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.runs.measurements import at_prices, priced_apart
from eval_pipeline.core.store.records import BridgeHead, Run

# For a metric and slice: the metric's name in the active version, and why it is not comparable there, if it is not.
Changes = dict[tuple[str, str], tuple[str | None, str | None]]


class Trend:
    def __init__(self, suite: Suite, active: Contract, until: str, *, slices: bool) -> None:
        self._suite, self._active, self._until, self._slices = suite, active, until, slices
        self._places = {manifest.digest: place for place, manifest in enumerate(suite.versions)}
        self._stored = set(suite.store.ids(Run, suite.name))
        self._runs = self._at_one_price(sorted(self._read_runs(), key=lambda run: run.order))
        # A judge's served model affects its scores. The current one is the one that was seen last.
        under_active = [run for run in self._runs if run.fingerprint == active.manifest.fingerprint]
        served = {metric: models for run in under_active for metric, models in run.judge_models.items() if models}
        self._served = {metric: served.get(metric, []) for run in under_active[-1:] for metric in run.judge_models}
        self._reread = [metric for run in under_active for metric in run.reread]
        stored = (run for run in reversed(under_active) if run.id in self._stored)
        self._current_run = next(filter(self._has_current_judges, stored), None)

    def _has_current_judges(self, run: Run) -> bool:
        outdated = run.read_the_old_way and self._reread
        return not outdated and served_alike(run.judge_models, self._served)

    def _read_runs(self) -> list[Run]:
        """Read each record once, and drop the rows of slices at once unless they are wanted."""
        suite = self._suite
        cited = {measured.run.id: measured for measured in cited_runs(suite, self._until)}

        def read(name: str) -> Run:
            measured = cited.get(name)
            run = measured.run if measured else suite.store.get(Run, suite.name, name)
            if not self._slices:
                run.rows = [row for row in run.rows if row.slice == ALL]
            elif measured and omission(measured.left_out, "rows"):
                run.rows = BaselineRun(suite, measured).rows
            return run

        runs = suite.store.files.each(read, sorted(self._stored | cited.keys()))
        firsts = (run for run in runs if run.whole and not run.follows)
        return [run for run in firsts if run.version != DRAFT and run.created_at <= self._until]

    def _at_one_price(self, runs: list[Run]) -> list[Run]:
        """Costs are at the newest prices, or at those of a run that only git has."""
        newest = sorted(runs, key=lambda run: run.id not in self._stored)
        prices = {model: rates for run in newest for model, rates in run.prices.items()}
        return [
            at_prices(LoadedRun(self._suite, self._suite.by_digest(run.digest), run), prices).run
            if priced_apart(run.prices, prices) and run.id in self._stored and run.digest in self._places
            else run
            for run in runs
        ]

    def rows(self) -> list[TrendRow]:
        """A score is dated by its outputs, so that scoring them again does not move it along the trend."""
        runs_by_contract: dict[tuple[str, str], list[Run]] = {}
        for run in self._runs:
            runs_by_contract.setdefault((run.digest, repr((run.judge_models, run.read_the_old_way))), []).append(run)
        rows: dict[str, list[TrendRow]] = {}
        for runs in runs_by_contract.values():
            changes = self._changes(runs[0])
            rows |= {run.id: list(_measured_rows(run, changes)) for run in runs}
        measured = [row for run in self._runs for row in rows[run.id]]
        # A slice that no change touched stays direct, even in a run that restated the others.
        untouched = {_point(row) for row in measured if row.label == "direct" and row.version != self._active.version}
        for row in measured:
            if row.label == "restated" and _point(row) in untouched:
                row.label = "direct"
        known = {_point(row) for row in measured if row.label != "not_comparable" and row.estimate is not None}
        # The nearest version first: it shares the most cases with the active one.
        nearest = sorted(runs_by_contract.values(), key=lambda runs: -self._places.get(runs[0].digest, -1))
        bridged = [row for runs in nearest for row in self._bridged(runs, rows, known)]
        return sorted([*measured, *bridged], key=lambda row: row.at)

    def _changes(self, run: Run) -> Changes:
        """What `compare` would say of each of the run's rows, against a current run under the active version."""
        active, keys = self._active, [(row.metric, row.slice) for row in run.rows]
        if run.digest in self._places:
            contract = self._suite.by_digest(run.digest)
        elif run.fingerprint == active.manifest.fingerprint:
            contract = active
        else:
            return dict.fromkeys(keys, (None, "this checkout does not have its version"))
        now = {earlier: metric for metric, earlier in match_metrics(contract, active).items()}
        if run.fingerprint == active.manifest.fingerprint and self._has_current_judges(run):
            return {key: (now[key[0]], None) for key in keys}  # without reading any case
        diff = self._suite.diff(contract, active)
        reading = reading_drift(diff, [], self._reread if run.read_the_old_way else [])
        contracts = ContractPair(diff, reading | judge_drift(diff, run.judge_models, self._served))
        changes: Changes = dict.fromkeys(keys, (None, f"the metric is not in {active.version}"))
        for earlier, metric in now.items():
            for name, change in zip(contracts.names, contracts.changes(metric), strict=True):
                changes[earlier, name] = metric, change
        return changes

    @cached_property
    def _history(self) -> History:
        return History(self._suite, until=self._until)

    def _bridged(
        self, runs: list[Run], rows: dict[str, list[TrendRow]], known: set[tuple[str, str | None, str]]
    ) -> Iterator[TrendRow]:
        """Estimates for runs under one contract, where they have no score under the active one. Adds to `known`."""

        def lacking(run: Run) -> list[TrendRow]:
            unlinked = [row for row in rows[run.id] if row.label == "not_comparable" and row.active_metric]
            return [row for row in unlinked if _point(row) not in known]

        runs = [run for run in runs if run.id in self._stored and lacking(run)]
        if not runs or not self._current_run or not self._suite.store.ids(BridgeHead, self._suite.name):
            return
        suite, contract = self._suite, self._suite.by_digest(runs[0].digest)
        current = LoadedRun(suite, self._active, self._current_run)
        pair = Pair(self._history, LoadedRun(suite, contract, runs[0]), current)
        by_metric = {comparison.metric: ScoreConverter.of(comparison) for comparison in pair.comparisons}
        converters = {metric: converter for metric, converter in by_metric.items() if converter}
        places = {name: place for place, name in enumerate(pair.contracts.names)}
        for run in runs:
            for metric, converter in converters.items():
                wanted = [row for row in lacking(run) if row.active_metric == metric]
                if not (wanted := [row for row in wanted if converter.bridgeable[places[row.slice]]]):
                    continue
                at = np.array([places[row.slice] for row in wanted])
                if converter.only_core[at].all():  # the stored rows are the core's, so no grade need be read
                    old = np.array([(row.estimate, row.lower, row.upper) for row in wanted], np.float64).T
                else:
                    old = converter.core_scores(LoadedRun(suite, contract, run).scores(wanted[0].metric))[:, at]
                for row, place, (estimate, lower, upper) in zip(wanted, at, converter.convert(old, at).T, strict=True):
                    if number(estimate) is not None:
                        known.add(_point(row))
                        yield msgspec.structs.replace(
                            row,
                            version=self._active.version,
                            metric=metric,
                            n=int(pair.contracts.core.sizes[place]),
                            estimate=float(estimate),
                            lower=float(lower),
                            upper=float(upper),
                            label="bridged",
                            reason=converter.evidence.reason(place),
                            kind="bridged",
                            bridged_from=row.version,
                        )


def _point(row: TrendRow) -> tuple[str, str | None, str]:
    return row.draw, row.active_metric, row.slice


def _measured_rows(run: Run, changes: Changes) -> Iterator[TrendRow]:
    for row in run.rows:
        metric, change = changes[row.metric, row.slice]
        yield TrendRow(
            at=run.drawn_at,
            run=run.id,
            version=run.version,
            system=run.system,
            metric=row.metric,
            slice=row.slice,
            n=row.n,
            estimate=row.estimate,
            lower=row.lower,
            upper=row.upper,
            label="not_comparable" if change else "restated" if run.kind == "restated" else "direct",
            reason=change or "",
            kind=run.kind,
            draw=run.draw,
            active_metric=metric,
        )


def cited_runs(suite: Suite, until: str) -> list[CommittedRun]:
    """The runs that baselines and releases hold. They are in git, so a fresh clone has them."""
    baselines = [baseline.measured for baseline in suite.decisions.all(Baseline) if baseline.at <= until]
    return baselines + [release.candidate for release in suite.decisions.all(Release) if release.at <= until]
