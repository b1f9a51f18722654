"""`export`: writes a zip file that `verify` accepts with no repository and no store, and unpacks one for `verify`."""

import importlib.metadata
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.archives import opened_zip
from eval_pipeline.core.common.cells import encode_value
from eval_pipeline.core.common.errors import EvalError, PlainError, counted, require_known
from eval_pipeline.core.common.files import publish, reading, shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_file
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.case_files import FOLDER
from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.contracts.file_types import KEY
from eval_pipeline.core.contracts.snapshots import MANIFEST, snapshot_folder
from eval_pipeline.core.project.committed_outputs import output_files
from eval_pipeline.core.project.decisions import Activation, Release
from eval_pipeline.core.project.git_ignored import keep_quotes_from_git
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.render.document import Document, Heading, Table, facts, table, to_markdown
from eval_pipeline.core.results.base import Done
from eval_pipeline.core.results.releases import ReleaseResult
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.store.records import Bridge, Draw, GraderCheck, Run
from eval_pipeline.core.store.scratch import scratch
from eval_pipeline.core.store.store import TABLES
from eval_pipeline.features.releases.release import release_result
from eval_pipeline.features.releases.report import release_report

INDEX, STORE = "bundle.json", "store"
MAX_BYTES = 20 * 2**30
MAX_NIGHTLY_CASES = 10_000_000  # bytes of the store's own cases that are copied every night
_STORED_CASES = re.compile(
    r"cases/\w[\w.-]*/([0-9a-f]{32}(\.source|/[0-9a-f]{32}\.parquet(\.erased)?)|files/" + KEY + ")"
)


class Index(msgspec.Struct, kw_only=True):
    format: int = record_format.FORMAT
    suite: str
    release: str | None
    created_at: str
    commit: str | None
    dirty: bool | None
    tools: dict[str, str]
    files: dict[str, str]
    in_store: list[str] = []  # large tables of cases, which a night's bundle names and does not repeat
    damaged: list[str] = []  # versions of which a night's bundle has only the manifest


def export(suite: str, out: Path | str | None = None, *, release: str | None = None, project: Where = None) -> Done:
    """Bundle a suite's snapshots, decisions and results; with `release`, only the results that it rests on."""
    target = Project.find(project).suite(suite)
    target.require_frozen("a bundle")
    releases = target.decisions.all(Release)
    require_known(target.name, "release", release, [record.name for record in releases])
    named = next((record for record in releases if record.name == release), None)
    path = Path(out or f"{target.name}{'-' + release if release else ''}.zip")
    if path.exists():
        raise PlainError(f"{shown(path)} exists already. Name another file with --out.")

    with scratch() as folder:
        runs = _write_zip(target, folder / "bundle.zip", release=named)
        keep_quotes_from_git(target, path)
        publish(path, _memory_map(folder / "bundle.zip"))
    contents = f"{counted(len(target.versions), 'snapshot')} and {counted(len(runs), 'run')}"
    text = "It holds the cases and outputs in full."
    if target.is_holdout:
        text = "It holds scores and hashes, and no sealed text."
    return Done(message=f"Wrote {shown(path)}: {contents}. {text}", path=str(path))


def store_night(suite: Suite, name: str, runs: set[str]) -> None:
    """Write the bundle of a night's runs into the store, under this name."""
    with scratch() as folder:
        _write_zip(suite, folder / "night.zip", only=runs)
        suite.store.files.write(name, _memory_map(folder / "night.zip"))


def _memory_map(path: Path) -> memoryview:
    """A file's content, read only as it is used."""
    with pa.memory_map(str(path)) as file:
        return memoryview(file.read_buffer())


def _write_zip(suite: Suite, path: Path, *, release: Release | None = None, only: set[str] | None = None) -> list[Run]:
    """Bundle the results of one release, or `only` these runs, or else all. Returns the runs that it holds."""
    active = suite.by_digest(release.digest) if release else suite.load(suite.active)
    releases = [release] if release else [] if only else suite.decisions.all(Release)
    # A night goes on beside a damaged version. Its bundle has only that version's manifest, which links the others.
    damaged = [manifest for manifest in suite.versions if only and manifest.version in suite.damaged]
    in_git = _committed_files(suite, [manifest for manifest in suite.versions if manifest not in damaged])
    sources = {f"datasets/{suite.name}/{file.relative_to(suite.folder).as_posix()}": file for file in in_git}
    for path_in_git in (snapshot_folder(suite.folder, manifest.version) / MANIFEST for manifest in damaged):
        sources[path_in_git.relative_to(suite.project.root).as_posix()] = suite.last_read.source(path_in_git)
    runs, names = _results(suite, release, only)
    in_store = _large_cases(suite, names) if only else []
    names = [name for name in names if name not in in_store]
    tools = {name: importlib.metadata.version(name) for name in ("eval-pipeline", "numpy", "pyarrow")}
    commit, dirty = suite.git_state
    shown_releases = [release_result(record, Path(suite.decisions.path(record).name)) for record in releases]
    summary = to_markdown(summary_report(active, suite.versions, runs, shown_releases, tools, commit)).encode()
    hashes = {"SUMMARY.md": hash_bytes(summary)}
    with (
        suite.store.files.local_copies(names) as local,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
    ):
        sources |= {f"{STORE}/{name}": local / name for name in names}
        archive.writestr("SUMMARY.md", summary)
        for name, file in sources.items():
            with reading(file):
                hashes[name] = hash_file(file)
            archive.write(file, name, zipfile.ZIP_STORED if name.endswith(".parquet") else None)
        index = Index(
            suite=suite.name,
            release=release.name if release else None,
            created_at=record_format.now(),
            commit=commit,
            dirty=dirty,
            tools=tools,
            files=hashes,
            in_store=in_store,
            damaged=[manifest.version for manifest in damaged],
        )
        archive.writestr(INDEX, record_format.dump_with_checksum(index))
    return runs


def _large_cases(suite: Suite, names: list[str]) -> list[str]:
    tables = [name for name in names if _STORED_CASES.fullmatch(name)]
    size = sum(entry.size for entry in map(suite.store.files.entry, tables) if entry)
    return tables if size > MAX_NIGHTLY_CASES else []


def _committed_files(suite: Suite, versions: list[Manifest]) -> Iterator[Path]:
    for manifest in versions:
        keys, folder = suite.load(manifest).file_sizes, snapshot_folder(suite.folder, manifest.version)
        yield from (folder / name for name in (MANIFEST, *manifest.files))
        yield from () if manifest.case_files_in_store else (folder / FOLDER / key for key in keys)
    yield from sorted(suite.decisions.folder.glob("*.json"))
    yield from output_files(suite)


def _results(suite: Suite, release: Release | None, only: set[str] | None) -> tuple[list[Run], list[str]]:
    """The runs to bundle, and the names in the store of all that they and their bridges rest on."""
    store, digests = suite.store, {manifest.digest for manifest in suite.versions}
    bridges = [bridge for bridge in store.all(Bridge, suite.name) if {bridge.old_digest, bridge.new_digest} <= digests]
    history = History(suite)
    heads = [run for run in history.runs if run.digest in digests]
    if only:
        bridges, heads = [], [run for run in heads if run.id in only]
    if release:
        cited = {activation.bridge for activation in suite.decisions.all(Activation)}
        bridges, baseline = [bridge for bridge in bridges if bridge.id in cited], release.baseline
        draws = {release.candidate.draw.id, *([baseline.measured.draw.id] if baseline else [])}
        ids = {attempt.run for attempt in release.attempts} | {draw.run for draw in release.candidate.further}
        ids |= {run for bridge in bridges for anchor in bridge.anchors for run in (anchor.old_run, anchor.new_run)}
        draws |= {run.draw for run in heads if run.id in ids}
        heads = [run for run in heads if run.draw in draws]
    heads += [further for head in list(heads) for further in history.further(head).values()]
    runs = [store.get(Run, suite.name, run) for run in dict.fromkeys(head.id for head in heads)]
    names = {store.name(Bridge, suite.name, bridge.id) for bridge in bridges}
    for run in runs:
        names |= {store.name(Run, suite.name, run.id), store.name(Draw, suite.name, run.draw), run.grades}
        names |= set(run.reads)
        names |= set() if suite.is_holdout else set(run.outputs)
    for manifest in () if suite.is_holdout else suite.versions:
        names |= {name for part in manifest.stored.values() for name in store.snapshot_parts(suite.name).names(part)}
        if manifest.case_files_in_store and manifest.version not in suite.damaged:
            suite.case_files.require(keys := suite.load(manifest).file_sizes)
            names |= set(map(store.snapshot_parts(suite.name).file_name, keys))
    if not only:
        names |= set(store.files.walk(f"annotations/{suite.name}"))
    if not (release or only):
        checks = (check for check in store.all(GraderCheck, suite.name) if check.digest in digests)
        names |= {store.name(GraderCheck, suite.name, check.id) for check in checks}
        # The grades that only a bridge's split used.
        names |= {name for name in store.tables() if name.startswith(f"verdicts/{suite.name}/")}
    markers = {name for top in TABLES for name in store.files.walk(f"{top}/{suite.name}") if name.endswith(".erased")}
    names |= {marker for marker in markers if marker.removesuffix(".erased") in names}
    return runs, sorted(names)


@contextmanager
def opened_bundle(path: Path, project: Where) -> Iterator[tuple[Project, dict[str, str]]]:
    """A bundle as a project in a temporary folder, and what is wrong with its files."""
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
        root = Path(temporary).resolve()
        try:
            with opened_zip(path) as archive:
                entries = [entry for entry in archive.infolist() if not entry.is_dir()]
                if sum(entry.file_size for entry in entries) > MAX_BYTES:
                    raise PlainError(
                        f"{shown(path)} unpacks to over {MAX_BYTES >> 30} GiB, which is the limit. Export one release "
                        "at a time, with --release."
                    )
                if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                    raise ValueError("it is not packed with deflate")  # zipfile unpacks the others without a bound
                members = [(entry.filename, hash_file(Path(archive.extract(entry, root)))) for entry in entries]
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
            # Show an empty project, since half a bundle would give a problem for each file of the other half.
            root, damage = root / "nothing", {path.name: f"{shown(path)} cannot be unpacked as a zip file ({error})."}
        else:
            damage = _find_damage(root / INDEX, members)
            if INDEX not in damage:
                _fetch_cases(path, root, project)
        yield Project(root, root / STORE), damage


def left_out_versions(bundle: Project) -> dict[str, str]:
    """For each damaged version that a night's bundle leaves out: the error on loading it, and what to say instead."""
    try:
        index = record_format.load_checked((bundle.root / INDEX).read_bytes(), Index, INDEX)
        errors = Suite(bundle, index.suite).damaged if index.damaged else {}
    except (OSError, EvalError):  # which `verify` reports by itself
        return {}
    return {
        str(error): f"This night's bundle leaves out {index.suite}@{version}, which was damaged in the repository when "
        "the night ran. That version and the decisions that rest on it could not be checked. Restore it from git; "
        "`export` then writes a whole bundle."
        for version, error in errors.items()
        if version in index.damaged
    }


def _fetch_cases(bundle: Path, root: Path, project: Where) -> None:
    """Copy in the cases that a night's bundle left in the store, to be checked as if the bundle had held them."""
    named = record_format.load_checked((root / INDEX).read_bytes(), Index, INDEX).in_store
    for name in filter(_STORED_CASES.fullmatch, named):
        files = Project.find(project).open_store().files
        if not files.exists(name):
            raise PlainError(
                f"{shown(bundle)} is a night's bundle that leaves its suite's cases in the store, and {files.shown()} "
                "lacks them. Point EVAL_PIPELINE_STORE at the store that it came from. `export` writes a bundle that "
                "needs none."
            )
        publish(root / STORE / name, files.read(name))


def _find_damage(index: Path, members: list[tuple[str, str]]) -> dict[str, str]:
    """What is wrong with each file. `members` lists names and hashes, since a zip file can hold one name twice."""
    if not index.is_file():
        return {INDEX: f"{INDEX} is missing from the bundle, or `eval-pipeline export` did not write this file."}
    content = index.read_bytes()
    try:
        expected = record_format.load_checked(content, Index, INDEX).files | {INDEX: hash_bytes(content)}
    except EvalError as error:
        return {INDEX: str(error)}
    how = dict.fromkeys(expected.keys() - dict(members).keys(), "is missing from")
    for name, hashed in members:
        if hashed != expected.get(name):
            how[name] = "was changed in" if name in expected else "was added to"
    return {name: f"{name} {how[name]} the bundle." for name in sorted(how)}


def _figure(value: float | None) -> str:
    return "unscored" if value is None else f"{value:.4g}"


def summary_report(
    contract: Contract,
    manifests: list[Manifest],
    runs: list[Run],
    releases: list[ReleaseResult],
    tools: dict[str, str],
    commit: str | None,
) -> Document:
    spec = contract.spec
    keys = ("decision", "population", "construct", "inclusion", "reference_policy")
    about = [(key.replace("_", " "), getattr(spec, key)) for key in keys]
    versions = [
        (row.version, row.change_class or "first", f"{row.cases:,}", row.author, row.reason, row.digest[:12])
        for row in manifests
    ]
    slices = [(name, f"{entry.cases:,}") for name, entry in contract.manifest.slices.items()]
    entries = (*spec.graders.items(), *spec.metrics.items())
    metrics = [(name, encode_value(stated(entry)), contract.metric_hash(name)[:12]) for name, entry in entries]
    method = f"Intervals: {spec.aggregation.interval}, at 95%. Repeats: {spec.runner.repeats}."
    method += f" Gate: {encode_value(stated(spec.gate))}."
    scores = [
        (run.id, run.version, run.system, row.metric, *map(_figure, (row.estimate, row.lower, row.upper)))
        for run in runs
        for row in run.rows
        if row.slice == "all" and run.whole
    ]
    used = [*tools.items(), *(("runs were made with", value) for value in sorted({run.runner_version for run in runs}))]
    return [
        Heading(f"Evaluation record of {contract.name}"),
        f"Exported at commit {commit or 'unknown'}. To check it: eval-pipeline verify BUNDLE.zip",
        *facts(about),
        # Whole tables: a bundle has no --json to send the reader to.
        Heading("Test sets"),
        Table(["version", "class", "cases", "author", "reason", "digest"], versions, "llrlll"),
        Table(["slice", "cases"], slices, "lr"),
        Heading("Metrics"),
        Table(["metric", "grader", "hash"], metrics, "lll"),
        method,
        Heading("Results"),
        Table(["run", "version", "system", "metric", "score", "lower", "upper"], scores, "llllrrr"),
        *(block for release in releases for block in release_report(release.record)),
        *(Heading("Tools"), *table(["tool", "version"], used, "ll")),
    ]
