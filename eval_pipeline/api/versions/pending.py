"""Reasons for single cases, which wait beside the draft for the next freeze."""

from collections.abc import Collection, Mapping
from pathlib import Path

from eval_pipeline.records import cells
from eval_pipeline.records.files import read_normalized

PENDING = "pending-reasons.jsonl"


def _lines(path: Path, without: Collection[str]) -> list[bytes]:
    lines = read_normalized(path).splitlines() if path.exists() else []
    return [line for line in lines if not (without and line.strip() and cells.decode_value(line)["id"] in without)]


def with_reasons(folder: Path, reasons: Mapping[str, str], *, replace: bool = False) -> dict[Path, bytes]:
    """The file of reasons, and its content once these are added."""
    lines = _lines(folder / PENDING, reasons if replace else ())
    added = [cells.encode_value({"id": case, "reason": reason}).encode() for case, reason in reasons.items()]
    lines = list(dict.fromkeys(lines + added))  # a command that was cut short gives its reasons again
    return {folder / PENDING: b"\n".join(lines) + b"\n"}


def without_reasons(folder: Path, ids: Collection[str]) -> dict[Path, bytes]:
    """The same, once these cases' reasons are gone, since a reviewer's may quote the case."""
    lines = _lines(path := folder / PENDING, set(ids))
    return {path: b"".join(line + b"\n" for line in lines)} if lines != _lines(path, ()) else {}
