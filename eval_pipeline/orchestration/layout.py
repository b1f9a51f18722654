"""Which of a suite's versions and releases Dagster shows, and with which pool and schedule."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import dagster as dg

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import convert
from eval_pipeline.core.contracts.contract import Manifest
from eval_pipeline.core.contracts.environment import User
from eval_pipeline.core.contracts.grader_kinds import AnyGrader
from eval_pipeline.core.contracts.spec import Nightly
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Project, Suite
from eval_pipeline.features.nightly.settings import nightly_settings
from eval_pipeline.orchestration import internals
from eval_pipeline.orchestration.keys import bridge_key, run_key, snapshot_key

# With more than these the lineage cannot be read. Everything older is still in `history`.
VERSIONS, RELEASES = 4, 5
_WATCHED = ("suite.yaml", "systems.yaml", "v*.*.*/**/*", "decisions/release-*", "decisions/activation-*")


@dataclass(frozen=True)
class Layout:
    suite: Suite
    versions: list[Manifest]
    releases: dict[str, Release]  # by the name of the asset
    nightly: Nightly | None
    pool: str | None

    @classmethod
    def of(cls, suite: Suite) -> "Layout":
        suite = Suite(replace(suite.project, unattended=True), suite.name)
        releases: dict[str, Release] = {}
        for release in suite.decisions.all(Release)[-RELEASES:]:
            # Two branches may each have taken a name, and one key twice would stop every suite from loading.
            releases[f"{release.name}-{release.id[:12]}" if release.name in releases else release.name] = release
        wanted = {manifest.version for manifest in suite.versions[-VERSIONS:]}
        if suite.versions:
            wanted.add(suite.active.version)
            # However many changes wait, each needs an asset for its bridge to be backfilled into.
            for manifest in suite.versions[suite.versions.index(suite.active) + 1 :]:
                if manifest.change_class != "metadata":
                    wanted |= {manifest.version, str(manifest.parent)}
        for release in releases.values():
            wanted |= {release.version, release.candidate.run.version}
            wanted |= {release.baseline.measured.run.version} if release.baseline else set()
            wanted |= {release.activation.bridged_from or ""} if release.activation else set()
        nightly = None
        with suppress(EvalError):  # it is among the suite's faults
            nightly_settings(suite)  # as a night reads them, so that those are kept too
            nightly = nightly_settings(suite, internals.is_cron) if suite.versions else None
        return cls(suite, [m for m in suite.versions if m.version in wanted], releases, nightly, _pool(suite))

    def shows(self, version: str | None) -> bool:
        return any(manifest.version == version for manifest in self.versions)

    @property
    def snapshots(self) -> list[Manifest]:
        """A version that has left the graph comes back, by itself, for as long as it is damaged."""
        return [m for m in self.suite.versions if self.shows(m.version) or m.version in self.suite.damaged]

    def parent_key(self, manifest: Manifest) -> list[dg.AssetKey]:
        is_joined = self.shows(manifest.version) and self.shows(manifest.parent)
        return [snapshot_key(manifest.suite, str(manifest.parent))] if is_joined else []

    @property
    def bridges(self) -> dict[dg.AssetKey, Manifest]:
        """Each bridge that is shown, and the version that it leads to."""
        return {bridge_key(m.suite, str(m.parent), m.version): m for m in self.versions if self.shows(m.parent)}

    @property
    def draft_fault(self) -> str:
        """Why suite.yaml or systems.yaml cannot be read, if so."""
        faults = self.suite.last_read.faults.items()
        return " ".join(str(error) for path, error in faults if path.parent == self.suite.folder)

    @property
    def first_day(self) -> str:
        assert self.nightly
        frozen = datetime.datetime.fromisoformat(self.suite.versions[0].created_at)
        return frozen.astimezone(ZoneInfo(self.nightly.timezone)).date().isoformat()


def cited_partitions(suite: Suite, release: Release) -> dict[dg.AssetKey, list[str]]:
    cited: dict[dg.AssetKey, list[str]] = {}
    for measured in [release.candidate, *([release.baseline.measured] if release.baseline else [])]:
        cited.setdefault(run_key(suite.name, measured.run.version), []).append(measured.run.system)
    if release.baseline and any(row.label == "restated" for row in release.rows):
        cited.setdefault(run_key(suite.name, release.version), []).append(release.baseline.measured.run.system)
    if (activation := release.activation) and (start := activation.bridged_from):
        if any((manifest.parent, manifest.version) == (start, activation.version) for manifest in suite.versions):
            cited[bridge_key(suite.name, start, activation.version)] = activation.anchors
        else:  # a bridge across several versions has no asset of its own, so its runs stand for it
            for version in (start, activation.version):
                cited.setdefault(run_key(suite.name, version), []).extend(activation.anchors)
    return {key: sorted(set(systems)) for key, systems in cited.items()}


def _pool(suite: Suite) -> str | None:
    """Named after the suite's first endpoint, so that suites which share one take turns and its limits hold."""
    services = []
    with suppress(EvalError):  # it is among the suite's faults
        services += [spec.service for spec in suite.systems.read(suite.systems.path).values()]
    if suite.versions:
        graders: dict[str, AnyGrader] = convert(suite.active.settings["graders"], dict[str, AnyGrader], suite.folder)
        services += [grader.service for grader in graders.values()]
        if user := suite.active.settings.get("environment", {}).get("user"):
            services.append(convert(user, User, suite.folder).service)
    if (service := next(filter(None, services), None)) is None:
        return None
    host = re.split("[/?#]", service.split("://")[-1])[0].rpartition("@")[2]
    return "endpoint_" + re.sub("[^A-Za-z0-9]", "_", host)


def signature(project: Project, suites: list[str]) -> str:
    """A hash of modification times that changes whenever the definitions of these suites might."""
    files = sorted(path for name in suites for pattern in _WATCHED for path in (project.datasets / name).glob(pattern))
    return hash_value([(str(path), path.stat().st_mtime_ns) for path in files if path.exists()])
