"""BLEU and chrF over the corpus. sacrebleu tokenises the texts, and NumPy counts their n-grams."""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, needs_extra, some
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.grader_kinds import kind_named
from eval_pipeline.core.contracts.metric_kinds.whole_set import WholeSetMetric
from eval_pipeline.core.contracts.metrics import Metric, MetricSpec
from eval_pipeline.core.results.case_scores import Floats, Indices
from eval_pipeline.core.stats.bleu_chrf import BleuEstimator, ChrfEstimator, NgramEstimator
from eval_pipeline.core.stats.ngram_counts import Tokens, bleu_counts, chrf_counts, first_of_each

_RANGE = (0.0, 100.0)
_PAIRS_AT_ONCE = 200  # so that their n-grams fit the processor's cache


class CorpusSpec(MetricSpec, frozen=True, kw_only=True):
    of: str | None = None
    lowercase: bool = False

    @property
    def part_names(self) -> list[str]:
        return [self.of] if self.of else []

    def build(self, name: str, parts: list[Metric], repeats: int) -> "CorpusMetric":
        if not self.of:  # the whole text, and the case's own reference
            return CorpusMetric(name, _RANGE, "higher", {}, self, kind_named("text:Exact")())
        grader = parts[0].graders.get(self.of)
        if not (grader and grader.reads_answers):
            raise ValueError(
                f"`metrics.{name}.of` names '{self.of}', which reads no text to set beside a reference. Name a grader "
                "such as `exact` or `token_f1`, or remove `of` to take the whole output."
            )
        return CorpusMetric(name, _RANGE, "higher", parts[0].graders, self, grader)

    def estimator(self) -> NgramEstimator:
        raise NotImplementedError

    def counter(self) -> Any:
        """sacrebleu's metric, for its tokeniser and its orders."""
        raise NotImplementedError

    def count(self, counter: Any, texts: list[str], owners: Indices) -> Floats:
        """A sample for each output. `texts` has the outputs and then the references, and `owners` each one's output."""
        raise NotImplementedError


class Bleu(CorpusSpec, frozen=True, kw_only=True, tag="bleu"):
    """sacrebleu's corpus BLEU, from 0 to 100."""

    tokenize: Literal["13a", "intl", "zh", "char", "none"] = "13a"

    def estimator(self) -> NgramEstimator:
        return BleuEstimator(_RANGE)

    def counter(self) -> Any:
        from sacrebleu.metrics.bleu import BLEU

        return BLEU(tokenize=self.tokenize)

    def count(self, counter: Any, texts: list[str], owners: Indices) -> Floats:
        def words(text: str) -> list[str]:
            # No rule of 13a reaches across a space, and sacrebleu remembers what it has tokenised.
            parts = text.rstrip().split(" ") if self.tokenize == "13a" else [text.rstrip()]
            return " ".join(map(counter.tokenizer, parts)).split()

        return bleu_counts(Tokens.of_words(list(map(words, texts))), owners, counter.max_ngram_order)


class Chrf(CorpusSpec, frozen=True, kw_only=True, tag="chrf"):
    """sacrebleu's corpus chrF, from 0 to 100. With `word_order: 2` it is chrF++."""

    word_order: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.word_order <= 2:
            raise ValueError("`word_order` must be 0 for chrF, 1 for chrF+ or 2 for chrF++.")

    def estimator(self) -> NgramEstimator:
        return ChrfEstimator(_RANGE)

    def counter(self) -> Any:
        from sacrebleu.metrics.chrf import CHRF

        return CHRF(word_order=self.word_order)

    def count(self, counter: Any, texts: list[str], owners: Indices) -> Floats:
        characters = Tokens.of_characters(["".join(text.split()) for text in texts])
        counts = chrf_counts(characters, owners, counter.char_order)
        if self.word_order:
            words = Tokens.of_words(list(map(counter._remove_punctuation, texts)))
            counts = np.hstack([counts, chrf_counts(words, owners, self.word_order)])
        if len(texts) == 2 * len(owners):
            return counts
        # The best of several references counts. sacrebleu's own arithmetic settles near ties as it would.
        return counts[first_of_each(owners, -np.array(list(map(counter._compute_f_score, counts.tolist()))))]


@dataclass(frozen=True)
class CorpusMetric(WholeSetMetric):
    settings: CorpusSpec

    @property
    def estimator(self) -> NgramEstimator:
        return self.settings.estimator()

    def check_installed(self) -> None:
        if not find_spec("sacrebleu"):
            raise needs_extra(f"The metric '{self.name}'", "bleu")

    def check(self, cases: Cases, role: str) -> None:
        self.check_installed()
        distinct = pc.dictionary_encode(self.references(cases, np.arange(len(cases))))
        usable = [bool(_texts(reference)) for reference in cells.decode(distinct.dictionary)]
        if (unusable := ~np.array([*usable, True])[np.asarray(distinct.indices.fill_null(len(usable)))]).any():
            raise EvalError(
                f"suite.yaml, key 'metrics.{self.name}': {some(cases.id.filter(unusable).to_pylist())} has no text as "
                "its reference. Give each case a text, or a list of texts."
            )

    @cached_property
    def _counter(self) -> Any:
        self.check_installed()
        return self.settings.counter()

    def _count(self, answers: list[str], references: list[list[str]]) -> Floats:
        texts = [*answers, *chain.from_iterable(references)]
        owners = np.repeat(np.arange(len(answers)), np.fromiter(map(len, references), np.int64))
        return self.settings.count(
            self._counter, list(map(str.lower, texts)) if self.settings.lowercase else texts, owners
        )

    def samples(self, references: pa.Array, answers: pa.Array) -> Floats:
        """Equal pairs are counted once."""
        pairs = cells.join("[", references.fill_null(cells.NULL), ",", answers.fill_null('""'), "]")
        distinct, parts = pc.dictionary_encode(pairs), [self._count([], [])]
        for batch in map(cells.decode, cells.batches(distinct.dictionary, _PAIRS_AT_ONCE)):
            texts = [_texts(reference) for reference, _ in batch]
            parts.append(self._count([answer for _, answer in batch], [each or [""] for each in texts]))
            parts[-1][[not each for each in texts]] = np.nan
        return np.concatenate(parts)[np.asarray(distinct.indices, np.int64)]

    def unknown_samples(self, references: pa.Array) -> Floats:
        samples = np.full((len(references), self._count([], []).shape[1]), np.nan)
        each = list(map(_texts, cells.decode(references.fill_null(cells.NULL))))
        texts, sizes = list(chain.from_iterable(each)), np.fromiter(map(len, each), np.int64)
        if texts:
            batches = (texts[start : start + _PAIRS_AT_ONCE] for start in range(0, len(texts), _PAIRS_AT_ONCE))
            lengths = np.concatenate([self._count(batch, [[text] for text in batch])[:, 0] for batch in batches])
            starts = (np.cumsum(sizes) - sizes)[sizes > 0]
            samples[sizes > 0, :2] = np.column_stack([way.reduceat(lengths, starts) for way in (np.add, np.minimum)])
        return samples

    def scores_of(self, samples: Floats) -> Floats:
        return np.round(self.estimator.of_outputs(samples), 10)

    def explain(self, samples: Floats, reasons: pa.Array) -> pa.Array:
        return cells.filled("the score of this output alone; the metric pools the n-grams of all", len(samples))


def _texts(reference: Any) -> list[str]:
    """A list holds several references. There are none if it is not text."""
    items = [item for item in (reference if isinstance(reference, list) else [reference]) if item is not None]
    if any(isinstance(item, dict | list) for item in items):
        return []
    return [text for item in items if (text := cells.text_of(item).strip())]
