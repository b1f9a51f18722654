"""Reports to Dagster, once and in order, the work that was done outside it, such as on the command line."""

import datetime
import time
from collections.abc import Callable, Iterator
from functools import partial

import dagster as dg
import msgspec

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.record_format import timestamp
from eval_pipeline.core.contracts.contract import Manifest
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun
from eval_pipeline.core.store.records import NIGHT_DRAW, Bridge, Night, Record, Run
from eval_pipeline.orchestration import internals, metadata, outcomes
from eval_pipeline.orchestration.events import Outcome
from eval_pipeline.orchestration.instance import UNDER_WAY
from eval_pipeline.orchestration.keys import bridge_ends, run_key
from eval_pipeline.orchestration.layout import Layout
from eval_pipeline.orchestration.nightly import show_night

_KINDS: tuple[type[Record], ...] = (Run, Bridge, Night)


def settled_before(instance: dg.DagsterInstance) -> str:
    """A record newer than this may be the work of a run that has yet to report it itself."""
    starts = [record.create_timestamp for record in instance.get_run_records(UNDER_WAY)]
    return timestamp(min(starts, default=datetime.datetime.now(datetime.UTC)))


def catch_up(instance: dg.DagsterInstance, layout: Layout, before: str, deadline: float) -> bool:
    """Report the snapshots, the unseen records that are older than `before`, and then what rests on those.

    Returns whether nothing is left.
    """
    suite, store = layout.suite, layout.suite.store
    stored = {record_id: kind for kind in _KINDS for record_id in store.ids(kind, suite.name)}
    seen = internals.seen(instance, list(stored))
    unseen = [store.get(kind, suite.name, name) for name, kind in stored.items() if name not in seen]
    settled = [record for record in unseen if record.created_at < before]
    nights = store.all(Night, suite.name) if settled else []
    of_nights = {row.run for night in nights for row in night.result.rows}
    timed = [(m.created_at, partial(outcomes.of_snapshot(layout, m).refresh, instance)) for m in layout.snapshots]
    timed += [(record.created_at, partial(_show, instance, layout, record, of_nights)) for record in settled]
    steps: list[Callable[[], None]] = [step for _, step in sorted(timed, key=lambda entry: entry[0])]
    if is_all := len(settled) == len(unseen):
        history = History(suite)
        steps += [partial(_share_runs, instance, history, manifest) for manifest in layout.versions]
        steps.append(partial(_fill_needless_bridges, instance, layout))
        steps += [partial(_refresh, instance, of_release, instance, suite, r, n) for n, r in layout.releases.items()]
        steps += [partial(_refresh, instance, outcomes.of_leaderboard, history, m) for m in layout.versions]
    if layout.nightly:
        steps.append(partial(outcomes.of_active(suite).refresh, instance))
    for step in steps:
        if time.monotonic() > deadline:
            return False
        try:
            step()
        except EvalError:
            if not suite.damaged:  # or else its snapshot shows why, and this is tried again once that is restored
                raise
    return is_all


def _refresh(instance: dg.DagsterInstance, make: Callable[..., Outcome], *arguments: object) -> None:
    make(*arguments).refresh(instance)


def _share_runs(instance: dg.DagsterInstance, history: History, manifest: Manifest) -> None:
    """Fill a version's empty partitions with the runs under other versions that have its fingerprint."""
    suite, contract = history.suite, history.suite.look_back(manifest.digest)
    shared = {run.system for run in history.under(contract) if run.digest != manifest.digest}
    for system in sorted(shared - internals.filled_partitions(instance, run_key(suite.name, manifest.version))):
        latest = history.latest(contract, system)
        if latest and not (latest.unscored or latest.draw.startswith(NIGHT_DRAW)):
            loaded = LoadedRun(suite, contract, suite.store.get(Run, suite.name, latest.id))
            outcomes.of_shared_run(loaded, manifest).from_outside(instance)


def _fill_needless_bridges(instance: dg.DagsterInstance, layout: Layout) -> None:
    """No backfill bridges two versions that have one fingerprint, so that asset would otherwise stay empty."""
    fingerprints = {manifest.version: manifest.fingerprint for manifest in layout.versions}
    for key, manifest in layout.bridges.items():
        if manifest.fingerprint == fingerprints[str(manifest.parent)]:
            old, new = (internals.filled_partitions(instance, end) for end in bridge_ends(manifest))
            for system in sorted((old & new) - internals.filled_partitions(instance, key)):
                outcomes.of_needless_bridge(manifest, system).from_outside(instance)


def of_bridge(instance: dg.DagsterInstance, suite: Suite, result: BridgeResult) -> Iterator[Outcome]:
    """An outcome for each anchor. Its two runs are reported first, or they would appear after the bridge."""
    for anchor in result.anchors:
        runs = [suite.store.get(Run, suite.name, name) for name in (anchor.old_run, anchor.new_run)]
        links = {
            f"scores under {run.version}": _link_to(instance, LoadedRun(suite, suite.look_back(run.digest), run))
            for run in runs
            if not run.unscored
        }
        yield outcomes.of_anchor(result, anchor, links)


def of_release(instance: dg.DagsterInstance, suite: Suite, release: Release, name: str) -> Outcome:
    """It links to the very runs that it cites, whatever has filled their partitions since."""
    cited = {"candidate": release.candidate} | ({"baseline": release.baseline.measured} if release.baseline else {})
    links = {role: _link_to(instance, BaselineRun(suite, measured)) for role, measured in cited.items()}
    return outcomes.of_release(suite, release, name, links)


def _link_to(instance: dg.DagsterInstance, loaded: LoadedRun) -> str:
    """The address of a run's materialisation. It is reported now if it has none, as a night's or another store's."""
    run, key = loaded.run, run_key(loaded.run.suite, loaded.run.version)
    if not (shown_at := internals.materialized_at(instance, key, run.system, run.id)):
        outcomes.of_stored_run(loaded).from_outside(instance)
        internals.mark_seen(instance, run.id)
        shown_at = internals.materialized_at(instance, key, run.system, run.id)
    return metadata.event_link(key, shown_at)


def _show(instance: dg.DagsterInstance, layout: Layout, record: Record, of_nights: set[str]) -> None:
    suite, digests = layout.suite, {manifest.digest for manifest in layout.versions}
    bridged = {(manifest.parent_digest, manifest.digest) for manifest in layout.bridges.values()}
    if isinstance(record, Run) and record.whole and not record.follows and record.digest in digests:
        # A night shows as `nightly`. As a grader run too, it would displace the one that a person made.
        if not (record.draw.startswith(NIGHT_DRAW) or (record.kind == "run" and record.id in of_nights)):
            outcomes.of_stored_run(LoadedRun(suite, suite.look_back(record.digest), record)).from_outside(instance)
    elif isinstance(record, Bridge) and (record.old_digest, record.new_digest) in bridged:
        for outcome in of_bridge(instance, suite, msgspec.convert(record.result, BridgeResult)):
            outcome.from_outside(instance)
    elif isinstance(record, Night) and layout.nightly and record.date >= layout.first_day:
        show_night(instance, layout, record.result)
    internals.mark_seen(instance, record.id)
