"""The counts that BLEU and chrF rest on, for many outputs at once. They equal sacrebleu's."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eval_pipeline.core.results.case_scores import Floats, Indices


class Tokens(NamedTuple):
    """Some outputs and then their references, end to end, with a number below 2**31 for each token."""

    codes: Indices
    lengths: Indices

    @classmethod
    def of_words(cls, texts: list[list[str]]) -> "Tokens":
        words = pa.array(list(chain.from_iterable(texts)), pa.large_string())
        return cls(_numbered(words)[0], np.fromiter(map(len, texts), np.int64))

    @classmethod
    def of_characters(cls, texts: list[str]) -> "Tokens":
        codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
        return cls(codes.astype(np.int64), np.fromiter(map(len, texts), np.int64))

    def totals(self, orders: int) -> Indices:
        """Each text's number of n-grams, by order."""
        return np.asarray(np.maximum(self.lengths[:, None] - np.arange(orders), 0))


def bleu_counts(tokens: Tokens, owners: Indices, orders: int) -> Floats:
    """A row per output, as `BleuEstimator` reads it. `owners` has each reference's output, in rising order."""
    outputs, matches = len(tokens.lengths) - len(owners), []
    for references, ngrams, shared in _shared(tokens, owners, orders):
        most, owner = np.zeros((2, ngrams.max(initial=-1) + 1), np.int64)
        np.maximum.at(most, ngrams, shared)  # an n-gram matches as often as it does in any one reference
        owner[ngrams] = owners[references]
        matches.append(np.bincount(owner, most, outputs))
    given, wanted = tokens.lengths[:outputs], tokens.lengths[outputs:]
    closest = wanted[first_of_each(owners, np.abs(wanted - given[owners]), wanted)]
    return np.column_stack([given, closest, *matches, tokens.totals(orders)[:outputs]]).astype(np.float64)


def chrf_counts(tokens: Tokens, owners: Indices, orders: int) -> Floats:
    """A row per reference, as `ChrfEstimator` reads it. An order that the reference is too short for counts nothing."""
    totals = tokens.totals(orders)
    given, wanted = totals[owners], totals[len(totals) - len(owners) :]
    matches = [
        np.bincount(references, shared, len(owners)) for references, _, shared in _shared(tokens, owners, orders)
    ]
    counts = np.dstack([given * (wanted > 0), wanted, np.column_stack(matches)])
    return counts.reshape(len(owners), 3 * orders).astype(np.float64)


def first_of_each(owners: Indices, *keys: Floats | Indices) -> Indices:
    """Each output's reference that sorts first by these keys. A tie goes to the earlier one."""
    return np.lexsort((*reversed(keys), owners))[np.flatnonzero(np.diff(owners, prepend=-1))]


def _shared(tokens: Tokens, owners: Indices, orders: int) -> Iterator[tuple[Indices, Indices, Indices]]:
    """For each order: the references, their distinct n-grams, and how many of each their output has too."""
    outputs = len(tokens.lengths) - len(owners)
    texts = np.repeat(np.arange(len(tokens.lengths)), tokens.lengths)
    places, ends = np.arange(len(texts)), np.cumsum(tokens.lengths)
    # An n-gram is numbered by its beginning and its last token. The empty beginning is its output's own.
    ngrams = np.concatenate([np.arange(outputs), owners])[texts]
    for _ in range(orders):
        ngrams, distinct = _numbered(pa.array(ngrams << 32 | tokens.codes[places]))
        split = np.searchsorted(texts, outputs)
        given = np.bincount(ngrams[:split], minlength=distinct)
        keys, wanted = np.unique((texts[split:] - outputs) << 32 | ngrams[split:], return_counts=True)
        found = keys & 0xFFFFFFFF
        yield keys >> 32, found, np.minimum(wanted, given[found])
        given[np.bincount(found, minlength=distinct) == 0] = 0
        goes_on = (given[ngrams] > 0) & (places + 1 < ends[texts])  # only a match can begin a longer one
        texts, places, ngrams = texts[goes_on], places[goes_on] + 1, ngrams[goes_on]


def _numbered(values: pa.Array) -> tuple[Indices, int]:
    """A number for each value, which equal ones share, and how many numbers there are."""
    encoded = values.dictionary_encode()
    return np.asarray(encoded.indices, np.int64), len(encoded.dictionary)
