"""Confidence intervals worked one number at a time, to check the product's against."""

import math
from collections import defaultdict

from scipy import stats


def by_the_book(scores, weights, families, scale, level=0.95, floor=True):
    """The formula of docs/reference/statistics.md, number by number: mean, limits and effective families."""
    lo, hi = scale
    family_weight, family_sum = defaultdict(float), defaultdict(float)
    for score, weight, family in zip(scores, weights, families, strict=True):
        family_weight[family] += weight
        family_sum[family] += weight * score
    total = math.fsum(family_weight.values())
    m = math.fsum(family_sum.values()) / total
    if len(family_weight) == 1:
        return m, lo, hi, 1
    shares = [weight / total for weight in family_weight.values()]
    errors = [(family_sum[family] - m * weight) / total for family, weight in family_weight.items()]
    concentration, squares = sum(h**2 for h in shares), sum(e**2 for e in errors)
    v = sum(e**2 / (1 - h) for e, h in zip(errors, shares, strict=True))
    if floor:
        v = max(v, concentration / (1 - concentration) * sum(e**2 / h for e, h in zip(errors, shares, strict=True)))
    skew = sum(e**3 for e in errors) / (concentration * squares) if squares else 0
    z = stats.norm.ppf(1 - (1 - level) / 2)
    c = z**2 * concentration

    def reach(sign, room):
        b = c / 2 * min(max(sign * skew, 0), room)
        return (b + math.sqrt((c * room - b) ** 2 + (1 + c) * z**2 * v)) / (1 + c)

    return m, max(lo, m - reach(-1, m - lo)), min(hi, m + reach(1, hi - m)), 1 / concentration


def interval(n, regressed, improved=0, level=0.95):
    scores = [-1] * regressed + [1] * improved + [0] * (n - regressed - improved)
    return by_the_book(scores, [1] * n, range(n), (-1, 1), level)[1:3]
