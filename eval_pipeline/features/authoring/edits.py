"""The texts that differ between two versions, for `diff` to show word by word."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.cases import Cases, is_erased
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.contracts.rewording import rewordings
from eval_pipeline.core.results.authoring import Edit
from eval_pipeline.core.results.case_scores import Indices

MOST_EDITS = 1000


def edits(diff: Diff) -> list[Edit]:
    """The first edits: of the settings, then of changed, added and removed cases. A holdout's are never quoted."""
    if "holdout" in (diff.old.spec.role, diff.new.spec.role):
        return []
    return list(islice(chain(_of_settings(diff), _of_cases(diff), _comings_and_goings(diff)), MOST_EDITS))


def _of_settings(diff: Diff) -> Iterator[Edit]:
    for metric, how in diff.graders.items():
        if how == "changed" and metric in diff.new.spec.graders and diff.metrics[metric] in diff.old.spec.graders:
            old, new = _grader_parts(diff.old, diff.metrics[metric]), _grader_parts(diff.new, metric)
            yield from (Edit(grader=metric, part=part, old=was, new=now) for part, was, now in _differing(old, new))
    old, new = (
        side.manifest.settings
        | {"graders": None, "environment": None, "rubric": side.rubric}
        | _environment_parts(side)
        for side in (diff.old, diff.new)
    )
    yield from (Edit(part=part, old=was, new=now) for part, was, now in _differing(old, new))


def _grader_parts(contract: Contract, metric: str) -> dict[str, Any]:
    """Its settings and the text of its files, without tables of verdicts. A judge's texts stand for their files."""
    parts: dict[str, Any] = dict(contract.manifest.settings["graders"][metric])
    for path in contract.manifest.graders[metric].files:
        with suppress(UnicodeDecodeError):
            if path == f"judges/{contract.spec.graders[metric].block_name(metric)}.json":
                parts |= cells.decode_value(contract.sources[path])
            elif path in contract.sources and not path.endswith(".jsonl"):
                parts[path] = contract.sources[path].decode()
    return parts


def _environment_parts(contract: Contract) -> dict[str, Any]:
    """Its settings, with the text of the user's prompt and of its code."""
    parts, frozen = dict(contract.manifest.settings.get("environment", {})), contract.frozen_environment
    parts |= {f"user.{key}": value for key, value in parts.pop("user", {}).items()}
    parts |= {"user.prompt": frozen.prompt} if frozen.prompt else {}
    parts |= {path: contract.sources[path].decode(errors="replace") for path in frozen.code_files}
    return {f"environment.{name}": value for name, value in parts.items()}


def _differing(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in {**new, **old}:
        if cells.encode_value(old.get(name)) != cells.encode_value(new.get(name)):
            yield name, old.get(name), new.get(name)


def _of_cases(diff: Diff) -> Iterator[Edit]:
    changed = np.flatnonzero(diff.input_changed | diff.reference_changed | diff.metadata_changed)[:MOST_EDITS]
    olds, news = _parts(diff.old, diff.old_core[changed]), _parts(diff.new, diff.new_core[changed])
    for (_, old), (case, new) in zip(olds, news, strict=True):
        yield from _between(case, old, new)


def _comings_and_goings(diff: Diff) -> Iterator[Edit]:
    """Where ids are made from inputs, a reworded case is one removed and one added. Those are set side by side."""
    removed, added = diff.removed[:MOST_EDITS], diff.added[:MOST_EDITS]
    olds, news = dict(enumerate(_parts(diff.old, removed))), dict(enumerate(_parts(diff.new, added)))
    if olds and news:
        sides = (diff.old.cases, removed), (diff.new.cases, added), (diff.new.cases, diff.new_core[:MOST_EDITS])
        for pair in sorted(rewordings(*(_inputs(*side) for side in sides))):
            (was, old), (case, new) = olds.pop(pair.old), news.pop(pair.new)
            yield from _between(case, old | {"id": was}, new | {"id": case})
    for case, new in news.values():
        yield Edit(id=case, input=new.get("input"), part="added", old=None, new=new.get("reference"))
    for case, old in olds.values():
        yield Edit(id=case, input=old.get("input"), part="removed", old=old.get("reference"), new=None)


def _inputs(cases: Cases, places: Indices) -> pa.Array:
    return cells.as_text(cases.some("input", places))


def _parts(contract: Contract, places: Indices) -> list[tuple[str, dict[str, Any]]]:
    """Each case's id, and its columns by name. An erased case has none."""
    if not len(places):
        return []
    cases = contract.cases
    ids, families = (cases.some(name, places).to_pylist() for name in ("id", "family"))
    columns = [contract.for_people(name, places) for name in ("input", "reference", "metadata")]
    parts = []
    for case, family, erased, asked, reference, metadata in zip(
        ids, families, is_erased(columns[0]), *map(cells.decode, columns), strict=True
    ):
        roles = {"input": asked, "reference": reference, "family": None if family == case else family}
        parts.append((case, {} if erased else roles | metadata | roles))
    return parts


def _between(case: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Edit]:
    for part, was, now in _differing(old, new) if old and new else ():
        if cells.text_of(was) != cells.text_of(now):  # saving JSONL as CSV turns 3 into "3", which is no edit
            yield Edit(id=case, input=new["input"], part=part, old=was, new=now)
