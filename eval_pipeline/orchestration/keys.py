"""The names of a suite's group, assets and partitions in Dagster."""

import re

import dagster as dg

from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.contract import Manifest

SUITE_TAG = "eval-pipeline/suite"
ALERTED_TAG = "eval-pipeline/alerted"  # on a failed run whose night has sent its own alert


def group_name(suite: str) -> str:
    """Dagster allows letters, digits and '_'. A name that could then be mistaken for another gets a hash."""
    name = re.sub("[^A-Za-z0-9]", "_", suite)
    return name if re.fullmatch("[A-Za-z0-9-]+", suite) else f"{name}_{hash_value(suite)[:4]}"


def _version(version: str) -> str:
    return "v" + version.replace(".", "_")


def snapshot_key(suite: str, version: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), f"snapshot_{_version(version)}"])


def run_key(suite: str, version: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), f"grader_run_{_version(version)}"])


def bridge_key(suite: str, old: str, new: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), f"bridge_{_version(old)}_to_{_version(new)}"])


def active_key(suite: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), "active_version"])


def nightly_key(suite: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), "nightly"])


def release_key(suite: str, name: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), f"release_{group_name(name)}"])


def leaderboard_key(suite: str, version: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), f"leaderboard_{_version(version)}"])


def unreadable_key(suite: str) -> dg.AssetKey:
    return dg.AssetKey([group_name(suite), "unreadable"])


def bridge_ends(manifest: Manifest) -> tuple[dg.AssetKey, dg.AssetKey]:
    """The grader runs that the bridge to this version joins."""
    return run_key(manifest.suite, str(manifest.parent)), run_key(manifest.suite, manifest.version)


def systems_partitions(key: dg.AssetKey) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name="_".join(key.path))
