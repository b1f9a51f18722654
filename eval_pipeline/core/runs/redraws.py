"""Further draws of the system that made a run. They measure its noise, and belong to that run's draw."""

import numpy as np
from msgspec.structs import replace

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import PlainUnfinishedError
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.comparison.contract_pair import served_alike
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.results.case_scores import Bounds, Indices
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.scoring import RunRecorder
from eval_pipeline.core.store.records import Draw, Run
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.files_read import declared
from eval_pipeline.core.systems.kinds.registry import kind_of


def is_exact(contract: Contract, draw: Draw, metric: str) -> bool:
    """Whether another draw would give the same scores: recorded outputs, under a grader with no noise."""
    return kind_of(draw).is_recorded and not any(
        grader.is_noisy for grader in contract.metrics[metric].graders.values()
    )


def can_redraw(contract: Contract, draw: Draw) -> bool:
    """Whether a further draw could score otherwise, and could be graded without people or a file of verdicts."""
    graders = contract.spec.graders.values()
    if kind_of(draw).is_recorded:
        return any(grader.is_noisy for grader in graders)
    return all(grader.scored_by in ("rule", "code", "model") for grader in graders)


def served_the_same(one: Run, other: Run) -> bool:
    """Whether no served model's name tells the two runs' systems or judges apart."""
    systems_differ = one.served_models and other.served_models and one.served_models != other.served_models
    return not systems_differ and served_alike(one.judge_models, other.judge_models)


def scores_drawn(loaded: LoadedRun, *, without_unscored: bool = False) -> dict[str, Bounds]:
    """The run's scores per metric, with NaN for the cases that it left out."""
    scores = {metric: loaded.scores(metric) for metric in loaded.contract.metrics}
    if without_unscored:  # a case that was left out is unscored too
        return {metric: bounds.only(bounds.known).at_end(high=False) for metric, bounds in scores.items()}
    if loaded.run.whole:
        return scores
    drawn = np.zeros(len(loaded.contract.cases), np.bool_)
    drawn[loaded.chosen] = True
    return {metric: bounds.only(drawn) for metric, bounds in scores.items()}


class Redraws:
    """Draws 2, 3 and so on after a first draw. Their ids follow from its id, so a later command finds them again."""

    def __init__(self, recorder: RunRecorder, contract: Contract, first: Source) -> None:
        self._recorder, self._contract, self._first = recorder, contract, first

    def cover(self, number: int, cases: Indices, like: Run) -> LoadedRun:
        """The run of this draw on at least these cases. `like` is the first draw's run, whose models it must share."""
        recorder, contract = self._recorder, self._contract
        source = self._source(number)
        if head := recorder.history.further(like).get(source.draw.id):
            stored = recorder.history.load(head, contract)
            if not head.unscored and np.isin(cases, stored.chosen).all():
                return stored
            cases = np.union1d(cases, stored.chosen)
        loaded = recorder.score(contract, source, like.kind, cases)
        if not served_the_same(loaded.run, like):
            raise PlainUnfinishedError(
                f"Another model now serves '{source.name}' or its judge, or what runs its environment has changed, so "
                "its new draws cannot join the first. Run it again with --fresh."
            )
        return loaded

    def _source(self, number: int) -> Source:
        first, suite = self._first, self._recorder.suite
        draw_id = f"draw-{hash_value([first.draw.id, number])[:16]}"
        if suite.store.has(Draw, suite.name, draw_id):
            draw = suite.store.get(Draw, suite.name, draw_id)
        else:
            parts, now = declared(first.draw.parts), record_format.now()
            draw = replace(first.draw, id=draw_id, follows=first.draw.id, parts=parts, created_at=now)
            draw.format = record_format.FORMAT
            if not self._recorder.runner.dry:
                suite.store.save(draw)
        return Source(first.name, draw, first.system, first.vouched_by, first.gone)
