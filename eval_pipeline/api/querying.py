"""`sql`."""

import msgspec

from eval_pipeline.api.project import Project, Where
from eval_pipeline.records.results import SqlResult
from eval_pipeline.store.views import Views


def sql(query: str, *, project: Where = None) -> SqlResult:
    """Run one DuckDB query over the store's views."""
    found = Project.find(project)
    suites = {name: found.suite(name) for name in found.suite_names()}
    manifests = [manifest for suite in suites.values() for manifest in suite.line]
    table = Views(found.open_store(), manifests, lambda manifest: suites[manifest.suite].load(manifest)).query(query)
    names = table.column_names
    columns = [name if name not in names[:place] else f"{name}_{place}" for place, name in enumerate(names)]
    # Sums of integers come back as decimals, and JSON should show them as numbers.
    encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
    return SqlResult(
        columns=columns, rows=msgspec.json.decode(encoder.encode(table.rename_columns(columns).to_pylist()))
    )
