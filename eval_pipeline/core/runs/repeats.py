"""How a run was sampled, and which cases differed between repeats."""

import numpy as np

from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.results.case_scores import Grades
from eval_pipeline.core.results.scoring import UnstableCase
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.kinds.registry import kind_of

MOST_UNSTABLE = 1000


def sampling(draw: Draw, contract: Contract) -> str:
    """How the outputs were sampled, from the system's entry in systems.yaml."""
    kind, repeats = kind_of(draw), contract.spec.runner.repeats
    noun = "recorded output" if kind.is_recorded else "conversation" if contract.spec.environment else "call"
    how = f"one {noun} per case" if repeats == 1 else f"{repeats} separate {noun}s per case, averaged within the case"
    stated = kind.describe_sampling(draw.definition.get("settings", {}), repeats)
    return "; ".join(filter(None, (how, ", ".join(stated))))


def unstable_cases(contract: Contract, grades: dict[str, Grades]) -> tuple[list[UnstableCase], int]:
    """The cases whose repeats disagree, the widest first, and how many there are."""
    unstable, total = [], 0
    for metric, graded in grades.items() if contract.spec.runner.repeats > 1 else ():
        rests_on_others = contract.metrics[metric].graders.keys() - {metric}
        if metric in contract.units or rests_on_others:  # no two calls take the same time, and a grader is listed once
            continue
        scores = graded.score.reshape(len(contract.cases), -1)
        spread = np.fmax.reduce(scores, axis=1) - np.fmin.reduce(scores, axis=1)
        places = np.flatnonzero(spread > 0)
        total += len(places)
        for place in places[np.argsort(-spread[places], kind="stable")][:MOST_UNSTABLE]:
            each = [None if np.isnan(score) else score for score in scores[place].tolist()]
            unstable.append(UnstableCase(metric=metric, id=contract.cases.id[place].as_py(), scores=each))
    return unstable, total
