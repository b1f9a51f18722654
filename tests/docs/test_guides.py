"""The tutorial and the guides, followed as they are written."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
import tempfile
from string import Template

from pytest import approx

from eval_pipeline.core.common.settings import read_yaml
from tests.support.histories import clone
from tests.support.pages import FENCE, blocks, section, text_of
from tests.support.repo import ROOT, Outcome, Repo, row


def follow(repo, text):
    """Run each command, write each file and check each output, in which … skips text. Returns the outcomes."""
    outcomes, printed = [], ""
    for block in FENCE.finditer(text):
        kind, body = block.groups()
        if kind == "text":
            assert re.search(".*".join(re.escape(part.strip("\n")) for part in body.split("…")), printed, re.S), printed
        elif kind != "sh":  # a file, named in the text before it
            (repo.root / re.findall(r"`([\w/-]+\.\w+)`", text[: block.start()])[-1]).write_text(body)
        for line in body.splitlines() if kind == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "cd":
                repo = Repo((repo.root / arguments[0]).resolve())
                continue
            if program == "python":
                done = subprocess.run([sys.executable, "-B", *arguments], cwd=repo.root, capture_output=True, text=True)
                outcomes.append(Outcome(done.returncode, done.stdout, done.stderr))
            elif program == "eval-pipeline":
                outcomes.append(repo.cli(*arguments))
            else:
                subprocess.run(line, shell=True, cwd=repo.root, check=True)
                continue
            status, printed = re.search(r"# exits (\d)", line), outcomes[-1].out
            assert outcomes[-1].status == (int(status[1]) if status else 0), f"{line}\n{outcomes[-1]}"
    return outcomes


def test_the_tutorial(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "eval_pipeline")
    (tmp_path / "gitconfig").write_text("[user]\nname = Ana\nemail = ana@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    text = text_of("docs/tutorial.md")
    follow(Repo(tmp_path), text)
    assert "Drawing 61 cases until each has 2 draws." in caplog.text  # in the night

    # Of 61 tickets, ten "stopped working", ten were "charged twice", and one has the wrong label.
    right = [50, 50, 50 - 10, 50, 50 + 10, 50, 50 + 1, 50 + 1]
    shown = re.findall(r"(?<![-+\d])(?<!to )\d\d\.\d(?! to)", "".join(blocks(text, "text")))
    assert shown == [f"{100 * count / 61:.1f}" for count in right]

    steps = read_yaml(ROOT / "examples/eval-gate.yml")["jobs"]["evals"]["steps"]
    workflow = " ".join(step.get("run", "") for step in steps).replace('"', "")
    workflow = Template(workflow).safe_substitute(SUITE="tickets", SYSTEM="production", BASE="main")
    in_ci = re.findall(r"^eval-pipeline [^#\n]*[^#\s]", section("docs/tutorial.md", "Gate pull requests"), re.M)
    assert len(in_ci) == 3 and all(command in workflow for command in in_ci)

    # What the reader has committed at the end is enough for CI, which now gates against the restated baseline.
    runner = clone(Repo(tmp_path / "shop"), tmp_path / "runner")
    assert runner.json("check")["ok"] and not (runner.root / ".eval-pipeline").exists()
    gate = runner.run("--gate", suite="tickets", system="production")["gate"]
    assert (gate["verdict"], gate["version"], row(gate)["baseline"]) == ("pass", "1.1.0", approx(51 / 61))


def test_from_a_spreadsheet(repo):
    start, edits = text_of("docs/guides/spreadsheet.md").split("\n## ")
    follow(repo, start)
    answers = {"period": "30 days", "shipping": "we do", "delivery": "three days", "invoice": "yes"}
    bot = f"def answer(question): return next((text for word, text in {answers}.items() if word in question), '?')"
    (repo.root / "bot.py").write_text(bot)
    (repo.root / "datasets/faq/systems.yaml").write_text("bot: {kind: python, call: '../../bot.py:answer'}")
    repo.json("freeze", "faq", "--reason", "From our sheet", "--by", "me")
    repo.run(suite="faq", system="bot")
    repo.json("bless", "faq/bot", "--provisional", "--yes", "--reason", "Today's bot", "--by", "me")
    follow(repo, edits)
    repo.json("freeze", "faq", "--class", "correction", "--reason", "Edits", "--by", "me")
    repo.json("approve", "faq@1.1.0", "--activate", "--yes", "--by", "you")
    baselines = [json.loads(path.read_text()) for path in repo.root.glob("datasets/faq/decisions/baseline-*")]
    assert {baseline["version"]: baseline["provisional"] for baseline in baselines} == {"1.0.0": True, "1.1.0": True}
    found = row(repo.json("bridge", "faq@1.0.0", "faq@1.1.0"))
    assert (found["old_full"], found["new_full"], found["n_core"]) == approx((4 / 6, 4 / 7, 6))


def test_an_agent(repo):
    """The agent is random, so each bound is more than four standard errors from what is expected."""
    (repo.root / ".git").rmdir()  # the guide starts in an empty folder
    follow(repo, text_of("docs/guides/agent.md"))
    assert not repo.json("status")["rows"][0]["changed"]  # so the guide shows the shipped suite.yaml
    found = row(repo.json("compare", "shop-agent@1.0.0/production", "shop-agent@2.0.0/production"), metric="solved")
    assert (found["effects"]["environment"], found["effects"]["system"]) == approx((0.88 / 3, 0), abs=0.14)
    gate = repo.json("gate", "shop-agent/large", status=1)
    assert [found["metric"] for found in gate["rows"] if found["verdict"] == "fail"] == ["spend"]
    assert row(gate, metric="all_of_4")["baseline"] < row(gate, metric="solved")["baseline"] - 0.1


def test_from_pytest(repo, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    printed = follow(repo, text_of("docs/guides/pytest.md"))[-1].out
    assert "AssertionError: Gate: FAIL" in printed and "100 regressed cases, the first 10" in printed
    assert re.findall(r"^(\S+\.py):\d+", printed, re.MULTILINE) == ["test_sums.py"]  # and no frame of ours


def test_the_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    notebook, names = json.loads((ROOT / "examples/first-suite.ipynb").read_text()), {}

    async def kernel():  # which runs its cells inside an event loop
        for cell in notebook["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), names)

    asyncio.run(kernel())
    assert names["refused"].rows[0].label == "not_comparable"
    (found,) = names["comparison"].rows
    assert (found.effects.reference, found.effects.system) == approx((3 / 60, (15 - 3) / 60))
