"""The `bless` verb, which names the baseline and measures its noise."""

from msgspec.structs import replace

from eval_pipeline.core.common.errors import PlainError, PlainUnfinishedError, counted
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.project.committed_outputs import record_outputs
from eval_pipeline.core.project.decisions import Baseline
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.render.glossary import MEANINGS
from eval_pipeline.core.render.numbers import calls_planned
from eval_pipeline.core.results.releases import BlessResult
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.history import History, suite_of_run
from eval_pipeline.core.runs.loaded_run import CountedDraw, LoadedRun
from eval_pipeline.core.runs.redraws import can_redraw, scores_drawn
from eval_pipeline.core.runs.run_to_gate import current_run
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.kinds.in_process import function_of
from eval_pipeline.core.systems.kinds.registry import kind_of
from eval_pipeline.features.releases.baseline_outputs import outputs_to_commit
from eval_pipeline.features.releases.baselines import (
    Consent,
    commit_run,
    draw_baseline,
    planned_draws,
    require_approved_run,
    require_consent,
    system_errors,
)
from eval_pipeline.features.releases.gate_draws import provably_differ


def bless(
    run: str,
    *,
    reason: str,
    name: str | None = None,
    provisional: bool = False,
    draws: int | None = None,
    with_outputs: bool = False,
    max_cost: float | None = None,
    max_calls: int | None = None,
    by: str | None = None,
    yes: Consent = False,
    project: Where = None,
) -> BlessResult:
    """Name a run as the baseline.

    Under the claim `suite` its system is drawn again to measure its noise, or `draws` times in all under either.
    `yes` allows those calls, and accepts a run in which the system failed on some cases. `with_outputs` commits
    the outputs too, so that a clone can grade them again.
    """
    suite = suite_of_run(Project.find(project), run)
    loaded, person = current_run(History(suite), run), suite.project.person(by)
    contract, record = loaded.contract, loaded.run
    if not reason.strip():
        raise PlainError("--reason is empty. Say why this run is the one to beat.")
    if draws is not None and not 1 <= draws <= 256:
        raise PlainError(f"--draws is {draws}. Give 1 to 256.")
    require_approved_run(loaded, "be the baseline")
    if not record.whole:
        raise PlainError(f"{record.id} covers only part of the suite, and a baseline must cover it all. Run the whole.")
    if record.unscored:
        raise PlainError(
            f"{record.id} has {counted(record.unscored, 'unscored case')}, and a broken baseline would pass "
            "everything. Fix the cause and run it again."
        )
    if with_outputs:
        outputs_to_commit(suite, contract, [loaded.require_stored().draw])  # refused before any call
    if errors := system_errors(record):
        require_consent(yes, f"The system failed on {counted(errors, 'case')} of {record.id}, which lowers the bar.")
    notes, deciding = [], loaded
    if len(suite.activation_heads) < 2 and contract.manifest.fingerprint != suite.active.fingerprint:
        later = max(contract.manifest, suite.active, key=suite.versions.index)
        notes.append(
            f"The active version is {suite.active.version}. To gate against this baseline, run: "
            f"eval-pipeline activate {suite.name}@{later.version}"
        )
    elif len(suite.activation_heads) < 2:  # the same contract, whose claim may have changed since the run
        deciding = LoadedRun(suite, suite.load(suite.active), record)
    further = _measure_noise(deciding, draws, yes, CallSettings(max_cost, max_calls, False, by))
    notes += _require_sound_draws(deciding, further, yes)
    outputs = outputs_to_commit(suite, contract, [one.draw for one in (loaded, *further)]) if with_outputs else None
    with suite.deciding():
        measured = commit_run(loaded, [CountedDraw(drawn.run.id, scores_drawn(drawn)) for drawn in further])
        if outputs is not None:
            measured.outputs = record_outputs(suite, outputs)
        new = Baseline(
            **suite.decision_fields(contract, person),
            supersedes=[decision.id for decision in suite.baseline_heads],
            name=(name or "").strip() or record.system,
            reason=reason.strip(),
            provisional=provisional,
            window=(record.drawn_at, record.created_at),
            measured=measured,
        )
        repeated = _repeated_baseline(suite, new)
        baseline = repeated or suite.decisions.record(new)
    if repeated:
        notes.append("This is the baseline already, for the same reason. Nothing new was recorded.")
    return BlessResult(
        id=baseline.id,
        path=shown(suite.decisions.folder),
        suite=suite.name,
        version=baseline.version,
        digest=baseline.digest,
        name=baseline.name,
        run=record.id,
        system=record.system,
        fingerprint=record.fingerprint,
        commit=loaded.draw.commit,
        window=baseline.window,
        provisional=provisional,
        draws=1 + len(further),
        with_outputs=with_outputs,
        rows=record.rows,
        ranges=contract.ranges,
        units=contract.units,
        notes=notes,
    )


def _measure_noise(first: LoadedRun, draws: int | None, yes: Consent, settings: CallSettings) -> list[LoadedRun]:
    """Asking for a number of draws is consent to their calls."""
    suite, contract, run = first.suite, first.contract, first.run
    plan = planned_draws(contract, draws) if can_redraw(contract, first.draw) else []
    if not plan:
        return []
    trial = RunRecorder.of(suite, contract, settings, dry=True)
    source = _source(trial, first)
    trial.check_and_save_draws([contract], lambda: [source])
    draw_baseline(trial, contract, source, run, plan)
    if (calls := trial.runner.meter.calls).paid and draws is None:
        require_consent(
            yes,
            f"The claim `suite` needs the baseline's noise. Measuring it takes {counted(len(plan), 'more draw')} of "
            f"'{run.system}' as it is now, which would make {calls_planned(calls)}. A draw is {MEANINGS['draw']}. "
            "--draws N sets how many there are in all.",
        )
    recorder = RunRecorder.of(suite, contract, settings, dry=False)
    further = draw_baseline(recorder, contract, source, run, plan)
    if unfinished := [loaded.run for loaded in further if loaded.run.unscored]:
        why = " ".join(recorder.runner.meter.stops) or f"{unfinished[0].problems[0].reason}."
        raise PlainUnfinishedError(
            f"Nothing was blessed: a further draw, {unfinished[0].id}, has unscored cases. {why} Finished work is "
            "kept, and the same command continues it."
        )
    scores = [scores_drawn(loaded) for loaded in further]
    if any(provably_differ(contract, [scores_drawn(first)], scores)):
        raise PlainError(
            f"'{run.system}' now scores clearly otherwise than in {run.id}, so it is no longer the system that made "
            "that run. Run it again and bless the new run, or bless this one alone with --draws 1."
        )
    return further


def _require_sound_draws(first: LoadedRun, further: list[LoadedRun], yes: Consent) -> list[str]:
    """A draw in which the system broke down would lower the bar, and the mean of many draws can hide it."""
    errors = [system_errors(loaded.run) for loaded in further]
    if not any(errors):
        return []
    worst, contract = further[errors.index(max(errors))], first.contract
    if provably_differ(contract, [scores_drawn(worst)], [scores_drawn(first)])[0]:
        raise PlainError(
            f"Nothing was blessed: the system failed on {counted(max(errors), 'case')} of a further draw, "
            f"{worst.run.id}, which would lower the bar. Fix the cause, run it again and bless the new run."
        )
    if system_errors(first.run):  # which has been accepted already
        return []
    warning = f"The system failed {counted(sum(errors), 'time')} in the further draws, which lowers the bar."
    require_consent(yes, warning)
    return [warning]


def _source(recorder: RunRecorder, first: LoadedRun) -> Source:
    """Today's system, if its files are those that made the run. The new draws' scores must then bear that out."""
    name, suite = first.run.system, first.suite
    if kind_of(first.draw).is_in_process:
        return Source(name, first.draw, function_of(first.draw))
    system = suite.systems.get(name) if name in suite.systems.specs else None
    if system is None or not Draws(recorder.history).is_same(system, first.draw, first.contract):
        raise PlainError(
            f"The system that made {first.run.id} has changed or is gone, so its noise cannot be measured. Run it "
            "again and bless the new run, or bless this one alone with --draws 1."
        )
    return Source(name, first.draw, system)


def _repeated_baseline(suite: Suite, new: Baseline) -> Baseline | None:
    """The current baseline, if blessing `new` would only repeat it."""
    head = suite.baseline_heads[0] if len(suite.baseline_heads) == 1 else None
    if not isinstance(head, Baseline):
        return None
    return head if replace(new, id=head.id, at=head.at, supersedes=head.supersedes) == head else None
