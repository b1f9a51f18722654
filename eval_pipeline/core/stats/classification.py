"""Precision, recall and F1. A sample is two codes: the reference's class, and the one that the output names."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from eval_pipeline.core.results.case_scores import Floats, Indices
from eval_pipeline.core.stats.intervals import Groups, ratio, summed_by, z_score
from eval_pipeline.core.stats.sums import Sensitivity, SumsEstimator, without

Average = Literal["macro", "micro", "weighted"]
NO_CLASS = -1.0  # what an output names if it has no readable answer
_Z2 = z_score() ** 2


class _Counts(NamedTuple):
    """Weights of outputs, per class of some slice or cluster."""

    right: Floats
    predicted: Floats
    support: Floats  # those whose reference is this class


class _Outputs(NamedTuple):
    """An entry per output in each slice. Classes are numbered through all slices, and `len(slices)` stands for none."""

    slices: Indices  # of each class
    entry: Indices
    weight: Floats
    reference: Indices
    predicted: Indices
    right: Floats
    at_worst: Floats  # 1 for an unknown output of which the worst is assumed
    lost: Floats  # the weight of an output whose reference is unknown too, which `weight` leaves out

    def per_class(self, classes: Indices, amounts: Floats) -> Floats:
        return summed_by(classes, amounts, len(self.slices) + 1)[:-1]

    @property
    def counts(self) -> _Counts:
        right = self.per_class(self.reference, self.weight * self.right)
        return _Counts(right, self.per_class(self.predicted, self.weight), self.per_class(self.reference, self.weight))


@dataclass(frozen=True)
class ClassEstimator(SumsEstimator):
    """`macro` and `weighted` average over the classes that a slice's references have. `micro` counts every answer."""

    recall_share: float  # a class's figure divides by a mix of its support and its predictions: 1, 0, or 0.5 for F1
    average: Average | None = None
    label: float | None = None  # the code of the one class, in place of an average

    def _size(self, counts: _Counts) -> Floats:
        return self.recall_share * counts.support + (1 - self.recall_share) * counts.predicted

    def _importance(self, counts: _Counts) -> Floats:
        """How much each class counts in the average."""
        if self.average == "weighted":
            return counts.support
        return ((counts.support > 0) | (self.average != "macro")).astype(np.float64)

    def _outputs(self, groups: Groups, samples: Floats) -> _Outputs:
        """For `micro` and for one class, each slice has a single class."""
        present = ~np.isnan(samples[:, :, 0])
        entry, output = np.nonzero(present[groups.cases])
        case, in_slice = groups.cases[entry], groups.slices[entry]
        reference, predicted = samples[case, output].T
        weight = groups.weights[entry] / present.sum(axis=1)[case]
        is_lost = np.isinf(reference)
        lost, weight = weight * is_lost, weight * ~is_lost
        at_worst, predicted = predicted == -np.inf, np.where(predicted == np.inf, reference, predicted)
        slices, own, other = np.arange(groups.count), in_slice, in_slice
        if self.label is not None:
            is_class = reference == self.label, predicted == self.label
        elif self.average == "micro":
            is_class = np.ones(len(entry), np.bool_), predicted > NO_CLASS
        else:
            codes, numbers = np.unique(np.concatenate([reference, predicted]), return_inverse=True)
            wanted, named = in_slice * len(codes) + numbers.reshape(2, -1)
            classes, own = np.unique(wanted, return_inverse=True)
            slices, other = classes // max(len(codes), 1), np.searchsorted(classes, named)
            is_class = np.ones(len(entry), np.bool_), np.append(classes, -1)[other] == named
        own, other = np.where(is_class, [own, other], len(slices))
        return _Outputs(slices, entry, weight, own, other, (reference == predicted) * 1.0, at_worst * 1.0, lost)

    def figures(self, groups: Groups, samples: Floats) -> Floats:
        outputs = self._outputs(groups, samples)
        counts, slices = outputs.counts, outputs.slices
        importance, size = self._importance(counts), self._size(counts)
        score, total = ratio(counts.right, size), summed_by(slices, importance, groups.count)
        figures = summed_by(slices, importance * score, groups.count)
        if outputs.at_worst.any():
            # Each may also name another class, and so lower its figure. Both limits hold, whichever they name.
            unknown = outputs.weight * outputs.at_worst
            in_slice = summed_by(groups.slices[outputs.entry], unknown, groups.count) * (1 - self.recall_share)
            own = outputs.per_class(outputs.reference, unknown) * (1 - self.recall_share) * (self.average != "micro")
            if_all_did = importance * (score - ratio(counts.right, size + without(in_slice[slices], own)))
            steepest = _most_by(slices, importance * ratio(score, size), groups.count)
            figures -= np.minimum(summed_by(slices, if_all_did, groups.count), steepest * in_slice)
        if outputs.lost.any():
            # A case without a reference may be of any class, or of a new one, and its outputs may name any.
            weight = summed_by(groups.slices[outputs.entry], outputs.lost, groups.count)
            cases = groups.tally(np.asarray(np.isinf(samples[:, :, 0]).any(axis=1))).astype(np.float64)
            added = {"macro": cases, "weighted": weight}.get(self.average or "", np.zeros(groups.count))
            if (samples[:, :, 0] == -np.inf).any():
                if_all_did = importance * (score - ratio(counts.right, size + weight[slices]))
                steepest = _most_by(slices, importance * ratio(score, size), groups.count)
                figures -= np.minimum(summed_by(slices, if_all_did, groups.count), steepest * weight)
            else:
                gains = importance * (ratio(counts.right + weight[slices], size + weight[slices]) - score)
                most = np.minimum(summed_by(slices, gains, groups.count), cases * _most_by(slices, gains, groups.count))
                figures += most + added
            total += added
        return np.clip(ratio(figures, total), 0, 1)

    def sensitivity(self, groups: Groups, samples: Floats) -> Sensitivity:
        outputs = self._outputs(groups, samples)
        counts, slices = outputs.counts, outputs.slices
        cluster, of_class, part = _by_cluster(groups, outputs)
        importance, size = self._importance(counts), self._size(counts)
        score = ratio(counts.right, size)
        rest = _Counts(*(without(whole[of_class], own) for whole, own in zip(counts, part, strict=True)))
        kept, clusters = self._importance(rest), groups.cluster_slices
        lost_score = (importance * score)[of_class] - kept * ratio(rest.right, self._size(rest))
        above, below = (summed_by(slices, each, groups.count) for each in (importance * score, importance))
        left_above = above[clusters] - summed_by(cluster, lost_score, len(clusters))
        left_below = without(below[clusters], summed_by(cluster, importance[of_class] - kept, len(clusters)))
        effects = np.where(left_below > 0, ratio(above, below)[clusters] - ratio(left_above, left_below), 0)

        # Families that the sample has missed can move each class as far as Wilson's interval reaches on its own.
        concentration = 1 / groups.effective_families
        seen = ratio(summed_by(of_class, self._size(part) ** 2, len(slices)), size**2)
        of_its_own = np.maximum(seen, ratio((concentration * groups.weight)[slices], size, 1e6)) * _Z2
        moves = ratio(importance, below[slices]) * of_its_own / (1 + of_its_own)
        share = _most_by(slices, moves, groups.count)
        rooms = np.where(size > 0, score, 1), 1 - score
        down, up = (np.sqrt(summed_by(slices, (moves * room) ** 2, groups.count)) for room in rooms)
        leverage = np.maximum(share / (1 - share) / _Z2 / concentration, 1)
        return Sensitivity(effects, leverage, (ratio(down, share, 1), ratio(up, share, 1)))


def _most_by(owners: Indices, amounts: Floats, size: int) -> Floats:
    most = np.zeros(size)
    np.maximum.at(most, owners, amounts)
    return most


def _by_cluster(groups: Groups, outputs: _Outputs) -> tuple[Indices, Indices, _Counts]:
    """What each cluster adds to each class that it touches: the cluster, the class and the counts."""
    span = len(outputs.slices) + 1
    touched = groups.clusters[outputs.entry] * span + np.stack([outputs.reference, outputs.predicted])
    keys, places = np.unique(touched.ravel(), return_inverse=True)
    (own, named), weight = places.reshape(2, -1), outputs.weight
    is_class = keys % span < span - 1
    sums = ((own, weight * outputs.right), (named, weight), (own, weight))
    counts = _Counts(*(summed_by(at, amounts, len(keys))[is_class] for at, amounts in sums))
    return keys[is_class] // span, keys[is_class] % span, counts
