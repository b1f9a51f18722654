"""A hash for each component and slice, and the fingerprint over those that can change a score."""

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.hashing import hash_bytes, hash_each, hash_rows, hash_value
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.cases import ALL, Cases, relative_weights
from eval_pipeline.core.contracts.contract import GraderEntry, Manifest, SliceEntry
from eval_pipeline.core.contracts.endpoints import PACING
from eval_pipeline.core.contracts.environment import ENVIRONMENT
from eval_pipeline.core.contracts.spec import SuiteSpec

# Versioned and approved like the rest, but no score depends on them.
UNSCORED_COMPONENTS = ("thresholds", "notes", "metadata", "calibration:")
_NOTES = (
    *("decision", "population", "construct", "inclusion", "reference_policy", "role", "review"),
    *("provenance", "leakage", "keep_cases"),
)
_RUNNER_PACING = ("retries", "max_cost", "max_calls")


def is_typed(spec: SuiteSpec) -> bool:
    """Only a Python grader can tell the reference 4 from "4"."""
    return any(grader.scored_by == "code" for grader in spec.graders.values())


def graded_hashes(spec: SuiteSpec, cases: Cases) -> list[pa.Array]:
    """Per case, the hash of its reference and, where a grader can read any, of its metadata."""
    return [hash_each(cases.reference if is_typed(spec) else cases.reference_text), *_readable_metadata(spec, cases)]


def draft_manifest(
    suite: str,
    spec: SuiteSpec,
    cases: Cases,
    graders: dict[str, GraderEntry],
    files: dict[str, str],
    hashes: list[pa.Array] | None = None,
) -> Manifest:
    """The manifest of a draft. Freezing adds the version, parent and author.

    `files` has the components that are hashes of files: the rubric, schema, environment and calibration sets.
    `hashes` replaces `graded_hashes`, where cases have been erased.
    """
    ids, families = cells.quote(cases.id), cells.quote(cases.family)
    references, *readable = hashes or graded_hashes(spec, cases)
    rows = cells.join(ids, cases.input_hash, references, families, *readable)
    slices = {
        name: SliceEntry(
            cases=len(members),
            hash=hash_value([hash_rows(rows.take(members)), hash_bytes(relative_weights(cases.weight[members]).data)]),
            members=hash_rows(ids.take(members)),
        )
        for name, members in cases.members.items()
    }
    flags = {name: stated(rule, without=("by", "where")) for name, rule in spec.slices.items()}
    thresholds = [stated(spec.gate), stated(spec.bridge), {name: marks for name, marks in flags.items() if marks}]
    metrics = spec.all_metrics
    components = {
        "cases": hash_rows(ids, cases.input_hash, families, *readable),
        "references": hash_rows(ids, references),
        "schema": files["schema"],
        "rubric": files["rubric"],
        **({ENVIRONMENT: files[ENVIRONMENT]} if spec.environment else {}),
        **{f"grader:{name}": entry.hash for name, entry in graders.items()},
        **{f"metric:{name}": metrics[name].hash(lambda grader: graders[grader].hash) for name in spec.metrics},
        "slices": hash_value({name: entry.members for name, entry in slices.items() if name != ALL}),
        "weights": hash_value(spec.weights and hash_bytes(relative_weights(cases.weight).data)),
        "aggregation": hash_value(stated(spec.aggregation)),
        "runner": hash_value(stated(spec.runner, without=_RUNNER_PACING)),
        "thresholds": hash_value([*thresholds, spec.evidence] if spec.evidence else thresholds),
        "notes": hash_value(_notes(spec)),
        "metadata": hash_rows(cases.metadata),
        **{name: hashed for name, hashed in files.items() if name.startswith("calibration:")},
    }
    fingerprint = hash_value(
        {name: value for name, value in components.items() if not name.startswith(UNSCORED_COMPONENTS)}
    )
    return Manifest(
        suite=suite,
        cases=len(cases),
        fingerprint=fingerprint,
        digest=hash_value([suite, components]),
        components=components,
        graders=graders,
        slices=slices,
        settings=stated(spec),
    )


def _notes(spec: SuiteSpec) -> dict[str, object]:
    """The descriptions, and the settings that pace the work without changing its result."""
    parts: list[tuple[str, msgspec.Struct, tuple[str, ...]]] = [
        ("", spec, _NOTES),
        ("runner.", spec.runner, _RUNNER_PACING),
    ]
    parts += [(f"graders.{name}.", grader, PACING) for name, grader in spec.graders.items()]
    if spec.environment and spec.environment.user:
        parts.append(("environment.user.", spec.environment.user, PACING))
    return {prefix + key: value for prefix, part, keys in parts for key, value in stated(part).items() if key in keys}


def _readable_metadata(spec: SuiteSpec, cases: Cases) -> list[pa.Array]:
    """Per case, a hash of the metadata that a grader or the environment can read; nothing where none can."""
    visible: dict[str, pa.Array] = {}
    for grader in spec.graders.values():
        visible |= grader.metadata_read(cases)
    if spec.environment:
        visible |= {f"{ENVIRONMENT} {name}": column for name, column in spec.environment.reads(cases).items()}
    return [hash_each(cells.objects(visible, len(cases)))] if visible else []
