"""Renders the HTML page. Jinja escapes every value, and a security policy allows only the page's style and script."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.common.text import argument, clipped
from eval_pipeline.core.render import svg
from eval_pipeline.core.render.document import IN_JSON, MOST_ROWS, Document, Heading, Table
from eval_pipeline.core.render.glossary import MEANINGS, definitions
from eval_pipeline.core.render.numbers import Scale, minute
from eval_pipeline.core.runs.report import confusion_tables, panel_lines
from eval_pipeline.core.runs.whole_set_grades import confusion
from eval_pipeline.features.calibration.report import calibration_report, review_tables
from eval_pipeline.features.html_report import cases, charts, flips, movements, ranking, slices, texts
from eval_pipeline.features.html_report.pictures import pictures
from eval_pipeline.features.html_report.report_data import ReportData, SizeBudget
from eval_pipeline.features.html_report.verdict import Verdict, verdict
from eval_pipeline.features.releases.report import release_report

MAX_BYTES = 9_500_000
MAX_VERSIONS, MAX_CHANGED, MAX_RECORDS = 100, 100, 30
_SCRIPTS = (
    "directions.js",
    "conversations.js",
    "filters.js",
    "pictures.js",
    "cases.js",
    "report.js",
)  # each uses those before it


@dataclass(frozen=True)
class Page:
    content: bytes
    verdict: Verdict
    left_out: list[str]


def render_page(data: ReportData) -> Page:
    """Render the page, halving the limit on every list until it fits in `MAX_BYTES`."""
    share = 1.0
    while len((rendered := _render(data, SizeBudget(share))).content) > MAX_BYTES and share > 0.001:
        share /= 2
    return rendered


def _render(data: ReportData, budget: SizeBudget) -> Page:
    headline, suite = verdict(data), data.contract.suite
    style, script = (
        svg.stylesheet() + _asset("report.css"),
        "".join(map(_asset, _SCRIPTS)),
    )
    if data.holdout:
        budget.left_out.append("Every case, output and flip: this suite is a holdout, so only aggregates are shown.")
    cards, case_list = flips.cards(data, budget), cases.case_list(data, budget)
    named_in = [*(card.input for card in cards), case_list.json if case_list else ""]
    shown_pictures = pictures(data.contract, named_in, budget)
    metrics = [
        {
            "name": name,
            "scale": Scale(measured.range, measured.unit),
            "better": measured.better,
            "panel": panel_lines([one for one in (data.run.panels if data.run else ()) if one.metric == name]),
            "slices": slices.slice_table(data, name, budget),
            "rankings": ranking.rankings(data, name, budget),
            "rank_changes": ranking.rank_changes(data, name),
            "trend": movements.trend_chart(data, name, budget),
            "movement": movements.waterfall(data, name),
            "matrix": slices.label_matrix(data, name, budget),
        }
        for name, measured in data.contract.metrics.items()
    ]
    history = f"See: eval-pipeline history {suite}"
    steps = budget.take(data.steps[::-1], MAX_VERSIONS, "versions, the oldest", history)
    max_changed = budget.limit(MAX_CHANGED)
    if cut := [step for step in steps if step.cases and step.case_count > len(step.cases[:max_changed])]:
        count = sum(step.case_count - len(step.cases[:max_changed]) for step in cut)
        budget.left_out.append(f"{counted(count, 'changed case')}. Each version's CHANGELOG.md lists them all.")
    releases = budget.take(data.releases[::-1], MAX_RECORDS, "release records, the oldest", history)
    calibrations = budget.take(data.calibrations[::-1], MAX_RECORDS, "calibrations, the oldest", history)
    release_documents = [
        (release, _link_cut_tables(release_report(msgspec.to_builtins(release)), release.name, budget))
        for release in releases
    ]
    template = _environment().get_template("report.html.jinja")
    text = template.render(
        data=data,
        verdict=headline,
        words=definitions([*headline.explanation, *headline.notes, headline.next_step or "", headline.basis]),
        metrics=metrics,
        confusion=confusion_tables(confusion(data.loaded)) if data.loaded else [],
        cards=cards,
        case_list=case_list,
        pictures=shown_pictures,
        ranking_notes=ranking.notes(data),
        steps=[(step, step.cases[:max_changed], movements.bridge_charts(step)) for step in steps],
        releases=release_documents,
        calibrations=[_link_cut_tables(calibration_report(result), result.record, budget) for result in calibrations],
        reviews=[review_tables([row]) for row in data.reviews],
        left_out=budget.left_out,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'; "
        "form-action 'none'" + "; img-src data:" * bool(shown_pictures),
        style=Markup(style),
        script=Markup(script),
    )
    return Page(text.encode(errors="backslashreplace"), headline, budget.left_out)


def _link_cut_tables(document: Document, name: str | None, budget: SizeBudget) -> Document:
    """Where a text report says that the rest of a table is in --json, name the command that prints it."""
    command = f"eval-pipeline show {argument(name or 'NAME')} --json"
    cut = [block for block in document if isinstance(block, str) and block.endswith(IN_JSON)]
    if cut:
        budget.left_out.append(f"Rows past the first {MOST_ROWS} in the tables of a record. All are in: {command}")
    return [f"{str(block).removesuffix(IN_JSON)} are in: {command}" if block in cut else block for block in document]


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _escape_controls(value: object) -> object:
    """Characters that would reorder or hide the text around them are spelled out."""
    return texts.visible(value) if type(value) is str else value


@cache  # it keeps the compiled templates
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"minute": minute, "counted": counted, "clipped": clipped, "number": "{:,.0f}".format}
    environment.filters |= {
        "name": texts.name,
        "wrappable": texts.wrappable,
        "with_command": texts.with_command,
        "argument": argument,
        "ruler_total": charts.ruler_total,
    }
    environment.tests["heading"] = lambda block: isinstance(block, Heading)
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.globals |= {"outcomes": cases.OUTCOMES, "meanings": MEANINGS}
    return environment
