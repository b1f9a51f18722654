"""A large repository in Dagster: loading its definitions, and a sensor tick with nothing to do.

Each suite has a recorded system and a nightly schedule. Loading is a whole process, with imports. Ticks are timed in
process, on Dagster's SQLite storage with no webhook set, once the sensor has caught up.
"""

import json
import sys

import dagster as dg

import eval_pipeline as api
from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import process, race, scratch
from benchmarks.workloads import answers, orders
from eval_pipeline.core.store.lasting import STORE
from eval_pipeline.orchestration.definitions import definitions
from eval_pipeline.orchestration.instance import open_instance

SUITES, VERSIONS, CASES = 20, 30, 100
ASSETS = 17  # of a suite: four versions with a snapshot, a run and a leaderboard each, three bridges, two for nights
_LOAD = """
import sys
from eval_pipeline.orchestration.definitions import definitions
repository = definitions(sys.argv[1]).get_repository_def()
repository.load_all_definitions()
print(len(repository.asset_graph.get_all_asset_keys()))
"""


def build(project: api.Project, suite: str) -> None:
    """Each version corrects one more label, and is approved and activated, which bridges it."""
    folder, cases = project.datasets / suite, orders(CASES)
    folder.mkdir(parents=True)
    settings = {"decision": "Fast enough?", "review": "self", "cases": {"file": "cases.jsonl"}, "nightly": {}}
    (folder / "suite.yaml").write_text(json.dumps(settings | {"graders": {"correct": {"kind": "contains"}}}))
    (folder / "systems.yaml").write_text("stored: {kind: recorded, file: stored.json}")
    (folder / "stored.json").write_text(json.dumps(answers(cases, 0.8)))
    for number in range(VERSIONS):
        cases[number]["reference"] = "corrected"
        (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
        frozen = api.freeze(suite, reason="A benchmark", change_class="correction", by="author", project=project)
        if not number:
            api.bless(api.run(suite, "stored", project=project).run, reason="The first", by="author", project=project)
            continue
        api.approve(f"{suite}@{frozen.version}", by="author", project=project)
        api.activate(f"{suite}@{frozen.version}", by="author", project=project)


def run() -> Findings:
    with scratch() as root:
        project = api.Project(root, root / STORE)
        for number in range(SUITES):
            build(project, f"suite-{number}")
        loaded, cursor = definitions(project), None
        with open_instance(project) as instance:

            def tick(cursor: str | None) -> str | None:
                with dg.build_sensor_context(instance, cursor, definitions=loaded) as context:
                    return loaded.resolve_sensor_def("eval_pipeline").evaluate_tick(context).cursor

            while not (cursor and all(state["done"] for state in json.loads(cursor).values())):
                cursor = tick(cursor)
            overdue = json.dumps({name: state | {"watched_at": 0} for name, state in json.loads(cursor).items()})
            best = race(
                {
                    "Loading the definitions, as a whole process": lambda: process(sys.executable, "-c", _LOAD, root),
                    "An idle tick": lambda: tick(cursor),
                    "An idle tick that also looks for missed nights": lambda: tick(overdue),
                },
                rounds=3,
            )
    load, idle, watching = best.values()
    require(int(load.result or 0) == SUITES * ASSETS, "the definitions lack assets")
    rows = [[name, seconds(found.seconds)] for name, found in best.items()]
    yield Table(f"{SUITES} suites of {VERSIONS} versions, best of 3", ["Work", "Time"], rows)
    yield Target.within("definitions load", load.seconds, 2)
    yield Target.within("an idle sensor tick", max(idle.seconds, watching.seconds), 1)
