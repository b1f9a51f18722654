"""The one sensor: it keeps Dagster in step with the repository and the store, and alerts on failed and missed runs."""

import datetime
import os
import time
import urllib.request
from dataclasses import dataclass, field
from itertools import islice, takewhile

import dagster as dg
import msgspec

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.project.error_redaction import redacting_errors
from eval_pipeline.core.project.project import Project, Suite
from eval_pipeline.core.store.records import Night
from eval_pipeline.core.store.store import open_files
from eval_pipeline.features.nightly import alerts
from eval_pipeline.features.nightly.alerts import Alert
from eval_pipeline.features.nightly.settings import faults
from eval_pipeline.orchestration import backfills, internals, outcomes
from eval_pipeline.orchestration.catch_up import catch_up, settled_before
from eval_pipeline.orchestration.events import as_eval_error
from eval_pipeline.orchestration.keys import ALERTED_TAG, SUITE_TAG, group_name
from eval_pipeline.orchestration.layout import Layout, signature
from eval_pipeline.orchestration.partitions import update_partitions

WEBSERVER = "EVAL_PIPELINE_DAGSTER_URL"
INTERVAL = 5
_WORK_SECONDS = 25  # Dagster gives up on a tick after a minute; the rest waits for the next
_WATCH_SECONDS = 300
_SETTLE_SECONDS = 4  # for the daemon to notice reloaded definitions, before it is asked to backfill them
_RELOAD = "mutation($name: String!) { reloadRepositoryLocation(repositoryLocationName: $name) { __typename } }"
LOOK_BACK = 7 * 86400
GRACE = 3600  # how late a night may start before it counts as missed
OUR_JOBS = ("bridge_versions", "restate_history")


class _State(msgspec.Struct):
    """What the sensor's cursor remembers of one suite."""

    done: str = ""  # the state of its files when there was last nothing left to do
    watched_at: float = 0
    schedule: str | None = None
    nightly_since: float | None = None  # when that schedule was first seen
    alerts: list[Alert] = []  # why something waits; sent again until it gets through


def sync_sensor(project: Project, loaded: str) -> dg.SensorDefinition:
    """`loaded` is the signature of the repository when its definitions were read."""
    loaded_at = time.monotonic()
    if _store_problem(project):
        loaded = ""  # no suite could be read, so all are loaded again once the store is back

    @dg.sensor(
        name="eval_pipeline",
        asset_selection=dg.AssetSelection.groups(*map(group_name, project.suite_names())),
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Reloads on a new version, shows work done elsewhere, backfills bridges and sends alerts.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        time.sleep(max(0, loaded_at + _SETTLE_SECONDS - time.monotonic()) if os.environ.get(WEBSERVER) else 0)
        if reason := _store_problem(project):
            return dg.SensorResult(skip_reason=reason)
        if signature(project, project.suite_names()) != loaded:
            return dg.SensorResult(skip_reason=_reload(context))
        return tick(context, project)

    return sensor


def tick(context: dg.SensorEvaluationContext, project: Project) -> dg.SensorResult:
    saved = msgspec.json.decode(context.cursor or "{}", type=dict[str, _State])
    states = {name: saved.get(name, _State()) for name in project.suite_names()}
    work = _Tick(context, project, settled_before(context.instance), time.monotonic() + _WORK_SECONDS)
    # The longest unvisited first, so that a slow suite cannot use up every tick.
    for name, state in sorted(states.items(), key=lambda item: item[1].watched_at):
        if time.monotonic() < work.deadline:
            work.visit(name, state)
    waiting = [alert for state in states.values() for alert in state.alerts]
    if os.environ.get(alerts.WEBHOOK):
        failed = _failed_run_alerts(context.instance, list(states))
        alerts.send(project.open_store(), [*work.alerts, *waiting, *failed])
    reason = None if work.requests else " ".join(alert.text for alert in waiting) or "Nothing new."
    return dg.SensorResult(run_requests=work.requests, skip_reason=reason, cursor=msgspec.json.encode(states).decode())


@dataclass
class _Tick:
    context: dg.SensorEvaluationContext
    project: Project
    settled_before: str
    deadline: float
    requests: list[dg.RunRequest] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)

    def visit(self, name: str, state: _State) -> None:
        files, now = _state_of_files(self.project, name), time.time()
        if files == state.done and now - state.watched_at <= _WATCH_SECONDS:
            return
        state.watched_at = now
        try:
            with redacting_errors():
                layout = Layout.of(Suite(self.project, name))
                self._watch_nights(layout, state)
                # What waits may have been fixed in a file that is not watched, such as a system's code.
                if files != state.done or state.alerts:
                    state.done = files if self._sync(layout, state) else ""
        except Exception as raised:  # noqa: BLE001 - whatever is wrong with one suite, the others must go on
            fault = str(as_eval_error(raised))
            if (alert := alerts.of_fault(name, fault)) not in state.alerts:
                self.context.log.warning(fault)
                _report_broken(self.context, name, fault)
            state.done, state.alerts = files, [alert]

    def _watch_nights(self, layout: Layout, state: _State) -> None:
        schedule = f"{layout.nightly.cron} {layout.nightly.timezone}" if layout.nightly else ""
        if state.nightly_since is None or state.schedule not in (None, schedule):
            state.nightly_since = state.watched_at
        state.schedule = schedule
        self.alerts += _night_alerts(self.context.instance, layout, state.nightly_since)

    def _sync(self, layout: Layout, state: _State) -> bool:
        """Add partitions, show new records and request backfills. Returns whether nothing is left to do."""
        suite, instance, loaded = layout.suite, self.context.instance, self.context.repository_def
        if loaded and not all(internals.has_asset(loaded, key) for key in layout.bridges):
            return False  # frozen during this tick; the next one reloads
        suite.last_read.keep()
        if layout.draft_fault:
            _report_broken(self.context, suite.name, layout.draft_fault)
        caught_up = catch_up(instance, layout, self.settled_before, self.deadline)
        is_tidy = update_partitions(instance, layout)
        due, held = backfills.due_backfills(self.context, layout)
        self.requests += due
        state.alerts = [*(alerts.of_fault(suite.name, fault) for fault in _faults(suite)), *held]
        return caught_up and is_tidy and not due


def _faults(suite: Suite) -> list[str]:
    try:
        suite.systems.specs  # noqa: B018 - a system's file may be at fault, though systems.yaml can be read
    except EvalError as error:
        return list(dict.fromkeys([*faults(suite), str(error)]))
    return faults(suite)


def _state_of_files(project: Project, suite: str) -> str:
    """Cheap enough for every tick: a folder's time changes when a file is added to it."""
    folder = project.datasets / suite
    files = open_files(project.store_location)
    stamps = [files.stamp(f"{kind}/{suite}") for kind in ("runs", "bridges", "nights")]
    times = [path.exists() and path.stat().st_mtime_ns for path in (folder, folder / "decisions")]
    return hash_value([*stamps, *times, signature(project, [suite])])[:16]


def _store_problem(project: Project) -> str | None:
    try:
        project.open_store()
    except (OSError, EvalError) as error:
        return str(error)
    return None


def _report_broken(context: dg.SensorEvaluationContext, suite: str, fault: str) -> None:
    outcome = outcomes.of_unreadable(suite, fault)
    if context.repository_def and internals.has_asset(context.repository_def, outcome.key):
        outcome.refresh(context.instance)


def _reload(context: dg.SensorEvaluationContext) -> str:
    url, location = os.environ.get(WEBSERVER), internals.location_name(context)
    if not url or location is None:
        return f"The suites have changed. Reload the definitions, or set ${WEBSERVER} to have that done for you."
    body = msgspec.json.encode({"query": _RELOAD, "variables": {"name": location}})
    request = urllib.request.Request(f"{url.rstrip('/')}/graphql", body, {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=45).close()
    except OSError as error:
        return f"The suites have changed, and Dagster's webserver could not be asked to reload them: {error}"
    return "The suites have changed, so the definitions were reloaded."


def _failed_run_alerts(instance: dg.DagsterInstance, suites: list[str]) -> list[Alert]:
    since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=LOOK_BACK)
    recent_failures = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since)
    groups, failures = set(map(group_name, suites)), []
    for run in internals.find_runs(instance, recent_failures, limit=50):
        keys = sorted(key for key in internals.planned_assets(instance, run.run_id) if key.path[0] in groups)
        is_about_a_suite = keys or run.job_name in OUR_JOBS
        if is_about_a_suite and run.tags.get("dagster/will_retry") != "true" and ALERTED_TAG not in run.tags:
            what = ", ".join("/".join(key.path) for key in keys) or run.job_name
            partition = f" ({run.tags['dagster/partition']})" if "dagster/partition" in run.tags else ""
            text = f"A run failed: {what}{partition}. See run {run.run_id[:8]} in Dagster."
            failures.append(Alert(f"run {run.run_id}", text))
    return failures


def _night_alerts(instance: dg.DagsterInstance, layout: Layout, watched_since: float) -> list[Alert]:
    """The alerts of recent nights, in case they could not be sent then, and one for each night that never ran."""
    suite, settings, now = layout.suite, layout.nightly, time.time()
    if settings is None:
        return []
    records = suite.store.all(Night, suite.name)
    due = []
    for record in records:
        if datetime.datetime.fromisoformat(record.created_at).timestamp() > now - LOOK_BACK:
            due += alerts.of_night(record.result)
    # No night was due before the schedule was first seen as it now stands.
    start = max(watched_since, now - LOOK_BACK)
    ticks = takewhile(
        lambda tick: tick.timestamp() > start, internals.ticks_before(now - GRACE, settings.cron, settings.timezone)
    )
    for day in sorted({tick.date().isoformat() for tick in islice(ticks, 200)} - {record.date for record in records}):
        of_that_night = dg.RunsFilter(tags={SUITE_TAG: suite.name, "dagster/partition": day})
        if not internals.find_runs(instance, of_that_night, limit=1):
            text = f"{suite.name}: the night of {day} was missed. Was Dagster or its schedule off?"
            due.append(Alert(f"{suite.name} {day} missed", text))
    return due
