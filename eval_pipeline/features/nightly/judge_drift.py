"""Detects a drifting judge, by having it grade a fixed sample of old outputs again."""

import dataclasses

import numpy as np

from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.comparison.scores import groups_of, number
from eval_pipeline.core.graders.grading import GradingSession
from eval_pipeline.core.project.case_samples import fixed_sample
from eval_pipeline.core.results.case_scores import SCORED, Bounds, slots_of
from eval_pipeline.core.results.nightly import Drift
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.stats.intervals import ALARM_LEVEL, LEVEL, paired_scale


def rejudge(grading: GradingSession, earlier: LoadedRun, size: int, occasion: str) -> list[Drift]:
    contract, repeats = earlier.contract, earlier.contract.spec.runner.repeats
    cases, drifts = contract.cases, []
    for metric in grading.judges(contract):
        scale = contract.spec.graders[metric].range
        judged = (earlier.grades[metric].status.reshape(len(cases), repeats) == SCORED).all(axis=1)
        places = fixed_sample(contract, np.flatnonzero(judged), size)
        if not len(places):
            continue
        slots = slots_of(places, repeats)
        outputs = earlier.outputs.take(slots)
        # A repeat number unique to this night, so that no stored verdict is reused and a retry does not pay twice.
        outputs = dataclasses.replace(outputs, repeat=outputs.repeat + (int(hash_value(occasion)[:12], 16) << 10))
        grades = grading.grade(contract, metric, cases, slots // repeats, outputs)
        now = Bounds.of_repeats(grades.spread(slots, len(cases) * repeats, SCORED).score, repeats, scale)
        difference = now - earlier.scores(metric)
        groups = groups_of(contract, [places])
        estimate, alarm = (groups.estimate(difference, paired_scale(scale), level) for level in (LEVEL, ALARM_LEVEL))
        before, served = earlier.run.judge_models[metric], grades.served_models() or []
        shifted = alarm.lower[0] > 0 or alarm.upper[0] < 0
        has_new_model = before and set(served) - set(before)
        drifts.append(
            Drift(
                metric=metric,
                n=len(places),
                delta=number(estimate.mean[0]),
                lower=float(estimate.lower[0]),
                upper=float(estimate.upper[0]),
                changed=int(np.sum(np.abs(difference.values[places]) > 1e-12)),
                served_before=before,
                served_now=served,
                drifted=bool(shifted or has_new_model),
            )
        )
    return drifts
