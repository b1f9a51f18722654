"""The Python grader that both sides of the grading benchmark call."""

import re
from collections.abc import Mapping

_TOTAL = re.compile(r"Total: (\d+)")


def right_total(case: Mapping[str, str], output: str) -> bool:
    found = _TOTAL.search(output)
    return found is not None and int(found[1]) == int(case["reference"])
