"""A run's grades on the metrics over the whole set, which read its outputs, and its confusion matrices."""

from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.metric_kinds.precision_recall_f1 import ClassMetric
from eval_pipeline.core.contracts.metric_kinds.whole_set import whole_set_metrics
from eval_pipeline.core.results.case_scores import MISSING, Grades, Indices, pick, slots_of
from eval_pipeline.core.results.scoring import ConfusionMatrix
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.systems.outputs import Outputs


def with_whole_set(
    contract: Contract, chosen: Indices, outputs: Outputs, grades: dict[str, Grades]
) -> dict[str, Grades]:
    """The grader beneath each, if there is one, says which outputs are scored, and why."""
    repeats, grades = contract.spec.runner.repeats, dict(grades)
    slots = slots_of(chosen, repeats)
    for metric in whole_set_metrics(contract.metrics):
        beneath = next((grades[name] for name in metric.graders), outputs)
        status, reasons = beneath.status[slots], pick(beneath.reason, slots)
        graded = metric.grade(contract.cases, slots // repeats, pick(outputs.value, slots), status, reasons)
        grades[metric.name] = graded.spread(slots, len(outputs.status), MISSING)
    return grades


def confusion(loaded: LoadedRun) -> list[ConfusionMatrix]:
    """One for each grader. They quote references, so no record stores them."""
    metrics = loaded.contract.metrics.values()
    by_grader = {metric.settings.of: metric for metric in metrics if isinstance(metric, ClassMetric)}
    return [metric.confusion(loaded.contract.cases, loaded.scores(metric.name)) for metric in by_grader.values()]
