"""The cases' small pictures, which pictures.js puts under each input that names them."""

import re
from collections import Counter
from collections.abc import Iterable

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.contracts.case_files import SHOWN_DIGITS
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.file_types import data_url, media_type
from eval_pipeline.features.html_report.report_data import SizeBudget

MAX_BYTES, PICTURE_BYTES = 2_000_000, 200_000
_SHOWN_HASH = re.compile(rf"\(([0-9a-f]{{{SHOWN_DIGITS}}})\)")


def pictures(contract: Contract, texts: Iterable[str], budget: SizeBudget) -> dict[str, str]:
    """Data URLs by the start of their hash, for the pictures that these texts name first."""
    sizes = {key: size for key, size in contract.file_sizes.items() if media_type(key).startswith("image/")}
    starts = Counter(key[:SHOWN_DIGITS] for key in contract.file_sizes)
    keys = {key[:SHOWN_DIGITS]: key for key in sizes if starts[key[:SHOWN_DIGITS]] == 1}
    named = dict.fromkeys(start for text in texts if keys for start in _SHOWN_HASH.findall(text) if start in keys)
    room, urls = budget.limit(MAX_BYTES), {}
    for start in named:
        key = keys[start]
        if sizes[key] <= min(room, PICTURE_BYTES) and (content := contract.case_files.find(key)):
            urls[start] = data_url(key, content)
            room -= sizes[key]
    if missing := len(named) - len(urls):
        budget.left_out.append(
            f"{counted(missing, 'picture')}, over {PICTURE_BYTES // 1000} kB, past this file's room or not on this "
            "machine. Each case names its own."
        )
    return urls
