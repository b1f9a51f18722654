"""Abridging the long tables of a decision for git, and making the decision whole again for commands."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, cast

import msgspec
import numpy as np
from msgspec.structs import replace

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.comparison.compare import Comparison
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.scores import slice_groups
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.project.abridged_tables import abridge, omission, omissions, restore
from eval_pipeline.core.project.decisions import Activation, Baseline, Calibration, D, Exposure, Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.bridges import LabelRow
from eval_pipeline.core.results.releases import Category, GateRow, Verdict
from eval_pipeline.core.runs.carried_run import baseline_run
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.features.calibration.trials import whole_figures
from eval_pipeline.features.releases.gate_verdict import GatedDraws, run_coverage


def whole_decision(suite: Suite, decision: D) -> D:
    """The decision with the rows that its file leaves out, recomputed from git alone."""
    where = shown(suite.decisions.path(decision))
    match decision:
        case Baseline():
            return replace(decision, measured=BaselineRun(suite, decision.measured, where).whole())
        case Activation():
            labels = restore(decision.labels, omission(decision.left_out, "labels"), LabelRow, None, where)
            return replace(decision, labels=labels, left_out=msgspec.UNSET)
        case Calibration():
            return replace(decision, figures=whole_figures(suite, decision), left_out=msgspec.UNSET)
        case Release():
            tables = ReleaseTables(suite, decision)
            return cast(D, tables.filled(tables.rows, tables.categories))
    return decision


def abridged_activation(activation: Activation) -> Activation:
    """Labels rest on the anchors' scores, which git does not have, so all are packed."""
    labels, left_out = abridge(activation.labels, None)
    if not left_out or omission(activation.left_out, "labels"):
        return activation
    return replace(activation, labels=labels, left_out=omissions(labels=left_out))


def new_activation(activation: Activation) -> Activation:
    """The activation as it is to be stored. It needs the newer format only if it is abridged or has exceptions."""
    short = abridged_activation(activation)
    return short if short is activation and not short.exceptions else replace(short, format=record_format.FORMAT)


@dataclass
class ReleaseTables:
    """The tables of one release record."""

    suite: Suite
    release: Release

    @property
    def _where(self) -> str:
        release = self.release
        return shown(self.suite.decisions.path(release)) if release.id else release.name

    @cached_property
    def candidate(self) -> BaselineRun:
        return BaselineRun(self.suite, self.release.candidate, self._where)

    @cached_property
    def exposures(self) -> list[Exposure]:
        return [exposure for exposure in self.suite.decisions.all(Exposure) if exposure.id in self.release.exposures]

    @cached_property
    def gate_from_git(self) -> tuple[Verdict, list[GateRow]]:
        """The gate's verdict from the scores in git alone. It is exact if both runs had the same ruler."""
        assert self.release.baseline
        contract = self.suite.by_digest(self.release.digest)
        baseline = baseline_run(self.suite, self.release.baseline, contract)
        diff = self.suite.diff(baseline.contract, contract)
        candidate = self.candidate.under(contract)
        coverage = run_coverage(baseline, candidate, self.exposures)
        contracts = ContractPair(diff, {}, coverage.paired)
        comparisons = [
            Comparison(
                contracts=contracts,
                metric=metric,
                baseline=baseline.scores(diff.metrics[metric]) if metric in diff.metrics else None,
                candidate=self.candidate.scores(metric),
                restated=None,
                mixed_scores=_no_attribution,
                anchors=dict,
                unfit=None,
                command="",
            )
            for metric in contract.metrics
        ]
        draws = GatedDraws(baseline, candidate, self.candidate.further, coverage, comparisons)
        return draws.verdict, draws.rows

    def _derived_rows(self) -> list[GateRow]:
        return self.gate_from_git[1] if self.release.baseline else []

    @cached_property
    def derived_categories(self) -> list[Category]:
        return categories(self.candidate)

    @cached_property
    def rows(self) -> list[GateRow]:
        left_out = omission(self.release.left_out, "rows")
        return restore(self.release.rows, left_out, GateRow, self._derived_rows, self._where)

    @cached_property
    def categories(self) -> list[Category]:
        left_out = omission(self.release.left_out, "categories")
        return restore(self.release.categories, left_out, Category, lambda: self.derived_categories, self._where)

    def filled(self, rows: list[GateRow], counts: list[Category]) -> Release:
        """The whole record, given its own two tables."""
        suite, release = self.suite, self.release
        return replace(
            release,
            candidate=self.candidate.whole(),
            baseline=release.baseline and whole_decision(suite, release.baseline),
            activation=release.activation and whole_decision(suite, release.activation),
            rows=rows,
            categories=counts,
            left_out=msgspec.UNSET,
        )

    def abridged(self) -> Release:
        """The record with its long tables cut, also in the decisions that it copies. Its own must be whole."""
        release, baseline = self.release, self.release.baseline
        rows, more_rows = abridge(release.rows, self._derived_rows, _notable(release.rows))
        counts, more_counts = abridge(release.categories, lambda: release.categories)
        return replace(
            release,
            baseline=baseline and replace(baseline, measured=BaselineRun(self.suite, baseline.measured).abridged()),
            activation=release.activation and abridged_activation(release.activation),
            rows=rows,
            categories=counts,
            left_out=omissions(rows=more_rows, categories=more_counts),
        )


def _no_attribution() -> NoReturn:
    raise AssertionError("only a restated row is split into causes")


def _notable(rows: list[GateRow]) -> list[int]:
    """The places of the rows that block, then of those that are required, leave a follow-up or are not direct."""
    marks = ((row.blocks, row.required, bool(row.follow_up), row.label != "direct") for row in rows)
    ranks = {place: mark for place, mark in enumerate(marks) if any(mark) and rows[place].slice != ALL}
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def categories(loaded: LoadedRun) -> list[Category]:
    contract = loaded.contract
    names, groups = list(contract.cases.members), slice_groups(contract)
    errors = {(row.metric, row.slice): row.system_error for row in loaded.rows}
    counts = []
    for metric, measured in contract.metrics.items():
        if measured.unit:  # no case passes or fails on it
            continue
        scores = loaded.scores(metric).values
        passed = groups.tally(scores == measured.best).tolist()
        unscored = groups.tally(np.isnan(scores)).tolist()
        counts += [
            Category(
                metric=metric,
                slice=name,
                passed=good,
                failed=size - good - unknown,
                system_error=errors[metric, name],
                unscored=unknown,
            )
            for name, size, good, unknown in zip(names, groups.sizes.tolist(), passed, unscored, strict=True)
        ]
    return counts
