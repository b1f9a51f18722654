"""Write a repository whose graders a later release fixed, with the code of the release before it.

python -m tests.stored.write_graders NAME CHECKOUT
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.stored.write import HERE, Written, pack
from tests.support.gating import commit

# Every answer is right. 0.2.0 misread the boxed choices, which are the first 6 of 20, and the first 4 numbers.
APP = r"""def answer(text):
    n = int(text.split()[-1])
    return {
        "letter": "So \\boxed{B}" if n < 6 else "The answer is B",
        "area": "24 cm^2" if n < 4 else "24",
        "city": "Oslo",
    }
"""


def draft(repo, area="24", tolerance=0, **settings):
    rows = [
        {"id": f"c{n:02}", "input": f"Question {n}", "reference": "B", "area": "24", "city": "Oslo"} for n in range(20)
    ]
    rows[19]["area"] = area
    graders = {
        "letter": {"kind": "choice", "select": "letter"},
        "area": {"kind": "numeric", "select": "area", "reference": "area", "tolerance": tolerance},
        "plain": {"kind": "exact", "select": "city", "reference": "city"},
        "loose": {"kind": "exact", "select": "city", "reference": "city", "normalize": True},
    }
    more = {"calibration": {"letter": {"file": "labels.jsonl"}}, "bridge": {"anchors": ["live", "unused"]}}
    repo.draft(rows, graders=graders, **(more if settings else {}), **settings)


def story(repo):
    """1.1.0 corrects a reference and a tolerance at once. 1.1.1 changes no score, and has no run of its own."""
    output = {"letter": "B", "area": "24", "city": "Oslo"}
    repo.record(gaps={f"c{n:02}": output for n in range(18)}, unused={f"c{n:02}": output for n in range(20)})
    recorded = {name: {"kind": "recorded", "file": f"{name}.jsonl"} for name in ("gaps", "unused")}
    repo.write("systems.yaml", recorded | {"live": {"kind": "python", "call": "app.py:answer"}})
    repo.write("app.py", APP)
    labels = [{"id": f"c{n:02}", "output": {"letter": o}, "label": o == "B"} for n in range(6) for o in "AB"]
    repo.write("labels.jsonl", labels)
    draft(repo, area="42")
    commit(repo)
    repo.freeze()
    repo.json("bless", repo.run(system="live")["run"], "--reason", "in production", "--by", "lead")
    draft(repo, tolerance=0.5)
    repo.json("activate", repo.freeze("correction", approve=True), "--by", "lead", "--yes")
    repo.run(system="gaps")
    repo.json(
        "release",
        repo.run(system="live")["run"],
        "--name",
        "first",
        "--reject",
        "--reason",
        "too few cases",
        "--by",
        "lead",
    )
    draft(repo, tolerance=0.5, population="Questions")
    repo.json("activate", repo.freeze("metadata", approve=True), "--by", "lead", "--yes")


def write(name, checkout):
    with tempfile.TemporaryDirectory() as folder:
        repo = Written(Path(folder))
        repo.checkout = Path(checkout).resolve()
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
        story(repo)
        assert repo.json("verify")["ok"]
        pack(repo, HERE / "graders" / f"{name}.zip")


if __name__ == "__main__":
    write(*sys.argv[1:])
