"""A suite's development sources: those named by `--against` or in suite.yaml, and those found in the repository."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.settings import convert, read_yaml
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.contracts import source_files
from eval_pipeline.core.contracts.calibration_sets import calibration_set
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.leakage_settings import DevelopmentSource, Leakage
from eval_pipeline.core.graders.kinds.judge.settings import frozen_briefs
from eval_pipeline.core.project.draft_files import sealed_paths
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.systems.catalog import read_entries
from eval_pipeline.features.leakage.matches import collected_days, named_families
from eval_pipeline.features.leakage.search.inputs import Input
from eval_pipeline.features.leakage.search.sources import FileSource, Source, row_source, text_source

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def sources_at(against: Paths, column: str | Sequence[str]) -> dict[str, DevelopmentSource]:
    paths = [os.fspath(path) for path in ([against] if isinstance(against, str | os.PathLike) else against)]
    columns = as_list(column)
    if columns and not paths:
        raise PlainError(
            "--column goes with --against. For a registered source, set `column:` under `leakage.sources`."
        )
    if "" in paths:
        raise PlainError("--against is empty. Name a file, a folder or a glob.")
    return {path: DevelopmentSource(file=path, column=columns) for path in paths}


def with_readable_cases(suite: Suite, contract: Contract) -> Contract:
    """The contract with its cases' text, which for a holdout needs access, and without erased cases."""
    cases = suite.require_readable(contract).cases
    if not cases.erased.any():
        return contract
    return replace(contract, load_cases=lambda: cases.take(np.flatnonzero(~cases.erased)))


def _draft_settings(suite: Suite) -> dict[str, object] | None:
    """suite.yaml as it stands, whatever state the rest of the draft is in."""
    path = suite.folder / "suite.yaml"
    document = read_yaml(path) if path.exists() else None
    return document if isinstance(document, dict) else None


def role_today(suite: Suite) -> object:
    """The role that suite.yaml states, or the latest version's if there is no draft."""
    settings = _draft_settings(suite)
    if settings is None:
        settings = suite.versions[-1].settings if suite.versions else {}
    return settings.get("role")


def settings_today(suite: Suite, contract: Contract) -> Leakage:
    """Development goes on after a freeze, so an old version too is checked against what the draft lists."""
    given = (_draft_settings(suite) or {}).get("leakage")
    if given is None:
        return contract.spec.leakage or Leakage()
    settings: Leakage = convert(given, Leakage, suite.folder / "suite.yaml", "leakage")
    return settings


def registered_sources(suite: Suite, contract: Contract, settings: Leakage, *, holdout: bool) -> Iterator[Source]:
    """The sources that suite.yaml lists and, unless `discover` is off, those found in the repository."""
    listed = settings.named_sources
    for name, entry in listed.items():
        if entry.suite:
            yield _suite_source(name, suite, suite.project.suite(entry.suite), entry)
        else:
            yield FileSource(suite.folder, entry, contract.spec, sealed=sealed_paths(suite.project)).source(name)
    if not settings.discover:
        return
    for name in suite.project.suite_names():
        other, entry = Suite(suite.project, name), DevelopmentSource(suite=name)
        if name != suite.name and all(e.suite != name for e in listed.values()) and role_today(other) == "development":
            yield _suite_source(f"suite {name}", suite, other, entry)
    known = {source_files.absolute(suite.folder, entry.file) for entry in listed.values() if entry.file}
    yield from _system_sources(suite, contract, known)
    yield from _judge_sources(contract)
    yield from _calibration_sources(contract, holdout=holdout)


def _suite_source(name: str, suite: Suite, other: Suite, entry: DevelopmentSource) -> Source:
    """Every case that the other suite has had: one that was removed has still been seen."""
    if other.name == suite.name or other.is_holdout:
        raise PlainError(
            f"{shown(suite.folder / 'suite.yaml')}, key 'leakage.sources.{name}': {other.name} is this suite or a "
            "holdout, so it is no development data. Remove it."
        )
    contracts = [other.draft] if _draft_settings(other) else []
    contracts += [with_readable_cases(other, other.load(manifest)) for manifest in reversed(other.versions)]
    tables = []
    for place, contract in enumerate(contracts):
        cases = contract.cases
        days = collected_days(contract, entry.collected) if place == 0 or not entry.collected else None
        columns = {"input": cases.input, "id": cases.id, "label": cases.reference}
        columns["family"] = pc.if_else(named_families(cases), cases.family, pa.scalar(None, cells.TEXT))
        columns["until"] = pa.array(days[1]) if days else pa.nulls(len(cases), pa.date32())
        tables.append(pa.table(columns | {"key": cells.join(cases.input_hash, cases.family)}))
    table = pa.concat_tables(tables)
    _, first = np.unique(pc.dictionary_encode(cells.column_of(table, "key")).indices, return_index=True)
    facts = {fact: cells.column_of(table, fact).take(first) for fact in ("input", "id", "label", "family", "until")}
    return row_source(name, facts.pop("input"), facts, entry.until)


def _system_sources(suite: Suite, contract: Contract, known: set[Path]) -> Iterator[Source]:
    """Prompts, code and declared files. Recorded outputs are results, and are left out."""
    folder, paths = suite.folder, list[Path]()
    for name, spec in read_entries(suite.systems.path).items():
        paths += source_files.declared_files(folder, spec.depends_on, suite.systems.where(name))
        inline, files = spec.authored(name, suite.systems)
        paths += files
        if inline:
            texts = Input.of(inline)
            yield text_source(f"system {name}", "\n\n".join(texts.instructions + texts.parts + texts.answer))
    for path in sorted(set(paths) - known):
        name = source_files.relative(path, folder)
        yield FileSource(folder, DevelopmentSource(file=name), contract.spec, discovered=True).source(name)


def _judge_sources(contract: Contract) -> Iterator[Source]:
    for name, brief in frozen_briefs(contract).items():
        yield text_source(f"judge {name}: prompt", brief.prompt)
        if brief.rubric:
            yield text_source(f"judge {name}: rubric", brief.rubric)
        if examples := brief.examples:
            ids = cells.texts([f"example {number}" for number in range(1, len(examples) + 1)])
            facts = {"id": ids, "label": cells.encode([example.reference for example in examples])}
            yield row_source(f"judge {name}: examples", cells.encode([e.input for e in examples]), facts)


def _calibration_sources(contract: Contract, *, holdout: bool) -> Iterator[Source]:
    """Labelled outputs. A suite's own tune its grader, not the system, so count only if they expose a holdout."""
    for metric in contract.spec.calibration:
        labelled = calibration_set(contract, metric)
        rows = np.flatnonzero((labelled.places < 0) | holdout)
        if len(rows):
            facts = {"id": labelled.id.take(rows), "label": labelled.cases.reference.take(rows)}
            yield row_source(f"calibration {metric}", labelled.input.take(rows), facts)
