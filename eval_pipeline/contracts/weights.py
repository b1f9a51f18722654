"""How much each case counts."""

import math

import numpy as np
import pyarrow.compute as pc

from eval_pipeline.contracts.slices import group_name
from eval_pipeline.contracts.spec import Weights
from eval_pipeline.records import cells
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.scores import Floats
from eval_pipeline.records.tables import Table


def case_weights(table: Table, rule: Weights | None) -> Floats:
    if rule is None:
        return np.ones(len(table))
    column = table.require(rule.by or rule.column or "", "weights.by" if rule.by else "weights.column")
    distinct = pc.dictionary_encode(table.columns[column])
    codes = np.asarray(distinct.indices)
    values = [group_name(value) for value in cells.decode(distinct.dictionary)]
    if rule.by:
        groups, group_of_value = np.unique(values, return_inverse=True)
        group = group_of_value[codes]
        return np.asarray(_shares(table, rule, groups.tolist())[group] / np.bincount(group)[group])
    weights: Floats = np.array([_number(value) for value in values], np.float64)[codes]
    if len(bad := np.flatnonzero(~((weights > 0) & np.isfinite(weights)))):
        raise EvalError(
            f"{table.where(bad[0])}: the weight '{values[codes[bad[0]]]}' in '{column}' is not a number above 0. "
            "Write one such as 1 or 0.5, with a decimal point."
        )
    return weights


def _shares(table: Table, rule: Weights, groups: list[str]) -> Floats:
    if not isinstance(rule.shares, dict):
        return np.ones(len(groups))
    where = "suite.yaml, key 'weights.shares'"
    if unlisted := [group for group in groups if group not in rule.shares]:
        raise EvalError(f"{where}: {table.name} also has {rule.by} {some(unlisted)}. Give each a share.")
    if unused := sorted(rule.shares.keys() - set(groups)):
        raise EvalError(f"{where}: no case in {table.name} has {rule.by} {some(unused)}. Remove its share.")
    return np.array([rule.shares[group] for group in groups])


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
