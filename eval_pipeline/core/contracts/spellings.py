"""Refusing values that differ only in letter case or spaces, such as `refund` and `Refund`, if they split a group."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.json_values import texts_in
from eval_pipeline.core.results.case_scores import Mask
from eval_pipeline.core.tables.reader import Table

_MOST_TRIES = 8  # spellings of one value that a condition is tried with


def _normalized(texts: pa.Array) -> pa.Array:
    """Texts in lower case and without spaces, so that the spellings of one value are equal."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.utf8_normalize(texts, "NFC")
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\p{Z}\x{200B}\x{FEFF}]+", "")


def _respelled(value: Any, spelling: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _respelled(item, spelling) for key, item in value.items()}
    if isinstance(value, list):
        return [_respelled(item, spelling) for item in value]
    return spelling.get(value, value) if isinstance(value, str) else value


def _distinct_texts(column: pa.Array) -> pa.Array:
    """The texts of a column, those inside its lists and objects too, in the order of their first occurrence."""
    distinct = pc.unique(column)
    inner = [
        text for value in cells.decode(distinct.filter(cells.matches(distinct, r"^[\[{]"))) for text in texts_in(value)
    ]
    return pc.unique(cells.concat([cells.as_text(distinct.filter(pc.starts_with(distinct, '"'))), cells.texts(inner)]))


@dataclass(frozen=True)
class Spellings:
    """The checks of one table. `exempt` has the columns in which such values are meant to differ."""

    table: Table
    exempt: Collection[str]

    def check_groups(self, column: str, setting: str, rows: Mask | None = None) -> None:
        """Refuse two spellings of one value in a column that names slices, families or shares."""
        if column in self.exempt:
            return
        table = self.table if rows is None else self.table.take(np.flatnonzero(rows))
        # Spaces at the ends, and the case of true and false, split no group.
        texts = pc.unique(pc.utf8_trim_whitespace(_distinct_texts(table.columns[column])))
        texts = texts.filter(~cells.matches(texts, "(?i)^(true|false|)$"))
        if repeat := cells.first_repeat(_normalized(texts)):
            first, second = (texts[place].as_py() for place in repeat)
            raise _refusal(
                setting,
                column,
                f"{first[:60]!r} in {_first_row_with(table, column, first)}, and {second[:60]!r} in "
                f"{_first_row_with(table, column, second)}. They would count as two values",
            )

    def check_condition(
        self, column: str, setting: str, literals: Sequence[str], meets: Callable[[pa.Array], Mask]
    ) -> None:
        """Refuse if a row meets a condition under one spelling of its value and not under another.

        `meets` tries the condition with other cells in the column. So `lower(topic) = 'refund'` is always harmless.
        """
        if column in self.exempt or not (groups := self._groups(column, literals)):
            return
        distinct = pc.dictionary_encode(self.table.columns[column])
        values, members = cells.decode(distinct.dictionary), meets(self.table.columns[column])
        for attempt in range(min(max(map(len, groups)), _MOST_TRIES)):
            spelling = {text: group[attempt % len(group)] for group in groups for text in group}
            other = cells.encode([_respelled(value, spelling) for value in values]).take(distinct.indices)
            edited = cells.mask(pc.not_equal(other, self.table.columns[column]))
            if len(changed := np.flatnonzero(edited & (meets(other) != members))):
                value_as_written = values[distinct.indices[changed[0]].as_py()]
                text = next(text for text in texts_in(value_as_written) if spelling.get(text, text) != text)
                raise _refusal(
                    setting,
                    column,
                    f"{text[:60]!r} in {self.table.where(changed[0])}, which the condition tells from "
                    f"{spelling[text][:60]!r}",
                )

    def _groups(self, column: str, literals: Sequence[str]) -> list[list[str]]:
        """The spellings of each value that has several, in the column or the condition. The condition's come first."""
        texts = _distinct_texts(self.table.columns[column])
        plain, named = _normalized(texts), _normalized(cells.texts(literals))
        codes = np.asarray(pc.dictionary_encode(plain).indices)
        suspect = (np.bincount(codes)[codes] > 1) | cells.is_in(plain, named)
        groups: dict[str, list[str]] = {}
        for key, text in zip(plain.filter(suspect).to_pylist(), texts.filter(suspect).to_pylist(), strict=True):
            groups.setdefault(key, []).append(text)
        for key, literal in zip(named.to_pylist(), literals, strict=True):
            if key in groups and not set(groups[key]) & set(literals):
                groups[key].append(literal)
        return [sorted(group, key=lambda text: text not in literals) for group in groups.values() if len(group) > 1]


def _first_row_with(table: Table, column: str, text: str) -> str:
    distinct = pc.dictionary_encode(table.columns[column])
    values = enumerate(cells.decode(distinct.dictionary))
    code = next(code for code, value in values if text in (part.strip() for part in texts_in(value)))
    return table.where(pc.index(distinct.indices, code).as_py())


def _refusal(setting: str, column: str, fault: str) -> EvalError:
    return EvalError(
        f"suite.yaml, key '{setting}': '{column}' has {fault}, though they differ only in letter case or spaces. "
        f"Spell them alike or, if they are meant to differ, add `case_sensitive: [{column}]` under `cases:`."
    )
