"""Snapshots on disk: writing one, listing a suite's versions, and loading one checked against its hashes."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

import msgspec

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.files import publish, publishing_folder, read_normalized, reading, shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_chunks, hash_value, hash_without
from eval_pipeline.core.contracts.case_files import FOLDER, LISTING, CaseFiles
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.contracts.fingerprints import is_typed
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.contracts.tombstones import Tombstone, erased
from eval_pipeline.core.contracts.tombstones import masked as masked_cases

CASES, MANIFEST, SETTINGS, CHANGELOG = "cases.jsonl", "manifest.json", "suite.yaml", "CHANGELOG.md"
HASHES = "hashes.jsonl"  # a holdout's cases, masked
_FOLDER = re.compile(r"v(\d+)\.(\d+)\.(\d+)")
LARGE = 50_000_000  # bytes of cases; git hosts start to object here
_CASE_COMPONENTS = ("cases", "references", "slices", "weights", "metadata")


def snapshot_folder(folder: Path, version: str) -> Path:
    return folder / f"v{version}"


def read_versions(folder: Path, read: Callable[[Path], Manifest] | None = None) -> list[Manifest]:
    """A suite's manifests, oldest first, each checked against its digest and its parent's."""
    matches = {path: _FOLDER.fullmatch(path.name) for path in folder.glob("v*")}
    folders = {tuple(map(int, match.groups())): path for path, match in matches.items() if match}
    versions = [(read or read_manifest)(folders[number] / MANIFEST) for number in sorted(folders)]
    for previous, manifest in zip([None, *versions], versions, strict=False):
        if manifest.parent_digest == (previous and previous.digest):
            continue
        name = f"{folder.name}@{manifest.version}"
        children = (other for other in versions if other.parent_digest == manifest.parent_digest)
        if sibling := next((child for child in children if child is not manifest), None):
            branch = ", ".join(shown(snapshot_folder(folder, other.version)) for other in _branch(manifest, versions))
            raise PlainError(
                f"{name} and {folder.name}@{sibling.version} were both frozen from {manifest.parent or 'nothing'}, as "
                f"after a merge, but versions cannot branch. Move {branch} "
                "out of the suite, keep both sets of edits in the draft, and freeze again; or let this do it: "
                f"eval-pipeline renumber {folder.name} --onto BRANCH"
            )
        raise PlainError(
            f"{name} was frozen from a version {manifest.parent} that is gone or has been replaced. "
            f"Restore {shown(snapshot_folder(folder, manifest.parent or ''))} from git."
        )
    return versions


def _branch(first: Manifest, versions: list[Manifest]) -> list[Manifest]:
    """A version and all that descend from it."""
    branch = [first]
    for manifest in versions:
        if any(manifest.parent_digest == member.digest for member in branch):
            branch.append(manifest)
    return branch


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise PlainError(
            f"{shown(path)} is missing from its snapshot. Restore it from git, and check that no .gitignore hides it."
        )
    return path


def _read_copy(path: Path, expected: str) -> bytes:
    """The frozen bytes, whether or not a checkout has changed the line ends."""
    with reading(path):
        content = require_file(path).read_bytes()
    # Normalising a second time can change a file again: CR CR LF became CR LF when it was frozen.
    return content if hash_bytes(content) == expected else read_normalized(path)


def was_edited(path: Path) -> EvalError:
    return PlainError(
        f"{shown(path)} was edited after it was frozen. Restore it from git; to change the suite, edit the draft and "
        "freeze a new version."
    )


def read_manifest(path: Path) -> Manifest:
    snapshot = path.parent
    if not path.is_file():
        raise PlainError(
            f"{shown(snapshot)} is named like a snapshot, but has no {MANIFEST}. Restore that from git or, if the "
            "folder is left over from another branch, remove it."
        )
    content = read_normalized(path)
    if b"\n<<<<<<< " in b"\n" + content:
        raise PlainError(
            f"{shown(path)} has merge conflicts: two branches each froze this version, but versions cannot branch. "
            f"Keep both sets of edits in the draft, and freeze again with: eval-pipeline renumber "
            f"{snapshot.parent.name} --onto BRANCH"
        )
    manifest = record_format.load(content, Manifest, shown(path))
    if not record_format.has_hash(content, "digest", manifest.digest):
        raise was_edited(path)
    if snapshot.name != f"v{manifest.version}":
        raise PlainError(f"{shown(snapshot)} holds version {manifest.version}. Give the folder its old name back.")
    if snapshot.parent.name != manifest.suite:
        raise PlainError(
            f"{shown(snapshot)} is a snapshot of the suite '{manifest.suite}'. Give the suite's folder that name back "
            "or, to start a new suite from a copy, delete the copy's version folders."
        )
    return manifest


def case_chunks(path: Path) -> Iterator[bytes]:
    with reading(path), path.open("rb") as file:
        while chunk := file.read(8_000_000) + file.readline():
            yield chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk


class PartsStore(Protocol):
    """The part of the store that holds what a snapshot keeps out of git."""

    def has_cases(self, hashed: str) -> bool: ...
    def cases(self, hashed: str) -> Cases | None: ...
    def put_cases(self, hashed: str, cases: Cases) -> None: ...
    def source(self, hashed: str) -> bytes | None: ...
    def put_source(self, hashed: str, content: bytes) -> None: ...
    def put_file(self, key: str, read: Callable[[str], bytes]) -> None: ...
    def key(self) -> str: ...


def holds_case_text(name: str) -> bool:
    """Whether a file of a snapshot quotes cases or outputs. Erasing may rewrite these, and no others."""
    return name in (CASES, CHANGELOG, LISTING) or (
        name.startswith(("verdicts/", "calibration/")) and name.endswith(".jsonl")
    )


def cases_in_git(folder: Path, manifest: Manifest) -> Cases | None:
    """A snapshot's cases as git has them, unchecked and without the store. A holdout's are masked."""
    names = manifest.files.keys() & {CASES, HASHES}
    return Cases.from_jsonl(case_chunks(snapshot_folder(folder, manifest.version) / names.pop())) if names else None


def load_snapshot(
    folder: Path,
    manifest: Manifest,
    parts: PartsStore,
    tombstones: dict[str, Tombstone],
    case_files: CaseFiles,
    *,
    whole: bool = True,
) -> Contract:
    """A snapshot's contract. An edited snapshot is refused, and its cases are read only when first used.

    Unless it must be `whole`, it lacks its graders' files, and needs only its cases: the store's, or else its own.
    """
    snapshot, files, in_store = snapshot_folder(folder, manifest.version), manifest.files, manifest.stored
    masked = HASHES in files and not parts.has_cases(in_store[CASES])
    of_cases = files.keys() & {CASES, HASHES} if whole or not parts.has_cases((files | in_store)[CASES]) else set()
    contents = {name: _read_copy(snapshot / name, files[name]) for name in files.keys() - {CASES, HASHES} if whole}
    if whole and in_store.keys() - {CASES} and parts.has_cases(in_store[CASES]):
        contents |= {name: parts.source(in_store[name]) or b"" for name in in_store.keys() - {CASES}}
    hashes = {name: hash_bytes(content) for name, content in contents.items()}
    hashes |= {name: hash_chunks(case_chunks(require_file(snapshot / name))) for name in of_cases}
    for name in sorted(hashes):
        rewritten = [tombstone.files.get(name) for tombstone in tombstones.values() if holds_case_text(name)]
        if hashes[name] not in ((files | in_store)[name], *rewritten):
            raise was_edited(snapshot / name) if name in files else missing_from_store(manifest, name)
    try:
        spec = msgspec.convert(manifest.settings, SuiteSpec)
    except msgspec.ValidationError as error:
        raise PlainError(f"{shown(snapshot)} needs a newer release ({error}). Upgrade eval-pipeline.") from None

    def load_cases() -> Cases:
        if masked:
            return Cases.from_jsonl(case_chunks(snapshot / HASHES))
        cases = parts.cases((files | in_store)[CASES])
        if cases is None and CASES not in of_cases:
            raise missing_from_store(manifest, CASES)
        return without_erased(cases or Cases.from_jsonl(case_chunks(snapshot / CASES)), tombstones)

    sources = {path: contents[copy] for path, copy in manifest.sources.items() if copy in contents}
    return Contract(manifest, spec, sources, load_cases, masked, tombstones, folder.parent.parent, case_files)


def without_erased(cases: Cases, tombstones: dict[str, Tombstone]) -> Cases:
    """The cases without the erased ones' text, even if this machine's store has not had the erasure yet."""
    return erased(cases, {case: tombstone.input for case, tombstone in tombstones.items()}) if tombstones else cases


def missing_from_store(manifest: Manifest, name: str) -> EvalError:
    return PlainError(
        f"{manifest.suite}@{manifest.version} keeps its {name} in the store, and this store's copy is missing or "
        "damaged. Point EVAL_PIPELINE_STORE at the store that it was frozen into, or restore that from a backup."
    )


def cases_go_to_git(draft: Contract, *, ignored: bool) -> bool:
    """Whether the snapshot keeps its cases in git. `ignored` is whether git ignores one of the draft's data files."""
    spec, cases = draft.spec, draft.cases
    if spec.role == "holdout" or spec.keep_cases:
        return spec.keep_cases == "git"
    size = sum(column.nbytes for column in (cases.id, cases.input, cases.reference, cases.metadata))
    return not ignored and size <= LARGE


def write_snapshot(
    folder: Path,
    draft: Contract,
    manifest: Manifest,
    changelog: Iterable[str],
    settings: bytes,
    parts: PartsStore,
    *,
    in_git: bool,
) -> Manifest:
    """Write the draft as `manifest.version`, all at once or not at all. Returns the manifest with its digest."""
    copies = {path: _copy_name(path) for path in draft.sources}
    contents = {copies[path]: content for path, content in draft.sources.items()}
    in_store, case_file, public = dict[str, str](), CASES, draft.cases
    if not in_git:
        # The components already cover every cell, so the cases need not be written out as text to be hashed.
        in_store[CASES] = hash_value([manifest.components[part] for part in _CASE_COMPONENTS])
        parts.put_cases(in_store[CASES], draft.cases)
        for source in filter(holds_case_text, sorted(contents)):
            in_store[source] = hash_bytes(contents[source])
            parts.put_source(in_store[source], contents.pop(source))
    if draft.spec.role == "holdout":
        case_file, public = HASHES, masked_cases(draft.cases, parts.key(), typed=is_typed(draft.spec))
    contents[SETTINGS] = settings
    contents[CHANGELOG] = "".join(changelog).encode()
    with publishing_folder(snapshot_folder(folder, manifest.version)) as staged:
        files = {} if case_file in in_store else {case_file: _write_cases(staged / case_file, public)}
        _write_case_files(staged / FOLDER, draft, parts if manifest.case_files_in_store else None)
        for copy, content in contents.items():
            publish(staged / copy, content)
        files |= {copy: hash_bytes(contents[copy]) for copy in sorted(contents)}
        manifest = msgspec.structs.replace(manifest, files=files, sources=copies, stored=in_store)
        manifest.digest = hash_without(msgspec.to_builtins(manifest), "digest")
        publish(staged / MANIFEST, record_format.dump(manifest))
    if CASES in files:
        parts.put_cases(files[CASES], draft.cases)
    return manifest


def _write_case_files(folder: Path, draft: Contract, store: PartsStore | None) -> None:
    for key in draft.file_sizes:
        if store:
            store.put_file(key, draft.case_files.read)
        else:
            publish(folder / key, draft.case_files.read(key))
    if folder.exists():
        publish(folder / ".gitattributes", b"* -text\n")  # or a checkout may change their line ends
        publish(folder / ".gitignore", b"!*\n")  # whatever the repository says of such suffixes


def _write_cases(path: Path, cases: Cases) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in cases.to_jsonl():
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _copy_name(path: str) -> str:
    """A file's name inside the snapshot. Files from above the suite's folder, and clashing names, are set apart."""
    # Many file systems ignore letter case.
    if path.lower().partition("/")[0] in (CASES, HASHES, MANIFEST, SETTINGS, CHANGELOG.lower(), "_draft", "_up"):
        return f"_draft/{path}"
    return "/".join("_up" if part == ".." else part for part in path.split("/"))
