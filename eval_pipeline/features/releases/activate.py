"""`activate`: making a version the default, with the evidence that its class needs and the baseline carried over."""

from typing import Literal

from eval_pipeline.core.common.errors import PlainError, PlainUnfinishedError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.project.approval import class_of, evidence_needed, steps_between
from eval_pipeline.core.project.decisions import Activation, Approval, Baseline, Break
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.render.numbers import calls_planned
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.releases import ActivateResult
from eval_pipeline.core.runs.carried_run import carried_summary
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.outdated_graders import gradable, usable_anchors
from eval_pipeline.core.runs.scoring import CallSettings, RunRecorder
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.features.bridges.bridge import default_anchors, pin_anchors, run_bridge, score_under_both
from eval_pipeline.features.releases.abridge import new_activation
from eval_pipeline.features.releases.baselines import (
    Consent,
    require_consent,
)
from eval_pipeline.features.releases.carry_over import CarryOver, complete_baseline
from eval_pipeline.features.releases.grader_acceptance import exceptions_in_use, require_calibration, unchecked_judges


def activate(
    version: str,
    *,
    break_reason: str | None = None,
    accept_undecided: str | None = None,
    yes: Consent = False,
    max_cost: float | None = None,
    max_calls: int | None = None,
    same_system: bool = False,
    by: str | None = None,
    project: Where = None,
) -> ActivateResult:
    """Make a snapshot the default. `break_reason` ends the baseline instead of restating it; `yes` allows calls.

    Where the baseline's outputs are not at hand, its scores are carried over. Activating the version again where they
    are restates it.

    `accept_undecided` is the reason for an exception for each changed grader that people's labels leave undecided.
    """
    suite = Project.find(project).suite(version)
    if "@" not in version:
        newest = suite.versions[-1].version if suite.versions else "V"
        raise PlainError(f"Name the version to activate, such as {suite.name}@{newest}.")
    require_reasons(break_reason, accept_undecided)
    target = suite.contract(version)
    suite.require_approved(target, "be activated")
    heads = suite.activation_heads
    current = suite.by_digest(heads[-1].digest) if heads else suite.load(suite.versions[0])
    steps = steps_between(suite.versions, current.manifest, target.manifest)
    needed = evidence_needed(steps, current.spec, target.spec)
    baseline = suite.baseline
    if baseline:  # where two branches each carried it over, one may have brought it here already
        baseline = next((head for head in suite.baselines if head.digest == target.manifest.digest), baseline)
    origin = suite.by_digest(baseline.digest) if baseline else current
    differs = origin.manifest.fingerprint != target.manifest.fingerprint
    carried = baseline if differs and not break_reason else None
    outcome: Literal["none", "unchanged", "restated", "break"]
    outcome = "none" if not baseline else "break" if break_reason else "restated" if carried else "unchanged"
    result = ActivateResult(
        suite=suite.name,
        version=target.version,
        digest=target.manifest.digest,
        previous=current.version,
        change_class=class_of(steps),
        evidence=needed,
        baseline=outcome,
        bridge=None,
        rerun=[],
        path=None,
    )
    settings = CallSettings(max_cost, max_calls, same_system, by)
    if current is target and len(heads) < 2 and outcome in ("none", "unchanged"):
        return _complete(suite, result, yes, settings) if baseline and baseline.carried else result

    person = suite.project.person(by)
    carry = CarryOver(suite, carried, target) if carried else None
    start = carry.old if carry else current
    result.calibrations = require_calibration(suite, current, target, yes, settings, accept_undecided)
    result.exceptions = exceptions_in_use(suite, target, result.calibrations)
    result.uncalibrated = unchecked_judges(current, target, result.calibrations)
    if carry:
        result.bridge = _restate(carry, yes, settings, needs_restating=needed == "restated")
        result.notes = [] if result.bridge else carry.notes
    elif needed == "bridge" and start is not target:
        result.bridge = _bridge(suite, start, target, None, yes, settings)
    history = History(suite)
    approvals = [a.id for a in suite.decisions.all(Approval) if a.digest in {step.digest for step in steps}]
    with suite.deciding():
        # The baseline goes first: a crash between the two leaves the old version active, and the same command finishes.
        holds: Baseline | Break | None = baseline
        cited, earlier = suite.decision_fields(target, person), [decision.id for decision in suite.baseline_heads]
        if carry:
            holds = carry.record(person)
            result.baseline = "carried" if holds.carried or not result.bridge else "restated"
        elif baseline and break_reason:
            holds = suite.decisions.record(Break(**cited, supersedes=earlier, reason=break_reason.strip()))
        activation = Activation(
            **cited,
            supersedes=[head.id for head in heads],
            previous=current.version,
            change_class=result.change_class,
            evidence=needed,
            approvals=approvals,
            baseline=holds.id if holds else None,
            bridge=result.bridge.bridge if result.bridge else None,
            bridged_from=start.version if result.bridge else None,
            anchors=[anchor.name for anchor in result.bridge.anchors] if result.bridge else [],
            labels=result.bridge.labels if result.bridge else [],
            calibrations=[found.record for found in result.calibrations if found.record],
            exceptions=result.exceptions,
        )
        suite.decisions.record(new_activation(activation))
    result.carried = carried_summary(suite, holds) if isinstance(holds, Baseline) else None
    result.path, result.rerun = shown(suite.decisions.folder), candidates_to_rerun(history, current, target)
    return result


def require_reasons(break_reason: str | None, accept_undecided: str | None) -> None:
    if break_reason is not None and not break_reason.strip():
        raise PlainError("--break is empty. Say why the baseline cannot be carried over.")
    if accept_undecided is not None and not accept_undecided.strip():
        raise PlainError("--accept-undecided is empty. Say why the grader may be used without more labels.")


def _bridge(
    suite: Suite, old: Contract, new: Contract, carry: CarryOver | None, yes: Consent, settings: CallSettings
) -> BridgeResult | None:
    """The bridge, with the baseline's own draw as its first anchor, whose draws `carry` then has restated.

    There is none where no system has ever run, or the baseline's outputs are not at hand.
    """

    def choose(scoring: RunRecorder) -> list[Source]:
        if carry is None:
            return pin_anchors(scoring, default_anchors(scoring.history, old, new), old, new)
        own = carry.source(scoring)
        others = [name for name in usable_anchors(scoring.history, old, new.spec.bridge.anchors) if name != own.name]
        return [own, *pin_anchors(scoring, others, old, new)]

    trial = RunRecorder.of(suite, new, settings, dry=True)
    if carry and not carry.plan(trial):
        return None
    sources = trial.check_and_save_draws(gradable(old, new), lambda: choose(trial))
    if not sources:
        return None
    for source in sources:
        score_under_both(trial, source, old, new)
    calls = trial.runner.meter.calls
    if calls.paid:
        require_consent(yes, f"Activating {new.name} needs a bridge, which would make {calls_planned(calls)}.")
    scoring = RunRecorder.of(suite, new, settings, dry=False)
    sources = scoring.check_and_save_draws(gradable(old, new), lambda: choose(scoring))
    bridge = run_bridge(scoring, old, new, sources)
    if bridge.unfinished or (scoring.unfinished and not carry) or scoring.is_stopped:
        why = " ".join([*scoring.runner.meter.stops, *bridge.notes])
        raise PlainUnfinishedError(
            f"{new.name} is not active yet: its bridge has unscored cases. {why} Fix that, and try again."
        )
    if carry:
        carry.regrade(scoring, sources[0], scoring.history.find(bridge.anchors[0].new_run))
        bridge.notes += carry.notes
    return bridge


def _restate(carry: CarryOver, yes: Consent, settings: CallSettings, *, needs_restating: bool) -> BridgeResult | None:
    """Restate the baseline from its outputs. Without them, check that its scores can be carried over."""
    bridge = None
    if not carry.is_measured_under_new:
        bridge = carry.while_same_system(lambda: _bridge(carry.suite, carry.old, carry.new, carry, yes, settings))
    if not bridge:
        carry.require_scores_to_carry(needs_restating=needs_restating and not carry.is_measured_under_new)
    return bridge


def _complete(suite: Suite, result: ActivateResult, yes: Consent, settings: CallSettings) -> ActivateResult:
    """The version is active, and its baseline was carried over. Restate that, if it can be done here."""
    assert suite.baseline
    recorder = RunRecorder.of(suite, suite.by_digest(result.digest), settings, dry=False)
    decision, result.notes = complete_baseline(suite, recorder, settings, yes)
    result.carried = carried_summary(suite, decision or suite.baseline)
    if decision:
        result.baseline, result.path = "carried" if result.carried else "restated", shown(suite.decisions.folder)
    return result


def candidates_to_rerun(history: History, old: Contract, new: Contract) -> list[str]:
    """The systems that were run under the old contract, other than the baseline, whose draws the new has not seen."""
    if old.manifest.fingerprint == new.manifest.fingerprint:
        return []
    seen = {run.draw for run in history.under(new)} | {head.measured.draw.id for head in history.suite.baselines}
    latest = {run.system: run for run in history.under(old) if run.kind == "run"}
    waiting = [name for name, run in latest.items() if run.draw not in seen]
    return [f"eval-pipeline run {new.name} --system {argument(name)} --reuse" for name in waiting]
