"""Which systems are partitions of which asset.

Dagster greys out an asset that lacks any partition. So each asset has partitions of its own: the systems that it has
been tried with, or, until there is one, those that it could be.
"""

from collections.abc import Iterable
from contextlib import suppress

import dagster as dg

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.orchestration import internals
from eval_pipeline.orchestration.keys import bridge_ends, run_key, systems_partitions
from eval_pipeline.orchestration.layout import Layout, cited_partitions


def add_partitions(instance: dg.DagsterInstance, key: dg.AssetKey, systems: Iterable[str]) -> None:
    instance.add_dynamic_partitions(str(systems_partitions(key).name), list(systems))


def update_partitions(instance: dg.DagsterInstance, layout: Layout) -> bool:
    """Returns whether all are as they should be. None is removed while a run or a backfill may still need it."""
    suite, declared = layout.suite, list[str]()
    with suppress(EvalError):  # the sensor reports that
        declared = list(suite.systems.specs)
    runs = [run_key(suite.name, manifest.version) for manifest in layout.versions]
    bridges = {key: bridge_ends(manifest) for key, manifest in layout.bridges.items()}
    wanted = {key: _tried(instance, key) for key in (*runs, *bridges)}
    for release in layout.releases.values():
        for key, cited in cited_partitions(suite, release).items():
            wanted[key].update(cited)
    for key, ends in bridges.items():
        for end in ends:  # Dagster refuses to backfill a partition that its parents lack
            wanted[end] |= wanted[key]
    for key in runs:
        wanted[key] = wanted[key] or set(declared)
    for key, (old, new) in bridges.items():
        wanted[key] = wanted[key] or wanted[old] & wanted[new] or wanted[old]
    unwanted = []
    for key, systems in wanted.items():
        name = str(systems_partitions(key).name)
        present = set(instance.get_dynamic_partitions(name))
        add_partitions(instance, key, sorted(systems - present))
        unwanted += [(name, system) for system in present - systems]
    if unwanted and internals.is_busy(instance):
        return False
    for name, system in unwanted:
        instance.delete_dynamic_partition(name, system)
    return True


def _tried(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[str]:
    """The partitions that are filled, have failed or are under way."""
    definition, filled = systems_partitions(key), internals.filled_partitions(instance, key)
    others = [name for name in instance.get_dynamic_partitions(str(definition.name)) if name not in filled]
    statuses = instance.get_status_by_partition(key, others, definition) if others else None
    return filled | {name for name, status in (statuses or {}).items() if status}
