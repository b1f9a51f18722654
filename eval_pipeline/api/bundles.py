"""`export`: one zip file that `verify` accepts anywhere, with no repository and no store."""

import importlib.metadata
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from eval_pipeline.api.history import History
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.releasing import release_result
from eval_pipeline.contracts.snapshots import MANIFEST, snapshot_folder
from eval_pipeline.governance.decisions import Baseline, Release
from eval_pipeline.records import stored
from eval_pipeline.records.errors import EvalError, counted, suggest
from eval_pipeline.records.files import publish, reading, shown
from eval_pipeline.records.hashing import hash_bytes
from eval_pipeline.records.rulings import Done
from eval_pipeline.reports.audit import summary_report
from eval_pipeline.reports.document import to_markdown
from eval_pipeline.store.records import Bridge, Draw, Run

INDEX, STORE = "bundle.json", "store"
MAX_BYTES, MAX_FILES = 20 * 2**30, 1_000_000


class Index(msgspec.Struct, kw_only=True):
    format: int = stored.FORMAT
    suite: str
    release: str | None
    created_at: str
    commit: str | None
    dirty: bool | None
    tools: dict[str, str]
    files: dict[str, str]


def export(suite: str, out: Path | str | None = None, *, release: str | None = None, project: Where = None) -> Done:
    """Bundle a suite's snapshots, decisions and results; with `release`, only the results that it rests on."""
    found = Project.find(project).suite(suite)
    active = found.load(found.active)
    releases = found.decisions.all(Release)
    if release is not None:
        if not (named := [record for record in releases if record.name == release]):
            raise EvalError(f"{found.name} has no release '{release}'. {suggest(release, [r.name for r in releases])}")
        releases, active = named, found.by_digest(named[0].digest)
    path = Path(out or f"{found.name}{'-' + release if release else ''}.zip")
    if path.exists():
        raise EvalError(f"{shown(path)} exists already. Name another file with --out.")

    sources = {f"datasets/{found.name}/{file.relative_to(found.folder).as_posix()}": file for file in _committed(found)}
    runs, names = _results(found, releases[0] if release else None)
    sources |= {f"{STORE}/{name}": found.store.files.path(name) for name in names}
    tools = {name: importlib.metadata.version(name) for name in ("eval-pipeline", "numpy", "pyarrow")}
    commit, dirty = found.git_state
    shown_releases = [release_result(record, Path(found.decisions.path(record).name)) for record in releases]
    summary = to_markdown(summary_report(active, found.line, runs, shown_releases, tools, commit)).encode()
    hashes, buffer = {"SUMMARY.md": hash_bytes(summary)}, io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("SUMMARY.md", summary)
        for name, file in sources.items():
            with reading(file):
                content = file.read_bytes()
            archive.writestr(name, content, zipfile.ZIP_STORED if name.endswith(".parquet") else None)
            hashes[name] = hash_bytes(content)
        index = Index(
            suite=found.name,
            release=release,
            created_at=stored.now(),
            commit=commit,
            dirty=dirty,
            tools=tools,
            files=hashes,
        )
        archive.writestr(INDEX, stored.seal(index))
    publish(path, buffer.getbuffer())
    held = f"{counted(len(found.line), 'snapshot')} and {counted(len(runs), 'run')}"
    return Done(message=f"Wrote {shown(path)}: {held}. It holds the cases and outputs in full.", path=str(path))


def _committed(suite: Suite) -> Iterator[Path]:
    for manifest in suite.line:
        suite.load(manifest)
        yield from (snapshot_folder(suite.folder, manifest.version) / name for name in (MANIFEST, *manifest.files))
    yield from sorted(suite.decisions.folder.glob("*.json"))


def _results(suite: Suite, release: Release | None) -> tuple[list[Run], list[str]]:
    """The runs to bundle, and the names in the store of all that they and their bridges rest on."""
    store, digests = suite.store, {manifest.digest for manifest in suite.line}
    bridges = [b for b in store.all(Bridge, suite.name) if {b.old_digest, b.new_digest} <= digests]
    heads = [run for run in History(suite).runs if run.digest in digests]
    if release:
        bridges = [bridge for bridge in bridges if release.activation and bridge.id == release.activation.bridge]
        baseline: Baseline | None = release.baseline
        draws = {release.candidate.draw.id, *([baseline.measured.draw.id] if baseline else [])}
        ids = {attempt.run for attempt in release.attempts}
        ids |= {run for bridge in bridges for anchor in bridge.anchors for run in (anchor.old_run, anchor.new_run)}
        heads = [run for run in heads if run.draw in draws or run.id in ids]
    runs = [store.get(Run, suite.name, head.id) for head in heads]
    names = {store.name(Bridge, suite.name, bridge.id) for bridge in bridges}
    for run in runs:
        names |= {store.name(Run, suite.name, run.id), store.name(Draw, suite.name, run.draw), run.grades, *run.outputs}
    if not release:  # the grades that only a bridge's split used
        names |= {name for name in store.tables() if name.startswith(f"verdicts/{suite.name}/")}
    return runs, sorted(names)


@contextmanager
def opened_bundle(path: Path) -> Iterator[tuple[Project, dict[str, str]]]:
    """A bundle as a project in a temporary folder, and what is wrong with its files."""
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
        root, damage = Path(temporary).resolve(), {}
        try:
            with reading(path), zipfile.ZipFile(path) as archive:
                entries = [entry for entry in archive.infolist() if not entry.is_dir()]
                if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_BYTES:
                    raise EvalError(f"{shown(path)} unpacks to over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files.")
                if INDEX not in archive.namelist():
                    raise EvalError(f"{shown(path)} has no {INDEX}. Give a bundle that `eval-pipeline export` wrote.")
                found = {
                    entry.filename: hash_bytes(Path(archive.extract(entry, root)).read_bytes()) for entry in entries
                }
            expected = stored.unseal((root / INDEX).read_bytes(), Index, INDEX).files | {INDEX: found[INDEX]}
            for name in sorted({*found, *expected}):
                if found.get(name) != expected.get(name):
                    how = (
                        "is missing from"
                        if name not in found
                        else "was changed in"
                        if name in expected
                        else "was added to"
                    )
                    damage[name] = f"{name} {how} the bundle."
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            damage[path.name] = f"{shown(path)} is not a whole zip file ({error})."
        except EvalError as error:
            if not (root / INDEX).exists():
                raise
            damage[INDEX] = str(error)
        yield Project(root, root / STORE), damage
