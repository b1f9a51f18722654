"""Markers in an ignored file, a key and a holdout go through every command, and reach neither git nor a report."""

import csv
import json
import subprocess

import pytest

from eval_pipeline.cli.app import SECTIONS
from tests.support.endpoint import error, verdict
from tests.support.histories import git, start_git
from tests.support.logs import INSPECT
from tests.support.markers import contents, holders
from tests.support.measuring import cases

IGNORED, KEY, HOLDOUT, PRIVATE = "ignoredquokka", "sk-keyquokka-0123456789", "holdoutquokka", "privatequokka"
WHY, BY = ("--reason", "a test"), ("--by", "reviewer")
APP = """
import os
import local_settings
def old(text):
    if text.endswith(" 7 ends"):
        raise ValueError(f"{text} refused under {os.environ['OPENAI_API_KEY']}")
    return text.replace("question", "answer")
def new(text):
    if text.endswith(" 9 ends"):
        raise ValueError(f"cannot reach {local_settings.HOST}")
    return old(text)
"""
GRADER = "def right(case, output):\n    return {'score': output == case.reference, 'reason': output}\n"


def rows(mark, count, start=0):
    return cases(
        count, start, input=lambda n: f"{mark} question {n} ends", reference=lambda n: f"{mark} answer {n} ends"
    )


class Story:
    """Runs commands, and commits the whole working tree after each, which is more than any of them asks for."""

    def __init__(self, repo, reports):
        self.repo, self.reports, self.used, self.said = repo, reports, set(), []

    def do(self, *arguments, status=(0,)):
        outcome = self.repo.cli(*arguments)
        assert outcome.status in status, (arguments, outcome.err or outcome.out)
        self.used.add(arguments[0])
        self.said += [(arguments, outcome.out + outcome.err)]
        if outcome.status != 2:
            self.commit()
        return outcome.out + outcome.err

    def commit(self):
        git(self.repo, "add", "--all")
        git(self.repo, "commit", "--allow-empty", "--message", "a step")

    def measure(self, suite):
        """From the first version to a release under the second."""
        do, out = self.do, self.reports / suite
        for system in ("old", "live"):
            do("run", suite, "--system", system, status=(0, 4))
        do("bless", f"{suite}/old", *WHY, "--yes")
        do("patch", suite, "c0003", "--reference", "another answer", *WHY)
        do("patch", suite, "--column", "opponent", "--from-run", f"{suite}/old", *WHY, status=(0, 2))
        do("drop", suite, "c0004", *WHY)
        do("diff", f"{suite}@1.0.0", f"{suite}@draft")
        do("freeze", suite, "--class", "correction", *WHY)
        version = f"{suite}@{self.repo.json('status', suite)['rows'][0]['latest']}"
        do("approve", version, *BY)
        do("tag", version)
        do("bridge", f"{suite}@1.0.0", version, "--anchor", "old")
        do("activate", version, "--yes")
        do("restate", version, status=(0, 4))
        do("run", suite, "--system", "new", status=(0, 4))
        do("compare", f"{suite}/old", f"{suite}/new")
        do("compare", suite)
        sealed = (2,) if suite == "held" else (0,)
        do("cases", f"{suite}/old", f"{suite}/new", "--out", self.repo.root / f"{suite}-cases.csv", status=sealed)
        do("cases", f"{suite}/live", "--failed", status=sealed)
        do("cases", suite, "--suspect", status=sealed)
        do("gate", f"{suite}/new", "--markdown", f"{out}-gate.md", "--junit", f"{out}-gate.xml", status=(1, 3))
        do("waive", f"{suite}/new", "--slice", "all", "--owner", "owner", *WHY)
        do("release", f"{suite}/new", "--name", f"{suite}-1")
        do("show", f"{suite}-1")
        do("nightly", suite, status=(0, 1, 3))
        do("history", suite, "--out", f"{out}-history.csv")
        do("report", suite, "--out", f"{out}-report.html")
        do("export", suite, "--out", f"{out}-bundle.zip")
        do("scan", suite)

    def label(self, suite, sheet):
        self.do("review", "export", f"{suite}/new", "--grader", "judged", "--sample", 10, "--out", sheet)
        with sheet.open(encoding="utf-8-sig") as file:
            filled = [row | {"label": "pass", "reason": row["output"]} for row in csv.DictReader(file)]
        self.do("review", "import", self.repo.write(sheet, filled), *BY)
        self.do("calibrate", suite, "--grader", "judged")
        self.do("estimate", f"{suite}/new", "--grader", "judged")

    def check(self):
        listing = ["git", "cat-file", "--batch-all-objects", "--batch"]
        objects = subprocess.run(listing, cwd=self.repo.root, capture_output=True, check=True).stdout
        assert b"Good enough?" in objects and holders(self.repo.root / ".git/eval-pipeline/sealed", HOLDOUT)
        assert [mark for mark in (IGNORED, KEY, HOLDOUT, PRIVATE) if mark.encode() in objects] == []
        # Cases that are only kept out of git, and what a system says of them, are shown to whoever has the store.
        for mark in (IGNORED, KEY, HOLDOUT):
            assert [path.name for path in self.reports.iterdir() if mark.encode() in contents(path)] == [], mark
            assert [arguments for arguments, said in self.said if mark in said] == [], mark


@pytest.fixture
def story(repo, endpoint, judge, tmp_path, monkeypatch):
    def live(call):
        return error(400, f"{KEY} may not ask {call.prompt}") if " 5 ends" in call.prompt else f"{KEY} says no"

    endpoint.reply, judge.reply = live, lambda call: verdict(1, call.prompt)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    start_git(repo).root.joinpath(".gitignore").write_text("local_settings.py\nprivate/\n__pycache__/\n")
    repo.write("../../local_settings.py", f"ACCOUNT, HOST = '{IGNORED}', '{PRIVATE}'")
    repo.write("../../private/system.md", f"You work for {IGNORED}.")
    repo.write("../../private/cases.jsonl", rows(PRIVATE, 16))
    repo.write("../../app.py", APP)
    systems = {name: {"kind": "python", "call": f"../../app.py:{name}"} for name in ("old", "new")}
    systems["live"] = endpoint.system() | {"system": "../../private/system.md"}
    graders = {
        "right": {"kind": "python", "call": "grader.py:right"},
        "judged": judge.judge("{{ input }} {{ output }}"),
    }
    settings = {"decision": "Good enough?", "graders": graders, "nightly": {"systems": ["old"]}}
    for suite, own in {"qa": {"cases": {"file": "../../private/cases.jsonl"}}, "held": {"role": "holdout"}}.items():
        repo.write(f"../{suite}/suite.yaml", settings | {"cases": {"file": "cases.jsonl"}} | own)
        repo.write(f"../{suite}/systems.yaml", systems)
        repo.write(f"../{suite}/grader.py", GRADER)
    repo.write("../held/cases.jsonl", [*rows(HOLDOUT, 16), *rows("spent", 1, 16)])
    (tmp_path / "reports").mkdir()
    return Story(repo, tmp_path / "reports")


def test_no_marker_reaches_git_or_a_report(story, tmp_path):
    repo, do = story.repo, story.do
    for leak in ("import local_settings", f"AUTH = '{KEY}'"):
        repo.write("grader.py", f"{leak}\n{GRADER}")
        do("freeze", "qa", *WHY, status=(2,))
    repo.write("grader.py", GRADER)
    source = repo.write("../../questions.csv", rows(HOLDOUT, 16))
    do("freeze", "held", *WHY, status=(2,))
    source = source.rename(repo.root / "private" / source.name)
    for suite in ("held", "qa"):
        do("freeze", suite, *WHY)
    for suite in ("held", "qa"):
        story.measure(suite)
    story.label("held", repo.root / ".git/eval-pipeline/sealed/sheet.csv")
    story.label("qa", tmp_path / "sheet.csv")
    do("leakage", "held", "--against", source, "--markdown", story.reports / "leakage.md", status=(1,))

    do("init", "dev", "--from", repo.write("../../private/new.csv", rows(PRIVATE, 12, 100)))
    do(
        "pool",
        "add",
        "dev",
        "--from",
        repo.write("../../private/more.csv", [{"input": f"{PRIVATE}?", "reference": "a"}]),
    )
    do("pool", "accept", "dev", repo.json("pool", "list", "dev")["rows"][0]["id"], *WHY)
    do("pool", "promote", "dev")
    do("split", "dev", "--share", 0.5)
    do("reveal", "held", "c0016", *WHY)
    do("retire", "held", "--to", "dev")
    do("erase", "qa", "c0002", *WHY, "--yes")
    do("import", INSPECT / "small.eval", "--suite", "logged")
    do("freeze", "dev", *WHY)

    git(repo, "branch", "side")
    for branch, margin in (("main", 0.1), ("side", 0.2)):
        git(repo, "switch", branch)
        repo.write("suite.yaml", json.loads((repo.folder / "suite.yaml").read_text()) | {"gate": {"margin": margin}})
        do("freeze", "qa", "--class", "correction", *WHY)
    git(repo, "merge", "main", "--strategy-option", "ours")
    do("renumber", "qa", "--onto", "main")
    do("check", "--base", "main", "--markdown", story.reports / "check.md", status=(0, 1))
    for arguments in (["status"], ["sql", "FROM runs"], ["verify"], ["clean"], ["schema"], ["completion", "bash"]):
        do(*arguments)

    # `demo` works on a repository of its own, and `ui` shows assets, which test_holdout.py looks through.
    assert story.used == {name for names in SECTIONS.values() for name in names} - {"demo", "ui"}
    story.check()


TALKER = """
from pathlib import Path
def old(conversation):
    note = Path(conversation["input"]["note"]).read_text()
    if note.endswith(" 7 ends"):
        raise ValueError(f"cannot read {note}")
    if (last := conversation["messages"][-1])["role"] == "tool":
        return last["content"]
    return {"tool_calls": [{"name": "look", "arguments": {"words": note}}]}
new = old
"""
DESK = """
class Desk:
    def __init__(self, case):
        self.persona = case["persona"]
    def look(self, words: str):
        if words.endswith(" 9 ends"):
            raise ValueError(f"{self.persona} has no {words}")
        return f"{self.persona} {words}"
    def state(self):
        return self.persona
"""


def test_nor_does_one_in_a_conversation_or_a_cases_file(story, endpoint):
    """It stands in a file's name and text and in the user's brief, and so in tool calls, results, errors and state."""
    repo, answer_as_before = story.repo, endpoint.reply
    endpoint.reply = lambda call: str(call.body) if call.body["model"] == "user" else answer_as_before(call)
    repo.write("../../app.py", TALKER)
    user = {"model": "user", "base_url": endpoint.url, "prompt": "You are {{ persona }}.", "max_turns": 2}
    for suite, mark, folder in (("held", HOLDOUT, "../held"), ("qa", PRIVATE, "../../private")):
        talks = [row | {"note": f"{mark}-{row['id']}.txt", "persona": mark} for row in rows(mark, 16)]
        for row in talks:
            repo.write(f"{folder}/{row['note']}", row["input"].replace("question", "note"))
        repo.write(f"{folder}/cases.jsonl", talks)
        repo.write(f"../{suite}/desk.py", DESK)
        settings = json.loads((repo.folder.parent / suite / "suite.yaml").read_text())
        settings["cases"] |= {"input": ["input", "note"], "files": ["note"]}
        settings["environment"] = {"user": user, "tools": "desk.py:Desk"}
        repo.write(f"../{suite}/suite.yaml", settings)
    for suite in ("held", "qa"):
        story.do("freeze", suite, *WHY)
    story.measure("held")
    story.do("run", "qa", "--system", "old")
    story.do("bless", "qa/old", *WHY, "--yes")
    story.check()
    story.do("erase", "qa", "c0002", *WHY, "--yes")
    assert holders(repo.root, f"{PRIVATE} note 3 ends") and holders(repo.root, f"{PRIVATE} note 2 ends") == []
