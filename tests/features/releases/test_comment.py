"""A report that is too long for a pull request's comment."""

import pytest

from eval_pipeline.core.render.document import Heading, table
from eval_pipeline.core.render.pr_comment import comment
from tests.support.gating import bless
from tests.support.measuring import cases

A_THIRD = 65_536 // 3  # of what GitHub takes in one comment


def test_a_gate_of_14_metrics_and_57_slices_fits_and_keeps_every_row_that_blocks(repo):
    rows = cases(57 * 4, subject=lambda n: f"high_school_subject_{n % 57:02}")
    graders = {f"metric_{n:02}": {"kind": "exact", "select": f"m{n}"} for n in range(14)}
    repo.draft(rows, graders=graders, slices={"subject": {"by": "subject"}})
    right = {case["id"]: {f"m{n}": case["reference"] for n in range(14)} for case in rows}
    repo.record(old=right, new={case: output | {"m13": "wrong"} for case, output in right.items()})
    repo.freeze()
    bless(repo, repo.run(system="old")["run"])
    gate = repo.run("--gate", "--markdown", "gate.md", system="new", status=1)["gate"]
    text = (repo.root / "gate.md").read_text()
    assert len(text.encode()) <= A_THIRD and text.startswith("### Gate: FAIL\n") and "shortened to fit" in text
    blocking = [(row["metric"], row["slice"]) for row in gate["rows"] if row["blocks"]]
    assert ("metric_13", "all") in blocking
    for metric, name in blocking:
        assert f"\n| {name} | " in text.partition(f"### {metric} ")[2].partition("###")[0]


@pytest.mark.parametrize(("metrics", "lines", "name"), [(500, 1, "s"), (3, 5000, "s"), (3, 30, "语<" * 3000)])
def test_any_size_fits_and_a_deciding_row_outlasts_the_others(metrics, lines, name):
    document = [Heading("Gate: FAIL"), "\n".join([f"{name} fell."] * lines)]
    for number in range(metrics):
        rows = [(f"slice {number}.{row}", "fail") for row in range(70)]
        document += [
            Heading(f"metric {number}"),
            *table(["slice", "verdict"], rows, "ll", 50 * (number == metrics - 1)),
        ]
    text = comment(document)
    assert len(text.encode()) <= A_THIRD and text.startswith(f"### Gate: FAIL\n\n{name[0]}")
    assert len(name) > 1 or f"| slice {metrics - 1}.49 | fail |" in text
