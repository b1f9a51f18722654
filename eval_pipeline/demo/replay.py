"""Replays the example suite's history in a new folder, scoring it through Dagster."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import msgspec

import eval_pipeline as api
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.contracts.snapshots import CASES, SETTINGS, read_versions, snapshot_folder
from eval_pipeline.core.project.project import Project
from eval_pipeline.core.render.document import Document
from eval_pipeline.core.results.authoring import FreezeResult
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.releases import DemoResult, GateResult, ReleaseResult
from eval_pipeline.demo import narration
from eval_pipeline.demo.examples import AUTHOR, new_project, shipped_suite
from eval_pipeline.features.releases.gate import today
from eval_pipeline.orchestration.assets import suite_assets
from eval_pipeline.orchestration.catch_up import catch_up, settled_before
from eval_pipeline.orchestration.instance import open_instance
from eval_pipeline.orchestration.keys import bridge_key, nightly_key, release_key, run_key, snapshot_key
from eval_pipeline.orchestration.layout import Layout
from eval_pipeline.orchestration.partitions import add_partitions, update_partitions

SUITE = "support-triage"
ANCHORS = ("production", "previous")
RELEASES = {"candidate": "cheaper-model", "bilingual": "more-german"}
FIRST, CORRECTED, LOOSENED, EXTENDED = "1.0.0", "1.1.0", "2.0.0", "2.1.0"


def play(folder: Path | None, show: Callable[[Document], None]) -> DemoResult:
    project = new_project(folder, SUITE)
    baseline, candidate = f"{SUITE}@{FIRST}/production", f"{SUITE}@{LOOSENED}/candidate"
    with open_instance(project) as instance:
        steps = _Steps(project, instance)
        first = steps.freeze(FIRST)
        steps.materialize("production", run_key(SUITE, FIRST))
        api.bless(baseline, reason="What is in production", by=AUTHOR, project=project)
        changes = [steps.freeze(version) for version in (CORRECTED, LOOSENED)]
        steps.materialize("candidate", run_key(SUITE, LOOSENED))
        refused = api.compare(baseline, candidate, flips=3, project=project)
        show(narration.the_week(first, changes, refused))

        steps.materialize("previous", run_key(SUITE, FIRST))
        steps.materialize_bridge(FIRST, CORRECTED)
        steps.materialize_bridge(CORRECTED, LOOSENED)
        bridge = steps.bridge(FIRST, LOOSENED)
        explained = api.compare(baseline, candidate, flips=3, project=project)
        show(narration.the_answer(bridge, explained))

        extended = steps.freeze(EXTENDED)
        steps.materialize_bridge(LOOSENED, EXTENDED)
        extension = steps.bridge(LOOSENED, EXTENDED)
        for system in RELEASES:
            steps.materialize(system, run_key(SUITE, EXTENDED))
        show(narration.the_extension(extended, extension))

        for version in (CORRECTED, LOOSENED, EXTENDED):
            api.activate(f"{SUITE}@{version}", by=AUTHOR, project=project)
        steps.catch_up()  # activating bridges too, which would otherwise show after the releases that cite it
        decided = [steps.decide(system) for system in RELEASES]
        steps.materialize(today(), nightly_key(SUITE))
        steps.catch_up()
        show(narration.the_decisions(decided, api.verify(project=project), shown(project.root)))
    (blocked, _), (_, released) = decided
    return DemoResult(
        path=str(project.root),
        refused=refused,
        bridge=bridge,
        explained=explained,
        extension=extension,
        blocked=blocked,
        released=released,
    )


@dataclass
class _Steps:
    """The steps that the demo repeats, each shown in Dagster."""

    project: Project
    instance: dg.DagsterInstance

    def freeze(self, version: str) -> FreezeResult:
        """Put the draft as it stood at a shipped version, and freeze it anew."""
        shipped, draft = snapshot_folder(shipped_suite(SUITE), version), self.project.datasets / SUITE
        manifest = next(manifest for manifest in read_versions(shipped_suite(SUITE)) if manifest.version == version)
        columns = manifest.settings["cases"]
        rows = [
            {
                "id": case["id"],
                **{columns[role]: case[role] for role in ("input", "reference", "family")},
                **case["metadata"],
            }
            for case in msgspec.json.Decoder().decode_lines((shipped / CASES).read_bytes())
        ]
        (draft / CASES).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        shutil.copyfile(shipped / SETTINGS, draft / SETTINGS)
        frozen = api.freeze(
            SUITE, reason=manifest.reason, change_class=manifest.change_class, by=AUTHOR, project=self.project
        )
        api.approve(f"{SUITE}@{frozen.version}", by=AUTHOR, project=self.project)
        self.materialize(None, snapshot_key(SUITE, frozen.version))
        return frozen

    def catch_up(self) -> None:
        """Do what the sensor would."""
        layout = Layout.of(self.project.suite(SUITE))
        catch_up(self.instance, layout, settled_before(self.instance), math.inf)
        update_partitions(self.instance, layout)

    def materialize(self, partition: str | None, key: dg.AssetKey) -> None:
        if partition and key != nightly_key(SUITE):
            add_partitions(self.instance, key, [partition])
        dg.materialize(
            suite_assets(self.project, SUITE),
            selection=[key],
            partition_key=partition,
            instance=self.instance,
            run_config={"loggers": {"console": {"config": {"log_level": "ERROR"}}}},
        )

    def materialize_bridge(self, old: str, new: str) -> None:
        for anchor in ANCHORS:
            self.materialize(anchor, bridge_key(SUITE, old, new))

    def bridge(self, old: str, new: str) -> BridgeResult:
        """Both anchors in one report, from the runs that Dagster has just stored."""
        bridge = api.bridge(f"{SUITE}@{old}", f"{SUITE}@{new}", project=self.project)
        assert isinstance(bridge, BridgeResult)
        return bridge

    def decide(self, system: str) -> tuple[GateResult, ReleaseResult]:
        """Release the system if the gate lets it through, and otherwise record its rejection."""
        run, name = f"{SUITE}@{EXTENDED}/{system}", RELEASES[system]
        gate = api.gate(run, flips=0, project=self.project)
        reason = None if gate.verdict == "pass" else "It routes fewer tickets correctly"
        record = api.release(run, name=name, reject=bool(reason), reason=reason, by=AUTHOR, project=self.project)
        self.materialize(None, release_key(SUITE, name))
        return gate, record
