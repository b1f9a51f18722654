"""Writes 0.2.0.zip, a repository with unequal weights and families.

With release 0.2.0 installed: python -m tests.stored.weighted.write
"""

import json
import subprocess
import sys

from tests.stored.archive import archived

SUITE = """decision: Good enough?
cases: {file: cases.jsonl, family: family}
weights: {column: weight}
graders:
  correct: {kind: python, call: 'grader.py:%s'}
calibration:
  correct: {file: labels.jsonl, margin: 0.6}
nightly: {systems: [new]}
"""
GRADERS = """def first(case, output):
    return output == "yes"


def second(case, output):
    return output == "yes" and case.id != "c30"
"""
# The first twelve cases are two families. They and the next two, which are heavy, always pass.
COUNT = 40
WEIGHTS = [8 if n in (12, 13) else 1 for n in range(COUNT)]
FAMILIES = [f"f{n // 6}" if n < 12 else f"g{n}" for n in range(COUNT)]
SAYS_NO = {"old": range(20, 30), "new": range(16, 24)}


def write(root, folder):
    def command(*arguments, status=0):
        assert subprocess.call([sys.executable, "-m", "eval_pipeline", *arguments], cwd=root) == status

    def rows(name, fields):
        lines = (json.dumps({"id": f"c{n:02}", **row}) + "\n" for n in range(COUNT) for row in fields(n))
        (folder / f"{name}.jsonl").write_text("".join(lines))

    (folder / "suite.yaml").write_text(SUITE % "first")
    (folder / "grader.py").write_text(GRADERS)
    systems = {name: {"kind": "recorded", "file": f"{name}.jsonl"} for name in SAYS_NO}
    (folder / "systems.yaml").write_text(json.dumps(systems))
    rows("cases", lambda n: [{"input": f"q{n}", "reference": "yes", "weight": WEIGHTS[n], "family": FAMILIES[n]}])
    rows("labels", lambda n: [{"output": "yes", "label": n < 34}, {"output": "no", "label": n > 33}])
    command("freeze", "qa", "--reason", "first", "--by", "author")
    for name, noes in SAYS_NO.items():
        rows(name, lambda n, noes=noes: [{"output": "no" if n in noes else "yes"}])
        command("run", "qa", "--system", name)
    command("bless", "qa/old", "--reason", "in production", "--by", "lead")

    (folder / "suite.yaml").write_text(SUITE % "second")
    command("freeze", "qa", "--class", "redesign", "--reason", "another grader", "--by", "author")
    command("approve", "qa@2.0.0", "--by", "lead")
    command("activate", "qa@2.0.0", "--by", "lead")
    command("run", "qa", "--system", "new")
    command("waive", "qa/new", "--slice", "all", "--owner", "lead", "--reason", "accepted", "--expires", "2999-01-01")
    command("release", "qa/new", "--name", "first", "--by", "lead")
    command("nightly", "qa", status=3)  # its gate is inconclusive


if __name__ == "__main__":
    with archived(__file__) as (root, folder):
        write(root, folder)
