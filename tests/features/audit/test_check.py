"""`check`, the example workflow and the pre-commit hook."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from eval_pipeline.core.common.settings import read_yaml
from tests.support.endpoint import Endpoint
from tests.support.histories import activate, bless, clone, commit, copy, correct, git, problems, start_git
from tests.support.measuring import answers, cases, program, run
from tests.support.repo import ROOT, make_repo

BASES = pytest.mark.parametrize("base", [(), ("--base", "main")], ids=["alone", "against main"])
ALLOW = ("check", "--no-approvals")


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    repo, server = start_git(make_repo(tmp_path_factory.mktemp("past"))), Endpoint()
    for name in ("prompts/refund_policy.md", "index/a.txt", "index/b.txt", "safety.md"):
        repo.write(name, "{{ input }}")
    system = server.system(prompt="prompts/refund_policy.md", depends_on=["index", "safety.md"])
    repo.start(cases(4), system)
    bless(repo, repo.run()["run"])
    server.close()
    commit(repo)
    git(repo, "switch", "--create", "mine")
    return repo


@pytest.fixture
def suite(past, tmp_path):
    return copy(past, tmp_path / "repo")


def system(repo, **settings):
    repo.write("systems.yaml", {"s": read_yaml(repo.folder / "systems.yaml")["s"] | settings})


@BASES
def test_a_change_passes_once_it_is_frozen_and_approved(suite, base):
    assert suite.json("check", *base) == {"ok": True, "suites": ["qa"], "problems": [], "triggers": []}
    suite.draft(cases(5))
    assert "eval-pipeline freeze qa --class extension" in problems(suite, "check", *base)
    suite.freeze("extension")
    assert problems(suite, "check", *base).endswith("eval-pipeline approve qa@1.1.0")
    assert suite.json(*ALLOW, *base)["ok"]
    suite.json("approve", "qa@1.1.0", "--by", "reviewer")
    assert suite.json("check", *base)["ok"]


@BASES
@pytest.mark.parametrize("name", ["cases.jsonl", "CHANGELOG.md", "manifest.json"])
def test_an_edited_snapshot_fails(suite, base, name):
    path = suite.folder / "v1.0.0" / name
    path.write_text(path.read_text().replace("yes", "no").replace("a test", "b test"))
    (found,) = problems(suite, "check", *base).splitlines()
    assert f"v1.0.0/{name} was edited" in found


CHANGES = [
    ("prompt", lambda repo: repo.write("prompts/refund_policy.md", "Be brief. {{ input }}")),
    ("prompt", lambda repo: system(repo, system="Be kind.\n" * 50)),
    ("model", lambda repo: system(repo, model="larger")),
    ("model", lambda repo: system(repo, settings={"temperature": 1})),
    ("retrieval", lambda repo: repo.write("index/c.txt", "more")),
    ("retrieval", lambda repo: (repo.folder / "index/a.txt").unlink()),
    ("tools", lambda repo: system(repo, settings={"tools": [{"type": "function"}]})),
    ("schema", lambda repo: system(repo, settings={"response_format": {"type": "json_object"}})),
    ("schema", lambda repo: repo.draft(schema=repo.write("case.json", {"type": "object"}).name)),
    ("safety policy", lambda repo: repo.write("safety.md", "Refuse more.")),
    ("grader", lambda repo: repo.draft(graders={"correct": {"kind": "contains"}})),
    ("threshold", lambda repo: repo.draft(gate={"margin": 0.2})),
    ("reference", lambda repo: repo.draft(cases(4, reference="no"))),
    (None, lambda repo: system(repo, concurrency=3)),
    (None, lambda repo: repo.draft(population="Everyone")),
]


@pytest.mark.parametrize(("kind", "change"), CHANGES, ids=[str(kind) for kind, _ in CHANGES])
def test_each_kind_of_change_calls_for_a_run(suite, kind, change):
    change(suite)
    if suite.json("diff", "qa", "qa@draft")["components"]:
        suite.freeze("redesign", approve=True)
    commit(suite)
    for base in ((), ("--base", "main")):
        assert [found["kind"] for found in suite.json("check", *base)["triggers"]] == ([kind] if kind else [])


def test_a_module_that_a_system_imports_counts_and_later_work_on_main_does_not(repo):
    start_git(repo).draft(cases(2))
    program(repo, "import retriever; return retriever.TOP")
    (repo.root / "retriever.py").write_text("TOP = 1\n")
    repo.freeze()
    commit(repo)
    git(repo, "branch", "mine")
    correct(repo, "c0000")
    commit(repo)
    git(repo, "switch", "mine")
    (repo.root / "retriever.py").write_text("TOP = 2\n")
    found = repo.json("check", "--base", "main")["triggers"]
    assert found == [{"suite": "qa", "system": "app", "kind": "retrieval", "detail": "../../retriever.py"}]


def test_an_activated_threshold_stops_calling_for_a_run(suite):
    suite.draft(gate={"margin": 0.2})
    activate(suite, suite.freeze("metadata", approve=True))
    assert suite.json("check")["triggers"] == []


def test_only_the_base_shows_that_records_were_replaced(suite):
    (baseline,) = suite.folder.glob("decisions/baseline-*")
    for name in ("v1.0.0", "decisions"):
        shutil.rmtree(suite.folder / name)
    suite.draft(cases(3))
    suite.freeze()
    assert suite.json("check")["ok"]
    found = suite.json("check", "--base", "main", status=1)["problems"]
    assert [problem["what"] for problem in found] == ["v1.0.0", baseline.name]


def test_a_branch_that_mends_main_passes(suite):
    sound = git(suite, "rev-parse", "HEAD")
    suite.write("systems.yaml", "[")
    suite.write("v1.0.0/cases.jsonl", cases(1))
    broken = commit(suite)
    git(suite, "checkout", sound, "--", ".")
    assert suite.json("check", "--base", broken)["ok"]


def test_a_wrong_place_or_base_is_refused(suite, tmp_path):
    assert "fetch-depth" in suite.refused("check", "--base", "origin/main")
    assert "no suite" in make_repo(tmp_path / "empty").refused("check")


def test_markdown_and_junit(suite):
    reports = ("--markdown", "out/check.md", "--junit", "out/check.xml")
    suite.json("check", *reports)
    assert ElementTree.parse(suite.root / "out/check.xml").find("testsuite").get("failures") == "0"
    suite.draft(cases(4, reference="no"))
    suite.json("check", *reports, status=1)
    (failure,) = ElementTree.parse(suite.root / "out/check.xml").iter("failure")
    assert "no new version" in failure.get("message")
    text = (suite.root / "out/check.md").read_text()
    assert text.startswith("### Eval check FAILED: 1 problem") and "| qa | (the suite) | reference |" in text


WORKFLOW = read_yaml(ROOT / "examples/eval-gate.yml")
JOB = WORKFLOW["jobs"]["evals"]


def shell(repo, command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | variables | {"PATH": path}
    return subprocess.run(["bash", "-ec", command], cwd=repo.root, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("wrong", "status", "verdict"), [(0, 0, "PASS"), (100, 1, "FAIL")])
def test_the_workflow_judges_a_pull_request_in_a_fresh_clone(repo, tmp_path, wrong, status, verdict):
    start_git(repo).draft(cases(150))
    repo.record(production=answers(150))
    repo.freeze()
    bless(repo, run(repo, "qa", "production")["run"])
    commit(repo)
    git(repo, "switch", "--create", "mine")
    repo.record(production=answers(151, range(wrong)))
    commit(repo)
    runner, summary = clone(repo, tmp_path / "runner"), tmp_path / "summary.md"
    variables = WORKFLOW["env"] | {"SUITE": "qa", "BASE": "main", "NUMBER": "1", "COMMIT": "abc"}
    variables |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary)}
    steps = {step["name"].split()[0]: step["run"] for step in JOB["steps"] if "name" in step}

    def step(name):
        return shell(runner, f'gh() {{ cat "$5"; }}; {steps[name]}', **variables)

    check, gate, _, comment = map(step, ("Check", "Gate", "Summarize", "Comment"))
    assert (check.returncode, gate.returncode) == (0, status), check.stderr + gate.stderr
    assert "| qa | production | system | production.jsonl |" in comment.stdout
    assert f"\n\n### Gate: {verdict} (quick tier)" in comment.stdout
    assert ElementTree.parse(runner.root / "reports/gate.xml").find("testsuite").get("failures") == str(status)
    assert summary.read_text() == comment.stdout
    assert (step("Say").returncode, step("Summarize").returncode) == (0, 0)
    assert "### Gate: NOT RUN" in summary.read_text() and " abc:refs/heads/reviewed/1\n" in summary.read_text()


@pytest.mark.parametrize(
    ("event", "actor", "author", "source", "job"),
    [
        ("pull_request", "ana", "ana", "us/app", "gate"),
        ("push", "ana", None, None, "gate"),
        ("pull_request", "ana", "bo", "bo/app", "check only"),
        ("pull_request", "ana", "bo", None, "check only"),  # the fork was deleted
        ("pull_request", "dependabot[bot]", "dependabot[bot]", "us/app", "check only"),
        ("pull_request", "ana", "dependabot[bot]", "us/app", "check only"),  # she only updated the branch
    ],
)
def test_only_trusted_code_gets_secrets_and_reports_as_the_gate(event, actor, author, source, job):
    context = {"event_name": event, "actor": actor, "repository": "us/app"}
    context |= {"event.pull_request.user.login": author, "event.pull_request.head.repo.full_name": source}
    (expression,) = JOB["strategy"]["matrix"]["job"]
    python = re.sub(r"github\.([\w.]+)", lambda match: repr(context[match[1]]), expression.strip("${} "))
    assert eval(python.replace("&&", "and").replace("||", "or")) == job
    assert "if" not in JOB and set(WORKFLOW["on"]) == {"pull_request", "push"}  # a skipped job would count as a pass
    assert [step["if"] for step in JOB["steps"] if "secrets." in str(step.get("env"))] == ["matrix.job == 'gate'"]


def test_the_hook_wants_a_freeze_and_no_approval(suite):
    (hook,) = read_yaml(ROOT / ".pre-commit-hooks.yaml")
    suite.draft(cases(5))
    assert shell(suite, hook["entry"]).returncode == 1
    suite.freeze("extension")
    assert shell(suite, hook["entry"]).returncode == 0
