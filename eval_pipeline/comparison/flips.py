"""The cases whose scores moved, with what each side said."""

from collections.abc import Callable
from typing import Any

from eval_pipeline.comparison.compare import Comparison
from eval_pipeline.records import cells
from eval_pipeline.records.results import Flip
from eval_pipeline.records.scores import Indices

# The baseline's and the candidate's outputs for these cases of the new contract.
Said = Callable[[Comparison, Indices], tuple[list[Any], list[Any]]]


def listed_flips(comparisons: list[Comparison], most: int, outputs: Said) -> tuple[list[Flip], int]:
    """At most `most` flips, regressions first, and how many there are in all. A holdout's are only counted."""
    flips: list[Flip] = []
    count = 0
    for comparison in comparisons:
        places, before, improved = comparison.flips()
        count += len(places)
        if comparison.frame.new.spec.role == "holdout" or not len(places := places[:most]):
            continue
        cases, (earlier, later) = comparison.frame.new.cases, outputs(comparison, places)
        inputs, references = (cells.decode(column.take(places)) for column in (cases.input, cases.reference))
        flips += [
            Flip(
                metric=comparison.metric,
                id=case,
                direction="improved" if improved[index] else "regressed",
                input=inputs[index],
                reference=references[index],
                baseline_score=float(before[index]),
                candidate_score=float(comparison.candidate.low[places[index]]),
                baseline_output=earlier[index],
                candidate_output=later[index],
            )
            for index, case in enumerate(cases.id.take(places).to_pylist())
        ]
    flips.sort(key=lambda flip: flip.direction == "improved")
    return flips[:most], count
