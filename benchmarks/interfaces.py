"""The same verbs through the command line, the Python API and Dagster."""

from collections.abc import Callable
from functools import partial

import dagster as dg

import eval_pipeline as api
from benchmarks.timing import cli
from benchmarks.workloads import NEW, OLD, SUITE, Repository
from eval_pipeline.orchestration.assets import suite_assets
from eval_pipeline.orchestration.instance import open_instance
from eval_pipeline.orchestration.keys import bridge_key, nightly_key, run_key
from eval_pipeline.orchestration.partitions import add_partitions

Verbs = dict[str, Callable[[], object]]
BASELINE, CANDIDATE = f"{OLD}/production", f"{NEW}/candidate"


def command_line(repository: Repository) -> Verbs:
    command = partial(cli, cwd=repository.root)
    return {
        "freeze": lambda: command("freeze", SUITE, "--class", "refresh", "--reason", "A benchmark", "--by", "author"),
        "run": lambda: command("run", NEW, "--system", "candidate"),
        "bridge": lambda: command("bridge", OLD, NEW, "--anchor", "production"),
        "compare": lambda: command("compare", BASELINE, CANDIDATE),
        "diff": lambda: command("diff", OLD, NEW),
    }


def python(repository: Repository) -> Verbs:
    project = repository.project
    return {
        "freeze": lambda: repository.freeze("refresh"),
        "run": lambda: api.run(NEW, "candidate", project=project),
        "bridge": lambda: api.bridge(OLD, NEW, ["production"], project=project),
        "compare": lambda: api.compare(BASELINE, CANDIDATE, project=project),
        "diff": lambda: api.diff(OLD, NEW, project=project),
    }


def materialize(project: api.Project, key: dg.AssetKey, partition: str | None = None) -> None:
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    with open_instance(project) as instance:
        if partition and key != nightly_key(SUITE):
            add_partitions(instance, key, [partition])
        assets = suite_assets(project, SUITE)
        dg.materialize(assets, selection=[key], partition_key=partition, instance=instance, run_config=quiet)


def dagster(repository: Repository) -> Verbs:
    """No asset freezes, compares or diffs. The instance is set up beforehand, as it is once per repository."""
    project = repository.project
    old, new = (name.partition("@")[2] for name in (OLD, NEW))
    open_instance(project).dispose()
    return {
        "run": lambda: materialize(project, run_key(SUITE, new), "candidate"),
        "bridge": lambda: materialize(project, bridge_key(SUITE, old, new), "production"),
    }


INTERFACES = {"CLI": command_line, "Python": python, "Dagster": dagster}
