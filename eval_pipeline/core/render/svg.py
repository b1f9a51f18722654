"""SVG elements, axes and charts. Widths are percentages, so a chart fits any page and its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files

from markupsafe import Markup, escape

from eval_pipeline.core.common.text import clipped, printable
from eval_pipeline.core.render.numbers import Scale
from eval_pipeline.core.results.case_scores import UNBOUNDED

_WIDTH, _EDGE, _LINE = 720, 20, 20  # of a chart that stands alone, in pixels
Key = tuple[Markup, str]  # a mark, drawn around the origin, and what it means


def tag(name: str, classes: str, *children: str, **attributes: str | float) -> Markup:
    """An element. Children that are not `Markup` are text, and stay text."""
    pairs = ({"class": classes} if classes else {}) | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{escape(_xml_text(value)) if isinstance(value, str) else format(value, ".5g")}"'
        for key, value in pairs.items()
    )
    inside = "".join(child if isinstance(child, Markup) else escape(_xml_text(child)) for child in children)
    return Markup(f"<{name}{written}>{inside}</{name}>" if inside else f"<{name}{written}/>")


def _xml_text(text: str) -> str:
    return printable(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")  # XML has no such characters


def percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def stylesheet() -> str:
    return files(__package__).joinpath("charts.css").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float
    scale: Scale

    @classmethod
    def over(cls, values: Iterable[float], scale: Scale, steps: int = 4) -> "Axis":
        """An axis with round ticks that covers these values."""
        points = [round(value, 12) for value in values if abs(value) < UNBOUNDED]
        low, high = (min(points), max(points)) if points else (0, 1) if scale.symbol else scale.range
        steps = min(steps, 3) if scale.symbol else steps  # its labels are long
        rough = max(high - low, scale.span(low, high) / 100) / steps
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough * 0.75)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if first == last:
            first, last = (first - 1, last) if low >= scale.range[1] else (first, last + 1)
        return cls(first * step, last * step, step, scale)

    @classmethod
    def over_intervals(
        cls, intervals: Iterable[tuple[float | None, float, float]], scale: Scale, steps: int = 4
    ) -> "Axis":
        """For estimates and their limits. A measurement's may lie as far off as a time-out, and is then cut short."""
        rows = list(intervals)
        edge = 2 * max((estimate or lower for estimate, lower, _ in rows), default=0) if scale.symbol else 0
        ends = (end for _, *limits in rows for end in limits)
        return cls.over((min(end, edge) if edge > 0 else end for end in ends), scale, steps)

    def share(self, value: float) -> float:
        """A limit beyond the axis runs to the edge."""
        return min(max((value - self.low) / (self.high - self.low), 0), 1)

    def x(self, value: float) -> str:
        return percent(self.share(value))

    def ticks(self, *, signed: bool = False) -> list[tuple[float, str]]:
        values = [
            round(n * self.step, 12) for n in range(round(self.low / self.step), round(self.high / self.step) + 1)
        ]
        factor = 100 if self.scale.percent else 1
        digits = f".{max(-math.floor(math.log10(self.step) + 1e-9), 0)}f" if self.scale.symbol else "g"
        return [(value, format(value * factor, f"{'+' * signed},{digits}") if value else "0") for value in values]


@dataclass(frozen=True)
class Chart:
    title: str
    height: float
    marks: Sequence[Markup]
    keys: Sequence[Key] = ()
    left: int = 0  # the room that labels need outside the plot

    def inline(self) -> Markup:
        """For a page that has the stylesheet, and shows the title and the keys itself."""
        return tag("svg", "chart", *self.marks, width="100%", height=self.height, role="img", aria_label=self.title)

    def standalone(self) -> bytes:
        """An SVG file."""
        top, left = 2 * _EDGE, _EDGE + self.left
        parts = [
            tag("style", "", stylesheet()),
            tag("rect", "paper", width="100%", height="100%"),
            tag("text", "strong", clipped(self.title, 100), x=_EDGE, y=_EDGE + 4),
            tag("svg", "", *self.marks, x=left, y=top, width=_WIDTH - left - _EDGE, height=self.height),
        ]
        for place, (mark, meaning) in enumerate(self.keys):
            text = tag("text", "", clipped(meaning, 48), x=14, y=4)
            x, y = _EDGE + 6 + place % 2 * _WIDTH / 2, top + self.height + _LINE * (1 + place // 2)
            parts.append(tag("svg", "", mark, text, x=x, y=y))
        height = top + self.height + _LINE * math.ceil(len(self.keys) / 2) + _EDGE
        return tag("svg", "chart", *parts, xmlns="http://www.w3.org/2000/svg", width=_WIDTH, height=height).encode()
