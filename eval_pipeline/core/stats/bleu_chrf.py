"""Corpus BLEU and chrF per slice, from the counts of n-grams that sacrebleu gives for each output.

An unknown output's sample has the summed and the least length of its references, and no other number.
"""

from abc import abstractmethod

import numpy as np

from eval_pipeline.core.results.case_scores import Floats, Indices, Mask
from eval_pipeline.core.stats.intervals import Groups, ratio, summed_by
from eval_pipeline.core.stats.sums import Sensitivity, SumsEstimator, without

_BLEU_ORDER = 4
_RECALL_WEIGHT = 4  # chrF's beta of 2, squared


class NgramEstimator(SumsEstimator):
    """Counts have a row per corpus. Cases are weighted so that the mean weight in a slice is 1."""

    @abstractmethod
    def of_counts(self, counts: Floats) -> Floats: ...

    @abstractmethod
    def at_best(self, counts: Floats, unknown: Floats, summed: Floats, least: Floats) -> Floats:
        """What no outputs could exceed, for this many further cases whose references have these lengths."""

    def of_outputs(self, counts: Floats) -> Floats:
        """Each output's score on its own."""
        return self.of_counts(counts)

    def figures(self, groups: Groups, samples: Floats) -> Floats:
        counts = _sums(groups, samples, np.isfinite(samples[:, :, -1]), groups.slices, groups.count)
        figures = self.of_counts(counts)
        if (is_best := samples[:, :, -1] == np.inf).any():
            summed, least = samples[:, :, 0], samples[:, :, 1]  # infinite where the reference is unknown too
            lengths = np.dstack([np.sign(summed + 1), np.minimum(summed, 1e15), np.nan_to_num(least, posinf=0)])
            unknown, summed, least = _sums(groups, lengths, is_best, groups.slices, groups.count).T
            figures = np.where(unknown > 0, self.at_best(counts, unknown, np.maximum(summed, 1), least), figures)
        # One output that is long and wrong enough takes the whole corpus's precision to 0.
        return np.where(groups.tally((samples[:, :, -1] == -np.inf).any(axis=1)) > 0, 0, figures)

    def sensitivity(self, groups: Groups, samples: Floats) -> Sensitivity:
        slices, known = groups.cluster_slices, np.isfinite(samples[:, :, -1])
        parts = _sums(groups, samples, known, groups.clusters, len(slices))
        counts = _sums(groups, samples, known, groups.slices, groups.count)
        effects = self.of_counts(counts)[slices] - self.of_counts(without(counts[slices], parts))
        # Long texts count for more. The first two numbers are the lengths of the output and of its reference.
        shares = ratio(parts[:, :2].sum(axis=1), counts[slices, :2].sum(axis=1))
        leverage = summed_by(slices, shares**2, groups.count) * groups.effective_families
        return Sensitivity(effects, np.maximum(leverage, 1))


def _sums(groups: Groups, samples: Floats, counted: Mask, owners: Indices, size: int) -> Floats:
    """Weighted sums of the counted outputs' samples, for each owner of entries. A case's outputs share its weight."""
    outputs = np.maximum((~np.isnan(samples[:, :, 0])).sum(axis=1), 1)
    by_case = np.where(counted[:, :, None], samples, 0).sum(axis=1) / outputs[:, None]
    weights = groups.weights * (groups.sizes / groups.weight)[groups.slices]
    return np.column_stack([summed_by(owners, column[groups.cases] * weights, size) for column in by_case.T])


class BleuEstimator(NgramEstimator):
    """A sample has the lengths of the output and its closest reference, then each order's matches and totals."""

    def of_counts(self, counts: Floats, orders: Floats | int = _BLEU_ORDER) -> Floats:
        length, wanted, matches, totals = counts[:, 0], counts[:, 1], counts[:, 2:6], counts[:, 6:]
        # sacrebleu's default smoothing: each further order without a match counts half as much of one.
        smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
        precisions = np.minimum(ratio(smoothed, totals), 1)
        product = np.where(np.arange(_BLEU_ORDER) < np.reshape(orders, (-1, 1)), precisions, 1).prod(axis=1)
        brevity = np.exp(np.minimum(1 - ratio(wanted, length, np.inf), 0))
        return np.where(matches.any(axis=1), 100 * brevity * product ** (1 / orders), 0)

    def of_outputs(self, counts: Floats) -> Floats:
        """As in sacrebleu's sentence BLEU, only the orders that the output is long enough for count."""
        return self.of_counts(counts, np.clip(counts[:, 0], 1, _BLEU_ORDER))

    def at_best(self, counts: Floats, unknown: Floats, summed: Floats, least: Floats) -> Floats:
        """Padding can lift the brevity penalty, but costs precision, so the ratio of the lengths bounds both."""
        precisions = (counts[:, 2:6] + summed[:, None]) / (counts[:, 6:] + summed[:, None])
        length = counts[:, 0] + summed + (_BLEU_ORDER - 1) * unknown
        brevity = np.minimum(ratio(length, counts[:, 1] + least, 1), 1)
        return np.asarray(100 * brevity * precisions.prod(axis=1) ** (1 / _BLEU_ORDER))


class ChrfEstimator(NgramEstimator):
    """A sample has three counts for each order: the output's n-grams, the reference's, and the matches."""

    def of_counts(self, counts: Floats) -> Floats:
        given, wanted, matches = counts[:, 0::3], counts[:, 1::3], counts[:, 2::3]
        orders = ((given > 0) & (wanted > 0)).sum(axis=1)
        precision, recall = (ratio(ratio(matches, total).sum(axis=1), orders) for total in (given, wanted))
        return 100 * ratio((1 + _RECALL_WEIGHT) * precision * recall, _RECALL_WEIGHT * precision + recall)

    def at_best(self, counts: Floats, unknown: Floats, summed: Floats, least: Floats) -> Floats:
        has_every_order = (counts[:, 0::3] > 0).all(axis=1)
        return np.where(has_every_order, self.of_counts(counts + summed[:, None]), 100)
