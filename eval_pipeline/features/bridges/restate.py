"""Scoring the outputs of earlier runs again, under a later contract."""

from collections.abc import Collection, Sequence

from eval_pipeline.core.common.errors import PlainError, suggest
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.results.bridges import Origin, RestateResult
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.scoring import RunRecorder, run_result
from eval_pipeline.core.store.records import NIGHT_DRAW, Draw
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.features.bridges.bridge import gap_notes, score_under_both


def draws_to_restate(
    scoring: RunRecorder, contract: Contract, wanted: Sequence[str], elsewhere: Collection[str] = ()
) -> list[tuple[Contract, Source]]:
    """Each draw, with the contract that it was first scored under. `wanted` keeps only these names or run ids, of
    which those that are restated `elsewhere` need have no run here."""
    suite = scoring.suite
    manifests = {manifest.digest: manifest for manifest in suite.versions}
    digests, digest = list(manifests), contract.manifest.digest
    earlier = digests[: digests.index(digest)] if digest in manifests else digests
    runs = [
        run
        for run in scoring.history.runs
        if run.whole
        and (run.digest in earlier or (run.digest == digest and not scoring.judged_as_today(contract, run)))
    ]
    for name in wanted:
        if name not in elsewhere and not any(name in (run.system, run.id) for run in runs):
            known = sorted({run.system for run in runs})
            raise PlainError(f"No version before {contract.name} has a whole run of '{name}'. {suggest(name, known)}")
    first = {(r.draw, r.system): r for r in reversed(runs) if not wanted or {r.system, r.id} & set(wanted)}
    draws, plan = Draws(scoring.history, scoring.vouched_by), []
    for run in sorted(first.values(), key=lambda run: run.created_at):
        origin = contract if run.digest == digest else suite.load(manifests[run.digest])
        plan.append((origin, draws.earlier(run.system, suite.store.get(Draw, run.suite, run.draw), origin)))
    return plan


def restate_draws(scoring: RunRecorder, contract: Contract, plan: list[tuple[Contract, Source]]) -> RestateResult:
    scoring.check_and_save_draws([contract], lambda: [source for _, source in plan])
    results, origins, notes = [], [], []
    for origin, source in plan:
        _, restated, _ = score_under_both(scoring, source, origin, contract)
        results.append(run_result(restated, [], []))
        draw, nightly = source.draw, source.draw.id.startswith(NIGHT_DRAW)
        origins.append(Origin(run=restated.run.id, drawn_at=draw.created_at, version=origin.version, nightly=nightly))
        notes += gap_notes(source, restated)
    return RestateResult(
        **scoring.spending(),
        suite=contract.suite,
        version=contract.version,
        runs=results,
        origins=origins,
        unfinished=scoring.unfinished,
        notes=notes if plan else [f"No version before {contract.version} has a whole run."],
    )
