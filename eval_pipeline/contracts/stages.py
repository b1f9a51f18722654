"""Half of a draft, so that a change of data and a change of grader can be frozen one after the other."""

import posixpath
from typing import Literal

import msgspec

from eval_pipeline.contracts.contract import Contract
from eval_pipeline.contracts.fingerprints import describe

Stage = Literal["data", "graders"]


def staged(parent: Contract, draft: Contract, stage: Stage) -> Contract:
    """The draft's cases under the parent's graders, or the parent's cases under the draft's."""
    data, ruler = (draft, parent) if stage == "data" else (parent, draft)
    spec = msgspec.structs.replace(
        parent.spec,
        **{name: getattr(data.spec, name) for name in ("cases", "schema", "slices", "weights", "population")},
        graders=ruler.spec.graders,
        rubric=ruler.spec.rubric,
    )
    files = {name: ruler.sources[name] for entry in ruler.manifest.graders.values() for name in entry.files}
    for side, path in ((ruler, spec.rubric), (data, spec.schema)):
        files |= {name: content for name, content in side.sources.items() if path and name == posixpath.normpath(path)}
    hashes = ruler.manifest.components["rubric"], data.manifest.components["schema"]
    return Contract(
        describe(draft.suite, spec, data.cases, ruler.manifest.graders, *hashes), spec, files, lambda: data.cases
    )
