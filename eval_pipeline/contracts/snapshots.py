"""Snapshots on disk: the line of versions, loading one whole and unedited, and writing a new one."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.contracts.cases import Cases
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.fingerprints import describe, graded_hashes, is_typed
from eval_pipeline.contracts.manifest import Manifest
from eval_pipeline.contracts.spec import SuiteSpec
from eval_pipeline.contracts.tombstones import Tombstone, erased
from eval_pipeline.contracts.tombstones import masked as masked_cases
from eval_pipeline.records import cells, stored
from eval_pipeline.records.errors import EvalError, PlainError
from eval_pipeline.records.files import publish, publishing_folder, read_normalized, reading, shown
from eval_pipeline.records.hashing import hash_bytes, hash_value, hash_without

CASES, MANIFEST, SETTINGS, CHANGELOG = "cases.jsonl", "manifest.json", "suite.yaml", "CHANGELOG.md"
HASHES = "hashes.jsonl"  # a holdout's cases, masked
LARGE = 50_000_000  # bytes of cases; git hosts start to object here
_CASE_COMPONENTS = ("cases", "references", "slices", "weights", "metadata")
_FOLDER = re.compile(r"v(\d+)\.(\d+)\.(\d+)")


def snapshot_folder(folder: Path, version: str) -> Path:
    return folder / f"v{version}"


def read_line(folder: Path) -> list[Manifest]:
    """A suite's manifests, oldest first, each checked against its digest and its parent's."""
    found = {tuple(map(int, m.groups())): path for path in folder.glob("v*") if (m := _FOLDER.fullmatch(path.name))}
    line = [_read_manifest(found[number]) for number in sorted(found)]
    for previous, manifest in zip([None, *line], line, strict=False):
        if manifest.parent_digest == (previous and previous.digest):
            continue
        name = f"{folder.name}@{manifest.version}"
        if twin := next((m for m in line if m is not manifest and m.parent_digest == manifest.parent_digest), None):
            branch = ", ".join(shown(snapshot_folder(folder, m.version)) for m in _branch(manifest, line))
            raise EvalError(
                f"{name} and {folder.name}@{twin.version} were both frozen from {manifest.parent or 'nothing'}, as "
                f"after a merge, and versions form one line. Move {branch} "
                "out of the suite, keep both sets of edits in the draft, and freeze again; or let this do it: "
                f"eval-pipeline renumber {folder.name} --onto BRANCH"
            )
        raise EvalError(
            f"{name} was frozen from a version {manifest.parent} that is gone or has been replaced. "
            f"Restore {shown(snapshot_folder(folder, manifest.parent or ''))} from git."
        )
    return line


def _branch(first: Manifest, line: list[Manifest]) -> list[Manifest]:
    """A version and all that descend from it."""
    branch = [first]
    for manifest in line:
        if any(manifest.parent_digest == member.digest for member in branch):
            branch.append(manifest)
    return branch


def _present(path: Path) -> Path:
    if not path.is_file():
        raise EvalError(
            f"{shown(path)} is missing from its snapshot. Restore it from git, and check that no .gitignore hides it."
        )
    return path


def _read_copy(path: Path, expected: str) -> bytes:
    """The frozen bytes, whether or not a checkout has changed the line ends."""
    with reading(path):
        content = _present(path).read_bytes()
    # Normalising a second time can change a file again: CR CR LF became CR LF when it was frozen.
    return content if hash_bytes(content) == expected else read_normalized(path)


def _edited(path: Path) -> EvalError:
    return EvalError(
        f"{shown(path)} was edited after it was frozen. Restore it from git; to change the suite, edit the draft and "
        "freeze a new version."
    )


def _read_manifest(snapshot: Path) -> Manifest:
    path = snapshot / MANIFEST
    if not path.is_file():
        raise EvalError(
            f"{shown(snapshot)} is named like a snapshot, but has no {MANIFEST}. Restore that from git or, if the "
            "folder is left over from another branch, remove it."
        )
    content = read_normalized(path)
    if b"\n<<<<<<< " in b"\n" + content:
        raise EvalError(
            f"{shown(path)} has merge conflicts: two branches each froze this version, and versions form one line. "
            f"Keep both sets of edits in the draft, and freeze again with: eval-pipeline renumber "
            f"{snapshot.parent.name} --onto BRANCH"
        )
    manifest = stored.load(content, Manifest, shown(path))
    if not stored.has_hash(content, "digest", manifest.digest):
        raise _edited(path)
    if snapshot.name != f"v{manifest.version}":
        raise EvalError(f"{shown(snapshot)} holds version {manifest.version}. Give the folder its old name back.")
    if snapshot.parent.name != manifest.suite:
        raise EvalError(
            f"{shown(snapshot)} is a snapshot of the suite '{manifest.suite}'. Give the suite's folder that name back "
            "or, to start a new suite from a copy, delete the copy's version folders."
        )
    return manifest


def _case_chunks(path: Path) -> Iterator[bytes]:
    with reading(path), path.open("rb") as file:
        while chunk := file.read(8_000_000) + file.readline():
            yield chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk


class Keep(Protocol):
    """The store, as a snapshot needs it."""

    def has_cases(self, hashed: str) -> bool: ...
    def cases(self, hashed: str) -> Cases | None: ...
    def put_cases(self, hashed: str, cases: Cases) -> None: ...
    def source(self, hashed: str) -> bytes | None: ...
    def put_source(self, hashed: str, content: bytes) -> None: ...
    def key(self) -> str: ...


def holds_case_text(name: str) -> bool:
    """Whether a file of a snapshot quotes cases or outputs. Erasing may rewrite these, and no others."""
    return name in (CASES, CHANGELOG) or (name.startswith(("verdicts/", "calibration/")) and name.endswith(".jsonl"))


def case_file_hash(chunks: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def cases_in_git(folder: Path, manifest: Manifest) -> Cases | None:
    """Without the store, and unchecked. A holdout's are masked."""
    names = manifest.files.keys() & {CASES, HASHES}
    return Cases.from_jsonl(_case_chunks(snapshot_folder(folder, manifest.version) / names.pop())) if names else None


def load_snapshot(folder: Path, manifest: Manifest, keep: Keep, tombstones: dict[str, Tombstone]) -> Contract:
    snapshot, files, kept = snapshot_folder(folder, manifest.version), manifest.files, manifest.stored
    masked = HASHES in files and not keep.has_cases(kept[CASES])
    contents = {name: _read_copy(snapshot / name, files[name]) for name in files.keys() - {CASES, HASHES}}
    if kept.keys() - {CASES} and keep.has_cases(kept[CASES]):
        contents |= {name: keep.source(kept[name]) or b"" for name in kept.keys() - {CASES}}
    hashes = {name: hash_bytes(content) for name, content in contents.items()}
    hashes |= {name: case_file_hash(_case_chunks(_present(snapshot / name))) for name in files.keys() & {CASES, HASHES}}
    for name in sorted(hashes):
        rewritten = [stone.files.get(name) for stone in tombstones.values() if holds_case_text(name)]
        if hashes[name] not in ((files | kept)[name], *rewritten):
            raise _edited(snapshot / name) if name in files else _not_kept(manifest, name)
    try:
        spec = msgspec.convert(manifest.settings, SuiteSpec)
    except msgspec.ValidationError as error:
        raise EvalError(f"{shown(snapshot)} needs a newer release ({error}). Upgrade eval-pipeline.") from None

    def load_cases() -> Cases:
        if masked:
            return Cases.from_jsonl(_case_chunks(snapshot / HASHES))
        cases = keep.cases((files | kept)[CASES])
        if cases is None and CASES in kept:
            raise _not_kept(manifest, CASES)
        return _buried(cases or Cases.from_jsonl(_case_chunks(snapshot / CASES)), tombstones)

    sources = {path: contents[copy] for path, copy in manifest.sources.items() if copy in contents}
    return Contract(manifest, spec, sources, load_cases, masked, tombstones)


def _buried(cases: Cases, tombstones: dict[str, Tombstone]) -> Cases:
    """Also where this machine's store has not been told of the erasure yet."""
    return erased(cases, {case: stone.input for case, stone in tombstones.items()}) if tombstones else cases


def _not_kept(manifest: Manifest, name: str) -> EvalError:
    return PlainError(
        f"{manifest.suite}@{manifest.version} keeps its {name} in the store, and this store's copy is missing or "
        "damaged. Point EVAL_PIPELINE_STORE at the store that it was frozen into, or restore that from a backup."
    )


def check_whole(folder: Path, snapshot: Contract) -> None:
    """Beyond what loading checks: that nothing was slipped in, and that the manifest's hashes are the cases' own."""
    manifest, path = snapshot.manifest, snapshot_folder(folder, snapshot.version)
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path).as_posix()
        ignored = file.name.startswith(".") or "__pycache__" in file.parts
        if file.is_file() and not ignored and name not in (MANIFEST, *manifest.files):
            raise EvalError(f"{shown(file)} was added to a frozen snapshot. Remove it.")
    if snapshot.masked:
        return
    written = Cases.from_jsonl(_case_chunks(path / CASES)) if CASES in manifest.files else snapshot.cases
    cases = _buried(written, snapshot.tombstones)
    if not written.input.equals(cases.input):
        raise EvalError(f"{shown(path / CASES)} holds a case that was erased. Run `eval-pipeline erase` on it again.")
    hashes, components = graded_hashes(snapshot.spec, cases), manifest.components
    if stones := [snapshot.tombstones.get(case) for case in cases.id.filter(cases.erased).to_pylist()]:
        kept = zip(*([stone.reference, *stone.read] if stone else [""] * len(hashes) for stone in stones), strict=True)
        hashes = [
            pc.replace_with_mask(h, pa.array(cases.erased), cells.texts(k)) for h, k in zip(hashes, kept, strict=True)
        ]
    again = describe(manifest.suite, snapshot.spec, cases, manifest.graders, components, hashes)
    if stones:  # this hash is of the text itself; the erasure's hash of the file stands in for it
        again.components["metadata"] = components["metadata"]
    if (again.fingerprint, again.components, again.slices) != (manifest.fingerprint, components, manifest.slices):
        raise _edited(path / MANIFEST) if CASES in manifest.files else _not_kept(manifest, CASES)
    if not cases.to_table().equals(snapshot.cases.to_table()):
        folder_name = f"cases/{manifest.suite}/{manifest.files[CASES][:32]}"
        raise EvalError(f"The store's copy of the cases of {snapshot.name} is wrong. Delete its folder {folder_name}.")


def cases_go_to_git(draft: Contract) -> bool:
    spec, cases = draft.spec, draft.cases
    if spec.role == "holdout" or spec.keep_cases:
        return spec.keep_cases == "git"
    return sum(column.nbytes for column in (cases.id, cases.input, cases.reference, cases.metadata)) <= LARGE


def write_snapshot(
    folder: Path, draft: Contract, manifest: Manifest, changelog: Iterable[str], settings: bytes, keep: Keep
) -> Manifest:
    """Write the draft as `manifest.version`, all at once or not at all. Returns the manifest with its digest."""
    copies = {path: _copy_name(path) for path in draft.sources}
    contents = {copies[path]: content for path, content in draft.sources.items()}
    kept, name, public = dict[str, str](), CASES, draft.cases
    if not cases_go_to_git(draft):
        # The components already cover every cell, so the cases need not be written out as text to be hashed.
        kept[CASES] = hash_value([manifest.components[part] for part in _CASE_COMPONENTS])
        keep.put_cases(kept[CASES], draft.cases)
        for source in filter(holds_case_text, sorted(contents)):
            kept[source] = hash_bytes(contents[source])
            keep.put_source(kept[source], contents.pop(source))
    if draft.spec.role == "holdout":
        name, public = HASHES, masked_cases(draft.cases, keep.key(), typed=is_typed(draft.spec))
    contents[SETTINGS] = settings
    contents[CHANGELOG] = "".join(changelog).encode()
    with publishing_folder(snapshot_folder(folder, manifest.version)) as staged:
        files = {} if name in kept else {name: write_cases(staged / name, public)}
        for copy, content in contents.items():
            publish(staged / copy, content)
        files |= {copy: hash_bytes(contents[copy]) for copy in sorted(contents)}
        manifest = msgspec.structs.replace(manifest, files=files, sources=copies, stored=kept)
        manifest.digest = hash_without(msgspec.to_builtins(manifest), "digest")
        publish(staged / MANIFEST, stored.dump(manifest))
    if CASES in files:
        keep.put_cases(files[CASES], draft.cases)
    return manifest


def write_cases(path: Path, cases: Cases) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in cases.to_jsonl():
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _copy_name(path: str) -> str:
    """Files from above the suite's folder, and any that share a name with the snapshot's own, are set apart."""
    # Many file systems ignore letter case.
    if path.lower().partition("/")[0] in (CASES, HASHES, MANIFEST, SETTINGS, CHANGELOG.lower(), "_draft", "_up"):
        return f"_draft/{path}"
    return "/".join("_up" if part == ".." else part for part in path.split("/"))
