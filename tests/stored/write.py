"""Write a repository and its store, which every later release must still read.

    python -m tests.stored.write NAME [CHECKOUT]

This writes NAME.zip and NAME.json beside this file, with the code in CHECKOUT (by default this one). The JSON has
commands that only read, and what they printed then. Add a fixture when something new is stored; never replace one.
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from tests.conftest import Repo
from tests.endpoint import Endpoint, matching_judge
from tests.gating import commit

HERE = Path(__file__).parent
# Each system says "yes" but for these cases. Case 0 is labelled "yes" by mistake until 1.1.0.
SAYS_NO = {"old": {0, 1, 2, 3, 4, 5}, "new": {0, 1, 20}, "live": {1, 2, 3, 4}}
LIVE = f"def answer(text):\n    return 'no' if int(text.split()[-1]) in {sorted(SAYS_NO['live'])} else 'yes'\n"
SCORES = "SELECT DISTINCT version, system, metric, slice, n, estimate, lower, upper FROM scores ORDER BY ALL"
QUESTIONS = [
    ("gate", "qa/new"),
    ("gate", "qa/live"),
    ("compare", "qa@1.0.0/old", "qa@1.2.0/new"),
    ("diff", "qa@1.0.0", "qa@1.2.0"),
    ("bridge", "qa@1.0.0", "qa@1.1.0", "--anchor", "old", "--anchor", "live", "--max-calls", "0"),
    ("sql", SCORES),
    ("sql", "SELECT version, class, cases, fingerprint, digest FROM snapshots ORDER BY ALL"),
    ("sql", "SELECT system, output, count(*) AS n FROM outputs GROUP BY ALL ORDER BY ALL"),
    ("sql", "SELECT DISTINCT metric, status, score, reason, served_model FROM grades ORDER BY ALL"),
    ("sql", "SELECT DISTINCT old_version, new_version, metric, slice, label FROM labels ORDER BY ALL"),
]
# Wording may change between releases, and so may whatever is made anew.
UNPINNED = {"reason", "notes", "next_step", "unattributed_reason", "bridge", "attempts"}


class Written(Repo):
    """Runs each command as a process, so that any checkout's code can be the writer."""

    checkout = HERE.parents[1]

    def ask(self, *arguments):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("EVAL_PIPELINE_")}
        process = self.spawn(*arguments, "--json", env=environment | {"PYTHONPATH": str(self.checkout)})
        out, err = process.communicate()
        assert "error" not in json.loads(out), err
        return process.returncode, json.loads(out)

    def json(self, *arguments, status=None):
        return self.ask(*arguments)[1]


def rows(count, corrected):
    return [
        {"id": f"c{n:02}", "input": f"Frage Nr. {n}", "reference": "no" if corrected and n == 0 else "yes"}
        | {"family": f"f{n // 2}", "language": "en" if n < 20 else "de"}
        for n in range(count)
    ]


def story(repo, judge):
    def answer(system, n):
        return "no" if n in SAYS_NO[system] else "yes"

    def draft(count, corrected):
        graders = {
            "correct": {"kind": "exact"},
            "short": {"kind": "python", "call": "graders.py:short"},
            "judged": judge.judge(),
            "earlier": {"kind": "recorded", "file": "verdicts.csv", "id": "id", "output": "output", "score": "verdict"},
        }
        slices = {"language": {"by": "language"}, "german": {"where": "language = 'de'", "critical": True}}
        repo.draft(rows(count, corrected), graders=graders, slices=slices, nightly={"systems": ["live"]})

    repo.write("graders.py", "def short(case, output):\n    return len(output) < 3\n")
    verdicts = [{"id": f"c{n:02}", "output": o, "verdict": int(o == "yes")} for n in range(40) for o in ("yes", "no")]
    repo.write("verdicts.csv", verdicts)
    repo.write("live.py", LIVE)
    for name in ("old", "new"):
        repo.write(f"{name}.jsonl", [{"id": f"c{n:02}", "output": answer(name, n)} for n in range(40)])
    recorded = {name: {"kind": "recorded", "file": f"{name}.jsonl"} for name in ("old", "new")}
    repo.write("systems.yaml", recorded | {"live": {"kind": "python", "call": "live.py:answer"}})
    draft(30, corrected=False)
    commit(repo)
    repo.freeze()
    repo.run(system="live")
    repo.json("bless", repo.run(system="old")["run"], "--reason", "in production", "--by", "lead")

    draft(30, corrected=True)
    corrected = repo.freeze("correction", approve=True)
    repo.json("bridge", "qa@1.0.0", corrected, "--anchor", "old", "--anchor", "live")
    repo.json("activate", corrected, "--by", "lead", "--yes")
    draft(40, corrected=True)
    repo.json("activate", repo.freeze("extension", approve=True), "--by", "lead", "--yes")

    run = repo.run(system="new")["run"]
    for name in dict.fromkeys(row["slice"] for row in repo.json("gate", run)["rows"] if row["blocks"]):
        repo.json("waive", run, "--slice", name, "--owner", "owner", "--reason", "accepted", "--expires", "2999-01-01")
    repo.json("release", run, "--name", "first", "--by", "lead")
    repo.json("nightly", "qa")


def pinned(value):
    if isinstance(value, dict):
        return {key: pinned(part) for key, part in value.items() if key not in UNPINNED}
    return list(map(pinned, value)) if isinstance(value, list) else value


def write(name, checkout=Written.checkout, into=HERE):
    with tempfile.TemporaryDirectory() as folder, closing(Endpoint()) as judge:
        judge.reply = matching_judge
        repo = Written(Path(folder))
        repo.checkout = Path(checkout).resolve()
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
        story(repo, judge)
        assert repo.json("verify")["ok"]
        with zipfile.ZipFile(into / f"{name}.zip", "x", zipfile.ZIP_DEFLATED) as archive:
            for path, content in sorted(repo.files().items()):
                if not {".git", "__pycache__", "locks"} & set(path.relative_to(folder).parts):
                    archive.writestr(path.relative_to(folder).as_posix(), content)
        answers = []
        for command in QUESTIONS:
            status, printed = repo.ask(*command)
            answers.append(
                {"command": command, "status": status, "printed": printed if command[0] == "sql" else pinned(printed)}
            )
    (into / f"{name}.json").write_text("[\n" + ",\n".join(map(json.dumps, answers)) + "\n]\n")


if __name__ == "__main__":
    write(*sys.argv[1:])
