"""The charts that the HTML report and Dagster both show."""

import datetime
from collections.abc import Sequence
from itertools import accumulate, pairwise

import msgspec
from markupsafe import Markup

from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.comparison.causes import tidy
from eval_pipeline.core.render.numbers import Scale, covering
from eval_pipeline.core.render.svg import Axis, Chart, percent, tag
from eval_pipeline.core.results.bridges import BridgeRow
from eval_pipeline.core.results.nightly import NightResult
from eval_pipeline.core.results.scoring import AttributedRow, Effects, ScoreRow
from eval_pipeline.features.html_report.trend_chart import Point, day_in, trend
from eval_pipeline.features.scoring.compare_report import CAUSES

MAX_SLICES = 25
Level = tuple[str, float]  # what was scored, and its score


def whisker(axis: Axis, estimate: float | None, lower: float, upper: float, tone: str, y: float) -> Markup:
    """An interval with a dot at its estimate. With unscored cases there is no estimate, and so no dot."""
    arm = tag("line", "arm", x1=axis.x(lower), x2=axis.x(upper), y1=y, y2=y)
    return tag("g", tone, arm, "" if estimate is None else tag("circle", "solid", cx=axis.x(estimate), cy=y, r=4))


def tick_labels(axis: Axis, y: float) -> list[Markup]:
    return [tag("text", "middle", text, x=axis.x(value), y=y) for value, text in axis.ticks()]


def tick_row(axis: Axis, *, signed: bool = False) -> Markup:
    """The heading of a table's column of intervals. A narrow page drops the labels of class `minor`."""
    labels = [
        tag("text", "middle minor" if round(value / axis.step) % 2 else "middle", text, x=axis.x(value), y=12)
        for value, text in axis.ticks(signed=signed)
    ]
    return tag("svg", "chart", *labels, width="100%", height=14, aria_hidden="true")


def intervals(rows: Sequence[ScoreRow], scale: Scale) -> Chart:
    """One metric's score and interval per slice."""
    shown = rows[:MAX_SLICES]
    axis, bottom = Axis.over_intervals(((row.estimate, row.lower, row.upper) for row in shown), scale), 22 * len(shown)
    marks = [tag("line", "grid", x1=axis.x(value), x2=axis.x(value), y2=bottom) for value, _ in axis.ticks()]
    for place, row in enumerate(shown):
        marks.append(tag("text", "end", clipped(row.slice, 28), x=-12, y=22 * place + 15))
        marks.append(whisker(axis, row.estimate, row.lower, row.upper, "s0", 22 * place + 11))
    title = f"{rows[0].metric} ({scale.unit}), with 95% intervals"
    if len(rows) > len(shown):
        title += f": the first {len(shown)} of {len(rows):,} slices"
    left = 12 + 7 * max(len(clipped(row.slice, 28)) for row in shown)
    return Chart(title, bottom + 20, [*marks, *tick_labels(axis, bottom + 16)], left=left)


def ruler_total(effects: Effects) -> float:
    """All the causes but the system."""
    return tidy(sum(getattr(effects, cause) for cause in Effects.__struct_fields__))


def waterfall(
    title: str,
    start: Level,
    effects: Effects,
    split: AttributedRow,
    end: Level,
    scale: Scale,
    *,
    lower_is_better: bool = False,
    redrawn: float = 0,
) -> Chart:
    """From an old score to a new one, a bar per cause. Only the system's bar is good or bad.

    `redrawn` is how far the baseline's mean over its draws lies from its first draw.
    """
    rows = [(start[0], scale.score(start[1]), start[1], start[1], "level")]
    brackets = {}
    for cause, value in msgspec.structs.asdict(effects).items():
        if cause == "system" and redrawn:
            rows.append(
                ("further draws of the baseline", scale.change(redrawn), rows[-1][3], rows[-1][3] + redrawn, "unsure")
            )
        if value or cause == "system":
            level, interval = rows[-1][3], split.effect_intervals.get(cause)
            text = scale.change(value)
            if interval:
                brackets[len(rows)] = f"({scale.change_interval(*interval)})"
            tone = "ruler" if cause != "system" else "good" if (value > 0) != lower_is_better else "bad"
            if cause == "system" and interval and interval[0] <= 0 <= interval[1]:
                tone = "s0"
            rows.append((CAUSES[cause].replace(" (labels)", ""), text, level, level + value, tone))
    rows.append((end[0], scale.score(end[1]), end[1], end[1], "level"))
    # Pad both ends, so that a small step looks small.
    (low, high), levels = scale.range, [row[3] for row in rows]
    padding = scale.span(*levels) / 50
    axis = Axis.over([max(min(levels) - padding, low), min(max(levels) + padding, high), *levels], scale)
    # An interval has a line of its own, since on a phone it would run into the cause's name.
    tops = list(accumulate((58 if place in brackets else 46 for place in range(len(rows))), initial=0))
    marks = []
    for place, (name, text, before, after, tone) in enumerate(rows):
        top, (left, right) = tops[place], sorted(map(axis.share, (before, after)))
        weight = "strong" if tone == "level" else "name"
        marks += [
            tag("text", weight, clipped(name, 40), y=top + 13),
            tag("text", f"{weight} end", text, x="100%", y=top + 13),
            tag("rect", "band", y=top + 20, width="100%", height=16, rx=3),
            tag("text", "end", brackets.get(place, ""), x="100%", y=top + 49),
        ]
        bar = tag("rect", "solid", x=percent(left), y=top + 20, width=percent(max(right - left, 0.003)), height=16)
        dot = tag("circle", "solid", cx=axis.x(after), cy=top + 28, r=6)
        arrow = tag("path", "paper", d="M-3 0l-5-4v8z" if after > before else "M3 0l5-4v8z")
        head = tag("svg", "", arrow, x=axis.x(after), y=top + 28)
        marks.append(tag("g", tone, *([dot] if tone == "level" else [bar, head if right - left > 0.04 else ""])))
    ties = [
        tag("line", "tie", x1=axis.x(row[3]), x2=axis.x(row[3]), y1=tops[place] + 36, y2=tops[place + 1] + 20)
        for place, row in enumerate(rows[:-1])
    ]
    whose = {"ruler": f"the test's doing: {scale.change(ruler_total(effects))} in all", "unsure": "chance"}
    legend = {row[4]: whose.get(row[4], "the system's doing") for row in rows[1:-1]}
    keys = [(tag("rect", f"solid {tone}", x=-6, y=-6, width=12, height=12), text) for tone, text in legend.items()]
    bottom = tops[-1]
    return Chart(f"{title} ({scale.unit})", bottom + 12, [*ties, *marks, *tick_labels(axis, bottom + 7)], keys)


def bridge_waterfall(row: BridgeRow, scale: Scale, old: str, new: str) -> Chart:
    assert row.effects and row.old_full is not None and row.new_full is not None
    title = f"{row.metric}: the same outputs of {row.anchor} under two versions"
    start, end = (f"under {old}", row.old_full), (f"under {new}", row.new_full)
    return waterfall(title, start, row.effects, row, end, covering(scale, row.old_full))


def night_trend(nights: Sequence[NightResult], metric: str, scale: Scale, zone: datetime.tzinfo) -> Chart:
    """Each night at the time it really ran. A line ends at a missed night, and where the contract changes."""
    line_of = list(range(len(nights)))
    for start, end in consecutive_nights(nights):
        line_of[end] = line_of[start]
    points = [
        Point(
            band=night.version,
            at=night.at,
            day=day_in(zone, night.at) if night.late else night.date,
            system=row.system + f" under {row.version}" * (row.version != night.version),
            estimate=row.estimate,
            lower=row.lower,
            upper=row.upper,
            style="late" if night.late else "direct",
            line=str(line),
        )
        for night, line in zip(nights, line_of, strict=True)
        for row in night.rows
        if row.metric == metric and tuple(night.ranges[metric]) == tuple(scale.range)
    ]
    bands = dict.fromkeys((point.band for point in points), "")
    return trend(f"{metric} ({scale.unit}) by night, with 95% intervals", points, bands, scale)


def consecutive_nights(nights: Sequence[NightResult]) -> list[tuple[int, int]]:
    """The pairs of nights to join with a line, by index. A night that ran late is passed over."""
    days = [(place, datetime.date.fromisoformat(night.date)) for place, night in enumerate(nights) if not night.late]
    return [(start, end) for (start, first), (end, second) in pairwise(days) if (second - first).days <= 1]
