"""Charts, as PNG bytes."""

import datetime
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING

import msgspec

from eval_pipeline.records.nights import NightResult, NightRow
from eval_pipeline.records.results import BridgeRow, ScoreRow
from eval_pipeline.records.text import clipped
from eval_pipeline.reports.figures import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

INK, UP, DOWN = "#3b4cca", "#2e8b57", "#c0392b"
MOST_SLICES = 25


@contextmanager
def _chart(title: str, height: float, into: io.BytesIO) -> Iterator["Axes"]:
    import matplotlib
    from matplotlib.figure import Figure

    # A slice may be called $5-$10, which is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(6.4, height), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(title, loc="left")
        yield axes
        figure.savefig(into, format="png", dpi=100)


def _factor(scale: Scale) -> float:
    return 100 if scale.percent else 1


def intervals(rows: Sequence[ScoreRow], scale: Scale) -> bytes:
    """One metric's score and interval per slice."""
    rows, factor, image = rows[:MOST_SLICES], _factor(scale), io.BytesIO()
    with _chart(f"{rows[0].metric} ({scale.unit}), with 95% intervals", 0.9 + 0.25 * len(rows), image) as axes:
        places = range(len(rows))
        axes.hlines(places, [row.lower * factor for row in rows], [row.upper * factor for row in rows], color=INK)
        known = [(row.estimate * factor, place) for place, row in enumerate(rows) if row.estimate is not None]
        axes.plot([x for x, _ in known], [y for _, y in known], "o", color=INK)
        axes.set_yticks(places, [clipped(row.slice, 32) for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
    return image.getvalue()


def waterfall(row: BridgeRow, scale: Scale, old: str, new: str) -> bytes:
    """From an anchor's old score to its new one, a bar per cause."""
    assert row.effects and row.old_full is not None and row.new_full is not None
    steps = {name: value for name, value in msgspec.structs.asdict(row.effects).items() if value}
    factor, image = _factor(scale), io.BytesIO()
    with _chart(f"{row.metric} ({scale.unit}): the same outputs under two versions", 2.6, image) as axes:
        bars = [(f"under {old}", 0.0, row.old_full, INK, scale.score(row.old_full))]
        level = row.old_full
        for name, value in steps.items():
            cause = f"cases\n{name}" if name in ("added", "removed") else name
            bars.append((cause, level, value, UP if value > 0 else DOWN, scale.change(value)))
            level += value
        bars.append((f"under {new}", 0.0, row.new_full, INK, scale.score(row.new_full)))
        for name, base, height, colour, text in bars:
            axes.bar_label(axes.bar(name, height * factor, bottom=base * factor, color=colour), [text], padding=2)
        axes.use_sticky_edges = False
        axes.margins(y=0.12)
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]) if min(row.old_full, row.new_full) < 0 else 0)
    return image.getvalue()


def trend(nights: Sequence[NightResult], metric: str, scale: Scale) -> bytes:
    """Each night at the time it really ran. A line ends at a missed night, and where the contract changes."""
    from matplotlib.dates import ConciseDateFormatter

    factor, image = _factor(scale), io.BytesIO()
    series: dict[str, list[tuple[NightResult, NightRow]]] = {}
    for night in nights:
        for row in night.rows:
            if row.metric == metric and row.estimate is not None:
                series.setdefault(f"{clipped(row.system, 24)} under {row.version}", []).append((night, row))
    height = 2.8 + 0.1 * len(series)
    with _chart(f"{metric} ({scale.unit}) by night, with 95% intervals", height, image) as axes:
        handles = [
            _draw_nights(axes, points, factor, f"C{number % 10}") for number, points in enumerate(series.values())
        ]
        if handles:
            axes.xaxis_date()
            axes.set_xlim(min(axes.dataLim.x0, axes.dataLim.x1 - 7) - 0.5, axes.dataLim.x1 + 0.5)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
            axes.set_xlabel("when it ran (UTC)" + "; a hollow point ran late" * any(night.late for night in nights))
            axes.figure.legend(handles, list(series), frameon=False, loc="outside lower center", ncols=2)
    return image.getvalue()


def joined(nights: Sequence[NightResult]) -> list[tuple[int, int]]:
    """The places of the nights that a line joins. A late night fills no gap, and hides none."""
    days = [(place, datetime.date.fromisoformat(night.date)) for place, night in enumerate(nights) if not night.late]
    return [(start, end) for (start, first), (end, second) in pairwise(days) if (second - first).days <= 1]


def _draw_nights(axes: "Axes", points: list[tuple[NightResult, NightRow]], factor: float, colour: str) -> "Line2D":
    # In days since 1970, as matplotlib counts them.
    times = [datetime.datetime.fromisoformat(night.at).timestamp() / 86400 for night, _ in points]
    scores = [(row.estimate or 0) * factor for _, row in points]
    lowers, uppers = [row.lower * factor for _, row in points], [row.upper * factor for _, row in points]
    axes.vlines(times, lowers, uppers, color=colour, alpha=0.4)
    for start, end in joined([night for night, _ in points]):
        axes.plot([times[start], times[end]], [scores[start], scores[end]], color=colour)
    fills = ["white" if night.late else colour for night, _ in points]
    axes.scatter(times, scores, facecolors=fills, edgecolors=colour, zorder=3)
    return axes.plot([], [], "o", color=colour)[0]
