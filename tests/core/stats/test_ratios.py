"""Means and quantiles of measurements, against plain calculations."""

from dataclasses import replace

import numpy as np
import pytest

from eval_pipeline.core.contracts.metric_kinds.measured import Mean, Quantile
from eval_pipeline.core.results.case_scores import UNBOUNDED
from eval_pipeline.core.stats.draws import DrawScores
from eval_pipeline.core.stats.intervals import Groups

KINDS = [Mean(of="cost"), Quantile(of="seconds", q=0.5), Quantile(of="seconds", q=0.9)]


def plain(settings, amounts, weights):
    """`amounts` has a row per case and a column per repeat."""
    weights = np.repeat(weights, amounts.shape[1])
    if isinstance(settings, Mean):
        return np.average(amounts.ravel(), weights=weights)
    return np.quantile(amounts.ravel(), settings.q, weights=weights, method="inverted_cdf")


@pytest.mark.parametrize("settings", KINDS)
def test_figures_are_exact_and_unscored_outputs_bound_them(settings):
    metric, rng = settings.build("m", [], 1), np.random.default_rng(0)
    for _ in range(40):
        count, repeats = rng.integers(2, 120), rng.integers(1, 4)
        members = [np.arange(count), np.flatnonzero(rng.random(count) < 0.5), np.arange(0), np.arange(1)]
        weights = rng.lognormal(0, 0.5, count)
        groups = Groups(members, weights, np.sort(rng.integers(count, size=count)))
        new, old = rng.pareto(2, (2, count, repeats)).round(1)  # with ties and zeros
        whole = [metric.bounds({"m": amounts.ravel()}, repeats) for amounts in (new, old)]
        hidden = (np.where(rng.random(amounts.shape) < 0.03, np.nan, amounts) for amounts in (new, old))
        gapped = [metric.bounds({"m": amounts.ravel()}, repeats) for amounts in hidden]
        for sides in (whole, gapped):
            alone, change = metric.estimator.estimate(groups, sides[0]), metric.estimator.difference(groups, *sides)
            for index, cases in enumerate(members):
                if not len(cases):
                    assert np.isnan(alone.mean[index]) and np.isnan(change.mean[index])
                    continue
                after, before = (plain(settings, amounts[cases], weights[cases]) for amounts in (new, old))
                for found, truth in ((alone, after), (change, after - before)):
                    ends = found.lower[index], found.at_least[index], truth, found.at_most[index], found.upper[index]
                    assert (np.diff(ends) >= -1e-9).all(), ends
                    assert sides is gapped or found.mean[index] == pytest.approx(truth)


def test_a_quantile_of_several_draws_is_over_all_their_calls():
    metric, draws = KINDS[2].build("m", [], 1), np.random.default_rng(1).lognormal(0, 1, (4, 50))
    pooled = DrawScores([metric.bounds({"m": draw}, 1) for draw in draws]).mean
    groups = Groups([np.arange(50)], np.ones(50), np.arange(50))
    assert metric.estimator.value(groups, pooled)[0] == np.quantile(draws, 0.9, method="inverted_cdf")


def test_too_few_cases_leave_a_quantile_without_an_upper_limit():
    metric, amounts = Quantile(of="seconds", q=0.95).build("m", [], 1), np.linspace(1, 2, 100)
    groups, scores = (
        Groups([np.arange(30), np.arange(100)], np.ones(100), np.arange(100)),
        metric.bounds({"m": amounts}, 1),
    )
    assert metric.estimator.estimate(groups, scores).upper.tolist() == [UNBOUNDED, 2]
    few, enough = metric.estimator.difference(groups, scores, scores).upper
    assert few == UNBOUNDED and enough < 0.1


def test_a_mean_of_seconds_allows_for_time_outs_that_the_sample_lacks():
    metric, groups = Mean(of="seconds").build("m", [], 1), Groups([np.arange(100)], np.ones(100), np.arange(100))
    upper = replace(metric, timeout=120).estimator.estimate(groups, metric.bounds({"m": np.ones(100)}, 1)).upper[0]
    assert upper == pytest.approx(1 + 119 * 0.0370, abs=0.01)  # Wilson's limit for none of 100


def test_on_the_suite_only_the_candidates_draws_rule_out_huge_amounts():
    metric, groups = KINDS[0].build("m", [], 1), Groups([np.arange(30)], np.ones(30), np.arange(30))
    one = metric.bounds({"m": np.ones(30)}, 1)
    change = metric.estimator.suite_difference(groups, DrawScores([one] * 10), DrawScores([one] * 4))
    assert change.interval(0.95)[1][0] == pytest.approx(2 * 9 / 300)


@pytest.mark.parametrize("settings", KINDS)
def test_a_free_system_compares_with_a_free_one_and_a_paid_one(settings):
    metric, groups = settings.build("m", [], 1), Groups([np.arange(100)], np.ones(100), np.arange(100))
    free, paid = (metric.bounds({"m": np.full(100, amount)}, 1) for amount in (0.0, 2.0))
    assert metric.estimator.difference(groups, free, free).upper[0] < metric.estimator.unit(np.zeros(1))[0] / 10
    assert metric.estimator.difference(groups, paid, free).lower[0] > 1.9


def test_a_quantile_of_whole_numbers_may_be_a_step_off_unless_the_sides_agree():
    metric, groups = KINDS[1].build("m", [], 1), Groups([np.arange(100)], np.ones(100), np.arange(100))
    old, new = (metric.bounds({"m": np.where(np.arange(100) < short, 2.0, 3.0)}, 1) for short in (54, 52))
    assert metric.estimator.difference(groups, new, old).upper[0] == pytest.approx(1)
    assert metric.estimator.difference(groups, old, old).upper[0] < 0.1
