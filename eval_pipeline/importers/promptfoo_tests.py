"""promptfoo's test CSV: cases and assertions, with no results. It becomes a suite that runs here."""

import re
from pathlib import Path

from eval_pipeline.contracts.graders import Python
from eval_pipeline.importers import promptfoo_assertions
from eval_pipeline.importers.logs import Log, Sample
from eval_pipeline.importers.promptfoo import TOOL
from eval_pipeline.records import cells
from eval_pipeline.records.errors import counted, some
from eval_pipeline.records.files import read_normalized
from eval_pipeline.records.reading.tables import read_table

_GRADER = "imported/assertions.py"
# A cell that starts with anything else is text to be equalled, colon or not.
_TYPED = re.compile(
    r"((?:not-)?(?:i?contains(?:-\w+)?|is-(?:html|json|refusal|sql|xml|valid-[\w-]+)|(?:agent|llm|search)-rubric|"
    r"(?:context|model-graded|trace|rouge)-[\w-]+|(?:answer|conversation)-relevance|perplexity(?:-score)?|"
    r"similar(?::(?:cosine|dot|euclidean))?|trajectory:[\w-]+|equals|starts-with|regex|bleu|gleu|meteor|classifier|"
    r"cost|latency|factuality|finish-reason|g-eval|guardrails|levenshtein|moderation|pi|javascript|python|ruby|"
    r"tool-call-f1|skill-used|webhook|word-count)|(?:fn|eval|grade|file)(?=:))(?:\([\d.]+\))?(?::(.*))?",
    re.DOTALL,
)


def _assertion(cell: str) -> dict[str, str]:
    typed = _TYPED.fullmatch(cell)
    return {"type": typed[1], "value": (typed[2] or "").strip()} if typed else {"type": "equals", "value": cell}


def read(path: Path) -> list[Log]:
    table = read_table(path.parent, path.name, ["__expected", "__expected1"])
    columns = {name.strip(): cells.as_text(column).to_pylist() for name, column in table.columns.items()}
    samples, foreign = [], []
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        row = dict(zip(columns, values, strict=True))
        expected = [cell.strip() for name, cell in row.items() if name.startswith("__expected")]
        checks = [_assertion(cell) for cell in sorted(expected) if cell]
        if row.get("__threshold", "").strip():  # it weighs the assertions, where ours must all hold
            checks.append({"type": "threshold", "value": row["__threshold"].strip()})
        if kinds := {check["type"].removeprefix("not-") for check in checks} - promptfoo_assertions.CHECKS.keys():
            foreign.append(kinds)
        labelled = {name: cell for name, cell in row.items() if name.startswith(("__metadata:", "__description"))}
        samples.append(
            Sample(
                key=str(index),
                input={name: cell for name, cell in row.items() if not name.startswith("__")},
                reference=checks,
                metadata={name[2:].removeprefix("metadata:").removesuffix("[]"): v for name, v in labelled.items()},
            )
        )
    notes = [
        f"{counted(len(foreign), 'test')} will be unscored until you add these to {_GRADER} in the suite, or replace "
        f"them with a judge: {some(sorted(set().union(*foreign)))}."
    ]
    return [
        Log(
            path=path,
            tool=TOOL,
            task=path.stem,
            system=None,
            samples=samples,
            graders={"assertions": Python(call=f"{_GRADER}:passes", columns=[])},
            sources={_GRADER: read_normalized(Path(promptfoo_assertions.__file__))},
            notes=notes if foreign else [],
        )
    ]
