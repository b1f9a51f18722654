"""Two stored runs side by side, with the restatements and bridges that lie between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import some
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.comparison.causes import MixedScores
from eval_pipeline.core.comparison.compare import Comparison, Explained, listed_flips
from eval_pipeline.core.comparison.contract_pair import ContractPair, environment_drift
from eval_pipeline.core.comparison.differences import dataset_changes, edited_system, grader_changes
from eval_pipeline.core.comparison.same_outputs import MOVED, ScoredOutputs, moved_ruler
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.kinds.imported import unknowns, without_scores
from eval_pipeline.core.project.approval import steps_between, unfit_to_bridge
from eval_pipeline.core.results.base import Calls
from eval_pipeline.core.results.case_scores import SCORED, Bounds, Floats, Indices, slots_of
from eval_pipeline.core.results.scoring import REPLY_COUNTS, CompareResult, CompareRow, Differs, Side
from eval_pipeline.core.runs.attribution import score_mixes
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun, ruler_drift
from eval_pipeline.core.runs.measurements import at_prices, priced_apart
from eval_pipeline.core.runs.runner import Runner
from eval_pipeline.core.store.records import BridgeHead, RunHead
from eval_pipeline.core.systems.files_read import differences


class Pair:
    """A baseline run and a candidate run, compared on each metric."""

    def __init__(
        self,
        history: History,
        baseline: LoadedRun,
        candidate: LoadedRun,
        narrow: Callable[[Indices], Indices] | None = None,
        *,
        outputs: bool = True,
    ) -> None:
        """Without `outputs`, only the scores are looked at."""
        self._history, self._suite, self._reads_outputs = history, history.suite, outputs
        self.candidate = candidate = at_prices(candidate, baseline.run.prices)
        self.baseline = baseline = at_prices(baseline, candidate.run.prices)
        diff = self._suite.diff(baseline.contract, candidate.contract)
        self.contracts = ContractPair(diff, ruler_drift(diff, baseline, candidate), narrow)
        self._moved: dict[str, str | None] = {}  # by grader
        self._steps = steps_between(self._suite.versions, baseline.contract.manifest, candidate.contract.manifest)

    @cached_property
    def restated(self) -> LoadedRun | None:
        """The baseline's own outputs under the candidate's contract."""
        run = self._history.of_draw(self.candidate, self.baseline.run.draw)
        return self._load(run, self.contracts.new) if run else None

    @cached_property
    def _anchor_runs(self) -> list[tuple[LoadedRun, LoadedRun]]:
        """The draws that bridges along the way have pinned, where they are scored at both ends. One per system."""
        history, old, new = self._history, self.contracts.old, self.contracts.new
        on_path = {manifest.digest for manifest in (old.manifest, new.manifest, *self._steps)}
        by_system = {}
        for bridge in self._suite.store.all(BridgeHead, self._suite.name):
            for anchor in bridge.anchors if {bridge.old_digest, bridge.new_digest} <= on_path else ():
                before, after = (history.of_draw(side, anchor.draw) for side in (self.baseline, self.candidate))
                if before and after:
                    by_system[before.identity] = before, after
        return [(self._load(before, old), self._load(after, new)) for before, after in by_system.values()]

    def _load(self, run: RunHead, contract: Contract) -> LoadedRun:
        return at_prices(self._history.load(run, contract), self.baseline.run.prices | self.candidate.run.prices)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [self._comparison(metric) for metric in self.contracts.new.metrics]

    @cached_property
    def _command(self) -> str:
        """The command that would restate the baseline."""
        diff, run = self.contracts.diff, self.baseline.run
        if environment_drift(diff, run.judge_models, self.candidate.run.judge_models):  # grading again cannot help
            return f"eval-pipeline run {diff.new.name} --system {argument(run.system)} --fresh, and bless that run"
        if not self.restated and any(other.draw == run.draw for other in self._history.under(diff.new)):
            # Either side may be the one that the judge's present model has not seen.
            return f"eval-pipeline restate {diff.new.name}"
        if self.contracts.drift and not self._suite.store.has(RunHead, run.suite, run.id):
            return (
                f"eval-pipeline restate {diff.new.name} where the store has the baseline's outputs, and bless that run"
            )
        latest = self._history.latest(diff.old, run.system)
        anchor = run.system if latest and latest.draw == run.draw else run.id
        return f"eval-pipeline bridge {diff.old.name} {diff.new.name} --anchor {argument(anchor)}"

    def _comparison(self, metric: str) -> Comparison:
        diff, baseline = self.contracts.diff, self.baseline
        earlier = diff.metrics.get(metric)

        def mixed() -> MixedScores:
            assert self.restated
            runner = Runner(self._suite.store, dry=True)
            found = score_mixes(runner.grading, diff, metric, baseline, self.restated)
            return replace(found, remedy=self._command) if runner.meter.calls != Calls() else found

        def anchors() -> dict[str, tuple[Bounds, Bounds]]:
            runs = self._anchor_runs if earlier else []
            return {old.run.system: (old.scores(earlier or ""), new.scores(metric)) for old, new in runs}

        crosses = diff.old.manifest.fingerprint != diff.new.manifest.fingerprint or metric in self.contracts.drift
        return Comparison(
            contracts=self.contracts,
            metric=metric,
            baseline=baseline.scores(earlier) if earlier else None,
            candidate=self.candidate.scores(metric),
            restated=self.restated.scores(metric) if crosses and self.restated else None,
            mixed_scores=mixed,
            anchors=anchors,
            unfit=unfit_to_bridge(self._steps, self._suite.approved),
            command=self._command if crosses else "",  # it looks through every run, and a gate pairs thousands
            moved_ruler=self._other_prices(metric)
            or (self._moved_ruler(metric, crosses) if self._reads_outputs else None),
        )

    def _other_prices(self, metric: str) -> str | None:
        """Where neither run could be costed again."""
        models = priced_apart(self.baseline.run.prices, self.candidate.run.prices)
        if not (models and self.contracts.new.metrics[metric].measures == "cost"):
            return None
        return f"the price of {some(models)} has changed. Compare the runs where the store has the outputs of one."

    def _moved_ruler(self, metric: str, crosses: bool) -> str | None:
        """A derived metric has moved if a grader beneath it has."""
        graders = self.contracts.new.metrics[metric].graders
        for name in graders.keys() - self._moved.keys():
            self._moved[name] = self._moved_grader(name, crosses or name in self.contracts.drift)
        return next(filter(None, map(self._moved.get, graders)), None)

    def _moved_grader(self, metric: str, crosses: bool) -> str | None:
        new, grader = self.candidate, self.contracts.new.spec.graders[metric]
        if not grader.can_drift or new.contract.masked:
            return None
        for old in (None if metric in self.contracts.drift else self.baseline, self.restated if crosses else None):
            if old is None or not all(self._suite.store.has(RunHead, one.run.suite, one.run.id) for one in (old, new)):
                continue
            diff = self._suite.diff(old.contract, new.contract)
            if diff.metrics.get(metric) in old.contract.spec.graders and (
                evidence := moved_ruler(diff, metric, _answers(old, diff.metrics[metric]), _answers(new, metric))
            ):
                if grader.scored_by == "log":
                    return f"{evidence}. Score both runs with the same scorer, and import them again."
                return f"{evidence}. Grade both again with `run --reuse`; a baseline must then be blessed again."
        return None

    def count_replies(self, rows: Sequence[CompareRow]) -> None:
        """Give each row the two sides' counts of replies that were cut off, refused or unreadable."""
        metrics, whole = self.contracts.diff.metrics, self.candidate.run.whole and self.baseline.run.whole
        old, new = ({(row.metric, row.slice): row for row in side.rows} for side in (self.baseline, self.candidate))
        restated = any(row.label == "restated" for row in rows) and self.restated
        again = {(row.metric, row.slice): row for row in restated.run.rows} if restated else {}
        for row in rows:
            key = row.metric, row.slice
            before = again.get(key) if row.label == "restated" else old.get((metrics.get(row.metric, ""), row.slice))
            row.order_dependent = getattr(new.get(key), "order_dependent", None)
            for field in REPLY_COUNTS:
                setattr(row, field, getattr(new.get(key), field, None))
                setattr(row, f"baseline_{field}", getattr(before, field, None) if whole else None)

    def result(self, most_flips: int, mean_changes: Mapping[str, Floats] = {}) -> CompareResult:
        diff = self.contracts.diff
        comparisons = self.comparisons
        flips, flip_count = listed_flips(comparisons, most_flips, self.outputs, mean_changes)
        old, new = self.baseline, self.candidate
        self.count_replies(rows := [row for comparison in comparisons for row in comparison.rows])
        drift = self.contracts.drift | {one.metric: MOVED for one in comparisons if one.moved_ruler}
        differs = [
            Differs(what="dataset", detail=", ".join(dataset_changes(diff))),
            Differs(
                what="grader",
                detail=", ".join(grader_changes(diff) + [f"'{name}': {how}" for name, how in drift.items()]),
            ),
            Differs(
                what="system",
                detail=edited_system(old.run.system, new.run.system, differences(old.draw.parts, new.draw.parts)),
            ),
        ]
        return CompareResult(
            suite=self._suite.name,
            baseline=side(old),
            candidate=side(new),
            differs=[entry for entry in differs if entry.detail],
            rows=rows,
            flips=flips,
            flip_count=flip_count,
            lower_is_better=[name for name, metric in diff.new.metrics.items() if metric.better == "lower"],
            ranges=diff.new.ranges,
            units=diff.new.units,
            unknown=unknowns(diff.old.spec.graders, diff.new.spec.graders),
        )

    def outputs(self, comparison: Comparison, places: Indices) -> tuple[Explained, Explained]:
        diff, metric = self.contracts.diff, comparison.metric
        later = _explained(self.candidate, metric, places)
        if comparison.restated and self.restated:
            return _explained(self.restated, metric, places), later
        old_places = diff.old_core[np.searchsorted(diff.new_core, places)]
        return _explained(self.baseline, diff.metrics[metric], old_places), later


def _answers(loaded: LoadedRun, metric: str) -> ScoredOutputs:
    def outputs() -> pa.Array:
        values = pc.if_else(loaded.outputs.status == SCORED, loaded.outputs.value, pa.scalar(None, cells.TEXT))
        return loaded.contract.spec.graders[metric].graded_part(values)

    return ScoredOutputs(loaded.slot_scores[metric], outputs)


def side(loaded: LoadedRun) -> Side:
    manifest = loaded.contract.manifest
    return Side(run=loaded.run.id, version=manifest.version, digest=manifest.digest, system=loaded.run.system)


def _explained(loaded: LoadedRun, metric: str, places: Indices) -> Explained:
    if not loaded.is_stored:
        return [(output, None) for output in (_outputs(loaded, places) if loaded.has_outputs else [None] * len(places))]
    repeats = loaded.contract.spec.runner.repeats
    reasons = loaded.grades[metric].reason.take(slots_of(places, repeats)).to_pylist()
    distinct = (dict.fromkeys(filter(None, reasons[at : at + repeats])) for at in range(0, len(reasons), repeats))
    return list(zip(_outputs(loaded, places), ("\n".join(each) or None for each in distinct), strict=True))


def _outputs(loaded: LoadedRun, places: Indices) -> list[Any]:
    """Each case's output, or its list of outputs where there are repeats. A failure shows as `{"error": …}`."""
    repeats = loaded.contract.spec.runner.repeats
    outputs = loaded.outputs.take(slots_of(places, repeats))
    values = list(map(without_scores, cells.decode(outputs.value.fill_null(cells.NULL))))
    for slot in np.flatnonzero(outputs.status != SCORED):
        values[slot] = {"error": outputs.reason[slot].as_py()}
    return values if repeats == 1 else [values[start : start + repeats] for start in range(0, len(values), repeats)]


MOST_FLIPS = 1000
