"""The guides, followed as they are written."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
import tempfile

from pytest import approx

from tests.support.pages import FENCE
from tests.support.repo import ROOT, Outcome, row


def follow(repo, name):
    """Run each command and write each file. Returns each command's outcome."""
    text, outcomes = (ROOT / "docs/guides" / name).read_text(encoding="utf-8"), []
    for block in FENCE.finditer(text):
        kind, body = block.groups()
        if kind == "text":
            assert body in outcomes[-1].out
        elif kind != "sh":  # a file, named in the text before it
            (repo.root / re.findall(r"`([\w/-]+\.\w+)`", text[: block.start()])[-1]).write_text(body)
        for line in body.splitlines() if kind == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "python":
                done = subprocess.run([sys.executable, "-B", *arguments], cwd=repo.root, capture_output=True, text=True)
                outcomes.append(Outcome(done.returncode, done.stdout, done.stderr))
            elif program == "eval-pipeline":
                outcomes.append(repo.cli(*arguments))
            else:
                subprocess.run(line, shell=True, cwd=repo.root, check=True)
                continue
            status = re.search(r"# exits (\d)", line)
            assert outcomes[-1].status == (int(status[1]) if status else 0), f"{line}\n{outcomes[-1]}"
    return outcomes


def test_from_a_spreadsheet_and_a_script(repo):
    follow(repo, "spreadsheet.md")
    baselines = [json.loads(path.read_text()) for path in repo.root.glob("datasets/faq/decisions/baseline-*")]
    assert {baseline["version"]: baseline["provisional"] for baseline in baselines} == {"1.0.0": True, "1.1.0": True}
    found = row(repo.json("bridge", "faq@1.0.0", "faq@1.1.0"))
    assert (found["old_full"], found["new_full"], found["n_core"]) == approx((4 / 6, 4 / 7, 6))


def test_an_agent(repo):
    """The agent is random, so each bound is more than four standard errors from what is expected."""
    (repo.root / ".git").rmdir()  # the guide starts in an empty folder
    follow(repo, "agent.md")
    assert not repo.json("status")["rows"][0]["changed"]  # so the guide shows the shipped suite.yaml
    found = row(repo.json("compare", "shop-agent@1.0.0/production", "shop-agent@2.0.0/production"), metric="solved")
    assert (found["effects"]["environment"], found["effects"]["system"]) == approx((0.88 / 3, 0), abs=0.14)
    gate = repo.json("gate", "shop-agent/large", status=1)
    assert [found["metric"] for found in gate["rows"] if found["verdict"] == "fail"] == ["spend"]
    assert row(gate, metric="all_of_4")["baseline"] < row(gate, metric="solved")["baseline"] - 0.1


def test_from_pytest(repo, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    printed = follow(repo, "pytest.md")[-1].out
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
