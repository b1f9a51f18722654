"""Snapshots on disk: the line of versions, loading one whole and unedited, and writing a new one."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from eval_pipeline.contracts.cases import Cases
from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.fingerprints import describe
from eval_pipeline.contracts.manifest import Manifest
from eval_pipeline.contracts.spec import SuiteSpec
from eval_pipeline.records import stored
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import publish, publishing_folder, read_normalized, reading, shown
from eval_pipeline.records.hashing import hash_bytes, hash_without

CASES, MANIFEST, SETTINGS, CHANGELOG = "cases.jsonl", "manifest.json", "suite.yaml", "CHANGELOG.md"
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
    if hash_without(msgspec.json.decode(content), "digest") != manifest.digest:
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


def load_snapshot(folder: Path, manifest: Manifest, cached: Callable[[str], Cases | None]) -> Contract:
    """`cached` may hand back the cases for a hash of cases.jsonl, to save parsing it."""
    snapshot = snapshot_folder(folder, manifest.version)
    contents = {name: _read_copy(snapshot / name, hashed) for name, hashed in manifest.files.items() if name != CASES}
    hashes = {name: hash_bytes(content) for name, content in contents.items()}
    digest = hashlib.sha256()
    for chunk in _case_chunks(_present(snapshot / CASES)):
        digest.update(chunk)
    hashes[CASES] = digest.hexdigest()
    for name, expected in manifest.files.items():
        if hashes[name] != expected:
            raise _edited(snapshot / name)
    try:
        spec = msgspec.convert(manifest.settings, SuiteSpec)
    except msgspec.ValidationError as error:
        raise EvalError(f"{shown(snapshot)} needs a newer release ({error}). Upgrade eval-pipeline.") from None
    return Contract(
        manifest,
        spec,
        {path: contents[copy] for path, copy in manifest.sources.items()},
        lambda: cached(hashes[CASES]) or Cases.from_jsonl(_case_chunks(snapshot / CASES)),
    )


def check_whole(folder: Path, snapshot: Contract) -> None:
    """Beyond what loading checks: that nothing was slipped in, and that the manifest's hashes are the cases' own."""
    manifest, path = snapshot.manifest, snapshot_folder(folder, snapshot.version)
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path).as_posix()
        ignored = file.name.startswith(".") or "__pycache__" in file.parts
        if file.is_file() and not ignored and name not in (MANIFEST, *manifest.files):
            raise EvalError(f"{shown(file)} was added to a frozen snapshot. Remove it.")
    cases = Cases.from_jsonl(_case_chunks(path / CASES))
    hashes = manifest.components["rubric"], manifest.components["schema"]
    again = describe(manifest.suite, snapshot.spec, cases, manifest.graders, *hashes)
    if (again.fingerprint, again.components, again.slices) != (
        manifest.fingerprint,
        manifest.components,
        manifest.slices,
    ):
        raise _edited(path / MANIFEST)
    if not cases.to_table().equals(snapshot.cases.to_table()):
        raise EvalError(f"The store's copy of the cases of {snapshot.name} is wrong. Delete its cases/ folder.")


def write_snapshot(
    folder: Path, draft: Contract, manifest: Manifest, changelog: Iterable[str], settings: bytes
) -> Manifest:
    """Write the draft as `manifest.version`, all at once or not at all. Returns the manifest with its digest."""
    copies = {path: _copy_name(path) for path in draft.sources}
    contents = {copies[path]: content for path, content in draft.sources.items()}
    contents[SETTINGS] = settings
    contents[CHANGELOG] = "".join(changelog).encode()
    target = snapshot_folder(folder, manifest.version)
    with publishing_folder(target) as staged:
        digest = hashlib.sha256()
        with (staged / CASES).open("wb") as file:
            for chunk in draft.cases.to_jsonl():
                digest.update(chunk)
                file.write(chunk)
        for name, content in contents.items():
            publish(staged / name, content)
        files = {CASES: digest.hexdigest(), **{name: hash_bytes(contents[name]) for name in sorted(contents)}}
        manifest = msgspec.structs.replace(manifest, files=files, sources=copies)
        manifest.digest = hash_without(msgspec.to_builtins(manifest), "digest")
        publish(staged / MANIFEST, stored.dump(manifest))
    return manifest


def _copy_name(path: str) -> str:
    """Files from above the suite's folder, and any that share a name with the snapshot's own, are set apart."""
    # Many file systems ignore letter case.
    if path.lower().partition("/")[0] in (CASES, MANIFEST, SETTINGS, CHANGELOG.lower(), "_draft", "_up"):
        return f"_draft/{path}"
    return "/".join("_up" if part == ".." else part for part in path.split("/"))
