"""Writes an imported suite's files: its draft, frozen once per scoring contract, and its systems' recorded outputs."""

import io
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from eval_pipeline.core.common import cells, git
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.files import publish, read_normalized, read_text, shown
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.change_classes import summarize
from eval_pipeline.core.contracts.snapshots import SETTINGS, read_versions, snapshot_folder
from eval_pipeline.core.graders.kinds.imported import Imported, Output, case_keys, scorer_key
from eval_pipeline.core.project.draft_edits import editing
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.systems.kinds.recorded import RecordedSystem
from eval_pipeline.features.authoring.freeze import freeze
from eval_pipeline.features.importers.files import parsing, read_lines
from eval_pipeline.features.importers.log_as_run import CASES, LogRun
from eval_pipeline.features.releases.gate_power import strongest_claim

IMPORTED_FOLDER = "imported/"
_NEW_SUITE = f"""\
# Started by `eval-pipeline import`, which renews the cases, the repeats and the imported graders. The rest is yours.
decision: Is the system good enough to release?
review: self    # `independent` asks someone other than the importer to approve each new version
cases:
  file: {CASES}
graders: {{}}
"""


class Line(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    repeat: int
    input_hash: str
    output: Output
    measured: dict[str, float] = {}


Recording = dict[tuple[str, int], Line]


def check_can_add_version(suite: Suite, log_run: LogRun) -> None:
    """Refuse if the draft has the user's own unfrozen edits, since a new version is frozen from the draft."""
    if not (suite.folder / SETTINGS).exists():
        return
    draft, name = suite.draft, suite.name
    if draft.spec.cases.file != CASES:
        raise EvalError(
            f"{shown(log_run.log.path)} fits no version of {name}, whose cases were not imported. Start another "
            "suite with --suite NAME."
        )
    edits = suite.diff(suite.load(suite.versions[-1]), draft).components if suite.versions else ["everything"]
    if edits and not (log_run.fits(draft) or _is_interrupted_import(suite, log_run)):
        raise EvalError(
            f"{shown(log_run.log.path)} needs a new version of {name}, and the draft has edits that are not frozen "
            f"({', '.join(edits)}). Freeze them or undo them, or start another suite with --suite NAME."
        )


def _is_interrupted_import(suite: Suite, log_run: LogRun) -> bool:
    """Whether the draft is the latest version with this log's cases, as a killed import leaves it."""
    if not suite.versions or read_normalized(suite.folder / CASES) != bytes(log_run.table.to_jsonl()):
        return False
    frozen = snapshot_folder(suite.folder, suite.versions[-1].version)
    same_files = suite.draft.sources == suite.load(suite.versions[-1]).sources
    return same_files and read_normalized(suite.folder / SETTINGS) == read_normalized(frozen / SETTINGS)


def add_version(suite: Suite, log_run: LogRun, by: str, *, private: bool) -> None:
    """Write the log's cases and graders into the draft, and freeze it. `private` keeps the cases out of git."""
    log, path, version_count = log_run.log, suite.folder / SETTINGS, len(suite.versions)
    settings = _yaml().load(read_text(path) if path.exists() else _NEW_SUITE)
    graders = settings["graders"]
    for name in [name for name, grader in graders.items() if grader["kind"] == "imported"]:
        del graders[name]
    for name, grader in log_run.graders.items():
        if log.system is None and graders:  # a file of cases has only a guessed grader, which yields to the user's
            continue
        if name in graders:
            raise EvalError(f"{shown(path)} has its own grader '{name}', and so has {shown(log.path)}. Rename yours.")
        graders[name] = _quoted(msgspec.to_builtins(stated(grader)))
    graders.fa.set_block_style()
    if log.repeats > 1 or "repeats" in settings.get("runner", {}):
        settings.setdefault("runner", {})["repeats"] = log.repeats
    if log.slices and not version_count:  # from then on the slices are the user's to change
        settings["slices"] = {name: {"by": name} for name in log.slices}
    if not version_count and "gate" not in settings:
        settings["gate"] = {"claim": strongest_claim(log_run.contract.spec, log_run.contract.cases)}
    if log_run.overrides_weights(suite.draft_spec().weights if path.exists() else None):
        settings.pop("weights", None)
        settings.update({"weights": stated(weights)} if (weights := log_run.spec.weights) else {})
    sources = {suite.folder / name: content for name, content in log.sources.items()}
    files = {file: content for file, content in sources.items() if not file.exists()}
    files |= {suite.folder / CASES: bytes(log_run.table.to_jsonl()), path: _dump(settings)}
    if private:
        git.ignore(suite.folder / CASES)
    with editing(files, unless=lambda: len(read_versions(suite.folder)) > version_count):
        edited = Suite(suite.project, suite.name)
        if not log_run.fits(edited.draft):
            raise EvalError(f"The settings of {suite.name} change what {shown(log.path)} measured. Use --suite NAME.")
        change = None
        if edited.versions:
            change = summarize(edited.diff(edited.load(edited.versions[-1]), edited.draft)).suggested_class
        reason = f"Imported from {log.tool}: {log.path.name}"
        freeze(suite.name, reason=reason, change_class=change, by=by, project=suite.project)


def free_name(suite: Suite, name: str) -> str:
    """The name itself, or with `-imported` added if one of the user's systems has it."""
    taken = suite.systems.specs.get(name)
    is_free = taken is None or (isinstance(taken, RecordedSystem) and taken.file.startswith(IMPORTED_FOLDER))
    return name if is_free else free_name(suite, f"{name}-imported")


def define_systems(suite: Suite, systems: dict[str, RecordedSystem]) -> None:
    path = suite.systems.path
    text = read_text(path) if path.exists() else ""
    entries = _yaml().load(text)
    heading = text.encode() if entries is None else b""  # a file of comments alone
    entries = {} if entries is None else entries
    entries.update({name: _quoted(stated(spec)) for name, spec in systems.items()})
    if heading and not heading.endswith(b"\n"):
        heading += b"\n"
    publish(path, heading + _dump(entries))


def _quoted(value: Any) -> Any:
    """Double-quote text with line breaks or unprintable characters, which YAML's other styles would alter."""
    if isinstance(value, dict):
        return {_quoted(name): _quoted(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_quoted, value))
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not value.isprintable() else value


def _yaml() -> YAML:
    yaml = YAML(pure=True)
    yaml.preserve_quotes, yaml.width = True, 10**9
    return yaml


def _dump(document: Any) -> bytes:
    written = io.BytesIO()
    _yaml().dump(document, written)
    return written.getvalue()


def recording_of(log_run: LogRun) -> Recording:
    """A sample that ended in an error has no line, so that no grader takes it for a wrong answer."""
    graders = {name: grader for name, grader in log_run.graders.items() if isinstance(grader, Imported)}
    scorers, cases = {name: scorer_key(grader) for name, grader in graders.items()}, log_run.cases
    keys = case_keys(next(iter(graders.values())).reads(cases), len(cases))
    ids, hashes, secrets = cases.id.to_pylist(), cases.input_hash.to_pylist(), Secrets()
    texts = cells.decode(cells.texts([secrets.from_answer(text) for text in log_run.outputs.to_pylist()]))
    lines = {}
    for sample, text, place in zip(log_run.samples, texts, cells.positions(log_run.ids, cases.id), strict=True):
        if sample.answered:
            scores = {scorer: sample.scores.get(name) for name, scorer in scorers.items()}
            messages = sample.messages and cells.decode_value(secrets.from_answer(cells.encode_value(sample.messages)))
            output = Output(text, {keys[place]: scores}, sample.trace, messages)
            lines[ids[place], sample.repeat] = Line(ids[place], sample.repeat, hashes[place], output, sample.measured)
    return lines


def read_recording(path: Path) -> Recording:
    with parsing(path):
        return {(line.id, line.repeat): line for line in read_lines(path, Line)}


def merge_recordings(recording: Recording, cases: set[str], others: list[Recording]) -> Recording:
    """Add to a recording the scores that the very same outputs got under other versions.

    `others` are recordings of the same system. One that has the same output for every shared case is the same run
    scored again, or cannot be told from it, so a bridge can use the two as one anchor.
    """
    lines = dict(recording)
    for other in others:
        shared = [key for key, line in recording.items() if key in other and other[key].input_hash == line.input_hash]
        if not shared or not all(_same_output(recording[key].output, other[key].output) for key in shared):
            continue
        for key in shared:
            output, earlier = lines[key].output, other[key].output.logged
            scores = {case: earlier.get(case, {}) | output.logged.get(case, {}) for case in {*earlier, *output.logged}}
            lines[key] = msgspec.structs.replace(lines[key], output=msgspec.structs.replace(output, logged=scores))
        lines = {key: line for key, line in other.items() if line.id not in cases} | lines
    return lines


def _same_output(output: Output, other: Output) -> bool:
    return output.text == other.text and (output.trace == other.trace or None in (output.trace, other.trace))
