"""The text reports of `cases`."""

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.render.cases import case_cards
from eval_pipeline.core.render.document import Card, Cards, Document, Field, Heading, paragraph
from eval_pipeline.core.render.values import brief, readable
from eval_pipeline.core.results.cases import CasesResult, SuspectRow, SuspectsResult

_BY_ORDER = ["first", "second"]


def cases_report(result: CasesResult | SuspectsResult, *, whole: bool = False) -> Document:
    """`whole` cuts no text."""
    if isinstance(result, SuspectsResult):
        title, listed = f"Suspect references of {result.suite}@{result.version}, the likeliest first", len(result.rows)
        by = (
            f"In {counted(result.count, 'case')}, two or more of {len(result.systems)} systems agree on an answer that "
            f"'{result.metric}' rejects."
        )
        cards = [_suspect_card(row, len(result.systems), whole) for row in result.rows]
        return [
            Heading(title),
            by,
            *([Cards(cards)] if cards and not result.path else []),
            *_ending(result, listed, whole),
        ]
    several = len(result.metrics) > 1
    what = counted(result.count, " ".join([*_adjectives(result.filters), "case"]))
    if result.filters == ["failed"] and set(result.metrics) <= set(result.units):  # a measurement fails no case
        what = f"The largest first, of {counted(result.count, 'case')}"
    runs = [f"{name} ({run})" for name, run in zip(result.names, result.runs, strict=True)]
    sides = _sides(result)
    if sides == _BY_ORDER:
        runs = [f"{side}: {run}" for side, run in zip(sides, runs, strict=True)]
    title = what + (", counted once for each metric" if several else f" on {result.metrics[0]}")
    cases = (
        []
        if result.path
        else case_cards(result.rows, sides=sides, name_metric=several, whole=whole, units=result.units)
    )
    listed = len({(row.id, row.metric) for row in result.rows})
    return [Heading(title), "\n".join(runs), *cases, *_ending(result, listed, whole)]


def _adjectives(filters: list[str]) -> list[str]:
    either = " or ".join(name for name in filters if name in ("failed", "unscored"))
    return [*(name for name in filters if name not in ("failed", "unscored")), *filter(None, [either])]


def _sides(result: CasesResult) -> list[str]:
    """The shortest names that tell two runs apart."""
    if len(result.runs) == 1:
        return []
    versions, systems = zip(*(name.partition("@")[2].split("/", 1) for name in result.names), strict=True)
    return list(next((names for names in (systems, versions) if names[0] != names[1]), _BY_ORDER))


def _suspect_card(row: SuspectRow, systems: int, whole: bool) -> Card:
    def shown(value: object, most: int) -> list[str]:
        return [readable(value) if whole else brief(value, most)]

    fields = [
        Field("input", shown(row.input, 700)),
        Field("reference", shown(row.reference, 200)),
        Field("suggested", shown(row.suggested, 200)),
        Field("agreeing", [f"{row.agreeing} of {systems} systems, and {row.with_reference} with the reference"]),
    ]
    return Card(row.id, fields, row.patch)


def _ending(result: CasesResult | SuspectsResult, listed: int, whole: bool) -> Document:
    lines = []
    if result.path:
        lines.append(f"Wrote {counted(len(result.rows), 'row')} to {result.path}.")
    elif listed < result.count:
        lines.append(f"{listed:,} of {result.count:,} listed. --limit N lists more, and --out FILE writes them all.")
    if listed and not (whole or result.path):
        lines.append("--id ID shows a case with its texts uncut.")
    return paragraph(lines + result.notes)
