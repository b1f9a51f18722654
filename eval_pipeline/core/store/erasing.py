"""Taking cases' text out of the store. Its scores stay, so every recorded number still follows from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.tombstones import erased
from eval_pipeline.core.results.case_scores import OTHER_ORDER, Mask
from eval_pipeline.core.store.files import Files
from eval_pipeline.core.store.ledger import OUTPUTS, TURNS, VERDICTS, Ledger
from eval_pipeline.core.store.records import Bridge, Night, Run
from eval_pipeline.core.store.store import MESSAGES, TABLES, Store, without_text

GONE = "its text was erased"
_LEDGERS = {"turns": TURNS, "outputs": OUTPUTS, "verdicts": VERDICTS}
_TABLES_WITH_OUTPUTS = ("turns", "outputs", "annotations", "sheets")  # where the case's rows go altogether


def _table_names(files: Files, top: str, suite: str) -> Iterator[str]:
    return (name for name in files.walk(f"{top}/{suite}") if name.endswith(".parquet"))


def drop_unfinished(files: Files, suite: str) -> None:
    """Delete the temporary files of killed writes, which may hold any case's text."""
    files.delete(*(e.name for top in TABLES for e in files.entries(f"{top}/{suite}") if e.name.endswith(".tmp")))


def ids_with_text(store: Store, suite: str, ids: list[str]) -> list[str]:
    """Those of these cases that still have an output or a label here."""
    present: set[str] = set()
    for name in (name for top in _TABLES_WITH_OUTPUTS for name in _table_names(store.texts, top, suite)):
        column = store.texts.read_table(name, ["case_id"])["case_id"]
        present.update(column.filter(pc.is_in(column, cells.texts(ids))).to_pylist())
    return sorted(present)


def stored_texts(store: Store, suite: str, ids: list[str], *, of_these: bool) -> Iterator[pa.Array]:
    """The outputs and reasoning of these cases, or else of all others, as JSON."""
    texts = store.texts
    draws = {name.rpartition("/")[0] for top in _TABLES_WITH_OUTPUTS[:2] for name in texts.walk(f"{top}/{suite}")}
    outputs = (
        Ledger(texts, folder, _LEDGERS[folder.partition("/")[0]]).read_all(recover=False) for folder in sorted(draws)
    )
    labelled = (texts.read_table(name) for top in _TABLES_WITH_OUTPUTS[2:] for name in _table_names(texts, top, suite))
    for table in chain(outputs, labelled):
        rows = table.filter(cells.is_in(cells.column_of(table, "case_id"), ids) == of_these)
        yield cells.column_of(rows, "output").drop_null()
        if "reasoning" in rows.column_names:
            yield cells.quote(cells.column_of(rows, "reasoning").drop_null())


@dataclass
class Eraser:
    """Erases the text of some cases from one suite's part of the store. `changed` counts the files rewritten."""

    store: Store
    suite: str
    ids: list[str]
    changed: int = 0
    _quotes: set[str] = field(default_factory=set)  # messages about the case, which records may repeat
    _texts_of_other_cases: set[str] = field(default_factory=set)
    _paired_replies: set[str] = field(default_factory=set)  # of other cases, where two verdicts make one grade

    def run(self) -> None:
        """Erase the text. Files that point to other text go last, so a second try after a crash finds as much."""
        texts, suite = self.store.texts, self.suite
        drop_unfinished(texts, suite)
        for top, schema in _LEDGERS.items():
            journals = [name for name in texts.walk(f"{top}/{suite}") if not name.endswith((".parquet", ".erased"))]
            for folder in {name.rpartition("/")[0] for name in journals}:
                Ledger(texts, folder, schema).read_all(recover=True)
        graded = [
            name for name in _table_names(texts, "grades", suite) if self._collect_reasons(texts.read_table(name))
        ]
        self._erase_in_records()
        if self.store.sealed:
            self._delete_messages()
        for name in _table_names(texts, "verdicts", suite):
            self._erase_verdicts(name)
        for name in graded:
            table = texts.read_table(name)
            self._replace(name, table, without_text(table, self._is_erased(table)))
        for name in (name for top in _TABLES_WITH_OUTPUTS for name in _table_names(texts, top, suite)):
            if self._is_erased(texts.read_table(name, ["case_id"])).any():
                table = texts.read_table(name)
                self._replace(name, table, table.filter(~self._is_erased(table)))

    def _delete_messages(self) -> None:
        """Delete a holdout's stored messages, which name no case, except those that a run still cites."""
        texts, runs = self.store.texts, (run for suite in self.store.suites() for run in self.store.all(Run, suite))
        cited = {problem.reason[-len("0123456789ab.txt") :] for run in runs for problem in run.problems}
        if stale := [name for name in texts.walk(MESSAGES) if name.rpartition("/")[2] not in cited]:
            texts.delete(*stale)

    def cases(self) -> None:
        """Erase the cases in the store's copies of snapshots."""
        for name in _table_names(self.store.texts, "cases", self.suite):
            table = self.store.texts.read_table(name)
            self._replace(name, table, erased(Cases.from_table(table), dict.fromkeys(self.ids)).to_table())

    def _is_erased(self, table: pa.Table) -> Mask:
        return cells.is_in(cells.column_of(table, "case_id"), self.ids)

    def _replace(self, name: str, table: pa.Table, without: pa.Table) -> None:
        if not without.equals(table):
            self.store.texts.erase_in_table(name, without)
            self.changed += 1

    def _collect_reasons(self, grades: pa.Table) -> bool:
        """Remember the reasons in a table of grades, and return whether it has any of the erased cases."""
        is_erased, verdict_text = self._is_erased(grades), _reason_and_reply(grades)
        self._texts_of_other_cases.update(verdict_text.filter(~is_erased).unique().to_pylist())
        replies = cells.column_of(grades, "reply").filter(~is_erased)
        paired = replies.filter(pc.match_substring(replies, OTHER_ORDER))
        self._paired_replies.update(pc.split_pattern(paired, OTHER_ORDER).flatten().unique().to_pylist())
        self._quotes.update(grades["reason"].filter(is_erased).drop_null().to_pylist())
        return bool(is_erased.any())

    def _erase_verdicts(self, name: str) -> None:
        """Blank a verdict's words unless a run shows them to be about another case: a verdict does not name its own."""
        table = self.store.texts.read_table(name)
        is_of_other_case = cells.is_in(_reason_and_reply(table), self._texts_of_other_cases)
        is_of_other_case |= cells.is_in(cells.column_of(table, "reply"), self._paired_replies)
        self._replace(name, table, without_text(table, ~is_of_other_case))

    def _erase_in_records(self) -> None:
        store, suite, ids = self.store, self.suite, set(self.ids)

        def clean(lines: list[str]) -> list[str]:
            return [
                f"A note was here; {GONE}." if any(quote in line for quote in self._quotes) else line for line in lines
            ]

        for run in store.all(Run, suite):
            if problems := [p for p in run.problems if p.reason != GONE and set(p.ids) <= ids and p.count <= len(ids)]:
                for problem in problems:
                    problem.reason = GONE
                self._save(run)
        self._quotes = {
            quote
            for quote in self._quotes
            if not any(verdict_text.startswith(f"{quote}\0") for verdict_text in self._texts_of_other_cases)
        }
        for bridge in store.all(Bridge, suite):
            lines = {key: clean(bridge.result[key]) for key in ("notes", "stopped")}
            if any(lines[key] != bridge.result[key] for key in lines):
                bridge.result |= lines
                self._save(bridge)
        for night in store.all(Night, suite):
            if (stopped := clean(night.result.stopped)) != night.result.stopped:
                night.result.stopped = stopped
                self._save(night)

    def _save(self, record: Run | Bridge | Night) -> None:
        self.store.save(record)
        self.changed += 1


def _reason_and_reply(table: pa.Table) -> pa.Array:
    return cells.join(
        cells.column_of(table, "reason").fill_null(""), "\0", cells.column_of(table, "reply").fill_null("")
    )
