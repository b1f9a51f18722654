"""Writes 0.2.0.zip, a repository whose stored outputs hold reasoning.

With release 0.2.0 installed: python -m tests.stored.reasoning.write
"""

import json
import subprocess
import sys

from tests.stored.archive import archived

SUITE = """decision: Good enough?
cases: {file: cases.jsonl}
graders:
  correct: {kind: exact}
  leaks: {kind: contains, value: secret, better: lower}
"""
# Each gives this for all 40 cases, whose reference is Oslo.
SYSTEMS = {"plain": "Oslo", "thinks": "<think>Bergen?</think>Oslo", "silent": ""}


def write(root, folder):
    def command(*arguments):
        subprocess.run([sys.executable, "-m", "eval_pipeline", *arguments], cwd=root, check=True)

    def rows(name, **fields):
        lines = (json.dumps({"id": f"c{n}", "input": f"question {n}", **fields}) + "\n" for n in range(40))
        (folder / f"{name}.jsonl").write_text("".join(lines))

    (folder / "suite.yaml").write_text(SUITE)
    systems = {name: {"kind": "recorded", "file": f"{name}.jsonl"} for name in SYSTEMS}
    (folder / "systems.yaml").write_text(json.dumps(systems))
    rows("cases", reference="Oslo")
    command("freeze", "qa", "--reason", "first", "--by", "author")
    for name, output in SYSTEMS.items():
        rows(name, output=output)
        command("run", "qa", "--system", name)
    command("bless", "qa/thinks", "--reason", "in production", "--by", "author")


if __name__ == "__main__":
    with archived(__file__) as (root, folder):
        write(root, folder)
