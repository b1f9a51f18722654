"""promptfoo's assertions on text. `import` copies this file into a suite as its grader; add yours to CHECKS."""

import csv
import json
import re
from collections.abc import Callable
from typing import Any


def _items(value: str) -> list[str]:
    return [item.strip() for item in next(csv.reader([value], skipinitialspace=True), []) if item.strip()]


def _is_json(text: str, schema: str) -> bool:
    if schema:
        raise ValueError("is-json with a schema is not in assertions.py; use a json_schema grader")
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


CHECKS: dict[str, Callable[[str, str], bool]] = {
    "equals": lambda text, value: text == value,
    "contains": lambda text, value: value in text,
    "icontains": lambda text, value: value.lower() in text.lower(),
    "contains-all": lambda text, value: all(item in text for item in _items(value)),
    "contains-any": lambda text, value: any(item in text for item in _items(value)),
    "icontains-all": lambda text, value: all(item in text.lower() for item in _items(value.lower())),
    "icontains-any": lambda text, value: any(item in text.lower() for item in _items(value.lower())),
    "starts-with": lambda text, value: text.startswith(value),
    "regex": lambda text, value: re.search(value, text) is not None,
    "is-json": _is_json,
}


def passes(case: Any, output: Any) -> bool:
    """Whether all of the case's assertions hold. One that is not in CHECKS leaves the case unscored."""
    text = output["text"] if isinstance(output, dict) and "text" in output else output
    text = text if isinstance(text, str) else json.dumps(text)
    results = []
    for check in case.reference or []:
        kind = check["type"].removeprefix("not-")
        if kind not in CHECKS:
            raise ValueError(f"the assertion '{kind}' is not in assertions.py")
        results.append(CHECKS[kind](text, check["value"]) != check["type"].startswith("not-"))
    return all(results)
