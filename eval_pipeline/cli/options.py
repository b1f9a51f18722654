"""The arguments and options that several commands share, so that each is named and explained once."""

from pathlib import Path
from typing import Annotated

import typer

from eval_pipeline.core.common.errors import EvalError

Suite = Annotated[str, typer.Argument(metavar="SUITE")]
AnySuite = Annotated[str | None, typer.Argument(metavar="[SUITE]")]
Version = Annotated[str, typer.Argument(metavar="SUITE@V")]
AnyVersion = Annotated[
    str, typer.Argument(metavar="SUITE[@V]", help="The active version unless named; or SUITE@draft.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, SUITE[@V]/SYSTEM[~N] or SUITE/@baseline.")]
Case = Annotated[str, typer.Argument(metavar="ID")]
Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
AnyIds = Annotated[list[str] | None, typer.Argument(metavar="[ID...]")]

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who does this. Defaults to git's user.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It is kept in the record.")]
Yes = Annotated[bool, typer.Option("--yes", help="Go ahead without asking.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The file's encoding, if not UTF-8.")]
Sheet = Annotated[Path, typer.Option(metavar="FILE", help="A new .xlsx or .csv file.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as Markdown, for a pull request.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as JUnit XML.")]
Flips = Annotated[int | None, typer.Option(metavar="N", help="Flipped cases to list: 5, or 1,000 in JSON.")]
Reference = Annotated[str | None, typer.Option(metavar="VALUE", help="The right answer.")]
Values = Annotated[
    list[str] | None, typer.Option("--set", metavar="COLUMN=VALUE", help="Give a column this value. Repeatable.")
]

DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything and count the calls, but make none.")]
MaxCost = Annotated[float | None, typer.Option(metavar="AMOUNT", help="Stop before spending more than this.")]
MaxCalls = Annotated[int | None, typer.Option(metavar="N", help="Stop after this many system and judge calls.")]
BreakReason = Annotated[
    str | None, typer.Option("--break", metavar="TEXT", help="End the baseline here instead of restating it, and why.")
]
AcceptUndecided = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Use a changed grader that people's labels leave undecided, and why.")
]
SameSystem = Annotated[
    bool,
    typer.Option(
        "--same-system", help="Your recorded word that an edited system behaves as it did, so it may be called."
    ),
]

Metrics = Annotated[list[str] | None, typer.Option("--metric", metavar="NAME", help="Only this metric. Repeatable.")]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--range", metavar="METRIC=LOW:HIGH", help="The range of a logged metric. Repeatable."),
]
MappingFile = Annotated[Path | None, typer.Option(metavar="FILE", help="YAML that names the columns of an export.")]


def parse_pairs(entries: list[str] | None, option: str, form: str) -> dict[str, str]:
    for entry in entries or ():
        if "=" not in entry:
            raise EvalError(f"{option} '{entry}' has no '='. Write {option} '{form}'.")
    pairs = [entry.split("=", 1) for entry in entries or ()]
    _refuse_repeats([key for key, _ in pairs], option)
    return dict(pairs)


def _refuse_repeats(keys: list[str], option: str) -> None:
    for key in (key for place, key in enumerate(keys) if key in keys[:place]):
        raise EvalError(f"{option} is given twice for '{key}'. Give it once.")


def parse_values(entries: list[str] | None) -> dict[str, str]:
    return parse_pairs(entries, "--set", "COLUMN=VALUE")


def parse_ranges(entries: list[str] | None) -> dict[str, tuple[float, float]]:
    ranges = {}
    _refuse_repeats([entry.rpartition("=")[0] for entry in entries or ()], "--range")
    for entry in entries or ():
        metric, _, limits = entry.rpartition("=")
        try:
            low, high = map(float, limits.split(":"))
        except ValueError:
            raise EvalError(f"--range '{entry}' cannot be read. Write it like --range helpful=1:5.") from None
        ranges[metric] = low, high
    return ranges
