"""A user's repository: its suites, their versions, and the store."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.diff import Diff
from eval_pipeline.contracts.manifest import DRAFT, Manifest
from eval_pipeline.contracts.snapshots import HASHES, load_snapshot, read_line
from eval_pipeline.contracts.spec import Nightly, read_spec
from eval_pipeline.execution.systems import Systems
from eval_pipeline.governance.decisions import Activation, Approval, Baseline, Break, Decisions, Erasure, heads
from eval_pipeline.records import git
from eval_pipeline.records.config import convert, read_yaml
from eval_pipeline.records.errors import EvalError, PlainError, UnfinishedError, suggest
from eval_pipeline.records.files import shown
from eval_pipeline.records.globs import matching
from eval_pipeline.store.files import open_files
from eval_pipeline.store.records import RunHead
from eval_pipeline.store.store import Store

STORE, SEALED = ".eval-pipeline", ".eval-pipeline-sealed"


_ACCESS = "Point EVAL_PIPELINE_SEALED at its sealed location, or ask someone who has access."
_PLACE = re.compile(r"[\w./ -]+\.\w+(, (row|line) \d+|, key '[\w.-]+')?(?=[: ])")


@dataclass(frozen=True)
class Project:
    root: Path
    store_location: Path | str  # a folder, or a URL
    sealed_location: Path | str | None = None

    @classmethod
    def find(cls, start: "Where" = None) -> "Project":
        """The repository that holds `start`, or the current folder."""
        if isinstance(start, Project):
            return start
        here = Path(start or ".").resolve()
        root = next((folder for folder in (here, *here.parents) if _is_root(folder)), here)
        named = os.environ.get("EVAL_PIPELINE_STORE") or STORE, os.environ.get("EVAL_PIPELINE_SEALED") or SEALED
        return cls(root, *(name if "://" in name else (root / Path(name).expanduser()).resolve() for name in named))

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def local_folder(self) -> Path:
        """For what stays on this machine wherever the store is."""
        return self.store_location if isinstance(self.store_location, Path) else self.root / STORE

    @property
    def sealed_folder(self) -> Path:
        """Holdouts' drafts and sheets are edited in place, so they are on this machine wherever the rest is sealed."""
        return self.sealed_location if isinstance(self.sealed_location, Path) else self.root / SEALED

    def create_sealed_folder(self) -> None:
        open_files(self.sealed_folder).create(private=True)

    def open_store(self) -> Store:
        return Store.open(self.store_location)

    def suite_names(self) -> list[str]:
        folders = self.datasets.glob("[!.]*")
        return sorted(f.name for f in folders if (f / "suite.yaml").exists() or any(f.glob("v*/manifest.json")))

    def suite(self, name: str) -> "Suite":
        """`name` may carry a version, which is ignored."""
        name = name.partition("@")[0]
        if name not in (names := self.suite_names()):
            remedy = suggest(name, names) if names else f"Start one: eval-pipeline init {name} --from FILE"
            raise EvalError(f"There is no suite '{name}' in {shown(self.datasets)}. {remedy}")
        return Suite(self, name)

    def person(self, by: str | None, otherwise: str = "") -> str:
        name = (by or "").strip() or git.user(self.root) or otherwise
        if not name:
            raise EvalError("Who is doing this? Pass --by NAME, or set git's user.name.")
        return name


Where = Project | Path | str | None


def _is_root(folder: Path) -> bool:
    return (folder / ".git").exists() or any(folder.glob("datasets/*/suite.yaml"))


def _is_holdout(folder: Path) -> bool:
    """As its first version was frozen, or else as the draft says."""
    if (first := folder / "v1.0.0").is_dir():
        return (first / HASHES).exists()
    with suppress(EvalError):
        document = read_yaml(folder / "suite.yaml")
        return isinstance(document, dict) and document.get("role") == "holdout"
    return False


class Suite:
    """One suite as it stands now. It reads each thing once, so make a new one for each command."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.name, self.folder = project, name, project.datasets / name
        self.is_holdout = _is_holdout(self.folder)
        self.store = project.open_store()
        if self.is_holdout:
            self.store = Store(self.store.files, open_files(project.sealed_location or project.sealed_folder))
        self.sealed_draft = project.sealed_folder / "drafts" / name
        self.decisions = Decisions(self.folder / "decisions")
        self.systems = Systems(
            self.folder,
            project.root,
            lambda: [self.load(manifest) for manifest in self.line],
            self.home,
            self.discreetly,
        )
        self._contracts: dict[str, Contract] = {}
        self._diffs: dict[tuple[str, str], Diff] = {}

    @cached_property
    def line(self) -> list[Manifest]:
        return read_line(self.folder)

    @cached_property
    def draft(self) -> Contract:
        from eval_pipeline.contracts.draft import read_draft
        from eval_pipeline.execution.grading import check_graders

        spec = read_spec(self.folder / "suite.yaml")
        if (spec.role == "holdout") != self.is_holdout:
            raise EvalError(
                f"suite.yaml, key 'role': {self.name} has versions that are {'' if self.is_holdout else 'not '}sealed, "
                "and that cannot change. Set it back, and start another suite."
            )
        if not self.has_draft:
            raise EvalError(f"The draft of the holdout {self.name} is not in {shown(self.sealed_draft)}. {_ACCESS}")
        with self.discreetly():
            draft = read_draft(self.folder, self.project.root, self.home)
            check_graders(draft)
        return draft

    @property
    def has_draft(self) -> bool:
        """A holdout's is only with those who have access."""
        if not self.is_holdout:
            return True
        file = read_spec(self.folder / "suite.yaml").cases.file
        return bool(matching(self.home(file), file))

    def home(self, pattern: str) -> Path:
        """The folder that a file of cases, outputs, verdicts or labels is named from."""
        if not (self.is_holdout and os.access(self.sealed_draft, os.R_OK | os.X_OK)):
            return self.folder
        here, there = (
            {os.path.relpath(p, base) for p in matching(base, pattern)} for base in (self.folder, self.sealed_draft)
        )
        if here and there - here:
            raise PlainError(
                f"Some files of '{pattern}' are sealed already. Move the rest to {shown(self.sealed_draft)}."
            )
        return self.sealed_draft if there and not here else self.folder

    def place_for(self, path: Path) -> Path:
        """Where a file that holds cases or outputs may be written."""
        if not self.is_holdout or path.resolve().is_relative_to(self.project.sealed_folder):
            return path
        self.project.create_sealed_folder()
        return self.sealed_draft / path.name

    def opened(self, contract: Contract) -> Contract:
        """The contract, if its text can be read from here."""
        if contract.masked:
            raise PlainError(
                f"{contract.name} is a holdout, and its cases are not in {self.store.texts.shown()}. {_ACCESS}"
            )
        return contract

    @contextmanager
    def discreetly(self) -> Iterator[None]:
        """For work on a holdout's text: an error leaves its message in the sealed location, and shows only where."""
        try:
            yield
        except Exception as error:
            if not self.is_holdout or isinstance(error, PlainError | OSError) or getattr(error, "veiled", False):
                raise
            ours = isinstance(error, EvalError)
            place = _PLACE.match(str(error)) if ours else None
            where = self.store.veiled(str(error) if ours else "".join(traceback.format_exception(error)))
            hidden = (
                type(error)(f"{place[0] if place else self.name}: {where}")
                if ours
                else UnfinishedError(f"A bug: {where}")
            )
            # Dagster prints an error's whole chain.
            error.args, error.__cause__, error.__context__ = (), None, None
            vars(error).clear()
            vars(hidden)["veiled"] = True
            raise hidden from None

    @cached_property
    def erasures(self) -> list[Erasure]:
        return self.decisions.all(Erasure)

    @cached_property
    def git_state(self) -> tuple[str | None, bool | None]:
        return git.state(self.project.root)

    @cached_property
    def approved(self) -> set[str]:
        """The digests of the approved versions. The first needs no approval."""
        return {approval.digest for approval in self.decisions.all(Approval)} | {m.digest for m in self.line[:1]}

    @property
    def active(self) -> Manifest:
        if not self.line:
            raise EvalError(
                f"{self.name} has no version yet. Freeze one with `eval-pipeline freeze {self.name} --reason TEXT`, or "
                f"try the draft as {self.name}@draft."
            )
        digests = {head.digest: head.version for head in self.activation_heads}
        if len(digests) > 1:
            raise EvalError(
                f"Two branches activated different versions of {self.name}: {' and '.join(digests.values())}. "
                f"Settle it: eval-pipeline activate {self.name}@VERSION"
            )
        return self._manifest(next(iter(digests)), "The activation") if digests else self.line[0]

    @property
    def pending(self) -> list[Manifest]:
        """The approved versions that wait to be activated."""
        later = self.line[self.line.index(self.active) + 1 :] if self.line else []
        return list(takewhile(lambda manifest: manifest.digest in self.approved, later))

    @cached_property
    def nightly(self) -> Nightly | None:
        """Only this key is read, so that a half-edited draft does not stop the nights."""
        path = self.folder / "suite.yaml"
        document = read_yaml(path) if path.exists() else None
        given = document.get("nightly") if isinstance(document, dict) else None
        return None if given is None else convert(given, Nightly, path, "nightly")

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
            raise EvalError(
                f'Two branches each set the baseline of {self.name}. Settle it: eval-pipeline bless RUN --reason "…"'
            )
        active = {head.digest for head in self.activation_heads}
        return max(baselines, key=lambda head: (head.digest in active, head.at))

    @property
    def baselines(self) -> list[Baseline]:
        """The baseline, or each branch's, for the commands that work while that is unsettled."""
        return [head for head in self.baseline_heads if isinstance(head, Baseline)]

    def require_approved(self, contract: Contract, to: str) -> None:
        """A version holds the changes of all before it, so each of those must be approved too."""
        if contract.version == DRAFT:
            raise EvalError(f"A draft's results decide nothing, so {contract.name} cannot {to}. Freeze it first.")
        for manifest in self.line[: self.line.index(contract.manifest) + 1]:
            if manifest.digest not in self.approved:
                version = f"{self.name}@{manifest.version}"
                raise EvalError(
                    f"{contract.name} cannot {to} until {version} is approved: eval-pipeline approve {version}"
                )

    def citing(self, contract: Contract, by: str) -> dict[str, Any]:
        """The fields that every decision starts with."""
        return {"suite": self.name, "version": contract.version, "digest": contract.manifest.digest, "by": by}

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """Hold the suite while a decision is written, and refuse if one that it rests on has just been replaced."""
        self.store.create(sealed=False)
        with self.store.files.holding(self.name):
            now = Suite(self.project, self.name)
            if (now.activation_heads, now.baseline_heads) != (self.activation_heads, self.baseline_heads):
                raise EvalError(f"The baseline or active version of {self.name} has just changed. Run this again.")
            yield

    def _manifest(self, digest: str, citer: str) -> Manifest:
        if manifest := next((manifest for manifest in self.line if manifest.digest == digest), None):
            return manifest
        raise EvalError(
            f"{citer} cites a version of {self.name} (digest {digest[:12]}) that this checkout does not have. Check "
            "out the branch that has it, or restore it from git."
        )

    def by_digest(self, digest: str, citer: str = "A decision") -> Contract:
        return self.load(self._manifest(digest, citer))

    def by_run(self, run: RunHead) -> Contract:
        if run.version != DRAFT:
            return self.by_digest(run.digest, run.id)
        if self.draft.manifest.fingerprint != run.fingerprint:
            raise EvalError(f"{run.id} was graded under a draft that has since changed. Run it again with --reuse.")
        return self.draft

    def load(self, manifest: Manifest) -> Contract:
        if manifest.digest not in self._contracts:
            stones = {
                one.case: one.tombstones[manifest.digest] for one in self.erasures if manifest.digest in one.tombstones
            }
            self._contracts[manifest.digest] = load_snapshot(self.folder, manifest, self.store.keep(self.name), stones)
        return self._contracts[manifest.digest]

    def contract(self, name: str) -> Contract:
        """The contract that `SUITE`, `SUITE@1.2.0` or `SUITE@draft` means."""
        suite, at, version = name.partition("@")
        if suite != self.name:
            raise EvalError(f"{name} is not a version of {self.name}, and different suites are never comparable.")
        if version == DRAFT:
            return self.draft
        if not at:
            return self.load(self.active)
        versions = {manifest.version: manifest for manifest in self.line}
        if version.removeprefix("v") not in versions:
            raise EvalError(f"{self.name} has no version '{version}'. It has: {', '.join([*versions, DRAFT])}.")
        return self.load(versions[version.removeprefix("v")])

    def parent_diff(self, snapshot: Contract) -> Diff | None:
        parent = snapshot.manifest.parent
        return self.diff(self.contract(f"{self.name}@{parent}"), snapshot) if parent else None

    def diff(self, old: Contract, new: Contract) -> Diff:
        key = old.manifest.digest, new.manifest.digest
        if key not in self._diffs:
            self._diffs[key] = Diff(old, new)
        return self._diffs[key]
