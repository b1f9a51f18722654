"""Draws the trend chart: a band per version, and no line from one band to the next."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

from markupsafe import Markup

from eval_pipeline.core.render.numbers import Scale, minute
from eval_pipeline.core.render.svg import Axis, Chart, Key, percent, tag

COLOURS = 16
_TOP, _PLOT = 40, 250  # in pixels
_CROWDED = 0.02  # points nearer than this share of the width are drawn as a line in a ribbon
_DOT, _DIAMOND, _TRIANGLE = "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0", "M0-6l6 6-6 6-6-6z", "M0-6l6 10h-12z"
_CAP = "M-6-1h12v2h-12z"
_LONGEST_PAUSE = 14 * 86400  # in seconds; a longer one would squeeze all else in its band
Spans = dict[str, tuple[float, float]]
_STYLES = {
    "direct": ("solid", _DOT, "measured"),
    "not_comparable": ("solid", _DOT, "measured on another test: not comparable"),
    "restated": ("hollow", _DIAMOND, "restated: old outputs on today's test"),
    "bridged": ("hollow", _TRIANGLE, "bridged: an estimate, never gated on"),
    "late": ("hollow", _DOT, "ran late"),
}


@dataclass(frozen=True, kw_only=True)
class Point:
    band: str
    at: str
    system: str
    estimate: float | None
    lower: float
    upper: float
    style: str
    line: str = ""  # points of one system, band and style are joined where this is the same too
    day: str = ""  # what the axis calls its day, if not the date in UTC


def day_in(zone: datetime.tzinfo, at: str) -> str:
    return datetime.datetime.fromisoformat(at).astimezone(zone).date().isoformat()


def trend(
    title: str, points: Sequence[Point], bands: Mapping[str, str], scale: Scale, first: Sequence[str] = ()
) -> Chart:
    """`bands` maps each version, oldest first, to its caption. The systems in `first` get the first colours."""
    axis = Axis.over_intervals(((point.estimate, point.lower, point.upper) for point in points), scale, 5)
    times_by_band = {band: sorted({point.at for point in points if point.band == band}) for band in bands}
    spans = _spans(times_by_band)
    places = {(band, at): x for band in bands for at, x in _places(times_by_band[band], *spans[band])}
    present = dict.fromkeys(point.system for point in points)
    systems = list(dict.fromkeys([*(name for name in first if name in present), *present]))

    def y(value: float) -> float:
        return round(_TOP + _PLOT * (1 - axis.share(value)), 1)

    marks = [*_bands(bands, spans), *_dates(places, {point.at: point.day for point in points if point.day})]
    for value, text in axis.ticks():
        marks.append(tag("line", "grid", x2="100%", y1=y(value), y2=y(value)))
        marks.append(tag("text", "end", text, x=-8, y=y(value) + 4))
    series: dict[tuple[str, str, str, str], list[_Placed]] = {}
    for point in sorted(points, key=lambda point: point.at):
        middle = None if point.estimate is None else y(point.estimate)
        placed = _Placed(point, places[point.band, point.at], middle, y(point.lower), y(point.upper))
        series.setdefault((point.system, point.style, point.band, point.line), []).append(placed)
    for (system, style, *_), placed_points in sorted(series.items(), key=lambda item: item[0][1] != "not_comparable"):
        marks.append(tag("g", f"s{systems.index(system) % COLOURS} {style}", *_series(placed_points, scale)))
    keys: list[Key] = [
        (tag("rect", f"solid s{place % COLOURS}", x=-7, y=-2, width=14, height=4, rx=2), name)
        for place, name in enumerate(systems)
    ]
    styles = {point.style for point in points}
    keys += [
        (tag("g", f"level {name}", tag("path", fill, d=shape)), text)
        for name, (fill, shape, text) in _STYLES.items()
        if name in styles
    ]
    if any(point.estimate is None for point in points):
        keys.append((tag("path", "solid level", d="M-6-6h12v2h-5v8h5v2h-12v-2h5v-8h-5z"), "bounded: unscored cases"))
    return Chart(title, _TOP + _PLOT + 24, marks, keys, left=30)


def _spans(times_by_band: dict[str, list[str]]) -> Spans:
    """Each band's left edge and width. A band grows with its runs, and one with no run still shows."""
    floor = max(sum(map(len, times_by_band.values())), 1) / max(len(times_by_band), 1)
    weights = {band: len(times) + floor for band, times in times_by_band.items()}
    spans, left, total = {}, 0.0, sum(weights.values())
    for band, weight in weights.items():
        spans[band] = left, weight / total
        left += weight / total
    return spans


def _places(dates: list[str], left: float, width: float) -> Iterator[tuple[str, float]]:
    """Each date's x. Runs within two days are spaced evenly, since by time they would cover one another."""
    times = [datetime.datetime.fromisoformat(at).timestamp() for at in dates]
    pauses = [min(later - earlier, _LONGEST_PAUSE) for earlier, later in pairwise(times)]
    steps = list(accumulate(pauses if sum(pauses) >= 2 * 86400 else [1.0] * len(pauses), initial=0.0))
    edge = width * max(0.5 / max(len(times), 1), 0.03)
    for at, step in zip(dates, steps, strict=False):
        yield at, left + edge + (width - 2 * edge) * step / (steps[-1] or 1)


def _bands(bands: Mapping[str, str], spans: Spans) -> Iterator[Markup]:
    bottom, names = _TOP + _PLOT, []
    for number, (band, caption) in enumerate(reversed(list(bands.items()))):
        left, width = spans[band]
        x, middle = percent(left), min(max(left + width / 2, 0.04), 0.96)
        tooltip = tag("title", "", f"{band} {caption}")
        yield tag("rect", "paper" if number % 2 else "band", tooltip, x=x, width=percent(width), height=bottom)
        if left:
            yield tag("line", "boundary", x1=x, x2=x, y2=bottom)
        lines = (("middle strong", band, 16), ("middle caption", caption, 31))
        names.append((middle, [tag("text", kind, text, x=percent(middle), y=y) for kind, text, y in lines]))
    yield from _thinned(names, 0.075)


def _dates(places: dict[tuple[str, str], float], named: dict[str, str]) -> Iterator[Markup]:
    """A label for each day, under its first run."""
    days = {named.get(at, at[:10]): min(max(x, 0.04), 0.94) for (_, at), x in reversed(places.items())}
    ordered = sorted(days.items(), key=lambda day: -day[1])
    labels = [(x, [tag("text", "middle", day, x=percent(x), y=_TOP + _PLOT + 18)]) for day, x in ordered]
    return _thinned(labels, 0.14)


def _thinned(labels: list[tuple[float, list[Markup]]], width: float) -> Iterator[Markup]:
    """The labels that fit without overlapping, from the right. Those of class `wide` fit only on a wide page."""
    taken = {"": 2.0, "wide": 2.0}
    for middle, texts in labels:
        if taken["wide"] - middle >= width:
            fits = "" if taken[""] - middle >= 2.7 * width else "wide"
            taken |= {"wide": middle, fits: middle}
            yield tag("g", fits, *texts)


@dataclass(frozen=True)
class _Placed:
    point: Point
    x: float
    y: float | None
    lower: float
    upper: float


def _series(points: list[_Placed], scale: Scale) -> Iterator[Markup]:
    every = max(1, round(_CROWDED * (len(points) - 1) / max(points[-1].x - points[0].x, 1e-3)))
    lows, highs = [(placed.x, placed.lower) for placed in points], [(placed.x, placed.upper) for placed in points]
    if every > 1:
        paths = [tag("path", "area", d=_path(lows + highs[::-1]))]
    else:
        paths = [tag("path", "reach", d="".join(_path([low, high]) for low, high in zip(lows, highs, strict=True)))]
    for unscored, run in groupby(points, lambda placed: placed.y is None):
        if not unscored:
            paths.append(tag("path", "line", d=_path([(placed.x, placed.y or 0) for placed in run])))
    # A path cannot take percentages, so it is stretched instead.
    yield tag("svg", "", *paths, viewBox=f"0 0 1000 {_PLOT}", height=_PLOT, preserveAspectRatio="none")
    for placed in points[len(points) // 2 :: len(points)] if every > 1 else points:
        point, (fill, shape, _) = placed.point, _STYLES[placed.point.style]
        score = f"{scale.score(point.estimate) or 'unscored'} ({scale.interval(point.lower, point.upper)})"
        tooltip = tag("title", "", f"{point.system}, {minute(point.at)} UTC: {score}, {point.style.replace('_', ' ')}")
        if placed.y is not None:
            yield tag("svg", "", tag("path", fill, tooltip, d=shape), x=percent(placed.x), y=placed.y)
        else:  # a short bar alone would go unseen
            for end in (placed.lower, placed.upper):
                yield tag("svg", "", tag("path", "solid", tooltip, d=_CAP), x=percent(placed.x), y=end)


def _path(corners: list[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x * 1000:.1f} {y:g}" for x, y in corners)
