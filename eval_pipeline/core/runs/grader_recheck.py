"""Checking that a Python grader still gives its stored scores, before new ones are compared with them."""

import numpy as np

from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.graders.kinds.python import CachedFunction
from eval_pipeline.core.results.case_scores import SCORED
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.store.records import RunHead

_MOST_CONSIDERED = 5_000  # outputs that the sample is drawn from


def recheck(history: History, function: CachedFunction, contract: Contract, metric: str, *, dry: bool) -> None:
    """Grade some stored outputs again: the baseline's, on which the gate rests, or else the latest run's."""
    suite, grader_hash = history.suite, contract.grader_hash(metric)
    # The grader's name in each version that has it, by fingerprint.
    names = {
        manifest.fingerprint: name
        for manifest in (*suite.versions, contract.manifest)
        for name, entry in manifest.graders.items()
        if entry.hash == grader_hash
    }

    def behaviour(run: RunHead) -> str | None:
        return next(iter(run.judge_models.get(names[run.fingerprint], ())), None)

    baselines = [baseline.measured.run for baseline in suite.baselines if baseline.measured.run.fingerprint in names]
    for run in baselines:
        packages = run.grader_packages.get(names[run.fingerprint], {})
        function.add_baseline(behaviour(run), packages)
    if dry:
        return
    present, blessed = function.choose_behaviour(contract.cases), {run.draw for run in baselines}
    runs = [run for run in history.runs if run.fingerprint in names and behaviour(run) == present]
    if not runs:
        return
    head = max(runs, key=lambda run: (run.draw in blessed, run.whole, run.order))
    if head.fingerprint != contract.manifest.fingerprint:
        contract = suite.look_back(next(one.digest for one in suite.versions if one.fingerprint == head.fingerprint))
    loaded = history.load(head, contract)
    slots = np.flatnonzero(loaded.outputs.status == SCORED)
    slots = np.sort(np.random.default_rng(len(history.runs)).permutation(slots)[:_MOST_CONSIDERED])
    outputs = loaded.outputs.take(slots)
    function.recheck(loaded.contract.cases, slots // loaded.contract.spec.runner.repeats, outputs.value, outputs.repeat)
