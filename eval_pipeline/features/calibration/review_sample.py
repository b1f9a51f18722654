"""The outputs of a run that people can label, the labels that they have, and the random sample to label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError, require_known
from eval_pipeline.core.common.hashing import hash_each, hash_value
from eval_pipeline.core.common.transcripts import transcript_text
from eval_pipeline.core.contracts.contract import DRAFT, Contract
from eval_pipeline.core.contracts.graders import GraderSpec
from eval_pipeline.core.contracts.review_forms import Form, form_of, item_keys
from eval_pipeline.core.graders.kinds.imported import without_scores
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.case_scores import SCORED, Indices, slots_of
from eval_pipeline.core.runs.history import History, suite_of_run
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.store.labels import Label
from eval_pipeline.core.store.records import Run, Sheet


def choose_grader(contract: Contract, name: str | None) -> str:
    """The named grader, or the only one that it could be."""
    graders = contract.spec.graders
    require_known(contract.name, "grader", name, graders)
    subjective = [key for key, grader in graders.items() if grader.scored_by in ("model", "people")]
    likely = [name] if name else subjective or list(graders)
    if len(likely) > 1:
        raise PlainError(f"Which grader? Pass --grader with one of: {', '.join(graders)}.")
    return likely[0]


def output_texts(outputs: pa.Array) -> list[str]:
    """Outputs as a sheet shows them: a conversation step by step, and any other as its text or JSON."""
    pairs = zip(cells.decode(outputs), cells.as_text(outputs).to_pylist(), strict=True)
    return [transcript_text(without_scores(output)) or text for output, text in pairs]


def returned_samples(suite: Suite, form: Form, labels: dict[str, list[Label]]) -> list[tuple[Sheet, set[str]]]:
    """The samples that people have worked on, each with its items. A sheet that never came back is left out."""
    answered, samples = {label.sheet for given in labels.values() for label in given}, []
    for sheet in suite.store.all(Sheet, suite.name):
        if (sheet.form, sheet.purpose) == (form.key, "sample"):
            keys = set(suite.store.texts.read_table(sheet.items, ["item"])["item"].to_pylist())
            if sheet.id in answered or keys <= labels.keys():
                samples.append((sheet, keys))
    return samples


@dataclass
class ReviewSample:
    """A run's outputs under one grader's review form. The contract may be a later one than the run's."""

    loaded: LoadedRun
    contract: Contract
    metric: str

    @property
    def grader(self) -> GraderSpec:
        return self.contract.spec.graders[self.metric]

    @cached_property
    def form(self) -> Form:
        return form_of(self.contract, self.metric)

    @cached_property
    def labels(self) -> dict[str, list[Label]]:
        return self.loaded.suite.store.labels(self.contract.suite, self.form.key).by_item()

    def items(self, chosen: Indices) -> pa.Table:
        """A row for each output of these cases of the run, if the contract has the case with the same input."""
        run_cases, cases = self.loaded.contract.cases, self.contract.cases
        repeats = self.loaded.contract.spec.runner.repeats
        slots = slots_of(chosen, repeats)
        slots = slots[self.loaded.outputs.status[slots] == SCORED]
        places = cells.positions(run_cases.id.take(slots // repeats), cases.id)
        same_input = pc.equal(
            self.loaded.contract.output_keys.take(slots // repeats),
            self.contract.output_keys.take(np.maximum(places, 0)),
        )
        slots, places = (column[(places >= 0) & cells.mask(same_input)] for column in (slots, places))
        outputs = self.loaded.outputs.value.take(slots)
        keys = item_keys(self.grader, cases, places, outputs)
        return pa.table(
            {"item": keys, "case_id": cases.id.take(places), "output": outputs, "place": places, "slot": slots}
        )

    def sampled(self, *, of_core: bool = False) -> Indices:
        """The run's cases that were drawn at random. Unless `of_core`, only samples from all cases count."""
        suite, draw = self.loaded.suite, self.loaded.run.draw
        sheets = [sheet for sheet, _ in returned_samples(suite, self.form, self.labels) if sheet.draw == draw]
        if not of_core:
            sheets = list(filter(self._had_every_case, sheets))
        elif not sheets:  # still out with people, which a bridge should show
            sheets = [s for s in suite.store.all(Sheet, suite.name) if (s.draw, s.form) == (draw, self.form.key)]
        ids = cells.texts([case for sheet in sheets for case in sheet.sample])
        places = cells.positions(ids, self.loaded.contract.cases.id)
        return np.unique(places[places >= 0])

    def _had_every_case(self, sheet: Sheet) -> bool:
        suite, run = self.loaded.suite, self.loaded.run
        if sheet.run == run.id:
            return True
        source = suite.store.get(Run, suite.name, sheet.run)
        if not source.whole or source.fingerprint == run.fingerprint or source.version == DRAFT:
            return source.whole and source.fingerprint == run.fingerprint
        diff = suite.diff(suite.by_run(source), self.loaded.contract)
        return not (len(diff.added) or diff.needs_new_output.any())

    def draw(self, among: Indices, drawn: Indices, size: int) -> Indices:
        """Extend the sample `drawn` to `size` cases, taking every n-th in order of slices and verdict.

        Each stratum gets its share and each case the same chance, so no figure from the sample needs reweighting.
        """
        cases, drawn = self.contract.cases, np.intersect1d(drawn, among)
        rest, more = np.setdiff1d(among, drawn), size - len(drawn)
        if more <= 0 or more >= len(rest):
            return drawn if more <= 0 else among
        lots = hash_each(cells.join(f"{self.loaded.run.draw} {len(drawn)} ", cases.id.take(rest)))
        verdict = np.round(np.nan_to_num(self.loaded.scores(self.metric).values[rest], nan=np.inf), 1)
        strata = pa.table({"slices": cases.slices.take(rest), "verdict": verdict, "lot": lots})
        order = np.asarray(pc.sort_indices(strata, [(name, "ascending") for name in strata.column_names]), np.int64)
        # The start must not depend on the lot of any one case, which also decides its place in the order.
        start = int(hash_value([self.loaded.run.draw, len(drawn)])[:8], 16) / 16**8
        return np.union1d(drawn, rest[order[((np.arange(more) + start) * len(rest) / more).astype(np.int64)]])


def open_run(run: str, grader: str | None, project: Where) -> tuple[History, ReviewSample]:
    history = History(suite_of_run(Project.find(project), run))
    loaded = history.find(run).require_stored()
    history.suite.require_readable(loaded.contract)
    return history, ReviewSample(loaded, loaded.contract, choose_grader(loaded.contract, grader))
