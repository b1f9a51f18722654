"""Searching one source for the cases, a batch at a time, and keeping each case's strongest hits."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.leakage_settings import Leakage
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.results.leakage import KINDS, Kind
from eval_pipeline.features.leakage.search.arrays import Hashes, Lookup, Pairs, group_starts, portions
from eval_pipeline.features.leakage.search.contained import Contained
from eval_pipeline.features.leakage.search.inputs import CaseTexts, is_blank
from eval_pipeline.features.leakage.search.near import Near
from eval_pipeline.features.leakage.search.semantic import Embedder, Paraphrases
from eval_pipeline.features.leakage.search.words import Words

# Small enough for a batch's arrays to stay in the processor's cache.
BATCH_BYTES = 400_000
_HIT_ROW = np.dtype([("case", "i8"), ("kind", "i8"), ("similarity", "f8"), ("row", "i8"), ("fingerprint", "u8")])


class Hit(NamedTuple):
    case: int
    kind: Kind
    similarity: float | None
    passage: dict[str, Any]  # its row of the source


class _StrongestHits:
    """Keeps up to `limit` different texts per case, ranked by kind, then by similarity, then by position."""

    def __init__(self, cases: int, limit: int) -> None:
        self._limit, self._best, self._pending = limit, np.empty(0, _HIT_ROW), list[Any]()
        self._passages: dict[int, dict[str, Any]] = {}
        # By kind and case, the similarity that a new pair must beat once the case has `limit` hits.
        self.floors = {kind: np.zeros(cases) for kind in KINDS[:5]}

    def add(self, kind: Kind, pairs: Pairs, first_row: int, fingerprints: Hashes) -> None:
        strong = pairs.similarity > self.floors[kind][pairs.case]
        case, text, similarity = pairs.case[strong], pairs.text[strong], pairs.similarity[strong]
        if len(case):
            columns = [case, np.full(len(case), KINDS.index(kind)), similarity, text + first_row, fingerprints[text]]
            self._pending.append(np.rec.fromarrays(columns, dtype=_HIT_ROW))
        if sum(map(len, self._pending)) > max(len(self._best), 20_000):
            self._prune()

    def copy_passages(self, batch: pa.Table, first_row: int) -> None:
        """Copy out the rows of this batch that may be needed."""
        rows = np.concatenate([hits["row"] for hits in (self._best, *self._pending)])
        rows = np.unique(rows[rows >= first_row])
        self._passages |= zip(rows.tolist(), batch.take(rows - first_row).to_pylist(), strict=True)

    def _prune(self) -> None:
        """Merge the pending hits into the best, drop all beyond the limit, and raise the floors."""
        hits, self._pending = np.concatenate([self._best, *self._pending]), []
        hits = hits[np.lexsort((hits["row"], -hits["similarity"], hits["kind"], hits["case"]))]
        order = np.lexsort((hits["fingerprint"], hits["case"]))
        hits = hits[np.sort(order[group_starts(hits["case"][order], hits["fingerprint"][order])])]
        rank = np.arange(len(hits)) - np.searchsorted(hits["case"], hits["case"])
        self._best, last = hits[rank < self._limit], hits[rank == self._limit - 1]
        for number, floor in enumerate(self.floors.values()):
            floor[last["case"][last["kind"] < number]] = 1
            floor[last["case"][last["kind"] == number]] = last["similarity"][last["kind"] == number]
        self._passages = {row: self._passages[row] for row in self._passages.keys() & self._best["row"].tolist()}

    def hits(self) -> list[Hit]:
        self._prune()
        return [Hit(case, KINDS[kind], close, self._passages[row]) for case, kind, close, row, _ in self._best.tolist()]


class Index:
    """The cases, ready to be looked for in any number of sources."""

    def __init__(self, texts: CaseTexts, family: Indices, settings: Leakage, embed: Embedder | None = None) -> None:
        self.texts = texts
        parts = Words.of(texts.parts)
        words = Words(parts.hashes, parts.offsets[texts.first_part])
        self._equal = Lookup(words.fingerprints(texts.whole))
        self._near = None if "near" in settings.skip else Near(words, settings.threshold, settings.ngram)
        self._contained = None if "contained" in settings.skip else Contained(words, parts, family, settings.run)
        semantic = settings.semantic
        self.paraphrases = Paraphrases(texts.whole, embed, semantic.threshold) if semantic and embed else None

    def search(self, source: Iterable[pa.Table], limit: int = 1) -> list[Hit]:
        """Up to `limit` hits per case, strongest first. Each table has a column `text`."""
        strongest, first_row = _StrongestHits(len(self.texts.whole), limit), 0
        for batch in _batches(map(self._comparable, source)):
            texts = cells.column_of(batch, "text")
            words = Words.of(texts)
            fingerprints = words.fingerprints(texts)
            for kind, pairs in self._pairs(texts, words, fingerprints, strongest):
                strongest.add(kind, self._of_same_files(pairs, batch), first_row, fingerprints)
            strongest.copy_passages(batch, first_row)
            first_row += len(batch)
        return strongest.hits()

    def _of_same_files(self, pairs: Pairs, batch: pa.Table) -> Pairs:
        """The same words about other files are another case."""
        if self.texts.files is None or "files" not in batch.column_names:
            return pairs
        theirs = cells.column_of(batch, "files").take(pairs.text)
        same = cells.mask(pc.equal(self.texts.files.take(pairs.case), theirs).fill_null(True))
        return Pairs(pairs.case[same], pairs.text[same], pairs.similarity[same])

    def _comparable(self, table: pa.Table) -> pa.Table:
        texts = self.texts.without_frame(cells.column_of(table, "text"))
        table, blank = table.set_column(table.column_names.index("text"), "text", texts), is_blank(texts)
        return table.filter(~blank) if blank.any() else table

    def _pairs(
        self, texts: pa.Array, words: Words, fingerprints: Hashes, strongest: _StrongestHits
    ) -> Iterator[tuple[Kind, Pairs]]:
        equal, keys = self._equal.find(fingerprints)
        for part in portions(self._equal.sizes[keys] * (1 + words.sizes[equal])):
            which, case = self._equal.positions_of(keys[part])
            text = equal[part][which]
            same = cells.mask(pc.equal(texts.take(text), self.texts.whole.take(case)))
            yield "exact", Pairs(case[same], text[same], np.ones(same.sum()))
            yield "normalized", Pairs(case[~same], text[~same], np.ones((~same).sum()))
        if self._near:
            yield from (("near", pairs) for pairs in self._near.pairs(words, strongest.floors["near"]))
        if self._contained:
            yield from (("contained", pairs) for pairs in self._contained.pairs(words))
        if self.paraphrases:
            yield from (("semantic", pairs) for pairs in self.paraphrases.pairs(texts, strongest.floors["semantic"]))


def _batches(source: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in source:
        ends = np.cumsum(np.asarray(pc.binary_length(table["text"])))
        starts = np.flatnonzero(group_starts(ends // BATCH_BYTES))
        for start, size in zip(starts, np.diff(starts, append=len(table)), strict=True):
            yield table.slice(start, size)
