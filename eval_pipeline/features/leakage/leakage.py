"""The `leakage` verb, with scores with and without the leaked cases, and the check that `freeze` makes of a holdout."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.comparison.scores import SliceScores
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.leakage_settings import DevelopmentSource, Leakage, Semantic
from eval_pipeline.core.project.draft_files import sealed_paths
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.case_scores import Bounds, Indices
from eval_pipeline.core.results.leakage import KINDS, LeakageResult, LeakScore, SourceRow
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.features.leakage.development_sources import (
    Paths,
    registered_sources,
    settings_today,
    sources_at,
    with_readable_cases,
)
from eval_pipeline.features.leakage.matches import Findings, Matcher
from eval_pipeline.features.leakage.reviews import Reviews, Verdicts, new_sheet_path, strongest, write_review_sheet
from eval_pipeline.features.leakage.search.sources import FileSource

SHEET_DEPTH = 10  # matches per case and source, in one round of review
MAX_VERDICTS = 200_000  # matches per source that one command holds in memory while it records verdicts
RunScores = tuple[str, Callable[[], dict[str, Bounds]]]  # the system's name, and a function that loads its scores


def leakage(
    suite: str,
    against: Paths = (),
    *,
    column: str | Sequence[str] = (),
    threshold: float | None = None,
    ngram: int | None = None,
    semantic: bool | None = None,
    runs: Sequence[str] = (),
    review: str | os.PathLike[str] | None = None,
    verdicts: str | os.PathLike[str] | None = None,
    accept: Sequence[str] = (),
    dismiss: Sequence[str] = (),
    kind: str | None = None,
    below: float | None = None,
    reason: str = "",
    by: str | None = None,
    project: Where = None,
) -> LeakageResult:
    """Each case's strongest match in these files, folders or globs, or else in the suite's development sources.

    `review` writes the unreviewed matches to a sheet, and `verdicts` reads it back. `accept` and `dismiss` take ids
    of cases, or `*` for every unreviewed match; `kind` and `below` narrow them.
    """
    target = Project.find(project).suite(suite)
    contract = target.contract(suite if "@" in suite or target.versions else f"{suite}@draft")
    named_sources = sources_at(against, column)
    sheet = new_sheet_path(review) if review else None
    check = _Check(target, contract, _overridden(settings_today(target, contract), threshold, ngram, semantic))
    new_verdicts = Verdicts(Path(verdicts) if verdicts else None, accept, dismiss, kind, below, reason)
    citation = target.decision_fields(contract, target.project.person(by)) if new_verdicts else {}
    run_scores = _runs_to_split(target, contract, runs)

    if new_verdicts:
        findings, notes = check.search_and_record(named_sources, new_verdicts, citation)
    else:
        findings, notes = check.search(named_sources, SHEET_DEPTH if sheet else 1), []
    if not findings:
        raise PlainError(
            f"{target.name} has no development source to compare with. Pass --against FILE, or list some in "
            f"{shown(target.folder / 'suite.yaml')}: `leakage: {{sources: [train.jsonl, prompts/]}}`."
        )
    if sheet:
        notes.append(write_review_sheet(sheet, [case for source in findings for case in source.cases], check.holdout))
    result = check.result(findings)
    leaked = {match.id for match in result.matches if match.status != "dismissed"}
    result.scores = _split_scores(contract, run_scores, leaked, slices=not check.holdout)
    result.notes += notes
    return result


def holdout_check(suite: Suite, contract: Contract) -> str:
    """Check a holdout for `freeze`. Return a line for its proposal, or raise if a match is a leak or unreviewed."""
    check = _Check(suite, contract, settings_today(suite, contract))
    result = check.result(check.search({}, depth=1))
    if not result.sources:
        return "Leakage: not checked, since no development source is registered."
    leaks = list(dict.fromkeys(match.id for match in result.matches if match.status in ("certain", "accepted")))
    unreviewed = dict.fromkeys(match.id for match in result.matches if match.status == "unreviewed")
    leaked = set(leaks)
    waiting = [case for case in unreviewed if case not in leaked]
    if leaks or waiting:
        command, problems = f"eval-pipeline leakage {contract.name}", []
        if leaks:
            problems.append(f"Leaked: {counted(len(leaks), 'case')} ({some(leaks)}). Remove or replace them.")
        if waiting:
            problems.append(
                f"Unreviewed: {counted(len(waiting), 'case')} ({some(waiting)}). Remove them or, where a match is no "
                f"leak: {command} --dismiss ID --reason TEXT"
            )
        raise PlainError(f"{contract.name} overlaps development data; `{command}` lists where. {' '.join(problems)}")
    records = sum(source.records for source in result.sources)
    summary = f"Leakage: none in {counted(len(result.sources), 'source')} ({counted(records, 'record')})"
    if dismissed := {match.id for match in result.matches}:
        summary += f", after review dismissed matches of {counted(len(dismissed), 'case')}"
    return " ".join([f"{summary}.", *result.notes])


def _overridden(settings: Leakage, threshold: float | None, ngram: int | None, semantic: bool | None) -> Leakage:
    changes = {name: value for name, value in {"threshold": threshold, "ngram": ngram}.items() if value is not None}
    fields: dict[str, Any] = msgspec.structs.asdict(settings) | changes
    if semantic is not None:
        fields["semantic"] = (settings.semantic or Semantic()) if semantic else None
        fields["skip"] = [kind for kind in settings.skip if kind != "semantic"]
    try:
        return Leakage(**fields)
    except ValueError as error:
        raise PlainError("--" + str(error).replace("`", "")) from None


def _source_row(source: Findings) -> SourceRow:
    counts = Counter(match.kind for match in map(strongest, source.cases) if match.status != "dismissed")
    kinds, dismissed = {kind: counts[kind] for kind in KINDS}, len(source.cases) - counts.total()
    return SourceRow(
        source=source.source, records=source.records, columns=source.columns, kinds=kinds, dismissed=dismissed
    )


class _Check:
    def __init__(self, suite: Suite, contract: Contract, settings: Leakage) -> None:
        self.suite, self.contract, self.settings = suite, contract, settings
        self.holdout = suite.is_holdout or contract.spec.role == "holdout"
        self.reviews = Reviews(suite.decisions)
        self._with_text = with_readable_cases(suite, contract)
        self._matcher = Matcher(self._with_text, settings, self.reviews, suite.folder, holdout=self.holdout)

    def search(self, against: dict[str, DevelopmentSource], depth: int) -> list[Findings]:
        """Find up to `depth` matches per case in each of these sources, or else in the suite's registered ones."""
        spec, sealed = self.contract.spec, sealed_paths(self.suite.project)
        self._sources = [FileSource(Path(), entry, spec, sealed=sealed).source(name) for name, entry in against.items()]
        if not against:
            self._sources += registered_sources(self.suite, self._with_text, self.settings, holdout=self.holdout)
        return [self._matcher.check(source, depth) for source in self._sources]

    def search_and_record(
        self, against: dict[str, DevelopmentSource], verdicts: Verdicts, citation: dict[str, str]
    ) -> tuple[list[Findings], list[str]]:
        """Record verdicts on the matches. Return the findings as they then stand, and notes on what was recorded."""
        depth = max(SHEET_DEPTH, min(MAX_VERDICTS // self.contract.manifest.cases, 500))
        if not (findings := self.search(against, depth)):
            return [], []
        notes = verdicts.record([case for source in findings for case in source.cases], self.reviews, citation)
        for place, source in enumerate(self._sources):
            # A dismissal may uncover a weaker match of the texts, which the first search did not keep.
            best = map(strongest, findings[place].cases)
            if any(match.status == "dismissed" or match.similarity is None for match in best):
                findings[place] = self._matcher.check(source, SHEET_DEPTH)
        return findings, notes

    def result(self, findings: list[Findings]) -> LeakageResult:
        matches = [strongest(case) for source in findings for case in source.cases]
        matches.sort(key=lambda m: (m.status == "dismissed", KINDS.index(m.kind), -(m.similarity or 0), m.id))
        leaks = [match for match in matches if match.status != "dismissed"]
        leaked = {match.id for match in leaks}
        return LeakageResult(
            suite=self.suite.name,
            version=self.contract.version,
            holdout=self.holdout,
            n=len(self.contract.cases),
            leaked=len(leaked),
            unreviewed=len(leaked - {match.id for match in leaks if match.status != "unreviewed"}),
            conflicts=None if self.holdout else len({match.id for match in leaks if match.conflict}),
            threshold=self.settings.threshold,
            ngram=self.settings.ngram,
            sources=list(map(_source_row, findings)),
            matches=matches,
            ranges=self.contract.ranges,
            units=self.contract.units,
            notes=list(dict.fromkeys(note for source in findings for note in source.notes)),
        )


def _scores_of(loaded: LoadedRun) -> RunScores:
    return loaded.run.system, lambda: {metric: loaded.scores(metric) for metric in loaded.contract.metrics}


def _runs_to_split(suite: Suite, contract: Contract, names: Sequence[str]) -> dict[str, RunScores]:
    """By run id: the named runs, or else the baseline and each system's latest under this contract."""
    history, fingerprint, by_run = History(suite), contract.manifest.fingerprint, {}
    for name in as_list(names):
        run = (loaded := history.find(name)).run
        if run.fingerprint != fingerprint or not run.whole:
            raise PlainError(
                f"{name} is not a whole run under {contract.name}. Name one that is, or check its version."
            )
        by_run[run.id] = _scores_of(loaded.under(contract))
    if names:
        return by_run
    for measured in (baseline.measured for baseline in suite.baselines):
        if measured.run.fingerprint == fingerprint:  # git has its scores, even where the store does not
            by_run[measured.run.id] = measured.run.system, partial(suite.decisions.read_scores, measured.scores)
    for system in sorted({head.system for head in history.under(contract)}):
        if (head := history.latest(contract, system)) and head.id not in by_run:
            by_run[head.id] = _scores_of(history.load(head, contract))
    return by_run


def _split_scores(contract: Contract, runs: dict[str, RunScores], leaked: set[str], *, slices: bool) -> list[LeakScore]:
    if not (leaked and runs):
        return []
    is_leaked = cells.is_in(contract.cases.id, leaked)
    parts: dict[Literal["all", "clean", "leaked"], Indices] = {
        "all": np.arange(len(is_leaked)),
        "clean": np.flatnonzero(~is_leaked),
        "leaked": np.flatnonzero(is_leaked),
    }
    scorers = {part: SliceScores(contract, chosen) for part, chosen in parts.items() if len(chosen)}
    return [
        LeakScore(run=run, system=system, cases=part, **{k: row[k] for k in row if k in LeakScore.__struct_fields__})
        for run, (system, load) in runs.items()
        for metric, scores in load().items()
        for part, scorer in scorers.items()
        for row in scorer.estimates(metric, scores)
        if slices or row["slice"] == ALL
    ]
