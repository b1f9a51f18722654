"""A contract: everything that turns outputs into a score. It is either the draft or a snapshot."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.hashing import hash_each, hash_value
from eval_pipeline.core.common.record_format import FORMAT
from eval_pipeline.core.contracts.case_files import LISTING, CaseFiles, ListedFile, load_listing
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.environment import ENVIRONMENT, FROZEN_FILE, FrozenEnvironment, User
from eval_pipeline.core.contracts.metrics import Metric
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.contracts.tombstones import Tombstone
from eval_pipeline.core.results.authoring import Proposal
from eval_pipeline.core.results.base import ChangeClass
from eval_pipeline.core.results.case_scores import Bounds, Indices

DRAFT = "draft"


class GraderEntry(msgspec.Struct, kw_only=True):
    hash: str
    revision: int
    files: list[str] = []  # relative to the suite's folder; a Python grader's own file comes first
    import_roots: list[str] = []


class SliceEntry(msgspec.Struct, kw_only=True):
    cases: int
    hash: str  # its cases, references, families and relative weights
    members: str  # its ids alone


class Manifest(msgspec.Struct, kw_only=True):
    """manifest.json, which identifies a snapshot by the hashes of its components and files."""

    format: int = FORMAT
    suite: str
    version: str = DRAFT
    parent: str | None = None
    parent_digest: str | None = None
    change_class: ChangeClass | None = msgspec.field(default=None, name="class")
    reason: str = ""
    author: str = ""
    created_at: str = ""
    proposal: Proposal | None = None
    cases: int
    fingerprint: str
    digest: str = ""  # of everything else in this file
    components: dict[str, str]
    graders: dict[str, GraderEntry]
    slices: dict[str, SliceEntry]
    settings: dict[str, Any]  # suite.yaml as it was understood
    files: dict[str, str] = {}  # each file of the snapshot's folder
    sources: dict[str, str] = {}  # the path that the settings use for a file, and the name of its copy
    stored: dict[str, str] = {}  # like `files`, for those that are kept in the store and not in git
    case_files_in_store: bool | msgspec.UnsetType = msgspec.UNSET


@dataclass(eq=False)
class Contract:
    manifest: Manifest
    spec: SuiteSpec
    sources: dict[str, bytes]  # the rubric, schemas and grader files, by their path from the suite's folder
    load_cases: Callable[[], Cases] = field(repr=False)
    masked: bool = False  # a holdout for those without access: hashes stand in for its text
    tombstones: dict[str, Tombstone] = field(default_factory=dict)  # by case
    root: Path | None = None  # the project that it belongs to, whose other files a grader may not read
    case_files: CaseFiles = field(default_factory=CaseFiles, repr=False)

    def __post_init__(self) -> None:
        if LISTING in self.sources:
            self.case_files.add_listing(self.sources[LISTING])

    @cached_property
    def listed_files(self) -> list[ListedFile]:
        """The files of its cases, except those of erased ones."""
        return [file for file in load_listing(self.sources.get(LISTING, b"")) if file.id not in self.tombstones]

    @property
    def file_sizes(self) -> dict[str, int]:
        """The size of each of those files, by key."""
        return {file.key: file.size for file in self.listed_files}

    def require_files(self, places: Indices | None) -> None:
        """Refuse unless the files of these cases, or of all, are here and unchanged."""
        if self.spec.cases.files and LISTING not in self.sources:
            raise PlainError(f"{self.name} is damaged, so its cases' files cannot be sent. Run: eval-pipeline verify")
        ids = None if places is None or not self.listed_files else set(self.cases.id.take(places).to_pylist())
        self.case_files.require(file.key for file in self.listed_files if ids is None or file.id in ids)

    def for_people(self, name: str, places: Indices) -> pa.Array:
        """As `Cases.some`, with the names of any files."""
        return self.case_files.named(self.cases.some(name, places))

    @cached_property
    def cases(self) -> Cases:
        return self.load_cases()

    @property
    def suite(self) -> str:
        return self.manifest.suite

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def name(self) -> str:
        return f"{self.suite}@{self.version}"

    @cached_property
    def metrics(self) -> Mapping[str, Metric]:
        return self.spec.all_metrics

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {name: metric.range for name, metric in self.metrics.items()}

    @property
    def units(self) -> dict[str, str]:
        """Of the metrics that are measurements."""
        return {name: metric.unit for name, metric in self.metrics.items() if metric.unit}

    def first_grader(self, metric: str) -> str:
        """The one whose reference and reading of the output are shown beside a case's score."""
        return next(iter(self.metrics[metric].graders or self.spec.graders))

    @property
    def rubric(self) -> str:
        paths = [path for path in self.sources if self.spec.rubric and path == posixpath.normpath(self.spec.rubric)]
        return self.sources[paths[0]].decode() if paths else ""

    @property
    def simulated_user(self) -> User | None:
        return self.spec.environment.user if self.spec.environment else None

    @cached_property
    def frozen_environment(self) -> FrozenEnvironment:
        content = self.sources[FROZEN_FILE] if self.spec.environment else b"{}"
        return msgspec.json.decode(content, type=FrozenEnvironment)

    @cached_property
    def output_keys(self) -> pa.Array:
        """Per case, what a stored output must have been made for: its input's hash, and with an environment a colon and
        the hash of that and of the columns that it reads."""
        cases, environment = self.cases, self.spec.environment
        if environment is None:
            return cases.input_hash
        read = cells.filled(self.manifest.components[ENVIRONMENT], len(cases)), *environment.reads(cases).values()
        return cells.join(cases.input_hash, ":", hash_each(cells.join(*(cells.join(part, "\n") for part in read))))

    def grader_hash(self, metric: str) -> str:
        return self.manifest.graders[metric].hash

    def metric_hash(self, metric: str) -> str:
        """As it was frozen, since a later release may have revised the metric."""
        return self.manifest.components.get(f"metric:{metric}") or self.metrics[metric].hash(self.grader_hash)

    def unscored(self, metric: str, places: Indices) -> Bounds:
        """A metric's bounds on these cases, where nothing is known of their outputs."""
        return self.metrics[metric].unscored(None if self.masked else self.cases, places)

    def call_hash(self, metric: str) -> str:
        """What a grader's verdicts are stored under. The scores that come from one call share it."""
        grader = self.spec.graders[metric]
        if not grader.own_part:
            return self.grader_hash(metric)
        together = (self.manifest.graders.get(f"{grader.block_name(metric)}.{part}") for part in grader.parts)
        return hash_value([entry and entry.hash for entry in together])

    def grader_files(self, metric: str) -> Iterator[bytes]:
        """The content of each file that was frozen with a grader."""
        return (self.sources[path] for path in self.manifest.graders[metric].files)


def match_metrics(old: Contract, new: Contract) -> dict[str, str]:
    """The old metric that each new one continues: the same one under any name, or else the same name."""
    before, after = ({name: side.metric_hash(name) for name in side.metrics} for side in (old, new))
    # Unchanged metrics claim their partners first, then renamed ones, then changed ones.
    pairs = sorted(
        (before[was] != after[now], was != now, was, now)
        for was in before
        for now in after
        if before[was] == after[now] or was == now
    )
    matched: dict[str, str] = {}
    for _, _, earlier, name in pairs:
        if name not in matched and earlier not in matched.values():
            matched[name] = earlier
    return {name: matched[name] for name in after if name in matched}
