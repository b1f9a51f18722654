"""Reasons for single cases, which wait beside the draft for the next freeze."""

from collections.abc import Mapping
from pathlib import Path

from eval_pipeline.records import cells
from eval_pipeline.records.files import read_normalized

PENDING = "pending-reasons.jsonl"


def with_reasons(folder: Path, reasons: Mapping[str, str], *, replace: bool = False) -> dict[Path, bytes]:
    """The file of reasons, and its content once these are added."""
    path = folder / PENDING
    lines = read_normalized(path).splitlines() if path.exists() else []
    lines = [line for line in lines if not (replace and line.strip() and cells.decode_value(line)["id"] in reasons)]
    lines += [cells.encode_value({"id": case, "reason": reason}).encode() for case, reason in reasons.items()]
    return {path: b"\n".join(lines) + b"\n"}
