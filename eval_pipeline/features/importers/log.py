"""`Log`, the common form into which every tool's file is read: one system's results on one task."""

import datetime
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.contracts.graders import GraderSpec, score_of

_MAX_SLOTS = 20_000_000
JUDGE_NAME = re.compile(r"judge|rubric|llm|gpt|model.?graded|g.?eval", re.IGNORECASE)
SUBTASK, SUBGROUP = "subtask", "subgroup"  # the columns that say where in a group of tasks a case is
Weighting = Literal["cases", "subtasks"]  # whether a group's total counts each case equally, or each subtask


class Sample(msgspec.Struct, kw_only=True, gc=False):
    """One repeat of one case."""

    key: str  # what the repeats of a case share within this log
    id: str | None = None  # the id that the tool gave it, which may be only a row number
    repeat: int = 0
    input: Any
    reference: Any = None
    metadata: dict[str, Any] = {}
    output: Any = None
    trace: str | None = None  # a hash of what else of the run a scorer can see, such as tool calls
    messages: list[Any] | None = None  # an agent's conversation, in OpenAI's form
    scores: dict[str, float | None] = {}
    error: str | None = None
    measured: dict[str, float] = {}  # the system's own seconds, cost and tokens, as far as the log has them

    @property
    def answered(self) -> bool:
        return self.error is None or any(score is not None for score in self.scores.values())


@dataclass(kw_only=True, eq=False)
class Log:
    path: Path
    tool: str
    task: str  # empty where the log names none
    system: str | None  # None for a file of cases that nothing has answered yet
    settings: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)  # other settings, which a scorer may or may not read
    time: str | None = None
    samples: list[Sample]
    repeats: int = 1
    absent: int = 0  # cases that the run was meant to have and never reached
    limited: bool = False  # the run was told to take only some of the task's cases
    maps_measurements: bool = False  # the user names them, so the same file may be imported with others
    results: Path | None = None  # the file with the totals of the whole run, if this is one task of it
    slices: list[str] = field(default_factory=list)  # the metadata to slice by
    weighting: Weighting | None = None  # None unless this is a group of tasks whose totals show it
    graders: dict[str, GraderSpec] = field(default_factory=dict)
    sources: dict[str, bytes] = field(default_factory=dict)  # the files of graders that run here
    totals: dict[str, float | None] = field(default_factory=dict)  # as the log states them
    left_out: dict[str, str] = field(default_factory=dict)  # the metrics that cannot be imported, and why
    notes: list[str] = field(default_factory=list)

    @property
    def remarks(self) -> list[str]:
        return self.notes + [f"'{name}' is left out: {why}." for name, why in self.left_out.items()]

    def check_size(self, cases: int) -> None:
        if not 1 <= self.repeats <= 1_000 or any(not 0 <= sample.repeat < self.repeats for sample in self.samples):
            raise ValueError("its repeats are not numbered from 1 to at most 1,000")
        if (cases + self.absent) * self.repeats > _MAX_SLOTS:
            raise ValueError(f"its cases times its repeats are over {_MAX_SLOTS:,}, which is the limit")


def parse_score(value: Any) -> float | None:
    """A score as a finite number. Yes and no, true and false, and pass and fail are 1 and 0."""
    if isinstance(value, str):
        word = score_of(value, (0.0, 1.0))
        return score_of(value, (-1e100, 1e100)) if word is None else word
    return float(value) if isinstance(value, int | float) and abs(value) <= 1e100 and math.isfinite(value) else None


def measured(**figures: Any) -> dict[str, float]:
    """Those of a sample's figures that are usable."""
    return {
        name: value
        for name, value in figures.items()
        if type(value) in ((int,) if name.endswith("tokens") else (int, float)) and 0 <= value < 2**40
    }


def same_total(computed: float | None, stated: float) -> bool:
    return computed is not None and math.isclose(computed, stated, rel_tol=1e-6, abs_tol=1e-9)


def short_hash(value: Any) -> str:
    """Stands for a value that is large or may hold an API key, and still shows when it changes."""
    return f"#{hash_value(cells.encode_value(value))[:12]}"


def with_metadata(reference: Any, metadata: dict[str, Any]) -> Any:
    """A reference together with the metadata that a scorer can read, since a change to either can change a score."""
    return {"target": reference, "metadata": short_hash(metadata)} if metadata else reference


def parse_time(value: Any) -> str | None:
    """A log's time, from ISO 8601 or from seconds or milliseconds since 1970. One with no zone is taken as UTC."""
    try:
        if isinstance(value, int | float):
            time = datetime.datetime.fromtimestamp(value / 1000 if value > 1e11 else value, datetime.UTC)
        else:
            time = datetime.datetime.fromisoformat(value)
        return record_format.timestamp(time.replace(tzinfo=time.tzinfo or datetime.UTC)) if time.year >= 2000 else None
    except (ValueError, TypeError, OverflowError, OSError):
        return None


def plain_name(text: str) -> str:
    """Reduce any text to a valid name for a suite, metric, system or file."""
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII).strip("-.")[:80].rstrip("-.") or "unnamed"
