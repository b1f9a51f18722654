"""Real Dagster: assets and the sensor in this process, and the webserver and daemon that `ui` starts."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import dagster as dg
from dagster._core.asset_graph_view.asset_graph_view import AssetGraphView
from dagster._core.definitions.data_version import CachingStaleStatusResolver

from eval_pipeline import Project
from eval_pipeline.orchestration.definitions import add_system_partitions, definitions
from eval_pipeline.orchestration.instance import home, open_instance
from tests.support.repo import FAST_STARTUP

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialize_one(assets, key, partition, instance, **options):
    """As from the UI, where a system's partition is added by name if the asset lacks it."""
    (asset,) = (asset for asset in assets if asset.key == key)
    if isinstance(asset.partitions_def, dg.DynamicPartitionsDefinition):
        instance.add_dynamic_partitions(asset.partitions_def.name, [partition])
    options["run_config"] = QUIET | options.get("run_config", {})
    partition = partition if asset.partitions_def else None
    return dg.materialize(assets, selection=[key], partition_key=partition, instance=instance, **options)


def materialize(repo, system, *names):
    """These assets of `qa`, or else every asset, upstream first. Returns the result of each."""
    with dg.DagsterInstance.ephemeral() as instance:
        add_system_partitions(Project.find(repo.root), instance)
        assets = list(definitions(repo.root).assets)
        keys = [dg.AssetKey(["qa", name]) for name in names] or [asset.key for asset in assets]
        return [materialize_one(assets, key, system, instance, raise_on_error=False) for key in keys]


def values(materialization):
    return {key: entry.value for key, entry in materialization.metadata.items()}


def shown(results):
    made = (event.materialization for result in results for event in result.get_asset_materialization_events())
    return {one.asset_key.path[-1]: values(one) for one in made}


def failure(results):
    (event,) = (event for result in results for event in result.get_step_failure_events())
    return event.step_failure_data.user_failure_data.description


class Daemon:
    """Ticks the sensor as Dagster's daemon does, on definitions that are loaded anew."""

    def __init__(self, repo, *, on_disk=False):
        self.project, self.cursor = Project.find(repo.root), None
        home(self.project)
        self.instance = open_instance(self.project) if on_disk else dg.DagsterInstance.ephemeral()

    def tick(self):
        loaded = definitions(self.project)
        with dg.build_sensor_context(self.instance, self.cursor, definitions=loaded) as context:
            result = loaded.resolve_sensor_def("eval_pipeline").evaluate_tick(context)
        self.cursor = result.cursor
        return result

    def materialize(self, name, partition=None, **options):
        assets = list(definitions(self.project).assets)
        return materialize_one(assets, dg.AssetKey(["qa", name]), partition, self.instance, **options)

    def launch(self, job, **config):
        job = definitions(self.project).resolve_job_def(job)
        run_config = QUIET | {"ops": {job.nodes[0].name: {"config": config}}}
        return job.execute_in_process(run_config, self.instance, raise_on_error=False)

    def shown(self):
        """Every materialisation in order, but for those of the assets that show a present state."""
        states = ("leaderboard", "active_version")
        keys = [key for key in self.instance.get_asset_keys() if not key.path[-1].startswith(states)]
        records = [record for key in keys for record in self.instance.fetch_materializations(key, 100).records]
        return [
            (r.asset_key.path[-1], r.partition_key) for r in sorted(records, key=lambda r: r.event_log_entry.timestamp)
        ]

    def latest(self, name):
        return values(self.instance.get_latest_materialization_event(dg.AssetKey(["qa", name])).asset_materialization)

    def unfinished(self, nights=()):
        """The assets and partitions that Dagster calls missing or unsynced. Of `nightly`, only these days."""
        view = AssetGraphView.for_test(definitions(self.project), self.instance)
        resolver, statuses = CachingStaleStatusResolver(self.instance, view.asset_graph, view), {}
        for node in view.asset_graph.asset_nodes:
            if node.key.path[-1] != "nightly":
                systems = node.partitions_def and self.instance.get_dynamic_partitions(node.partitions_def.name)
                statuses |= {(node.key.path[-1], s): resolver.get_status(node.key, s).value for s in systems or [None]}
        statuses |= {("nightly", day): resolver.get_status(dg.AssetKey(["qa", "nightly"]), day).value for day in nights}
        return {name: status for name, status in statuses.items() if status != "FRESH"}

    def check(self, asset, name, suite="qa"):
        key = dg.AssetCheckKey(dg.AssetKey([suite, asset]), name)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation


BRIDGE = "bridge_v1_0_0_to_v1_1_0"


@contextmanager
def serving(repo, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "eval_pipeline", "ui", "--port", str(port), "--json"]
    environment = os.environ | FAST_STARTUP | variables | {"DAGSTER_EVENT_LOG_CONSUMER_DAEMON_INTERVAL_SECONDS": "1"}
    with subprocess.Popen(command, cwd=repo.root, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline()) == {"url": f"http://127.0.0.1:{port}/asset-groups"}
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def graphql(address, text, **variables):
    body = json.dumps({"query": text, "variables": variables}).encode()
    request = urllib.request.Request(f"{address}/graphql", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)["data"]


def processes():
    """The id, parent and group of each live process."""
    listed = subprocess.run(["ps", "-Ao", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True, check=True).stdout
    return [tuple(map(int, ids)) for *ids, state in map(str.split, listed.splitlines()) if state[0] != "Z"]
