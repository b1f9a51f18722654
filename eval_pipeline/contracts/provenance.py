"""The `provenance` block of suite.yaml: where each case came from."""

import pyarrow as pa

from eval_pipeline.records.config import Settings
from eval_pipeline.records.tables import Table


class Provenance(Settings, frozen=True, kw_only=True):
    parent: str | None = None


def inherited_families(table: Table, ids: pa.Array, family: pa.Array, provenance: Provenance | None) -> pa.Array:
    return family
