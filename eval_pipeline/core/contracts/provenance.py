"""The `provenance` block of suite.yaml: where each case came from, and the family that a derived case inherits."""

from collections.abc import Callable, Iterable, Mapping

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, some
from eval_pipeline.core.common.settings import Settings
from eval_pipeline.core.contracts.cases import Cases, column_texts, metadata_texts
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.tables.dates import Days, Order, read_days
from eval_pipeline.core.tables.reader import Table

ORIGINS = ("production", "written", "synthetic")
DATES = ("collected_at", "collected_until", "retain_until")
FACTS = ("source", "origin", "parent", "transformations", "annotation", "privacy", "purpose", "batch", *DATES)
DATE_ORDER = "`dates: day-first` or `dates: month-first` under `provenance:`"
EarlierCases = Callable[[], Iterable[Cases]]  # the cases of each version, newest first


class Provenance(Settings, frozen=True, kw_only=True):
    """Each fact names its column. One that keeps its own name may be absent, and null leaves such a column alone."""

    source: str | None = "source"
    collected_at: str | None = "collected_at"
    collected_until: str | None = "collected_until"
    origin: str | None = "origin"
    parent: str | None = "parent"
    transformations: str | None = "transformations"
    annotation: str | None = "annotation"
    privacy: str | None = "privacy"
    purpose: str | None = "purpose"
    retain_until: str | None = "retain_until"
    batch: str | None = "batch"
    dates: Order | None = None
    sample: str | None = None  # a table of production's inputs, for `status` to compare with
    coverage: list[str] = []  # columns, or `length`

    def __post_init__(self) -> None:
        if self.coverage and not self.sample:
            raise ValueError("`coverage` needs something to compare with. Add `sample: FILE`, a sample of production.")

    def columns(self, *facts: str) -> dict[str, str]:
        """The column of each of these facts that has one."""
        return {fact: column for fact in facts if (column := getattr(self, fact))}

    def read(self, metadata: pa.Array, *facts: str) -> dict[str, pa.Array]:
        """As plain text, those of these facts that any case states. `metadata` is `Cases.metadata`."""
        columns = self.columns(*facts)
        texts = metadata_texts(metadata, list(columns.values()))
        return {fact: texts[column] for fact, column in columns.items() if column in texts}

    def days(self, facts: Mapping[str, pa.Array], fact: str, where: Callable[[int], str]) -> tuple[Days, Days]:
        """The first and last day that each case's date means."""
        return read_days(facts[fact], self.dates, lambda row: f"{where(row)}: '{getattr(self, fact)}'", DATE_ORDER)

    def collected(self, facts: Mapping[str, pa.Array], where: Callable[[int], str]) -> tuple[Days, Days] | None:
        """The first and last day of each case's collection, NaT where unknown; None if no case says."""
        spans = [self.days(facts, fact, where) for fact in ("collected_at", "collected_until") if fact in facts]
        if not spans:
            return None
        (start, start_ends), (end_starts, end) = spans[0], spans[-1]
        if len(backwards := np.flatnonzero(end < start)):
            raise EvalError(
                f"{where(int(backwards[0]))}: '{self.collected_until}' is before '{self.collected_at}'. Fix one."
            )
        return np.where(np.isnat(start), end_starts, start), np.where(np.isnat(end), start_ends, end)

    def origins(self, facts: Mapping[str, pa.Array], where: Callable[[int], str]) -> pa.Array:
        """One of ORIGINS per case, or the empty string."""
        origins = pc.utf8_lower(facts["origin"])
        if len(invalid := np.flatnonzero(~cells.is_in(origins, ["", *ORIGINS]))):
            raise EvalError(
                f"{where(int(invalid[0]))}: '{self.origin}' must be production, written or synthetic. If the column "
                "means something else, add `origin: null` under `provenance:`."
            )
        return origins


def inferred_provenance(facts: Mapping[str, pa.Array]) -> Provenance:
    """Provenance for a suite without the block: the default columns, without any that plainly means something else."""
    rules = Provenance()
    checks: dict[tuple[str, ...], Callable[[], object]] = {
        ("collected_at", "collected_until"): lambda: rules.collected(facts, str),
        ("retain_until",): lambda: rules.days(facts, "retain_until", str),
        ("origin",): lambda: rules.origins(facts, str),
    }
    for group, check in checks.items():
        try:
            if facts.keys() & set(group):
                check()
        except EvalError:
            rules = msgspec.structs.replace(rules, **dict.fromkeys(group))
    return rules


def collection_days(metadata: pa.Array, ids: pa.Array, provenance: Provenance | None) -> tuple[Days, Days] | None:
    """The first and last day on which each case was collected, NaT where unknown; None if no case says."""
    rules = provenance or Provenance()
    try:
        return rules.collected(rules.read(metadata, "collected_at", "collected_until"), lambda row: f"case {ids[row]}")
    except EvalError:
        if provenance:
            raise
        return None  # without the block, nobody has said that the column holds dates


def inherited_families(
    table: Table, ids: pa.Array, family: pa.Array, provenance: Provenance | None, versions: EarlierCases
) -> pa.Array:
    """Check what the table says of provenance, and give each derived case its parent's family."""
    if provenance is None:
        return family
    columns = {
        fact: table.find(column) if column == fact else table.require(column, f"provenance.{fact}")
        for fact, column in provenance.columns(*FACTS).items()
    }
    checked = ("origin", "parent", *DATES)
    facts = {fact: column_texts(table.columns[name]) for fact, name in columns.items() if name and fact in checked}
    provenance.collected(facts, table.where)
    if "retain_until" in facts:
        provenance.days(facts, "retain_until", table.where)
    if "origin" in facts:
        provenance.origins(facts, table.where)
    return inherit(table, ids, family, facts["parent"], versions) if "parent" in facts else family


def inherit(table: Table, ids: pa.Array, family: pa.Array, parents: pa.Array, versions: EarlierCases) -> pa.Array:
    """Each case's family, from its earliest ancestor. `family` is a case's own id where its row names none."""
    places, named = cells.positions(parents, ids), cells.mask(pc.not_equal(family, ids))
    # A case that names its family may have its parent anywhere.
    if (orphans := (places < 0) & cells.mask(pc.not_equal(parents, "")) & ~named).any():
        frozen = _frozen_families(versions, parents.filter(orphans))
        if frozen.null_count:
            row = np.flatnonzero(orphans)[cells.mask(frozen.is_null())][0]
            raise EvalError(
                f"{table.where(row)}: the parent '{str(parents[row])[:80]}' is no case of this suite, now or in an "
                "earlier version. Check the id. If the parent is kept elsewhere, give this case its family."
            )
        family = pc.replace_with_mask(family, orphans, frozen)
    roots = _roots(table, ids, places)
    inherited = family.take(roots)
    if len(conflicts := np.flatnonzero(named & cells.mask(pc.not_equal(family, inherited)))):
        row = conflicts[0]
        raise EvalError(
            f"{table.where(row)}: the family is '{family[row]}', but the case derives from '{ids[roots[row]]}', whose "
            f"family is '{inherited[row]}'. Leave this one empty, or give both the same."
        )
    return inherited


def _roots(table: Table, ids: pa.Array, parents: Indices) -> Indices:
    """The position of each case's earliest ancestor. A case that derives from itself is an error."""
    ancestors = np.where(parents < 0, np.arange(len(ids)), parents)
    for _ in range(len(ids).bit_length()):  # each round doubles the steps taken
        if not (parents[ancestors] >= 0).any():
            return ancestors
        ancestors = ancestors[ancestors]
    if not len(in_circle := np.flatnonzero(parents[ancestors] >= 0)):
        return ancestors
    circle = [int(ancestors[in_circle[0]])]
    while parents[circle[-1]] != circle[0]:
        circle.append(int(parents[circle[-1]]))
    raise EvalError(
        f"{table.where(circle[0])}: the case derives from itself, by way of {some(ids.take(circle).to_pylist())}. "
        "Empty the parent of the one that came first."
    )


def _frozen_families(versions: EarlierCases, ids: pa.Array) -> pa.Array:
    """The family that each of these dropped cases last had, or null."""
    families = cells.filled(None, len(ids))
    for cases in versions():
        families = pc.coalesce(families, cases.family.take(pc.index_in(ids, value_set=cases.id)))
        if not families.null_count:
            break
    return families
