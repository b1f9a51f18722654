"""Which of a suite's versions and releases Dagster shows, and with which pool and schedule."""

import datetime
import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import convert
from eval_pipeline.core.contracts.contract import Manifest
from eval_pipeline.core.contracts.environment import User
from eval_pipeline.core.contracts.grader_kinds import AnyGrader
from eval_pipeline.core.contracts.spec import Nightly
from eval_pipeline.core.project.decisions import Release
from eval_pipeline.core.project.project import Project, Suite
from eval_pipeline.core.systems.catalog import read_entries
from eval_pipeline.features.nightly.settings import nightly_settings
from eval_pipeline.orchestration import internals

# Beyond about fourteen nodes the lineage cannot be read. Everything older is still in `history`.
VERSIONS, RELEASES = 4, 5


@dataclass(frozen=True)
class Layout:
    suite: Suite
    versions: list[Manifest]
    releases: dict[str, Release]  # by the name of the asset
    nightly: Nightly | None
    pool: str | None

    @classmethod
    def of(cls, suite: Suite) -> "Layout":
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
        nightly = nightly_settings(suite, internals.is_cron) if suite.versions else None
        return cls(suite, [m for m in suite.versions if m.version in wanted], releases, nightly, _pool(suite))

    def shows(self, version: str | None) -> bool:
        return any(manifest.version == version for manifest in self.versions)

    @property
    def bridges(self) -> list[Manifest]:
        """The versions whose bridge from their parent is shown."""
        return [manifest for manifest in self.versions if self.shows(manifest.parent)]

    @property
    def first_day(self) -> str:
        assert self.nightly
        frozen = datetime.datetime.fromisoformat(self.suite.versions[0].created_at)
        return frozen.astimezone(ZoneInfo(self.nightly.timezone)).date().isoformat()


def _pool(suite: Suite) -> str | None:
    """Named after the suite's first endpoint, so that suites which share one take turns and its limits hold."""
    services = [spec.service for spec in read_entries(suite.systems.path).values()]
    if suite.versions:
        graders: dict[str, AnyGrader] = convert(suite.active.settings["graders"], dict[str, AnyGrader], suite.folder)
        services += [grader.service for grader in graders.values()]
        if user := suite.active.settings.get("environment", {}).get("user"):
            services.append(convert(user, User, suite.folder).service)
    if (service := next(filter(None, services), None)) is None:
        return None
    host = re.split("[/?#]", service.split("://")[-1])[0].rpartition("@")[2]
    return "endpoint_" + re.sub("[^A-Za-z0-9]", "_", host)


def signature(project: Project) -> str:
    """A hash of modification times that changes whenever the definitions might."""
    watched = (
        "*/suite.yaml",
        "*/systems.yaml",
        "*/v*/manifest.json",
        "*/decisions/release-*",
        "*/decisions/activation-*",
    )
    files = sorted(path for pattern in watched for path in project.datasets.glob(pattern))
    return hash_value([(str(path), path.stat().st_mtime_ns) for path in files if path.exists()])
