"""People's verdicts on matches, and the sheet for them. Each review is its own file, so that branches merge."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, counted, some, suggest
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.contracts.cases import column_texts
from eval_pipeline.core.project.decisions import Decision, Decisions, heads
from eval_pipeline.core.project.error_redaction import showing_errors
from eval_pipeline.core.project.git_ignored import keep_from_git
from eval_pipeline.core.results.leakage import KINDS, Finding, Match
from eval_pipeline.core.tables.reader import read_table
from eval_pipeline.core.tables.write_xlsx import fitted, write_sheet

_FINDINGS: dict[str, Finding] = {"accept": "accepted", "dismiss": "dismissed"}
_FINDINGS |= {finding: finding for finding in _FINDINGS.values()}


class LeakReview(Decision, kw_only=True, tag="leakage"):
    finding: Finding
    reason: str
    pairs: dict[str, str]  # each pair's hash, and its case's id for whoever reads the file


class Reviews:
    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._of_pair: dict[str, list[LeakReview]] = {}
        for review in decisions.all(LeakReview):
            self._add(review)

    def __bool__(self) -> bool:
        return bool(self._of_pair)

    def _add(self, review: LeakReview) -> None:
        for pair in review.pairs:
            self._of_pair.setdefault(pair, []).append(review)

    def apply(self, match: Match) -> None:
        """Give a match its latest verdict. Where two branches disagree, it is a leak until it is reviewed again."""
        if match.status != "certain" and (latest := heads(self._of_pair.get(match.pair, []))):
            review = max(latest, key=lambda review: (review.finding == "accepted", review.at))
            match.status, match.by, match.at, match.reason = review.finding, review.by, review.at, review.reason

    def record(self, matches: list[Match], finding: Finding, reason: str, citation: dict[str, str]) -> None:
        pairs = {match.pair: match.id for match in matches}
        earlier = sorted({review.id for pair in pairs for review in self._of_pair.get(pair, [])})
        review = LeakReview(**citation, supersedes=earlier, finding=finding, reason=reason, pairs=pairs)  # type: ignore[arg-type]
        self._add(self._decisions.record(review))


def strongest(matches: list[Match]) -> Match:
    """A case's strongest match that is not dismissed, or its first if all are."""
    return next((match for match in matches if match.status != "dismissed"), matches[0])


def new_sheet_path(name: str | os.PathLike[str]) -> Path:
    path = Path(name)
    if path.exists():
        raise PlainError(f"{shown(path)} exists and may hold verdicts. Name a new file, or remove it.")
    if path.suffix.lower() not in (".xlsx", ".csv", ".tsv"):
        raise PlainError(f"{shown(path)}: a review sheet is .xlsx, .csv or .tsv.")
    return path


def write_review_sheet(path: Path, cases: list[list[Match]], holdout: bool) -> str:
    """Write the unreviewed matches, grouped by case with the closest first. Return a note for the user."""
    cases = [case for case in cases if strongest(case).status == "unreviewed"]
    cases.sort(key=lambda case: (KINDS.index(strongest(case).kind), -(strongest(case).similarity or 0)))
    matches = [match for case in cases for match in case if match.status == "unreviewed"]
    if not matches:
        return "Nothing is left to review, so no sheet was written."
    keep_from_git([] if holdout else [path])  # it quotes the sources too, wherever they are kept
    columns: dict[str, list[str | float | None]] = {"verdict": [None] * len(matches), "reason": [None] * len(matches)}
    text_columns = () if holdout else ("text", "source_text", "reference", "source_label")
    for name in ("id", "kind", "similarity", *text_columns, "source", "source_id", "pair"):
        values = (getattr(match, name) for match in matches)
        columns[name] = [v if v is None or name == "similarity" else fitted(cells.text_of(v)) for v in values]
    write_sheet(path, columns, choices={"verdict": ["accept", "dismiss"]})
    return (
        f"Wrote {counted(len(matches), 'row')} to {shown(path)}. Fill in `verdict` with accept (a real leak) or "
        f"dismiss, then run this again with --verdicts in place of --review."
    )


@showing_errors()
def read_review_sheet(path: Path) -> dict[str, tuple[Finding, str]]:
    """The finding and reason for each pair that has a verdict."""
    table = read_table(Path(), str(path), ("verdict", "reason", "pair"))
    if not (table.find("pair") and table.find("verdict")):
        raise PlainError(f"{table.name} needs the columns `pair` and `verdict`. Fill in a sheet made by --review FILE.")
    pairs, verdicts, reasons = (
        column_texts(table.columns[column]).to_pylist() if (column := table.find(name)) else [""] * len(table)
        for name in ("pair", "verdict", "reason")
    )
    by_pair: dict[str, tuple[Finding, str]] = {}
    for row, (pair, verdict, reason) in enumerate(zip(pairs, verdicts, reasons, strict=True)):
        if not verdict:
            continue
        if not (finding := _FINDINGS.get(verdict.lower())):
            raise PlainError(
                f"{table.where(row)}: write accept (a real leak) or dismiss as the verdict, or leave it empty."
            )
        if by_pair.setdefault(pair, (finding, reason))[0] != finding:
            raise PlainError(
                f"{table.where(row)}: an earlier row gives the same two texts the other verdict. Keep one."
            )
    return by_pair


EVERY = "*"


@dataclass
class Verdicts:
    """The options of `leakage` that give verdicts. False if they give none."""

    sheet: Path | None
    accept: Sequence[str]
    dismiss: Sequence[str]
    kind: str | None
    below: float | None
    reason: str

    def __post_init__(self) -> None:
        self.accept, self.dismiss = as_list(self.accept), as_list(self.dismiss)
        self.reason = self.reason.strip()
        if (self.kind or self.below is not None) and not (self.accept or self.dismiss):
            raise PlainError("--kind and --below narrow --accept or --dismiss. Add one of those.")
        if self.kind and self.kind not in KINDS:
            raise PlainError(f"'{self.kind}' is not a kind of match. {suggest(self.kind, KINDS)}")
        if self.below is not None and not 0 < self.below <= 1:
            raise PlainError("--below is a similarity above 0 and up to 1, such as 0.85.")
        if both := set(self.accept) & set(self.dismiss):
            raise PlainError(f"Both --accept and --dismiss name {some(sorted(both))}. Choose one.")
        self._from_sheet = read_review_sheet(self.sheet) if self.sheet else {}
        if not self.reason and (self.accept or self.dismiss or not all(why for _, why in self._from_sheet.values())):
            raise PlainError(
                "A verdict is kept with its reason. Pass --reason TEXT, for all that have none of their own."
            )

    def __bool__(self) -> bool:
        return bool(self.sheet or self.accept or self.dismiss)

    def record(self, cases: list[list[Match]], reviews: Reviews, citation: dict[str, str]) -> list[str]:
        """Record the new verdicts, apply them to these matches, and return notes for the user."""
        matches = [match for case in cases for match in case if match.status != "certain"]
        chosen = {m.pair: (m, *self._from_sheet[m.pair]) for m in matches if m.pair in self._from_sheet}
        stale = len(self._from_sheet) - len(chosen)
        for match, finding in self._by_id(matches):
            chosen.setdefault(match.pair, (match, finding, ""))
        groups: dict[tuple[Finding, str], list[Match]] = {}
        for match, finding, reason in chosen.values():
            if match.status != finding:
                groups.setdefault((finding, reason or self.reason), []).append(match)
        for (finding, reason), group in groups.items():
            reviews.record(group, finding, reason, citation)
        for match in matches:
            reviews.apply(match)
        count = sum(map(len, groups.values()))
        notes = [f"Recorded {counted(count, 'new verdict')}." + (" Commit decisions/." if count else "")]
        if stale:
            notes.append(
                f"Left out {counted(stale, 'verdict')} on pairs that this check did not find: a text has been "
                "edited, or the sheet was made with other options."
            )
        return notes

    def _by_id(self, matches: list[Match]) -> Iterator[tuple[Match, Finding]]:
        matches = [match for match in matches if self.kind in (None, match.kind)]
        if self.below is not None:
            matches = [match for match in matches if match.similarity is not None and match.similarity < self.below]
        named: dict[str, Finding] = dict.fromkeys(self.accept, "accepted")
        named |= dict.fromkeys(self.dismiss, "dismissed")
        if unknown := sorted(named.keys() - {EVERY} - {match.id for match in matches}):
            raise PlainError(
                f"There is no match to review for {some(unknown)}. Check the id and the options. An exact match takes "
                "no verdict: remove the case, or its copy."
            )
        for match in matches:
            if match.id in named:
                yield match, named[match.id]
            elif EVERY in named and match.status == "unreviewed":
                yield match, named[EVERY]
