"""What each result means for its asset: its data version, what it depends on, and which checks it passes."""

from dataclasses import replace
from functools import partial

import msgspec

from eval_pipeline.core.common.errors import some
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Manifest
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.bridges import Anchor, BridgeResult
from eval_pipeline.core.results.nightly import NightResult
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.leaderboard import suite_leaderboard
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.runs.scoring import run_result
from eval_pipeline.features.nightly.report import findings
from eval_pipeline.orchestration import metadata
from eval_pipeline.orchestration.events import Outcome
from eval_pipeline.orchestration.keys import (
    active_key,
    bridge_ends,
    bridge_key,
    leaderboard_key,
    nightly_key,
    release_key,
    run_key,
    snapshot_key,
    unreadable_key,
)
from eval_pipeline.orchestration.layout import Layout, cited_partitions


def of_snapshot(layout: Layout, manifest: Manifest) -> Outcome:
    suite, damage = layout.suite, layout.suite.damaged.get(manifest.version)
    approve = f"Run: eval-pipeline approve {suite.name}@{manifest.version}"
    return Outcome(
        manifest.digest,
        snapshot_key(suite.name, manifest.version),
        metadata=partial(metadata.of_snapshot, suite, manifest),
        version=manifest.digest,
        upstream=dict.fromkeys(layout.parent_key(manifest)),
        faults={
            "is_intact": str(damage) if damage else None,
            "is_approved": None if manifest.digest in suite.approved else approve,
        },
        complete=not damage,
        warnings=frozenset({"is_approved"}),
    )


def of_active(suite: Suite) -> Outcome:
    """Its data version never changes: a night keeps the version that it ran under, so no activation outdates it."""
    active = suite.active
    return Outcome(
        active.digest,
        active_key(suite.name),
        metadata=lambda: {"version": active.version},
        version="active",
        upstream={snapshot_key(suite.name, active.version): None},
    )


def of_unreadable(suite: str, fault: str) -> Outcome:
    return Outcome(suite, unreadable_key(suite), faults={"is_intact": fault}, complete=False)


def of_stored_run(loaded: LoadedRun) -> Outcome:
    return of_run(msgspec.structs.replace(run_result(loaded, [], []), rows=loaded.rows))


def of_run(result: RunResult) -> Outcome:
    gaps = [
        f"{problem.count:,} unscored: {problem.reason}"
        for problem in result.problems
        if problem.status != "system_error"
    ]
    fault = " ".join([*result.stopped, *gaps[:3]]) if result.exit_code else None
    return Outcome(
        result.run,
        run_key(result.suite, result.version),
        result.system,
        partial(metadata.of_run, result),
        # Not of the draw: a bridge or a release pins its runs, so a newer one does not put it out of date.
        hash_value([result.digest, result.system]),
        {snapshot_key(result.suite, result.version): None},
        {"is_fully_scored": fault and f"{result.system}: {fault}"},
        complete=not result.exit_code,
    )


def of_shared_run(loaded: LoadedRun, manifest: Manifest) -> Outcome:
    """A run as it counts for another version with the same fingerprint."""
    return replace(
        of_stored_run(loaded),
        key=run_key(manifest.suite, manifest.version),
        version=hash_value([manifest.digest, loaded.run.system]),
        upstream={snapshot_key(manifest.suite, manifest.version): None},
    )


def of_leaderboard(history: History, manifest: Manifest) -> Outcome:
    suite, contract = history.suite, history.suite.look_back(manifest.digest)
    ranked = [history.latest(contract, system) for system in sorted({run.system for run in history.under(contract)})]
    record = hash_value([[run and run.id for run in ranked], [baseline.id for baseline in suite.baselines]])
    return Outcome(
        record,
        leaderboard_key(suite.name, manifest.version),
        metadata=lambda: metadata.of_leaderboard(suite_leaderboard(history, contract)),
        version=record,
        upstream={run_key(suite.name, manifest.version): None},
        complete=bool(ranked),
    )


def of_anchor(bridge: BridgeResult, anchor: Anchor, links: dict[str, str]) -> Outcome:
    """One partition of a bridge."""
    rows = [row for row in bridge.rows if row.anchor == anchor.name]
    refused = [
        f"{row.metric}: {row.reason}" for row in bridge.labels if (row.slice, row.label) == (ALL, "not_comparable")
    ]
    return Outcome(
        bridge.bridge,
        bridge_key(bridge.suite, bridge.old_version, bridge.new_version),
        anchor.name,
        partial(metadata.of_bridge, msgspec.structs.replace(bridge, anchors=[anchor], rows=rows), links),
        hash_value([bridge.old_digest, bridge.new_digest, anchor.name]),
        {run_key(bridge.suite, version): [anchor.name] for version in (bridge.old_version, bridge.new_version)},
        {"is_comparable": " ".join(refused) or None, "can_start": None},
        complete=not bridge.unfinished,
    )


def of_needless_bridge(manifest: Manifest, system: str) -> Outcome:
    """One partition of the bridge to a version that has its parent's fingerprint."""
    return Outcome(
        manifest.digest,
        bridge_key(manifest.suite, str(manifest.parent), manifest.version),
        system,
        lambda: {"note": "Both versions have the same fingerprint, so there is nothing to bridge."},
        hash_value([manifest.parent_digest, manifest.digest, system]),
        {end: [system] for end in bridge_ends(manifest)},
        {"is_comparable": None, "can_start": None},
    )


def of_release(suite: Suite, release: Release, name: str, links: dict[str, str]) -> Outcome:
    rejection = f"{release.by} rejected {release.candidate.run.system}: {release.reason}"
    return Outcome(
        hash_value([release.id, links]),
        release_key(release.suite, name),
        metadata=lambda: metadata.of_release(release, suite.look_back(release.digest), links),
        version=release.id,
        upstream=cited_partitions(suite, release),
        faults={"is_released": rejection if release.decision == "rejected" else None},
    )


def of_night(night: NightResult, earlier: list[NightResult], timezone: str) -> Outcome:
    night_findings = findings(night)
    not_passed = [
        f"{gate.system}: {gate.verdict}{f' ({gate.unscored:,} unscored)' * bool(gate.unscored)}"
        for gate in night.gates
        if gate.verdict != "pass"
    ]
    failed = [text for kind, text in night_findings.items() if kind.startswith("gate")]
    drifted = [text for kind, text in night_findings.items() if kind.startswith("drift")]
    unchecked = [f"The check did not run in full for {some(names)}."] if (names := night.unchecked) else []
    faults = {
        "is_fully_scored": " ".join(night.stopped) or "Some cases are unscored." if night.unfinished else None,
        "passes_gate": " ".join(failed or not_passed)
        or (None if night.gates else "There is no baseline to gate against."),
        "judges_are_steady": " ".join(drifted + unchecked) or None,
    }
    # A judge that was last seen drifting is not cleared by a night on which it could not be checked.
    last_seen = {
        row.metric: row.drifted
        for other in (*earlier, night)
        for row in other.drift
        if row.drifted or row.delta is not None
    }
    alarming = {"passes_gate": failed, "judges_are_steady": drifted or any(map(last_seen.get, night.unchecked))}
    return Outcome(
        night.night,
        nightly_key(night.suite),
        night.date,
        partial(metadata.of_night, night, earlier, timezone),
        hash_value([row.run for row in night.rows]),
        {active_key(night.suite): None},
        faults,
        complete=not night.unfinished,
        warnings=frozenset(check for check, alarm in alarming.items() if not alarm),
    )
