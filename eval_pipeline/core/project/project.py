"""`Project` is a user's repository, and `Suite` one suite in it: its draft, versions, approvals and baseline."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from eval_pipeline.core.common import git
from eval_pipeline.core.common.errors import EvalError, PlainError, suggest
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import DRAFT, Contract, Manifest
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.find_case_files import NamedFile, local_folder, name_files
from eval_pipeline.core.contracts.snapshots import (
    MANIFEST,
    load_snapshot,
    read_manifest,
    read_versions,
    snapshot_folder,
)
from eval_pipeline.core.contracts.spec import SuiteSpec, read_spec
from eval_pipeline.core.project.decisions import Activation, Approval, Baseline, Break, Decisions, Erasure, heads
from eval_pipeline.core.project.error_redaction import redacting_errors, showing_errors
from eval_pipeline.core.project.holdout_guard import HoldoutGuard, create_sealed
from eval_pipeline.core.project.last_read import LastRead
from eval_pipeline.core.store.lasting import SEALED, STORE, lasting_sealed, lasting_store
from eval_pipeline.core.store.records import Draw, RunHead
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.catalog import Systems, read_entries


@dataclass(frozen=True)
class Project:
    root: Path
    store_location: Path | str  # a folder, or a URL
    sealed_location: Path | str | None = None
    unattended: bool = False  # nobody is there to fix a typo, so the last settings that could be read stand in

    @classmethod
    def find(cls, start: "Where" = None) -> "Project":
        """The repository that holds `start`, or the current folder."""
        if isinstance(start, Project):
            return start
        here = Path(start or ".").resolve()
        root = next((folder for folder in (here, *here.parents) if _is_root(folder)), here)
        named = os.environ.get("EVAL_PIPELINE_STORE") or STORE, os.environ.get("EVAL_PIPELINE_SEALED") or SEALED
        store, sealed = (name if "://" in name else (root / Path(name).expanduser()).resolve() for name in named)
        return cls(root, store, sealed)

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def local_folder(self) -> Path:
        """The folder for files that stay on this machine, even when the store is on S3."""
        return self.store_location if isinstance(self.store_location, Path) else self.root / STORE

    @property
    def lasting_folder(self) -> Path:
        """The folder for local files that cannot be made again."""
        return lasting_store(self.local_folder)

    @property
    def sealed(self) -> Path | str:
        """Where holdouts' text is kept."""
        return self.sealed_location if isinstance(self.sealed_location, str) else self.sealed_folder

    @cached_property
    def sealed_folder(self) -> Path:
        """The local folder of holdouts' drafts and sheets. People edit those in place, so they are never on S3."""
        return lasting_sealed(self.sealed_location if isinstance(self.sealed_location, Path) else self.root / SEALED)

    def create_sealed_folder(self) -> None:
        create_sealed(self.sealed_folder)

    def open_store(self) -> Store:
        return Store.open(self.store_location)

    def suite_names(self) -> list[str]:
        folders = self.datasets.glob("[!.]*")
        return sorted(f.name for f in folders if (f / "suite.yaml").exists() or any(f.glob("v*/manifest.json")))

    def suite(self, name: str) -> "Suite":
        """The suite of this name. The name may carry a version, which is ignored."""
        name = name.partition("@")[0]
        if name not in (names := self.suite_names()):
            remedy = suggest(name, names) if names else f"Start one: eval-pipeline init {name} --from FILE"
            raise PlainError(f"There is no suite '{name}' in {shown(self.datasets)}. {remedy}")
        return Suite(self, name)

    def draft_of(self, name: str) -> "Suite":
        """The suite, for a command that edits its draft. The name may end in `@draft`, but not in a version."""
        suite = self.suite(name)
        if name.partition("@")[2] not in ("", DRAFT):
            raise PlainError(
                f"A frozen version never changes. Write {suite.name} for its draft, and freeze that later."
            )
        return suite

    def person(self, by: str | None, otherwise: str = "") -> str:
        """Who is acting: `by`, or else git's user."""
        name = (by or "").strip() or git.user(self.root) or otherwise
        if not name:
            raise PlainError("Who is doing this? Pass --by NAME, or set git's user.name.")
        return name


Where = Project | Path | str | None


def _is_root(folder: Path) -> bool:
    return (folder / ".git").exists() or any(folder.glob("datasets/*/suite.yaml"))


class Suite(HoldoutGuard):
    """One suite as it stands now. It reads each thing once, so make a new one for each command."""

    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project.datasets / name, project.store_location, project.sealed, project.sealed_folder)
        self.project = project
        self.decisions = Decisions(self.folder / "decisions")
        self.last_read = LastRead(project.root, self.folder)
        self.systems = Systems(
            self.folder,
            project.root,
            lambda: [self.look_back(manifest.digest) for manifest in self.versions],
            self.data_folder,
            self._draws,
            read=partial(self.last_read.read, parse=read_entries) if project.unattended else read_entries,
        )
        self.case_files = CaseFiles(
            self.folder,
            local_folder(self.sealed_draft if self.is_holdout else project.root),
            lambda key: self.store.snapshot_parts(name).file(key),
        )
        self._contracts: dict[tuple[str, bool], Contract] = {}
        self._diffs: dict[tuple[str, str], Diff] = {}

    def _draws(self) -> list[Draw]:
        committed = [baseline.measured.draw for baseline in self.decisions.all(Baseline)]
        return [*self.store.all(Draw, self.name), *committed]

    @cached_property
    def versions(self) -> list[Manifest]:
        """A version whose manifest is damaged stays in the line if there is a copy of that, and `load` refuses it."""
        return read_versions(self.folder, partial(self.last_read.read, parse=read_manifest))

    @cached_property
    def damaged(self) -> dict[str, EvalError]:
        """What is wrong with each version that cannot be loaded."""
        errors = {}
        for manifest in self.versions:
            try:
                self.load(manifest)
            except EvalError as error:
                errors[manifest.version] = error
        return errors

    @property
    def ignored_draft(self) -> Path:
        """The draft's files that git ignores, as they were at the last freeze, under their paths from the root."""
        return self.project.lasting_folder / "replaced" / self.name / "frozen"

    def draft_spec(self) -> SuiteSpec:
        spec = super().draft_spec()
        if not (self.is_holdout or matching(self.folder, spec.cases.file)) and self.ignored_draft.exists():
            raise PlainError(
                f"{shown(self.folder / spec.cases.file)} is not there. Check the path or, if `git clean` deleted it, "
                f"bring back the files of the last freeze: cp -Rn {argument(shown(self.ignored_draft))}/. "
                + argument(shown(self.project.root))
            )
        return spec

    @cached_property
    def draft(self) -> Contract:
        from eval_pipeline.core.contracts.draft import read_draft
        from eval_pipeline.core.graders.grading import check_graders

        self.draft_spec()
        # Callers catch these errors to report on several suites, and notebooks read a draft outside any verb.
        with redacting_errors() if self.is_holdout else showing_errors():
            draft = read_draft(self.folder, self.project.root, self.data_folder, self.frozen_cases, self.case_files)
            check_graders(draft)
            if draft.spec.environment:
                from eval_pipeline.core.conversations.parties import check_environment

                check_environment(draft)
        return draft

    def draft_cases(self) -> Cases:
        """The draft's cases, whatever state its graders are in."""
        from eval_pipeline.core.contracts.load_cases import load_cases, read_case_table

        spec = self.draft_spec()
        return load_cases(read_case_table(self.data_folder(spec.cases.file), spec.cases), spec, self.frozen_cases)

    def draft_files(self) -> list[NamedFile]:
        """Those of the files that the draft's cases name which are here."""
        from eval_pipeline.core.contracts.load_cases import read_case_table

        source = read_spec(self.folder / "suite.yaml").cases
        if not (source.files and matching(home := self.data_folder(source.file), source.file)):
            return []
        return name_files(read_case_table(home, source), source, strict=False).found

    def frozen_cases(self) -> Iterator[Cases]:
        """The cases of each version, newest first."""
        return (self.look_back(manifest.digest).cases for manifest in reversed(self.versions))

    @cached_property
    def erasures(self) -> list[Erasure]:
        return self.decisions.all(Erasure)

    @cached_property
    def git_state(self) -> tuple[str | None, bool | None]:
        return git.state(self.project.root)

    @cached_property
    def approved(self) -> set[str]:
        """The digests of the approved versions. The first needs no approval."""
        return {approval.digest for approval in self.decisions.all(Approval)} | {m.digest for m in self.versions[:1]}

    def require_frozen(self, what: str) -> None:
        """`what` is something that cannot be made of a draft, such as a report."""
        if not self.versions:
            raise PlainError(
                f"{self.name} has no version yet, and {what} covers frozen versions only. Freeze one: "
                f'eval-pipeline freeze {self.name} --reason "First version"'
            )

    @property
    def active(self) -> Manifest:
        if not self.versions:
            raise PlainError(
                f"{self.name} has no version yet. Freeze one with `eval-pipeline freeze {self.name} --reason TEXT`, or "
                f"try the draft as {self.name}@draft."
            )
        digests = {head.digest: head.version for head in self.activation_heads}
        if len(digests) > 1:
            raise PlainError(
                f"Two branches activated different versions of {self.name}: {' and '.join(digests.values())}. "
                f"Settle it: eval-pipeline activate {self.name}@VERSION"
            )
        return self._manifest(next(iter(digests)), "The activation") if digests else self.versions[0]

    @property
    def pending(self) -> list[Manifest]:
        """The approved versions that wait to be activated."""
        later = self.versions[self.versions.index(self.active) + 1 :] if self.versions else []
        return list(takewhile(lambda manifest: manifest.digest in self.approved, later))

    @cached_property
    def activation_heads(self) -> list[Activation]:
        return heads(self.decisions.all(Activation))

    @cached_property
    def baseline_heads(self) -> list[Baseline | Break]:
        return heads([*self.decisions.all(Baseline), *self.decisions.all(Break)])

    @property
    def baseline(self) -> Baseline | None:
        """None before the first is blessed, and after a break."""
        baselines = self.baselines
        if not baselines:
            return None
        # Branches that each carried the same outputs to their own version agree on what the baseline is.
        if len(baselines) < len(self.baseline_heads) or len({head.measured.draw.id for head in baselines}) > 1:
            raise PlainError(
                f'Two branches each set the baseline of {self.name}. Settle it: eval-pipeline bless RUN --reason "…"'
            )
        active = {head.digest for head in self.activation_heads}
        return max(baselines, key=lambda head: (head.digest in active, head.at))

    @property
    def baselines(self) -> list[Baseline]:
        """The baseline, or each branch's, for the commands that work while that is unsettled."""
        return [head for head in self.baseline_heads if isinstance(head, Baseline)]

    def require_approved(self, contract: Contract, to: str) -> None:
        """Refuse unless this version is approved, and every one before it, whose changes it holds too."""
        if contract.version == DRAFT:
            raise PlainError(f"A draft's results decide nothing, so {contract.name} cannot {to}. Freeze it first.")
        for manifest in self.versions[: self.versions.index(contract.manifest) + 1]:
            if manifest.digest not in self.approved:
                version = f"{self.name}@{manifest.version}"
                raise PlainError(
                    f"{contract.name} cannot {to} until {version} is approved: eval-pipeline approve {version}"
                )

    def decision_fields(self, contract: Contract, by: str) -> dict[str, Any]:
        """The fields that every decision starts with."""
        return {"suite": self.name, "version": contract.version, "digest": contract.manifest.digest, "by": by}

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """Hold the suite while a decision is written, and refuse if one that it rests on has just been replaced."""
        self.store.create(sealed=False)
        with self.store.files.holding(self.name):
            now = Suite(self.project, self.name)
            if (now.activation_heads, now.baseline_heads) != (self.activation_heads, self.baseline_heads):
                raise PlainError(f"The baseline or active version of {self.name} has just changed. Run this again.")
            yield

    def _manifest(self, digest: str, citer: str) -> Manifest:
        if manifest := next((manifest for manifest in self.versions if manifest.digest == digest), None):
            return manifest
        raise PlainError(
            f"{citer} cites a version of {self.name} (digest {digest[:12]}) that this checkout does not have. Check "
            "out the branch that has it, or restore it from git."
        )

    def by_digest(self, digest: str, citer: str = "A decision") -> Contract:
        return self.load(self._manifest(digest, citer))

    def by_run(self, run: RunHead) -> Contract:
        if run.version != DRAFT:
            return self.by_digest(run.digest, run.id)
        if self.draft.manifest.fingerprint != run.fingerprint:
            raise PlainError(f"{run.id} was graded under a draft that has since changed. Run it again with --reuse.")
        return self.draft

    def load(self, manifest: Manifest) -> Contract:
        if fault := self.last_read.faults.get(snapshot_folder(self.folder, manifest.version) / MANIFEST):
            raise fault
        return self._load(manifest, whole=True)

    def look_back(self, digest: str) -> Contract:
        """A version that is only compared with. Nothing is graded under it, so its settings and cases are enough."""
        manifest = self._manifest(digest, "A decision")
        try:
            return self.load(manifest)
        except EvalError:
            return self._load(manifest, whole=False)

    def _load(self, manifest: Manifest, *, whole: bool) -> Contract:
        if (key := (manifest.digest, whole)) not in self._contracts:
            erased = [erasure for erasure in self.erasures if manifest.digest in erasure.tombstones]
            tombstones = {erasure.case: erasure.tombstones[manifest.digest] for erasure in erased}
            parts = self.store.snapshot_parts(self.name)
            self._contracts[key] = load_snapshot(self.folder, manifest, parts, tombstones, self.case_files, whole=whole)
        return self._contracts[key]

    def contract(self, name: str) -> Contract:
        """The contract that `SUITE`, `SUITE@1.2.0` or `SUITE@draft` means."""
        suite, at, version = name.partition("@")
        if suite != self.name:
            raise PlainError(f"{name} is not a version of {self.name}, and different suites are never comparable.")
        if version == DRAFT:
            return self.draft
        if not at:
            return self.load(self.active)
        versions = {manifest.version: manifest for manifest in self.versions}
        if version.removeprefix("v") not in versions:
            raise PlainError(f"{self.name} has no version '{version}'. It has: {', '.join([*versions, DRAFT])}.")
        return self.load(versions[version.removeprefix("v")])

    def contract_or_draft(self, name: str) -> Contract:
        """As `contract`, except that a suite that was never frozen means its draft. `draft_notes` then says so."""
        return self.draft if name == self.name and not self.versions else self.contract(name)

    @property
    def draft_notes(self) -> list[str]:
        """What a report on runs says while the suite has no version."""
        return [] if self.versions else [f"{self.name} has never been frozen, so this used its draft."]

    def version(self, name: str) -> Contract:
        """As `contract`, where a bare `1.2.0` or `draft` is a version of this suite."""
        return self.contract(name if "@" in name else f"{self.name}@{name}")

    def parent_diff(self, snapshot: Contract) -> Diff | None:
        parent = snapshot.manifest.parent_digest
        return self.diff(self.look_back(parent), snapshot) if parent else None

    def diff(self, old: Contract, new: Contract) -> Diff:
        key = old.manifest.digest, new.manifest.digest
        if key not in self._diffs:
            self._diffs[key] = Diff(old, new)
        return self._diffs[key]
